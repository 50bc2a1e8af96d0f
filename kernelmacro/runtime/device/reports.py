"""The record through which kernels report faults and printed lines, and how the host formats them."""

from __future__ import annotations

import math
import struct
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelmacro.model.instance import Instance, Site
from kernelmacro.model.types import SCALARS
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.errors import KernelFault, kernel_fault

# km::Record of ABI v1: state, site, tag, thread, block, values; then the log's address, capacity and used words.
_FAULT = struct.Struct("IIQ3I3I8Q")
_LOG = struct.Struct("QII")
_LOG_WORDS = 1 << 20
_WRITTEN = 2

_sites: dict[int, tuple[Site, ...]] = {}


def register(instance: Instance) -> None:
    """Remembers the instance's sites, so that reports with its tag can be formatted."""
    _sites[instance.tag] = instance.sites


class Record:
    """Host memory that the device can write. Read it only once the launches that got its address have ended."""

    __slots__ = ("_device", "_log", "_memory", "address", "words")

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory, self.address = device.allocate_pinned(_FAULT.size + _LOG.size)
        self._memory[:] = 0
        self._log: Any = None
        self.words: Any = self._memory.data.cast("I")  # words[0] is not 0 after a fault; words[-1] after a print

    def open_log(self) -> None:
        """Makes room for printed lines."""
        if self._log is None:
            memory, address = self._device.allocate_pinned(8 * _LOG_WORDS)
            memory[:] = 0
            self._log = memory.view("u8")
            _LOG.pack_into(self._memory.data, _FAULT.size, address, _LOG_WORDS, 0)

    @property
    def log_is_filling(self) -> bool:
        return bool(self.words[-1] > _LOG_WORDS // 2)

    def take(self) -> KernelFault | None:
        """Shows the printed lines, and returns the fault if there is one. The record is then free again."""
        fault = None
        if self.words[0] == _WRITTEN:  # else a launch that nobody has waited for may be writing it
            _, number, tag, *rest = _FAULT.unpack_from(self._memory.data)
            self.words[0] = 0
            site = _sites[tag][number]
            thread, block, message = (rest[0], rest[1], rest[2]), (rest[3], rest[4], rest[5]), _format(site, rest[6:])
            fault = kernel_fault(site.error, message, site.path, site.line, site.text, thread, block)
        if self.words[-1]:
            self._show_lines()
        return fault

    def _show_lines(self) -> None:
        used = self.words[-1]
        log = self._log[:used].tolist()
        self._log[:used] = self.words[-1] = 0
        at, lines = 0, []
        while at < len(log) and log[at]:
            number, count = log[at + 1] & 0xFFFFFFFF, log[at + 1] >> 32
            lines.append(_format(_sites[log[at]][number], log[at + 2 : at + 2 + count]))
            at += 2 + count
        print("".join(lines), end="", file=sys.stdout)
        if used > _LOG_WORDS:
            message = f"a kernel printed more than its log holds: only {len(lines):,} lines are shown; print less"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _format(site: Site, words: Iterable[int]) -> str:
    """The site's message, with each value shown as Python shows one of its type."""
    remaining = iter(words)

    def take(code: str) -> Any:
        return struct.unpack(code, struct.pack("Q", next(remaining)))[0]

    values = []
    for name in site.value_types:
        number = SCALARS[name]
        if number.kind == "c":
            values.append(number.python_type(complex(take("d"), take("d"))))
        else:
            values.append(number.python_type(take({"f": "d", "i": "q"}.get(number.kind, "Q"))))
    return site.message.format(*values, array=_Arrays(values))


class _Arrays:
    """Gives the array for a field such as `{array[f32 4 2 3?]}`: its type, its first value, and each axis.

    A `?` marks an axis that may be shorter. Those lengths are the first values, and the elements follow.
    """

    def __init__(self, values: list[Any]) -> None:
        self._values = values

    def __getitem__(self, described: str) -> Any:
        name, first, *axes = described.split()
        remaining = iter(self._values[int(first) :])
        used = tuple(slice(next(remaining) if axis.endswith("?") else None) for axis in axes)
        shape = [int(axis.rstrip("?")) for axis in axes]
        elements = [next(remaining) for _ in range(math.prod(shape))]
        return np.array(elements, SCALARS[name].dtype).reshape(shape)[used]
