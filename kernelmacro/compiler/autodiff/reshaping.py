"""Rewrites the loops and sweeps that are hard to go back through, so that they compute the same in an easier way.

An element that a loop updates becomes a variable, which needs no memory for its checkpoints. A sweep whose derivative
could not take its points in any order becomes loops.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.prepare import as_loops
from kernelmacro.compiler.autodiff.program.broadcasts import can_stay_unordered
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.steps import Access, Fresh, Guard, Let, Loop, Memory, Read, Sweep, Write
from kernelmacro.compiler.autodiff.replay import Replay
from kernelmacro.compiler.autodiff.terms import Term, Writer, blank, where
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.members import member_address


@dataclass(eq=False)
class _Cell:
    accesses: list[Access]  # of one element
    value: ir.Var
    is_held: ir.Var | None = None  # if the loop may not touch the element at all
    is_changed: ir.Var | None = None


class _Everything:
    def __contains__(self, item: object) -> bool:
        return True


def reshaped(needs: Needs, writer: Writer) -> ir.Block | None:
    """Prepared IR again, or None if nothing is to change."""
    reshaping = _Reshaping(writer, needs)
    if not (reshaping.cells or reshaping.ordered):
        return None
    reshaping.body(needs.program.body)
    return writer.block


class _Reshaping(Replay):
    def __init__(self, writer: Writer, needs: Needs) -> None:
        super().__init__(writer, needs.places, _Everything())
        self.cells: defaultdict[Loop, list[_Cell]] = defaultdict(list)
        self._cell_of: dict[Access, _Cell] = {}
        active = [step for step in self.program.steps if step in needs.activity.steps]
        self.ordered = {step for step in active if isinstance(step, Sweep) and not can_stay_unordered(needs, step)}
        for loop in (step for step in active if isinstance(step, Loop)):
            if not any(self.program.barriers(loop)):
                for memory in self.program.writes:
                    for cell in self._cells(loop, memory):
                        self.cells[loop].append(cell)
                        self._cell_of.update(dict.fromkeys(cell.accesses, cell))

    def _cells(self, loop: Loop, memory: Memory) -> Iterator[_Cell]:
        program = self.program
        reads, writes = (
            [x for x in kind.get(memory, ()) if program.holds(loop, x)] for kind in (program.reads, program.writes)
        )
        accesses: list[Access] = sorted([*reads, *writes], key=program.order.__getitem__)
        if not (reads and writes) or memory.space == "value" or any(each in self._cell_of for each in accesses):
            return
        if any(memory.root in call.read for call in program.calls if program.holds(loop, call)):
            return
        sweeps = (outer for each in accesses for outer in program.parents(each) if isinstance(outer, Sweep))
        if any(program.inner_variables(x.offset, loop) for x in accesses) or any(
            program.holds(loop, x) for x in sweeps
        ):
            return
        groups: defaultdict[object, list[Access]] = defaultdict(list)
        for access in accesses:
            groups[self.places.indices(access)].append(access)
        known = self.places.threads.union(*map(self.places.own_coordinates, program.parents(loop)))
        pairs = (pair for one, other in combinations(groups.values(), 2) for pair in product(one, other))
        if all(self.places.agreed(*pair, known) is None for pair in pairs):
            for group in groups.values():
                if not all(isinstance(each, Write) and each.adds for each in group):  # other threads may add too
                    yield _Cell(group, ir.Var(memory.root.name, memory.type))

    def _place(self, access: Access, loop: Loop) -> ir.Load:
        return access.memory.at(access.memory.root, self.current(self.program.expanded(access.offset, loop)))

    def loop(self, step: Loop) -> ir.Var:
        if not (cells := self.cells.get(step)):
            return super().loop(step)
        writer = self.writer
        start, stop, stride = (
            (Term(self.current(each)) for each in walk.operands(step.range)) if step.range else [None] * 3
        )
        runs = writer.let(where(stride > 0, start < stop, start > stop) if stride and start and stop else ir.TRUE)
        with writer.only_if(runs):
            for guard in step.body.steps:  # the checks of the elements' indices
                if isinstance(guard, Guard) and not any(self.program.inner_variables(x, step) for x in guard.inputs):
                    writer.emit(walk.map_operands(guard.check, lambda x: self.current(self.program.expanded(x, step))))
        for cell in cells:
            first = cell.accesses[0]
            writer.set(cell.value, blank(cell.value.type))
            cell.is_changed = writer.cell("is_changed", ir.FALSE)
            if first not in step.body.steps:
                cell.is_held = writer.cell("is_held", ir.FALSE)
            elif not isinstance(first, Write) or first.adds:
                with writer.writing(writer.block, first.span), writer.only_if(runs):
                    writer.set(cell.value, self._place(first, step))
        count = super().loop(step)
        for cell in cells:
            if writes := [each for each in cell.accesses if isinstance(each, Write)]:
                is_sure = any(each in step.body.steps for each in writes)
                with (
                    writer.writing(writer.block, step.span),
                    writer.only_if(runs if is_sure else cell.is_changed or ir.TRUE),
                ):
                    writer.set(self._place(writes[0], step), cell.value)
        return count

    def _hold(self, cell: _Cell, access: Access) -> None:
        if cell.is_held:
            if not isinstance(access, Write) or access.adds:
                with self.writer.only_if(~Term(cell.is_held)):
                    self.writer.set(cell.value, self.place(access))
            self.writer.set(cell.is_held, ir.TRUE)

    def let(self, step: Let) -> None:
        value = self.current(step.value)  # with any surrogate
        self.writer.set(self.define(step.target), value)

    def read(self, step: Read) -> None:
        if not (cell := self._cell_of.get(step)):
            return super().read(step)
        self._hold(cell, step)
        self.writer.set(self.define(step.target), cell.value)

    def write(self, step: Write) -> None:
        writer, place, value, cell = self.writer, self.place(step), self.current(step.value), self._cell_of.get(step)
        if cell and cell.is_changed:
            self._hold(cell, step)
            writer.set(cell.is_changed, ir.TRUE)
        elif step.is_atomic:
            address = ir.Op("element_address", (place.pointer, place.offset), place.pointer.type)
            writer.intrinsic("atomic_add", [member_address(address, place.path), value], [place.type])
            return
        target = cell.value if cell else place
        writer.set(target, (Term(target).to(ir.number_type(value)) + value).to(place.type) if step.adds else value)

    def fresh(self, step: Fresh) -> None:
        self.writer.intrinsic("declare_local", [step.root])

    def sweep(self, step: Sweep) -> None:
        with self.writer.writing([]) as written:
            super().sweep(step)
        self.writer.extend(as_loops(written, self.places.kernel) if step in self.ordered else written)
