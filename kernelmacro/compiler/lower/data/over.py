"""The axes of `over`. A launch counts from zero along each, and `km.index()` gives that item of the axis's range."""

from __future__ import annotations

import ast
import operator
from functools import lru_cache
from typing import NamedTuple

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.data import slices
from kernelmacro.compiler.lower.data.arithmetic import compute, integer
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage.addresses import address_product, address_sum
from kernelmacro.compiler.lower.values.kinds import Slice
from kernelmacro.frontend.items import NotUsable
from kernelmacro.frontend.patterns import names_in
from kernelmacro.model.signature import Options
from kernelmacro.model.types import INT, Formula


class Axis(NamedTuple):
    start: Formula
    stop: Formula
    step: Formula


def axes_of(over: Formula | tuple[Formula, ...]) -> list[Axis]:
    return [_axis(formula) for formula in ((over,) if isinstance(over, str) else over)]


def _axis(formula: Formula) -> Axis:
    match ast.parse(formula.lstrip("*"), mode="eval").body:
        case ast.Call(ast.Name("range"), [start, stop, *step]):
            return Axis(ast.unparse(start), ast.unparse(stop), ast.unparse(step[0]) if step else "1")
    return Axis("0", formula, "1")


@lru_cache(maxsize=64)
def names_in_index(options: Options) -> frozenset[str]:
    """The extents and parameters that `km.index()` reads, in whichever function it is called."""
    axes = axes_of(options.over or ())
    return frozenset(name for axis in axes for formula in (axis.start, axis.step) for name in names_in(formula))


def in_tiles(axis: Axis, step: ir.Expr, size: int) -> Axis:
    """The axis of the tiles' starts."""
    if not (isinstance(step, ir.Const) and step.value > 0):
        remedy = "give that axis the size `None`, or count upwards by a constant"
        raise NotUsable("an axis that is cut into tiles needs a positive step that is known at compile time", remedy)
    return Axis(axis.start, axis.stop, str(step.value * size))


def size_of(axis: Axis, step: ir.Expr) -> Formula:
    """The number of points, where there are any. The host launches nothing otherwise."""
    if isinstance(step, ir.Const) and step.value < 0:
        axis, step = Axis(axis.stop, axis.start, str(-step.value)), integer(-step.value)
    span = axis.stop if axis.start == "0" else f"({axis.stop}) - ({axis.start})"
    return span if step == integer(1) else f"ceil_div({span}, {axis.step})"


def point(frame: Frame, counter: ir.Var, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    """The index for this count. It lies between the range's ends, so computing it cannot overflow."""
    index = address_sum(address_product(operations.convert(frame, counter, INT, explicit=True), step), start)
    if step != integer(1):
        rises = compute(frame, operator.gt, step, 0)
        first, last = compute(frame, operator.add, stop, 1), compute(frame, operator.sub, stop, 1)
        frame.assume(compute(frame, operator.ge, index, operations.select(rises, start, first)))
        frame.assume(compute(frame, operator.le, index, operations.select(rises, last, start)))
    elif frame.unit.in_tiles and frame.unit.lengths.is_at_least(start, 0):
        frame.unit.lengths.note_least(index, 0)
        frame.unit.lengths.note_limit(compute(frame, operator.add, index, 1), stop)
    return index


def tile(frame: Frame, counter: ir.Var, start: ir.Expr, stop: ir.Expr, step: int, size: int) -> Slice:
    """The slice for this count."""
    number = operations.convert(frame, counter, INT, explicit=True)
    part = slices.tile(frame, start, number, size * step, stop, counter.name.replace("index", "tile"))
    return part if step == 1 else Slice((*slices.bounds(frame, part)[:2], integer(step)))
