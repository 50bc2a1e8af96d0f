"""The types of values, and the words that messages use for them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import reduce

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Closure,
    Mixed,
    Place,
    Series,
    Slice,
    Static,
    Struct,
    Tuple,
    Value,
    Vector,
    View,
)
from kernelmacro.frontend.items import Item, NotUsable, StructItem
from kernelmacro.model.types import INT, U64, ArrayType, ScalarType, TupleType, Type, VectorType, scalar_type


def holding_type(types: Sequence[ScalarType]) -> ScalarType:
    """One type for the values of several. Unlike in a sum, Python's numbers keep their range."""
    if all(scalar.is_integer for scalar in types) and U64 in types and INT in types:
        raise NotUsable("this is a `u64` on one path and an `int` on another", "convert one of them")
    widest = reduce(operations.promote, (scalar.sized for scalar in types))
    return next((scalar for scalar in types if scalar.weak and scalar.sized is widest), widest)


def type_of(value: Value) -> Type | None:
    """None for what has no run-time form."""
    if isinstance(value, ir.Expr):
        return ir.number_type(value)
    if isinstance(value, Mixed):
        return U64 if U64 in value.types and all(t.is_integer for t in value.types) else holding_type(value.types)
    if isinstance(value, Struct | Place):
        return value.type
    if isinstance(value, AnyArray):
        shape = tuple(n.value if isinstance(n, ir.Const) else None for n in value.shape)
        return ArrayType(value.element, shape, isinstance(value, View) and value.writable)
    if isinstance(value, Tuple | Vector):
        items = [item for item in map(type_of, value.items) if item is not None]
        if len(items) == len(value.items):
            return TupleType(tuple(items)) if isinstance(value, Tuple) else VectorType(items[0], len(items))
    if isinstance(value, Static) and isinstance(value.value, enum.Enum) and isinstance(value.value, int):
        return INT
    return None


def named_type(value: Value) -> Type | None:
    """The type that a value such as `f32`, `T`, `x.dtype` or a struct's name stands for."""
    if not isinstance(value, Static):
        return None
    if isinstance(value.value, StructItem):
        return value.value.type
    if isinstance(value.value, Type):
        return value.value
    return scalar_type(value.value)


def type_value(named: Type) -> Static:
    return Static(named.python_type if isinstance(named, ScalarType) else named)


def describe(value: Value) -> str:
    """The kind of value, for a message."""
    if isinstance(value, Series):
        return _with_article(value.kind)
    if isinstance(value, Closure):
        return "a nested function"
    if isinstance(value, Tuple) and value.named:
        return f"`{value.named.__name__}`"
    if isinstance(value, Slice):
        return "a `slice`"
    if isinstance(value, Mixed):
        return " or ".join(f"`{scalar}`" for scalar in value.types)
    if (known := type_of(value)) is not None:
        return (
            f"the field `{value.name}`, of type `{known}`" if isinstance(value, View) and value.path else f"`{known}`"
        )
    if not isinstance(value, Static):
        return "a tuple"
    thing = value.value
    if (named := named_type(value)) is not None:
        return f"the type `{named}`"
    if thing is None:
        return "`None`"
    if isinstance(thing, enum.Enum):
        return f"`{type(thing).__name__}.{thing.name}`"
    if isinstance(thing, Item):
        return f"the function `{thing.name}`"
    if isinstance(thing, str):
        return "a string"
    name = getattr(thing, "__name__", None)
    return f"`{name}`" if isinstance(name, str) else _with_article(type(thing).__name__)


def _with_article(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeio' else 'a'} `{name}`"
