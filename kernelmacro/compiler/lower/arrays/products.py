"""`@` and `np.matmul`."""

from __future__ import annotations

from contextlib import ExitStack

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays import broadcasting, reductions
from kernelmacro.compiler.lower.arrays.elementwise import as_type, converted, ufunc
from kernelmacro.compiler.lower.data.rearranging import axes_of, permuted, rearranged, with_lengths
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import AnyArray, Elements, Lazy, Tensor, Value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.promotion import promote
from kernelmacro.model.types import F16, F32, ScalarType


def product_type(left: ScalarType, right: ScalarType) -> ScalarType:
    """NumPy has no product of its own for ml_dtypes' floats, and takes that of `f32`."""
    common = operations.promote(left, right)
    return F32 if common.kind == "f" and common.bits < 32 and common is not F16 else common


def matmul(frame: Frame, left: AnyArray, right: AnyArray, of: ScalarType | None = None) -> Value:
    if not (left.shape and right.shape):
        raise NotUsable("`@` multiplies arrays, and one of these is a single number", "use `*`")
    if of is None:
        of = product_type(sweeps.element_type(left), sweeps.element_type(right))
        if of.is_integer and of.bits <= 16 and frame.unit.in_tiles:
            remedy = f"write `np.matmul(a, b, dtype=i32)`, or `dtype={of}` if wrapping is meant"
            frame.lint("narrow_arithmetic", f"this product of `{of}` matrices may wrap around", remedy)
    first, second = sweeps.lengths_of(frame, left), sweeps.lengths_of(frame, right)
    shapes = " and ".join(map(broadcasting.shown_shape, (first, second)))
    inner = -min(len(second), 2)
    problem = f"arrays of shape {shapes} cannot be multiplied, since the lengths {{0}} and {{1}} differ"
    first[-1] = second[inner] = broadcasting.agreed(frame, first[-1], second[inner], problem, "transpose one with `.T`")
    left, right = _factor(frame, with_lengths(left, first), of), _factor(frame, with_lengths(right, second), of)
    rank, total = max(len(first), len(second)), reductions.working_type(of)
    if frame.unit.in_tiles and of.kind in "iuf" and (whole := _of_tiles(frame, left, right, total)) is not None:
        return whole if total is of else converted(frame, whole, of)
    # Each element is used many times, so it is computed first.
    left, right = (sweeps.computed(frame, each) if isinstance(each, Lazy) else each for each in (left, right))
    if len(first) > 1 and len(second) > 1:
        left = permuted(frame, left, [*range(len(first) - 1), None, len(first) - 1])
        rank += 1
    if len(second) > 1:
        batch = range(len(second) - 2)
        right = permuted(frame, right, [*batch, *[None] * (len(first) > 1), len(second) - 1, len(second) - 2])
    terms = ufunc(frame, np.multiply, as_type(frame, left, total), as_type(frame, right, total))
    assert isinstance(terms, AnyArray)
    result = reductions.reduced(frame, np.add, terms, [rank - 1], total)
    return result if total is of else converted(frame, result, of)


def _factor(frame: Frame, array: AnyArray, of: ScalarType) -> AnyArray:
    """The array with values of the product's type."""
    return array if promote(sweeps.element_type(array), of) is of else as_type(frame, array, of)


def _of_tiles(frame: Frame, left: AnyArray, right: AnyArray, of: ScalarType) -> Tensor | None:
    """The product of two matrices, or of two stacks of them, if a block can hold it."""
    if len(left.shape) < 2 or len(right.shape) < 2:
        return None
    stacks = [permuted(frame, each, range(len(each.shape) - 2)) for each in (left, right)]
    result = [sweeps.lengths_of(frame, left)[-2], sweeps.lengths_of(frame, right)[-1]]
    with frame.writing([]) as checks:
        stacks, batch = broadcasting.together(frame, stacks)
    if all(count.capacity and count.constant is None for count in result) and not frame.unit.request.variant.bounds:
        sweeps.require_room(frame, [count.capacity for count in result], "this product")  # both its axes are tiles
    if not sweeps.can_hold(frame, capacities := [count.capacity for count in (*batch, *result)]):
        return None
    frame.extend(checks)
    if not batch:
        return _product(frame, left, right, of)
    shape = [count.value for count in (*batch, *result)]
    whole = sweeps.undefined(frame, of, shape, sweeps.require_room(frame, capacities, "this product"))
    with ExitStack() as loops:
        at = [loops.enter_context(sweeps.along(frame, count, in_order=True)) for count in batch]

        def matrix(array: AnyArray, stack: AnyArray) -> AnyArray:
            starts = broadcasting.own_indices(frame, stack, shape[:-2], at)
            return rearranged(frame, array, axes_of(frame, array)[-2:], [*starts, sweeps.ZERO, sweeps.ZERO])

        one = _product(frame, matrix(left, stacks[0]), matrix(right, stacks[1]), of)
        with sweeps.each(frame, result) as indices:
            place = sweeps.location(frame, whole, [*at, *indices])
            frame.emit(ir.Store(frame.span, place, sweeps.element(frame, one, indices)))
    return whole


def _product(frame: Frame, left: AnyArray, right: AnyArray, of: ScalarType) -> Tensor:
    (rows, depth), columns = sweeps.lengths_of(frame, left), sweeps.lengths_of(frame, right)[1]
    with sweeps.open_sweep(frame, [rows, columns, depth]) as (sweep, axes):
        row, column, term = sweep.counters
        frame.emit(ir.Give(frame.span, sweeps.element(frame, left, [row, term])))
        middle = len(sweep.body)
        frame.emit(ir.Give(frame.span, sweeps.element(frame, right, [term, column])))
    held = ir.ArrayValue(of, shape=sweeps.require_room(frame, [rows.capacity, columns.capacity], "this product"))
    target = sweeps.new_variable(frame, held)
    frame.emit(ir.Product(frame.span, target, axes, sweep.body[:middle], sweep.body[middle:], frame.fast_math))
    return sweeps.tensor(frame, Elements(target, held), [rows.value, columns.value])
