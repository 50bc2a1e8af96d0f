"""Puts the bodies of functions in the place of their calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import rewritten, substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.frontend.limits import MAX_STATEMENTS
from kernelmacro.model.diagnostics import CompileError, Diagnostic


def inlined(block: ir.Block, wanted: Callable[[ir.Function], bool]) -> ir.Block:
    """The calls within those bodies stay, so take the functions that are called first."""
    added = 0

    def change(call: ir.Statement) -> ir.Block:
        nonlocal added
        if not (isinstance(call, ir.Call) and isinstance(call.function, ir.Function) and wanted(call.function)):
            return [call]
        added += sum(1 for _ in walk.statements(call.function.body))
        if added > MAX_STATEMENTS:
            message = (
                f"this kernel is past the limit of {MAX_STATEMENTS:,} statements, since functions on arrays are inlined"
            )
            raise CompileError([Diagnostic(call.span, message, "call them in a loop, or split the kernel")])
        return _body_of(call, call.function)

    return rewritten(block, change)


def _body_of(call: ir.Call, callee: ir.Function) -> ir.Block:
    own = {each: replace(each) for each in (*callee.parameters, *walk.assigned(callee.body))}
    body, label = substituted(callee.body, own), ir.Label("returned")
    passed = [
        ir.Assign(call.span, own[name], value) for name, value in zip(callee.parameters, call.arguments, strict=True)
    ]
    last = body[-1] if body else None
    is_left = any(isinstance(each, ir.Return) and each is not last for each in walk.statements(body))
    # Unrolling gives each iteration its own temporaries, so a loop must return its results in other variables.
    loops: ir.Block = [each for each in walk.statements(body) if isinstance(each, ir.For)]
    returns_in_loop = any(isinstance(each, ir.Return) for each in walk.statements(loops))
    held = [replace(each, temporary=False) for each in call.results] if returns_in_loop else call.results

    def returned(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.Return):
            return [statement]
        results = [ir.Assign(statement.span, *pair) for pair in zip(held, statement.values, strict=True)]
        return [*results, *([] if statement is last else [ir.Leave(statement.span, label)])]

    body = rewritten(body, returned)
    given = [ir.Assign(call.span, *pair) for pair in zip(call.results, held, strict=True) if returns_in_loop]
    return [*passed, *([ir.Labelled(call.span, label, body)] if is_left else body), *given]
