"""What a statement does with the value of one of its expressions."""

from __future__ import annotations

import ast

_READERS = {
    *("sum", "prod", "min", "max", "argmin", "argmax", "mean", "var", "std", "any", "all", "cumsum"),
    *("dot", "vdot", "inner", "outer", "norm", "array", "copy", "len"),
}


def is_only_read(statement: ast.stmt, node: ast.expr) -> bool:
    """Whether an array is used up at once, so that a copy serves as well as a view. In doubt, it is not.

    A view of the array that the statement stores to is kept, since overlap is followed better between views.
    """
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", ast.Pass())]
    if not _names(node).isdisjoint(_root(target) for target in targets if not isinstance(target, ast.Name)):
        return False
    parents = {child: parent for parent in ast.walk(statement) for child in ast.iter_child_nodes(parent)}
    inner: ast.AST = node
    while isinstance(user := parents.get(inner), ast.Subscript | ast.Attribute) and isinstance(user.ctx, ast.Load):
        inner = user
    match user:
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
            return name in _READERS
        case ast.Assign(targets):
            return all(isinstance(target, ast.Subscript) for target in targets)
    return isinstance(user, ast.BinOp | ast.UnaryOp | ast.Compare | ast.AugAssign)


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _root(target: ast.AST) -> str | None:
    while isinstance(target, ast.Subscript | ast.Attribute | ast.Call):
        target = target.func if isinstance(target, ast.Call) else target.value
    return target.id if isinstance(target, ast.Name) else None
