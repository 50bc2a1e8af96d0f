"""`km.algorithms` on `f32`s, against PyTorch's and CuPy's own functions."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, installed, skip

TARGETS = {"algorithms.sum": 1.05, "algorithms.cumsum": 1.15, "algorithms.sort": 1.25}  # against each peer


def contenders(
    title: str, side: int, with_peers: bool
) -> Iterator[tuple[str, dict[str, Callable[[], Any]], dict[str, float]]]:
    """A side of 4096 gives 2^27 elements. Each contender allocates its own result."""
    name, x = title.partition(".")[2], np.random.default_rng(0).random(8 * side * side, np.float32)
    expected = np.sort(x) if name == "sort" else getattr(np, name)(x, dtype=np.float64)
    check = partial(np.testing.assert_allclose, desired=expected, rtol=0 if name == "sort" else 1e-3)
    launchers = {OURS: partial(getattr(km.algorithms, name), km.to_device(x))}
    check(launchers[OURS]().numpy())
    for peer, package in (("PyTorch", "torch"), ("CuPy", "cupy")) if with_peers else ():
        try:
            if installed(package):
                launch, download = _peer(package, name, x)
                check(download(launch()))
                launchers[peer] = launch
        except Exception as error:  # a peer's own failure must not cost the whole run
            skip(f"{title} in {peer}: {error!r}")
    yield title, launchers, dict.fromkeys(launchers.keys() - {OURS}, TARGETS[title])


def _peer(package: str, name: str, x: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    library = importlib.import_module(package)
    if package == "cupy":
        return partial(getattr(library, name), library.asarray(x)), library.asnumpy
    launch = partial(getattr(library, name), library.from_numpy(x).cuda(), 0)
    return launch, lambda result: (result.values if name == "sort" else result).cpu().numpy()
