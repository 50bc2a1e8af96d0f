"""The size of the generated GPU code, checks on, against hand-written CUDA. It shows waste, not speed."""

from __future__ import annotations

import shutil
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kernelmacro as km
from benchmarks.harness import OURS, Row, skip
from benchmarks.twins.compare import ARCH, DATA_DEPENDENT, cost
from benchmarks.workloads import FOLDERS, WORKLOADS

BY_HAND = "by hand"


def twins() -> Iterator[Row]:
    yield from _compare(FOLDERS[0])


def more_twins() -> Iterator[Row]:
    yield from _compare(FOLDERS[1])


def _compare(folder: Path) -> Iterator[Row]:
    if not shutil.which("nvcc"):
        skip("counting instructions needs nvcc")
        return
    module, by_hand = km.load(folder / "twins.kpy"), (folder / "twins.cu").read_text(encoding="utf-8")
    kernels = {name: getattr(module, name) for name in WORKLOADS if isinstance(getattr(module, name, None), km.Kernel)}
    for name, kernel in kernels.items():
        workload = WORKLOADS[name](70)
        with km.backend("cpu"):
            kernel(*workload.arguments)
        workload.check(name, workload.result)
        if name in DATA_DEPENDENT:
            kernels[name] = kernel.with_options(unchecked=True)
        elif checks := kernel.report(ARCH).checks:
            raise AssertionError(f"{name} has checks that were not proved: {checks}")

    with ThreadPoolExecutor() as threads:
        ours = list(threads.map(lambda kernel: cost(kernel.cuda_source, kernel.entry_point), kernels.values()))
        theirs = list(threads.map(lambda name: cost(only(name, by_hand), name), kernels))
    for name, (_, mine), (_, other) in zip(kernels, ours, theirs, strict=True):
        yield Row(f"`{name}`", "instructions", {OURS: [mine], BY_HAND: [other]}, {BY_HAND: 1.5}, in_chart=False)
    for place, unit in enumerate(["registers", "instructions"]):
        mine_mean, other_mean = (statistics.geometric_mean(c[place] for c in costs) for costs in (ours, theirs))
        title = f"SASS {unit} of the {len(kernels)} in {folder.name}/, geometric mean"
        yield Row(title, unit, {OURS: [mine_mean], BY_HAND: [other_mean]}, {BY_HAND: 1.1})


def only(name: str, source: str) -> str:
    """The source with its other kernels made unused templates, which nvcc does not spend time on."""
    lines = source.splitlines()
    return "\n".join(
        line.replace("KERNEL", "template <int> __global__", 1)
        if line.startswith("KERNEL") and f" {name}(" not in line
        else line
        for line in lines
    )


BENCHMARKS = [twins, more_twins]
