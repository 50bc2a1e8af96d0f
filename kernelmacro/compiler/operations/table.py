"""The table of operations: what a row of it holds, and how it builds and folds IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.cpp import Code
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.operations.context import Context
from kernelmacro.compiler.operations.spelling import Spelling, family
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL, COMPLEX, F32, FLOAT, INT, ScalarType, scalar_type

WIDEST_CONSTANT = 8192  # bits

OPERATIONS: dict[str, Operation] = {}


class WrongType(Exception):
    """An operation has no form for its operands. Whoever knows what the user called it words the error."""


@dataclass(frozen=True)
class Composed:
    """A form that is built from other operations, by a function of the context and the operands."""

    build: Callable[..., ir.Expr]


Forms: TypeAlias = Mapping[str, Spelling | Composed]

UNCHANGED = Composed(lambda context, value: value)


def always(value: bool) -> Composed:
    return Composed(lambda context, *operands: ir.Const(value, BOOL))


def predicate(operand: ScalarType) -> ScalarType:
    return BOOL


class Operation:
    """One operation on operands of one type.

    `fold` computes it on NumPy scalars, and `exact` on constants of Python's `int`, however wide. `forms` is keyed by
    the letters of `spelling.family`; narrow floats without a form of their own are computed in `f32`, as in NumPy.
    `refine(context, *operands)` adds the checks, and may give a cheaper or a stricter expression in its place.
    `result` gives the result's type from the operands'. `count` is the type of a last operand that differs from it.
    If `modular`, it needs only the low 64 bits of a wider constant. If it `grows`, it may take an `int` past 64 bits.

    `derivative` has a formula for each operand, with `;` between them: the change in the result `r`, if the operand
    (`x`, `y` or `z`) changes by `d`. Without one, a float that matters cannot pass through. An operation that is not
    holomorphic has a `complex_derivative` too: those formulas, and then the ones for their adjoints.
    """

    def __init__(
        self,
        name: str,
        fold: Callable[..., Any] | None,
        forms: Forms,
        *,
        exact: Callable[..., Any] | None = None,
        refine: Callable[..., ir.Expr | None] | None = None,
        result: Callable[[ScalarType], ScalarType] = lambda operand: operand,
        count: ScalarType | None = None,
        modular: bool = False,
        grows: bool = False,
        derivative: str | None = None,
        complex_derivative: tuple[str, str] | None = None,
    ) -> None:
        self.derivative, self.complex_derivative = derivative, complex_derivative
        self.name, self.fold, self.exact, self.refine = name, fold, exact, refine
        self.forms = {letter: form for letters, form in forms.items() for letter in letters}
        self.result, self.count, self.modular, self.grows = result, count, modular, grows or modular
        OPERATIONS[name] = self

    def apply(self, context: Context, *operands: ir.Expr) -> ir.Expr:
        """The operation with its checks, under the function's options."""
        scalar = number_type(operands[0])
        form = self.forms.get(family(scalar))
        if form is None and family(scalar) == "h" and "f" in self.forms:
            result = self.apply(context, *(cast(x, F32) if x.type is scalar else x for x in operands))
            return cast(result, scalar) if result.type is F32 else result
        if form is None:
            raise WrongType
        refined = self.refine and self.refine(context, *operands)
        result = refined or (form.build(context, *operands) if isinstance(form, Composed) else self(*operands))
        return marked(context, result) if self.grows and scalar is INT and result is not operands[0] else result

    def __call__(self, *operands: ir.Expr) -> ir.Expr:
        """The bare operation, folded if it can be."""
        result = self.result(number_type(operands[0]))
        constants = [operand for operand in operands if isinstance(operand, ir.Const)]
        if len(constants) == len(operands):
            return self._folded(constants, result)
        if result in (FLOAT, COMPLEX) and len(constants) == len(operands) - 1:
            # Left to run time, this would be double precision.
            variable = next(operand for operand in operands if not isinstance(operand, ir.Const))
            if choice := for_each_choice(variable, lambda arm: self(*(arm if x is variable else x for x in operands))):
                return choice
        for const in constants:
            require_64_bits(const)
        return ir.Op(self.name, operands, result)

    def _folded(self, operands: Sequence[ir.Const], result: ScalarType) -> ir.Const:
        if self.exact and operands[0].type is INT:
            with suppress(ArithmeticError):
                value = self.exact(*(operand.value for operand in operands))
                if result is not INT:
                    return typed(value, result)
                require_width(value.bit_length())
                return ir.Const(value, INT)
        for operand in operands:
            require_64_bits(operand)
        assert self.fold is not None
        with np.errstate(all="ignore"):
            return typed(self.fold(*(operand.type.dtype.type(operand.value) for operand in operands)), result)

    def spell(self, op: ir.Op, operands: Sequence[Code]) -> Code:
        form = self.forms[family(number_type(op.operands[0]))]
        assert not isinstance(form, Composed)
        return form(op, operands)

    def accepts(self, op: ir.Op) -> bool:
        """Whether the types of an Op of this operation are in order."""
        types = [number_type(operand).sized for operand in op.operands]
        if self.count is not None and types.pop() is not self.count.sized:
            return False
        spelled = callable(self.forms.get(family(types[0])))
        return spelled and len(set(types)) == 1 and number_type(op).sized is self.result(types[0]).sized


def marked(context: Context, result: ir.Expr, wide_constant: int | None = None) -> ir.Expr:
    """The result of an operation on `int`s, with the mark that has it checked if it may be seen to wrap."""
    if not (context.checked and isinstance(result, ir.Op)):
        return result
    return replace(result, overflow=ir.Overflow(context.span, wide_constant))


