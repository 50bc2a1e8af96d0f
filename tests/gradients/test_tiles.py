"""The backward kernels of tile products are products too, so they run on tensor cores."""

import numpy as np
import pytest
import scipy.special
from gradients.slopes import derived, exhaustive

import kernelmacro as km
from kernelmacro.compiler import specialise
from kernelmacro.model.targets import Target

rng = np.random.default_rng(0)
PRODUCT = """
    #[kernel(over=(M, N), tile=(32, 32))]
    def k[M, N, K](a: Array[f16, M, K], b: Array[f16, K, N], c: MutArray[f32, M, N]):
        i, j = km.index()
        c[i, j] = np.matmul(a[i], b[:, j], dtype=f32)
"""
ATTENTION = """
    from kernelmacro import bf16
    #[kernel(over=S, tile=T)]
    def k[S, D: Comptime](
        q: Array[bf16, S, D], k: Array[bf16, S, D], v: Array[bf16, S, D], y: MutArray[f32, S, D], T: Comptime[int]
    ):
        i = km.index()
        top = np.full((len(q[i]), 1), -np.inf, f32)
        total, acc = np.zeros_like(top), np.zeros(q[i].shape, f32)
        for j in km.tiles(i.stop, T):
            s = np.where(np.arange(j.start, j.stop) <= np.arange(i.start, i.stop)[:, None], q[i] @ k[j].T, -np.inf)
            new = np.maximum(top, s.max(axis=1, keepdims=True))
            p, shrink = np.exp(s - new), np.exp(top - new)
            top, total = new, total * shrink + p.sum(axis=1, keepdims=True)
            acc = acc * shrink + p.astype(bf16) @ v[j]
        y[i] = acc / total
"""


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_product(backend, load):
    a, b, weights = (rng.integers(-2, 3, shape).astype("f2") for shape in ((40, 72), (72, 48), (40, 48)))
    by_a, by_b = km.vjp(load(PRODUCT).k.function("c"), a, b)[1](weights)
    np.testing.assert_array_equal(by_a, weights @ b.T)
    np.testing.assert_array_equal(by_b, a.T @ weights)


def test_attention_goes_back_on_tensor_cores(load):
    request = derived(load(ATTENTION).k, "q k v", "y", D=64, T=128)._request
    source = specialise(request._replace(target=Target("cuda", 80))).source
    assert "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32" in source


@exhaustive
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_attention(backend, load):
    q, k, v, weights = (rng.normal(size=(4, 170, 16)) / 2).astype(km.bf16)
    found = km.vjp(load(ATTENTION).k.function("y"), q, k, v, T=16)[1](weights.astype("f4"))
    q, k, v, weights = (each.astype("f8") for each in (q, k, v, weights))
    p = scipy.special.softmax(np.where(np.tri(len(q)), q @ k.T, -np.inf), 1)
    by_scores = p * (weights @ v.T - (p * (weights @ v.T)).sum(1, keepdims=True))
    np.testing.assert_allclose(np.array(found, "f8"), [by_scores @ k, by_scores.T @ q, p.T @ weights], atol=0.02)


@exhaustive
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_each_element_may_have_a_loop_and_an_array_of_its_own(backend, load):
    f = load("""
        #[device]
        def repeated(x, times):
            kept = km.local(f64, 2)
            kept[:] = x
            for j in range(times):
                kept[j % 2] = math.sin(kept[0] * kept[1] + x)
            return kept[0]
        #[kernel(over=N, tile=8)]
        def k[N](x: Array[f64, N, 3], y: MutArray[f64, N, 3], n: int = 5):
            y[km.index()] = np.cumsum(np.vectorize(repeated)(x[km.index()], n), axis=0)
    """).k.function("y")
    km.testing.check_gradients(f, rng.normal(size=(11, 3)))


def test_a_gate_far_below_zero_has_the_slope_zero(load):
    f = load("""
        #[kernel(over=(M, N), tile=(16, 16))]
        def k[M, N, K](x: Array[f32, M, K], w: Array[f32, K, N], y: MutArray[f32, M, N]):
            i, j = km.index()
            gate = x[i] @ w[:, j]
            y[i, j] = gate / (1 + np.exp(-gate))
    """).k.function("y")
    x, w = np.array([[-200, 1], [200, -2]], "f4"), np.eye(2, dtype="f4")
    share = scipy.special.expit(x)
    np.testing.assert_allclose(km.vjp(f, x, w)[1](np.ones_like(x))[0], share * (1 + x * (1 - share)), rtol=1e-5)
