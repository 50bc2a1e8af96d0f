"""Checks that every jump has a target, and that variables are written before they are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.verifier import InvalidIR, Stage

_Written = int | None  # a bit for each variable; None where no path leads, and no read is checked


def verify_flow(kernel: ir.Kernel, stage: Stage) -> None:
    """Lowering writes a variable on every path to a read.

    Later, only some path need do so: `flatten` turns `a and b` into two branches, of which one implies the other.
    """
    for function in walk.functions(kernel.function):
        flow = _Flow(on_every_path=stage <= Stage.LOWERED)
        flow.block(function.body, None if stage is Stage.CLAIMED else flow.bits(function.parameters), {ir.Return: []})


class _Flow:
    """`jumps` has an entry for each target within reach, which gathers the states of the paths that go there."""

    def __init__(self, on_every_path: bool) -> None:
        self._on_every_path = on_every_path
        self._bits: defaultdict[ir.Var, int] = defaultdict(lambda: 1 << len(self._bits))

    def bits(self, variables: Iterable[ir.Var]) -> int:
        return sum(self._bits[each] for each in set(variables))

    def _join(self, *paths: _Written) -> _Written:
        joined = None
        for path in paths:
            if path is not None:
                joined = path if joined is None else joined & path if self._on_every_path else joined | path
        return joined

    def block(self, block: ir.Block, written: _Written, jumps: dict[Hashable, list[_Written]]) -> _Written:
        for statement in block:
            written = self._statement(statement, written, jumps)
        return written

    def _statement(self, statement: ir.Statement, written: _Written, jumps: dict[Hashable, list[_Written]]) -> _Written:
        if isinstance(statement, ir.If):
            arms = zip(walk.blocks(statement), self._outcomes(statement.condition, written, statement), strict=True)
            return self._join(*(self.block(arm, start, jumps) for arm, start in arms))
        if isinstance(statement, ir.While | ir.For):
            return self._loop(statement, written, jumps)
        if isinstance(statement, ir.Labelled):
            leaving: list[_Written] = []
            return self._join(self.block(statement.body, written, jumps | {statement.label: leaving}), *leaving)
        for operand in walk.operands(statement):
            written = self._join(*self._outcomes(operand, written, statement))
        if isinstance(statement, ir.Sweep) and written is not None:
            counters = self.bits(axis.counter for axis in statement.axes)
            for body in walk.blocks(statement):
                self.block(body, written | counters, {})
            return written | self.bits(walk.targets(statement)) & ~counters
        if isinstance(statement, ir.Break | ir.Continue | ir.Leave | ir.Return):
            target = statement.label if isinstance(statement, ir.Leave) else type(statement)
            if target not in jumps:
                raise InvalidIR(f"{statement.span}: this {type(statement).__name__} has nowhere to go")
            jumps[target].append(written)
            return None
        always_fails = isinstance(statement, ir.Check) and statement.condition == ir.FALSE
        return None if written is None or always_fails else written | self.bits(walk.targets(statement))

    def _loop(self, loop: ir.While | ir.For, written: _Written, jumps: dict[Hashable, list[_Written]]) -> _Written:
        inside = walk.assigned(loop.body)
        if isinstance(loop, ir.For):
            if loop.counter in inside:
                raise InvalidIR(f"{loop.span}: the loop's body assigns its counter")
            for bound in walk.operands(loop):
                self._outcomes(bound, written, loop)
        if written is not None and not self._on_every_path:
            written |= self.bits(inside)  # by an earlier iteration
        if isinstance(loop, ir.While):
            entering, ending = self._outcomes(loop.condition, written, loop)
        else:
            entering, ending = None if written is None else written | self._bits[loop.counter], written
        breaking: list[_Written] = []
        self.block(loop.body, entering, jumps | {ir.Break: breaking, ir.Continue: []})
        after = self._join(ending, *breaking)
        return after and after & ~self.bits(walk.targets(loop))

    def _outcomes(self, expr: ir.Expr, written: _Written, at: ir.Statement) -> tuple[_Written, _Written]:
        """The states after the expression, if it is true and if it is false."""
        match expr:
            case ir.Const() if expr in (ir.TRUE, ir.FALSE):
                return (written, None) if expr.value else (None, written)
            case ir.Var() if written is not None and not written & self._bits[expr] and not expr.ambient:
                raise InvalidIR(f"{at.span}: `{expr.name}` is read before it is written")
            case ir.After(statements, value):
                return self._outcomes(value, self.block(statements, written, {}), at)
            case ir.Op("logical_not", (operand,)):
                if_true, if_false = self._outcomes(operand, written, at)
                return if_false, if_true
            case ir.Logical(operator, left, right):
                one, other = (right, ir.FALSE) if operator == "and" else (ir.TRUE, right)
                return self._outcomes(ir.Select(left, one, other, expr.type), written, at)
            case ir.Select(condition, one, other):
                starts = self._outcomes(condition, written, at)
                first, second = self._outcomes(one, starts[0], at), self._outcomes(other, starts[1], at)
                return self._join(first[0], second[0]), self._join(first[1], second[1])
        for child in walk.children(expr):
            written = self._join(*self._outcomes(child, written, at))
        return written, written
