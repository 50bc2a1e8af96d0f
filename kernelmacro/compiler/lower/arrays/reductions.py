"""Reductions along some axes of an array, with NumPy's result types."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import elementwise
from kernelmacro.compiler.lower.arrays.creation import arange
from kernelmacro.compiler.lower.arrays.elementwise import as_type, converted, ufunc
from kernelmacro.compiler.lower.arrays.reshaping import reshaped, size_of
from kernelmacro.compiler.lower.data.arithmetic import compute
from kernelmacro.compiler.lower.data.rearranging import lazy, operand_array, permuted
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Indices
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Value
from kernelmacro.compiler.operations.table import cast, typed
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL, F32, F64, I64, U64, ScalarType, real_type

UFUNCS = (
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)
_EXTREMES = (np.minimum, np.maximum, np.fmin, np.fmax)


def result_type(function: Any, element: ScalarType) -> ScalarType:
    if function.__name__.startswith("logical"):
        return BOOL
    is_widened = function in (np.add, np.multiply) and element.kind in "biu"
    return (U64 if element.kind == "u" else I64) if is_widened else element


def working_type(of: ScalarType) -> ScalarType:
    """Narrow floats are combined in `f32`, and rounded once."""
    return F32 if of.kind == "f" and of.bits < 32 else of


def identity_of(function: Any, of: ScalarType) -> ir.Const:
    if function not in _EXTREMES:
        if function.__name__.startswith("bitwise") and of.kind in "fc":
            raise NotUsable(f"`np.{function.__name__}` is not defined for `{of}`", "convert to an integer type first")
        return typed(function.identity, of)
    if of.kind == "c":
        raise NotUsable("complex numbers have no order", "take the `.real` or the `abs` of the array")
    if function in (np.fmin, np.fmax) and of.kind == "f":
        return typed(math.nan, of)
    lowest, highest = (-math.inf, math.inf) if of.kind == "f" else of.limits
    return typed(highest if function in (np.minimum, np.fmin) else lowest, of)


def reduced(
    frame: Frame,
    function: Any,
    array: AnyArray,
    axes: Sequence[int],
    of: ScalarType | None = None,
    *,
    may_be_empty: bool = False,
) -> Value:
    """A number if no axis is left."""
    of = of or result_type(function, sweeps.element_type(array))
    lengths = sweeps.lengths_of(frame, array)
    for axis in axes if function in _EXTREMES and not may_be_empty else ():
        message = f"an array with no elements has no {'minimum' if 'min' in function.__name__ else 'maximum'}"
        if not frame.unit.lengths.is_at_least(lengths[axis].value, 1):
            frame.check(compute(frame, operator.gt, lengths[axis].value, 0), "value", "ValueError", message)
    kept = [axis for axis in range(len(lengths)) if axis not in axes]
    terms = as_type(frame, as_type(frame, permuted(frame, array, [*kept, *axes]), of), working_type(of))
    settings = function.__name__, identity_of(function, working_type(of))
    result = lazy(frame, element_of, settings, [terms], [lengths[axis] for axis in kept], of)
    return sweeps.computed(frame, result) if kept else sweeps.element(frame, result, [])


def element_of(frame: Frame, result: Lazy, indices: Indices) -> ir.Expr:
    terms = operand_array(result)
    assert isinstance(result.settings, tuple)
    name, identity = result.settings
    with sweeps.hoisted(frame, indices):
        lengths = sweeps.lengths_of(frame, terms)[len(indices) :]
        total = sweeps.reduce(frame, name, identity, lengths, lambda at: sweeps.element(frame, terms, [*indices, *at]))
    return cast(total, result.element)


def with_axes_kept(frame: Frame, result: Value, rank: int, axes: Sequence[int]) -> Value:
    """The result with a length of 1 for each axis that was reduced."""
    if not isinstance(result, AnyArray):
        assert isinstance(result, ir.Expr)
        return elementwise.full(frame, [sweeps.fixed(1)] * rank, result, ir.number_type(result)) if rank else result
    kept = iter(range(rank))
    return permuted(frame, result, [None if axis in axes else next(kept) for axis in range(rank)])


def _beside(frame: Frame, result: Value, rank: int, axes: Sequence[int]) -> Value:
    """The result in a form that broadcasts against the array that was reduced."""
    return with_axes_kept(frame, result, rank, axes) if isinstance(result, AnyArray) else result


def _array(value: Value) -> AnyArray:
    assert isinstance(value, AnyArray)
    return value


def _count(frame: Frame, array: AnyArray, axes: Sequence[int]) -> ir.Expr:
    lengths = sweeps.lengths_of(frame, array)
    return size_of(frame, [lengths[axis] for axis in axes]).value


def mean_type(array: AnyArray) -> ScalarType:
    return F64 if (element := sweeps.element_type(array)).kind in "biu" else element


def mean(frame: Frame, array: AnyArray, axes: Sequence[int], of: ScalarType) -> Value:
    total = reduced(frame, np.add, array, axes, working_type(of))
    return converted(frame, ufunc(frame, operator.truediv, total, _count(frame, array, axes)), of)


def variance(frame: Frame, array: AnyArray, axes: Sequence[int], of: ScalarType, ddof: ir.Expr, *, root: bool) -> Value:
    array = array if array.shape else reshaped(frame, array, [None])
    average = mean(frame, array, axes, working_type(of))
    if isinstance(average, Lazy):
        average = sweeps.computed(frame, average)
    deviations = ufunc(frame, np.subtract, array, _beside(frame, average, len(array.shape), axes))
    parts = [ufunc(frame, part, deviations) for part in (np.real, np.imag)] if of.kind == "c" else [deviations]
    squares = [ufunc(frame, np.square, part) for part in parts]
    total = reduced(frame, np.add, _array(ufunc(frame, np.add, *squares) if parts[1:] else squares[0]), axes)
    freedom = compute(frame, max, compute(frame, operator.sub, _count(frame, array, axes), ddof), 0)
    result = ufunc(frame, operator.truediv, total, freedom)
    return converted(frame, elementwise.mapped(frame, _root_of_squares, [result]) if root else result, real_type(of))


def _root_of_squares(frame: Frame, numbers: Sequence[Value]) -> Value:
    """As in PyTorch, its derivative at 0 is 0."""
    if not frame.unit.options.derived:
        return ufunc(frame, np.sqrt, numbers[0])
    total = frame.saved(numbers[0])
    return ufunc(frame, np.where, ufunc(frame, np.equal, total, ir.FALSE), ir.FALSE, ufunc(frame, np.sqrt, total))


def position_of_extreme(frame: Frame, function: Any, array: AnyArray, axis: int) -> Value:
    """The first position that holds the least or greatest element. A NaN counts as both."""
    rank, count = len(array.shape), sweeps.lengths_of(frame, array)[axis]
    extreme = _beside(frame, reduced(frame, function, array, [axis]), rank, [axis])
    is_extreme = ufunc(frame, np.equal, array, extreme)
    if sweeps.element_type(array).kind == "f":
        is_extreme = ufunc(frame, np.logical_or, is_extreme, ufunc(frame, np.isnan, array))
    positions = lazy(frame, (counting := arange(frame, ZERO, ZERO, ONE)).rule, None, counting.operands, [count], I64)
    along = permuted(frame, positions, [0 if each == axis else None for each in range(rank)])
    candidates = ufunc(frame, np.where, is_extreme, along, compute(frame, operator.sub, count.value, 1))
    return reduced(frame, np.minimum, _array(candidates), [axis], may_be_empty=True)
