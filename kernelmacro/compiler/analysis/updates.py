"""Finds the stores that may write back a function of their own element, as `a[i] += v` and `a[i] = a[i] + v` do.

Only temporaries are followed, so the read and the write belong to one statement of the source.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.analysis.overlap import Overlap
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.model.types import BOOL

_CHOICES = {"min", "max", "minimum", "maximum", "fmin", "fmax", "clipping_minimum", "clipping_maximum"}
_SUMS, _PRODUCTS = {"add", "subtract"}, {"multiply", "divide"}


@dataclass(frozen=True, eq=False)
class Update:
    function: ir.Function
    store: ir.Store
    arrays: tuple[ir.Allocation, ...]
    loads: list[ir.Load]  # of the old value
    steps: list[ir.Statement]  # those before the store that compute with the old value, or check it
    is_operator: bool  # as opposed to `max`, a choice or a longer formula
    can_repeat: bool  # the steps can be run again at the store, with a newer value
    is_read_elsewhere: bool  # other statements use what the steps compute


class Candidates:
    """A function's stores whose values come from their own arrays. `Overlap` tells which come from their elements."""

    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._statements = list(walk.statements(function.body))
        self._order = {statement: number for number, statement in enumerate(self._statements)}
        self._parents = {inner: outer for outer in self._statements for block in walk.blocks(outer) for inner in block}
        self._reads = Counter(walk.variables(*_inputs(*function.body)))
        self._writers: defaultdict[ir.Var, list[ir.Statement]] = defaultdict(list)
        for statement in self._statements:
            for target in walk.targets(statement):
                self._writers[target].append(statement)
        # For each store: its target, the loads that may be of that element, and the targets of the stores between.
        self.places: dict[ir.Statement, list[ir.Load]] = {}
        self._loads: dict[ir.Store, list[tuple[ir.Statement, ir.Load]]] = {}
        for store in self._statements:
            if isinstance(store, ir.Store) and any(array.is_common for array in ir.arrays_of(store.target.pointer)):
                self._consider(store)

    def _may_meet(self, one: ir.Load, other: ir.Load) -> bool:
        may_be_one = one.path == other.path or (one.type is other.type and () in (one.path, other.path))
        return may_be_one and not set(ir.arrays_of(one.pointer)).isdisjoint(ir.arrays_of(other.pointer))

    def _around(self, statement: ir.Statement) -> Iterator[ir.Statement | None]:
        """The statements that hold it, as far as the innermost loop. None stands for the function."""
        parent = self._parents.get(statement)
        yield parent
        if isinstance(parent, ir.If | ir.Labelled):
            yield from self._around(parent)

    def _definition(self, variable: ir.Var, around: set[ir.Statement | None]) -> ir.Statement | None:
        """The one statement that sets a temporary, which may be a branch, if it lies on the way to the store."""
        found: set[ir.Statement | None] = set()
        for writer in self._writers[variable] if variable.temporary else ():
            while (parent := self._parents.get(writer)) not in around and isinstance(parent, ir.If):
                writer = parent
            found.add(writer if parent in around and isinstance(writer, ir.Assign | ir.Call | ir.If) else None)
        return found.pop() if len(found) == 1 else None

    def _consider(self, store: ir.Store) -> None:
        around, feeding = set(self._around(store)), set[ir.Statement]()
        pending: list[tuple[ir.Statement, ir.Expr]] = [(store, store.value)]
        loads: list[tuple[ir.Statement, ir.Load]] = []
        for statement, value in pending:
            for node in walk.nodes(value):
                source = self._definition(node, around) if isinstance(node, ir.Var) else None
                if isinstance(node, ir.Load) and self._may_meet(node, store.target):
                    loads.append((statement, node))
                elif source and source not in feeding:
                    feeding.add(source)
                    pending += ((source, operand) for operand in _inputs(source))
        if loads:
            between = self._between(min((statement for statement, _ in loads), key=self._order.__getitem__), store)
            self._loads[store] = loads
            self.places[store] = [store.target, *(load for _, load in loads), *self._rivals(store, between)]

    def _between(self, first: ir.Statement, store: ir.Store) -> list[ir.Statement]:
        return self._statements[self._order[first] : self._order[store]]

    def _rivals(self, store: ir.Store, between: list[ir.Statement]) -> list[ir.Load]:
        return [
            each.target for each in between if isinstance(each, ir.Store) and self._may_meet(each.target, store.target)
        ]

    def updates(self, overlap: Overlap) -> Iterator[Update]:
        for store, loads in self._loads.items():
            own = [
                (statement, load)
                for number, (statement, load) in enumerate(loads, 1)
                if self._is_unchanged(load, statement, store)
                and (
                    _is_written_alike(load, statement, store)
                    or (len(ir.arrays_of(load.pointer)) == 1 and overlap.is_same_element(store, number))
                )
                and ir.arrays_of(load.pointer) == ir.arrays_of(store.target.pointer)
            ]
            rivals = range(1 + len(loads), len(self.places[store]))
            # In `a[i], a[j] = a[i] + a[j], a[j] - a[i]`, the second store may be meant to overwrite the first.
            if own and all(overlap.is_other_element(store, number) for number in rivals):
                first = min((statement for statement, _ in own), key=self._order.__getitem__)
                update = self._update(store, [load for _, load in own], self._between(first, store))
                if update.is_operator or update.can_repeat:
                    yield update

    def _is_unchanged(self, load: ir.Load, statement: ir.Statement, store: ir.Store) -> bool:
        """Whether its address means at the store what it meant where it was read."""
        assigned = {target for each in self._between(statement, store) for target in walk.targets(each)}
        return assigned.isdisjoint(walk.variables(load))

    def _update(self, store: ir.Store, loads: list[ir.Load], between: list[ir.Statement]) -> Update:
        around, arrays = set(self._around(store)), ir.arrays_of(store.target.pointer)
        derived: set[ir.Var] = set()

        steps: list[ir.Statement] = []
        can_repeat = True
        for statement in between:
            if isinstance(statement, ir.Call) and self._may_write(statement, arrays):
                can_repeat = False
            if self._parents.get(statement) in around and statement not in around:
                inner = [each for each in walk.statements([statement]) if not isinstance(each, ir.Store)]
                if any(_reads_any(walk.operands(each), derived, loads) for each in inner):
                    steps.append(statement)
                    derived |= walk.assigned([statement])
                    can_repeat &= all(map(_is_pure, walk.statements([statement])))
        own_reads = Counter(walk.variables(*_inputs(*steps, store)))
        return Update(
            self._function,
            store,
            arrays,
            loads,
            steps,
            is_operator=store.target.type is BOOL or _is_operator([*steps, store], loads),  # a bool converts by choice
            can_repeat=can_repeat,
            is_read_elsewhere=any(self._reads[variable] > own_reads[variable] for variable in derived),
        )

    def _may_write(self, call: ir.Call, arrays: tuple[ir.Allocation, ...]) -> bool:
        is_passed = any(array in arrays for each in call.arguments for array in ir.arrays_of(each))
        return is_passed and not _is_pure(call)


