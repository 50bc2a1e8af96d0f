"""The benchmark's kernels are right, keep no check, and run in SIMD lanes on the host."""

import importlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.model.targets import CPU
from kernelmacro.model.variants import FIRST

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["twins", "scalars"])
def test_results_and_lanes(monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT)
    benchmark = importlib.import_module("benchmarks.arrays")
    module = km.load(benchmark.FOLDER / f"{name}.kpy")
    for twin, inputs, expected in benchmark.workloads(6):
        kernel, out = getattr(module, twin), np.empty(expected.shape, "f4")
        benchmark.check(twin, partial(kernel, *inputs, out), out, expected)
        instance = kernel._family.instance({}, kernel.options, FIRST, CPU)
        assert "km::fail(" not in instance.source
        assert (f"{twin}_step" in instance.source) == (twin != "turn")


def test_a_loop_that_does_not_run_loads_nothing_early(load):
    k = load("""
        #[kernel(over=N)]
        def k[N, M](x: Array[f32, M, 3], out: MutArray[f32, N]):
            i, total = km.index(), f32(0)
            for j in range(M if M > 1000 * N else 0):
                total += (x[1000 * i] * x[j]).sum()
            out[i] = total
    """).k
    k(np.ones((2, 3), "f4"), out := np.ones(1 << 20, "f4"))
    assert not out.any()
