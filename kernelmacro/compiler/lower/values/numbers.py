"""Values as numbers. A `Mixed` one has several types, of which a run-time tag says the present one."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.values.kinds import AnyArray, Closure, Mixed, Static, Tensor, Value, View
from kernelmacro.compiler.lower.values.types import describe, holding_type, type_of
from kernelmacro.frontend.items import FunctionItem, NotUsable
from kernelmacro.language.position import Position
from kernelmacro.model.types import I32, INT, SCALARS, ScalarType


def is_number(value: Value) -> TypeGuard[ir.Expr]:
    return isinstance(value, ir.Expr)


def is_scalar(value: Value) -> TypeGuard[ir.Expr | Mixed]:
    return isinstance(value, ir.Expr | Mixed)


def as_number(value: Value, role: str = "") -> ir.Expr:
    """The value as a number. `role` says what needs one."""
    if is_number(value):
        return value
    if isinstance(value, Mixed):
        return by_type(value, [operations.cast(leaf, holding_type(value.types)) for leaf in alternatives(value)])
    if isinstance(value, Static) and isinstance(value.value, enum.Enum) and isinstance(value.value, int):
        return ir.Const(int(value.value), INT)
    if isinstance(value, View) and not value.shape and isinstance(value.element, ScalarType):
        return ir.Load(value.pointer, ir.Const(0, INT), value.path, value.element)
    if isinstance(value, Tensor) and not value.shape:
        return ir.Load(value.elements.leaf, value.offset, (), value.element)
    remedy = ""
    if isinstance(value, AnyArray):
        remedy = f"index it, as in `{value.name or 'a'}[i]`, or reduce it, as in `{value.name or 'a'}.sum()`"
    elif isinstance(value, Static) and isinstance(value.value, enum.Enum):
        remedy = "derive the enum from `enum.IntEnum`"
    elif isinstance(value, Static) and isinstance(value.value, Position):
        remedy = "choose an axis, as in `.x`"
    elif isinstance(value, Closure) or (
        isinstance(value, Static) and (isinstance(value.value, FunctionItem) or inspect.isroutine(value.value))
    ):
        remedy = "call it, with `()`"
    raise NotUsable(f"{role or 'this'} needs a number, not {describe(value)}", remedy or "give it a number")


def refuse_unfinished(value: Value) -> None:
    """Python would let `if km.lane_id == 0` or a bare `km.sync_threads` do nothing in silence."""
    thing = value.value if isinstance(value, Static) else None
    if isinstance(thing, Position):
        raise NotUsable(f"`km.{thing.name}` has three axes", "choose one, as in `.x`")
    if inspect.isfunction(thing) and thing.__module__.startswith("kernelmacro.language."):
        raise NotUsable(f"`km.{thing.__name__}` is a function", "call it, with `()`")


def alternatives(value: Value) -> tuple[ir.Expr, ...]:
    """The number in each of the types that it may have."""
    return tuple(map(as_number, value.items[1:] if isinstance(value, Mixed) else [value]))


def type_tag(scalar: ScalarType) -> ir.Const:
    return ir.Const(np.int32(list(SCALARS).index(scalar.name)), I32)


def has_type(mixed: Mixed, scalar: ScalarType) -> ir.Expr:
    return operations.primitive("equal", as_number(mixed.items[0]), type_tag(scalar))


def by_type(value: Value, choices: Sequence[ir.Expr]) -> ir.Expr:
    """The choice for the number's present type. There is one for each of its `alternatives`."""
    chosen = choices[-1]
    if isinstance(value, Mixed):
        for scalar, choice in zip(value.types[:-1], choices, strict=False):
            chosen = chosen if choice == chosen else operations.select(has_type(value, scalar), choice, chosen)
    return chosen


def counts_as_number(value: Value) -> bool:
    """Whether it is a number or a member of an `IntEnum`."""
    return is_scalar(value) or (isinstance(value, Static) and type_of(value) is INT)
