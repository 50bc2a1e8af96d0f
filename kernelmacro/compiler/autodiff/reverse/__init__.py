"""Reverse mode: the backward kernel runs the steps, and then goes back through them with their adjoints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.claims import claim
from kernelmacro.compiler.autodiff.program.steps import Body, Branch, Call, Guard, Let, Loop, Read, Step, Sweep, Write
from kernelmacro.compiler.autodiff.reverse.adjoints import Adjoint, Adjoints
from kernelmacro.compiler.autodiff.reverse.collectives import back_through_call
from kernelmacro.compiler.autodiff.reverse.loops import back_through_loop
from kernelmacro.compiler.autodiff.reverse.sweeps import back_through_sweep
from kernelmacro.compiler.autodiff.terms import Term, is_inexact, wide
from kernelmacro.compiler.ir import walk


class Backward(Adjoints):
    def through(self, body: Body, seed: Callable[[], None]) -> None:
        steps = list(body.steps)
        while steps and steps[-1] not in self.activity.steps:
            steps.pop()
        # With nothing after a branch, each arm can be gone back through as soon as it has run.
        last = steps[-1] if steps and isinstance(steps[-1], Branch) else None
        self.body(Body([each for each in steps if each is not last]))
        self._back(body, steps, seed, last)

    def _back(self, body: Body, steps: Sequence[Step], seed: Callable[[], None], not_run: Step | None = None) -> None:
        writer = self.writer
        pieces: list[Callable[[], None]] = [partial(self._step, x, body, x is not not_run) for x in reversed(steps)]
        for write in (seed, *pieces):
            opening = self.openings[body] = ir.Block()
            with writer.writing([]) as block:
                write()
            writer.extend([*opening, *block])

    def _step(self, step: Step, body: Body, has_run: bool) -> None:
        self.writer.span, is_active = step.span, step in self.activity.steps
        if not is_active and step not in self.only:
            return
        match step:
            case Let() if is_active:
                self._let(step, body)
            case Read() if is_active:
                self._read(step)
            case Write():
                self._write(step, is_active)
            case Call() if is_active:
                back_through_call(self, step)
            case Branch():
                self._branch(step, has_run)
            case Loop():
                back_through_loop(self, step, body)
            case Sweep():
                back_through_sweep(self, step)

    def _let(self, step: Let, body: Body) -> None:
        if isinstance(step.target.type, ir.ArrayValue):
            return self.accumulate_array(step.value, self.arrays.pop(step.target, None), body)
        if (adjoint := self.found.pop(step.target, None)) is None:
            return
        rule = step.rule
        for position, operand in rule.sources:
            if operand in self.activity:
                share = rule.backward(self.writer, position, adjoint.value, self.current).expr
                passed = Adjoint(share, adjoint.is_used, adjoint.is_suspect or rule.may_be_infinite(position))
                self.add(operand, self.doubtful(passed.settled) if rule.may_cut(position) else passed)

    def _read(self, step: Read) -> None:
        adjoint = self.take(step.target)
        if step in self.sinks:
            if sink := self.sinks[step]:
                self.add(sink, adjoint)
        elif not self.is_muted(step.memory):
            self.add_to_memory(step, self.current(step.offset), adjoint.settled)

    def _write(self, step: Write, is_active: bool) -> None:
        if is_active:
            place = self.shadow(step.memory, self.current(step.offset))
            if step.adds or self.is_muted(step.memory):
                taken = self.writer.let(place)
            else:
                if self.needs.is_contested(step):
                    claim(self, self.storage, step)
                taken = self.shadows.take(self.writer, step, place)
            taken = self.writer.let(taken.to(wide(place.type)))
            is_read = any(each in self.activity.steps for each in self.program.reads.get(step.memory, ()))
            is_cotangent = step.memory.space == "argument" and not is_read and not self.shadows.is_hidden(step)
            self.accumulate(step.value, Adjoint(taken.expr) if is_cotangent else self.doubtful(taken))
        if old := self.overwritten.pop(step, None):
            self.writer.set(self.place(step), old)

    def _can_run_again(self, step: Branch) -> bool:
        """Whether its arms only compute. Running one again keeps fewer values alive than saving them would."""
        inner = (each for each in self.program.inside(step) if each in self.only)
        return all(
            not self.program.writes.get(each.memory)
            if isinstance(each, Read)
            else isinstance(each, Let | Guard | Branch)
            for each in inner
        )

    def _branch(self, step: Branch, has_run: bool) -> None:
        writer, condition = self.writer, self.current(step.condition)
        numbers = {at: self.found.pop(each) for at, each in enumerate(step.results) if each in self.found}
        arrays = {at: self.arrays.pop(each) for at, each in enumerate(step.results) if each in self.arrays}

        def seed(arm: Body) -> None:
            for at, adjoint in numbers.items():
                self.accumulate(arm.gives[at], adjoint)
            for at, array in arrays.items():
                self.accumulate_array(arm.gives[at], array, arm)

        arms = []
        for arm in step.arms:
            with self.scope() as written:
                if not has_run or self._can_run_again(step):
                    self.through(arm, partial(seed, arm))
                else:
                    self.body(Body([each for each in arm.steps if self._is_about_integers(each)]))
                    self._back(arm, arm.steps, partial(seed, arm))
            arms.append(written)
        writer.span, merged = step.span, dict[ir.Var, Adjoint | ir.Var]()
        for variable in {**arms[0][1], **arms[1][1]}:
            one, other = (found.get(variable) for _, found in arms)
            if one and one == other:  # so it is from before the branch
                merged[variable] = one
                continue
            merged[variable] = joined = ir.Var(f"d_{variable.name}", wide(variable.type))
            for (block, _), adjoint in zip(arms, (one, other), strict=True):
                with writer.writing(block):
                    writer.set(joined, adjoint.settled if adjoint else 0)
        writer.emit(ir.If(step.span, condition, arms[0][0], arms[1][0]))
        for variable, value in merged.items():
            self.add(variable, value if isinstance(value, Adjoint) else self.doubtful(Term(value)))

    def _is_about_integers(self, step: Step) -> bool:
        """These are run again, so that the analyses of ranges and of races still see how an index came about."""
        is_plain = isinstance(step, Guard) or (isinstance(step, Let) and not is_inexact(step.target.type))
        nodes = walk.nodes(*step.inputs) if is_plain else []
        return is_plain and not any(is_inexact(node.type) or isinstance(node.type, ir.ArrayValue) for node in nodes)
