"""Named tuples, slices, products, closures and printed arrays give what the same text gives as plain Python."""

import pickle
import textwrap
from collections import namedtuple

import numpy as np
import pytest

import kernelmacro as km

SHARED = """
import itertools
import numpy as np
from collections import namedtuple
from typing import NamedTuple
Point = namedtuple("Point", "x y z", defaults=[7.0])
class Span(NamedTuple):
    low: float
    high: float = 2.5
CORNER = Point(1.0, 2.0)._replace(y=4.0)
INNER, LAST, EDGE = slice(1, -1), np.s_[-1, :], np.s_[..., ::2]
#[device]
def ends(row):
    return Span(row.min(), row.max())
#[device]
def twice(f, v):
    return f(f(v))
#[device]
def adder(k):
    def add(v):
        return v + k
    k = k * 2
    return add
#[device]
def both(f, g):
    return lambda v: f(g(v))
#[device]
def clipped(v):
    return v if v > 0 else -2 * v
#[device]
def on_each(f, row):
    return np.vectorize(f)(row)
CLIPPED = np.vectorize(clipped)
"""
# Each changes the matrix `m`, of 4 rows and 3 columns. The integer `n` is 2.
CASES = {
    "a constant's fields": "m[0] = CORNER\nm[1, 0] = CORNER.y * len(CORNER._fields)",
    "defaults and unpacking": "p = Point(m[0, 0], y=n)\nx, y, z = p._replace(x=p.z)\nm[1] = x, y, z + p.x",
    "a named result": "s = Span(0.0)\nfor j in range(n):\n    s = ends(m[j] + s.high)\nm[3, :2] = s.high, s.low",
    "named arrays": "p = Point._make(m[:3] * 2)\np.x[n] = isinstance(p, Point)\nm[0] = p.x + p.z",
    "constant slices": "m[INNER, 0] = m[LAST].sum()\nm[EDGE] *= 2\nm[np.s_[:n, 1]] = 5",
    "ndindex": "for i, j in np.ndindex(n + 1, n):\n    m[i, j] += m[j, i] + i",
    "a break from a product": """
        for i, j, k in itertools.product(range(4), range(n), (1, 2)):
            if j == k:
                continue
            if i == n:
                break
            m[i, j] += k
        else:
            m[3] = 0
    """,
    "counted points": "for k, p in enumerate(np.ndindex((n, 3))):\n    m[p] *= k",
    "ndenumerate": "for (i, j), v in np.ndenumerate(m[:2]):\n    m[2 + i, j] = v * j",
    "late binding": "f = lambda v: v * k\nfor k in range(n + 1):\n    m[k] = f(m[k])\nk = 0.5\nm[3] = twice(f, m[0])",
    "a binding from a branch": "k = 1.0\nf = lambda: k\nif n > 1:\n    k = m[0, 0]\nm[1, 1] = f()",
    "defaults bind early": "k = n\nf = lambda v, k=k: v + k\nk = 9\nm[0, :2] = f(1), f(1, k)",
    "a factory": "f, g = adder(n), adder(m[0, 0])\nm[1, :2] = f(1), twice(g, 1)",
    "a closure comes back": "k = 1\nh = both(lambda v: v * k, adder(n))\nk = n + 1\nm[0, 0] = h(1)",
    "two levels": "make = lambda a: lambda v: v + a + k\nk = 1\nf = make(n)\nk = m[0, 0]\nm[1, 0] = f(2)",
    "enclosing arrays change": """
        total = np.zeros(3)
        def add(j):
            total[:] += m[j]
            m[j, 0] = 0
            return j + 1
        for j in range(n):
            twice(add, j)
        m[3] = total
    """,
    "own names": "t = n\ndef f(v):\n    t = v * 2\n    return t\nm[0, :2] = f(4), t",
    "a key": "m[3, 0] = min(range(3), key=lambda j: abs(m[0, j] - n))",
    "in a generator": "m[0, 0] = sum((lambda j: j * 2)(j + 1) + twice(lambda v: v + j, 0) for j in range(n))",
    "vectorize": """
        f = np.vectorize(lambda v: v * k if v > 0 else 0.0)
        k = n
        e = f(m[0])
        k = 4
        m[1] = e + f(m[2])
        m[0] = np.vectorize(lambda j: m[0, j])(np.array([n, 0, 1]))
    """,
    "computed later": "k = 2.0\ne = on_each(lambda v: v * k, np.arange(n))\nk = 5.0\nm[0, 0] = e.sum()",
    "a vectorised constant": "m[:2] = CLIPPED(m[2:])",
    "a decorator": "@np.vectorize\ndef f(v: float) -> float:\n    return max(v, n)\nm[0] = f(m[1])",
    "printed arrays": """
        print(m[0], m[:2] > 0, (np.arange(3) * n, n), Point(n, 1), m[0, n : n + 2], m[0, :0])
        print(f"{m.astype(np.float32)!r} {np.eye(2)} {{{m[1] * 1j}}}")
    """,
}


