"""What statements and functions may do besides computing. Plain loads are expressions, and do not count."""

from __future__ import annotations

from collections.abc import Mapping

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect

_OF_EXTERN = Effect.EXTERN | Effect.READS | Effect.WRITES | Effect.FENCE | Effect.MEETS
_HARMLESS = Effect.READS | Effect.FAULTS | Effect.VOLATILE
_OF_KIND = {ir.Store: Effect.WRITES, ir.Print: Effect.PRINTS, ir.Check: Effect.FAULTS}


def of_function(root: ir.Function) -> Effect:
    return of_each_function(root)[root]


def of_each_function(root: ir.Function) -> dict[ir.Function, Effect]:
    """The effects of the function and of each that it reaches, callees first."""
    found: dict[ir.Function, Effect] = {}
    for function in walk.functions(root):
        found[function] = of_block(function.body, found)
    return found


def of_block(block: ir.Block, of_callees: Mapping[ir.Function, Effect]) -> Effect:
    found = Effect.NONE
    for statement in walk.statements(block):
        if isinstance(statement, ir.Intrinsic):
            found |= statement.spec.effects
        elif isinstance(statement, ir.Call):
            found |= of_callees[statement.function] if isinstance(statement.function, ir.Function) else _OF_EXTERN
        elif type(statement) in _OF_KIND and not _changes_variable(statement):
            found |= _OF_KIND[type(statement)]
    return found


def may_change_memory(statement: ir.Statement) -> bool:
    """Whether a load may give another value after the statement, leaving its blocks aside. Any call is taken to."""
    if isinstance(statement, ir.Intrinsic):
        return bool(statement.spec.effects)
    return isinstance(statement, ir.Store | ir.Call) and not _changes_variable(statement)


def is_harmless(statement: ir.Statement) -> bool:
    """Whether it may run any number of times, as it changes nothing that outlasts it. It may fault."""
    if isinstance(statement, ir.Call) and isinstance(statement.function, ir.Function):
        # With no writable array among its arguments, a function can write only to the arrays that it makes.
        own_writes = Effect.NONE if any(map(ir.is_writable, statement.arguments)) else Effect.WRITES
        return of_function(statement.function) in _HARMLESS | own_writes
    return not may_change_memory(statement) and not isinstance(statement, ir.Print)


def _changes_variable(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Store) and isinstance(statement.target.pointer.type, ir.ArrayValue)
