"""Makes results that belong to the same library as an input."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from kernelmacro.library.algorithms.dtypes import DType
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.arrays.foreign import reader_for
from kernelmacro.runtime.memory import HostArray, Shape, describe_host


def _library(model: Any) -> str:
    if isinstance(model, DeviceArray | np.ndarray):
        return "kernelmacro" if isinstance(model, DeviceArray) else "numpy"
    name: str = reader_for(model.__class__).__name__.rpartition(".")[2]
    return name


def gpu_number(model: Any) -> int | None:
    """The GPU that holds another library's array, if it says."""
    library = _library(model)
    if library == "pytorch" and model.is_cuda:
        return int(model.get_device())
    if library == "jax" and not isinstance(model, sys.modules["jax"].core.Tracer):
        device, *_ = model.devices()
        return int(device.local_hardware_id) if device.platform == "gpu" else None
    return int(model.data.device_id) if library == "cupy" else None


def empty_on_gpu(model: Any, shape: Shape, dtype: DType) -> Any:
    """A new array from the library's own allocator, on its current stream, or None if it has no writable ones."""
    library = _library(model)
    if library == "pytorch":
        return model.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
    return sys.modules["cupy"].empty(shape, dtype) if library == "cupy" else None


def from_device(model: Any, result: DeviceArray) -> Any:
    """A library that kernelmacro does not know gets the DeviceArray, which it can import."""
    if _library(model) != "jax":
        return result
    with jax_with_64_bits():
        return sys.modules["jax"].numpy.from_dlpack(result)


def from_host(model: Any, result: HostArray) -> Any:
    """Takes over the memory, where the library can."""
    library = _library(model)
    if library == "pytorch":
        torch = sys.modules["torch"]
        bits = result.view(f"u{result.itemsize}") if result.dtype.isbuiltin == 2 else result  # it refuses ml_dtypes'
        return torch.from_numpy(bits).view(getattr(torch, result.dtype.name))
    if library == "jax":
        with jax_with_64_bits():
            return sys.modules["jax"].device_put(result, next(iter(model.devices())))
    if library == "kernelmacro":
        return DeviceArray(model._device, describe_host(result)._replace(host=None))
    return result


def jax_with_64_bits() -> Any:
    """JAX would otherwise cut 64-bit results to 32 bits in silence."""
    jax = sys.modules["jax"]
    if hasattr(jax, "enable_x64"):
        return jax.enable_x64(True)
    return jax.experimental.enable_x64()
