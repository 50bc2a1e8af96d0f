"""The comparisons, among them `is` and `in`."""

from __future__ import annotations

import ast
import operator

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import creation, reductions
from kernelmacro.compiler.lower.calling import prelude
from kernelmacro.compiler.lower.calling.functions import call_function, call_method
from kernelmacro.compiler.lower.calling.operators import apply, truth
from kernelmacro.compiler.lower.calling.symbols import SYMBOLS
from kernelmacro.compiler.lower.data import bools
from kernelmacro.compiler.lower.data.arithmetic import all_of, any_of, compute
from kernelmacro.compiler.lower.data.constants import fold
from kernelmacro.compiler.lower.data.structs import method_of
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Series,
    Static,
    Tuple,
    Value,
    Vector,
)
from kernelmacro.compiler.lower.values.numbers import (
    as_number,
)
from kernelmacro.compiler.lower.values.types import named_type, type_of
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL, INT, ScalarType


def compare(frame: Frame, how: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(how, ast.Is | ast.IsNot):
        same = _identical(frame, left, right)
        return same if isinstance(how, ast.Is) else ir.negation(same)
    if isinstance(how, ast.In | ast.NotIn):
        found = _contains(frame, right, left)
        return bools.as_python(frame, found) if isinstance(how, ast.In) else ir.negation(found)
    return apply(frame, SYMBOLS[type(how)][0], [left, right])


def _identical(frame: Frame, left: Value, right: Value) -> ir.Expr:
    if isinstance(left, Static) and isinstance(right, Static):
        first = named_type(left)
        same_type = first is not None and not isinstance(first, ScalarType) and first == named_type(right)
        return ir.Const(left.value is right.value or same_type, BOOL)
    if type_of(left) is type_of(right) and (type_of(left) is BOOL or Static in (type(left), type(right))):
        return truth(frame, apply(frame, operator.eq, [left, right]))
    if any(isinstance(side, Static) or type_of(side) is BOOL for side in (left, right)):
        return ir.FALSE
    raise NotUsable("`is` compares types, enum members and `None`", "compare values with `==`")


def _contains(frame: Frame, items: Value, wanted: Value) -> ir.Expr:
    if (method := method_of(frame, items, "__contains__")) is not None:
        return truth(frame, call_method(frame, method, items, [wanted]))
    if isinstance(items, Static):
        return as_number(fold(frame, operator.contains, [items, wanted]))
    if isinstance(items, Tuple | Vector):
        wanted = frame.saved(wanted)
        return any_of([truth(frame, apply(frame, operator.eq, [wanted, item])) for item in items.items])
    if isinstance(items, Series) and items.kind == "range" and items.items[2] == ir.Const(1, INT):
        number = frame.reusable(as_number(wanted, "`in`"))
        if isinstance(number.type, ScalarType) and number.type.is_integer:
            start, stop, _ = map(as_number, items.items)
            return all_of([compute(frame, operator.le, start, number), compute(frame, operator.lt, number, stop)])
    if isinstance(items, AnyArray) and len(items.shape) > 1:
        matches = creation.as_array(frame, apply(frame, operator.eq, [items, wanted]))
        return as_number(reductions.reduced(frame, np.logical_or, matches, range(len(matches.shape))))
    return truth(frame, call_function(frame, prelude.FUNCTIONS["contains"], [items, wanted]))
