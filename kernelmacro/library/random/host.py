"""On the host, NumPy's own Philox does the work that would be slow in Python. It gives the same numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_MOST_WASTE = 256  # numbers that `at` may draw for each one that it keeps


def adapt(generator: Any) -> None:
    """Replaces methods of the host's class. Kernels are compiled from its source, so they see none of this."""
    generator.__init__ = _checking_names(generator.__init__)
    generator._block = _block
    generator._at = _drawing_runs(generator._at)
    for name in ("random", "integers", "uniform"):
        setattr(generator, name, _through_numpy(getattr(generator, name)))


def _checking_names(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def checked(rng: Any, /, *arguments: Any, **keywords: Any) -> None:
        initialise(rng, *arguments, **keywords)
        rng.seed, rng.stream = operator.index(rng.seed), operator.index(rng.stream)
        if not (0 <= rng.seed < 2**64 and 0 <= rng.stream < 2**64):
            raise ValueError(f"the seed and the stream must be from 0 to 2**64 - 1, not {rng.seed} and {rng.stream}")

    return checked


def _philox(rng: Any, blocks_drawn: int) -> np.random.Philox:
    return np.random.Philox(key=int(rng.seed), counter=int(rng.stream) << 128 | int(blocks_drawn))


def _block(rng: Any, number: int) -> tuple[np.uint64, ...]:
    return tuple(_philox(rng, number).random_raw(4))


def _through_numpy(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(rng: Any, /, *arguments: Any, **keywords: Any) -> Any:
        blocks, used = divmod(int(rng._words_drawn), 4)
        bits = _philox(rng, blocks)
        bits.random_raw(used)
        bits.state = {**bits.state, "has_uint32": int(rng._has_half), "uinteger": int(rng._half)}
        result = getattr(np.random.Generator(bits), method.__name__)(*arguments, **keywords)

        state = bits.state
        used = state["buffer_pos"]
        rng._words_drawn = 4 * (int(state["state"]["counter"][0]) - 1) + used
        rng._word1, rng._word2, rng._word3 = np.roll(state["buffer"], -used)[:3]
        rng._has_half, rng._half = bool(state["has_uint32"]), np.uint32(state["uinteger"])
        if method.__name__ == "random" and isinstance(result, float):  # NumPy widens a lone f32; a kernel does not
            dtype = arguments[1] if arguments[1:] else keywords.get("dtype", float)
            return np.float32(result) if np.dtype(dtype) == np.float32 else result
        return result

    return call


def _drawing_runs(one_by_one: Callable[..., Any]) -> Callable[..., Any]:
    def at(rng: Any, positions: Any, dtype: Any) -> Any:
        if isinstance(positions, int | float | np.generic):
            return one_by_one(rng, positions, dtype)
        positions = np.asarray(positions)
        if not positions.size:
            return np.empty(positions.shape, dtype)
        first, last = positions.min().item(), positions.max().item()
        if positions.dtype.kind not in "iu" or first < 0 or last - first > _MOST_WASTE * positions.size:
            return one_by_one(rng, positions, dtype)
        blocks, skipped = divmod(first, 32 // np.dtype(dtype).itemsize)
        run = np.random.Generator(_philox(rng, blocks)).random(skipped + last - first + 1, dtype)
        return run[skipped:][positions - first]

    return at
