"""Writes IR statements, one after another. It knows no syntax, so passes can use it as lowering does."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.types import INT, ScalarType

LARGEST_EXPRESSION = 48  # nodes
_LARGEST_REPEATED = 7


def new_temporary(of: ir.ValueType, capacity: int | None = None) -> ir.Var:
    return ir.Var("t", of, temporary=True, capacity=capacity)


def capacity_of(value: ir.Expr) -> int | None:
    return value.capacity if isinstance(value, ir.Var) else None


class Builder:
    """Appends to `block`, and gives each statement `span`. It is also the context that `operations` needs."""

    def __init__(
        self,
        span: Span,
        block: ir.Block,
        *,
        checked: bool = True,
        strict_math: bool = False,
        fast_math: tuple[str, ...] = (),
    ) -> None:
        self.span, self.block = span, block
        self.checked, self.strict_math, self.fast_math = checked, strict_math, fast_math
        self.changes = 0  # counts the statements that may alter a value which was computed before them
        self.has_effects = False
        self.mutable: set[ir.Var] = set()  # the variables from `variable`; a temporary is assigned only once
        self._variables: dict[Hashable, ir.Var] = {}

    @contextmanager
    def writing(self, block: ir.Block, span: Span | None = None) -> Iterator[ir.Block]:
        """Appends to another block for a while, and with another span if one is given."""
        outer = self.block, self.span
        self.block, self.span = block, span or self.span
        try:
            yield block
        finally:
            self.block, self.span = outer

    @contextmanager
    def when(self, condition: ir.Expr) -> Iterator[None]:
        """What is written inside runs only if the condition holds."""
        self.emit(branch := ir.If(self.span, condition, [], []))
        with self.writing(branch.then):
            yield

    @contextmanager
    def counting(self, count: ir.Expr) -> Iterator[ir.Var]:
        """What is written inside runs for each `int` in `range(count)`."""
        start, step = ir.Const(0, INT), ir.Const(1, INT)
        self.emit(loop := ir.For(self.span, ir.Var("k", INT), start, count, step, [], direction=1, exact=True))
        with self.writing(loop.body):
            yield loop.counter

    @contextmanager
    def unchecked(self) -> Iterator[None]:
        checked, self.checked = self.checked, False
        try:
            yield
        finally:
            self.checked = checked

    def emit(self, statement: ir.Statement) -> None:
        self.block.append(statement)

    def emit_effect(self, statement: ir.Statement) -> None:
        """For a statement that may write to memory, print, or wait for other threads."""
        self.emit(statement)
        self.note_change()
        self.has_effects = True

    def note_change(self) -> None:
        """Says that an expression which was built earlier may now have another value."""
        self.changes += 1

    def insert(self, position: int, statements: ir.Block) -> None:
        """Moves statements that were written to another block into this one."""
        self.block[position:position] = statements

    def extend(self, statements: ir.Block) -> None:
        self.insert(len(self.block), statements)

    def intrinsic(
        self,
        name: str,
        arguments: Sequence[ir.Expr],
        results: Sequence[ScalarType] = (),
        constants: Sequence[bool | int | str] = (),
    ) -> tuple[ir.Var, ...]:
        variables = tuple(map(new_temporary, results))
        self.emit_effect(ir.Intrinsic(self.span, variables, name, tuple(arguments), tuple(constants)))
        return variables

    def check(self, condition: ir.Expr, kind: str, error: str, message: str, values: Sequence[ir.Expr] = ()) -> None:
        if self.checked and condition != ir.TRUE:
            self.emit(ir.Check(self.span, condition, kind, error, message, tuple(values)))

    def assume(self, condition: ir.Expr) -> None:
        if not isinstance(condition, ir.Const):
            self.emit(ir.Assume(self.span, condition))

    def variable(self, key: Hashable, name: str, of: ir.ValueType, capacity: int | None = None) -> ir.Var:
        """A variable that may be assigned many times. There is one for each key, type and capacity."""
        key = key, of, capacity
        if key not in self._variables:
            self._variables[key] = ir.Var(name, of, capacity=capacity)
            self.mutable.add(self._variables[key])
        return self._variables[key]

    def temporary(self, value: ir.Expr, capacity: int | None = None) -> ir.Var:
        variable = new_temporary(value.type, capacity_of(value) if capacity is None else capacity)
        self.emit(ir.Assign(self.span, variable, value))
        return variable

    def reusable(self, value: ir.Expr) -> ir.Expr:
        """The value in a form that may be evaluated twice: itself, if it is small and loads nothing."""
        nodes = walk.nodes(value)
        cheap = len(nodes) <= _LARGEST_REPEATED and not any(isinstance(node, ir.Load | ir.After) for node in nodes)
        return value if cheap else self.temporary(value)

    def bounded(self, value: ir.Expr) -> ir.Expr:
        """Keeps expressions small, so that the C++ is readable and later stages do not recurse deeply."""
        return self.temporary(value) if len(walk.nodes(value)) > LARGEST_EXPRESSION else value

    def is_stable(self, value: ir.Expr) -> bool:
        """Whether no later statement can change what the expression gives."""
        return not any(
            isinstance(node, ir.Load | ir.After) or (isinstance(node, ir.Var) and node in self.mutable)
            for node in walk.nodes(value)
        )

    def saved_leaf(self, leaf: ir.Expr) -> ir.Expr:
        """The number or pointer as it is now, in a form that can be used any number of times, however much later."""
        return self.reusable(leaf) if self.is_stable(leaf) else self.temporary(leaf)
