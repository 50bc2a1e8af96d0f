"""Subscripts of arrays: integers, slices, `None` and `...`, and arrays of indices or of `bool`."""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import creation, gathers, reshaping, scans
from kernelmacro.compiler.lower.arrays.elementwise import ufunc
from kernelmacro.compiler.lower.data import fields, series, slices
from kernelmacro.compiler.lower.data.arithmetic import as_int, compute, integer
from kernelmacro.compiler.lower.data.rearranging import NewAxis, axes_of, number_if_single, permuted, rearranged
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.lengths import Unclipped
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.storage.addresses import offset_of
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Length
from kernelmacro.compiler.lower.syntax.keys import Bounds, Index, Key, checked_index, from_start
from kernelmacro.compiler.lower.values.kinds import NONE, AnyArray, Lazy, Place, Static, Tensor, Value, View
from kernelmacro.compiler.lower.values.numbers import is_number
from kernelmacro.compiler.operations import select
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.layout import WIDE_LIMIT
from kernelmacro.model.types import BOOL, U64

_WHOLE = Bounds(Index(NONE), Index(NONE), Index(NONE))


def indexed(frame: Frame, array: AnyArray, key: Key) -> Value:
    array = for_key(frame, array, key)
    if has_arrays(key):
        return gathered(frame, array, key)
    part = sliced(frame, array, key)
    if isinstance(part, Tensor) and any(isinstance(each, Index) and each.is_(...) for each in key):
        return part  # a view, even with no axes
    return tensors.in_memory(frame, part) if isinstance(part, Place) else number_if_single(frame, part)


def for_key(frame: Frame, array: AnyArray, key: Key) -> AnyArray:
    """An array of vectors has its last axis too, if the key reaches that or counts from it, or gathers."""
    if not (isinstance(array, View) and tensors.has_lanes(array)):
        return array
    counts_back = any(isinstance(part, Index) and part.is_(...) for part in key[:-1])
    reaches = counts_back or has_arrays(key) or sum(map(_axes_taken, key)) > len(array.shape)
    return tensors.opened(frame, array) if reaches else array


def _is_array(part: Index | Bounds) -> bool:
    return isinstance(part, Index) and creation.is_sequence(part.value)


def _mask_of(part: Index | Bounds) -> AnyArray | None:
    value = part.value if isinstance(part, Index) else None
    return value if isinstance(value, AnyArray) and value.element is BOOL else None


def has_arrays(key: Key) -> bool:
    return any(map(_is_array, key))


def has_only_masks(key: Key) -> bool:
    """Whether no element can be selected twice."""
    return sum(map(_is_array, key)) == 1 and any(map(_mask_of, key))


def _axes_taken(part: Index | Bounds) -> int:
    if (mask := _mask_of(part)) is not None:
        return len(mask.shape)
    return int(isinstance(part, Bounds) or not (part.is_(None) or part.is_(...)))


def _completed(array: AnyArray, key: Key) -> Key:
    """The key with a part for every axis."""
    rank, used = len(array.shape), sum(map(_axes_taken, key))
    if used > rank:
        message = f"{_called(array)} has {rank} dimension{'s' * (rank != 1)}, and this has {used} indices"
        is_declared = isinstance(array, View)
        raise NotUsable(
            message, "an array's annotation gives its rank, as in `Array[f32, :, :]`" if is_declared else "use fewer"
        )
    gaps = [position for position, part in enumerate(key) if isinstance(part, Index) and part.is_(...)]
    if len(gaps) > 1:
        raise NotUsable("an index can have only one `...`", "write `:` for the other axes")
    at = gaps[0] if gaps else len(key)
    return [*key[:at], *[_WHOLE] * (rank - used), *key[at + 1 :]]


def _called(array: AnyArray) -> str:
    return f"`{array.name}`" if array.name else "this array"


def _axis_name(array: AnyArray, axis: int) -> str:
    return _called(array) if len(array.shape) == 1 else f"axis {axis} of {_called(array)}"


