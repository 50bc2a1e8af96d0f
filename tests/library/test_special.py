"""`scipy.special` in kernels, against SciPy itself. The errors are those that docs/special.md states."""

import math
import os

import mpmath
import numpy as np
import pytest
from scipy import special

import kernelmacro as km
from kernelmacro.model.library import TABLE

# In units of the type's epsilon, relative to `scale`.
ERRORS = {"erf": 3, "erfc": 6, "erfcx": 8, "erfinv": 4, "erfcinv": 4, "ndtr": 8, "ndtri": 4, "gamma": 12, "gammaln": 8}
ERRORS |= {"expit": 3, "logit": 3, "j0": 16, "j1": 16, "y0": 16, "y1": 16, "i0": 10, "i1": 10}
COUNT = 3000 if os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE") else 60
KERNELS = f"""
from scipy import special
#[kernel(over=N)]
def unary[N](x: Array[f64, N], double: MutArray[f64, N, :], single: MutArray[f64, N, :]):
    i = km.index()
    #[unroll]
    for k, f in enumerate(({", ".join(f"special.{name}" for name in ERRORS)})):
        double[i, k], single[i, k] = f(x[i]), f(f32(x[i]))
#[kernel(over=N)]
def binary[N](a: Array[f64, N], x: Array[f64, N], y: MutArray[f64, 4, N]):
    i = km.index()
    y[0, i], y[1, i] = special.jv(a[i], x[i]), special.jv(f32(a[i]), f32(x[i]))
    y[2, i], y[3, i] = special.xlogy(a[i], x[i]), special.xlogy(f32(a[i]), f32(x[i]))
"""
EDGES = [math.nan, *(sign * size for size in (0.0, 0.5, 1, 2, 3, 100, 712, 1e30, 1e300, math.inf) for sign in (1, -1))]
# Where SciPy's own error is larger than ours.
EXACT = {
    "erfc": lambda x: mpmath.erfc(min(max(x, -30), 30)),
    "erfcx": lambda x: mpmath.exp(mpmath.mpf(x) ** 2) * mpmath.erfc(x) if abs(x) < 30 else special.erfcx(x),
    "ndtr": lambda x: mpmath.ncdf(min(max(x, -40), 40)),
    **{"j0": mpmath.j0, "j1": mpmath.j1, "y0": lambda x: mpmath.bessely(0, x), "y1": lambda x: mpmath.bessely(1, x)},
}


@pytest.fixture(scope="module")
def kernels():
    header = "import kernelmacro as km\nfrom kernelmacro import Array, MutArray, f32, f64\n"
    return km.load_source(header + KERNELS, "special_kernels")


def sample(count):
    random = np.random.default_rng(0)
    sizes = [*(random.uniform(0, high, count) for high in (1, 2, 12, 40, 200)), 1 - 2 ** random.uniform(-53, 0, count)]
    sizes += [2 ** random.uniform(low, high, count) for low, high in ((-1020, 0), (-125, 0), (0, 60))]
    return np.concatenate([EDGES, *sizes, *(-part[::3] for part in sizes)])


def scale(name, x, expected):
    """A function that has zeros is as exact as its size around them allows."""
    if name[0] in "jy":
        return np.maximum(abs(expected), np.where(abs(x) < 0.5, 0, 0.8 / np.sqrt(np.maximum(abs(x), 1))))
    return np.maximum(abs(expected), 1) if name == "gammaln" else abs(expected)


def errors(name, x, result, real):
    """Against SciPy in double precision, or against mpmath where that differs from us."""

    def against(expected):
        rounded, limits = real(expected), np.finfo(real)
        error = np.maximum(abs(result - expected) - limits.tiny, 0) / scale(name, x, expected) / limits.eps
        is_same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
        return np.where(is_same | (abs(result - expected) <= limits.tiny), 0, np.nan_to_num(error, nan=math.inf))

    expected = getattr(special, name)(x)
    if name in EXACT:
        doubted = (against(expected) > ERRORS[name]) & np.isfinite(expected)
        with mpmath.workprec(70):
            expected[doubted] = [float(EXACT[name](each)) for each in x[doubted].tolist()]
    return against(expected)


def test_every_entry_is_tested():
    assert {name for name in TABLE if name.startswith("scipy.") and TABLE[name].elementwise} == {
        f"scipy.special.{n}" for n in (*ERRORS, "jv", "xlogy")
    }


