"""Writes steps as IR again. Each time that a step is written, it gets new variables."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.program.places import Places
from kernelmacro.compiler.autodiff.program.steps import (
    Access,
    Body,
    Branch,
    Call,
    Fresh,
    Guard,
    Let,
    Loop,
    Read,
    Step,
    Sweep,
    Write,
)
from kernelmacro.compiler.autodiff.storage import ALONE, ATOMIC, UNKNOWN, add_to
from kernelmacro.compiler.autodiff.terms import Term, Writer
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect


class Replay:
    def __init__(self, writer: Writer, places: Places, only: Container[object]) -> None:
        self.writer, self.places, self.program = writer, places, places.program
        self.only = only  # the steps to write, and the variables to give
        self.values: dict[ir.Var, ir.Expr] = {}  # as they were last written

    def current(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Var):
            return self.values[value] if value in self.program.definition else self.values.get(value, value)
        return walk.map_children(value, self.current)

    def define(self, variable: ir.Var) -> ir.Var:
        self.values[variable] = fresh = replace(variable, temporary=not isinstance(variable.type, ir.ArrayValue))
        return fresh

    def place(self, access: Access) -> ir.Load:
        return access.memory.at(self.current(access.memory.root), self.current(access.offset))

    def company(self, accesses: Sequence[Access]) -> str:
        """Whether other threads may add to the elements that these stand for, at the same time."""
        memory = accesses[0].memory
        if memory.space == "argument" and self.places.kernel.request.options.has_tiles:
            return UNKNOWN  # so may the other points of a sweep
        if not memory.is_common or self.places.are_apart(accesses, at_once=True):
            return ALONE
        is_wide = memory.type.kind in "fc" or memory.type.bits >= 32
        return ATOMIC if memory.space == "shared" and is_wide else UNKNOWN

    def body(self, body: Body) -> None:
        for step in body.steps:
            if step in self.only:
                self.step(step)

    def step(self, step: Step) -> None:
        writer = self.writer
        writer.span = step.span
        match step:
            case Let():
                self.let(step)
            case Read():
                self.read(step)
            case Write():
                self.write(step)
            case Fresh():
                self.fresh(step)
            case Guard():
                writer.emit(walk.map_operands(step.check, self.current))
            case Call():
                self.call(step)
            case Branch():
                self.branch(step)
            case Loop():
                self.loop(step)
            case Sweep():
                self.sweep(step)

    def let(self, step: Let) -> None:
        value = self.current(step.inputs[0])
        self.writer.set(self.define(step.target), value)

    def read(self, step: Read) -> None:
        self.load(step, self.place(step))

    def load(self, step: Read, place: ir.Load) -> None:
        self.values[step.target] = self.held(step, step.target.name, replace(place, type=ir.number_type(step.target)))

    def held(self, step: Read, name: str, value: ir.Expr) -> ir.Var:
        # A temporary would let a later pass take this and a store for one update.
        is_changed = step.memory.is_common and bool(self.program.writes.get(step.memory))
        return self.writer.cell(name, value) if is_changed else self.writer.copy(value, name)

    def write(self, step: Write) -> None:
        if not step.adds:
            return self.writer.set(self.place(step), self.current(step.value))
        others = [each for each in self.program.writes[step.memory] if each.adds]
        add_to(
            self.writer, self.place(step), self.current(step.value), ATOMIC if step.is_atomic else self.company(others)
        )

    def fresh(self, step: Fresh) -> None:
        pass

    def call(self, step: Call) -> None:
        if step.call.results and not any(each in self.only for each in step.call.results):
            if Effect.BLOCK_BARRIER in step.effects:
                self.writer.intrinsic("sync_threads", [])
            return
        call = walk.map_operands(step.call, self.current)
        assert isinstance(call, ir.Intrinsic | ir.Call)
        self.writer.emit(replace(call, results=tuple(map(self.define, call.results))))

    def branch(self, step: Branch) -> None:
        writer, condition = self.writer, self.current(step.condition)
        results = {at: replace(each, temporary=False) for at, each in enumerate(step.results) if each in self.only}
        writer.emit(written := ir.If(step.span, condition, [], []))
        for arm, block in zip(step.arms, walk.blocks(written), strict=True):
            with writer.writing(block):
                self.body(arm)
                for at, result in results.items():
                    writer.set(result, self.current(arm.gives[at]))
        self.values.update((step.results[at], result) for at, result in results.items())

    def loop(self, step: Loop) -> ir.Var:
        """Gives a variable with the number of iterations that ran."""
        writer, count = self.writer, self.writer.cell("done", 0)
        state = self.start(step, [each for each in step.carried if each in self.only])
        with self.iterating(step, count):
            self.body(step.body)
            self.at_end(step)
            until = step.until and writer.copy(self.current(step.until))
            self.advance(step, state)
            if until:
                writer.emit(ir.If(step.span, until, [ir.Break(step.span)], []))
        self.values.update(
            (result, state[each]) for each, result in zip(step.carried, step.results, strict=True) if each in state
        )
        return count

    def at_end(self, step: Loop) -> None:
        """Called where an iteration has computed its values, and still has those that it started with."""

    def start(self, loop: Loop, carried: Sequence[ir.Var]) -> dict[ir.Var, ir.Var]:
        """A variable for each of these, with its first value."""
        state = {each: replace(each, temporary=False) for each in carried}
        for each, variable in state.items():
            self.writer.set(variable, self.current(loop.initial[loop.carried.index(each)]))
        self.values.update(state)
        return state

    def advance(self, loop: Loop, state: dict[ir.Var, ir.Var]) -> None:
        self.writer.span = loop.span
        given = {variable: self.current(loop.body.gives[loop.carried.index(each)]) for each, variable in state.items()}
        given = {variable: value for variable, value in given.items() if value is not variable}
        given = {variable: self.writer.copy(value) if value in given else value for variable, value in given.items()}
        for variable, value in given.items():
            self.writer.set(variable, value)

    @contextmanager
    def iterating(self, step: Loop, count: ir.Var) -> Iterator[None]:
        """The loop as it was written. `count` starts at 0."""
        writer, loop = self.writer, step.range and walk.map_operands(step.range, self.current)
        if isinstance(loop, ir.For):
            written: ir.For | ir.While = replace(loop, counter=replace(loop.counter), body=[])
            self.values[loop.counter] = walk.targets(written)[0]
        else:
            written = ir.While(step.span, ir.TRUE, [])
        writer.emit(written)
        with writer.writing(written.body):
            if not step.range or step.number is not step.range.counter:
                self.values[step.number] = writer.copy(count)
            writer.set(count, Term(count) + 1)
            yield

    def axes(self, axes: Sequence[ir.Axis]) -> tuple[ir.Axis, ...]:
        written = tuple(ir.Axis(replace(counter), self.current(length), most) for counter, length, most in axes)
        self.values.update((old.counter, new.counter) for old, new in zip(axes, written, strict=True))
        return written

    def given(self, part: Body) -> ir.Block:
        """The block of a Reduce or a Product."""
        with self.writer.writing([]) as block:
            self.body(part)
            block += (ir.Give(self.writer.span, self.current(each)) for each in part.gives)
        return block

    def sweep(self, step: Sweep) -> None:
        if step.target and step.target not in self.only:
            return
        form = replace(step.form, axes=self.axes(step.form.axes))
        blocks = iter([self.given(part) for part in step.parts])
        if step.target and not isinstance(form, ir.Each):
            form = replace(form, target=self.define(step.target))
        self.writer.emit(walk.map_blocks(form, lambda _: next(blocks)))
