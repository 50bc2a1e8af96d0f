"""Functions that visit or rebuild the nodes of the IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from kernelmacro.compiler import ir

# Made once, since making a union takes longer than testing it.
_WITH_BODY, _WITH_AFTERS = (ir.While, ir.For, ir.Labelled, ir.Each, ir.Reduce), (ir.Assign, ir.If, ir.While)
_WITH_BLOCKS, _LEAVES = (ir.If, ir.Product, *_WITH_BODY), frozenset([ir.Var, ir.Const, ir.Position, ir.Buffer])
_WITH_RESULTS, _CONDITIONAL = (ir.Call, ir.Intrinsic), (ir.Select, ir.Logical, ir.After)
_SWEEPS = (ir.Each, ir.Reduce, ir.Product)


def children(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    """The expression's operands. The statements of an After are not among them."""
    if isinstance(expr, ir.Op):
        return expr.operands
    if isinstance(expr, ir.Load):
        return expr.pointer, expr.offset
    if isinstance(expr, ir.Select):
        return expr.condition, expr.if_true, expr.if_false
    if isinstance(expr, ir.Logical):
        return expr.left, expr.right
    return (expr.value,) if isinstance(expr, ir.After) else ()


def map_children(expr: ir.Expr, change: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    if type(expr) in _LEAVES:
        return expr
    if isinstance(expr, ir.Op):
        return ir.Op(expr.name, tuple(map(change, expr.operands)), expr.type, expr.exact, overflow=expr.overflow)
    if isinstance(expr, ir.Load):
        return ir.Load(change(expr.pointer), change(expr.offset), expr.path, expr.type)
    if isinstance(expr, ir.Select):
        return ir.Select(change(expr.condition), change(expr.if_true), change(expr.if_false), expr.type)
    if isinstance(expr, ir.Logical):
        return ir.Logical(expr.operator, change(expr.left), change(expr.right))
    return ir.After(expr.statements, change(expr.value), expr.type) if isinstance(expr, ir.After) else expr


def nodes(*roots: ir.Expr) -> list[ir.Expr]:
    """The expressions and all below them."""
    found = list(roots)
    for node in found:
        if type(node) not in _LEAVES:
            found += children(node)
    return found


def operands(statement: ir.Statement) -> tuple[ir.Expr, ...]:
    """The expressions that the statement itself evaluates. Of a Store's target, those are the pointer and offset."""
    match statement:
        case ir.Assign():
            return (statement.value,)
        case ir.Store():
            return statement.target.pointer, statement.target.offset, statement.value
        case ir.Check():
            return statement.condition, *statement.values
        case ir.If() | ir.While() | ir.Assume():
            return (statement.condition,)
        case ir.For():
            return statement.start, statement.stop, statement.step
        case ir.Print() | ir.Return():
            return statement.values
        case ir.Call() | ir.Intrinsic():
            return statement.arguments
        case ir.Each() | ir.Reduce() | ir.Product():
            return tuple(axis.length for axis in statement.axes)
        case ir.Give():
            return (statement.value,)
    return ()


def map_operands(statement: ir.Statement, change: Callable[[ir.Expr], ir.Expr]) -> ir.Statement:
    match statement:
        case ir.Assign():
            return ir.Assign(statement.span, statement.target, change(statement.value))
        case ir.Store(span, target, value):
            place = ir.Load(change(target.pointer), change(target.offset), target.path, target.type)
            return ir.Store(span, place, change(value))
        case ir.Check():
            return replace(
                statement, condition=change(statement.condition), values=tuple(map(change, statement.values))
            )
        case ir.If() | ir.While() | ir.Assume():
            return replace(statement, condition=change(statement.condition))
        case ir.For(start=start, stop=stop, step=step):
            return replace(statement, start=change(start), stop=change(stop), step=change(step))
        case ir.Print() | ir.Return():
            return replace(statement, values=tuple(map(change, statement.values)))
        case ir.Call() | ir.Intrinsic():
            return replace(statement, arguments=tuple(map(change, statement.arguments)))
        case ir.Each() | ir.Reduce() | ir.Product():
            return replace(statement, axes=tuple(axis._replace(length=change(axis.length)) for axis in statement.axes))
        case ir.Give():
            return ir.Give(statement.span, change(statement.value))
    return statement


def blocks(statement: ir.Statement) -> tuple[ir.Block, ...]:
    """The statement's own blocks, without those of its Afters."""
    if isinstance(statement, ir.If):
        return statement.then, statement.otherwise
    if isinstance(statement, ir.Product):
        return statement.left, statement.right
    return (statement.body,) if isinstance(statement, _WITH_BODY) else ()


def map_blocks(statement: ir.Statement, change: Callable[[ir.Block], ir.Block]) -> ir.Statement:
    if isinstance(statement, ir.If):
        return ir.If(statement.span, statement.condition, change(statement.then), change(statement.otherwise))
    if isinstance(statement, _WITH_BODY):
        return replace(statement, body=change(statement.body))
    if isinstance(statement, ir.Product):
        return replace(statement, left=change(statement.left), right=change(statement.right))
    return statement


def map_statements(block: ir.Block, change: Callable[[ir.Statement], ir.Statement]) -> ir.Block:
    """Changes every statement outside Afters, each after those inside it."""
    return [change(map_blocks(statement, lambda inner: map_statements(inner, change))) for statement in block]


def afters(expr: ir.Expr) -> list[ir.After]:
    """The Afters in an expression, but not those within their statements."""
    if not (expr.name in ("logical_not", "convert") if isinstance(expr, ir.Op) else isinstance(expr, _CONDITIONAL)):
        return []
    below = [after for child in children(expr) for after in afters(child)]
    return [expr, *below] if isinstance(expr, ir.After) else below


def statements(block: ir.Block) -> Iterator[ir.Statement]:
    """Every statement, at any depth and within Afters, each before those inside it. Calls are not entered."""
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, _WITH_BLOCKS):
            for inner in reversed(blocks(statement)):
                pending += reversed(inner)
        if isinstance(statement, _WITH_AFTERS):
            for after in reversed(afters(statement.value if isinstance(statement, ir.Assign) else statement.condition)):
                pending += reversed(after.statements)


