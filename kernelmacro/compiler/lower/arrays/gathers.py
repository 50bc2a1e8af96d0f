"""Indexing by arrays of integers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays import broadcasting
from kernelmacro.compiler.lower.data.arithmetic import compute
from kernelmacro.compiler.lower.data.rearranging import lazy, operand_array
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import in_range
from kernelmacro.compiler.lower.storage.sweeps import Indices
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import INT


class IndexedAxis(NamedTuple):
    axis: int
    from_end: bool
    what: str  # for a message


class Gather(NamedTuple):
    """The axes that arrays index, and where the axes of those arrays lie in the result."""

    indexed: tuple[IndexedAxis, ...]
    own_axes: range

    def source_axis(self, axis: int, rank: int) -> int | None:
        """The axis of the indexed array, which has that rank, that an axis of the result is, if any."""
        if axis in self.own_axes:
            return None
        kept = sorted(set(range(rank)) - {each.axis for each in self.indexed})
        return kept[axis if axis < self.own_axes.start else axis - len(self.own_axes)]


def gathered(frame: Frame, array: AnyArray, by: Sequence[tuple[IndexedAxis, AnyArray]], first_axis: int) -> Lazy:
    for _, positions in by:
        if not (of := sweeps.element_type(positions)).is_integer:
            raise NotUsable(f"an array of indices must hold integers, not `{of}`", "convert it with `.astype(i32)`")
    indexed = tuple(axis for axis, _ in by)
    arrays, own = broadcasting.together(frame, [positions for _, positions in by])
    used = {each.axis for each in indexed}
    others = [count for axis, count in enumerate(sweeps.lengths_of(frame, array)) if axis not in used]
    lengths = [*others[:first_axis], *own, *others[first_axis:]]
    settings = Gather(indexed, range(first_axis, first_axis + len(own)))
    return lazy(frame, element_of, settings, [array, *arrays], lengths, sweeps.element_type(array))


def source_indices(frame: Frame, result: Lazy, indices: Indices) -> list[ir.Expr]:
    """Where an element of the result lies in the array that was indexed."""
    array, gather = operand_array(result), result.settings
    assert isinstance(gather, Gather)
    own = slice(gather.own_axes.start, gather.own_axes.stop)
    found = [index for axis, index in enumerate(indices) if axis not in gather.own_axes]
    for number, (axis, from_end, what) in enumerate(gather.indexed, 1):
        positions, length = operand_array(result, number), array.shape[axis]
        at = broadcasting.own_indices(frame, positions, result.shape[own], indices[own])
        position = written = frame.temporary(operations.cast(sweeps.element(frame, positions, at), INT))
        if from_end:
            is_negative, counted = (
                compute(frame, operator.lt, written, 0),
                compute(frame, operator.add, length, written),
            )
            position = frame.temporary(operations.select(is_negative, counted, written))
        message = f"index {{0}} is out of bounds for {what} with length {{1}}"
        frame.check(in_range(position, length), "bounds", "IndexError", message, (written, length))
        found.insert(axis, position)
    return found


def element_of(frame: Frame, result: Lazy, indices: Indices) -> ir.Expr:
    return sweeps.element(frame, operand_array(result), source_indices(frame, result, indices))
