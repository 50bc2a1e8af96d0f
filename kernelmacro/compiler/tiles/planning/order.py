"""Which tiles a block runs. The grid has one axis, and tiles that read the same operands are taken together."""

from __future__ import annotations

from functools import reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import Int, add, as_expr, div, least, mod, mul, sub
from kernelmacro.compiler.tiles.planning.operands import closed
from kernelmacro.compiler.tiles.planning.plan import EndOfTile
from kernelmacro.compiler.tiles.polynomials import Polynomial, Values, summed
from kernelmacro.model.types import I32, U32, U64

_BAND = 16  # rows of tiles, which then share their operands in the L2 cache


class Order:
    def __init__(self, values: Values, block: ir.Block) -> None:
        self._kernel = kernel = values.kernel
        statements, indices = list(steps.outer_statements(block)), set(kernel.indices)
        loops = [
            closed(values, each) for each in statements if isinstance(each, ir.For) and steps.has(each.body, steps.Node)
        ]
        bounds = [value for loop in loops for value in walk.operands(loop)]
        varies = not indices.isdisjoint(walk.variables(*bounds)) or not values.is_stable(*bounds)
        self.has_equal_tiles = not varies and not steps.has(block, ir.While)
        # The longest tiles go first, so that the short ones fill the end.
        self._is_reversed = any(kernel.indices[-1] in values.variables(_reach(values, loop)) for loop in loops)
        read = [steps.variables_in([closed(values, each)]) for each in statements if isinstance(each, steps.Operand)]
        self._is_banded = len(indices) > 1 and any(
            kernel.indices[-1] in each and kernel.indices[-2] not in each for each in read
        )

    def around(self, block: ir.Block, *, repeats: bool) -> ir.Block:
        span, of = self._kernel.function.span, ir.number_type(self._kernel.indices[0])
        builder, first = Builder(span, []), as_expr(ir.Position("block_idx", 0, I32), of)
        if not repeats:
            self._find_indices(builder, first)
            return [*builder.block, *block]
        total = builder.temporary(as_expr(reduce(mul, self._kernel.over), of))  # type: ignore[arg-type]
        step, label = as_expr(ir.Position("grid_dim", 0, I32), of), ir.Label("next_tile")
        builder.emit(loop := ir.For(span, ir.Var("tile", of), first, total, step, [], 1, True, unroll=1))
        with builder.writing(loop.body):
            self._find_indices(builder, loop.counter)
            block = steps.changed(
                block, lambda each: [ir.Leave(each.span, label) if isinstance(each, ir.Return) else each]
            )
            builder.extend([ir.Labelled(span, label, block), EndOfTile(span, (), [])])
        return builder.block

    def _find_indices(self, builder: Builder, number: ir.Expr) -> None:
        indices, of = self._kernel.indices, ir.number_type(number)
        unsigned = U32 if of is I32 else U64  # which divides faster

        def kept(value: Int) -> ir.Expr:
            return builder.temporary(as_expr(value, unsigned))

        sizes, rest, found = list(map(kept, self._kernel.over)), kept(number), list[Int]()
        if self._is_banded:
            *sizes, rows, columns = sizes
            within = kept(mod(rest, mul(rows, columns)) if sizes else rest)
            rest, band = kept(div(rest, mul(rows, columns))), kept(least(rows, _BAND))
            top = kept(mul(div(within, mul(band, columns)), band))
            within, height = kept(sub(within, mul(top, columns))), kept(least(sub(rows, top), _BAND))
            found = [add(top, mod(within, height)), div(within, height)]
        for axis in reversed(range(len(sizes))):
            found.insert(0, mod(rest, sizes[axis]) if axis else rest)
            rest = kept(div(rest, sizes[axis]))
        values = [as_expr(each, of) for each in found]
        if self._is_reversed:
            values[-1] = as_expr(sub(sub(self._kernel.over[-1], 1), values[-1]), of)
        builder.extend([ir.Assign(builder.span, *pair) for pair in zip(indices, values, strict=True)])


def _reach(values: Values, loop: ir.For) -> Polynomial:
    return summed(values.polynomial(loop.stop), values.polynomial(loop.start), -1)
