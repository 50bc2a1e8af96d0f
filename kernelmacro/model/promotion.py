"""Type promotion, by NumPy 2's rules. The guards and the compiler both take it from here."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, reduce

import numpy as np

from kernelmacro.model.types import BF16, F16, F32, ScalarType, scalar_type


@cache
def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    """The type of `a + b`, except that two bools stay `bool`."""
    if a is b:
        return a
    if a.weak and b.weak:
        return max(a, b, key=lambda weak: "bifc".index(weak.kind))
    if a.is_narrow_float and b.is_narrow_float:
        return BF16 if BF16 in (a, b) and F16 not in (a, b) else F32
    if a.ml_name or b.ml_name:  # NumPy lacks it, so it is promoted as f16 is
        added, other = (a, b) if a.ml_name else (b, a)
        joined = promote(F16, other)
        return added if joined is F16 else joined
    found = scalar_type(np.result_type(*(scalar.python_type(0) for scalar in (a, b))))
    assert found is not None
    return found


def promote_all(types: Iterable[ScalarType]) -> ScalarType:
    """The type of a sum. Sized types go first, so that Python's numbers adopt their common type."""
    return reduce(promote, sorted(types, key=lambda scalar: scalar.weak))
