"""`reshape`, which gives a view where NumPy does, and else a copy."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeGuard

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting
from kernelmacro.compiler.lower.arrays.elementwise import Conversion, element_of
from kernelmacro.compiler.lower.data.arithmetic import all_of, any_of, compute, product
from kernelmacro.compiler.lower.data.rearranging import NewAxis, axes_of, lazy, operand_array, rearranged
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import address_product, to_address
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Indices, Length
from kernelmacro.compiler.lower.values.identity import Identity
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Tensor, View
from kernelmacro.compiler.operations.table import cast
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import INT, ScalarType


def size_of(frame: Frame, lengths: Sequence[Length]) -> Length:
    if len(long := [count for count in lengths if count.constant != 1]) == 1:
        return long[0]
    capacities = [count.capacity for count in lengths if count.capacity is not None]
    capacity = math.prod(capacities) if len(capacities) == len(lengths) else None
    return sweeps.length(frame, product(frame, [count.value for count in lengths]), capacity)


def flattened(frame: Frame, array: AnyArray, *, only_read: bool = False) -> AnyArray:
    return array if len(array.shape) == 1 else reshaped(frame, array, [None], only_read=only_read)


def raveled(frame: Frame, array: AnyArray, *, only_read: bool) -> AnyArray:
    """Unlike `reshape`, NumPy's `ravel` copies any array that is not contiguous."""
    if not only_read and _can_change(array):
        copy = _copy_unless(frame, array, is_contiguous(frame, array), lambda: _copy(frame, array))
        array = copy or array
    return flattened(frame, array, only_read=only_read)


def contiguous(frame: Frame, array: AnyArray) -> AnyArray:
    """As `np.ascontiguousarray` gives it."""
    if not _can_change(array) or (is_view := is_contiguous(frame, array)) == ir.TRUE:
        return array
    return _copy(frame, array) if is_view == ir.FALSE else in_place_of_view(frame, _copy(frame, array), array)


def is_contiguous(frame: Frame, array: View | Tensor) -> ir.Expr:
    if isinstance(array, View) and array.path:
        return ir.FALSE
    return _has_even_steps(frame, array, range(len(array.shape)), ONE)


def in_place_of_view(frame: Frame, copy: Lazy, array: View | Tensor) -> AnyArray:
    """For a copy where NumPy may give a view of the array. A program that could tell them apart is refused."""
    if isinstance(array, View):
        return replace(copy, owner=f".{array.name}")
    return replace(sweeps.held(frame, copy), identity=Identity(sources=[array.identity]))


def _can_change(array: AnyArray) -> TypeGuard[View | Tensor]:
    return isinstance(array, Tensor) or (isinstance(array, View) and array.writable)


def _copy(frame: Frame, array: AnyArray) -> Lazy:
    return lazy(
        frame,
        element_of,
        (Conversion(of := sweeps.element_type(array)), 0),
        [array],
        sweeps.lengths_of(frame, array),
        of,
    )


def _copy_unless(frame: Frame, array: View | Tensor, is_view: ir.Expr, copy: Callable[[], Lazy]) -> AnyArray | None:
    """None if a view will do. Only the launch knows the strides of memory, and a store through a copy would be lost."""
    if isinstance(is_view, ir.Const):
        return None if is_view.value else copy()
    if isinstance(array, Tensor):
        return in_place_of_view(frame, copy(), array)
    message = f"these axes of `{array.name}` are not contiguous, so a kernel can reshape only a `.copy()` of them"
    frame.check(is_view, "value", "ValueError", message)
    return None


