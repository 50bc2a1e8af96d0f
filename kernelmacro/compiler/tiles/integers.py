"""Arithmetic on indices, which never wrap and are never negative in a division. Constants are Python's own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.operations.table import both, cast, typed
from kernelmacro.model.types import BOOL, I32, ScalarType

Int: TypeAlias = ir.Expr | int


def as_expr(value: Int, of: ScalarType = I32) -> ir.Expr:
    return typed(value, of) if isinstance(value, int) else cast(value, of)


def plain(value: Int) -> Int:
    return int(value.value) if isinstance(value, ir.Const) else value


def _operands(left: Int, right: Int) -> tuple[ir.Expr, ir.Expr]:
    of = next((ir.number_type(each) for each in (left, right) if not isinstance(each, int)), I32)
    return as_expr(left, of), as_expr(right, of)


def _exact(name: str, left: Int, right: Int) -> ir.Expr:
    operands = _operands(left, right)
    return ir.Op(name, operands, operands[0].type, exact=True)


def add(*terms: Int) -> Int:
    """The constant comes last, where an instruction can take it as an offset."""
    constant = sum(term for term in map(plain, terms) if isinstance(term, int))
    unknown = [term for term in map(plain, terms) if not isinstance(term, int)]
    if not unknown:
        return constant
    total, *rest = unknown
    for term in [*rest, constant] if constant else rest:
        total = _exact("add", total, term)
    return total


def sub(left: Int, right: Int) -> Int:
    return add(left, -known) if isinstance(known := plain(right), int) else _exact("subtract", left, right)


def mul(left: Int, right: Int) -> Int:
    left, right = plain(left), plain(right)
    if isinstance(left, int):
        if isinstance(right, int):
            return left * right
        left, right = right, left
    return 0 if right == 0 else left if right == 1 else _exact("multiply", left, right)


def div(value: Int, by: Int) -> Int:
    value, by = plain(value), plain(by)
    if isinstance(value, int) and isinstance(by, int):
        return value // by
    return value if by == 1 else _exact("floor_divide", value, by)


def mod(value: Int, by: Int) -> Int:
    value, by = plain(value), plain(by)
    if isinstance(value, int) and isinstance(by, int):
        return value % by
    return 0 if by == 1 else _exact("remainder", value, by)


def xor(left: Int, right: Int) -> Int:
    left, right = plain(left), plain(right)
    if isinstance(left, int) and isinstance(right, int):
        return left ^ right
    return left if right == 0 else _exact("bitwise_xor", left, right)


def least(left: Int, right: Int) -> ir.Expr:
    return _exact("minimum", left, right)


def greatest(left: Int, right: Int) -> ir.Expr:
    return _exact("maximum", left, right)


def less(left: Int, right: Int) -> ir.Expr:
    left, right = plain(left), plain(right)
    if isinstance(left, int) and isinstance(right, int):
        return ir.Const(left < right, BOOL)
    return ir.Op("less", _operands(left, right), BOOL)


def equal(left: Int, right: Int) -> ir.Expr:
    left, right = plain(left), plain(right)
    if isinstance(left, int) and isinstance(right, int):
        return ir.Const(left == right, BOOL)
    return ir.Op("equal", _operands(left, right), BOOL)


def all_of(conditions: Iterable[ir.Expr]) -> ir.Expr:
    whole: ir.Expr = ir.TRUE
    for condition in conditions:
        whole = both(whole, condition)
    return whole


def rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def power_above(number: int) -> int:
    """The least power of two that is not below it."""
    return 1 << max(number - 1, 0).bit_length()


def power_below(number: int) -> int:
    """The greatest power of two that is not above it, or 1."""
    return 1 << max(number.bit_length() - 1, 0)
