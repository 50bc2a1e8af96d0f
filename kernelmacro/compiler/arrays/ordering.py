"""Orders a tile's loops on the host, so that the innermost one walks along memory and is vectorised.

The axis along which a sweep stores goes innermost. An array that is read across its rows is first transposed into a
buffer, a square at a time. A reduction down columns keeps a row of totals.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays import loops
from kernelmacro.compiler.arrays.loops import apply, builder_for, loop
from kernelmacro.compiler.arrays.packing import as_i32, at, capacity, is_worth_packing, own_buffer, packed
from kernelmacro.compiler.arrays.rewriting import another_iteration, rewritten, substituted
from kernelmacro.compiler.arrays.steps import Steps
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.model.instance import Request
from kernelmacro.model.types import INT

_SQUARE = 64  # elements along each side of what is transposed at once
_ROW = 1024  # totals that are kept at once
_SHORTEST = 8  # an axis with fewer elements gains nothing from SIMD
_ZERO = ir.Const(0, INT)


def ordered_for_the_host(body: ir.Block, request: Request) -> ir.Block:
    def pack(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.Product):
            return [statement]
        return (packed if is_worth_packing(statement) else loops.as_sweeps)(statement, request)

    def order(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.Reduce):
            return [replace(statement, axes=_adjacent_last(statement, _loads(statement.body)))]
        if not isinstance(statement, ir.Each):
            return [statement]
        stored = [each.target for each in walk.statements(statement.body) if isinstance(each, ir.Store)]
        builder = builder_for(statement, request)
        _write(builder, replace(statement, axes=_adjacent_last(statement, stored)), request)
        return builder.block

    return rewritten(rewritten(body, pack), order)


def _loads(body: ir.Block) -> list[ir.Load]:
    return [node for node in walk.nodes_in(body) if isinstance(node, ir.Load)]


def _is_long(axis: ir.Axis) -> bool:
    return (most := capacity(axis)) is None or most >= _SHORTEST


def _adjacent_last(sweep: ir.Each | ir.Reduce, accesses: list[ir.Load]) -> tuple[ir.Axis, ...]:
    steps = Steps(sweep.body)

    def merit(axis: ir.Axis) -> int:
        return _is_long(axis) * sum(steps.is_adjacent(access, axis.counter) for access in accesses)

    best = max(reversed(sweep.axes), key=merit)
    if _keeps_state(sweep.body) or not walk.assigned([sweep]).isdisjoint(walk.variables(*walk.operands(sweep))):
        return sweep.axes
    return (*(axis for axis in sweep.axes if axis is not best), best)


def _keeps_state(body: ir.Block) -> bool:
    """Whether a point may use what the one before it left, as those of a scan do."""
    assigned = (each.target for each in walk.statements(body) if isinstance(each, ir.Assign))
    return any(not variable.temporary or variable.capacity is not None for variable in assigned)


def _write(builder: Builder, each: ir.Each, request: Request) -> None:
    is_simple = _is_long(each.axes[-1]) and not _keeps_state(each.body)
    if is_simple and (position := _reduction_down_columns(each)) is not None:
        _with_row_of_totals(builder, each, position, request)
    elif is_simple and (found := _read_across(each, request)) is not None:
        _with_transposes(builder, each, *found)
    else:
        builder.emit(each)


@contextmanager
def _in_strips(builder: Builder, axis: ir.Axis, most: int) -> Iterator[tuple[ir.Expr, ir.Axis]]:
    """What is written inside runs for each strip of the axis. It is given the strip's start, and an axis along it."""
    if (whole := capacity(axis)) is not None and whole <= most:
        yield _ZERO, ir.Axis(ir.Var("k", INT), axis.length, whole)
        return
    with loop(builder, _ZERO, axis.length, most) as start:
        count = apply(builder, min, apply(builder, operator.sub, axis.length, start), most)
        yield start, ir.Axis(ir.Var("k", INT), builder.temporary(count, most), most)


@contextmanager
def _each(builder: Builder, *axes: ir.Axis) -> Iterator[list[ir.Var]]:
    fresh = tuple(axis._replace(counter=ir.Var("k", INT)) for axis in axes)
    builder.emit(each := ir.Each(builder.span, fresh, []))
    with builder.writing(each.body):
        yield [axis.counter for axis in fresh]


def _position(builder: Builder, axis: ir.Axis, start: ir.Expr, counter: ir.Var) -> ir.Expr:
    """The index along the whole axis."""
    if start == _ZERO:
        return counter
    builder.assume(apply(builder, operator.lt, index := apply(builder, operator.add, start, counter), axis.length))
    return index


def _read_across(each: ir.Each, request: Request) -> tuple[ir.Axis, list[ir.Load]] | None:
    """An outer axis, with the loads that walk along it. They are sure to be made, of elements that do not change."""
    body, steps, last = each.body, Steps(each.body), each.axes[-1]
    if request.options.may_alias or not all(isinstance(s, ir.Assign | ir.Store | ir.Assume) for s in body):
        return None
    stored = {statement.target.pointer for statement in body if isinstance(statement, ir.Store)}
    own = walk.assigned(body)

    def is_steady(load: ir.Load) -> bool:
        is_plain = not load.path and not load.type.weak and load.type.bits <= 64
        is_constant = not ir.is_writable(load.pointer) and load.pointer not in stored
        return is_plain and is_constant and own.isdisjoint(walk.variables(load))

    certain = (load for statement in body for value in walk.operands(statement) for load in _certain_loads(value))
    steady = list(filter(is_steady, dict.fromkeys(certain)))
    for axis in filter(_is_long, reversed(each.axes[:-1])):
        if across := [load for load in steady if steps.prefers(load, axis.counter, last.counter)]:
            return axis, across
    return None


