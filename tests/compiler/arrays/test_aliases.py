"""Arrays that are changed, viewed and carried through control flow behave as the same text does in NumPy."""

import re
import textwrap

import numpy as np
import pytest

import kernelmacro as km

HELPERS = """
def scale(v, by):
    v *= by
    return v[::-1]
"""
# Each changes the matrix `m`, of 4 rows and 3 columns. The integer `n` is 2.
HELD = {
    "a view follows its array": "a = m * 2\nrow = a[n]\na[n, 1] = 9\nrow += 1\nm[:] = a + row",
    "an alias in a loop": "a = np.zeros(3)\nb = a\nfor r in m:\n    b += r\n    m[0, 0] = a[1]\nm[1] = a",
    "a new array is no alias": "a = np.ones(3)\nb = a\nfor _ in range(n):\n    b = b + 1\nm[0], m[1] = a, b",
    "a view that becomes an array": "p = m[0]\nfor _ in range(n):\n    p = p * 0.5 + m[1]\nm[2] = p",
    "a sum that starts as a number": "total = 0\nfor j in range(n):\n    total += m[j]\nm[3] = total",
    "a function changes its argument": "a = m[:2] + 1\nback = scale(a[1], 3)\nback[0] = 0\nm[:2] = a",
    "a transpose in place": "a = m[:3].copy()\na += a.T\na[[0, n]] = a[[n, 0]]\nm[1:] = a",
    "rows in turn": "a = m + 0\nfor row in a:\n    row -= a[0, 0]\n    a[3] *= 2\nm[:] = a",
    "constants change": "v = np.array([1.0, 2, 3])\nv[n] = m[0, 0]\ne = np.eye(3)\ne[0] += v\nm[:3] = e",
    "a choice of arrays": "a, b = m[0] + 1, m[1].copy()\nm[2] = (a, b)[n - 1] + (a if n > 5 else m[3])",
    "an early exit": "v = m[0] * 1\nfor j in range(3):\n    if j == n:\n        break\n    v[j] = -v[j]\nm[1] = v",
    "clipped slices": "d = m[n : n + 3] * 2\nm[0, 0], m[0, 1] = len(d), d.sum()",
    "a vector mixes": "w = km.Vector(1.0, 2.0, 3.0)\nm[0] = w * m[1] + w @ m[2]",
    "a contiguous copy": "a = m * 2\nb = np.ascontiguousarray(a.T)\nb[0, 1] = 9\nm[:] = a + b.T",
    "a raveled column": "a = m * 2\nb = a[:, 0].ravel()\nb[1] = 9\na.ravel()[2] = b[1]\nm[:] = a",
    "views that look like copies": "a = m[0] * 2\nb, one = a.conj(), a[1, ...]\nb[1] = 7\nm[1, 0] = one\nm[2] = a",
    "a reversal": "m[0] = m[0, ::-1]",
}
ANY_SHAPE = {
    "shifts": "m[1:] = m[:-1] + 1\nm[:, :-1] -= m[:, 1:]",
    "a row from other rows": "m[0] = m[1] * 2 - m[n]\nm[1] /= m[1].sum()",
    "a column from the others": "m[:, 0] = m[:, 1:] @ np.ones(2)",
    "masks": "m[m < 0] = 0\nm[m > 1] *= -2",
    "a scatter": "m[np.array([0, n, 0]), 1] = np.array([7, 8, 9])\nnp.add.at(m, ([1, 1, 3], [0, 0, n]), 2.5)",
    "an expression in a name": "e = np.exp(m[0] - m[0].max())\ne /= e.sum()\nm[1] = e",
    "a length of one stretches": "m[0] = m[1, : n - 1] + m[2]",
    "columns less their means": "m -= m.mean(axis=0)\nm[1:] -= m[n]",
    "rows over their norms": "m /= np.linalg.norm(m, axis=1)[:, None]\nm[m[:, 0] < 0] *= 2",
    "an elimination": "m[1:] -= np.outer(m[1:, 0] / m[0, 1], m[0])",
    "an exchange of rows": "m[[0, n]] = m[[n, 0]]",
    "running totals": "x = m[1]\nx[:] = np.cumsum(x) - x",
    "a mask on both sides": "x, y = m[:, 0], m[:, 1]\nx[x < 0] = y[x < 0] - x[x < 0]",
    "a raveled view is read": "m00 = m.T.ravel()[5] + np.flatnonzero(m.T > 0).sum()\nm[0, 0] = m00",
    "out": "np.multiply(m[1], 2, out=m[0])",
    "slice objects": "inner = slice(1, -1)\nm[inner, slice(n)] = inner.start",
}


