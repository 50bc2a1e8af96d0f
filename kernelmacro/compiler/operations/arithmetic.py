"""Sums, products, quotients and powers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Code
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.comparisons import BOTH, EITHER, GREATER_EQUAL, NOT_EQUAL
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.conversions import common_type, is_exact_as_double
from kernelmacro.compiler.operations.namesakes import (
    RULES,
    Result,
    as_exact_math,
    as_math,
    as_operator,
    as_ufunc,
    define,
    rule_for,
    rule_of,
)
from kernelmacro.compiler.operations.spelling import (
    Spelling,
    call,
    either,
    family,
    infix,
    libm,
    prefix,
    spell_constant,
)
from kernelmacro.compiler.operations.table import (
    OPERATIONS,
    UNCHANGED,
    Composed,
    Forms,
    Operation,
    WrongType,
    cast,
    equals,
    like,
    primitive,
    require_width,
)
from kernelmacro.model.types import F32, F64, FLOAT, INT, U16, ceil_div, real_type


def is_exact(op: ir.Op) -> bool:
    return op.exact


def is_fast(context: Context, option: str, value: ir.Expr) -> bool:
    """Whether an option of `fast_math` applies. CUDA has quicker forms only in single precision."""
    return option in context.fast_math and not context.strict_math and value.type is F32


def _wrapping(plain: Spelling, helper: str) -> Spelling:
    """C++'s own operator, unless that could overflow a signed type. It computes narrow types as `int`."""

    def is_safe(op: ir.Op) -> bool:
        scalar = number_type(op)
        if scalar.bits < 32:
            return op.exact or not (scalar is U16 and op.name == "multiply")
        return op.exact or scalar.kind == "u"

    return either(is_safe, plain, call(helper))


def _ring(
    name: str, fold: Callable[[Any, Any], Any], symbol: str, helper: str, derivative: str, **logic: Composed
) -> Operation:
    strict: Forms = {"f": call(f"km::strict_{helper}"), "c": call("km::complex_strict_mul")}
    unfused = Operation(f"strict_{name}", fold, strict, derivative=derivative)

    def refine(context: Context, left: ir.Expr, right: ir.Expr) -> ir.Expr | None:
        kind = family(number_type(left))
        holds_a_difference = kind == "c" and symbol == "*"  # of two products, which is never fused
        return unfused(left, right) if holds_a_difference or (context.strict_math and kind == "f") else None

    forms: Forms = {"iu": _wrapping(infix(symbol), f"km::{helper}"), "fhc": infix(symbol), **logic}
    operation = Operation(name, fold, forms, exact=fold, refine=refine, modular=True, derivative=derivative)
    return define(operation, getattr(np, name), python=fold)


ADD = _ring("add", operator.add, "+", "add", "d; d", b=EITHER)
SUBTRACT = _ring("subtract", operator.sub, "-", "sub", "d; -d")
MULTIPLY = _ring("multiply", operator.mul, "*", "mul", "d * y; d * x", b=BOTH)

_NEGATED = {"i": _wrapping(prefix("-"), "km::neg"), "u": call("km::neg"), "fhc": prefix("-")}
NEGATIVE = Operation("negative", operator.neg, _NEGATED, exact=operator.neg, grows=True, derivative="-d")
define(NEGATIVE, np.negative, python=operator.neg)
define(Operation("positive", None, {"iufhc": UNCHANGED}), np.positive, python=operator.pos)

_ABSOLUTE: Forms = {
    "b": UNCHANGED,
    "iu": call("km::abs"),
    "f": libm("fabs"),
    "h": call("km::half_abs"),
    "c": call("km::complex_abs"),
}
ABSOLUTE = Operation(
    "absolute", abs, _ABSOLUTE, exact=abs, result=real_type, grows=True,
    derivative="d * sign(x)", complex_derivative=("real(conjugate(sign(x)) * d)", "d * sign(x)"),
)  # fmt: skip
define(ABSOLUTE, np.absolute, python=abs)
define(ABSOLUTE, np.fabs, math_name="fabs")


