"""What the runtime asks of a back end.

Each back end is a package with a function `start(name) -> Backend`, which raises BackendError if it cannot run here.
Guards, launch shapes and their limits, staging, fault records and printing are the runtime's work.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from kernelmacro.model.instance import Instance
from kernelmacro.model.records import NamedTuple
from kernelmacro.model.signature import Bindings, Options, Signature
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.targets import Target

Dim3: TypeAlias = tuple[int, int, int]
StreamHandle: TypeAlias = Any  # a CUstream as an int, where 0 is the legacy default stream; the host ignores it
EventHandle: TypeAlias = Any

# The grid, the block and the bytes of dynamic shared memory. No size is ever 0. On the host, an `over` kernel gets its
# `over` sizes, of any rank, in place of the grid.
LaunchShape: TypeAlias = tuple[tuple[int, ...], Dim3, int]
# On the host: launch(grid, block, packed arguments, shared bytes, None), which returns when the kernel has ended.
Launch: TypeAlias = Callable[[tuple[int, ...], Dim3, bytes, int, None], object]
# On a GPU: launch(shape, the slots' values, the record's address, stream), which packs them into the driver's memory.
GpuLaunch: TypeAlias = Callable[[LaunchShape, Sequence[Any], int, int], None]


class RangeSizes(tuple[int, ...]):
    """The sizes of an `over` that has a `range`. A back end needs the ranges only to name an index in a message."""

    ranges: Sequence[Any]  # each a range, or a `Tiles`


class Limits(NamedTuple):
    """The defaults are those of a current data-centre GPU, and hold on the host too."""

    threads: int = 1024
    block: Dim3 = (1024, 1024, 64)
    grid: Dim3 = (2**31 - 1, 65535, 65535)
    shared_bytes: int = 227 * 1024  # static and dynamic together, for one block
    cluster: int = 8  # blocks
    # What the host can hold at once, since each thread that waits has a stack. A GPU says in `Function.most_resident`.
    resident_threads: int = 65536
    resident_blocks: int = 1024


class Function(NamedTuple):
    """A loaded instance, which takes any dynamic shared size within the device's limit."""

    launch: Callable[..., object]  # a `Launch` or a `GpuLaunch`; it may raise `Device.errors`
    max_threads: int = 1024  # lower where registers limit the block
    owner: object = None  # whatever must live as long as `launch`
    most_resident: Callable[[int, int], int] | None = None  # blocks, given the threads and dynamic shared bytes of one
    handle: int = 0  # for native code that launches it: the CUfunction, or the address of the `cpu` back end's Entry


class Call(NamedTuple):
    """A launch whose guards have passed, for a back end that runs the kernel's own body."""

    kernel: ItemRef
    namespace: dict[str, Any]  # the globals of the kernel's module
    signature: Signature
    bindings: Bindings
    options: Options
    # Every parameter. Arrays are NumPy's, in place; scalars have their declared type; tuples and vectors are tuples;
    # a struct is a copy of the same class with such fields; Comptime and type arguments are as the user wrote them.
    arguments: dict[str, Any]
    extents: Mapping[str, int | tuple[int, ...]]  # Comptime ones too, and a tuple for each `*B`
    over: tuple[Any, ...] | None
    grid: Dim3  # for an `over` kernel, the shape that a GPU would get
    block: Dim3
    cluster: Dim3 | None
    cooperative: bool = False  # as in Instance


class Device(Protocol):
    """One CUDA context, or the host. It is the same object for as long as the context lives.

    Its methods work from any thread, whichever context is current there. Only `Function.launch` need not.
    """

    target: Target | None  # None for a back end that interprets
    on_host: bool
    ordinal: int
    identity: str  # the make and model, under which tuning results are stored
    limits: Limits
    errors: tuple[type[BaseException], ...]  # what `Function.launch` raises, having launched nothing

    def load(self, instance: Instance) -> Function:
        """Takes the binary from a built package (`toolchain.prebuilt`), the cache or the compiler."""

    def interpret(self, call: Call) -> None:
        """Runs the kernel to its end. Called in place of `load` where `target` is None."""

    def allocate(self, size: int) -> int:
        """The address of new device memory. Raises MemoryError if there is none."""

    def free(self, address: int) -> None: ...

    def allocate_pinned(self, size: int) -> tuple[np.ndarray[Any, Any], int]:
        """Page-locked bytes, freed with the array, and the address by which kernels reach them."""

    def copy(self, target: int, source: int, size: int, kind: Literal["in", "out", "within"], stream: Any) -> None:
        """Queues a copy into, out of or within the device. Host memory must stay as it is until the copy ends."""

    def fill(self, address: int, pattern: bytes, count: int, stream: StreamHandle) -> None:
        """Queues `count` repeats of a pattern of 1, 2 or 4 bytes."""

    def create_stream(self) -> StreamHandle:
        """A blocking stream: it orders itself with the legacy default stream. It lives as long as the device."""

    def wait_stream(self, stream: StreamHandle) -> None: ...

    def wait_all(self) -> None: ...

    def record_event(self, stream: StreamHandle, timing: bool = False) -> EventHandle:
        """A new event after the work now on the stream. It is destroyed with its handle."""

    def event_done(self, event: EventHandle) -> bool: ...

    def wait_event(self, event: EventHandle) -> None: ...

    def order_after(self, stream: StreamHandle, event: EventHandle) -> None:
        """Makes later work on the stream wait for the event."""

    def elapsed_ms(self, start: EventHandle, end: EventHandle) -> float: ...


class Backend(Protocol):
    def device(self) -> Device:
        """The calling thread's device, ready for `Function.launch`. Raises BackendError in a child forked from CUDA."""

    def device_count(self) -> int: ...

    def use_device(self, ordinal: int) -> AbstractContextManager[object]:
        """Makes that device the calling thread's. Raises ValueError if there is none."""