@np.errstate(all="ignore")
def test_the_error_and_the_edges(kernels, backend):
    x = sample(3 if backend == "python" else COUNT)
    kernels.unary(x, *(results := np.empty((2, len(x), len(ERRORS)))))
    too_large = {}
    for real, of_type in zip((np.float64, np.float32), results, strict=True):
        for (name, most), result in zip(ERRORS.items(), of_type.T, strict=True):
            if (error := errors(name, np.float64(real(x)), result, real)).max() > most:
                too_large[name, real] = error.max(), x[error.argmax()]
            expected = getattr(special, name)(real(EDGES))
            assert (np.signbit(result[: len(EDGES)]) == np.signbit(expected))[expected == 0].all(), name
    assert not too_large


@np.errstate(all="ignore")
def test_jv_and_xlogy(kernels, backend):
    orders = [0, 1, -1, 2, -3, math.nan] + ([] if backend == "python" else [7, 30, -101, 500])
    points = [x for x in sample(1 if backend == "python" else 8) if not 1e4 < abs(x) < math.inf] + [29.9, 30, 499, 501]
    v, x = (np.float64(np.float32(each.ravel())) for each in np.meshgrid(orders, points))
    kernels.binary(v, x, y := np.empty((4, len(x))))
    expected = special.jv(v, x)
    size = np.where(abs(x) > abs(v), np.maximum(abs(expected), 0.8 / np.sqrt(np.maximum(abs(x), 1))), abs(expected))
    np.testing.assert_array_equal(np.isnan(y[0]), np.isnan(expected))
    assert not (abs(y[0] - expected) > 1e-11 * size + 1e-290).any()  # SciPy is the less exact of the two
    np.testing.assert_array_equal(y[1], np.float32(y[0]))
    np.testing.assert_allclose(y[2], special.xlogy(v, x), rtol=5e-16)
    np.testing.assert_allclose(y[3], special.xlogy(v, x), rtol=3e-7)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_jv_of_high_order(kernels, backend):
    v, x = np.array([[5, 40, 40, 300, 300, 1000, 1000, 1000], [1e15, 1e-3, 39.5, 100, 2000, 990, 1000, 1010]])
    kernels.binary(v, x, y := np.empty((4, len(x))))
    expected = [float(mpmath.besselj(*pair, maxprec=10**4)) for pair in zip(v.tolist(), x.tolist(), strict=True)]
    np.testing.assert_allclose(y[0], expected, rtol=1e-13)
    kernels.binary(np.array([1e9]), np.array([1e8]), y := np.empty((4, 1)))
    assert y[0] == 0


@pytest.mark.parametrize(("order", "problem"), [(0.5, "an integer, but it is 0.5"), (1e9, "at most 1000000")])
def test_an_order_that_jv_cannot_take_is_blamed_on_the_caller(kernels, backend, order, problem):
    with pytest.raises(ValueError, match=rf"(?s)(?=.*must be {problem}).*special\.jv\(a\[i\], x\[i\]\)"):
        kernels.binary(np.array([order]), np.array([2e9]), np.empty((4, 1)))
        km.synchronize()


def test_the_result_types_are_scipys(load):
    values = {f"{name}(1)": getattr(km, name)(1) for name in ("i8", "u16", "i32", "u64", "f16", "bf16", "f32", "f64")}
    values |= {"1": 1, "1.0": 1.0, "True": True}
    calls = [(name, [text]) for name in ("erf", "erfinv") for text in values]
    calls += [(name, [text]) for name in ERRORS for text in ("f16(1)", "f32(1)")]
    pairs = ["1", "f32(1)"], ["1.0", "f32(1)"], ["i32(1)", "f32(1)"], ["f32(1)"] * 2, ["1", "1.0"], ["1", "f16(1)"]
    calls += [(name, pair) for name in ("jv", "xlogy") for pair in pairs]
    lines = []
    for name, texts in calls:
        bits = 8 * getattr(special, name)(*map(values.get, texts)).itemsize
        lines.append(f"    km.static_assert(type(special.{name}({', '.join(texts)})) is f{bits})")
    head = "from scipy import special\nfrom kernelmacro import bf16\n#[kernel(over=1)]\ndef k(x: MutArray[f64]):\n"
    with km.backend("python"):
        load(head + "\n".join([*lines, "    x[0] = 1"])).k(x := np.zeros(1))
    assert x[0] == 1


def test_only_jv_needs_double_precision_for_an_f32(load):
    text = "from scipy import special\n#[kernel(over=1)]\n#[deny(double_precision_use)]\n"
    text += "def k(x: MutArray[f32]):\n    x[0] = "
    load(text + " + ".join(f"special.{name}(x[0])" for name in ("ndtr", "ndtri", "erfcx", "y1", "i0", "logit")))
    with pytest.raises(km.CompileError, match="double precision") as caught:
        load(text + "special.jv(2, x[0])")
    assert len(caught.value.diagnostics) == 1
