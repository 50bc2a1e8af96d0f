"""Array expressions give NumPy's values and types, on constant shapes and on run-time ones."""

import numpy as np
import pytest

# Each is of a matrix `a` with 3 rows and 4 columns, a row `v`, and three integers `n` that are below 3.
ANY_SHAPE = [
    "a * 2 - v",
    "(a - a.mean(axis=1, keepdims=True)) / a.std(axis=0)",
    "a @ a.T + v @ v",
    "a @ v",
    "n @ a",
    "np.where((a > 0) & ~(a > 1), a, a.max())",
    "np.clip(a, -0.5, v**2).astype(f32)",
    "a[::-1, 1:] - a[:, :-1]",
    "a.T[None, ..., 1]",
    "a.reshape(-1).cumsum().reshape(a.shape)",
    "a.T.reshape(2, -1)",
    "a.cumsum(axis=0)",
    "a.argmin(axis=1) + a.argmax()",
    "np.array([v.var(ddof=1), (a > 0).sum(), n.prod(), np.all(n < 3), a.min(axis=0).any()])",
    "a[n] + a[n, n][:, None] + a[:, [1, 0, 2, 2]]",
    "a[a > 0].sum() + a[n > 0].size",
    "np.stack((v, v[::-1], a.sum(axis=0)), axis=1)",
    "np.concatenate([v, n, [7]])",
    "np.r_[-1, n, 2]",
    "np.c_[n, -a[:, 1:]]",
    "a[None][:, n[:2], ..., n[1:]]",
    "np.arange(len(v)) * np.ones_like(a) + np.full((len(a), 1), n[0])",
    "np.diagonal(a, 1) + np.flip(n)",
    "np.divmod(n + 5, 2)[1] * 0.5",
    "(n > 0) + (n > 1)",
    "np.maximum.accumulate(v) + np.add.outer(n, v)",
    "np.vectorize(clipped)(a, 0.25)",
    "a.astype(f16).sum(axis=0)",
    "sum(a) + sum(a > 0)",
    "sum(row * row for row in a)",
]
CONSTANT_ONLY = {"sum(row * row for row in a)"}
HELPER = "def clipped(x, low):\n    return low if x < low else x * x\n"


@pytest.mark.parametrize("shape", ["3, 4", "R, C"])
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_values_and_types(load, backend, shape):
    rng = np.random.default_rng(0)
    a, v, n = rng.normal(size=(3, 4)), rng.normal(size=4), np.array([2, 0, 2], "i4")
    names = {"np": np, "f32": np.float32, "f16": np.float16, "a": a, "v": v, "n": n}
    exec(HELPER, names)
    cases = [case for case in ANY_SHAPE if shape == "3, 4" or case not in CONSTANT_ONLY]
    expected = [np.asarray(eval(case, names)) for case in cases]
    rows, columns = shape.split(", ")
    outputs = "".join(f", o{k}: MutArray[f64, {', '.join(map(str, e.shape)) or '()'}]" for k, e in enumerate(expected))
    body = "".join(
        f"    r = {case}\n    km.static_assert(r.dtype == np.{e.dtype} and np.ndim(r) == {e.ndim})\n    o{k}[...] = r\n"
        for k, (case, e) in enumerate(zip(cases, expected, strict=True))
    )
    generics = "" if shape == "3, 4" else "[R, C]"
    k = load(
        f"#[device]\n{HELPER}#[kernel(over=1)]\n"
        f"def k{generics}(a: Array[f64, {shape}], v: Array[f64, {columns}], n: Array[i32, {rows}]{outputs}):\n{body}"
    ).k
    got = [np.zeros(e.shape) for e in expected]
    k(a, v, n, *got)
    for case, mine, numpys in zip(cases, got, expected, strict=True):
        np.testing.assert_allclose(mine, numpys, rtol=2e-3 if "f16" in case else 1e-12, atol=1e-14, err_msg=case)


def test_a_function_returns_from_a_loop_over_a_short_array(load):
    module = load("""
        #[device]
        def first_above(values, limit):
            for value in values:
                if value > limit:
                    return value * limit
            return f64(-1)
        #[kernel(over=3)]
        def k(x: Array[f64, 3], y: MutArray[f64, 3]):
            y[km.index()] = first_above(x + 1, x[km.index()] + 1)
    """)
    module.k(np.arange(3.0), y := np.zeros(3))
    assert y.tolist() == [2, 6, -1]
