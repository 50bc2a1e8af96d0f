"""Where threads wait for each other: the block's barriers, and the rings between the producer and the rest."""

from __future__ import annotations

from kernelmacro.compiler import ir
from kernelmacro.compiler.operations.table import both, typed
from kernelmacro.compiler.tiles import rows, steps
from kernelmacro.compiler.tiles.integers import Int, add, as_expr, div, equal, less, mod, mul, xor
from kernelmacro.compiler.tiles.planning.plan import Barrier, Box, Drain, Excess, Fetch, Release, Ring
from kernelmacro.compiler.tiles.writing.context import Context, Index, item
from kernelmacro.compiler.tiles.writing.products import pin
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.model.types import I32, U32

_BARRIER_BYTES = 8


class Meetings:
    def __init__(self, context: Context) -> None:
        self._context, self._builder, self._plan = context, context.builder, context.plan
        self._named = as_expr(1, U32), as_expr(self._plan.threads, U32)  # a barrier without the producer

    def barrier(self, barrier: Barrier) -> None:
        context, plan = self._context, self._plan
        if barrier.copies_left is not None:
            if not barrier.copies_left:
                context.call("cp_async_commit")
            context.call("cp_async_wait", constants=[barrier.copies_left])
        if barrier.fences:
            context.call("fence_proxy_async")
        if not barrier.votes:
            context.call(*(("named_barrier_sync", *self._named) if plan.producer else ("tile_barrier",)))
            return
        with context.when(context.test("named_barrier_any", *self._named, context.has_failed)):
            if plan.stop:
                with context.when(equal(context.thread, 0)):
                    context.call("mbarrier_arrive", context.address(plan.stop))
            self._builder.emit(ir.Return(barrier.span))

    def _full(self, ring: Ring, slot: Int) -> ir.Expr:
        assert ring.barriers is not None
        return self._context.address(ring.barriers, mul(slot, _BARRIER_BYTES))

    def _empty(self, ring: Ring, slot: Int) -> ir.Expr:
        return self._full(ring, add(slot, ring.stages))

    def _advance(self, ring: Ring) -> None:
        context = self._context
        context.assign(ring.slot, as_expr(add(ring.slot, 1)))
        with context.when(equal(ring.slot, ring.stages)):
            context.assign(ring.slot, as_expr(0))
            context.assign(ring.phase, as_expr(xor(ring.phase, 1), U32))

    def start_rings(self) -> None:
        context, plan = self._context, self._plan
        with context.when(equal(context.thread, 0)):
            for ring in plan.fetched_rings:
                with context.unrolled(ring.stages) as slot:
                    context.call("mbarrier_init", self._full(ring, slot), as_expr(1, U32))
                    context.call("mbarrier_init", self._empty(ring, slot), as_expr(plan.threads // WARP_SIZE, U32))
            if plan.stop:
                context.call("mbarrier_init", context.address(plan.stop), as_expr(1, U32))
            context.call("fence_proxy_async")
        context.call("tile_barrier")
        for ring in plan.fetched_rings:
            context.assign(ring.slot, as_expr(0))
            context.assign(ring.phase, as_expr(0, U32))

    def produce(self, fetch: Fetch, stopped: ir.Label) -> None:
        context, ring, span = self._context, fetch.ring, fetch.span
        is_free = self._empty(ring, ring.slot), as_expr(xor(ring.phase, 1), U32)
        if self._plan.stop is None:
            context.call("mbarrier_wait", *is_free)
        else:
            self._builder.emit(loop := ir.While(span, ir.TRUE, []))
            with self._builder.writing(loop.body):
                with context.when(context.test("mbarrier_try_wait", *is_free)):
                    self._builder.emit(ir.Break(span))
                with context.when(
                    context.test("mbarrier_test_wait", context.address(self._plan.stop), as_expr(0, U32))
                ):
                    self._builder.emit(ir.Leave(span, stopped))
        full, size = self._full(ring, ring.slot), sum(box.array.count * box.array.itemsize for box in fetch.boxes)
        context.call("mbarrier_arrive_expect_tx", full, as_expr(size, U32))
        for box in fetch.boxes:
            (height, width), panels = steps.dims_of(box.array), box.array.panels
            *others, top, left = map(context.kept, box.corner)
            for column in range(0, width, panels.span // box.array.itemsize):
                for row in range(0, height, box.rows):
                    corner = map(as_expr, reversed([*others, add(top, row), add(left, column)]))
                    to = context.address(box.array, panels.unswizzled(row, column * box.array.itemsize))
                    context.call(rows.tensor_load(len(box.corner)), box.tensor_map, *corner, to, full)
        self._advance(ring)

    def finish_producing(self) -> None:
        """After a fault, nobody else may wait for the last copies."""
        context = self._context
        for ring in self._plan.fetched_rings:
            with context.unrolled(ring.stages) as slot:
                phase = ir.Select(less(slot, ring.slot), ring.phase, as_expr(xor(ring.phase, 1), U32), U32)
                context.call("mbarrier_wait", self._full(ring, slot), phase)

    def acquire(self, fetch: Fetch) -> None:
        self._context.call("mbarrier_wait", self._full(fetch.ring, fetch.ring.slot), fetch.ring.phase)
        for box in fetch.boxes:
            for excess in box.excesses:
                with self._context.when(excess.condition):
                    self._clear(box, excess)
                    self.barrier(Barrier(fetch.span, (), [], fences=True))

    def _clear(self, box: Box, excess: Excess) -> None:
        context, dims = self._context, steps.dims_of(box.array)
        across = dims[1 - excess.axis]
        ends = map(as_expr, (add(mul(excess.length, across), context.thread), box.array.count, self._plan.threads))
        self._builder.emit(loop := ir.For(self._builder.span, ir.Var("excess", I32), *ends, [], 1, True, 1))  # type: ignore[call-arg, arg-type]
        with self._builder.writing(loop.body):
            along, other = Index(div(loop.counter, across)), Index(mod(loop.counter, across))
            row, column = (other, along) if excess.axis else (along, other)
            place = item(context.pointer(box.array), add(*context.offset(box.array, row, column)))
            context.assign(place, typed(0, place.type))

    def _give_back(self, ring: Ring, slot: ir.Var, condition: ir.Expr = ir.TRUE) -> None:
        with self._context.when(both(condition, equal(self._context.lane, 0))):
            self._context.call("mbarrier_arrive", self._empty(ring, slot))

    def release(self, release: Release) -> None:
        ring = release.ring
        if release.running:
            self._context.call("wgmma_wait", constants=[release.running])
            self._give_back(ring, ring.previous, less(-1, ring.previous))
            self._context.assign(ring.previous, ring.slot)
        else:
            self._give_back(ring, ring.slot)
        self._advance(ring)

    def drain(self, drain: Drain) -> None:
        self._context.call("wgmma_wait", constants=[0])
        for array in drain.sums:
            if array in self._plan.layouts:  # else it lies in shared memory, and its product has been waited for
                pin(self._context, array)
        self._give_back(drain.ring, drain.ring.previous, less(-1, drain.ring.previous))
