"""What can be assigned to. A target's own expressions are evaluated once, however often it is read and written."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import scatters, stores
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.data import elements, fields, structs
from kernelmacro.compiler.lower.data.arithmetic import compute
from kernelmacro.compiler.lower.data.rearranging import number_if_single
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.flow.changes import Change
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.syntax import array_indexing, attributes, keys, subscripts
from kernelmacro.compiler.lower.values import identity, objects
from kernelmacro.compiler.lower.values.kinds import NONE, AnyArray, Place, Struct, Unknown, Value, Vector, View
from kernelmacro.compiler.lower.values.leaves import member_keys
from kernelmacro.compiler.lower.values.numbers import as_number, counts_as_number
from kernelmacro.compiler.lower.values.types import describe, type_of
from kernelmacro.compiler.operations import select
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import VectorType

Combine = Callable[[Value, Value], Value]


@dataclass(frozen=True)
class Assignable:
    get: Callable[[], Value]  # may give a Place
    set: Callable[[Value], None]
    place: Place | None = None  # if it is an array's element, or a member of one
    update: Callable[[Value, Combine], None] | None = None  # for several elements of an array, what `+=` does


def target_of(frame: Frame, node: ast.expr, *, used_twice: bool = False) -> Assignable:
    """With `used_twice`, other code may run between finding the target and using it."""

    def lasting(part: Value) -> Value:
        part = objects.as_place(part)
        return frame.saved(part) if used_twice and isinstance(part, AnyArray | Place) else part

    with frame.at(node):
        if isinstance(node, ast.Name):
            return Assignable(partial(frame.reference, node), partial(changes.bind, frame, node.id))
        if isinstance(node, ast.Attribute):
            return _member(frame, lasting(frame.reference(node.value)), node.attr)
        if isinstance(node, ast.Subscript):
            whole, key = keys.evaluate_key(frame, partial(frame.reference, node.value), node.slice)
            if not isinstance(whole, AnyArray):
                return _item(frame, lasting(whole), key)
            whole = array_indexing.for_key(frame, whole, key)
            if array_indexing.has_arrays(key):
                return _scattered(frame, whole, key)
            part = lasting(array_indexing.sliced(frame, whole, key))
            assert isinstance(part, AnyArray | Place)
            return _in_memory(frame, part) if isinstance(part, Place) else _in_array(frame, part)
        return _fixed(frame.reference(node), NotUsable("this cannot be assigned to", "copy it to a name first"))


def _fixed(value: Value, refusal: NotUsable) -> Assignable:
    def refuse(_: Value) -> None:
        raise refusal

    return Assignable(lambda: value, refuse)


def store(frame: Frame, target: AnyArray | Place, value: Value, source: ast.expr | None = None) -> None:
    if isinstance(target, AnyArray):
        stores.store(frame, target, value)
    else:
        elements.write(frame, target, value, source)
        changes.note_store(frame, target, value)


def _in_memory(frame: Frame, place: Place) -> Assignable:
    if isinstance(view := tensors.in_memory(frame, place), AnyArray):
        return _in_array(frame, view)
    return Assignable(lambda: place, partial(store, frame, place), place)


def _in_array(frame: Frame, array: AnyArray, where: AnyArray | None = None) -> Assignable:
    found_at = identity.now()

    def current() -> AnyArray:
        value = frame.up_to_date(array, found_at)
        assert isinstance(value, AnyArray)
        return value

    def set_all(value: Value) -> None:
        stores.store(frame, current(), value, where)

    if not array.shape:
        return Assignable(lambda: number_if_single(frame, current()), set_all)
    return Assignable(current, set_all, update=lambda v, combine: set_all(stores.updated(frame, current(), v, combine)))


def _scattered(frame: Frame, array: AnyArray, key: keys.Key) -> Assignable:
    """`a[indices]` or `a[mask]`. A mask takes no memory, and no count of its true elements, to store one number."""
    found_at, is_masked = identity.now(), array_indexing.has_only_masks(key)
    held = frame.saved(array)
    key = [replace(part, value=frame.saved(part.value)) if isinstance(part, keys.Index) else part for part in key]

    def target(value: Value) -> Assignable:
        whole = frame.up_to_date(held, found_at)
        assert isinstance(whole, AnyArray)
        if is_masked and len(key) == 1 and counts_as_number(value):
            return _in_array(frame, whole, array_indexing.whole_mask(frame, whole, key))
        places = array_indexing.gathered(frame, whole, key)

        def set_all(new: Value) -> None:
            scatters.scatter(frame, places, new)

        return Assignable(lambda: places, set_all, update=lambda v, how: set_all(stores.updated(frame, places, v, how)))

    def update(value: Value, combine: Combine) -> None:
        if not is_masked:
            message = "NumPy updates an element only once here, even if its index is repeated"
            raise NotUsable(message, "write `np.add.at(a, indices, v)`, which counts every repeat")
        apply = target(value).update
        assert apply is not None
        apply(value, combine)

    return Assignable(lambda: target(NONE).get(), lambda value: target(value).set(value), update=update)


def _in_object(frame: Frame, whole: Struct | Vector, position: int) -> Assignable:
    def set_member(value: Value) -> None:
        if isinstance(value, Unknown):
            raise Unresolved
        changes.change(frame, [Change(whole.identity, position, structs.as_member(frame, whole, position, value))])

    return Assignable(lambda: whole.items[position], set_member)


def _member(frame: Frame, whole: Value, name: str) -> Assignable:
    key = structs.member_key(type_of(whole), name)
    if key is not None and isinstance(whole, Place):
        return _in_memory(frame, elements.member(whole, key))
    if key is not None and isinstance(whole, Struct | Vector):
        return _in_object(frame, whole, member_keys(whole).index(key))
    if (
        isinstance(whole, View)
        and structs.member_key(whole.element, name) is not None
        and not hasattr(np.ndarray, name)
    ):
        return _in_array(frame, fields.field_view(frame, whole, name))
    refusal = NotUsable(f"the attribute `{name}` of {describe(whole)} cannot be assigned to", "copy it to a name first")
    return _fixed(attributes.attribute(frame, whole, name), refusal)


def _item(frame: Frame, whole: Value, key: keys.Key) -> Assignable:
    if structs.item_of(frame, whole) is not None:
        return _overloaded_item(frame, frame.saved(whole), frame.saved(subscripts.key_value(key)))
    if isinstance(known := type_of(whole), VectorType):
        assert isinstance(whole, Place | Vector)
        position = subscripts.sequence_position(frame, int(known.length), key)
        if not isinstance(position, ir.Const):
            return _any_lane(frame, whole, known, frame.saved_leaf(position))
        if isinstance(whole, Place):
            return _in_memory(frame, elements.member(whole, position.value))
        return _in_object(frame, whole, position.value)
    value = subscripts.subscript(frame, whole, key)
    if isinstance(value, Place):
        return _in_memory(frame, value)
    return _fixed(value, NotUsable("a tuple's items cannot be assigned to", "use a `km.Vector` or a `km.local` array"))


def _overloaded_item(frame: Frame, whole: Value, key: Value) -> Assignable:
    found_at = identity.now()

    def call(name: str, *arguments: Value) -> Value:
        method = structs.method_of(frame, whole, name)
        if method is None:
            raise NotUsable(f"{describe(whole)} cannot be indexed in this way", f"give it a `{name}` method")
        receiver, index = (frame.up_to_date(value, found_at) for value in (whole, key))
        return call_method(frame, method, receiver, [index, *arguments])

    def set_item(value: Value) -> None:
        if isinstance(value, Unknown):
            raise Unresolved
        call("__setitem__", value)

    return Assignable(partial(call, "__getitem__"), set_item)


def _any_lane(frame: Frame, whole: Place | Vector, vector: VectorType, position: ir.Expr) -> Assignable:
    found_at = identity.now()

    def set_lane(value: Value) -> None:
        if isinstance(value, Unknown):
            raise Unresolved
        old, new = frame.up_to_date(whole, found_at), structs.make_vector(frame, [frame.saved(value)], vector)
        chosen = [compute(frame, operator.eq, position, lane) for lane in range(len(new.items))]
        if isinstance(old, Vector):
            choices = zip(chosen, new.items, old.items, strict=True)
            lanes = [select(test, as_number(fresh), as_number(former)) for test, fresh, former in choices]
            changes.change(frame, [Change(old.identity, *numbered) for numbered in enumerate(lanes)])
            return
        assert isinstance(old, Place)
        for lane, test in enumerate(chosen):  # other threads may be writing the other lanes
            with frame.when(test):
                elements.write(frame, elements.member(old, lane), new.items[lane])
        for lane in range(len(chosen)):
            changes.note_store(frame, elements.member(old, lane), value)

    return Assignable(lambda: subscripts.subscript(frame, whole, [keys.Index(position)]), set_lane)
