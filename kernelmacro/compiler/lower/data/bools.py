"""Kernels have one `bool`, Python's. This tracks which values would be NumPy's, where that changes a result.

With an `int`, NumPy's `bool` gives an `i64`. `np.True_ + np.True_` is `True`, which is hardly ever meant, and refused.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.unit import Unit
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL, I64, INT

_ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow, divmod),
    *(operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor),
)


def as_operands(frame: Frame, function: object, operands: list[ir.Expr]) -> list[ir.Expr]:
    if function not in _ARITHMETIC or not any(is_numpys(frame.unit, operand) for operand in operands):
        return operands
    if function is operator.add and all(operand.type is BOOL and operand != ir.FALSE for operand in operands):
        message = "`+` between NumPy's `bool`s is their `or`, and does not count them"
        raise NotUsable(message, "write `int(a) + b` to count, or `a | b`")
    has_int = any(operand.type is INT for operand in operands)
    return [operations.cast(x, I64) if has_int and x.type is BOOL else x for x in operands]


def note(frame: Frame, function: object, operands: Sequence[ir.Expr | None], result: ir.Expr) -> None:
    if result.type is BOOL and not isinstance(result, ir.Const):
        is_operator = getattr(function, "__module__", "") == "_operator" and function is not operator.not_
        unit, numbers = frame.unit, filter(None, operands if is_operator else ())
        if isinstance(function, np.ufunc) or any(not ir.number_type(x).weak or is_numpys(unit, x) for x in numbers):
            unit.evidence.numpy_bools.add(result)


def as_python(frame: Frame, truth: ir.Expr) -> ir.Expr:
    """The result of `bool(...)`, `any`, `all` or `in`."""
    if not is_numpys(frame.unit, truth):
        return truth
    frame.unit.evidence.settled_bools.add(variable := frame.temporary(truth))
    return variable


def as_element(frame: Frame, number: ir.Expr) -> ir.Expr:
    """A `bool` that comes out of an array is NumPy's."""
    if number.type is not BOOL:
        return number
    frame.unit.evidence.settled_bools.add(variable := frame.temporary(number))
    frame.unit.evidence.numpy_bools.add(variable)
    return variable


def is_numpys(unit: Unit, value: ir.Expr) -> bool:
    """Whether it is on some path."""
    if value.type is not BOOL:
        return False
    origins = unit.definitions.origins(value, _short_circuit, opaque=unit.evidence.settled_bools) or ()
    return any(isinstance(origin, ir.Load) or origin in unit.evidence.numpy_bools for origin in origins)


def _short_circuit(expr: ir.Expr) -> Sequence[ir.Expr] | None:
    return (expr.left, expr.right) if isinstance(expr, ir.Logical) else None