def _square(context: Context, value: ir.Expr) -> ir.Expr:
    value = context.reusable(value)
    return MULTIPLY.apply(context, value, value)


define(Operation("square", None, {"iufhc": Composed(_square)}), np.square)

_FAST_DIVIDE = Operation(
    "fast_divide", operator.truediv, {"f": call("km::fast_divide")},
    derivative="fast_divide(d, y); -fast_divide(d, y) * r",
)  # fmt: skip


def _quicker_quotient(context: Context, dividend: ir.Expr, divisor: ir.Expr) -> ir.Expr | None:
    if isinstance(divisor, ir.Const) and not isinstance(dividend, ir.Const) and divisor.type.kind == "f":
        inverse = DIVIDE(like(1, divisor), divisor)
        assert isinstance(inverse, ir.Const)
        is_allowed = "reciprocal" in context.fast_math and not context.strict_math and divisor.type.bits > 16
        # Compilers warn of a division by a literal zero; a product with infinity gives the same.
        if divisor.value == 0 or (is_allowed and math.isfinite(inverse.value)):
            return MULTIPLY.apply(context, dividend, inverse)
    return _FAST_DIVIDE(dividend, divisor) if is_fast(context, "reciprocal", dividend) else None


_DIVIDED = {"fh": infix("/"), "c": call("km::complex_divide")}
DIVIDE = Operation("divide", operator.truediv, _DIVIDED, refine=_quicker_quotient, derivative="d / y; -(d / y) * r")
define(DIVIDE, np.divide)
_RATIOS = either(lambda op: all(map(is_exact_as_double, op.operands)), call("km::small_ratio"), call("km::ratio"))
_RATIO = Operation("ratio", np.divide, {"i": _RATIOS}, exact=operator.truediv, result=lambda _: FLOAT)


@rule_for(operator.truediv)
def _true_divide(context: Context, x: ir.Expr, y: ir.Expr, /) -> ir.Expr:
    joined = common_type((x, y))
    if joined.kind in "biu" and joined.weak:  # Python rounds the exact quotient, not the operands
        is_power_of_two = isinstance(y, ir.Const) and int(y.value).bit_count() <= 1
        if not is_power_of_two or isinstance(x, ir.Const):
            return _RATIO(*as_operator(context, (x, y)))
        joined = FLOAT
    elif joined.kind in "iu":
        joined = F64
    return DIVIDE.apply(context, cast(x, joined), cast(y, joined))


def _dividing(row_name: str) -> Callable[[Context, ir.Expr, ir.Expr], ir.Expr | None]:
    def refine(context: Context, dividend: ir.Expr, divisor: ir.Expr) -> ir.Expr | None:
        if not number_type(divisor).is_integer:
            return None
        divisor = context.reusable(divisor)
        message = "integer division or modulo by zero"
        context.check(NOT_EQUAL(divisor, like(0, divisor)), "division", "ZeroDivisionError", message)
        return divisor if equals(divisor, 0) else primitive(row_name, dividend, divisor)

    return refine


def _is_by_positive(op: ir.Op) -> bool:
    divisor = op.operands[1]
    return isinstance(divisor, ir.Const) and bool(divisor.value > 0)


def _is_by_power_of_two(op: ir.Op) -> bool:
    divisor = op.operands[1]
    return isinstance(divisor, ir.Const) and bool(1 <= divisor.value < math.inf) and _has_one_bit(divisor.value)


def _has_one_bit(number: Any) -> bool:
    return bool(int(number) == number) and int(number).bit_count() == 1


def _floored(symbol: str, helper: str, bits_symbol: str, bits_operand: Callable[[int], int]) -> Spelling:
    """Signed `//` or `%`. By a power of two they are a shift and a mask, whatever the dividend's sign."""
    general = either(is_exact, infix(symbol), either(_is_by_positive, call(f"{helper}_by_positive"), call(helper)))

    def spell(op: ir.Op, operands: Sequence[Code]) -> Code:
        dividend, divisor = op.operands
        if isinstance(divisor, ir.Const) and _is_by_power_of_two(op):
            const = like(bits_operand(int(divisor.value)), divisor)
            return infix(bits_symbol)(ir.Op(op.name, (dividend, const), op.type), (operands[0], spell_constant(const)))
        return general(op, operands)

    return spell


