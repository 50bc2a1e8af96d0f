"""The hand-written kernels give NumPy's results, and the stand-in refuses them if a wait or a barrier is left out."""

import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest
import standin
from ml_dtypes import bfloat16
from raw_kernels import Boxes, run

from kernelmacro.runtime.backends.cuda.libcuda import DriverError

TWINS = Path(__file__).parents[3] / "benchmarks/twins/tiles"
FLAGS = {
    "matmul_sm80": {},
    "attention_sm80": {"CAUSAL": 1},
    "matmul_sm90": {"A_TRANSPOSED": 0, "B_TRANSPOSED": 1, "PRODUCER": 1, "BULK_STORE": 1},
    "attention_sm90": {"CAUSAL": 1, "OVERLAP": 1},
}
# Text that ends in a call, and what the stand-in says without that call.
NEEDED = {
    "matmul_sm80": {
        "copy_wait<STAGES - 2>()": "ldmatrix .* before the wait for a copy",
        "__syncthreads()": "ldmatrix .* (before the wait for a copy|races with a write)",
        "copy_commit()": "before the wait for a copy",
    },
    "attention_sm80": {
        "copy_commit(), copy_wait<0>()": "before the wait for a copy",
        "step++) {\n    copy_wait<0>(), __syncthreads()": "races with a (read|write)",
    },
    "matmul_sm90": {
        "  }\n  __syncthreads()": "races with mbarrier.init",
        "8);\n    async_fence()": "mbarrier.init with no proxy fence",
        "barrier_wait(empty + 8 * s, turn / STAGES % 2 ^ 1)": "more arrivals than its count",
        "barrier_expect(full + 8 * s, STAGE_BYTES)": "deadlock",
        "barrier_wait(full + 8 * (turn % STAGES), turn / STAGES % 2)": "wgmma at .* (before the wait|races)",
        "wgmma_fence()": "no wgmma.fence",
        "wgmma_wait<1>()": "tensor load .* before the wait for a wgmma",
        "wgmma_wait<0>()": "register is touched before the wait",
        "== 0) store_wait_until_read()": "stmatrix .* before the wait for a wgmma or a tensor store",
        "store_wait_until_read();\n          sync_warpgroup(1 + group)": "stmatrix .* (before the wait|races)",
        "}\n          async_fence()": "tensor store .* no proxy fence",
        "async_fence();\n          sync_warpgroup(1 + group)": "races with|before the wait|no proxy fence",
        "BULK_STORE && t % 128 == 0) store_wait_until_read()": "ended before the wait for a tensor store",
    },
    "attention_sm90": {
        "barrier_wait(full + 8 * QUERIES, 0)": "wgmma at .* before the wait for a copy",
        "pin(out), wgmma_fence()": "no wgmma.fence since",
        "wgmma_wait<1>()": "register is touched before the wait",
        "step) {\n      wgmma_wait<0>()": "before the wait",
    },
}


def included(name, seen):
    if name in seen:
        return ""
    seen.add(name)
    text = (TWINS / name).read_text().replace("#pragma once", "")
    return re.sub(r'#include "(.*)"', lambda line: included(line[1], seen), text)


def source(name, flags):
    """The kernel with one more parameter, the number of the call to leave out, so that one cubin serves every case."""
    text, _, kernel = included(f"{name}.cu", set()).partition("__global__")
    places = []
    for number, needed in enumerate(NEEDED[name], 1):
        call = re.search(r"[\w<> -]+\((?:[^()]|\([^()]*\))*\)$", needed)[0].strip()
        places.append((kernel.index(needed) + len(needed), call, number))
    for end, call, number in sorted(places, reverse=True):
        kernel = f"{kernel[: end - len(call)]}(omitted == {number} ? void() : {call}){kernel[end:]}"
    macros = "".join(f"#define {flag} {value}\n" for flag, value in flags.items())
    return f"{macros}{text}__global__{kernel.replace(') {', ', int omitted) {', 1)}"


def randoms(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(bfloat16) for shape in shapes]


def matmul(name, flags, omitted=0, m=200, n=328, k=72):
    a, b, c = randoms((m, k), (k, n), (m, n))
    if name == "matmul_sm80":
        launch = "sm_80", "matmul", [-(-m // 128) * -(-n // 128)], 128, 96 << 10, a, b
    else:
        stored = a.T.copy() if flags["A_TRANSPOSED"] else a, b if flags["B_TRANSPOSED"] else b.T.copy(), c
        maps = [Boxes(x[None], (1, 64, 64), 128) for x in stored]
        c, blocks = maps[2].array, 2 if flags["PRODUCER"] else -(-m // 128) * -(-n // 256)
        launch = "sm_90a", "matmul", [blocks], 256 + 128 * flags["PRODUCER"], 28 * 8192 + 64, *maps
    run(source(name, flags), *launch, c, m, n, k, omitted)
    return c.reshape(m, n), a.astype("f8") @ b.astype("f8")


def attention(name, flags, omitted=0, length=200):
    q, k, v, out = randoms(*[(2, length, 128)] * 4)
    if name == "attention_sm80":
        launch = "sm_80", "attention", [-(-length // 64), 2], 128, 64 << 10, q, k, v
    else:
        maps = [Boxes(x, (1, 128, 64), 128) for x in (q, k, v)]
        launch = "sm_90a", "attention", [-(-length // 128), 2], 384, 5 * 32768 + 128, *maps
    run(source(name, flags), *launch, out, length, omitted)
    weights = np.exp(q.astype("f8") @ k.astype("f8").mT / np.sqrt(128))
    weights = np.tril(weights) if flags["CAUSAL"] else weights
    return out, weights / weights.sum(axis=2, keepdims=True) @ v.astype("f8")


def variants():
    for name, flags in FLAGS.items():
        every = itertools.product((0, 1), repeat=len(flags))
        for values in every if os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE") else [flags.values()]:
            yield pytest.param(name, dict(zip(flags, values, strict=True)), id="-".join(map(str, (name, *values))))


@pytest.mark.parametrize(("name", "flags"), list(variants()))
def test_a_twin_is_right_on_ragged_shapes_and_has_no_bank_conflict(cuda, name, flags):
    if not standin.has_gpu():
        standin.take_tile_counts()
    result, expected = (matmul if name.startswith("matmul") else attention)(name, flags)
    np.testing.assert_allclose(result.astype("f8"), expected, rtol=2**-8, atol=4e-3)
    if not standin.has_gpu():
        counts = standin.take_tile_counts()
        assert counts["mma" if name.endswith("sm80") else "wgmma"] > 0
        assert [counts[f"{kind}_conflicts"] for kind in ("ldmatrix", "stmatrix", "cp_async")] == [0, 0, 0]


@pytest.mark.parametrize(("name", "number"), [(name, n) for name in NEEDED for n in range(1, len(NEEDED[name]) + 1)])
def test_each_wait_and_barrier_is_missed(strict, name, number):
    with pytest.raises(DriverError, match=list(NEEDED[name].values())[number - 1]):
        if name.startswith("matmul"):
            matmul(name, FLAGS[name], number, m=64, n=136, k=328)
        else:
            attention(name, FLAGS[name], number)