def targets(statement: ir.Statement) -> tuple[ir.Var, ...]:
    """The variables that the statement itself assigns."""
    if isinstance(statement, ir.Assign):
        return (statement.target,)
    if isinstance(statement, ir.For):
        return (statement.counter,)
    if isinstance(statement, _SWEEPS):
        counters = tuple(axis.counter for axis in statement.axes)
        return counters if isinstance(statement, ir.Each) else (statement.target, *counters)
    return statement.results if isinstance(statement, _WITH_RESULTS) else ()


def assigned(block: ir.Block) -> set[ir.Var]:
    return {target for statement in statements(block) for target in targets(statement)}


def write_counts(function: ir.Function) -> Counter[ir.Var]:
    """How many statements assign each variable. Being a parameter counts as one."""
    return Counter([*function.parameters, *(target for each in statements(function.body) for target in targets(each))])


def nodes_in(block: ir.Block) -> list[ir.Expr]:
    """Every expression in the statements, at any depth. Calls are not entered."""
    return nodes(*(operand for statement in statements(block) for operand in operands(statement)))


def variables(*roots: ir.Expr) -> list[ir.Var]:
    """The variables that the expressions read, with repeats."""
    return [node for node in nodes(*roots) if isinstance(node, ir.Var)]


def callees(block: ir.Block) -> list[ir.Function]:
    """The device functions that the statements call, with repeats."""
    called = (statement.function for statement in statements(block) if isinstance(statement, ir.Call))
    return [function for function in called if isinstance(function, ir.Function)]


def functions(root: ir.Function) -> list[ir.Function]:
    """The function and all that it reaches, each once and after those that it calls."""
    found: dict[ir.Function, None] = {}

    def visit(function: ir.Function) -> None:
        for callee in callees(function.body):
            if callee not in found:
                visit(callee)
        found[function] = None

    visit(root)
    return list(found)


def every_statement(root: ir.Function) -> Iterator[ir.Statement]:
    """The statements of the function and of all that it reaches."""
    return (statement for function in functions(root) for statement in statements(function.body))


def every_node(root: ir.Function) -> list[ir.Expr]:
    """The expressions of the function and of all that it reaches."""
    return [node for function in functions(root) for node in nodes_in(function.body)]


def map_functions(root: ir.Function, change: Callable[[ir.Function], ir.Function]) -> ir.Function:
    """Applies a pass to every function, callees first. Calls within Afters are left alone, so flatten those before."""
    changed: dict[ir.Function, ir.Function] = {}

    def relink(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Call) and isinstance(statement.function, ir.Function):
            return replace(statement, function=changed[statement.function])
        return statement

    for function in functions(root):
        changed[function] = change(replace(function, body=map_statements(function.body, relink)))
    return changed[root]


def map_expressions(root: ir.Function, change: Callable[[ir.Expr], ir.Expr]) -> ir.Function:
    """Changes the operands of every statement in the function, and in all that it reaches."""
    changed = partial(map_operands, change=change)
    return map_functions(root, lambda function: replace(function, body=map_statements(function.body, changed)))
