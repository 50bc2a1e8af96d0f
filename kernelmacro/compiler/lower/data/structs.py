"""Making structs and vectors, and finding their members."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from kernelmacro.compiler import operations
from kernelmacro.compiler.ir import number_type
from kernelmacro.compiler.lower.data.coercion import coerce, infer, instantiate
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import Place, Struct, Tuple, Value, Vector
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import type_value
from kernelmacro.frontend.items import FunctionItem, NotUsable, StructItem
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.types import ScalarType, StructType, Type, TypeVariable, VectorType

LANE_NAMES = "xyzw"


def plain_signature(names: Iterable[str], defaults: Mapping[str, object]) -> inspect.Signature:
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature([inspect.Parameter(name, kind, default=defaults.get(name, required)) for name in names])


def bind_arguments(
    name: str, signature: inspect.Signature, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Env:
    """The arguments by parameter name, without those that are left to their defaults."""
    shown = (each.name + "=..." * (each.default is not each.empty) for each in signature.parameters.values())
    usage = f"it is called as `{name}({', '.join(shown)})`"
    for keyword in keywords:
        if keyword not in signature.parameters:
            remedy = did_you_mean(keyword, signature.parameters) or usage
            raise NotUsable(f"`{name}` has no parameter `{keyword}`", remedy)
    try:
        bound = signature.bind(*arguments, **keywords).arguments
    except TypeError as mismatch:
        raise NotUsable(f"wrong call of `{name}`: {mismatch}", usage) from None
    return {key: Tuple(value) if isinstance(value, tuple) else value for key, value in bound.items()}


def item_of(frame: Frame, value: Value) -> StructItem | None:
    if isinstance(value, Struct | Place) and isinstance(value.type, StructType):
        return frame.unit.struct_item(value.type, frame.scope)
    return None


def method_of(frame: Frame, value: Value, name: str) -> FunctionItem | None:
    item = item_of(frame, value)
    return None if item is None else named_method(item, name)


def named_method(item: StructItem, name: str) -> FunctionItem | None:
    """Also under a second name, as after `__rmul__ = __mul__`."""
    for _ in item.constants:
        if isinstance(alias := item.constants.get(name), ast.Name):
            name = alias.id
    return item.methods.get(name)


def given_generics(item: StructItem, struct: StructType) -> Env:
    """The struct's generics that its type decides."""
    return {
        generic.name: operations.constant(argument) if isinstance(argument, int) else type_value(argument)
        for generic, argument in zip(item.generics, struct.arguments, strict=True)
        if not isinstance(argument, str | TypeVariable | None)
    }


def construct(frame: Frame, struct: StructType, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Struct:
    item = frame.unit.struct_item(struct, frame.scope)
    given = bind_arguments(item.name, plain_signature(dict(struct.fields), item.defaults), arguments, keywords)
    for name, default in item.defaults.items():
        if name not in given:
            value = tensors.own_copy(frame, frame.evaluate(default, item.scope, {}), dict(item.type.fields)[name])
            given[name] = objects.fresh(value)  # as the host class copies it
    pairs = [(pattern, given[name]) for name, pattern in item.type.fields]
    generics = infer(item.generics, pairs, given_generics(item, struct), sized=True)
    for generic in item.generics:
        if generic.kind == "type" and generic.name not in generics:
            raise NotUsable(f"the arguments do not decide `{generic.name}`", f"name it, as in `{item.name}[f32](...)`")
    concrete = instantiate(item.type, generics)
    assert isinstance(concrete, StructType)
    items = [
        coerce(frame, objects.kept(given[name]), field, f"the field `{name}`", generics, truncates=True)
        for name, field in concrete.fields
    ]
    return Struct(concrete, tuple(items))


def as_member(frame: Frame, whole: Struct | Vector, position: int, value: Value) -> Value:
    if isinstance(whole, Vector):
        return coerce(frame, value, lane_type(whole), "a vector's item", truncates=True)
    name, field = whole.type.fields[position]
    return coerce(frame, value, field, f"the field `{name}`", truncates=True)


def member_key(known: Type | None, name: str) -> str | int | None:
    """The field, or the vector's lane, that an attribute names."""
    if isinstance(known, StructType):
        return name if name in dict(known.fields) else None
    if type(known) is VectorType and name in tuple(LANE_NAMES[: int(known.length)]):
        return LANE_NAMES.index(name)
    return None


def lane_type(vector: Vector) -> ScalarType:
    return number_type(as_number(vector.items[0]))


def make_vector(frame: Frame, lanes: Iterable[Value], of: VectorType | None = None) -> Vector:
    items = list(lanes)
    if len(items) == 1 and isinstance(items[0], Vector | Tuple):
        items = list(items[0].items)
    elif len(items) == 1 and of is not None:
        items = [frame.reusable(as_number(items[0], "a vector's item"))] * int(of.length)
    if not items or (of is not None and len(items) != of.length):
        wanted = f"`{of}` has {of.length} items" if of else "a vector has at least one item"
        raise NotUsable(f"{wanted}, not {len(items)}", "give every item, or one value for all")
    numbers = [as_number(item, "a vector's item") for item in items]
    element = of.element if of is not None else reduce(operations.promote, map(number_type, numbers))
    return Vector(tuple(coerce(frame, number, element, "a vector's item", truncates=True) for number in numbers))
