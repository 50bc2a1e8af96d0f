"""One thread's share of a step: a loop over its registers, with neighbouring points side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.table import any_of, cast, typed
from kernelmacro.compiler.tiles import layouts, steps
from kernelmacro.compiler.tiles.instructions import CHUNK
from kernelmacro.compiler.tiles.integers import Int, add, all_of, as_expr, div, equal, less, mul, plain, sub
from kernelmacro.compiler.tiles.planning.placement import has_effects
from kernelmacro.compiler.tiles.planning.plan import Copy
from kernelmacro.compiler.tiles.polynomials import dependents, in_memory
from kernelmacro.compiler.tiles.steps import TileArray
from kernelmacro.compiler.tiles.writing import hoisting, words
from kernelmacro.compiler.tiles.writing.context import Context, Index, address_in, item
from kernelmacro.model.types import BF16, F16, F32, U32

_DIVISIONS = ("floor_divide", "remainder", "ceil_div", "fmod", "modular_power", "power")


class Point(NamedTuple):
    digits: dict[tuple[int, int], Int]  # by axis and weight, for the first point of its run
    lane: int  # its place in that run


class StepWriter:
    def __init__(self, context: Context, step: steps.Step) -> None:
        assert step.layout is not None
        self._context, self._builder, self._step, self._layout = context, context.builder, step, step.layout
        self._values, self._held = context.plan.values.within(step.body), context.plan.layouts
        self._store = last if step.body and isinstance(last := step.body[-1], ir.Store) else None
        stored = steps.stores_in(step.body)
        self._is_once = has_effects(step) or any(
            each.pointer not in self._held for each in stored if steps.is_array(each.pointer)
        )
        self._is_reduction = isinstance(step, steps.Reduction)
        self._is_padded = (
            step.fills and not self._is_reduction and (isinstance(step, steps.Operand) or not self._is_once)
        )
        self._in_memory = [place for place in (*stored, *steps.loads_in(step.body)) if place.pointer not in self._held]
        masked = self._masked_axes()
        self._axis = self._axis_of_runs(masked)
        self._run = 1 if self._axis is None else self._run_along(self._axis)
        self._starts = [context.kept(self._layout.first_index(axis, context.thread)) for axis in range(len(step.axes))]
        self._rooms = {axis: context.kept(sub(step.axes[axis].length, self._starts[axis])) for axis in masked}
        if masked:  # the C++ compiler would repeat it under each mask
            self._step = replace(step, body=hoisting.without_invariants(context.builder, step))

    def _run_along(self, axis: int) -> int:
        return min(self._layout.run(axis), CHUNK)

    def _divisor(self, axis: int) -> int:
        return self._values.divisors.of(self._step.axes[axis].length) if self._values.divisors else 1

    def _axis_of_runs(self, masked: list[int]) -> int | None:
        step = self._step
        if isinstance(step, Copy) or (step.fills and step.target.is_packed):
            return 1
        found = self._values.contiguous(step.axes, step.body, in_memory(step.body))
        if found is None or found.is_broadcast:
            found = self._values.contiguous(step.axes, step.body, self._in_memory)
        if found:
            return found.axis
        if step.axes and self._store and self._narrowed(self._store.value):
            return len(step.axes) - 1
        return next((axis for axis in masked if 1 < self._run_along(axis) <= self._divisor(axis)), None)

    def _narrowed(self, value: ir.Expr) -> ir.Expr | None:
        """The `f32` that it rounds, if one instruction can round two such."""
        is_rounding = isinstance(value, ir.Op) and value.name == "convert" and value.type in (F16, BF16)
        source = walk.children(value)[0] if is_rounding and self._context.target.has("mma_sm80") else None
        return source if source is not None and source.type is F32 else None

    def _masked_axes(self) -> list[int]:
        step = self._step
        axes: Sequence[int] = range(len(step.axes))
        if step.fills and self._is_harmless():  # so padding may be computed like the rest
            if isinstance(step, steps.Reduction):
                axes = axes[step.kept :]
            elif step.target in self._held:
                axes = [1] if step.target.is_packed else []
        lengths = {axis: plain(step.axes[axis].length) for axis in axes}
        return [axis for axis, n in lengths.items() if not (isinstance(n, int) and n >= self._layout.extent(axis))]

    def _is_harmless(self) -> bool:
        nodes = walk.nodes_in(self._step.body)
        divides = any(
            isinstance(n, ir.Op)
            and n.name in _DIVISIONS
            and ir.number_type(n).is_integer
            and not isinstance(n.operands[1], ir.Const)
            for n in nodes
        )
        is_plain = all(isinstance(each, ir.Assign) for each in self._step.body[:-1])
        return is_plain and not divides and all(load.pointer in self._held for load in steps.loads_in(self._step.body))

    def write(self) -> None:
        context, step = self._context, self._step
        if isinstance(step, steps.Reduction):
            totals = context.registers(step.target)
            with context.unrolled(totals.count) as register:
                context.assign(item(totals, register), cast(step.identity, steps.element_type(totals)))
        with context.when(self._is_owner() if self._is_once else ir.TRUE), self._runs() as points:
            self._write_run(points)
        if isinstance(step, steps.Reduction):
            self._combine_lanes(step)

    def _write_run(self, points: list[Point]) -> None:
        if self._is_padded:
            self._padded(points)
        else:
            self._under_masks(points, lambda some: self._commit(some, *self._compute(some)))

    def _is_owner(self) -> ir.Expr:
        """Whether the thread is the first of those that hold the same points."""
        digits, thread = self._layout.thread_digits, self._context.thread
        count = math.prod(digit.size for digit in digits)
        if count == self._context.plan.threads:
            return ir.TRUE
        if count == max((digit.size * digit.stride for digit in digits), default=1):
            return less(thread, count)
        return equal(thread, add(*(mul(digit.of(thread), digit.stride) for digit in digits)))

    @contextmanager
    def _runs(self) -> Iterator[list[Point]]:
        digits = {}
        with ExitStack() as loops:
            for axis, weight, size, _ in reversed(self._layout.register_digits):
                run = self._run if (axis, weight) == (self._axis, 1) else 1
                digits[axis, weight] = mul(loops.enter_context(self._context.unrolled(size // run)), run)
            yield [Point(digits, lane) for lane in range(self._run)]

    def _lane(self, point: Point, axis: int) -> int:
        return point.lane if axis == self._axis else 0

    def _fixed(self, point: Point, axis: int) -> Int:
        """The part of the run's index that all threads share."""
        return add(*(mul(digit, weight) for (own, weight), digit in point.digits.items() if own == axis))

    def _is_inside(self, point: Point, axes: Sequence[int | None]) -> ir.Expr:
        return all_of(self._is_within(point, axis) for axis in self._rooms if axis in axes)

    def _is_within(self, point: Point, axis: int) -> ir.Expr:
        """Where the variant promises a length that takes in the point for every thread, unrolling leaves no test."""
        index = add(self._fixed(point, axis), self._lane(point, axis))
        last = self._layout.first_index(axis, self._context.plan.threads - 1)
        certain, test = sub(self._values.least(self._step.axes[axis].length), last), less(index, self._rooms[axis])
        return any_of(less(index, certain), test) if isinstance(certain, int) and certain > 0 else test

    def _has_whole_runs(self) -> bool:
        return self._axis not in self._rooms or self._divisor(self._axis) >= self._run

    def _under_masks(self, points: list[Point], work: Callable[[list[Point]], None]) -> None:
        context, others = self._context, [axis for axis in self._rooms if axis != self._axis]

        def run(some: list[Point], axes: Sequence[int | None]) -> None:
            with context.when(self._is_inside(some[0], axes)), context.surviving_faults():
                work(some)

        if self._has_whole_runs():
            run(points, list(self._rooms))
        elif not in_memory(self._step.body):
            for point in points:
                run([point], list(self._rooms))
        else:
            with context.when(self._is_inside(points[0], others)):
                self._builder.emit(
                    branch := ir.If(self._builder.span, self._is_inside(points[-1], [self._axis]), [], [])
                )
                with self._builder.writing(branch.then):
                    run(points, [])
                with self._builder.writing(branch.otherwise):
                    for point in points[:-1]:
                        run([point], [self._axis])

    def _element(self, place: ir.Load, point: Point, axes: tuple[int, ...]) -> ir.Load | None:
        array, context = place.pointer, self._context
        assert isinstance(array, TileArray)
        if array in self._held:
            own = (digit for digit in self._held[array].register_digits if digit.axis < len(axes))
            terms = (
                mul(add(point.digits[axes[axis], weight], self._lane(point, axes[axis]) * (weight == 1)), stride)
                for axis, weight, _, stride in own
            )
            register = add(*terms)
            return (
                item(context.registers(array), div(register, 2))
                if array.is_packed
                else replace(item(context.registers(array), register), type=place.type)
            )
        if len(axes) != 2:
            return None
        offset = add(*self._offset(array, point, axes))
        return replace(item(context.pointer(array), offset), type=place.type)

    def _offset(self, array: TileArray, point: Point, axes: tuple[int, ...]) -> tuple[Int, Int]:
        row = Index(self._starts[axes[0]], add(self._fixed(point, axes[0]), self._lane(point, axes[0])))
        column = Index(self._starts[axes[1]], self._fixed(point, axes[1]))
        return self._context.offset(array, row, column, self._lane(point, axes[1]))

    def _at(self, body: ir.Block, point: Point, renamed: dict[ir.Var, ir.Expr]) -> ir.Block:
        """The statements for one point. They get variables of their own, which are added to `renamed`."""
        step = self._step
        indices = {
            axis.counter: as_expr(
                as_expr(add(self._starts[n], self._fixed(point, n), self._lane(point, n))), ir.number_type(axis.counter)
            )
            for n, axis in enumerate(step.axes)
        }

        def change(node: ir.Expr) -> ir.Expr | None:
            if isinstance(node, ir.Load) and isinstance(node.pointer, TileArray):
                is_result = isinstance(step, steps.Reduction) and node.pointer is step.target
                axes = tuple(range(step.kept)) if is_result else self._values.axes_of(node, step.axes)  # type: ignore[attr-defined]
                return None if axes is None else self._element(node, point, axes)
            return indices.get(node) if isinstance(node, ir.Var) else self._context.scalar(node)

        renamed |= {each: replace(each) for each in walk.assigned(body)}
        return substituted(steps.with_values(body, change), renamed)

    def _compute(self, points: list[Point]) -> tuple[list[ir.Load], list[ir.Expr]]:
        """Writes all but the last store of each point. Gives where that goes, and its value before any rounding."""
        body, common, places, values = self._step.body, dict[ir.Var, ir.Expr](), [], list[ir.Expr]()
        if self._axis is not None:  # such as the row of a gather, with its check
            varying = dependents(body, self._step.axes[self._axis].counter)
            same = (
                isinstance(each, ir.Assign | ir.Check) and varying.isdisjoint(steps.variables_in([each]))
                for each in body
            )
            count = [*same, False].index(False)
            count *= walk.assigned(body[:count]).isdisjoint(walk.assigned(body[count:]))
            self._builder.extend(self._at(body[:count], points[0], common))
            body = body[count:]
        for point in points:
            own = self._at(body, point, dict(common))
            if self._store is not None:
                store = own.pop()
                assert isinstance(store, ir.Store)
                self._builder.extend(own)
                places.append(store.target)
                values.append(self._builder.temporary(self._narrowed(store.value) or store.value))
            else:
                self._builder.extend(own)
        return places, values

    def _padded(self, points: list[Point]) -> None:
        """Points outside the lengths get zeros."""
        assert self._store is not None
        of = ir.number_type(self._narrowed(self._store.value) or self._store.value)
        # Narrow numbers stay together as they were loaded, which saves a choice for each.
        is_in_words = bool(self._rooms) and self._has_whole_runs() and words.can_fill(of, len(points))
        held = [ir.Var("value", U32 if is_in_words else of) for _ in points[:: 32 // of.bits if is_in_words else 1]]

        def compute(some: list[Point]) -> None:
            found = self._compute(some)[1]
            for place, value in enumerate(words.joined(found) if is_in_words else found, some[0].lane):
                self._context.assign(held[place], value)

        for each in held:
            self._context.assign(each, typed(0, ir.number_type(each)))
        self._under_masks(points, compute)
        values = words.split(held, of) if is_in_words else held
        axes = tuple(range(len(self._step.axes)))
        places = [self._element(self._store.target, point, axes) for point in points]
        with self._context.when(self._is_in_array(points[0])):
            self._commit(points, [place for place in places if place], values)

    def _is_in_array(self, point: Point) -> ir.Expr:
        """The layout may reach past an operand in shared memory."""
        array = self._step.target
        beyond = [
            (n, dim)
            for n, dim in enumerate(steps.dims_of(array))
            if dim < self._layout.extent(n) and array not in self._held
        ]
        return all_of(less(self._fixed(point, n), sub(dim, self._starts[n])) for n, dim in beyond)

    def _commit(self, points: list[Point], places: Sequence[ir.Load], values: Sequence[ir.Expr]) -> None:
        if self._store is None:
            return
        context, step, of = self._context, self._step, self._store.target.type
        is_packed = step.fills and step.target.is_packed
        if len(points) % 2 == 0 and (is_packed or self._narrowed(self._store.value)):
            values = words.rounded(self._builder, values, of) if values[0].type is F32 else words.joined(values)
            if count := min(self._aligned_words(), len(values)):
                for first in range(0, len(values), count):
                    address = address_in(places[2 * first].pointer, places[2 * first].offset)
                    context.call("store_wide", address, *values[first : first + count], constants=[0])
                return
            values = values if is_packed else words.split(values, of)
        for place, value in zip(places[:: 2 if is_packed else 1], values, strict=True):
            value = cast(value, place.type)
            is_combined = isinstance(step, steps.Reduction)
            context.assign(place, steps.combined(self._builder, step.operation, place, value) if is_combined else value)  # type: ignore[attr-defined]

    def _aligned_words(self) -> int:
        """How many one store to memory can take. To be split and merged again would cost instructions."""
        assert self._store is not None
        step, place = self._step, self._store.target
        if self._axis is None or place.pointer in self._held:
            return 0
        if steps.is_array(place.pointer):
            is_along_rows = (self._values.axes_of(place, step.axes) or ())[-1:] == (self._axis,)
            return math.gcd(2 * steps.dims_of(place.pointer)[-1], CHUNK) // 4 if is_along_rows else 0
        start = self._values.start_of_run(place, step.axes[self._axis].counter, step.body)
        return self._values.alignment(start) // 4 if start else 0

    def _combine_lanes(self, step: steps.Reduction) -> None:
        context, totals = self._context, self._context.registers(step.target)
        bits, _ = layouts.within_and_between_warps(d for digits in self._layout.axes[step.kept :] for d in digits)
        with context.unrolled(totals.count if bits else 1) as register:
            # If a sum fused with a lane's own product, the lanes would end with different bits.
            strict, total = (
                Builder(step.span, self._builder.block, checked=False, strict_math=True),
                item(totals, register),
            )
            for bit in bits:
                context.assign(total, steps.combined(strict, step.operation, total, context.exchanged(total, bit)))
