"""Slices as values: those of `slice(...)`, of constants, and of tiles."""

from __future__ import annotations

import operator

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.arithmetic import compute
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.lengths import Unclipped
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import NONE, Slice, Value
from kernelmacro.compiler.lower.values.numbers import as_number


def bounds(frame: Frame, part: Slice) -> tuple[Value, ...]:
    """The start, the stop and the step."""
    if len(part.items) == 3:
        return part.items
    start, count = map(as_number, part.items)
    return start, compute(frame, operator.add, start, count), NONE


def tile(frame: Frame, start: ir.Expr, size: int, limit: ir.Expr) -> Slice:
    """The slice of that size, cut off at a limit that lies past its start."""
    start = start if isinstance(start, ir.Const) else frame.temporary(start)
    rest = compute(frame, operator.sub, limit, start)
    is_whole = size == 1 or frame.unit.lengths.is_multiple(rest, size)
    count = sweeps.fixed(size) if is_whole else sweeps.length(frame, compute(frame, min, rest, size), Unclipped(size))
    frame.unit.lengths.note_limit(compute(frame, operator.add, start, count.value), limit)
    return Slice((start, count.value))


def distance(frame: Frame, start: ir.Expr, stop: ir.Expr) -> sweeps.Length | None:
    """`stop - start`, if that is known to be a length."""
    capacity, is_natural = frame.unit.lengths.distance(start, stop)
    if not is_natural or capacity is None:
        return None
    if (constant := frame.unit.lengths.constant_distance(start, stop)) is not None:
        return sweeps.fixed(constant)
    match stop:
        case ir.Op("add", (first, count)) if first == start:
            return sweeps.length(frame, count)
    return sweeps.length(frame, compute(frame, operator.sub, stop, start), capacity)