def primitive(name: str, *operands: ir.Expr) -> ir.Expr:
    """The named operation on operands of one type: folded if it can be, and with no checks."""
    return OPERATIONS[name](*operands)


def constant(number: Any) -> ir.Const:
    """The constant that holds a Python or NumPy number."""
    if isinstance(number, np.generic):
        scalar = scalar_type(number.dtype)
    else:  # a subclass, such as an enum, counts as its base
        scalar = next((weak for weak in (BOOL, INT, FLOAT, COMPLEX) if isinstance(number, weak.python_type)), None)
    if scalar is None:
        raise NotUsable(f"kernels have no numbers of type `{type(number).__name__}`", "convert it to a type like `f64`")
    return ir.Const(scalar.python_type(number), scalar)


def typed(number: Any, scalar: ScalarType) -> ir.Const:
    """The constant of a type nearest to a number of the same or a lower kind. Integers wrap."""
    if scalar.is_integer:
        lowest, _ = scalar.limits
        number = (int(number) - lowest) % (1 << scalar.bits) + lowest
    with np.errstate(all="ignore"):
        return ir.Const(scalar.python_type(number), scalar)


def like(number: float, value: ir.Expr) -> ir.Const:
    """The number as a constant of the value's type."""
    return typed(number, number_type(value))


def equals(value: ir.Expr, number: float) -> bool:
    """Whether the value is that very constant."""
    return isinstance(value, ir.Const) and bool(value.value == number)


def fits(number: int, scalar: ScalarType) -> bool:
    lowest, highest = scalar.limits
    return lowest <= number <= highest


def shown(number: int) -> str:
    return str(number) if number.bit_length() <= 128 else f"of {number.bit_length()} bits"


def require_64_bits(const: ir.Const) -> None:
    if const.type is INT and not fits(const.value, INT):
        raise NotUsable(
            f"the constant {shown(const.value)} does not fit a run-time `int`, which has 64 bits",
            "compute in `u64` or in a float, or reduce the constant first",
        )


def require_width(bits: float) -> None:
    if bits > WIDEST_CONSTANT:
        raise NotUsable(
            f"this integer constant is past the limit of {WIDEST_CONSTANT} bits",
            "compute it in a sized type or a float",
        )


def for_each_choice(value: ir.Expr, change: Callable[[ir.Const], ir.Expr]) -> ir.Expr | None:
    """If the value is one of several constants, the same choice between the changed constants."""
    match value:
        case ir.Const():
            return change(value)
        case ir.Op("convert", (flag,)) if flag.type is BOOL and value.type in (FLOAT, COMPLEX):
            return select(flag, change(like(1, value)), change(like(0, value)))
        case ir.Select(condition, if_true, if_false):
            first = for_each_choice(if_true, change)
            second = first and for_each_choice(if_false, change)
            return select(condition, first, second) if first and second else None
    return None


def select(condition: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
    if isinstance(condition, ir.Const):
        return if_true if condition.value else if_false
    for arm in (if_true, if_false):
        if isinstance(arm, ir.Const):
            require_64_bits(arm)
    return ir.Select(condition, if_true, if_false, if_true.type)


def both(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if isinstance(left, ir.Const):
        return right if left.value else left
    if isinstance(right, ir.Const):
        return left if right.value else right
    return ir.Logical("and", left, right)


def any_of(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if isinstance(left, ir.Const):
        return left if left.value else right
    if isinstance(right, ir.Const):
        return right if right.value else left
    return ir.Logical("or", left, right)


def truth(value: ir.Expr) -> ir.Expr:
    """`bool(value)`."""
    if isinstance(value, ir.Const):
        return ir.Const(bool(value.value), BOOL)
    return value if value.type is BOOL else primitive("not_equal", value, like(0, value))


def cast(value: ir.Expr, to: ScalarType) -> ir.Expr:
    """The conversion that never faults: integers wrap, and floats saturate. A complex number stays complex."""
    if value.type is to:
        return value
    if to is BOOL:
        return truth(value)
    if choice := for_each_choice(value, lambda const: _cast_constant(const, to)):
        return choice
    if isinstance(value, ir.Op) and value.name == "convert" and not value.overflow:
        (source,) = value.operands
        between = number_type(value)
        if _holds_exactly(between, number_type(source)) and (between.is_integer or not to.is_integer):
            return cast(source, to)
    return ir.Op("convert", (value,), to)


def _holds_exactly(wide: ScalarType, narrow: ScalarType) -> bool:
    if narrow is BOOL or wide.sized is narrow.sized:
        return True
    if wide.is_integer:
        return narrow.is_integer and all(fits(limit, wide) for limit in narrow.limits)
    return wide.kind == "f" and narrow.bits < wide.bits


def _cast_constant(const: ir.Const, to: ScalarType) -> ir.Const:
    number, source = const.value, const.type
    if source.kind == "f":
        number = float(number)
        if to.is_integer:
            lowest, highest = to.limits
            number = 0 if math.isnan(number) else min(max(number, lowest), highest)
    elif source.kind != "c" and not to.is_integer:
        number = _integer_as_float(int(number), double=to.bits >= (128 if to.kind == "c" else 64))
    return typed(number, to)


def _integer_as_float(number: int, *, double: bool) -> float:
    """Rounds once, as the processor does: by way of a double, a long integer would be rounded twice."""
    if not double and -(1 << 63) <= number < 1 << 64:
        return float(np.array(number, np.int64 if number < 0 else np.uint64).astype(np.float32))
    try:
        return float(number)
    except OverflowError:
        raise NotUsable(f"the constant {shown(number)} is too large for a float", "use `math.inf`") from None
