"""Where threads read their neighbours, each thread of the backward kernel gathers one element's gradient.

It repeats the work of each thread that read the element, so it needs no atomic. The launch covers the whole array.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.rewriting import rewritten, substituted
from kernelmacro.compiler.autodiff.program.coverage import operands_of
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.places import Places
from kernelmacro.compiler.autodiff.program.polynomials import Polynomial, constant
from kernelmacro.compiler.autodiff.program.steps import Branch, Guard, Let, Memory, Read, Write, element_type, number_at
from kernelmacro.compiler.autodiff.pruning import stored_by
from kernelmacro.compiler.autodiff.storage import ADD
from kernelmacro.compiler.autodiff.terms import Term, Writer, plain, wide
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower.data.over import axes_of, size_of
from kernelmacro.model.types import INT, Formula, ScalarType

_MOST_STEPS = 4000  # in all the copies together


class Neighbour(NamedTuple):
    """An element, as a thread reads it."""

    root: ir.Expr
    indices: tuple[ir.Var | int, ...]  # for each axis, one of the kernel's indices or a constant
    shift: tuple[int, ...]  # what is added to each of the kernel's indices


class Stencil(NamedTuple):
    neighbours: Mapping[Read, Neighbour]
    margins: tuple[int, ...]  # by how much the arrays are longer than each axis of `over`

    def over(self, places: Places) -> tuple[Formula, ...]:
        axes = axes_of(places.kernel.request.options.over or ()) if self.neighbours else []
        return tuple(f"({size_of(axis, plain(1))}) + {more}" for axis, more in zip(axes, self.margins, strict=True))

    def covers(self, root: ir.Expr, places: Places) -> bool:
        found = {each.indices for each in self.neighbours.values() if each.root is root}
        axes = zip(places.layouts[root].shape, next(iter(found)), strict=True)
        return len(found) == math.prod(places.polynomial(n).constant or 0 for n, at in axes if isinstance(at, int))


def stencil_of(needs: Needs, inputs: Collection[ir.Expr], changes_cotangents: Callable[[], bool]) -> Stencil:
    """It has no neighbours unless a thread's work is short, and changes nothing that it reads."""
    program, options, active = needs.program, needs.places.kernel.request.options, needs.activity.steps
    found = Stencil({}, ())
    run = needs.of(None).items
    steps = [each for each in program.steps if each in active or each in run]
    is_plain = all(isinstance(x, Let | Read | Guard | Branch) or (isinstance(x, Write) and x not in run) for x in steps)
    reads = [each for each in steps if isinstance(each, Read) and each in active]
    if not options.over or options.has_tiles or not is_plain or changes_cotangents():
        return found
    if any(each.step != "1" or each.stop.startswith("*") for each in axes_of(options.over)) or any(
        program.writes.get(each.memory) for each in reads
    ):
        return found
    for root in inputs:
        own = {each: _neighbour(needs.places, each) for each in reads if each.memory.root is root}
        known = {read: each[0] for read, each in own.items() if each}
        margins = {each[1] for each in own.values() if each} | {found.margins} - {()}
        layouts = {tuple(at if isinstance(at, ir.Var) else None for at in each.indices) for each in known.values()}
        if len(known) == len(own) and len(margins) == len(layouts) == 1 and not needs.places.are_apart(own):
            found = Stencil({**found.neighbours, **known}, margins.pop())
    shifts = {each.shift for each in found.neighbours.values()}
    return found if len(shifts) * len(steps) <= _MOST_STEPS else Stencil({}, ())


def _neighbour(places: Places, read: Read) -> tuple[Neighbour, tuple[int, ...]] | None:
    """With its array's margins."""
    kernel, root = places.kernel, read.memory.root
    shape, indices = [*map(places.polynomial, places.layouts[root].shape)], places.indices(read)
    if not isinstance(element_type(root), ScalarType) or len(indices) <= len(shape):
        return None
    along: list[ir.Var | int] = []
    found: dict[ir.Var, tuple[int, int]] = {}
    for index, length in zip(indices, shape, strict=False):
        if index.constant is not None and 0 <= index.constant < (length.constant or 0):
            along.append(index.constant)
        for own, size in zip(kernel.indices, kernel.over, strict=True):
            shift, margin = index.plus(places.polynomial(own), -1), length.plus(_unclamped(places, size), -1)
            if shift.constant is not None and margin.constant is not None and margin.constant >= 0:
                along.append(own)
                found[own] = shift.constant, margin.constant
    if len(along) != len(shape) or not len(found) == len(kernel.indices) == sum(isinstance(x, ir.Var) for x in along):
        return None
    shifts, margins = zip(*map(found.__getitem__, kernel.indices), strict=True)
    return Neighbour(root, tuple(along), shifts), margins


def _unclamped(places: Places, size: ir.Expr) -> Polynomial:
    clamped = operands_of(places, places.polynomial(size), "maximum")
    return clamped[0] if clamped[1:] == [constant(0)] else places.polynomial(size)


def gathering(
    writer: Writer, body: ir.Block, stencil: Stencil, places: Places, shadows: Mapping[ir.Expr, ir.Var]
) -> None:
    """In the body, each addition to a neighbour's adjoint has that neighbour's number for its constant."""
    kernel, neighbours = places.kernel, list(stencil.neighbours.values())
    elements = dict.fromkeys(each[:2] for each in neighbours)
    totals = {each: writer.cell("total", plain(0, wide(number_at(element_type(each[0]), ())))) for each in elements}

    def as_thread(shift: tuple[int, ...], gathers: bool) -> None:
        def changed(statement: ir.Statement) -> ir.Block:
            match statement:
                case ir.Intrinsic(span, arguments=(_, value), constants=(int(number),)) if statement.name == ADD:
                    to = neighbours[number]
                    total = totals[to[:2]]
                    is_own = gathers and to.shift == shift
                    return [ir.Assign(span, total, (Term(total) + value).expr)] * is_own
            return [] if gathers and stored_by(statement) else [statement]

        points = [writer.let(Term(index).to(INT) - by) for index, by in zip(kernel.indices, shift, strict=True)]
        is_inside = Term(ir.TRUE)
        for point, size in zip(points, kernel.over, strict=True):
            is_inside &= (point >= 0) & (point < Term(size).to(INT))
        names: dict[ir.Var, ir.Expr] = {each: replace(each) for each in walk.assigned(body)}
        names |= {
            index: point.to(ir.number_type(index)).expr for index, point in zip(kernel.indices, points, strict=True)
        }
        with writer.only_if(is_inside):
            writer.extend(rewritten(substituted(body, names), changed))

    for shift in dict.fromkeys(each.shift for each in neighbours):
        as_thread(shift, True)
    for (root, indices), total in totals.items():
        offset = Term(plain(0, writer.address))
        for index, stride in zip(indices, places.layouts[root].strides, strict=True):
            offset = offset + Term(plain(index)).to(writer.address) * stride
        place = Memory(shadows[root]).at(shadows[root], offset.expr)
        writer.set(place, Term(total).to(place.type))
    as_thread((0,) * len(kernel.indices), False)
