"""The form of a value after a join: what all the paths agree on, with holes for the leaves on which they differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir import number_type, walk
from kernelmacro.compiler.ir.builder import capacity_of, new_temporary
from kernelmacro.compiler.lower.flow import array_forms
from kernelmacro.compiler.lower.flow.join_types import all_types, joined_types
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values import kinds
from kernelmacro.compiler.lower.values.kinds import (
    Aggregate,
    AnyArray,
    Elements,
    Lazy,
    Mixed,
    Place,
    Static,
    Struct,
    Tensor,
    Unknown,
    Value,
    View,
)
from kernelmacro.compiler.lower.values.leaves import fingerprint, is_constant, leaves, map_leaves, origins_of, same_leaf
from kernelmacro.compiler.lower.values.numbers import alternatives, by_type, counts_as_number, is_scalar, type_tag
from kernelmacro.compiler.lower.values.types import describe, holding_type
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import I32, INT, ScalarType, StructType

Keeps = Callable[[ir.Expr], bool]


def hole(of: ir.ValueType, capacity: int | None = None) -> ir.Expr:
    """Stands in a joined value for a leaf that needs a variable."""
    return ir.Op("hole", () if capacity is None else (ir.Const(capacity, INT),), of)


def is_hole(leaf: ir.Expr) -> bool:
    return isinstance(leaf, ir.Op) and leaf.name == "hole"


def filled(form: Value, name: Callable[..., ir.Var] | None = None) -> tuple[Value, list[ir.Var]]:
    """The form with a variable in each hole, and those variables: new temporaries, unless `name` gives them."""
    variables: list[ir.Var] = []

    def change(leaf: ir.Expr, path: kinds.Path) -> ir.Expr:
        if not is_hole(leaf):
            return leaf
        capacity = _capacity(leaf)
        variables.append(name(path, leaf.type, capacity) if name else new_temporary(leaf.type, capacity))
        return variables[-1]

    return map_leaves(form, change), variables


def _capacity(leaf: ir.Expr) -> int | None:
    if not is_hole(leaf):
        return capacity_of(leaf)
    return next((int(operand.value) for operand in walk.children(leaf) if isinstance(operand, ir.Const)), None)


def is_fixed(frame: Frame, leaf: ir.Expr) -> bool:
    """Whether the leaf means the same everywhere in the function."""
    return not is_hole(leaf) and all(
        node in frame.parameters or node.ambient if isinstance(node, ir.Var) else not isinstance(node, ir.Load)
        for node in walk.nodes(leaf)
    )


def widest(frame: Frame, values: Sequence[Value], keeps: Keeps, *, keeps_types: bool = False) -> Value:
    """The form that can hold each of the values, with holes for the leaves on which they differ.

    With `keeps_types`, even a constant keeps its type.
    """
    values = [value for value in values if value is not kinds.NOTHING_YET] or values
    first = values[0]
    unknowns = [value for value in values if isinstance(value, Unknown)]
    if unknowns:
        return Unknown(any(unknown.compile_time for unknown in unknowns))
    if isinstance(first, Static) and all(isinstance(v, Static) and _same_static(v, first) for v in values):
        return first
    if all(map(counts_as_number, values)):
        numbers = [number for value in values for number in alternatives(value)]
        return _widest_number(numbers, all_types(numbers) if keeps_types else joined_types(frame.unit, numbers), keeps)
    if (common := array_forms.common_array(frame, values, all(same_form(first, v) for v in values))) is not None:
        return _widest_tensor(frame, common, values, keeps)
    for other in values:
        if not same_form(first, other):
            remedy = "give it one kind of value on every path, or use two names"
            if isinstance(first, Static | kinds.Closure) and isinstance(other, Static | kinds.Closure):
                remedy = "choose with a `Comptime` condition, or move the code that uses it into the branches"
            elif isinstance(first, Struct) and isinstance(other, Struct) and first.type.item == other.type.item:
                remedy = f"name its types where it is made, as in `{other.type}(...)`"
            elif isinstance(first, kinds.Slice) and isinstance(other, kinds.Slice):
                remedy = "make the tile `t` a plain slice too, with `slice(t.start, t.stop)`"
                raise NotUsable("a tile's slice on one path and a plain `slice` on another", remedy)
            raise NotUsable(f"{describe(first)} on one path and {describe(other)} on another", remedy)
    if isinstance(first, Lazy | Tensor | Elements):
        kept = iter([_widest_leaf(column, keeps) for column in zip(*map(leaves, values), strict=True)])
        joined_array = map_leaves(first, lambda *_: next(kept))
        return joined_array if isinstance(joined_array, Lazy) else _with_variable(joined_array)
    if isinstance(first, Aggregate):
        columns = zip(*(value.items for value in values if isinstance(value, Aggregate)), strict=True)
        items = tuple(widest(frame, column, keeps, keeps_types=keeps_types) for column in columns)
        if isinstance(first, kinds.Tuple) and len(set(map(_field_names, values))) > 1:
            return kinds.Tuple(items)
        return replace(first, items=_lanes_of_one_type(items) if isinstance(first, kinds.Vector) else items)
    assert isinstance(first, View | Place)
    arrays = [value for value in values if isinstance(value, View | Place)]
    joined = iter([_widest_leaf(column, keeps) for column in zip(*map(leaves, arrays), strict=True)])
    origins = frozenset().union(*(array.origins for array in arrays))
    merged = replace(first, writable=all(array.writable for array in arrays), origins=origins)
    if isinstance(merged, View) and any(isinstance(each, View) and each.within != merged.within for each in arrays):
        merged = replace(merged, within=())
    return map_leaves(merged, lambda *_: next(joined))


def _widest_tensor(frame: Frame, common: Tensor, values: Sequence[Value], keeps: Keeps) -> Value:
    """The form for arrays that are each copied into one of the common type."""
    columns = zip(*(value.shape for value in values if isinstance(value, AnyArray)), strict=True)
    has_number = not all(isinstance(value, AnyArray) for value in values)  # on its path, no length has been computed
    shape = tuple(_widest_leaf(column, partial(is_fixed, frame) if has_number else keeps) for column in columns)
    return replace(common, items=(Elements(hole(common.elements.type), common.elements.type),), shape=shape)


def _with_variable(form: Value) -> Value:
    """Where the paths bring different constant tables, they need a variable of the array's own type."""
    if isinstance(form, Tensor):
        return replace(form, items=(_with_variable(form.elements),))
    assert isinstance(form, Elements)
    return Elements(hole(form.type), form.type) if is_hole(form.leaf) else form


