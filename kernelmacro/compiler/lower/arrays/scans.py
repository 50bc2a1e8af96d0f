"""Arrays whose elements depend on all those before them: running totals, and the positions of true elements.

Each keeps a cursor, so that elements which are read in order take one step each, and no memory.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import reductions
from kernelmacro.compiler.lower.arrays.elementwise import as_type
from kernelmacro.compiler.lower.data.arithmetic import all_of, compute
from kernelmacro.compiler.lower.data.rearranging import lazy, operand_array, permuted
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Indices
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.operations.table import cast, typed
from kernelmacro.model.types import BOOL, I64, INT, ScalarType


def accumulated(frame: Frame, function: Any, array: AnyArray, axis: int, of: ScalarType | None = None) -> AnyArray:
    of = of or reductions.result_type(function, sweeps.element_type(array))
    order = [*(each for each in range(len(array.shape)) if each != axis), axis]
    terms = as_type(frame, as_type(frame, permuted(frame, array, order), of), reductions.working_type(of))
    totals = lazy(frame, running_total, function, [terms], sweeps.lengths_of(frame, terms), of)
    return permuted(frame, sweeps.computed(frame, totals), [order.index(each) for each in range(len(order))])


def _cursor(frame: Frame, others: Indices, wanted: ir.Expr, state: ir.Var, first: ir.Const) -> tuple[ir.Var, ir.Var]:
    """How many elements are done, and how many must be. The state starts again if it has gone too far."""
    done = ir.Var("done", INT)
    frame.mutable.update((done, state))

    def start() -> None:
        frame.emit(ir.Assign(frame.span, done, ZERO))
        frame.emit(ir.Assign(frame.span, state, first))

    with sweeps.hoisted(frame, others) as passed:
        start()
    for sweep in passed:
        sweep.is_ordered = True
    goal = frame.temporary(compute(frame, operator.add, wanted, 1))
    with frame.when(compute(frame, operator.gt, done, goal)):
        start()
    return done, goal


def running_total(frame: Frame, totals: Lazy, indices: Indices) -> ir.Expr:
    terms, function = operand_array(totals), totals.settings
    assert isinstance(function, np.ufunc)
    total = ir.Var("total", of := sweeps.element_type(terms))
    first = reductions.identity_of(function, of)
    if function.__name__ == "add" and of.kind in "fc":  # `0.0 + -0.0` is not the first term itself
        first = typed(complex(-0.0, -0.0) if of.kind == "c" else -0.0, of)
    done, goal = _cursor(frame, indices[:-1], indices[-1], total, first)
    frame.emit(loop := ir.For(frame.span, ir.Var("k", INT), done, goal, ONE, [], direction=1, exact=True))
    with frame.writing(loop.body):
        term = sweeps.element(frame, terms, [*indices[:-1], loop.counter])
        frame.emit(ir.Assign(frame.span, total, compute(frame, function, total, term)))
    frame.emit(ir.Assign(frame.span, done, goal))
    return cast(frame.temporary(total), totals.element)


def true_positions(frame: Frame, array: AnyArray) -> AnyArray:
    """Of an array with one axis."""
    mask = as_type(frame, array, BOOL)
    count = cast(as_number(reductions.reduced(frame, np.add, mask, [0])), INT)
    lengths: Sequence[sweeps.Length] = [sweeps.length(frame, count, sweeps.capacities_of(frame, mask)[0])]
    return sweeps.computed(frame, lazy(frame, true_position, None, [mask], lengths, I64))


def true_position(frame: Frame, positions: Lazy, indices: Indices) -> ir.Expr:
    mask, passed = operand_array(positions), ir.Var("passed", INT)
    done, goal = _cursor(frame, [], indices[0], passed, ZERO)
    goes_on = all_of([compute(frame, operator.lt, done, goal), compute(frame, operator.lt, passed, mask.shape[0])])
    frame.emit(loop := ir.While(frame.span, goes_on, []))
    with frame.writing(loop.body):
        found = cast(sweeps.element(frame, mask, [frame.temporary(passed)]), INT)
        frame.emit(ir.Assign(frame.span, done, compute(frame, operator.add, done, found)))
        frame.emit(ir.Assign(frame.span, passed, compute(frame, operator.add, passed, 1)))
    return cast(frame.temporary(compute(frame, operator.sub, passed, 1)), I64)
