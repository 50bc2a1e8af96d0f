"""Fills each operand of a product as seldom as can be, and finds those that are plain copies from memory."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import TypeVar

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.tiles import layouts, steps
from kernelmacro.compiler.tiles.instructions import CHUNK, SPANS
from kernelmacro.compiler.tiles.integers import less
from kernelmacro.compiler.tiles.planning.plan import Copy
from kernelmacro.compiler.tiles.polynomials import Values, dependents

Closed = TypeVar("Closed", bound=ir.Statement)


def closed(values: Values, statement: Closed) -> Closed:
    """The statement with the definitions in place of the variables that it reads, so that it can be moved."""
    (changed,) = steps.with_values(
        [statement], lambda node: values.expanded(node) if isinstance(node, ir.Var) else None
    )
    return changed  # type: ignore[return-value]


def is_fixed_in(loop: ir.For, values: Values, statement: ir.Statement, *but_for: ir.Var) -> bool:
    """Whether it reads nothing that the loop changes."""
    changing = walk.assigned([loop]) - walk.assigned([statement]) - set(but_for)
    written = {place.pointer for place in steps.stores_in(loop.body)}
    return changing.isdisjoint(steps.variables_in([statement])) and all(
        values.is_read_only(load.pointer) or (steps.is_array(load.pointer) and load.pointer not in written)
        for load in steps.loads_in([statement])
    )


def source_key(values: Values, axes: tuple[ir.Axis, ...], load: ir.Load) -> Hashable | None:
    """Equal for two sweeps that read the same elements in the same order."""
    (root, offset), factors = values.address(load), []
    for axis in axes:
        factor, offset = values.split(offset, axis.counter)
        factors.append((frozenset(factor.items()), frozenset(values.polynomial(axis.length).items()), axis.capacity))
    is_stable = values.is_stable(values.expanded(load), *(axis.length for axis in axes))
    return (root, load.path, frozenset(offset.items()), *factors) if is_stable else None


def without_repeats(values: Values, block: ir.Block) -> ir.Block:
    same: dict[ir.Expr, ir.Expr] = {}

    def visit(statements: ir.Block) -> ir.Block:
        out: ir.Block = []
        known: dict[Hashable, ir.Expr] = {}
        for each in statements:
            if isinstance(each, steps.Operand) and len(each.body) == 1:
                load, array = each.last_store.value, each.target
                if isinstance(load, ir.Load) and (key := source_key(values, each.axes, load)):
                    same[array] = known.setdefault((key, array.span), array)
                    if same[array] is not array:
                        continue
            out.append(steps.with_blocks(each, visit))
        return out

    return steps.with_values(visit(block), lambda node: same.get(node) if isinstance(node, steps.TileArray) else None)


def out_of_loops(values: Values, block: ir.Block) -> ir.Block:
    def change(loop: ir.Statement) -> ir.Block:
        if not isinstance(loop, ir.For) or loop.direction <= 0:
            return [loop]
        before: ir.Block = []
        body: ir.Block = []
        is_reached = True  # whenever the loop runs at all
        for each in loop.body:
            is_reached &= not (steps.has([each], ir.Check) or steps.jumps_out([each]))
            is_candidate = is_reached and isinstance(each, steps.Operand) and not each.target.is_packed
            if is_candidate and is_fixed_in(loop, values, moved := closed(values, each)):
                before.append(moved)
            else:
                body.append(each)
        if not before:
            return [loop]
        runs, moved_out = less(loop.start, loop.stop), [*before, replace(loop, body=body)]
        return moved_out if runs == ir.TRUE else [ir.If(loop.span, runs, moved_out, [])]

    return steps.changed(block, change)


def with_copies(values: Values, threads: int, block: ir.Block) -> ir.Block:
    def change(step: ir.Statement) -> ir.Block:
        if not (isinstance(step, steps.Operand) and _is_copy(values.within(step.body), step)):
            return [step]
        array = step.target
        lanes = (array.span or max(SPANS)) // CHUNK
        layout = layouts.coalesced(steps.dims_of(array), threads, 1, CHUNK // array.itemsize, lanes)
        return [Copy(step.span, step.axes, step.body, layout=layout)]

    return steps.changed(block, change) if values.kernel.request.target.has("cp_async") else block


def _is_copy(values: Values, step: steps.Operand) -> bool:
    load, first, counter = step.last_store.value, step.body[:-1], step.axes[1].counter
    if step.target.is_packed or not isinstance(load, ir.Load) or not values.is_read_only(load.pointer):
        return False
    start = values.start_of_run(load, counter, step.body)
    return (
        start is not None
        and values.alignment(start) == CHUNK
        and all(each.space == "argument" for each in ir.arrays_of(load.pointer))
        and walk.assigned(first).isdisjoint(walk.variables(start.root))
        and all(isinstance(each, ir.Assign | ir.Check) for each in first)
        and dependents(first, counter).isdisjoint(steps.variables_in(first))
    )
