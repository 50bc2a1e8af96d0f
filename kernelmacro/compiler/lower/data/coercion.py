"""Fitting values to annotations: inferring generics, converting numbers, and checking lengths."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir.builder import capacity_of
from kernelmacro.compiler.lower.data.arithmetic import as_int, compute, integer
from kernelmacro.compiler.lower.flow.forms import same_struct
from kernelmacro.compiler.lower.flow.mixed import for_each_type
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.lengths import Unclipped
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.values.identity import Home, Identity
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Lazy,
    Mixed,
    Static,
    Struct,
    Tensor,
    Tuple,
    Value,
    Vector,
    View,
)
from kernelmacro.compiler.lower.values.numbers import as_number, is_number
from kernelmacro.compiler.lower.values.objects import as_vector
from kernelmacro.compiler.lower.values.types import describe, named_type, type_of, type_value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.language import ceil_div
from kernelmacro.model import types
from kernelmacro.model.signature import Generic
from kernelmacro.model.types import (
    ArrayType,
    ScalarType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
)

_FORMULA_FUNCTIONS: Env = {function.__name__: Static(function) for function in (len, min, max, ceil_div)}


def formula_value(frame: Frame, formula: types.Formula, names: Env) -> Value | None:
    """None if it uses a name that is not given."""
    tree, known = ast.parse(formula, mode="eval").body, _FORMULA_FUNCTIONS | names
    if any(isinstance(node, ast.Name) and node.id not in known for node in ast.walk(tree)):
        return None
    return frame.evaluate(tree, frame.scope, known, pinned=frame.span)


def instantiate(pattern: Type, generics: Env) -> Type:
    bindings: dict[str, Any] = {}
    for name, value in generics.items():
        if isinstance(value, ir.Const):
            bindings[name] = value.value
        elif (named := named_type(value)) is not None:
            bindings[name] = named
    return types.substitute(pattern, bindings) if bindings else pattern


class _Inference:
    def __init__(self) -> None:
        self.firm: Env = {}
        self.from_numbers: dict[str, ScalarType] = {}  # an array's type overrides these; several are promoted

    def from_value(self, pattern: Type, value: Value) -> None:
        actual = type_of(value)
        if isinstance(pattern, TypeVariable) and isinstance(actual, ScalarType):
            if not pattern.real:
                so_far = self.from_numbers.get(pattern.name, actual)
                self.from_numbers[pattern.name] = operations.promote(so_far, actual)
        elif isinstance(pattern, TensorType) and isinstance(value, AnyArray):
            self.from_type(pattern.number, value.element)
            most = (None,) * len(value.shape) if isinstance(value, View) else value.capacities
            for name, length, capacity in zip(pattern.shape, value.shape, most, strict=False):
                known = length.value if isinstance(length, ir.Const) else capacity or capacity_of(length)
                if isinstance(name, str):
                    is_known = isinstance(length, ir.Const) or isinstance(known, Unclipped)
                    self.firm.setdefault(name, integer(int(known or 0)) if is_known else length)
        elif isinstance(pattern, TupleType | VectorType) and isinstance(value, Tuple):
            patterns = pattern.items if isinstance(pattern, TupleType) else [pattern.element] * len(value.items)
            for pair in zip(patterns, value.items, strict=False):
                self.from_value(*pair)
            if isinstance(pattern, TensorType):
                self.from_type(pattern.length, len(value.items))
        elif actual is not None:
            self.from_type(pattern, actual)
        if isinstance(pattern, ArrayType) and isinstance(value, AnyArray):
            for written, length in zip(pattern.shape, value.shape, strict=False):
                if isinstance(written, str):
                    self.firm.setdefault(written, length)
        elif isinstance(pattern, StructType) and isinstance(value, Struct):
            for (_, field), item in zip(pattern.fields, value.items, strict=False):
                self.from_value(field, item)

    def from_type(self, pattern: Any, actual: Any) -> None:
        if isinstance(pattern, TypeVariable) and not pattern.real:
            self.firm.setdefault(pattern.name, type_value(actual))
        elif isinstance(pattern, str) and isinstance(actual, int):
            self.firm.setdefault(pattern, integer(actual))
        elif isinstance(pattern, ArrayType) and isinstance(actual, ArrayType):
            self.from_type(pattern.element, actual.element)
        elif isinstance(pattern, VectorType) and isinstance(actual, VectorType):
            self.from_type(pattern.element, actual.element)
            self.from_type(pattern.length, actual.length)
        elif isinstance(pattern, StructType) and isinstance(actual, StructType) and pattern.item == actual.item:
            for pair in zip(pattern.arguments, actual.arguments, strict=True):
                self.from_type(*pair)
        elif isinstance(pattern, TupleType) and isinstance(actual, TupleType):
            for pair in zip(pattern.items, actual.items, strict=False):
                self.from_type(*pair)


def infer(generics: Sequence[Generic], pairs: Iterable[tuple[Type, Value]], given: Env, *, sized: bool = False) -> Env:
    """Values for the generics that the arguments decide. With `sized`, Python's numbers give `i64` and `f64`."""
    if not generics:
        return {}
    inference = _Inference()
    for pattern, value in pairs:
        inference.from_value(pattern, value)
    numbers = {name: type_value(found.sized if sized else found) for name, found in inference.from_numbers.items()}
    known: Env = {**numbers, **inference.firm, **given}
    for generic in generics:
        if generic.name not in known:
            continue
        value = known[generic.name]
        if generic.kind == "comptime_extent" and not isinstance(value, ir.Const):
            remedy = "pass an array whose length is a constant, or make it a plain extent"
            raise NotUsable(f"`{generic.name}` must be known at compile time", remedy)
        found = named_type(value)
        if found is not None and not generic.accepts(found.sized if isinstance(found, ScalarType) else found):
            allowed = f"a `{generic.bound}` type" if generic.bound else " or ".join(f"`{t}`" for t in generic.choices)
            raise NotUsable(f"the callee's `{generic.name}` must be {allowed}, not `{found}`", "convert the argument")
    return {generic.name: known[generic.name] for generic in generics if generic.name in known}


