"""The main loops of tile kernels, checks on, against hand-written ones at the same tile. It shows waste, not speed."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import kernelmacro as km
from benchmarks.harness import OURS, Row, skip
from benchmarks.machine_code import TENSOR, disassembled, main_loop
from kernelmacro.toolchain import gpu

TWINS = Path(__file__).parent / "twins/tiles"
BY_HAND = "by hand"
# For each twin, our kernel's bindings and the twin's macros.
CASES = {
    "matmul_sm80": ({"WIDTH": 128}, ""),
    "matmul_sm90": ({"WIDTH": 256}, "A_TRANSPOSED=0 B_TRANSPOSED=1 PRODUCER=1 BULK_STORE=1"),
    "attention_sm80": ({"SIZE": 64}, "CAUSAL=1"),
    "attention_sm90": ({"SIZE": 128}, "CAUSAL=1 OVERLAP=0"),
}


def ours(twin: str) -> bytes:
    name, _, arch = twin.partition("_sm")
    kernel = getattr(km.load(TWINS / "twins.kpy"), name).link(**CASES[twin][0])
    made = gpu.binary(kernel._cuda_instance(int(arch)), f"sm_{arch}")
    if re.search(r"serialized|[1-9]\d* bytes spill", made.log):
        raise AssertionError(f"{name} spills or has a serialised wgmma on sm_{arch}:\n{made.log}")
    return made.image


def by_hand(twin: str) -> bytes:
    arch, macros = "sm_90a" if twin.endswith("90") else "sm_80", (f"-D{each}" for each in CASES[twin][1].split())
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        subprocess.run(["nvcc", "-cubin", f"-arch={arch}", *macros, TWINS / f"{twin}.cu", "-o", file.name], check=True)
        return Path(file.name).read_bytes()


def main_loops() -> Iterator[Row]:
    if not shutil.which("nvcc"):
        skip("counting instructions needs nvcc")
        return
    for twin in CASES:
        loops = {who: main_loop(disassembled(build(twin))) for who, build in {OURS: ours, BY_HAND: by_hand}.items()}
        tensor = {who: [sum(bool(TENSOR.match(each.opcode)) for each in loop)] for who, loop in loops.items()}
        every = {who: [len(loop)] for who, loop in loops.items()}
        yield Row(f"`{twin}`, tensor instructions", "instructions", tensor, {BY_HAND: 1.0}, in_chart=False)
        yield Row(f"`{twin}`, all instructions", "instructions", every, {BY_HAND: 1.15}, in_chart=False)


BENCHMARKS = [main_loops]
