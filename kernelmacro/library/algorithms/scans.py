"""Running sums, and reductions and scans with the user's own function."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmacro.library.algorithms import calls, walks
from kernelmacro.library.algorithms.calls import Call, Work, kernels
from kernelmacro.library.algorithms.dtypes import DType, accumulator, sum_types, widened
from kernelmacro.model.signature import Generic
from kernelmacro.model.types import TypeVariable, ceil_div
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.inference import Inference
from kernelmacro.runtime.memory import HostArray
from kernelmacro.runtime.modules import items

_LONG_LINE = 64  # lines get a launch each if they are this many times longer than they are many


def cumsum(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """As `np.cumsum`. Floats narrower than `f32` are added in `f32`. `out` may be `x` itself."""
    call = Call("cumsum", x, out=out)
    np.cumsum(call.samples()[0], axis=axis)
    _, shape, _, given, *_ = call.inputs[0]
    along = None if axis is None or len(shape) < 2 else range(len(shape))[axis]
    shape = (int(np.prod(shape)),) if along is None else shape
    call.expect_result(shape)
    element, result = sum_types(given, dtype, call.out and call.out.dtype)

    def with_numpy(x: HostArray) -> Any:
        x = x if np.can_cast(x.dtype, element) else x.astype(element)
        direct = call.out.host if call.out and call.out.dtype == result == widened(element) else None
        return np.cumsum(x, along, widened(element), direct).astype(result, copy=False)

    def with_kernels(work: Work, x: DeviceArray) -> DeviceArray:
        x = x if np.can_cast(x.dtype, element) else work.converted(x, element)
        target = work.result(shape, result, in_place=True)
        if x.size and along is None:
            running_sum(work, x, target, accumulator(element))
        elif x.size and along is not None:
            _sum_lines(work, x, target, along, accumulator(element))
        return target

    return call.run(with_numpy, with_kernels)


def running_sum(work: Work, x: DeviceArray, out: DeviceArray, total: DType) -> None:
    module = kernels("scanning")
    _scan_tiles(work, module.scan_tiles.with_options(unchecked=True), module.add, x, out, total)


def _sum_lines(work: Work, x: DeviceArray, out: DeviceArray, axis: int, total: DType) -> None:
    order = [*(at for at in range(x.ndim) if at != axis), axis]
    x, out = walks.transposed(x, order), walks.transposed(out, order)
    lines, across = x.size // x.shape[-1], walks.walk((x, x, out), range(x.ndim - 1))
    if x.shape[-1] >= _LONG_LINE * lines:
        for line in np.ndindex(x.shape[:-1]):
            running_sum(work, x[line], out[line], total)
    elif across.is_too_deep:
        for at in range(len(x)):
            _sum_lines(work, x[at], out[at], x.ndim - 2, total)
    else:
        (source, first), (target, out_first) = walks.flat(x), walks.flat(out)
        axes = across.axes, walks.walk((x, x, out), [x.ndim - 1]).axes
        kernels("scanning").sum_lines(source, target, (first, 0, out_first), *axes, lines, total.type, across.rank)


def look_back_words(work: Work, tiles: int) -> DeviceArray:
    """The flags through which that many tiles publish their totals, as `look_back.kpy` lays them out."""
    return work.zeros(2 + 2 * _slots(tiles), np.uint64)


def _slots(tiles: int) -> int:
    return tiles + tiles // 16


def _scan_tiles(
    work: Work, kernel: Any, f: Any, x: DeviceArray, out: DeviceArray, total: DType, *, only_last: bool = False
) -> None:
    """Scans the elements of `x` in C order into `out`, which has one axis."""
    module = kernels("scanning")
    x, route = work.walk_beside(x, x if only_last else out.reshape(x.shape))
    (source, first), (target, out_first) = walks.flat(x), walks.flat(out)
    width = 1 if total.names else min(16 // max(x.itemsize, total.itemsize, out.itemsize), 4)
    rows = 4 if total.itemsize <= 32 else 1
    tiles = ceil_div(x.size, module.THREADS * rows * width)
    fits_in_words = total.kind in "iuf" and total.itemsize >= 4
    scratch = look_back_words(work, tiles), work.empty(0 if fits_in_words else _slots(tiles), total)
    forms = route.adjacent_rank(0, 2), rows, width, f is module.add, only_last
    kernel(source, target, *scratch, (first, 0, out_first), route.axes, x.size, f, *forms)


def reduce(f: Callable[[Any, Any], Any], x: Any, initial: Any) -> Any:
    """As `functools.reduce(f, x, initial)`, for an associative `#[device]` function, which need not commute."""
    call = _call_with_function("reduce", f, x)
    element = call.inputs[0].dtype
    is_weak = type(initial) in (bool, int, float) and widened(element) != element
    total = element if element.names or is_weak else np.result_type(element, initial)
    struct = _struct(f, element, initial.__class__)

    def with_kernels(work: Work, x: DeviceArray) -> DeviceArray:
        result = work.result((), total)
        if not x.size:
            result.fill(initial)
            return result
        pair = work.empty(2, total)
        pair[:1].fill(initial)
        fold = _for_struct(kernels("chunks").fold_chunks, struct, "TA")
        if calls.takes_gpu_forms(work.device):
            kernel = _for_struct(kernels("scanning").scan_tiles, struct, "TAO")
            _scan_tiles(work, kernel, f, x, pair[1:], total, only_last=True)
        else:
            while (chunks := ceil_div(x.size, kernels("chunks").CHUNK)) > 1:
                fold(x, totals := work.empty(chunks, total), f)
                x = totals
            fold(x, pair[1:], f)
        fold(pair, result.reshape(1), f)
        return result

    return call.run(None, with_kernels)


def scan(f: Callable[[Any, Any], Any], x: Any) -> Any:
    """As `itertools.accumulate(x, f)`, for an associative `#[device]` function, which need not commute."""
    call = _call_with_function("scan", f, x)
    struct = _struct(f, call.inputs[0].dtype)

    def by_chunks(work: Work, x: DeviceArray, out: DeviceArray) -> DeviceArray:
        module, running = kernels("chunks"), x[:0]
        if (chunks := ceil_div(x.size, module.CHUNK)) > 1:
            _for_struct(module.fold_chunks, struct, "TA")(x, totals := work.empty(chunks, x.dtype), f)
            running = by_chunks(work, totals, work.empty(chunks, x.dtype))
        _for_struct(module.scan_chunks, struct, "T")(x, running, out, f)
        return out

    def with_kernels(work: Work, x: DeviceArray) -> DeviceArray:
        result = work.result(x.shape, x.dtype)
        if x.size and calls.takes_gpu_forms(work.device):
            _scan_tiles(work, _for_struct(kernels("scanning").scan_tiles, struct, "TAO"), f, x, result, x.dtype)
        elif x.size:
            by_chunks(work, x, result)
        return result

    return call.run(None, with_kernels)


def _call_with_function(name: str, f: Any, x: Any) -> Call:
    if not hasattr(f, "__km_item__") or isinstance(f, type):
        raise ArgumentError(f"{name}(): expected a device function, but got {f!r}; mark it #[device] in a .kpy file")
    call = Call(name, x, takes_records=True)
    call.expect_one_axis("flatten it, or make each row one struct")
    return call


@lru_cache(maxsize=256)
def _struct(f: Any, dtype: DType, likely: Any = None) -> Any:
    """The struct of a record array. Several may have its layout, so `likely` and those of `f`'s module win."""
    if not dtype.names:
        return None
    names = {"": likely, **items.namespace_of(f.__km_item__)}
    inference = Inference((Generic("T", "type"),), {}, names)
    inference.from_dtype((), TypeVariable("T"), dtype)
    return inference.bindings["T"]


def _for_struct(kernel: Any, struct: Any, variables: str) -> Any:
    return kernel if struct is None else kernel.link(**dict.fromkeys(variables, struct))
