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
from kernelmacro.compiler.operations.table import cast, select, typed
from kernelmacro.compiler.tiles import layouts, steps
from kernelmacro.compiler.tiles.instructions import CHUNK
from kernelmacro.compiler.tiles.integers import Int, add, all_of, as_expr, div, equal, least, less, mul, plain, sub
from kernelmacro.compiler.tiles.planning.placement import has_effects
from kernelmacro.compiler.tiles.planning.plan import Copy
from kernelmacro.compiler.tiles.polynomials import dependents, in_memory
from kernelmacro.compiler.tiles.steps import TileArray
from kernelmacro.compiler.tiles.writing.context import Context, Index, address_in, item
from kernelmacro.model.types import BF16, F16, F32, I32, I64, U16, U32

_DIVISIONS = ("floor_divide", "remainder", "ceil_div", "fmod", "modular_power", "power")


class _Point(NamedTuple):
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
        self._axis = self._axis_of_runs()
        self._run = 1 if self._axis is None else min(self._layout.run(self._axis), CHUNK)
        self._starts = [context.kept(self._layout.first_index(axis, context.thread)) for axis in range(len(step.axes))]
        self._rooms = {
            axis: context.kept(sub(step.axes[axis].length, self._starts[axis])) for axis in self._masked_axes()
        }

    def _axis_of_runs(self) -> int | None:
        step = self._step
        if isinstance(step, Copy) or (step.fills and step.target.is_packed):
            return 1
        if found := self._values.contiguous(step.axes, step.body, in_memory(step.body) or self._in_memory):
            return found.axis
        if self._is_reduction and step.axes and not self._in_memory:  # one mask may then serve a whole run
            return len(step.axes) - 1
        return len(step.axes) - 1 if step.axes and self._store and self._narrowed(self._store.value) else None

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
            if isinstance(step, Copy):
                self._copy(step, points[0])
            elif self._is_padded:
                self._padded(points)
            else:
                self._under_masks(points, lambda some: self._commit(some, *self._compute(some)))
        if isinstance(step, steps.Reduction):
            self._combine_lanes(step)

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
    def _runs(self) -> Iterator[list[_Point]]:
        digits = {}
        with ExitStack() as loops:
            for axis, weight, size, _ in reversed(self._layout.register_digits):
                run = self._run if (axis, weight) == (self._axis, 1) else 1
                digits[axis, weight] = mul(loops.enter_context(self._context.unrolled(size // run)), run)
            yield [_Point(digits, lane) for lane in range(self._run)]

    def _lane(self, point: _Point, axis: int) -> int:
        return point.lane if axis == self._axis else 0

    def _fixed(self, point: _Point, axis: int) -> Int:
        """The part of the run's index that all threads share."""
        return add(*(mul(digit, weight) for (own, weight), digit in point.digits.items() if own == axis))

    def _is_inside(self, point: _Point, axes: Sequence[int | None]) -> ir.Expr:
        tests = (
            less(add(self._fixed(point, a), self._lane(point, a)), room) for a, room in self._rooms.items() if a in axes
        )
        return all_of(tests)

    def _has_whole_runs(self) -> bool:
        divisors, axis = self._values.divisors, self._axis
        return axis not in self._rooms or (
            divisors is not None and divisors.of(self._step.axes[axis].length) >= self._run
        )

    def _under_masks(self, points: list[_Point], work: Callable[[list[_Point]], None]) -> None:
        context, others = self._context, [axis for axis in self._rooms if axis != self._axis]

        def run(some: list[_Point], axes: Sequence[int | None]) -> None:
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

    def _element(self, place: ir.Load, point: _Point, axes: tuple[int, ...]) -> ir.Load | None:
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

    def _offset(self, array: TileArray, point: _Point, axes: tuple[int, ...]) -> tuple[Int, Int]:
        row = Index(self._starts[axes[0]], add(self._fixed(point, axes[0]), self._lane(point, axes[0])))
        column = Index(self._starts[axes[1]], self._fixed(point, axes[1]))
        return self._context.offset(array, row, column, self._lane(point, axes[1]))

    def _at(self, body: ir.Block, point: _Point, renamed: dict[ir.Var, ir.Expr]) -> ir.Block:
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

    def _compute(self, points: list[_Point]) -> tuple[list[ir.Load], list[ir.Expr]]:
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

    def _padded(self, points: list[_Point]) -> None:
        """Points outside the lengths get zeros."""
        assert self._store is not None
        of = ir.number_type(self._narrowed(self._store.value) or self._store.value)
        values = [ir.Var("value", of) for _ in points]

        def compute(some: list[_Point]) -> None:
            for point, value in zip(some, self._compute(some)[1], strict=True):
                self._context.assign(values[point.lane], value)

        for value in values:
            self._context.assign(value, typed(0, of))
        self._under_masks(points, compute)
        axes = tuple(range(len(self._step.axes)))
        places = [self._element(self._store.target, point, axes) for point in points]
        with self._context.when(self._is_in_array(points[0])):
            self._commit(points, [place for place in places if place], values)

    def _is_in_array(self, point: _Point) -> ir.Expr:
        """The layout may reach past an operand in shared memory."""
        array = self._step.target
        beyond = [
            (n, dim)
            for n, dim in enumerate(steps.dims_of(array))
            if dim < self._layout.extent(n) and array not in self._held
        ]
        return all_of(less(self._fixed(point, n), sub(dim, self._starts[n])) for n, dim in beyond)

    def _commit(self, points: list[_Point], places: Sequence[ir.Load], values: Sequence[ir.Expr]) -> None:
        if self._store is None:
            return
        context, step, of = self._context, self._step, self._store.target.type
        is_packed = step.fills and step.target.is_packed
        if len(points) % 2 == 0 and (is_packed or self._narrowed(self._store.value)):
            words = [self._packed(low, high) for low, high in zip(values[::2], values[1::2], strict=True)]
            halves = (as_expr(div(word, unit), U16) for word in words for unit in (1, 1 << 16))
            values = words if is_packed else [ir.Op("bitcast", (half,), of) for half in halves]
        for place, value in zip(places[:: 2 if is_packed else 1], values, strict=True):
            value = cast(value, place.type)
            is_combined = isinstance(step, steps.Reduction)
            context.assign(place, steps.combined(self._builder, step.operation, place, value) if is_combined else value)  # type: ignore[attr-defined]

    def _packed(self, low: ir.Expr, high: ir.Expr) -> ir.Expr:
        assert self._store is not None
        if low.type is F32:
            return self._builder.intrinsic(f"pack_{self._store.target.type}", [low, high], [U32])[0]
        low, high = (cast(ir.Op("bitcast", (each,), U16), U32) for each in (low, high))
        return ir.Op("bitwise_or", (low, ir.Op("left_shift", (high, typed(16, U32)), U32, exact=True)), U32)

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

    def _source(self, step: Copy, point: _Point) -> tuple[ir.Block, ir.Expr]:
        """The statements that find where a run starts, and that address."""
        load, found = step.last_store.value, dict[ir.Var, ir.Expr]()
        assert isinstance(load, ir.Load)
        source = ir.Var("source", load.pointer.type)
        finding = [*step.body[:-1], ir.Assign(step.span, source, address_in(load.pointer, load.offset))]
        stride, rest = self._values.split(self._values.address(load).offset, step.axes[0].counter)
        if finding[1:] or step.axes[0].counter in self._values.variables(stride) | self._values.variables(rest):
            return self._at(finding, point, found), found[source]
        # Each row then takes one instruction, and no register.
        self._builder.extend(self._at(finding, _Point({}, 0), found))
        of = I64 if self._context.plan.kernel.request.wide else I32
        rows = mul(as_expr(self._values.expression(stride, of), I64), as_expr(self._fixed(point, 0), I64))
        return [], address_in(address_in(self._context.opaque(found[source]), rows), self._fixed(point, 1))

    def _copy(self, step: Copy, point: _Point) -> None:
        context, array, load = self._context, step.target, step.last_store.value
        assert isinstance(load, ir.Load)
        size: Int = CHUNK
        if not self._has_whole_runs():
            size = mul(least(sub(self._rooms[1], self._fixed(point, 1)), self._run), array.itemsize)
        inside, given = self._is_inside(point, [0, 1]), ir.Var("given", U32)
        with context.when(self._is_in_array(point)):
            finding, source = self._source(step, point)
            if isinstance(source, ir.Var) and finding:
                context.assign(source, self._values.address(load).root)
                context.assign(given, as_expr(0, U32))
                with context.when(inside), context.surviving_faults():
                    self._builder.extend(finding)
                    context.assign(given, as_expr(size, U32))
            else:
                context.assign(given, select(inside, as_expr(size, U32), as_expr(0, U32)))
            to = context.element_address(array, self._offset(array, point, (0, 1)), step.slot)
            context.call("cp_async", to, source, given, constants=[CHUNK])
