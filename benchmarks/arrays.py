"""Kernels written with array expressions, beside CUDA with `float3`, our own scalar code, Numba and Warp."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, alternate, installed, settled, skip
from benchmarks.sass import BY_HAND, only
from benchmarks.twins.compare import ARCH, cost

FOLDER = Path(__file__).with_name("array_twins")
SCALARS = "our scalar code"


def workloads(side: int) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
    """Each twin's name, its inputs, and NumPy's result. The work is about `side` to the fourth."""
    random, count = np.random.default_rng(0), side * side
    x, mass = random.standard_normal((count, 3), "f4"), random.random(count, "f4") / count
    d = x[None] - x[:, None].astype("f8")
    yield "gravity", (x, mass), (d * (mass / ((d**2).sum(2) + 0.01) ** 1.5)[..., None]).sum(1)

    cells = round(count ** (1 / 3))
    box = np.float32(1.2 * cells)
    x = (1.2 * np.indices((cells,) * 3).reshape(3, -1).T + random.uniform(0, 0.2, (cells**3, 3))).astype(
        "f4", order="C"
    )
    d = x[:, None].astype("f8") - x[None]
    d -= box * np.rint(d / box)
    square = (d**2).sum(2)
    inverse = 1 / np.where((square > 0) & (square < 6.25), square, np.inf)
    yield "lennard_jones", (x, box), (d * (24 * inverse**4 * (2 * inverse**3 - 1))[..., None]).sum(1)

    matrices = (np.eye(3) + random.uniform(-0.25, 0.25, (32 * count, 3, 3))).astype("f4")
    u, _, vt = np.linalg.svd(matrices.astype("f8"))
    yield "polar", (matrices,), u @ vt

    rays, triangles = random.standard_normal((count, 2, 3), "f4"), random.standard_normal((count // 2, 3, 3), "f4")
    edges = np.broadcast_to(triangles[:, 1:] - triangles[:, :1], (count, count // 2, 2, 3))
    systems = np.concatenate((edges, np.broadcast_to(-rays[:, None, 1:], (count, count // 2, 1, 3))), 2, dtype="f8")
    u, v, t = np.linalg.solve(systems.swapaxes(2, 3), (rays[:, None, 0] - triangles[:, 0])[..., None])[..., 0].T
    yield (
        "nearest_triangle",
        (rays, triangles),
        np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf).min(0),
    )

    q, w = random.standard_normal((128 * count, 4), "f4"), random.standard_normal((128 * count, 3), "f4")
    rate = np.column_stack((-(w * q[:, 1:]).sum(1), q[:, :1] * w + np.cross(w, q[:, 1:])))
    moved = q + 0.05 * rate
    yield "turn", (q, w, np.float32(0.1)), moved / np.linalg.norm(moved, axis=1, keepdims=True)


def check(who: str, launch: Callable[[], object], out: Any, expected: Any) -> None:
    """A ray may graze an edge, and a pair may lie on the cut-off."""
    out[...] = 0
    launch()
    if np.isclose(out, expected, rtol=2e-3, atol=2e-3).mean() < 0.995:
        raise AssertionError(f"{who} is wrong")


def instructions() -> Iterator[Row]:
    if not shutil.which("nvcc"):
        skip("counting instructions needs nvcc")
        return
    module, by_hand = km.load(FOLDER / "twins.kpy"), (FOLDER / "twins.cu").read_text(encoding="utf-8")
    for name, inputs, expected in workloads(6):
        kernel, out = getattr(module, name), np.empty(expected.shape, "f4")
        with km.backend("cpu"):
            check(name, partial(kernel, *inputs, out), out, expected)
        if kernel.report(ARCH).checks or ".local" in kernel.ptx(ARCH):
            raise AssertionError(f"{name} has a check left, or uses local memory")
        counts = {
            OURS: [cost(kernel.cuda_source, kernel.entry_point)[1]],
            BY_HAND: [cost(only(name, by_hand), name)[1]],
        }
        yield Row(f"`{name}`", "instructions", counts, {BY_HAND: 1.05}, in_chart=False)


def _with_numba(at: Any) -> Callable[..., None]:
    from numba import njit, prange

    body = njit(fastmath={"contract"}, error_model="numpy", inline="always")(at)

    def two(a: Any, out: Any) -> None:
        for i in prange(len(out)):
            body(i, a, out)

    def three(a: Any, b: Any, out: Any) -> None:
        for i in prange(len(out)):
            body(i, a, b, out)

    def four(a: Any, b: Any, c: Any, out: Any) -> None:
        for i in prange(len(out)):
            body(i, a, b, c, out)

    loop = (two, three, four)[at.__code__.co_argcount - 3]
    compiled: Callable[..., None] = njit(parallel=True, fastmath={"contract"}, error_model="numpy")(loop)
    return compiled


def on_cpu() -> Iterator[Row]:
    ours, scalars = km.load(FOLDER / "twins.kpy"), km.load(FOLDER / "scalars.kpy")
    for name, inputs, expected in workloads(40):
        arguments = (*inputs, out := np.empty(expected.shape, "f4"))
        launches = {
            OURS: partial(getattr(ours, name), *arguments),
            SCALARS: partial(getattr(scalars, name), *arguments),
        }
        if installed("numba"):
            launches["Numba"] = partial(_with_numba(getattr(scalars, f"{name}_at")), *arguments)
        if installed("warp"):
            from benchmarks.cpu_peers import arrays_with_warp

            launches["Warp"] = arrays_with_warp.launcher(name, arguments)
        with km.backend("cpu"):
            for who, launch in launches.items():
                check(f"{name} by {who}", launch, out, expected)
            measures = {who: partial(settled, launch) for who, launch in launches.items()}
            row = alternate(f"cpu `{name}`", "s", measures, targets=dict.fromkeys(list(launches)[1:], 1.0), seconds=2)
        yield replace(row, in_chart=False)


BENCHMARKS = (instructions, on_cpu)
