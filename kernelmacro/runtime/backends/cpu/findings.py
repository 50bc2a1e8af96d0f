"""Turns what the sanitizer found into an error message."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from kernelmacro.model.instance import Site
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.runtime.backends.protocol import RangeSizes
from kernelmacro.runtime.errors import Position, RaceError

_USES = ("read", "written", "read atomically", "written atomically", "updated atomically")
_SPACES = ("global", "global", "shared", "local")


class _Kind(IntEnum):
    RACE = 1
    UNSET = 2
    BARRIER = 3
    MASK = 4
    OUTSIDE_MASK = 5
    NO_MEMORY = 6


class _Party(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_longlong) for name in ("site", "use", "thread", "block"))


class Finding(ctypes.Structure):
    """The Python side of `Finding` in observer/detector.h. Its kind is 0 if nothing was found."""

    _fields_ = (
        ("kind", ctypes.c_longlong),
        ("later", _Party),
        ("earlier", _Party),
        *((name, ctypes.c_longlong) for name in ("mask", "array_site", "space", "rank")),
        ("index", ctypes.c_longlong * 64),
    )


class Setting(ctypes.Structure):
    """The Python side of `km::Setting`."""

    _fields_ = (
        *((name, ctypes.c_int * 3) for name in ("block", "grid")),
        *((name, ctypes.c_bool) for name in ("finely_ordered", "has_points")),
    )


def explain(finding: Finding, setting: Setting, sites: Sequence[Site], sizes: Sequence[int]) -> Exception:
    """The error for a finding. It belongs to the later of the two threads."""
    kind, later, earlier = _Kind(finding.kind), finding.later, finding.earlier
    if kind is _Kind.NO_MEMORY:
        return MemoryError("the sanitizer needs 40 bytes for each mutable element, and has run out: use smaller arrays")

    def positions(party: _Party) -> tuple[Position, Position]:
        return _position(party.thread, setting.block), _position(party.block, setting.grid)

    def show(party: _Party, deed: str) -> str:
        site, (thread, block) = sites[party.site], positions(party)
        where = f'File "{site.path}", line {site.line}'
        point = f", at index {_point(thread, block, setting.block, sizes)}" if setting.has_points else ""
        return f"  {where}, {deed} thread {thread} of block {block}{point}\n    {site.text.strip()}"

    if kind is _Kind.RACE:
        lines = [f"data race on {_element(finding, sites)}"]
        lines += (show(party, f"{_USES[party.use]} by") for party in (earlier, later))
        lines.append(_race_remedy(earlier, later, setting))
    elif kind is _Kind.UNSET:
        lines = [f"read of uninitialised memory: {_element(finding, sites)}", show(later, "read by")]
        lines.append("km.shared, km.local and km.empty set no elements: write each before it is read")
    elif kind is _Kind.BARRIER:
        lines = ["divergent barrier: the threads of a block wait at different barriers"]
        lines += (show(party, "reached by") for party in (earlier, later))
        lines.append("every thread that has not returned must reach the same one: move it out of the branch")
    elif kind is _Kind.MASK:
        lane = earlier.thread % WARP_SIZE
        lines = [f"divergent warp: the mask {finding.mask:#010x} names lane {lane}, which waits for something else"]
        lines += (show(party, "reached by") for party in (later, earlier))
        lines.append("every lane of a mask must make the same call with the same mask: move it, or narrow `mask=`")
    else:
        lane = later.thread % WARP_SIZE
        lines = [f"divergent warp: lane {lane} is not in its own mask {finding.mask:#010x}", show(later, "reached by")]
        lines.append("only the lanes of a mask may make the call: put it under an `if`, or widen `mask=`")
    site = sites[later.site]
    return RaceError("\n".join(lines), site.path, site.line, *positions(later))


def _position(number: int, shape: Sequence[int]) -> Position:
    row, x = divmod(number, shape[0])
    z, y = divmod(row, shape[1])
    return x, y, z


def _point(thread: Position, block: Position, shape: Sequence[int], sizes: Sequence[int]) -> int | tuple[int, ...]:
    """What `km.index()` gives. The last axis lies along x, the one before along y, and all the others along z."""
    x, y, z = (own + number * size for own, number, size in zip(thread, block, shape, strict=True))
    point = (x,) if len(sizes) == 1 else (*map(int, np.unravel_index(z, sizes[:-2])), y, x)
    if isinstance(sizes, RangeSizes):
        point = tuple(axis[count] for axis, count in zip(sizes.ranges, point, strict=True))
    return point if point[1:] else point[0]


def _element(finding: Finding, sites: Sequence[Site]) -> str:
    if finding.array_site < 0:
        return "an array element"
    index = ", ".join(map(str, finding.index[: finding.rank])) or "()"
    return f"{sites[finding.array_site].message}[{index}], in {_SPACES[finding.space]} memory"


def _race_remedy(first: _Party, second: _Party, setting: Setting) -> str:
    if setting.has_points:
        order = "do the two steps in separate launches"
    elif first.block != second.block:
        order = "order them by km.sync_grid(), or by an atomic flag with km.thread_fence() on both sides"
    elif first.thread // WARP_SIZE == second.thread // WARP_SIZE:
        order = "put km.sync_threads() or km.sync_warp() between them"
    else:
        order = "put km.sync_threads() between them"
    return f"nothing orders these two: give each thread its own element, make both atomic, or {order}"
