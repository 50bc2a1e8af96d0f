"""Comparisons, logic, and the choice of the smaller or the larger."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Code
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.conversions import common_type, convert, is_exact_as_double, limits_of
from kernelmacro.compiler.operations.namesakes import RULES, all_as, as_join, define, rule_for
from kernelmacro.compiler.operations.spelling import (
    binary,
    c_cast,
    call,
    either,
    infix,
    prefix,
    spell_constant,
)
from kernelmacro.compiler.operations.table import (
    Composed,
    Forms,
    Operation,
    WrongType,
    any_of,
    both,
    cast,
    fits,
    like,
    predicate,
    select,
    truth,
    typed,
)
from kernelmacro.model.types import BOOL, COMPLEX, FLOAT, INT, SCALARS, U64


class Comparison(Operation):
    """An operation that knows when the limits of an integer type decide it: C++ compilers warn of such comparisons."""

    def __init__(self, ufunc: np.ufunc, test: Callable[[Any, Any], bool], symbol: str) -> None:
        self.test = test
        self.is_order = symbol not in ("==", "!=")
        plain = infix(symbol)

        def spell(op: ir.Op, operands: Sequence[Code]) -> Code:
            decided = self.decided(*op.operands)
            return spell_constant(decided) if decided else plain(op, operands)

        super().__init__(ufunc.__name__, ufunc, {"biu": spell, "fhc": plain}, exact=test, result=predicate)
        RULES[test] = lambda context, x, y, /: compare(context, self, x, y)
        RULES[ufunc] = lambda context, x, y, /: compare(context, self, *_as_numpy_numbers(x, y))

    def __call__(self, *operands: ir.Expr) -> ir.Expr:
        decided = self.decided(*operands) if number_type(operands[0]).kind in "biu" else None
        return decided or super().__call__(*operands)

    def decided(self, left: ir.Expr, right: ir.Expr) -> ir.Const | None:
        """The outcome for two integers, if one is a constant and the other's value cannot matter."""
        const, other = (left, right) if isinstance(left, ir.Const) else (right, left)
        if not isinstance(const, ir.Const):
            return None
        number, (lowest, highest) = int(const.value), limits_of(other)
        samples = [int(other.value)] if isinstance(other, ir.Const) else [lowest, highest]
        if len(samples) > 1 and lowest < number < highest:
            return None
        outcomes = {self.test(number, x) if const is left else self.test(x, number) for x in samples}
        return ir.Const(outcomes.pop(), BOOL) if len(outcomes) == 1 else None


LESS = Comparison(np.less, operator.lt, "<")
LESS_EQUAL = Comparison(np.less_equal, operator.le, "<=")
GREATER = Comparison(np.greater, operator.gt, ">")
GREATER_EQUAL = Comparison(np.greater_equal, operator.ge, ">=")
EQUAL = Comparison(np.equal, operator.eq, "==")
NOT_EQUAL = Comparison(np.not_equal, operator.ne, "!=")

# Has the sign of `real - integer` with nothing rounded.
_EXCESS = Operation(
    "excess",
    lambda real, integer: real if math.isnan(real) else (float(real) > int(integer)) - (float(real) < int(integer)),
    {"f": either(lambda op: is_exact_as_double(op.operands[1]), call("km::small_excess"), call("km::excess"))},
    count=INT,
    derivative="0; 0",
)


def _as_numpy_numbers(*operands: ir.Expr) -> Sequence[ir.Expr]:
    joined = common_type(operands) if all(number_type(operand).weak for operand in operands) else None
    return [cast(operand, joined.sized) for operand in operands] if joined in (FLOAT, COMPLEX) else operands


