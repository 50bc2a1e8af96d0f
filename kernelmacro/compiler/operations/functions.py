"""Roots, exponentials, trigonometry and the other functions of `math`, `cmath` and NumPy that round their result."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Code
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.arithmetic import ABSOLUTE, DIVIDE, MULTIPLY, is_fast
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.namesakes import (
    RULES,
    as_cmath,
    as_math,
    as_real,
    as_ufunc,
    define,
    rule_for,
    rule_of,
)
from kernelmacro.compiler.operations.spelling import Spelling, call, libm
from kernelmacro.compiler.operations.table import Composed, Forms, Operation, cast, like, select, truth, typed
from kernelmacro.model.types import FLOAT, INT

IN_LANES = ("exp", "log", "sin", "cos", "tanh", "erf", "erfc")  # the CPU has its own, which vectorise


def _real_form(name: str) -> Spelling:
    return call(f"km::{name}") if name in IN_LANES else libm(name)


def _in_double(python: Callable[..., Any] | None, ieee: Callable[..., Any]) -> Callable[..., Any]:
    """Folds by Python's own function where that has a result: NumPy's last bit depends on the processor."""

    def fold(*numbers: Any) -> Any:
        if np.iscomplexobj(numbers[0]):
            return ieee(*numbers)
        values = [float(number) for number in numbers]
        try:
            return (python or ieee)(*values)
        except (ValueError, ArithmeticError):
            return ieee(*values)

    return fold


def _function(name: str, ufunc: np.ufunc, derivative: str, complex_too: bool = False, fast: bool = False) -> Operation:
    """A function that has one name in C and in `math`. `fast` ones have an approximate form."""
    fold = _in_double(getattr(math, name, None), ufunc)
    forms: Forms = {"f": _real_form(name), **({"c": call(f"km::complex_{name}")} if complex_too else {})}
    refine = _approximate(name, fold, derivative) if fast else None
    return define(Operation(name, fold, forms, refine=refine, derivative=derivative), ufunc, math_name=name)


def _approximate(name: str, fold: Callable[..., Any], derivative: str) -> Callable[[Context, ir.Expr], ir.Expr | None]:
    derivative = derivative.replace("sin(", "fast_sin(").replace("cos(", "fast_cos(")
    operation = Operation(f"fast_{name}", fold, {"f": call(f"km::fast_{name}")}, derivative=derivative)
    return lambda context, value: operation(value) if is_fast(context, "approx", value) else None


_function("sqrt", np.sqrt, "d / (2 * r)", complex_too=True, fast=True)
_function("cbrt", np.cbrt, "d / (3 * r * r)")
_function("exp", np.exp, "d * r", complex_too=True, fast=True)
_function("exp2", np.exp2, "d * r * ln2", complex_too=True, fast=True)
_function("expm1", np.expm1, "d * exp(x)", complex_too=True)
_LOG = _function("log", np.log, "d / x", complex_too=True, fast=True)
_LOG2 = _function("log2", np.log2, "d / (x * ln2)", complex_too=True, fast=True)
_LOG10 = _function("log10", np.log10, "d / (x * ln10)", complex_too=True, fast=True)
_function("log1p", np.log1p, "d / (1 + x)", complex_too=True)
SIN = _function("sin", np.sin, "d * cos(x)", complex_too=True, fast=True)
_function("cos", np.cos, "-d * sin(x)", complex_too=True, fast=True)
_function("tan", np.tan, "d * (1 + r * r)", complex_too=True, fast=True)
_function("asin", np.arcsin, "d / (sqrt(1 - x) * sqrt(1 + x))", complex_too=True)
_function("acos", np.arccos, "-d / (sqrt(1 - x) * sqrt(1 + x))", complex_too=True)
_function("atan", np.arctan, "d / (1 + x * x)", complex_too=True)
_function("sinh", np.sinh, "d * cosh(x)", complex_too=True)
_function("cosh", np.cosh, "d * sinh(x)", complex_too=True)
_function("tanh", np.tanh, "d * (1 - r * r)", complex_too=True, fast=True)
_function("asinh", np.arcsinh, "d / sqrt(1 + x * x)", complex_too=True)
_function("acosh", np.arccosh, "d / (sqrt(x - 1) * sqrt(x + 1))", complex_too=True)
_function("atanh", np.arctanh, "d / ((1 - x) * (1 + x))", complex_too=True)
ATAN2 = _function(
    "atan2", np.arctan2, "d * over(over(y, hypot(x, y)), hypot(x, y)); -d * over(over(x, hypot(x, y)), hypot(x, y))"
)
_HYPOT = _function("hypot", np.hypot, "d * over(x, r); d * over(y, r)")

for _ufunc, _power in ((np.logaddexp, "exp"), (np.logaddexp2, "exp2")):
    _name, _share = _ufunc.__name__, f"where(x == y, d / 2, d / (1 + {_power}({{}})))"  # which suits two infinities too
    _shares = f"{_share.format('y - x')}; {_share.format('x - y')}"
    define(Operation(_name, _in_double(None, _ufunc), {"f": call(f"km::{_name}")}, derivative=_shares), _ufunc)


def _gamma_at_its_edges(x: float) -> float:
    return math.nan if x < 0 and (x == -math.inf or x.is_integer()) else math.copysign(math.inf, x)


for _python, _c_name, _edges, _slope in (
    (math.erf, "erf", np.positive, "d * (2 / pi**0.5) * exp(-x * x)"),
    (math.erfc, "erfc", np.positive, "d * (-2 / pi**0.5) * exp(-x * x)"),
    (math.gamma, "tgamma", _gamma_at_its_edges, "d * r * digamma(x)"),
    (math.lgamma, "lgamma", lambda x: math.inf, "d * digamma(x)"),
):
    _row = Operation(_c_name, _in_double(_python, _edges), {"f": _real_form(_c_name)}, derivative=_slope)
    define(_row, math_name=_python.__name__, arity=1)


def _logarithm(operation: Operation, function: Callable[[int], float]) -> Callable[[Context, ir.Expr], ir.Expr]:
    def rule(context: Context, x: ir.Expr, /) -> ir.Expr:
        if isinstance(x, ir.Const) and x.type is INT and x.value > 0:  # it may be too large for a float
            return ir.Const(function(x.value), FLOAT)
        return operation.apply(context, *as_math(context, (x,)))

    return rule


RULES[math.log2] = _logarithm(_LOG2, math.log2)
RULES[math.log10] = _logarithm(_LOG10, math.log10)
_natural_log = _logarithm(_LOG, math.log)


@rule_for(math.log)
def _log(context: Context, x: ir.Expr, base: ir.Expr | None = None, /) -> ir.Expr:
    if base is None:
        return _natural_log(context, x)
    # A run-time `int` gives way before its logarithm is taken, so that f32 code stays f32.
    joined = number_type(as_math(context, [like(1, v) if v.type is INT else v for v in (x, base)])[0])
    values = [
        v if v.type is FLOAT or (v.type is INT and isinstance(v, ir.Const)) else cast(v, joined) for v in (x, base)
    ]
    logs = [_natural_log(context, value) for value in values]
    return DIVIDE.apply(context, *(cast(log, joined) for log in logs))


@rule_for(cmath.log)
def _complex_log(context: Context, z: ir.Expr, base: ir.Expr | None = None, /) -> ir.Expr:
    logs = [_LOG(value) for value in as_cmath(context, (z, base) if base else (z,))]
    return reduce(DIVIDE, logs)


@rule_for(math.hypot)
def _hypot(context: Context, *coordinates: ir.Expr) -> ir.Expr:
    values = as_math(context, coordinates) or [typed(0, FLOAT)]
    return reduce(partial(_HYPOT.apply, context), values) if len(values) > 1 else ABSOLUTE(values[0])


def _scaled(numerator: float, denominator: float) -> Composed:
    def build(context: Context, angle: ir.Expr) -> ir.Expr:
        return MULTIPLY.apply(context, angle, DIVIDE(like(numerator, angle), like(denominator, angle)))

    return Composed(build)


define(Operation("degrees", None, {"f": _scaled(180, math.pi)}), np.degrees, np.rad2deg, math_name="degrees")
define(Operation("radians", None, {"f": _scaled(math.pi, 180)}), np.radians, np.deg2rad, math_name="radians")


def _fold_fma(*numbers: Any) -> Any:
    a, b, c = map(float, numbers)
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c  # for the sign of the zero
    try:
        nearest = float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    # Rounding to an odd double first keeps the second rounding, to fewer bits, from meeting a false tie.
    if numbers[0].itemsize < 8 and nearest != exact and not np.float64(nearest).view(np.int64) & 1:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


def _narrow_fma(op: ir.Op, operands: Sequence[Code]) -> Code:
    return call("km::fma_f8" if number_type(op).bits == 8 else f"km::fma_{op.type}")(op, operands)


_FUSED: Forms = {"f": libm("fma"), "h": _narrow_fma}
_FMA = Operation("fma", _fold_fma, _FUSED, derivative="d * y; d * x; d")
RULES["fma"] = rule_of(define(_FMA, math_name="fma", arity=3), as_real, 3)
_RSQRT = Operation(
    "rsqrt", _in_double(None, lambda x: 1 / np.sqrt(x)), {"f": call("km::rsqrt")}, derivative="d * (-0.5 * r * r * r)"
)
RULES["rsqrt"] = rule_of(_RSQRT, as_real, 1)


@rule_for(np.sinc)
def _sinc(context: Context, x: ir.Expr) -> ir.Expr:
    x, pi = as_ufunc(np.multiply)(context, (x, ir.Const(math.pi, FLOAT)))
    angle = context.reusable(MULTIPLY.apply(context, x, pi))
    return select(truth(angle), DIVIDE.apply(context, SIN.apply(context, angle), angle), like(1, angle))
