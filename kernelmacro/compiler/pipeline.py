"""One compilation: lowering, the passes in order, and then the C++."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from kernelmacro import frontend
from kernelmacro.compiler import ir, ranges
from kernelmacro.compiler.arrays import expand_arrays
from kernelmacro.compiler.emit import emit
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.flow_verifier import verify_flow
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.ir.printer import show
from kernelmacro.compiler.ir.verifier import InvalidIR, Stage, verify
from kernelmacro.compiler.lower import Lowered, lower
from kernelmacro.compiler.overflow import check_overflow
from kernelmacro.compiler.overwriting import overwritten_arrays
from kernelmacro.compiler.passes.ambient import pass_ambient_variables
from kernelmacro.compiler.passes.atomic_updates import make_updates_atomic
from kernelmacro.compiler.passes.checks_left import report_checks_left
from kernelmacro.compiler.passes.convergence import mark_converged
from kernelmacro.compiler.passes.dead_code import remove_dead_code
from kernelmacro.compiler.passes.flatten import flatten
from kernelmacro.compiler.passes.long_loops import guard_long_loops
from kernelmacro.compiler.passes.pointers import resolve_pointers
from kernelmacro.compiler.passes.products import unfuse_differences
from kernelmacro.compiler.passes.shared_memory import lay_out_shared_memory
from kernelmacro.compiler.passes.temporaries import merge_temporaries
from kernelmacro.compiler.passes.wide_accesses import widen_accesses
from kernelmacro.compiler.vectorise import split_interior
from kernelmacro.frontend.items import KernelItem
from kernelmacro.frontend.limits import SMALLER_TILE
from kernelmacro.model.derivatives import Derivation, derived_signature, primal_options
from kernelmacro.model.diagnostics import LINT_DEFAULTS, CompileError, Diagnostic
from kernelmacro.model.instance import Instance, Lint, Request
from kernelmacro.model.signature import Signature
from kernelmacro.model.targets import CPU
from kernelmacro.model.variants import FIRST

# The tests turn this on. Otherwise only the types of the last IR are verified, to save time.
VERIFY_EVERY_PASS = False


class Pass(NamedTuple):
    name: str
    run: Callable[[ir.Kernel], ir.Kernel]
    stage: Stage  # whose rules its result keeps
    tidies: bool = False  # it also runs on the functions that `vectorise` makes


def _vectorise(kernel: ir.Kernel) -> ir.Kernel:
    return split_interior(kernel, signature_of(kernel.request), tidy)


def _tile_steps(kernel: ir.Kernel) -> ir.Kernel:
    if kernel.request.options.tile is None or not kernel.request.target.on_gpu:
        return kernel
    from kernelmacro.compiler.tiles.splitting import split_into_steps

    return split_into_steps(kernel)


def _tile_threads(kernel: ir.Kernel) -> ir.Kernel:
    if kernel.request.options.tile is None or not kernel.request.target.on_gpu or kernel.errors:
        return kernel
    from kernelmacro.compiler.tiles.fitting import fitted

    return fitted(kernel, _before_threads)


def _before_threads(request: Request) -> ir.Kernel:
    return _compiled(request, "checks_left")[0]


PASSES = (
    Pass("lower", lambda kernel: kernel, Stage.ARRAYS),  # so that the first IR has a name too
    Pass("tile_steps", _tile_steps, Stage.ARRAYS),
    Pass("arrays", expand_arrays, Stage.LOWERED),
    Pass("ranges", check_overflow, Stage.CLAIMED),
    Pass("narrow", ranges.use_claims, Stage.NARROWED),
    Pass("flatten", flatten, Stage.FLAT, tidies=True),
    Pass("ambient", pass_ambient_variables, Stage.CLOSED, tidies=True),
    Pass("dead_code", remove_dead_code, Stage.CLOSED, tidies=True),
    Pass("products", unfuse_differences, Stage.CLOSED, tidies=True),
    Pass("temporaries", merge_temporaries, Stage.CLOSED, tidies=True),
    Pass("pointers", resolve_pointers, Stage.RESOLVED),
    Pass("convergence", mark_converged, Stage.RESOLVED),
    Pass("atomic_updates", make_updates_atomic, Stage.RESOLVED),
    Pass("checks_left", report_checks_left, Stage.RESOLVED),
    Pass("tile_threads", _tile_threads, Stage.RESOLVED),
    Pass("wide_accesses", widen_accesses, Stage.RESOLVED),
    Pass("shared_memory", lay_out_shared_memory, Stage.RESOLVED),
    Pass("vectorise", _vectorise, Stage.RESOLVED),
    Pass("long_loops", guard_long_loops, Stage.RESOLVED),
)


def specialise(request: Request) -> Instance:
    """Raises CompileError for the kernel's mistakes, and for its lints at `deny`."""
    with frontend.deep_recursion():
        try:
            kernel, warnings = _compiled(request, PASSES[-1].name)
        except CompileError as error:
            if not request.target.on_gpu or all(each.remedy != SMALLER_TILE for each in error.diagnostics):
                raise
            from kernelmacro.compiler.tiles.fitting import with_a_size

            raise with_a_size(error, request, _before_threads) from None
        instance = emit(kernel, signature_of(request))
        overwritten = () if request.options.derived else overwritten_arrays(_item(request), request)
    levels = kernel.function.lint_levels.items()
    changed = tuple((lint, level) for lint, level in levels if level != LINT_DEFAULTS[lint])
    return instance._replace(warnings=warnings, lint_levels=changed, overwritten=overwritten)


