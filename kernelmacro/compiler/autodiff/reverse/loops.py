"""Goes back through a loop, an iteration at a time."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.needs import Slice
from kernelmacro.compiler.autodiff.program.overwrites import most_iterations
from kernelmacro.compiler.autodiff.program.steps import Access, Body, Let, Loop, Read, Write
from kernelmacro.compiler.autodiff.reverse.adjoints import Adjoint, Adjoints
from kernelmacro.compiler.autodiff.reverse.checkpoints import Checkpoints, Iteration, settle
from kernelmacro.compiler.autodiff.terms import Term, apply, plain, where
from kernelmacro.compiler.ir import walk


def back_through_loop(back: Adjoints, loop: Loop, body: Body) -> None:
    writer, record = back.writer, back.records[loop]
    if loop not in back.activity.steps:
        return back.undo(record.levels)
    part = back.needs.of(loop)
    settle(back, loop, record.levels)
    results = {each: result for each, result in zip(loop.carried, loop.results, strict=True) if each in back.activity}
    given = {each: back.take(result) for each, result in results.items() if not _is_array(each)}
    is_sure = all(adjoint.is_used is None for adjoint in given.values()) and _always_passes_on(back, loop)
    cells = {each: writer.cell(f"d_{each.name}", adjoint.settled) for each, adjoint in given.items()}
    for each in filter(_is_array, results):
        known = back.arrays.pop(results[each], None)
        cells[each] = writer.cell(f"d_{each.name}", known) if known else writer.zeros(f"d_{each.name}", each.type)

    with back.rerunning(loop):
        checkpoints, iteration = Checkpoints(back, loop), Iteration(back, loop)
        with back.scope() as (block, found), back.setting(watched=back.watched.union(checkpoints.logged)):
            checkpoints.begin()
            changed = _iteration(back, loop, cells, is_sure)
            totals = back.summed(found)
        with writer.writing([], loop.span) as whole:
            count = _count(back, loop)
            if part.state or checkpoints.logged:
                checkpoints.go_back(count, iteration, block)
            else:
                forwards = not changed and _is_unordered(back, loop, part)
                _each_iteration(back, loop, count, iteration, block, forwards=forwards)
    back.repeated(whole, totals, surely_runs=loop.range is None or bool(most_iterations(loop)))
    for each, cell in cells.items():
        first = loop.initial[loop.carried.index(each)]
        if _is_array(each):
            back.accumulate_array(first, cell, body)
        else:
            back.accumulate(first, Adjoint(cell) if is_sure else back.doubtful(cell))


def _is_array(variable: ir.Var) -> bool:
    return isinstance(variable.type, ir.ArrayValue)


def _always_passes_on(back: Adjoints, loop: Loop) -> bool:
    """Whether each iteration uses all that it is given, so that no adjoint becomes zero on the way."""
    steps = [each for each in loop.body.steps if each in back.activity.steps]
    lets = [each for each in steps if isinstance(each, Let) and not _is_array(each.target)]
    if any(each.bodies for each in steps) or any(x.rule.may_cut(at) for x in lets for at, _ in x.rule.sources):
        return False
    used = {operand for each in lets for _, operand in each.rule.sources}
    return all(each in used for each in loop.carried if each in back.activity)


def _iteration(back: Adjoints, loop: Loop, cells: dict[ir.Var, ir.Var], is_sure: bool) -> bool:
    """Tells whether it changes the adjoints of the values that the loop carries. A plain sum's stays as it is."""
    writer, record = back.writer, back.records[loop]
    for carried, loser in back.needs.of(loop).extremes:
        is_past = Term(back.current(loop.number)) > record.last_changes[carried]
        back.values[carried] = writer.copy(
            where(is_past, back.current(loop.results[loop.carried.index(carried)]), loser)
        )
    before = {
        each: writer.cell(cell.name, cell) if _is_array(each) else writer.copy(cell) for each, cell in cells.items()
    }

    def seed() -> None:
        for each, value in before.items():
            given = loop.body.gives[loop.carried.index(each)]
            if _is_array(each):
                back.accumulate_array(given, value, loop.body)
            else:
                back.accumulate(given, Adjoint(value) if is_sure else back.doubtful(value))

    back.through(loop.body, seed)
    writer.span, changed = loop.span, False
    for each, cell in cells.items():
        if _is_array(each):
            after: ir.Expr = back.arrays.pop(each, None) or writer.zeros(cell.name, each.type)
        else:
            after = back.take(each).settled.expr
        if after is not before[each]:
            writer.set(cell, after)
            changed = True
    return changed


def _count(back: Adjoints, loop: Loop) -> Term:
    if loop.until is not None or loop.range is None:
        return Term(back.records[loop].count)
    start, stop, step = (Term(back.current(each)) for each in walk.operands(loop.range))
    distance = stop - start if step.expr == plain(1) else apply("ceil_div", stop - start, step)
    return back.writer.let(apply("maximum", distance, 0), "count")


def _is_unordered(back: Adjoints, loop: Loop, part: Slice) -> bool:
    """Whether an iteration only reads some adjoints in memory, and adds to others."""
    accesses = [each for each in back.program.inside(loop) if isinstance(each, Access) and each in back.activity.steps]
    read = {each.memory for each in accesses if isinstance(each, Read)}
    writes = [each for each in accesses if isinstance(each, Write)]
    if part.written or (back.activity.communicates and any(back.program.barriers(loop))):
        return False
    return not any(each.memory in read or back.shadows.is_hidden(each) for each in writes)


def _each_iteration(
    back: Adjoints, loop: Loop, count: Term, iteration: Iteration, block: ir.Block, *, forwards: bool
) -> None:
    writer, counted = back.writer, loop.range and walk.map_operands(loop.range, back.current)
    if (
        not isinstance(counted, ir.For)
        or loop.until is not None
        or not (forwards or counted.step in (plain(1), plain(-1)))
    ):
        with writer.looping(0, count) if forwards else writer.looping(count - 1, -1, -1, -1) as number:
            iteration.start_at(number)
            writer.extend(block)
        return
    start, stop, step = map(Term, walk.operands(counted))
    if forwards:
        written = replace(counted, counter=replace(counted.counter), body=[])
        done = writer.cell("done", 0)
    else:
        direction = -int(counted.step == plain(1)) or 1
        written = ir.For(
            loop.span,
            replace(counted.counter),
            (stop - step).expr,
            (start - step).expr,
            plain(direction),
            [],
            direction,
        )
    writer.emit(written)
    with writer.writing(written.body):
        if counted.step in (plain(1), plain(-1)):
            number = (Term(written.counter) - start) * step
        else:
            number = Term(writer.copy(done))
            writer.set(done, number + 1)
        iteration.start_at(number, written.counter)
        writer.extend(block)
