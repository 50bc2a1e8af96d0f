"""From a kernel's syntax to typed IR, for one set of bindings.

Imports run one way: builtins -> syntax -> calling -> arrays -> data -> flow -> storage -> lints -> state -> values.
"""

from __future__ import annotations

from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.builtins import (  # noqa: F401  (each registers its lowerings)
    array_creation,
    array_reductions,
    array_views,
    atomics,
    collectives,
    derivatives,
    for_library,
    memory,
    python,
)
from kernelmacro.compiler.lower.calling import prelude
from kernelmacro.compiler.lower.kernel import KernelLowering
from kernelmacro.compiler.lower.state.unit import Unit
from kernelmacro.compiler.lower.syntax import calls, loops, statements  # noqa: F401  (each registers its lowerings)
from kernelmacro.frontend.items import KernelItem
from kernelmacro.model.diagnostics import CompileError, Diagnostic
from kernelmacro.model.instance import Request


class Lowered(NamedTuple):
    kernel: ir.Kernel | None  # None if there are errors
    errors: list[Diagnostic]
    lints: list[tuple[str, Diagnostic]]  # each with its level


def lower(item: KernelItem, request: Request, *, is_trial: bool = False) -> Lowered:
    """Code that depends on a missing binding is skipped, so a generic kernel can be checked before it has any."""
    unit = Unit(item, request, prelude.SCOPE)
    try:
        kernel = KernelLowering(unit).lower(is_trial)
        errors = unit.diagnostics.errors
    except CompileError as past_a_limit:
        return Lowered(None, list(past_a_limit.diagnostics), [])
    lints = [(level, lint) for level, lint in unit.diagnostics.lints if lint.lint not in unit.evidence.allowed]
    return Lowered(None if errors else kernel, errors, lints)
