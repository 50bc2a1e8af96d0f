"""Moves a thread's own loads, such as those of its row `x[i]`, out of a long loop. Such strides prevent vectorising."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.table import typed
from kernelmacro.compiler.vectorise.long_loop import Level, RowValues, Spread
from kernelmacro.model.types import BOOL

_MAY_STOP = (ir.Break, ir.Continue, ir.Leave, ir.Return, ir.Check, ir.Call)


def with_loads_hoisted(kernel: ir.Kernel, body: ir.Block, levels: list[Level]) -> ir.Block:
    """Only what the first iteration is sure to load can move, since no other address is known to be valid."""
    loop = levels[-1].statement
    if not isinstance(loop, ir.For) or not loop.direction or kernel.request.options.may_alias:
        return body
    values, changing = RowValues(kernel, body, levels), walk.assigned([loop])
    values.follow(loop)
    writes = Counter(target for statement in walk.statements(body) for target in walk.targets(statement))
    definitions: dict[ir.Expr, ir.Expr] = {}
    hoisted: dict[ir.Expr, ir.Var] = {}

    def expanded(value: ir.Expr) -> ir.Expr:
        return definitions.get(value, value) if isinstance(value, ir.Var) else walk.map_children(value, expanded)

    def is_fixed(value: ir.Expr) -> bool:
        return not any(
            node in changing if isinstance(node, ir.Var) else isinstance(node, ir.Load) for node in walk.nodes(value)
        )

    for statement in loop.body:
        for load in (load for operand in walk.operands(statement) for load in _sure_loads(operand)):
            is_scattered = values.spread(load.pointer) + values.spread(load.offset) > Spread.CONSECUTIVE
            whole, is_constant = expanded(load), not any(array.writable for array in ir.arrays_of(load.pointer))
            if is_scattered and is_constant and all(map(is_fixed, walk.children(whole))):
                hoisted.setdefault(whole, ir.Var("own", load.type))
        if (
            isinstance(statement, ir.Assign)
            and writes[statement.target] == 1
            and is_fixed(value := expanded(statement.value))
        ):
            definitions[statement.target] = value
        if any(isinstance(inner, _MAY_STOP) for inner in walk.statements([statement])):
            break
    if not hoisted:
        return body

    def replaced(value: ir.Expr) -> ir.Expr:
        found = hoisted.get(expanded(value)) if isinstance(value, ir.Load) else None
        return found or walk.map_children(value, replaced)

    span, runs = loop.span, ir.Op("less" if loop.direction > 0 else "greater", (loop.start, loop.stop), BOOL)
    new: ir.Block = [
        ir.Assign(span, own, ir.Select(runs, load, typed(0, ir.number_type(own)), own.type))
        for load, own in hoisted.items()
    ]
    new.append(replace(loop, body=walk.map_statements(loop.body, lambda each: walk.map_operands(each, replaced))))
    return _with_replacement(body, loop, new)


def _sure_loads(value: ir.Expr) -> list[ir.Load]:
    parts = walk.children(value)[:1] if isinstance(value, ir.Select | ir.Logical) else walk.children(value)
    below = [load for part in parts for load in _sure_loads(part)]
    return [value, *below] if isinstance(value, ir.Load) else below


def _with_replacement(block: ir.Block, old: ir.Statement, new: ir.Block) -> ir.Block:
    return [
        made
        for statement in block
        for made in (
            new if statement is old else [walk.map_blocks(statement, lambda b: _with_replacement(b, old, new))]
        )
    ]
