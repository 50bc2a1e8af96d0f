"""The `cpu` back end, checks on, beside Numba's `prange`, Warp's CPU blocks and Numba's CUDA simulator."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, alternate, installed, race, settled, timer
from benchmarks.workloads import FOLDERS, WORKLOADS, Workload

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Numba reads it once, when it is imported


@cache
def kernel_named(name: str) -> km.Kernel:
    paths = [*(folder / "twins.kpy" for folder in FOLDERS), Path(__file__).with_name("kernels") / "shapes.kpy"]
    return next(getattr(module, name) for module in map(km.load, paths) if hasattr(module, name))


def check_afresh(work: Workload, name: str, launch: Callable[[], object]) -> None:
    """Some kernels add to their result, so it starts from zeros."""
    work.result[...] = 0
    launch()
    work.check(name, work.result)


def _against_numba(title: str, ours: str, theirs: str, work: Workload, *, has_target: bool = False) -> Row:
    launches = {OURS: partial(kernel_named(ours), *work.arguments)}
    if installed("numba"):
        from benchmarks.cpu_peers import with_numba

        launches["Numba"] = partial(getattr(with_numba, theirs), *work.arguments)

    with km.backend("cpu"):
        for name, launch in launches.items():
            check_afresh(work, name, launch)
        measures = {name: partial(settled, launch) for name, launch in launches.items()}
        targets = {"Numba": 1.0} if has_target else {}
        row = alternate(f"cpu {title}", "s", measures, targets=targets, rounds=21, seconds=5 if has_target else 1)
    return replace(row, in_chart=has_target)


def loops() -> Iterator[Row]:
    for name, title, side in [("saxpy", "2^24", 4096), ("stencil", "4096²", 4096), ("mandelbrot", "1024²", 2048)]:
        yield _against_numba(f"{name}, {title}", name, name, WORKLOADS[name](side), has_target=True)


def _plain(expected: Any, *arguments: Any) -> Workload:
    return Workload(arguments, expected, (), ((), ()))


def other_loops() -> Iterator[Row]:
    """Kernels with no target, which show how far the figures above carry."""
    side, random = 2048, np.random.default_rng(0)
    for name in ("laplace", "convolve", "correlate", "pool", "spmv", "search"):
        yield _against_numba(name, name, name, WORKLOADS[name](side))
    yield _against_numba("saxpy by global_id", "saxpy_by_id", "saxpy", WORKLOADS["saxpy"](side))
    yield _against_numba("saxpy by a grid-stride loop", "saxpy_by_stride", "saxpy", WORKLOADS["saxpy"](side))
    yield _against_numba("stencil by block_idx", "stencil_by_id", "stencil", WORKLOADS["stencil"](side))
    yield _against_numba("stencil over ranges", "stencil_by_range", "stencil", WORKLOADS["stencil"](side))

    x, y = random.random((side, side), np.float32), np.zeros((side, side), np.float32)
    views = {
        "sliced views": lambda a: a[1:-1, 1:-1],
        "views of every other column": lambda a: a[:, ::2],
        "transposed views": lambda a: a.T,
        "rows of 4": lambda a: a.reshape(-1, 4),
    }
    for title, view in views.items():
        yield _against_numba(title, "double", "double", _plain(2 * view(x), view(x), view(y)))
    x, y = x.ravel(), y.ravel()
    yield _against_numba("unrelated lengths", "difference", "difference", _plain(np.diff(x), x, y[1:]))
    places = random.integers(0, 1 << 16, len(y), np.int32)
    yield _against_numba("checked gather", "gather", "gather", _plain(x[places], x, places, y))


def _against_blocks(title: str, ours: str, theirs: str, work: Workload, simulated: list[float]) -> Row:
    launches = {OURS: partial(kernel_named(ours), *work.arguments)}
    if installed("warp"):
        from benchmarks.cpu_peers import with_warp

        launches["Warp"] = getattr(with_warp, theirs)(*work.arguments)
        launches["Warp, one thread for each tile"] = getattr(with_warp, theirs)(*work.arguments, threads=1)
    with km.backend("cpu"):
        targets = {"Warp": 1.0, "Numba's simulator": 1 / 1000}
        row = race(f"cpu {title}", launches, lambda name, _: check_afresh(work, name, launches[name]), targets=targets)
    return replace(row, samples={**row.samples, "Numba's simulator": simulated * 15}) if simulated else row


def _simulated(name: str, work: Workload) -> list[float]:
    """One run, which takes seconds."""
    if not installed("numba"):
        return []
    from benchmarks.cpu_peers import with_simulator

    launch = getattr(with_simulator, name)(*work.arguments)
    return [timer(lambda: check_afresh(work, "the simulator", launch))()]


def barriers() -> Iterator[Row]:
    matmul, total = WORKLOADS["matmul"](128), WORKLOADS["total"](128)
    yield _against_blocks("matmul, 64²", "matmul", "matmul", matmul, _simulated("matmul", matmul))
    simulated = _simulated("total", total)
    yield _against_blocks("sum of 2^14 by shuffles", "total", "total", total, simulated)
    yield _against_blocks("sum of 2^14 by a tree", "tree_total", "total", total, simulated)


BENCHMARKS = (loops, other_loops, barriers)