def _is_written_alike(load: ir.Load, statement: ir.Statement, store: ir.Store) -> bool:
    """An index that is loaded twice counts only within one statement, where nothing can have changed it."""
    is_indirect = any(isinstance(node, ir.Load) for node in walk.nodes(load.pointer, load.offset))
    return load == store.target and (statement is store or not is_indirect)


def _reads_any(values: Iterable[ir.Expr], variables: set[ir.Var], loads: list[ir.Load]) -> bool:
    nodes = walk.nodes(*values)
    return any(node in variables if isinstance(node, ir.Var) else any(node is old for old in loads) for node in nodes)


def _is_operator(steps: ir.Block, loads: list[ir.Load]) -> bool:
    """Whether an augmented assignment could have given these steps: they make no choice by the old value."""
    derived: set[ir.Var] = set()
    names: set[str] = set()
    for step in walk.statements(steps):
        if not isinstance(step, ir.Check) and _reads_any(walk.operands(step), derived, loads):
            nodes = [node for node in walk.nodes(*walk.operands(step)) if _reads_any([node], derived, loads)]
            tests = (node.condition for node in (*nodes, step) if isinstance(node, ir.Select | ir.If))
            if _reads_any(tests, derived, loads):
                return False
            names.update(node.name for node in nodes if isinstance(node, ir.Op))
            derived.update(walk.targets(step))
    return not names & _CHOICES and not (names & _SUMS and names & _PRODUCTS)


def _inputs(*statements: ir.Statement) -> list[ir.Expr]:
    """Their operands, and those of the statements inside them."""
    return [operand for each in walk.statements(list(statements)) for operand in walk.operands(each)]


def _is_pure(statement: ir.Statement) -> bool:
    """Whether running it twice does no harm."""
    if not isinstance(statement, ir.Call):
        return isinstance(statement, ir.Check | ir.If) or (
            isinstance(statement, ir.Assign) and statement.target.temporary
        )
    callee = statement.function
    lasting = Effect.COMMUNICATES | Effect.WRITES | Effect.PRINTS
    return isinstance(callee, ir.Function) and not effects.of_function(callee) & lasting
