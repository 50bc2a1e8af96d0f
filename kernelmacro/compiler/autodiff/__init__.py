"""Derives a kernel's backward kernel (`vjp`) and its forward one (`jvp`), as IR for the ordinary passes.

prepare/       inlines all, and removes pointers and jumps
program/       steps that assign each variable once, and what can be known of them
reshaping      rewrites the loops that are hard to go back through
reverse/       reverse mode, on `recording` and `replay`
tangents       forward mode, on `replay`
claims         checks, as it runs, that threads do not store different values to one element
finishing      removes what no derivative depends on, with `pruning`, and joins sweeps, with `fusing`
parameters     gives the body the derived kernel's signature
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import product

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.finishing import finished
from kernelmacro.compiler.autodiff.numbers import Numbers
from kernelmacro.compiler.autodiff.parameters import Draft, arguments_of, bound, parts_of
from kernelmacro.compiler.autodiff.prepare import address_type, layouts_of, prepared
from kernelmacro.compiler.autodiff.program.activity import Activity
from kernelmacro.compiler.autodiff.program.building import built
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.places import Places
from kernelmacro.compiler.autodiff.program.steps import Fresh, Let, Write
from kernelmacro.compiler.autodiff.recording import IsContended
from kernelmacro.compiler.autodiff.reshaping import reshaped
from kernelmacro.compiler.autodiff.reverse import Backward
from kernelmacro.compiler.autodiff.reverse.shadows import Shadows
from kernelmacro.compiler.autodiff.reverse.stencils import gathering
from kernelmacro.compiler.autodiff.storage import Storage
from kernelmacro.compiler.autodiff.tangents import Forward
from kernelmacro.compiler.autodiff.terms import Writer, refusal
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.lower import lower
from kernelmacro.frontend.items import KernelItem
from kernelmacro.model.derivatives import Derivation, primal_options
from kernelmacro.model.diagnostics import CompileError
from kernelmacro.model.instance import Request
from kernelmacro.model.targets import SANITIZE
from kernelmacro.model.types import Formula
from kernelmacro.model.variants import Variant

AtomicLines = Callable[[], Container[tuple[str, int]]]  # the files and lines whose updates the kernel makes atomic


def planned(item: KernelItem, request: Request, atomic_lines: AtomicLines) -> Derivation:
    """The request's Derivation, with its parts."""
    assert request.options.derived is not None
    draft = _draft(item, request, atomic_lines)
    return request.options.derived._replace(over=draft.over, parts=tuple(parts_of(draft).values()))


def derived_kernel(item: KernelItem, request: Request, atomic_lines: AtomicLines) -> ir.Kernel:
    return bound(_draft(item, request, atomic_lines), request)


@dataclass(frozen=True)
class _Source:
    """Planning, both modes and each target start from the same IR, if they are given the very same bindings."""

    item: KernelItem
    request: Request = field(compare=False)
    key: Hashable


@lru_cache(maxsize=4)
def _prepared(source: _Source) -> tuple[ir.Kernel, ir.Block]:
    kernel, errors, _ = lower(source.item, source.request)
    if kernel is None:
        raise CompileError(errors)
    return kernel, prepared(kernel)


def _draft(item: KernelItem, request: Request, atomic_lines: AtomicLines) -> Draft:
    derivation = request.options.derived
    assert derivation is not None
    try:
        return _differentiated(item, request, derivation, cache(atomic_lines))
    except CompileError as error:
        note = f"in the {'backward' if derivation.mode == 'vjp' else 'forward'} derivative of `{item.name}`"
        raise CompileError(each._replace(notes=(*each.notes, note)) for each in error.diagnostics) from None


