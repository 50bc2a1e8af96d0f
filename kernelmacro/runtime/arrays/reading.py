"""Reads any array argument: quickly for a launcher stub (`view`), and in full for the guards (`describe`)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.current import device_name
from kernelmacro.runtime.device.loans import Loan
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import (
    Borrowed,
    HostArray,
    address_of,
    describe_host,
    reach,
)

_C_CONTIGUOUS = 1
_MOST_VIEWERS = 256


def view(value: Any) -> Any:
    """What a launcher stub needs of an array: `(kind, lowest address, end address, shape)`, or None.

    The kind holds all that `guards.array_guards` may test: the dtype, the device, the flags, the address's low four
    bits, and the shape and strides unless the array is contiguous. None leaves the array to the full guards.
    """
    return viewers[value.__class__](value)


def _view_numpy(array: HostArray) -> Any:
    if not (size := array.nbytes):
        return None
    start, flags, shape = address_of(array), array.flags.num, array.shape
    if flags & _C_CONTIGUOUS:
        return (array.dtype, flags, start & 15), start, start + size, shape
    strides = array.strides
    low, high = reach(shape, strides, array.itemsize)
    return (array.dtype, flags, start & 15, shape, strides), start + low, start + high, shape


def _no_view(value: object) -> None:
    return None


class _Viewers(dict[type, Callable[[Any], Any]]):
    """`view` for each class, which saves a stub one call."""

    def __missing__(self, cls: type) -> Callable[[Any], Any]:
        from kernelmacro.runtime.arrays.foreign import reader_for

        viewer = getattr(reader_for(cls), "viewer", _no_view)(cls) or _no_view
        if len(self) < _MOST_VIEWERS:
            self[cls] = viewer
        return viewer


viewers = _Viewers({np.ndarray: _view_numpy})


def describe(value: Any, device: Device) -> Borrowed:
    """The memory of an array that the device can use, in place or by a copy. Else ArgumentError gives the reason."""
    if isinstance(value, DeviceArray):
        if value._device is not device and not (device.on_host and value._device.on_host):
            raise ArgumentError(
                f"expected memory that {device_name(device)} can reach, but the array is on "
                f"{device_name(value._device)}, which is not current; copy it with km.to_device"
            )
        return value._memory
    if isinstance(value, np.ndarray):
        if type(value) is np.ndarray:
            return describe_host(value)
        if hasattr(value, "_mask"):
            raise ArgumentError("expected a plain array, but got a masked array; pass its .filled() or its .data")
        return describe_host(np.asarray(value))
    if value is not None and not isinstance(value, list | tuple | str | int | float | complex | np.generic):
        from kernelmacro.runtime.arrays.foreign import reader_for

        found: Borrowed | None = reader_for(value.__class__).read(value, device)
        if found is not None:
            return found
    remedy = "; convert it with np.asarray" if isinstance(value, list | tuple | range) else ""
    if isinstance(value, int | float | complex | np.number):
        remedy = "; np.array(value, dtype) makes one with no axes"
    raise ArgumentError(f"expected an array, but got {type(value).__name__}{remedy}")


def how_to_convert(array: Any) -> str:
    """The way to another dtype, in the words of the array's own library."""
    owner = getattr(array, "owner", None)
    return owner.how_to_convert if isinstance(owner, Loan) else "use .astype"
