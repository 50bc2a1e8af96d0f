"""The types that the algorithms compute in."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from kernelmacro.model.types import scalar_type
from kernelmacro.runtime.memory import HostArray

DType: TypeAlias = np.dtype[Any]


def is_number(dtype: DType) -> bool:
    """Whether kernels have this type."""
    return dtype.isnative and scalar_type(dtype) is not None


def widened(dtype: DType) -> DType:
    """`f32` for a narrower float, which it holds exactly. Any other type stays."""
    scalar = scalar_type(dtype)
    return np.dtype(np.float32) if scalar and scalar.kind == "f" and scalar.bits < 32 else dtype


def for_numpy(array: HostArray) -> HostArray:
    """The same values in one of NumPy's own types, as it does not put the NaNs of ml_dtypes' floats last."""
    return array if array.dtype.isbuiltin != 2 else array.astype(widened(array.dtype))


def accumulator(dtype: DType) -> DType:
    """The type in which a GPU takes sums that end as `dtype`. Integers wrap to the same result in a wider one."""
    if dtype.kind == "b":
        return np.dtype(np.int64)
    return np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}") if dtype.kind in "iu" else widened(dtype)


def sum_types(element: DType, asked: Any, out: DType | None) -> tuple[DType, DType]:
    """The type that a sum's elements are converted to, and that of the result, given `dtype=` and `out=`."""
    if asked is None and out is not None:
        return np.result_type(widened(element), widened(out)), out
    result = np.dtype(asked) if asked is not None else np.sum(np.zeros(0, element)).dtype
    if not is_number(result):
        raise TypeError(f"a sum needs a number type that kernels have, not {result}")
    return result, result
