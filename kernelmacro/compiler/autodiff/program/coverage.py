"""Finds the reads that take each element of an argument once. Their adjoints are stored, so no zeros are needed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.places import Places
from kernelmacro.compiler.autodiff.program.polynomials import Polynomial, constant, unknown
from kernelmacro.compiler.autodiff.program.steps import Loop, Read, Sweep, element_type
from kernelmacro.model.types import I32, ScalarType


def covering_reads(places: Places, reads: Sequence[Read]) -> list[Read]:
    """The last of these reads of one array, if they cover it, and the backward kernel is done with them first."""
    if not reads or not isinstance(element_type(reads[0].memory.root), ScalarType) or not places.are_apart(reads):
        return []
    program, shape = places.program, [*map(places.polynomial, places.layouts[reads[0].memory.root].shape)]
    patterns: dict[tuple[Polynomial, ...], Read] = {}
    for read in reversed(reads):
        indices = places.indices(read)
        if len(indices) <= len(shape) or indices in patterns or not _sweeps_its_axes(places, read, shape):
            return []
        patterns[indices] = read
        if len({tuple(each for each in key if each.constant is None) for key in patterns}) > 1:
            return []
        fixed = {tuple(each.constant is not None for each in key) for key in patterns}
        lengths = [
            length.constant or 0 for length, index in zip(shape, indices, strict=False) if index.constant is not None
        ]
        if len(fixed) == 1 and len(patterns) == math.prod(lengths):
            group = list(patterns.values())
            others = (each for each in reads if each not in group)
            loops = [loop for each in group for loop in program.repeats(each)]
            return [] if any(program.holds(loop, each) for each in others for loop in loops) else group
    return []


def _sweeps_its_axes(places: Places, read: Read, shape: Sequence[Polynomial]) -> bool:
    """Whether each coordinate of the read runs along an axis of its own, and the other axes have constant indices."""
    left = set(places.threads)
    for step, body in places.program.around[read]:
        if isinstance(step, Sweep):
            left.update(places.number(axis.counter) for axis in step.axes_of(body))
        elif isinstance(step, Loop) and step.range and step.until is None:
            left.add(places.number(step.number))
        else:
            return False
    for index, length in zip(places.indices(read), shape, strict=False):
        if index.constant is not None:
            if not 0 <= index.constant < (length.constant or 0):
                return False
        elif used := next((each for each in _ways(places, index, length) if each <= left), None):
            left -= used
        else:
            return False
    return not left


def _ways(places: Places, index: Polynomial, length: Polynomial) -> Iterator[set[int]]:
    """The coordinates by which the index takes each value below the length, once."""
    numbers = {number for monomial, _ in index.terms for number in monomial} & places.limits.keys()
    for number in numbers:
        if index == unknown(number) and places.limits[number][:1] == [length]:
            yield {number}
        rest = index.plus(unknown(number), -1)
        for other in numbers - {number}:
            size = rest.over(unknown(other))
            if size and (
                _is_tiled(places, other, number, size, length) or _is_strided(places, other, number, size, length)
            ):
                yield {number, other}


def operands_of(places: Places, value: Polynomial | None, name: str) -> list[Polynomial]:
    """Those of the operation that gives the value, if it has that name."""
    for monomial, _ in value.terms if value else ():
        if len(monomial) == 1 and value == unknown(monomial[0]):
            found = places.unknown(monomial[0])
            return [*map(places.polynomial, found.operands)] if isinstance(found, ir.Op) and found.name == name else []
    return []


def _is_tiled(places: Places, tile: int, within: int, size: Polynomial, length: Polynomial) -> bool:
    count, extent = (next(iter(places.limits[each]), None) for each in (tile, within))
    if count and extent and count.times(size) == length and extent == size:
        return True
    if (clamped := operands_of(places, count, "maximum")) and clamped[1] == constant(0):
        count = clamped[0]
    is_counted = operands_of(places, count, "ceil_div") == [length, size]
    if size.constant and length.constant is not None:
        is_counted = count == constant(-(-length.constant // size.constant))
    return is_counted and operands_of(places, extent, "minimum") == [length.plus(size.times(unknown(tile)), -1), size]


def _is_strided(places: Places, turn: int, thread: int, size: Polynomial, length: Polynomial) -> bool:
    """As in `range(km.thread_idx.x, length, km.block_dim.x)`."""
    number = places.unknown(turn)
    loop = places.program.definition.get(number) if isinstance(number, ir.Var) else None
    if not (isinstance(loop, Loop) and loop.range and places.unknown(thread) == ir.Position("thread_idx", 0, I32)):
        return False
    bounds = [places.polynomial(each) for each in (loop.range.start, loop.range.stop, loop.range.step)]
    return bounds == [unknown(thread), length, size] and places.limits[thread] == [size] and bool(size.constant)
