"""Forward mode: the steps run in their own order, and each active value has a *tangent* beside it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache, reduce

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.autodiff.claims import claim
from kernelmacro.compiler.autodiff.program.needs import Needs
from kernelmacro.compiler.autodiff.program.steps import Access, Body, Branch, Call, Let, Loop, Read, Step, Sweep, Write
from kernelmacro.compiler.autodiff.program.tidying import passed_lists
from kernelmacro.compiler.autodiff.replay import Replay
from kernelmacro.compiler.autodiff.reverse.sweeps import factor_type
from kernelmacro.compiler.autodiff.storage import ALONE, Storage, add_to
from kernelmacro.compiler.autodiff.terms import Term, Writer, blank, element_of, where, wide
from kernelmacro.compiler.operations.table import typed
from kernelmacro.model.derivatives import Part
from kernelmacro.model.types import ScalarType


class Forward(Replay):
    def __init__(
        self, writer: Writer, needs: Needs, storage: Storage, inputs: Collection[ir.Expr], outputs: Collection[ir.Expr]
    ) -> None:
        self._needed, self._activity = needs.of(None).items, needs.activity
        self._is_contested = needs.is_contested
        self._storage, self._inputs, self._outputs = storage, inputs, outputs
        self._tangents: dict[ir.Expr, ir.Var] = {}
        self._values_of: dict[ir.Var, ir.Expr] = {}
        self._shadow = cache(self._new_shadow)
        wanted: set[object] = {*self._needed, *self._activity.steps}
        super().__init__(writer, needs.places, wanted)
        for step in self.program.steps:
            if isinstance(step, Branch | Loop):
                wanted.update(self._pass_tangents(step))
        for root in inputs:
            if root in outputs:
                self._shadow(root)

    def tangent(self, value: ir.Expr) -> ir.Var:
        """A variable that stands for it, as the steps' own variables do for their values."""
        if value not in self._tangents:
            of = (
                ir.ArrayValue(wide(value.type), shape=value.type.shape)
                if isinstance(value.type, ir.ArrayValue)
                else wide(value.type)
            )
            self._tangents[value] = tangent = ir.Var(f"d_{getattr(value, 'name', 't')}", of)
            self._values_of[tangent] = value
        return self._tangents[value]

    def _pass_tangents(self, step: Branch | Loop) -> list[ir.Var]:
        """Lets the step pass on the tangents of its active values too."""
        passed = step.results if isinstance(step, Branch) else step.carried
        active = [at for at, each in enumerate(passed) if each in self._activity]
        for values in passed_lists(step):
            values.extend([self.tangent(values[at]) for at in active])
        return passed[len(passed) - len(active) :]

    def current(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Var) and value in self._values_of and self._values_of[value] not in self._activity:
            return (
                self.writer.zeros(value.name, value.type)
                if isinstance(value.type, ir.ArrayValue)
                else blank(value.type)
            )
        return super().current(value)

    def _of(self, value: ir.Expr) -> ir.Expr:
        return self.current(self.tangent(value))

    def _new_shadow(self, root: ir.Expr) -> ir.Var:
        accesses = [each for each in self.program.steps if isinstance(each, Access) and each.memory.root is root]
        is_read = any(isinstance(each, Read) and each in self._activity.steps for each in accesses)
        writes = [each for each in accesses if isinstance(each, Write)]
        is_summed = any(each.adds or is_read for each in writes)
        part = Part((), (), "zeros", element="wide" * is_summed, purpose="tangent")
        if root in self._inputs or isinstance(root, ir.Buffer):
            part = part._replace(source="tangent" if root in self._inputs else "anything")
        return self._storage.derivative(root, part._replace(gives="tangent") if root in self._outputs else part)

    def _place(self, access: Access) -> ir.Load:
        root = access.memory.root
        return access.memory.at(
            self._of(root) if access.memory.space == "value" else self._shadow(root), self.current(access.offset)
        )

    def step(self, step: Step) -> None:
        is_active = step in self._activity.steps
        if isinstance(step, Call) and any(each in self._activity for each in step.outputs):
            if any(each in self._needed for each in step.outputs):
                super().step(step)
            arguments = (self._of(step.inputs[0]), *map(self.current, step.inputs[1:]))
            self.writer.emit(
                replace(step.call, arguments=arguments, results=(self.define(self.tangent(step.outputs[0])),))
            )
        elif isinstance(step, Sweep) and step.target:
            self._sum(step, step.target)
        elif step in self._needed:
            super().step(step)
        if not is_active:
            return
        self.writer.span = step.span
        if isinstance(step, Let):
            self._let(step)
        elif isinstance(step, Read):
            value = Term(place := self._place(step)).to(wide(place.type))
            self.values[self.tangent(step.target)] = self.held(step, f"d_{step.target.name}", value.expr)
        elif isinstance(step, Write):
            place, change = self._place(step), self._of(step.value)
            if self._is_contested(step):
                claim(self, self._storage, step)
            if not step.adds:
                self.writer.set(place, Term(change).to(place.type))
            elif step.value in self._activity:
                add_to(
                    self.writer, place, change, self.company([x for x in self.program.writes[step.memory] if x.adds])
                )

    def _let(self, step: Let) -> None:
        writer, tangent = self.writer, self.tangent(step.target)
        if isinstance(tangent.type, ir.ArrayValue):
            source = self._of(step.value) if isinstance(step.value, ir.Var) else blank(tangent.type)
            return writer.set(self.define(tangent), source)
        terms = []
        for position, operand in step.rule.sources:
            if operand in self._activity:
                term = step.rule.forward(writer, position, change := self._of(operand), self.current)
                # A value that does not change may have an infinite slope, as a constant 0 has under a root.
                terms.append(
                    writer.let(where(Term(change) == 0, 0, term) if step.rule.may_be_infinite(position) else term)
                )
        total = reduce(lambda one, other: one + other, terms)
        writer.set(self.define(tangent), total)

    def _giving(self, part: Body, value: ir.Expr, of: ScalarType) -> ir.Block:
        *steps, last = self.given(Body(part.steps, [value]))
        assert isinstance(last, ir.Give)
        return [*steps, ir.Give(last.span, operations.cast(last.value, of))]

    def _sum(self, step: Sweep, target: ir.Var) -> None:
        writer, form = self.writer, step.form
        self.sweep(step)
        if target not in self._activity:
            return
        tangent = self.tangent(target)
        if isinstance(form, ir.Reduce):
            axes, (part,) = self.axes(form.axes), step.parts
            body = self._giving(part, self.tangent(part.gives[0]), wide(target.type))
            return writer.emit(
                replace(form, target=self.define(tangent), identity=typed(0, wide(target.type)), axes=axes, body=body)
            )
        assert isinstance(form, ir.Product)
        terms = []
        for moving in (part for part in step.parts if part.gives[0] in self._activity):
            axes = self.axes(form.axes)
            gives = (self.tangent(part.gives[0]) if part is moving else part.gives[0] for part in step.parts)
            left, right = (
                self._giving(part, value, factor_type(step)) for part, value in zip(step.parts, gives, strict=True)
            )
            terms.append(term := replace(tangent))
            writer.emit(replace(form, target=term, axes=axes, left=left, right=right))
        self.values[tangent] = terms[0]
        for term in terms[1:]:
            with writer.each_element(term.type) as at:
                add_to(writer, element_of(terms[0], at, writer.address), element_of(term, at, writer.address), ALONE)
