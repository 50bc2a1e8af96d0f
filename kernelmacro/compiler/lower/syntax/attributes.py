"""Names and attributes."""

from __future__ import annotations

import ast
import enum
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays.reshaping import flattened, in_place_of_view
from kernelmacro.compiler.lower.calling import operators
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.data import elements, fields, named_tuples, positions, slices, structs
from kernelmacro.compiler.lower.data.arithmetic import integer, product
from kernelmacro.compiler.lower.data.constants import lift
from kernelmacro.compiler.lower.data.rearranging import permuted, transposed
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved, decided_by_types, lowers
from kernelmacro.compiler.lower.state.shown_names import written_names
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.storage.sweeps import element_type, shape_of
from kernelmacro.compiler.lower.values import kinds
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Lazy,
    Series,
    Slice,
    Static,
    Struct,
    Tuple,
    Unreadable,
    Value,
    Vector,
    View,
)
from kernelmacro.compiler.lower.values.leaves import member_keys
from kernelmacro.compiler.lower.values.numbers import alternatives, is_number, is_scalar
from kernelmacro.compiler.lower.values.types import describe, named_type, type_of
from kernelmacro.frontend.comptime.purity import reads_files
from kernelmacro.frontend.items import Item, NotUsable, StructItem
from kernelmacro.frontend.suggestions import FROM_NUMBA, for_undefined
from kernelmacro.language.position import Position
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.layout import layout
from kernelmacro.model.promotion import promote_all
from kernelmacro.model.types import INT, ScalarType, StructType, TypeVariable

_ARRAY_ATTRIBUTES = ("shape", "size", "ndim", "dtype", "itemsize", "T", "mT", "flat", "real", "imag")
_BOUNDS = ("start", "stop", "step")


@lowers(ast.Name)
def lookup(frame: Frame, node: ast.Name) -> Value:
    name, value = node.id, frame.flow.env.get(node.id)
    if isinstance(value, kinds.Unknown):
        raise Unresolved(value.compile_time)
    if isinstance(value, Unreadable):
        raise NotUsable(value.message, value.remedy)
    if isinstance(value, Series) and value.kind != "range" and not frame.in_prelude:
        _use_up(frame, name, value)
    if value is not None:
        return value
    if frame.is_local(name):
        raise NotUsable(f"`{name}` is read before it is assigned", f"assign `{name}` first, on every path to here")
    if any(generic.name == name for generic in frame.item.signature.generics):
        raise NotUsable(f"no argument decides `{name}`", f"use `{name}` in a parameter's annotation")
    try:
        thing = frame.scope.lookup(name)
    except KeyError:
        remedy = for_undefined(name, [*written_names(frame.flow.env), *frame.scope.names()])
        raise NotUsable(f"`{name}` is not defined", remedy or "pass it as a parameter, or define it") from None
    return _lift_global(frame, thing, name)


def _lift_global(frame: Frame, thing: object, name: str) -> Value:
    if reads_files(thing):  # folding the call would bake in a value that nothing watches
        remedy = "call it in a `#[comptime]` function, or on the host and pass the array in"
        raise NotUsable(f"a kernel cannot read files with `{name}`", remedy)
    return lift(frame, thing, name)


def _use_up(frame: Frame, name: str, iterator: Series) -> None:
    """In Python an iterator gives its items only once. A kernel's would start again, so it may be read only once."""
    refusal = Unreadable(f"`{name}` is an iterator, which a first use empties", f"call `{iterator.kind}` at each use")
    if frame.flow.is_bound_outside_loop(name):
        raise NotUsable(refusal.message, refusal.remedy)
    frame.flow.bind(name, refusal)


@lowers(ast.Attribute)
def _attribute(frame: Frame, node: ast.Attribute) -> Value:
    with decided_by_types() if node.attr in ("dtype", "itemsize", "ndim") else nullcontext():
        return attribute(frame, frame.reference(node.value), node.attr)


def attribute(frame: Frame, base: Value, name: str) -> Value:
    if name == "_fields" and (cls := named_tuples.class_of(base)):
        return lift(frame, cls._fields)
    if isinstance(base, Tuple) and base.named:
        if name not in base.named._fields:
            raise _missing(f"in a kernel, {describe(base)}", name, list(base.named._fields))
        return base.items[int(base.named._fields.index(name))]
    if isinstance(base, Static):
        return _of_static(frame, base, name)
    if isinstance(base, AnyArray):
        return _of_array(frame, base, name)
    if isinstance(base, Slice):
        if name not in _BOUNDS:
            raise _missing("a `slice`", name, list(_BOUNDS))
        return slices.bounds(frame, base)[_BOUNDS.index(name)]
    key = structs.member_key(base.type if isinstance(base, Struct | kinds.Place) else type_of(base), name)
    if key is not None and isinstance(base, kinds.Place):
        return tensors.in_memory(frame, elements.member(base, key))
    if key is not None and isinstance(base, Struct | Vector):
        return tensors.in_memory(frame, base.items[member_keys(base).index(key)])
    if (item := structs.item_of(frame, base)) is not None:
        method = structs.named_method(item, name)
        if method is not None and method.binding == "property":
            return call_method(frame, method, base)
        if method is not None:
            raise NotUsable(f"`{name}` is a method", f"call it, as in `.{name}()`")
        return _of_struct_class(frame, item, name, [field for field, _ in item.type.fields])
    base = elements.read(frame, base)
    if name in ("real", "imag") and (is_scalar(base) or isinstance(base, Vector)):
        return operators.apply(frame, getattr(np, name), [base])
    if is_scalar(base) and name == "dtype":
        return Static(promote_all(map(ir.number_type, alternatives(base))).dtype)
    if is_number(base) and name == "value" and base.type is INT:  # of an enum member that is chosen at run time
        return base
    if isinstance(base, ir.Const) and not name.startswith("_") and hasattr(base.value, name):
        return lift(frame, getattr(base.value, name))
    if isinstance(base, Tuple) and not hasattr(tuple, name):
        remedy = "index it, or make it a named tuple on every path"
        raise NotUsable(_missing(describe(base), name, []).message, remedy)
    raise _missing(describe(base), name, ["real", "imag", "conjugate", "dtype"] if is_scalar(base) else [])


