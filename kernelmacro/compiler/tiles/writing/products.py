"""A warp's share of a product on tensor cores."""

from __future__ import annotations

import math

from kernelmacro.compiler import ir
from kernelmacro.compiler.operations.table import cast, typed
from kernelmacro.compiler.tiles import instructions, rows, steps
from kernelmacro.compiler.tiles.instructions import CHUNK
from kernelmacro.compiler.tiles.integers import Int, add, as_expr, div, mod, mul
from kernelmacro.compiler.tiles.steps import TileArray
from kernelmacro.compiler.tiles.writing.context import Context, Index, address_in, item, local
from kernelmacro.model.targets import WARP_SIZE
from kernelmacro.model.types import BOOL, F64, U32, U64


def opcode(form: instructions.Product) -> str:
    if form.feature == "wgmma":
        return f"wgmma.mma_async.sync.aligned.{form.shape}.{form.d}.{form.a}.{form.b}"
    return f"mma.sync.aligned.{form.shape}.row.col.{form.d}.{form.a}.{form.b}.{form.d}"


def pin(context: Context, array: TileArray) -> None:
    registers = context.registers(array)
    context.call("pin_registers", registers, constants=[registers.count])


class ProductWriter:
    def __init__(self, context: Context, product: steps.Multiply) -> None:
        self._context, self._product, self._form = context, product, product.form
        self._left, self._right = product.operands
        self._sums, layout = context.registers(product.target), product.layout
        self._rows = min(self._form.m, 16) * product.warps[0]  # that the block's warps take at a time
        self._repeats, self._columns = layout.extent(0) // self._rows, layout.extent(1) // product.warps[1]

    def write(self) -> None:
        (self._with_wgmma if self._form.feature == "wgmma" else self._with_mma)()

    def _sums_at(self, repeat: Int, eights: Int) -> ir.Expr:
        """The first of those that lie this many times eight columns into the warp's."""
        layout = self._product.layout
        down, across = layout.register_stride(0, self._rows), layout.register_stride(1, 8)
        return address_in(self._sums, add(mul(repeat, down), mul(eights, across)))

    def _first_packed(self, repeat: Int, step: Int) -> Int:
        down = self._context.plan.layouts[self._left].register_stride(0, self._rows) // 2
        return add(mul(repeat, down), mul(step, self._form.a_registers))

    def _with_mma(self) -> None:
        context, form, product = self._context, self._form, self._product
        warp, of = div(context.thread, WARP_SIZE), F64 if form.a == "f64" else U32
        top = context.kept(mul(mod(warp, product.warps[0]), form.m))
        first = context.kept(mul(div(warp, product.warps[0]), self._columns) if product.warps[1] > 1 else 0)
        together = math.gcd(4 // form.b_registers, self._columns // 8)
        left, right = (
            local("left", of, self._repeats * form.a_registers),
            local("right", of, together * form.b_registers),
        )
        if not product.adds:
            with context.unrolled(self._sums.count) as register:
                context.assign(item(self._sums, register), typed(0, steps.element_type(self._sums)))
        with context.unrolled(product.depth // form.k) as step:
            if not self._left.is_packed:
                with context.unrolled(self._repeats) as repeat:
                    self._load(0, left, mul(repeat, form.a_registers), Index(top, mul(repeat, self._rows)), step)
            with context.unrolled(self._columns // 8 // together) as group:
                self._load(1, right, 0, Index(first, mul(group, 8 * together)), step)
                with context.unrolled(self._repeats) as repeat, context.unrolled(together) as member:
                    start = self._first_packed(repeat, step) if self._left.is_packed else mul(repeat, form.a_registers)
                    held = context.registers(self._left) if self._left.is_packed else left
                    a = (item(held, add(start, n)) for n in range(form.a_registers))
                    b = (item(right, add(mul(member, form.b_registers), n)) for n in range(form.b_registers))
                    context.call(rows.mma(form), self._sums_at(repeat, add(mul(group, together), member)), *a, *b)

    def _load(self, side: int, into: ir.Buffer, start: Int, outer: Index, step: Int) -> None:
        """Fetches the registers of one left operand, or of all the right ones that fit."""
        context, form, array = self._context, self._form, self._product.operands[side]
        count, lane = into.count if side else form.a_registers, context.lane
        is_transposed = self._product.transposed[side]

        def offset(across: Index, along: Index) -> tuple[Int, Int]:
            across = Index(add(outer.of_thread, across.of_thread), add(outer.fixed, across.fixed))
            along = Index(along.of_thread, add(mul(step, form.k), along.fixed))
            return context.offset(array, *((along, across) if is_transposed else (across, along)))

        if array.itemsize > 2:
            for register in range(count):
                tile, value = divmod(register, form.b_registers) if side else (0, register)
                outward, deep = form.b_element(0, value)[::-1] if side else form.a_element(0, value)
                place = add(*offset(Index(div(lane, 4), outward + 8 * tile), Index(mod(lane, 4), deep)))
                number: ir.Expr = item(context.pointer(array), place)
                if form.a == "tf32":
                    (number,) = context.builder.intrinsic("round_tf32", [number], [U32])
                context.assign(item(into, add(start, register)), number)
            return
        # Each eight lanes name the rows of one matrix of 8 x 16 bytes.
        matrix, row, height = mod(div(lane, 8), count), mod(lane, 8), form.m // 8
        eights, chunk = (
            (div(matrix, form.b_registers), mod(matrix, form.b_registers))
            if side
            else (mod(matrix, height), div(matrix, height))
        )
        across = Index(add(mul(eights, 8), 0 if is_transposed else row))
        along = Index(add(mul(chunk, CHUNK // array.itemsize), row if is_transposed else 0))
        address = context.element_address(array, offset(across, along))
        context.call(rows.ldmatrix(count, is_transposed), address_in(into, start), address)

    def _with_wgmma(self) -> None:
        context, form, product = self._context, self._form, self._product
        groups, is_packed = product.warps[0] // 4, self._left.is_packed
        top = mul(mod(context.warpgroup, groups), form.m)
        first = mul(div(context.warpgroup, groups), self._columns) if product.warps[1] > 1 else 0
        starts = [0 if is_packed else self._start(0, top), self._start(1, first)]
        name = rows.wgmma(
            form, a_in_registers=is_packed, transposed_a=product.transposed[0], transposed_b=product.transposed[1]
        )
        for array in [product.target] * product.adds + [self._left] * is_packed:
            pin(context, array)
        context.call("wgmma_fence")
        with context.unrolled(product.depth // form.k) as step, context.unrolled(self._repeats) as repeat:
            if is_packed:
                left = address_in(context.registers(self._left), self._first_packed(repeat, step))
            else:
                left = self._descriptor(0, starts[0], mul(repeat, self._rows), step)
            with context.unrolled(self._columns // form.n) as piece:
                right = self._descriptor(1, starts[1], mul(piece, form.n), step)
                adds = ir.TRUE if product.adds else cast(as_expr(step), BOOL)
                context.call(name, self._sums_at(repeat, mul(piece, form.n // 8)), left, right, adds)
        context.call("wgmma_commit")
        if product.waits:
            context.call("wgmma_wait", constants=[0])
            for array in [product.target] + [self._left] * is_packed:
                pin(context, array)

    def _unswizzled(self, side: int, outer: Int, depth: Int) -> Int:
        array = self._product.operands[side]
        row, column = (depth, outer) if self._product.transposed[side] else (outer, depth)
        byte, panels = mul(column, array.itemsize), array.panels
        return add(mul(div(byte, panels.span), panels.panel_bytes), mul(row, panels.span), mod(byte, panels.span))

    def _start(self, side: int, outer: Int) -> Int:
        """The low word of the descriptor for the warpgroup's first rows or columns."""
        array = self._product.operands[side]
        address = self._context.address(array, self._unswizzled(side, outer, 0))
        return self._context.kept(
            add(div(address, CHUNK), array.panels.descriptor(self._product.transposed[side]) % 2**32)
        )

    def _descriptor(self, side: int, start: Int, outer: Int, step: Int) -> ir.Expr:
        distance = div(self._unswizzled(side, outer, mul(step, self._form.k)), CHUNK)
        high = self._product.operands[side].panels.descriptor(self._product.transposed[side]) >> 32 << 32
        low = as_expr(add(start, as_expr(distance, U32)), U32)
        return ir.Op("bitwise_or", (ir.Op("convert", (low,), U64), typed(high, U64)), U64)
