"""Rewriting and copying statements, including those inside Afters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk


def with_afters(value: ir.Expr, change: Callable[[ir.Block], ir.Block]) -> ir.Expr:
    if not walk.afters(value):
        return value
    value = walk.map_children(value, lambda child: with_afters(child, change))
    return ir.After(change(value.statements), value.value, value.type) if isinstance(value, ir.After) else value


def rewritten(block: ir.Block, change: Callable[[ir.Statement], Iterable[ir.Statement]]) -> ir.Block:
    """Puts any number of statements in the place of each, after doing so for those inside it."""

    def inner(statements: ir.Block) -> ir.Block:
        return rewritten(statements, change)

    out: ir.Block = []
    for statement in block:
        if any(map(walk.afters, walk.operands(statement))):
            statement = walk.map_operands(statement, lambda operand: with_afters(operand, inner))
        out += change(walk.map_blocks(statement, inner))
    return out


def map_functions(root: ir.Function, change: Callable[[ir.Function], ir.Function]) -> ir.Function:
    """As `walk.map_functions`, but it also follows the calls inside Afters."""
    changed: dict[ir.Function, ir.Function] = {}

    def relinked(statement: ir.Statement) -> list[ir.Statement]:
        if isinstance(statement, ir.Call) and isinstance(statement.function, ir.Function):
            return [replace(statement, function=changed[statement.function])]
        return [statement]

    for function in walk.functions(root):
        changed[function] = change(replace(function, body=rewritten(function.body, relinked)))
    return changed[root]


def substituted(block: ir.Block, values: Mapping[ir.Var, ir.Expr]) -> ir.Block:
    """A copy with new labels, and those values for the variables. One that is assigned must get a variable."""
    labels = {each.label: ir.Label(each.label.name) for each in walk.statements(block) if isinstance(each, ir.Labelled)}

    def expression(value: ir.Expr) -> ir.Expr:
        return values.get(value, value) if isinstance(value, ir.Var) else walk.map_children(value, expression)

    def variable(old: ir.Var) -> ir.Var:
        new = values.get(old, old)
        assert isinstance(new, ir.Var)
        return new

    def copied(statement: ir.Statement) -> list[ir.Statement]:
        statement = walk.map_operands(statement, expression)
        if isinstance(statement, ir.Sweep):
            statement = replace(statement, axes=tuple(a._replace(counter=variable(a.counter)) for a in statement.axes))
        match statement:
            case ir.Assign() | ir.Reduce() | ir.Product():
                return [replace(statement, target=variable(statement.target))]
            case ir.For():
                return [replace(statement, counter=variable(statement.counter))]
            case ir.Call() | ir.Intrinsic():
                return [replace(statement, results=tuple(map(variable, statement.results)))]
            case ir.Labelled() | ir.Leave():
                return [replace(statement, label=labels.get(statement.label, statement.label))]
        return [replace(statement)]

    return rewritten(block, copied)


def another_iteration(body: ir.Block, counters: Mapping[ir.Var, ir.Expr]) -> ir.Block:
    """A copy of a loop's body, with temporaries of its own. A length stays, as it may be read after the loop."""
    own = {
        target: replace(target)
        for statement in walk.statements(body)
        for target in walk.targets(statement)
        if isinstance(statement, ir.For | ir.Sweep) or (target.temporary and target.capacity is None)
        if not isinstance(target.type, ir.ArrayValue)
    }
    return substituted(body, {**own, **counters})
