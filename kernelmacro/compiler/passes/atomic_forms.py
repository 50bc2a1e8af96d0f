"""Rewrites an update as one atomic operation, or as a compare-and-swap loop around its own arithmetic and checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.updates import Update
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.passes.dead_code import remove_dead_code
from kernelmacro.compiler.passes.temporaries import merge_temporaries
from kernelmacro.model.types import BOOL, F32

_DIRECT = {
    "add": "update_add", "subtract": "update_add",
    "bitwise_and": "update_and", "bitwise_or": "update_or", "bitwise_xor": "update_xor",
}  # fmt: skip


class DirectForm(NamedTuple):
    operation: str  # a key of _DIRECT
    side: int  # of the operand that is not the old value
    statement: ir.Statement  # that holds the operation
    op: ir.Op


def direct_form(update: Update) -> DirectForm | None:
    """The one operation that makes the new value, if there is no more to the update."""
    if update.is_read_elsewhere or len(update.loads) > 1 or not all(isinstance(s, ir.Assign) for s in update.steps):
        return None
    definitions = {step.target: step for step in update.steps if isinstance(step, ir.Assign)}

    def resolved(statement: ir.Statement, value: ir.Expr) -> tuple[ir.Statement, ir.Expr]:
        is_copy = isinstance(value, ir.Var) and value in definitions
        return resolved(definitions[value], definitions[value].value) if is_copy else (statement, value)  # type: ignore[index]

    statement, op = resolved(update.store, update.store.value)
    if not isinstance(op, ir.Op) or op.name not in _DIRECT or op.type is BOOL:
        return None
    for side in (1,) if op.name == "subtract" else (1, 0):
        is_free = not any(node in definitions for node in walk.variables(op.operands[side]))
        if is_free and resolved(statement, op.operands[1 - side])[1] is update.loads[0]:
            return DirectForm(op.name, side, statement, op)
    return None


def with_atomics(kernel: ir.Kernel, updates: Sequence[Update], deferred: Collection[Update]) -> ir.Kernel:
    may_flush = kernel.request.options.derived is not None and kernel.request.target.on_gpu
    rewriter = _Rewriter({id(load) for update in updates for load in update.loads}, may_flush)
    for update in updates:
        rewriter.plan(update, update in deferred)
    return merge_temporaries(remove_dead_code(replace(kernel, function=rewriter.function(kernel.function))))


class _Rewriter:
    """The update's own steps stay where they were, and are dead code unless they check, or others use their results."""

    def __init__(self, old_values: set[int], may_flush: bool) -> None:
        self._may_flush = may_flush  # gradients are often 0, for which keeping subnormal numbers is slow
        self._old_values = old_values  # the `id` of each Load of one
        self._before: defaultdict[ir.Statement, ir.Block] = defaultdict(list)
        self._instead: dict[ir.Statement, ir.Block] = {}
        self._done: dict[ir.Function, ir.Function] = {}

    def function(self, function: ir.Function) -> ir.Function:
        if function not in self._done:
            self._done[function] = replace(function, body=self._block(function.body))
        return self._done[function]

    def _block(self, block: ir.Block) -> ir.Block:
        out: ir.Block = []
        for statement in block:
            out += self._before.get(statement, ())
            if statement in self._instead:
                out += self._instead[statement]
            else:
                out.append(walk.map_blocks(self._relinked(walk.map_operands(statement, self._reading)), self._block))
        return out

    def _relinked(self, statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Call) and isinstance(statement.function, ir.Function):
            return replace(statement, function=self.function(statement.function))
        return statement

    def _reading(self, expr: ir.Expr) -> ir.Expr:
        changed = walk.map_children(expr, self._reading)
        return ir.Op("read_atomically", (changed,), expr.type) if id(expr) in self._old_values else changed

    def _saved(self, value: ir.Expr, at: ir.Statement) -> ir.Expr:
        """The value as it is just before that statement."""
        if isinstance(value, ir.Const | ir.Buffer):
            return value
        variable = ir.Var("t", value.type, temporary=True)
        self._before[at].append(ir.Assign(at.span, variable, self._reading(value)))
        return variable

    def plan(self, update: Update, is_deferred: bool) -> None:
        store, target = update.store, update.store.target
        place = ir.Load(self._saved(target.pointer, store), self._saved(target.offset, store), target.path, target.type)
        if (form := direct_form(update)) is None:
            self._instead[store] = self._swap_loop(update, place)
            return
        operand = self._saved(form.op.operands[form.side], form.statement)
        if form.operation == "subtract":
            operand = ir.Op("negative", (operand,), operand.type)
        name = "defer_sum" if is_deferred else _DIRECT[form.operation]
        name = "add_flushing" if self._may_flush and place.type is F32 else name
        self._instead[store] = [ir.Intrinsic(store.span, (), name, (place, operand))]

    def _swap_loop(self, update: Update, place: ir.Load) -> ir.Block:
        store, span = update.store, update.store.span
        seen, is_done = ir.Var("seen", place.type), ir.Var("is_stored", BOOL)
        derived = walk.assigned(update.steps)

        def is_old(node: ir.Expr) -> bool:
            return any(node is load for load in update.loads)

        def repeatable(expr: ir.Expr, at: ir.Statement, is_sure: bool = True) -> ir.Expr:
            """What does not depend on the old value is computed once, unless it stands under a condition."""
            if is_old(expr):
                return seen
            if not any(node in derived if isinstance(node, ir.Var) else is_old(node) for node in walk.nodes(expr)):
                return self._saved(expr, at) if is_sure or isinstance(expr, ir.Var) else self._reading(expr)
            is_choice = isinstance(expr, ir.Select | ir.Logical)
            return walk.map_children(
                expr,
                lambda child: repeatable(child, at, is_sure and (not is_choice or child is walk.children(expr)[0])),
            )

        def repeated(statement: ir.Statement, step: ir.Statement) -> ir.Statement:
            changed = walk.map_operands(statement, lambda operand: repeatable(operand, step, statement is step))
            return walk.map_blocks(self._relinked(changed), lambda block: [repeated(each, step) for each in block])

        body = [
            *(repeated(step, step) for step in update.steps),
            ir.Intrinsic(span, (is_done, seen), "try_update", (place, seen, repeatable(store.value, store))),
            ir.If(span, is_done, [ir.Break(span)], []),
        ]
        opening: ir.Block = []
        if place.type.kind == "c":  # whose parts alone need be aligned
            is_aligned = ir.Var("t", BOOL, temporary=True)
            message = (
                "an atomic update needs this element's address to be a multiple of 8: make it the struct's first field"
            )
            opening.append(ir.Intrinsic(span, (is_aligned,), "is_swappable", (place,)))
            opening.append(ir.Check(span, is_aligned, "value", "ValueError", message))
        first = ir.Assign(span, seen, ir.Op("read_atomically", (place,), place.type))
        return [*opening, first, ir.While(span, ir.TRUE, body)]