def ir_text(request: Request, after: str | None = None) -> str:
    """The IR after the pass of that name, for people to read. By default, that from which the C++ is written."""
    with frontend.deep_recursion():
        return show(_compiled(request, after or PASSES[-1].name)[0])


def plan_derivative(request: Request) -> Derivation:
    """The request's Derivation, with the arrays that its kernel takes. Raises CompileError if there is none."""
    from kernelmacro.compiler.autodiff import planned

    with frontend.deep_recursion():
        return planned(_item(request), request, partial(_atomic_lines, request))


def uses_float_atomics(request: Request) -> bool:
    with frontend.deep_recursion():
        atomics = _atomics(request)
    return any(ir.number_type(call.arguments[-1]).kind in "fc" and call.name != "atomic_exch" for call in atomics)


def _atomics(request: Request) -> list[ir.Intrinsic]:
    kernel = _compiled(request._replace(variant=FIRST, target=CPU), "atomic_updates")[0]
    calls = (each for each in walk.every_statement(kernel.function) if isinstance(each, ir.Intrinsic))
    return [call for call in calls if Effect.READS | Effect.WRITES in call.spec.effects and not call.constants]


def _atomic_lines(request: Request) -> set[tuple[str, int]]:
    """Where the kernel that a derived one comes from has atomics."""
    primal = request._replace(options=primal_options(request.options))
    return {(call.span.source.path, call.span.line) for call in _atomics(primal)}


def tidy(kernel: ir.Kernel) -> ir.Kernel:
    for each in PASSES:
        kernel = each.run(kernel) if each.tidies else kernel
    return kernel


def _item(request: Request) -> KernelItem:
    item = frontend.find_item(request.kernel)
    assert isinstance(item, KernelItem)
    return item


def signature_of(request: Request) -> Signature:
    signature, derivation = _item(request).signature, request.options.derived
    return derived_signature(signature, request.bindings, derivation.parts) if derivation else signature


def _lowered(request: Request) -> Lowered:
    if request.options.derived is None:
        return lower(_item(request), request)
    from kernelmacro.compiler.autodiff import derived_kernel

    return Lowered(derived_kernel(_item(request), request, partial(_atomic_lines, request)), [], [])


def _compiled(request: Request, last: str) -> tuple[ir.Kernel, tuple[Lint, ...]]:
    kernel, errors, lints = _lowered(request)
    if kernel is not None:
        for each in PASSES:
            kernel = each.run(kernel)
            if VERIFY_EVERY_PASS or each.name == last:
                _verify(kernel, each)
            if each.name == last:
                break
        errors += kernel.errors
        if request.variant == FIRST:  # the others may prove less, and only a launch asks for them
            lints += kernel.lints
    once_a_line: dict[tuple[bool, str, int, str], Diagnostic] = {}
    for level, lint in lints:
        once_a_line.setdefault((level == "warn", lint.span.source.path, lint.span.line, lint.lint), lint)
    errors += (lint for (is_warning, *_), lint in once_a_line.items() if not is_warning)
    if errors:
        raise CompileError(errors)
    assert kernel is not None
    return kernel, tuple(once_a_line[key].as_warning() for key in sorted(once_a_line))


def _verify(kernel: ir.Kernel, after: Pass) -> None:
    try:
        verify(kernel, after.stage)
        if VERIFY_EVERY_PASS:
            verify_flow(kernel, after.stage)
    except InvalidIR as error:
        raise InvalidIR(f"after `{after.name}`, {error}") from None
