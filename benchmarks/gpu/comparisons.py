"""Each comparison that runs on a GPU, by name."""

from __future__ import annotations

import importlib
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.gpu import algorithms, by_hand, launch_cost, tiles, uniform
from benchmarks.harness import OURS, Row, alternate, installed, skip
from benchmarks.workloads import FOLDERS, WORKLOADS, Workload

LIBRARY = {
    "uniform": uniform.contenders,
    **dict.fromkeys(algorithms.TARGETS, algorithms.contenders),
    **tiles.CONTENDERS,
}
NAMES = ("launch", "bandwidth", *LIBRARY, *WORKLOADS)
BY_HAND = "by hand"
PEERS = {  # the module here, and the packages that it needs
    "numba-cuda": ("with_numba", ["numba_cuda"]),
    "cupyx.jit": ("with_cupy", ["cupy"]),
    "Triton": ("with_triton", ["triton", "torch"]),
}
TARGETS = {BY_HAND: 1.03, "numba-cuda": 1.0, "cupyx.jit": 1.0}
ROUNDS, LAUNCHES = 15, 10
HEAD_START = 40  # copies that keep the device busy while the host queues the timed launches

Launcher = Callable[[], object]


def compare(name: str, side: int, *, timed: bool) -> Iterator[Row]:
    """Checks each contender's result, after `by_hand.start()`. Unless `timed`, there are no peers and no samples."""
    if name == "launch":
        yield from launch_cost.compare(timed=timed)
        return
    prepare = LIBRARY.get(name, _twin)
    for title, launchers, targets in _bandwidth(side // 2 * 4) if name == "bandwidth" else prepare(name, side, timed):
        yield _time(title, launchers, targets, side) if timed else Row(title, "s", {who: [] for who in launchers})


def means(rows: Sequence[Row]) -> list[Row]:
    """The geometric mean of each folder's twins, against each peer."""
    summaries = []
    for folder in FOLDERS:
        group = [row for row in rows if row.title in WORKLOADS and _folder_of(row.title) == folder]
        for peer in dict.fromkeys(peer for row in group for peer in row.peers):
            shared = [row.samples for row in group if peer in row.samples]
            samples = {
                who: list(map(statistics.geometric_mean, zip(*(each[who] for each in shared), strict=False)))
                for who in (OURS, peer)
            }
            targets = {peer: TARGETS[peer]} if peer in TARGETS else {}
            summaries.append(Row(f"{len(shared)} of {folder.name}/, geometric mean", "s", samples, targets))
    return summaries


def _folder_of(name: str) -> Path:
    return next(folder for folder in FOLDERS if f" {name}(" in (folder / "twins.cu").read_text(encoding="utf-8"))


@cache
def _twins(folder: Path) -> Any:
    return km.load(folder / "twins.kpy")


@cache
def _peers() -> dict[str, Any]:
    return {peer: f"benchmarks.gpu.{module}" for peer, (module, needs) in PEERS.items() if all(map(installed, needs))}


def _twin(name: str, side: int, with_peers: bool) -> Iterator[tuple[str, dict[str, Launcher], dict[str, float]]]:
    workload, folder = WORKLOADS[name](side), _folder_of(name)
    uploaded = _upload(workload)
    arguments = [uploaded.get(id(argument), argument) for argument in workload.by_hand]
    launchers = {
        OURS: _launcher(getattr(_twins(folder), name), workload, uploaded),
        BY_HAND: by_hand.prepare(folder / "twins.cu", name, arguments, workload.launch),
    }
    _check(launchers, workload, uploaded)
    for peer, module in _peers().items() if with_peers else ():
        try:
            if launch := importlib.import_module(module).prepare(name, arguments, workload.launch):
                _check({peer: launch}, workload, uploaded)
                launchers[peer] = launch
        except Exception as error:  # a peer's own failure must not cost the whole run
            skip(f"{name} in {peer}: {error!r}")
    yield name, launchers, {}


def _bandwidth(side: int) -> Iterator[tuple[str, dict[str, Launcher], dict[str, float]]]:
    """Against a copy that moves as many bytes: 90% of its bandwidth is 1.11 times its time."""
    module = km.load(Path(__file__).parents[1] / "kernels/vectors.kpy")
    for name, accesses in (("saxpy", 3), ("total", 1)):
        workload = WORKLOADS[name](side)
        uploaded = _upload(workload)
        ours = _launcher(getattr(module, name), workload, uploaded)
        _check({OURS: ours}, workload, uploaded)
        source, target = (km.zeros(side * side * accesses // 2, km.f32) for _ in range(2))
        launchers = {OURS: ours, "a copy of as many bytes": by_hand.copier(target, source)}
        yield f"{name} with Vector", launchers, {"a copy of as many bytes": 1 / 0.9}


def _upload(workload: Workload) -> dict[int, km.DeviceArray]:
    return {id(array): km.to_device(array) for array in workload.arguments if isinstance(array, np.ndarray)}


def _launcher(kernel: Any, workload: Workload, uploaded: Mapping[int, km.DeviceArray]) -> Launcher:
    arguments = [uploaded.get(id(argument), argument) for argument in workload.arguments]
    return lambda: kernel(*arguments)


def _check(launchers: Mapping[str, Launcher], workload: Workload, uploaded: Mapping[int, km.DeviceArray]) -> None:
    result = uploaded[id(workload.result)]
    for who, launch in launchers.items():
        result.copy_from(workload.result)
        launch()
        by_hand.synchronize()
        workload.check(who, result.numpy())


def _time(title: str, launchers: Mapping[str, Launcher], targets: Mapping[str, float], side: int) -> Row:
    busy = by_hand.copier(*(km.zeros(side * side, km.f32) for _ in range(2)))

    def on_device(launch: Launcher) -> Callable[[], float]:
        def measure() -> float:
            for _ in range(HEAD_START):
                busy()
            launch()
            start = km.Event().record()
            for _ in range(LAUNCHES):
                launch()
            return start.elapsed_time(km.Event().record()) / 1000 / LAUNCHES

        return measure

    measures = {who: on_device(launch) for who, launch in launchers.items()}
    return alternate(title, "s", measures, targets=targets, rounds=ROUNDS, seconds=2)