def compare(context: Context, operation: Comparison, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """Integers compare exactly whatever their types, and so does Python's `int` with its `float`."""
    outcome = _compare(context, operation, left, right)
    for operand in (left, right) if isinstance(outcome, ir.Const) else ():
        if operand.type is INT and not isinstance(operand, ir.Const) and limits_of(operand) == INT.limits:
            # The outcome rests on its having 64 bits. This check always holds, but counts as a use of the whole value.
            operand = context.reusable(operand)
            context.check(EQUAL(operand, operand), "overflow", "OverflowError", "")
    return outcome


def _compare(context: Context, operation: Comparison, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    types = {number_type(left), number_type(right)}
    if all(scalar.kind in "biu" for scalar in types):
        return operation.decided(left, right) or _compare_integers(context, operation, left, right)
    if types == {INT, FLOAT}:
        return _compare_int_with_float(operation, left, right)
    if operation.is_order and common_type((left, right)) is COMPLEX:
        raise WrongType
    return operation(*as_join(context, (left, right)))


def _compare_integers(context: Context, operation: Comparison, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    for const, other in ((left, right), (right, left)):
        if isinstance(const, ir.Const) and fits(int(const.value), number_type(other)):
            return operation(cast(left, number_type(other)), cast(right, number_type(other)))
    types = (number_type(left), number_type(right))
    if U64 in types and any(scalar.kind == "i" for scalar in types):
        signed_is_left = right.type is U64
        signed = context.reusable(left if signed_is_left else right)
        unsigned = operation(cast(signed, U64), right) if signed_is_left else operation(left, cast(signed, U64))
        if operation.test(-1, 0) if signed_is_left else operation.test(0, -1):
            return any_of(LESS(signed, like(0, signed)), unsigned)
        return both(GREATER_EQUAL(signed, like(0, signed)), unsigned)
    joined = INT if INT in types else common_type((left, right))
    return operation(cast(left, joined), cast(right, joined))


def _compare_int_with_float(operation: Comparison, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if isinstance(left, ir.Const) and isinstance(right, ir.Const):
        return ir.Const(operation.test(left.value, right.value), BOOL)
    real, integer = (left, right) if left.type is FLOAT else (right, left)

    def ordered(for_real: ir.Expr, for_integer: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return (for_real, for_integer) if real is left else (for_integer, for_real)

    if isinstance(real, ir.Const):
        return _compare_with_constant(operation, integer, real.value, constant_is_left=real is left)
    if isinstance(integer, ir.Const):
        nearest = cast(integer, FLOAT)
        assert isinstance(nearest, ir.Const)
        if nearest.value == integer.value:
            return operation(*ordered(real, nearest))
        # No float equals it, so a float is on the same side of it as of the float just below.
        below = nearest.value if nearest.value < integer.value else math.nextafter(nearest.value, -math.inf)
        if not operation.is_order:
            return ir.Const(operation is NOT_EQUAL, BOOL)
        holds_above = operation.test(1, 0) if real is left else operation.test(0, 1)
        return (GREATER if holds_above else LESS_EQUAL)(real, typed(below, FLOAT))
    return operation(*ordered(_EXCESS(real, integer), typed(0, FLOAT)))


def _compare_with_constant(operation: Comparison, integer: ir.Expr, real: float, *, constant_is_left: bool) -> ir.Expr:
    """`i < 2.5` is `i <= 2`, which needs no floating point."""

    def holds(number: float) -> bool:
        return operation.test(real, number) if constant_is_left else operation.test(number, real)

    if not -(2.0**63) <= real < 2.0**63 or not (operation.is_order or real.is_integer()):
        return ir.Const(holds(0), BOOL)
    floor = typed(math.floor(real), INT)
    if real.is_integer():
        return operation(floor, integer) if constant_is_left else operation(integer, floor)
    return (GREATER if holds(math.inf) else LESS_EQUAL)(integer, floor)


def _spell_in_range(op: ir.Op, operands: Sequence[Code]) -> Code:
    scalar = number_type(op.operands[0])
    unsigned = SCALARS[f"u{scalar.bits}"]
    index, length = (
        spell_constant(typed(operand.value, unsigned)) if isinstance(operand, ir.Const)
        else c_cast(code, unsigned) if scalar is not unsigned else code
        for operand, code in zip(op.operands, operands, strict=True)
    )  # fmt: skip
    is_empty = isinstance(op.operands[1], ir.Const) and op.operands[1].value == 0
    return spell_constant(ir.FALSE) if is_empty else binary(index, "<", length)


def _in_range(index: int, length: int) -> bool:
    return 0 <= index < length


Operation("in_range", _in_range, {"iu": _spell_in_range}, exact=_in_range, result=predicate)
LOGICAL_NOT = Operation("logical_not", operator.not_, {"b": prefix("!")})


@rule_for(operator.not_, np.logical_not)
def _not(context: Context, x: ir.Expr, /) -> ir.Expr:
    return LOGICAL_NOT(x) if x.type is BOOL else compare(context, EQUAL, x, ir.Const(0, INT))


RULES[np.logical_and] = lambda context, x, y, /: both(truth(x), truth(y))
RULES[np.logical_or] = lambda context, x, y, /: any_of(truth(x), truth(y))
RULES[np.logical_xor] = lambda context, x, y, /: NOT_EQUAL(truth(x), truth(y))

BOTH = Composed(lambda context, left, right: both(left, right))
EITHER = Composed(lambda context, left, right: any_of(left, right))


# As in PyTorch, two operands that tie share the derivative, but a value that equals its bound in `np.clip` has it all.
_OF_THE_CHOSEN = "where(x == y, d / 2, where(x == r, d, 0)); where(x == y, d / 2, where(y == r, d, 0))"
_OF_A_BOUND = "where((x == r) & (x != y), d, 0); where((x == r) & (x != y), 0, d)"


def _extremes(
    name: str, beats: Callable[[Any, Any], bool], pick: Callable[..., Any], logic: Composed
) -> tuple[Operation, Operation]:
    """Python's `min` keeps its first operand unless it is beaten, `np.minimum` prefers NaN, and `np.fmin` a number.

    It gives `np.minimum`, and the same for a bound and a float to be clipped.
    """

    def keeping_the_second(a: Any, b: Any) -> Any:
        return a if a != a or beats(a, b) else b

    def preferring_nan(a: Any, b: Any) -> Any:
        if a.dtype.kind == "c" or a.dtype.itemsize == 2:  # of two equal zeros, NumPy keeps the first only for these
            return a if a != a or not (b != b or beats(b, a)) else b
        return keeping_the_second(a, b)

    def preferring_numbers(a: Any, b: Any) -> Any:
        if a == b == 0 and a.dtype.kind != "c":  # CUDA puts -0.0 below 0.0
            return b if beats(math.copysign(1, b), math.copysign(1, a)) else a
        return b if b == b and (a != a or beats(b, a)) else a

    python, numpy = call(f"km::{name}"), call(f"km::{name}imum")
    first = call(f"km::first_{name}imum")
    narrow = either(lambda op: number_type(op).bits == 8, numpy, first)
    forms: Forms = {"b": logic, "iu": python, "f": numpy, "h": narrow, "c": first}
    row = partial(Operation, derivative=_OF_THE_CHOSEN)
    integers = define(row(f"{name}imum", preferring_nan, forms, exact=pick), getattr(np, f"{name}imum"))
    clipping = Operation(f"clipping_{name}imum", keeping_the_second, {"fh": numpy}, derivative=_OF_A_BOUND)
    forms = {"biu": Composed(integers.apply), "fc": call(f"km::f{name}")}
    define(row(f"f{name}", preferring_numbers, forms), getattr(np, f"f{name}"))
    builtin = row(name, lambda a, b: b if beats(b, a) else a, {"biu": Composed(integers.apply), "fhc": python})

    @rule_for(pick)
    def rule(context: Context, first: ir.Expr, /, *others: ir.Expr) -> ir.Expr:
        if common_type((first, *others)) is COMPLEX:
            raise WrongType
        return reduce(partial(builtin.apply, context), as_join(context, (first, *others)))

    return integers, clipping


MINIMUM, _AT_MOST = _extremes("min", np.less, min, BOTH)
MAXIMUM, _AT_LEAST = _extremes("max", np.greater, max, EITHER)


@rule_for(np.where)
def _where(context: Context, condition: ir.Expr, x: ir.Expr, y: ir.Expr, /) -> ir.Expr:
    return select(truth(condition), *all_as(context, (x, y), common_type((x, y)).sized))


@rule_for(np.clip)
def _clip(
    context: Context,
    a: ir.Expr,
    a_min: ir.Expr | None = None,
    a_max: ir.Expr | None = None,
    *,
    min: ir.Expr | None = None,
    max: ir.Expr | None = None,
) -> ir.Expr:
    a = convert(context, a, number_type(a).sized)
    bounds = [(operation, bound) for operation, bound in ((MAXIMUM, a_min or min), (MINIMUM, a_max or max)) if bound]
    joined = common_type([a, *(bound for _, bound in bounds)]).sized
    a = cast(a, joined)
    for operation, bound in bounds:
        if bound.type is INT and joined.is_integer:  # NumPy ignores a bound that is wider than the type
            limit = ir.Const(joined.limits[operation is MINIMUM], INT)
            if isinstance(bound, ir.Const) or (fits(limit.value, INT) and joined.sized is not INT.sized):
                bound = operation(bound, limit)
        bound = convert(context, bound, joined)
        if joined.kind == "f":  # the order lets a zero keep its sign
            a = (_AT_MOST if operation is MINIMUM else _AT_LEAST).apply(context, bound, a)
        else:
            a = operation.apply(context, a, bound)
    return a
