"""Reading and writing the elements of arrays."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import Lazy, Place, Struct, Tuple, Unknown, Value, Vector, View
from kernelmacro.compiler.lower.values.leaves import leaves
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.operations import equals
from kernelmacro.compiler.operations.constant_tables import folded_load
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import INT, EnumType, ScalarType, TypeVariable, members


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


def address_of(pointer: ir.Expr, offset: ir.Expr) -> ir.Expr:
    return pointer if equals(offset, 0) else ir.Op("element_address", (pointer, offset), pointer.type)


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
    numbers, saved = _stored_leaves(frame.saved(converted)), frame.saved(place)
    for target, number in zip(leaves(read(frame, saved)), numbers, strict=True):
        assert isinstance(target, ir.Load)
        frame.emit_effect(ir.Store(frame.span, target, number))


def _stored_leaves(value: Value) -> list[ir.Expr]:
    if isinstance(value, Struct | Tuple | Vector):
        return [leaf for item in value.items for leaf in _stored_leaves(item)]
    return [as_number(value)]
