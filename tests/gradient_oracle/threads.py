"""Runs the threads of a block, which are generators that yield a Meeting at each barrier and collective."""

from typing import NamedTuple

import numpy as np

ALL = 0xFFFFFFFF
_COMBINED = {"sum": sum, "prod": np.prod, "max": np.fmax.reduce, "min": np.fmin.reduce, "any": any, "all": all}
_SOURCES = {
    "shfl": lambda lane, by: by,
    "shfl_up": lambda lane, by: lane - by,
    "shfl_down": lambda lane, by: lane + by,
    "shfl_xor": lambda lane, by: lane ^ by,
}


class Meeting(NamedTuple):
    name: str
    site: int
    value: object = None
    detail: object = None  # a shuffle's distance, or whether a scan is exclusive
    mask: int = ALL


def _results(meetings, size):
    """For the threads of a warp or a block, by their numbers."""
    name, values = next(iter(meetings.values())).name, {at % size: each.value for at, each in meetings.items()}
    for thread, meeting in meetings.items():
        own, how = thread % size, name.partition("_")[2]
        if name in _SOURCES:
            yield thread, values.get(_SOURCES[name](own, meeting.detail), meeting.value)
        elif how == "scan":
            yield thread, sum((v for at, v in values.items() if at <= own - meeting.detail), np.float64(0))
        elif name in ("ballot", "lanes_present"):
            yield thread, sum(1 << at for at, value in values.items() if value or name != "ballot")
        elif name == "warps_present":
            yield thread, sum({1 << at // 32 for at in values})
        else:
            yield thread, _COMBINED[how](list(values.values())) if how in _COMBINED else None


def run_block(threads, at_barrier=lambda: None):
    waiting, ready = {}, dict.fromkeys(range(len(threads)))
    while ready:
        for thread, result in ready.items():
            try:
                waiting[thread] = threads[thread].send(result)
            except StopIteration:
                waiting.pop(thread, None)
        ready = {}
        for thread, (name, site, *_, mask) in sorted(waiting.items()):
            is_block = name.startswith(("block", "sync_threads", "warps"))
            lanes = (thread // 32 * 32 + lane for lane in range(32) if mask >> lane & 1)
            members = () if thread in ready else sorted(waiting) if is_block else lanes
            group = {at: waiting[at] for at in members if at in waiting}
            if group and all(each.site == site for each in group.values()):
                ready |= _results(group, len(threads) if is_block else 32)
                if is_block:
                    at_barrier()
    assert not waiting, f"the threads wait for each other at {sorted({each[:2] for each in waiting.values()})}"
