"""Operators, ufuncs and functions of numbers, applied to each element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from kernelmacro.interpreter.arrays.conversions import Memory, converted, element_type, elements, for_numpy, is_sequence
from kernelmacro.interpreter.numbers import DIVISIONS, convert, from_numpy, number_type, promote, require_number
from kernelmacro.model.types import BOOL, F16, F32, ScalarType, scalar_type


def _operand(value: Any) -> Any:
    return np.asarray(for_numpy(value)) if is_sequence(value) else for_numpy(value)


def _as_type(operand: Any, to: ScalarType) -> Any:
    return converted(operand, to, explicit=True) if isinstance(operand, np.ndarray) else convert(operand, to)


def promoted(operands: Sequence[Any]) -> list[Any]:
    """The operands for NumPy. If one is of ml_dtypes, whose releases promote differently, all get the common type."""
    operands = list(map(_operand, operands))
    types = [element_type(each) for each in operands if isinstance(each, np.ndarray) or number_type(each)]
    if not any(of.ml_name for of in types):
        return operands
    common = reduce(promote, sorted(types, key=lambda of: of.weak))
    return [None if each is None else _as_type(each, common) for each in operands]


def apply(function: Callable[..., Any], *given: Any, **options: Any) -> Any:
    """An operator or a ufunc, where an operand is an array or stands for one."""
    if function in (operator.matmul, np.matmul):
        return _product(*given, **options)
    operands = list(map(_operand, given)) if function is np.ldexp else promoted(given)
    result = function(*operands, **options)
    first = result[0] if type(result) is tuple else result
    if function in DIVISIONS and first.dtype.kind in "iu":
        divisor = operands[getattr(function, "nin", 2) - 1]
        if np.broadcast_to((divisor == 0) & options.get("where", True), first.shape).any():
            raise ZeroDivisionError("integer division or modulo by zero")
    if function in (np.fmin, np.fmax) and element_type(result).kind == "f":
        result = _with_ordered_zeros(function, result, *operands[:2])
    return from_numpy(result)


def _with_ordered_zeros(function: Any, result: Any, a: Any, b: Any) -> Any:
    """NumPy leaves the order of the two zeros to the platform."""
    is_negative = (operator.or_ if function is np.fmin else operator.and_)(np.signbit(a), np.signbit(b))
    return np.where((a == 0) & (b == 0), np.where(is_negative, -0.0, 0.0).astype(result.dtype), result)[()]


def _product(a: Any, b: Any, dtype: Any = None) -> Any:
    factors = [np.asarray(for_numpy(factor)) for factor in (a, b)]
    of = promote(*map(element_type, factors))
    of = F32 if of.is_narrow_float and of is not F16 else of
    of = of if dtype is None else named(dtype)
    if not of.is_narrow_float:
        return from_numpy(np.matmul(*(_as_type(factor, of) for factor in factors)))
    return _as_type(np.matmul(*(_as_type(_as_type(factor, of), F32) for factor in factors)), of)


def named(dtype: Any) -> ScalarType:
    """The type that a `dtype=` argument stands for."""
    found = scalar_type(np.dtype(dtype))
    if found is None:
        raise TypeError(f"an array's `dtype` must be a number type, not {dtype}")
    return found


def each_element(function: Callable[..., Any], operands: Sequence[Any], to: ScalarType | None = None) -> Any:
    """Calls the function on the elements of the arrays, and gives an array of the type that joins its results."""
    arrays = {n: _operand(each) for n, each in enumerate(operands) if is_sequence(each) or isinstance(each, np.ndarray)}
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    spread = {n: np.broadcast_to(array, shape) for n, array in arrays.items()}
    results = [
        function(*(from_numpy(spread[n][at]) if n in spread else each for n, each in enumerate(operands)))
        for at in np.ndindex(shape)
    ]
    if not results:  # so no type was seen, and that of the operands is the best guess
        return np.empty(shape, (to or reduce(promote, map(element_type, arrays.values()))).dtype)
    if type(results[0]) is tuple:
        return tuple(_joined(column, shape, to) for column in zip(*results, strict=True))
    return _joined(results, shape, to)


def _joined(results: Sequence[Any], shape: tuple[int, ...], to: ScalarType | None) -> Any:
    if to is not None:
        array: Memory = np.array([convert(result, to, explicit=True) for result in results], to.dtype)
    else:
        types = sorted(dict.fromkeys(map(require_number, results)), key=lambda of: of.weak)
        common = BOOL if types == [BOOL] else reduce(promote, types).sized
        try:
            array = elements(results, common)
        except OverflowError:  # an `int` that does not fit keeps its own type
            array = elements(results, reduce(promote, (of.sized for of in types), common))
    return from_numpy(array.reshape(shape)[()])
