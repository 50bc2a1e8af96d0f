"""Sweeps as the loops of one thread.

A long sum of floats is taken in blocks, whose sums are added in double precision, so its error does not grow with its
length as a plain loop's does. On the host, each block is also summed in several lanes, which its compiler vectorises.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays.rewriting import another_iteration
from kernelmacro.compiler.ir.builder import Builder, new_temporary
from kernelmacro.compiler.operations.table import typed
from kernelmacro.model.instance import Request
from kernelmacro.model.types import C64, C128, F32, F64, INT

_BLOCK = 64  # terms that one lane adds in a row
IN_A_ROW = 4 * _BLOCK  # the same where there are no lanes
_LANE_BYTES = 128
WIDER = {F32: F64, C64: C128}
_ZERO, _ONE = ir.Const(0, INT), ir.Const(1, INT)


def builder_for(sweep: ir.Sweep, request: Request) -> Builder:
    return Builder(sweep.span, [], checked=False, strict_math=request.options.strict_math)


def apply(builder: Builder, function: Any, *operands: ir.Expr | int) -> ir.Expr:
    result = operations.apply(builder, function, [ir.Const(x, INT) if isinstance(x, int) else x for x in operands])
    assert not isinstance(result, tuple)
    return result


@contextmanager
def loop(
    builder: Builder, start: ir.Expr, stop: ir.Expr, step: int = 1, counter: ir.Var | None = None
) -> Iterator[ir.Var]:
    counter = counter or ir.Var("k", INT)
    builder.emit(written := ir.For(builder.span, counter, start, stop, ir.Const(step, INT), [], 1, True))
    with builder.writing(written.body):
        yield counter


def given(builder: Builder, body: ir.Block) -> ir.Expr:
    *steps, last = body
    assert isinstance(last, ir.Give)
    builder.extend(steps)
    return last.value


def add_term(
    builder: Builder, sweep: ir.Reduce, total: ir.Var | ir.Load, body: ir.Block, *, is_first: bool = False
) -> None:
    term = given(builder, body)
    if is_first:
        _set(builder, total, term)
    else:
        combine(builder, sweep, total, term)


def combine(builder: Builder, sweep: ir.Reduce, total: ir.Var | ir.Load, term: ir.Expr) -> None:
    _set(
        builder,
        total,
        apply(builder, getattr(np, sweep.operation), total, operations.cast(term, ir.number_type(total))),
    )


def _set(builder: Builder, target: ir.Var | ir.Load, value: ir.Expr) -> None:
    builder.emit(
        ir.Assign(builder.span, target, value) if isinstance(target, ir.Var) else ir.Store(builder.span, target, value)
    )


def as_sweeps(product: ir.Product, request: Request) -> ir.Block:
    """Each element of a product as a sum of its own."""
    builder, of = builder_for(product, request), product.target.type
    assert isinstance(of, ir.ArrayValue)
    rows, columns, depth = product.axes
    with builder.writing([]) as terms:
        left, right = (
            operations.cast(builder.temporary(given(builder, side)), of.element)
            for side in (product.left, product.right)
        )
        builder.emit(ir.Give(product.span, apply(builder, np.multiply, left, right)))
    total, zero = new_temporary(of.element), typed(0, of.element)
    offset = apply(builder, operator.add, apply(builder, operator.mul, rows.counter, of.shape[1]), columns.counter)
    body: ir.Block = [
        ir.Reduce(product.span, total, "add", zero, (depth,), terms),
        ir.Store(product.span, ir.Load(product.target, offset, (), of.element), total),
    ]
    return [
        ir.Assign(product.span, product.target, ir.Op("undefined", (), of)),
        ir.Each(product.span, (rows, columns), body),
    ]


def as_loops(sweep: ir.Each | ir.Reduce, request: Request) -> ir.Block:
    builder = builder_for(sweep, request)
    if isinstance(sweep, ir.Reduce):
        _reduce(builder, sweep, on_host=not request.target.on_gpu)
        return builder.block
    with ExitStack() as nest:
        for axis in sweep.axes:
            nest.enter_context(loop(builder, _ZERO, axis.length, counter=axis.counter))
        builder.extend(sweep.body)
    return builder.block


def _reduce(builder: Builder, sweep: ir.Reduce, *, on_host: bool) -> None:
    of, (*outer, inner) = sweep.identity.type, sweep.axes
    capacities = [int(axis.length.value) if isinstance(axis.length, ir.Const) else axis.capacity for axis in sweep.axes]
    lanes = _LANE_BYTES * 8 // of.bits if on_host and of.kind == "f" else 1
    lanes = lanes if capacities[-1] is None or capacities[-1] >= lanes else 1
    is_long = None in capacities or math.prod(filter(None, capacities)) > _BLOCK * lanes * 2
    is_blocked = is_long and sweep.operation == "add" and of.kind in "fc"
    total = ir.Var("total", WIDER.get(of, of) if is_blocked else of)
    _set(builder, total, operations.cast(sweep.identity, ir.number_type(total)))
    with ExitStack() as nest:
        for axis in outer:
            nest.enter_context(loop(builder, _ZERO, axis.length, counter=axis.counter))
        if lanes > 1:
            _in_lanes(builder, sweep, total, lanes)
        elif is_blocked:
            with loop(builder, _ZERO, inner.length, IN_A_ROW) as start:
                _in_a_row(
                    builder,
                    sweep,
                    total,
                    start,
                    apply(builder, min, apply(builder, operator.add, start, IN_A_ROW), inner.length),
                )
        else:
            with loop(builder, _ZERO, inner.length, counter=inner.counter):
                add_term(builder, sweep, total, sweep.body)
    _set(builder, sweep.target, operations.cast(total, of))


def _in_a_row(builder: Builder, sweep: ir.Reduce, total: ir.Var, start: ir.Expr, stop: ir.Expr) -> None:
    _set(builder, part := ir.Var("part", sweep.identity.type), sweep.identity)
    with loop(builder, start, builder.temporary(stop), counter=sweep.axes[-1].counter):
        add_term(builder, sweep, part, sweep.body)
    combine(builder, sweep, total, part)


def _in_lanes(builder: Builder, sweep: ir.Reduce, total: ir.Var, lanes: int) -> None:
    of, (counter, length, _) = sweep.identity.type, sweep.axes[-1]
    parts, count = ir.Buffer("parts", ir.Pointer(of, writable=True), "local", lanes), ir.Const(lanes, INT)
    whole = builder.temporary(apply(builder, operator.mul, apply(builder, operator.floordiv, length, lanes), lanes))
    with loop(builder, _ZERO, whole, _BLOCK * lanes) as start:
        with loop(builder, _ZERO, count) as lane:
            _set(builder, ir.Load(parts, lane, (), of), sweep.identity)
        stop = builder.temporary(apply(builder, min, apply(builder, operator.add, start, _BLOCK * lanes), whole))
        with loop(builder, start, stop, lanes) as first, loop(builder, _ZERO, count) as lane:
            index = builder.temporary(apply(builder, operator.add, first, lane))
            builder.assume(apply(builder, operator.lt, index, length))
            add_term(builder, sweep, ir.Load(parts, lane, (), of), another_iteration(sweep.body, {counter: index}))
        half = lanes
        while (half := half // 2) > 0:
            with loop(builder, _ZERO, ir.Const(half, INT)) as lane:
                other = ir.Load(parts, apply(builder, operator.add, lane, half), (), of)
                combine(builder, sweep, ir.Load(parts, lane, (), of), other)
        combine(builder, sweep, total, ir.Load(parts, _ZERO, (), of))
    _in_a_row(builder, sweep, total, whole, length)
