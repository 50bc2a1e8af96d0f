"""Bit operations and arithmetic that Python lacks. They work on the host too, where an `int` counts as 64 bits."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np


def _bits(v: Any) -> tuple[int, int]:
    """An integer's two's-complement bits, and how many there are."""
    width = 8 * v.itemsize if isinstance(v, np.integer) else 64
    return operator.index(v) % (1 << width), width


def _wrap(bits: int, like: Any) -> Any:
    """The low bits, as an integer of the type of `like`."""
    width = _bits(like)[1]
    lowest = 0 if isinstance(like, np.unsignedinteger) else -(1 << width - 1)
    value = (bits - lowest) % (1 << width) + lowest
    return type(like)(value) if isinstance(like, np.integer) else value


def type_of_sum(numbers: tuple[Any, ...]) -> type:
    """The class that adding the numbers would give."""
    zeros: list[Any] = [type(number)(0) if isinstance(number, np.generic) else number * 0 for number in numbers]
    return type(sum(zeros))


def _promote(*numbers: Any) -> list[Any]:
    """The numbers in the type of their sum."""
    common = type_of_sum(numbers)
    return [common(number) for number in numbers]


def _as_floats(*numbers: Any) -> list[Any]:
    """The numbers in the type of the sized floats among them, else as Python's floats."""
    return _promote(*(x if isinstance(x, np.generic) and x.dtype.kind not in "biu" else float(x) for x in numbers))


def popc(v: Any) -> int:
    """The number of set bits."""
    return _bits(v)[0].bit_count()


def clz(v: Any) -> int:
    """The number of zero bits above the highest set one, within the width of `v`'s type."""
    bits, width = _bits(v)
    return width - bits.bit_length()


def ffs(v: Any) -> int:
    """The position of the lowest set bit, counted from 1, or 0 if there is none."""
    bits = _bits(v)[0]
    return (bits & -bits).bit_length()


def brev(v: Any) -> Any:
    """`v` with its bits in reverse order."""
    bits, width = _bits(v)
    return _wrap(int(f"{bits:0{width}b}"[::-1], 2), v)


def mul_hi(a: Any, b: Any) -> Any:
    """The high half of the full product, in the type of `a * b`."""
    a, b = _promote(a, b)
    return _wrap(operator.index(a) * operator.index(b) >> _bits(a)[1], a)


def bitcast(v: Any, T: Any) -> Any:
    """The bits of `v`, or of each of its elements, read as the type `T`, which must have the same size."""
    source, target = np.asarray(v), np.dtype(T)
    if source.itemsize != target.itemsize:
        raise TypeError(
            f"bitcast needs types of one size, but {source.dtype} has {source.itemsize} bytes and {target} has "
            f"{target.itemsize}; convert the value first"
        )
    result = source.view(target).copy()[()]
    return result if isinstance(T, np.dtype) or issubclass(T, np.generic) else result.item()


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once. Sized floats keep their type; anything else gives a `float`."""
    from fractions import Fraction

    a, b, c = _as_floats(a, b, c)
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if isinstance(a, float):
        return type(a)(nearest)
    # Rounding to odd keeps the second rounding, to the narrow type, from going the wrong way at a tie.
    if nearest != exact and not bitcast(nearest, int) & 1:
        nearest = math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return type(a)(nearest)


def rsqrt(v: Any) -> Any:
    """`1 / sqrt(v)`. A sized float keeps its type; anything else gives a `float`."""
    (v,) = _as_floats(v)
    with np.errstate(divide="ignore", invalid="ignore"):
        return type(v)(1 / np.sqrt(float(v)))


def ceil_div(a: Any, b: Any) -> Any:
    """`a / b`, rounded up, for integers."""
    quotient, remainder = divmod(a, b)
    return quotient + 1 if remainder else quotient


def stop_gradient(v: Any) -> Any:
    """`v`, which counts as a constant where the kernel is differentiated."""
    return v


def static_assert(cond: Any, text: str = "static assertion failed") -> None:
    """Refuses to compile, with `text`, unless the compile-time value `cond` is true."""
    if not cond:
        raise AssertionError(text)
