"""Reading the elements of any kind of array, in loops that visit them all."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import capacity_of, new_temporary
from kernelmacro.compiler.lower.state.frame import Frame, OpenSweep, Unresolved
from kernelmacro.compiler.lower.storage.addresses import address_sum, contiguous_strides, offset_of
from kernelmacro.compiler.lower.values.kinds import AnyArray, Elements, Lazy, Tensor, View
from kernelmacro.compiler.operations import equals
from kernelmacro.compiler.operations.constant_tables import folded_load
from kernelmacro.compiler.operations.table import typed
from kernelmacro.frontend.items import NotUsable
from kernelmacro.frontend.limits import MAX_ARRAY_ELEMENTS, MAX_TILE_ELEMENTS, SMALLER_TILE
from kernelmacro.model.types import INT, ScalarType, TypeVariable

Indices: TypeAlias = Sequence[ir.Expr]
ZERO, ONE = ir.Const(0, INT), ir.Const(1, INT)


class Length(NamedTuple):
    value: ir.Expr
    capacity: int | None

    @property
    def constant(self) -> int | None:
        return int(self.value.value) if isinstance(self.value, ir.Const) else None


def fixed(count: int) -> Length:
    return Length(ir.Const(count, INT), count)


def length(frame: Frame, value: ir.Expr, capacity: int | None = None) -> Length:
    """A length in a form that stays valid, and that keeps its capacity in any name and any function."""
    if isinstance(value, ir.Const):
        return fixed(int(value.value))
    known = [most for most in (capacity, frame.unit.lengths.capacity(value)) if most is not None]
    capacity = max(min(known), 0) if known else None
    is_plain = frame.is_stable(value) and len(walk.nodes(value)) <= 3 and capacity_of(value) == capacity
    return Length(value if is_plain else frame.temporary(value, capacity), capacity)


def lengths_of(frame: Frame, array: AnyArray) -> list[Length]:
    capacities = (None,) * len(array.shape) if isinstance(array, View) else array.capacities
    return [length(frame, *axis) for axis in zip(array.shape, capacities, strict=True)]


def shape_of(frame: Frame, array: AnyArray) -> tuple[ir.Expr, ...]:
    """The lengths as a user sees them. Each that has a capacity carries it."""
    return array.shape if isinstance(array, View) else tuple(count.value for count in lengths_of(frame, array))


def capacities_of(frame: Frame, array: AnyArray) -> tuple[int | None, ...]:
    return tuple(map(frame.unit.lengths.capacity, array.shape)) if isinstance(array, View) else array.capacities


def element_type(array: AnyArray) -> ScalarType:
    if isinstance(array.element, TypeVariable):
        raise Unresolved
    if not isinstance(array.element, ScalarType):
        remedy = "work on one element at a time, or on an array of numbers"
        raise NotUsable(f"array expressions work on numbers, and `{array.name}` holds `{array.element}`", remedy)
    return array.element


def location(frame: Frame, array: View | Tensor, indices: Indices) -> ir.Load:
    offset = offset_of(frame, indices, array.strides)
    if isinstance(array, View):
        return ir.Load(array.pointer, offset, array.path, element_type(array))
    return ir.Load(array.elements.leaf, address_sum(array.offset, offset), (), array.element)


def element(frame: Frame, array: AnyArray, indices: Indices) -> ir.Expr:
    """The element at indices that are within the shape."""
    if not isinstance(array, Lazy):
        return folded_load(location(frame, array, indices))
    with frame.as_written_at(array.span, array.fast_math):
        return frame.bounded(array.rule(frame, array, indices))


@contextmanager
def open_sweep(frame: Frame, lengths: Sequence[Length]) -> Iterator[tuple[OpenSweep, tuple[ir.Axis, ...]]]:
    axes = tuple(ir.Axis(ir.Var("k", INT), *each) for each in lengths)
    sweep = OpenSweep(frame.block, [], tuple(axis.counter for axis in axes))
    frame.sweeps.append(sweep)
    try:
        with frame.writing(sweep.body):
            yield sweep, axes
    finally:
        frame.sweeps.pop()


@contextmanager
def along(frame: Frame, count: Length, *, in_order: bool = False) -> Iterator[ir.Expr]:
    """What is written inside runs for each index of one axis."""
    if equals(count.value, 1):
        yield ZERO
        return
    with open_sweep(frame, [count]) as (sweep, (axis,)):
        sweep.is_ordered = in_order
        yield axis.counter
    if sweep.is_ordered:
        frame.emit(ir.For(frame.span, axis.counter, ZERO, axis.length, ONE, sweep.body, direction=1, exact=True))
    elif len(sweep.body) == 1 and isinstance(inner := sweep.body[0], ir.Each):
        frame.emit(ir.Each(frame.span, (axis, *inner.axes), inner.body))
    else:
        frame.emit(ir.Each(frame.span, (axis,), sweep.body))


@contextmanager
def each(frame: Frame, lengths: Sequence[Length]) -> Iterator[list[ir.Expr]]:
    """What is written inside runs for each point of a shape, in any order."""
    with ExitStack() as axes:
        yield [axes.enter_context(along(frame, count)) for count in lengths]


def reduce(
    frame: Frame, operation: str, identity: ir.Const, lengths: Sequence[Length], term: Callable[[Indices], ir.Expr]
) -> ir.Expr:
    """The terms at all points of a shape, combined by the ufunc of that name."""
    with open_sweep(frame, [count for count in lengths if not equals(count.value, 1)]) as (sweep, axes):
        counters = iter(sweep.counters)
        value = term([ZERO if equals(count.value, 1) else next(counters) for count in lengths])
    if not axes:
        frame.extend(sweep.body)
        return frame.temporary(value)
    result = new_temporary(identity.type)
    frame.emit(ir.Reduce(frame.span, result, operation, identity, axes, [*sweep.body, ir.Give(frame.span, value)]))
    return result


@contextmanager
def hoisted(frame: Frame, indices: Indices) -> Iterator[list[OpenSweep]]:
    """Writes before those of the open sweeps on which the indices do not depend, and gives those sweeps."""
    reads, depth = set(walk.variables(*indices)), len(frame.sweeps)
    current = frame.block
    while depth and reads.isdisjoint({*(sweep := frame.sweeps[depth - 1]).counters, *_assigned(sweep.body, current)}):
        depth, current = depth - 1, sweep.outer
    passed = frame.sweeps[depth:]
    del frame.sweeps[depth:]
    try:
        with frame.writing(current):
            yield passed
    finally:
        frame.sweeps.extend(passed)


def _assigned(body: ir.Block, current: ir.Block) -> set[ir.Var]:
    return walk.assigned(body) | (set() if current is body else walk.assigned(current))


def most_elements(frame: Frame) -> int:
    return MAX_TILE_ELEMENTS if frame.unit.in_tiles else MAX_ARRAY_ELEMENTS


def can_hold(frame: Frame, capacities: Sequence[int | None]) -> bool:
    return None not in capacities and math.prod(most or 0 for most in capacities) <= most_elements(frame)


def require_room(frame: Frame, capacities: Sequence[int | None], what: str) -> tuple[int, ...]:
    """For an array that must be held in registers."""
    if None in capacities:
        message = f"{what} needs memory, and its shape is not known at compile time"
        in_parts = "work on a part at a time with `km.tiles`, " * frame.unit.in_tiles
        raise NotUsable(message, f"{in_parts}give it a constant or `Comptime` shape, or work in a `MutArray`")
    known = tuple(most or 0 for most in capacities)
    if not can_hold(frame, known):
        message = f"{what} has {math.prod(known):,} elements, and registers hold at most {most_elements(frame):,}"
        if frame.unit.in_tiles:
            raise NotUsable(message, SMALLER_TILE)
        raise NotUsable(message, "work on a smaller part at a time, or in a `MutArray` or a `km.local` array")
    return known


def tensor(frame: Frame, elements: Elements, shape: Sequence[ir.Expr]) -> Tensor:
    """The array that has those elements, in C order."""
    capacities = elements.type.shape
    strides = contiguous_strides(frame, [ir.Const(most, INT) for most in capacities], lambda stride: stride)
    return Tensor((elements,), typed(0, frame.unit.address_type), tuple(shape), strides, capacities)


def new_variable(frame: Frame, of: ir.ArrayValue) -> ir.Var:
    """It is named after the statement's target, for the sake of the generated code."""
    match frame.statement:
        case ast.Assign(targets=[ast.Name(name)]) | ast.AugAssign(target=ast.Name(name)):
            return ir.Var(name, of)
    return ir.Var("array", of)


