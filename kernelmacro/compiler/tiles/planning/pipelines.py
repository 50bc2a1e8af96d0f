"""Lets a loop start the copies of later iterations with `cp.async`, into a ring of stages."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.operations.table import both
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import Int, add, as_expr, equal, less, mul, plain, sub
from kernelmacro.compiler.tiles.planning.operands import closed, is_fixed_in
from kernelmacro.compiler.tiles.planning.plan import Barrier, Claim, Commit, Copy, Plan, Ring
from kernelmacro.model.types import I32


def pipelined(plan: Plan, block: ir.Block, stages: int) -> ir.Block:
    def change(loop: ir.Statement) -> ir.Block:
        if not isinstance(loop, ir.For) or not isinstance(step := plain(loop.step), int) or step <= 0:
            return [loop]
        if steps.jumps_out(loop.body) or steps.has(loop.body, Commit) or not (early := _early_copies(plan, loop)):
            return [loop]
        return _in_stages(plan, loop, early, Ring(stages))

    return steps.changed(block, change) if stages > 1 else block


def _early_copies(plan: Plan, loop: ir.For) -> dict[Copy, tuple[Copy, ir.Expr]]:
    """Each in terms of the counter, with the checks that must hold for it to be reached."""
    values, found = plan.values, {}
    is_reached: ir.Expr = ir.TRUE
    has_effects = steps.has(loop.body, steps.Alone) or not all(
        steps.is_array(place.pointer) for place in steps.stores_in(loop.body)
    )
    for statement in loop.body:
        if isinstance(statement, Copy):
            early = closed(values, statement)
            if is_fixed_in(loop, values, early, loop.counter) and not (has_effects and steps.has(early.body, ir.Check)):
                found[statement] = early, is_reached
        elif isinstance(statement, ir.Check):
            if not is_fixed_in(loop, values, check := closed(values, replace(statement, values=())), loop.counter):
                break
            is_reached = both(is_reached, check.condition)
        elif not isinstance(statement, steps.Node) and steps.has([statement], ir.Check):
            break
    return found


def _in_stages(plan: Plan, loop: ir.For, early: dict[Copy, tuple[Copy, ir.Expr]], ring: Ring) -> ir.Block:
    span, of = loop.span, ir.number_type(loop.counter)
    plan.rings |= {copy.target: ring for copy in early}

    def ahead(counter: ir.Expr, iterations: Int, slot: Int) -> ir.Block:
        distance = mul(iterations if isinstance(iterations, int) else as_expr(iterations, of), loop.step)
        copies: ir.Block = []
        for copy, is_reached in early.values():
            moved = replace(copy, slot=slot)
            copies.append(moved if is_reached == ir.TRUE else ir.If(span, is_reached, [moved], []))
        copies = steps.with_own_variables(copies, {loop.counter: as_expr(add(counter, distance), of)})
        return [ir.If(span, less(distance, sub(loop.stop, counter)), copies, []), Commit(span, (), [])]

    first = ir.Var("stage", I32)
    start = ir.For(span, first, *map(as_expr, (0, ring.stages - 1, 1)), ahead(loop.start, first, first), 1, True, 1)  # type: ignore[call-arg, arg-type]
    following = ir.Select(equal(ring.slot, ring.stages - 1), as_expr(0), as_expr(add(ring.slot, 1)), I32)
    body = [
        Barrier(span, (), [], copies_left=ring.stages - 2),
        *ahead(loop.counter, ring.stages - 1, ring.previous),
        *(each for each in loop.body if each not in early),
        ir.Assign(span, ring.previous, ring.slot),
        ir.Assign(span, ring.slot, following),
    ]
    return [
        *(Claim(span, (), steps.naming(span, copy.target)) for copy in early),
        start,
        ir.Assign(span, ring.slot, as_expr(0)),
        ir.Assign(span, ring.previous, as_expr(ring.stages - 1)),
        replace(loop, body=body, unroll=loop.unroll or 1),
    ]
