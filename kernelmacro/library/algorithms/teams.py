"""Shares a reduction out among teams of threads, and launches its rounds."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

from kernelmacro.library.algorithms import walks
from kernelmacro.library.algorithms.calls import Work, kernels
from kernelmacro.library.algorithms.dtypes import DType
from kernelmacro.model.records import NamedTuple
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.memory import Shape, contiguous_strides, reach

_WIDEST_LOAD, _MOST_IN_A_LOAD = 16, 8  # bytes, and elements
_CHUNKS_IN_A_PART = 8
_MOST_PARTS = 1 << 22  # of all the results together, which is enough to fill a GPU
_SCRATCH_SHARE = 128  # a part's elements take at least this many times the memory of their total

_Layout = tuple[Shape, Shape, DType]  # a shape, strides in bytes, and a dtype


class _Round(NamedTuple):
    arguments: tuple[Any, ...]  # the kernel's, after its arrays
    partials: _Layout | None  # the totals of the parts, along the last axis, if there is to be another round


def reduce_axes(
    work: Work, operation: str, x: DeviceArray, y: DeviceArray, axes: Shape, total: DType, out: DeviceArray
) -> DeviceArray:
    """Reduces `x`, or the products of `x` and `y`, in the type `total`. `out` has the other axes, and is returned."""
    if not x.size:
        out.fill(0)
        return out
    planned = _plan(operation, x._memory[1:4], y._memory[1:4], axes, total, out._memory[1:4])
    if planned is None:
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        packed = work.copy(walks.transposed(x, order))
        y = packed if y is x else work.copy(walks.transposed(y, order))
        last = tuple(range(x.ndim - len(axes), x.ndim))
        out.copy_from(reduce_axes(work, operation, packed, y, last, total, work.empty(out.shape, out.dtype)))
        return out
    kernel, memory = kernels("reducing").reduce_axes, walks.flat(x)[0]
    inputs = memory, memory if y is x else walks.flat(y)[0]
    if planned.partials is None:
        kernel(*inputs, walks.flat(out)[0], *planned.arguments)
        return out
    shape, strides, dtype = planned.partials
    kernel(*inputs, partials := work.empty(prod(shape), dtype), *planned.arguments)
    partials = walks.restrided(partials, shape, strides)
    return reduce_axes(
        work, "sum" if operation == "dot" else operation, partials, partials, (len(shape) - 1,), total, out
    )


def _steps(layout: _Layout) -> list[int]:
    """The strides in elements, without those of the axes of length 1."""
    shape, strides, dtype = layout
    return [stride // dtype.itemsize for length, stride in zip(shape, strides, strict=True) if length != 1]


def _first(layout: _Layout) -> int:
    shape, strides, dtype = layout
    return -reach(shape, strides, dtype.itemsize)[0] // dtype.itemsize


@lru_cache(maxsize=1024)
def _plan(operation: str, x: _Layout, y: _Layout, axes: Shape, total: DType, out: _Layout) -> _Round | None:
    """Gives None if the strides leave too many axes for the kernel."""
    module, gives_position, size = kernels("reducing"), operation.startswith("arg"), x[2].itemsize
    numbers = [axis for axis, length in enumerate(x[0]) if length != 1]
    rows = {axis: (x[0][axis], a, b) for axis, a, b in zip(numbers, _steps(x), _steps(y), strict=True)}
    kept, reduced = ([rows[axis] for axis in numbers if (axis in axes) == wanted] for wanted in (False, True))
    results, length = (prod(row[0] for row in group) for group in (kept, reduced))

    # Neighbouring threads get neighbouring elements, so the smallest strides go innermost.
    order = sorted(range(len(kept)), key=lambda at: -abs(kept[at][1]))
    along = walks.merged((*row, 0) for row in sorted(reduced, key=lambda row: 0 if gives_position else -abs(row[1])))
    is_inner_closer = not kept or abs(along.axes[0][1]) <= abs(kept[order[-1]][1])
    team = 1 if length < 32 or not is_inner_closer else 32 if length < 2048 else module.THREADS
    rank, width = along.adjacent_rank(0, 1), min(_WIDEST_LOAD // max(size, y[2].itemsize), _MOST_IN_A_LOAD)
    starts = [_first(x), _first(y), *(step for row in kept for step in row[1:])]
    if rank or team == 1 or x[2].names or any(start % width for start in starts):
        width = 1

    partial = module.Found[total.type].dtype if gives_position else total
    part_length = max(team * width * module.LOADS * _CHUNKS_IN_A_PART, _SCRATCH_SHARE * partial.itemsize // size)
    parts = max(min(length // part_length, _MOST_PARTS // results), 1)
    partials, out_steps, out_first, part_step = None, _steps(out), _first(out), 0
    if parts > 1:
        # What the next round reduces lies innermost if a team will read it, and else outermost.
        result_step, part_step, out_first = (parts, 1, 0) if team > 1 else (1, results, 0)
        packed = contiguous_strides(tuple(kept[at][0] for at in order), result_step)
        out_steps = [packed[order.index(at)] for at in range(len(kept))]
        strides = tuple(step * partial.itemsize for step in (*out_steps, part_step))
        partials = (*(row[0] for row in kept), parts), strides, partial
    across = walks.merged((*kept[at], out_steps[at]) for at in order)
    if along.is_too_deep or across.is_too_deep:
        return None
    places = (_first(x), _first(y), out_first), across.axes, along.axes, results, length, parts, part_step
    return _Round((*places, total.type, operation, across.rank, rank, team, width), partials)
