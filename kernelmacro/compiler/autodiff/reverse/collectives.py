"""The adjoints of barriers and collectives. Each moves values between the same threads, the other way."""

from __future__ import annotations

import math

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.steps import Call
from kernelmacro.compiler.autodiff.reverse.adjoints import Adjoints
from kernelmacro.compiler.autodiff.terms import Term, Writer, apply, plain, position, thread_in_block, where
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.model.types import BOOL, I32, INT, U32

_OPPOSITES = {"shfl_up": "shfl_down", "shfl_down": "shfl_up", "shfl_xor": "shfl_xor"}


def back_through_call(back: Adjoints, step: Call) -> None:
    writer, call = back.writer, step.call
    assert isinstance(call, ir.Intrinsic)
    if not any(each in back.activity for each in call.results):
        name = "sync_threads" if call.results else call.name
        writer.intrinsic(name, [] if call.results else [back.current(each) for each in call.arguments])
        return
    adjoint, others = (
        writer.let(back.take(call.results[0]).settled),
        [back.current(each) for each in call.arguments[1:]],
    )
    if call.name.endswith("_sum"):
        found = writer.call(call.name, adjoint, *others)
    elif call.name == "warp_scan":
        found = _sum_of_later_lanes(writer, adjoint, others[0], bool(call.constants[0]))
    elif call.name == "block_scan":
        found = _sum_of_later_threads(writer, adjoint, back.places.kernel.block, bool(call.constants[0]))
    else:
        is_uniform = back.places.depends(call.arguments[1]).isdisjoint(back.places.threads - back.places.blocks)
        found = _unshuffled(writer, call.name, adjoint, others[0], others[1], is_uniform)
    back.accumulate(call.arguments[0], back.doubtful(found))


def _sum_of_later_lanes(writer: Writer, value: Term, mask: ir.Expr, is_exclusive: bool) -> Term:
    """The whole less a running sum would be quicker, but would lose the digits of the last lanes."""
    lane, live = position("lane_id"), writer.call("lanes_present", mask)
    later = apply("bitwise_and", live, apply("left_shift", plain(-2, U32), lane.to(U32)))
    partner = writer.let(apply("ffs", later).to(INT) - 1)
    if is_exclusive:
        value = writer.let(where(partner >= 0, writer.call("shfl", value, partner, mask), 0))
    for _ in range(int(math.log2(WARP_SIZE))):
        value = writer.let(value + where(partner >= 0, writer.call("shfl", value, partner, mask), 0))
        partner = writer.call("shfl", partner.to(I32), partner, mask).to(INT)
    return value


def _sum_of_later_threads(writer: Writer, value: Term, block: tuple[int, int, int] | None, is_exclusive: bool) -> Term:
    thread, count = thread_in_block()
    count = Term(plain(math.prod(block))) if block else count
    buffer = ir.Buffer(
        "mirror", ir.Pointer(value.type, writable=True), "shared", math.prod(block or [0]), shape=(count.expr,)
    )
    own, opposite = (ir.Load(buffer, at.expr, (), value.type) for at in (thread, count - 1 - thread))
    writer.set(opposite, value)
    writer.intrinsic("sync_threads", [])
    writer.set(own, writer.call("block_scan", writer.cell("mirrored", own), flag=is_exclusive))
    writer.intrinsic("sync_threads", [])
    return Term(writer.cell("later", opposite))


def _unshuffled(writer: Writer, name: str, value: Term, distance: ir.Expr, mask: ir.Expr, is_uniform: bool) -> Term:
    """The sum of the values of the lanes that read from this one. A lane whose source is missing reads from itself."""
    lane = writer.let(position("lane_id").to(I32))
    source = writer.call(name, lane, distance, mask)
    if is_uniform and name in _OPPOSITES:
        has_reader = writer.call(_OPPOSITES[name], lane, distance, mask) != lane
        return where(has_reader, writer.call(_OPPOSITES[name], value, distance, mask), 0) + where(
            source == lane, value, 0
        )
    if is_uniform:
        is_there = writer.call("warp_any", source != lane, mask, gives=BOOL)
        return where(is_there, where(source == lane, writer.call("warp_sum", value, mask), 0), value)
    total = writer.cell("total", plain(0, value.type))
    with writer.looping(0, WARP_SIZE) as other:
        reader, its_source, its_value = (writer.call("shfl", each, other, mask) for each in (lane, source, value))
        writer.set(total, Term(total) + where((reader == other.to(I32)) & (its_source == lane), its_value, 0))
    return Term(total)
