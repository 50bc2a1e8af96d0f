"""The language's conversions and operators on scalars: Python's and NumPy's own, but for the listed differences."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from kernelmacro.frontend.items import NotUsable
from kernelmacro.interpreter.wrapped import Wrapped, held, on_low_bits
from kernelmacro.model.types import BOOL, C64, INT, U64, ScalarType, scalar_type

_MOST_BITS = 8192  # of a constant
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
DIVISIONS = (operator.floordiv, operator.mod, divmod, np.floor_divide, np.remainder, np.divmod, np.fmod, np.reciprocal)


class NumpyBool(int):
    """A `bool` that NumPy gave. It acts as Python's, but for giving an `i64` with an `int`."""

    def __repr__(self) -> str:
        return repr(bool(self))

    def __format__(self, spec: str) -> str:
        return format(bool(self), spec)


@cache
def _type_of_class(cls: Any) -> ScalarType | None:
    if cls is NumpyBool:
        return BOOL
    return scalar_type(cls) or (INT if issubclass(cls, int | Wrapped) else None)  # enum members count as int


def number_type(value: Any) -> ScalarType | None:
    """The type of a number, or None for any other value."""
    return _type_of_class(value.__class__)


def plain(value: Any) -> Any:
    """The value, with Python's `bool` in place of NumPy's."""
    return bool(value) if type(value) in (np.bool_, NumpyBool) else value


def from_numpy(value: Any) -> Any:
    return NumpyBool(value) if type(value) is np.bool_ else value


def wrap(value: int, to: ScalarType = INT) -> int:
    lowest, highest = to.limits
    return value if lowest <= value <= highest else (value - lowest) % (1 << to.bits) + lowest


def convert(value: Any, to: ScalarType, explicit: bool = False) -> Any:
    """The value as a store leaves it, or, if `explicit`, as a call of the type does."""
    source = number_type(value)
    if source is None:
        raise NotUsable(f"expected a number to convert to {to}, but got {type(value).__name__}")
    if type(value := plain(value)) is to.python_type:
        return value
    if isinstance(value, Wrapped):
        if to is INT:
            return value
        value = value.low_bits(to.bits) if explicit and to.is_integer else value.refuse()
    if to is BOOL:
        return bool(value)
    if source.kind == "c" and to.kind != "c":
        raise NotUsable(f"a complex number cannot become {to}", "take its `.real`, `.imag` or `abs()`")
    if not to.is_integer:
        if source is INT and wrap(value) == value:
            value = np.int64(value)  # NumPy would round a Python int twice
        return to.python_type(float(value) if source.ml_name else value)
    lowest, highest = to.limits
    if explicit and to is not INT:
        if source.kind == "f":
            value = 0 if math.isnan(value) else min(max(float(value), lowest), highest)
        return to.python_type(wrap(int(value), to))
    whole = int(float(value) if source.kind == "f" else value)
    if to is INT and source is U64:
        return held(whole)
    wraps = to.kind == "u" and source.is_integer and source is not INT
    if not (wraps or lowest <= whole <= highest or (to is source and explicit)):
        raise OverflowError(f"{whole} is out of bounds for {to}; use a wider type, or write `{to.sized}(...)`")
    return to.python_type(wrap(whole, to) if wraps else whole)


@cache
def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    """The common type of two numbers, which is that of their sum."""
    if a is b:
        return a
    for added, other in ((a, b), (b, a)):
        if added.ml_name and other.weak:  # releases of ml_dtypes differ on Python's numbers
            return C64 if other.kind == "c" else added
    if a.weak and not b.weak:
        a, b = b, a  # Python's complex would take an f64 for one of its own floats
    return require_number(a.python_type(0) + b.python_type(0))


def joined(values: Any) -> list[Any]:
    """The numbers, converted to their common type."""
    common = reduce(promote, map(require_number, values))
    return [convert(value, common) for value in values]


def require_number(value: Any) -> ScalarType:
    found = number_type(value)
    if found is None:
        raise NotUsable(f"expected a number, but got {type(value).__name__}")
    return found


