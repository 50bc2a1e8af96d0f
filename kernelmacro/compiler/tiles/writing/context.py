"""What the writers of a thread's code share: its number, its registers, and the addresses of shared arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder, new_temporary
from kernelmacro.compiler.operations.table import typed
from kernelmacro.compiler.tiles import rows, steps  # noqa: F401 - `rows` defines the intrinsics
from kernelmacro.compiler.tiles.instructions import CHUNK, SPANS
from kernelmacro.compiler.tiles.integers import Int, add, as_expr, div, mod, mul, xor
from kernelmacro.compiler.tiles.planning.memory import PANEL_ALIGNMENT
from kernelmacro.compiler.tiles.planning.plan import Plan, uses_wgmma
from kernelmacro.compiler.tiles.steps import TileArray
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.model.types import BOOL, I32, INT, U8, U32, ScalarType

_EVERY_LANE = typed(-1, U32)


class Index(NamedTuple):
    """An index in two parts. The second is a constant once the loops are unrolled, and costs no register."""

    of_thread: Int
    fixed: Int = 0


class Context:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.target = plan, plan.kernel.request.target
        span, options = plan.kernel.function.span, plan.kernel.request.options
        self.builder = Builder(span, [], checked=False, strict_math=options.strict_math)
        self.opening = Builder(span, [])  # what comes before all else
        self.thread = self._first("thread", ir.Position("thread_idx", 0, I32))
        self.has_failed = self._first("has_failed", ir.FALSE)
        size, alignment = plan.shared_bytes, PANEL_ALIGNMENT if uses_wgmma(plan.block) else CHUNK
        shape = (ir.Const(size, INT),)
        self.memory = ir.Buffer("memory", ir.Pointer(U8, True), "shared", size, shape=shape, alignment=alignment)
        self._registers: dict[TileArray, ir.Buffer] = {}
        self._pointers: dict[TileArray, ir.Var] = {}

    def _first(self, name: str, value: ir.Expr) -> ir.Var:
        self.opening.emit(ir.Assign(self.opening.span, variable := ir.Var(name, value.type), value))
        return variable

    @cached_property
    def lane(self) -> ir.Var:
        return self._first("lane", as_expr(mod(self.thread, WARP_SIZE)))

    @cached_property
    def warpgroup(self) -> ir.Var:
        """After a shuffle, the assembler knows that the warp agrees on it."""
        group, own = ir.Var("warpgroup", I32), as_expr(div(self.thread, 4 * WARP_SIZE))
        arguments = own, ir.Const(0, INT), _EVERY_LANE
        self.opening.emit(ir.Intrinsic(self.opening.span, (group,), "shfl", arguments, converged=True))
        return group

    @cached_property
    def _start(self) -> ir.Var:
        (start,) = self.opening.intrinsic("shared_address", [self.memory], [U32])
        return start

    def call(self, name: str, *arguments: ir.Expr, constants: Sequence[int] = ()) -> None:
        self.builder.intrinsic(name, arguments, constants=constants)

    def test(self, name: str, *arguments: ir.Expr) -> ir.Var:
        return self.builder.intrinsic(name, arguments, [BOOL])[0]

    def assign(self, target: ir.Var | ir.Load, value: ir.Expr) -> None:
        span = self.builder.span
        self.builder.emit(
            ir.Assign(span, target, value) if isinstance(target, ir.Var) else ir.Store(span, target, value)
        )

    def kept(self, value: Int) -> Int:
        return value if isinstance(value, int | ir.Var) else self.builder.temporary(value)

    def opaque(self, value: ir.Expr) -> ir.Var:
        name, result = "opaque_pointer" if isinstance(value.type, ir.Pointer) else "opaque", new_temporary(value.type)
        self.builder.emit(ir.Intrinsic(self.builder.span, (result,), name, (value,)))
        return result

    def exchanged(self, value: ir.Expr, bit: int) -> ir.Var:
        """The value of the lane that differs from this one in that bit."""
        result, arguments = new_temporary(value.type), (value, ir.Const(bit, INT), _EVERY_LANE)
        self.builder.emit(ir.Intrinsic(self.builder.span, (result,), "shfl_xor", arguments, converged=True))
        return result

    @contextmanager
    def when(self, condition: ir.Expr) -> Iterator[None]:
        if isinstance(condition, ir.Const):
            with self.builder.writing(self.builder.block if condition.value else []):
                yield
        else:
            with self.builder.when(condition):
                yield

    @contextmanager
    def unrolled(self, count: int) -> Iterator[Int]:
        """The C++ compiler unrolls it, which keeps our own passes quick."""
        if count == 1:
            yield 0
            return
        start, stop, step = map(as_expr, (0, count, 1))
        self.builder.emit(loop := ir.For(self.builder.span, ir.Var("r", I32), start, stop, step, [], 1, True, count))
        with self.builder.writing(loop.body):
            yield loop.counter

    def checking(self, check: ir.Check, *then: ir.Statement) -> ir.Statement:
        """Reports the fault as the tile's, whose axes lie as those of `over` do in a grid, and then runs `then`."""
        indices, sizes = self.plan.kernel.indices, self.plan.kernel.over
        rest: Int = 0
        for index, size in zip(indices[:-2], sizes, strict=False):
            rest = add(mul(rest, size), index)
        tile = (as_expr(each, U32) for each in (indices[-1], indices[-2] if indices[1:] else 0, rest))
        report = replace(check, condition=ir.FALSE, values=(*tile, *check.values), in_tile=True)
        return ir.If(check.span, ir.negation(check.condition), [report, *then], [])

    @contextmanager
    def surviving_faults(self) -> Iterator[None]:
        """A check that fails in what is written inside skips the rest of that, and marks the thread."""
        label = ir.Label("failed")

        def change(check: ir.Statement) -> ir.Statement:
            if not isinstance(check, ir.Check):
                return check
            return self.checking(check, ir.Assign(check.span, self.has_failed, ir.TRUE), ir.Leave(check.span, label))

        with self.builder.writing([]) as body:
            yield
        if steps.has(body, ir.Check):
            body = [ir.Labelled(self.builder.span, label, walk.map_statements(body, change))]
        self.builder.extend(body)

    def registers(self, array: TileArray) -> ir.Buffer:
        if array not in self._registers:
            count, of = self.plan.layouts[array].registers, steps.element_type(array)
            self._registers[array] = local(array.name, *((U32, count // 2) if array.is_packed else (of, count)))
        return self._registers[array]

    def stage_bytes(self, array: TileArray, slot: Int | None = None) -> Int:
        """From the array's first stage to that one. By default, it is the one in use."""
        ring = self.plan.rings.get(array)
        if ring is None or ring.stages == 1:
            return 0
        return mul(ring.slot if slot is None else slot, self.plan.places[array].stage_bytes)

    def pointer(self, array: TileArray) -> ir.Expr:
        def at(start: ir.Expr, distance: Int) -> ir.Expr:
            return ir.Op("reinterpret", (address_in(start, distance),), array.type)

        start = self.plan.places[array].start
        if (stage := self.stage_bytes(array)) != 0:
            return at(self.memory, add(stage, start))
        if array not in self._pointers:
            self._pointers[array] = self._first(array.name, at(self.memory, start))
        return self._pointers[array]

    def address(self, array: TileArray, *distances: Int, slot: Int | None = None) -> ir.Expr:
        """As the tile instructions take it. The distances are in bytes."""
        terms = (self.stage_bytes(array, slot), *distances, self.plan.places[array].start)
        return as_expr(
            add(self._start, *(term if isinstance(term, int) else as_expr(term, U32) for term in terms)), U32
        )

    def element_address(self, array: TileArray, offset: tuple[Int, Int], slot: Int | None = None) -> ir.Expr:
        """For an offset in two parts, as `offset` gives it."""
        own, fixed = (mul(part, array.itemsize) for part in offset)
        start = self.opaque(self.address(array, self.opaque(as_expr(own, U32)), slot=slot))
        return as_expr(add(start, as_expr(fixed, U32)), U32)

    def offset(self, array: TileArray, row: Index, column: Index, lane: int = 0) -> tuple[Int, Int]:
        """Where an element of a shared matrix lies, in elements: a thread's part and a fixed one.

        `lane` is added to a column that is a multiple of a power of two above it.
        """
        (height, width), (*_, span, shift) = steps.dims_of(array), self.plan.places[array]
        if not span:
            fixed = add(mul(row.fixed, width), column.fixed, lane)
            return add(mul(row.of_thread, width), column.of_thread), fixed
        chunk, width, period = CHUNK // array.itemsize, span // array.itemsize, 8 << shift
        own_row = add(row.of_thread, mod(row.fixed, period))
        own_column = add(column.of_thread, mod(column.fixed, width), lane - lane % chunk)
        pattern = mul(mod(div(own_row, max(SPANS) // span << shift), span // CHUNK), chunk)
        own = add(
            mul(div(own_column, width), height * width), mul(own_row, width), xor(mod(own_column, width), pattern)
        )
        fixed = add(mul(div(column.fixed, width), height * width), mul(div(row.fixed, period), period * width))
        return own, add(fixed, lane % chunk)

    def scalar(self, node: ir.Expr) -> ir.Expr | None:
        """What stands for a tile's array outside the steps."""
        if isinstance(node, TileArray):
            return self.registers(node) if node in self.plan.layouts else self.pointer(node)
        return None


def local(name: str, of: ScalarType, count: int) -> ir.Buffer:
    return ir.Buffer(name, ir.Pointer(of, True), "local", count)


def item(buffer: ir.Expr, index: Int) -> ir.Load:
    return ir.Load(buffer, as_expr(index), (), steps.element_type(buffer))


def address_in(buffer: ir.Expr, index: Int) -> ir.Expr:
    offset = as_expr(index) if isinstance(index, int) else index
    return buffer if index == 0 else ir.Op("element_address", (buffer, offset), buffer.type)
