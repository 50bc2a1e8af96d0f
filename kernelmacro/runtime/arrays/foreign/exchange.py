"""Any other library's arrays, read through `__cuda_array_interface__` or DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelmacro.runtime.arrays.foreign import dlpack
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.loans import LEGACY_STREAM, Loan, reach
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import Borrowed, contiguous_strides


def read(value: Any, device: Device) -> Borrowed | None:
    interface = getattr(value, "__cuda_array_interface__", None)
    # From version 3 the interface names the library's stream, which DLPack never does.
    if interface is not None and "stream" in interface and _names_its_type(interface):
        return _read_interface(value, interface, device)
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
        return dlpack.read(value, device)
    return None if interface is None else _read_interface(value, interface, device)


def _typestr(interface: dict[str, Any]) -> str:
    """ml_dtypes calls its types `V2`, `V1` or `f1`. NumPy cannot read the last."""
    return "|V1" if interface["typestr"][1:] == "f1" else str(interface["typestr"])


def _names_its_type(interface: dict[str, Any]) -> bool:
    return "V" not in _typestr(interface) or any(name for name, *_ in interface.get("descr") or ())


class _InterfaceLoan(Loan):
    def __init__(self, lender: Any, stream: int) -> None:
        super().__init__(lender)
        self._stream = 0 if stream == LEGACY_STREAM else stream
        # PyCUDA frees in the default stream's order, and only in the thread that owns the context.
        self.needs_holding = not any(kind.__module__.startswith("pycuda.") for kind in type(lender).__mro__)

    def stream(self) -> int:
        return self._stream


def _read_interface(value: Any, interface: dict[str, Any], device: Device) -> Borrowed:
    try:
        if interface.get("mask") is not None:
            raise ArgumentError("expected a plain array, but got a masked array; pass its data without the mask")
        shape, dtype = tuple(map(int, interface["shape"])), _dtype_of(value, interface)
        address, read_only = interface["data"]
        strides = tuple(map(int, interface.get("strides") or contiguous_strides(shape, dtype.itemsize)))
        if len(strides) != len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"shape {shape} with strides {strides}")
        # PyCUDA names no stream, and works on the default one.
        loan = _InterfaceLoan(value, int(interface.get("stream") or 0))
        address = int(address or 0)
    except ArgumentError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        name = type(value).__name__
        raise ArgumentError(
            f"expected an array, but this {name}'s __cuda_array_interface__ is wrong: {error!r}"
        ) from None
    return Borrowed(reach(address, shape, device), shape, strides, dtype, not read_only, loan)


def _dtype_of(value: Any, interface: dict[str, Any]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(_typestr(interface))
    if dtype.kind != "V":
        return dtype
    own = getattr(value, "dtype", None)  # PyCUDA leaves a record's fields out of the interface
    if isinstance(own, np.dtype) and own.itemsize == dtype.itemsize:
        return own
    return np.lib.format.descr_to_dtype(interface["descr"]) if _names_its_type(interface) else dtype
