"""Indexing and slicing."""

from __future__ import annotations

import ast
import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.data import elements, fields, series
from kernelmacro.compiler.lower.data.addresses import address_product, address_sum, in_range, to_address
from kernelmacro.compiler.lower.data.arithmetic import as_int, compile_time_int, compute, integer
from kernelmacro.compiler.lower.data.constants import fold, lift, table, unlift
from kernelmacro.compiler.lower.data.structs import method_of
from kernelmacro.compiler.lower.flow.join_types import joined_types
from kernelmacro.compiler.lower.state.frame import Frame, lowers
from kernelmacro.compiler.lower.state.unsupported import refusal_to_launch
from kernelmacro.compiler.lower.values.kinds import NONE, Place, Series, Static, Tuple, Value, Vector, View
from kernelmacro.compiler.lower.values.numbers import as_number, is_number
from kernelmacro.compiler.lower.values.types import describe, named_type, type_value
from kernelmacro.compiler.operations import select
from kernelmacro.frontend import composites
from kernelmacro.frontend.items import KernelItem, NotUsable, StructItem
from kernelmacro.model.layout import WIDE_LIMIT
from kernelmacro.model.types import U64, ScalarType, TupleType, VectorType, members, real_type

_LONGEST_SELECTION = 8  # a longer tuple of constants becomes a table


@dataclass(frozen=True)
class Index:
    value: Value
    from_end: bool = False  # written with a leading minus
    node: ast.expr | None = None

    def is_(self, thing: object) -> bool:
        return isinstance(self.value, Static) and self.value.value is thing


@dataclass(frozen=True)
class Slice:
    start: Index
    stop: Index
    step: Index


Key = list[Index | Slice]


def has_leading_minus(node: ast.expr | None) -> bool:
    while isinstance(node, ast.BinOp):
        node = node.left
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def key_of(value: Value, node: ast.expr | None) -> Key:
    """The key for a value that is used as an index, and may be a tuple of them."""
    if not isinstance(value, Tuple):
        return [Index(value, has_leading_minus(node), node)]
    parts = node.elts if isinstance(node, ast.Tuple) else []
    written = parts if len(parts) == len(value.items) else [None] * len(value.items)
    return [Index(item, has_leading_minus(part), part) for item, part in zip(value.items, written, strict=True)]