def reshaped(frame: Frame, array: AnyArray, wanted: Sequence[Length | None], *, only_read: bool = False) -> AnyArray:
    """None stands for the length that is left over. With `only_read`, a copy will do where NumPy gives a view."""
    old = sweeps.lengths_of(frame, array)
    new = _completed(frame, size_of(frame, old), wanted)
    axes = [axis for axis, count in zip(axes_of(frame, array), old, strict=True) if count.constant != 1]
    long = [position for position, count in enumerate(new) if count.constant != 1]
    found: dict[int, tuple[tuple[int, ir.Expr], ...]] = {}
    for end in (0, -1):  # the axes at either end may stay as they are
        while min(len(axes), len(long)) > 1 and frame.unit.lengths.are_equal(
            axes[end].length.value, new[long[end]].value
        ):
            found[long.pop(end)] = axes.pop(end).steps

    def copy() -> Lazy:
        return lazy(frame, _reshaped_element, None, [array], new, sweeps.element_type(array))

    merged = [axis.steps[0][0] for axis in axes]
    if isinstance(array, Lazy) and len(merged) > 1:
        return replace(copy(), owner=array.owner)
    if not isinstance(array, Lazy) and not _is_one_run(frame, array, merged):
        if not _can_change(array):
            return copy()
        if only_read and isinstance(array.element, ScalarType):
            return in_place_of_view(frame, copy(), array) if isinstance(array, View) else copy()
        if other := _copy_unless(frame, array, _has_even_steps(frame, array, merged, array.strides[merged[-1]]), copy):
            return other
    step: ir.Expr = ONE
    for position in reversed(long if axes else []):
        found[position] = ((axes[-1].steps[0][0], step),)
        step = compute(frame, operator.mul, new[position].value, step)
    return rearranged(frame, array, [NewAxis(count, found.get(position, ())) for position, count in enumerate(new)])


def _completed(frame: Frame, size: Length, wanted: Sequence[Length | None]) -> list[Length]:
    given = [count for count in wanted if count is not None]
    if len(wanted) - len(given) > 1:
        raise NotUsable("only one length of a new shape may be -1", "write the others out")
    known, rest = size_of(frame, given), size
    if len(given) < len(wanted) and known.constant != 1:
        frame.check(
            compute(frame, operator.ne, known.value, 0), "value", "ValueError", "cannot infer a length beside a 0"
        )
        capacity = size.capacity and size.capacity // (known.constant or 1)
        rest = sweeps.length(
            frame, compute(frame, operator.floordiv, size.value, compute(frame, max, known.value, 1)), capacity
        )
    new = [rest if count is None else count for count in wanted]
    if len(given) == len(wanted) or known.constant != 1:
        broadcasting.agreed(
            frame, size, size_of(frame, new), "cannot reshape an array of size {0} into one of size {1}"
        )
    return new


def _is_one_run(frame: Frame, array: View | Tensor, axes: Sequence[int]) -> bool:
    """Whether one stride is known to pass through the elements of these axes in C order."""
    return all(
        frame.unit.lengths.are_equal(
            address_product(to_address(frame, array.shape[inner]), array.strides[inner]), array.strides[outer]
        )
        for outer, inner in itertools.pairwise(axes)
    )


def _has_even_steps(frame: Frame, array: View | Tensor, axes: Sequence[int], step: ir.Expr) -> ir.Expr:
    """Whether this step does so. The stride of an axis with one element means nothing."""
    tests, step = [], cast(step, INT)
    for position, axis in enumerate(reversed(axes)):
        step = compute(frame, operator.mul, step, array.shape[axes[-position]]) if position else step
        if not frame.unit.lengths.are_equal(step, array.strides[axis]):
            fits = compute(frame, operator.eq, step, cast(array.strides[axis], INT))
            tests.append(any_of([fits, compute(frame, operator.le, array.shape[axis], 1)]))
    return all_of(tests)


def _reshaped_element(frame: Frame, new: Lazy, indices: Indices) -> ir.Expr:
    array = operand_array(new)
    position: ir.Expr = ZERO
    for index, count in zip(indices, new.shape, strict=True):
        position = (
            index
            if position == ZERO
            else compute(frame, operator.add, compute(frame, operator.mul, position, count), index)
        )
    own: list[ir.Expr] = []
    with frame.unchecked():  # no length is 0 if there is an element
        for count in reversed(array.shape[1:]):
            count = compute(frame, max, count, 1)
            own.insert(0, compute(frame, operator.mod, position, count))
            position = compute(frame, operator.floordiv, position, count)
    return sweeps.element(frame, array, [position, *own])
