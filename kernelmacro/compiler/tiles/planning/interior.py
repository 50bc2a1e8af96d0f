"""Gives steps whose masks cost much a second form with none, for where the tile is whole.

A comparison of positions, such as attention's causal mask, is settled in that form too.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.table import both
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import as_expr, equal, plain, sub
from kernelmacro.compiler.tiles.planning.plan import Copy, Plan
from kernelmacro.compiler.tiles.polynomials import Values, in_memory, summed

_MANY = 16  # masks for a thread
_ORDERS = ("less", "less_equal", "greater", "greater_equal")


def with_interior_forms(plan: Plan, block: ir.Block, *, is_in_loop: bool = False) -> ir.Block:
    out: ir.Block = []
    for is_run, group in itertools.groupby(block, _can_be_in_run):
        statements = list(group)
        if is_run and any(_gains(plan, each, is_in_loop) for each in statements if isinstance(each, steps.Step)):
            out += _both_forms(plan.values, statements)
            continue
        for each in statements:
            loops = is_in_loop or isinstance(each, ir.For | ir.While)
            out.append(steps.with_blocks(each, lambda inner: with_interior_forms(plan, inner, is_in_loop=loops)))  # noqa: B023
    return out


def _can_be_in_run(statement: ir.Statement) -> bool:
    return (isinstance(statement, steps.Step | ir.Assign) and not isinstance(statement, Copy)) or type(
        statement
    ) is steps.Declaration


def _gains(plan: Plan, step: steps.Step, is_in_loop: bool) -> bool:
    assert step.layout is not None
    digits, ragged = (
        step.layout.register_digits,
        [n for n, axis in enumerate(step.axes) if not isinstance(axis.length, ir.Const)],
    )
    loads_memory = any(not steps.is_array(load.pointer) for load in steps.loads_in(step.body))
    if ragged and loads_memory and step.layout.registers > 2 * _MANY:  # under masks, each load would wait for the last
        return True
    if not is_in_loop or in_memory(step.body):
        return False
    masks = max((math.prod(digit.size for digit in digits if digit.axis == axis) for axis in ragged), default=0)
    has_masks = isinstance(step, steps.Reduction | steps.Operand) or not step.fills
    return (has_masks and masks >= _MANY) or (step.layout.registers >= _MANY and bool(_settled(plan.values, step)))


def _both_forms(values: Values, statements: ir.Block) -> ir.Block:
    conditions: dict[ir.Expr, None] = {}
    own = walk.assigned(statements)

    def holds(condition: ir.Expr) -> bool:
        """Makes it hold in the interior, if it can be known beforehand."""
        is_known = own.isdisjoint(walk.variables(condition)) and not any(
            isinstance(n, ir.Load) for n in walk.nodes(condition)
        )
        conditions.update({condition: None} if is_known else {})
        return is_known

    def whole(axis: ir.Axis) -> ir.Axis:
        length = values.expanded(axis.length)
        bounds = walk.children(length) if isinstance(length, ir.Op) and length.name == "minimum" else ()
        most = min([axis.capacity or 0, *(each for each in map(plain, bounds) if isinstance(each, int))])
        return (
            axis._replace(length=as_expr(most))
            if not isinstance(length, ir.Const) and holds(equal(length, most))
            else axis
        )

    def inner(step: ir.Statement) -> ir.Statement:
        if not isinstance(step, steps.Step):
            return step
        step = replace(step, axes=tuple(map(whole, step.axes)))
        known = {test: outcome for test, (outcome, condition) in _settled(values, step).items() if holds(condition)}
        body = steps.with_values(step.body, lambda node: known.get(node) if isinstance(node, ir.Op) else None)
        return replace(step, body=body)

    interior = substituted(list(map(inner, statements)), {})
    return [ir.If(statements[0].span, reduce(both, conditions), interior, statements)] if conditions else statements


def _settled(values: Values, step: steps.Step) -> dict[ir.Expr, tuple[ir.Expr, ir.Expr]]:
    """Comparisons of the step's indices, each with an outcome, and a condition under which all points have that one."""
    values, nodes, found = values.within(step.body), walk.nodes_in(step.body), dict[ir.Expr, tuple[ir.Expr, ir.Expr]]()
    # What is chosen in place of a computed value is the mask's filling.
    masking = {
        values.expanded(node.condition)
        for node in nodes
        if isinstance(node, ir.Select) and _is_filling(node.if_true) and not _is_filling(node.if_false)
    }
    inside = {*steps.counters(step.axes), *walk.assigned(step.body)}
    for test in (node for node in nodes if isinstance(node, ir.Op) and node.name in _ORDERS):
        if not ir.number_type(test.operands[0]).is_integer:
            continue
        outcome = values.expanded(test) not in masking
        left, right = (values.polynomial(operand, exactly=True) for operand in test.operands)
        margin, worst = summed(right, left, -1), dict[ir.Expr, ir.Expr]()
        for axis in step.axes:
            factor, rest = values.split(margin, axis.counter)
            if factor.keys() == {()}:
                is_first_worst = (factor[()] > 0) == (test.name.startswith("less") == outcome)
                margin, end = rest, 0 if is_first_worst else sub(values.expanded(axis.length), 1)
                worst[axis.counter] = as_expr(end, ir.number_type(axis.counter))
        condition = _at(values.expanded(test), worst)
        if worst and values.variables(margin) and inside.isdisjoint(values.variables(margin)):
            found[test] = (ir.TRUE, condition) if outcome else (ir.FALSE, ir.negation(condition))
    return found


def _at(value: ir.Expr, indices: dict[ir.Expr, ir.Expr]) -> ir.Expr:
    return (
        indices.get(value, value) if isinstance(value, ir.Var) else walk.map_children(value, lambda x: _at(x, indices))
    )


def _is_filling(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const)
