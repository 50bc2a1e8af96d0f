"""Reading and writing the elements of arrays."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Place, Struct, Tuple, Unknown, Value, Vector, View
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.operations.constant_tables import folded_load
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import INT, EnumType, ScalarType, TensorType, TypeVariable, members


def value_of(frame: Frame, node: ast.expr) -> Value:
    return read(frame, frame.reference(node))


def operand_of(frame: Frame, node: ast.expr) -> Value:
    """As `value_of`, but an array expression is not computed yet, so that it fuses with what uses it."""
    return as_operand(frame, frame.reference(node))


def as_operand(frame: Frame, value: Value) -> Value:
    return value if isinstance(value, Lazy) else read(frame, value)


def operands_of(frame: Frame, nodes: list[ast.expr]) -> list[Value]:
    return frame.in_order([partial(operand_of, frame, node) for node in nodes])


def member(place: Place, key: str | int) -> Place:
    return replace(place, path=(*place.path, key), type=dict(members(place.type))[key])


def read(frame: Frame, value: Value) -> Value:
    """The value itself, a copy of what a Place holds, or the elements of an array expression if they can be held."""
    if isinstance(value, Lazy):
        return sweeps.computed(frame, value)
    if not isinstance(value, Place):
        return value
    if isinstance(value.type, TypeVariable):
        raise Unresolved
    if isinstance(value.type, ScalarType | EnumType):
        return folded_load(_location(value)) if isinstance(value.type, ScalarType) else _location(value)
    place = replace(value, pointer=frame.reusable(value.pointer), offset=frame.reusable(value.offset))
    if isinstance(place.type, TensorType):
        return tensors.loaded(frame, place)
    items = tuple(read(frame, member(place, key)) for key, _ in members(place.type))
    return objects.element(place, items)


def _location(place: Place) -> ir.Load:
    return ir.Load(place.pointer, place.offset, place.path, place.type if isinstance(place.type, ScalarType) else INT)


def require_writable(target: Place | View) -> None:
    if target.writable:
        return
    if any(origin.space == "table" for origin in target.origins):
        raise NotUsable(f"`{target.name}` is a constant table", "write to a `MutArray` parameter or a `km.local` array")
    raise NotUsable(f"`{target.name}` is read-only", "declare it as a `MutArray`")


def write(frame: Frame, place: Place, value: Value, source: ast.expr | None = None) -> None:
    """`source` is the syntax of the value, which is to blame if it does not fit an element that is a number."""
    require_writable(place)
    if isinstance(value, Unknown) or isinstance(place.type, TypeVariable):
        raise Unresolved
    with frame.at(source if isinstance(place.type, ScalarType) else None):
        converted = coerce(frame, value, place.type, f"an element of `{place.name}`", truncates=True)
    if isinstance(place.type, ScalarType | EnumType):
        frame.emit_effect(ir.Store(frame.span, _location(place), as_number(converted)))
        return
    # The new members may be read from the old ones, so all are computed before any is written.
    numbers, saved = _stored_leaves(frame, frame.saved(converted)), frame.saved(place)
    assert isinstance(saved, Place)
    saved = replace(saved, pointer=frame.reusable(saved.pointer), offset=frame.reusable(saved.offset))
    for target, number in zip(_locations(saved), numbers, strict=True):
        frame.emit_effect(ir.Store(frame.span, target, number))


def _locations(place: Place) -> list[ir.Load]:
    if isinstance(place.type, ScalarType | EnumType):
        return [_location(place)]
    return [each for key, _ in members(place.type) for each in _locations(member(place, key))]


def _stored_leaves(frame: Frame, value: Value) -> list[ir.Expr]:
    if isinstance(value, Struct | Tuple | Vector):
        return [leaf for item in value.items for leaf in _stored_leaves(frame, item)]
    return tensors.numbers_of(frame, value) if isinstance(value, AnyArray) else [as_number(value)]
