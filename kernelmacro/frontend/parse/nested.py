"""Nested functions and lambdas, as plain definitions."""

from __future__ import annotations

import ast
import copy
from functools import lru_cache

from kernelmacro.frontend.parse.names import free_reads, parameters_of

Nested = ast.FunctionDef | ast.Lambda
_RESULT = "_km_result"


@lru_cache(maxsize=4096)
def as_definition(node: Nested) -> ast.FunctionDef:
    """The function as a `def` with no decorators, whose type hints have become annotated assignments."""
    if isinstance(node, ast.Lambda):
        made = ast.FunctionDef("lambda", node.args, [ast.copy_location(ast.Return(node.body), node.body)], [])
        return ast.copy_location(made, node)
    made = copy.deepcopy(node)
    if _is_plain(made.returns):
        _ReturnHint(made.returns).generic_visit(made)
    positional = [*made.args.posonlyargs, *made.args.args]
    defaults = [*zip(positional[::-1], made.args.defaults[::-1], strict=False)]
    defaults += zip(made.args.kwonlyargs, made.args.kw_defaults, strict=True)  # type: ignore[arg-type]
    optional = {each for each, default in defaults if isinstance(default, ast.Constant) and default.value is None}
    for each in [*positional, *made.args.kwonlyargs][::-1]:
        if each.annotation and _is_plain(each.annotation) and each not in optional:
            made.body.insert(0, _hinted(each.arg, each.annotation, ast.Name(each.arg, ast.Load()), each))
    made.decorator_list, made.returns = [], None
    return made


def _is_plain(hint: ast.expr | None) -> bool:
    """Whether it may name one type."""
    head = hint.value if isinstance(hint, ast.Subscript) else hint
    if not isinstance(head, ast.Name | ast.Attribute):
        return False
    return ast.unparse(head).rpartition(".")[2] not in ("Callable", "Comptime", "Optional", "Union", "type")


def _hinted(name: str, hint: ast.expr, value: ast.expr, at: ast.AST) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(ast.AnnAssign(ast.Name(name, ast.Store()), hint, value, 1), at))


class _ReturnHint(ast.NodeTransformer):
    def __init__(self, hint: ast.expr | None) -> None:
        self.hint = hint

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        if node.value is None or self.hint is None:
            return [node]
        given = ast.fix_missing_locations(ast.copy_location(ast.Return(ast.Name(_RESULT, ast.Load())), node))
        return [_hinted(_RESULT, self.hint, node.value, node), given]


def defaults_of(node: Nested) -> dict[str, ast.expr]:
    """By parameter, in the order in which Python evaluates them."""
    positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
    found = dict(zip(positional[len(positional) - len(node.args.defaults) :], node.args.defaults, strict=True))
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return found | {each.arg: default for each, default in named if default}


@lru_cache(maxsize=4096)
def outer_names(node: Nested) -> tuple[str, ...]:
    """The names from outside that the body reads."""
    definition = as_definition(node)
    own = [ast.arg(each.arg) for each in parameters_of(definition.args)]
    without_defaults = ast.FunctionDef("", ast.arguments([], own, None, [], [], None, []), definition.body, [])
    found = [chain[0] for chain, _ in free_reads(without_defaults)]
    for inner in (
        part for part in ast.walk(definition) if isinstance(part, ast.FunctionDef) and part is not definition
    ):
        hints = [*inner.decorator_list, inner.returns, *(each.annotation for each in parameters_of(inner.args))]
        without_defaults.body = [*definition.body, *(ast.Expr(hint) for hint in hints if hint)]
        found += [chain[0] for chain, _ in free_reads(without_defaults)]
    return tuple(dict.fromkeys(found))
