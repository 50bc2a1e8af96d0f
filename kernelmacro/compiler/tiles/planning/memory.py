"""Lays out a tile's shared memory, and counts its registers."""

from __future__ import annotations

import math

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.instructions import CHUNK, SPANS
from kernelmacro.compiler.tiles.integers import rounded_up
from kernelmacro.compiler.tiles.planning.placement import accesses
from kernelmacro.compiler.tiles.planning.plan import Place, Plan, uses_wgmma
from kernelmacro.compiler.tiles.steps import TileArray

PANEL_ALIGNMENT = 8 * max(SPANS)
_LINE_BYTES = 128
_FOREVER = 0, math.inf


def lay_out(plan: Plan, block: ir.Block) -> None:
    """Arrays that are never needed at the same time share memory."""
    lives = {array: life for array, life in _lifetimes(block).items() if array not in plan.layouts}
    fetched = [array for array, ring in plan.rings.items() if ring.barriers]
    barriers = [*(ring.barriers for ring in plan.fetched_rings), plan.stop]
    lives |= dict.fromkeys([*fetched, *filter(None, barriers)], _FOREVER)
    swizzles, for_wgmma = _swizzles(plan, block), uses_wgmma(block)

    def size(array: TileArray) -> int:
        return array.count * array.itemsize

    # To share the room of a few totals would only cost a barrier.
    lives |= {array: _FOREVER for array in lives if array.dims is None or size(array) <= _LINE_BYTES}
    for array in sorted(lives, key=size, reverse=True):
        alignment = PANEL_ALIGNMENT if array.span and for_wgmma else _LINE_BYTES if size(array) > _LINE_BYTES else CHUNK
        stages, (first, last) = plan.rings[array].stages if array in plan.rings else 1, lives[array]
        span, shift = (array.span, 0) if array.span is not None else swizzles.get(array, (0, 0))
        place = Place(0, rounded_up(size(array), alignment), stages, span, shift)
        taken = (other for each, other in plan.places.items() if lives[each][0] <= last and first <= lives[each][1])
        for other in sorted(taken):
            if other.start < place.end and place.start < other.end:
                place = place._replace(start=rounded_up(other.end, alignment))
        plan.places[array] = place


def _lifetimes(block: ir.Block) -> dict[TileArray, tuple[float, float]]:
    lives: dict[TileArray, tuple[float, float]] = {}
    loops, position = [], 0

    def visit(statements: ir.Block) -> None:
        nonlocal position
        for statement in statements:
            start = position = position + 1
            for node in steps.own_nodes(statement):
                if isinstance(node, TileArray):
                    lives[node] = lives.get(node, (position,))[0], position
            for inner in () if steps.is_leaf(statement) else walk.blocks(statement):
                visit(inner)
            if isinstance(statement, ir.For | ir.While):
                loops.append((start, position))

    visit(block)
    for start, end in loops:
        for array, (first, last) in lives.items():
            if first <= end and start <= last and not (start < first and last <= end):
                lives[array] = min(first, start), max(last, end)
    return lives


def _swizzles(plan: Plan, block: ir.Block) -> dict[TileArray, tuple[int, int]]:
    """For the matrices that are reached only by rows and columns, so that lanes down a column use different banks."""
    shifts: dict[TileArray, int] = {}
    plain: set[ir.Expr] = set()
    for statement in steps.outer_statements(block):
        if isinstance(statement, steps.Step) and statement.layout:
            for array, axes, _ in accesses(plan.values, statement):
                if axes is None or len(axes) != 2:
                    plain.add(array)
                else:
                    shifts[array] = max(shifts.get(array, 0), statement.layout.run(axes[0]).bit_length() - 1)
        elif not isinstance(statement, steps.Node):
            plain.update(steps.own_nodes(statement))
    spans = {array: math.gcd(steps.dims_of(array)[1] * array.itemsize, max(SPANS)) for array in shifts}
    return {
        array: (spans[array], shift) for array, shift in shifts.items() if array not in plain and spans[array] > CHUNK
    }


def most_registers(plan: Plan, block: ir.Block) -> int:
    """About how many a thread needs at once for arrays."""
    words = {array: layout.registers * array.itemsize / 4 for array, layout in plan.layouts.items()}
    most = 0.0

    def visit(statements: ir.Block, live: frozenset[ir.Expr]) -> frozenset[ir.Expr]:
        nonlocal most
        for statement in reversed(statements):
            if isinstance(statement, steps.Node) and statement.body:
                fills = statement.fills if isinstance(statement, steps.Step) else not getattr(statement, "adds", False)
                live = live - {statement.target} if fills else live
                live |= {load.pointer for load in steps.loads_in(statement.body)}
            elif isinstance(statement, ir.For | ir.While):
                live |= visit(statement.body, live | visit(statement.body, live))
            elif walk.blocks(statement):
                live = frozenset().union(*(visit(inner, live) for inner in walk.blocks(statement)))
            most = max(most, sum(words.get(array, 0) for array in live))  # type: ignore[call-overload]
        return live

    visit(block, frozenset())
    return math.ceil(most)
