"""`reshape`, which gives a view where NumPy does, and else a copy."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting
from kernelmacro.compiler.lower.data.arithmetic import any_of, compute, product
from kernelmacro.compiler.lower.data.rearranging import NewAxis, axes_of, lazy, operand_array, rearranged
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import address_product, to_address
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Indices, Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, View
from kernelmacro.frontend.items import NotUsable


def size_of(frame: Frame, lengths: Sequence[Length]) -> Length:
    if len(long := [count for count in lengths if count.constant != 1]) == 1:
        return long[0]
    capacities = [count.capacity for count in lengths if count.capacity is not None]
    capacity = math.prod(capacities) if len(capacities) == len(lengths) else None
    return sweeps.length(frame, product(frame, [count.value for count in lengths]), capacity)


def flattened(frame: Frame, array: AnyArray) -> AnyArray:
    return array if len(array.shape) == 1 else reshaped(frame, array, [None])


def reshaped(frame: Frame, array: AnyArray, wanted: Sequence[Length | None]) -> AnyArray:
    """None stands for the length that is left over."""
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
    if not _is_one_run(frame, array, [axis.steps[0][0] for axis in axes]):
        return lazy(frame, _reshaped_element, None, [array], new, sweeps.element_type(array))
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


def _is_one_run(frame: Frame, array: AnyArray, axes: Sequence[int]) -> bool:
    """Whether one stride passes through the elements of these axes in C order."""
    if isinstance(array, Lazy):
        return len(axes) <= 1
    for outer, inner in itertools.pairwise(axes):
        run = address_product(to_address(frame, array.shape[inner]), array.strides[inner])
        if frame.unit.lengths.are_equal(run, array.strides[outer]):
            continue
        if not (isinstance(array, View) and array.writable and isinstance(array.strides[outer], ir.Var)):
            return False
        # Only the launch knows the strides, and a store through a copy would be lost.
        tests = [
            compute(frame, operator.eq, run, array.strides[outer]),
            compute(frame, operator.le, array.shape[outer], 1),
        ]
        message = f"these axes of `{array.name}` are not contiguous, so a kernel can reshape only a `.copy()` of them"
        frame.check(any_of(tests), "value", "ValueError", message)
    return True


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
