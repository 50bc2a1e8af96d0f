"""Making arrays from numbers, sequences and other arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir.builder import new_temporary
from kernelmacro.compiler.lower.arrays import broadcasting, elementwise
from kernelmacro.compiler.lower.data import series, slices
from kernelmacro.compiler.lower.data.arithmetic import as_int, compute, integer
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.data.constants import constant_array
from kernelmacro.compiler.lower.data.rearranging import lazy, operand_array, permuted, with_lengths
from kernelmacro.compiler.lower.flow.mixed import for_each_type
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.storage.sweeps import Indices, Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Series, Tuple, Value, Vector
from kernelmacro.compiler.lower.values.numbers import as_number, counts_as_number
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.promotion import promote_all
from kernelmacro.model.types import F64, FLOAT, I64, INT, ScalarType

_RAGGED = "these items have different shapes, with the lengths {0} and {1}"


def is_sequence(value: Value) -> bool:
    """Whether NumPy would make an array with axes of it."""
    return isinstance(value, AnyArray | Tuple | Vector) or (isinstance(value, Series) and value.kind == "range")


def as_array(frame: Frame, value: Value, of: ScalarType | None = None) -> AnyArray:
    """As `np.asarray` gives it."""
    if isinstance(value, Series) and value.kind == "range":
        start, stop, step = map(as_number, value.items)
        value = arange(frame, start, stop, step, I64)
    if isinstance(value := tensors.as_numbers(frame, value), AnyArray):
        return elementwise.as_type(frame, value, of or sweeps.element_type(value))
    if counts_as_number(value):
        return elementwise.full(frame, [], _as_item(frame, value, of := of or _type_of([value])), of)
    if not isinstance(value, Tuple | Vector):
        raise NotUsable(f"an array cannot be made of {describe(value)}", "use numbers, tuples, vectors or arrays")
    if (flat := _flattened(value)) is not None:
        return _of_numbers(frame, *flat, of or _type_of(flat[1]))
    return stacked(frame, [as_array(frame, item, of) for item in value.items], 0)


def _type_of(numbers: Sequence[Value]) -> ScalarType:
    return promote_all([ir.number_type(as_number(number)).sized for number in numbers] or [F64])


def _as_item(frame: Frame, value: Value, of: ScalarType) -> ir.Expr:
    """Python's numbers must fit, and NumPy's are converted as by `.astype`."""

    def converted(one: Value) -> Value:
        number = as_number(one)
        if ir.number_type(number).weak:
            return coerce(frame, number, of, "an array's element", truncates=True)
        return operations.convert(frame, number, of, explicit=True)

    return as_number(for_each_type(frame, value, converted))


def _flattened(value: Value) -> tuple[tuple[int, ...], list[Value]] | None:
    """The shape and the numbers of nested tuples, unless they hold something else."""
    if not isinstance(value, Tuple | Vector):
        return ((), [value]) if counts_as_number(value) else None
    parts = [part for item in value.items if (part := _flattened(item)) is not None]
    if len(parts) < len(value.items):
        return None
    if len({shape for shape, _ in parts}) > 1:
        raise NotUsable("these items have different shapes", "give each row the same length")
    return (len(parts), *(parts[0][0] if parts else ())), [number for _, numbers in parts for number in numbers]


def _of_numbers(frame: Frame, shape: tuple[int, ...], values: Sequence[Value], of: ScalarType) -> AnyArray:
    numbers = [_as_item(frame, value, of) for value in values]
    if len(constants := [number.value for number in numbers if isinstance(number, ir.Const)]) == len(numbers):
        return constant_array(frame, np.array(constants, of.dtype).reshape(shape), "table")
    made = sweeps.undefined(frame, of, list(map(integer, shape)), sweeps.require_room(frame, shape, "this array"))
    for indices, number in zip(itertools.product(*map(range, shape)), numbers, strict=True):
        frame.emit(ir.Store(frame.span, sweeps.location(frame, made, list(map(integer, indices))), number))
    return made


def shape_argument(frame: Frame, shape: Value) -> list[Length]:
    lengths = []
    for written in series.unpacked(frame, shape) if is_sequence(shape) else [shape]:
        count = sweeps.length(frame, as_int(frame, written, "a length"))
        is_natural = compute(frame, operator.ge, count.value, 0)
        if is_natural == ir.FALSE:
            raise NotUsable("negative dimensions are not allowed", "give each axis a length of 0 or more")
        if not frame.unit.lengths.is_at_least(count.value, 0):
            frame.check(is_natural, "value", "ValueError", "negative dimensions are not allowed")
        lengths.append(count)
    return lengths


def arange(frame: Frame, start: ir.Expr, stop: ir.Expr, step: ir.Expr, of: ScalarType | None = None) -> Lazy:
    is_whole = all(ir.number_type(bound).kind in "biu" for bound in (start, stop, step))
    kind = INT if is_whole else FLOAT
    start, stop, step = (operations.convert(frame, bound, kind, explicit=True) for bound in (start, stop, step))
    count = slices.distance(frame, start, stop) if step == sweeps.ONE else None
    capacity = frame.unit.lengths.distance(start, stop)[0] if step == sweeps.ONE else None
    start, stop, step = map(frame.saved_leaf, (start, stop, step))
    frame.check(operations.truth(step), "value", "ZeroDivisionError", "the step of `np.arange` is zero")
    if not is_whole:
        steps = compute(
            frame, np.ceil, compute(frame, operator.truediv, compute(frame, operator.sub, stop, start), step)
        )
        count = sweeps.length(frame, compute(frame, max, operations.convert(frame, steps, INT), 0))
        step = compute(frame, operator.sub, compute(frame, operator.add, start, step), start)  # as NumPy rounds it
    count = count or sweeps.length(frame, series.length(frame, Series("range", (start, stop, step))), capacity)
    return lazy(frame, _arange_element, None, [start, step], [count], of or kind.sized)


def _arange_element(frame: Frame, array: Lazy, indices: Indices) -> ir.Expr:
    start, step = map(as_number, array.operands)
    return operations.cast(
        compute(frame, operator.add, start, compute(frame, operator.mul, indices[0], step)), array.element
    )


def stacked(frame: Frame, arrays: Sequence[AnyArray], axis: int) -> AnyArray:
    def with_axis(array: AnyArray) -> AnyArray:
        return permuted(frame, array, [*range(min(axis, len(array.shape))), None, *range(axis, len(array.shape))])

    return concatenated(frame, list(map(with_axis, arrays)), axis)


def concatenated(frame: Frame, arrays: Sequence[AnyArray], axis: int) -> AnyArray:
    if len({len(array.shape) for array in arrays}) > 1:
        raise NotUsable("these arrays have different numbers of dimensions", "give them one shape")
    of = promote_all(map(sweeps.element_type, arrays))
    lengths, parts = [], [sweeps.lengths_of(frame, array) for array in arrays]
    for number, column in enumerate(zip(*parts, strict=True)):
        if number != axis:
            lengths.append(reduce(partial(broadcasting.agreed, frame, problem=_RAGGED), column))
            continue
        capacities = [count.capacity for count in column if count.capacity is not None]
        total = reduce(partial(compute, frame, operator.add), [count.value for count in column])
        lengths.append(sweeps.length(frame, total, sum(capacities) if len(capacities) == len(column) else None))
    operands = [
        with_lengths(elementwise.as_type(frame, array, of), [*lengths[:axis], own[axis], *lengths[axis + 1 :]])
        for array, own in zip(arrays, parts, strict=True)
    ]
    return lazy(frame, _concatenated_element, axis, operands, lengths, of)


def _concatenated_element(frame: Frame, whole: Lazy, indices: Indices) -> ir.Expr:
    axis, result = whole.settings, new_temporary(whole.element)
    assert isinstance(axis, int)
    position, block = indices[axis], frame.block
    for number in range(len(whole.operands)):
        part, is_last = operand_array(whole, number), number == len(whole.operands) - 1
        is_here = ir.TRUE if is_last else compute(frame, operator.lt, position, part.shape[axis])
        with frame.writing(block):
            frame.emit(branch := ir.If(frame.span, is_here, [], []))
        with frame.writing(branch.then):
            own = [frame.temporary(position) if each == axis else index for each, index in enumerate(indices)]
            frame.emit(ir.Assign(frame.span, result, sweeps.element(frame, part, own)))
        with frame.writing(block := branch.otherwise):
            position = frame.temporary(compute(frame, operator.sub, position, part.shape[axis]))
    return result
