"""Chooses the values of `#[autotune]`'s parameters by timing each candidate on scratch copies."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from math import inf
from typing import Any

from kernelmacro.model.diagnostics import CompileError
from kernelmacro.runtime.arrays import copies
from kernelmacro.runtime.device.ordering import ordered
from kernelmacro.runtime.device.queues import Queue
from kernelmacro.runtime.device.reports import Record
from kernelmacro.runtime.errors import ArgumentError, LaunchError
from kernelmacro.runtime.guards import formulas, frozen
from kernelmacro.runtime.guards.binding import Bound
from kernelmacro.runtime.guards.description import Description
from kernelmacro.runtime.guards.geometry import Geometry, GridAndBlock
from kernelmacro.runtime.launch import full
from kernelmacro.runtime.launch.family import Family, content_key
from kernelmacro.runtime.memory import Borrowed, has_whole_strides, host_view
from kernelmacro.toolchain import cache

_MOST_RUNS, _ENOUGH_MS = 10, 50.0
_UNFIT = (ArgumentError, LaunchError, CompileError)  # past a limit, or excluded by `requires` or `static_assert`


class Tuning:
    """Finds values for the parameters in `names`, which the call with these arguments has left open."""

    def __init__(
        self,
        description: Description,
        family: Family,
        queue: Queue,
        arguments: Mapping[str, Any],
        explicit: GridAndBlock | None,
        names: list[str],
    ) -> None:
        assert description.autotune is not None
        self._description, self._family, self._queue = description, family, queue
        self._arguments, self._explicit, self._names = arguments, explicit, names
        listed = dict(description.autotune.candidates)
        self._candidates = [
            {name: frozen.thaw(value, description.namespace) for name, value in zip(names, values, strict=True)}
            for values in product(*(listed[name] for name in names))
        ]
        self._refusals: dict[int, Exception] = {}

    def winner(self) -> dict[str, Any]:
        numbers = range(len(self._candidates))
        first = next((number for number in numbers if self._guard(number)), None)
        if first is None:
            raise self._refusal()
        bound, shape = self._guard(first)  # type: ignore[misc]
        target = self._queue.device.target
        if shape.is_empty or target is None:  # an interpreter's times say nothing of a compiled kernel's
            return self._candidates[first]
        winners, key = self._family.winners, self._key(bound)
        if key not in winners and (stored := cache.load("tuned", self._disk_key(key))):
            winners[key] = int(stored)
        if key in winners and self._prepare(winners[key]):
            return self._candidates[winners[key]]

        usable = [number for number in numbers if self._prepare(number)]
        if not usable:
            raise self._refusal()
        times = {number: self._time(number) for number in usable} if len(usable) > 1 and not target.traces else {}
        best = min(times, key=times.__getitem__, default=usable[0])
        if times.get(best) != inf:  # else every candidate faults, and the launch itself will say where
            winners[key] = best
            cache.store("tuned", self._disk_key(key), str(best).encode())
        return self._candidates[best]

    def _guard(self, number: int) -> tuple[Bound, Geometry] | None:
        try:
            arguments = {**self._arguments, **self._candidates[number]}
            return full.check_call(self._description, arguments, self._explicit, self._queue.device)
        except _UNFIT as refusal:
            self._refusals[number] = refusal
            return None

    def _prepare(self, number: int) -> full.Launch | None:
        try:
            guarded = self._guard(number)
            return full.prepare(self._family, self._queue, *guarded) if guarded and not guarded[1].is_empty else None
        except _UNFIT as refusal:
            self._refusals[number] = refusal
            return None

    def _refusal(self) -> Exception:
        return self._refusals[min(self._refusals)]

    def _key(self, bound: Bound) -> str:
        """What a winner is stored under: the device, all that is not tuned, and `key` rounded up to powers of two."""
        others = {name: value for name, value in bound.bindings.items() if name not in self._names}
        assert bound.description.autotune is not None
        values = [formulas.value_of(formula, bound.names) for formula in bound.description.autotune.key]
        buckets = [
            max(0, int(v) - 1).bit_length() if isinstance(v, int | float) and abs(v) < inf else v for v in values
        ]
        options = self._description.options
        block = self._explicit and self._explicit[1]  # an explicit grid follows the sizes, which have their buckets
        return repr((self._queue.device.identity, frozen.spell_bindings(others), options, block, buckets))

    def _disk_key(self, key: str) -> str:
        return content_key(self._family.ref, key)

    def _time(self, number: int) -> float:
        """The least of several runs' milliseconds, each on fresh copies of what the kernel writes."""
        bound, shape = self._guard(number)  # type: ignore[misc]
        queue, device, mutable = self._queue, self._queue.device, bound.description.mutable
        hosted = (path for path, array in bound.arrays.items() if array.host is not None)
        copied = mutable.union(p for p in hosted if not (device.on_host and has_whole_strides(bound.arrays[p])))
        scratch = {path: copies.scratch_like(queue, bound.arrays[path]) for path in copied}
        trial = full.prepare(self._family, queue, bound._replace(arrays=bound.arrays | scratch), shape)
        record = Record(device)  # its own, so that lines and faults from a trial are never shown
        times: list[float] = []
        if trial.loaded.prints:
            record.open_log()
        reads = [(array, False) for array in bound.arrays.values()]
        with ordered(queue, reads, waits=f"autotuning {self._description.name}"):
            while len(times) < 2 or (len(times) < _MOST_RUNS and sum(times[1:]) < _ENOUGH_MS):
                for path, copy in scratch.items():
                    if not times or path in mutable:
                        _restore(queue, copy, bound.arrays[path])
                start = device.record_event(queue.handle, timing=True)
                trial.start(record, queue)
                end = device.record_event(queue.handle, timing=True)
                device.wait_event(end)
                if record.words[0]:
                    return inf
                times.append(device.elapsed_ms(start, end))
        return min(times)


def _restore(queue: Queue, copy: Borrowed, original: Borrowed) -> None:
    if original.host is None:
        copies.copy(queue, copy, original)
    else:
        copies.upload(queue, copy, host_view(original))
