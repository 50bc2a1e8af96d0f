"""Slices as values: those of `slice(...)`, of constants, and of tiles."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Mapping

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.arithmetic import compute, integer
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.lengths import Unclipped
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import NONE, Slice, Tuple, Value
from kernelmacro.compiler.lower.values.leaves import leaves
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.model.types import INT


def bounds(frame: Frame, part: Slice) -> tuple[Value, ...]:
    """The start, the stop and the step."""
    if len(part.items) == 3:
        return part.items
    start, count = map(as_number, part.items)
    return start, compute(frame, operator.add, start, count), NONE


def tile(frame: Frame, first: ir.Expr, number: ir.Expr, size: int, limit: ir.Expr, name: str = "") -> Slice:
    """The slice of that number, among those that cut the span from `first` to `limit` into parts of that size.

    With a name, it is the kernel's own tile, whose start and length every function can read.
    """
    known = frame.unit.lengths
    span = known.constant_distance(first, limit)
    size = min(size, span) if span is not None and span > 0 else size
    is_whole = size == 1 or known.is_multiple(compute(frame, operator.sub, limit, first), size)
    start = compute(frame, operator.add, first, compute(frame, operator.mul, number, size))
    if isinstance(start, ir.Const) and isinstance(limit, ir.Const):
        return Slice((start, integer(max(min(limit.value - start.value, size), 0))))
    start = _variable(frame, name and f"{name}_start", start)
    known.define(start, None)  # what is noted of it holds only for a tile that exists, so it must equal nothing else
    count: ir.Expr = integer(size)
    if not is_whole:
        rest = compute(frame, operator.sub, limit, start)
        frame.assume(compute(frame, operator.gt, rest, 0))
        count = _variable(frame, name and f"{name}_len", compute(frame, min, rest, size), Unclipped(size))
        known.note_least(count, 1)
    stop = compute(frame, operator.add, start, count)
    frame.assume(compute(frame, operator.le, stop, limit))
    known.note_limit(stop, limit)
    if known.is_at_least(first, 0):
        known.note_least(start, 0)
    return Slice((start, count))


def _variable(frame: Frame, ambient_name: str, value: ir.Expr, capacity: int | None = None) -> ir.Var:
    if not ambient_name:
        return frame.temporary(value, capacity)
    frame.emit(ir.Assign(frame.span, variable := ir.Var(ambient_name, INT, ambient=True, capacity=capacity), value))
    frame.unit.lengths.define(variable, value)
    return variable


def pass_on(frame: Frame, arguments: Value, lengths: set[ir.Expr], passed: Mapping[ir.Var, ir.Expr]) -> Hashable:
    """Tells a function's parameters what is known of the tiles among its arguments, and gives that as a key.

    `arguments` and their `lengths` are as the function sees them, and `passed` has each parameter's value.
    """
    known, told = frame.unit.lengths, list[Hashable]()
    parts = list(_tiles_in(arguments))
    limits = [leaf for leaf in leaves(arguments) if leaf in lengths] if parts else []

    def outside(leaf: ir.Expr) -> ir.Expr:
        return passed.get(leaf, leaf) if isinstance(leaf, ir.Var) else leaf

    for start, count in parts:
        if start not in passed:
            continue
        for leaf, least in (start, 0), (count, 1):
            told.append(holds := leaf in passed and known.is_at_least(outside(leaf), least))
            if holds:
                known.note_least(leaf, least)
        stop = compute(frame, operator.add, outside(start), outside(count))
        told.append(found := next((n for n, each in enumerate(limits) if known.is_at_most(stop, outside(each))), None))
        if found is not None:
            known.note_limit(compute(frame, operator.add, start, count), limits[found])
    return tuple(told)


def _tiles_in(value: Value) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    if isinstance(value, Slice) and len(value.items) == 2:
        yield as_number(value.items[0]), as_number(value.items[1])
    elif isinstance(value, Tuple):
        for item in value.items:
            yield from _tiles_in(item)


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
