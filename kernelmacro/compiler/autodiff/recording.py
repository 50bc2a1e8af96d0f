"""Runs steps forwards in such a way that the backward kernel can go back through them.

Going back through a step leaves memory as it was before the step, for the arrays that are *watched*: those that an
earlier loop has read, and will read again. A write outside loops keeps the old value, and one inside goes to a `Log`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.needs import Needs, Slice
from kernelmacro.compiler.autodiff.program.overwrites import Tape
from kernelmacro.compiler.autodiff.program.steps import Branch, Loop, Memory, Read, Step, Sweep, Write
from kernelmacro.compiler.autodiff.replay import Replay
from kernelmacro.compiler.autodiff.storage import Log, Storage
from kernelmacro.compiler.autodiff.terms import Term, Writer, blank, plain, refusal, where
from kernelmacro.compiler.ir import walk
from kernelmacro.model.types import ScalarType

IsContended = Callable[[Write], bool]  # whether the kernel itself makes that update atomic


@dataclass
class Record:
    """What is kept of a loop's or a sweep's run."""

    watched: frozenset[Memory]  # when it started
    levels: dict[Memory, Term]  # which undo all of it
    count: ir.Expr = ir.FALSE  # of the iterations
    last_changes: dict[ir.Var, ir.Var] = field(default_factory=dict)  # the iteration, for each of its extremes


class Recorder(Replay):
    def __init__(self, writer: Writer, needs: Needs, storage: Storage, is_contended: IsContended) -> None:
        super().__init__(writer, needs.places, needs.of(None).items)
        self.needs, self.storage, self._is_contended = needs, storage, is_contended
        self.log = cache(lambda memory: Log(storage, memory))
        self.records: dict[Loop | Sweep, Record] = {}
        self.overwritten: dict[Write, ir.Var] = {}
        self.watched: frozenset[Memory] = frozenset()
        self.is_recording = True  # else the steps run many times, or only to reach a later state
        self.levels: dict[Memory, Term] = {}  # where their writes are noted then
        self.taped: dict[Read, Tape] = {}
        self._taping: dict[Read, Tape] = {}
        self._copied: Sweep | None = None  # which is run only to fill the tapes
        self._is_in_branch = False
        self._tapes: dict[Read, ir.Buffer] = {}
        self._last_changes: dict[Loop, dict[ir.Var, ir.Var]] = {}

    @contextmanager
    def setting(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        yield
        vars(self).update(before)

    def local(self, name: str, number: ScalarType, count: int, owner: Step) -> ir.Buffer:
        return self.storage.local(name, number, count, is_of_points=self.places.is_in_a_point(owner))

    def _on_tape(self, read: Read, tape: Tape) -> ir.Load:
        number = read.memory.type
        if not tape.counters:
            pointer = self.storage.scratch(read, read.memory, "seen", number).pointer
            return ir.Load(pointer, self.current(read.offset), (), number)
        count, position = math.prod(most for _, most in tape.counters), Term(plain(0))
        for counter, most in tape.counters:
            position = position * most + self.current(counter)
        buffer = self.local(f"{read.memory.root.name}_seen", number, count, tape.owner)
        return ir.Load(self._tapes.setdefault(read, buffer), position.expr, (), number)

    def read(self, step: Read) -> None:
        self.load(step, self._on_tape(step, self.taped[step]) if step in self.taped else self.place(step))
        if step in self._taping:
            self.writer.set(self._on_tape(step, self._taping[step]), self.values[step.target])

    def write(self, step: Write) -> None:
        memory = step.memory
        if self._copied and not self.needs.overwrites.is_own(self._copied, memory):
            return
        if memory in self.levels:
            self._require_undoable(step)
            self.log(memory).note(self.writer, self.levels[memory], self.place(step))
        elif self.is_recording and memory in self.watched:
            self._require_undoable(step)
            self.storage.zeroed[memory.root] = None
            self.overwritten[step] = self.writer.cell("old", self.place(step))
        super().write(step)

    def _require_undoable(self, step: Write) -> None:
        name, places = step.memory.root.name, self.places
        sweeps = (each for each in self.program.repeats(step) if isinstance(each, Sweep))
        if places.kernel.request.options.has_tiles and any(
            not self.needs.overwrites.is_own(x, step.memory) for x in sweeps
        ):
            message = f"the derivative needs what this overwrites in `{name}`, and a tile has nowhere to keep it"
            raise refusal(step.span, message, "keep the tile in a name while the loop changes it, and store it once")
        if step.memory.is_common and not places.are_apart([step], at_once=True):
            deciding = (each for parent in self.program.parents(step) for each in parent.inputs)
            own = places.threads - places.private_to(step)
            if step.is_atomic or (
                self._is_contended(step) if step.adds else own.isdisjoint(places.depends(step.offset, *deciding))
            ):
                message = (
                    f"the derivative needs what `{name}` held before this, but several threads write one element here"
                )
                raise refusal(step.span, message, "write to a second array")

    def branch(self, step: Branch) -> None:
        """What an arm computes is read again only if that arm ran, but the IR wants it assigned on every path."""
        if self._is_in_branch or not self.is_recording:
            return super().branch(step)
        with self.writer.writing([]) as written, self.setting(_is_in_branch=True):
            super().branch(step)
        inner = (each for each in walk.statements(written) if not isinstance(each, ir.For | ir.Each))
        assigned = (x for each in inner for x in ([each.target] if isinstance(each, ir.Sweep) else walk.targets(each)))
        for variable in dict.fromkeys(assigned):
            self.writer.set(variable, blank(variable.type))
        self.writer.extend(written)

    @contextmanager
    def _recorded(self, step: Loop | Sweep) -> Iterator[Record]:
        if not self.is_recording:
            yield Record(frozenset(), {})
            return
        part = self.needs.of(step) if step in self.needs.activity.steps else Slice()
        kept = self.watched | {each for each in part.read if not self.needs.overwrites.is_refilled(step, each)}
        writes = (each for each in self.program.inside(step) if isinstance(each, Write) and each in self.only)
        levels = {
            each.memory: Term(plain(self.log(each.memory).levels(step, 1))) for each in writes if each.memory in kept
        }
        record = self.records[step] = Record(self.watched, levels)
        for extreme in part.extremes:
            record.last_changes[extreme.carried] = self.writer.cell("last_change", -1)
        with self.setting(is_recording=False, levels=levels, _taping=part.tapes):
            yield record
        self.watched |= {each for each in part.read if not self.needs.overwrites.is_own(step, each)}

    def loop(self, step: Loop) -> ir.Var:
        with self._recorded(step) as record:
            self._last_changes[step] = record.last_changes
            record.count = count = super().loop(step)
        return count

    def at_end(self, step: Loop) -> None:
        for carried, last_change in self._last_changes[step].items():
            is_changed = Term(self.current(step.body.gives[step.carried.index(carried)])) != self.current(carried)
            self.writer.set(last_change, where(is_changed, self.current(step.number), last_change))

    def sweep(self, step: Sweep) -> None:
        with self._recorded(step):
            if any(self.program.holds(step, read) for read in self._taping):
                for part in step.parts:
                    with self.writer.each(self.axes(step.axes_of(part))), self.setting(_copied=self._copied or step):
                        self.body(part)
            with self.setting(_taping={}):
                super().sweep(step)

    def undo(self, levels: dict[Memory, Term]) -> None:
        for memory, level in levels.items():
            self.log(memory).undo(self.writer, level, self.current(memory.root))
