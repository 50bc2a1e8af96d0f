"""A tile's matrix product on the host.

A stretch of the depth at a time, both operands are computed into buffers that fit the cache. A helper in
native/cpu/matrices.h then multiplies those in registers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays.loops import apply, builder_for, given, loop
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.model.instance import Request
from kernelmacro.model.types import I32, INT, ScalarType, ceil_div

_CACHE_LINE = 64  # bytes
_STRETCH = 128  # terms
_WIDEST_PANEL = 128  # bytes: two of the widest SIMD registers
_FEWEST_COLUMNS, _FEWEST_TERMS = 4, 512  # a smaller product is quicker as plain sums


def capacity(axis: ir.Axis) -> int | None:
    return int(axis.length.value) if isinstance(axis.length, ir.Const) else axis.capacity


def own_buffer(name: str, of: ScalarType, count: int) -> ir.Buffer:
    return ir.Buffer(name, ir.Pointer(of, writable=True), "local", count)


def at(builder: Builder, matrix: ir.Buffer, stride: int, row: ir.Expr, column: ir.Expr) -> ir.Load:
    assert isinstance(matrix.type.element, ScalarType)
    offset = apply(builder, operator.add, apply(builder, operator.mul, row, stride), column)
    return ir.Load(matrix, offset, (), matrix.type.element)


def as_i32(lengths: Sequence[ir.Expr]) -> list[ir.Expr]:
    return [operations.cast(length, I32) for length in lengths]


def is_worth_packing(product: ir.Product) -> bool:
    capacities = [math.inf if (most := capacity(axis)) is None else most for axis in product.axes]
    return capacities[1] >= _FEWEST_COLUMNS and math.prod(capacities) > _FEWEST_TERMS


def _stride(count: int, of: ScalarType) -> int:
    """An odd number of cache lines, so that the rows use every set of the cache."""
    lines: int = ceil_div(count * of.bits // 8, _CACHE_LINE) | 1
    return lines * _CACHE_LINE * 8 // of.bits


def packed(product: ir.Product, request: Request) -> ir.Block:
    builder, held, (rows, columns, depth) = builder_for(product, request), product.target.type, product.axes
    assert isinstance(held, ir.ArrayValue)
    of, panel, most = held.element, _WIDEST_PANEL * 8 // held.element.bits, capacity(depth)
    stretch = min(most or _STRETCH, _STRETCH)
    left_stride, right_stride = _stride(stretch, of), _stride(ceil_div(held.shape[1], panel) * panel, of)
    left = own_buffer("left", of, held.shape[0] * left_stride)
    right = own_buffer("right", of, stretch * right_stride)

    def add_stretch(start: ir.Expr, count: ir.Expr) -> None:
        for matrix, stride, block in (left, left_stride, product.left), (right, right_stride, product.right):
            terms = ir.Axis(ir.Var("k", INT), count, stretch)
            axes = (rows, terms) if matrix is left else (terms, columns)
            builder.emit(each := ir.Each(product.span, axes, []))
            with builder.writing(each.body):
                term = apply(builder, operator.add, start, terms.counter)
                builder.assume(apply(builder, operator.lt, term, depth.length))
                value = operations.cast(given(builder, substituted(block, {depth.counter: term})), of)
                builder.emit(ir.Store(product.span, at(builder, matrix, stride, *(a.counter for a in axes)), value))
        lengths, adds = as_i32([rows.length, columns.length, count]), apply(builder, operator.gt, start, 0)
        strides = int(held.shape[1]), left_stride, right_stride
        builder.intrinsic("multiply_matrices", [product.target, left, right, *lengths, adds], constants=strides)

    builder.emit(ir.Assign(product.span, product.target, ir.Op("undefined", (), held)))
    if most is not None and most <= _STRETCH:
        add_stretch(ir.Const(0, INT), depth.length)
    else:  # with no depth at all, one empty stretch stores the zeros
        with loop(builder, ir.Const(0, INT), builder.temporary(apply(builder, max, depth.length, 1)), stretch) as start:
            rest = apply(builder, operator.sub, depth.length, start)
            add_stretch(start, builder.temporary(apply(builder, min, rest, stretch), stretch))
    return builder.block
