"""Between Python's objects and compile-time values."""

from __future__ import annotations

import enum
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.data import structs
from kernelmacro.compiler.lower.data.arithmetic import integer
from kernelmacro.compiler.lower.lints import precision
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import address_of
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.identity import Home
from kernelmacro.compiler.lower.values.kinds import (
    Elements,
    Origin,
    Series,
    Slice,
    Static,
    Tensor,
    Tuple,
    Value,
    Vector,
    View,
)
from kernelmacro.compiler.lower.values.types import describe, named_type
from kernelmacro.compiler.operations.constant_tables import table_position
from kernelmacro.frontend.comptime import runaway
from kernelmacro.frontend.items import NotUsable, StructConstant, StructItem
from kernelmacro.frontend.limits import MAX_STATEMENTS, MAX_TABLE_ELEMENTS
from kernelmacro.model.layout import layout
from kernelmacro.model.signature import is_named_tuple
from kernelmacro.model.types import ScalarType, VectorType, scalar_type


class NotCompileTime(NotUsable):
    def __init__(self, value: Value) -> None:
        remedy = "use a constant or a `Comptime` parameter"
        super().__init__(f"this {describe(value)} is not known at compile time", remedy)


def lift(frame: Frame, thing: Any, name: str = "table") -> Value:
    if isinstance(thing, enum.Enum | str | bytes):
        return Static(thing)
    if isinstance(thing, np.ndarray):
        return table(frame, thing, name) if thing.ndim else lift(frame, thing[()])
    if isinstance(thing, bool | int | float | complex | np.generic):
        if scalar_type(type(thing)) is None:
            raise NotUsable(f"a kernel has no type for `{type(thing).__name__}`", "convert it to a plain number")
        return operations.constant(bool(thing) if isinstance(thing, np.bool_) else thing)
    if isinstance(thing, tuple | list):
        if len(thing) > MAX_STATEMENTS:
            raise NotUsable(f"this tuple is past the limit of {MAX_STATEMENTS:,} items", "use a NumPy array")
        return Tuple(tuple(lift(frame, item, name) for item in thing), _named_class(thing))
    if isinstance(thing, slice):
        return Slice(tuple(lift(frame, bound) for bound in (thing.start, thing.stop, thing.step)))
    if isinstance(thing, range):
        return Series("range", (integer(thing.start), integer(thing.stop), integer(thing.step)))
    if isinstance(thing, language.Vector):
        return objects.fresh(structs.make_vector(frame, [lift(frame, lane) for lane in thing]), Home("constant"))
    if isinstance(thing, StructConstant):
        struct = thing.struct.type if isinstance(thing.struct, StructItem) else thing.struct
        arguments = [lift(frame, argument) for argument in thing.arguments]
        made = structs.construct(frame, struct, arguments, {})
        return objects.fresh(made, Home("constant"))
    if isinstance(thing, type) and issubclass(thing, language.Vector) and thing is not language.Vector:
        element = scalar_type(thing.element)
        thing = thing if element is None or thing.length is None else VectorType(element, thing.length)
    precision.note_type(frame, named_type(Static(thing)))
    return Static(thing)


def _named_class(items: Any) -> type | None:
    return type(items) if is_named_tuple(type(items)) else None


def table(frame: Frame, array: np.ndarray[Any, Any], name: str) -> View:
    element = frame.scope.struct_with_dtype(array.dtype) if array.dtype.names else scalar_type(array.dtype)
    if element is None:
        remedy = "make it with a struct's `dtype`" if array.dtype.names else "pass the array as a parameter"
        raise NotUsable(f"a constant table holds numbers or structs, not `{array.dtype}`", remedy)
    if array.size > MAX_TABLE_ELEMENTS:
        message = f"this table is past the limit of {MAX_TABLE_ELEMENTS:,} elements"
        raise NotUsable(message, "pass the array as a parameter")
    tables = frame.unit.tables
    if id(array) not in tables:
        flat = np.ascontiguousarray(array, layout(element)).ravel()
        buffer = ir.Buffer(name, ir.Pointer(element, writable=False), "table", flat.size, flat)
        tables[id(array)] = tables.setdefault((element, flat.tobytes()), buffer)
        frame.unit.keep_alive.append(array)
    strides = tuple(integer(math.prod(array.shape[axis + 1 :]), frame.unit.address_type) for axis in range(array.ndim))
    origins = frozenset([Origin(name, "table")])
    return View(tables[id(array)], tuple(map(integer, array.shape)), strides, element, False, origins, name)


