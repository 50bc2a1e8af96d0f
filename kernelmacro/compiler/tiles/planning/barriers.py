"""Puts a barrier wherever a thread may touch what another has touched since the last one, if either writes.

A fault in a step only marks its thread. The next barrier is then a vote, and comes before anything that a wrong value
could make last or go on for ever. After a scalar check that one thread makes, it comes at once.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.planning.plan import Barrier, Claim, Copy, EndOfTile, Plan, uses_wgmma
from kernelmacro.compiler.tiles.steps import TileArray

_ARGUMENTS, _FAULT, _COPY = "any argument", "a fault", "a copy on its way"
_EXPOSED = ir.Check | ir.Call | ir.Intrinsic | ir.Print | ir.For | ir.While


class _Touch(NamedTuple):
    what: Hashable  # an array in shared memory, an argument's Allocation, or one of the names above
    writes: bool


_Touched: TypeAlias = frozenset[_Touch]


def with_barriers(plan: Plan, block: ir.Block) -> ir.Block:
    return _Placer(plan, block).block(block, frozenset())[0]


class _Placer:
    def __init__(self, plan: Plan, block: ir.Block) -> None:
        self._plan, self._for_wgmma = plan, uses_wgmma(block)
        self._shared = {allocation: array for array in plan.places for allocation in array.type.arrays}
        self._jumps: dict[object, _Touched] = {}  # by target
        self._known: dict[ir.Statement, _Touched] = {}

    def _reached(self, pointer: ir.Expr) -> list[Hashable]:
        arrays = ir.arrays_of(pointer)
        arguments = [each for each in arrays if each.space == "argument"]
        common: list[Hashable] = [self._shared[each] for each in arrays if each in self._shared]
        if self._plan.kernel.request.options.may_alias:
            return common + [_ARGUMENTS] * bool(arguments)
        return common + [each for each in arguments if each.writable]

    def _touched(self, statement: ir.Statement) -> _Touched:
        """By the statement itself, or by its body if it is a leaf."""
        if statement not in self._known:
            self._known[statement] = frozenset(self._find(statement))
        return self._known[statement]

    def _find(self, statement: ir.Statement) -> set[_Touch]:
        if type(statement) is steps.Declaration:
            return set()
        is_leaf, found = steps.is_leaf(statement), set()
        inside = (
            list(walk.statements(statement.body)) if isinstance(statement, steps.Node | steps.Alone) else [statement]
        )
        loads = [node for each in inside for node in walk.nodes(*walk.operands(each)) if isinstance(node, ir.Load)]
        found |= {_Touch(what, False) for load in loads for what in self._reached(load.pointer)}
        for each in inside:
            if isinstance(each, ir.Store) and not (isinstance(statement, Copy) and statement.slot is not None):
                found |= {_Touch(what, True) for what in self._reached(each.target.pointer)}
            elif isinstance(each, ir.Call | ir.Intrinsic) and is_leaf:
                pointers = (
                    value.pointer if isinstance(value, ir.Load) and isinstance(each, ir.Intrinsic) else value
                    for value in each.arguments
                )
                found |= {_Touch(what, True) for pointer in pointers for what in self._reached(pointer)}
                if isinstance(statement, steps.Alone) and (
                    isinstance(each, ir.Call) or each.spec.effects & Effect.COMMUNICATES
                ):
                    found.add(_Touch(_ARGUMENTS, True))  # it may tell another tile that the stores so far are done
        lasts = any(writes and not isinstance(what, TileArray) for what, writes in found)
        if lasts or (
            any(isinstance(each, _EXPOSED) for each in inside)
            if is_leaf
            else isinstance(statement, ir.Check) or any(steps.is_array(load.pointer) for load in loads)
        ):
            found.add(_Touch(_FAULT, False))
        if is_leaf and any(isinstance(each, ir.Check) for each in inside):
            found.add(_Touch(_FAULT, True))
        if isinstance(statement, Copy) and statement.slot is None:
            found.add(_Touch(_COPY, True))
        return found

    def _meet(self, earlier: _Touch, later: _Touch) -> bool:
        one, other = earlier.what, later.what
        if one in (_FAULT, _COPY) or other in (_FAULT, _COPY):
            return one == other == _FAULT and earlier.writes
        if not (earlier.writes or later.writes) or isinstance(one, TileArray) != isinstance(other, TileArray):
            return False
        if isinstance(one, TileArray) and isinstance(other, TileArray):
            first, second = self._plan.places[one], self._plan.places[other]
            return first.start < second.end and second.start < first.end
        return one is other or _ARGUMENTS in (one, other)

    def _barrier(self, barrier: Barrier, state: _Touched) -> Barrier:
        writes_operand = any(writes and isinstance(what, TileArray) and what.span for what, writes in state)
        is_head = barrier.copies_left is not None
        return replace(
            barrier,
            copies_left=barrier.copies_left if is_head else 0 if _Touch(_COPY, True) in state else None,
            fences=self._for_wgmma and (is_head or writes_operand),
            votes=_Touch(_FAULT, True) in state,
        )

    def block(self, block: ir.Block, state: _Touched) -> tuple[ir.Block, _Touched]:
        out: ir.Block = []
        for statement in block:
            touched = needed = self._touched(statement)
            if isinstance(statement, ir.For | ir.While) and not steps.has(statement.body[:1], Barrier):
                needed = touched.union(*map(self._touched, steps.outer_statements(statement.body)))
            if isinstance(statement, Barrier) or any(self._meet(one, other) for one in state for other in needed):
                out.append(
                    self._barrier(
                        statement if isinstance(statement, Barrier) else Barrier(statement.span, (), []), state
                    )
                )
                state = frozenset()
            if isinstance(statement, EndOfTile):
                state = frozenset(
                    each for each in state if isinstance(each.what, TileArray) or each.what in (_FAULT, _COPY)
                )
            elif not isinstance(statement, Barrier):
                statement, state = self._statement(statement, state | touched)
                out += [] if isinstance(statement, Claim) else [statement]
            if steps.checks_for_others(statement):
                out.append(self._barrier(Barrier(statement.span, (), []), state))
                state = frozenset()
        return out, state

    def _statement(self, statement: ir.Statement, state: _Touched) -> tuple[ir.Statement, _Touched]:
        match statement:
            case steps.Node() | steps.Alone():
                return statement, state
            case ir.If(span, condition, then, otherwise):
                (then, one), (otherwise, other) = self.block(then, state), self.block(otherwise, state)
                return ir.If(span, condition, then, otherwise), one | other
            case ir.Labelled(_, label, body):
                body, state = self.block(body, state)
                return replace(statement, body=body), state | self._jumps.pop(label, frozenset())
            case ir.For() | ir.While():
                return self._loop(statement, state)
            case ir.Break() | ir.Continue() | ir.Leave():
                target = statement.label if isinstance(statement, ir.Leave) else type(statement)
                self._jumps[target] = state | self._jumps.get(target, frozenset())
                return statement, frozenset()
        return statement, state

    def _loop(self, loop: ir.For | ir.While, head: _Touched) -> tuple[ir.Statement, _Touched]:
        outer: dict[object, _Touched] = {
            jump: self._jumps.pop(jump) for jump in (ir.Break, ir.Continue) if jump in self._jumps
        }
        while True:
            body, end = self.block(loop.body, head)
            if (again := end | self._jumps.pop(ir.Continue, frozenset())) <= head:
                break
            head |= again
        after = head | self._jumps.pop(ir.Break, frozenset())
        self._jumps.update(outer)
        return replace(loop, body=body), after
