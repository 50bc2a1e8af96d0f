"""Subscripts of tuples, vectors, structs and types. Those of arrays are in `array_indexing`."""

from __future__ import annotations

import ast
import operator
from functools import partial

import numpy as np

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays import creation
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.data import elements, series
from kernelmacro.compiler.lower.data.arithmetic import compile_time_int, integer
from kernelmacro.compiler.lower.data.constants import fold, is_compile_time, lift, table, unlift
from kernelmacro.compiler.lower.data.rearranging import permuted
from kernelmacro.compiler.lower.data.structs import method_of
from kernelmacro.compiler.lower.flow.join_types import joined_types
from kernelmacro.compiler.lower.state.frame import Frame, lowers
from kernelmacro.compiler.lower.state.unsupported import refusal_to_launch
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.storage.addresses import in_range
from kernelmacro.compiler.lower.storage.sweeps import element_type
from kernelmacro.compiler.lower.syntax import array_indexing
from kernelmacro.compiler.lower.syntax.keys import Bounds, Index, Key, checked_index, evaluate_key, from_start
from kernelmacro.compiler.lower.values.kinds import AnyArray, Place, Series, Slice, Static, Tuple, Value, Vector
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe, named_type, type_value
from kernelmacro.frontend import composites
from kernelmacro.frontend.items import KernelItem, NotUsable, StructItem
from kernelmacro.model.promotion import promote_all
from kernelmacro.model.types import ScalarType, TupleType, VectorType, members, real_type

_LONGEST_SELECTION = 8  # a longer tuple of constants becomes a table


@lowers(ast.Subscript)
def _subscript(frame: Frame, node: ast.Subscript) -> Value:
    return subscript(frame, *evaluate_key(frame, partial(frame.reference, node.value), node.slice))


def subscript(frame: Frame, base: Value, key: Key) -> Value:
    if isinstance(base, AnyArray):
        return array_indexing.indexed(frame, base, key)
    if isinstance(base, Static):
        return _of_static(frame, base, key)
    if (method := method_of(frame, base, "__getitem__")) is not None:
        return call_method(frame, method, base, [key_value(key)])
    if isinstance(base, Place) and isinstance(base.type, TupleType | VectorType) and isinstance(key[0], Index):
        position = sequence_position(frame, len(members(base.type)), key)
        if isinstance(position, ir.Const):
            return tensors.in_memory(frame, elements.member(base, position.value))
        whole = elements.read(frame, base)
        assert isinstance(whole, Tuple | Vector)
        return series.pick(frame, whole.items, position)
    base = elements.read(frame, base)
    if isinstance(base, Series) and base.kind == "range" and len(key) == 1 and isinstance(key[0], Index):
        return series.item(frame, base, checked_index(frame, key[0], series.length(frame, base), "the range"))
    if not isinstance(base, Tuple | Vector):
        raise NotUsable(f"{describe(base)} cannot be indexed", "only arrays, tuples and vectors can")
    if isinstance(key[0], Bounds) and len(key) == 1:
        return type(base)(base.items[_compile_time_slice(frame, key[0])])
    position = sequence_position(frame, len(base.items), key)
    constants = [item for item in base.items if isinstance(item, ir.Const)]
    if not isinstance(position, ir.Const) and len(constants) == len(base.items) > _LONGEST_SELECTION:
        types = joined_types(frame.unit, constants)
        if len(types) == 1:
            return _from_table(frame, constants, types[0], position)
    return tensors.in_memory(frame, series.pick(frame, base.items, position))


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


def _compile_time_slice(frame: Frame, part: Bounds) -> slice:
    start, stop, step = (
        None if bound.is_(None) else compile_time_int(frame, bound.value, "a tuple's slice")
        for bound in (part.start, part.stop, part.step)
    )
    if step == 0 or any(
        n is not None and n < 0 and not b.from_end for n, b in ((start, part.start), (stop, part.stop))
    ):
        raise NotUsable("this slice has a zero step or a negative bound", "write a leading minus to count from the end")
    return slice(start, stop, step)


def _joined(frame: Frame, key: Key, *, as_columns: bool) -> Value:
    """`np.r_[...]` or `np.c_[...]`. Python's numbers take the type of the arrays beside them."""
    values = [part.value for part in key if isinstance(part, Index) and not isinstance(part.value, Static)]
    if len(values) < len(key) or not values:
        remedy = "write `np.arange` for a slice, or call `np.concatenate`"
        raise NotUsable("in a kernel, `np.r_` and `np.c_` join only numbers and arrays", remedy)
    values = [creation.as_array(frame, each) if creation.is_sequence(each) else as_number(each) for each in values]
    of = promote_all(
        element_type(each) if isinstance(each, AnyArray) else ir.number_type(as_number(each)) for each in values
    ).sized
    arrays = [creation.as_array(frame, each, of) for each in values]
    rank = 2 if as_columns else 1
    arrays = [permuted(frame, a, [*range(len(a.shape)), *[None] * (rank - len(a.shape))]) for a in arrays]
    return creation.concatenated(frame, arrays, len(arrays[0].shape) - 1 if as_columns else 0)


def _of_static(frame: Frame, base: Static, key: Key) -> Value:
    if isinstance(base.value, str) and isinstance(key[0], Bounds):
        return Static(base.value[_compile_time_slice(frame, key[0])])
    if base.value is None:
        raise NotUsable("this is `None`, which cannot be indexed", "put it under `if ... is not None:`")
    if isinstance(base.value, KernelItem):
        raise refusal_to_launch(base.value)
    if base.value is np.s_ or base.value is np.index_exp:
        parts = [p.value if isinstance(p, Index) else Slice((p.start.value, p.stop.value, p.step.value)) for p in key]
        return frame.saved(parts[0] if len(parts) == 1 and base.value is np.s_ else Tuple(tuple(parts)))
    is_constant = all(isinstance(part, Index) and is_compile_time(part.value) for part in key)
    if (base.value is np.r_ or base.value is np.c_) and not is_constant:
        return _joined(frame, key, as_columns=base.value is np.c_)
    if base.value in (language.Array, language.MutArray):
        return base
    given = key_value(key)
    arguments = given.items if isinstance(given, Tuple) else (given,)
    types = [named_type(argument) for argument in arguments]
    if base.value is language.Vector:
        if len(types) != 2 or not isinstance(types[0], ScalarType):
            raise NotUsable("a vector's type has a number type and a length", "write `km.Vector[f32, 4]`")
        return Static(composites.vector_type(types[0], compile_time_int(frame, arguments[1], "a vector's length")))
    if base.value is language.Tensor:
        if not types or types[0] is None:
            raise NotUsable("a tensor's type has a number type and lengths", "write `km.Tensor[f64, 3, 3]`")
        shape = [compile_time_int(frame, length, "a tensor's length") for length in arguments[1:]]
        return Static(composites.tensor_type(types[0], shape))
    if base.value is language.Real and isinstance(types[0], ScalarType):
        return type_value(real_type(types[0]))
    if base.value is tuple and all(types):
        return Static(TupleType(tuple(each for each in types if each)))
    if isinstance(base.value, StructItem):
        pairs = zip(types, arguments, strict=True)
        filled = [named or compile_time_int(frame, argument, "a length") for named, argument in pairs]
        return lift(frame, composites.struct_type(base.value, filled))
    return fold(frame, operator.getitem, [base, given])