def undefined(frame: Frame, of: ScalarType, shape: Sequence[ir.Expr], capacities: tuple[int, ...]) -> Tensor:
    held = ir.ArrayValue(of, shape=capacities)
    frame.emit(ir.Assign(frame.span, variable := new_variable(frame, held), ir.Op("undefined", (), held)))
    return tensor(frame, Elements(variable, held), shape)


def filled_by(frame: Frame, target: Tensor, lengths: Sequence[Length], value: Callable[[Indices], ir.Expr]) -> Tensor:
    """For an array whose variable nothing else has read yet."""
    with each(frame, lengths) as indices:
        frame.emit(ir.Store(frame.span, location(frame, target, indices), value(indices)))
    return target


def held(frame: Frame, array: AnyArray, what: str = "this array", capacities: tuple[int, ...] | None = None) -> Tensor:
    """A new array with the same elements."""
    lengths = lengths_of(frame, array)
    capacities = capacities or require_room(frame, [count.capacity for count in lengths], what)
    made = undefined(frame, element_type(array), [count.value for count in lengths], capacities)
    return filled_by(frame, made, lengths, lambda indices: element(frame, array, indices))


def computed(frame: Frame, lazy: Lazy) -> Lazy | Tensor:
    """The array in registers, if it fits. A view of one that a name keeps as an expression stays a view."""
    return held(frame, lazy) if can_hold(frame, lazy.capacities) and not lazy.owner else lazy


def in_variable(frame: Frame, elements: Elements) -> Elements:
    """The elements, copied out of their table if they are constants."""
    if isinstance(elements.leaf.type, ir.ArrayValue):
        return elements
    return held(frame, tensor(frame, elements, [fixed(count).value for count in elements.type.shape])).elements
