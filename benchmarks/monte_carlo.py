"""Monte Carlo on the `cpu` back end, checks on, beside array code that draws from NumPy's Philox."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, race

HERE = Path(__file__).parent
NUMPY = "NumPy with Philox"
DRAWS = 1 << 22
BATCH = 1 << 15  # NumPy is at its fastest on pieces that stay in the cache


def _race(title: str, ours: Callable[[], Any], batch: Callable[[Any], Any], exact: float, *, has_target: bool) -> Row:
    """Each contender gives samples of an estimate of `exact`."""

    def with_numpy() -> Any:
        rng = np.random.Generator(np.random.Philox(key=1))
        return np.array([batch(rng) for _ in range(DRAWS // BATCH)])

    def check(name: str, samples: Any) -> None:
        if not abs(samples.mean() - exact) < 5 * samples.std() / math.sqrt(len(samples)) < 0.03 * exact:
            raise AssertionError(f"{title}: {name} gave {samples.mean()}, and not {exact}")

    with km.backend("cpu"):
        targets = {NUMPY: 0.5} if has_target else {}
        return race(f"cpu {title}", {OURS: ours, NUMPY: with_numpy}, check, targets=targets, seconds=3)


def _threads(kernel: Any, each: int, threads: int) -> Callable[[], Any]:
    out = np.empty(threads)
    return lambda: kernel(1, each, out) or out


def _asian_option() -> Row:
    example = km.load(HERE.parent / "examples/monte_carlo.kpy")
    option = example.Option()
    step, discount = option.years / option.dates, math.exp(-option.rate * option.years)
    drift, spread = (option.rate - option.volatility**2 / 2) * step, option.volatility * math.sqrt(step)
    payoffs = np.empty((2, DRAWS // option.dates))

    def batch(rng: Any) -> float:
        growth = rng.normal(drift, spread, (BATCH // option.dates, option.dates)).cumsum(1)
        averages = option.spot * np.array([np.exp(growth).mean(1), np.exp(growth.mean(1))])
        return float(discount * np.maximum(averages - option.strike, 0).mean(1)[1])

    def ours() -> Any:
        example.simulate(option, 1, *payoffs)
        return payoffs[1]

    exact = example.exact_geometric_price(option)
    return _race("Asian option, 2^16 paths of 64 steps", ours, batch, exact, has_target=True)


def estimates() -> Iterator[Row]:
    kernels = km.load(HERE / "kernels/sampling.kpy")
    yield _asian_option()

    def inside(rng: Any) -> float:
        return np.count_nonzero(rng.random(BATCH // 2) ** 2 + rng.random(BATCH // 2) ** 2 < 1) / (BATCH // 2)

    ours = _threads(kernels.quarter_circle, 256, DRAWS // 512)
    yield _race("π from 2^21 points", ours, inside, math.pi / 4, has_target=True)

    def payoff(rng: Any) -> float:
        return float(np.maximum(np.exp(rng.standard_normal(BATCH)) - 1, 0).mean())

    exact = math.exp(0.5) * NormalDist().cdf(1) - 0.5
    for each in (256, 1):  # a thread that draws once wastes most of a block
        ours = _threads(kernels.lognormal_call, each, DRAWS // each)
        yield _race(f"European option, 2^22 paths, {each} a thread", ours, payoff, exact, has_target=each > 1)


BENCHMARKS = (estimates,)
