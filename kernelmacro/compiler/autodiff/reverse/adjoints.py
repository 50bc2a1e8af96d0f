"""The *adjoint* of a value is the derivative of the caller's loss by it. This keeps those found so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.steps import Body, Loop, Memory, Read, Sweep
from kernelmacro.compiler.autodiff.recording import IsContended, Recorder
from kernelmacro.compiler.autodiff.reverse.shadows import Shadows
from kernelmacro.compiler.autodiff.storage import ALONE, Storage, add_to
from kernelmacro.compiler.autodiff.terms import Like, Term, Writer, blank, element_of, plain, where, wide


class Adjoint(NamedTuple):
    """A value that a branch did not use has the adjoint 0, and may be infinite or NaN. That must give 0 too, not NaN.

    So where control flow may have made an adjoint zero, it has a condition. All that follows from it keeps the
    condition, and is replaced by 0 only once it is added to something else.
    """

    value: ir.Expr
    is_used: ir.Expr | None = None
    is_suspect: bool = False  # it may be NaN where it is not used

    @property
    def settled(self) -> Term:
        return where(self.is_used, self.value, 0) if self.is_used and self.is_suspect else Term(self.value)


class Adjoints(Recorder):
    """The state of writing a backward kernel."""

    def __init__(
        self, writer: Writer, needs: Needs, storage: Storage, is_contended: IsContended, shadows: Shadows
    ) -> None:
        super().__init__(writer, needs, storage, is_contended)
        self.activity, self.shadows = needs.activity, shadows
        self.found: dict[ir.Var, Adjoint] = {}  # of numbers, since the start of the innermost scope
        self.arrays: dict[ir.Var, ir.Var] = {}  # of array values, which are added to in place
        self.openings: dict[Body, ir.Block] = {}  # where an adjoint of an array of that body can start as zeros
        # A sweep is gone back through several times. In all but one, it changes no memory, and gives one sum.
        self.muted: Sweep | None = None
        self.sinks: dict[Read, ir.Var | None] = {}  # what these add to in place of memory
        self.pinned: dict[ir.Var, ir.Var] = {}  # counters that a sweep around them supplies

    def through(self, body: Body, seed: Callable[[], None]) -> None:
        """Runs the body, lets `seed` add to the adjoints of what it gives, and goes back through it."""
        raise NotImplementedError

    @contextmanager
    def scope(self) -> Iterator[tuple[ir.Block, dict[ir.Var, Adjoint]]]:
        """Gives what is written inside, and what that adds to the adjoints of the numbers from outside."""
        with self.writer.writing([]) as block, self.setting(found={}, watched=self.watched):
            yield block, self.found

    @contextmanager
    def rerunning(self, step: Loop | Sweep) -> Iterator[None]:
        part = self.needs.of(step)
        with self.setting(only=part.items, taped=self.taped | part.tapes, watched=self.records[step].watched):
            yield

    def doubtful(self, value: Like) -> Adjoint:
        """An adjoint that control flow may have made zero."""
        held = self.writer.let(value, "adjoint")
        return Adjoint(held.expr, (held != 0).expr)

    def take(self, variable: ir.Var) -> Adjoint:
        return self.found.pop(variable, None) or Adjoint(blank(wide(variable.type)), ir.FALSE)

    def accumulate(self, value: ir.Expr, adjoint: Adjoint) -> None:
        if isinstance(value, ir.Var) and value in self.activity:
            self.add(value, adjoint)

    def add(self, variable: ir.Var, adjoint: Adjoint) -> None:
        writer, name = self.writer, f"d_{variable.name}"
        new = adjoint._replace(value=writer.let(Term(adjoint.value).to(wide(variable.type)), name).expr)
        if (old := self.found.get(variable)) is None:
            self.found[variable] = new
        elif old.is_used == new.is_used:
            total = writer.let(Term(old.value) + new.value, name)
            self.found[variable] = Adjoint(total.expr, new.is_used, old.is_suspect or new.is_suspect)
        else:
            total = writer.let(old.settled + new.settled, name)
            self.found[variable] = self.doubtful(total) if old.is_used and new.is_used else Adjoint(total.expr)

    def summed(self, found: dict[ir.Var, Adjoint]) -> dict[ir.Var, Adjoint]:
        """Ends code that repeats, by adding what it has found to variables. It gives those."""
        totals = {each: ir.Var(f"d_{each.name}", wide(each.type)) for each in found}
        for each, total in totals.items():
            self.writer.set(total, Term(total) + found[each].settled)
        return {each: Adjoint(total, found[each].is_used) for each, total in totals.items()}

    def repeated(self, block: ir.Block, totals: dict[ir.Var, Adjoint], *, surely_runs: bool = False) -> None:
        """Writes a loop whose body ends with those sums."""
        for total, *_ in totals.values():
            assert isinstance(total, ir.Var)
            self.writer.set(total, 0)
        self.writer.extend(block)
        for variable, (total, is_used, _) in totals.items():
            self.add(variable, Adjoint(total) if surely_runs and is_used is None else self.doubtful(total))

    def of_array(self, array: ir.Var) -> ir.Var:
        if array not in self.arrays:
            with self.writer.writing(self.openings[self.program.home(array)]):
                self.arrays[array] = self.writer.zeros(f"d_{array.name}", array.type)
        return self.arrays[array]

    def accumulate_array(self, array: ir.Expr, adjoint: ir.Var | None, body: Body) -> None:
        """Adds all of one array value to the adjoint of another, in the course of that body."""
        if (
            adjoint is None
            or not isinstance(array, ir.Var)
            or array not in self.activity
            or self.is_muted(Memory(array))
        ):
            return
        writer = self.writer
        if array not in self.arrays and self.program.home(array) is body:
            self.arrays[array] = writer.cell(f"d_{array.name}", adjoint)
            return
        total = self.of_array(array)
        with writer.each_element(array.type) as at:
            add_to(writer, element_of(total, at, writer.address), element_of(adjoint, at, writer.address), ALONE)

    def is_muted(self, memory: Memory) -> bool:
        return self.muted is not None and not self.needs.overwrites.is_own(self.muted, memory)

    def shadow(self, memory: Memory, offset: ir.Expr) -> ir.Load:
        is_value = isinstance(memory.root, ir.Var) and memory.space == "value"
        pointer = self.of_array(memory.root) if is_value else self.shadows.pointer(memory.root)  # type: ignore[arg-type]
        return memory.at(pointer, offset)

    def add_to_memory(self, read: Read, offset: ir.Expr, value: Like) -> None:
        place = self.shadow(read.memory, offset)
        if read in self.shadows.stored:
            return self.writer.set(place, Term(plain(value)).to(place.type))
        if read in (neighbours := self.shadows.stencil.neighbours):
            return add_to(self.writer, place, value, list(neighbours).index(read))
        others = [each for each in self.program.reads[read.memory] if each in self.activity.steps]
        add_to(self.writer, place, value, self.company(others))
