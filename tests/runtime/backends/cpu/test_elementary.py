"""The CPU's own exp, log and the like: their error, and that they vectorise without changing a bit."""

import math
import os
import platform
import re
import shutil

import mpmath
import numpy as np
import pytest

import kernelmacro as km

# The most that each may be wrong, in units in the last place, as docs/cpu.md states.
ERRORS = {"exp": 1, "log": 1, "sin": 1, "cos": 1, "tanh": 1.5, "erf": 1.5, "erfc": 4}
COUNT = 20_000 if os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE") else 150
KERNELS = f"""
#[device]
def both(f, x):
    return f(x), f(f32(x))
#[device]
def every(x):
    return {", ".join(f"*both(math.{name}, x)" for name in ERRORS)}
#[kernel(over=N)]
def in_lanes[N](x: Array[f64, N], {", ".join(f"y{k}: MutArray[f64, N]" for k in range(2 * len(ERRORS)))}):
    {", ".join(f"y{k}[km.index()]" for k in range(2 * len(ERRORS)))} = every(x[km.index()])
#[kernel(over=N)]
def one_by_one[N](x: Array[f64, N], y: MutArray[f64, N, {2 * len(ERRORS)}]):
    for k, value in enumerate(every(x[km.index()])):
        km.atomic_store(y, (km.index(), k), f64(value))
"""
pytestmark = pytest.mark.skipif(
    platform.machine() == "x86_64" and not np._core._multiarray_umath.__cpu_features__["FMA3"],
    reason="without fused multiply-add, these functions are the C library's",
)
REPORTS = {
    "g++": ("-fopt-info-vec-optimized={}", "optimized: loop vectorized"),
    "clang++": ("-foptimization-record-file={}", r"Name: +Vectorized"),
}


def arguments():
    random = np.random.default_rng(0)
    edges = [
        0,
        1,
        0.5,
        0.625,
        *2.0 ** np.array([20, 40, 70, 100]),
        1e-310,
        5e-324,
        1e-40,
        1e-45,
        1.7e308,
        3.4e38,
        math.inf,
    ]
    edges += [88.72, 88.73, 103.9, 709.78, 709.79, 745.1, 745.2, 10.05, 27.2, 3.92, 5.93, 20]
    edges += [6381956970095103 * 2.0**797, 16367173 * 2.0**72, 29 * math.pi / 2]  # the nearest to multiples of π/2
    sizes = [
        *(random.uniform(0, high, COUNT) for high in (2, 7, 30, 110, 750)),
        *(2 ** random.uniform(-limit, limit, COUNT) for limit in (127, 1023)),
        1.37 * 2.0 ** np.arange(19, 1023, 16),  # every row of the table
        random.integers(1, 2**21, COUNT) * (math.pi / 2),
    ]
    sizes = np.concatenate(sizes)
    return np.concatenate([edges, np.negative(edges), [-0.0, math.nan], sizes * random.choice([-1, 1], len(sizes))])


def exact(name, x):
    """An `mpf`, or a float where the result is not a finite number or is a zero."""
    if name == "log" and x <= 0:
        return -math.inf if x == 0 else math.nan
    if name in ("sin", "cos") and math.isinf(x):
        return math.nan
    if x == 0 or not math.isfinite(x):
        return getattr(math, name)(x)
    with mpmath.workprec(70):
        return getattr(mpmath, name)(x if name in ("log", "sin", "cos") else min(max(x, -1000), 1000))


@pytest.fixture(scope="module")
def kernels():
    header = "import math\nimport kernelmacro as km\nfrom kernelmacro import Array, MutArray, f32, f64\n"
    return km.load_source(header + KERNELS, "elementary_kernels")


@pytest.fixture(scope="module")
def one_by_one(kernels):
    """A row of results for each function and type. Atomics keep the loop from being vectorised."""
    x = arguments()
    with km.backend("cpu"):
        kernels.one_by_one(x, y := np.empty((len(x), 2 * len(ERRORS))))
    return y.T


@np.errstate(over="ignore")
def test_the_error(one_by_one):
    x, results = arguments(), iter(one_by_one)
    for name, most in ERRORS.items():
        for real in np.float64, np.float32:
            for argument, result in zip(real(x).tolist(), next(results).tolist(), strict=True):
                rounded = real(float(expected := exact(name, argument)))
                if isinstance(expected, float) or math.isinf(rounded):
                    assert repr(result) == repr(float(rounded)), (name, real, argument)
                else:
                    assert abs(result - expected) <= most * mpmath.mpf(float(np.spacing(abs(rounded)))), (
                        name,
                        real,
                        argument,
                    )


@pytest.mark.parametrize("compiler", REPORTS)
def test_they_vectorise_and_that_changes_no_bit(load, one_by_one, monkeypatch, tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    flag, success = REPORTS[compiler]
    monkeypatch.setenv("CXX", f"{compiler} {flag.format(report := tmp_path / 'report')}")
    with km.backend("cpu"):
        load(KERNELS).in_lanes(arguments(), *(together := np.empty(one_by_one.shape)))
    assert re.search(success, report.read_text())
    differs = (together.view("u8") != one_by_one.view("u8")) & ~(np.isnan(together) & np.isnan(one_by_one))
    assert not differs.any()
