"""Keeps a costly row on the host, where a reduction and then a store would each compute it, as in a softmax.

Its length is known only at run time, so a row that does not fit the buffer is still computed twice.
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
    parts, length = _costly_parts(reduction) if _is_plain_row(reduction) else [], reduction.axes[0].length
    for last, later in enumerate(block[first + 1 :] if parts else (), first + 1):
        if not (isinstance(later, ir.Each) and _is_plain_row(later) and later.axes[0].length == length):
            continue
        between = block[first : last + 1]
        changed = walk.assigned(between) | {
            s.target.pointer for s in walk.statements(between) if isinstance(s, ir.Store)
        }
        for part in filter(_costly_parts(later).__contains__, parts):
            if changed.isdisjoint(walk.variables(part, length)):
                block[first], block[last] = _with_buffer(reduction, later, part, request)
                return


def _with_buffer(reduction: ir.Reduce, later: ir.Each, part: ir.Expr, request: Request) -> tuple[ir.If, ir.If]:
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
    return (
        ir.If(reduction.span, fits, [ir.Each(reduction.span, (axis,), [store]), reading(reduction)], [reduction]),
        ir.If(later.span, fits, [reading(later)], [later]),
    )
