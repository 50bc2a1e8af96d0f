"""Gives each step a layout, and keeps in registers each array whose steps agree on one.

Products fix their layouts, neighbours inherit them, and what is left is coalesced. A step that needs other threads'
elements reads a copy in shared memory. An array that is written in any other way lives there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.tiles import layouts, steps
from kernelmacro.compiler.tiles.integers import power_below
from kernelmacro.compiler.tiles.layouts import Layout
from kernelmacro.compiler.tiles.planning.plan import Plan, products_in
from kernelmacro.compiler.tiles.polynomials import Contiguous, Values, in_memory
from kernelmacro.compiler.tiles.steps import Step, TileArray
from kernelmacro.model.targets import WARP_SIZE

_LINE_BYTES = 128
_SHORTEST_LINE = 8  # elements along an axis, below which the order of accesses hardly matters


class Access(NamedTuple):
    array: TileArray
    axes: tuple[int, ...] | None  # as from `Values.axes_of`
    is_write: bool


def accesses(values: Values, step: Step) -> list[Access]:
    inner, writes = values.within(step.body), steps.stores_in(step.body)
    places = [(place, True) for place in writes] + [(place, False) for place in steps.loads_in(step.body)]
    return [
        Access(place.pointer, inner.axes_of(place, step.axes), is_write)
        for place, is_write in places
        if isinstance(place.pointer, TileArray)
    ]


def has_effects(step: Step) -> bool:
    """Whether it does more than write the tile's arrays, so that only one thread may run each point."""
    return any(
        _is_lasting(each.target.pointer) if isinstance(each, ir.Store) else not effects.is_harmless(each)
        for each in walk.statements(step.body)
    )


def _is_lasting(pointer: ir.Expr) -> bool:
    return not steps.is_array(pointer) and type(pointer) is not ir.Buffer


def placed(plan: Plan, block: ir.Block) -> ir.Block:
    """Fills in `plan.layouts`."""
    shared = _shared_arrays(plan.values, block)
    while True:
        block = _with_own_sums(block, shared)
        found = _Propagation(plan, block, shared)
        if not (more := found.misfits()):
            break
        shared |= more
    plan.layouts = found.arrays
    block = steps.changed(block, lambda each: _with_layout(plan, each, found.steps))
    block = _Mirrors(plan).block(block, {})
    plan.exchanges.update(_exchanges(plan, block))
    return block


def _exchanges(plan: Plan, block: ir.Block) -> Iterator[int]:
    """The lines that write to shared memory, but for operands that come straight from the arguments."""
    computed = {product.target for product in products_in(block)}
    for step in (each for each in steps.outer_statements(block) if isinstance(each, Step)):
        used = accesses(plan.values, step)
        written = [each.array for each in used if each.is_write]
        is_computed = any(each.array in computed for each in used)
        if any(array not in plan.layouts and (array.span is None or is_computed) for array in written):
            yield step.span.line
        if not (step.fills and in_memory(step.body) == [step.last_store.value]):
            computed.update(array for array in written if array.span is None)


def _shared_arrays(values: Values, block: ir.Block) -> set[TileArray]:
    shared = {array for array in steps.arrays_in(block) if array.dims is None or array.span is not None}
    for statement in steps.outer_statements(block):
        if isinstance(statement, steps.Alone):
            shared |= {
                place.pointer for place in steps.stores_in(statement.body) if isinstance(place.pointer, TileArray)
            }
        elif isinstance(statement, Step) and not isinstance(statement, steps.Reduction):
            is_once = has_effects(statement)
            written = (each for each in accesses(values, statement) if each.is_write)
            shared |= {
                array for array, axes, _ in written if is_once or axes is None or len(axes) < len(statement.axes)
            }
    return shared