def operate(function: Callable[[Any, Any], Any], a: Any, b: Any, exact: bool = False) -> Any:
    """A binary operator or `divmod` on two numbers. An `int` result has 64 bits unless `exact`."""
    left, right = require_number(a), require_number(b)
    if not {NumpyBool, np.bool_}.isdisjoint((type(a), type(b))):
        if INT in (left, right) and function not in (*_COMPARISONS, operator.truediv):
            return operate(function, np.int64(a), b) if left is BOOL else operate(function, a, np.int64(b))
        result = operate(function, plain(a), plain(b))
        return NumpyBool(result) if type(result) is bool else result
    if isinstance(a, Wrapped) or isinstance(b, Wrapped):
        are_ints = {left, right} <= {INT, BOOL}
        return on_low_bits(function, a, b) if are_ints else (a if isinstance(a, Wrapped) else b).refuse()
    if function in DIVISIONS and left.kind in "biu" and right.kind in "biu" and b == 0:
        if not (left.weak and right.weak):
            joined((a, b))  # an int that does not fit is the earlier fault
        raise ZeroDivisionError("integer division or modulo by zero")
    if left.weak and right.weak:
        if left.kind in "bi" and right.kind in "bi" and function is not operator.truediv:
            return _on_ints(function, a, b, exact)
        return _on_python_floats(function, a, b)
    if function not in _COMPARISONS:
        _refuse_mixed_signs(left, right)
    if left.kind == "c" or left.ml_name or right.ml_name:
        a, b = joined((a, b))
    return from_numpy(function(a, b))


def _refuse_mixed_signs(*types: ScalarType) -> None:
    if U64 in types and any(other.kind == "i" and not other.weak for other in types):
        raise NotUsable("arithmetic mixes u64 with a signed integer", "convert one of them")


def _on_ints(function: Callable[[Any, Any], Any], a: int, b: int, exact: bool) -> Any:
    if function is operator.pow and b < 0:
        raise ValueError("an integer cannot be raised to a negative integer power; make the base a float")
    bits = b * {operator.pow: abs(a).bit_length() - 1, operator.lshift: 1}.get(function, 0) if a else 0
    if exact and bits > _MOST_BITS:
        raise NotUsable(f"this constant has more than {_MOST_BITS} bits")
    if exact or function in _COMPARISONS:
        return function(a, b)
    if bits > 64:
        return on_low_bits(function, Wrapped(a), b)
    result = function(a, b)
    return tuple(map(held, result)) if function is divmod else held(result)


def _on_python_floats(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    sized = np.complex128 if complex in (type(a), type(b)) else np.float64
    try:
        result = function(a, b)
    except (ZeroDivisionError, OverflowError):
        result = function(sized(a), sized(b))
        return tuple(part.item() for part in result) if function is divmod else result.item()
    return math.nan if type(result) is complex and sized is np.float64 else result


def operate_on_one(function: Callable[[Any], Any], a: Any, exact: bool = False) -> Any:
    """`-`, `+`, `~` or `abs` on a number."""
    if function is operator.invert and number_type(a) is BOOL:
        raise NotUsable("`~` on a bool gives -1 or -2", "use `not`")
    if isinstance(a, Wrapped):
        return a.refuse() if function is abs else a.changed(function(a.low))
    try:
        result = function(from_numpy(a))
    except OverflowError:  # abs of a huge Python complex
        return math.inf
    return held(result) if type(result) is int and not exact else result


def apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    """A NumPy ufunc on numbers."""
    types = [require_number(operand) for operand in operands]
    operands = tuple(int(operand) if of is INT else plain(operand) for operand, of in zip(operands, types, strict=True))
    result = ufunc(*operands)
    if ufunc in DIVISIONS and all(of.kind in "biu" for of in types) and operands[-1] == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if ufunc in (np.fmin, np.fmax) and result == operands[0] == operands[1] == 0:
        # NumPy leaves the order of the two zeros to the platform.
        choose = min if ufunc is np.fmin else max
        return type(result)(choose(operands, key=lambda zero: math.copysign(1, zero)))
    return result if isinstance(result, tuple) else from_numpy(result)
