"""Tile kernels on the `cpu` back end, checks on, beside NumPy and its BLAS. Only the BLAS uses several cores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row, installed, race

HERE = Path(__file__).parent
SIDE, PRODUCT_SIDE = 4096, 1024


def _race(title: str, kernel: Any, inputs: list[Any], peer: str, theirs: Callable[[Any], Any], target: float) -> Row:
    """Each contender fills an array that it is given."""
    ours, others = (np.zeros(inputs[0].shape, "f4") for _ in range(2))
    expected = np.array(theirs(others))

    def check(name: str, result: Any) -> None:
        np.testing.assert_allclose(result, expected, rtol=1e-5, err_msg=f"{title}: {name}")

    with km.backend("cpu"):
        contenders = {OURS: lambda: kernel(*inputs, ours) or ours, peer: partial(theirs, others)}
        return race(f"cpu tiles, {title}", contenders, check, targets={peer: target}, seconds=3)


def against_numpy() -> Iterator[Row]:
    kernels, rng = km.load(HERE / "kernels/host_tiles.kpy"), np.random.default_rng(0)
    x = rng.standard_normal((SIDE, SIDE), "f4")

    def softmax(out: Any) -> Any:
        np.exp(np.subtract(x, x.max(axis=1, keepdims=True), out=out), out=out)
        return np.divide(out, out.sum(axis=1, keepdims=True), out=out)

    yield _race(f"softmax of {SIDE}²", kernels.softmax, [x], "NumPy", softmax, 0.5)
    yield _race(f"transpose of {SIDE}²", kernels.transpose, [x], "NumPy", lambda out: np.copyto(out, x.T) or out, 0.5)
    types: dict[str, Any] = {"f32": km.f32, "f16": km.f16} | ({"bf16": km.bf16} if installed("ml_dtypes") else {})
    for name, given in types.items():  # the BLAS has no narrow types, so it gets the same numbers as `f32`
        narrow = [rng.random((PRODUCT_SIDE, PRODUCT_SIDE)).astype(given) for _ in range(2)]
        blas = partial(np.matmul, *(matrix.astype("f4") for matrix in narrow))
        yield _race(f"{name} product of {PRODUCT_SIDE}²", kernels.matmul, narrow, "NumPy's BLAS", blas, 2)


BENCHMARKS = (against_numpy,)