def _with_own_sums(block: ir.Block, shared: set[TileArray]) -> ir.Block:
    """A product needs its sums in registers, in its own layout."""
    claimed: dict[TileArray, Layout] = {}

    def change(product: ir.Statement) -> ir.Block:
        if not isinstance(product, steps.Multiply):
            return [product]
        target, store = product.target, product.last_store
        if target not in shared and claimed.setdefault(target, product.layout) == product.layout:
            return [product]
        own = steps.new_array(target.name, steps.element_type(target), steps.dims_of(target))
        moved = replace(product, body=[replace(store, target=steps.element(own))], waits=True)
        first = [steps.copying(product.span, own, target)] if product.adds else []
        return [*first, moved, steps.copying(product.span, target, own)]

    return steps.changed(block, change)


class _Propagation:
    def __init__(self, plan: Plan, block: ir.Block, shared: set[TileArray]) -> None:
        self._plan, self._shared = plan, shared
        statements = list(steps.outer_statements(block))
        self.arrays = {each.target: each.layout for each in statements if isinstance(each, steps.Multiply)}
        self.steps: dict[Step, Layout] = {}
        waiting = sorted((each for each in statements if isinstance(each, Step)), key=_points, reverse=True)
        self._accesses = {step: accesses(plan.values, step) for step in waiting}
        self._contiguous = {
            step: plan.values.within(step.body).contiguous(step.axes, step.body, in_memory(step.body))
            for step in waiting
        }
        self._results = {step.target for step in waiting if isinstance(step, steps.Reduction)}
        for step in waiting:
            if step.layout:
                self._give(step, step.layout)
        while waiting := [step for step in waiting if step not in self.steps]:
            options = ((step, self._inherited(step, writes)) for writes in (True, False) for step in waiting)
            inherited = next(((step, layout) for step, layout in options if layout), None)
            self._give(*inherited or self._fresh(waiting))

    def _give(self, step: Step, layout: Layout) -> None:
        self.steps[step] = layout
        for array, axes, is_write in self._accesses[step]:
            if axes is not None and array not in self._shared and (is_write or array not in self._results):
                self.arrays.setdefault(array, layout.selected(axes))

    def _inherited(self, step: Step, from_writes: bool) -> Layout | None:
        for array, axes, is_write in self._accesses[step]:
            if is_write == from_writes and array in self.arrays and axes is not None and len(axes) == len(step.axes):
                layout = self.arrays[array].selected(axes.index(axis) for axis in range(len(axes)))
                covers = all(layout.extent(axis) >= most for axis, most in enumerate(steps.capacities(step.axes)))
                if covers and self._is_coalesced(step, layout):
                    return layout
        return None

    def _is_coalesced(self, step: Step, layout: Layout) -> bool:
        found = self._contiguous[step]
        if found is None or found.is_broadcast or layout.is_from_product or layout.axis_of_lanes in (None, found.axis):
            return True
        return steps.capacities(step.axes)[found.axis] < _SHORTEST_LINE

    def _fresh(self, waiting: list[Step]) -> tuple[Step, Layout]:
        largest = [step for step in waiting if _points(step) == _points(waiting[0])]
        step = max(
            largest, key=lambda each: (not found.is_broadcast, found.run) if (found := self._contiguous[each]) else ()
        )
        sizes, threads = steps.capacities(step.axes), self._plan.threads
        axis, itemsize, run, _ = self._contiguous[step] or Contiguous(len(sizes) - 1, 4, 4)
        run = min(run, power_below(_points(step) // threads), power_below(sizes[axis])) if sizes else 1
        return step, layouts.coalesced(sizes, threads, axis, run, min(_LINE_BYTES // (run * itemsize), WARP_SIZE))

    def misfits(self) -> set[TileArray]:
        """The arrays that cannot be in registers after all."""
        found = set()
        for step, layout in self.steps.items():
            written = [each for each in self._accesses[step] if each.is_write and each.array not in self._shared]
            writes_shared = any(each.is_write and each.array in self._shared for each in self._accesses[step])
            found |= {
                array
                for array, axes, _ in written
                if writes_shared or self.arrays[array] != layout.selected(axes or ())
            }
        return found


def _points(step: Step) -> int:
    return math.prod(steps.capacities(step.axes))


def _with_layout(plan: Plan, step: ir.Statement, found: dict[Step, Layout]) -> ir.Block:
    """A reduction whose terms lie in several warps gets a second step, which combines the results of those."""
    if not isinstance(step, Step):
        return [step]
    layout = found[step]
    if isinstance(step, steps.Reduction):
        _, between = layouts.within_and_between_warps(d for digits in layout.axes[step.kept :] for d in digits)
        if between:
            result, count = step.target, math.prod(digit.size for digit in between)
            parts = steps.new_array("parts", steps.element_type(result), (*steps.dims_of(result), count))
            plan.layouts[parts] = Layout((*layout.axes[: step.kept], between))
            axes = steps.whole_axes(steps.dims_of(result))
            builder = Builder(step.span, [], strict_math=True)
            terms = (steps.element(parts, [*steps.counters(axes), warp]) for warp in range(count))
            total = reduce(partial(steps.combined, builder, step.operation), terms)  # type: ignore[arg-type]
            second = steps.filling(step.span, result, axes, total)
            store = replace(step.last_store, target=steps.element(parts))
            return [
                replace(step, layout=layout, body=[*step.body[:-1], store]),
                replace(second, body=[*builder.block, *second.body], layout=plan.layouts[result]),
            ]
    return [replace(step, layout=layout)]


class _Mirrors:
    """Copies an array to shared memory before it is read there, and outside the loops that do not change it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def _foreign(self, statement: ir.Statement) -> list[ir.Load]:
        """Of the statement itself, or of its body if it is a leaf."""
        if isinstance(statement, steps.Node) and not isinstance(statement, Step):
            return []
        held = self._plan.layouts
        nodes = walk.nodes_in([statement]) if steps.is_leaf(statement) else walk.nodes(*walk.operands(statement))
        loads = [n for n in nodes if isinstance(n, ir.Load) and isinstance(n.pointer, TileArray) and n.pointer in held]
        if not isinstance(statement, Step) or not loads:
            return [load for load in loads if steps.dims_of(load.pointer)]
        values, layout = self._plan.values.within(statement.body), statement.layout
        assert layout is not None
        found = ((load, values.axes_of(load, statement.axes)) for load in loads)
        return [load for load, axes in found if axes is None or held[load.pointer] != layout.selected(axes)]  # type: ignore[index]

    def block(self, block: ir.Block, mirrors: dict[ir.Expr, TileArray]) -> ir.Block:
        out: ir.Block = []
        for statement in block:
            written = {place.pointer for place in steps.stores_in([statement])}
            wanted = foreign = self._foreign(statement)
            if isinstance(statement, ir.For | ir.While):
                inner = (load for each in steps.outer_statements(statement.body) for load in self._foreign(each))
                wanted = [*foreign, *(load for load in inner if load.pointer not in written)]
            for array in dict.fromkeys(load.pointer for load in wanted if load.pointer not in mirrors):
                assert isinstance(array, TileArray)
                mirrors[array] = steps.new_array(
                    f"{array.name}_shared", steps.element_type(array), steps.dims_of(array)
                )
                out.append(
                    replace(steps.copying(statement.span, mirrors[array], array), layout=self._plan.layouts[array])
                )
            statement = _with_mirrors(statement, foreign, mirrors.__getitem__) if foreign else statement
            mirrors = {array: mirror for array, mirror in mirrors.items() if array not in written}
            out.append(steps.with_blocks(statement, lambda inner: self.block(inner, dict(mirrors))))  # noqa: B023
        return out


def _with_mirrors(
    statement: ir.Statement, loads: list[ir.Load], mirror: Callable[[ir.Expr], TileArray]
) -> ir.Statement:
    def change(node: ir.Expr) -> ir.Expr:
        is_foreign = isinstance(node, ir.Load) and node in loads
        node = walk.map_children(node, change)
        return replace(node, pointer=mirror(node.pointer)) if is_foreign and isinstance(node, ir.Load) else node

    if steps.is_leaf(statement):
        return walk.map_statements([statement], lambda each: walk.map_operands(each, change))[0]
    return walk.map_operands(statement, change)
