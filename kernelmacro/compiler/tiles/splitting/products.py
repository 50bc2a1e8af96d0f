"""Turns a product into steps: a loop over strips of its depth, which fills two operands and multiplies them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.loops import as_sweeps
from kernelmacro.compiler.arrays.rewriting import substituted
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.table import cast, typed
from kernelmacro.compiler.tiles import layouts, steps
from kernelmacro.compiler.tiles.instructions import CHUNK, SPANS
from kernelmacro.compiler.tiles.integers import rounded_up
from kernelmacro.compiler.tiles.polynomials import in_memory
from kernelmacro.compiler.tiles.splitting import units
from kernelmacro.compiler.tiles.splitting.accumulation import Accumulation
from kernelmacro.compiler.tiles.splitting.sweeps import Splitter, emit_step, strips
from kernelmacro.compiler.tiles.steps import capacity_of, counters
from kernelmacro.model.types import INT, ScalarType

_LEAST_STAGES = 3  # for which shared memory should have room
_MOST_WHOLE_BYTES = 96 << 10  # of two operands that are not cut into strips
_PLAIN_STRIP_BYTES = 64
_PLAIN_UNROLLING = 4


class _Side(NamedTuple):
    """An operand. Its own axis is the rows or the columns."""

    axis: ir.Axis
    body: ir.Block
    of: ScalarType
    extent: int  # along its own axis, with padding


class Products:
    def __init__(self, splitter: Splitter, block: ir.Block) -> None:
        self._splitter, self._request = splitter, splitter.values.kernel.request
        statements = list(steps.outer_statements(block))
        self._renewed: dict[ir.Statement, set[ir.Expr]] = {}  # the arrays that the loop around each product writes
        for loop in (each for each in statements if isinstance(each, ir.For | ir.While)):
            written = {*walk.assigned(loop.body), *(place.pointer for place in steps.stores_in(loop.body))}
            self._renewed |= dict.fromkeys(steps.outer_statements(loop.body), written)
        products = [each for each in statements if isinstance(each, ir.Product)]
        self._is_chained = len(products) > 1 and any(self._held(each.left, each.axes[::2]) for each in products)

    def _held(self, body: ir.Block, axes: tuple[ir.Axis, ...]) -> list[tuple[ir.Expr, tuple[int, ...]]]:
        """The arrays that an operand reads along both its axes, with the order of those."""
        values = self._splitter.values.within(body)
        orders = ((load.pointer, values.axes_of(load, axes)) for load in steps.loads_in(body))
        return [(array, order) for array, order in orders if order and len(order) == 2]

    def emit(self, builder: Builder, product: ir.Product) -> None:
        if units.is_narrow(product) or not self._splitter.is_parallel(product):
            for statement in as_sweeps(product, self._request):
                self._splitter.emit(builder, statement, fills=True)
            return
        unit = units.unit_for(product, self._request.target, self._splitter.threads)
        sums: ir.Expr = product.target
        if unit.sums is not steps.element_type(sums):
            sums = steps.new_array("sums", unit.sums, units.shape_of(product))
        if not isinstance(product, Accumulation):
            builder.emit(ir.Assign(builder.span, product.target, ir.Op("undefined", (), product.target.type)))
        (self._on_tensor_cores if unit.form else self._plainly)(builder, product, unit, sums)
        if sums is not product.target:
            axes = steps.whole_axes(units.shape_of(product))
            value = cast(steps.element(sums, counters(axes)), steps.element_type(product.target))
            builder.emit(steps.filling(builder.span, product.target, axes, value))

    def _sides(self, product: ir.Product, unit: units.Unit, extents: tuple[int, int]) -> list[_Side]:
        axes = (axis._replace(capacity=most) for axis, most in zip(product.axes, units.shape_of(product), strict=False))
        return list(map(_Side, axes, (product.left, product.right), unit.operands, extents))

    def _clear(self, builder: Builder, product: ir.Product, sums: ir.Expr) -> None:
        if not isinstance(product, Accumulation):
            zero = typed(0, steps.element_type(sums))
            builder.emit(steps.filling(builder.span, sums, steps.whole_axes(steps.dims_of(sums)), zero))

    def _computed_once(self, builder: Builder, side: _Side, depth: ir.Axis) -> _Side:
        """Strips are read from shared memory. That takes least room if the operand is computed whole first."""
        if not (held := self._held(side.body, (side.axis, depth))):
            return side
        axes = side.axis, depth._replace(capacity=capacity_of(depth))
        return self._in_array(builder, side, [axes[axis] for axis in held[0][1]])

    def _in_strip(self, builder: Builder, side: _Side, depth: ir.Axis, indices: dict[ir.Var, ir.Expr]) -> _Side:
        """The operand's part of one strip. A product inside it is computed first."""
        side, axes = side._replace(body=substituted(side.body, indices)), [side.axis, depth]
        return self._in_array(builder, side, axes) if self._splitter.has_product(axes, side.body) else side

    def _in_array(self, builder: Builder, side: _Side, axes: list[ir.Axis]) -> _Side:
        value = units.given(side.body)
        array = steps.new_array("operand", ir.number_type(value), steps.capacities(axes))
        place = steps.element(array, counters(axes))
        self._splitter.each(builder, axes, [*side.body[:-1], ir.Store(builder.span, place, value)], fills=True)
        return side._replace(body=[ir.Give(builder.span, place)])

    def _runs_across(self, side: _Side, depth: ir.Axis) -> bool:
        """Whether neighbours in memory lie along the operand's own axis."""
        values, axes = self._splitter.values.within(side.body), (side.axis, depth)
        found = values.contiguous(axes, side.body, in_memory(side.body) or steps.loads_in(side.body))
        return found is not None and found.axis == 0

    def _operand(self, side: _Side, depth: ir.Axis, *, is_transposed: bool, span: int) -> steps.Operand:
        """`span` is the most that the panels may have."""
        axes = (side.axis._replace(capacity=side.extent), depth)[:: -1 if is_transposed else 1]
        dims = steps.capacities(axes)
        array = steps.new_array("operand", side.of, dims, span and math.gcd(span, dims[1] * side.of.bits // 8))
        last = side.body[-1]
        store = ir.Store(last.span, steps.element(array, counters(axes)), cast(units.given(side.body), side.of))
        return steps.Operand(last.span, axes, [*side.body[:-1], store])

    def _on_tensor_cores(self, builder: Builder, product: ir.Product, unit: units.Unit, sums: ir.Expr) -> None:
        shares = units.shares_of(product, unit, self._splitter.threads, by_rows=self._is_chained)
        form, depth = units.widest_form(unit, shares.columns // shares.warps[1]), product.axes[2]
        sides, itemsize = self._sides(product, unit, (shares.rows, shares.columns)), unit.operands[0].bits // 8
        height, limit = min(form.m, 16), self._request.target.shared_bytes
        fresh = self._renewed.get(product)
        stays = itemsize == 2 and shares.warps[1] == 1
        stays &= any(
            order == (0, 1) and (fresh is None or array in fresh)
            for array, order in self._held(product.left, product.axes[::2])
        )
        across = (shares.columns + (0 if stays else shares.rows)) * itemsize
        size = rounded_up(capacity_of(depth) or 0, max(form.k, 8))
        is_whole = 0 < size * across <= min(limit * 2 // 3, _MOST_WHOLE_BYTES) and not (unit.is_coarse and size > 128)
        if not is_whole:
            stays, size = False, max(SPANS) // itemsize
            while size > max(form.k, 8) and _LEAST_STAGES * size * (shares.rows + shares.columns) * itemsize > limit:
                size //= 2
            sides = [self._computed_once(builder, side, depth) for side in sides]
            self._clear(builder, product, sums)
        transposed = [itemsize > 1 and self._runs_across(side, depth) for side in sides]
        transposed[0] &= not stays
        layout = layouts.of_fragments(shares.rows, shares.columns, height, shares.warps)
        with strips(builder, *(((), ()) if is_whole else ([depth], [size]))) as (kept, indices):
            depth = (kept[0] if kept else depth)._replace(capacity=size)
            spans = [max(SPANS), math.gcd(max(SPANS), form.n * itemsize if unit.is_wgmma and transposed[1] else 0)]
            operands = [
                self._operand(self._in_strip(builder, side, depth, indices), depth, is_transposed=flip, span=span)
                for side, flip, span in zip(sides, transposed, spans, strict=True)
            ]
            if stays:
                operands[0] = _in_registers(operands[0], layouts.of_fragments(shares.rows, size, height, shares.warps))
            for operand in operands:
                emit_step(builder, operand)
            is_apart = unit.is_coarse and not is_whole
            target = steps.new_array("part", unit.sums, steps.dims_of(sums)) if is_apart else sums
            factors = tuple(cast(steps.element(operand.target), unit.sums) for operand in operands)
            body: ir.Block = [ir.Store(builder.span, steps.element(target), ir.Op("multiply", factors, unit.sums))]
            adds = not is_apart and (isinstance(product, Accumulation) or not is_whole)
            flips = transposed[0], transposed[1]
            builder.emit(
                steps.Multiply(
                    builder.span, (), body, form=form, layout=layout, warps=shares.warps, adds=adds, transposed=flips
                )
            )
            if is_apart:
                axes = steps.whole_axes(steps.dims_of(sums))
                total = steps.combined(
                    builder, "add", *(steps.element(each, counters(axes)) for each in (sums, target))
                )
                builder.emit(steps.filling(builder.span, sums, axes, total))

    def _plainly(self, builder: Builder, product: ir.Product, unit: units.Unit, sums: ir.Expr) -> None:
        """Each thread holds a small rectangle of sums, so that what it reads from shared memory serves many."""
        (rows, columns), depth = units.shape_of(product), product.axes[2]
        runs = [CHUNK * 8 // of.bits for of in unit.operands]
        sides = self._sides(product, unit, (rounded_up(rows, runs[0]), rounded_up(columns, runs[1])))
        size = max(_PLAIN_STRIP_BYTES * min(runs) // CHUNK, runs[0])
        size = min(size, rounded_up(capacity_of(depth) or size, max(runs[0], _PLAIN_UNROLLING)))
        is_whole = (capacity_of(depth) or size + 1) <= size
        sides = sides if is_whole else [self._computed_once(builder, side, depth) for side in sides]
        transposed = self._runs_across(sides[0], depth), True
        self._clear(builder, product, sums)
        with strips(builder, *(((), ()) if is_whole else ([depth], [size]))) as (kept, indices):
            depth = (kept[0] if kept else depth)._replace(capacity=size)
            term, axes, factors = ir.Var("term", INT), steps.whole_axes((rows, columns)), []
            for side, flip, axis in zip(sides, transposed, axes, strict=True):
                operand = self._operand(
                    self._in_strip(builder, side, depth, indices), depth, is_transposed=flip, span=0
                )
                emit_step(builder, operand)
                factors.append(
                    cast(steps.element(operand.target, (axis.counter, term)[:: -1 if flip else 1]), unit.sums)
                )
            ends = (ir.Const(end, INT) for end in (0, size, 1))
            builder.emit(loop := ir.For(builder.span, term, *ends, [], 1, True, _PLAIN_UNROLLING))  # type: ignore[call-arg, arg-type]
            old = steps.element(sums, counters(axes))
            total = steps.combined(builder, "add", old, steps.combined(builder, "multiply", *factors))
            layout = layouts.coalesced((rows, columns), self._splitter.threads, 1, 4, 16)
            loop.body.append(replace(steps.filling(builder.span, sums, axes, total), layout=layout))


def _in_registers(operand: steps.Operand, layout: layouts.Layout) -> steps.Operand:
    array, store = replace(operand.target, span=None, is_packed=True), operand.last_store
    body = [*operand.body[:-1], replace(store, target=replace(store.target, pointer=array))]
    return replace(operand, body=body, layout=layout)