def _missing(owner: str, name: str, known: list[str]) -> NotUsable:
    offered = ", ".join(f"`{each}`" for each in known) if 0 < len(known) <= 12 else ""
    otherwise = f"it has {offered}" if offered else "see the language reference for what there is"
    return NotUsable(f"{owner} has no attribute `{name}`", did_you_mean(name, known) or otherwise)


def _is_row_of_vectors(array: AnyArray) -> TypeGuard[View]:
    return tensors.has_lanes(array) and len(array.shape) == 1


def _of_array(frame: Frame, array: AnyArray, name: str) -> Value:
    if name in ("dtype", "itemsize") and isinstance(array.element, TypeVariable):
        raise Unresolved(compile_time=True)
    match name:
        case "shape":
            return Tuple(shape_of(frame, array))
        case "size":
            return product(frame, shape_of(frame, array))
        case "ndim":
            return integer(len(array.shape))
        case "dtype":
            return Static(array.element.dtype if isinstance(array.element, ScalarType) else array.element)
        case "itemsize":
            return integer(layout(array.element).itemsize)
        case "T":
            return transposed(frame, tensors.opened(frame, array) if _is_row_of_vectors(array) else array)
        case "mT" if (rank := len(array.shape)) > 1:
            return permuted(frame, array, [*range(rank - 2), rank - 1, rank - 2])
        case "flat":
            return flattened(frame, array)
        case "real" if element_type(array).kind != "c":
            return array
        case "real" | "imag":
            part = operators.apply(frame, getattr(np, name), [array])
            if not isinstance(part, Lazy):
                return part
            return replace(part, owner=array.owner) if isinstance(array, Lazy) else in_place_of_view(frame, part, array)
    if isinstance(array, View) and not hasattr(np.ndarray, name) and not isinstance(array.element, ScalarType):
        return fields.field_view(frame, array, name)
    missing = _missing(
        f"in a kernel, the array `{array.name}`" if array.name else "an array", name, list(_ARRAY_ATTRIBUTES)
    )
    if structs.member_key(array.element, name) is not None:
        raise NotUsable(missing.message, f'write `{array.name}["{name}"]` for the field')
    if callable(getattr(np.ndarray, name, None)):
        raise NotUsable(missing.message, f"use `.{name}` on the host, or write a loop over the elements")
    raise missing


def _of_struct_class(frame: Frame, item: StructItem, name: str, also_known: list[str]) -> Value:
    if name in item.constants:
        return frame.evaluate(item.constants[name], item.scope, {})
    if name in item.methods:
        return Static(item.methods[name])
    raise _missing(f"`{item.name}`", name, [*also_known, *item.constants, *item.methods])


def _of_static(frame: Frame, base: Static, name: str) -> Value:
    thing = base.value
    if isinstance(thing, Position):
        if name not in tuple("xyz"):
            raise _missing(f"`km.{thing.name}`", name, list("xyz"))
        return operations.convert(frame, positions.position(frame, thing.name, "xyz".index(name)), INT, explicit=True)
    if isinstance(struct := named_type(base), StructType):
        if name == "dtype":
            return Static(struct)
        return _of_struct_class(frame, frame.unit.struct_item(struct, frame.scope), name, [])
    if isinstance(thing, Item):
        if name != "__name__":
            raise NotUsable(f"{describe(base)} has no attribute `{name}`", "call it, with `()`")
        return Static(thing.name)
    if hasattr(thing, "lookup") and hasattr(thing, "thaw"):  # the Scope of an imported module
        try:
            return _lift_global(frame, thing.lookup(name), name)
        except KeyError:
            public = [known for known in thing.names() if not known.startswith("_")]
            raise _missing(f"the module `{thing.source.module}`", name, public) from None
    is_member = isinstance(thing, enum.EnumMeta) and name in thing.__members__
    try:
        if is_member or not name.startswith("_") or name == "__name__":
            return _lift_global(frame, getattr(thing, name), name)
    except AttributeError:
        pass
    except ImportError as missing:
        raise NotUsable(f"`{name}` is not available", str(missing)) from None
    if getattr(thing, "__name__", "") == "kernelmacro" and name in FROM_NUMBA:
        raise NotUsable(f"{describe(base)} has no attribute `{name}`", f"write `{FROM_NUMBA[name]}`")
    raise _missing(describe(base), name, [known for known in dir(thing) if not known.startswith("_")])
