"""The pass `tile_threads`: writes the code of each of a block's threads."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.spelling import call
from kernelmacro.compiler.operations.table import Operation
from kernelmacro.compiler.passes.dead_code import remove_dead_code
from kernelmacro.compiler.passes.pointers import resolve_pointers
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.instructions import WARPGROUP_SIZE
from kernelmacro.compiler.tiles.integers import equal, less
from kernelmacro.compiler.tiles.planning import REGISTERS_OF_A_BLOCK, planned
from kernelmacro.compiler.tiles.planning.plan import Barrier, Commit, Copy, Drain, Fetch, Release, products_in
from kernelmacro.compiler.tiles.writing.context import Context
from kernelmacro.compiler.tiles.writing.copies import CopyWriter
from kernelmacro.compiler.tiles.writing.meetings import Meetings
from kernelmacro.compiler.tiles.writing.points import StepWriter
from kernelmacro.compiler.tiles.writing.products import ProductWriter, opcode
from kernelmacro.model.targets import WARP_SIZE

_PRODUCERS_REGISTERS, _MOST_CLAIMED = 40, 240
_FLUSHING = {
    f"fast_{name}": Operation(f"flushing_{name}", None, {"f": call(f"km::flushing_{name}")}) for name in ("exp", "exp2")
}


def share_among_threads(kernel: ir.Kernel) -> ir.Kernel:
    """Raises TooLarge."""
    plan = planned(kernel)
    writer = _Writer(context := Context(plan))
    threads = writer.with_producer(plan.producer) if plan.producer else plan.threads
    if not plan.producer:
        writer.block(plan.block)
    forms = [product.form for product in products_in(plan.block)]
    tiling = ir.Tiling(
        plan.is_persistent,
        tuple(plan.tensor_maps),
        opcode(max(forms, key=lambda form: form.m * form.n * form.k)) if forms else None,
        tuple(sorted(plan.exchanges)),
    )
    parameters, body = (*kernel.arguments, *plan.tensor_maps.values()), [*context.opening.block, *context.builder.block]
    function = walk.map_expressions(replace(plan.kernel.function, parameters=parameters, body=body), _flushing)
    shared = (context.memory,) if plan.places else ()
    kernel = replace(
        kernel, function=function, over=(), indices=(), block=(threads, 1, 1), shared=shared, tiling=tiling
    )
    # With this, the assembler gives each thread all the registers that `setmaxnreg` counts on.
    kernel = replace(kernel, min_blocks=1) if plan.producer and plan.threads > WARPGROUP_SIZE else kernel
    return resolve_pointers(remove_dead_code(kernel))


def _flushing(value: ir.Expr) -> ir.Expr:
    value = walk.map_children(value, _flushing)
    return (
        replace(value, name=_FLUSHING[value.name].name)
        if isinstance(value, ir.Op) and value.name in _FLUSHING
        else value
    )


class _Writer:
    def __init__(self, context: Context) -> None:
        self._context, self._builder, self._meetings = context, context.builder, Meetings(context)

    def with_producer(self, part: ir.Block) -> int:
        """Gives the number of threads. A block that is short of registers gets most of the producer's warpgroup's."""
        context, builder, threads = self._context, self._builder, self._context.plan.threads
        total = threads + (WARPGROUP_SIZE if threads > WARPGROUP_SIZE else WARP_SIZE)
        self._meetings.start_rings()
        builder.emit(roles := ir.If(builder.span, less(context.warpgroup, threads // WARPGROUP_SIZE), [], []))
        with builder.writing(roles.then):
            if threads > WARPGROUP_SIZE:
                pool = REGISTERS_OF_A_BLOCK // total // 8 * 8 * total - _PRODUCERS_REGISTERS * WARPGROUP_SIZE
                context.call("claim_registers", constants=[min(pool // threads // 8 * 8, _MOST_CLAIMED)])
            self.block(context.plan.block)
        with builder.writing(roles.otherwise):
            if threads > WARPGROUP_SIZE:
                context.call("release_registers", constants=[_PRODUCERS_REGISTERS])
            with context.when(equal(context.thread, threads)):
                stopped = ir.Label("stopped")
                body = steps.changed(part, lambda each: self._produced(each, stopped))
                builder.emit(ir.Labelled(builder.span, stopped, body))
                if context.plan.stop or steps.has(part, ir.Check):
                    self._meetings.finish_producing()
        return total

    def _produced(self, statement: ir.Statement, stopped: ir.Label) -> ir.Block:
        span = statement.span
        if isinstance(statement, ir.Check):  # the others report it
            return [ir.If(span, ir.negation(statement.condition), [ir.Leave(span, stopped)], [])]
        if not isinstance(statement, Fetch):
            return [ir.Leave(span, stopped) if isinstance(statement, ir.Return) else statement]
        with self._builder.writing([], span) as block:
            self._meetings.produce(statement, stopped)
        return block

    def block(self, block: ir.Block) -> None:
        for statement in block:
            with self._builder.writing(self._builder.block, statement.span):
                self._statement(statement)

    def _written(self, block: ir.Block) -> ir.Block:
        with self._builder.writing([]) as written:
            self.block(block)
        return written

    def _statement(self, statement: ir.Statement) -> None:
        context, meetings = self._context, self._meetings
        match statement:
            case Copy():
                CopyWriter(context, statement).write()
            case steps.Step():
                StepWriter(context, statement).write()
            case steps.Multiply():
                ProductWriter(context, statement).write()
            case Barrier():
                meetings.barrier(statement)
            case Commit():
                context.call("cp_async_commit")
            case Fetch():
                meetings.acquire(statement)
            case Release():
                meetings.release(statement)
            case Drain():
                meetings.drain(statement)
            case steps.Alone():
                with context.when(equal(context.thread, 0)), context.surviving_faults():
                    self._builder.extend(steps.with_values(statement.body, context.scalar))
            case steps.Node():
                pass
            case ir.Check():
                check = replace(statement, condition=self._scalar(statement.condition))
                check = replace(check, values=tuple(map(self._scalar, check.values)))
                self._builder.emit(context.checking(check, ir.Return(check.span)))
            case _:
                statement = walk.map_operands(statement, self._scalar)
                self._builder.emit(walk.map_blocks(statement, self._written))

    def _scalar(self, value: ir.Expr) -> ir.Expr:
        return self._context.scalar(value) or walk.map_children(value, self._scalar)
