"""CuPy's arrays, read through their own attributes: its exchange protocols cost ten times as much."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from kernelmacro.runtime import memory
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.frameworks import stream_getter
from kernelmacro.runtime.device.loans import Library, Loan, Owner, reach
from kernelmacro.runtime.memory import Borrowed


def _protect(arrays: Sequence[Any], positions: Sequence[int], stream: int) -> list[Owner]:
    """CuPy cannot be told of a stream. All the views of an allocation share its `mem`."""
    owners = []
    for at in positions:
        allocation = arrays[at].data.mem
        owners.append((allocation, allocation.size))
    return owners


class _ArrayLoan(Loan):
    __slots__ = ()
    library = Library("cupy", _protect)
    how_to_convert = "use .astype"

    def stream(self) -> int:
        return stream_getter("cupy")(self.lender.data.device_id)


def read(array: Any, device: Device) -> Borrowed:
    """Raises ArgumentError if the device cannot reach the array."""
    address = reach(array.data.ptr, array.shape, device)
    return Borrowed(address, array.shape, array.strides, array.dtype, True, _ArrayLoan(array))


def viewer(cls: type) -> Callable[[Any], Any] | None:
    """A subclass gets none, as it may redefine any attribute."""
    return _view if cls is sys.modules["cupy"].ndarray else None


def _view(array: Any) -> Any:
    data, size, shape = array.data, array.nbytes, array.shape
    if not size:
        return None
    start = data.ptr
    if array._c_contiguous:
        return ("cupy", array.dtype, data.device_id, start & 15), start, start + size, shape
    strides = array.strides
    low, high = memory.reach(shape, strides, array.itemsize)
    return ("cupy", array.dtype, data.device_id, start & 15, shape, strides), start + low, start + high, shape
