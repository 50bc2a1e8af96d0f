"""Makes ordinary IR of what a generator wrote: it prunes it, gives it its buffers, and spells out its sums."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import rewritten, substituted
from kernelmacro.compiler.autodiff.fusing import fused
from kernelmacro.compiler.autodiff.program.steps import number_at, number_paths
from kernelmacro.compiler.autodiff.pruning import pruned
from kernelmacro.compiler.autodiff.storage import ADD, ALONE, ATOMIC, Storage, size_of
from kernelmacro.compiler.autodiff.terms import ASSUMPTION, Term, Writer, blank, is_inexact, refusal, thread_in_block
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.members import member_address
from kernelmacro.compiler.passes.temporaries import with_temporaries_merged
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.layout import layout
from kernelmacro.model.types import BOOL, ScalarType

_MOST_LOCAL = 500 * 1024  # bytes; a GPU's thread can have 512 KB


def finished(block: ir.Block, storage: Storage, span: Span, *, keeps_barriers: bool, traces: bool) -> ir.Block:
    own = {each: each.as_buffer() for each in storage.companions.values() if each.like}
    values: dict[ir.Var, ir.Expr] = {each.pointer: buffer for each, buffer in own.items()}
    values |= {each.layer_size: size_of(each.like).to(storage.address).expr for each in own if each.like}
    results = [each.pointer for each in storage.companions.values() if each.part.gives]
    block = pruned(substituted(block, values), results, keeps_barriers=keeps_barriers)
    block = _with_true_temporaries(rewritten(fused(block), lambda each: _spelled_out(each, storage)))
    block = with_temporaries_merged(block, _floats_in_sweeps(block))
    buffers = buffers_in(block)
    if (size := sum(x.count * layout(x.type.element).itemsize for x in buffers if x.space == "local")) > _MOST_LOCAL:
        message = f"the derivative needs {size:,} bytes of a thread's local memory, past the limit of {_MOST_LOCAL:,}"
        raise refusal(span, message, "use a scratch `MutArray` in place of the largest `km.local` array")
    zeroed = {*storage.zeroed, *(buffer for each, buffer in own.items() if each.part.source == "zeros")}
    of_points = {*storage.of_points, *(buffer for each, buffer in own.items() if each.of in storage.of_points)}
    for buffer in (each for each in buffers if each in of_points):
        block = _in_each_point(block, buffer, storage, is_zeroed=buffer in zeroed)
    writer = Writer(span, storage.address)
    for buffer in (each for each in buffers if each not in of_points):
        if traces and buffer.space == "shared":
            writer.intrinsic("declare_shared", [buffer, *buffer.shape], constants=[buffer.name])
        if buffer in zeroed:
            _fill_with_zeros(writer, buffer)
    if any(buffer.space == "shared" for buffer in zeroed.intersection(buffers)):  # type: ignore[union-attr]
        writer.intrinsic("sync_threads", [])
    return [*writer.block, *block]


def _floats_in_sweeps(block: ir.Block) -> set[ir.Var]:
    """The passes for arrays look for the shapes that lowering gives, in which a point is one expression."""
    sweeps: ir.Block = [each for each in walk.statements(block) if isinstance(each, ir.Sweep)]
    return {each for each in walk.assigned(sweeps) if is_inexact(each.type) or each.type is BOOL}


def buffers_in(block: ir.Block) -> list[ir.Buffer]:
    return list(dict.fromkeys(node for node in walk.nodes_in(block) if isinstance(node, ir.Buffer)))


def _in_each_point(block: ir.Block, buffer: ir.Buffer, storage: Storage, *, is_zeroed: bool) -> ir.Block:
    """A tile has only one of each buffer, so this becomes an array value."""

    def own(body: ir.Block) -> ir.Block:
        if buffer not in buffers_in(body):
            return body
        if not isinstance(number := buffer.type.element, ScalarType):
            message = (
                f"there is no derivative, as each element of this array expression makes the array `{buffer.name}`"
            )
            raise refusal(body[0].span, message, "let that array hold plain numbers")
        writer = Writer(body[0].span, storage.address)
        array = writer.cell(buffer.name, blank(ir.ArrayValue(number, shape=(buffer.count,))))
        if is_zeroed:
            with writer.looping(0, buffer.count) as at:
                writer.set(ir.Load(array, at.expr, (), number), 0)

        def moved(value: ir.Expr) -> ir.Expr:
            return array if value is buffer else walk.map_children(value, moved)

        return [*writer.block, *walk.map_statements(body, lambda each: walk.map_operands(each, moved))]

    def further(inner: ir.Block) -> ir.Block:
        return _in_each_point(inner, buffer, storage, is_zeroed=is_zeroed)

    return [walk.map_blocks(each, own if isinstance(each, ir.Sweep) else further) for each in block]


def _fill_with_zeros(writer: Writer, buffer: ir.Buffer) -> None:
    first, step = thread_in_block() if buffer.space == "shared" else (0, 1)
    with writer.looping(first, size_of(buffer), step) as at:
        for path in number_paths(buffer.type.element):
            writer.set(ir.Load(buffer, at.expr, path, number_at(buffer.type.element, path)), 0)


def _spelled_out(statement: ir.Statement, storage: Storage) -> ir.Block:
    writer = Writer(statement.span, storage.address)
    match statement:
        case ir.Check(_, condition, kind) if kind == ASSUMPTION:
            writer.assume(condition)
        case ir.Intrinsic(_, _, name, (ir.Load() as place, value), (company,)) if name == ADD:
            if company == ATOMIC:
                address = ir.Op("element_address", (place.pointer, place.offset), place.pointer.type)
                writer.call(
                    "atomic_add", member_address(address, place.path), Term(value).to(place.type), gives=place.type
                )
            else:
                # The pass `atomic_updates` decides about an update that is one statement, and leaves any other plain.
                is_private = not isinstance(place.pointer.type, ir.ArrayValue) and company == ALONE
                old = writer.cell("sum", place) if is_private else place
                writer.set(place, (Term(old).to(ir.number_type(value)) + value).to(place.type))
        case _:
            return [statement]
    return writer.block


def _with_true_temporaries(block: ir.Block) -> ir.Block:
    """Other passes take a temporary to be assigned once."""
    writes = Counter(target for each in walk.statements(block) for target in walk.targets(each))
    return substituted(
        block, {x: replace(x, temporary=False) for x, count in writes.items() if x.temporary and count > 1}
    )
