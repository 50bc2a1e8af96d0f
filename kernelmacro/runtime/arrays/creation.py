"""New arrays on the current device."""

from __future__ import annotations

from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from kernelmacro.runtime.arrays.device_array import DeviceArray, as_shape, on_host
from kernelmacro.runtime.arrays.reading import describe
from kernelmacro.runtime.backends.host import HostBackend
from kernelmacro.runtime.device.current import current_device
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import HostArray, Shape


def _layout(shape: Any, dtype: Any) -> tuple[Shape, np.dtype[Any]]:
    lengths = as_shape(shape)
    if hasattr(dtype, "__km_type__"):
        dtype = dtype.dtype
    elif hasattr(dtype, "element") and hasattr(dtype, "length"):  # a Vector
        dtype = (dtype.element, (dtype.length,))
    element = np.dtype(dtype)
    if min(lengths, default=0) < 0:
        raise ValueError(f"an array cannot have a negative length, but the shape is {lengths}")
    if element.hasobject or element.base.kind not in "biufcV" or not element.isnative or not element.itemsize:
        raise ArgumentError(f"a device array holds numbers or records in native byte order, not {element}")
    if prod(lengths) * element.itemsize >= 1 << 62:
        raise MemoryError(f"no device has the {prod(lengths) * element.itemsize:,} bytes that shape {lengths} needs")
    return lengths + element.shape, element.base


def _like(model: Any, dtype: Any) -> tuple[Shape, Any]:
    if not isinstance(model, DeviceArray | np.ndarray):
        model = on_host(model) if _is_plain(model) else describe(model, current_device())
    return model.shape, model.dtype if dtype is None else dtype


def _is_plain(value: object) -> bool:
    return isinstance(value, list | tuple | range | int | float | complex | np.generic) or hasattr(value, "__km_type__")


def empty(shape: Any, dtype: Any = float) -> DeviceArray:
    """An array whose elements are not set. `dtype` is anything that NumPy takes, or a struct."""
    array = DeviceArray._allocate(current_device(), *_layout(shape, dtype))
    if isinstance(array._device, HostBackend):
        array._device.unset(array.address, array.nbytes)
    return array


def zeros(shape: Any, dtype: Any = float) -> DeviceArray:
    """An array of zeros."""
    array = empty(shape, dtype)
    array._fill(np.zeros((), array.dtype))
    return array


def ones(shape: Any, dtype: Any = float) -> DeviceArray:
    """An array of ones."""
    array = empty(shape, dtype)
    array._fill(np.ones((), array.dtype))
    return array


def full(shape: Any, fill_value: Any, dtype: Any = None) -> DeviceArray:
    """An array with every element set to `fill_value`, whose dtype is the default."""
    array = empty(shape, on_host(fill_value).dtype if dtype is None else dtype)
    array[...] = fill_value
    return array


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> DeviceArray:
    """An array with the values of `np.arange`."""
    library = import_module("kernelmacro.library.algorithms.making")  # it has kernels, so it lies above the runtime
    array: DeviceArray = library.arange(start, stop, step, dtype)
    return array


def empty_like(model: Any, dtype: Any = None) -> DeviceArray:
    """A contiguous array with the shape and dtype of `model`, whose elements are not set."""
    return empty(*_like(model, dtype))


def zeros_like(model: Any, dtype: Any = None) -> DeviceArray:
    """A contiguous array of zeros with the shape and dtype of `model`."""
    return zeros(*_like(model, dtype))


def to_device(array: Any) -> DeviceArray:
    """A contiguous copy of any array, or of what `np.asarray` makes of a list."""
    if _is_plain(array):
        array = on_host(array)
    copy = empty_like(array)
    copy.copy_from(array)
    return copy


to_device.__module__ = "kernelmacro"  # a pickled DeviceArray names this function, so it gives its public path


def pinned_empty(shape: Any, dtype: Any = float) -> HostArray:
    """A NumPy array in page-locked memory, which a GPU copies faster. Its elements are not set."""
    lengths, element = _layout(shape, dtype)
    memory, _ = current_device().allocate_pinned(max(1, prod(lengths) * element.itemsize))
    return np.ndarray(lengths, element, memory)
