"""Conditional evaluation: `and`, `or`, chained comparisons and `x if c else y`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower.calling import comparisons, operators
from kernelmacro.compiler.lower.data.elements import operands_of, value_of
from kernelmacro.compiler.lower.flow import alias_joins, joins
from kernelmacro.compiler.lower.flow.forms import filled, is_fixed, is_hole
from kernelmacro.compiler.lower.state.flow import Edge, Env
from kernelmacro.compiler.lower.state.frame import Frame, NeverReturns, lowers
from kernelmacro.compiler.lower.values.kinds import Unreadable, Value
from kernelmacro.compiler.lower.values.numbers import as_number, is_number
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL

_LONGEST_CHAIN = 16


@dataclass
class Condition:
    """`test` may hold an After, so it must at once become the root of a statement.

    `:=` in a short circuit assigns a name only for one outcome; `if_true` and `if_false` hold those names.
    """

    test: ir.Expr
    if_true: Env = field(default_factory=dict)
    if_false: Env = field(default_factory=dict)

    def negated(self) -> Condition:
        return Condition(ir.negation(self.test), self.if_false, self.if_true)

    def enter(self, frame: Frame, outcome: bool) -> None:
        for name, value in (self.if_true if outcome else self.if_false).items():
            if isinstance(frame.flow.env.get(name), Unreadable):
                frame.flow.bind(name, value)


def settled(frame: Frame, value: Value) -> Value:
    """The value as an expression that holds no After."""
    return frame.temporary(value) if is_number(value) and walk.afters(value) else value


def as_tuple(node: ast.expr) -> ast.expr:
    """A list that is consumed where it is written can be treated as a tuple."""
    return ast.copy_location(ast.Tuple(node.elts, ast.Load()), node) if isinstance(node, ast.List) else node


def with_tuples(node: ast.expr) -> ast.expr:
    """What NumPy would make an array of, with a tuple for each list in it."""
    made: ast.expr
    match node:
        case ast.List(items) | ast.Tuple(items):
            made = ast.Tuple(list(map(with_tuples, items)), ast.Load())
        case ast.ListComp(item, clauses):
            generator = ast.copy_location(ast.GeneratorExp(with_tuples(item), clauses), node)
            made = ast.Tuple([ast.copy_location(ast.Starred(generator, ast.Load()), node)], ast.Load())
        case ast.BinOp(ast.List() as items_node, ast.Mult() as how, count):
            made = ast.BinOp(with_tuples(items_node), how, count)
        case _:
            return node
    return ast.copy_location(made, node)


def after(statements: ir.Block, value: ir.Expr) -> ir.Expr:
    return ir.After(statements, value, value.type) if statements else value


def choose(frame: Frame, condition: Condition, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    """One of two values, of which only one is evaluated. A number may still hold an After."""
    if isinstance(condition.test, ir.Const):
        return if_true() if condition.test.value else if_false()
    mark = frame.flow.mark()
    blocks: tuple[ir.Block, ir.Block] = [], []
    arms: list[tuple[Edge, Value]] = []
    for outcome, block, arm in zip((True, False), blocks, (if_true, if_false), strict=True):
        with frame.on_path(block):
            condition.enter(frame, outcome)
            try:
                value = arm()
            except NeverReturns:
                continue
            value = settled(frame, value) if frame.flow.mark() > mark else value  # the join may add statements
            arms.append((frame.edge(), value))
    if not arms:
        frame.emit(ir.If(frame.span, condition.test, *blocks))
        raise NeverReturns
    try:
        values = [value for _, value in arms]
        form = alias_joins.widest_with_identities(frame, values, lambda leaf: len(arms) == 1 or is_fixed(frame, leaf))
    except NotUsable as mistake:
        raise NotUsable(f"this is {mistake.message}", mistake.remedy) from None
    alias_joins.join(frame, [edge for edge, _ in arms], frame.flow.bound_since(mark), lambda _: True)
    if is_number(form) and is_hole(form):
        chosen: list[ir.Expr] = []
        for edge, value in arms:
            joins.on_edge(frame, edge, form, value, chosen.extend)
        return _selection(condition.test, *map(after, blocks, chosen)) if len(chosen) == 2 else form
    result, targets = filled(form)
    for edge, value in arms:
        joins.move_on_edge(frame, edge, form, value, targets)
    frame.emit(ir.If(frame.span, condition.test, *blocks))
    return result


def _selection(test: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
    if if_true.type is BOOL and if_false == ir.FALSE:
        return test if if_true == ir.TRUE else ir.Logical("and", test, if_true)
    if if_true.type is BOOL and if_true == ir.TRUE:
        return ir.Logical("or", test, if_false)
    return ir.Select(test, if_true, if_false, if_true.type)


def both(frame: Frame, first: Condition, second: Callable[[], Condition], negate: bool = False) -> Condition:
    """`first and second`, or with `negate`, `first or second`."""
    assigned = dict(first.if_false if negate else first.if_true)

    def evaluate_second() -> Value:
        mark = frame.flow.mark()
        condition = second()
        assigned.update({name: frame.flow.env[name] for name in frame.flow.bound_since(mark) if name in frame.flow.env})
        assigned.update(condition.if_false if negate else condition.if_true)
        return condition.test

    if negate:
        return Condition(as_number(choose(frame, first, lambda: ir.TRUE, evaluate_second)), if_false=assigned)
    return Condition(as_number(choose(frame, first, evaluate_second, lambda: ir.FALSE)), if_true=assigned)


def condition_of(frame: Frame, node: ast.expr) -> Condition:
    with frame.at(node):
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return condition_of(frame, node.operand).negated()
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            return _chain(frame, node)
        if not isinstance(node, ast.BoolOp):
            return Condition(operators.truth(frame, value_of(frame, node)))
        condition = condition_of(frame, node.values[0])
        for count, operand in enumerate(node.values[1:], 1):
            condition = both(frame, condition, partial(condition_of, frame, operand), isinstance(node.op, ast.Or))
            _keep_shallow(frame, condition, count)
        return condition


def _keep_shallow(frame: Frame, condition: Condition, terms: int) -> None:
    if terms % _LONGEST_CHAIN == 0 and not isinstance(condition.test, ir.Const):
        condition.test = frame.temporary(condition.test)


def _chain(frame: Frame, node: ast.Compare) -> Condition:
    left = value_of(frame, node.left)

    def link(how: ast.cmpop, operand: ast.expr) -> Condition:
        nonlocal left
        previous, right = frame.in_order([lambda: left, lambda: value_of(frame, operand)])
        left = right = frame.reusable(right) if is_number(right) else frame.saved(right)
        return Condition(operators.truth(frame, comparisons.compare(frame, how, previous, right)))

    condition = link(node.ops[0], node.comparators[0])
    for count, pair in enumerate(zip(node.ops[1:], node.comparators[1:], strict=True), 1):
        condition = both(frame, condition, partial(link, *pair))
        _keep_shallow(frame, condition, count)
    return condition


@lowers(ast.Compare)
def _compare(frame: Frame, node: ast.Compare) -> Value:
    if len(node.ops) > 1:
        return settled(frame, _chain(frame, node).test)
    other = as_tuple(node.comparators[0]) if isinstance(node.ops[0], ast.In | ast.NotIn) else node.comparators[0]
    left, right = operands_of(frame, [node.left, other])
    return comparisons.compare(frame, node.ops[0], left, right)


@lowers(ast.BoolOp)
def _short_circuit(frame: Frame, node: ast.BoolOp) -> Value:
    result, is_and = value_of(frame, node.values[0]), isinstance(node.op, ast.And)
    for operand in node.values[1:]:
        is_bool = is_number(result) and result.type is BOOL
        left = result if is_bool else frame.saved(result)
        kept = (lambda: ir.Const(not is_and, BOOL)) if is_bool else (lambda left=left: left)
        other = partial(value_of, frame, operand)
        arms = (other, kept) if is_and else (kept, other)
        result = settled(frame, choose(frame, Condition(operators.truth(frame, left)), *arms))
        result = frame.bounded(result) if is_number(result) else result
    return result


@lowers(ast.IfExp)
def _conditional(frame: Frame, node: ast.IfExp) -> Value:
    arms = partial(value_of, frame, node.body), partial(value_of, frame, node.orelse)
    result = settled(frame, choose(frame, condition_of(frame, node.test), *arms))
    return frame.bounded(result) if is_number(result) else result
