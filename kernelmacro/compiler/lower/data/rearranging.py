"""Views of any kind of array. Indexing, slicing, transposing and broadcasting all only rearrange its axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.arithmetic import compute
from kernelmacro.compiler.lower.data.elements import read
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import address_of, address_sum, offset_of
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Indices, Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Tensor, Value, View
from kernelmacro.compiler.lower.values.leaves import map_leaves
from kernelmacro.compiler.lower.values.numbers import as_number, is_scalar
from kernelmacro.compiler.operations import equals
from kernelmacro.model.types import ScalarType


class NewAxis(NamedTuple):
    """One step along it takes a step along each of the old axes that it lists."""

    length: Length
    steps: tuple[tuple[int, ir.Expr], ...] = ()


def lazy(
    frame: Frame,
    rule: Callable[[Frame, Lazy, Indices], ir.Expr],
    settings: Hashable,
    operands: Sequence[Value],
    lengths: Sequence[Length],
    element: ScalarType,
) -> Lazy:
    """Its numbers are computed now, so that they are computed once, and before any store."""

    def computed(leaf: ir.Expr, _: object) -> ir.Expr:
        return leaf if isinstance(leaf, ir.Const | ir.Var) else frame.temporary(leaf)

    kept = tuple(map_leaves(operand, computed) if is_scalar(operand) else operand for operand in operands)
    shape, capacities = tuple(count.value for count in lengths), tuple(count.capacity for count in lengths)
    return Lazy(rule, settings, kept, shape, capacities, element, frame.span, frame.fast_math)


def operand_array(expression: Lazy, position: int = 0) -> AnyArray:
    array = expression.operands[position]
    assert isinstance(array, AnyArray)
    return array


def axes_of(frame: Frame, array: AnyArray) -> list[NewAxis]:
    """The axes that leave it as it is."""
    capacities = sweeps.capacities_of(frame, array)
    return [
        NewAxis(Length(*each), ((axis, ONE),)) for axis, each in enumerate(zip(array.shape, capacities, strict=True))
    ]


def rearranged(frame: Frame, array: AnyArray, axes: Sequence[NewAxis], starts: Indices | None = None) -> AnyArray:
    """The view with those axes, whose first element is at `starts` in the array."""
    starts = [ZERO] * len(array.shape) if starts is None else starts
    lengths = [axis.length for axis in axes]
    if isinstance(array, Lazy):
        moves = tuple((new, old) for new, axis in enumerate(axes) for old, _ in axis.steps)
        operands = [array, *starts, *(step for axis in axes for _, step in axis.steps)]
        view = lazy(frame, element_of, moves, operands, lengths, array.element)
        return replace(view, owner=array.owner, name=array.name)
    moved = [
        offset_of(frame, [step for _, step in steps], [array.strides[old] for old, _ in steps]) for _, steps in axes
    ]
    shape, strides = tuple(count.value for count in lengths), tuple(map(frame.reusable, moved))
    offset = offset_of(frame, starts, array.strides)
    if isinstance(array, View):
        return replace(array, pointer=address_of(array.pointer, offset), shape=shape, strides=strides)
    capacities = tuple(array.elements.type.count if most is None else most for _, most in lengths)
    return replace(array, offset=address_sum(array.offset, offset), shape=shape, strides=strides, capacities=capacities)


def element_of(frame: Frame, view: Lazy, indices: Indices) -> ir.Expr:
    array, numbers = operand_array(view), list(map(as_number, view.operands[1:]))
    terms = [[start] for start in numbers[: len(array.shape)]]
    assert isinstance(view.settings, tuple)
    for (new, old), step in zip(view.settings, numbers[len(array.shape) :], strict=True):
        terms[old].append(ZERO if equals(step, 0) else compute(frame, operator.mul, indices[new], step))
    return sweeps.element(frame, array, [reduce(lambda a, b: compute(frame, operator.add, a, b), t) for t in terms])


def base_of(array: AnyArray) -> AnyArray:
    """The whole expression of which this may be a view."""
    return base_of(operand_array(array)) if isinstance(array, Lazy) and array.rule is element_of else array


def permuted(frame: Frame, array: AnyArray, order: Sequence[int | None]) -> AnyArray:
    """The view with the axes in that order. None adds one of length 1, and any that is left out is indexed by 0."""
    if list(order) == list(range(len(array.shape))):
        return array
    axes = axes_of(frame, array)
    return rearranged(frame, array, [NewAxis(sweeps.fixed(1)) if axis is None else axes[axis] for axis in order])


def transposed(frame: Frame, array: AnyArray) -> AnyArray:
    return permuted(frame, array, range(len(array.shape))[::-1])


def item_at(frame: Frame, array: AnyArray, indices: Indices) -> Value:
    """The element, which in memory may be a struct or a vector."""
    if isinstance(array, View):
        return read(frame, array.at(offset_of(frame, indices, array.strides)))
    return sweeps.element(frame, array, indices)


def number_if_single(frame: Frame, array: AnyArray) -> Value:
    """A computed array with no axes is a number."""
    return array if array.shape or isinstance(array, View) else sweeps.element(frame, array, [])


def row(frame: Frame, array: AnyArray, position: ir.Expr) -> Value:
    if len(array.shape) == 1:
        return item_at(frame, array, [position])
    starts = [position, *[ZERO] * (len(array.shape) - 1)]
    return read(frame, rearranged(frame, array, axes_of(frame, array)[1:], starts))


def with_lengths(array: AnyArray, lengths: Sequence[Length]) -> AnyArray:
    """The array, with other expressions for the same lengths."""
    shape = tuple(count.value for count in lengths)
    if isinstance(array, View):
        return replace(array, shape=shape)
    if isinstance(array, Tensor):
        pairs = zip(array.capacities, lengths, strict=True)
        return replace(
            array, shape=shape, capacities=tuple(old if new.constant is None else new.constant for old, new in pairs)
        )
    return replace(array, shape=shape, capacities=tuple(count.capacity for count in lengths))
