"""The 8-bit floats convert and compute as ml_dtypes does."""

import numpy as np
import pytest

import kernelmacro as km

TYPES = pytest.mark.parametrize("scalar", [km.f8e4m3, km.f8e5m2])
UNARY = "negative abs sign signbit isinf isnan sqrt rint floor spacing square reciprocal degrees rad2deg exp2"
BINARY = "add subtract multiply divide floor_divide remainder less equal minimum fmax copysign nextafter"
EXPRESSIONS = [*(f"np.{name}(a)" for name in UNARY.split()), *(f"np.{name}(a, b)" for name in BINARY.split())]
EXPRESSIONS += ["a * 0.3", "a + 1000", "a < 1000", "a * i8(3)", "a * f16(1.001)", "a + km.bf16(0.1)"]


def every_value(scalar):
    return np.arange(256, dtype="u1").view(scalar)


def assert_same(got, expected, message=""):
    """The sign of a computed NaN is not promised. That of a zero is."""
    got, expected = (np.asarray(each).astype("f8") for each in (got, expected))
    np.testing.assert_array_equal(got, expected, message)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[expected == 0]), message)


def around_the_ties(scalar, wide):
    values = np.unique(every_value(scalar).astype(wide))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    values = np.array([-beyond, *values, beyond])
    ties = (values[1:] + values[:-1]) / 2
    edges = np.array([0.0, 1e-42, 1e38, np.inf, np.nan], wide)
    return np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges, -edges])


def rounded_once(doubles, scalar):
    """Some releases of ml_dtypes go by way of an `f32`, so a double that is not one is first moved off the tie."""
    singles = doubles.astype("f4")
    towards = np.where(doubles > singles, np.inf, -np.inf).astype("f4")
    return np.where((singles == doubles) | np.isnan(doubles), singles, np.nextafter(singles, towards)).astype(scalar)


@TYPES
@np.errstate(all="ignore")
def test_conversions(backend, load, scalar):
    convert = load("""
        #[kernel(over=N)]
        def convert[T: Float, N](x: Array[f32, N], y: Array[f64, N], narrow: MutArray[T, 2, N],
                                 every: Array[T, 256], wide: MutArray[f32, 256]):
            i = km.index()
            narrow[0, i], narrow[1, i] = x[i], T(y[i])
            if i < 256:
                wide[i] = every[i]
    """).convert
    x, y = around_the_ties(scalar, "f4"), around_the_ties(scalar, "f8")
    narrow, wide = np.empty((2, len(x)), scalar), np.empty(256, "f4")
    convert(x, y, narrow, every_value(scalar), wide)
    np.testing.assert_array_equal(narrow.view("u1"), [x.astype(scalar).view("u1"), rounded_once(y, scalar).view("u1")])
    assert_same(wide, every_value(scalar))


@TYPES
@np.errstate(all="ignore")
def test_arithmetic_on_every_pair(backend, load, scalar):
    stores = "\n".join(f"    out[{row}, i] = {text}" for row, text in enumerate([*EXPRESSIONS, "km.fma(a, b, a)"]))
    compute = load(
        "#[kernel(over=N)]\ndef compute[T: Float, N](x: Array[T, N], y: Array[T, N], out: MutArray[f32, :, N]):\n"
        f"    i = km.index()\n    a, b = x[i], y[i]\n{stores}"
    ).compute
    a, b = (np.ravel(each) for each in np.meshgrid(every_value(scalar), every_value(scalar)))
    a, b = (each[:: 251 if backend == "python" else 1].copy() for each in (a, b))
    out = np.empty((len(EXPRESSIONS) + 1, len(a)), "f4")
    compute(a, b, out)
    for got, text in zip(out, EXPRESSIONS, strict=False):
        expected = eval(text.replace("0.3", "scalar(0.3)"), {"np": np, "km": km, "i8": km.i8, "f16": km.f16}, locals())
        if "fmax" in text:  # NumPy leaves the order of the two zeros open
            got, expected = got + 0, expected.astype("f4") + 0
        assert_same(got, expected, text)
    assert_same(out[-1], rounded_once(a.astype("f8") * b.astype("f8") + a.astype("f8"), scalar))


def test_scalars_fields_constants_and_collectives(backend, load, capsys):
    module = load("""
        from kernelmacro import f8e4m3
        TABLE = np.array([0.5, -3], km.f8e5m2)

        #[struct]
        class Packed:
            low: f8e4m3
            high: km.f8e5m2
            scale: f32

        #[kernel(grid=1, block=2)]
        def k(x: f8e4m3, packed: Packed, out: MutArray[Packed, 2], sums: MutArray[f8e4m3, 2], wide: MutArray[f32, 1]):
            t = km.thread_idx.x
            out[t] = Packed(km.block_sum(x), packed.high * TABLE[t], packed.low)
            sums[1] += x
            if t == 0:
                best = -math.inf
                if x < 0:
                    best = x
                wide[0] = best
                print(x, km.bitcast(x, u8))
    """)
    out, sums, wide = np.zeros(2, module.Packed.dtype), km.zeros(2, km.f8e4m3), np.zeros(1, "f4")
    module.k(1.3, module.Packed(7, 2, 0), out, sums, wide)
    assert (out.tolist(), sums.numpy().tolist(), wide[0]) == ([(2.5, 1, 7), (2.5, -6, 7)], [0, 2.5], -np.inf)
    assert capsys.readouterr().out == "1.25 58\n"
    for too_large in (465, np.inf):
        with pytest.raises(km.ArgumentError, match=r"f8e4m3.*out of range"):
            module.k(too_large, module.Packed(7, 2, 0), out, sums, wide)


def test_newer_gpus_convert_in_hardware(cuda, load):
    halve = load("""
        #[kernel(over=1)]
        def halve(x: MutArray[km.f8e4m3, 1]):
            x[0] = f32(x[0]) / 2
    """).halve
    assert "e4m3x2" not in halve.ptx("sm_80")
    assert all(name in halve.ptx("sm_90") for name in ("cvt.rn.f16x2.e4m3x2", "cvt.rn.satfinite.e4m3x2.f32"))
