"""The distributions, by their statistics, against SciPy's."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import stats

import kernelmacro as km

pytestmark = pytest.mark.filterwarnings("error")
UNLIKELY = 1e-4
CALLS = {
    "normal": "rng.normal(3, a)",
    "normal32": "rng.standard_normal(dtype=f32)",
    "exponential": "rng.exponential(a)",
    "exponential32": "rng.standard_exponential(dtype=f32)",
    "gamma": "rng.gamma(a, 2)",
    "gamma32": "rng.standard_gamma(f32(a), dtype=f32)",
    "poisson": "rng.poisson(a)",
}
TEXT = """
import kernelmacro as km
from kernelmacro import MutArray, f32, f64

#[kernel(over=N)]
def fill[N, M](which: int, a: float, out: MutArray[f64, N, M]):
    i = km.index()
    rng = km.random.Generator(7, i)
    for j in range(M):
"""


@cache
def kernel():
    cases = (f"        if which == {n}:\n            out[i, j] = {call}\n" for n, call in enumerate(CALLS.values()))
    return km.load_source(TEXT + "".join(cases), "random_distributions").fill


def drawn(name, parameter, shape=(20_000, 10)):
    kernel()(list(CALLS).index(name), parameter, out := np.empty(shape))
    return out


@pytest.mark.parametrize(
    ("name", "parameter", "expected"),
    [
        ("normal", 2, stats.norm(3, 2)),
        ("normal32", 0, stats.norm()),
        ("exponential", 5, stats.expon(0, 5)),
        ("exponential32", 0, stats.expon()),
        *(("gamma", shape, stats.gamma(shape, 0, 2)) for shape in (0.05, 0.9, 1, 2.5, 300)),
        ("gamma", 1e18, stats.norm(2e18, 2e9)),
        *(("gamma32", shape, stats.gamma(shape)) for shape in (0.25, 1, 7)),
        ("gamma32", 1e8, stats.norm(1e8, 1e4)),
        ("poisson", 1e17, stats.norm(1e17, math.sqrt(1e17))),
    ],
)
def test_the_shape_the_tails_and_independence(name, parameter, expected):
    out = drawn(name, parameter)
    edges = expected.ppf([1e-4, 1e-3, *np.arange(1, 50) / 50, 1 - 1e-3, 1 - 1e-4])
    counts = np.bincount(np.searchsorted(edges, out.ravel()), minlength=len(edges) + 1)
    assert stats.chisquare(counts, out.size * np.diff([0, *expected.cdf(edges), 1])).pvalue > UNLIKELY
    # Each draw against the next in its stream, which may be its twin, and against that of the next stream.
    deciles = np.searchsorted(expected.ppf(np.arange(1, 10) / 10), out)
    for first, second in [(deciles[:, ::2], deciles[:, 1::2]), (deciles[::2], deciles[1::2])]:
        assert stats.chisquare(np.bincount((10 * first + second).ravel(), minlength=100)).pvalue > UNLIKELY


@pytest.mark.parametrize("mean", [0.01, 1, 9.99, 10, 23.5, 1000])
def test_poisson_counts(mean):
    out, expected = drawn("poisson", mean).ravel(), stats.poisson(mean)
    values = np.arange(expected.ppf(1e-4), expected.ppf(1 - 1e-4))
    counts = np.bincount(np.searchsorted(values, out), minlength=len(values) + 1)
    assert stats.chisquare(counts, out.size * np.diff([0, *expected.cdf(values), 1])).pvalue > UNLIKELY


def test_a_pair_of_normal_numbers_is_box_and_mullers_to_full_precision():
    pairs = drawn("normal", 1, (1, 2000)).reshape(-1, 2) - 3
    first, second = np.random.Philox(key=7).random_raw(2000).reshape(-1, 2).T
    radius = np.sqrt(-2 * np.log1p(-((first >> 11) * 2.0**-53))) * np.where(second & 1, -1, 1)
    angle = (second.astype("i8") >> 11) * 2.0**-53 * np.pi
    np.testing.assert_allclose(pairs.T, [radius * np.cos(angle), radius * np.sin(angle)], rtol=0, atol=4e-15)


@pytest.mark.parametrize(
    ("name", "parameter", "expected"),
    [
        *[("normal", 0, 3), ("normal", math.nan, math.nan), ("exponential", 0, 0), ("poisson", 0, 0)],
        *(("gamma32", shape, shape) for shape in (0, math.inf, math.nan)),
    ],
)
def test_parameters_at_the_edge(name, parameter, expected):
    np.testing.assert_array_equal(drawn(name, parameter, (2, 3)), expected)


@pytest.mark.parametrize("backend", ["cpu", "cuda", "python", "sanitize"], indirect=True)
def test_each_back_end_draws_what_the_host_does(backend):
    for name, parameter in [*((name, 0.75) for name in CALLS), ("gamma", 4), ("poisson", 30)]:
        rngs = [km.random.Generator(7, stream) for stream in range(2)]
        names = {"a": parameter, "f32": np.float32}
        expected = [[eval(CALLS[name], names, {"rng": rng}) for _ in range(5)] for rng in rngs]
        np.testing.assert_allclose(drawn(name, parameter, (2, 5)), expected, rtol=1e-5 if "32" in name else 1e-12)


def test_arrays_on_the_host_hold_the_next_draws():
    rng, one_by_one = km.random.Generator(3), km.random.Generator(3)
    assert rng.normal([0, 10], 2, (3, 2)).tolist() == [[one_by_one.normal(m, 2) for m in (0, 10)] for _ in range(3)]
    assert rng.poisson([1, 50]).tolist() == [one_by_one.poisson(mean) for mean in (1, 50)]
    assert rng.gamma(2, [1, 3]).tolist() == [one_by_one.gamma(2, scale) for scale in (1, 3)]
    assert rng.random() == one_by_one.random()
    assert rng.standard_gamma(2, 3, "f4").dtype == np.float32
    with pytest.raises(ValueError, match="broadcast"):
        rng.normal(np.zeros(2), 1, 3)