def _field_names(value: Value) -> tuple[str, ...]:
    return value.named._fields if isinstance(value, kinds.Tuple) and value.named else ()


def _pointee(array: View) -> object:
    return getattr(array.pointer.type, "element", None) if array.path else None


def _same_static(first: Static, second: Static) -> bool:
    return first.value is second.value or (type(first.value) is type(second.value) and first.value == second.value)


def same_struct(first: StructType, second: StructType) -> bool:
    """Lengths do not count: each array carries its own."""
    pairs = zip(first.arguments, second.arguments, strict=False)
    return first.item == second.item and all(a == b or isinstance(a, int | str | None) for a, b in pairs)


def same_form(first: Value, other: Value) -> bool:
    if is_scalar(first) or is_scalar(other):
        return is_scalar(first) and is_scalar(other)
    if isinstance(first, View) and isinstance(other, View):
        is_same_field = first.path == other.path and _pointee(first) == _pointee(other)
        return is_same_field and first.element == other.element and len(first.shape) == len(other.shape)
    if isinstance(first, Tensor) and isinstance(other, Tensor):
        return array_forms.has_same_layout(first, other)
    if isinstance(first, Elements) and isinstance(other, Elements):
        return first.type == other.type
    if isinstance(first, Lazy) and isinstance(other, Lazy):
        return len({fingerprint(each, lambda leaf: leaf.type) for each in (first, other)}) == 1
    if isinstance(first, Place) and isinstance(other, Place):
        return (first.type, first.path) == (other.type, other.path)
    if isinstance(first, Struct) and isinstance(other, Struct):
        return same_struct(first.type, other.type)
    if isinstance(first, kinds.Series) and isinstance(other, kinds.Series) and first.kind != other.kind:
        return False
    if isinstance(first, kinds.Closure) and isinstance(other, kinds.Closure):
        return (first.function, first.cells) == (other.function, other.cells)
    if isinstance(first, Aggregate) and isinstance(other, Aggregate):
        return type(first) is type(other) and len(first.items) == len(other.items)
    return first is other


