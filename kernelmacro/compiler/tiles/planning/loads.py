"""Gives the loads of a step a step of their own.

All of a thread's loads are then on their way at once, they can be coalesced whatever uses them, and elements that
several steps need are read once.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.planning.operands import source_key
from kernelmacro.compiler.tiles.planning.plan import Copy, Plan

_MOST_FOR_A_THREAD = 32  # elements


def with_loads_first(plan: Plan, block: ir.Block) -> ir.Block:
    out: ir.Block = []
    known: dict[Hashable, steps.TileArray] = {}
    for statement in block:
        is_step = isinstance(statement, steps.Step) and not isinstance(statement, Copy)
        if is_step and isinstance(statement, steps.Step) and _is_small(plan, statement):
            out += _split(plan, statement, known)
        else:
            out.append(steps.with_blocks(statement, lambda inner: with_loads_first(plan, inner)))
    return out


def _is_small(plan: Plan, step: steps.Step) -> bool:
    return math.prod(steps.capacities(step.axes)) <= _MOST_FOR_A_THREAD * plan.threads


def _certain_loads(body: ir.Block) -> Iterator[ir.Load]:
    """Those that each point makes before it can have faulted or written anything."""
    for statement in body:
        if not isinstance(statement, ir.Assign | ir.Store | ir.Check | ir.If | ir.Call):
            return
        nodes = list(walk.operands(statement)[: 1 if isinstance(statement, ir.Check) else None])
        for node in nodes:
            if not (isinstance(node, ir.Op) and node.name == "read_atomically"):
                nodes += walk.children(node)[: 1 if isinstance(node, ir.Select | ir.Logical) else None]
        yield from (node for node in nodes if isinstance(node, ir.Load))
        if not isinstance(statement, ir.Assign):
            return


def _split(plan: Plan, step: steps.Step, known: dict[Hashable, steps.TileArray]) -> ir.Block:
    values, own = plan.values.within(step.body), walk.assigned(step.body)
    out: ir.Block = []
    held: dict[ir.Load, ir.Expr] = {}
    for load in dict.fromkeys(_certain_loads(step.body)):
        whole = values.expanded(load)
        is_plain = own.isdisjoint(walk.variables(whole)) and sum(isinstance(n, ir.Load) for n in walk.nodes(whole)) == 1
        is_full = set(steps.counters(step.axes)) <= set(walk.variables(whole))
        if not (is_plain and is_full and all(each.space == "argument" for each in ir.arrays_of(load.pointer))):
            continue
        key = source_key(values, step.axes, load) or load
        if key not in known or key is load:
            known[key] = steps.new_array("loaded", load.type, steps.capacities(step.axes))
            out += steps.with_own_variables([steps.filling(step.span, known[key], step.axes, whole)], {})
        held[load] = steps.element(known[key], steps.counters(step.axes))
    if not all(isinstance(each, ir.Assign) for each in step.body[:-1]):  # a later load may follow a store
        held = {load: place for load, place in held.items() if values.is_read_only(load.pointer)}

    def loaded(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Op) and node.name == "read_atomically":
            return node
        return (isinstance(node, ir.Load) and held.get(node)) or walk.map_children(node, loaded)

    def change(statement: ir.Statement) -> ir.Statement:
        return statement if isinstance(statement, ir.Intrinsic) else walk.map_operands(statement, loaded)

    return [*out, *walk.map_statements([step], change)] if held else [step]
