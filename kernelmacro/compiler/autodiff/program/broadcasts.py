"""Which reads of a sweep are broadcast, so that their adjoints are sums over its other axes."""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.steps import Access, Body, Loop, Memory, Read, Step, Sweep, Write
from kernelmacro.compiler.ir import walk


class Broadcast(NamedTuple):
    """Reads of one element, whose adjoints are added up in a sweep of their own."""

    reads: list[Read]
    offset: ir.Expr  # of values from outside the sweep, and of the counters of these axes
    axes: tuple[ir.Axis, ...]
    is_conditional: bool  # so the element may not exist


def _outer_accesses(needs: Needs, sweep: Sweep, part: Body | None) -> list[Access]:
    program, depth = needs.program, len(needs.program.around[sweep])
    inside = (each for each in program.inside(sweep) if part in (None, program.around[each][depth][1]))
    return [each for each in inside if isinstance(each, Access) and not needs.overwrites.is_own(sweep, each.memory)]


def _path(needs: Needs, sweep: Sweep, step: Step) -> tuple[tuple[Step, Body], ...]:
    return needs.program.around[step][len(needs.program.around[sweep]) :]


def _axes_around(needs: Needs, sweep: Sweep, step: Step) -> list[ir.Axis]:
    return [
        axis for outer, body in _path(needs, sweep, step) if isinstance(outer, Sweep) for axis in outer.axes_of(body)
    ]


def broadcasts(needs: Needs, sweep: Sweep, part: Body) -> list[Broadcast]:
    """An array value's reads are also taken apart if they lie differently, as `a[i, j]` and `a[j, i]` do."""
    program, found, first = needs.program, dict[object, Broadcast](), dict[Memory, ir.Expr]()
    for read in _outer_accesses(needs, sweep, part):
        if not (isinstance(read, Read) and read in needs.activity.steps):
            continue
        offset, axes = program.expanded(read.offset, sweep), _axes_around(needs, sweep, read)
        inner = program.inner_variables(offset, sweep)
        used = tuple(
            axis._replace(length=program.expanded(axis.length, sweep)) for axis in axes if axis.counter in inner
        )
        is_aligned = len(used) == len(axes) and (
            read.memory.space != "value" or first.setdefault(read.memory, offset) == offset
        )
        if (
            not is_aligned
            and len(used) == len(inner)
            and not any(program.inner_variables(x.length, sweep) for x in used)
        ):
            is_conditional = not all(isinstance(step, Sweep) for step, _ in _path(needs, sweep, read))
            group = found.setdefault((read.memory, offset, is_conditional), Broadcast([], offset, used, is_conditional))
            group.reads.append(read)
    return list(found.values())


def can_stay_unordered(needs: Needs, sweep: Sweep) -> bool:
    """Whether the derivative of an outermost sweep can be sweeps that take their points in any order."""
    program, places = needs.program, needs.places
    if any(isinstance(each, Sweep) for each in program.parents(sweep)):
        return True
    by_memory: defaultdict[Memory, list[Access]] = defaultdict(list)
    for access in _outer_accesses(needs, sweep, None):
        by_memory[access.memory].append(access)
    known = places.threads.union(*map(places.own_coordinates, program.parents(sweep)))
    groups = [group for part in sweep.parts for group in broadcasts(needs, sweep, part)]
    for memory, accesses in by_memory.items():
        for one, other in combinations(accesses, 2):
            is_repeated = any(program.holds(sweep, loop) for loop in places.common_loops(one, other))
            are_sums = isinstance(one, Write) and isinstance(other, Write) and one.adds and other.adds
            is_ordered = isinstance(one, Write) or (is_repeated and isinstance(other, Write))
            is_ordered &= not are_sums and (is_repeated or not program.are_exclusive(one, other))
            if is_ordered and places.agreed(one, other, known | places.own_coordinates(sweep)) is not None:
                return False
        stores = [
            each for each in accesses if isinstance(each, Write) and not each.adds and each in needs.activity.steps
        ]
        for store in stores:
            loops = [places.number(step.number) for step, _ in _path(needs, sweep, store) if isinstance(step, Loop)]
            if not places.are_distinct(store, store, loops, known | places.own_coordinates(sweep)):
                return False
        others = [each for each in program.writes.get(memory, ()) if not each.adds]
        if stores and not places.are_apart(others) and (groups or _reads_active_numbers(needs, sweep)):
            return False
    return not places.kernel.request.options.has_tiles or _has_no_collisions(needs, sweep, groups, known)


def _reads_active_numbers(needs: Needs, sweep: Sweep) -> bool:
    steps = (each for each in needs.program.inside(sweep) if each in needs.activity.steps)
    values = (value for step in steps for value in (*step.inputs, *(x for body in step.bodies for x in body.gives)))
    return any(each in needs.activity and not needs.program.is_within(each, sweep) for each in walk.variables(*values))


def _has_no_collisions(needs: Needs, sweep: Sweep, groups: list[Broadcast], known: frozenset[int]) -> bool:
    """In a tile, several points may add to an argument's element, but not to an array value's."""
    places, axes_of = needs.places, {read: group.axes for group in groups for read in group.reads}
    reads = [
        each for each in _outer_accesses(needs, sweep, None) if isinstance(each, Read) and each in needs.activity.steps
    ]
    reads = [each for each in reads if not each.memory.is_common]

    def are_distinct(one: Read, other: Read) -> bool:
        axes = axes_of[one] if one in axes_of else _axes_around(needs, sweep, one)
        return places.are_distinct(one, other, [places.number(axis.counter) for axis in axes], known)

    together = combinations([each for each in reads if each not in axes_of], 2)
    rivals = (pair for pair in together if pair[0].memory == pair[1].memory)
    return all(are_distinct(each, each) for each in reads) and all(are_distinct(*pair) for pair in rivals)
