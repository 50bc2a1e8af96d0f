"""Launches a `CUfunction`. This is the end of every launch's short path, so it converts nothing twice."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

from kernelmacro.runtime.backends.cuda import libcuda
from kernelmacro.runtime.backends.protocol import GpuLaunch, LaunchShape
from kernelmacro.runtime.memory import standard_format

_CONFIG = struct.Struct("=7I4xQ")  # how CUlaunchConfig starts: the grid, the block, shared bytes and the stream
_ATTRIBUTES = struct.Struct("=QI4x")  # how it ends: their address and number
_COOPERATIVE = struct.pack("=I4xi60x", 2, 1)  # a CUlaunchAttribute
_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)  # the CU_LAUNCH_PARAM_ markers
_MAP_BYTES = 128
_GONE = libcuda.INVALID_CONTEXT


def launcher(
    function: int, argument_format: str, serial: int | None, cooperative: bool = False, maps: int = 0
) -> GpuLaunch:
    """The launch raises DriverError unless the function's context is the current one. Its values start with `maps`
    tensor maps, which the kernel takes last.

    The driver checks that itself, but the function of a destroyed context is a dangling pointer. So for a context that
    its owner may destroy, `serial` is checked first.
    """
    spare: list[_Room] = []  # threads, and destructors within one, may launch at the same time

    def launch(shape: LaunchShape, values: Sequence[Any], record: int, stream: int) -> None:
        try:
            room = spare.pop()
        except IndexError:
            room = _Room(function, argument_format, cooperative, maps)
        if room.shape is not shape or room.stream != stream:
            (x, y, z), (width, height, depth), shared = room.shape = shape
            room.stream, set_config = stream, room.set_config
            set_config(x, y, z, width, height, depth, shared, stream)
        if room.record != record:
            room.record = room.last_argument[0] = record
        # Python calls a local faster than an attribute.
        set_values, start, ask_serial = room.set_values, room.start, room.ask_serial
        set_values(*values)
        code = start() if serial is None else ask_serial() or (start() if room.serial[0] == serial else _GONE)
        spare.append(room)
        if code:
            raise libcuda.DriverError("cuLaunchKernelEx", code)

    return launch


class _Room:
    """The memory that the driver reads and writes in one launch, and calls that are bound to it."""

    def __init__(self, function: int, argument_format: str, cooperative: bool, maps: int) -> None:
        self.shape: LaunchShape | None = None
        self.record = self.stream = 0
        # The last argument is the record's address.
        values = struct.Struct("=" + f"{_MAP_BYTES}s" * maps + standard_format(argument_format)[1:-1])
        config, arguments, serial = _words(_CONFIG.size + _ATTRIBUTES.size), _words(values.size + 8), _words(8)
        size = ctypes.c_size_t(values.size + 8)
        address = ctypes.addressof
        extra = (ctypes.c_void_p * 5)(_BUFFER_POINTER, address(arguments), _BUFFER_SIZE, address(size), _END)
        self._kept: list[object] = [size, extra]
        passing: tuple[int | None, int | None] = None, address(extra)
        # A cooperative launch takes only a pointer to each argument, and only the driver knows where a map goes.
        if cooperative or maps:
            ends, first = range(1, len(argument_format) + 1), maps * _MAP_BYTES
            sizes = (struct.calcsize(argument_format[:end]) - struct.calcsize(argument_format[end - 1]) for end in ends)
            starts = [*(first + size for size in sizes), *range(0, first, _MAP_BYTES)]
            pointers = (ctypes.c_void_p * len(starts))(*(address(arguments) + start for start in starts))
            self._kept.append(pointers)
            passing = address(pointers), None
        if cooperative:
            self._kept.append(attribute := ctypes.create_string_buffer(_COOPERATIVE))
            _ATTRIBUTES.pack_into(_bytes_of(config), _CONFIG.size, address(attribute), 1)
        self.set_config = partial(_CONFIG.pack_into, _bytes_of(config), 0)
        self.set_values = partial(values.pack_into, _bytes_of(arguments), 0)
        self.last_argument = _bytes_of(arguments)[values.size :].cast("Q")
        self.serial = _bytes_of(serial).cast("Q")
        self.start = libcuda.bound("cuLaunchKernelEx", address(config), function, *passing)
        self.ask_serial = libcuda.bound("cuCtxGetId", None, address(serial))


def _words(size: int) -> Any:
    return (ctypes.c_uint64 * (size // 8))()


def _bytes_of(words: Any) -> memoryview:
    return memoryview(words).cast("B")
