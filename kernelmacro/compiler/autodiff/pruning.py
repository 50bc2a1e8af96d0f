"""Removes what no derivative depends on: assignments, stores to memory that is not read again, and whole loops.

So the generators can write every value wherever it might be needed. A check stays if the loop around it does.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.steps import BARRIER
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect

_Live = frozenset[ir.Expr]  # variables and arrays that may yet be read


def pruned(block: ir.Block, results: Iterable[ir.Expr], *, keeps_barriers: bool) -> ir.Block:
    """`keeps_barriers` says that a collective matters as a barrier too."""
    return _Pruner(keeps_barriers).block(block, frozenset(results), frozenset())[0]


def _named(*values: ir.Expr) -> _Live:
    return frozenset(node for node in walk.nodes(*values) if isinstance(node, ir.Var | ir.Buffer))


def root_of(address: ir.Expr) -> ir.Expr:
    return root_of(walk.children(address)[0]) if walk.children(address) else address


def stored_by(statement: ir.Statement) -> ir.Expr | None:
    if isinstance(statement, ir.Store):
        return root_of(statement.target)
    is_write = isinstance(statement, ir.Intrinsic) and Effect.WRITES in statement.spec.effects
    return root_of(walk.operands(statement)[0]) if is_write else None


class _Pruner:
    def __init__(self, keeps_barriers: bool) -> None:
        self._keeps_barriers = keeps_barriers
        self._heads: dict[ir.Statement, _Live] = {}
        self._changes = cache(self._changed_by)

    def _is_barrier(self, statement: ir.Statement) -> bool:
        is_one = isinstance(statement, ir.Intrinsic) and bool(statement.spec.effects & BARRIER)
        return is_one and (self._keeps_barriers or not walk.targets(statement))

    def _changed_by(self, loop: ir.Statement) -> _Live | None:
        """None if it must stay in any case."""
        if isinstance(loop, ir.Reduce | ir.Product):  # only its result outlasts it
            return frozenset([loop.target])
        inner = list(walk.statements([loop]))
        if any(map(self._is_barrier, inner)):
            return None
        return frozenset(filter(None, (x for each in inner for x in (*walk.targets(each), stored_by(each)))))

    def block(self, block: ir.Block, live: _Live, after_loop: _Live) -> tuple[ir.Block, _Live]:
        out: ir.Block = []
        for statement in reversed(block):
            kept, live = self._statement(statement, live, after_loop)
            is_repeat = bool(out) and all(getattr(each, "name", "") == "sync_threads" for each in (kept, out[-1]))
            out += [kept] if kept and not is_repeat else []
        return out[::-1], live

    def _statement(self, statement: ir.Statement, live: _Live, after_loop: _Live) -> tuple[ir.Statement | None, _Live]:
        operands, targets = walk.operands(statement), walk.targets(statement)
        match statement:
            case ir.Break():
                return statement, after_loop
            case ir.If(span, condition):
                (then, one), (otherwise, other) = (self.block(arm, live, after_loop) for arm in walk.blocks(statement))
                if not (then or otherwise):
                    return None, live
                return ir.If(span, condition, then, otherwise), one | other | _named(condition)
            case ir.For() | ir.While() | ir.Each() | ir.Reduce() | ir.Product():
                changes = self._changes(statement)
                return (None, live) if changes is not None and changes.isdisjoint(live) else self._loop(statement, live)
            case ir.Check() | ir.Give():
                return statement, live | _named(*operands)
        stored = stored_by(statement)
        if stored in live or not live.isdisjoint(targets):
            return statement, live.difference(targets) | _named(*operands)
        if self._is_barrier(statement):
            return (
                (ir.Intrinsic(statement.span, (), "sync_threads"), live)
                if targets
                else (statement, live | _named(*operands))
            )
        return None, live

    def _loop(self, loop: ir.For | ir.While | ir.Sweep, after: _Live) -> tuple[ir.Statement, _Live]:
        own, bounds = walk.targets(loop), _named(*walk.operands(loop))
        head = self._heads.get(loop, frozenset()) | after.difference(own) | bounds
        while True:
            bodies = [self.block(body, head, after) for body in walk.blocks(loop)]
            needed = frozenset[ir.Expr]().union(*(live for _, live in bodies)).difference(own)
            # The points of a sweep pass nothing on to each other, but may use one buffer in turn.
            passed = (
                frozenset(each for each in needed if isinstance(each, ir.Buffer))
                if isinstance(loop, ir.Sweep)
                else needed
            )
            if passed <= head:
                break
            head |= passed
        self._heads[loop] = head
        kept = iter(bodies)
        return walk.map_blocks(loop, lambda _: next(kept)[0]), head | needed
