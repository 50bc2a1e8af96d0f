"""Takes every thread through every barrier and collective, as an idle one where it had left.

In a kernel, a thread that has returned is not waited for. In the backward kernel it has work left, which comes after
that of the others. So it must keep step with them until then.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import groupby

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.uniformity import uniformity_of
from kernelmacro.compiler.autodiff.terms import (
    ALL_LANES,
    Term,
    Writer,
    apply,
    position,
    refusal,
    thread_in_block,
    where,
)
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect, Group
from kernelmacro.compiler.operations.table import typed
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.model.types import I32, INT, U32, ScalarType

_GRID = Group.BLOCK + 1
_SAME_EVERYWHERE = ("block_dim", "grid_dim")


def with_all_threads_present(kernel: ir.Kernel) -> ir.Block:
    body = kernel.function.body
    if not any(map(_reach, body)):
        return body
    meetings = _Meetings(kernel)
    meetings.block(body, None)
    return meetings.writer.block


def _reach(statement: ir.Statement) -> int:
    """The largest group of threads that meets in it."""
    rows = (each.spec for each in walk.statements([statement]) if isinstance(each, ir.Intrinsic))
    return max((_GRID if Effect.GRID_BARRIER in row.effects else row.meets for row in rows), default=Group.THREAD)


def _varies(expr: ir.Expr, varying: set[ir.Var]) -> bool:
    """Whether it may differ between two threads of the grid."""
    return any(
        node in varying if isinstance(node, ir.Var)
        else node.register not in _SAME_EVERYWHERE if isinstance(node, ir.Position)
        else isinstance(node, ir.Buffer) and node.space != "table"
        for node in walk.nodes(expr)
    )  # fmt: skip


def _decides(statement: ir.Statement) -> tuple[ir.Expr, ...]:
    match statement:
        case ir.For(body=[*_, ir.If(_, until, [ir.Break()])]) | ir.While(body=[*_, ir.If(_, until, [ir.Break()])]):
            return *walk.operands(statement), until
    return walk.operands(statement)


def _spread(block: ir.Block, varying: set[ir.Var], is_divergent: bool) -> None:
    for statement in block:
        differs = is_divergent or any(_varies(each, varying) for each in _decides(statement))
        if differs or isinstance(statement, ir.Intrinsic | ir.Call | ir.Sweep):
            varying.update(walk.targets(statement))
        for inner in walk.blocks(statement):
            _spread(inner, varying, differs)


class _Meetings:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.writer = Writer(kernel.function.span, INT)
        self._uniformity, self._writes = uniformity_of(kernel), walk.write_counts(kernel.function)
        self._known = set(kernel.arguments)  # the variables that idle threads have too
        self._varying: set[ir.Var] = set()
        count = -1
        while count < (count := len(self._varying)):
            _spread(kernel.function.body, self._varying, False)

    def block(self, block: ir.Block, is_busy: Term | None) -> None:
        """`is_busy` is None where every thread is."""
        for meets, run in groupby(block, lambda statement: bool(_reach(statement))):
            if meets:
                for statement in run:
                    self.writer.span = statement.span
                    self._meeting(statement, is_busy)
            else:
                self._alone(list(run), is_busy)

    def _alone(self, run: ir.Block, is_busy: Term | None) -> None:
        rest: ir.Block = []
        for statement in run:
            if (
                isinstance(statement, ir.Assign)
                and self._writes[statement.target] == 1
                and self._is_known(statement.value)
            ):
                self._known.add(statement.target)  # so that the analysis of offsets still sees through it
                self.writer.emit(statement)
            else:
                (self.writer.block if is_busy is None else rest).append(statement)
        if rest and is_busy:
            self.writer.emit(ir.If(rest[0].span, is_busy.expr, rest, []))

    def _is_known(self, value: ir.Expr) -> bool:
        """Whether it is an integer that any thread can compute."""
        return all(
            isinstance(node.type, ScalarType) and node.type.kind in "iub" and (
                node in self._known if isinstance(node, ir.Var)
                else node.name in ("add", "subtract", "multiply", "convert") if isinstance(node, ir.Op)
                else isinstance(node, ir.Const | ir.Position)
            )
            for node in walk.nodes(value)
        )  # fmt: skip

    def _is_uniform(self, statement: ir.Statement, reach: int) -> bool:
        if reach == _GRID:
            return not any(_varies(each, self._varying) for each in _decides(statement))
        return all(self._uniformity.control[inner[0]] >= reach for inner in walk.blocks(statement) if inner)

    def _while_busy(self, is_busy: Term | None, value: ir.Expr, idle: float = 0) -> Term:
        found = self.writer.cell("t", typed(idle, ir.number_type(value)))
        with self.writer.only_if(is_busy or ir.TRUE):
            self.writer.set(found, value)
        return Term(found)

    def _meeting(self, statement: ir.Statement, is_busy: Term | None) -> None:
        writer, reach = self.writer, _reach(statement)
        if isinstance(statement, ir.Intrinsic):
            return writer.emit(statement) if is_busy is None else self._call(statement, is_busy)
        if isinstance(statement, ir.Sweep):
            message = "this array expression has no derivative, as its elements wait for other threads"
            raise refusal(statement.span, message, "write a loop")
        deciding = _decides(statement)
        is_even = all(self._is_known(each) and not _varies(each, self._varying) for each in deciding)
        if is_even := is_even and isinstance(statement, ir.For):
            self._known.update(walk.targets(statement))
        if is_even or (is_busy is None and self._is_uniform(statement, reach)):
            return writer.emit(walk.map_blocks(statement, lambda inner: self._written(inner, is_busy)))
        if isinstance(statement, ir.If):
            holds = self._while_busy(is_busy, statement.condition)
            fails = writer.let(~holds if is_busy is None else is_busy & ~holds)
            self.block(statement.then, holds)
            return self.block(statement.otherwise, fails)
        if reach == _GRID:
            message = "this loop has no derivative, as it holds `km.sync_grid()` and some threads may leave it early"
            raise refusal(statement.span, message, "let every thread run every iteration, with its work under an `if`")
        assert isinstance(statement, ir.For | ir.While)
        self._loop(statement, is_busy, reach)

    def _written(self, block: ir.Block, is_busy: Term | None) -> ir.Block:
        with self.writer.writing([]) as out:
            self.block(block, is_busy)
        return out

    def _loop(self, loop: ir.For | ir.While, is_busy: Term | None, reach: int) -> None:
        """It goes on while any thread is busy in it."""
        writer, body, goes_on = self.writer, loop.body, Term(ir.TRUE)
        if len(deciding := _decides(loop)) > len(walk.operands(loop)):
            body, goes_on = body[:-1], ~Term(deciding[-1])
        is_inside = Term(ir.TRUE)
        if isinstance(loop, ir.For):
            start, stop, step = (self._while_busy(is_busy, each) for each in walk.operands(loop))
            writer.set(loop.counter, start)
            is_inside = where(step > 0, Term(loop.counter) < stop, Term(loop.counter) > stop)
        is_going = self._while_busy(is_busy, is_inside.expr)
        assert isinstance(is_going.expr, ir.Var)
        with writer.repeating(ir.TRUE):
            self.block(body, is_going)
            writer.span = loop.span
            with writer.only_if(is_going):
                if isinstance(loop, ir.For):
                    writer.set(loop.counter, Term(loop.counter) + step)
                writer.set(is_going.expr, goes_on & is_inside)
            if reach == Group.BLOCK:
                is_over = writer.call("block_max", is_going.to(I32)) == 0
            else:
                is_over = ~writer.call("warp_any", is_going, ALL_LANES)
            writer.emit(ir.If(loop.span, is_over.expr, [ir.Break(loop.span)], []))

    def _call(self, call: ir.Intrinsic, is_busy: Term) -> None:
        writer, arguments = self.writer, call.arguments
        if call.spec.meets is Group.WARP:
            lanes = writer.call("ballot", is_busy, ALL_LANES, gives=U32)
            with writer.only_if(is_busy):
                mask = lanes if arguments[-1] == ALL_LANES else apply("bitwise_and", arguments[-1], lanes)
                writer.emit(replace(call, arguments=(*arguments[:-1], mask.expr)))
        elif call.name == "warps_present":
            lanes = writer.call("ballot", is_busy, ALL_LANES, gives=U32)
            warp = apply("floor_divide", thread_in_block()[0], WARP_SIZE).to(U32)
            bit = where((lanes != 0) & (position("lane_id") == 0), apply("left_shift", 1, warp), 0)
            writer.emit(replace(call, name="block_sum", arguments=(bit.expr,)))
        elif arguments:
            of = ir.number_type(arguments[0])
            limits = (math.nan, math.nan) if of.kind == "f" else of.limits if of.is_integer else (0, 0)
            idle = {"block_max": limits[0], "block_min": limits[1]}.get(call.name, 0)
            writer.emit(replace(call, arguments=(self._while_busy(is_busy, arguments[0], idle).expr,)))
        else:
            writer.emit(call)
