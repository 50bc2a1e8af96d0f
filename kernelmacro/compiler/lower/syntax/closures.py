"""Nested functions and lambdas. Each is a device function that also takes the enclosing names that it reads."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from kernelmacro.compiler.lower.calling.functions import call_function
from kernelmacro.compiler.lower.data.elements import value_of
from kernelmacro.compiler.lower.flow import cells, changes
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import Frame, lowers
from kernelmacro.compiler.lower.state.unit import NestedItem
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import NONE, Cell, Closure, Static, Unreadable, Value
from kernelmacro.frontend.items import FunctionItem, NotUsable, Scope
from kernelmacro.frontend.parse.nested import Nested, as_definition, defaults_of, outer_names
from kernelmacro.model.signature import Signature


@lru_cache(maxsize=4096)
def _item(node: Nested, outer: FunctionItem, scope: Scope, fast_math: tuple[str, ...]) -> FunctionItem:
    definition = as_definition(node)
    return FunctionItem(
        name=definition.name,
        scope=scope,
        ref=outer.ref,
        span=scope.span(node),
        lint_levels=outer.lint_levels,
        named_lints=outer.named_lints,
        node=definition,
        signature=Signature((), ()),
        unroll=outer.unroll,
        fast_math=fast_math,
    )


@lru_cache(maxsize=4096)
def _with_cells(function: FunctionItem, read: tuple[Cell, ...]) -> NestedItem:
    return NestedItem(**vars(function), homes=dict(read))


@lowers(ast.Lambda)
def _closure(frame: Frame, node: Nested) -> Value:
    if node.args.kwarg or vars(node).get("type_params"):
        raise NotUsable("a nested function cannot take `**` or have generics", "name each parameter, with no type")
    inherited, here = frame.item.homes if isinstance(frame.item, NestedItem) else {}, cells.depth_of(frame)
    names = [name for name in outer_names(node) if name in frame.flow.env or frame.is_local(name)]
    read = tuple(Cell(name, inherited.get(name, here)) for name in names)
    defaults = frame.in_order([partial(value_of, frame, default) for default in defaults_of(node).values()])
    values = [NONE if cell.home == here else cells.present_value(frame, cell.name) for cell in read]
    scope: Any = frame.scope  # every Scope can be hashed
    function = _item(node, frame.item, scope, frame.fast_math)
    return frame.saved(Closure(function, read, (*values, *map(objects.kept, defaults))))


@lowers(ast.FunctionDef)
def _definition(frame: Frame, node: ast.FunctionDef) -> None:
    made: ast.expr = ast.copy_location(ast.Name(node.name, ast.Load()), node)
    with frame.knowing({made: _closure(frame, node)}):
        for decorator in reversed(node.decorator_list):
            made = ast.copy_location(ast.Call(decorator, [made], []), decorator)
        changes.bind(frame, node.name, value_of(frame, made))


def call(frame: Frame, closure: Closure, arguments: Sequence[Value], keywords: Env) -> Value:
    assert isinstance(closure.function, FunctionItem)
    now = cells.filled(frame, closure)
    assert isinstance(now, Closure)
    names = [*(cell.name for cell in now.cells), *defaults_of(closure.function.node)]
    values = (v.value if isinstance(v, Static) and isinstance(v.value, Unreadable) else v for v in now.items)
    return call_function(
        frame, _with_cells(closure.function, now.cells), arguments, keywords, dict(zip(names, values, strict=True))
    )
