"""Random numbers with NumPy's own bits, in kernels and on the host."""

from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

__all__ = ["Generator", "at"]

_Whole: TypeAlias = int | np.integer[Any]
_Size: TypeAlias = _Whole | tuple[_Whole, ...] | None

class Generator:
    """One of 2^64 independent streams of random numbers for a seed. Each thread needs a stream of its own.

    `random`, `integers` and `uniform` give what NumPy's `Generator(Philox(key=seed, counter=stream << 128))` does.
    """

    dtype: ClassVar[np.dtype[np.void]]
    seed: _Whole
    stream: _Whole

    def __init__(self, seed: _Whole, stream: _Whole = 0) -> None: ...
    def random(self, size: _Size = None, dtype: DTypeLike = ...) -> Any:
        """Uniform numbers that are at least 0 and below 1."""

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: _Size = None,
        dtype: DTypeLike = ...,
        endpoint: bool = False,
    ) -> Any:
        """Integers from `low` up to `high`, which is included if `endpoint` is true. One bound alone is `high`."""

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: _Size = None) -> Any:
        """Uniform numbers between `low` and `high`."""

    def standard_normal(self, size: _Size = None, dtype: DTypeLike = ...) -> Any:
        """Normal numbers with mean 0 and variance 1."""

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
        """Normal numbers with mean `loc` and standard deviation `scale`."""

    def standard_exponential(self, size: _Size = None, dtype: DTypeLike = ...) -> Any:
        """Exponential numbers with mean 1."""

    def exponential(self, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
        """Exponential numbers with mean `scale`."""

    def standard_gamma(self, shape: ArrayLike, size: _Size = None, dtype: DTypeLike = ...) -> Any:
        """Gamma numbers with mean and variance `shape`."""

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
        """Gamma numbers with mean `shape * scale`."""

    def poisson(self, lam: ArrayLike = 1.0, size: _Size = None) -> Any:
        """Poisson counts with mean `lam`."""

def at(seed: _Whole, positions: ArrayLike, dtype: DTypeLike = ...) -> Any:
    """Those elements of `Generator(seed, 0).random(n, dtype)`, for one position or an integer array of them."""
