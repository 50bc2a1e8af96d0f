"""How a tile kernel is sized, checked and launched on a GPU."""

import ctypes
import re

import numpy as np
import pytest
import raw_cuda
from ml_dtypes import bfloat16

import kernelmacro as km
from kernelmacro import cli
from kernelmacro.runtime.launch import self_check

MATMUL = """
    #[kernel(over=(M, N), tile={})]
    def k[M, N, K](a: Array[km.bf16, M, K], b: Array[km.bf16, K, N], c: MutArray[f32, M, N]):
        i, j = km.index()
        c[i, j] = a[i] @ b[:, j]
"""
CARRIED = """
    #[kernel(over=(M, N), tile={})]
    def k[M, N](x: MutArray[f64, M, N], times: i32):
        part = x[km.index()].copy()
        for _ in range(times):
            part = part[::-1] * part
        x[km.index()] = part
"""
USE = """
import numpy as np, ml_dtypes
from out.products import k
a = (np.arange(72 * 72).reshape(72, 72) % 7).astype(ml_dtypes.bfloat16)
k(a, a, c := np.zeros(a.shape, "f4"))
assert (c == a.astype("f4") @ a.astype("f4")).all()
"""


def operands(m, n, k):
    a, b = (np.random.default_rng(m).integers(-3, 4, shape).astype(bfloat16) for shape in ((m, k), (k, n)))
    return a, b, a.astype("f4") @ b.astype("f4")


@pytest.mark.parametrize(
    ("text", "tile", "limit"),
    [
        (MATMUL, (256, 256), "256 registers in each of 256 threads, past the limit of 255"),
        (MATMUL, (1024, 512), "524,288 elements, and registers hold at most 65,536"),
        (CARRIED, (128, 128), "bytes of shared memory, past the limit of|registers in each"),
    ],
    ids=["registers", "elements", "carried"],
)
def test_a_tile_that_is_too_large_gets_a_size_that_fits(cuda, load, text, tile, limit):
    with pytest.raises(km.CompileError, match=limit) as error:
        load(text.format(tile)).k.report("sm_75")
    (fitting,) = set(re.findall(r"`tile=(.*)` fits", str(error.value)))
    assert load(text.format(fitting)).k.report("sm_75").registers


def test_the_report_names_the_instruction_and_the_exchanges(cuda, load):
    k = load("""
        #[kernel(over=M, tile=64)]
        def k[M](a: Array[f16, M, 64], b: Array[f16, 64, 64], c: MutArray[f32, M, 64]):
            i = km.index()
            product = np.matmul(a[i], b, dtype=f32)
            c[i] = product[:, ::-1]
    """).k
    reports = [k.report(arch) for arch in ("sm_75", "sm_80", "sm_90")]
    assert [(each.tensor_cores or "").split(".")[0] for each in reports] == ["mma", "mma", "wgmma"]
    assert [each.exchanges for each in reports] == [(6,)] * 3
    assert load(MATMUL.format((64, 64))).k.report("sm_75")[-2:] == (None, ())


@pytest.mark.gpu(0)
def test_plans_and_graphs_describe_each_calls_own_arrays(arch, load):
    k, calls = load(MATMUL.format((64, 64))).k, []
    for sizes in (72, 72, 72), (72, 72, 72), (1100, 136, 16):  # the last has more tiles than blocks, and two bands
        a, b, expected = operands(*sizes)
        calls.append((km.to_device(a), km.to_device(b), km.zeros(expected.shape, "f4"), expected))
        k(*calls[-1][:3])
    assert all((c.numpy() == expected).all() for *_, c, expected in calls)
    results = [km.zeros(expected.shape, "f4") for *_, expected in calls]
    km.synchronize()
    with km.Stream() as stream, raw_cuda.capturing(ctypes.c_void_p(stream.handle)) as replay:
        for (a, b, *_), c in zip(calls, results, strict=True):
            k(a, b, c)
    replay()
    stream.synchronize()
    assert all((c.numpy() == call[-1]).all() for c, call in zip(results, calls, strict=True))


@pytest.mark.gpu(1)
def test_tensor_cores_that_fail_their_check_are_not_used(arch, load, monkeypatch, tmp_path):
    if arch < 80 or arch in self_check.TRIED:
        pytest.skip("this GPU needs no check")
    from kernelmacro.library import tensor_check

    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(self_check, "_passed_before", lambda key: False)
    monkeypatch.setattr(tensor_check, "product", lambda a, b, c, rows: None)
    k, (a, b, expected) = load(MATMUL.format((64, 64))).k, operands(72, 72, 72)
    with pytest.warns(RuntimeWarning, match="will use plain arithmetic"):
        k(a, b, c := np.zeros_like(expected))
    assert (c == expected).all()
    assert [each.instance.tensor_cores for each in k._family._loaded.values()][-1] is None


def test_a_built_package_runs_on_tensor_cores_with_no_compiler(stand_in, cuda, write, python, tmp_path):
    source = write("products.kpy", MATMUL.format((64, 64)))
    assert not cli.main(["build", str(source), "-o", str(tmp_path / "out"), "--arch", "sm_90", "-j", "1"])
    counted = "import ctypes; assert (ctypes.c_long * 3).in_dll(ctypes.CDLL('libcuda.so.1'), 'standin_tile_counts')[2]"
    python("-c", USE + counted, STANDIN_DEVICES="90", KERNELMACRO_CACHE_DIR=str(cache := tmp_path / "new"))
    assert not list(cache.rglob("*.cubin"))
