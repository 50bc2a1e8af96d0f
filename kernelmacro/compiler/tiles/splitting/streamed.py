"""Finds the products in a sweep. Lowering leaves a plain sum where the result has a whole axis, and cannot be held."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import power_below
from kernelmacro.compiler.tiles.splitting.units import NARROWEST
from kernelmacro.model.types import ScalarType

_LONGEST_STRIP = 256


def as_product(axes: Sequence[ir.Axis], opening: ir.Block, sweep: ir.Statement) -> ir.Product | None:
    """The sums for all points of the axes, if each factor of a term does without one of those.

    `opening` computes what the sweep reads for its point.
    """
    long = [axis for axis in axes if steps.capacity_of(axis) != 1]
    shape = tuple(steps.capacity_of(axis) or _LONGEST_STRIP for axis in long)
    if len(long) != 2 or min(shape) < NARROWEST or not isinstance(sweep, ir.Reduce) or sweep.operation != "add":
        return None
    of, (*first, last) = sweep.identity.type, sweep.body
    term = last.value if isinstance(last, ir.Give) and len(sweep.axes) == 1 else None
    if not (isinstance(term, ir.Op) and term.name == "multiply" and term.type is of is of.sized and of.kind in "iuf"):
        return None
    for factors in (term.operands, term.operands[::-1]):
        left, right = (
            _without(axis.counter, [*opening, *first, ir.Give(last.span, _unwidened(factor, of))])
            for factor, axis in zip(factors, long[::-1], strict=True)
        )
        if left and right and all(each in left or each in right for each in first):
            target = ir.Var("sums", ir.ArrayValue(of, shape=shape))
            return ir.Product(sweep.span, target, (*long, *sweep.axes), left, right)
    return None


def _unwidened(factor: ir.Expr, of: ScalarType) -> ir.Expr:
    source = factor.operands[0] if isinstance(factor, ir.Op) and factor.name == "convert" else factor
    own = ir.number_type(source)
    return source if own.bits < of.bits and own.kind in ("iuf" if of.kind == "f" else "iu") else factor


def _without(counter: ir.Var, body: ir.Block) -> ir.Block | None:
    """The statements that do not depend on the counter, if the last is among them."""
    varying, kept = {counter}, ir.Block()
    for statement in body:
        if varying.isdisjoint(steps.variables_in([statement])):
            kept.append(statement)
        else:
            varying |= walk.assigned([statement])
    return kept if body[-1] in kept and varying.isdisjoint(steps.variables_in(kept) | walk.assigned(kept)) else None


def strip_sizes(axes: Sequence[ir.Axis], room: int) -> list[int]:
    sizes = [steps.capacity_of(axis) or _LONGEST_STRIP for axis in axes]
    while math.prod(sizes) > room:
        sizes[sizes.index(max(sizes))] = power_below(max(sizes) - 1)
    return sizes