def sliced(frame: Frame, array: AnyArray, key: Key) -> AnyArray | Place:
    """For a key with no array in it. An element in memory is a Place, and any other is an array with no axes."""
    match array, key:
        case View(), [Index(Static(str(name)))]:
            return fields.field_view(frame, array, name)
    old = iter(enumerate(axes_of(frame, array)))
    starts: list[ir.Expr] = []
    axes: list[NewAxis] = []
    for part in _completed(array, key):
        if isinstance(part, Index) and part.is_(None):
            axes.append(NewAxis(sweeps.fixed(1)))
            continue
        axis, (length, _) = next(old)
        if isinstance(part, Index):
            starts.append(checked_index(frame, part, length.value, _axis_name(array, axis)))
        else:
            start, count, step = _range_of(frame, part, length, _axis_name(array, axis))
            starts.append(start)
            axes.append(NewAxis(count, ((axis, step),)))
    if isinstance(array, View) and not axes and not any(isinstance(part, Index) and part.is_(...) for part in key):
        return array.at(offset_of(frame, starts, array.strides))
    return rearranged(frame, array, axes, starts)


def _range_of(frame: Frame, part: Bounds, axis: Length, what: str) -> tuple[ir.Expr, Length, ir.Expr]:
    """The first position, the count and the step, by Python's rules."""
    if part is _WHOLE or all(bound.is_(None) for bound in (part.start, part.stop, part.step)):
        return ZERO, axis, ONE
    length = axis.value
    step = ONE if part.step.is_(None) else frame.reusable(_clamped(frame, part.step.value, "a slice's step"))
    frame.check(compute(frame, operator.ne, step, 0), "value", "ValueError", "slice step cannot be zero")
    step = ONE if step == ZERO else step
    first, last = (
        None if end.is_(None) else _clamped(frame, end.value, "a slice bound") for end in (part.start, part.stop)
    )

    def require_natural(position: ir.Expr) -> None:
        message = f"slice bound {{0}} is negative, for {what} with length {{1}}"
        if not frame.unit.lengths.is_at_least(position, 0):
            frame.check(compute(frame, operator.ge, position, 0), "bounds", "IndexError", message, (position, length))

    is_plain = step == ONE and not (part.start.from_end or part.stop.from_end)
    is_inside = last is not None and is_plain and frame.unit.lengths.is_at_most(last, length)
    if last is not None and is_inside and (count := slices.distance(frame, first or ZERO, last)) is not None:
        require_natural(first := frame.reusable(first or ZERO))
        return first, count, step
    capacity = _capacity(frame, part, first, last, step, axis.capacity)
    backwards = frame.reusable(compute(frame, operator.lt, step, 0))
    lowest = frame.reusable(select(backwards, integer(-1), ZERO))
    highest = frame.reusable(compute(frame, operator.add, length, lowest))

    def bound(index: Index, written: ir.Expr | None, default: ir.Expr) -> ir.Expr:
        if written is None:
            return frame.reusable(default)
        position = from_start(frame, Index(frame.reusable(written), index.from_end), length)
        if index.from_end:
            position = compute(frame, max, position, lowest)
        else:
            require_natural(position)
        is_start = position == ZERO and lowest == ZERO
        return position if is_start or position == highest else frame.reusable(compute(frame, min, position, highest))

    start = bound(part.start, first, select(backwards, highest, lowest))
    stop = bound(part.stop, last, select(backwards, lowest, highest))
    if step == ONE and start == ZERO:
        return start, sweeps.length(frame, stop, capacity), step
    count = sweeps.length(frame, series.range_length(frame, start, stop, step), capacity)
    frame.assume(compute(frame, operator.le, count.value, length))
    if not (isinstance(step, ir.Const) and abs(step.value) == 1):
        step = select(compute(frame, operator.gt, count.value, 1), step, ONE)  # a longer step may not fit an address
    return frame.reusable(compute(frame, max, start, 0)) if backwards != ir.FALSE else start, count, step


