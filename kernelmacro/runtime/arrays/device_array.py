"""Arrays in a device's memory."""

from __future__ import annotations

import operator
from contextlib import AbstractContextManager
from functools import lru_cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from kernelmacro.runtime.arrays import copies
from kernelmacro.runtime.arrays.views import broadcast, reshaped_strides, select
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.current import device_name, queue_for
from kernelmacro.runtime.device.loans import LEGACY_STREAM
from kernelmacro.runtime.device.ordering import ordered
from kernelmacro.runtime.device.queues import Queue
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import Borrowed, HostArray, Shape, contiguous_strides, is_contiguous, reach


@lru_cache(maxsize=1024)
def _kind(device: int, dtype: np.dtype[Any], misalignment: int, *steps: Shape) -> object:
    """Stands for its arguments in the key of a launch plan, and is quicker to hash. Devices are never freed."""
    return object()


class DeviceArray:
    """An array on a device, from `km.to_device`, `km.empty` and the like. Its operations go on the current stream.

    Slices, fields, `.T` and `.reshape` are views. On the host back ends the device is the host.
    """

    __slots__ = ("__weakref__", "_device", "_memory", "_view")

    def __init__(self, device: Device, memory: Borrowed) -> None:
        self._device = device
        self._memory = memory
        address, shape, strides, dtype = memory[:4]
        low, high = reach(shape, strides, dtype.itemsize)
        steps = () if is_contiguous(shape, strides, dtype.itemsize) else (shape, strides)
        # What a launcher stub reads, as `reading.view` gives it.
        self._view = (
            (_kind(id(device), dtype, address & 15, *steps), address + low, address + high, shape) if high else None
        )

    @classmethod
    def _allocate(cls, device: Device, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        block = queue_for(device).allocate(prod(shape) * dtype.itemsize)
        return cls(
            device, Borrowed(block.address, shape, contiguous_strides(shape, dtype.itemsize), dtype, True, block)
        )

    def _ordered(self, *others: Borrowed, waits: str = "") -> AbstractContextManager[Queue]:
        """Gives the stream for work on this array and those others. None counts as written, as only ours are."""
        return ordered(queue_for(self._device), [(array, False) for array in (self._memory, *others)], waits=waits)

    def _fill(self, element: HostArray) -> None:
        with self._ordered() as queue:
            copies.fill(queue, self._memory, element)

    def _lend(self, stream: int = 0) -> int:
        """Lets other libraries use the memory. Gives the stream that its work is on, and makes theirs follow that."""
        if self._device.on_host:
            return 0
        self._memory.owner.lend()
        with self._ordered() as queue:
            gpu = queue.state.gpu
            if stream not in (0, queue.handle) and not (gpu.is_capturing(stream) or queue.may_be_capturing()):
                gpu.join(stream, after=queue.handle)
        return queue.handle

    @property
    def address(self) -> int:
        """The device address of the first element."""
        return self._memory.address

    @property
    def shape(self) -> Shape:
        return self._memory.shape

    @property
    def strides(self) -> Shape:
        """In bytes, as NumPy's."""
        return self._memory.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._memory.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> DeviceArray:
        """A view with the axes reversed."""
        return DeviceArray(self._device, self._memory._replace(shape=self.shape[::-1], strides=self.strides[::-1]))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length: read it with .item()")
        return self.shape[0]

    def __getitem__(self, index: Any) -> DeviceArray:
        return DeviceArray(self._device, select(self._memory, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self[index]
        if isinstance(value, DeviceArray):
            target.copy_from(DeviceArray(value._device, broadcast(value._memory, target.shape)))
        elif (elements := on_host(value, target.dtype)).ndim:
            target.copy_from(np.broadcast_to(elements, target.shape))
        else:
            target._fill(elements.copy())

    def reshape(self, *shape: Any) -> DeviceArray:
        """A view with another shape where the strides allow one, else a copy. One length may be -1."""
        lengths = as_shape(shape[0] if len(shape) == 1 else shape)
        known = prod(length for length in lengths if length != -1)
        fitted = tuple(self.size // known if length == -1 and known else length for length in lengths)
        if lengths.count(-1) > 1 or min(fitted, default=0) < 0 or prod(fitted) != self.size:
            raise ValueError(f"cannot reshape an array of size {self.size} into shape {lengths}")
        strides = reshaped_strides(self._memory, fitted)
        if strides is None:
            return self.copy().reshape(fitted)
        return DeviceArray(self._device, self._memory._replace(shape=fitted, strides=strides))

    def numpy(self) -> HostArray:
        """A copy on the host. Waits for the current stream, and raises the first fault in its work."""
        with self._ordered(waits="a copy to the host") as queue:
            return copies.download(queue, self._memory)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f".item() needs an array of one element, but this has shape {self.shape}: use .numpy()")
        return self.numpy().item()

    def fill(self, value: Any) -> None:
        """Sets every element, converting the value as NumPy's `fill` does."""
        element = np.zeros((), self.dtype)
        element[()] = _plain(value)
        self._fill(element)

    def copy(self) -> DeviceArray:
        """A contiguous copy on the same device."""
        copy = DeviceArray._allocate(self._device, self.shape, self.dtype)
        with self._ordered(copy._memory) as queue:
            copies.copy(queue, copy._memory, self._memory)
        return copy

    def astype(self, dtype: Any) -> DeviceArray:
        """A contiguous copy on the same device, with each element converted as in NumPy."""
        if np.dtype(dtype) == self.dtype:
            return self.copy()
        library = import_module("kernelmacro.library.algorithms.making")  # it has kernels, so it lies above the runtime
        converted: DeviceArray = library.astype(self, dtype)
        return converted

    def copy_from(self, source: Any) -> None:
        """Takes the elements of an array of the same shape and dtype, on the host or a device."""
        from kernelmacro.runtime.arrays.reading import describe

        if isinstance(source, DeviceArray) and source._device is not self._device:
            source = source.numpy()
        elif isinstance(source, list | tuple):
            source = on_host(source, self.dtype)
        found = describe(source, self._device)
        if (found.shape, found.dtype) != (self.shape, self.dtype):
            raise ArgumentError(
                f"copy_from needs shape {self.shape} and dtype {self.dtype}, "
                f"but got shape {found.shape} and dtype {found.dtype}: arrays are never converted"
            )
        with self._ordered(found, waits="" if found.host is None else "a copy from the host") as queue:
            if found.host is None:
                copies.copy(queue, self._memory, found)
            else:
                copies.upload(queue, self._memory, found.host)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a DeviceArray becomes a NumPy array only by a copy: use .numpy()")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __eq__(self, other: object) -> Any:
        """Element by element, on the host. Comparing identities would make `a[0] == 1` false in silence."""
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other

    __hash__ = object.__hash__

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device.on_host:
            raise AttributeError("this array is in host memory, so it has no __cuda_array_interface__: use DLPack")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "data": (self.address if self.size else 0, False),
            "strides": None if is_contiguous(self.shape, self.strides, self.itemsize) else self.strides,
            "stream": self._lend() or LEGACY_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        from kernelmacro.runtime.arrays.foreign import dlpack

        return dlpack.device_of(self)

    def __dlpack__(self, **options: Any) -> Any:
        from kernelmacro.runtime.arrays.foreign import dlpack

        return dlpack.export(self, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        from kernelmacro.runtime.arrays.creation import to_device

        return to_device, (self.numpy(),)

    def __copy__(self) -> DeviceArray:
        return self.copy()

    def __repr__(self) -> str:
        return f"<DeviceArray of shape {self.shape} and dtype {self.dtype} on {device_name(self._device)}>"


def on_host(value: Any, dtype: Any = None) -> HostArray:
    """`np.asarray`, which also takes structs as records."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not hasattr(first, "__km_type__"):
        return np.asarray(value, dtype)

    def records(item: Any) -> Any:
        return [*map(records, item)] if isinstance(item, list | tuple) else _plain(item)

    return np.asarray(records(value), first.dtype if dtype is None else dtype)


def _plain(value: Any) -> Any:
    """A struct as the tuple that NumPy stores in a record."""
    if hasattr(value, "__km_type__"):
        value = tuple(getattr(value, name) for name, _ in value.__km_type__.fields)
    return tuple(map(_plain, value)) if type(value) is tuple else value


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
