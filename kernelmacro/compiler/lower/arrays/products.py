"""`@` and `np.matmul`."""

from __future__ import annotations

import numpy as np

from kernelmacro.compiler import operations
from kernelmacro.compiler.lower.arrays import broadcasting, reductions
from kernelmacro.compiler.lower.arrays.elementwise import as_type, converted, ufunc
from kernelmacro.compiler.lower.data.rearranging import permuted, with_lengths
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.promotion import promote
from kernelmacro.model.types import F16, F32, ScalarType


def product_type(left: ScalarType, right: ScalarType) -> ScalarType:
    """NumPy has no product of its own for ml_dtypes' floats, and takes that of `f32`."""
    common = operations.promote(left, right)
    return F32 if common.kind == "f" and common.bits < 32 and common is not F16 else common


def matmul(frame: Frame, left: AnyArray, right: AnyArray, of: ScalarType | None = None) -> Value:
    if not (left.shape and right.shape):
        raise NotUsable("`@` multiplies arrays, and one of these is a single number", "use `*`")
    of = of or product_type(sweeps.element_type(left), sweeps.element_type(right))
    first, second = sweeps.lengths_of(frame, left), sweeps.lengths_of(frame, right)
    shapes = " and ".join(map(broadcasting.shown_shape, (first, second)))
    inner = -min(len(second), 2)
    problem = f"arrays of shape {shapes} cannot be multiplied, since the lengths {{0}} and {{1}} differ"
    first[-1] = second[inner] = broadcasting.agreed(frame, first[-1], second[inner], problem, "transpose one with `.T`")
    left, right = _factor(frame, with_lengths(left, first), of), _factor(frame, with_lengths(right, second), of)
    rank, total = max(len(first), len(second)), reductions.working_type(of)
    if len(first) > 1 and len(second) > 1:
        left = permuted(frame, left, [*range(len(first) - 1), None, len(first) - 1])
        rank += 1
    if len(second) > 1:
        batch = range(len(second) - 2)
        right = permuted(frame, right, [*batch, *[None] * (len(first) > 1), len(second) - 1, len(second) - 2])
    terms = ufunc(frame, np.multiply, as_type(frame, left, total), as_type(frame, right, total))
    assert isinstance(terms, AnyArray)
    result = reductions.reduced(frame, np.add, terms, [rank - 1], total)
    return result if total is of else converted(frame, result, of)


def _factor(frame: Frame, array: AnyArray, of: ScalarType) -> AnyArray:
    """The array with values of the product's type. Each element is used many times, so it is computed first."""
    if promote(sweeps.element_type(array), of) is not of:
        array = as_type(frame, array, of)
    return sweeps.computed(frame, array) if isinstance(array, Lazy) else array
