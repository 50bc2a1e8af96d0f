"""Which loops may be waiting for another thread, and so must notice when that one has faulted."""

from __future__ import annotations

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.emit.program import Program
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect


def needs_watch(loop: ir.While | ir.For, program: Program) -> bool:
    if program.target.on_gpu and not program.can_fault:
        return False  # on the host the watch also lets the other threads run
    inside = effects.of_block(loop.body, program.effects)
    if isinstance(loop, ir.For):
        return Effect.ATOMIC_LOAD in inside and _has_jumps(loop)  # it polls, with a bound
    ends_together = program.kernel.tiling is not None
    waits = inside & Effect.ATOMIC or (inside & Effect.COMMUNICATES and program.can_fault and not ends_together)
    return bool(waits) and not _ends_by_itself(loop)


def _has_jumps(loop: ir.While | ir.For) -> bool:
    return any(isinstance(inner, ir.Break | ir.Continue | ir.Leave | ir.Return) for inner in walk.statements(loop.body))


def _ends_by_itself(loop: ir.While) -> bool:
    """Whether the number of iterations follows from values that were known before the first, as with `stride //= 2`."""
    if _has_jumps(loop):
        return False
    inner = list(walk.statements(loop.body))
    deciding, seen = walk.nodes(loop.condition), set[ir.Var]()
    for node in deciding:
        if isinstance(node, ir.Load):
            return False
        if isinstance(node, ir.Var) and node not in seen:
            seen.add(node)
            for statement in (statement for statement in inner if node in walk.targets(statement)):
                if not isinstance(statement, ir.Assign) or statement not in loop.body:
                    return False
                deciding += walk.nodes(statement.value)
    return bool(seen)
