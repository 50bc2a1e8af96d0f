"""Chooses the instruction for a product, the threads of the block, and how its warps share the product."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.tiles import instructions, steps
from kernelmacro.compiler.tiles.instructions import WARPGROUP_SIZE
from kernelmacro.compiler.tiles.integers import power_above, rounded_up
from kernelmacro.model.targets import WARP_SIZE, Target
from kernelmacro.model.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, U8, ScalarType

POINTS_FOR_A_THREAD = 16  # of a step whose size the compiler chooses
MOST_POINTS = 1 << 14  # of a sweep over whole rows that are then held in registers
_STREAMED_POINTS = 1 << 12
NARROWEST = 8  # a product with fewer rows or columns is a plain reduction
_WIDEST_WGMMA = 256
_PTX = {F16: "f16", BF16: "bf16", F8E4M3: "e4m3", F8E5M2: "e5m2", I8: "s8", U8: "u8", I32: "s32", F64: "f64"}
_BYTES, _QUARTERS = {I8, U8}, {F8E4M3, F8E5M2}


class Unit(NamedTuple):
    """How a product is computed."""

    form: instructions.Product | None  # None for plain arithmetic; a `wgmma` is yet to get its width
    operands: tuple[ScalarType, ScalarType]
    sums: ScalarType

    @property
    def is_coarse(self) -> bool:
        """Tensor cores keep too few bits of a long sum of 8-bit floats, so short ones are added up apart."""
        return self.form is not None and self.operands[0] in _QUARTERS

    @property
    def is_wgmma(self) -> bool:
        return self.form is not None and self.form.feature == "wgmma"


class Shares(NamedTuple):
    warps: tuple[int, int]  # down and across
    rows: int  # with padding
    columns: int


def given(block: ir.Block) -> ir.Expr:
    last = block[-1]
    assert isinstance(last, ir.Give)
    return last.value


def shape_of(product: ir.Product) -> tuple[int, int]:
    assert isinstance(product.target.type, ir.ArrayValue)
    rows, columns = product.target.type.shape
    return rows, columns


def is_narrow(product: ir.Product) -> bool:
    return min(shape_of(product)) < NARROWEST


def _candidates(product: ir.Product, own: tuple[ScalarType, ScalarType]) -> Iterator[Unit]:
    """The types that hold both operands exactly, the quickest first."""
    sums, types = steps.element_type(product.target), set(own)
    if sums.is_integer and sums.bits <= 32 and types <= _BYTES:
        yield Unit(None, own, I32)
    elif sums is F64:
        yield Unit(None, (F64, F64), F64)
    elif sums is F32:
        if types <= _QUARTERS and math.prod(shape_of(product)) <= MOST_POINTS:
            yield Unit(None, own, F32)
        yield from (Unit(None, (half, half), F32) for half in (F16, BF16) if types <= {half, *_BYTES, *_QUARTERS})
        if "tf32" in product.fast_math:
            yield Unit(None, (F32, F32), F32)


def unit_for(product: ir.Product, target: Target, threads: int = WARPGROUP_SIZE) -> Unit:
    left, right = (ir.number_type(given(side)).sized for side in (product.left, product.right))
    for unit in _candidates(product, (left, right)):
        d, (a, b) = _PTX.get(unit.sums, "f32"), (_PTX.get(of, "tf32") for of in unit.operands)
        form = instructions.find_mma(d, a, b, target.arch)
        # `wgmma` would not round the operands of tf32.
        suits = threads % WARPGROUP_SIZE == 0 and shape_of(product)[0] > 32 and unit.operands[0].bits <= 16
        if form and suits and target.has("wgmma"):
            form = instructions.find_wgmma(d, a, b, _WIDEST_WGMMA)
        if form:
            return unit._replace(form=form)
    return Unit(None, (left, right), steps.element_type(product.target))


def shares_of(product: ir.Product, unit: Unit, threads: int, *, by_rows: bool) -> Shares:
    """With `by_rows`, each warp had better hold whole rows, which are reduced or become an operand."""
    assert unit.form is not None
    (rows, columns), warps = shape_of(product), threads // WARP_SIZE
    height, group = min(unit.form.m, 16), 4 if unit.is_wgmma else 1
    width = 16 if unit.is_wgmma or by_rows else 8
    options = [
        Shares((down, warps // down), rounded_up(rows, height * down), rounded_up(columns, width * warps // down))
        for down in range(warps, 0, -group)
        if warps % down == 0
    ]

    def cost(option: Shares) -> tuple[int, int]:
        loads = option.rows // option.warps[0] + option.columns // option.warps[1]
        return option.rows * option.columns, 0 if by_rows or unit.is_wgmma else loads

    return min(options, key=cost)


def widest_form(unit: Unit, columns: int) -> instructions.Product:
    """The instruction for a warp with that many columns."""
    form = unit.form
    assert form is not None
    if unit.is_wgmma:
        width = max(n for n in range(16, _WIDEST_WGMMA + 1, 16) if columns % n == 0)
        form = instructions.find_wgmma(form.d, form.a, form.b, width)
        assert form is not None
    return form


def nests(sweep: ir.Each | ir.Reduce) -> Iterator[tuple[ir.Axis, ...]]:
    """The axes of each innermost sweep, after those around it."""
    inner = [each for each in sweep.body if isinstance(each, ir.Each | ir.Reduce)]
    yield from ((*sweep.axes, *axes) for each in inner for axes in nests(each)) if inner else [sweep.axes]


def _points(axes: Sequence[ir.Axis]) -> int:
    sizes = [steps.capacity_of(axis) for axis in axes]
    points = math.prod(MOST_POINTS * 2 if size is None else size for size in sizes)
    return points if points <= MOST_POINTS else _STREAMED_POINTS


def threads_for(kernel: ir.Kernel, block: ir.Block) -> int:
    if kernel.block:
        return rounded_up(math.prod(kernel.block), WARP_SIZE)
    statements = list(steps.outer_statements(block))
    arrays = (target.type for each in statements for target in walk.targets(each))
    held = max((of.count for of in arrays if isinstance(of, ir.ArrayValue)), default=0)
    sweeps = (each for each in statements if isinstance(each, ir.Each | ir.Reduce))
    points = power_above(max([held, *(_points(axes) for sweep in sweeps for axes in nests(sweep))]))
    products = [each for each in statements if isinstance(each, ir.Product)]
    if not (wide := [each for each in products if not is_narrow(each)]):
        points = max(points, _STREAMED_POINTS) if products else points
        few = max(WARP_SIZE, min(WARPGROUP_SIZE, points // 4))
        return 1024 if points > MOST_POINTS else max(few, min(points // POINTS_FOR_A_THREAD, 512))
    units = [unit_for(each, kernel.request.target) for each in wide]
    # A thread that does its own arithmetic is kept busy by fewer sums.
    words = sum(
        math.prod(shape_of(each)) * max(unit.sums.bits // 32, 1) * (2 if unit.is_coarse else 1 if unit.form else 4)
        for each, unit in zip(wide, units, strict=True)
    )
    groups = [-(-shape_of(each)[0] // 64) for each, unit in zip(wide, units, strict=True) if unit.is_wgmma]
    for_a_thread = 128 if len(wide) <= 2 else 160  # of many products, some are over before others start
    if max(words, held) > for_a_thread * WARPGROUP_SIZE or max(groups, default=0) > 1:
        return 2 * WARPGROUP_SIZE
    return WARPGROUP_SIZE if groups else max(WARP_SIZE, min(WARPGROUP_SIZE, max(power_above(words), points) // 8))


def wanted_bounds(kernel: ir.Kernel, nested: Sequence[Sequence[ir.Axis]]) -> tuple[tuple[ir.Var, int], ...]:
    """The arguments that are the only unbounded length of a sweep, each with the most that a block would hold."""
    found: dict[ir.Var, int] = {}
    for axes in nested:
        unbounded = [axis.length for axis in axes if steps.capacity_of(axis) is None]
        length = unbounded[0] if len(unbounded) == 1 else None
        while isinstance(length, ir.Op) and length.name == "convert":
            length = length.operands[0]
        if isinstance(length, ir.Var) and length in kernel.lengths:
            most = MOST_POINTS // math.prod(steps.capacity_of(axis) or 1 for axis in axes)
            found[length] = min(most, found.get(length, most))
    return tuple((length, most) for length, most in found.items() if most >= WARP_SIZE)
