"""The machine code of tile kernels for sm_90, and the time to compile it, beside Triton's. Neither side needs a GPU.

Triton is found as in `cold`.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.cold import CACHES, SCRIPTS
from benchmarks.harness import OURS, Row, race, run_python, skip
from benchmarks.machine_code import disassembled

KERNELS = Path(__file__).parent / "kernels/tiles.kpy"
MOVED = {"softmax": 2 * 4096 * 4, "rms_norm": 3 * 4096 * 2, "transpose": 2 * 64 * 64 * 4}  # bytes, for each tile
ACCURATE = "Triton, as accurate"  # with `exp`, `sqrt` and `/` as NumPy has them
ONCE = "each element once, in 128 bits"


class Compiled(NamedTuple):
    cubin: bytes
    threads: int

    @property
    def instructions(self) -> list[str]:
        return [each.text for each in disassembled(self.cubin)]


def ours(name: str, options: str = "") -> Compiled:
    """From a module that has only this kernel, in a new process with empty caches."""
    head, *kernels = re.split(r"(?m)^(?=#\[)", KERNELS.read_text(encoding="utf-8"))
    (text,) = (each.replace("kernel(", f"kernel({options}", 1) for each in kernels if f"def {name}[" in each)
    cubin, printed = _cold(sys.executable, "kernelmacro_tiles.py", [name], head + text)
    return Compiled(cubin, int(printed))


def tritons(name: str, threads: int, *flags: str) -> Compiled:
    return Compiled(_cold(_peers_python(), "triton_tiles.py", [name, str(threads // 32), *flags])[0], threads)


def _cold(python: str, script: str, arguments: list[str], module: str = "") -> tuple[bytes, str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tiles.kpy").write_text(module, encoding="utf-8")
        (folder / script).write_bytes((SCRIPTS / script).read_bytes())
        printed = run_python(script, *arguments, cwd=folder, python=python, **dict.fromkeys(CACHES, f"{folder}/cache"))
        return (folder / f"{arguments[0]}.cubin").read_bytes(), printed


def _peers_python() -> str:
    return os.environ.get("BENCHMARK_PEERS", sys.executable)


def _has_triton() -> bool:
    if run_python("-c", "import importlib.util as u; print(u.find_spec('triton'))", python=_peers_python()) == "None\n":
        skip("Triton is not installed")
        return False
    return True


def accesses(name: str, compiled: Compiled) -> Row:
    """These kernels have no loop, so each instruction runs at most once. Only a fault's record has the scope SYS."""
    found = [each for each in compiled.instructions if re.search(r"\b(LDG|LDGSTS|STG|LD|ST)\.(?!\S*SYS)", each)]
    samples = {OURS: [len(found)], ONCE: [MOVED[name] / 16 / compiled.threads]}
    return Row(f"`{name}`, a thread's global accesses", "instructions", samples, {ONCE: 1.0}, in_chart=False)


def row_kernels() -> Iterator[Row]:
    has_triton = _has_triton()
    for name in MOVED:
        plain = ours(name)
        yield accesses(name, plain)
        if not has_triton:
            continue
        triton = tritons(name, plain.threads)
        contests = {f"`{name}`": {OURS: plain, "Triton": triton}}
        if name != "transpose":
            contests[f"`{name}`"][ACCURATE] = tritons(name, plain.threads, "accurate")
            contests[f"`{name}` with `fast_math`"] = {OURS: ours(name, "fast_math, "), "Triton": triton}
        for title, contenders in contests.items():
            samples = {who: [len(each.instructions)] for who, each in contenders.items()}
            yield Row(title, "instructions", samples, {"Triton": 1.0})


def cubin() -> Iterator[Row]:
    has_triton = _has_triton()
    for name in ("matmul", "attention", "softmax"):

        def check(who: str, compiled: Compiled, name: str = name) -> None:
            if name != "softmax" and not any("HGMMA" in each for each in compiled.instructions):
                raise AssertionError(f"{who} made a cubin of {name} that uses no tensor cores")

        contenders = {OURS: partial(ours, name)} | ({"Triton": partial(tritons, name, 256)} if has_triton else {})
        title = f"new process to a cubin of the tiles' `{name}`, cold caches"
        yield race(title, contenders, check, targets={"Triton": 1.0}, rounds=5, seconds=12)


BENCHMARKS = [row_kernels, cubin]