def constant_array(frame: Frame, array: np.ndarray[Any, Any], name: str) -> View | Tensor:
    """A new array with known elements. They stay in a table until the kernel changes one."""
    view = table(frame, array, name)
    if not isinstance(view.element, ScalarType) or not sweeps.can_hold(frame, array.shape):
        return view
    return sweeps.tensor(frame, Elements(view.pointer, ir.ArrayValue(view.element, shape=array.shape)), view.shape)


def as_table(value: Value) -> Value:
    """A view of the table in which an array's elements lie, if they are still constants."""
    if not (isinstance(value, Tensor) and isinstance(buffer := value.elements.leaf, ir.Buffer)):
        return value
    origins = frozenset([Origin(buffer.name, "table")])
    return View(address_of(buffer, value.offset), value.shape, value.strides, value.element, False, origins, value.name)


def unlift(value: Value) -> Any:
    value = as_table(value)
    if isinstance(value, Slice) and len(value.items) == 3:
        return slice(*map(unlift, value.items))
    if isinstance(value, ir.Const | Static):
        return value.value
    if isinstance(value, Tuple):
        return tuple.__new__(value.named or tuple, map(unlift, value.items))
    if isinstance(value, Vector):
        return language.Vector(*map(unlift, value.items))
    if isinstance(value, Series) and value.kind == "range":
        return range(*map(unlift, value.items))
    if isinstance(value, View) and not value.path and (position := table_position(value.pointer)) is not None:
        data = position[0].data[position[1] :]
        shape, strides = [unlift(n) for n in value.shape], [int(unlift(n)) * data.itemsize for n in value.strides]
        return np.lib.stride_tricks.as_strided(data, shape, strides, writeable=False)
    raise NotCompileTime(value)


def is_compile_time(value: Value) -> bool:
    try:
        unlift(value)
    except NotCompileTime:
        return False
    return True


def fold(
    frame: Frame, function: Callable[..., Any], arguments: Sequence[Value], keywords: Mapping[str, Value] | None = None
) -> Value:
    """Calls a Python function now, on compile-time values."""
    plain, named = map(unlift, arguments), {key: unlift(value) for key, value in (keywords or {}).items()}
    is_binary = getattr(function, "__module__", "") == "_operator" and len(arguments) == 2
    try:
        with np.errstate(all="ignore"), runaway.time_limit(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_binary:
                result = runaway.binary(function.__name__.rstrip("_"), *plain)
            else:
                result = runaway.with_size_limit(function)(*plain, **named)
    except NotUsable:
        raise
    except runaway.Overrun as overrun:
        raise NotUsable(f"this cannot be evaluated at compile time: {overrun}", "make it smaller") from None
    except Exception as error:
        message = f"evaluating this at compile time raised {type(error).__name__}: {error}"
        raise NotUsable(message, "check the values that it is given") from None
    return _lift_result(frame, result, getattr(function, "__name__", "table"))


def _lift_result(frame: Frame, result: Any, name: str) -> Value:
    if isinstance(result, np.ndarray) and result.ndim and result.flags.writeable:
        return constant_array(frame, result, name)
    if isinstance(result, tuple) and any(isinstance(item, np.ndarray) for item in result):
        return Tuple(tuple(_lift_result(frame, item, name) for item in result), _named_class(result))
    return lift(frame, result, name)
