"""Puts a temporary that is read once back into the expression that reads it, so that the C++ reads like the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk

_LARGEST_EXPRESSION = 48
_FURTHEST = 16  # statements between a temporary and its use


def merge_temporaries(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, function=walk.map_functions(kernel.function, _function))


def _function(function: ir.Function) -> ir.Function:
    return replace(function, body=with_temporaries_merged(function.body))


def with_temporaries_merged(block: ir.Block, among: Container[ir.Var] | None = None) -> ir.Block:
    statements = list(walk.statements(block))
    reads = Counter(variable for each in statements for variable in walk.variables(*walk.operands(each)))
    writes = Counter(target for each in statements for target in walk.targets(each))
    single = {variable for variable, count in reads.items() if variable.temporary and count == writes[variable] == 1}
    return _block(block, {variable for variable in single if among is None or variable in among})


def _block(block: ir.Block, single: set[ir.Var]) -> ir.Block:
    out: ir.Block = []
    for statement in block:
        statement = walk.map_blocks(statement, lambda inner: _block(inner, single))
        if not isinstance(statement, ir.While | ir.For):  # which evaluate their operands in every iteration
            statement = _with_definitions(statement, single, out)
        if not _joins_call(statement, single, out):
            out.append(statement)
    return out


def _with_definitions(statement: ir.Statement, single: set[ir.Var], before: ir.Block) -> ir.Statement:
    """Moves the definitions of the statement's temporaries out of `before`, and into it."""
    nodes = walk.nodes(*walk.operands(statement))
    wanted = {node for node in nodes if isinstance(node, ir.Var) and node in single}
    size, definitions = len(nodes), dict[ir.Expr, ir.Expr]()
    assigned: set[ir.Var] = set()
    memory_changed = False
    for position in reversed(range(max(0, len(before) - _FURTHEST), len(before))):
        earlier = before[position]
        if not wanted or walk.blocks(earlier):
            break
        if isinstance(earlier, ir.Assign) and earlier.target in wanted:
            wanted.remove(earlier.target)
            parts = walk.nodes(earlier.value)
            is_stale = any(
                part in assigned if isinstance(part, ir.Var) else memory_changed and isinstance(part, ir.Load)
                for part in parts
            )
            if not is_stale and size + len(parts) <= _LARGEST_EXPRESSION:
                size += len(parts)
                definitions[earlier.target] = earlier.value
                del before[position]
                continue
        assigned.update(walk.targets(earlier))
        memory_changed |= effects.may_change_memory(earlier) or isinstance(earlier, ir.Store)  # to an array value

    def expand(node: ir.Expr) -> ir.Expr:
        return definitions.get(node, node) if isinstance(node, ir.Var) else walk.map_children(node, expand)

    return walk.map_operands(statement, expand) if definitions else statement


def _joins_call(statement: ir.Statement, single: set[ir.Var], before: ir.Block) -> bool:
    """Turns `t = f(); x = t` into `x = f()`."""
    call = before[-1] if before else None
    if not (isinstance(statement, ir.Assign) and isinstance(call, ir.Call | ir.Intrinsic)):
        return False
    target, value = statement.target, statement.value
    if not isinstance(value, ir.Var) or value not in single or value not in call.results:
        return False
    if target in call.results or target.type != value.type:
        return False
    before[-1] = replace(call, results=tuple(target if result is value else result for result in call.results))
    return True
