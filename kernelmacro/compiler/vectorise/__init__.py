"""A second copy of a kernel's body, shaped for the host compiler to vectorise. Only the `cpu` target has one.

A loop over threads is not vectorised while it holds a guard, a clamp or a bounds check. So `guesses` names inequalities
that hold for most threads, the range analysis simplifies a copy of the body under them, and the loops in
native/cpu/drivers.h run that copy wherever they find all of them to hold. A wrong guess costs only speed. Nor is it
vectorised while it holds a long loop, which `lockstep` turns inside out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

from kernelmacro.compiler import ir, ranges
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.vectorise.elementary import inline_their_callers
from kernelmacro.compiler.vectorise.guesses import guess_bounds
from kernelmacro.compiler.vectorise.lockstep import in_lockstep
from kernelmacro.compiler.vectorise.polynomial import Polynomial
from kernelmacro.model.signature import Signature
from kernelmacro.model.targets import CPU
from kernelmacro.model.types import BOOL, I32

__all__ = ["SplitKernel", "split_interior"]

_MOST_STATEMENTS = 400  # a longer body gains little from it, and would take twice as long to compile


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class SplitKernel(ir.Kernel):
    """Its function takes a phase after the indices, and then the parameters of `Lockstep`, if it is in lockstep.

    Phase 0 runs any thread. Where each bound is at least 0, the others run `interior`, whole or in lockstep.
    """

    interior: ir.Function
    bounds: tuple[Polynomial, ...]
    phases: int


def split_interior(kernel: ir.Kernel, signature: Signature, tidy: Callable[[ir.Kernel], ir.Kernel]) -> ir.Kernel:
    return inline_their_callers(_split(kernel, signature, tidy))


def _split(kernel: ir.Kernel, signature: Signature, tidy: Callable[[ir.Kernel], ir.Kernel]) -> ir.Kernel:
    whole = interior = kernel.function
    if kernel.request.target != CPU or kernel.errors or Effect.MEETS in effects.of_function(whole):
        return kernel
    if kernel.request.options.tile is not None:  # a tile has loops of its own
        return kernel
    if sum(1 for _ in walk.every_statement(whole)) > _MOST_STATEMENTS:
        return kernel
    if bounds := guess_bounds(kernel, signature):
        facts = (*kernel.facts, *(bound.is_natural() for bound in bounds))
        interior = tidy(ranges.optimise(replace(kernel, facts=facts))).function
    lockstep = in_lockstep(kernel, interior)
    if not bounds and not lockstep:
        return kernel
    added, phases = lockstep or ((), (replace(interior, name=f"{whole.name}_interior"),))
    phase = ir.Var("phase", I32)
    body: ir.Block = []
    for number, function in enumerate([replace(whole, name=f"{whole.name}_anywhere"), *phases]):
        is_chosen = ir.Op("equal", (phase, ir.Const(I32.python_type(number), I32)), BOOL)
        body.append(ir.If(whole.span, is_chosen, [ir.Call(whole.span, (), function, function.parameters)], []))
    chooser = replace(whole, parameters=(*whole.parameters, phase, *added), body=body)
    split = tidy(replace(kernel, function=chooser))
    return SplitKernel(
        **{field.name: getattr(split, field.name) for field in fields(split)},
        interior=interior,
        bounds=bounds,
        phases=len(body),
    )
