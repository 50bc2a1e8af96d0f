"""Filling an array with uniform `f32`s, beside PyTorch's and CuPy's own generators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, installed, skip

Launcher = Callable[[], object]
_SEED, _CHECKED = 1, 1 << 16
_TARGET = 2.0  # against each peer, and so against the better one


def contenders(_: str, side: int, with_peers: bool) -> Iterator[tuple[str, dict[str, Launcher], dict[str, float]]]:
    """A side of 4096 gives 2^27 numbers."""
    kernel, count = km.load(Path(__file__).parents[1] / "kernels/sampling.kpy").uniform, 8 * side * side
    out = km.zeros((count // 8, 8), km.f32)
    launchers: dict[str, Launcher] = {OURS: lambda: kernel(_SEED, out)}
    launchers[OURS]()
    np.testing.assert_array_equal(
        out.numpy().ravel(), np.random.Generator(np.random.Philox(key=_SEED)).random(count, "f4")
    )
    for peer, package, prepare in [("PyTorch", "torch", _with_pytorch), ("CuPy", "cupy", _with_cupy)]:
        try:
            if with_peers and installed(package):
                launch = prepare(count)
                if not abs(float(launch()[:_CHECKED].mean()) - 0.5) < 0.05:
                    raise AssertionError("the mean is not 1/2")
                launchers[peer] = launch
        except Exception as error:  # a peer's own failure must not cost the whole run
            skip(f"uniform numbers in {peer}: {error!r}")
    yield f"{count:,} uniform numbers", launchers, {peer: _TARGET for peer in launchers if peer != OURS}


def _with_pytorch(count: int) -> Callable[[], Any]:
    import torch

    return torch.empty(count, dtype=torch.float32, device="cuda").uniform_


def _with_cupy(count: int) -> Callable[[], Any]:
    """`RandomState` has cuRAND fill the array."""
    import cupy

    state = cupy.random.RandomState(_SEED)
    return lambda: state.random_sample(count, cupy.float32)
