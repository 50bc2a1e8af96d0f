"""Which of a function's names are still needed where, from its syntax alone."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernelmacro.frontend.parse.nested import Nested, defaults_of, outer_names


class _Jumps(NamedTuple):
    """What is live where `break` and `continue` lead."""

    after_loop: int = 0
    loop_head: int = 0


class Liveness:
    """A set of names is the bits of an integer. A name that the code does not bind is needed everywhere."""

    def __init__(
        self, body: list[ast.stmt], parameters: Iterable[str], results: Iterable[str] = (), shared: Iterable[str] = ()
    ) -> None:
        self.assignments = Counter(parameters)
        given = list(self.assignments)
        for statement in body:
            self.assignments.update(_bound_names(statement))
        self._bits = {name: 1 << n for n, name in enumerate(self.assignments)}
        nested = (node for statement in body for node in ast.walk(statement) if isinstance(node, Nested))
        self.shared = frozenset(shared).union(*map(outer_names, nested))  # any call may read these
        # The caller sees the changes to a parameter that is never rebound.
        self._at_return = sum(map(self._bit, {*results, *(name for name in given if self.assignments[name] == 1)}))
        self._after: dict[ast.stmt, int] = {}
        self._head: dict[ast.stmt, int] = {}
        self._used: dict[ast.AST, int] = {}
        self._block(body, self._at_return, _Jumps(), record=True)

    def is_local(self, name: str) -> bool:
        return name in self._bits

    def needed_after(self, statement: ast.stmt, name: str) -> bool:
        return name not in self._bits or name in self.shared or bool(self._after[statement] & self._bits[name])

    def needed_at_head(self, loop: ast.stmt, name: str) -> bool:
        return name not in self._bits or name in self.shared or bool(self._head[loop] & self._bits[name])

    def _bit(self, name: str) -> int:
        return self._bits.get(name, 0)

    def _uses(self, node: ast.AST | None) -> int:
        if node is None:
            return 0
        if node not in self._used:
            names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
            self._used[node] = sum(map(self._bit, names))
        return self._used[node]

    def _before_store(self, target: ast.expr, live: int) -> int:
        if isinstance(target, ast.Name):
            return live & ~self._bit(target.id)
        if isinstance(target, ast.Tuple | ast.List):
            for item in reversed(target.elts):
                live = self._before_store(item, live)
            return live
        return live | self._uses(target.value if isinstance(target, ast.Attribute) else target)

    def _block(self, body: list[ast.stmt], live: int, jumps: _Jumps, record: bool) -> int:
        for statement in reversed(body):
            if record:
                self._after[statement] = live
            live = self._statement(statement, live, jumps, record)
        return live

    def _statement(self, node: ast.stmt, live: int, jumps: _Jumps, record: bool) -> int:
        match node:
            case ast.Assign():
                for target in reversed(node.targets):
                    live = self._before_store(target, live)
                return live | self._uses(node.value)
            case ast.AnnAssign() if node.value is not None:
                return self._before_store(node.target, live) | self._uses(node.value) | self._uses(node.annotation)
            case ast.AugAssign(target=ast.Name(id=name)):
                return live | self._bit(name) | self._uses(node.value)
            case ast.If():
                arms = self._block(node.body, live, jumps, record) | self._block(node.orelse, live, jumps, record)
                return arms | self._uses(node.test)
            case ast.Match():
                before = live | self._uses(node.subject)
                for case in node.cases:
                    before |= self._block(case.body, live, jumps, record) | self._uses(case.guard)
                    before |= self._uses(case.pattern)
                return before
            case ast.For() | ast.While():
                return self._loop(node, live, jumps, record)
            case ast.Break():
                return jumps.after_loop
            case ast.Continue():
                return jumps.loop_head
            case ast.Return():
                return self._at_return | self._uses(node.value)
        return live | self._uses(node)

    def _loop(self, loop: ast.For | ast.While, after: int, outer: _Jumps, record: bool) -> int:
        head = self._block(loop.orelse, after, outer, record)
        # What the body needs does not depend on what it passes on, so one unrecorded pass finds the fixed point.
        body = self._block(loop.body, 0, _Jumps(after, 0), record=False)
        head |= self._before_store(loop.target, body) if isinstance(loop, ast.For) else body | self._uses(loop.test)
        if record:
            self._head[loop] = head
            self._block(loop.body, head, _Jumps(after, head), record=True)
        return head | self._uses(loop.iter) if isinstance(loop, ast.For) else head


def _bound_names(root: ast.AST) -> Iterator[str]:
    in_generators: set[ast.AST] = set()
    pending = [root]
    for node in pending:
        pending += defaults_of(node).values() if isinstance(node, Nested) else ast.iter_child_nodes(node)
        if isinstance(node, ast.comprehension):
            in_generators.update(ast.walk(node.target))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield from [] if node in in_generators else [node.id]
        elif isinstance(node, ast.MatchAs | ast.FunctionDef | ast.ClassDef | ast.ExceptHandler) and node.name:
            yield node.name
        elif isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def bound_names(root: ast.AST) -> list[str]:
    return list(dict.fromkeys(_bound_names(root)))
