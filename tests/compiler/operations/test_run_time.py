"""Compiled code gives the values and the faults that folding does, which test_folding.py compares with NumPy's.

KERNELMACRO_TEST_EXHAUSTIVE=1 runs every case of the catalogue at every sample.
"""

import numpy as np
import pytest
from compiler.operations.catalogue import TYPES, edges, fold
from compiler.operations.sweep import by_family, literal, sweeps

from kernelmacro import bf16, f16

compiled = pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)


@compiled
def test_every_operation_at_the_edges(backend):
    assert [wrong for sweep in sweeps(by_family) for wrong in sweep.disagreements()] == []
    errors = {case.error for sweep in sweeps(by_family) for case in sweep.faulting}
    assert errors >= {"ZeroDivisionError", "ValueError"}


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_every_operation_on_literals(backend):
    assert [wrong for sweep in sweeps(by_family) for wrong in sweep.disagreements(constants=True)] == []


@compiled
def test_literals_keep_their_bits(backend, load):
    values = {scalar: edges(scalar)[:: 11 if scalar.kind == "c" else 1] for scalar in TYPES if not scalar.weak}
    parameters = ", ".join(f"{t}s: MutArray[{t}, {len(items)}]" for t, items in values.items())
    stores = "".join(f"    {t}s[{n}] = {literal(v, t)}\n" for t, items in values.items() for n, v in enumerate(items))
    imports = "from math import inf, nan\nfrom kernelmacro import bf16, f8e4m3, f8e5m2"
    module = load(f"{imports}\n#[kernel(over=1)]\ndef k({parameters}):\n{stores}")
    results = [np.zeros(len(items), scalar.dtype) for scalar, items in values.items()]
    module.k(*results)
    assert [result.tobytes() for result in results] == [np.array(items).tobytes() for items in values.values()]


@compiled
def test_every_16_bit_float(backend, load):
    """Each bit pattern meets a random one, and the doubles just beside each tie are rounded once."""
    module = load("""
        from kernelmacro import bf16
        #[device]
        def compute(i, x, y, near, out):
            a, b = x[i], y[i]
            out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = a + b, a - b, a * b, a / b, math.sqrt(a)
            out[5, i], out[6, i], out[7, i] = near[i], f32(near[i]), km.fma(a, 1.5, b)

        #[kernel(over=N)]
        def k[N](x: Array[f16, 2, N], u: Array[bf16, 2, N], near: Array[f64, 2, N],
                 p: MutArray[f16, 8, N], q: MutArray[bf16, 8, N]):
            compute(km.index(), x[0], x[1], near[0], p)
            compute(km.index(), u[0], u[1], near[1], q)
    """)
    generator, bits = np.random.default_rng(0), np.arange(1 << 16, dtype="u2")
    operands = [np.array([bits, generator.permutation(bits)]).view(half) for half in (f16, bf16)]
    results = [np.empty((8, len(bits)), half) for half in (f16, bf16)]
    with np.errstate(all="ignore"):
        ties = np.array([(x[0].astype("f8") + np.roll(x[0], 1).astype("f8")) / 2 for x in operands])
        near = ties * generator.choice([1 - 2.0**-40, 1, 1 + 2.0**-40], ties.shape)
        module.k(*operands, near, *results)
        for (a, b), wide, got in zip(operands, near, results, strict=True):
            expected = [a + b, a - b, a * b, a / b, np.sqrt(a), wide.astype(a.dtype), wide.astype("f4").astype(a.dtype)]
            assert_same(got[:7], np.array(expected))
            fused = [fold("km.fma(a, 1.5, b)", p, q)[0] for p, q in zip(a[::61], b[::61], strict=True)]
            assert_same(got[7, ::61], np.array(fused))


def assert_same(got, expected):
    """Bit for bit, but any NaN equals any other."""
    bits = f"u{got.itemsize}"
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(*(np.where(x != x, 1, x.view(bits)) for x in (got, expected)))


@compiled
def test_divisions_of_random_numbers(backend, load):
    module = load("""
        #[kernel(over=N)]
        def k[N](n: Array[i64, 2, N], x: Array[f32, N], whole: MutArray[i64, 6, N], real: MutArray[f64, 5, N]):
            i = km.index()
            a, b, v = n[0, i], n[1, i], x[i]
            whole[0, i], whole[1, i], whole[2, i], whole[3, i] = a // b, a % b, a // 1000, a % 1000
            whole[4, i], whole[5, i] = divmod(i32(a), i32(b) | 1)
            real[0, i], real[1, i], real[2, i], real[3, i], real[4, i] = int(a) / int(b), v % 1, v // 1, v % 64, v // 64
    """)
    generator, count = np.random.default_rng(0), 20_000
    n = generator.integers(-(2**63), 2**63, (2, count)) >> generator.integers(0, 63, (2, count))
    n[n == 0] = 1
    x = generator.integers(0, 2**32, count, "u4").view("f4")
    whole, real = np.empty((6, count), "i8"), np.empty((5, count))
    module.k(n, x, whole, real)
    a, b = n
    with np.errstate(all="ignore"):
        assert_same(whole, np.array([a // b, a % b, a // 1000, a % 1000, *divmod(a.astype("i4"), b.astype("i4") | 1)]))
        assert_same(real, np.array([[p / q for p, q in n.T.tolist()], x % 1, x // 1, x % 64, x // 64]))


@compiled
def test_strict_math_matches_numpy_where_sums_alternate_with_differences(backend, load):
    module = load("""
        #[kernel(over=N, strict_math)]
        def k[N](x: Array[f64, N, 2], y: Array[f64, N, 2], out: MutArray[f64, N, 2]):
            i = km.index()
            a, b, c, d = x[i, 0], x[i, 1], y[i, 0], y[i, 1]
            out[i, 0], out[i, 1] = a * c - b * d, a * d + b * c
    """)
    x, y, out = np.random.default_rng(0).random((3, 1001, 2))
    module.k(x, y, out)
    (a, b), (c, d) = x.T, y.T
    assert_same(out, np.stack([a * c - b * d, a * d + b * c], axis=1))


@compiled
def test_exact_functions_see_the_rounded_product(backend, load):
    module = load("""
        #[kernel(over=N)]
        def k[N](x: Array[f32, 2, N], out: MutArray[f32, 5, N]):
            i = km.index()
            v = x[0, i] * x[1, i]
            out[0, i], out[1, i] = np.spacing(v), math.modf(v)[0]
            out[2, i], out[3, i], out[4, i] = v % 1, v // 0.3, v % 0.3
    """)
    x, out = np.random.default_rng(0).uniform(-50, 50, (2, 1000)).astype("f4"), np.empty((5, 1000), "f4")
    module.k(x, out)
    v = x[0] * x[1]
    assert_same(out, np.array([np.spacing(v), np.modf(v)[0], v % 1, v // 0.3, v % 0.3]))
