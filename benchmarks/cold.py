"""From a new process with empty caches to a cubin. No contender needs a GPU for that.

Peers that are kept in another environment are found through the interpreter that `BENCHMARK_PEERS` names.
numba-cuda needs nvidia-nvjitlink there.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import OURS, Row, race, run_python, skip

SCRIPTS = Path(__file__).parent / "to_cubin"
PEERS = {"Triton": "triton", "Warp": "warp", "numba-cuda": "numba_cuda", "CuPy": "cupy"}
CACHES = ("KERNELMACRO_CACHE_DIR", "TRITON_CACHE_DIR", "WARP_CACHE_PATH", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")


def cubin() -> Iterator[Row]:
    python = os.environ.get("BENCHMARK_PEERS", sys.executable)
    contenders = {OURS: _cold_run(sys.executable, "kernelmacro")}
    for name, package in PEERS.items():
        if run_python("-c", f"import importlib.util as u; print(u.find_spec({package!r}))", python=python) == "None\n":
            skip(f"{name} is not installed")
        else:
            contenders[name] = _cold_run(python, package)

    def check(name: str, image: bytes) -> None:
        if not (image.startswith(b"\x7fELF") and b"saxpy" in image):
            raise AssertionError(f"{name} made no cubin of saxpy")

    targets = dict.fromkeys(PEERS, 1.0)
    yield race("new process to a cubin, cold caches", contenders, check, targets=targets, rounds=7, seconds=35)


def solve() -> Iterator[Row]:
    def check(name: str, image: bytes) -> None:
        if not (image.startswith(b"\x7fELF") and b"solve_each" in image):
            raise AssertionError(f"{name} made no cubin of solve_each")

    contenders = {OURS: _cold_run(sys.executable, "solve", "systems.kpy")}
    row = race("new process to a cubin of a 6 x 6 `solve`", contenders, check, rounds=5, seconds=20)
    yield Row(row.title, "s", {**row.samples, "the limit": [3.0] * len(row.samples[OURS])}, {"the limit": 1.0}, False)


def _cold_run(python: str, package: str, module: str = "blas.kpy") -> Callable[[], bytes]:
    def run() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(SCRIPTS / module, folder)
            script = shutil.copy(SCRIPTS / f"with_{package}.py", folder)
            run_python(script, cwd=Path(folder), python=python, **dict.fromkeys(CACHES, f"{folder}/cache"))
            return next(path for path in Path(folder).rglob("*.cubin") if path.parent.name != "cache").read_bytes()

    return run


BENCHMARKS = [cubin, solve]
