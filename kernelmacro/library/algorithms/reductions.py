"""Sums, extremes and inner products."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmacro.library.algorithms import walks
from kernelmacro.library.algorithms.calls import Call, Work, kernels
from kernelmacro.library.algorithms.dtypes import DType, accumulator, for_numpy, sum_types, widened
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.memory import HostArray, Shape

Axis = int | tuple[int, ...] | None

_WIDEST_LOAD = 16
_CHUNKS_IN_A_PART = 8
_MOST_PARTS = 1 << 22  # of all the results together, which is enough to fill a GPU
_SCRATCH_SHARE = 128  # a part's elements take at least this many times the memory of their total


def sum(x: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.sum`. Floats narrower than `f32` are added in `f32`, and rounded once."""
    call = Call("sum", x, out=out)
    np.sum(call.samples()[0], axis=axis)
    axes, shape = _axes_and_shape(call, axis, keepdims)
    element, result = sum_types(call.inputs[0].dtype, dtype, call.out and call.out.dtype)

    def with_numpy(x: HostArray) -> Any:
        x = x if np.can_cast(x.dtype, element) else x.astype(element)
        return np.sum(x, axes, widened(element), keepdims=keepdims).astype(result, copy=False)

    def with_kernels(work: Work, x: DeviceArray) -> DeviceArray:
        x = x if np.can_cast(x.dtype, element) else work.converted(x, element)
        return reduce_axes(work, "sum", x, x, axes, accumulator(element), work.result(shape, result))

    return call.run(with_numpy, with_kernels)