_QUOTIENTS = ("floor_divide", "ceil_div")  # the lowest `int` over -1 does not fit
OF_A_REMAINDER = "d; -d * rint((x - r) / y)"


def _division(name: str, fold: Callable[[Any, Any], Any], forms: dict[str, Spelling], exact: Any = None) -> Operation:
    grows = name in _QUOTIENTS
    derivative = "0; 0" if grows else OF_A_REMAINDER
    return Operation(name, fold, forms, exact=exact or fold, refine=_dividing(name), grows=grows, derivative=derivative)


FLOOR_DIVIDE = _division(
    "floor_divide",
    operator.floordiv,
    {
        "i": _floored("/", "km::floor_div", ">>", lambda divisor: divisor.bit_length() - 1),
        "u": infix("/"),
        "f": either(_is_by_power_of_two, call("km::binary_floor_div"), call("km::real_floor_div")),
    },
)
REMAINDER = _division(
    "remainder",
    operator.mod,
    {
        "i": _floored("%", "km::mod", "&", lambda divisor: divisor - 1),
        "u": infix("%"),
        "f": either(_is_by_power_of_two, call("km::binary_mod"), call("km::real_mod")),
    },
)
define(FLOOR_DIVIDE, np.floor_divide, python=operator.floordiv)
define(REMAINDER, np.remainder)


@rule_for(operator.mod)
def _modulo(context: Context, x: ir.Expr, y: ir.Expr, /) -> Result:
    if x.type is y.type is INT and isinstance(y, ir.Const) and y.value > INT.limits[1] and _has_one_bit(y.value):
        return RULES[operator.and_](context, x, ir.Const(y.value - 1, INT))  # 64 bits do not hold the divisor
    return REMAINDER.apply(context, *as_operator(context, (x, y)))


_FMOD = _division("fmod", np.fmod, {"i": call("km::truncated_mod"), "u": infix("%"), "f": libm("fmod")})
RULES[math.fmod] = rule_of(define(_FMOD, np.fmod), as_exact_math, 2)
_CEIL_DIVIDE = _division(
    "ceil_div",
    lambda dividend, divisor: ceil_div(int(dividend), int(divisor)),
    {"i": either(is_exact, call("km::natural_ceil_div"), call("km::ceil_div")), "u": call("km::natural_ceil_div")},
)
define(_CEIL_DIVIDE, python="ceil_div", arity=2)


def _divmod(context: Context, *operands: ir.Expr) -> tuple[ir.Expr, ...]:
    dividend, divisor = map(context.reusable, operands)
    quotient = FLOOR_DIVIDE.apply(context, dividend, divisor)
    if number_type(divisor).is_integer:  # the divisor has been checked
        return quotient, divisor if equals(divisor, 0) else REMAINDER(dividend, divisor)
    return quotient, REMAINDER.apply(context, dividend, divisor)


RULES[divmod] = lambda context, x, y, /: _divmod(context, *as_operator(context, (x, y)))
RULES[np.divmod] = lambda context, x, y, /: _divmod(context, *as_ufunc(np.divmod)(context, (x, y)))


def _integer_reciprocal(context: Context, value: ir.Expr) -> ir.Expr:
    value = context.reusable(value)
    multiple = SUBTRACT(like(1, value), _FMOD.apply(context, like(1, value), value))
    return MULTIPLY(multiple, value)  # 1 * value for 1 and -1, and else 0


_RECIPROCAL = Composed(lambda context, value: DIVIDE.apply(context, like(1, value), value))
define(Operation("reciprocal", None, {"iu": Composed(_integer_reciprocal), "fhc": _RECIPROCAL}), np.reciprocal)


