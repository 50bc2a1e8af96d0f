"""Goes back through a sweep. The adjoint of a broadcast is a Reduce, and that of a Product is Products."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays.packing import capacity
from kernelmacro.compiler.autodiff.program.broadcasts import Broadcast, broadcasts
from kernelmacro.compiler.autodiff.program.steps import Body, Read, Sweep
from kernelmacro.compiler.autodiff.reverse.adjoints import Adjoint, Adjoints
from kernelmacro.compiler.autodiff.terms import Term, apply, plain, wide
from kernelmacro.compiler.operations.table import typed
from kernelmacro.model.types import BF16, INT, ScalarType

_LONGEST_DEPTH, _CHUNK = 256, 64  # a product's depth that may be longer is taken a chunk at a time


class _Range(NamedTuple):
    """The values of one of the steps' counters."""

    counter: ir.Var
    length: ir.Expr
    capacity: int | None
    start: ir.Expr = plain(0)

    def axis(self) -> ir.Axis:
        return ir.Axis(ir.Var("k", INT), self.length, self.capacity)


class _Points(NamedTuple):
    sweep: Sweep
    part: Body
    ranges: list[_Range]
    seed: Callable[[Sequence[ir.Var]], None]  # is told how far along each range the point is


def back_through_sweep(back: Adjoints, sweep: Sweep) -> None:
    back.undo(back.records[sweep].levels)
    if sweep not in back.activity.steps:
        return
    ranges = [_Range(counter, back.current(length), most) for counter, length, most in sweep.form.axes]
    with back.rerunning(sweep):
        if isinstance(sweep.form, ir.Product):
            return _product(back, sweep, sweep.form, ranges)
        (part,), adjoint = sweep.parts, back.found.pop(sweep.target, None) if sweep.target else None
        _through(
            back, _Points(sweep, part, ranges, lambda _: back.accumulate(part.gives[0], adjoint) if adjoint else None)
        )


def _through(back: Adjoints, points: _Points) -> None:
    is_outermost = not any(isinstance(each, Sweep) for each in back.program.parents(points.sweep))
    groups = broadcasts(back.needs, points.sweep, points.part) if is_outermost else []
    elsewhere: dict[Read, ir.Var | None] = {read: None for group in groups for read in group.reads}
    with back.setting(sinks=back.sinks | elsewhere):
        axes, block, found = _once(back, points)
        for variable, adjoint in found.items():
            back.add(variable, _total(back, points, variable) if axes else adjoint)
        for group in groups:
            _broadcast(back, points, group)
    back.writer.extend([ir.Each(points.sweep.span, axes, block)] if axes else block)


def _once(back: Adjoints, points: _Points) -> tuple[tuple[ir.Axis, ...], ir.Block, dict[ir.Var, Adjoint]]:
    """The body of a sweep that goes back through each point, with the axes that are not pinned."""
    axes = {each.counter: each.axis() for each in points.ranges if each.counter not in back.pinned}
    at = [axes[each.counter].counter if each.counter in axes else back.pinned[each.counter] for each in points.ranges]
    with back.scope() as (block, found), back.setting(is_recording=True):
        _bind(back, points.ranges, at)
        back.through(points.part, lambda: points.seed(at))
    return tuple(axes.values()), block, found


def _bind(back: Adjoints, ranges: Sequence[_Range], at: Sequence[ir.Var]) -> None:
    back.values.update((each.counter, (Term(each.start) + k).expr) for each, k in zip(ranges, at, strict=True))


def _total(back: Adjoints, points: _Points, variable: ir.Var) -> Adjoint:
    """What all the points add to the adjoint of a number from outside."""
    writer, span = back.writer, points.sweep.span
    with back.setting(muted=points.sweep):
        axes, block, found = _once(back, points)
    term = found.get(variable) or Adjoint(typed(0, wide(variable.type)))
    if not axes:
        writer.extend(block)
        return term
    total = ir.Var(f"d_{variable.name}", wide(variable.type), temporary=True)
    writer.emit(
        ir.Reduce(span, total, "add", typed(0, wide(total.type)), axes, [*block, ir.Give(span, term.settled.expr)])
    )
    has_terms = all(isinstance(axis.length, ir.Const) and axis.length.value > 0 for axis in axes)
    return Adjoint(total) if has_terms and term.is_used is None else back.doubtful(total)


