"""Narrow numbers side by side in the 32 bits of a register, the first in the lowest bits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.table import cast, typed
from kernelmacro.compiler.tiles.integers import as_expr, div
from kernelmacro.model.types import U8, U16, U32, ScalarType

_UNSIGNED = {8: U8, 16: U16}


def can_fill(of: ScalarType, count: int) -> bool:
    return of.kind in "iuf" and of.bits in _UNSIGNED and count * of.bits % 32 == 0


def _reinterpreted(value: ir.Expr, of: ScalarType) -> ir.Expr:
    return value if value.type is of else ir.Op("bitcast", (value,), of)


def joined(values: Sequence[ir.Expr]) -> list[ir.Expr]:
    bits = ir.number_type(values[0]).bits
    wide, count = [cast(_reinterpreted(each, _UNSIGNED[bits]), U32) for each in values], 32 // bits
    shifted: list[ir.Expr] = [
        ir.Op("left_shift", (each, typed(place % count * bits, U32)), U32, exact=True) if place % count else each
        for place, each in enumerate(wide)
    ]
    groups = (shifted[first : first + count] for first in range(0, len(values), count))
    return [reduce(lambda low, high: ir.Op("bitwise_or", (low, high), U32), group) for group in groups]


def split(words: Sequence[ir.Expr], of: ScalarType) -> list[ir.Expr]:
    parts = (div(word, 1 << shift) for word in words for shift in range(0, 32, of.bits))
    return [_reinterpreted(as_expr(part, _UNSIGNED[of.bits]), of) for part in parts]


def rounded(builder: Builder, values: Sequence[ir.Expr], to: ScalarType) -> list[ir.Expr]:
    """One instruction rounds two `f32`s."""
    return [builder.intrinsic(f"pack_{to}", pair, [U32])[0] for pair in zip(values[::2], values[1::2], strict=True)]
