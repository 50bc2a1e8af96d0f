"""NVIDIA's driver library, through ctypes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from ctypes import (
    CDLL,
    PyDLL,
    Structure,
    addressof,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)
from ctypes import create_string_buffer as text_buffer
from functools import cache, partial
from typing import Any, NamedTuple, cast

from kernelmacro.runtime.backends.protocol import Limits
from kernelmacro.runtime.errors import FORK_REMEDY, BackendError, NoGpuError
from kernelmacro.runtime.locks import after_fork

OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3
STUB_LIBRARY = 34
NO_DEVICE = 100
INVALID_CONTEXT = 201
NOT_READY = 600
CAPTURE_IMPLICIT = 906

OLDEST_ARCH = 70
_OLDEST_CUDA = 12
_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

_STICKY_REMEDY = (
    "a kernel crashed, and CUDA stays unusable until the process ends; the usual cause is an `unchecked` kernel "
    "(run with KERNELMACRO_CHECKS=1 to find the line), `#[extern]` CUDA, or another library's kernel"
)
_CAPTURE_REMEDY = "while a CUDA graph is being captured, pass device arrays only and wait for nothing"
_REMEDIES = {
    NOT_INITIALIZED: FORK_REMEDY,
    46: "the GPU is in exclusive mode and another process has it; see `nvidia-smi`",
    702: "a kernel ran past the display's time limit; split the work, or use a GPU that drives no display",
    **dict.fromkeys((700, 710, 714, 715, 716, 717, 718, 719), _STICKY_REMEDY),
    **dict.fromkeys((803, 804), "the driver's library and its kernel module differ; reinstall the driver, or reboot"),
    **dict.fromkeys(range(900, 909), _CAPTURE_REMEDY),
}

_P = c_void_p  # a handle, a host address, or the place for a result
_DEVICE_ADDRESS = c_uint64
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, _P),
    "cuDriverGetVersion": (_P,),
    "cuDeviceGetCount": (_P,),
    "cuDeviceGet": (_P, c_int),
    "cuDeviceGetName": (_P, c_int, c_int),
    "cuDeviceGetAttribute": (_P, c_int, c_int),
    "cuDeviceTotalMem_v2": (_P, c_int),
    "cuDevicePrimaryCtxRetain": (_P, c_int),
    "cuDevicePrimaryCtxGetState": (c_int, _P, _P),
    "cuCtxGetCurrent": (_P,),
    "cuCtxSetCurrent": (_P,),
    "cuCtxPushCurrent_v2": (_P,),
    "cuCtxPopCurrent_v2": (_P,),
    "cuCtxGetDevice": (_P,),
    "cuCtxGetId": (_P, _P),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (_P, c_size_t),
    "cuMemFree_v2": (_DEVICE_ADDRESS,),
    "cuMemPoolCreate": (_P, _P),
    "cuMemPoolSetAttribute": (_P, c_int, _P),
    "cuMemAllocFromPoolAsync": (_P, c_size_t, _P, _P),
    "cuMemFreeAsync": (_DEVICE_ADDRESS, _P),
    "cuMemHostRegister_v2": (_P, c_size_t, c_uint),
    "cuMemHostGetDevicePointer_v2": (_P, _P, c_uint),
    "cuMemHostUnregister": (_P,),
    "cuMemcpyHtoDAsync_v2": (_DEVICE_ADDRESS, _P, c_size_t, _P),
    "cuMemcpyDtoHAsync_v2": (_P, _DEVICE_ADDRESS, c_size_t, _P),
    "cuMemcpyDtoDAsync_v2": (_DEVICE_ADDRESS, _DEVICE_ADDRESS, c_size_t, _P),
    "cuMemsetD8Async": (_DEVICE_ADDRESS, c_uint8, c_size_t, _P),
    "cuMemsetD16Async": (_DEVICE_ADDRESS, c_uint16, c_size_t, _P),
    "cuMemsetD32Async": (_DEVICE_ADDRESS, c_uint, c_size_t, _P),
    "cuPointerGetAttributes": (c_uint, _P, _P, _DEVICE_ADDRESS),
    "cuModuleLoadData": (_P, c_char_p),
    "cuModuleGetFunction": (_P, _P, c_char_p),
    "cuFuncGetAttribute": (_P, c_int, _P),
    "cuFuncSetAttribute": (_P, c_int, c_int),
    "cuTensorMapEncodeTiled": (_P, c_int, c_uint, _P, _P, _P, _P, _P, c_int, c_int, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (_P, _P, c_int, c_size_t),
    "cuStreamCreate": (_P, c_uint),
    "cuStreamGetCtx": (_P, _P),
    "cuStreamSynchronize": (_P,),
    "cuStreamWaitEvent": (_P, _P, c_uint),
    "cuStreamIsCapturing": (_P, _P),
    "cuStreamGetCaptureInfo_v2": (_P, _P, _P, _P, _P, _P),
    "cuUserObjectCreate": (_P, _P, _P, c_uint, c_uint),
    "cuGraphRetainUserObject": (_P, _P, c_uint, c_uint),
    "cuThreadExchangeStreamCaptureMode": (_P,),
    "cuEventCreate": (_P, c_uint),
    "cuEventDestroy_v2": (_P,),
    "cuEventRecord": (_P, _P),
    "cuEventQuery": (_P,),
    "cuEventSynchronize": (_P,),
    "cuEventElapsedTime": (_P, _P, _P),
    "cuEventElapsedTime_v2": (_P, _P, _P),
}
# Releasing the GIL would cost more than these calls do.
_NEVER_WAIT = {"cuCtxGetId", "cuCtxGetCurrent", "cuStreamIsCapturing", "cuThreadExchangeStreamCaptureMode"}

forked = False


class DriverError(BackendError):
    """A driver call failed with the `CUresult` in `code`."""

    def __init__(self, name: str, code: int) -> None:
        super().__init__(name, code)
        self.code = code

    def __str__(self) -> str:
        text = c_char_p()
        function("cuGetErrorString")(self.code, byref(text))
        cause = f"{self.args[0]} failed: {(text.value or b'unknown error').decode()} (CUDA error {self.code})"
        return f"{cause}; {_REMEDIES[self.code]}" if self.code in _REMEDIES else cause


class Gpu(NamedTuple):
    """The facts about one device."""

    name: str
    arch: int  # 90 stands for sm_90
    memory: int
    limits: Limits
    has_pools: bool  # some virtual GPUs lack the stream-ordered allocator
    cooperating_processors: int = 0  # the multiprocessors that a cooperative launch can use, if there can be one

    def refuse_if_too_old(self) -> None:
        """Before sm_70, the lanes of a warp cannot wait for each other, and atomic loads have no ordering."""
        if self.arch < OLDEST_ARCH:
            raise BackendError(
                f"{self.name} is sm_{self.arch}, but kernels need sm_{OLDEST_ARCH} or newer; "
                "choose another GPU with CUDA_VISIBLE_DEVICES, or use the `cpu` back end"
            )


class Memory(Structure):
    """Where an allocation is, and the address by which the current context reaches it."""

    _fields_ = (("context", c_void_p), ("kind", c_uint), ("address", c_uint64), ("managed", c_uint), ("gpu", c_int))


_MEMORY_ATTRIBUTES = (c_int * 5)(1, 2, 3, 8, 9)  # the CUpointer_attribute of each field
_BUFFER_ID = 7
_MEMORY_OFFSETS = [getattr(Memory, field[0]).offset for field in Memory._fields_]


@cache
def _library() -> CDLL:
    try:
        return CDLL(_NAME)
    except OSError as error:
        raise NoGpuError(f"no NVIDIA driver was found ({error}); install one, or use the `cpu` back end") from None


@cache
def _library_with_gil() -> PyDLL:
    return PyDLL(_NAME)


@cache
def has(name: str) -> bool:
    """Whether the driver is new enough to have the function."""
    return hasattr(_library(), name)


@cache
def function(name: str) -> Callable[..., int]:
    """The function itself, which returns its `CUresult`."""
    found = _look_up(name)
    found.argtypes = _SIGNATURES[name]
    return cast("Callable[..., int]", found)


def bound(name: str, *addresses: int | None) -> Callable[[], int]:
    """The function with its arguments converted once, for the short path."""
    return partial(_look_up(name), *map(c_void_p.from_param, addresses))


def address_of(name: str) -> int:
    """For native code that calls the function."""
    return c_void_p.from_buffer(_look_up(name)).value or 0


def _look_up(name: str) -> Any:
    if not has(name):
        raise BackendError(f"the NVIDIA driver is too old, as it lacks {name}; update it")
    return (_library_with_gil() if name in _NEVER_WAIT else _library())[name]


def call(name: str, *arguments: object) -> None:
    """Calls the function, and raises DriverError if it fails."""
    if code := function(name)(*arguments):
        raise DriverError(name, code)


def get(result_type: Any, name: str, *arguments: object) -> Any:
    """Calls a function whose first parameter receives its result, and returns that."""
    result = result_type()
    if code := function(name)(byref(result), *arguments):
        raise DriverError(name, code)
    return result.value


def initialise() -> None:
    """Starts the driver."""
    refuse_if_forked()
    code = function("cuInit")(0)
    if code == STUB_LIBRARY:
        raise NoGpuError("libcuda.so.1 is the toolkit's stub, not a driver; take its folder off LD_LIBRARY_PATH")
    if code == NO_DEVICE or (not code and not device_count()):
        raise NoGpuError("the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use the `cpu` back end")
    if code:
        raise BackendError(
            f"the NVIDIA driver does not start (`nvidia-smi` may say why): {DriverError('cuInit', code)}"
        )
    if (supported := version()[0]) < _OLDEST_CUDA:
        raise BackendError(f"the NVIDIA driver supports only CUDA {supported}; update it to version 525 or newer")
    after_fork(_note_fork)


def _note_fork() -> None:
    global forked
    forked = True


def refuse_if_forked() -> None:
    """Raises BackendError in a child of the process that started the driver."""
    if forked:
        raise BackendError(FORK_REMEDY)


def version() -> tuple[int, int]:
    """The newest CUDA that the driver supports, such as (13, 0)."""
    number = get(c_int, "cuDriverGetVersion")
    return number // 1000, number % 1000 // 10


def locate(address: int) -> Memory:
    """What lies at an address. All is 0 for one that CUDA does not know."""
    found = Memory()
    start = addressof(found)
    places = (c_void_p * len(_MEMORY_OFFSETS))(*[start + offset for offset in _MEMORY_OFFSETS])
    code = function("cuPointerGetAttributes")(len(places), _MEMORY_ATTRIBUTES, places, address)
    if code not in (0, INVALID_CONTEXT):  # the documentation gives both for memory that belongs to no context
        raise DriverError("cuPointerGetAttributes", code)
    return found


def allocation_id(address: int) -> int:
    """A number that no other allocation in this process ever has, or 0 if nothing is there. It needs no context."""
    found = c_uint64()
    call("cuPointerGetAttributes", 1, (c_int * 1)(_BUFFER_ID), (c_void_p * 1)(addressof(found)), address)
    return found.value


def device_count() -> int:
    """How many GPUs this process sees."""
    return int(get(c_int, "cuDeviceGetCount"))


@cache
def describe(ordinal: int) -> Gpu:
    """Asks the driver about a device, which needs no context."""
    device = get(c_int, "cuDeviceGet", ordinal)

    def attributes(*numbers: int) -> Any:  # of CUdevice_attribute
        return tuple(get(c_int, "cuDeviceGetAttribute", number, device) for number in numbers)

    name = text_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = attributes(75, 76)
    threads, usual_shared, opt_in_shared = attributes(1, 8, 97)
    limits = Limits(threads, attributes(2, 3, 4), attributes(5, 6, 7), max(usual_shared, opt_in_shared))
    memory = get(c_size_t, "cuDeviceTotalMem_v2", device)
    has_pools, processors, cooperates = attributes(115, 16, 95)
    return Gpu(name.value.decode(), 10 * major + minor, memory, limits, bool(has_pools), processors * bool(cooperates))


def current_ordinal() -> int:
    """The number of the current context's GPU."""
    device = get(c_int, "cuCtxGetDevice")
    return [get(c_int, "cuDeviceGet", ordinal) for ordinal in range(device_count())].index(device)