def _widest_number(numbers: Sequence[ir.Expr], types: tuple[ScalarType, ...], keeps: Keeps) -> Value:
    if len(types) == 1:
        return _widest_leaf(numbers, keeps, types[0])
    columns = ([number for number in numbers if number.type is scalar] for scalar in types)
    return Mixed(types, (hole(I32), *(_widest_leaf(column, keeps) for column in columns)))


def _lanes_of_one_type(lanes: tuple[Value, ...]) -> tuple[Value, ...]:
    types = list(dict.fromkeys(number_type(number) for lane in lanes for number in alternatives(lane)))
    return lanes if len(types) == 1 else (hole(holding_type(types)),) * len(lanes)


def _widest_leaf(column: Sequence[ir.Expr], keeps: Keeps, of: ScalarType | None = None) -> ir.Expr:
    first = column[0]
    if all(same_leaf(first, leaf) for leaf in column[1:]) and (is_constant(first) or keeps(first)):
        return first
    if type(first.type) is ir.Pointer:
        writable = all(map(ir.is_writable, column))
        return hole(ir.Pointer(first.type.element, writable))
    capacities = set(map(_capacity, column))
    return hole(of or first.type, capacities.pop() if len(capacities) == 1 else None)


def hole_fillers(frame: Frame, form: Value, value: Value) -> list[ir.Expr]:
    """What the value has for each hole of the form, converted."""
    if value is kinds.NOTHING_YET:
        if origins_of(form):
            raise NotUsable("arrays have no order", "compare their elements, or a number made from each")
        return [operations.cast(ir.FALSE, number_type(leaf)) for leaf in leaves(form) if is_hole(leaf)]
    if is_scalar(form):
        fillers = _in_joined_types(frame, form, value) if any(map(is_hole, leaves(form))) else leaves(form)
        return [filler for to, filler in zip(leaves(form), fillers, strict=True) if is_hole(to)]
    if isinstance(form, Tensor | Elements):
        value = array_forms.in_form(frame, form, value, needs_variable=is_hole(leaves(form)[0]))
    elif isinstance(form, Aggregate) and isinstance(value, Aggregate):
        return [leaf for pair in zip(form.items, value.items, strict=True) for leaf in hole_fillers(frame, *pair)]
    pairs = zip(leaves(form), leaves(value), strict=False)
    return [_converted(frame, leaf, to.type) for to, leaf in pairs if is_hole(to)]


def _in_joined_types(frame: Frame, form: ir.Expr | Mixed, value: Value) -> list[ir.Expr]:
    """A leaf for each of the form's. Those of the types that the number never has are 0."""
    numbers = alternatives(value)
    if not isinstance(form, Mixed):
        converted = [_converted(frame, number, form.type) for number in numbers]
        return [by_type(value, converted)]
    own = {number.type: _converted(frame, number, number.type) for number in numbers}
    tag = leaves(value)[0] if isinstance(value, Mixed) else type_tag(number_type(numbers[0]))
    return [tag, *(own.get(scalar) or operations.cast(ir.FALSE, scalar) for scalar in form.types)]


def _converted(frame: Frame, leaf: ir.Expr, to: ir.ValueType) -> ir.Expr:
    """A constant may be too wide for any variable. Any other value that changes type at a join is known to fit."""
    return operations.convert(frame, leaf, to, explicit=not is_constant(leaf)) if isinstance(to, ScalarType) else leaf