def coerce(
    frame: Frame, value: Value, wanted: Type, what: str, extents: Env | None = None, *, truncates: bool = False
) -> Value:
    """The value as the wanted type. Only what `truncates`, as a store does, cuts a float to a sized integer unasked."""
    if isinstance(wanted, TypeVariable):
        return value
    if isinstance(value, Mixed):
        return for_each_type(frame, value, lambda one: coerce(frame, one, wanted, what, extents, truncates=truncates))
    if isinstance(wanted, types.EnumType) and isinstance(value, Static) and isinstance(value.value, enum.Enum):
        if type(value.value).__name__ == wanted.name.rpartition(".")[2]:
            return value
    elif isinstance(wanted, ScalarType | types.EnumType):
        to = wanted if isinstance(wanted, ScalarType) else types.INT
        number = as_number(value, what)
        is_whole = isinstance(number, ir.Const) and number.type.kind == "f" and float(number.value).is_integer()
        if (truncates and (to is not types.INT or is_whole)) or not to.is_integer or ir.number_type(number).kind != "f":
            return operations.convert(frame, number, to)
        raise NotUsable(f"{what} is `{to}`, and this is `{number.type}`", f"convert it with `{to}(...)`")
    elif isinstance(wanted, ArrayType):
        if isinstance(value, AnyArray):
            return _coerce_array(frame, value, wanted, what, extents or {})
    elif isinstance(wanted, TensorType):
        if isinstance(value, AnyArray | Tuple | Vector):
            return _coerce_tensor(frame, tensors.as_numbers(frame, value), wanted, what, truncates)
    elif isinstance(wanted, VectorType) and isinstance(value, AnyArray) and len(value.shape) == 1:
        return coerce(frame, _as_lanes(frame, value, wanted, what), wanted, what, extents, truncates=truncates)
    elif isinstance(value, Struct | Tuple | Vector) and _has_form(value, wanted):
        if isinstance(wanted, VectorType):
            wanted = VectorType(wanted.element, len(value.items))
        pairs = zip(value.items, types.members(wanted), strict=True)
        items = tuple(coerce(frame, item, inner, what, extents, truncates=truncates) for item, (_, inner) in pairs)
        if isinstance(wanted, VectorType):
            return as_vector(value, items)
        return Tuple(items) if isinstance(value, Vector) else replace(value, items=items)
    raise NotUsable(f"{what} is `{wanted}`, and this is {describe(value)}", f"give it a `{wanted}`")


def _has_form(value: Struct | Tuple | Vector, wanted: Type) -> bool:
    if isinstance(value, Struct):
        if not isinstance(wanted, StructType):
            return False
        open_ended = any(isinstance(argument, TypeVariable) for argument in wanted.arguments)
        return value.type.item == wanted.item if open_ended else same_struct(value.type, wanted)
    if isinstance(wanted, VectorType):
        return isinstance(wanted.length, str) or wanted.length == len(value.items)
    return isinstance(wanted, TupleType) and len(wanted.items) == len(value.items)


