"""Lowering one function: the dispatch to the code for each kind of syntax, and the order of evaluation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.lower.state import unsupported
from kernelmacro.compiler.lower.state.flow import Edge, Env, Flow
from kernelmacro.compiler.lower.state.launch_values import LaunchValues
from kernelmacro.compiler.lower.state.liveness import Liveness, bound_names
from kernelmacro.compiler.lower.state.shown_names import as_written
from kernelmacro.compiler.lower.state.unit import Unit
from kernelmacro.compiler.lower.values import aliases, identity, objects
from kernelmacro.compiler.lower.values.kinds import Elements, Path, Place, Unknown, Value
from kernelmacro.compiler.lower.values.leaves import lazies_in, map_leaves, origins_of
from kernelmacro.frontend.items import Broken, FunctionItem, NotUsable, Scope
from kernelmacro.model.diagnostics import Diagnostic, Span
from kernelmacro.model.types import ScalarType, TensorType

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_HANDLERS: dict[type[ast.AST], Callable[[Frame, Any], Any]] = {}


def lowers(*kinds: type[ast.AST]) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Unresolved(Exception):
    """An expression met an Unknown. Its statement is skipped, with no further message."""

    def __init__(self, compile_time: bool = False) -> None:
        self.unknown = Unknown(compile_time)


@contextmanager
def decided_by_types() -> Iterator[None]:
    """For an expression that is a constant once its operands have types, whatever their values."""
    try:
        yield
    except Unresolved:
        raise Unresolved(compile_time=True) from None


class NeverReturns(Exception):
    """An expression called a function that always raises."""


class CallPath(NamedTuple):
    """How a function was reached from the kernel, and what follows from that for its diagnostics."""

    lint_levels: dict[str, str]
    chain: tuple[Span, ...] = ()  # the calls that lead here
    callers: tuple[FunctionItem, ...] = ()
    notes: tuple[str, ...] = ()
    pinned: Span | None = None  # the span to blame for code that the user did not write


@dataclass
class OpenSweep:
    """A loop over an array's elements whose body is being written. It joins `outer` only when it is complete."""

    outer: ir.Block
    body: ir.Block
    counters: tuple[ir.Var, ...]
    is_ordered: bool = False


