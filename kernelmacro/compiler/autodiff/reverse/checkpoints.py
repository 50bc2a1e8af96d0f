"""Gives the iterations of a loop their states in reverse order, from a fixed number of checkpoints.

The schedule is Griewank's binomial one (1992). With `c` checkpoints, and each iteration run at most `r` more times, it
goes back through `(c + r)! / (c! r!)` iterations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.overwrites import most_iterations
from kernelmacro.compiler.autodiff.program.steps import Loop, Memory, Sweep
from kernelmacro.compiler.autodiff.reverse.adjoints import Adjoints
from kernelmacro.compiler.autodiff.terms import ALL_LANES, Like, Term, Writer, apply, element_of, plain
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.model.types import F32, INT, ScalarType

# Bytes for the checkpoints of one loop. A GPU reserves a thread's own for every thread that it could hold.
_OWN_BYTES = {True: 2 << 10, False: 16 << 10}
_LOG_BYTES = {"shared": 16 << 10, "local": 64 << 10, "value": 64 << 10}
_FEWEST, _MOST, _MOST_LOGGED = 4, 1024, 64
_IN_SCRATCH = 16  # checkpoints, each as large as an argument
_IN_ROWS = 8  # checkpoints, each as large as a tile's arrays


def settle(back: Adjoints, loop: Loop, levels: dict[Memory, Term]) -> None:
    """Undoes those levels. Other threads may be using the memory, if the loop has a barrier."""
    effects = Effect.NONE
    for call in back.program.barriers(loop) if back.activity.communicates else ():
        effects |= call.effects

    def barrier() -> None:
        if Effect.BLOCK_BARRIER in effects:
            back.writer.intrinsic("sync_grid" if Effect.GRID_BARRIER in effects else "sync_threads", [])
        elif Effect.WARP_BARRIER in effects:
            back.writer.intrinsic("sync_warp", [ALL_LANES])

    is_undone = any(memory.is_common for memory in levels)
    if is_undone or any(memory.is_common for memory in back.needs.of(loop).written):
        barrier()
    back.undo(levels)
    if is_undone:
        barrier()


class Iteration:
    """The variables by which code knows which iteration of the loop it is."""

    def __init__(self, back: Adjoints, loop: Loop) -> None:
        self._back, self._loop = back, loop
        self._number = back.define(loop.number)
        self._counter = (
            back.define(loop.range.counter) if loop.range and loop.range.counter is not loop.number else None
        )

    def start_at(self, number: Like, counter: ir.Expr | None = None) -> None:
        writer, counted = self._back.writer, self._loop.range
        writer.set(self._number, number)
        if counted is None:
            return
        start, stop, step = (Term(self._back.current(each)) for each in walk.operands(counted))
        if self._counter:
            writer.set(self._counter, counter or start + Term(self._number) * step)
        if counter is None:
            value = Term(self._counter or self._number)
            facts = [value >= start, value < stop] if counted.direction > 0 else [value <= start, value > stop]
            writer.take_for_granted(Term(self._number) >= 0, *facts * bool(counted.direction))


def _bytes(of: ir.ValueType) -> int:
    number = of.element if isinstance(of, ir.ArrayValue) else of
    assert isinstance(number, ScalarType)
    return number.bits // 8 * getattr(of, "count", 1)


class Checkpoints:
    def __init__(self, back: Adjoints, loop: Loop) -> None:
        self._back, self._loop, self._part = back, loop, back.needs.of(loop)
        self._state = {each: replace(each, temporary=False) for each in self._part.state}
        is_refilled = back.needs.overwrites.is_refilled
        written = [each for each in back.program.writes if each in self._part.written]
        self.logged = [each for each in written if each in self._part.read and not is_refilled(loop, each)]
        if self._state or self.logged:  # then iterations are also run only to reach later ones
            self.logged += (each for each in written if each in back.watched and each not in self.logged)
        is_shared_out = not any(isinstance(each, Sweep) for each in back.program.parents(loop))
        self._has_rows = is_shared_out and any(isinstance(each.type, ir.ArrayValue) for each in self._state)
        self._slots = self._count_slots()
        self._places: dict[ir.Var, Callable[[Term, Term], ir.Load]] = {}

    def _count_slots(self) -> int:
        limits = [_IN_ROWS] * self._has_rows
        for memory in self.logged:
            count = getattr(memory.root, "count", 0) or getattr(memory.root.type, "count", 0)
            size = count * memory.width * (_bytes(memory.type) + 4)
            limits.append(
                _IN_SCRATCH if memory.space == "argument" else _LOG_BYTES[memory.space] // size if size else 0
            )
        if self.logged or self._has_rows:  # the caller may supply these, so they cannot depend on the target
            slots = min(*limits, _MOST_LOGGED)
        else:
            size = sum(_bytes(each.type) for each in self._state) + _bytes(INT)
            slots = min(_OWN_BYTES[self._back.writer.on_gpu] // size, _MOST)
        return min(max(slots, _FEWEST), most_iterations(self._loop) or _MOST)

    def begin(self) -> None:
        """Starts the code that goes back through one iteration."""
        writer = self._back.writer
        if not (self._state or self.logged):
            settle(self._back, self._loop, {})
        for each, variable in self._state.items():
            self._back.values[each] = writer.copy(variable, each.name)

    def _keep(self, variable: ir.Var) -> Callable[[Term, Term], ir.Load]:
        """Where its element at an offset lies in a checkpoint."""
        back, of = self._back, variable.type
        number = of.element if isinstance(of, ir.ArrayValue) else ir.number_type(variable).sized
        count, address = getattr(of, "count", 1), back.writer.address
        if isinstance(of, ir.ArrayValue) and self._has_rows:
            (rows, start), tile = back.storage.rows(number, count * self._slots), Term(plain(0, address))
            for index, size in zip(back.places.kernel.indices, back.places.kernel.over, strict=True):
                tile = tile * size + index
            first = tile * rows.layer_size + start
            return lambda slot, offset: ir.Load(
                rows.pointer, (first + slot.to(address) * count + offset).expr, (), number
            )
        buffer = back.local(f"{variable.name}_at", number, count * self._slots, self._loop)
        return lambda slot, offset: ir.Load(buffer, (slot.to(address) * count + offset).expr, (), number)

    def _move(self, slot: Term, *, saves: bool) -> None:
        writer = self._back.writer
        for variable in self._state.values():
            if variable not in self._places:
                self._places[variable] = self._keep(variable)
            if not isinstance(variable.type, ir.ArrayValue):
                kept = replace(
                    self._places[variable](slot, Term(plain(0, writer.address))), type=ir.number_type(variable)
                )
                writer.set(*((kept, variable) if saves else (variable, kept)))
                continue
            if not saves:
                writer.set(variable, ir.Op("undefined", (), variable.type))
            with writer.each_element(variable.type) as at:
                own = element_of(variable, at, writer.address)
                kept = self._places[variable](slot, Term(own.offset))
                writer.set(*((kept, own) if saves else (own, kept)))

    def _levels(self, slot: Term) -> dict[Memory, Term]:
        key = len(self._back.program.repeats(self._loop)), self._slots
        return {memory: slot + self._back.log(memory).levels(key, self._slots) for memory in self.logged}

    def _restore(self, slot: Term) -> None:
        self._move(slot, saves=False)
        settle(self._back, self._loop, self._levels(slot))

    def _advance(self, number: Term, slot: Term) -> None:
        back, loop = self._back, self._loop
        Iteration(back, loop).start_at(number)
        back.values.update(self._state)
        back.values.update((each, plain(loser, ir.number_type(each))) for each, loser in self._part.extremes)
        with back.setting(is_recording=False, levels=self._levels(slot)):
            back.body(loop.body)
        back.advance(loop, self._state)

    def go_back(self, count: Term, iteration: Iteration, block: ir.Block) -> None:
        back, writer, loop = self._back, self._back.writer, self._loop
        for each, variable in self._state.items():
            writer.set(variable, back.current(loop.initial[loop.carried.index(each)]))

        def stretch(top: Term, first: Term, length: Term) -> None:
            """These iterations have a checkpoint each."""
            with writer.looping(0, length - 1) as k:
                self._move(top + k, saves=True)
                self._advance(first + k, top + k)
            self._move(top + length - 1, saves=True)
            with writer.looping(length - 1, -1, -1, -1) as k:
                self._restore(top + k)
                iteration.start_at(first + k)
                writer.extend(block)

        if (most := most_iterations(loop)) is not None and most <= self._slots:
            with writer.only_if(count > 0):
                return stretch(Term(plain(0)), Term(plain(0)), count)
        top, first, end = writer.cell("top", 0), writer.cell("first", 0), writer.cell("end", count)
        starts = ir.Load(back.local("starts", INT.sized, self._slots, loop), top, (), INT)
        with writer.looping(0, count):  # each round goes back through at least one iteration
            with writer.repeating(Term(end) - first > self._slots - Term(top)):
                next_first = writer.let(Term(first) + _split(writer, Term(end) - first, self._slots - 1 - Term(top)))
                self._move(Term(top), saves=True)
                writer.set(starts, first)
                with writer.looping(first, next_first) as number:
                    self._advance(number, Term(top))
                writer.set(first, next_first)
                writer.set(top, Term(top) + 1)
            stretch(Term(top), Term(first), writer.let(Term(end) - first))
            writer.emit(ir.If(loop.span, (Term(top) == 0).expr, [ir.Break(loop.span)], []))
            writer.set(end, first)
            writer.set(top, Term(top) - 1)
            writer.set(first, starts)
            self._restore(Term(top))


def _split(writer: Writer, length: Term, free: Term) -> Term:
    """How many iterations to run before the next checkpoint. Rounding costs only time."""
    step = writer.cell("step", length - 1)
    with writer.only_if(free > 1):
        total, room = writer.let(length.to(F32)), writer.let(free.to(F32))
        reach, runs = writer.cell("reach", plain(1, F32)), writer.cell("runs", plain(0, F32))
        further = Term(reach) * (room + runs + 1) / (Term(runs) + 1)
        with writer.repeating(further < total):
            writer.set(reach, further)
            writer.set(runs, Term(runs) + 1)
        best = apply("fmin", reach, total - Term(reach) * room / (room + runs)).to(INT)
        writer.set(step, apply("minimum", apply("maximum", best, 1), step))
    return Term(step)
