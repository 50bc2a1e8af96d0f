"""Decides how a block runs a tile's steps: what is fetched ahead, where each array lies, and where threads meet."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.analysis.divisors import Divisors
from kernelmacro.compiler.arrays.inlining import inlined
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.instructions import WARPGROUP_SIZE
from kernelmacro.compiler.tiles.planning import memory, operands, producer
from kernelmacro.compiler.tiles.planning.barriers import with_barriers
from kernelmacro.compiler.tiles.planning.interior import with_interior_forms
from kernelmacro.compiler.tiles.planning.loads import with_loads_first
from kernelmacro.compiler.tiles.planning.order import Order
from kernelmacro.compiler.tiles.planning.pipelines import pipelined
from kernelmacro.compiler.tiles.planning.placement import placed
from kernelmacro.compiler.tiles.planning.plan import Copy, Plan, uses_wgmma
from kernelmacro.compiler.tiles.planning.scalars import with_one_thread_for_effects
from kernelmacro.compiler.tiles.polynomials import Values
from kernelmacro.compiler.tiles.splitting.encoding import decoded
from kernelmacro.model.diagnostics import Span

REGISTERS_OF_A_BLOCK, _MOST_REGISTERS = 1 << 16, 255
_MOST_CONSUMERS = 512  # threads, beside a producer
_RESERVED_BYTES = 1024  # of shared memory, by the system for each block
_SPARE_REGISTERS = 24  # of a thread, for what is not an array


class TooLarge(Exception):
    """`array` is the shape of the largest array of that kind."""

    def __init__(self, span: Span, problem: str, array: tuple[int, ...]) -> None:
        self.span, self.problem, self.array = span, problem, array


def planned(kernel: ir.Kernel) -> Plan:
    """Takes the deepest pipeline that fits, and at last does without all that only saves time."""
    assert kernel.block is not None
    threads, kernel = kernel.block[0], _with_checks_in_sight(kernel)
    block = with_one_thread_for_effects(kernel, decoded(kernel.function.body))
    values = Values(kernel, block, Divisors(kernel))
    block = operands.without_repeats(values, block)
    order, quick = Order(values, block), operands.with_copies(values, threads, operands.out_of_loops(values, block))
    deepest = 1 if not steps.has(quick, Copy) else 4 if uses_wgmma(block) else 3
    # A block of few warps needs a second one beside it, more than it needs a third stage.
    halves = [(stages, 2) for stages in range(deepest, 1, -1) if threads <= WARPGROUP_SIZE]
    for stages, blocks in (*halves, *((stages, 1) for stages in range(deepest, 0, -1))):
        plan, body = Plan(values, threads), quick
        if uses_wgmma(block) and threads <= _MOST_CONSUMERS:
            body = producer.with_fetches(plan, body, stages, repeats=order.has_equal_tiles)
        body = _with_places(plan, with_loads_first(plan, pipelined(plan, body, min(stages, 3))))
        is_small = blocks == 1 or blocks * (plan.shared_bytes + _RESERVED_BYTES) <= kernel.request.target.shared_bytes
        if is_small and _excess(plan, body, _SPARE_REGISTERS) is None:
            break
    else:
        plan = Plan(values, threads)
        body = _with_places(plan, operands.with_copies(values, threads, block))
        if (excess := _excess(plan, body, 0)) is not None:
            raise excess
    plan.is_persistent = bool(plan.fetched_rings) and order.has_equal_tiles
    body = order.around(with_interior_forms(plan, body), repeats=plan.is_persistent or kernel.request.general)
    plan.producer = producer.producers_part(plan, body) if plan.fetched_rings else None
    plan.block = with_barriers(plan, body)
    return plan


def _with_checks_in_sight(kernel: ir.Kernel) -> ir.Kernel:
    """A failed check must not end its thread alone, so the functions that may fault are inlined."""

    def may_fault(function: ir.Function) -> bool:
        return Effect.FAULTS in effects.of_function(function)

    function = walk.map_functions(kernel.function, lambda each: replace(each, body=inlined(each.body, may_fault)))
    return replace(kernel, function=function)


def _with_places(plan: Plan, block: ir.Block) -> ir.Block:
    block = placed(plan, block)
    memory.lay_out(plan, block)
    return block


def _excess(plan: Plan, block: ir.Block, spare: int) -> TooLarge | None:
    target = plan.kernel.request.target
    room = target.shared_bytes - memory.PANEL_ALIGNMENT * uses_wgmma(block)
    registers = min(
        _MOST_REGISTERS, REGISTERS_OF_A_BLOCK // (plan.threads + 128 * bool(plan.fetched_rings) * (plan.threads > 256))
    )
    may_spill = plan.kernel.request.options.derived is not None  # its tile was chosen for a smaller kernel
    if not may_spill and (needed := memory.most_registers(plan, block)) > registers - spare:
        problem = f"{needed:,} registers in each of {plan.threads} threads, past the limit of {registers}"
        arrays = list(plan.layouts)
    elif plan.shared_bytes > room:
        where = f" on sm_{target.arch}" if target.arch else ""
        problem = f"{plan.shared_bytes:,} bytes of shared memory, past the limit of {room:,}{where}"
        arrays = list(plan.places)
    else:
        return None
    largest = max(arrays, key=lambda array: array.count * array.itemsize)
    users = (each for each in walk.statements(block) if largest in walk.nodes(*walk.operands(each)))
    return TooLarge(next(users).span, f"this tile needs {problem}", steps.dims_of(largest) or (largest.count,))
