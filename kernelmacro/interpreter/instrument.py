"""Rewrites a function so that its operators, subscripts, stores and calls go through `hooks`, on the same lines."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from kernelmacro.frontend.parse.nested import as_definition
from kernelmacro.interpreter.constants import Constants
from kernelmacro.interpreter.views import View

PREFIX = "_km_"

_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_NEVER_ELEMENTS = (ast.Constant, ast.Name)
_Node = TypeVar("_Node", bound=ast.AST)


def instrument(function: ast.FunctionDef, generics: Iterable[str], constants: Constants) -> ast.FunctionDef:
    """A rewritten copy of the function, with its generics as further keyword parameters."""
    defined = _Instrumenter(constants).generic_visit(function)
    defined.decorator_list, defined.returns = [], None
    for name in generics:
        defined.args.kwonlyargs.append(_at(function, ast.arg(name)))
        defined.args.kw_defaults.append(_at(function, ast.Constant(None)))
    return defined


def _at(origin: Any, node: _Node) -> _Node:
    """Places the node where `origin` starts, so that a fault in it is blamed on that line."""
    vars(node).update(lineno=origin.lineno, end_lineno=origin.lineno, col_offset=origin.col_offset)
    vars(node).update(end_col_offset=origin.end_col_offset if origin.end_lineno == origin.lineno else origin.col_offset)
    return node


def _hook(origin: ast.AST, name: str, *arguments: ast.expr) -> ast.expr:
    return _at(origin, ast.Call(_at(origin, ast.Name(PREFIX + name, ast.Load())), list(arguments), []))


def _operator(origin: ast.AST, operator: ast.AST) -> ast.expr:
    module = _at(origin, ast.Name(PREFIX + "operator", ast.Load()))
    return _at(origin, ast.Attribute(module, _OPERATORS[type(operator)], ast.Load()))


def _has_leading_minus(node: ast.expr) -> bool:
    while isinstance(node, ast.BinOp):
        node = node.left
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _calls(node: ast.expr) -> set[str]:
    """The last word of the name of each function that it calls."""
    return {ast.unparse(each.func).rpartition(".")[2] for each in ast.walk(node) if isinstance(each, ast.Call)}


_VIEWS_OWN = set(dir(View)) - set(dir(np.ndarray))  # names that would hide a field


def _is_ufunc_at(function: ast.expr) -> bool:
    owner, _, name = ast.unparse(function).rpartition(".")
    return name == "at" and isinstance(vars(np).get(owner.rpartition(".")[2]), np.ufunc)


class _Instrumenter:
    """Like `ast.NodeTransformer`, but it builds a copy."""

    def __init__(self, constants: Constants) -> None:
        self.constants = constants

    def visit(self, node: Any) -> Any:
        if not isinstance(node, ast.AST) or isinstance(node, ast.pattern):
            return node
        return getattr(self, f"visit_{type(node).__name__}", self.generic_visit)(node)

    def generic_visit(self, node: _Node) -> _Node:
        changed = copy.copy(node)
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                parts = [self.visit(part) for part in value]
                setattr(changed, name, [one for part in parts for one in (part if isinstance(part, list) else [part])])
            else:
                setattr(changed, name, self.visit(value))
        return changed

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.copy_location(ast.arg(node.arg), node)

    def visit_Name(self, node: ast.Name | ast.Constant) -> ast.expr:
        return node

    visit_Constant = visit_Name

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return _hook(node, "nested", self.generic_visit(node))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        defined = self.generic_visit(as_definition(node))
        defined.decorator_list = [_hook(each, "callee", self.visit(each)) for each in node.decorator_list]
        defined.decorator_list.append(_at(node, ast.Name(PREFIX + "nested", ast.Load())))
        return defined

    def _exact(self, node: ast.expr) -> ast.expr:
        return _at(node, ast.Constant(node in self.constants))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        if isinstance(node.op, ast.Pow) and node.right in self.constants:
            return _hook(node, "power", *operands, self._exact(node))
        return _hook(node, "binary", _operator(node, node.op), *operands, self._exact(node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _hook(node, "unary", _operator(node, node.op), self.visit(node.operand), self._exact(node))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            same = _hook(node, "same", *map(self.visit, (node.left, *node.comparators)))
            return same if isinstance(node.ops[0], ast.Is) else _at(node, ast.UnaryOp(ast.Not(), same))
        if len(node.ops) > 1 or type(node.ops[0]) not in _OPERATORS:
            return _hook(node, "from_numpy", self.generic_visit(node))
        return _hook(node, "binary", _operator(node, node.ops[0]), *map(self.visit, (node.left, *node.comparators)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        keywords = [self.visit(keyword) for keyword in node.keywords]
        arguments = list(map(self.visit, node.args))
        called = ast.copy_location(ast.Call(self._function(node.func), arguments, keywords), node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name == "pow" and len(node.args) == 2 and isinstance(node.func, ast.Name) and node.args[1] in self.constants:
            return _hook(node, "power", *called.args, self._exact(node))
        if name.startswith("atomic_") or name in ("load_vector", "store_vector") or _is_ufunc_at(node.func):
            called.args[1:2] = map(self._index, node.args[1:2])
        if name == "slice" and node.func in self.constants:
            called.args[:2] = (self.visit(arg) if arg in self.constants else self._bound(arg) for arg in node.args[:2])
        if isinstance(called.func, ast.Attribute):
            called.func = _hook(node, "method", called.func.value, _at(node, ast.Constant(name)))
        else:
            called.func = _hook(node, "callee", called.func)
        return called

    def _function(self, node: ast.expr) -> ast.expr:
        function: ast.expr = self.generic_visit(node) if isinstance(node, ast.Attribute) else self.visit(node)
        return function

    def _index(self, node: ast.expr | None, origin: Any = None) -> ast.expr:
        if node is None:
            return _at(origin, ast.Constant(None))
        if isinstance(node, ast.Tuple):
            return _at(node, ast.Tuple([self._index(part) for part in node.elts], ast.Load()))
        if isinstance(node, ast.Slice):
            step = self.visit(node.step) or self._index(None, node)
            bounds = (self._bound(bound) if bound else self._index(None, node) for bound in (node.lower, node.upper))
            return _hook(node, "slice", *bounds, step)
        visited: ast.expr = self.visit(node)
        if node in self.constants and isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            return _hook(node, "constant_key", visited)
        return _hook(node, "from_end", visited) if _has_leading_minus(node) else visited

    def _bound(self, node: ast.expr) -> ast.expr:
        visited: ast.expr = self.visit(node)
        is_marked = not (_has_leading_minus(node) or isinstance(node, ast.Starred))
        return _hook(node, "from_start", visited) if is_marked else visited

    def _place(self, node: ast.Subscript | ast.Attribute) -> ast.expr:
        if isinstance(node, ast.Subscript):
            return _hook(node, "item", self.visit(node.value), self._index(node.slice))
        return _hook(node, "field", self.visit(node.value), _at(node, ast.Constant(node.attr)))

    def visit_Attribute(self, node: ast.Subscript | ast.Attribute) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            return _at(node, ast.Attribute(self._place(node), "value", ast.Store()))
        if isinstance(node, ast.Subscript):
            return _hook(node, "load", self.visit(node.value), self._index(node.slice))
        if node.attr in _VIEWS_OWN or node.attr == "flat":
            return _hook(node, "attribute", self.visit(node.value), _at(node, ast.Constant(node.attr)))
        return _hook(node, "enum_value", self.visit(node.value)) if node.attr == "value" else self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def _kept(self, node: ast.expr) -> ast.expr:
        visited: ast.expr = self.visit(node)
        return visited if isinstance(node, _NEVER_ELEMENTS) else _hook(node, "kept", visited)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        match node:
            case ast.Assign([ast.Subscript() | ast.Attribute() as target], ast.BinOp(left, operator, right)):
                if _calls(right) and _calls(target) <= {"index"} and ast.unparse(left) == ast.unparse(target):
                    binary = _at(node, ast.Name(PREFIX + "binary", ast.Load()))
                    update = _hook(node, "updater", self._place(target), _operator(node, operator), binary)
                    return _at(
                        node, ast.Expr(_at(node, ast.Call(update, [self.visit(right), self._place(target)], [])))
                    )
        return _at(node, ast.Assign([self.visit(target) for target in node.targets], self._kept(node.value)))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return _at(node, ast.NamedExpr(node.target, self._kept(node.value)))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return _at(node, ast.Pass())
        is_array = "Array" in ast.unparse(node.annotation)  # its lengths need not be expressions
        annotation = _at(node, ast.Constant(None)) if is_array else self.visit(node.annotation)
        value = _hook(node, "annotated", self.visit(node.value), annotation)
        return _at(node, ast.Assign([self.visit(node.target)], value))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        operator, operand = _operator(node, node.op), self.visit(node.value)
        if isinstance(node.target, ast.Name):
            old = _at(node, ast.Name(node.target.id, ast.Load()))
            return _at(
                node, ast.Assign([node.target], _hook(node, "kept", _hook(node, "in_place", operator, old, operand)))
            )
        update = _hook(node, "updater", self._place(node.target), operator)
        return _at(node, ast.Expr(_at(node, ast.Call(update, [operand], []))))

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        return _at(node, ast.Raise(node.exc and _hook(node, "raised", self.visit(node.exc)), None))

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        loop = self.generic_visit(node)
        loop.iter = _hook(node.iter, "each", loop.iter)
        return loop

    visit_comprehension = visit_For
