"""The algorithms whose result's length depends on the data. On a GPU they wait, to learn that length."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kernelmacro.library.algorithms.calls import Call, Work, kernels
from kernelmacro.library.algorithms.dtypes import for_numpy
from kernelmacro.library.algorithms.scans import look_back_words, running_sum
from kernelmacro.library.algorithms.sorting import radix_sort
from kernelmacro.library.algorithms.teams import reduce_axes
from kernelmacro.model.types import ceil_div
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.memory import HostArray

_INDEX = np.dtype(np.intp)
_MOST_BINS = 1 << 59


def flatnonzero(x: Any) -> Any:
    """As `np.flatnonzero`."""
    return Call("flatnonzero", x).run(
        lambda x: np.flatnonzero(for_numpy(x)), lambda work, x: _chosen(work, _raveled(work, x), distinct=False)
    )


def unique(x: Any) -> Any:
    """As `np.unique`: the distinct elements in order, with at most one NaN."""

    def with_kernels(work: Work, x: DeviceArray) -> DeviceArray:
        return _chosen(work, radix_sort(work, _raveled(work, x), work.empty(x.size, x.dtype)), distinct=True)

    return Call("unique", x).run(lambda x: np.unique(for_numpy(x)).astype(x.dtype, copy=False), with_kernels)


def _raveled(work: Work, x: DeviceArray) -> DeviceArray:
    return work.keep(x.reshape(-1))


def _chosen(work: Work, x: DeviceArray, *, distinct: bool) -> DeviceArray:
    module, count = kernels("selecting"), work.zeros(1, _INDEX)
    module.count_chosen(x, count, distinct)
    out = work.result((count.item(),), x.dtype if distinct else _INDEX)
    module.keep_chosen(x, out, look_back_words(work, ceil_div(x.size, module.TILE)), count[:0], distinct)
    return out


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """As `np.bincount`."""
    call = Call("bincount", x) if weights is None else Call("bincount", x, weights)
    call.expect_one_axis()
    shapes = [array.shape for array in call.inputs]
    if shapes[0] != shapes[-1]:
        raise ValueError(f"bincount(): expected weights of the shape {shapes[0]}, but got {shapes[-1]}")
    sample, *weight = call.samples()
    result = np.bincount(sample, weight[0] if weight else None, min(operator.index(minlength), 0)).dtype

    def with_numpy(x: HostArray, weights: HostArray | None = None) -> Any:
        return np.bincount(x, weights, minlength)

    def with_kernels(work: Work, x: DeviceArray, weights: DeviceArray | None = None) -> DeviceArray:
        module, length = kernels("selecting"), max(_bins_for(work, x), operator.index(minlength))
        out = work.result((length,), result)
        counts = out if weights is None or not x.size else work.empty(length, _INDEX)
        counts.fill(0)
        module.count_values(x, counts)
        if weights is not None and x.size:
            running_sum(work, counts, counts, _INDEX)
            module.weigh_values(weights, radix_sort(work, x, work.empty(x.size, _INDEX), positions=True), counts, out)
        return out

    return call.run(with_numpy, with_kernels)


def _bins_for(work: Work, x: DeviceArray) -> int:
    if not x.size:
        return 0
    ends = work.zeros(2, x.dtype)
    if x.dtype.kind == "i":
        reduce_axes(work, "min", x, x, (0,), x.dtype, ends[0])
    reduce_axes(work, "max", x, x, (0,), x.dtype, ends[1])
    least, greatest = ends.numpy().tolist()
    if least < 0 or greatest >= _MOST_BINS:
        raise ValueError(f"bincount(): there is no bin for {least if least < 0 else greatest}, which `x` holds")
    return int(greatest) + 1
