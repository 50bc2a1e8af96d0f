"""NumPy's functions that give views of an array, or tell its shape."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting, creation, reshaping
from kernelmacro.compiler.lower.calling.builtin_registry import LOWERINGS, CallSite, builtin
from kernelmacro.compiler.lower.data import series
from kernelmacro.compiler.lower.data.arithmetic import compile_time_int, compute, integer
from kernelmacro.compiler.lower.data.rearranging import (
    NewAxis,
    axes_of,
    number_if_single,
    permuted,
    rearranged,
    transposed,
)
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.uses import is_only_read
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO
from kernelmacro.compiler.lower.syntax import attributes
from kernelmacro.compiler.lower.values.kinds import AnyArray, Tuple, Value, View, is_none
from kernelmacro.frontend.items import NotUsable


def _array(site: CallSite, value: Value) -> AnyArray:
    """A view needs no arithmetic, so its elements may be structs."""
    return value if isinstance(value, AnyArray) else creation.as_array(site.frame, value)


def _is_only_read(site: CallSite) -> bool:
    return not site.frame.unit.in_tiles and is_only_read(site.frame.statement, site.node)


def axis_argument(frame: Frame, axis: Value, rank: int) -> int:
    number = compile_time_int(frame, axis, "an axis")
    if not -rank <= number < rank:
        raise NotUsable(f"axis {number} is out of bounds for {rank} dimension{'s' * (rank != 1)}", "axes count from 0")
    return number % rank


def axes_argument(frame: Frame, axes: Value, rank: int) -> list[int]:
    """None stands for all."""
    if is_none(axes):
        return list(range(rank))
    found = [axis_argument(frame, axis, rank) for axis in (axes.items if isinstance(axes, Tuple) else [axes])]
    if len(set(found)) < len(found):
        raise NotUsable("an axis is repeated", "name each axis once")
    return found


@builtin(np.shape, np.ndim, np.size)
def _attribute(site: CallSite, a: Value) -> Value:
    return attributes.attribute(site.frame, _array(site, a), site.name)


@builtin(np.reshape, np.ndarray.reshape)
def _reshape(site: CallSite, a: Value, /, *lengths: Value, shape: Any = None) -> Value:
    frame, given = site.frame, lengths or (shape,)
    written = series.unpacked(frame, given[0]) if len(given) == 1 and creation.is_sequence(given[0]) else given
    is_open = [isinstance(count, ir.Const) and count.value == -1 for count in written]
    wanted = [None if rest else creation.shape_argument(frame, n)[0] for n, rest in zip(written, is_open, strict=True)]
    return number_if_single(frame, reshaping.reshaped(frame, _array(site, a), wanted, only_read=_is_only_read(site)))


@builtin(np.ravel)
def _ravel(site: CallSite, a: Value) -> Value:
    return reshaping.raveled(site.frame, _array(site, a), only_read=_is_only_read(site))


@builtin(np.transpose, np.ndarray.transpose)
def _transpose(site: CallSite, a: Value, /, *order: Value, axes: Any = None) -> Value:
    array, axes = _array(site, a), order[0] if len(order) == 1 else Tuple(order) if order else axes
    if is_none(axes):
        return transposed(site.frame, array)
    if len(found := axes_argument(site.frame, axes, len(array.shape))) != len(array.shape):
        raise NotUsable(f"this array has {len(array.shape)} axes", "name each of them once")
    return permuted(site.frame, array, found)


@builtin(np.swapaxes)
def _swapaxes(site: CallSite, a: Value, axis1: Value, axis2: Value) -> Value:
    array = _array(site, a)
    one, other = (axis_argument(site.frame, axis, len(array.shape)) for axis in (axis1, axis2))
    return permuted(site.frame, array, [{one: other, other: one}.get(axis, axis) for axis in range(len(array.shape))])


@builtin(np.moveaxis)
def _moveaxis(site: CallSite, a: Value, source: Value, destination: Value) -> Value:
    array = _array(site, a)
    old, new = (axis_argument(site.frame, axis, len(array.shape)) for axis in (source, destination))
    order = [axis for axis in range(len(array.shape)) if axis != old]
    return permuted(site.frame, array, [*order[:new], old, *order[new:]])


@builtin(np.expand_dims)
def _expand_dims(site: CallSite, a: Value, axis: Value) -> Value:
    array = _array(site, a)
    rank = len(array.shape) + (len(axis.items) if isinstance(axis, Tuple) else 1)
    added, old = axes_argument(site.frame, axis, rank), iter(range(rank))
    return permuted(site.frame, array, [None if each in added else next(old) for each in range(rank)])


@builtin(np.squeeze)
def _squeeze(site: CallSite, a: Value, axis: Any = None) -> Value:
    frame, array = site.frame, _array(site, a)
    lengths, dropped = sweeps.lengths_of(frame, array), axes_argument(frame, axis, len(array.shape))
    if is_none(axis):
        dropped = [each for each in dropped if lengths[each].constant == 1]
    for each, count in enumerate(lengths):
        if each in dropped:
            broadcasting.agreed(frame, count, sweeps.fixed(1), "an axis of length {0} cannot be squeezed out")
        elif is_none(axis):
            message = (
                "the result of `squeeze` would lose an axis whose length is not known at compile time; give `axis=`"
            )
            frame.check(compute(frame, operator.ne, count.value, 1), "value", "ValueError", message)
    return number_if_single(
        frame, permuted(frame, array, [each for each in range(len(lengths)) if each not in dropped])
    )


@builtin(np.flip)
def _flip(site: CallSite, m: Value, axis: Any = None) -> Value:
    frame, array = site.frame, _array(site, m)
    axes, starts = axes_of(frame, array), list[ir.Expr]([ZERO] * len(array.shape))
    for each in axes_argument(frame, axis, len(axes)):
        starts[each] = frame.reusable(compute(frame, max, compute(frame, operator.sub, array.shape[each], 1), 0))
        axes[each] = NewAxis(axes[each].length, ((each, integer(-1)),))
    return rearranged(frame, array, axes, starts)


@builtin(np.diagonal)
def _diagonal(site: CallSite, a: Value, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Value:
    frame, array = site.frame, _array(site, a)
    axes, starts = axes_of(frame, array), list[ir.Expr]([ZERO] * len(array.shape))
    pair = axes_argument(frame, Tuple((axis1, axis2)), len(axes))
    shift = compile_time_int(frame, offset, "the offset of a diagonal")
    counts = []
    for axis, start in zip(pair, (max(-shift, 0), max(shift, 0)), strict=True):
        starts[axis] = frame.reusable(compute(frame, min, array.shape[axis], start)) if start else ZERO
        counts.append(compute(frame, operator.sub, array.shape[axis], starts[axis]))
    capacity = min((most for axis in pair if (most := axes[axis].length.capacity) is not None), default=None)
    count = counts[0] if frame.unit.lengths.are_equal(*counts) else compute(frame, min, *counts)
    diagonal = NewAxis(sweeps.length(frame, count, capacity), tuple((axis, ONE) for axis in pair))
    return rearranged(frame, array, [*(each for axis, each in enumerate(axes) if axis not in pair), diagonal], starts)


@builtin(np.broadcast_to)
def _broadcast_to(site: CallSite, array: Value, shape: Value) -> Value:
    frame = site.frame
    source, lengths = broadcasting.fitted(
        frame, _array(site, array), creation.shape_argument(frame, shape), "the shape"
    )
    view = broadcasting.stretched(frame, source, lengths)
    return replace(view, writable=False) if isinstance(view, View) else view


@builtin(np.ndarray.item)
def _item(site: CallSite, a: AnyArray) -> Value:
    return LOWERINGS[np.generic.item](site, sweeps.element(site.frame, reshaping.reshaped(site.frame, a, []), []))
