"""Every operation as a line of Python, the edge values of every type, and what Python and NumPy make of them."""

import ast
import cmath
import itertools
import math
import operator
import os
import random
import warnings
from functools import cache

import numpy as np
from ml_dtypes import finfo

import kernelmacro as km
from kernelmacro.compiler import ir, operations
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL, SCALARS, real_type, scalar_type

EXHAUSTIVE = bool(os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE"))  # takes minutes
TYPES = list(SCALARS.values())
NAMES = {"np": np, "math": math, "cmath": cmath, "km": km, **{t.name: t.python_type for t in TYPES}}
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature and f is not np.isnat},
    key=lambda ufunc: ufunc.__name__,
)


def calls(template, names):
    return [template.format(name) for name in names.split()]


UNARY = [
    *calls("{}a", "- + ~"),
    "not a",
    *calls("{}(a)", "abs round complex km.popc km.clz km.ffs km.brev km.rsqrt"),
    *calls("np.{}(a)", "real imag angle round sinc nan_to_num isposinf isneginf"),
    *(f"np.{ufunc.__name__}(a)" for ufunc in UFUNCS if ufunc.nin == 1),
    *calls("math.{}(a)", "sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh"),
    *calls("math.{}(a)", "atanh erf erfc gamma lgamma fabs floor ceil trunc isnan isinf isfinite degrees radians"),
    *calls("math.{}(a)", "frexp modf ulp isqrt hypot gcd"),
    *calls("cmath.{}(a)", "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    *calls("cmath.{}(a)", "phase polar isnan isinf isfinite"),
    *calls("a ** {}", "0 1 2 3 4 7 -1 0.5 -0.5"),
    *calls("a {} 8", "// % << >> /"),
    *calls("a {} 1", "// %"),
    *calls("a {} 7", "// % * & - /"),
    *calls("a {} -3", "// % < =="),
    *calls("a {} 2.5", "< >= == // *"),
    *calls("{} < a", "300 -1 0 18446744073709551615 9007199254740993 1e30"),
    *calls("round(a, {})", "0 1 2 -1 -2"),
    "2 ** (a & 63)",
    "2.0 ** a",
    "np.clip(a, -1, 300)",
    "np.round(a, 1)",
    "math.factorial(a & 127)",
]
CONVERSIONS = [f"{scalar}(a)" for scalar in TYPES]
OPERATORS = calls("a {} b", "+ - * / // % ** << >> & | ^ < <= > >= == !=")
BINARY = [
    *OPERATORS,
    *calls("{}(a, b)", "min max divmod complex round km.mul_hi km.ceil_div np.isclose"),
    *(f"np.{ufunc.__name__}(a, b)" for ufunc in UFUNCS if ufunc.nin == 2),
    *calls("math.{}(a, b)", "atan2 hypot pow fmod remainder copysign nextafter log ldexp isclose gcd lcm"),
    *calls("cmath.{}(a, b)", "rect isclose"),
    *calls("math.{}(a & 127, b & 63)", "comb perm"),
    "pow(a, b, 101)",
    "pow(a, 5, b)",
    "km.fma(a, b, a)",
    "cmath.log(a, b)",
    "int(i32(a)) / int(i16(b))",
    "int(i32(a)) < float(b)",
    "np.clip(a, b, 100)",
    "np.where(a, a, b)",
]


def type_lists(text):
    """The types of the line's operands: each on its own, and mixed pairs. For the quick run, a seeded few of those."""
    if text not in BINARY:
        return [(scalar,) for scalar in TYPES]
    mixed = list(itertools.permutations(TYPES, 2))
    count = (len(mixed) if EXHAUSTIVE else 24) if text in OPERATORS else 12 if EXHAUSTIVE else 3
    return [(scalar, scalar) for scalar in TYPES] + random.Random(text).sample(mixed, count)


@cache
def edges(scalar):
    if scalar is BOOL:
        return [False, True]
    if scalar.is_integer:
        low, high = scalar.limits
        wanted = (low, low + 1, -25, -4, -1, 0, 1, 2, 7, 15, scalar.bits, 2**53 + 1, high // 2 + 1, high)
        return [scalar.python_type(n) for n in dict.fromkeys(wanted) if low <= n <= high]
    if scalar.kind == "f":
        info = finfo(scalar.dtype)
        wanted = (-math.inf, -300.7, -2.5, -1, -0.0, 0, info.smallest_subnormal, 0.1, 0.5, 1, 2, 2.675, 3.5, 90)
        with np.errstate(all="ignore"):
            found = [scalar.python_type(float(x)) for x in (*wanted, 2.0**63, info.max, math.inf)]
        return [*(x for x in found if x == x), scalar.python_type(math.nan)]  # f8e4m3 overflows to NaN
    parts = (-math.inf, -2.5, -1, -0.0, 0, 1e-20, 0.5, 1, 89, 1e20, math.inf, math.nan)
    return [scalar.python_type(complex(x, y)) for x in parts for y in parts]


@cache
def samples(text, types):
    """Combinations of edge values: all for the operators on one type, and a seeded choice for the rest."""
    stride = 11 if len(types) > 1 else 1
    every = list(itertools.product(*(edges(t)[:: stride if t.kind == "c" else 1] for t in types)))
    if EXHAUSTIVE or (text in OPERATORS and len(set(types)) == 1) or len(every) <= 32:
        return every
    return random.Random(f"{text}{types}").sample(every, 32)


class Fault(Exception):
    pass


class Folder:
    """The context in which the table folds a line whose operands are all constants."""

    strict_math, fast_math, checked, span = True, (), True, None

    def check(self, condition, kind, error, message, values=()):
        if condition == ir.FALSE:
            raise Fault(error)

    def reusable(self, value):
        return value


SYMBOLS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_"},
    **{ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not_"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}


@cache
def _builder(text):
    def visit(node):
        match node:
            case ast.Name(name):
                return lambda context, names: names[name]
            case ast.Constant(value):
                return lambda context, names: None if value is None else operations.constant(value)
            case ast.UnaryOp(symbol, operand):
                function, arguments = getattr(operator, SYMBOLS[type(symbol)]), [operand]
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                function, arguments = getattr(operator, SYMBOLS[type(symbol)]), [left, right]
            case ast.Call(callee, arguments):
                function = eval(ast.unparse(callee), NAMES)
        parts, to = [visit(argument) for argument in arguments], scalar_type(function)
        if to and len(parts) == 1:
            return lambda context, names: operations.convert(context, parts[0](context, names), to, explicit=True)
        return lambda context, names: operations.apply(context, function, [part(context, names) for part in parts])

    return visit(ast.parse(text, mode="eval").body)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def build(text, operands, context=None):
    """The IR that the table makes of the line, whose names are `a` and `b`."""
    return as_tuple(_builder(text)(context or Folder(), dict(zip("ab", operands, strict=False))))


def fold(text, *values):
    return tuple(const.value for const in build(text, map(operations.constant, values)))


@cache
def result_types(text, types):
    """The types of the line's results at run time, or None if it is refused or always faults."""
    try:
        return tuple(result.type for result in build(text, [ir.Var("v", scalar) for scalar in types]))
    except (NotUsable, Fault):
        return None


@cache
def folded_table(text, types):
    """For each sample its results, the name of its fault, or None where only a run-time operand is accepted.

    A constant `int` may have any size, but a run-time one overflows.
    """

    def outcome(values):
        try:
            results = fold(text, *values)
            is_past_64_bits = any(type(value) is int and not -(2**63) <= value < 2**63 for value in results)
            return "OverflowError" if is_past_64_bits else results
        except Fault as fault:
            return str(fault)
        except NotUsable:
            return None

    return [outcome(values) for values in samples(text, types)]


_compiled = cache(lambda text: compile(text, "<case>", "eval"))


def in_python(text, *values):
    """What Python and NumPy give, or the exception that they raise."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return as_tuple(eval(_compiled(text), NAMES, dict(zip("ab", values, strict=False))))
        except (ArithmeticError, ValueError, TypeError) as error:
            return error


ROUNDED = (
    *("sqrt", "cbrt", "exp", "log", "sin", "cos", "tan", "erf", "gamma", "hypot", "angle", "phase", "polar", "rect"),
    *("pow", "**", "degrees", "radians"),
)


def agree(text, types, got, expected):
    """Exactly, zeros' signs included; or within a few units in the last place where the operation is not exact."""
    if type(got) is type(expected) and got == expected and got != 0:
        return True
    scalar = operations.constant(got).type
    if scalar.kind in "biu":
        return int(got) == int(expected)
    with np.errstate(all="ignore"):
        got, expected = complex(got), complex(scalar.python_type(expected))
    is_complex = any(t.kind == "c" for t in (*types, scalar))
    is_rounded = is_complex or (any(word in text for word in ROUNDED) and text not in ("np.sqrt(a)", "math.sqrt(a)"))
    info = finfo(real_type(scalar).dtype)
    size = max((abs(part) for part in (expected.real, expected.imag) if math.isfinite(part)), default=0)
    size = max(size, 1) if "lgamma" in text else size  # near its roots, only the absolute error is small
    ulps = 1 if scalar.bits == 16 else 1024 if is_complex and ("pow" in text or "**" in text or "exp2" in text) else 8
    slack = ulps * (float(info.eps) * size + float(info.smallest_subnormal)) if is_rounded else 0
    return all(
        (x != x and y != y)
        or (x == y and (is_rounded or math.copysign(1, x) == math.copysign(1, y)))
        or (is_rounded and abs(x - y) <= slack)
        for x, y in ((got.real, expected.real), (got.imag, expected.imag))
    )
