"""Stores to whole arrays and to parts of them: `a[:] = 0`, `a[i] = b[j] * 2`, `a[a < 0] = 0`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting, creation, elementwise, fibres, overlap
from kernelmacro.compiler.lower.data import elements, series
from kernelmacro.compiler.lower.data.arithmetic import compute, integer
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.data.rearranging import (
    axes_of,
    base_of,
    item_at,
    rearranged,
    with_lengths,
)
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.storage.addresses import offset_of
from kernelmacro.compiler.lower.storage.sweeps import ZERO, Indices, Length
from kernelmacro.compiler.lower.values.kinds import (
    NONE,
    AnyArray,
    Elements,
    Lazy,
    Series,
    Tensor,
    Tuple,
    Unknown,
    Value,
    Vector,
    View,
)
from kernelmacro.compiler.lower.values.numbers import as_number, counts_as_number
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import ScalarType, TypeVariable


def store(frame: Frame, target: AnyArray, value: Value, where: AnyArray | None = None) -> None:
    """`target[...] = value`, or only where a mask that broadcasts to the target is true."""
    target = changeable(frame, target, value)
    if isinstance(value, AnyArray) and value.element != target.element:
        target = tensors.opened(frame, target) if isinstance(target, View) and tensors.has_lanes(target) else target
        value = tensors.as_numbers(frame, value)
    if isinstance(target, View) and where is None and _is_spread(target, value):
        _spread(frame, _saved(frame, target), series.unpacked(frame, frame.saved(value)))
        changes.note_store(frame, target, value)
        return
    target = _saved(frame, target)
    source, lengths = fitted(frame, target, value, sweeps.lengths_of(frame, target))
    if where is not None:
        where, lengths = broadcasting.fitted(frame, where, lengths, "the array")
    _write(frame, target, lengths, source, where or NONE).close(value)


def _write(frame: Frame, target: View | Tensor, lengths: list[Length], source: Value, mask: Value) -> Opened:
    """If an operand that is stretched turns out to overlap the target, this goes a row or a column at a time."""
    stretched: dict[int, list[Value]] = {}
    if isinstance(target, View) and isinstance(target.element, ScalarType) and not frame.unit.in_tiles:
        for axis, operand in (
            each for value in (source, mask) for each in fibres.stretched_operands(frame, value, lengths)
        ):
            if overlap.views_read(frame, target, [operand]):
                stretched.setdefault(axis, []).append(operand)
    with ExitStack() as if_apart:
        for axis, operands in stretched.items():
            assert isinstance(target, View)
            frame.emit(branch := ir.If(frame.span, overlap.is_apart(frame, target, operands), [], []))
            with frame.writing(branch.otherwise), frame.counting(lengths[axis].value) as index:
                shape = [count.value for count in lengths]
                parts = [fibres.operand_at(frame, value, shape, axis, index) for value in (source, mask)]
                fibre = next_fibre(frame, with_lengths(target, lengths), axis, index, parts)
                _write(frame, fibre, sweeps.lengths_of(frame, fibre), *parts)
            if_apart.enter_context(frame.writing(branch.then))
        return _write_whole(frame, target, lengths, source, mask)


def next_fibre(frame: Frame, target: AnyArray, axis: int, index: ir.Expr, operands: Sequence[Value]) -> View:
    """The operands for it must not read the fibres before it, which have been written."""
    done, fibre = fibres.part(frame, target, axis, ZERO, Length(index, None)), fibres.at(frame, target, axis, index)
    assert isinstance(done, View) and isinstance(fibre, View)
    overlap.require_order(frame, done, overlap.is_apart(frame, done, operands))
    return fibre


def _write_whole(frame: Frame, target: View | Tensor, lengths: list[Length], source: Value, mask: Value) -> Opened:
    opened = Opened(frame, target, lengths)
    source, mask = opened.overlap.in_step(source), opened.overlap.in_step(mask)

    def at(indices: Indices) -> None:
        with ExitStack() as scope:
            if mask is not NONE:
                scope.enter_context(frame.when(as_number(item_of(frame, mask, lengths, indices))))
            opened.write(indices, item_of(frame, source, lengths, indices))

    goes_forwards = opened.overlap.goes_forwards()
    opened.copy()
    if goes_forwards is None:
        with sweeps.each(frame, lengths) as indices:
            at(indices)
    else:
        frame.emit(branch := ir.If(frame.span, goes_forwards, [], []))
        for block in (branch.then, branch.otherwise):
            with frame.writing(block):
                _in_order(frame, lengths, at, backwards=block is branch.otherwise)
    return opened


def updated(frame: Frame, array: AnyArray, operand: Value, apply: Callable[[Value, Value], Value]) -> Value:
    """The value that `array += operand` and its like store."""
    array = tensors.opened(frame, array) if isinstance(array, View) and tensors.has_lanes(array) else array
    of, result = sweeps.element_type(array), apply(array, operand)
    found = sweeps.element_type(result) if isinstance(result, AnyArray) else ir.number_type(as_number(result))
    if "buifc".index(found.kind) > "buifc".index(of.kind):
        message = f"this gives `{found}`, which NumPy does not store back in an array of `{of}`"
        raise NotUsable(message, "make a new array with `a = a + b`, or convert the operand with `.astype(...)`")
    return result if found is of else elementwise.converted(frame, result, of)


def changeable(frame: Frame, target: AnyArray, value: Value) -> View | Tensor:
    if isinstance(target, Lazy):
        what = f"`{target.name}`" if target.name else "this array"
        sweeps.require_room(frame, sweeps.capacities_of(frame, base_of(target)), f"to be changed in this way, {what}")
        raise NotUsable(f"this is a part of {what}, which is computed where it is used", "change a `.copy()` of it")
    if isinstance(target, View):
        elements.require_writable(target)
    if isinstance(value, Unknown) or isinstance(target.element, TypeVariable):
        raise Unresolved
    return target


class Opened:
    """The target of a store. A computed array is changed in a copy, which then takes its place in every name.

    The pass `arrays` removes that copy unless the old elements are still needed.
    """

    def __init__(self, frame: Frame, target: View | Tensor, lengths: Sequence[Length]) -> None:
        written = with_lengths(target, lengths)
        assert not isinstance(written, Lazy)
        if isinstance(written, Tensor):
            of = written.elements.type
            written = replace(written, items=(Elements(ir.Var(written.name or "array", of), of),))
        self._frame, self._target, self.written = frame, target, written
        self.overlap = overlap.Overlap(frame, target, written, lengths)

    def copy(self) -> None:
        if isinstance(self._target, Tensor) and isinstance(self.written, Tensor):
            variable, old = self.written.elements.leaf, sweeps.in_variable(self._frame, self._target.elements)
            assert isinstance(variable, ir.Var)
            self._frame.emit(ir.Assign(self._frame.span, variable, old.leaf))

    def write(self, indices: Indices, item: Value) -> None:
        frame, written = self._frame, self.written
        if isinstance(written, View):
            elements.write(frame, written.at(offset_of(frame, indices, written.strides)), item)
        else:
            number = as_number(coerce(frame, item, written.element, _an_element(written), truncates=True))
            frame.emit(ir.Store(frame.span, sweeps.location(frame, written, indices), number))

    def close(self, value: Value) -> None:
        if isinstance(self.written, View):
            changes.note_store(self._frame, self.written, value)
        else:
            changes.change(self._frame, [changes.Change(self.written.identity, 0, self.written.elements)])


def _an_element(array: AnyArray) -> str:
    return f"an element of `{array.name}`" if array.name else "an element of this array"


def _saved(frame: Frame, array: View | Tensor) -> View | Tensor:
    if isinstance(array, Tensor):
        return array
    saved = frame.saved(array)
    assert isinstance(saved, View)
    return saved


def fitted(frame: Frame, target: View | Tensor, value: Value, lengths: list[Length]) -> tuple[Value, list[Length]]:
    """The value as an array that stretches to the lengths, or as one element."""
    of = target.element
    if not (
        creation.is_sequence(value) if isinstance(of, ScalarType) else isinstance(value, View) and value.element == of
    ):
        value = elements.read(frame, value)
        return frame.saved(coerce(frame, value, of, _an_element(target), truncates=True)), lengths
    if not isinstance(value, AnyArray):
        assert isinstance(of, ScalarType)
        value = creation.as_array(frame, value, of)
    return broadcasting.fitted(frame, value, lengths, f"`{target.name}`" if target.name else "the target")


def item_of(frame: Frame, source: Value, lengths: Sequence[Length], indices: Indices) -> Value:
    if not isinstance(source, AnyArray):
        return source
    return item_at(frame, source, broadcasting.own_indices(frame, source, [count.value for count in lengths], indices))


def _in_order(frame: Frame, lengths: Sequence[Length], at: Callable[[Indices], None], *, backwards: bool) -> None:
    with ExitStack() as loops:
        indices = [loops.enter_context(sweeps.along(frame, count, in_order=True)) for count in lengths]
        if backwards:
            lasts = (compute(frame, operator.sub, count.value, 1) for count in lengths)
            indices = [compute(frame, operator.sub, last, index) for last, index in zip(lasts, indices, strict=True)]
        at(indices)


def _is_spread(target: View, value: Value) -> bool:
    """Whether the items are stored one by one, each converted from its own type."""
    if isinstance(value, Series):
        return value.kind != "range"
    is_flat = isinstance(value, Tuple | Vector) and all(map(counts_as_number, value.items))
    return is_flat and len(target.shape) == 1 and isinstance(target.element, ScalarType)


def _spread(frame: Frame, target: View | Tensor, items: list[Value]) -> None:
    if len(items) == 1:
        store(frame, target, items[0])
        return
    if not target.shape:
        raise NotUsable(f"{len(items)} items do not fit one element of `{target.name}`", "store one number")
    problem = f"could not copy {{0}} items into a view of `{target.name}` with length {{1}}"
    broadcasting.agreed(frame, sweeps.fixed(len(items)), sweeps.lengths_of(frame, target)[0], problem)
    axes = axes_of(frame, target)[1:]
    for position, item in enumerate(items):
        part = rearranged(frame, target, axes, [integer(position), *[ZERO] * len(axes)])
        if axes or not isinstance(target, View):
            store(frame, part, item)
        else:
            elements.write(frame, target.at(offset_of(frame, [integer(position)], target.strides)), item)
