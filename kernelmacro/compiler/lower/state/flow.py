"""The flow state of one function: what each name holds on the current path, and the paths that wait to be joined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.values.aliases import Write
from kernelmacro.compiler.lower.values.identity import Identity, PendingChange
from kernelmacro.compiler.lower.values.kinds import Unknown, Value
from kernelmacro.model.diagnostics import Span

Env = dict[str, Value]


@dataclass
class Edge:
    """A path that is about to join others. `block` ends where it does, so conversions can still be added."""

    env: Env
    block: ir.Block
    span: Span


@dataclass
class Loop:
    """Where `break` and `continue` lead, and the paths that have taken them."""

    break_label: ir.Label
    continue_label: ir.Label | None = None  # of the current iteration of an unrolled loop
    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


class Flow:
    def __init__(self, env: Env) -> None:
        self.env = env
        self.reachable = True
        self.loops: list[Loop] = []
        self.returns: list[tuple[Edge, Value]] = []
        self.is_incomplete = False  # whether some code was skipped, after a mistake or because a binding is missing
        self._bound: list[str] = []  # every name bound so far, in order, with repeats
        self._binding_depths: dict[str, int] = {}
        # What has happened to structs and vectors, on any path.
        self.writes: dict[Write, int] = {}  # each with the time of its latest
        self.borrowers: dict[str, None] = {}  # the names that a write may affect
        self.lazy_names: dict[str, None] = {}  # those that have held an array which is computed where it is used
        self.stored: list[Identity] = []  # the objects that have been stored whole
        self.pending_changes: list[PendingChange] = []

    def bind(self, name: str, value: Value) -> None:
        self.env[name] = value
        self._bound.append(name)
        self._binding_depths[name] = len(self.loops)

    def forget(self, names: Iterable[str], unknown: Unknown) -> None:
        """For the names that skipped code would have bound."""
        for name in names:
            self.bind(name, unknown)
        self.note_incomplete()

    def note_incomplete(self) -> None:
        self.is_incomplete = True

    def mark(self) -> int:
        return len(self._bound)

    def bound_since(self, mark: int) -> list[str]:
        return self._bound[mark:]

    def note_bound(self, names: Iterable[str]) -> None:
        """Makes the enclosing branches and loops join these names too."""
        self._bound += names

    def is_bound_outside_loop(self, name: str) -> bool:
        return len(self.loops) > self._binding_depths.get(name, 0)

    def end_path(self) -> None:
        self.reachable = False

    def resume(self, env: Env) -> None:
        """Goes on after a join."""
        self.env, self.reachable = env, True

    @contextmanager
    def path(self, env: Env) -> Iterator[None]:
        """Follows another path for a while. After an exception, the outer path has ended if the inner one has."""
        outer_env, was_reachable = self.env, self.reachable
        self.resume(env)
        try:
            yield
            self.reachable = was_reachable
        finally:
            self.env = outer_env

    @contextmanager
    def inside(self, loop: Loop) -> Iterator[None]:
        self.loops.append(loop)
        self.reachable = True
        try:
            yield
        finally:
            self.loops.pop()

    @contextmanager
    def private_names(self, suffix: str) -> Iterator[None]:
        """The names with this suffix last only until the end of the `with`."""
        mark = self.mark()
        try:
            yield
        finally:
            for own in [name for name in self.env if name.endswith(suffix)]:
                del self.env[own]
            self._bound[mark:] = [name for name in self._bound[mark:] if not name.endswith(suffix)]

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that drops what has been recorded since, so that a loop can be lowered again."""
        returns, stored, pending = len(self.returns), len(self.stored), len(self.pending_changes)
        was_incomplete = self.is_incomplete

        def rewind() -> None:
            del self.returns[returns:], self.stored[stored:], self.pending_changes[pending:]
            self.is_incomplete = was_incomplete

        return rewind
