"""What an eager call of `kernel.function(...)` costs the host, beyond allocating its result and launching by hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, installed, race
from benchmarks.launch import KERNELS

ALLOWED_SECONDS = 5e-6


def _compare(kind: str, x: Any, allocate: Callable[[Any], Any]) -> list[Row]:
    """`x` holds ones."""
    scale = km.load(KERNELS / "scale.kpy").scale
    function = scale.function("y")

    def by_hand() -> Any:
        scale(2.0, x, y := allocate(x))
        return y

    def check(_: str, y: Any) -> None:
        assert type(y) is type(x)
        np.testing.assert_array_equal(km.to_device(y).numpy(), 2)

    contenders = {OURS: lambda: function(2.0, x), "by hand": by_hand}
    whole = race(f"a call of a function on {kind}", contenders, check, calls=2000, rounds=31)
    km.synchronize()
    extra = [ours - theirs for ours, theirs in zip(*whole.samples.values(), strict=True)]
    samples = {OURS: extra, "allowed": [ALLOWED_SECONDS] * len(extra)}
    return [whole, Row(f"the extra cost of a function on {kind}", "s", samples, {"allowed": 1.0}, in_chart=False)]


def eager_calls() -> Iterator[Row]:
    """On the GPU if there is one."""
    with km.backend("cpu"):
        rows = _compare("NumPy's arrays", np.ones(4, "f4"), np.empty_like)
    yield from rows
    yield from _compare("DeviceArrays", km.ones(4, "f4"), km.empty_like)
    if installed("torch"):
        import torch

        with km.backend(device := "cuda" if torch.cuda.is_available() else "cpu"):
            rows = _compare(f"tensors on `{device}`", torch.ones(4, device=device), torch.empty_like)
        yield from rows


BENCHMARKS = [eager_calls]
