"""The leaves of a value: the numbers and pointers in it, which are all that exists at run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.values.kinds import (
    Aggregate,
    AnyArray,
    Elements,
    Lazy,
    Mixed,
    Origin,
    Path,
    Place,
    Static,
    Struct,
    Tensor,
    Value,
    View,
)


def member_keys(value: Aggregate) -> list[str | int]:
    if isinstance(value, Mixed):
        return ["type", *map(str, value.types)]
    return [name for name, _ in value.type.fields] if isinstance(value, Struct) else list(range(len(value.items)))


def map_leaves(value: Value, change: Callable[[ir.Expr, Path], ir.Expr], path: Path = ()) -> Value:
    """The value with each leaf changed, in a fixed order. A leaf's path tells it from the others."""
    if isinstance(value, ir.Expr):
        return change(value, path)
    if isinstance(value, AnyArray):
        return _map_array(value, change, path)
    if isinstance(value, Aggregate):
        members = zip(member_keys(value), value.items, strict=True)
        return replace(value, items=tuple(map_leaves(item, change, (*path, key)) for key, item in members))
    if isinstance(value, Elements):
        return Elements(change(value.leaf, path), value.type)
    if isinstance(value, Place):
        return replace(value, pointer=change(value.pointer, path), offset=change(value.offset, (*path, "at")))
    return value


def _map_array(array: AnyArray, change: Callable[[ir.Expr, Path], ir.Expr], path: Path) -> AnyArray:
    def axes(leaves: tuple[ir.Expr, ...], word: str) -> tuple[ir.Expr, ...]:
        return tuple(change(leaf, (*path, axis_name(word, axis, len(leaves)))) for axis, leaf in enumerate(leaves))

    if isinstance(array, Lazy):
        operands = tuple(map_leaves(operand, change, (*path, n)) for n, operand in enumerate(array.operands))
        return replace(array, operands=operands, shape=axes(array.shape, "len"))
    if isinstance(array, View):
        array = replace(array, pointer=change(array.pointer, path))
    else:
        items = (map_leaves(array.elements, change, path),)
        array = replace(array, items=items, offset=change(array.offset, (*path, "at")))
    return replace(array, shape=axes(array.shape, "len"), strides=axes(array.strides, "stride"))


def axis_name(word: str, axis: int, rank: int) -> str:
    return word if rank == 1 else f"{word}{axis}"


def leaves(value: Value) -> list[ir.Expr]:
    found: list[ir.Expr] = []

    def collect(leaf: ir.Expr, _: Path) -> ir.Expr:
        found.append(leaf)
        return leaf

    map_leaves(value, collect)
    return found


def leaf_name(name: str, path: Path) -> str:
    return "_".join((name, *map(str, path)))


def origins_of(value: Value) -> frozenset[Origin]:
    if isinstance(value, Aggregate):
        return frozenset().union(*map(origins_of, value.items))
    if isinstance(value, Lazy):
        return frozenset().union(*map(origins_of, value.operands))
    return value.origins if isinstance(value, View | Place) else frozenset()


def lazies_in(value: Value | None) -> list[Lazy]:
    if isinstance(value, Aggregate):
        return [each for item in value.items if isinstance(item, Aggregate | Lazy) for each in lazies_in(item)]
    return [value] if isinstance(value, Lazy) else []


def views_in(value: Value) -> list[View]:
    """The memory that an array reads."""
    if isinstance(value, Lazy):
        return [view for operand in value.operands for view in views_in(operand)]
    return [value] if isinstance(value, View) else []


def is_constant(leaf: ir.Expr) -> bool:
    return isinstance(leaf, ir.Const) or (isinstance(leaf, ir.Buffer) and leaf.space == "table")


def same_leaf(first: ir.Expr, second: ir.Expr) -> bool:
    """Unlike `==`, this tells NaNs apart by their bits."""
    return fingerprint(first) == fingerprint(second)


def fingerprint(value: Value, of_leaf: Callable[[ir.Expr], Hashable] = lambda leaf: leaf) -> Hashable:
    """Equal for values that lower alike. `of_leaf` stands for each leaf that is not a constant number."""
    if isinstance(value, ir.Const):
        return value.type, value.value if value.type.is_integer else np.array(value.value).tobytes()
    if isinstance(value, ir.Expr):
        return of_leaf(value)
    if isinstance(value, Static):
        return id(type(value.value)), value.value if isinstance(value.value, Hashable) else id(value.value)
    if isinstance(value, Lazy):
        parts = tuple(fingerprint(part, of_leaf) for part in (*value.operands, *value.shape))
        return replace(value, operands=(), shape=()), parts
    if isinstance(value, Aggregate) and not isinstance(value, Tensor):
        return replace(value, items=()), tuple(fingerprint(item, of_leaf) for item in value.items)
    if isinstance(value, View | Place | Tensor | Elements):
        return map_leaves(value, lambda *_: ir.FALSE), tuple(fingerprint(leaf, of_leaf) for leaf in leaves(value))
    return value
