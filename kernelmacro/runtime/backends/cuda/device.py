"""One CUDA context, as the runtime's `Device`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_float, c_int, c_void_p
from functools import partial
from typing import Any, Literal

import numpy as np

from kernelmacro.model.instance import Instance
from kernelmacro.model.targets import Target
from kernelmacro.runtime.backends.cuda import libcuda, strided
from kernelmacro.runtime.backends.cuda.allocation import DeviceMemory, allocate_pinned
from kernelmacro.runtime.backends.cuda.binaries import load_function, load_image
from kernelmacro.runtime.backends.cuda.context import Context, Entered, Event
from kernelmacro.runtime.backends.cuda.graphs import GraphMemory
from kernelmacro.runtime.backends.cuda.launcher import launcher
from kernelmacro.runtime.backends.protocol import Call, Function, GpuLaunch
from kernelmacro.runtime.errors import BackendError

_SLEEPING_WAIT, _WITHOUT_TIMING = 1, 2  # of CUevent_flags
_MAX_THREADS, _STATIC_SHARED, _MAX_DYNAMIC_SHARED = 0, 1, 8  # of CUfunction_attribute
_PINNED, _ON_DEVICE = 1, 2  # of CUmemorytype
_COPIES = {"in": "cuMemcpyHtoDAsync_v2", "out": "cuMemcpyDtoHAsync_v2", "within": "cuMemcpyDtoDAsync_v2"}


class CudaDevice:
    """Any thread may call a method, unless it says that the context must be current. Stream 0 is the legacy default."""

    on_host = False
    errors: tuple[type[BaseException], ...] = (libcuda.DriverError,)

    def __init__(self, context: Context) -> None:
        gpu = libcuda.describe(context.ordinal)
        gpu.refuse_if_too_old()
        self.target: Target | None = Target("cuda", gpu.arch)
        self.ordinal = context.ordinal
        self.identity = f"{gpu.name} sm_{gpu.arch}"
        self.limits = gpu.limits
        self.memory = DeviceMemory(context, context.ordinal)
        self.graphs = GraphMemory()
        self._arch = gpu.arch
        self._processors = gpu.cooperating_processors
        self._context = context
        self._functions: dict[str, Function] = {}
        self._strided_copies: dict[int, GpuLaunch] = {}

    @property
    def is_alive(self) -> bool:
        return self._context.alive

    def entered(self, *, relaxed: bool = False) -> Entered:
        """Makes the context current for a `with` block."""
        return Entered(self._context, relaxed=relaxed)

    def load(self, instance: Instance) -> Function:
        # Modules stay loaded, as a queued launch or a captured graph may still need one; so load each text once.
        if instance.source not in self._functions:
            with Entered(self._context, relaxed=True):
                try:
                    self._functions[instance.source] = self._load(instance)
                except libcuda.DriverError as error:
                    major, minor = libcuda.version()
                    raise BackendError(
                        f"{instance.path}:{instance.line}: this kernel does not load on {self.identity}: {error}\n"
                        f"The NVIDIA driver supports CUDA {major}.{minor}; if the kernel's compiler is newer than "
                        f"that, update the driver. {error.__cause__ or ''}"
                    ) from None
        return self._functions[instance.source]

    def _load(self, instance: Instance) -> Function:
        function = load_function(instance, self._arch)
        if instance.dynamic_shared:  # past 48 KB, a kernel has to ask
            room = self.limits.shared_bytes - libcuda.get(c_int, "cuFuncGetAttribute", _STATIC_SHARED, function)
            libcuda.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, room)
        serial = None if self._context.is_primary else self._context.serial  # we retain a primary context, so it stays
        launch = launcher(function, instance.argument_format, serial, instance.cooperative, len(instance.tensor_maps))
        if instance.tensor_maps:
            from kernelmacro.runtime.backends.cuda.tensor_maps import with_maps

            launch = with_maps(launch, instance)
        max_threads = libcuda.get(c_int, "cuFuncGetAttribute", _MAX_THREADS, function)
        return Function(launch, max_threads, most_resident=partial(self._most_resident, function), handle=function)

    def _most_resident(self, function: int, threads: int, shared_bytes: int) -> int:
        with Entered(self._context, relaxed=True):
            each = libcuda.get(c_int, "cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, shared_bytes)
        return int(each) * self._processors

    def interpret(self, call: Call) -> None:
        raise TypeError("this back end runs compiled kernels only")

    def allocate(self, size: int) -> int:
        return self.memory.allocate(size, on_default=False)

    def free(self, address: int) -> None:
        self.memory.free(address, 0, ())

    def allocate_pinned(self, size: int) -> tuple[np.ndarray[Any, Any], int]:
        return allocate_pinned(self._context, size)

    def copy(self, target: int, source: int, size: int, kind: Literal["in", "out", "within"], stream: int) -> None:
        if size:
            self._call(_COPIES[kind], target, source, size, stream)

    def copy_strided(self, target: int, source: int, axes: Sequence[tuple[int, ...]], word: int, stream: int) -> None:
        """Copies words of that many bytes, along three axes as `strided.start` takes them."""
        with Entered(self._context, relaxed=True):
            if word not in self._strided_copies:
                function = load_image(strided.ptx(word), strided.ENTRY_POINT)
                self._strided_copies[word] = launcher(function, strided.ARGUMENT_FORMAT, None)
            strided.start(self._strided_copies[word], target, source, axes, stream)

    def fill(self, address: int, pattern: bytes, count: int, stream: int) -> None:
        if count:
            self._call(f"cuMemsetD{8 * len(pattern)}Async", address, int.from_bytes(pattern, "little"), count, stream)

    def create_stream(self) -> int:
        with Entered(self._context):
            return int(libcuda.get(c_void_p, "cuStreamCreate", 0))

    def wait_stream(self, stream: int) -> None:
        # Relaxed, or a wait in this thread would spoil a graph that another is capturing.
        with Entered(self._context, relaxed=True):
            libcuda.call("cuStreamSynchronize", stream)

    def wait_all(self) -> None:
        self._call("cuCtxSynchronize")

    def record_event(self, stream: int, timing: bool = False) -> Event:
        with Entered(self._context):
            event = Event(self._context, 0 if timing else _WITHOUT_TIMING)
            libcuda.call("cuEventRecord", event.address, stream)
        return event

    def marker(self, stream: int) -> tuple[Event, Callable[[], None]]:
        """An event whose waits sleep, and a quick function that records it again while the context is current."""
        with Entered(self._context):
            event = Event(self._context, _WITHOUT_TIMING | _SLEEPING_WAIT)
        record = libcuda.bound("cuEventRecord", event.address, stream)

        def mark() -> None:
            if code := record():
                raise libcuda.DriverError("cuEventRecord", code)

        return event, mark

    def event_done(self, event: Event) -> bool:
        with Entered(self._context, relaxed=True):
            code = libcuda.function("cuEventQuery")(event.address)
        if code not in (0, libcuda.NOT_READY):
            raise libcuda.DriverError("cuEventQuery", code)
        return not code

    def wait_event(self, event: Event) -> None:
        with Entered(self._context, relaxed=True):
            libcuda.call("cuEventSynchronize", event.address)

    def order_after(self, stream: int, event: Event) -> None:
        self._call("cuStreamWaitEvent", stream, event.address, 0)

    def join(self, stream: int, *, after: int) -> None:
        """Makes later work on a stream wait for the work now on another."""
        self.order_after(stream, self.record_event(after))  # the driver keeps the event until the wait is over

    def elapsed_ms(self, start: Event, end: Event) -> float:
        function = "cuEventElapsedTime_v2" if libcuda.has("cuEventElapsedTime_v2") else "cuEventElapsedTime"
        with Entered(self._context):
            return float(libcuda.get(c_float, function, start.address, end.address))

    def reach(self, address: int) -> int | None:
        """The address by which kernels reach some memory, or None if they may not. The context must be current."""
        memory = libcuda.locate(address)
        # Peer access, which PyTorch turns on unasked, maps other contexts' memory, but their streams are not ours.
        is_ours = memory.gpu == self.ordinal and memory.context in (None, self._context.handle)
        is_usable = memory.managed or memory.kind == _PINNED or (memory.kind == _ON_DEVICE and is_ours)
        return (is_usable and memory.address) or None

    def owns_stream(self, stream: int) -> bool:
        """Whether a library's current stream on this GPU belongs to this context, which must be current."""
        if self._context.is_primary:  # the libraries' own context
            return True
        context = c_void_p()
        libcuda.call("cuStreamGetCtx", stream, byref(context))
        return context.value == self._context.handle

    def is_capturing(self, stream: int) -> bool:
        """Whether work on the stream goes into a CUDA graph. The context must be current.

        For the default stream, it is whether any stream that is ordered with it is capturing.
        """
        status = c_int()
        code = libcuda.function("cuStreamIsCapturing")(stream, byref(status))
        if code not in (0, libcuda.CAPTURE_IMPLICIT):
            raise libcuda.DriverError("cuStreamIsCapturing", code)
        return bool(code or status.value)

    def capture_probe(self, stream: int) -> Callable[[], bool]:
        """A quicker `is_capturing` for one stream, which is also true if the driver reports an error."""
        status = c_int()
        ask = libcuda.bound("cuStreamIsCapturing", stream, addressof(status))
        return lambda: bool(ask() or status.value)

    def _call(self, function: str, *arguments: object) -> None:
        with Entered(self._context):
            libcuda.call(function, *arguments)