class Frame(Builder):
    """A builder for one function, which lowers its syntax. Only its own methods assign its fields."""

    def __init__(self, unit: Unit, item: FunctionItem, call: CallPath, env: Env) -> None:
        options, checked = unit.options, not unit.options.unchecked
        fast_math = options.fast_math if item is unit.kernel else item.fast_math
        super().__init__(item.span, [], checked=checked, strict_math=options.strict_math, fast_math=fast_math)
        self.unit, self.item, self.call = unit, item, call
        self.flow = Flow(env)
        self.launch_values = LaunchValues()
        self.parameters: set[ir.Var] = set()
        self.generics: Env = {}
        self.sweeps: list[OpenSweep] = []  # outermost first
        self.loop_heads: dict[Any, Any] = {}  # what `syntax.loops` found when it last lowered each loop
        # The syntax that is being lowered. `evaluate` and `in_generator` change these for a while.
        self.statement: ast.stmt = item.node
        self.scope, self.liveness, self._pinned = item.scope, unit.liveness(item), call.pinned
        self.is_local: Callable[[str], bool] = self.liveness.is_local
        self._known: dict[ast.expr, Value] = {}

    def add_parameter(self, parameter: ir.Var, at_launch: ir.Expr | None) -> None:
        self.parameters.add(parameter)
        self.launch_values.set(parameter, at_launch)

    def add_generics(self, names: Iterable[str]) -> None:
        self.generics.update((name, self.flow.env[name]) for name in names)

    def add_note(self, note: str) -> None:
        self.call = self.call._replace(notes=(note, *self.call.notes))

    @property
    def in_prelude(self) -> bool:
        return self.scope is self.unit.builtins_scope

    def diagnostic(self, message: str, remedy: str, span: Span | None = None, lint: str = "") -> Diagnostic:
        return Diagnostic(span or self.span, message, remedy, self.call.notes, lint)

    def report(self, message: str, remedy: str = "", span: Span | None = None) -> None:
        message, remedy = (as_written(text, self.in_prelude) for text in (message, remedy))
        self.unit.diagnostics.errors.append(self.diagnostic(message, remedy, span))

    def lint(self, name: str, message: str, remedy: str, span: Span | None = None) -> None:
        if (level := self.call.lint_levels[name]) != "allow":
            self.unit.diagnostics.lints.append((level, self.diagnostic(message, remedy, span, name)))

    @contextmanager
    def at(self, where: ast.AST | Span | None) -> Iterator[None]:
        """Blames the node or the span for what goes wrong inside."""
        outer = self.span
        self.span = (self._pinned or self.scope.span(where)) if isinstance(where, ast.AST) else where or outer
        try:
            yield
        except Broken as broken:
            self.unit.diagnostics.errors.extend(broken.diagnostics)
            raise Unresolved from None
        except NotUsable as mistake:
            self.report(mistake.message, mistake.remedy)
            raise Unresolved from None
        finally:
            self.span = outer

    @contextmanager
    def on_path(self, block: ir.Block, env: Env | None = None) -> Iterator[None]:
        """Lowers one of several paths into the block. It starts with a copy of the current names, or with `env`."""
        with self.writing(block), self.flow.path(dict(self.flow.env) if env is None else env):
            yield

    @contextmanager
    def in_generator(self, liveness: Liveness, suffix: str) -> Iterator[None]:
        """For the statements that stand for a generator expression, whose own names have the suffix."""
        outer, is_outer = self.liveness, self.is_local
        self.liveness, self.is_local = liveness, lambda name: name.endswith(suffix) or is_outer(name)
        try:
            with self.flow.private_names(suffix):
                yield
        finally:
            self.liveness, self.is_local = outer, is_outer

    @contextmanager
    def as_written_at(self, span: Span, fast_math: tuple[str, ...]) -> Iterator[None]:
        """For computing an array expression later than where it was written, and where its lints were given."""
        outer, self.fast_math = self.fast_math, fast_math
        try:
            with self.at(span), self.unit.diagnostics.without_lints():
                yield
        finally:
            self.fast_math = outer

    @contextmanager
    def knowing(self, values: dict[ast.expr, Value]) -> Iterator[None]:
        """Inside, these nodes have these values and are not lowered."""
        outer, self._known = self._known, self._known | values
        try:
            yield
        finally:
            self._known = outer

    def evaluate(self, node: ast.expr, scope: Scope, names: Env, pinned: Span | None = None) -> Value:
        """An expression from outside the function's body, such as a default. Its objects are constants."""
        outer = self.scope, self.is_local, self._pinned
        self.scope, self.is_local, self._pinned = scope, names.__contains__, pinned
        try:
            with self.flow.path(dict(names)):
                return objects.fresh(self.reference(node), identity.Home("constant"))
        finally:
            self.scope, self.is_local, self._pinned = outer

    def reference(self, node: ast.expr) -> Value:
        """The expression's value, except that an element of an array is still a Place."""
        with self.at(node):
            value: Value = self._known.get(node) or _HANDLERS.get(type(node), unsupported.refuse)(self, node)
        return value

    def run(self, body: Sequence[ast.stmt]) -> None:
        outer = self.statement
        for statement in body:
            if not self.flow.reachable:
                break
            self.statement = statement
            try:
                with self.at(statement):
                    self.unit.count_statement(self.span)
                    _HANDLERS.get(type(statement), unsupported.refuse)(self, statement)
            except Unresolved as stopped:
                self.flow.forget(bound_names(statement), stopped.unknown)
            except NeverReturns:
                self.flow.end_path()
        self.statement = outer

    def in_order(self, steps: Sequence[Callable[[], Value]]) -> list[Value]:
        """Evaluates left to right, saving each result that a later step might alter."""
        done: list[tuple[Value, int, int, int]] = []
        stopped: list[Unresolved] = []
        for step in steps:
            try:
                done.append((step(), len(self.block), self.changes, identity.now()))
            except Unresolved as unresolved:  # the other operands may hold mistakes of their own
                stopped.append(unresolved)
        if stopped:
            raise Unresolved(any(each.unknown.compile_time for each in stopped))
        results = []
        for value, position, changes, time in reversed(done):
            if changes != self.changes:
                with self.writing([]) as saves:
                    value = self.saved(value)
                self.insert(position, saves)
            results.append(self.up_to_date(value, time))
        return results[::-1]

    def up_to_date(self, value: Value, since: int) -> Value:
        """A value that was computed at that time, with what has since been done to its objects."""
        for write, time in self.flow.writes.items() if lazies_in(value) else ():
            if time > since and (problem := aliases.outdated(value, write)):
                raise NotUsable(problem.message, problem.remedy)
        if not objects.holds_objects(value):
            return value
        return aliases.up_to_date(
            value, since, self.flow.env, self.flow.writes, partial(self.doubtful, ""), self.load_tensor
        )

    def load_tensor(self, place: Place) -> Elements:
        of = place.type
        assert isinstance(of, TensorType) and isinstance(of.number, ScalarType)
        number, points = of.number, np.ndindex(tuple(map(int, of.shape)))
        return self.holding([ir.Load(place.pointer, place.offset, (*place.path, *at), number) for at in points], of)

    def holding(self, numbers: Sequence[ir.Expr], of: TensorType) -> Elements:
        """A new array of the numbers, which are in C order."""
        assert isinstance(of.number, ScalarType)
        held, address = ir.ArrayValue(of.number, shape=tuple(map(int, of.shape))), self.unit.address_type
        self.emit(ir.Assign(self.span, variable := ir.Var("array", held), ir.Op("undefined", (), held)))
        for position, number in enumerate(numbers):
            place = ir.Load(variable, ir.Const(address.python_type(position), address), (), of.number)
            self.emit(ir.Store(self.span, place, number))
        return Elements(variable, held)

    def doubtful(self, name: str, member: Value, path: Path) -> Value:
        """A member of the name's value that an alias may have changed, and that must therefore never be used."""
        doubt = self.diagnostic(*aliases.describe_doubt(name, path))

        def marked(leaf: ir.Expr, _: Path) -> ir.Expr:
            self.unit.evidence.doubts[variable := self.temporary(leaf)] = doubt
            return variable

        return map_leaves(aliases.with_leaves(member), marked)

    def edge(self) -> Edge:
        return Edge(self.flow.env, self.block, self.span)

    def jump(self, statement: ir.Statement | None) -> Edge:
        """Ends the path. The edge gets a block of its own, which `structure.simplified` later dissolves."""
        block: ir.Block = [] if statement is None else [statement]
        self.emit(ir.If(self.span, ir.TRUE, block, []))
        self.flow.end_path()
        return Edge(self.flow.env, block, self.span)

    def refuse_own_buffers(self, value: Value, span: Span) -> None:
        """For a value that outlives the function."""
        for origin in origins_of(value):
            if origin.chain and origin.chain[:-1] == self.call.chain:
                message = f"this view of `km.{origin.space}` memory outlives the function that made it"
                self.report(message, f"call `km.{origin.space}` in the caller, and pass the array in", span)

    def add_return(self, value: Value) -> None:
        self.refuse_own_buffers(value, self.span)
        self.flow.returns.append((self.jump(None), value))

    def emit(self, statement: ir.Statement) -> None:
        super().emit(statement)
        self.unit.definitions.add(statement)

    def temporary(self, value: ir.Expr, capacity: int | None = None) -> ir.Var:
        variable = super().temporary(value, capacity)
        self.unit.lengths.define(variable, value)
        self.launch_values.note_assignment(variable, value)
        return variable

    def saved(self, value: Value) -> Value:
        """The value as it is now: `saved_leaf`, for each of its leaves."""

        def with_saved_place(each: objects.Object, _: Path) -> Value:
            place = each.place and self.saved(each.place)
            return replace(each, place=place) if isinstance(place, Place) else each

        return objects.map_objects(map_leaves(value, lambda leaf, _: self.saved_leaf(leaf)), with_saved_place)
