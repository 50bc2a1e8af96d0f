"""Decides whether `exp` and the others of native/cpu/elementary.h are inlined. A loop with a call is not vectorised."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.operations.functions import IN_LANES
from kernelmacro.model.targets import CPU

# Counted after inlining, over every copy of the body. More would cost too much time to compile.
_MOST_USES, _MOST_STATEMENTS = 24, 1000


def _uses(root: ir.Function) -> dict[ir.Function, int]:
    """How often each function, with those that it calls, uses an elementary one. Empty if they should stay calls."""
    uses: dict[ir.Function, int] = {}
    sizes: dict[ir.Function, int] = {}
    for function in walk.functions(root):
        callees, nodes = walk.callees(function.body), walk.nodes_in(function.body)
        uses[function] = sum(isinstance(node, ir.Op) and node.name.removeprefix("fast_") in IN_LANES for node in nodes)
        uses[function] += sum(uses[callee] for callee in callees)
        sizes[function] = sum(1 for _ in walk.statements(function.body)) + sum(sizes[callee] for callee in callees)
    return uses if 0 < uses[root] <= _MOST_USES and sizes[root] <= _MOST_STATEMENTS else {}


def inlines_elementary(kernel: ir.Kernel) -> bool:
    may_vectorise = kernel.request.target == CPU and Effect.MEETS not in effects.of_function(kernel.function)
    return may_vectorise and bool(_uses(kernel.function))


def inline_their_callers(kernel: ir.Kernel) -> ir.Kernel:
    """The host's compiler would find these functions too long to inline."""
    if not inlines_elementary(kernel):
        return kernel

    def inlined(function: ir.Function) -> ir.Function:
        return replace(function, inline=True) if function.inline is None and _uses(function) else function

    return replace(kernel, function=walk.map_functions(kernel.function, inlined))
