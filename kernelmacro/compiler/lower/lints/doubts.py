"""Finds the doubtful values that a kernel uses: those that a store, a branch, a check or a message depends on.

It goes backwards through the IR with the set of variables that are needed, as the bits of an integer.
"""

from __future__ import annotations

from collections.abc import Mapping

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.model.diagnostics import Diagnostic


def used(kernel: ir.Function, doubts: Mapping[ir.Var, Diagnostic]) -> list[Diagnostic]:
    """The diagnostic of each such value, once for each span."""
    assigned: set[ir.Var] = set()
    if doubts:
        _Needs(kernel, (), assigned, {}).of_parameters()
    first_at = {doubt.span: doubt for variable, doubt in reversed(list(doubts.items())) if variable in assigned}
    return list(reversed(first_at.values()))


_Summaries = dict[tuple[ir.Function, tuple[bool, ...]], list[bool]]


class _Needs:
    """One function, of which only some results may be needed. `assigned` collects each variable that has a use."""

    def __init__(self, function: ir.Function, results: tuple[bool, ...], assigned: set[ir.Var], known: _Summaries):
        self.function, self.results, self.assigned, self.known = function, results, assigned, known
        self.bits: dict[ir.Var, int] = {}
        self.after_label: dict[ir.Label, int] = {}
        self.heads: dict[ir.Statement, int] = {}  # kept, so that nested loops do not each start afresh
        self.after_loop = self.loop_head = 0

    def of_parameters(self) -> list[bool]:
        needed = self.block(self.function.body, 0)
        return [bool(needed & self.bit(parameter)) for parameter in self.function.parameters]

    def bit(self, variable: ir.Var) -> int:
        return self.bits.setdefault(variable, 1 << len(self.bits))

    def block(self, block: ir.Block, needed: int) -> int:
        for statement in reversed(block):
            needed = self.statement(statement, needed)
        return needed

    def statement(self, statement: ir.Statement, needed: int) -> int:
        is_needed = tuple(bool(needed & self.bit(target)) for target in walk.targets(statement))
        operands = walk.operands(statement)
        if not isinstance(statement, ir.For):
            needed &= ~sum(map(self.bit, walk.targets(statement)))
        match statement:
            case ir.Assign() if is_needed[0]:
                self.assigned.add(statement.target)
            case ir.Assign() if not walk.afters(statement.value):
                return needed
            case ir.Assume():
                return needed
            case ir.If():
                needed = self.block(statement.then, needed) | self.block(statement.otherwise, needed)
            case ir.For() | ir.While():
                needed = self.loop(statement, needed)
            case ir.Each() | ir.Reduce() | ir.Product():
                for block in walk.blocks(statement):
                    needed |= self.block(block, needed)
            case ir.Labelled():
                self.after_label[statement.label] = needed
                return self.block(statement.body, needed)
            case ir.Leave():
                return self.after_label[statement.label]
            case ir.Break():
                return self.after_loop
            case ir.Continue():
                return self.loop_head
            case ir.Check() if statement.condition == ir.FALSE:
                needed = 0
            case ir.Return():
                needed, operands = 0, tuple(v for v, wanted in zip(operands, self.results, strict=True) if wanted)
            case ir.Call(function=ir.Function() as callee):
                if (callee, is_needed) not in self.known:
                    self.known[callee, is_needed] = _Needs(callee, is_needed, self.assigned, self.known).of_parameters()
                operands = tuple(v for v, wanted in zip(operands, self.known[callee, is_needed], strict=True) if wanted)
        for operand in operands if not isinstance(statement, ir.While) else ():
            needed = self.expression(operand, needed)
        return needed

    def loop(self, loop: ir.For | ir.While, after: int) -> int:
        outer, head = (self.after_loop, self.loop_head), self.heads.get(loop, 0)
        while True:
            self.after_loop, self.loop_head = after, head
            needed = after | self.block(loop.body, head)
            needed = head | (self.expression(loop.condition, needed) if isinstance(loop, ir.While) else needed)
            if needed == head:
                break
            head = needed
        self.heads[loop], (self.after_loop, self.loop_head) = head, outer
        return head

    def expression(self, value: ir.Expr, needed: int) -> int:
        if not walk.afters(value):
            return needed | sum(map(self.bit, set(walk.variables(value))))
        if isinstance(value, ir.After):
            return self.block(value.statements, self.expression(value.value, needed))
        first, *arms = walk.children(value)
        taken = needed if len(arms) < 2 else 0  # a short circuit may skip its second operand
        for arm in arms:
            taken |= self.expression(arm, needed)
        return self.expression(first, taken)
