"""New arrays whose elements a kernel works out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernelmacro.library.algorithms import calls
from kernelmacro.library.algorithms.calls import Call, Work, kernels
from kernelmacro.library.algorithms.dtypes import is_number, widened
from kernelmacro.runtime.arrays.creation import empty, to_device
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.device.current import current_device
from kernelmacro.runtime.errors import ArgumentError


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> DeviceArray:
    """As in NumPy, the first two elements are converted, and the others follow from their difference."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    bounds = np.result_type(np.intp, *map(np.asarray, (start, stop, step)))
    element = bounds if dtype is None else np.dtype(dtype)
    is_real = bounds.kind in "iuf" and is_number(element) and element.kind not in "bc"
    steps = (stop - start) / step if is_real and step else 0
    if not calls.takes_gpu_forms(current_device()) or not 2 < steps < math.inf:
        return to_device(np.arange(start, stop, step, dtype=dtype))
    head = np.empty(2, element)
    head[0], head[1] = start, start + step
    out = empty(math.ceil(steps), element)
    first, second = head.astype(widened(element))
    kernels("making").count_up(first, second, out)
    return out


def astype(x: DeviceArray, dtype: Any) -> DeviceArray:
    """What `DeviceArray.astype` gives for another dtype than the array's own."""
    call, element = Call("astype", x), np.dtype(dtype)
    if not is_number(element):
        raise ArgumentError(f"astype(): expected a number type that kernels have, but got {element}")

    def with_kernels(work: Work, x: DeviceArray) -> Any:
        call.samples()[0].astype(element)  # warns if an imaginary part is lost
        return work.converted(x, element, work.result(x.shape, element))

    converted: DeviceArray = call.run(lambda x: x.astype(element, order="C"), with_kernels)
    return converted