def _capacity(
    frame: Frame, part: Bounds, first: ir.Expr | None, last: ir.Expr | None, step: ir.Expr, whole: int | None
) -> int | None:
    """The length of the slice where it is not clipped, if that is a constant, or else a bound on it."""
    if not isinstance(step, ir.Const):
        return whole
    span = None
    if step.value > 0 and last is not None and not (part.start.from_end or part.stop.from_end):
        span = frame.unit.lengths.distance(first or ZERO, last)[0]
    elif step.value > 0 and isinstance(first, ir.Const) and first.value < 0 and isinstance(last, ir.Const | None):
        span = (min(last.value, 0) if last else 0) - first.value
    known = [max(most, 0) for most in (span, whole) if most is not None]
    if not known:
        return None
    count = -(-min(known) // abs(int(step.value)))
    return Unclipped(count) if span == min(known) else count


def _clamped(frame: Frame, value: Value, role: str) -> ir.Expr:
    """The value as an `int`. One that is too large for that is past the end of every array."""
    if is_number(value) and value.type is U64:
        value = compute(frame, min, value, WIDE_LIMIT)
    number = as_int(frame, value, role)
    return integer(max(-WIDE_LIMIT, min(number.value, WIDE_LIMIT))) if isinstance(number, ir.Const) else number


def _require_fit(frame: Frame, array: AnyArray, first_axis: int, mask: AnyArray) -> None:
    for axis, count in enumerate(mask.shape, first_axis):
        if not frame.unit.lengths.are_equal(count, length := array.shape[axis]):
            message = f"a mask of length {{0}} does not match {_axis_name(array, axis)}, with length {{1}}"
            frame.check(compute(frame, operator.eq, count, length), "bounds", "IndexError", message, (count, length))


def whole_mask(frame: Frame, array: AnyArray, key: Key) -> AnyArray:
    """The mask that is the whole key, in a form that broadcasts to the array."""
    mask = _mask_of(_completed(array, key)[0])
    assert mask is not None
    _require_fit(frame, array, 0, mask)
    return permuted(frame, mask, [*range(len(mask.shape)), *[None] * (len(array.shape) - len(mask.shape))])


def _without_masks(frame: Frame, array: AnyArray, key: Key) -> Iterator[Index | Bounds]:
    axis = 0
    for part in key:
        if (mask := _mask_of(part)) is None:
            yield part
        else:
            _require_fit(frame, array, axis, mask)
            positions: Value = scans.true_positions(frame, reshaping.flattened(frame, mask, only_read=True))
            indices: list[Value] = []
            for count in reversed(mask.shape[1:]):
                indices.insert(0, ufunc(frame, np.remainder, positions, count))
                positions = ufunc(frame, np.floor_divide, positions, count)
            yield from map(Index, [positions, *indices])
        axis += _axes_taken(part)


def _advanced(key: Key) -> list[int]:
    return [n for n, part in enumerate(key) if isinstance(part, Index) and not (part.is_(None) or part.is_(...))]


def gathered(frame: Frame, array: AnyArray, key: Key) -> Lazy:
    """As in NumPy, the axes of the index arrays come first, unless those and the integers all stand side by side."""
    advanced = _advanced(key)  # even a `...` that stands for no axis parts them
    is_adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    key = list(_without_masks(frame, array, _completed(array, key)))
    by, kept, axis = [], 0, 0
    for part in key:
        if isinstance(part, Index) and _is_array(part):
            by.append(
                (
                    gathers.IndexedAxis(kept, part.from_end, _axis_name(array, axis)),
                    creation.as_array(frame, part.value),
                )
            )
        kept += isinstance(part, Bounds) or _is_array(part) or part.is_(None)
        axis += _axes_taken(part)
    rest = sliced(frame, array, [_WHOLE if _is_array(part) else part for part in key])
    assert not isinstance(rest, Place)
    return gathers.gathered(frame, rest, by, _advanced(key)[0] if is_adjacent else 0)