def _broadcast(back: Adjoints, points: _Points, group: Broadcast) -> None:
    own, read = {each.counter: each for each in points.ranges}, group.reads[0]
    ranges = [own.get(counter) or _Range(counter, back.current(length), most) for counter, length, most in group.axes]
    axes, sink = [each.axis() for each in ranges], ir.Var(read.memory.root.name, read.target.type)
    pinned = {each.counter: axis.counter for each, axis in zip(ranges, axes, strict=True)}
    back.writer.span = read.span
    with back.writer.each(axes), back.setting(pinned=pinned, sinks=back.sinks | dict.fromkeys(group.reads, sink)):
        total = back.writer.let(_total(back, points, sink).settled)
        _bind(back, ranges, list(pinned.values()))
        with back.writer.only_if(total != 0 if group.is_conditional else ir.TRUE):
            back.add_to_memory(read, back.current(group.offset), total)


@contextmanager
def _in_chunks(back: Adjoints, depth: _Range) -> Iterator[_Range]:
    if (most := capacity(depth.axis())) is not None and most <= _LONGEST_DEPTH:
        yield depth
        return
    writer = back.writer
    with writer.looping(0, apply("ceil_div", depth.length, _CHUNK)) as number:
        start = writer.let(number * _CHUNK)
        length = writer.temporary(apply("minimum", Term(depth.length) - start, _CHUNK).expr, _CHUNK)
        writer.take_for_granted(Term(depth.length) - start > 0, start + length <= depth.length)
        yield _Range(depth.counter, length, _CHUNK, start.expr)


def factor_type(sweep: Sweep) -> ScalarType:
    """That in which the products of the derivative take their operands. Tensor cores need two narrow ones."""
    assert sweep.target is not None
    left, right = (ir.number_type(part.gives[0]) for part in sweep.parts)
    if left.kind == right.kind == "f" and left.bits == right.bits == 8:
        return BF16
    return left if left is right and left.is_narrow_float else wide(sweep.target.type)


def _product(back: Adjoints, sweep: Sweep, form: ir.Product, ranges: list[_Range]) -> None:
    writer, (rows, columns, depth), of = back.writer, ranges, factor_type(sweep)
    if (given := back.arrays.pop(form.target, None)) is None:
        return

    def cell(array: ir.Var, row: ir.Var, column: ir.Var) -> ir.Load:
        assert isinstance(array.type, ir.ArrayValue)
        offset = Term(row).to(writer.address) * array.type.shape[1] + Term(column).to(writer.address)
        return ir.Load(array, offset.expr, (), array.type.element)

    def side(part: Body, other: Body, chunk: _Range) -> None:
        is_left = part is sweep.parts[0]
        order = (rows, chunk, columns) if is_left else (chunk, columns, rows)
        axes = tuple(each.axis() for each in order)
        at = {each.counter: axis.counter for each, axis in zip(order, axes, strict=True)}
        _bind(back, order, list(at.values()))
        with back.setting(is_recording=False):
            *steps, last = back.given(other)
        assert isinstance(last, ir.Give)
        factor = [*steps, ir.Give(sweep.span, operations.cast(last.value, of))]
        adjoint: ir.Block = [
            ir.Give(sweep.span, operations.cast(cell(given, at[rows.counter], at[columns.counter]), of))
        ]
        shape = capacity(axes[0]) or 0, capacity(axes[1]) or 0
        target = ir.Var("d_factor", ir.ArrayValue(wide(given.type), shape=shape))
        left, right = (adjoint, factor) if is_left else (factor, adjoint)
        writer.emit(replace(form, target=target, axes=axes, left=left, right=right))

        def seed(point: Sequence[ir.Var]) -> None:
            back.accumulate(part.gives[0], Adjoint(cell(target, *point)))

        _through(back, _Points(sweep, part, list(order[:2]), seed))

    with back.scope() as (block, found), _in_chunks(back, depth) as chunk:
        for part, other in (sweep.parts, sweep.parts[::-1]):
            if part.gives[0] in back.activity:
                side(part, other, chunk)
        totals = back.summed(found)
    back.repeated(block, totals)
