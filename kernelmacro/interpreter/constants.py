"""Finds the expressions of a function that are constants, whose `int`s stay exact where run-time ones have 64 bits."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable

from kernelmacro.frontend.items import FunctionItem

_OF_CONSTANT_PARTS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.Subscript, ast.Slice)


class Constants:
    """`is_pure(name)` says whether a global that is called or read from gives constants for constants."""

    def __init__(self, item: FunctionItem, generics: Iterable[str], is_pure: Callable[[str], bool]) -> None:
        nodes = list(ast.walk(item.node))
        stores = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        own = set(ast.walk(item.node.args))
        stores.update(2 * [node.arg for node in nodes if isinstance(node, ast.arg) and node not in own])
        stores.update(2 * [node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef)])
        self._is_pure = is_pure
        self._known: dict[ast.AST, bool] = {}
        self.local_names = {*stores, *generics, *(node.arg for node in nodes if isinstance(node, ast.arg))}
        fixed = [generic.name for generic in item.signature.generics if generic.kind not in ("extent", "axes")]
        fixed += [parameter.name for parameter in item.signature.parameters if parameter.role != "value"]
        self._constant_locals = {name for name in fixed if not stores[name]}
        assigned_once = {name for name, count in stores.items() if count == 1}
        assigned_once -= {parameter.name for parameter in item.signature.parameters}
        statements = [node for node in nodes if isinstance(node, ast.Assign | ast.For)]
        for statement in sorted(statements, key=lambda node: (node.lineno, node.col_offset)):
            for target, value in _bindings(statement, item):
                if isinstance(target, ast.Name) and target.id in assigned_once and (value is None or value in self):
                    self._constant_locals.add(target.id)

    def __contains__(self, node: ast.AST) -> bool:
        if node not in self._known:
            self._known[node] = self._decide(node)
        return self._known[node]

    def _decide(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self._constant_locals or (node.id not in self.local_names and self._is_pure(node.id))
        if isinstance(node, ast.Attribute):
            return node.attr not in ("x", "y", "z") and node.value in self  # those are a thread's position
        if isinstance(node, ast.Call):
            return bool(node.args) and all(part in self for part in (node.func, *node.args))
        if isinstance(node, _OF_CONSTANT_PARTS):
            # A plain loop keeps a long chain of operators off the C stack.
            for part in ast.iter_child_nodes(node):
                if isinstance(part, ast.expr) and not self.__contains__(part):
                    return False
            return True
        return isinstance(node, ast.Constant)


def _bindings(statement: ast.Assign | ast.For, item: FunctionItem) -> list[tuple[ast.expr, ast.expr | None]]:
    """Each target with its value, which is None for the variable of a fully unrolled loop."""
    if isinstance(statement, ast.For):
        return [(statement.target, None)] if item.unroll.get(statement.lineno, statement) is None else []
    found: list[tuple[ast.expr, ast.expr | None]] = []
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            found += zip(target.elts, statement.value.elts, strict=False)
        else:
            found.append((target, statement.value))
    return found
