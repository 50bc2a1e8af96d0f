"""`exp`, `log` and the other functions that run in SIMD lanes on `cpu`, beside Numba's `prange`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, alternate, installed, settled

KERNELS = Path(__file__).with_name("kernels") / "functions.kpy"
COUNT = 1 << 20


def _compared(
    title: str, launches: dict[str, Callable[[], object]], result: Any, expected: Any, **targets: float
) -> Row:
    tolerance = 1000 * np.finfo(result.dtype).eps
    with km.backend("cpu"):
        for name, launch in launches.items():
            result[...] = 0
            launch()
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, err_msg=name)
        measures = {name: partial(settled, launch) for name, launch in launches.items()}
        row = alternate(
            f"cpu {title}, 2^20 {result.dtype}", "s", measures, targets=targets, seconds=2 if targets else 0.5
        )
    return replace(row, in_chart=bool(targets))


def black_scholes() -> Iterator[Row]:
    random = np.random.default_rng(0)
    spot, strike, years = (random.uniform(low, high, COUNT) for low, high in ((5, 30), (1, 100), (0.25, 10)))
    rate, volatility = 0.02, 0.3
    spread, discounted = volatility * np.sqrt(years), strike * np.exp(-rate * years)
    d1 = np.log(spot / discounted) / spread + spread / 2
    above, below = (np.vectorize(math.erfc)(-d / math.sqrt(2)) / 2 for d in (d1, d1 - spread))
    expected = spot * above - discounted * below, discounted * (1 - below) - spot * (1 - above)
    for real in np.float32, np.float64:
        prices = np.empty((2, COUNT), real)
        arguments = *map(real, (spot, strike, years, rate, volatility)), *prices
        launches = {OURS: partial(km.load(KERNELS).black_scholes, *arguments)}
        if installed("numba"):
            from benchmarks.cpu_peers import functions_with_numba

            launches["Numba"] = partial(functions_with_numba.black_scholes, *arguments)
        yield _compared("Black-Scholes", launches, prices, expected, Numba=0.5)


def one_at_a_time() -> Iterator[Row]:
    for name in "exp", "log", "sin", "cos", "tanh", "erf", "erfc":
        for real in np.float32, np.float64:
            x, y = real(np.random.default_rng(0).uniform(0.1, 4, COUNT)), np.empty(COUNT, real)
            launches = {OURS: partial(km.load(KERNELS).apply, name, x, y)}
            if installed("numba"):
                from benchmarks.cpu_peers import functions_with_numba

                launches["Numba"] = partial(functions_with_numba.applying(getattr(math, name)), x, y)
            yield _compared(name, launches, y, np.vectorize(getattr(math, name))(x))


BENCHMARKS = (black_scholes, one_at_a_time)
