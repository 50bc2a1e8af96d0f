"""Spells `x[*b, j]` as `x[(*b, j)]`, which Python 3.10 can run too."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator

from kernelmacro.macro.literal import ABI


def starred_subscripts(body: list[ast.stmt]) -> Iterator[tuple[ast.Subscript, str]]:
    """Each outermost subscript that has a star, with the text that replaces it."""
    waiting: list[ast.AST] = [*body]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Subscript) and _has_star(node):
            yield node, ast.unparse(_Parenthesiser().visit(copy.deepcopy(node)))
        elif not isinstance(node, ast.JoinedStr | ast.arguments):
            waiting += ast.iter_child_nodes(node)


def _has_star(node: ast.Subscript) -> bool:
    return isinstance(node.slice, ast.Tuple) and any(isinstance(item, ast.Starred) for item in node.slice.elts)


class _Parenthesiser(ast.NodeTransformer):
    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.slice, ast.Tuple) and _has_star(node):
            items = (
                ast.Subscript(ast.Name(f"{ABI}.np.s_"), i) if isinstance(i, ast.Slice) else i for i in node.slice.elts
            )
            node.slice = ast.Name(ast.unparse(ast.Tuple(list(items))))  # else `unparse` would drop the parentheses
        return node
