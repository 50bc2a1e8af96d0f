"""Scalar arguments, converted to their declared types.

An ArgumentError from here gives only the reason. The caller adds the names of the kernel and the parameter.
"""

from __future__ import annotations

import enum
import math
import numbers
import reprlib
import struct
from typing import Any

import numpy as np

from kernelmacro.model.types import BOOL, COMPLEX, FLOAT, INT, EnumType, ScalarType, scalar_type
from kernelmacro.runtime.errors import ArgumentError

_PLAIN = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_F32 = struct.Struct("=f")


def shown(value: object) -> str:
    """A short description of any value, for a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    if isinstance(value, numbers.Number | str | np.generic | tuple):
        return f"{type(value).__name__} {reprlib.repr(value.item() if isinstance(value, np.generic) else value)}"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return "None" if value is None else type(value).__name__


def type_of_number(value: object) -> ScalarType | None:
    """The type of a Python or NumPy number, or of a NumPy array with no axes."""
    if (plain := _PLAIN.get(type(value))) is not None:
        return plain
    if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
        return scalar_type(value.dtype)
    return next((found for python, found in _PLAIN.items() if isinstance(value, python)), None)


def rank(number: ScalarType) -> int:
    """Orders booleans, integers, floats and complex numbers. Each converts to those after it."""
    return _RANK[number.kind]


def convert(value: Any, declared: ScalarType | EnumType) -> Any:
    """The Python number that equals the value once it has the declared type."""
    if isinstance(declared, EnumType):
        return member_value(value, declared)
    given = type_of_number(value)
    if given is None or rank(given) > max(1, rank(declared)):
        remedy = "; convert it with int() or round()" if given and given.kind == "f" and declared.is_integer else ""
        raise ArgumentError(f"expected {declared}, but got {shown(value)}{remedy}")
    if declared.kind in "biu":
        low, high = declared.limits
        if not low <= int(value) <= high:
            raise ArgumentError(f"expected {declared}, from {low} to {high}, but got {shown(value)}: out of range")
        return bool(value) if declared is BOOL else int(value)
    try:
        return _round(complex(value) if declared.kind == "c" else float(value), declared)
    except OverflowError:
        raise ArgumentError(f"expected {declared}, but got {shown(value)}: out of range") from None


def _round(exact: Any, declared: ScalarType) -> Any:
    if declared.kind == "c":
        return (
            exact
            if declared.bits == 128
            else complex(*struct.unpack("=ff", struct.pack("=ff", exact.real, exact.imag)))
        )
    if declared.bits == 64:
        return exact
    if declared.bits == 32:
        return _F32.unpack(_F32.pack(exact))[0]
    if not declared.ml_name:
        return struct.unpack("=e", struct.pack("=e", exact))[0]
    with np.errstate(all="ignore"):
        rounded = float(declared.python_type(exact))
    if (math.isinf(rounded), math.isnan(rounded)) != (math.isinf(exact), math.isnan(exact)):
        raise OverflowError
    return rounded


def member_value(value: Any, declared: EnumType) -> Any:
    """The value of a member of the enum, given as the member or, for an IntEnum, as that integer."""
    if isinstance(value, enum.Enum):
        # A Flag's combinations have no name among the members.
        known = (value.name, value.value) in declared.members or isinstance(value, enum.Flag)
        if type(value).__name__ == declared.name and known:
            return value.value
    elif isinstance(value, int | np.integer) and declared.is_int and any(value == v for _, v in declared.members):
        return int(value)
    names = ", ".join(name for name, _ in declared.members)
    raise ArgumentError(f"expected a member of {declared} ({names}), but got {shown(value)}")
