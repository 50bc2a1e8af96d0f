"""Making shapes agree, by NumPy's rules. What the lengths do not show at compile time is checked at run time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.arithmetic import any_of, compute
from kernelmacro.compiler.lower.data.rearranging import NewAxis, permuted, rearranged, with_lengths
from kernelmacro.compiler.lower.flow.forms import is_fixed
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.lengths import Unclipped
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Indices, Length
from kernelmacro.compiler.lower.values.kinds import AnyArray
from kernelmacro.compiler.operations import equals, select
from kernelmacro.frontend.items import NotUsable


def shown_shape(lengths: Sequence[Length]) -> str:
    parts = [":" if count.constant is None else str(count.constant) for count in lengths]
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _plainer(frame: Frame, one: Length, other: Length) -> Length:
    """Of two equal lengths, that about which more is known."""

    def merit(count: Length) -> tuple[bool, ...]:
        return count.constant is not None, count.capacity is not None, is_fixed(frame, count.value)

    return max(one, other, key=merit)


def agreed(frame: Frame, one: Length, other: Length, problem: str, remedy: str = "make the shapes agree") -> Length:
    """Two lengths that must be equal. `problem` has a `{0}` and a `{1}` for them."""
    if not frame.unit.lengths.are_equal(one.value, other.value):
        if one.constant is not None and other.constant is not None:
            raise NotUsable(problem.format(one.constant, other.constant), remedy)
        values = one.value, other.value
        frame.check(compute(frame, operator.eq, *values), "value", "ValueError", problem, values)
    return _plainer(frame, one, other)


def _is_unclipped(count: Length, other: Length) -> bool:
    """Whether a slice such as `x[i:i + 3]` meets the constant length that it has unless it is clipped."""
    is_slice = count.constant is None and isinstance(count.capacity, Unclipped)
    return is_slice and other.constant != 1 and count.capacity == other.constant


def _common(frame: Frame, problem: str, one: Length, other: Length) -> Length:
    if 1 in (one.constant, other.constant):
        return other if one.constant == 1 else one
    is_static = one.constant is not None and other.constant is not None
    is_exact = is_static or _is_unclipped(one, other) or _is_unclipped(other, one)
    if is_exact or frame.unit.lengths.are_equal(one.value, other.value):
        return agreed(
            frame, one, other, problem, "axes are matched from the last; add one with `None`, as in `v[:, None]`"
        )
    same, first_is_one, second_is_one = (
        compute(frame, operator.eq, *pair) for pair in ((one.value, other.value), (one.value, 1), (other.value, 1))
    )
    frame.check(any_of([same, first_is_one, second_is_one]), "value", "ValueError", problem, (one.value, other.value))
    if one.constant is not None or other.constant is not None:
        return _plainer(frame, one, other)
    capacity = None if one.capacity is None or other.capacity is None else max(one.capacity, other.capacity)
    return sweeps.length(frame, select(any_of([same, second_is_one]), one.value, other.value), capacity)


def together(frame: Frame, arrays: Sequence[AnyArray]) -> tuple[list[AnyArray], list[Length]]:
    """The arrays, of which some may now have constant lengths, and the shape to which they all stretch."""
    shapes = [sweeps.lengths_of(frame, array) for array in arrays]
    shown = " and ".join(dict.fromkeys(map(shown_shape, shapes)))
    problem = f"the lengths {{0}} and {{1}} cannot be broadcast together, in arrays of shape {shown}"
    common: list[Length] = []
    for axis in range(-max(map(len, shapes)), 0):
        column = sorted(
            (shape for shape in shapes if len(shape) >= -axis), key=lambda shape: shape[axis].constant is None
        )
        common.append(reduce(partial(_common, frame, problem), [shape[axis] for shape in column]))
        for shape in column:
            shape[axis] = common[-1] if _is_unclipped(shape[axis], common[-1]) else shape[axis]
    return [with_lengths(array, shape) for array, shape in zip(arrays, shapes, strict=True)], common


def fitted(frame: Frame, source: AnyArray, wanted: Sequence[Length], where: str) -> tuple[AnyArray, list[Length]]:
    """For an array that must stretch to a shape. Either may then have more lengths that are constants."""
    given, wanted = sweeps.lengths_of(frame, source), list(wanted)
    extra = max(len(given) - len(wanted), 0)
    shapes = f"an array of shape {shown_shape(given)} does not fit {where}, of shape {shown_shape(wanted)}"
    if any(count.constant != 1 for count in given[:extra]):
        raise NotUsable(shapes, "it has more dimensions: index it, or reduce it")
    source, given = permuted(frame, source, range(extra, len(given))), given[extra:]
    problem = f"could not copy a length of {{0}} into a length of {{1}}: {shapes}"
    for axis in range(-len(given), 0):
        have, want = given[axis], wanted[axis]
        if have.constant == 1:
            continue
        if (
            have.constant is not None
            or _is_unclipped(have, want)
            or frame.unit.lengths.are_equal(have.value, want.value)
        ):
            given[axis] = wanted[axis] = agreed(frame, have, want, problem)
        else:
            fits = any_of([compute(frame, operator.eq, have.value, other) for other in (want.value, 1)])
            frame.check(fits, "value", "ValueError", problem, (have.value, want.value))
    return with_lengths(source, given), wanted


def _is_full(frame: Frame, own: ir.Expr, common: ir.Expr) -> ir.Expr:
    """Whether an axis that fits a common length is not stretched to it."""
    if isinstance(own, ir.Const):
        return ir.FALSE if equals(own, 1) else ir.TRUE
    return ir.TRUE if frame.unit.lengths.are_equal(own, common) else compute(frame, operator.eq, own, common)


def own_indices(frame: Frame, array: AnyArray, shape: Sequence[ir.Expr], indices: Indices) -> list[ir.Expr]:
    """The array's own indices for a point of a shape to which it stretches."""
    last = range(-len(array.shape), 0)
    return [select(_is_full(frame, array.shape[axis], shape[axis]), indices[axis], ZERO) for axis in last]


def stretched(frame: Frame, array: AnyArray, lengths: Sequence[Length]) -> AnyArray:
    """A view with a shape that the array is known to fit."""
    added = len(lengths) - len(array.shape)
    axes = [NewAxis(count) for count in lengths[:added]]
    for axis, (own, count) in enumerate(zip(array.shape, lengths[added:], strict=True)):
        axes.append(NewAxis(count, ((axis, select(_is_full(frame, own, count.value), ONE, ZERO)),)))
    return rearranged(frame, array, axes)
