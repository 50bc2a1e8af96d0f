"""The Python functions that kernels may call, and the type rules by which each reaches its operation."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.conversions import (
    common_type,
    convert,
    promote,
    refuse_u64_with_signed,
    survives_in,
)
from kernelmacro.compiler.operations.table import Operation, WrongType, cast, fits, marked, require_64_bits, typed
from kernelmacro.model.promotion import promote_all
from kernelmacro.model.types import BOOL, COMPLEX, F32, FLOAT, INT, ScalarType, scalar_type

Result: TypeAlias = ir.Expr | tuple[ir.Expr, ...]
Rule: TypeAlias = Callable[..., Result]  # of the context, then the arguments as the namesake takes them
TypeRule: TypeAlias = Callable[[Context, Sequence[ir.Expr]], Sequence[ir.Expr]]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[object, Rule] = {}  # kernelmacro's own functions are keyed by name


def rule_for(*functions: object) -> Callable[[AnyRule], AnyRule]:
    """Makes the decorated function the rule of each of these."""

    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def rule_of(operation: Operation, type_rule: TypeRule, arity: int) -> Rule:
    """The rule that brings the operands to one type, and applies the operation."""

    def applied(context: Context, *operands: ir.Expr) -> ir.Expr:
        wide = [x.value for x in operands if isinstance(x, ir.Const) and x.type is INT and not fits(x.value, INT)]
        if operation.modular and wide and common_type(operands) is INT and not _all_constant(operands):
            operands = tuple(typed(x.value, INT) if isinstance(x, ir.Const) else x for x in operands)
            result = operation.apply(context, *type_rule(context, operands))
            if result.type is INT:
                return marked(context, result, wide[0])
            require_64_bits(ir.Const(wide[0], INT))  # as NumPy's functions do
        return operation.apply(context, *type_rule(context, operands))

    by_arity: tuple[Rule, ...] = (
        lambda context, x, /: applied(context, x),
        lambda context, x, y, /: applied(context, x, y),
        lambda context, x, y, z, /: applied(context, x, y, z),
    )
    return by_arity[arity - 1]


def define(
    operation: Operation, *ufuncs: np.ufunc, python: object = None, math_name: str = "", arity: int = 0
) -> Operation:
    """Gives the operation its namesakes: ufuncs, an operator or a built-in, and the function of `math` and `cmath`."""
    arity = arity or ufuncs[0].nin
    for ufunc in ufuncs:
        RULES[ufunc] = rule_of(operation, as_ufunc(ufunc), arity)
    if python is not None:
        RULES[python] = rule_of(operation, as_operator, arity)
    for module, type_rule in ((math, as_math), (cmath, as_cmath)):
        if hasattr(module, math_name):
            RULES[getattr(module, math_name)] = rule_of(operation, type_rule, arity)
    return operation


def _all_constant(operands: Sequence[ir.Expr]) -> bool:
    return all(isinstance(operand, ir.Const) for operand in operands)


def all_as(context: Context, operands: Sequence[ir.Expr], to: ScalarType) -> list[ir.Expr]:
    stays_exact = to is INT and _all_constant(operands)
    return [convert(context, operand, to, explicit=stays_exact) for operand in operands]


def as_join(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    return all_as(context, operands, common_type(operands))


def as_operator(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Python's operators: as a join, but a `bool` counts as 0 or 1."""
    joined = common_type(operands)
    return all_as(context, operands, INT if joined is BOOL else joined)


def as_index(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Functions that take any integer as Python's `int`."""
    if any(number_type(operand).kind not in "biu" for operand in operands):
        raise WrongType
    return [convert(context, operand, INT, explicit=True) for operand in operands]


def _inexact_type(operands: Sequence[ir.Expr], weakest: ScalarType) -> ScalarType:
    return reduce(promote, (scalar for scalar in map(number_type, operands) if scalar.kind in "fc"), weakest)


def as_real(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Takes integers as Python's `float`, and keeps the type of a sized float."""
    scalar = _inexact_type(operands, FLOAT)
    if scalar.kind == "c":
        raise WrongType
    return [cast(operand, scalar) for operand in operands]


def as_math(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    """`math` computes in `f32` at least. Of Python's floats, only a constant that `f32` can hold gives way."""
    operands = [cast(x, F32) if number_type(x).is_narrow_float else x for x in operands]
    is_single = _inexact_type(operands, FLOAT) is F32
    return (as_double if is_single and any(map(_needs_double, operands)) else as_real)(context, operands)


def _needs_double(operand: ir.Expr) -> bool:
    if isinstance(operand, ir.Select):
        return _needs_double(operand.if_true) or _needs_double(operand.if_false)
    return not survives_in(operand, F32) if isinstance(operand, ir.Const) else operand.type is FLOAT


def as_exact_math(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    """For the remainders, where the last digit of an operand can change the whole result."""
    converted = as_math(context, operands)
    is_rounded = (
        isinstance(new, ir.Const) and float(new.value) != old.value
        if isinstance(old, ir.Const)
        else number_type(old).is_integer and number_type(old).bits > 16
        for old, new in zip(operands, converted, strict=True)
    )
    return as_double(context, operands) if converted[0].type is F32 and any(is_rounded) else converted


def as_double(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    """For the functions of `math` whose whole result depends on the precision."""
    if any(number_type(operand).kind == "c" for operand in operands):
        raise WrongType
    return [cast(operand, FLOAT) for operand in operands]


def as_cmath(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
    scalar = _inexact_type(operands, COMPLEX)
    return [cast(operand, scalar) for operand in operands]


def as_ufunc(ufunc: np.ufunc) -> TypeRule:
    """The types of the loop that NumPy picks."""

    def type_rule(context: Context, operands: Sequence[ir.Expr]) -> list[ir.Expr]:
        loop = _loop(ufunc, tuple(map(number_type, operands)))
        return [convert(context, operand, scalar) for operand, scalar in zip(operands, loop, strict=True)]

    return type_rule


@cache
def _loop(ufunc: np.ufunc, types: tuple[ScalarType, ...]) -> list[ScalarType]:
    refuse_u64_with_signed(types)
    if any(scalar.ml_name for scalar in types):  # releases of ml_dtypes differ on Python's floats
        types = (promote_all(types),) * len(types)
    given: list[Any] = [scalar.python_type if scalar.weak and scalar is not BOOL else scalar.dtype for scalar in types]
    try:
        resolved = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[: ufunc.nin]
    except TypeError:
        raise WrongType from None
    loop = [scalar for scalar in map(scalar_type, resolved) if scalar]
    if len(loop) < len(resolved):
        raise WrongType
    return loop
