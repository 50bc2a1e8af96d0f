"""Turns sweeps into steps. One that holds another is split into stages, and a long one is streamed in strips."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.table import cast
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import add, as_expr, least, plain, power_below, sub
from kernelmacro.compiler.tiles.polynomials import Values, in_memory
from kernelmacro.compiler.tiles.splitting import streamed
from kernelmacro.compiler.tiles.splitting.units import MOST_POINTS, POINTS_FOR_A_THREAD
from kernelmacro.compiler.tiles.steps import capacity_of, counters
from kernelmacro.model.types import C64, C128, F32, F64, INT, ScalarType

Axes: TypeAlias = Sequence[ir.Axis]

_SHORTEST_RUN = 32  # elements of a strip, along the axis that is contiguous in memory
_STRIPS_IN_A_SUM = 256  # after which a sum of floats goes on in double precision
_WIDER = {F32: F64, C64: C128}
_ZERO = ir.Const(0, INT)


@contextmanager
def strips(builder: Builder, axes: Axes, sizes: Sequence[int]) -> Iterator[tuple[list[ir.Axis], dict[ir.Var, ir.Expr]]]:
    """Opens a loop for each axis that is cut. Gives the axes of one strip, and what stands for the old counters."""
    kept, indices = list[ir.Axis](), dict[ir.Var, ir.Expr]()
    with ExitStack() as loops:
        for axis, size in zip(axes, sizes, strict=True):
            capacity, start = capacity_of(axis), ir.Var("start", INT)
            if size == capacity and size > 1:
                kept.append(axis._replace(capacity=size))
                continue
            indices[axis.counter] = _ZERO if size == 1 and capacity in (0, 1) else start
            if plain(axis.length) != 1 or size > 1:
                stop = builder.temporary(axis.length)
                builder.emit(loop := ir.For(builder.span, start, _ZERO, stop, ir.Const(size, INT), [], 1, True))
                loops.enter_context(builder.writing(loop.body))
                if size > 1:
                    kept.append(ir.Axis(ir.Var("k", INT), builder.temporary(least(sub(stop, start), size)), size))
                    indices[axis.counter] = as_expr(add(start, kept[-1].counter), INT)
            else:
                indices[axis.counter] = _ZERO
        yield kept, indices


def emit_step(builder: Builder, step: steps.Step) -> None:
    """Gives it variables of its own."""
    (own,) = steps.with_own_variables([step], {})
    builder.emit(own)


class Splitter:
    emit_product: Callable[[Builder, ir.Product], None]

    def __init__(self, values: Values, block: ir.Block, threads: int) -> None:
        self.values, self.threads = values, threads
        self._writes = _write_counts(block)

    def is_parallel(self, sweep: ir.Sweep) -> bool:
        """One that keeps a cursor from point to point is left to a single thread."""
        own = _write_counts([each for block in walk.blocks(sweep) for each in block])
        return all(self._writes[variable] <= count for variable, count in own.items())

    def product_in(self, axes: Axes, opening: ir.Block, sweep: ir.Statement) -> ir.Product | None:
        product = streamed.as_product(axes, opening, sweep)
        return product if product and self.is_parallel(product) else None

    def has_product(self, axes: Axes, body: ir.Block) -> bool:
        return any(self.product_in(axes, body[:position], each) for position, each in enumerate(body))

    def emit(self, builder: Builder, statement: ir.Statement, *, fills: bool = False) -> None:
        if (
            isinstance(statement, steps.Node)
            or not isinstance(statement, ir.Each | ir.Reduce)
            or not self.is_parallel(statement)
            or _is_ragged(statement.axes, set(counters(statement.axes)))
        ):
            builder.emit(statement)
        elif isinstance(statement, ir.Each):
            self.each(builder, statement.axes, statement.body, fills=fills)
        else:
            builder.emit(ir.Assign(statement.span, statement.target, self._reduced(builder, (), [], statement)))

    def each(self, builder: Builder, axes: Axes, body: ir.Block, *, fills: bool = False) -> None:
        if not axes:
            for statement in substituted(body, {}):
                self.emit(builder, statement)
            return
        nested = self._nested(axes, body)
        if nested and self.has_product(axes, body):
            sums = min(4 * POINTS_FOR_A_THREAD * self.threads, MOST_POINTS)
            sizes = streamed.strip_sizes(axes, max(sums, _largest_array(body)))
        else:
            sizes = self._sizes([*axes, *(nested[0].axes if nested else ())], body)[: len(axes)]
        if 1 in sizes or sizes != list(map(capacity_of, axes)):
            is_whole = all(size == capacity_of(axis) for axis, size in zip(axes, sizes, strict=True))
            with strips(builder, axes, sizes) as (kept, indices):
                self.each(builder, kept, substituted(body, indices), fills=fills and is_whole)
            return
        axes = [axis._replace(capacity=size) for axis, size in zip(axes, sizes, strict=True)]
        if nested:
            self._in_stages(builder, axes, body, fills=fills)
        else:
            collides = not fills and self._may_collide(axes, body)
            emit_step(builder, steps.Step(builder.span, tuple(axes), body, fills=fills, collides=collides))

    def _nested(self, axes: Axes, body: ir.Block) -> list[ir.Each | ir.Reduce]:
        """The sweeps of the body that the block can share too, with lengths that can be read outside it."""
        found = [each for each in body if isinstance(each, ir.Each | ir.Reduce)]
        writes = _write_counts(body)
        lasting: ir.Block = [
            each for each in body if not isinstance(each, ir.Each | ir.Reduce) and not _is_repeated(each, writes)
        ]
        if not found or any(isinstance(each.type, ir.Pointer) for each in walk.assigned(lasting)):
            return []
        found = [walk.map_operands(each, self.values.within(body).expanded) for each in found]  # type: ignore[misc]
        inside = {*counters(axes), *walk.assigned(body)}
        return found if all(self.is_parallel(each) and not _is_ragged(each.axes, inside) for each in found) else []

    def _in_stages(self, builder: Builder, axes: Axes, body: ir.Block, *, fills: bool) -> None:
        """What one stage computes for a later one waits in an array, unless it is cheap to compute again."""
        nested, writes = iter(self._nested(axes, body)), _write_counts(body)
        opening: ir.Block = []
        stage: ir.Block = []
        for position, statement in enumerate(body):
            if not isinstance(statement, ir.Each | ir.Reduce):
                stage.append(statement)
                continue
            repeated = [each for each in stage if _is_repeated(each, writes)]
            needed = steps.variables_in([*repeated, *body[position:]]) - walk.assigned(repeated)
            assigned = dict.fromkeys(target for each in walk.statements(stage) for target in walk.targets(each))
            places = {each: _place(each.name, ir.number_type(each), axes) for each in assigned if each in needed}
            if len(repeated) < len(stage):
                saved = [_set(builder, place, variable) for variable, place in places.items()]
                self.each(
                    builder, axes, [*opening, *stage, *saved], fills=len(saved) == 1 and not steps.stores_in(stage)
                )
            opening += [*(ir.Assign(builder.span, *pair) for pair in places.items()), *repeated]
            stage, sweep = [], next(nested)
            if isinstance(sweep, ir.Each):
                self.each(builder, [*axes, *sweep.axes], [*opening, *sweep.body])
            else:
                opening.append(ir.Assign(sweep.span, sweep.target, self._reduced(builder, axes, opening, sweep)))
        if stage:
            self.each(builder, axes, [*opening, *stage], fills=fills)

    def _reduced(self, builder: Builder, outer: Axes, opening: ir.Block, sweep: ir.Reduce) -> ir.Expr:
        """The result for a point of the outer axes."""
        if product := self.product_in(outer, opening, sweep):
            self.emit_product(builder, product)
            return steps.element(product.target, counters(outer))
        body, of = [*opening, *sweep.body], sweep.identity.type
        sizes = self._sizes(sweep.axes, body, math.prod(steps.capacities(outer)))
        cut = [n for n, axis in enumerate(sweep.axes) if sizes[n] != capacity_of(axis)]
        terms = math.prod((capacity_of(sweep.axes[n]) or math.inf) / sizes[n] for n in cut)
        if sweep.operation == "add" and of.kind in "fc" and terms > _STRIPS_IN_A_SUM:
            sizes[cut[-1]] = min(sizes[cut[-1]] * _STRIPS_IN_A_SUM, capacity_of(sweep.axes[cut[-1]]) or 1 << 62)
            if sizes != list(map(capacity_of, sweep.axes)):
                return self._long_sum(builder, outer, opening, sweep, sizes)
        axes = [axis._replace(capacity=size) for axis, size in zip(sweep.axes, sizes, strict=True) if size > 1]
        if cut or 1 in sizes or self._nested([*outer, *axes], body):
            whole = steps.whole_axes(steps.capacities(axes))
            part = _place("part", of, [*outer, *whole])
            self.each(builder, [*outer, *whole], [_set(builder, part, sweep.identity)], fills=True)
            with strips(builder, sweep.axes, sizes) as (kept, indices):
                own = steps.element(part.pointer, counters([*outer, *kept])) if isinstance(part, ir.Load) else part
                self.each(builder, [*outer, *kept], self._adding(builder, sweep, own, substituted(body, indices)))
            if not whole:
                return part
            axes, body = list(whole), [ir.Give(sweep.span, part)]
        result = steps.element(steps.new_array("reduced", of, steps.capacities(outer)), counters(outer))
        *first, last = body
        assert isinstance(last, ir.Give)
        body = [*first, ir.Store(sweep.span, result, cast(last.value, result.type))]
        settings = {"operation": sweep.operation, "identity": sweep.identity, "kept": len(outer)}
        emit_step(builder, steps.Reduction(sweep.span, (*outer, *axes), body, **settings))  # type: ignore[arg-type]
        return replace(result, type=of)

    def _long_sum(
        self, builder: Builder, outer: Axes, opening: ir.Block, sweep: ir.Reduce, sizes: list[int]
    ) -> ir.Expr:
        of = sweep.identity.type
        total = _place("total", _WIDER.get(of, of), outer)
        self.each(builder, outer, [_set(builder, total, cast(sweep.identity, ir.number_type(total)))], fills=True)
        with strips(builder, sweep.axes, sizes) as (kept, indices):
            shorter = replace(sweep, axes=tuple(kept), body=substituted(sweep.body, indices))
            term: ir.Block = [ir.Give(sweep.span, self._reduced(builder, outer, opening, shorter))]
            self.each(builder, outer, self._adding(builder, sweep, total, term), fills=True)
        return cast(total, of)

    def _adding(self, builder: Builder, sweep: ir.Reduce, total: ir.Var | ir.Load, body: ir.Block) -> ir.Block:
        *first, last = body
        assert isinstance(last, ir.Give)
        with builder.writing(first):
            builder.emit(_set(builder, total, steps.combined(builder, sweep.operation, total, last.value)))
        return first

    def _sizes(self, axes: Axes, body: ir.Block, outer_points: int = 1) -> list[int]:
        """The size of a strip along each axis."""
        most = [capacity_of(axis) for axis in axes]
        wanted = POINTS_FOR_A_THREAD * self.threads
        room = max(max(2 * wanted, _largest_array(body)) // outer_points, 1)
        if None not in most and math.prod(size or 0 for size in most) <= room:
            return [size or 1 for size in most]
        found = self.values.within(body).contiguous(axes, body, in_memory(body))
        first, sizes = found.axis if found else len(axes) - 1, [1] * len(axes)
        sizes[first] = min(most[first] or _SHORTEST_RUN, _SHORTEST_RUN, power_below(room))
        for axis in reversed(range(len(axes))):
            if axis != first and (size := most[axis]):
                sizes[axis] = size if size * math.prod(sizes) <= room else power_below(room // math.prod(sizes))
        for axis in (first, *(axis for axis in reversed(range(len(axes))) if most[axis] is None)):
            grown = power_below(wanted // outer_points * sizes[axis] // math.prod(sizes))
            sizes[axis] = min(max(sizes[axis], grown), most[axis] or grown + sizes[axis]) if most[axis] != 0 else 1
        return sizes

    def _may_collide(self, axes: Axes, body: ir.Block) -> bool:
        values, own = self.values.within(body), walk.assigned(body)
        read = [values.address(place) for place in steps.loads_in(body)]
        strides = {(), *((values.atom(stride),) for stride in values.kernel.strides)}
        for root, offset in map(values.address, steps.stores_in(body)):
            if (root, offset) not in read or root in own:
                continue
            reaches: dict[tuple[int, ...], list[tuple[int, int]]] = {}
            for axis in axes:
                factor, offset = values.split(offset, axis.counter)
                if len(factor) != 1 or not strides.issuperset(factor):
                    return True
                for stride, coefficient in factor.items():
                    reaches.setdefault(stride, []).append((abs(coefficient), axis.capacity or 0))
            pairs = (pair for found in reaches.values() for pair in itertools.pairwise(sorted(found)))
            if any(step * count > following for (step, count), (following, _) in pairs):
                return True
            if not (values.variables(offset) | set(walk.variables(root))).isdisjoint({*own, *counters(axes)}):
                return True
        return False


def _largest_array(body: ir.Block) -> int:
    arrays = [place.pointer for place in (*steps.stores_in(body), *steps.loads_in(body))]
    return max((math.prod(steps.dims_of(each)) for each in arrays if steps.is_array(each)), default=0)


def _write_counts(block: ir.Block) -> Counter[ir.Var]:
    statements = (each for each in walk.statements(block) if not isinstance(each, ir.For | ir.Each))
    return Counter(
        target for each in statements for target in walk.targets(each)[: 1 if isinstance(each, ir.Sweep) else None]
    )


def _is_ragged(axes: Axes, changing: set[ir.Var]) -> bool:
    return not changing.isdisjoint(walk.variables(*(axis.length for axis in axes)))


def _is_repeated(statement: ir.Statement, writes: Counter[ir.Var]) -> bool:
    if not isinstance(statement, ir.Assign | ir.Assume):
        return False
    nodes = [*walk.targets(statement), *walk.nodes(*walk.operands(statement))]
    return not any(
        isinstance(node, ir.Load | ir.After) or steps.is_array(node) or (isinstance(node, ir.Var) and writes[node] > 1)
        for node in nodes
    )


def _place(name: str, of: ScalarType, axes: Axes) -> ir.Var | ir.Load:
    """Room for a number at each point."""
    if not axes:
        return ir.Var(name, of)
    return replace(steps.element(steps.new_array(name, of, steps.capacities(axes)), counters(axes)), type=of)


def _set(builder: Builder, place: ir.Var | ir.Load, value: ir.Expr) -> ir.Statement:
    return ir.Assign(builder.span, place, value) if isinstance(place, ir.Var) else ir.Store(builder.span, place, value)
