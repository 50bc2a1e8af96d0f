"""One call of an algorithm: reads its arrays, runs NumPy or kernels where they lie, and hands the result back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from math import gcd, prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelmacro.library.algorithms import libraries, walks
from kernelmacro.library.algorithms.dtypes import DType, is_number
from kernelmacro.runtime.arrays import creation
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.arrays.reading import describe
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.current import DESTINATION, Destination, current_device, moved_to, queue_for, use_device
from kernelmacro.runtime.device.loans import Loan
from kernelmacro.runtime.device.ordering import ordered
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import (
    Borrowed,
    HostArray,
    Shape,
    has_whole_strides,
    host_view,
    overlaps_itself,
    span,
    steps,
)


@cache
def kernels(name: str) -> Any:
    """A file of kernels. A program that only ever gets NumPy's algorithms loads none."""
    return import_module(f"kernelmacro.library.algorithms.kernels.{name}")


def takes_gpu_forms(device: Device) -> bool:
    """Whether the device runs the GPU's kernels. The tests make `sanitize` do so."""
    return not device.on_host


class Call:
    """The arguments of an algorithm, once they are known to be arrays that a kernel would accept."""

    def __init__(self, name: str, *arrays: Any, out: Any = None, takes_records: bool = False) -> None:
        self.name = name
        self.given_out = out
        given = [*arrays] if out is None else [*arrays, out]
        self.device = _device_of(given)
        found = [self._read(array, takes_records) for array in given]
        self.inputs, self.out = found[: len(arrays)], None if out is None else found[-1]
        on_gpu = [array for array, memory in zip(given, found, strict=True) if memory.host is None]
        self.model = (on_gpu or given)[0]  # whose library the result belongs to
        self.is_on_host = not on_gpu
        if self.out is not None and (not self.out.writable or (steps(self.out) and overlaps_itself(self.out))):
            raise ArgumentError(f"{name}(): `out` is read-only, or overlaps itself; pass a writable array, or none")

    def _read(self, array: Any, takes_records: bool) -> Borrowed:
        try:
            if isinstance(array, DeviceArray) and array._device.on_host:
                found = array._memory._replace(host=host_view(array._memory))
            else:
                with _entered(self.device):
                    found = describe(array, self.device)
        except ArgumentError as reason:
            raise ArgumentError(f"{self.name}(): {reason}") from None
        if not (is_number(found.dtype) or (takes_records and found.dtype.names)):
            raise ArgumentError(
                f"{self.name}(): expected an array of a number type that kernels have, but got {found.dtype}; "
                "convert it with .astype, or pass one field of a record"
            )
        return found

    def samples(self) -> list[HostArray]:
        """Zeros like the inputs, with no axis longer than 1. NumPy gives its result types and errors for them."""
        return [np.zeros([min(length, 1) for length in array.shape], array.dtype) for array in self.inputs]

    def expect_one_axis(self, remedy: str = "flatten it, or pass one row") -> None:
        if len(shape := self.inputs[0].shape) != 1:
            raise ArgumentError(f"{self.name}(): expected an array of 1 dimension, but got shape {shape}; {remedy}")

    def expect_result(self, shape: Shape) -> None:
        if self.out is not None and self.out.shape != shape:
            raise ArgumentError(f"{self.name}(): expected `out` to have the shape {shape}, but got {self.out.shape}")

    def run(self, with_numpy: Callable[..., Any] | None, with_kernels: Callable[..., DeviceArray]) -> Any:
        """`with_numpy` takes the inputs. `with_kernels` takes a `Work` first, and returns what its `result` gave."""
        is_forced = self.device.on_host and takes_gpu_forms(self.device)
        if with_numpy and self.is_on_host and not is_forced:
            return self._from_host(np.asarray(with_numpy(*(array.host for array in self.inputs))))
        with self._working() as work:
            result = with_kernels(work, *map(work.take, self.inputs))
            if self.is_on_host or (self.out is not None and self.out.host is not None):
                return self._from_host(host_view(result._memory) if self.device.on_host else result.numpy())
            if self.out is not None:
                work.write_out(result)
                return self.given_out
        return work.foreign_result if work.foreign_result is not None else libraries.from_device(self.model, result)

    def _from_host(self, values: HostArray) -> Any:
        if self.out is None or self.out.host is None:
            return libraries.from_host(self.model, values)
        if values is not self.out.host:
            self.out.host[...] = values
        if isinstance(self.out.owner, Loan):
            self.out.owner.note_use(written=True)
        return self.given_out

    @contextmanager
    def _working(self) -> Iterator[Work]:
        """Orders the whole algorithm with the arrays' libraries once, so that each launch can take the fast path."""
        uses = [(array, False) for array in self.inputs] + ([] if self.out is None else [(self.out, True)])
        has_host_arrays = any(array.host is not None and (array.shape or is_out) for array, is_out in uses)
        waits = f"{self.name}(), given an array in host memory," if has_host_arrays else ""
        with _entered(self.device), ordered(queue_for(self.device), uses, may_move=True, waits=waits) as queue:
            work = Work(self)
            with moved_to(Destination(DESTINATION.get().backend_name(), queue)):
                try:
                    yield work
                finally:
                    if not queue.may_be_capturing():
                        queue.lead()  # so the scratch memory is freed after the work on another library's stream


