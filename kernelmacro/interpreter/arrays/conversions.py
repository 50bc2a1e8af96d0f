"""Makes arrays of a kernel's values, and converts their elements by the rules for single numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernelmacro.interpreter.numbers import NumpyBool, convert, from_numpy, number_type, require_number
from kernelmacro.interpreter.wrapped import Wrapped
from kernelmacro.language.vector import Vector
from kernelmacro.model.types import ScalarType, scalar_type

Memory = np.ndarray[Any, Any]


def is_sequence(value: Any) -> bool:
    """Whether NumPy would make an array with axes of it."""
    return value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, tuple | list | range | Vector)


def single(value: Any) -> Any:
    """The number in an array without axes, or else the value itself."""
    return from_numpy(value[()]) if isinstance(value, np.ndarray) and not value.ndim else value


def for_numpy(value: Any) -> Any:
    """The value as plain Python would have it, with an array for each vector."""
    if type(value) in (tuple, list):
        return type(value)(map(for_numpy, value))
    if isinstance(value, Vector):
        return np.array(value)
    if isinstance(value, Wrapped):
        value.refuse()
    if type(value) is NumpyBool:
        return np.bool_(value)
    return int(value) if isinstance(value, int) and type(value) is not bool else value


def element_type(value: Any) -> ScalarType:
    """That of an array's elements, or of a number itself."""
    return (scalar_type(value.dtype) if isinstance(value, np.ndarray) else None) or require_number(value)


def _fits(array: Memory, to: ScalarType) -> bool:
    if not array.size:
        return True
    least, most = array.min().item(), array.max().item()
    return math.isfinite(least) and to.limits[0] <= least and most <= to.limits[1]


def converted(array: Memory, to: ScalarType, explicit: bool) -> Memory:
    """A new array, as `.astype` gives it if `explicit`, or else as a store leaves it."""
    source = element_type(array)
    if source.ml_name and source is not to:  # which have no conversions among themselves
        array = array.astype(np.float32)
    wraps = source.is_integer and (explicit or to.kind == "u")
    if source is to or not to.is_integer or wraps or _fits(array, to):
        return array.astype(to.dtype)
    return np.array([convert(number, to, explicit) for number in array.flat], to.dtype).reshape(array.shape)


def elements(value: Any, to: ScalarType, explicit: bool = False) -> Any:
    """A number or a new array, with each number converted from its own type. Python's numbers must always fit."""
    if of := number_type(value):
        return convert(value, to, explicit and not of.weak)
    if isinstance(value, np.ndarray):
        return converted(value, to, explicit)
    return np.array([elements(item, to, explicit) for item in value], to.dtype)


def store(array: Memory, key: Any, value: Any) -> None:
    """`array[key] = value`, for a key that is checked already."""
    new = elements(single(value), element_type(array))
    try:
        array[key] = new
    except ValueError:
        if not array.flags.writeable:
            raise
        raise ValueError(f"could not copy an array of shape {np.shape(new)} into shape {array[key].shape}") from None


def update(array: Memory, result: Any) -> Memory:
    """Stores the result of `+=`, or one that was meant for `out=`. As in NumPy, integers wrap."""
    if np.ndim(result) > array.ndim:
        raise ValueError(f"could not copy an array of shape {np.shape(result)} into shape {array.shape}")
    store(array, ..., converted(np.asarray(for_numpy(result)), element_type(array), explicit=True))
    return array
