"""Literals, tuples and arithmetic."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial

from kernelmacro.compiler.lower.calling import operators, symbols
from kernelmacro.compiler.lower.data import series
from kernelmacro.compiler.lower.data.constants import lift
from kernelmacro.compiler.lower.data.elements import operand_of, operands_of, value_of
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame, lowers
from kernelmacro.compiler.lower.syntax import conditions, generators
from kernelmacro.compiler.lower.values.kinds import AnyArray, Tuple, Value

_LONGEST_RECURSION = 32


@lowers(ast.Constant)
def _literal(frame: Frame, node: ast.Constant) -> Value:
    return lift(frame, node.value)


def listed(frame: Frame, nodes: Sequence[ast.expr], evaluate: Callable[..., Value] = value_of) -> list[Value]:
    """The values of a tuple's items or a call's arguments, with `*items` spread out."""

    def spread(node: ast.expr) -> Value:
        if isinstance(node, ast.Starred):
            with frame.at(node):
                if isinstance(node.value, ast.GeneratorExp):
                    return generators.consume(frame, tuple, node.value)
                return Tuple(tuple(series.unpacked(frame, value_of(frame, node.value))))
        return Tuple((evaluate(frame, node),))

    groups = frame.in_order([partial(spread, node) for node in nodes])
    return [value for group in groups if isinstance(group, Tuple) for value in group.items]


@lowers(ast.Tuple)
def _tuple(frame: Frame, node: ast.Tuple) -> Value:
    return Tuple(tuple(listed(frame, node.elts)))


@lowers(ast.UnaryOp)
def _unary(frame: Frame, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return conditions.settled(frame, conditions.condition_of(frame, node).test)
    return operators.apply(frame, symbols.SYMBOLS[type(node.op)][0], [operand_of(frame, node.operand)], node=node)


@lowers(ast.BinOp)
def _binary(frame: Frame, node: ast.BinOp) -> Value:
    spine = [node]
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    if len(spine) <= _LONGEST_RECURSION:
        return _combine(frame, node, _operands(frame, [node.left, node.right]))
    # A long generated formula leans left, and is walked without recursion.
    result = value_of(frame, spine[-1].left)
    for term in reversed(spine):
        with frame.at(term):
            operands = frame.in_order([lambda: result, partial(value_of, frame, term.right)])  # noqa: B023
            result = _combine(frame, term, operands)
    return result


def _operands(frame: Frame, nodes: list[ast.expr]) -> list[Value]:
    """A list may stand beside an array."""
    lists = [node for node in nodes if isinstance(node, ast.List | ast.ListComp)]
    values = operands_of(frame, [conditions.with_tuples(node) if node in lists else node for node in nodes])
    if lists and not any(isinstance(value, AnyArray) for value in values):
        value_of(frame, lists[0])  # which refuses it
    return values


def _combine(frame: Frame, node: ast.BinOp, operands: list[Value]) -> Value:
    return operators.apply(frame, symbols.SYMBOLS[type(node.op)][0], operands, node=node)


@lowers(ast.NamedExpr)
def _walrus(frame: Frame, node: ast.NamedExpr) -> Value:
    changes.bind(frame, node.target.id, value_of(frame, node.value))
    return frame.flow.env[node.target.id]
