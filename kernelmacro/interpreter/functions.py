"""The built-in, `math` and `cmath` functions, where the language's differ from Python's."""

from __future__ import annotations

import cmath
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from kernelmacro import language
from kernelmacro.interpreter import numbers
from kernelmacro.interpreter.arrays import calls
from kernelmacro.interpreter.arrays.conversions import is_sequence, single
from kernelmacro.interpreter.arrays.elementwise import apply, each_element
from kernelmacro.interpreter.numbers import convert, joined, number_type, plain, promote, require_number
from kernelmacro.interpreter.values import StructObject
from kernelmacro.interpreter.views import View, as_numbers, as_view
from kernelmacro.interpreter.wrapped import held
from kernelmacro.language.vector import Vector, elementwise
from kernelmacro.model.signature import is_named_tuple
from kernelmacro.model.types import BOOL, C64, COMPLEX, F32, F64, FLOAT, INT, ML_TYPES, ScalarType, real_type


def binary(function: Callable[[Any, Any], Any], a: Any, b: Any, exact: bool = False) -> Any:
    """A binary operator on any two values."""
    if number_type(a) and number_type(b):
        return numbers.operate(function, a, b, exact)
    a, b = (as_numbers(x) if isinstance(x, View) else x for x in (a, b))
    has_array = isinstance(a, np.ndarray) or isinstance(b, np.ndarray) or function is operator.matmul
    if has_array and all(isinstance(x, np.ndarray) or is_sequence(x) or number_type(x) for x in (a, b)):
        return apply(function, a, b)
    if all(isinstance(operand, Vector) or number_type(operand) for operand in (a, b)):
        return elementwise(lambda x, y: numbers.plain(numbers.operate(function, x, y)), a, b)
    return numbers.plain(function(a, b))


def power(base: Any, exponent: Any, exact: bool) -> Any:
    """With a constant exponent, which may be negative for an `int` too."""
    is_fraction = {number_type(base), number_type(exponent)} <= {INT, BOOL} and exponent < 0
    return binary(operator.pow, float(base) if is_fraction else base, exponent, exact)


def unary(function: Callable[[Any], Any], a: Any, exact: bool = False) -> Any:
    """A unary operator on any value."""
    if isinstance(a := as_numbers(a), np.ndarray | list) or (function is abs and isinstance(a, tuple)):
        return apply(function, a)
    return lanewise(partial(numbers.operate_on_one, function, exact=exact), a)


def lanewise(function: Callable[..., Any], *operands: Any) -> Any:
    """Calls `function`, for each element if an operand is an array, or for each lane if one is a vector."""
    if any(isinstance(operand, np.ndarray) for operand in operands):
        operands = tuple(map(single, operands))
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return each_element(function, operands)
    if any(isinstance(operand, Vector) for operand in operands):
        return elementwise(lambda *lanes: numbers.plain(function(*lanes)), *operands)
    return function(*operands)


