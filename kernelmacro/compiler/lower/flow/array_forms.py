"""Arrays where paths join. Those that are laid out differently are each copied into one common array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.identity import Home, Identity
from kernelmacro.compiler.lower.values.kinds import Aggregate, AnyArray, Elements, Tensor, Value, View
from kernelmacro.compiler.lower.values.numbers import as_number, is_number
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable


def has_same_layout(one: Tensor, other: Tensor) -> bool:
    is_constant = all(isinstance(stride, ir.Const) for stride in one.strides)
    alike = (one.elements.type, one.strides, one.capacities) == (other.elements.type, other.strides, other.capacities)
    return alike and (is_constant or one.strides is other.strides)


def common_array(frame: Frame, values: Sequence[Value], are_alike: bool) -> Tensor | None:
    """The type of array that can hold each of the values, unless they need none or are not arrays."""
    arrays = [value for value in values if isinstance(value, AnyArray)]
    numbers = [value for value in values if is_number(value)]
    if are_alike or not arrays or len(arrays) + len(numbers) < len(values) or all(type(v) is View for v in values):
        return None
    first = arrays[0]
    for other in [*arrays, *numbers]:
        remedy = ""
        if is_number(other):
            remedy = "" if _is_neutral(frame, other) else "start from an array, such as `np.full(3, value)`"
        elif isinstance(other, AnyArray) and len(other.shape) != len(first.shape):
            remedy = "give it the same number of dimensions on every path"
        elif isinstance(other, AnyArray) and other.element != first.element:
            remedy = "give it one type on every path, with `.astype(...)` or with `dtype=` where an array is made"
        if remedy:
            raise NotUsable(f"{describe(first)} on one path and {describe(other)} on another", remedy)
    columns = zip(*(sweeps.capacities_of(frame, array) for array in arrays), strict=True)
    greatest = [None if None in column else max(most or 0 for most in column) for column in columns]
    held = ir.ArrayValue(
        sweeps.element_type(first),
        shape=sweeps.require_room(frame, greatest, "an array that differs between paths, so it"),
    )
    return replace(sweeps.tensor(frame, Elements(ir.FALSE, held), first.shape), name=first.name)


def _is_neutral(frame: Frame, number: ir.Expr) -> bool:
    """Whether it is 0 or infinite, as the start of a sum or a minimum is. An array of those then acts as one does."""
    origins = frame.unit.definitions.origins(number) or [number]
    return all(isinstance(each, ir.Const) and abs(each.value) in (0, float("inf")) for each in origins)


def _is_copied(form: Tensor, value: Value) -> bool:
    if not isinstance(value, Tensor) or not has_same_layout(form, value):
        return True
    return isinstance(form.offset, ir.Const) and form.offset != value.offset


def in_form(frame: Frame, form: Tensor | Elements, value: Value, *, needs_variable: bool) -> Value:
    """The value with the form's leaves."""
    if isinstance(form, Tensor) and is_number(value):
        shape = [length if isinstance(length, ir.Const) else sweeps.ONE for length in form.shape]
        made = sweeps.undefined(frame, form.element, shape, form.capacities)
        number = operations.convert(frame, as_number(value), form.element)
        return sweeps.filled_by(frame, made, list(map(sweeps.fixed, form.capacities)), lambda _: number)
    if isinstance(form, Tensor) and _is_copied(form, value):
        assert isinstance(value, AnyArray)
        return sweeps.held(frame, value, capacities=form.capacities)
    elements = value.elements if isinstance(value, Tensor) else value
    assert isinstance(elements, Elements)
    elements = sweeps.in_variable(frame, elements) if needs_variable else elements
    return replace(value, items=(elements,)) if isinstance(value, Tensor) else elements


def as_joined(form: Value, value: Value) -> Value:
    """The value with another object for each array that the join copies. Python would not, so it may be an alias."""
    if isinstance(form, Tensor):
        if not _is_copied(form, value):
            return value
        homes = []
        if isinstance(value, View) and value.writable:
            homes.append(Home("borrowed", value.name, value.origins, is_view=True))
        return replace(form, identity=Identity(homes, [value.identity] if isinstance(value, Tensor) else []))
    if isinstance(form, Aggregate) and isinstance(value, Aggregate) and objects.holds_objects(form):
        items = tuple(map(as_joined, form.items, value.items))
        is_changed = any(new is not old for new, old in zip(items, value.items, strict=False))
        return replace(value, items=items) if is_changed and len(items) == len(value.items) else value
    return value