def _certain_loads(value: ir.Expr) -> list[ir.Load]:
    if isinstance(value, ir.Load):
        return [value]
    return [load for each in value.operands for load in _certain_loads(each)] if isinstance(value, ir.Op) else []


def _with_transposes(builder: Builder, each: ir.Each, outer: ir.Axis, across: list[ir.Load]) -> None:
    inner = each.axes[-1]
    with ExitStack() as nest:
        for axis in each.axes[:-1]:
            if axis is not outer:
                nest.enter_context(loop(builder, _ZERO, axis.length, counter=axis.counter))
        top, rows = nest.enter_context(_in_strips(builder, outer, _SQUARE))
        left, columns = nest.enter_context(_in_strips(builder, inner, _SQUARE))

        def point(row: ir.Var, column: ir.Var) -> dict[ir.Var, ir.Expr]:
            return {
                outer.counter: _position(builder, outer, top, row),
                inner.counter: _position(builder, inner, left, column),
            }

        turned = {}
        for load in across:
            read = own_buffer("read", load.type, _SQUARE**2)
            turned[load] = own_buffer("turned", load.type, _SQUARE**2)
            with _each(builder, columns, rows) as (column, row):
                copy = ir.Store(each.span, at(builder, read, _SQUARE, column, row), load)
                builder.extend(substituted([copy], point(row, column)))
            lengths = as_i32([columns.length, rows.length])
            builder.intrinsic("transpose_matrix", [turned[load], read, *lengths], constants=(_SQUARE, _SQUARE))
        with _each(builder, rows, columns) as (row, column):

            def from_buffers(value: ir.Expr) -> ir.Expr:
                if isinstance(value, ir.Load) and value in turned:
                    return at(builder, turned[value], _SQUARE, row, column)
                return walk.map_children(value, from_buffers)

            body = [walk.map_operands(statement, from_buffers) for statement in each.body]
            builder.extend(substituted(body, point(row, column)))


def _reduction_down_columns(each: ir.Each) -> int | None:
    """The position of the first reduction in the body, if it reads along the sweep's last axis and not its own."""
    position = next((n for n, s in enumerate(each.body) if not isinstance(s, ir.Assign | ir.Assume | ir.Check)), 0)
    if not each.body or not isinstance(reduction := each.body[position], ir.Reduce):
        return None
    steps, column, row = Steps(each.body), each.axes[-1].counter, reduction.axes[-1].counter
    if not {column, *walk.assigned(each.body)}.isdisjoint(walk.variables(*walk.operands(reduction))):
        return None
    if any(isinstance(inner, ir.Sweep | ir.For | ir.While) for inner in walk.statements(reduction.body)):
        return None
    gain = sum(steps.prefers(x, column, row) - steps.prefers(x, row, column) for x in _loads(reduction.body))
    return position if gain > 0 else None


def _with_row_of_totals(builder: Builder, each: ir.Each, position: int, request: Request) -> None:
    before, reduction, rest = each.body[:position], each.body[position], each.body[position + 1 :]
    assert isinstance(reduction, ir.Reduce)
    of, last, terms = reduction.identity.type, each.axes[-1], [capacity(axis) for axis in reduction.axes]
    is_long = None in terms or math.prod(filter(None, terms)) > loops.IN_A_ROW
    is_blocked = is_long and reduction.operation == "add" and of.kind in "fc"
    with ExitStack() as nest:
        for axis in each.axes[:-1]:
            nest.enter_context(loop(builder, _ZERO, axis.length, counter=axis.counter))
        start, strip = nest.enter_context(_in_strips(builder, last, _ROW))

        def new_row(name: str, is_wide: bool = False) -> Callable[[ir.Expr], ir.Load]:
            kind = loops.WIDER.get(of, of) if is_wide else of
            row = own_buffer(name, kind, strip.capacity or 0)
            with _each(builder, strip) as (column,):
                builder.emit(
                    ir.Store(each.span, ir.Load(row, column, (), kind), operations.cast(reduction.identity, kind))
                )
            return lambda column: ir.Load(row, column, (), kind)

        totals = new_row("totals", is_blocked)
        with ExitStack() as down:
            for axis in reduction.axes[:-1]:
                down.enter_context(loop(builder, _ZERO, axis.length, counter=axis.counter))
            rows = reduction.axes[-1]
            top, block = down.enter_context(_in_strips(builder, rows, loops.IN_A_ROW)) if is_blocked else (_ZERO, rows)
            parts = new_row("parts") if is_blocked else totals
            with loop(builder, _ZERO, block.length) as row, _each(builder, strip) as (column,):
                point = {
                    rows.counter: _position(builder, rows, top, row),
                    last.counter: _position(builder, last, start, column),
                }
                loops.add_term(builder, reduction, parts(column), another_iteration([*before, *reduction.body], point))
            if is_blocked:
                with _each(builder, strip) as (column,):
                    loops.combine(builder, reduction, totals(column), parts(column))
        with builder.writing([]) as body:
            total = ir.Assign(each.span, reduction.target, operations.cast(totals(strip.counter), of))
            index = _position(builder, last, start, strip.counter)
            builder.extend(substituted([*before, total, *rest], {last.counter: index}))
        _write(builder, ir.Each(each.span, (strip,), body), request)
