"""A kernel as steps that assign each variable once, so that a value can be named wherever its derivative needs it.

There are no pointers, jumps or calls of device functions. An operation on floats is a step of its own, and so is each
access to memory. Integers and conditions stay whole expressions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.rules import Rule
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.ir.surrogates import DERIVED_AS
from kernelmacro.model.derivatives import Path
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.layout import layout
from kernelmacro.model.types import INT, EnumType, ScalarType, Type, members

Root = ir.Var | ir.Buffer
BARRIER = Effect.WARP_BARRIER | Effect.BLOCK_BARRIER | Effect.GRID_BARRIER


def element_type(root: ir.Expr) -> Type:
    assert isinstance(root.type, ir.Pointer)
    return root.type.element


def number_at(whole: Type, path: Path) -> ScalarType:
    for key in path:
        whole = dict(members(whole))[key]
    assert isinstance(whole, ScalarType | EnumType)
    return whole.sized if isinstance(whole, ScalarType) else INT


def number_paths(whole: Type) -> list[Path]:
    parts = members(whole)
    return [(key, *path) for key, part in parts for path in number_paths(part)] if parts else [()]


class Memory(NamedTuple):
    """One field of every element of an argument, a buffer or an array value."""

    root: Root
    path: Path = ()
    lanes: ScalarType | None = None  # or the numbers of all its vectors and tensors, which offsets then count

    @property
    def space(self) -> str:
        if isinstance(self.root, ir.Buffer):
            return self.root.space
        return "value" if isinstance(self.root.type, ir.ArrayValue) else "argument"

    @property
    def is_common(self) -> bool:
        return self.space in ("argument", "shared")

    @property
    def type(self) -> ScalarType:
        return self.lanes or number_at(element_type(self.root), self.path)

    @property
    def width(self) -> int:
        """How many offsets an element takes."""
        return layout(element_type(self.root)).itemsize * 8 // self.lanes.bits if self.lanes else 1

    def at(self, pointer: ir.Expr, offset: ir.Expr) -> ir.Load:
        """A number in this memory, or in one that is like it but for wider floats."""
        assert isinstance(pointer.type, ir.Pointer)
        whole = pointer.type.element
        if self.lanes is None:
            return ir.Load(pointer, offset, self.path, number_at(whole, self.path))
        number = self.lanes if whole == element_type(self.root) else number_at(whole, number_paths(whole)[0])
        return ir.Load(ir.Op("reinterpret", (pointer,), ir.Pointer(number, pointer.type.writable)), offset, (), number)


@dataclass(eq=False)
class Body:
    steps: list[Step] = field(default_factory=list)
    gives: list[ir.Expr] = field(default_factory=list)  # to the step that holds it


@dataclass(eq=False)
class Step:
    span: Span

    @property
    def inputs(self) -> list[ir.Expr]:
        """Of a step with bodies, only those that decide how often they run."""
        return []

    @property
    def outputs(self) -> list[ir.Var]:
        return []

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ()


@dataclass(eq=False)
class Let(Step):
    target: ir.Var
    value: ir.Expr

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.target, self.value)

    @property
    def inputs(self) -> list[ir.Expr]:
        is_marked = isinstance(self.value, ir.Op) and self.value.name == DERIVED_AS
        return [walk.children(self.value)[0] if is_marked else self.value]

    @property
    def outputs(self) -> list[ir.Var]:
        return [self.target]


@dataclass(eq=False)
class Access(Step):
    memory: Memory
    offset: ir.Expr


@dataclass(eq=False)
class Read(Access):
    target: ir.Var

    @property
    def inputs(self) -> list[ir.Expr]:
        return [self.offset]

    @property
    def outputs(self) -> list[ir.Var]:
        return [self.target]


@dataclass(eq=False)
class Write(Access):
    value: ir.Expr
    adds: bool = False  # in the value's type, which may be wider than the element's
    is_atomic: bool = False  # as it was written

    @property
    def inputs(self) -> list[ir.Expr]:
        return [self.offset, self.value]


@dataclass(eq=False)
class Fresh(Step):
    """From here, nothing reads what a local array held before."""

    root: Root


@dataclass(eq=False)
class Guard(Step):
    check: ir.Check

    @property
    def inputs(self) -> list[ir.Expr]:
        return list(walk.operands(self.check))


@dataclass(eq=False)
class Call(Step):
    """A barrier, a collective, an extern, or an atomic that does more than add."""

    call: ir.Intrinsic | ir.Call
    read: tuple[Root, ...] = ()
    written: tuple[Root, ...] = ()

    @property
    def effects(self) -> Effect:
        return self.call.spec.effects if isinstance(self.call, ir.Intrinsic) else Effect.EXTERN

    @property
    def inputs(self) -> list[ir.Expr]:
        return list(self.call.arguments)

    @property
    def outputs(self) -> list[ir.Var]:
        return list(self.call.results)


@dataclass(eq=False)
class Branch(Step):
    condition: ir.Expr
    arms: tuple[Body, Body]
    results: list[ir.Var]

    @property
    def inputs(self) -> list[ir.Expr]:
        return [self.condition]

    @property
    def outputs(self) -> list[ir.Var]:
        return self.results

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.arms


@dataclass(eq=False)
class Loop(Step):
    """It ends with its `range`, if it has one, or after an iteration at whose end `until` holds."""

    number: ir.Var  # of the iteration, from 0; it is the range's counter if that counts alike
    range: ir.For | None  # with no body
    until: ir.Expr | None
    body: Body  # gives the next values of those that it carries
    carried: list[ir.Var]
    initial: list[ir.Expr]
    results: list[ir.Var]

    @property
    def inputs(self) -> list[ir.Expr]:
        return [*(walk.operands(self.range) if self.range else ()), *filter(None, [self.until])]

    @property
    def outputs(self) -> list[ir.Var]:
        return [self.number, *([self.range.counter] if self.range else ()), *self.carried, *self.results]

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(eq=False)
class Sweep(Step):
    """An Each, a Reduce or a Product. No point depends on another."""

    form: ir.Sweep  # whose blocks are empty
    parts: tuple[Body, ...]

    @property
    def target(self) -> ir.Var | None:
        return None if isinstance(self.form, ir.Each) else self.form.target

    def axes_of(self, part: Body) -> tuple[ir.Axis, ...]:
        axes = self.form.axes
        if not isinstance(self.form, ir.Product):
            return axes
        return (axes[0], axes[2]) if part is self.parts[0] else (axes[2], axes[1])

    @property
    def inputs(self) -> list[ir.Expr]:
        return list(walk.operands(self.form))

    @property
    def outputs(self) -> list[ir.Var]:
        return list(walk.targets(self.form))

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.parts


class Program:
    """The steps, with an index of where each one stands."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.steps: list[Step] = []  # each before those inside it
        self.order: dict[Step, int] = {}
        self.end: dict[Step | None, int] = {}  # the order of the first step after it
        self.around: dict[Step, tuple[tuple[Step, Body], ...]] = {}  # outermost first
        self.definition: dict[ir.Var, Step] = {}
        self.reads: defaultdict[Memory, list[Read]] = defaultdict(list)
        self.writes: defaultdict[Memory, list[Write]] = defaultdict(list)
        self.calls: list[Call] = []
        self._index(body, ())
        self.end[None] = len(self.steps)

    def _index(self, body: Body, around: tuple[tuple[Step, Body], ...]) -> None:
        for step in body.steps:
            self.order[step], self.around[step] = len(self.steps), around
            self.steps.append(step)
            self.definition.update(dict.fromkeys(step.outputs, step))
            if isinstance(step, Read):
                self.reads[step.memory].append(step)
            elif isinstance(step, Write):
                self.writes[step.memory].append(step)
            elif isinstance(step, Call):
                self.calls.append(step)
            for inner in step.bodies:
                self._index(inner, (*around, (step, inner)))
            self.end[step] = len(self.steps)

    def inside(self, scope: Step | None) -> list[Step]:
        return self.steps if scope is None else self.steps[self.order[scope] + 1 : self.end[scope]]

    def holds(self, scope: Step | None, step: Step) -> bool:
        return scope is None or self.order[scope] < self.order[step] < self.end[scope]

    def is_within(self, variable: ir.Var, scope: Step) -> bool:
        """Whether the variable gets its value in a body of that step, or at the start of one."""
        step = self.definition.get(variable)
        if step is not scope:
            return step is not None and self.holds(scope, step)
        if isinstance(scope, Sweep):
            return variable is not scope.target
        return isinstance(scope, Loop) and variable not in scope.results

    def parents(self, step: Step) -> list[Step]:
        return [outer for outer, _ in self.around[step]]

    def repeats(self, step: Step) -> list[Loop | Sweep]:
        return [outer for outer in self.parents(step) if isinstance(outer, Loop | Sweep)]

    def outer(self, step: Step) -> Loop | Sweep | None:
        return next(reversed(self.repeats(step)), None)

    def home(self, variable: ir.Var) -> Body:
        """The body in which it is defined."""
        step = self.definition[variable]
        return step.bodies[0] if self.is_within(variable, step) else (self.body, *dict(self.around[step]).values())[-1]

    def are_exclusive(self, one: Step, other: Step) -> bool:
        """Whether they lie in the two arms of one branch."""
        pairs = zip(self.around[one], self.around[other], strict=False)
        return any(first is second and arm is not other_arm for (first, arm), (second, other_arm) in pairs)

    def barriers(self, scope: Step | None) -> Iterator[Call]:
        return (call for call in self.calls if call.effects & BARRIER and self.holds(scope, call))

    def expanded(self, value: ir.Expr, scope: Step) -> ir.Expr:
        """The integer, with the integers that are computed within the scope written out."""
        if not isinstance(value, ir.Var):
            return walk.map_children(value, lambda child: self.expanded(child, scope))
        step = self.definition.get(value)
        is_plain = isinstance(step, Let) and isinstance(value.type, ScalarType) and value.type.kind not in "fc"
        return (
            self.expanded(step.value, scope)
            if is_plain and isinstance(step, Let) and self.holds(scope, step)
            else value
        )

    def inner_variables(self, value: ir.Expr, scope: Step) -> set[ir.Var]:
        return {each for each in walk.variables(self.expanded(value, scope)) if self.is_within(each, scope)}
