"""NumPy's functions on arrays, with constant lengths and with run-time ones."""

import inspect
import os
import textwrap

import numpy as np
import pytest

import kernelmacro as km

EXHAUSTIVE = bool(os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"))
rng = np.random.default_rng(12)
INPUTS = {
    "v": rng.normal(size=3),
    "w": rng.normal(size=3).astype("f4"),
    "x": rng.normal(size=7),
    "a": rng.normal(size=(3, 3)),
    "b": rng.normal(size=(2, 3)).astype("f4"),
    "t": rng.normal(size=(2, 3, 2)),
    "z": rng.normal(size=3) + 1j * rng.normal(size=3),
    "p": np.array([2, 0, 1], "i4"),
    "h": np.array([2, np.nan, -1, 2, np.inf, 0]),
    "y": rng.integers(-9, 9, 40).astype("i4"),
    "n": 3,
}
ANY_LENGTH = {
    "products": """
        np.dot(v, w); a.dot(v); np.dot(b, a); np.dot(2, w); np.dot(p, [1, 2, 3]); np.vdot(z, z + 1); np.vdot(a, a.T)
        np.inner(b, a); np.inner(z, z); np.outer(b, p); np.trace(a); b.trace(1); np.trace(t, 0, 1, 2); np.trace(a > 0)
        np.cross(v, w); np.cross(p, (1, 0, 0)); np.cross(b, z); np.cross(a, a.T, axis=0)
    """,
    "making": """
        np.eye(n); np.eye(n, 2, -1, dtype=i32); np.identity(n, f32); np.tri(n, 4, 1); np.tril(a); np.triu(b, n - 2)
        np.triu(p); np.diag(v); np.diag(p, -1); np.diag(w, n); np.diag(a, 1); np.linspace(v[0], 2, n)
        np.linspace(0, w[0], 4, endpoint=False, retstep=True); np.linspace(v, 1, 2); np.linspace(-5, n, 4, dtype=int)
        np.linspace(v[0], 2, 1, retstep=True)
    """,
    "norms": """
        np.linalg.norm(x); np.linalg.norm(p); np.linalg.norm(z); np.linalg.norm(b, axis=1, keepdims=True)
        np.linalg.norm(w, 1); np.linalg.norm(w, n); np.linalg.norm(z, np.inf); np.linalg.norm(v, -np.inf)
        np.linalg.norm(p, 0); np.linalg.norm(b, "fro"); np.linalg.norm(b, 1); np.linalg.norm(b, -np.inf)
        np.linalg.norm(t, np.inf, (2, 1), True); np.linalg.norm([v[0], 1]); np.linalg.matrix_norm(t)
        np.linalg.vector_norm(a, ord=1); np.linalg.norm(v[0])
    """,
    "contractions": """
        np.tensordot(t, b, 0); np.tensordot(t, b, ([0, 1], [0, 1])); np.tensordot(b, a, 1); np.dot(b, t)
        np.inner(b.T, t)
        np.einsum("ij,j", a, v); np.einsum("i,ij,j->", p, a, w); np.einsum("ii", a); np.einsum("iji->ji", t)
        np.einsum("...j,...j->...", b, w); np.einsum("ba", b); np.einsum("i,,i,i->i", p, n, p, p)
        np.kron(b, a); np.kron(p, b); np.vecdot(z, b)
    """,
    "joining": """
        np.hstack((v, 1, p)); np.hstack([a, b.T]); np.vstack((v, b)); np.column_stack((v, a)); np.append(b, n)
        np.meshgrid(v, x); np.tile(p, 2); np.tile(b, (2, 1, n)); np.repeat(b, 2); p.repeat(n); np.repeat(b, p, axis=1)
        np.roll(v, 1); np.roll(b, -n - 1); np.roll(a, (1, n + 2), (0, 1)); np.fliplr(b); np.atleast_2d(n)
    """,
    "indices": """
        np.take(x, p - 1); b.take(1, axis=1); np.take(a, [[9, -1]], mode="wrap"); np.take(v, p * 3 - 1, mode="clip")
        np.take_along_axis(b, b.argmax(1, keepdims=True), 1); np.nonzero(h); np.where(a > 0); np.argwhere(b < 0)
        np.unravel_index(t.argmax(), t.shape); np.unravel_index(p + 2, (2, n), "F")
        np.ravel_multi_index((1, p), b.shape); np.ravel_multi_index(p - 1, (n, 2, 4), mode="wrap")
    """,
    "searching": """
        np.searchsorted(np.arange(n), v); np.arange(9).searchsorted(p, "right"); np.searchsorted((0, 1, np.nan), h)
        np.searchsorted(p, 1.5, sorter=[1, 2, 0]); np.interp(v[0], [-9, 9], w[:2]); np.interp(h, np.arange(n), z, -1, 7)
        np.interp(x + 2, np.arange(6), h); np.interp(h, p[:1], w[:1])
    """,
    "statistics": """
        np.count_nonzero(p); np.count_nonzero(a > 0, axis=0); np.ptp(b, 1); np.average(p); np.average(w, weights=p)
        np.average(b.T, 0, v, True); np.nansum(h[:4]); np.nanmean(h[:4]); np.nanmean(b, 0); np.nanmax(h); np.nanmin(h)
        np.allclose(v, v + 1e-9); np.allclose(h, h); np.allclose(h, h, equal_nan=True); np.allclose(p, 1, atol=1)
        np.array_equal(p, [2, 0, 1]); np.array_equal(v, x); np.array_equal(a, v); np.array_equal(h, h, True)
        special.logsumexp(w * 200); special.logsumexp(a, 1, p, True); special.logsumexp(v - np.inf)
        special.softmax(b, axis=1); special.softmax(p); special.log_softmax(v * 900)
    """,
    "quantiles": """
        np.median(y); np.median(x); np.median(h); np.median(b, axis=0, keepdims=True); np.median(t, (0, 2))
        np.quantile(w, 0.3); np.percentile(x, [0, 35, 100]); np.quantile(a, [0.25, 0.8], axis=1)
    """,
    "calculus": """
        np.diff(x); np.diff(b, 2); np.diff(a > 0, axis=0); np.diff(p, prepend=0, append=[1, 2]); np.trapezoid(w)
        np.trapezoid(a, v, axis=0); np.trapezoid(p, dx=0.5); np.polyval(w, x); np.polyval([1, 0, 2], n)
        np.convolve(x, w); np.convolve(p[:2], x, "same"); np.convolve(y, p, "valid"); np.correlate(x, z)
        np.correlate(v[:2], x, "same"); np.correlate(x[:4], x[1:], "same"); np.correlate(x, v[:2], "same")
    """,
}


def split(text):
    """CI takes only the first call of each function."""
    calls = [each.strip() for line in text.strip().splitlines() for each in line.split(";")]
    firsts = {call.partition("(")[0].rpartition(".")[2]: call for call in reversed(calls)}
    return calls if EXHAUSTIVE else list(firsts.values())


FORMS = [(family, number % 2 == 0) for number, family in enumerate(ANY_LENGTH)]
if EXHAUSTIVE:
    FORMS += [(family, not static) for family, static in FORMS]


@pytest.mark.parametrize(("family", "static"), FORMS)
def test_any_length(agree, family, static):
    agree(split(ANY_LENGTH[family]), INPUTS, static=static)


def test_sorted_copies(agree):
    expressions = """
        np.sort(h); np.argsort(h, kind="stable"); np.sort(y); y.argsort(stable=True); np.sort(b, axis=0)
        np.argsort(t, axis=1); np.sort(b, axis=None); np.sort(x[:n]); np.sort([v[0], 0]); x[np.argsort(-x)[:2]]
    """
    agree(split(expressions), INPUTS)


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_changes_in_place(load, quickly, backend):
    def changed(rows, square):
        rows.sort()
        small = square * 2
        small.T.sort()
        np.fill_diagonal(small, (7, 8))
        np.copyto(square, small, where=small > -1)
        np.copyto(square[0], 5)
        np.einsum("ii->i", square)[2] = 9

    rows = rng.integers(0, 20, (3, 50)).astype("f4")
    rows[0], rows[1, ::7] = np.arange(50), np.nan
    ours, numpys = ((rows.copy(), INPUTS["a"].copy()) for _ in range(2))
    kernel = "#[kernel(over=1)]\ndef k(a: MutArray[f32, :, :], b: MutArray[f64, 3, 3]):\n    changed(a, b)"
    load(f"#[device]\n{textwrap.dedent(inspect.getsource(changed))}\n{kernel}").k(*ours)
    changed(*numpys)
    np.testing.assert_equal(ours, numpys)


def test_faults_are_on_the_calling_line(load, quickly):
    calls = {
        "np.dot(x, x[1:])": ValueError,
        "np.cross(x, x)": ValueError,
        "np.eye(-len(x)).sum()": ValueError,
        "np.take(x, 4)": IndexError,
        "np.unravel_index(len(x), (2, 2))": ValueError,
        "np.interp(0, x, x[1:])": ValueError,
        "np.average(x, weights=x * 0)": ZeroDivisionError,
    }
    branches = "".join(f"\n    if case == {n}: print(np.sum({call}))" for n, call in enumerate(calls))
    kernel = load(f"#[kernel(over=1)]\ndef k(x: Array[f64], case: int):{branches}").k
    for n, error in enumerate(calls.values()):
        with pytest.raises(error, match=f"line {n + 4},"):
            kernel(np.ones(4), n)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.sort(x)", r"(?s)a sorted copy needs memory.*`\.sort\(\)`"),
        ("np.einsum('ij->i', x)", "do not fit operands"),
        ("np.roll(x, 1, axis=1)", "axis 1 is out of bounds"),
        ("np.copyto(np.zeros(3, i32), x)", "cannot cast `float64` to `int32`"),
        ("np.linalg.eig(x[:, None])", r"(?s)`np.linalg.eig` only on values that are known.*np.linalg.eigh"),
        ("np.fft.fft(x)", r"(?s)`np.fft.fft` only on values that are known.*docs/numpy.md"),
    ],
)
def test_a_mistake_is_reported_once_on_the_calling_line(load, call, message):
    with pytest.raises(km.CompileError, match=message) as caught:
        load(f"#[kernel(over=1)]\ndef k(x: Array[f64]):\n    r = {call}")
    assert [each.span.text.strip() for each in caught.value.diagnostics] == [f"r = {call}"]
