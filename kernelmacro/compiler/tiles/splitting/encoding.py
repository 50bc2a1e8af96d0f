"""Writes steps as marked loops, which the ordinary passes understand, and reads them back afterwards."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import as_expr, less
from kernelmacro.model.types import INT


def encoded(block: ir.Block) -> ir.Block:
    return steps.changed(block, lambda each: _as_loops(each) if isinstance(each, steps.Node) else [each])


def _as_loops(node: steps.Node) -> ir.Block:
    builder, body = Builder(node.span, []), node.body
    for counter, length, capacity in reversed(node.axes or steps.whole_axes([1])):
        if not isinstance(length, ir.Const):
            length = builder.temporary(length)
            builder.assume(less(-1, length))
            builder.assume(less(length, (capacity or 0) + 1))
        loop = ir.For(node.span, counter, ir.Const(0, INT), length, ir.Const(1, INT), body, 1, True, unroll=1)
        body = [loop]
    collides = isinstance(node, steps.Step) and node.collides
    return [*builder.block, replace(loop, stands_for=replace(node, body=[]), collides=collides)]


def decoded(block: ir.Block) -> ir.Block:
    return walk.map_statements(block, lambda each: _as_node(each) if isinstance(each, ir.For) else each)


def _as_node(loop: ir.For) -> ir.Statement:
    node, body = loop.stands_for, ir.Block([loop])
    if not isinstance(node, steps.Node):
        return loop
    axes, audited = list[ir.Axis](), dict[ir.Expr, ir.Expr]()
    for capacity in steps.capacities(node.axes) or [1]:
        *before, inner = body  # only `audit_ranges` puts anything there
        assert isinstance(inner, ir.For)
        audited |= {each.target: audited.get(each.value, each.value) for each in before if isinstance(each, ir.Assign)}
        axes.append(ir.Axis(inner.counter, as_expr(audited.get(inner.stop, inner.stop)), capacity))
        body = [*before, *inner.body]
    if not isinstance(node, steps.Step):
        store = body[-1]
        assert isinstance(store, ir.Store)
        operands = ir.Op("multiply", tuple(steps.loads_in(body)), store.value.type)
        return replace(node, body=[replace(store, value=operands)])
    if node.collides and steps.stores_in(body):  # no atomic could do it, so one thread does
        return replace(loop, stands_for=None)
    node = replace(node, axes=tuple(axes), body=body)
    if not node.fills:
        return node
    if not isinstance(body[-1], ir.Store):  # a check before it always fails
        return steps.Step(node.span, node.axes, body)
    # The range analysis may have turned a counter into a constant.
    place = steps.element(node.target, steps.counters(axes)[: len(steps.dims_of(node.target))])
    return replace(node, body=[*body[:-1], replace(node.last_store, target=place)])
