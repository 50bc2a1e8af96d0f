"""A loop that does not end is never deleted, and Ctrl-C ends it on the host."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from conftest import lacking

import kernelmacro as km
from kernelmacro.model.targets import CPU
from kernelmacro.model.variants import FIRST

PATH = Path(__file__).with_name("endless.kpy")
SCRIPT = """
import os, signal, sys, threading, time, numpy as np, endless

def interrupt(y):
    while not y[0]:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
for name in sys.argv[1:]:
    threading.Thread(target=interrupt, args=[y := np.zeros(2, "i4")], daemon=True).start()
    try:
        getattr(endless, name)(2**62 + 1, y)
    except KeyboardInterrupt:
        while threading.active_count() > 1:  # no thread may go on running the kernel
            time.sleep(0.001)
        assert y[1] == 0, name
        getattr(endless, name)(0, y)
        print(name, y[1])
"""


@pytest.mark.parametrize(
    ("name", "compiler"), [("cpu", "g++"), ("cpu", "clang++"), ("sanitize", "g++"), ("python", "")]
)
def test_ctrl_c_ends_every_loop(python, name, compiler):
    if compiler and not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    variables = {"KERNELMACRO_BACKEND": name, "KERNELMACRO_CPU_THREADS": "3", "CXX": compiler}
    kernels = re.findall(r"def (\w+)\[", PATH.read_text())
    done = python("-c", SCRIPT, *kernels, PYTHONPATH=str(PATH.parent), **variables)
    assert done.stdout.splitlines() == [f"{kernel} 7" for kernel in kernels]
    assert not done.stderr


@pytest.mark.parametrize("backend", ["cpu", "sanitize"], indirect=True)
def test_a_range_in_strips_takes_each_item_once(backend, load):
    k = load("""
        #[kernel(over=1)]
        def k(start: int, stop: int, last: int, out: MutArray[u64, 3]):
            up = down = until = u64(0)
            for j in range(i32(start), i32(stop), 7):
                up += u64(j)
            for j in range(stop, start, -1):
                down += u64(j)
            for j in range(start, stop):
                if j == last:
                    break
                until += u64(j)
            out[:] = up, down, until
    """).k
    for start, stop, last in (5, 5, 5), (9, 2, 0), (3, 900_001, 500_000), (2**31 - 300_000, 2**31 - 1, -1):
        k(start, stop, last, out := np.zeros(3, "u8"))
        ranges = range(start, stop, 7), range(stop, start, -1), range(start, last if last > 0 else stop)
        assert out.tolist() == [*map(sum, ranges)]


def test_loops_that_end_soon_cost_nothing_on_the_host(load):
    k = load("""
        #[kernel(over=N)]
        def k[N](y: MutArray[i32, N]):
            low, high = 0, N
            while low < high:
                middle = (low + high) // 2
                if middle < km.index():
                    low = middle + 1
                else:
                    high = middle
            for j in range(100):
                y[km.index()] ^= low + j
    """).k
    assert "(km_work" not in k._family.instance({}, k.options, FIRST, CPU).source


def test_the_assembler_keeps_a_loop_whose_result_is_unused(toolkit, tmp_path):
    tools = [str(folder) for folder in Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")]
    disassembler = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=":".join(tools))
    if not disassembler:
        lacking("needs nvdisasm")
    (tmp_path / "k.cu").write_text(km.load(PATH).unused_result.cuda_source)
    subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "k.cu"], cwd=tmp_path, check=True)
    sass = subprocess.check_output([disassembler, "k.cubin"], cwd=tmp_path, text=True)
    assert re.search(r"(\.L_x_\d+):.*@!?P\d BRA `\(\1\)", sass, re.DOTALL)  # a conditional branch backwards


@pytest.mark.parametrize(
    ("loop", "ends"),
    [
        ("while j < 256 and v < 4:\n    v *= v\n    j += 1", True),
        ("while j > 0:\n    v *= v\n    j //= 2", True),
        ("while j < N:\n    half = (j + N) // 2\n    j = half + 1", True),
        ("while j < 256:\n    j += v > 0", False),
        ("while j < 256:\n    j *= 2", False),
        ("while j >= 0:\n    j //= 2", False),
        ("while j < 256:\n    if v > 0:\n        continue\n    j += 1", False),
        ("while j < 256 or v < 4:\n    j = min(j + 1, 300)", False),
        ("while v > 0:\n    if j:\n        km.atomic_add(y, 0, 1)", False),
    ],
)
def test_only_a_loop_that_may_not_end_costs_an_instruction(load, loop, ends):
    body = "".join(f"    {line}\n" for line in f"j = km.index()\nv = y[j]\n{loop}\nz[km.index()] = v + j".splitlines())
    k = load(f"#[kernel(over=N)]\ndef k[N](y: MutArray[f32, N], z: MutArray[f32, N]):\n{body}").k
    assert ("km::keep_loop()" not in k.cuda_source) == ends
