"""Tile kernels, checks on: products beside cuBLAS, cuDNN and Triton, and kernels on rows beside a copy."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.gpu import by_hand
from benchmarks.harness import OURS, installed, skip
from kernelmacro.runtime.backends.cuda import libcuda

Contest = tuple[str, dict[str, Callable[[], Any]], dict[str, float]]
HOPPER = 90  # the products' targets are for it
COPY = "a copy of as many bytes"
_CHECKED_ROWS = 48  # of each result, since NumPy would take minutes over all


@cache
def _kernels() -> Any:
    return km.load(Path(__file__).parents[1] / "kernels/tiles.kpy")


def _normal(dtype: Any, *shapes: Sequence[int]) -> list[Any]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, "f4").astype(dtype) for shape in shapes]


def _some(count: int) -> Any:
    return np.linspace(0, count - 1, _CHECKED_ROWS).astype(int)


def _softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


class _Job:
    """Our kernel on these inputs, checked at the places `at` of its result."""

    def __init__(self, kernel: Any, inputs: Sequence[Any], shape: Sequence[int], at: Any, expected: Any) -> None:
        self.arrays = arrays = [*map(km.to_device, inputs), km.zeros(shape, inputs[0].dtype)]
        self.launchers: dict[str, Callable[[], Any]] = {OURS: lambda: kernel(*arrays)}
        self._at, self._expected = at, expected
        kernel(*arrays)
        self._check(OURS, arrays[-1].numpy())

    def _check(self, who: str, result: Any) -> None:
        tolerance = 2**-6 if self.arrays[-1].itemsize == 2 else 1e-5
        slack = tolerance * abs(self._expected).mean()
        np.testing.assert_allclose(result[self._at].astype("f8"), self._expected, tolerance, slack, err_msg=who)

    def against(self, title: str, peers: dict[str, tuple[str, float]]) -> Contest:
        """Each peer has its function in `tile_peers`, and its target."""
        for peer, (function, _) in peers.items() if peers and installed("torch") else ():
            try:
                self.arrays[-1].fill(0)
                tensors = map(importlib.import_module("torch").from_dlpack, self.arrays)
                launch = getattr(importlib.import_module("benchmarks.gpu.tile_peers"), function)(*tensors)
                self._check(peer, launch().float().cpu().numpy())
                self.launchers[peer] = launch
            except Exception as error:  # a peer's own failure must not cost the whole run
                skip(f"{title} in {peer}: {error!r}")
        has_targets = libcuda.describe(0).arch == HOPPER
        return title, self.launchers, {peer: peers[peer][1] for peer in self.launchers if peer in peers and has_targets}

    def against_a_copy(self, title: str) -> Contest:
        source, target = (km.empty_like(self.arrays[0]) for _ in range(2))
        return title, self.launchers | {COPY: by_hand.copier(target, source)}, {COPY: 1 / 0.9}


def matmul(_: str, side: int, with_peers: bool) -> Iterator[Contest]:
    peers = {"cuBLAS": ("cublas", 1 / 0.9), "Triton": ("triton_matmul", 1.0)} if with_peers else {}
    for length in (side, 2 * side):
        a, b = _normal(km.bf16, *[(length, length)] * 2)
        job = _Job(_kernels().matmul, (a, b), a.shape, _some(length), a[_some(length)].astype("f4") @ b.astype("f4"))
        yield job.against(f"bf16 product of {length}²", peers)


def attention(_: str, side: int, with_peers: bool) -> Iterator[Contest]:
    peers = {"cuDNN": ("cudnn", 1 / 0.8), "Triton": ("triton_attention", 1.0)} if with_peers else {}
    heads, rows = max(side // 64, 2), _some(side)
    q, k, v = inputs = _normal(km.bf16, *[(heads, side, 128)] * 3)
    scores = q[-1, rows].astype("f8") @ k[-1].astype("f8").T / 128**0.5
    expected = _softmax(np.where(np.arange(side) <= rows[:, None], scores, -np.inf)) @ v[-1].astype("f8")
    job = _Job(_kernels().attention, inputs, q.shape, (-1, rows), expected)
    yield job.against(f"causal attention, {heads} heads of {side} x 128", peers)


def rows(_: str, side: int, __: bool) -> Iterator[Contest]:
    """A side of 4096 gives 2^26 elements, which no L2 cache holds."""
    (x,), at, size = _normal(km.f32, (4 * side, side)), _some(4 * side), f"{4 * side} x {side}"
    yield _Job(_kernels().softmax, [x], x.shape, at, _softmax(x[at].astype("f8"))).against_a_copy(f"softmax, {size}")
    job = _Job(_kernels().transpose, [x], x.T.shape, (slice(None), at), x[at].T)
    yield job.against_a_copy(f"transpose of tiles, {size}")
    x, weight = x.astype(km.bf16), x[0].astype(km.bf16)
    wide = x[at].astype("f8")
    expected = wide / np.sqrt((wide**2).mean(axis=1, keepdims=True) + 1e-6) * weight.astype("f8")
    yield _Job(_kernels().rms_norm, [x, weight], x.shape, at, expected).against_a_copy(f"RMS norm, {size}")


CONTENDERS = {f"tiles.{function.__name__}": function for function in (matmul, attention, rows)}
