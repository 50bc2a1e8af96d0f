"""Sums, extremes and inner products."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmacro.library.algorithms import walks
from kernelmacro.library.algorithms.calls import Call, Work
from kernelmacro.library.algorithms.dtypes import accumulator, for_numpy, sum_types, widened
from kernelmacro.library.algorithms.teams import reduce_axes
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.memory import HostArray, Shape

Axis = int | tuple[int, ...] | None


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
    is_scaling, inner = not (left and right), len(right) - 2 if len(right) > 2 else 0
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
        return reduce_axes(work, "dot", x, y, (len(shape),), accumulator(result), work.result(shape, result))

    return call.run(with_numpy, with_kernels)
