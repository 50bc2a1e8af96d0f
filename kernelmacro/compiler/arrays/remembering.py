"""Keeps a costly row on the host, where a reduction and later sweeps would each compute it, as in a softmax.

Its length is known only at run time, so a row that does not fit the buffer is still computed by each.
"""

from __future__ import annotations

import operator
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.loops import apply, builder_for
from kernelmacro.compiler.arrays.packing import capacity, own_buffer
from kernelmacro.compiler.arrays.rewriting import another_iteration
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.functions import IN_LANES
from kernelmacro.model.instance import Request
from kernelmacro.model.types import INT

_LONGEST = 1 << 18  # elements; only the pages that a row reaches are ever real
_POINT = ir.Var("k", INT)


def with_rows_remembered(block: ir.Block, request: Request) -> ir.Block:
    block = [each if isinstance(each, ir.Sweep) else _within(each, request) for each in block]
    for first, reduction in enumerate(block):
        if isinstance(reduction, ir.Reduce) and not request.options.may_alias:
            _remember(block, first, reduction, request)
    return block


def _within(statement: ir.Statement, request: Request) -> ir.Statement:
    return walk.map_blocks(statement, lambda inner: with_rows_remembered(inner, request))


def _is_plain_row(sweep: ir.Each | ir.Reduce) -> bool:
    is_straight = all(isinstance(each, ir.Assign | ir.Store | ir.Give) for each in sweep.body)
    return is_straight and len(sweep.axes) == 1 and capacity(sweep.axes[0]) is None


def _at(value: ir.Expr, old: ir.Var, new: ir.Var) -> ir.Expr:
    return new if value is old else walk.map_children(value, lambda child: _at(child, old, new))


def _costly_parts(sweep: ir.Each | ir.Reduce) -> list[ir.Expr]:
    """The elementary functions of read-only memory that each point computes, the outermost first."""
    own, counter = walk.assigned(sweep.body), sweep.axes[0].counter
    found, parts = [operand for each in sweep.body for operand in walk.operands(each)], []
    for node in found:
        if isinstance(node, ir.Op):  # what lies under a choice may not be computed at all
            found += node.operands
            below = walk.nodes(node)
            is_steady = not any(isinstance(each, ir.After) or each in own or ir.is_writable(each) for each in below)
            if node.name.removeprefix("fast_") in IN_LANES and is_steady and counter in below:
                parts.append(_at(node, counter, _POINT))
    return parts


def _remember(block: ir.Block, first: int, reduction: ir.Reduce, request: Request) -> None:
    length = reduction.axes[0].length
    for part in _costly_parts(reduction) if _is_plain_row(reduction) else ():
        users: dict[int, ir.Each | ir.Reduce] = {first: reduction}
        for position, later in enumerate(block[first:], first):
            stored = (each.target.pointer for each in walk.statements([later]) if isinstance(each, ir.Store))
            if not {*walk.assigned([later]), *stored}.isdisjoint(walk.variables(part, length)):
                break
            if isinstance(later, ir.Each | ir.Reduce) and _is_plain_row(later) and later.axes[0].length == length:
                users |= {position: later} if part in _costly_parts(later) else {}
        if len(users) > 1:
            for position, branch in zip(users, _with_buffer([*users.values()], part, request), strict=True):
                block[position] = branch
            return


def _with_buffer(sweeps: list[ir.Each | ir.Reduce], part: ir.Expr, request: Request) -> list[ir.If]:
    reduction, later = sweeps[0], sweeps[-1]
    of, axis = ir.number_type(part).sized, reduction.axes[0]._replace(counter=ir.Var("k", INT))
    row, fits = own_buffer("row", of, _LONGEST), apply(builder_for(later, request), operator.le, axis.length, _LONGEST)

    def reading(sweep: ir.Each | ir.Reduce) -> ir.Statement:
        counter = ir.Var("k", INT)
        wanted = _at(part, _POINT, counter)

        def changed(value: ir.Expr) -> ir.Expr:
            return ir.Load(row, counter, (), of) if value == wanted else walk.map_children(value, changed)

        body = another_iteration(sweep.body, {sweep.axes[0].counter: counter})
        return replace(
            sweep, axes=(axis._replace(counter=counter),), body=[walk.map_operands(s, changed) for s in body]
        )

    store = ir.Store(reduction.span, ir.Load(row, axis.counter, (), of), _at(part, _POINT, axis.counter))
    branches = [ir.If(sweep.span, fits, [reading(sweep)], [sweep]) for sweep in sweeps]
    branches[0].then.insert(0, ir.Each(reduction.span, (axis,), [store]))
    return branches