def _as_lanes(frame: Frame, array: AnyArray, wanted: VectorType, what: str) -> Value:
    (count,) = sweeps.lengths_of(frame, array)
    lanes = wanted.length if isinstance(wanted.length, int) else count.constant
    if lanes is None or count.constant not in (None, lanes):
        raise NotUsable(f"{what} is `{wanted}`, and this is {describe(array)}", f"give it a `{wanted}`")
    message = f"{what} has {lanes} items, and this array has {{0}}"
    frame.check(compute(frame, operator.eq, count.value, lanes), "value", "ValueError", message, (count.value,))
    return Vector(tuple(frame.saved_leaf(sweeps.element(frame, array, [integer(lane)])) for lane in range(lanes)))


def _coerce_tensor(frame: Frame, value: Value, wanted: TensorType, what: str, truncates: bool) -> Value:
    """An array that has the type stays itself, with constant lengths. Anything else is converted to a new one."""
    misfit = NotUsable(f"{what} is `{wanted}`, and this is {describe(value)}", f"give it a `{wanted}`")
    if not isinstance(wanted.number, ScalarType) or any(isinstance(length, str) for length in wanted.shape):
        raise NotUsable(f"nothing decides the generics of `{wanted}`", "pass an array whose shape is a constant")
    if isinstance(value, Tuple | Vector):
        if len(value.items) != wanted.length:
            raise misfit
        row = wanted.element if isinstance(wanted.element, TensorType) else wanted.number
        rows = [frame.saved(coerce(frame, item, row, what, truncates=truncates)) for item in value.items]
        parts = (tensors.numbers_of(frame, each) if isinstance(each, AnyArray) else [as_number(each)] for each in rows)
        return tensors.made_of(frame, [number for part in parts for number in part], wanted)
    assert isinstance(value, AnyArray)
    shape = tensors.lengths_of(wanted)
    if len(value.shape) != len(shape):
        raise misfit
    for axis, (length, expected) in enumerate(zip(value.shape, shape, strict=True)):
        if (agrees := compute(frame, operator.eq, length, expected)) == ir.FALSE:
            raise misfit
        message = f"{what} needs the length {expected.value} on axis {axis}, and this array has {{0}}"
        frame.check(agrees, "value", "ValueError", message, (length,))
    array = replace(value, shape=shape)
    array = array if isinstance(array, View) else replace(array, capacities=tuple(n.value for n in shape))
    if sweeps.element_type(array) is wanted.number:
        return sweeps.computed(frame, array) if isinstance(array, Lazy) else array
    numbers = tensors.numbers_of(frame, array)
    numbers = [as_number(coerce(frame, number, wanted.number, what, truncates=truncates)) for number in numbers]
    # Python would not convert it, so the new array may be an alias.
    sources = [array.identity] if isinstance(array, Tensor) else []
    homes = [Home("borrowed", array.name, array.origins)] if isinstance(array, View) and array.writable else []
    return replace(tensors.made_of(frame, numbers, wanted), identity=Identity(homes, sources))


def _coerce_array(frame: Frame, view: AnyArray, wanted: ArrayType, what: str, extents: Env) -> AnyArray:
    undecided = isinstance(wanted.element, TypeVariable) or isinstance(view.element, TypeVariable)
    if len(view.shape) != len(wanted.shape) or not (undecided or view.element == wanted.element):
        remedy = "arrays are never converted: change the annotation, or make it generic"
        raise NotUsable(f"{what} is `{wanted}`, and this is {describe(view)}", remedy)
    if wanted.writable and isinstance(view, View) and not view.writable:
        remedy = f"declare `{view.name}` as a `MutArray`"
        raise NotUsable(f"{what} is a `MutArray`, and `{view.name}` is read-only", remedy)
    shape = list(view.shape)
    for axis, written in enumerate(wanted.shape):
        length = formula_value(frame, str(written), extents) if written is not None else None
        if length is not None and is_number(length) and length != shape[axis]:
            expected = frame.reusable(as_int(frame, length, "a length"))
            agrees = compute(frame, operator.eq, shape[axis], expected)
            if agrees == ir.FALSE:
                remedy = "slice the array, or change the annotation"
                raise NotUsable(f"{what} is `{wanted}`, and this is {describe(view)}", remedy)
            message = f"{what} needs the length {{0}} on axis {axis}, and `{view.name}` has {{1}}"
            frame.check(agrees, "value", "ValueError", message, (expected, shape[axis]))
            shape[axis] = expected
    view = replace(view, shape=tuple(shape))
    return replace(view, writable=wanted.writable) if isinstance(view, View) else view
