"""Stores that are made one row or column at a time, as `a -= a.mean(axis=0)` must be when `a` is too large to hold.

One column's mean is a single number, which can be held while that column is written.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting, elementwise, gathers, reductions
from kernelmacro.compiler.lower.data import rearranging
from kernelmacro.compiler.lower.data.arithmetic import compute
from kernelmacro.compiler.lower.data.rearranging import axes_of, operand_array, rearranged, with_lengths
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import ZERO, Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Value
from kernelmacro.compiler.lower.values.numbers import as_number


def stretched_operands(frame: Frame, value: Value, lengths: Sequence[Length]) -> Iterator[tuple[int, AnyArray]]:
    """Those that are too large to hold and are repeated along some axis, each with an axis along which it is not.

    Here and below, axes are negative, since they are matched from the last.
    """
    if isinstance(value, Lazy) and value.rule is elementwise.element_of:
        for operand in value.operands:
            yield from stretched_operands(frame, operand, lengths)
    elif isinstance(value, AnyArray) and not sweeps.can_hold(frame, sweeps.capacities_of(frame, value)):
        own = [axis for axis in range(-len(value.shape), 0) if _varies(value, axis)]
        if own and len(own) < sum(count.constant != 1 for count in lengths):
            yield own[0], value


def _varies(array: AnyArray, axis: int) -> bool:
    return len(array.shape) >= -axis and array.shape[axis] != sweeps.ONE


def operand_at(frame: Frame, value: Value, shape: Sequence[ir.Expr], axis: int, index: ir.Expr) -> Value:
    """As `at`, for a value that stretches to the shape."""
    if not (isinstance(value, AnyArray) and _varies(value, axis)):
        return value
    return at(frame, value, axis, broadcasting.own_indices(frame, value, shape, [index] * len(shape))[axis])


def at(frame: Frame, array: AnyArray, axis: int, index: ir.Expr) -> AnyArray:
    """The part with one index on an axis. Where its rule allows, an expression keeps only the operands' parts."""
    operands = _operands_at(frame, array, axis, index) if isinstance(array, Lazy) else None
    if operands is None:
        return part(frame, array, axis, index, sweeps.fixed(1))
    assert isinstance(array, Lazy)
    lengths = sweeps.lengths_of(frame, array)
    lengths[axis] = sweeps.fixed(1)
    return with_lengths(replace(array, operands=tuple(operands), owner=""), lengths)


def _operands_at(frame: Frame, array: Lazy, axis: int, index: ir.Expr) -> list[Value] | None:
    if array.rule is elementwise.element_of:
        return [operand_at(frame, operand, array.shape, axis, index) for operand in array.operands]
    if array.rule not in (reductions.element_of, gathers.element_of, rearranging.element_of):
        return None
    inner, others, position = operand_array(array), list(array.operands[1:]), axis + len(array.shape)
    rank, old = len(inner.shape), position if array.rule is reductions.element_of else None
    if isinstance(array.settings, gathers.Gather):
        old = array.settings.source_axis(position, rank)
    elif array.rule is rearranging.element_of:
        moves = array.settings
        assert isinstance(moves, tuple)
        own = [number for number, (new, _) in enumerate(moves) if new == position]
        if len(own) == 1 and sum(each == moves[own[0]][1] for _, each in moves) == 1:
            old, step = moves[own[0]][1], as_number(others[rank + own[0]])
            moved = compute(frame, operator.mul, index, step)
            index, others[old] = frame.temporary(compute(frame, operator.add, as_number(others[old]), moved)), ZERO
    return None if old is None else [at(frame, inner, old - rank, index), *others]


def part(frame: Frame, array: AnyArray, axis: int, start: ir.Expr, count: Length) -> AnyArray:
    axes, starts = axes_of(frame, array), list[ir.Expr]([ZERO] * len(array.shape))
    axes[axis], starts[axis] = axes[axis]._replace(length=count), start
    return rearranged(frame, array, axes, starts)
