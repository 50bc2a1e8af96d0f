"""The simple statements: expressions, `return`, `assert` and `raise`."""

from __future__ import annotations

import ast
import builtins

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data.coercion import coerce, instantiate
from kernelmacro.compiler.lower.data.elements import value_of
from kernelmacro.compiler.lower.flow import cells
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved, lowers
from kernelmacro.compiler.lower.syntax import text
from kernelmacro.compiler.lower.syntax.assignments import value_or_unknown
from kernelmacro.compiler.lower.syntax.conditions import condition_of, settled
from kernelmacro.compiler.lower.values.kinds import NONE, Static, Unknown, Value
from kernelmacro.compiler.lower.values.numbers import as_number, refuse_unfinished
from kernelmacro.frontend.items import NotUsable

_ERRORS = (
    *(ValueError, IndexError, ZeroDivisionError, OverflowError, AssertionError, ArithmeticError, FloatingPointError),
    *(RuntimeError, NotImplementedError, TypeError, KeyError, LookupError, Exception),
    np.linalg.LinAlgError,
)


@lowers(ast.Pass)
def _pass(frame: Frame, node: ast.Pass) -> None:
    pass


@lowers(ast.Expr)
def _expression(frame: Frame, node: ast.Expr) -> None:
    refuse_unfinished(value_of(frame, node.value))


@lowers(ast.Return)
def _return(frame: Frame, node: ast.Return) -> None:
    try:
        value = NONE if node.value is None else _returned(frame, node.value)
    except Unresolved as stopped:
        value = stopped.unknown
    frame.add_return(value)


def _returned(frame: Frame, node: ast.expr) -> Value:
    value = value_or_unknown(frame, node)
    with frame.at(node):
        if isinstance(value, Unknown) or (isinstance(value, Static) and value.value in (None, NotImplemented)):
            return value
        if frame.item is frame.unit.kernel:
            raise NotUsable("a kernel cannot return a value", "write the result to a `MutArray` parameter")
        value = cells.sealed(frame, value)
        if frame.item.returns is None:
            return value
        wanted = instantiate(frame.item.returns, frame.generics)
        return coerce(frame, value, wanted, f"the result of `{frame.item.name}`", frame.generics)


@lowers(ast.Assert)
def _assert(frame: Frame, node: ast.Assert) -> None:
    if frame.checked:
        _check_assertion(frame, node)
        return
    with frame.on_path([]):  # its mistakes count, although it does not run
        _check_assertion(frame, node)


def _check_assertion(frame: Frame, node: ast.Assert) -> None:
    condition = condition_of(frame, node.test)
    if condition.test == ir.TRUE:
        return
    failing: ir.Block = []
    with frame.on_path(failing):
        message = text.fault_message(frame, node.msg)
    if node.msg is None:
        message.add_text(f"`{ast.unparse(node.test)}` is false")
    test = ir.FALSE if failing else as_number(settled(frame, condition.test))
    check = ir.Check(frame.span, test, "assert", "AssertionError", message.template, tuple(message.values))
    frame.emit(ir.If(frame.span, condition.test, [], [*failing, check]) if failing else check)
    condition.enter(frame, True)
    if condition.test == ir.FALSE:
        frame.flow.end_path()


@lowers(ast.Raise)
def _raise(frame: Frame, node: ast.Raise) -> None:
    try:
        frame.emit(_fault(frame, node))
    finally:  # the path ends even if the statement holds a mistake
        frame.flow.end_path()


def _fault(frame: Frame, node: ast.Raise) -> ir.Check:
    if node.exc is None or node.cause is not None:
        raise NotUsable("a kernel cannot re-raise or chain errors", 'write `raise ValueError("text")`')
    call = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc, [], [])
    name = call.func.id if isinstance(call.func, ast.Name) else ""
    is_foreign = name and not frame.is_local(name) and name not in (*vars(builtins), "LinAlgError")
    error = NONE if is_foreign else value_of(frame, call.func)
    if not isinstance(error, Static) or not any(error.value is known for known in _ERRORS):
        raise NotUsable("a kernel raises only Python's common built-in errors", 'write `raise ValueError("text")`')
    if len(call.args) > 1 or call.keywords:
        raise NotUsable("an error takes one message", "put the values in an f-string")
    message = text.fault_message(frame, call.args[0] if call.args else None)
    return ir.Check(frame.span, ir.FALSE, "raise", error.value.__name__, message.template, tuple(message.values))