def evaluate_key(frame: Frame, base: partial[Value], node: ast.expr) -> tuple[Value, Key]:
    """Evaluates what is subscripted, and then the subscript."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    written = [w for p in parts for w in ((p.lower, p.upper, p.step) if isinstance(p, ast.Slice) else (p,)) if w]
    subject, *values = frame.in_order([base, *(partial(_part_of_key, frame, each) for each in written)])
    indices = {each: Index(value, has_leading_minus(each), each) for each, value in zip(written, values, strict=True)}
    if len(parts) == 1 and parts[0] is node and not isinstance(node, ast.Slice):
        return subject, key_of(values[0], node)
    key: Key = []
    for part in parts:
        if isinstance(part, ast.Slice):
            key.append(Slice(*(indices[end] if end else Index(NONE) for end in (part.lower, part.upper, part.step))))
        else:
            key += key_of(indices[part].value, part) if isinstance(part, ast.Starred) else [indices[part]]
    return subject, key


def _part_of_key(frame: Frame, node: ast.expr) -> Value:
    return elements.value_of(
        frame, ast.copy_location(ast.Tuple([node]), node) if isinstance(node, ast.Starred) else node
    )


@lowers(ast.Subscript)
def _subscript(frame: Frame, node: ast.Subscript) -> Value:
    return subscript(frame, *evaluate_key(frame, partial(frame.reference, node.value), node.slice))


def subscript(frame: Frame, base: Value, key: Key) -> Value:
    if isinstance(base, View):
        return index_array(frame, base, key)
    if isinstance(base, Static):
        return _of_static(frame, base, key)
    if (method := method_of(frame, base, "__getitem__")) is not None:
        return call_method(frame, method, base, [key_value(key)])
    if isinstance(base, Place) and isinstance(base.type, TupleType | VectorType) and isinstance(key[0], Index):
        position = sequence_position(frame, len(members(base.type)), key)
        if isinstance(position, ir.Const):
            return elements.member(base, position.value)
        whole = elements.read(frame, base)
        assert isinstance(whole, Tuple | Vector)
        return series.pick(frame, whole.items, position)
    base = elements.read(frame, base)
    if isinstance(base, Series) and base.kind == "range" and len(key) == 1 and isinstance(key[0], Index):
        return series.item(frame, base, checked_index(frame, key[0], series.length(frame, base), "the range"))
    if not isinstance(base, Tuple | Vector):
        raise NotUsable(f"{describe(base)} cannot be indexed", "only arrays, tuples and vectors can")
    if isinstance(key[0], Slice) and len(key) == 1:
        return type(base)(base.items[_compile_time_slice(frame, key[0])])
    position = sequence_position(frame, len(base.items), key)
    constants = [item for item in base.items if isinstance(item, ir.Const)]
    if not isinstance(position, ir.Const) and len(constants) == len(base.items) > _LONGEST_SELECTION:
        types = joined_types(frame.unit, constants)
        if len(types) == 1:
            return _from_table(frame, constants, types[0], position)
    return series.pick(frame, base.items, position)


def _from_table(frame: Frame, constants: list[ir.Const], joined: ScalarType, position: ir.Expr) -> Value:
    data = np.array([unlift(operations.convert(frame, constant, joined)) for constant in constants], joined.dtype)
    return operations.convert(frame, as_number(series.item(frame, table(frame, data, "table"), position)), joined)


def key_value(key: Key) -> Value:
    """The key as `__getitem__` gets it."""
    values = [part.value for part in key if isinstance(part, Index)]
    if len(values) != len(key):
        raise NotUsable("only arrays and tuples can be sliced", "pass the bounds to a method")
    return values[0] if len(values) == 1 else Tuple(tuple(values))


def sequence_position(frame: Frame, length: int, key: Key) -> ir.Expr:
    if len(key) != 1 or not isinstance(key[0], Index):
        raise NotUsable("a tuple or a vector takes one index", "index it once for each level, as in `t[i][j]`")
    position = from_start(frame, key[0], integer(length))
    if length == 0 or (isinstance(position, ir.Const) and not 0 <= position.value < length):
        remedy = "only an index that is written with a leading minus counts from the end"
        is_negative = isinstance(position, ir.Const) and position.value < 0 and not key[0].from_end
        remedy = remedy if is_negative else "use a smaller one"
        raise NotUsable(f"this index is out of range for {length} items", remedy)
    message = f"index {{0}} is out of range for length {length}"
    frame.check(in_range(position, integer(length)), "bounds", "IndexError", message, (position,))
    return position


def _compile_time_slice(frame: Frame, part: Slice) -> slice:
    start, stop, step = (
        None if bound.is_(None) else compile_time_int(frame, bound.value, "a tuple's slice")
        for bound in (part.start, part.stop, part.step)
    )
    if step == 0 or any(
        n is not None and n < 0 and not b.from_end for n, b in ((start, part.start), (stop, part.stop))
    ):
        raise NotUsable("this slice has a zero step or a negative bound", "write a leading minus to count from the end")
    return slice(start, stop, step)


def _of_static(frame: Frame, base: Static, key: Key) -> Value:
    if isinstance(base.value, str) and isinstance(key[0], Slice):
        return Static(base.value[_compile_time_slice(frame, key[0])])
    if base.value is None:
        raise NotUsable("this is `None`, which cannot be indexed", "put it under `if ... is not None:`")
    if isinstance(base.value, KernelItem):
        raise refusal_to_launch(base.value)
    if base.value in (language.Array, language.MutArray):
        return base
    given = key_value(key)
    arguments = given.items if isinstance(given, Tuple) else (given,)
    types = [named_type(argument) for argument in arguments]
    if base.value is language.Vector:
        if len(types) != 2 or not isinstance(types[0], ScalarType):
            raise NotUsable("a vector's type has a number type and a length", "write `km.Vector[f32, 4]`")
        return Static(composites.vector_type(types[0], compile_time_int(frame, arguments[1], "a vector's length")))
    if base.value is language.Real and isinstance(types[0], ScalarType):
        return type_value(real_type(types[0]))
    if base.value is tuple and all(types):
        return Static(TupleType(tuple(each for each in types if each)))
    if isinstance(base.value, StructItem):
        pairs = zip(types, arguments, strict=True)
        filled = [named or compile_time_int(frame, argument, "a length") for named, argument in pairs]
        return lift(frame, composites.struct_type(base.value, filled))
    return fold(frame, operator.getitem, [base, given])


def from_start(frame: Frame, index: Index, length: ir.Expr, role: str = "an index") -> ir.Expr:
    number = frame.reusable(as_int(frame, index.value, role))
    if not index.from_end:
        return number
    is_negative = compute(frame, operator.lt, number, 0)
    return frame.reusable(select(is_negative, compute(frame, operator.add, length, number), number))


def checked_index(frame: Frame, index: Index, length: ir.Expr, what: str) -> ir.Expr:
    with frame.at(index.node):
        if isinstance(index.value, View):
            raise NotUsable("an index must be an integer, not an array", "loop over the indices")
        written = frame.reusable(as_int(frame, index.value, "an index"))
        if is_number(index.value) and index.value.type is U64 and not index.from_end:  # the bounds check covers it
            written = replace(written, overflow=None) if isinstance(written, ir.Op) else written
    position = from_start(frame, Index(written, index.from_end), length)
    shown = written if not isinstance(written, ir.Const) else integer(max(-(2**63), min(written.value, 2**63 - 1)))
    message = f"index {{0}} is out of bounds for {what} with length {{1}}"
    frame.check(in_range(position, length), "bounds", "IndexError", message, (shown, length))
    return position


def index_array(frame: Frame, array: View, key: Key) -> View | Place:
    match key:
        case [Index(Static(str(name)))]:
            return fields.field_view(array, name)
    rank = len(array.shape)
    used = sum(1 for part in key if isinstance(part, Slice) or not (part.is_(None) or part.is_(...)))
    if used > rank:
        message = f"`{array.name}` has {rank} dimension{'s' * (rank != 1)}, and this has {used} indices"
        raise NotUsable(message, "an array's annotation gives its rank, as in `Array[f32, :, :]`")
    offset: ir.Expr = integer(0, frame.unit.address_type)
    kept: list[tuple[ir.Expr, ir.Expr]] = []
    axes = [(axis, *pair) for axis, pair in enumerate(zip(array.shape, array.strides, strict=True))]
    for part in key:
        if isinstance(part, Index) and part.is_(None):
            kept.append((integer(1), integer(0, frame.unit.address_type)))
        elif isinstance(part, Index) and part.is_(...):
            kept += [(length, stride) for _, length, stride in axes[: rank - used]]
            del axes[: rank - used]
            used = rank
        else:
            axis, length, stride = axes.pop(0)
            what = f"`{array.name}`" if rank == 1 else f"axis {axis} of `{array.name}`"
            if isinstance(part, Index):
                position = checked_index(frame, part, length, what)
            else:
                position, count, step = _sliced(frame, part, length, what)
                kept.append((count, frame.reusable(address_product(to_address(frame, step), stride))))
            offset = address_sum(offset, address_product(to_address(frame, position), stride))
    kept += [(length, stride) for _, length, stride in axes]
    return series.located(array, offset, tuple(n for n, _ in kept), tuple(stride for _, stride in kept))


def _sliced(frame: Frame, part: Slice, length: ir.Expr, what: str) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """The first position, the count and the step, by Python's rules."""
    step = integer(1) if part.step.is_(None) else frame.reusable(_clamped(frame, part.step.value, "a slice's step"))
    frame.check(compute(frame, operator.ne, step, 0), "value", "ValueError", "slice step cannot be zero")
    if step == integer(0):
        step = integer(1)
    backwards = frame.reusable(compute(frame, operator.lt, step, 0))
    lowest = frame.reusable(select(backwards, integer(-1), integer(0)))
    highest = frame.reusable(compute(frame, operator.add, length, lowest))

    def bound(index: Index, default: ir.Expr) -> ir.Expr:
        if index.is_(None):
            return frame.reusable(default)
        written = frame.reusable(_clamped(frame, index.value, "a slice bound"))
        position = from_start(frame, Index(written, index.from_end), length)
        if index.from_end:
            position = compute(frame, max, position, lowest)
        else:
            message = f"slice bound {{0}} is negative, for {what} with length {{1}}"
            frame.check(compute(frame, operator.ge, position, 0), "bounds", "IndexError", message, (position, length))
        is_start = position == integer(0) and lowest == integer(0)
        return position if is_start or position == highest else frame.reusable(compute(frame, min, position, highest))

    start = bound(part.start, select(backwards, highest, lowest))
    stop = bound(part.stop, select(backwards, lowest, highest))
    if step == integer(1) and start == integer(0):
        return start, stop, step
    count = frame.saved_leaf(series.range_length(frame, start, stop, step))
    frame.assume(compute(frame, operator.le, count, length))
    if not (isinstance(step, ir.Const) and abs(step.value) == 1):
        step = select(compute(frame, operator.gt, count, 1), step, integer(1))  # a longer step may not fit an address
    return frame.reusable(compute(frame, max, start, 0)) if backwards != ir.FALSE else start, count, step


def _clamped(frame: Frame, value: Value, role: str) -> ir.Expr:
    """The value as an `int`. One that is too large for that is past the end of every array."""
    if is_number(value) and value.type is U64:
        value = compute(frame, min, value, WIDE_LIMIT)
    number = as_int(frame, value, role)
    return integer(max(-WIDE_LIMIT, min(number.value, WIDE_LIMIT))) if isinstance(number, ir.Const) else number