def check_not_negative(context: Context, value: ir.Expr, message: str) -> ir.Expr:
    """The value, after a ValueError for a negative one. Such a constant gives 0, since no code after it runs."""
    if number_type(value).kind != "i":
        return value
    value = context.reusable(value)
    condition = GREATER_EQUAL(value, like(0, value))
    context.check(condition, "value", "ValueError", message)
    return like(0, value) if condition == ir.FALSE else value


_NEGATIVE_POWER = "an integer cannot be raised to a negative integer power; make the base a float"


def _fold_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, np.integer):
        return pow(int(base), int(exponent), 1 << 64)
    return base**exponent


def _exact_power(base: int, exponent: int) -> Any:
    if abs(base) > 1:
        require_width((base.bit_length() - 1) * exponent)
    return base**exponent


_AS_BASE = Operation("as_base", lambda x: -x if x == -math.inf else x + 0, {"f": call("km::as_base")}, derivative="d")


def _cheaper_power(context: Context, base: ir.Expr, exponent: ir.Expr) -> ir.Expr | None:
    scalar = number_type(base)
    exponent = check_not_negative(context, exponent, _NEGATIVE_POWER)
    if scalar.weak and isinstance(base, ir.Const) and isinstance(exponent, ir.Const):
        return POWER(base, exponent)
    if equals(exponent, 1):
        return base
    if equals(exponent, 2):
        return _square(context, base)
    # Two roundings are still within the error of CUDA's pow.
    if (equals(exponent, 3) or equals(exponent, 4)) and (scalar.is_integer or not context.strict_math):
        base = context.reusable(base)
        square = _square(context, base)
        return MULTIPLY.apply(context, base, square) if equals(exponent, 3) else _square(context, square)
    if scalar.is_integer and equals(base, 2):
        return primitive("left_shift", like(1, base), exponent)
    if scalar.kind == "f" and equals(base, 2):  # CUDA's pow need not be exact even for whole powers
        return OPERATIONS["exp2"].apply(context, exponent)
    if scalar.kind == "f" and equals(exponent, -1):
        return DIVIDE.apply(context, like(1, base), base)
    if scalar.kind == "f" and (equals(exponent, 0.5) or equals(exponent, -0.5)):
        return OPERATIONS["sqrt" if equals(exponent, 0.5) else "rsqrt"].apply(context, _AS_BASE(base))
    return POWER(base, exponent)


POWER = Operation(
    "power", _fold_power, {"iu": call("km::power"), "f": libm("pow"), "c": call("km::complex_power")},
    exact=_exact_power, refine=_cheaper_power, grows=True,
    derivative="where(y == 0, 0, d * y * power(x, y - 1)); where((x == 0) & (real(y) >= 0), 0, d * r * log(x))",
)  # fmt: skip
define(POWER, np.power, np.float_power)
RULES[math.pow] = rule_of(POWER, as_math, 2)


@rule_for(operator.pow)
def _power(context: Context, base: ir.Expr, exponent: ir.Expr, /) -> ir.Expr:
    if common_type((base, exponent)) is INT and isinstance(exponent, ir.Const) and exponent.value < 0:
        base, exponent = cast(base, FLOAT), cast(exponent, FLOAT)
    return POWER.apply(context, *as_operator(context, (base, exponent)))


def _modular_power(base: Any, exponent: Any, modulus: Any) -> int:
    return pow(int(base), int(exponent), int(modulus))


_MODULAR_POWER = Operation("modular_power", _modular_power, {"iu": call("km::modular_power")}, exact=_modular_power)


@rule_for(pow)
def _pow(context: Context, base: ir.Expr, exp: ir.Expr, mod: ir.Expr | None = None) -> ir.Expr:
    if mod is None:
        return _power(context, base, exp)
    base, exp, mod = as_operator(context, (base, exp, mod))
    if not number_type(mod).is_integer:
        raise WrongType
    mod = context.reusable(mod)
    context.check(NOT_EQUAL(mod, like(0, mod)), "value", "ValueError", "pow() 3rd argument cannot be 0")
    exp = check_not_negative(context, exp, _NEGATIVE_POWER)
    return mod if equals(mod, 0) else _MODULAR_POWER(base, exp, mod)
