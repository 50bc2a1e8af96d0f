"""Operators and scalar functions, on numbers, vectors, tuples, structs and compile-time values."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.calling import on_arrays
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.calling.symbols import MIRRORED, SYMBOL_OF, Function, special_name
from kernelmacro.compiler.lower.data import bools, series
from kernelmacro.compiler.lower.data.arithmetic import all_of, compile_time_int
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.data.constants import fold, is_compile_time
from kernelmacro.compiler.lower.data.elements import read
from kernelmacro.compiler.lower.data.structs import method_of
from kernelmacro.compiler.lower.flow.join_types import joined_types
from kernelmacro.compiler.lower.flow.mixed import for_each_type, selection
from kernelmacro.compiler.lower.lints import precision
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Mixed,
    Series,
    Static,
    Struct,
    Tuple,
    Value,
    Vector,
    is_none,
)
from kernelmacro.compiler.lower.values.leaves import map_leaves
from kernelmacro.compiler.lower.values.numbers import (
    alternatives,
    as_number,
    by_type,
    counts_as_number,
    is_number,
    is_scalar,
    refuse_unfinished,
)
from kernelmacro.compiler.lower.values.types import describe, named_type
from kernelmacro.frontend.items import Item, NotUsable
from kernelmacro.model.promotion import promote
from kernelmacro.model.types import BOOL, INT, ScalarType


def apply(
    frame: Frame,
    function: Function,
    operands: Sequence[Value],
    keywords: Mapping[str, Value] | None = None,
    node: ast.AST | None = None,
) -> Value:
    """An operator, or a function of the operations table."""
    name = f"`{SYMBOL_OF.get(function) or function.__name__}`"
    if any(isinstance(operand, Struct) for operand in operands):
        return _overloaded(frame, function, name, [read(frame, operand) for operand in operands])
    if on_arrays.applies(function, [*operands, *(keywords or {}).values()]):
        return on_arrays.mapped(frame, apply, function, name, operands, keywords or {}, node)
    if function in (min, max) and len(operands) == 2 and all(map(counts_as_number, operands)):
        chosen = _extreme_of_two_types(frame, function, *operands)
        if chosen is not None:
            return chosen
    given = [*operands, *(keywords or {}).values()]
    if any(isinstance(value, Mixed) for value in given) and not any(isinstance(value, Tuple) for value in given):
        return _for_each_type(frame, function, operands, keywords or {}, node)
    vectors = [operand for operand in operands if isinstance(operand, Vector)]
    if vectors:
        return _elementwise(frame, function, operands, keywords, node, len(vectors[0].items))
    if any(isinstance(operand, Tuple) for operand in operands) and function in SYMBOL_OF:
        return _on_tuples(frame, function, name, operands)
    plain = [operand for operand in operands if not is_none(operand)]
    if not all(map(counts_as_number, operands if function in SYMBOL_OF else plain)):
        if any(map(is_scalar, operands)):
            for operand in operands:
                refuse_unfinished(operand)
        if function in (operator.eq, operator.ne):
            equal = _statically_equal(frame, *operands)
            return equal if function is operator.eq else ir.negation(equal)
        is_item = any(isinstance(operand, Static) and isinstance(operand.value, Item) for operand in operands)
        if all(map(is_compile_time, operands)) and not is_item:
            return fold(frame, function, operands, keywords)
    if function is operator.matmul:
        raise NotUsable("`@` multiplies arrays, and these are single numbers", "use `*`")
    skipped = [] if function in SYMBOL_OF else [operand for operand in operands if operand not in plain]
    numbers: list[Any] = [None if operand in skipped else as_number(operand, name) for operand in operands]
    named = {key: None if is_none(value) else as_number(value, name) for key, value in (keywords or {}).items()}
    result = operations.apply(frame, function, bools.as_operands(frame, function, numbers), named)
    parts = result if isinstance(result, tuple) else (result,)
    for part in parts if function is not complex else ():
        precision.check_arithmetic(frame, part, node)
    bools.note(frame, function, numbers, parts[0])
    bounded = tuple(map(frame.bounded, parts))
    return Tuple(bounded) if isinstance(result, tuple) else bounded[0]


def _extreme_of_two_types(frame: Frame, function: Function, first: Value, second: Value) -> Value | None:
    """`min` and `max` give one of their operands as it is. None where one type serves for both."""
    is_mixed = isinstance(first, Mixed) or isinstance(second, Mixed)
    is_decided = isinstance(first, ir.Const) and isinstance(second, ir.Const)
    if not (is_mixed or is_decided) and len(joined_types(frame.unit, [as_number(first), as_number(second)])) == 1:
        return None
    first, second = (map_leaves(value, lambda leaf, _: frame.reusable(leaf)) for value in (first, second))
    beats = truth(frame, apply(frame, operator.lt if function is min else operator.gt, [second, first]))
    if isinstance(beats, ir.Const):
        return second if beats.value else first
    return selection(frame, [frame.reusable(beats)], [second, first])


def _for_each_type(
    frame: Frame, function: Function, operands: Sequence[Value], keywords: Mapping[str, Value], node: ast.AST | None
) -> Value:
    """Applies the function where an operand is Mixed."""
    given = [*operands, *keywords.values()]
    position, mixed = next((n, value) for n, value in enumerate(given) if isinstance(value, Mixed))

    def applied(number: Value) -> Value:
        values = [*given[:position], number, *given[position + 1 :]]
        named = dict(zip(keywords, values[len(operands) :], strict=True))
        return apply(frame, function, values[: len(operands)], named, node)

    common = _type_for_every_path(function, mixed, given[1 - position]) if len(operands) == len(given) == 2 else None
    if common is not None:
        return applied(coerce(frame, mixed, common, "this"))
    return for_each_type(frame, mixed, applied)


def _type_for_every_path(function: Function, mixed: Mixed, other: Value) -> ScalarType | None:
    """The sized type in which the operator computes, if that is the same whichever type the Mixed operand has."""
    other = other.items[0] if isinstance(other, Vector) else other
    if not is_number(other) or not (function in SYMBOL_OF or isinstance(function, np.ufunc)):
        return None
    common, *others = {promote(scalar, ir.number_type(other)) for scalar in mixed.types}
    # Comparisons, true division and NumPy's functions need not convert an `int` to the other operand's integer type.
    is_arithmetic = function in SYMBOL_OF and special_name(function) not in (*MIRRORED, "truediv")
    converts = is_arithmetic or not common.is_integer
    return common if converts and not (others or common.weak or function is np.ldexp) else None


def _statically_equal(frame: Frame, left: Value, right: Value) -> ir.Expr:
    first, second = named_type(left), named_type(right)
    if first is not None and second is not None and not isinstance(first, ScalarType):
        return ir.Const(first == second, BOOL)
    if is_compile_time(left) and is_compile_time(right):
        return as_number(fold(frame, lambda a, b: bool(a == b), [left, right]))
    for side in (left, right):
        if isinstance(side, Static) and isinstance(side.value, enum.Enum):
            as_number(side, "a comparison with a run-time value")
    return ir.FALSE


def _elementwise(
    frame: Frame,
    function: Function,
    operands: Sequence[Value],
    keywords: Mapping[str, Value] | None,
    node: ast.AST | None,
    length: int,
) -> Value:
    columns = []
    for operand in operands:
        if isinstance(operand, Vector) and len(operand.items) != length:
            raise NotUsable(f"these vectors have {length} and {len(operand.items)} items", "use vectors of one length")
        if isinstance(operand, Tuple):
            raise NotUsable("a vector does not combine with a tuple", "make the tuple a `km.Vector`")
        columns.append(operand.items if isinstance(operand, Vector) else (frame.saved(operand),) * length)
    lanes = [apply(frame, function, lane, keywords, node) for lane in zip(*columns, strict=True)]
    parts = [lane.items for lane in lanes if isinstance(lane, Tuple)]
    return Tuple(tuple(map(Vector, zip(*parts, strict=True)))) if parts else Vector(tuple(lanes))


def _overloaded(frame: Frame, function: Function, symbol: str, operands: Sequence[Value]) -> Value:
    name = special_name(function)
    attempts = [(name, list(operands))]
    if len(operands) == 2:
        attempts.append((MIRRORED.get(name, f"r{name}"), [operands[1], operands[0]]))
    for special, (receiver, *arguments) in attempts:
        if (method := method_of(frame, receiver, f"__{special}__")) is not None:
            result = call_method(frame, method, receiver, arguments)
            if not (isinstance(result, Static) and result.value is NotImplemented):
                return result
    if function is operator.ne:
        return ir.negation(truth(frame, _overloaded(frame, operator.eq, symbol, operands)))
    if function is operator.eq:
        left, right = operands
        if isinstance(left, Struct) and isinstance(right, Struct) and left.type.item == right.type.item:
            return apply(frame, function, [Tuple(left.items), Tuple(right.items)])
        return ir.FALSE
    struct = next(operand for operand in operands if isinstance(operand, Struct))
    missing = name if struct is operands[0] else attempts[-1][0]
    kinds = " and ".join(map(describe, operands))
    is_special = function in SYMBOL_OF or name in ("abs", "divmod", "round", "pow", "floor", "ceil", "trunc")
    remedy = f"give `{struct.type.item.name}` a `__{missing}__` method" if is_special else "apply it to a field"
    raise NotUsable(f"{symbol} is not defined for {kinds}", remedy)


def _on_tuples(frame: Frame, function: Function, symbol: str, operands: Sequence[Value]) -> Value:
    tuples = [operand.items for operand in operands if isinstance(operand, Tuple)]
    if len(tuples) == 2 and function is operator.add:
        return Tuple(tuples[0] + tuples[1])
    if len(tuples) == 1 and function is operator.mul:
        count = compile_time_int(frame, next(o for o in operands if not isinstance(o, Tuple)), "a tuple's length")
        frame.unit.reserve_statements(count * len(tuples[0]), frame.span)
        return Tuple(tuple(map(frame.saved, tuples[0])) * count)
    if function in (operator.eq, operator.ne):
        equal: ir.Expr = ir.FALSE
        if len(tuples) == 2 and len(tuples[0]) == len(tuples[1]):
            equal = all_of([truth(frame, apply(frame, operator.eq, pair)) for pair in zip(*tuples, strict=True)])
        return equal if function is operator.eq else ir.negation(equal)
    if len(tuples) == 2 and special_name(function) in MIRRORED:
        result: ir.Expr = ir.Const(function(len(tuples[0]), len(tuples[1])), BOOL)
        for left, right in reversed(list(zip(*tuples, strict=False))):
            pair = [frame.saved(left), frame.saved(right)]
            equal, ordered = (truth(frame, apply(frame, test, pair)) for test in (operator.eq, function))
            result = frame.bounded(operations.select(equal, result, ordered))
        return result
    kinds = " and ".join(map(describe, operands))
    raise NotUsable(f"{symbol} is not defined for {kinds}", "use `km.Vector` for elementwise arithmetic")


def truth(frame: Frame, value: Value) -> ir.Expr:
    if is_scalar(value):
        return by_type(value, list(map(operations.truth, alternatives(value))))
    if isinstance(value, Static):
        return ir.Const(bool(value.value), BOOL)
    if isinstance(value, Tuple):
        return ir.Const(bool(value.items), BOOL)
    if isinstance(value, Struct):
        method = method_of(frame, value, "__bool__") or method_of(frame, value, "__len__")
        return ir.TRUE if method is None else truth(frame, call_method(frame, method, value))
    if isinstance(value, Series) and value.kind == "range":
        return operations.truth(series.length(frame, value))
    if isinstance(value, AnyArray) and all(length == ir.Const(1, INT) for length in value.shape):
        return operations.truth(sweeps.element(frame, value, [sweeps.ZERO] * len(value.shape)))
    if isinstance(value, AnyArray):
        raise NotUsable(f"the truth of {describe(value)} is ambiguous", "use `.any()`, `.all()` or `np.where(...)`")
    raise NotUsable(f"the truth of {describe(value)} is ambiguous", "use `any(...)`, `all(...)` or `len(...)`")
