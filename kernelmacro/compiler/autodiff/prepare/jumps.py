"""Replaces jumps by branches and flags. What is left is a last statement `if until: break` in a loop."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.table import any_of
from kernelmacro.model.types import BOOL

_Flags = dict[object, ir.Var]  # for each kind of jump or label within reach, whether the thread is on its way there
_Taken = dict[ir.Var, None]
_JUMPS = (ir.Break, ir.Continue, ir.Leave, ir.Return)


def without_jumps(body: ir.Block) -> ir.Block:
    return _with_targets(body, {}, ir.Return)[0]


def _with_targets(block: ir.Block, flags: _Flags, *targets: object) -> tuple[ir.Block, _Taken, _Flags]:
    """For a block at whose end these jumps arrive. It also gives the jumps that go further, and the new flags."""
    own: _Flags = {target: ir.Var("has_left", BOOL) for target in targets}
    statements, taken = _block(block, flags | own)
    own = {target: flag for target, flag in own.items() if flag in taken}
    opening = [ir.Assign(block[0].span, flag, ir.FALSE) for flag in own.values()]
    return [*opening, *statements], {flag: None for flag in taken if flag not in own.values()}, own


def _always_jumps(block: ir.Block) -> bool:
    last = block[-1] if block else None
    return all(map(_always_jumps, walk.blocks(last))) if isinstance(last, ir.If) else isinstance(last, _JUMPS)


def _any(flags: _Taken) -> ir.Expr:
    never: ir.Expr = ir.FALSE
    return reduce(any_of, flags, never)


def _block(block: ir.Block, flags: _Flags) -> tuple[ir.Block, _Taken]:
    out: ir.Block = []
    for position, statement in enumerate(block, 1):
        if isinstance(statement, _JUMPS):
            flag = flags[statement.label if isinstance(statement, ir.Leave) else type(statement)]
            return [*out, ir.Assign(statement.span, flag, ir.TRUE)], {flag: None}
        if isinstance(statement, ir.If) and any(map(_always_jumps, walk.blocks(statement))):
            rest = block[position:]
            whole = walk.map_blocks(statement, lambda arm, rest=rest: arm if _always_jumps(arm) else [*arm, *rest])  # type: ignore[misc]
            statements, taken = _statement(whole, flags)
            return [*out, *statements], taken
        statements, taken = _statement(statement, flags)
        out += statements
        if taken:
            rest, later = _block(block[position:], flags)
            return [*out, *([ir.If(statement.span, ir.negation(_any(taken)), rest, [])] if rest else ())], taken | later
    return out, {}


def _statement(statement: ir.Statement, flags: _Flags) -> tuple[ir.Block, _Taken]:
    if isinstance(statement, ir.Labelled):
        return _with_targets(statement.body, flags, statement.label)[:2]
    if not isinstance(statement, ir.For | ir.While):
        inner = [_block(block, flags) for block in walk.blocks(statement)]
        blocks = iter(inner)
        return [walk.map_blocks(statement, lambda _: next(blocks)[0])], {
            flag: None for _, some in inner for flag in some
        }
    span, (body, taken, own) = statement.span, _with_targets(statement.body, flags, ir.Break, ir.Continue)
    until = _any(taken | ({own[ir.Break]: None} if ir.Break in own else {}))
    if isinstance(statement, ir.While):
        until = any_of(until, ir.negation(statement.condition))
    body += [] if until == ir.FALSE else [ir.If(span, until, [ir.Break(span)], [])]
    if isinstance(statement, ir.For):
        return [replace(statement, body=body)], taken
    return [ir.If(span, statement.condition, [ir.While(span, ir.TRUE, body)], [])], taken