def min(x: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.min`, so a NaN gives NaN."""
    return _extreme("min", x, axis, out, keepdims)


def max(x: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.max`, so a NaN gives NaN."""
    return _extreme("max", x, axis, out, keepdims)


def argmin(x: Any, axis: int | None = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.argmin`: the position of the first NaN, or else of the first of the least elements."""
    return _extreme("argmin", x, axis, out, keepdims)


def argmax(x: Any, axis: int | None = None, out: Any = None, keepdims: bool = False) -> Any:
    """As `np.argmax`: the position of the first NaN, or else of the first of the greatest elements."""
    return _extreme("argmax", x, axis, out, keepdims)


def _extreme(name: str, x: Any, axis: Axis, out: Any, keepdims: bool) -> Any:
    call, function = Call(name, x, out=out), getattr(np, name)
    sample = np.asarray(function(*call.samples(), axis=axis))
    if call.out is not None:
        function(*call.samples(), axis=axis, out=np.zeros(sample.shape, call.out.dtype))
    axes, shape = _axes_and_shape(call, axis, keepdims)

    def with_numpy(x: HostArray) -> Any:
        return function(for_numpy(x), axis=axis, keepdims=keepdims).astype(sample.dtype, copy=False)

    def with_kernels(work: Work, x: DeviceArray) -> DeviceArray:
        return reduce_axes(work, name, x, x, axes, x.dtype, work.result(shape, sample.dtype))

    return call.run(with_numpy, with_kernels)


def _axes_and_shape(call: Call, axis: Axis, keepdims: bool) -> tuple[Shape, Shape]:
    """The axes that are reduced, and the shape of the result."""
    lengths = call.inputs[0].shape
    every = range(len(lengths))
    axes = tuple(every) if axis is None or not lengths else normalize_axis_tuple(axis, len(lengths))
    shape = tuple(1 if at in axes else lengths[at] for at in every if keepdims or at not in axes)
    call.expect_result(shape)
    return axes, shape


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """As `np.dot`. It is made for vectors: on a GPU, a product of two matrices is right but slow."""
    call = Call("dot", a, b, out=out)
    (_, left, *_), (_, right, *_) = call.inputs
    result = np.result_type(*call.samples())
    is_scaling, inner = not (left and right), builtins.max(len(right) - 2, 0)
    if not is_scaling and left[-1] != right[inner]:
        raise ValueError(f"dot(): shapes {left} and {right} are not aligned: {left[-1]} != {right[inner]}")
    shape = left + right if is_scaling else left[:-1] + right[:inner] + right[inner + 1 :]
    call.expect_result(shape)
    if call.out is not None and call.out.dtype != result:
        raise ValueError(f"dot(): expected `out` to have the dtype {result}, but got {call.out.dtype}")

    def with_numpy(a: HostArray, b: HostArray) -> Any:
        return np.dot(for_numpy(a), for_numpy(b)).astype(result, copy=False)

    def with_kernels(work: Work, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        if is_scaling:
            a, b = a[..., None], b[..., None]
        else:
            b = walks.transposed(b, [*range(inner), *range(inner + 1, b.ndim), inner])
        whole = (*shape, a.shape[-1])
        x = walks.restrided(a, whole, (*a.strides[:-1], *[0] * (b.ndim - 1), a.strides[-1]))
        y = walks.restrided(b, whole, (*[0] * (a.ndim - 1), *b.strides))
        return reduce_axes(work, "dot", x, y, [len(shape)], accumulator(result), work.result(shape, result))

    return call.run(with_numpy, with_kernels)


def reduce_axes(
    work: Work, operation: str, x: DeviceArray, y: DeviceArray, axes: Sequence[int], total: DType, out: DeviceArray
) -> DeviceArray:
    """Reduces `x`, or the products of `x` and `y`, in the type `total`. `out` has the other axes, and is returned."""
    if not x.size:
        out.fill(0)
        return out
    module, gives_position = kernels("reducing"), operation.startswith("arg")
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    target = out.reshape([x.shape[axis] for axis in kept])

    # Neighbouring threads get neighbouring elements, so the smallest strides go innermost.
    by_stride = sorted(range(len(kept)), key=lambda at: -abs(x.strides[kept[at]]))
    order = [kept[at] for at in by_stride] + sorted(axes, key=lambda at: at if gives_position else -abs(x.strides[at]))
    is_alone, x, target = y is x, walks.transposed(x, order), walks.transposed(target, by_stride)
    y = x if is_alone else walks.transposed(y, order)
    outer, inner = range(len(kept)), range(len(kept), x.ndim)
    if (along := walks.walk((x, y, y), inner)).is_too_deep or walks.walk((x, y, y), outer).is_too_deep:
        x = work.copy(x)
        y = x if is_alone else work.copy(y)
        along = walks.walk((x, y, y), inner)
    results, length = target.size, prod(x.shape[len(kept) :])
    (memory, first), (y_memory, y_first) = walks.flat(x), walks.flat(y)

    is_inner_closer = not kept or abs(along.axes[0][1]) * x.itemsize <= abs(x.strides[len(kept) - 1]) or results == 1
    team = 1 if length < 32 or not is_inner_closer else 32 if length < 2048 else module.THREADS
    rank = along.adjacent_rank(0, 1)
    width = builtins.min(_WIDEST_LOAD // builtins.max(x.itemsize, y.itemsize), 8)
    starts = [first, y_first, *(step for axis in walks.walk((x, y, y), outer).axes for step in axis[1:])]
    if rank or team == 1 or x.dtype.names or any(start % width for start in starts):
        width = 1

    partial = module.Found[total.type].dtype if gives_position else total
    least = _SCRATCH_SHARE * partial.itemsize // x.itemsize
    parts = length // builtins.max(team * width * module.LOADS * _CHUNKS_IN_A_PART, least)
    parts = builtins.max(builtins.min(parts, _MOST_PARTS // results), 1)
    # What the next round reduces lies innermost if a team will read it, and else outermost.
    if parts > 1:
        partials = work.empty((*target.shape, parts) if team > 1 else (parts, *target.shape), partial)
        written = partials if team > 1 else walks.transposed(partials, [*range(1, len(kept) + 1), 0])
    else:
        written = target[..., None]
    spread = walks.restrided(written, x.shape, (*written.strides[:-1], *[0] * len(inner)))
    if (across := walks.walk((x, y, spread), outer)).is_too_deep:
        target.copy_from(reduce_axes(work, operation, x, y, inner, total, work.empty(target.shape, target.dtype)))
        return out
    out_memory, out_first = walks.flat(written)
    sizes = results, length, parts, written.strides[-1] // written.itemsize
    module.reduce_axes(
        *(memory, y_memory, out_memory, (first, y_first, out_first), across.axes, along.axes, *sizes, total.type),
        *(operation, across.rank, rank, team, width),
    )
    if parts > 1:
        reduce_axes(work, "sum" if operation == "dot" else operation, written, written, [len(kept)], total, target)
    return out