def test_as_in_python(load, backend, capsys):
    bodies = (textwrap.indent(textwrap.dedent(text).strip(), "    ") for text in CASES.values())
    text = SHARED + "".join(f"#[device]\ndef case{k}(m, n):\n{body}\n" for k, body in enumerate(bodies))
    calls = "".join(f"    case{k}(ms[{k}], n)\n" for k in range(len(CASES)))
    module = load(f"{text}#[kernel(over=1)]\ndef run(ms: MutArray[f64, :, 4, 3], n: int):\n{calls}")
    found = np.random.default_rng(1).normal(size=(len(CASES), 4, 3))
    expected, plain = found.copy(), {}
    exec(text, plain)
    for k in range(len(CASES)):
        plain[f"case{k}"](expected[k], 2)
    printed = capsys.readouterr().out
    module.run(found, 2)
    assert capsys.readouterr().out == printed
    for name, got, wanted in zip(CASES, found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-13, err_msg=name)


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_comptime_arguments(load, backend):
    module = load("""
        from collections import namedtuple
        import numpy as np
        Scale = namedtuple("Scale", "by plus")
        #[kernel(over=1)]
        def k(x: MutArray[f64, :, :], where: Comptime = np.s_[..., 0], s: Comptime[Scale] = Scale(2, 1)):
            x[where] = x[where] * s.by + s.plus
    """)
    x, expected = np.ones((3, 4)), np.ones((3, 4))
    module.k(x)
    expected[..., 0] = 3
    other = namedtuple("Scale", "plus by")
    for where, scale in (slice(1, None), other(2, 1)), (slice(2, None), other(2, 1)), (np.s_[-1, ::2], other(0, 5)):
        module.k(x, where, scale)
        expected[where] = expected[where] * scale.by + scale.plus
    pickle.loads(pickle.dumps(module.k.link(where=np.s_[:1], s=other(1, 0))))(x)
    expected[:1] = 1
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("backend", ["cuda", "python"], indirect=True)
def test_closures_in_collectives(load, backend):
    module = load("""
        #[struct]
        class Count:
            n: int
        #[kernel(grid=1, block=64)]
        def k(x: Array[i64], out: MutArray[i64, 3, 64], modulus: int):
            t, count = km.thread_idx.x, Count(0)
            def bump():
                count.n += 1
            times = lambda a, b: a * b % modulus
            out[0, t] = km.block_reduce(times, x[t])
            out[1, t] = km.warp_scan(x[t], f=times)
            bump(), bump()
            out[2, t] = count.n
    """)
    x, out = np.arange(1, 65), np.zeros((3, 64), np.int64)
    module.k(x, out, 101)
    exact = x.astype(object)
    assert out.tolist() == [
        [exact.prod() % 101] * 64,
        (exact.reshape(2, 32).cumprod(1).ravel() % 101).tolist(),
        [2] * 64,
    ]


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_a_fault_is_on_the_nested_line(load, backend):
    module = load("""
        #[kernel(over=1)]
        def k(x: MutArray[f64], n: int):
            at = lambda j: x[j]
            x[0] = at(n)
    """)
    with pytest.raises(IndexError, match="at = lambda"):
        module.k(np.zeros(2), 2)
        km.synchronize()