def numpys(function: Any, on_numbers: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """One of NumPy's elementwise functions, which keeps a vector a vector unless there is an array too."""
    operands = as_numbers(operands)
    given = (*operands, *options.values())
    has_arrays = any(isinstance(value, np.ndarray | tuple | list | range) for value in given)
    if has_arrays or (isinstance(function, np.ufunc) and (options or function.signature)):
        return calls.call(function, *operands, **options)
    return lanewise(partial(on_numbers, **options), *operands)


def _isinstance(value: Any, classes: Any) -> bool:
    if is_named_tuple(classes) and is_named_tuple(type(value)):  # a `Comptime` argument's class is only a namesake
        return (type(value).__name__, value._fields) == (classes.__name__, classes._fields)
    if not isinstance(value, np.ndarray | View):
        return isinstance(plain(value), classes)
    memory = as_view(value).memory
    return isinstance(memory, classes) or issubclass(
        language.MutArray if memory.flags.writeable else language.Array, classes
    )


def _extreme(choose: Callable[..., Any], *values: Any, **options: Any) -> Any:
    if len(values) > 1 and not options and any(isinstance(value, Vector) for value in values):
        return elementwise(lambda *lanes: choose(joined(lanes)), *values)
    if options.get("key") is not None:
        options["key"] = REPLACEMENTS.get(options["key"], options["key"])
    return choose(*values, **options)


def _fold(function: Callable[[Any, Any], Any], values: Iterable[Any], start: Any) -> Any:
    return reduce(partial(binary, function), values, start)


def _to_int(function: Callable[[Any], int], x: Any) -> Any:
    is_rounded = require_number(x).kind == "f" and math.isfinite(x)
    return convert(float(function(float(x))) if is_rounded else x, INT, explicit=True)


def _round(number: Any, ndigits: Any = None) -> Any:
    if isinstance(number, StructObject):
        return number.__round__(*(() if ndigits is None else (ndigits,)))
    if ndigits is None:
        return _to_int(round, single(number))
    try:
        result = round(number, operator.index(ndigits))
    except OverflowError:
        return math.copysign(math.inf, number)
    return held(result) if type(result) is int else result


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary(operator.pow, base, exp)
    base, exp, mod = joined((base, exp, mod))
    if exp < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    return type(mod)(pow(int(base), int(exp), int(mod)))


def _ceil_div(a: Any, b: Any) -> Any:
    quotient, remainder = binary(divmod, a, b)
    return binary(operator.add, quotient, binary(operator.ne, remainder, 0))


def _float_type(operands: Iterable[Any]) -> ScalarType:
    """The type of a `math` function's result: that of its floats, but at least `f32`."""
    floats = {F32 if of.is_narrow_float else of for of in map(require_number, operands) if of.kind == "f"}
    return F64 if F64 in floats else F32 if floats == {F32} else FLOAT


def _gamma_limit(x: float) -> float:
    return math.copysign(math.inf, x) if x > 0 or abs(x) < 1 else math.nan


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _never_raising(function: Callable[..., Any], *operands: Any) -> Any:
    """The function's result, or IEEE's where Python raises."""
    try:
        return function(*operands)
    except (ValueError, OverflowError, ZeroDivisionError):
        name = function.__name__
        return (_IEEE.get(name) or getattr(np, name))(*operands)


_IEEE: dict[str, Callable[..., Any]] = {
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "gamma": _gamma_limit,
    "lgamma": lambda x: math.inf,
    "log": _log,
    "pow": np.power,
    "remainder": lambda x, y: math.nan,
    "phase": np.angle,
}


def _real(function: Callable[..., Any], *operands: Any) -> Any:
    """Computes in double precision, and rounds the result."""
    to = _float_type(operands)
    result = _never_raising(function, *(float(convert(operand, to)) for operand in operands))
    return tuple(convert(part, to) for part in result) if isinstance(result, tuple) else convert(result, to)


def _remainder(function: Callable[..., Any], *operands: Any) -> Any:
    """An integer that `f32` may not hold makes it double precision."""
    types = list(map(require_number, operands))
    is_wide = F64 not in types and any(of.is_integer and of.bits > 16 for of in types)
    return _real(function, *(map(float, operands) if is_wide else operands))


def _dist(p: Iterable[Any], q: Iterable[Any]) -> Any:
    p, q = tuple(p), tuple(q)
    to = _float_type(p + q)
    return convert(math.dist(*([float(convert(x, to)) for x in point] for point in (p, q))), to)


def _frexp(x: Any) -> tuple[Any, int]:
    mantissa, exponent = math.frexp(x)
    return convert(mantissa, _float_type([x])), exponent


def _ldexp(x: Any, i: Any) -> Any:
    to = _float_type([x])
    return convert(np.ldexp(float(convert(x, to)), min(max(int(i), -9999), 9999)), to)


def _complex_type(operands: Iterable[Any]) -> ScalarType:
    sized = [of for of in map(require_number, operands) if of.kind in "fc" and not of.weak]
    return reduce(promote, sized, C64) if sized else COMPLEX


def _complex(function: Callable[..., Any], *operands: Any) -> Any:
    to = _complex_type(operands)
    result = _never_raising(function, *(complex(convert(operand, to)) for operand in operands))
    return convert(result, real_type(to) if function is cmath.phase else to)


def _polar(z: Any) -> tuple[Any, Any]:
    return unary(abs, convert(z, _complex_type([z]))), _complex(cmath.phase, z)


def _rect(r: Any, phi: Any) -> Any:
    parts = (float(r) * _never_raising(function, float(phi)) for function in (math.cos, math.sin))
    return convert(complex(*parts), _complex_type([r, phi]))


def _integer(function: Callable[..., int], *operands: Any) -> Any:
    return held(function(*operands))


def _not_ufunc(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    return numbers.from_numpy(single(function(*map(plain, operands), **options)))


def _finfo(dtype: Any) -> Any:
    if np.dtype(dtype).name not in ML_TYPES:
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _each(module: Any, names: str, adapter: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    functions = [getattr(module, name) for name in names.split() if hasattr(module, name)]  # some are new in Python
    return {function: partial(lanewise, partial(adapter, function)) for function in functions}


_ELEMENTARY = "acos acosh asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh"
_REAL_ONLY = "atan2 cbrt copysign degrees erf erfc exp2 expm1 fabs gamma hypot lgamma log1p log2 modf pow radians"
_NOT_UFUNCS = "angle around clip imag isclose isneginf isposinf nan_to_num real round sinc where"

# What a kernel calls in place of each function.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    abs: partial(unary, abs),
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    sum: lambda values, start=0: _fold(operator.add, values, start),
    enumerate: lambda iterable, start=0: zip(map(held, itertools.count(int(start))), iterable, strict=False),
    divmod: partial(binary, divmod),
    isinstance: _isinstance,
    type: lambda value: type(plain(value)),
    pow: _pow,
    round: _round,
    complex: lambda real=0, imag=None: convert(single(real), COMPLEX) if imag is None else complex(real, imag),
    **_each(math, f"{_ELEMENTARY} {_REAL_ONLY}", _real),
    **_each(math, "fmod remainder", _remainder),
    **_each(math, "ceil floor trunc", _to_int),
    **_each(math, "comb factorial gcd isqrt lcm perm", _integer),
    **_each(cmath, f"{_ELEMENTARY} phase", _complex),
    **_each(math, "fma", lambda _, *operands: language.fma(*(convert(x, _float_type(operands)) for x in operands))),
    math.dist: _dist,
    math.frexp: _frexp,
    math.fsum: lambda values: _real(lambda *terms: math.fsum(terms), *map(float, values)),
    math.ldexp: _ldexp,
    math.prod: lambda values, start=1: _fold(operator.mul, values, start),
    cmath.polar: _polar,
    cmath.rect: _rect,
    np.finfo: _finfo,
    **{f: partial(numpys, f, partial(_not_ufunc, f)) for f in (getattr(np, name) for name in _NOT_UFUNCS.split())},
    language.ceil_div: _ceil_div,
    language.static_assert: lambda *_, **__: None,  # the compiler has checked it
    **_each(language, "brev clz ffs fma mul_hi popc rsqrt", lambda function, *operands: function(*operands)),
}
