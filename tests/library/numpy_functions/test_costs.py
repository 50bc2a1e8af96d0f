"""What NumPy's functions cost on a GPU, and their page of the manual."""

import re
import sys
from pathlib import Path

import pytest

import kernelmacro as km
from kernelmacro.model.library import TABLE

ROOT = Path(__file__).parents[3]
BY_HAND = """
__device__ float3 load(const float* p) { return {p[0], p[1], p[2]}; }
__device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
extern "C" __global__ void k(const float* __restrict__ x, const float* __restrict__ y, float* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float3 a = load(x + 3 * i), b = load(y + 3 * i);
    float3 c = {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
    out[i] = sqrtf(dot(c, c)) * dot(a, b);
}
"""


def test_vectors_cost_what_float3_does(toolkit, load, monkeypatch):
    pytest.importorskip("nvidia")
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])
    from benchmarks.twins.compare import cost

    k = load("""
        #[kernel(over=N)]
        def k[N](x: Array[f32, N, 3], y: Array[f32, N, 3], out: MutArray[f32, N]):
            i = km.index()
            out[i] = np.linalg.norm(np.cross(x[i], y[i])) * np.dot(x[i], y[i])
    """).k
    assert cost(k.cuda_source, k.entry_point)[1] <= 1.05 * cost(BY_HAND, "k")[1]


def test_small_matrices_need_no_memory_no_doubles_and_no_other_checks(toolkit, load):
    k = load("""
        #[kernel(over=N)]
        def k[N](x: Array[f32, N, 4, 4], out: MutArray[f32, N, 4]):
            i = km.index()
            a = x[i]
            out[i] = np.linalg.solve(a, np.sort(a[0])) * np.linalg.det(a[:3, :3]) + np.linalg.cholesky(a)[3]
            out[i, :3] += np.linalg.eigh(a[:3, :3]).eigenvectors[0] + np.linalg.svd(a[:3, :2]).U[0]
    """).k
    assert not re.search(r"\.local|\.f64", k.ptx("sm_90"))
    assert k.cuda_source.count("km::fail(") == 4  # one `LinAlgError` for each function that has one


def test_a_long_matrix_is_not_unrolled_for_the_sake_of_a_short_vector(load):
    k = load("""
        #[kernel(over=1)]
        def k(x: Array[f64, 16, 16], out: MutArray[f64, 16]):
            out[:] = np.linalg.eigh(x).eigenvectors[0]
    """).k
    assert k.cuda_source.count("\n") < 1000


def test_the_manual_page_runs_and_lists_every_function():
    page = (ROOT / "docs/numpy.md").read_text(encoding="utf-8")
    listed = {word for code in re.findall(r"`([^`\n]+)`", page) for word in re.findall(r"\w+", code)}
    assert {name.rpartition(".")[2] for name in TABLE if name.startswith("numpy")} <= listed
    imports = "import numpy as np\nimport kernelmacro as km\nfrom kernelmacro import *\n"
    km.load_source(imports + "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```$", page)), "numpy_page")
