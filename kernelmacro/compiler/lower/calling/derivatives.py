"""`#[derivative]` and `km.stop_gradient`, as they are lowered for a derived kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import surrogates
from kernelmacro.compiler.lower.arrays.elementwise import mapped, ufunc
from kernelmacro.compiler.lower.arrays.reductions import reduced
from kernelmacro.compiler.lower.calling.functions import call_function, python_signature
from kernelmacro.compiler.lower.data.constants import lift
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.values.kinds import (
    NONE,
    AnyArray,
    Mixed,
    Struct,
    Tensor,
    Tuple,
    Value,
    Vector,
    View,
    is_none,
)
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import ExternItem, FunctionItem, NotUsable
from kernelmacro.frontend.project import derivative_of

_Group = Tuple | Vector | Struct


def _constant(frame: Frame, numbers: Sequence[Value]) -> Value:
    return surrogates.constant(as_number(numbers[0]))


def stopped(frame: Frame, value: Value, *, is_field: bool = False) -> Value:
    """The value, as one that has no derivative."""
    if isinstance(value, _Group | Mixed):
        return replace(value, items=tuple(stopped(frame, x, is_field=isinstance(value, Struct)) for x in value.items))
    if isinstance(value, View) and is_field:
        raise NotUsable(f"`km.stop_gradient` cannot copy the array `{value.name}`", "apply it to what you read there")
    result = mapped(frame, _constant, [value]) if isinstance(value, AnyArray | ir.Expr) else value
    return sweeps.held(frame, result) if isinstance(value, Tensor) and isinstance(result, AnyArray) else result


def with_rule(
    frame: Frame, item: FunctionItem | ExternItem, arguments: Sequence[Value], keywords: Env, call: Callable[[], Value]
) -> Value:
    """What the call gives, with the derivative that a `#[derivative]` states."""
    unit = frame.unit
    if not unit.options.derived or not (rule := derivative_of(item, (unit.kernel.scope, frame.scope, item.scope))):
        return call()
    names = [parameter.name for parameter in item.signature.parameters]
    given = dict(zip(names, arguments, strict=False)) | keywords
    passed = [given[name] if name in given else _default(frame, item, name) for name in names]
    with unit.in_a_rule():
        partials = call_function(frame, rule, passed)
    if not isinstance(partials, Tuple) or len(partials.items) != len(names):
        message = f"`{rule.name}` must give a tuple with an item for each parameter of `{item.name}`"
        raise NotUsable(f"{message}, not {describe(partials)}", "give `None` for one that has no derivative")
    # These come before the call, which may change its arguments.
    terms = [
        found
        for name, partial in zip(names, partials.items, strict=True)
        for found in _terms(frame, given.get(name, NONE), partial, f"`{item.name}`, by its parameter `{name}`,")
    ]
    result, position = call(), 0

    def derived(number: ir.Expr) -> ir.Expr:
        nonlocal position
        own = [each if isinstance(each, ir.Expr) else each[position % len(each)] for each in terms]
        position += 1
        total = reduce(lambda one, other: as_number(ufunc(frame, np.add, one, other)), own) if own else ir.FALSE
        return frame.saved_leaf(surrogates.derived_as(number, total))

    if any(isinstance(each, AnyArray | Mixed) for each in _members(result)):
        raise NotUsable(f"`{item.name}` has a `#[derivative]`, so it must give numbers", "give a tuple or a vector")
    result = tensors.map_numbers(frame, result, derived)
    if any(isinstance(each, list) and len(each) != position for each in terms):
        message = f"`{item.name}` gives {position} numbers, so each partial derivative from `{rule.name}` needs as many"
        raise NotUsable(message, "give a tuple for each, with the derivative of each number")
    return result


def _default(frame: Frame, item: FunctionItem | ExternItem, name: str) -> Value:
    if isinstance(item, FunctionItem):
        parameter = python_signature(item.node).parameters[name]
        if parameter.default is not parameter.empty:
            return frame.evaluate(parameter.default, item.scope, {})
    elif default := next(each.default for each in item.signature.parameters if each.name == name):
        return lift(frame, default[0])
    raise NotUsable(f"`{item.name}` needs the argument `{name}`", "pass it")


def _members(value: Value) -> list[Value]:
    return [each for item in value.items for each in _members(item)] if isinstance(value, _Group) else [value]


def _terms(frame: Frame, value: Value, partial: Value, subject: str) -> Iterator[ir.Expr | list[ir.Expr]]:
    """For each number or array in the value: a surrogate for each result, or one that refuses them all."""
    value = tensors.as_numbers(frame, value)
    if isinstance(value, _Group):
        parts = partial.items if isinstance(partial, _Group) else (partial,) * len(value.items) * is_none(partial)
        if len(parts) != len(value.items):
            message = f"the partial derivative by {describe(value)} needs an item for each of its members"
            raise NotUsable(f"{message}, and cannot be {describe(partial)}", "give a tuple, or a value of that type")
        for member, part in zip(value.items, parts, strict=True):
            yield from _terms(frame, member, part, subject)
    elif isinstance(value, Mixed):
        raise NotUsable("this argument's type depends on the path that led here", "convert it, as in `f32(x)`")
    elif isinstance(value, AnyArray | ir.Expr):
        if (sweeps.element_type(value) if isinstance(value, AnyArray) else ir.number_type(value)).kind not in "fc":
            return
        if is_none(partial):
            yield frame.saved_leaf(surrogates.refused(_total(frame, value), subject))
        else:
            factors = (stopped(frame, each) for each in _members(partial) or [NONE])
            yield [frame.saved_leaf(_total(frame, ufunc(frame, np.multiply, each, value))) for each in factors]


def _total(frame: Frame, value: Value) -> ir.Expr:
    return as_number(
        reduced(frame, np.add, value, tuple(range(len(value.shape)))) if isinstance(value, AnyArray) else value
    )