@pytest.mark.parametrize("cases, shape", [(HELD | ANY_SHAPE, "4, 3"), (ANY_SHAPE, ":, :")], ids=["held", "any"])
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_as_in_numpy(load, backend, cases, shape):
    functions = [f"def case{k}(m, n):\n{textwrap.indent(text, '    ')}\n" for k, text in enumerate(cases.values())]
    calls = "".join(f"    case{k}(ms[{k}], n)\n" for k in range(len(cases)))
    devices = "".join(f"#[device]\n{function.lstrip()}" for function in (HELPERS, *functions))
    module = load(f"{devices}#[kernel(over=1)]\ndef k(ms: MutArray[f64, :, {shape}], n: int):\n{calls}")
    got = np.random.default_rng(1).normal(size=(len(cases), 4, 3))
    expected, names = got.copy(), {"np": np, "km": km}
    exec(HELPERS + "".join(functions), names)
    module.k(got, 2)
    for k, name in enumerate(cases):
        names[f"case{k}"](expected[k], 2)
        np.testing.assert_allclose(got[k], expected[k], rtol=1e-12, err_msg=name)


def test_faults_name_the_line_of_the_expression(load):
    k = load("""
        #[kernel(over=1)]
        def k(case: int, x: MutArray[i64], y: Array[i64]):
            quotients = 6 // y
            if case == 0: x[:] = quotients
            if case == 1: x[:] = x + y[1:]
            if case == 2: x[:] = x[::-1]
            if case == 3: x[0] = y[y - 1].sum()
            if case == 4: x[0] = y[9:].max()
            if case == 5: x[0] = (y[1:4] * np.arange(3)).sum()
    """).k
    errors = [ZeroDivisionError, ValueError, ValueError, IndexError, ValueError, ValueError]
    for case, (error, line) in enumerate(zip(errors, [4, 6, 7, 8, 9, 10], strict=True)):
        with pytest.raises(error, match=f"line {line},"):
            k(case, np.arange(3), np.arange(3))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_no_update_of_a_row_is_lost(load, backend):
    k = load("""
        #[kernel(over=N)]
        def k[N](to: Array[i32, N], f: MutArray[f64, 2, 3], g: MutArray[f64, :, :]):
            j = to[km.index()]
            f[j] += np.arange(3.0)
            g[to[km.index()], 1:] = g[to[km.index()], 1:] + f.shape
    """).k
    k(np.arange(20_000, dtype="i4") % 2, f := np.zeros((2, 3)), g := np.zeros((2, 3)))
    assert f.tolist() == [[0, 10_000, 20_000]] * 2 and g.tolist() == [[0, 20_000, 30_000]] * 2


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_long_sum_keeps_its_digits(load, backend):
    k = load("#[kernel(over=1)]\ndef k(x: Array[f32], out: MutArray[f32, 1]):\n    out[0] = x.sum()\n").k
    k(x := np.full(3_000_001, 0.1, "f4"), out := np.zeros(1, "f4"))
    assert out[0] == pytest.approx(x.sum(dtype="f8"), rel=5e-6)


@pytest.mark.parametrize("options", ["", ", unchecked"])
def test_add_at_is_always_atomic(load, toolkit, options):
    text = "def k[N](to: Array[i32, N, 4], counts: MutArray[f64, 2]):\n    np.add.at(counts, to[km.index()], 1)\n"
    k = load(f"#[kernel(over=N{options})]\n{text}").k
    k(np.arange(800_000, dtype="i4").reshape(-1, 4) % 2, counts := np.zeros(2))
    assert counts.tolist() == [400_000] * 2 and re.search(r"\b(atom|red)\.", k.ptx("sm_90"))


@pytest.mark.parametrize(
    "body, error",
    [
        ("r = turned(m[0]); r[0] = 5; m[1] = r", "a view of `v` on only some paths"),
        ("r = turned(m[0]); m[0, 0] = 5; m[1] = r", "an alias may have changed `r`"),
        ("a = m * 2; r = a[:, :n].reshape(-1); r[0] = 5; m[:] = a", "an alias may have changed `a`"),
        ("a = m[0] * 1j; r = a.real; a[0] = 5; m[1] = r", "an alias may have changed `r`"),
        ("e = x * 2; r = e.reshape(-1); r += 1; x[:] = e", "`r` belongs to an array"),
    ],
)
def test_a_copy_that_numpy_may_not_make_cannot_show(load, body, error):
    with pytest.raises(km.CompileError, match=re.escape(error)):
        load(f"""
            #[device]
            def turned(v):
                return v if v[0] > 0 else -v

            #[kernel(over=1)]
            def k(m: MutArray[f64, 3, 3], x: MutArray[f64, :, :], n: int):
                {body}
        """)


def test_views_that_no_order_or_stride_serves_raise(load):
    k = load("""
        #[kernel(over=1)]
        def k(case: int, a: MutArray[f64, :, :], b: MutArray[f64, :, :, :]):
            if case == 0: a -= a.mean(axis=1)
            if case == 1: a[[0, 1]] = a[:, [0, 1]].T
            if case == 2: a[:, 0].ravel()[1] = 5
            if case == 3: b[:, :, :3].reshape(-1)[3] = 5
    """).k
    for case, message in enumerate(["overlap", "overlap", "not contiguous", "not contiguous"]):
        with pytest.raises(ValueError, match=message):
            k(case, np.ones((3, 3)), np.ones((2, 1, 4)))
            km.synchronize()
