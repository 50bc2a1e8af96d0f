"""Stable sorts, and searches in sorted arrays."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from kernelmacro.library.algorithms import walks
from kernelmacro.library.algorithms.calls import Call, Work, kernels
from kernelmacro.library.algorithms.dtypes import for_numpy, widened
from kernelmacro.model.types import ceil_div
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.memory import HostArray

NARROW_COUNTS = 1 << 30  # shorter arrays have counts that fit in 32 bits beside two flags
NARROW_POSITIONS = 1 << 32
_STAGED_BYTES, _MOST_ITEMS = 96, 20  # for each thread, in shared memory and in registers


def sort(x: Any) -> Any:
    """As `np.sort(x, kind="stable")` for one axis, so NaNs come last, and zeros and NaNs keep their order."""
    call = Call("sort", x)
    call.expect_one_axis()

    def with_numpy(x: HostArray) -> Any:
        if (values := for_numpy(x)) is not x:
            return x[np.argsort(values, kind="stable")]
        return np.sort(x, stable=x.dtype.kind not in "iu" or x.itemsize < 4)  # equal integers cannot be told apart

    return call.run(with_numpy, lambda work, x: radix_sort(work, x, work.result(x.shape, x.dtype)))


def argsort(x: Any) -> Any:
    """As `np.argsort(x, kind="stable")` for one axis."""
    call = Call("argsort", x)
    call.expect_one_axis()
    return call.run(
        lambda x: np.argsort(for_numpy(x), kind="stable"),
        lambda work, x: radix_sort(work, x, work.result(x.shape, np.dtype(np.intp)), positions=True),
    )


def radix_sort(work: Work, x: DeviceArray, out: DeviceArray, *, positions: bool = False) -> DeviceArray:
    """Writes the sorted elements, or their positions in `x`, to a contiguous `out`, and returns that."""
    if not (length := x.size):
        return out
    module, is_complex = kernels("radix"), x.dtype.kind == "c"
    unsigned, places = np.dtype(f"u{x.itemsize >> is_complex}").type, x.itemsize + is_complex
    word = np.uint32 if length < NARROW_COUNTS else np.uint64
    position = np.dtype(np.uint32 if length < NARROW_POSITIONS else np.int64)
    items = min(_STAGED_BYTES // (x.itemsize + positions * position.itemsize), _MOST_ITEMS)
    counts = work.zeros((places, module.DIGITS), word)
    words = work.empty((1 + ceil_div(length, module.THREADS * items)) * module.DIGITS, word)
    module.count_digits(x, counts, unsigned)

    # Each sweep writes to the other of two buffers. They are listed from the last sweep backwards.
    no_elements, no_positions = x[:0], _reinterpreted(out, position)[:0]
    if positions:
        spare = [work.empty(length, x.dtype) for _ in range(min(places - 1, 2))]
        targets = [no_elements, *(spare * places)]
        orders = [out, *([work.empty(length, position), _reinterpreted(out, position)] * places if spare else [])]
    else:
        targets = [out, work.empty(length, x.dtype) if places > 1 else out] * places
        orders = [no_positions] * places
    order = no_positions
    for place in range(places):
        target, new_order = targets[places - 1 - place], orders[places - 1 - place]
        words.fill(0)
        module.sweep(x, target, order, new_order, counts[place], words, place, unsigned, items, positions)
        x, order = target, new_order
    return out


def _reinterpreted(array: DeviceArray, dtype: np.dtype[Any]) -> DeviceArray:
    return DeviceArray(array._device, array._memory._replace(dtype=dtype, strides=(dtype.itemsize,)))


def searchsorted(a: Any, v: Any, side: Literal["left", "right"] = "left") -> Any:
    """As `np.searchsorted`. `a` is sorted and has one axis, and `v` is a number or an array of any shape."""
    is_plain = isinstance(v, int | float | complex | list | tuple | range | np.generic)
    call = Call("searchsorted", a, np.asarray(v) if is_plain else v)
    call.expect_one_axis()
    np.searchsorted(np.zeros(0), 0, side)

    def with_kernels(work: Work, a: DeviceArray, v: DeviceArray) -> DeviceArray:
        out = work.result(v.shape, np.dtype(np.intp))
        if v.size:
            v, route = work.walk_beside(v, out)
            (values, first), common = walks.flat(v), np.result_type(widened(a.dtype), widened(v.dtype)).type
            forms = common, route.adjacent_rank(0, 2), side == "left"
            kernels("selecting").search(a, values, out.reshape(-1), (first, 0, 0), route.axes, v.size, *forms)
        return out

    return call.run(lambda a, v: np.searchsorted(for_numpy(a), for_numpy(v), side), with_kernels)