def _differentiated(item: KernelItem, request: Request, derivation: Derivation, atomic_lines: AtomicLines) -> Draft:
    # With every stride a variable, and one target, all variants come to the same conclusions and need the same arrays.
    options = primal_options(request.options)._replace(derived=Derivation("vjp"))
    plain = Request(request.kernel, dict(request.bindings), options, Variant(request.general, "strided"), SANITIZE)
    primal, first = _prepared(_Source(item, plain, (*plain[2:], *((k, id(v)) for k, v in plain.bindings.items()))))
    layouts, span, address = layouts_of(primal), primal.function.span, address_type(primal)
    arrays = {path: each for (role, path, _), each in arguments_of(primal, item).items() if role == "pointer"}
    numbers = Numbers(item, primal, storage := Storage(address))
    inputs = {
        each: None for path in derivation.inputs for each in ([arrays[path]] if path in arrays else numbers.of(path))
    }
    outputs = {arrays[path] for path in derivation.outputs}

    def is_contended(write: Write) -> bool:
        return (write.span.source.path, write.span.line) in atomic_lines()

    def analysed(block: ir.Block) -> Needs:
        program = built(block, primal.function.parameters, span)
        places = Places(primal, program, layouts)
        made = (each for each in program.steps if isinstance(each, Fresh | Let) and places.is_in_a_point(each))
        storage.of_points = {each.root if isinstance(each, Fresh) else each.target for each in made}
        return Needs(places, Activity(program, inputs, outputs))

    needs = analysed(first)
    _require_order(needs, is_contended)
    writer = Writer(span, address, on_gpu=request.target.on_gpu)
    over: tuple[Formula, ...] = ()
    if derivation.mode == "jvp":
        forward = Forward(writer, needs, storage, inputs, outputs)
        forward.values.update((forward.tangent(x), value) for x, value in numbers.tangents(writer, derivation.inputs))
        forward.body(needs.program.body)
    else:
        if (block := reshaped(needs, Writer(span, address))) is not None:
            needs = analysed(block)
        backward = Backward(writer, needs, storage, is_contended, shadows := Shadows(needs, storage, inputs, outputs))
        backward.through(needs.program.body, lambda: None)
        writer.span = span
        numbers.add_gradients(writer, derivation.inputs, {x: each.settled for x, each in backward.found.items()})
        if over := shadows.stencil.over(needs.places):
            scattering, writer = writer.block, Writer(span, address)
            pointers = {each.root: shadows.pointer(each.root) for each in shadows.stencil.neighbours.values()}
            gathering(writer, scattering, shadows.stencil, needs.places, pointers)
    body = finished(
        writer.block, storage, span, keeps_barriers=needs.activity.communicates, traces=request.target.traces
    )
    unread = () if primal.over else tuple(sorted({0, 1, 2}.difference(needs.places.axes)))
    return Draft(item, primal, layouts, body, storage, numbers.leaves, unread, over and (options.over, over))


def _require_order(needs: Needs, is_contended: IsContended) -> None:
    """Refuses values that depend on the order in which threads come, since the derived kernel's would be another."""
    program, matter = needs.program, {*needs.activity.steps, *needs.of(None).items}
    fences = [call for call in program.calls if Effect.FENCE in call.effects]
    for memory, writes in program.writes.items():
        reads = [each for each in program.reads.get(memory, ()) if each in matter]
        if not (memory.is_common and reads) or needs.places.are_apart([*reads, *writes]):
            continue
        if fences:
            message = f"there is no derivative where threads pass values of `{memory.root.name}` through a fence"
            raise refusal(fences[0].span, message, "use a barrier, or two kernels")
        for write in writes:
            if not write.adds and any(each.span.line == write.span.line for each in reads) and is_contended(write):
                message = f"this update has no derivative, as threads may share an element of `{memory.root.name}`"
                remedy = "only `+=` and `-=` have one there; if no element is shared, store the result in another array"
                raise refusal(write.span, message, remedy)
        for read, write in product(reads, writes):
            if write.adds and needs.places.may_race(read, write) and (write.is_atomic or is_contended(write)):
                message = f"there is no derivative, as other threads may still be adding to `{memory.root.name}`"
                raise refusal(read.span, message, "read the sums after a barrier, or in a later kernel")