def _device_of(arrays: list[Any]) -> Device:
    """The GPU of the first array that is on one, else the current device."""
    for array in arrays:
        if isinstance(array, DeviceArray) and not array._device.on_host:
            return array._device
    device = current_device()
    for number in () if device.on_host else map(libraries.gpu_number, arrays):
        if number is not None and number != device.ordinal:
            with use_device(number):
                return current_device()
    return device


@contextmanager
def _entered(device: Device) -> Iterator[None]:
    with ExitStack() as stack:
        if not device.on_host:
            queue = queue_for(device)
            stack.enter_context(queue.state.gpu.entered())
            stack.enter_context(moved_to(Destination("cuda", queue)))
        yield


class Work:
    """The memory of a call that runs kernels. All of it lives until the last kernel has been queued."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.device = call.device
        self.foreign_result: Any = None
        self._scratch: list[DeviceArray] = []

    def empty(self, shape: Shape | int, dtype: Any) -> DeviceArray:
        return self.keep(creation.empty(shape, dtype))

    def zeros(self, shape: Shape | int, dtype: Any) -> DeviceArray:
        return self.keep(creation.zeros(shape, dtype))

    def copy(self, array: DeviceArray) -> DeviceArray:
        return self.keep(array.copy())

    def keep(self, array: DeviceArray) -> DeviceArray:
        self._scratch.append(array)
        return array

    def take(self, array: Borrowed) -> DeviceArray:
        """The array in place if kernels can follow its strides there, else a copy."""
        if array.host is not None and not self.device.on_host:
            copy = self.empty(array.shape, array.dtype)
            copy[...] = array.host
            return copy
        return self._view(array) if _is_regular(array) else self.copy(self._view(array))

    def _view(self, array: Borrowed) -> DeviceArray:
        """Hides the owner, whose streams the call has already seen to."""
        owner = SimpleNamespace(lent=False, lender=array.owner)
        return DeviceArray(self.device, array._replace(owner=owner, host=None))

    def result(self, shape: Shape, dtype: DType, *, in_place: bool = False) -> DeviceArray:
        """Where the kernels write the result. Unless it is the caller's `out`, it is contiguous."""
        call, out = self.call, self.call.out
        if out is not None and out.host is None and out.dtype == dtype and _is_regular(out):
            others = [array for array in call.inputs if not (in_place and array[:4] == out[:4])]
            low, high = span(out)
            if all(end <= low or high <= start for start, end in map(span, others)):
                return self._view(out)
        if out is None and not call.is_on_host:
            self.foreign_result = libraries.empty_on_gpu(call.model, shape, dtype)
            if self.foreign_result is not None:
                memory = describe(self.foreign_result, self.device)
                with ordered(queue_for(self.device), [(memory, False)]):  # allocating may have queued work of theirs
                    return self._view(memory)
        return self.empty(shape, dtype)

    def write_out(self, result: DeviceArray) -> None:
        assert self.call.out is not None
        out = self._view(self.call.out)
        if result.address != out.address:
            out.copy_from(result if result.dtype == out.dtype else self.converted(result, out.dtype))

    def converted(self, x: DeviceArray, dtype: DType, out: DeviceArray | None = None) -> DeviceArray:
        """`x.astype(dtype)`, in scratch memory or in a contiguous `out`."""
        out = self.empty(x.shape, dtype) if out is None else out
        if prod(x.shape):
            x, route = self.walk_beside(x, out)
            source, first = walks.flat(x)
            rank = route.adjacent_rank(0, 2)
            kernels("making").convert(source, out.reshape(-1), (first, 0, 0), route.axes, x.size, rank)
        return out

    def walk_beside(self, x: DeviceArray, out: DeviceArray) -> tuple[DeviceArray, walks.Walk]:
        """`x`, or a copy if it has too many axes, and the walk over it and a result that has a single stride."""
        if (route := walks.walk((x, x, out))).is_too_deep:
            return self.walk_beside(self.copy(x), out)
        return x, route


def _is_regular(array: Borrowed) -> bool:
    """Whether the elements lie where a kernel can load them."""
    size, alignment = array.dtype.itemsize, array.dtype.alignment
    return has_whole_strides(array) and gcd(array.address, size) % alignment == 0
