"""Which reads in loops are of elements that are overwritten later, and whether their values can all be kept."""

from __future__ import annotations

import math
from collections.abc import Container
from functools import cache
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.arrays.packing import capacity
from kernelmacro.compiler.autodiff.program.places import Places
from kernelmacro.compiler.autodiff.program.steps import Branch, Fresh, Loop, Memory, Read, Step, Sweep, Write
from kernelmacro.compiler.ir import walk

_LONGEST_TAPE = 256  # values of one read, in a thread's own memory


class Tape(NamedTuple):
    """Keeps what a read gives while its owner runs: by iteration, or else in an array like the one that it reads."""

    owner: Loop | Sweep
    counters: tuple[tuple[ir.Var, int], ...]  # each with how many values it takes; none if it goes by element


def most_iterations(loop: Loop) -> int | None:
    bounds = [int(each.value) for each in walk.operands(loop.range) if isinstance(each, ir.Const)] if loop.range else []
    return max(0, -((bounds[0] - bounds[1]) // bounds[2])) if len(bounds) == 3 else None


class Overwrites:
    def __init__(self, places: Places, run: Container[object]) -> None:
        """`run` holds the steps that the derived kernel runs. The other writes overwrite nothing."""
        self._places, self._program = places, places.program
        self._writes = {
            memory: [each for each in writes if each in run] for memory, writes in self._program.writes.items()
        }
        self._in_tiles = places.kernel.request.options.has_tiles
        self.tape, self.is_refilled = cache(self._tape), cache(self._is_refilled)

    def _tape(self, read: Read) -> Tape | None:
        repeats = self._program.repeats(read)
        for depth, owner in enumerate(repeats):
            if self.is_overwritten(read, owner):
                if counters := self._counters(read, owner):
                    return Tape(owner, counters)
                if self._has_own_elements(read, repeats[:depth], repeats[depth:]):
                    return Tape(owner, ())
        return None

    def is_overwritten(self, read: Read, owner: Loop | Sweep) -> bool:
        """Whether its elements may have changed by the time that the backward kernel gets to that scope."""
        program, outer = self._program, self._program.outer(owner)
        first = program.end[owner] if self.is_refilled(owner, read.memory) else program.order[owner]
        later = (
            each for each in self._writes.get(read.memory, ()) if first <= program.order[each] < program.end[outer]
        )
        return any(self._places.agreed(each, read, self._places.private_to(read)) is not None for each in later)

    def _counters(self, read: Read, owner: Step) -> tuple[tuple[ir.Var, int], ...]:
        found: list[tuple[ir.Var, int | None]] = []
        for step, body in self._program.around[read][self._program.parents(read).index(owner) :]:
            if isinstance(step, Loop):
                found.append((step.number, most_iterations(step)))
            elif isinstance(step, Sweep):
                found += ((axis.counter, None if self._in_tiles else capacity(axis)) for axis in step.axes_of(body))
        known = tuple((counter, most) for counter, most in found if most is not None)
        return known if len(known) == len(found) and math.prod(most for _, most in known) <= _LONGEST_TAPE else ()

    def _has_own_elements(self, read: Read, outer: list[Loop | Sweep], inner: list[Loop | Sweep]) -> bool:
        """Whether each iteration reads an element of its own. The points of a sweep may share one."""
        places = self._places
        if self._in_tiles:  # an element that two tiles read is never written
            if not read.memory.is_common and any(isinstance(each, Sweep) for each in inner):
                return False
        elif not places.are_apart([read]):
            return False
        known = places.threads.union(*map(places.own_coordinates, outer))
        return places.are_distinct(read, read, [places.number(x.number) for x in inner if isinstance(x, Loop)], known)

    def is_own(self, scope: Step, memory: Memory) -> bool:
        """Whether each run of the scope's body makes this array anew."""
        program = self._program
        if memory.space == "value":
            return isinstance(memory.root, ir.Var) and program.is_within(memory.root, scope)
        marks = [each for each in program.inside(scope) if isinstance(each, Fresh) and each.root is memory.root]
        accesses = (each for each in program.reads.get(memory, ()) if program.holds(scope, each))
        return bool(marks) and all(any(self._dominates(mark, read) for mark in marks) for read in accesses)

    def _dominates(self, first: Step, then: Step) -> bool:
        around = self._program.around
        return (
            self._program.order[first] < self._program.order[then]
            and around[then][: len(around[first])] == around[first]
        )

    def _is_refilled(self, scope: Step, memory: Memory) -> bool:
        """Whether an iteration reads nothing that an earlier one wrote, as with a tile that each loads anew."""
        if self.is_own(scope, memory):
            return True
        program = self._program
        writes = [each for each in self._writes.get(memory, ()) if program.holds(scope, each)]
        reads = [each for each in program.reads.get(memory, ()) if program.holds(scope, each)]
        if not (isinstance(scope, Loop) and writes and reads) or any(each.adds for each in writes):
            return False
        depth = len(program.around[scope]) + 1
        last = (*program.parents(writes[-1]), writes[-1])[depth]
        return program.end[last] <= program.order[reads[0]] and all(self._is_steady(each, scope) for each in writes)

    def _is_steady(self, write: Write, loop: Loop) -> bool:
        """Whether it writes the same elements in every iteration."""
        deciding = [write.offset]
        for step in reversed(self._program.parents(write)[len(self._program.around[loop]) + 1 :]):
            if not (isinstance(step, Branch) and _is_in_both_arms(write, step)):
                deciding += step.inputs
        return self._places.number(loop.number) not in self._places.depends(*deciding)


def _is_in_both_arms(write: Write, branch: Branch) -> bool:
    place = write.memory, write.offset
    return all(any(isinstance(x, Write) and (x.memory, x.offset) == place for x in arm.steps) for arm in branch.arms)
