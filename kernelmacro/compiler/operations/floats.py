"""The exact functions of floats: rounding, signs, classes, neighbours and exponents."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.arithmetic import (
    ABSOLUTE,
    ADD,
    DIVIDE,
    MULTIPLY,
    NEGATIVE,
    OF_A_REMAINDER,
    SUBTRACT,
)
from kernelmacro.compiler.operations.comparisons import (
    EQUAL,
    GREATER_EQUAL,
    LESS,
    LESS_EQUAL,
    LOGICAL_NOT,
    MAXIMUM,
    MINIMUM,
)
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.conversions import common_type, convert
from kernelmacro.compiler.operations.namesakes import (
    RULES,
    TypeRule,
    all_as,
    as_double,
    as_exact_math,
    as_index,
    as_math,
    as_ufunc,
    define,
    rule_for,
    rule_of,
)
from kernelmacro.compiler.operations.spelling import call, libm
from kernelmacro.compiler.operations.table import (
    OPERATIONS,
    UNCHANGED,
    WIDEST_CONSTANT,
    Composed,
    Forms,
    Operation,
    WrongType,
    always,
    any_of,
    both,
    cast,
    constant,
    equals,
    like,
    predicate,
    primitive,
    select,
    truth,
    typed,
)
from kernelmacro.model.types import BOOL, COMPLEX, F8E4M3, F16, F32, F64, FLOAT, I32, INT, U64, ScalarType, real_type


def _classifier(ufunc: np.ufunc, *, of_integers: bool) -> Operation:
    name = ufunc.__name__
    helper = name.replace("is", "is_")
    forms: Forms = {"biu": always(of_integers), "f": call(f"km::{helper}"), "c": call(f"km::complex_{helper}")}
    return define(Operation(name, ufunc, forms, result=predicate), ufunc, math_name=name)


_IS_NAN = _classifier(np.isnan, of_integers=False)
_IS_INF = _classifier(np.isinf, of_integers=False)
_IS_FINITE = _classifier(np.isfinite, of_integers=True)
# A GPU's conversion of a 16-bit NaN loses its sign, so these read the bits.
_SIGN_BITS = {"f": call("km::sign_bit"), "h": call("km::half_sign_bit")}
define(Operation("signbit", np.signbit, _SIGN_BITS, result=predicate), np.signbit)
_COPYSIGN = Operation(
    "copysign",
    np.copysign,
    {"f": libm("copysign"), "h": call("km::half_copysign")},
    derivative="d * sign(x) * copysign(1, y); 0",
)
define(_COPYSIGN, np.copysign, math_name="copysign")


def _narrow_sign(context: Context, x: ir.Expr) -> ir.Expr:
    x, scalar = context.reusable(x), number_type(x)
    sign = cast(_SIGN(cast(x, F32)), scalar)
    return _COPYSIGN(sign, x) if scalar.ml_name else sign  # unlike NumPy, ml_dtypes keeps the sign of a zero


_SIGNS: Forms = {"if": call("km::sign"), "u": call("km::unsigned_sign"), "c": call("km::complex_sign")}
_TURN = "over(d - r * real(conjugate(r) * d), absolute(x))"
_SIGN = Operation(
    "sign", np.sign, {**_SIGNS, "h": Composed(_narrow_sign)}, derivative="0", complex_derivative=(_TURN, _TURN)
)
define(_SIGN, np.sign)
_HEAVISIDE = Operation("heaviside", np.heaviside, {"f": call("km::heaviside")}, derivative="0; where(x == 0, d, 0)")
define(_HEAVISIDE, np.heaviside)


def _fold_remainder(x: Any, y: Any) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


_IEEE_REMAINDER = Operation("ieee_remainder", _fold_remainder, {"f": libm("remainder")}, derivative=OF_A_REMAINDER)
RULES[math.remainder] = rule_of(_IEEE_REMAINDER, as_exact_math, 2)


def _fold_nextafter(start: Any, towards: Any) -> Any:
    if start == towards:  # these differ for zeros
        return start if start.itemsize == 2 else towards
    return np.nextafter(start, towards)


_NEXTAFTER = Operation(
    "nextafter", _fold_nextafter, {"f": libm("nextafter"), "h": call("km::next_half")}, derivative="d; 0"
)
RULES[math.nextafter] = rule_of(define(_NEXTAFTER, np.nextafter), as_double, 2)


def _exact_difference(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """If it fused with a product in an operand, it would see digits that the rounded operand does not have."""
    return primitive("strict_subtract" if number_type(left).bits > 16 else "subtract", left, right)


def _gap(value: ir.Expr, towards: ir.Expr) -> ir.Expr:
    return _exact_difference(_NEXTAFTER(value, towards), value)


@rule_for(np.spacing)
def _spacing(context: Context, x: ir.Expr, /) -> ir.Expr:
    x = context.reusable(*as_ufunc(np.spacing)(context, (x,)))
    up = like(math.inf, x)
    if x.type is F16:  # NumPy measures upwards for f16, and away from zero for the others
        return select(_IS_INF.apply(context, x), like(math.nan, x), _gap(x, up))
    if number_type(x).ml_name:
        up = like(448, x) if x.type is F8E4M3 else up  # which has no infinity to step towards
        return select(LESS(ABSOLUTE(x), up), _gap(x, _COPYSIGN(up, x)), like(math.nan, x))
    return _gap(x, select(LESS(x, like(0, x)), NEGATIVE(up), up))


@rule_for(math.ulp)
def _ulp(context: Context, x: ir.Expr, /) -> ir.Expr:
    size = context.reusable(ABSOLUTE(*as_double(context, (x,))))
    above = context.reusable(_gap(size, like(math.inf, size)))
    gap = select(_IS_INF.apply(context, above), NEGATIVE(_gap(size, like(0, size))), above)
    return select(_IS_INF.apply(context, size), size, gap)


def _to_whole(operation: Operation) -> Callable[[Context, ir.Expr], ir.Expr]:
    def rule(context: Context, x: ir.Expr, /) -> ir.Expr:
        if number_type(x).kind == "c":
            raise WrongType
        return convert(context, operation.apply(context, x) if number_type(x).kind == "f" else x, INT, explicit=True)

    return rule


for _ufunc in (np.floor, np.ceil, np.trunc):
    _name = _ufunc.__name__
    RULES[getattr(math, _name)] = _to_whole(
        define(Operation(_name, _ufunc, {"biu": UNCHANGED, "f": libm(_name)}, derivative="0"), _ufunc)
    )
RULES[np.fix] = RULES[np.trunc]
_RINT = define(Operation("rint", np.rint, {"f": libm("rint"), "c": call("km::complex_rint")}, derivative="0"), np.rint)


def _fold_round(number: Any, digits: Any) -> float:
    try:
        return round(float(number), int(digits))
    except OverflowError:
        return math.copysign(math.inf, number)


def _round_integer(number: Any, digits: Any) -> int:
    return round(int(number), max(int(digits), -WIDEST_CONSTANT))


def _power_of_ten(exponent: Any) -> float:
    """By repeated products, as NumPy does."""
    return math.prod([10.0] * min(abs(int(exponent)), 309), start=1.0)


_ROUND_DECIMAL = Operation("round_decimal", _fold_round, {"f": call("km::round_decimal")}, count=INT, derivative="0; 0")
_ROUND_INTEGER = Operation(
    "round_integer", _round_integer, {"i": call("km::round_integer")}, exact=_round_integer, grows=True
)
_POWER_OF_TEN = Operation("power_of_ten", _power_of_ten, {"i": call("km::power_of_ten")}, result=lambda _: FLOAT)


def _round_scaled(context: Context, value: ir.Expr, digits: ir.Expr) -> ir.Expr:
    """NumPy's way: scale, round and scale back, all in the value's own type."""
    scalar, digits = number_type(value), context.reusable(digits)
    is_fine = GREATER_EQUAL(digits, like(0, digits))
    if scalar.is_integer and is_fine == ir.TRUE:
        return value
    if equals(digits, 0):
        return _RINT.apply(context, value)
    value = context.reusable(value)
    if scalar.kind == "c":
        parts = (_round_scaled(context, primitive(part, value), digits) for part in ("real", "imag"))
        return primitive("complex", *parts)
    number = cast(value, F64) if scalar.is_integer else value
    scale = context.reusable(cast(_POWER_OF_TEN(digits), number_type(number)))
    coarse = MULTIPLY.apply(context, _RINT.apply(context, DIVIDE(number, scale)), scale)
    if scalar.is_integer:
        return select(is_fine, value, cast(cast(coarse, INT) if scalar.bits < 64 else coarse, scalar))
    return select(is_fine, DIVIDE(_RINT.apply(context, MULTIPLY(number, scale)), scale), coarse)


@rule_for(round)
def _round(context: Context, number: ir.Expr, ndigits: ir.Expr | None = None) -> ir.Expr:
    if ndigits is None:
        return _to_whole(_RINT)(context, number)
    if ndigits.type is U64:  # Python takes any number of digits
        ndigits = MINIMUM(ndigits, like(INT.limits[1], ndigits))
    scalar, (digits,) = number_type(number), as_index(context, (ndigits,))
    if scalar.kind == "c":
        raise WrongType
    if scalar in (BOOL, INT):
        return _ROUND_INTEGER.apply(context, cast(number, INT), digits)
    return _ROUND_DECIMAL(number, digits) if scalar is FLOAT else _round_scaled(context, number, digits)


@rule_for(np.round, np.around)
def _numpy_round(context: Context, a: ir.Expr, decimals: ir.Expr | None = None) -> ir.Expr:
    a = convert(context, a, F16 if a.type is BOOL else number_type(a).sized)
    return _round_scaled(context, a, *as_index(context, (decimals or constant(0),)))


_LDEXP = Operation("ldexp", np.ldexp, {"f": libm("ldexp")}, count=I32, derivative="ldexp(d, y); 0")
_MANTISSA = Operation(
    "mantissa", lambda x: math.frexp(x)[0], {"f": call("km::mantissa")}, derivative="ldexp(d, -exponent(x))"
)
_EXPONENT = Operation("exponent", lambda x: math.frexp(x)[1], {"f": call("km::exponent")}, result=lambda _: I32)


def _ldexp(context: Context, value: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    if number_type(exponent).kind not in "biu":
        raise WrongType
    if number_type(exponent).bits >= 32 and exponent.type is not I32:  # past these, every result is zero or infinite
        exponent = MINIMUM(exponent, like(4096, exponent))
        exponent = MAXIMUM(exponent, like(-4096, exponent)) if number_type(exponent).kind == "i" else exponent
    return _LDEXP.apply(context, value, cast(exponent, I32))


RULES[math.ldexp] = lambda context, x, i, /: _ldexp(context, as_math(context, (x,))[0], i)
RULES[np.ldexp] = lambda context, x, i, /: _ldexp(context, as_ufunc(np.frexp)(context, (x,))[0], i)


def _frexp(type_rule: TypeRule, exponent_type: ScalarType) -> Callable[[Context, ir.Expr], tuple[ir.Expr, ...]]:
    def rule(context: Context, x: ir.Expr, /) -> tuple[ir.Expr, ...]:
        x = context.reusable(*type_rule(context, (x,)))
        return _MANTISSA.apply(context, x), cast(_EXPONENT.apply(context, x), exponent_type)

    return rule


def _modf(type_rule: TypeRule) -> Callable[[Context, ir.Expr], tuple[ir.Expr, ...]]:
    def rule(context: Context, x: ir.Expr, /) -> tuple[ir.Expr, ...]:
        x = context.reusable(*type_rule(context, (x,)))
        whole = context.reusable(OPERATIONS["trunc"].apply(context, x))
        fraction = select(_IS_INF.apply(context, x), like(0, x), _exact_difference(x, whole))
        return _COPYSIGN.apply(context, fraction, x), whole

    return rule


RULES[math.frexp], RULES[np.frexp] = _frexp(as_math, INT), _frexp(as_ufunc(np.frexp), I32)
RULES[math.modf], RULES[np.modf] = _modf(as_math), _modf(as_ufunc(np.modf))


def _as_complex(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    return [cast(operand, COMPLEX) for operand in operands]


def _is_close(type_rule: TypeRule) -> Callable[..., ir.Expr]:
    def rule(
        context: Context, a: ir.Expr, b: ir.Expr, *, rel_tol: ir.Expr | None = None, abs_tol: ir.Expr | None = None
    ) -> ir.Expr:
        a, b = map(context.reusable, type_rule(context, (a, b)))
        tolerances = (rel_tol or constant(1e-9), abs_tol or constant(0.0))
        relative, absolute = map(context.reusable, all_as(context, tolerances, real_type(number_type(a))))
        is_negative = any_of(LESS(relative, like(0, relative)), LESS(absolute, like(0, absolute)))
        context.check(LOGICAL_NOT(is_negative), "value", "ValueError", "tolerances must be non-negative")
        distance = context.reusable(ABSOLUTE(SUBTRACT(a, b)))
        allowed = MULTIPLY(relative, MAXIMUM(ABSOLUTE(a), ABSOLUTE(b)))
        are_finite = both(_IS_FINITE.apply(context, a), _IS_FINITE.apply(context, b))
        return any_of(
            EQUAL(a, b), both(are_finite, any_of(LESS_EQUAL(distance, allowed), LESS_EQUAL(distance, absolute)))
        )

    return rule


RULES[math.isclose], RULES[cmath.isclose] = _is_close(as_double), _is_close(_as_complex)


@rule_for(np.isclose)
def _numpy_is_close(
    context: Context,
    a: ir.Expr,
    b: ir.Expr,
    rtol: ir.Expr | None = None,
    atol: ir.Expr | None = None,
    equal_nan: ir.Expr = ir.FALSE,
) -> ir.Expr:
    b = cast(b, common_type((b, constant(0.0))))
    a, b = map(context.reusable, all_as(context, (a, b), common_type((a, b))))
    relative, absolute = all_as(context, (rtol or constant(1e-5), atol or constant(1e-8)), real_type(number_type(a)))
    allowed = ADD.apply(context, absolute, MULTIPLY.apply(context, relative, ABSOLUTE(b)))
    is_near = both(LESS_EQUAL(ABSOLUTE(SUBTRACT(a, b)), allowed), _IS_FINITE.apply(context, b))
    are_nan = both(truth(equal_nan), both(_IS_NAN.apply(context, a), _IS_NAN.apply(context, b)))
    return any_of(any_of(is_near, EQUAL(a, b)), are_nan)


def _is_infinity(sign: int) -> Callable[[Context, ir.Expr], ir.Expr]:
    def rule(context: Context, x: ir.Expr, /) -> ir.Expr:
        (x,) = as_math(context, (x,)) if number_type(x).kind in "fc" else (typed(0, FLOAT),)
        return EQUAL(x, like(sign * math.inf, x))

    return rule


RULES[np.isposinf], RULES[np.isneginf] = _is_infinity(1), _is_infinity(-1)


@rule_for(np.nan_to_num)
def _nan_to_num(
    context: Context,
    x: ir.Expr,
    *,
    nan: ir.Expr | None = None,
    posinf: ir.Expr | None = None,
    neginf: ir.Expr | None = None,
) -> ir.Expr:
    x = context.reusable(convert(context, x, number_type(x).sized))
    scalar = number_type(x)
    if scalar.kind == "c":
        parts = [primitive(part, x) for part in ("real", "imag")]
        return primitive("complex", *(_nan_to_num(context, v, nan=nan, posinf=posinf, neginf=neginf) for v in parts))
    if scalar.kind != "f":
        return x
    infinity = like(math.inf, x)
    largest = _NEXTAFTER(infinity, like(0, x))
    nan, posinf, neginf = all_as(context, (nan or like(0, x), posinf or largest, neginf or NEGATIVE(largest)), scalar)
    finite = select(EQUAL(x, infinity), posinf, select(EQUAL(x, NEGATIVE(infinity)), neginf, x))
    return select(_IS_NAN.apply(context, x), nan, finite)
