"""Finds the element in `a[e] = a[e] + v` only once, as `+=` does, so that the pass for atomics sees one address."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower.data.elements import value_of
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import NONE, Place, Value, View
from kernelmacro.compiler.lower.values.leaves import leaves
from kernelmacro.model.types import ScalarType

_NOT_PLAIN = ast.Call | ast.Subscript | ast.IfExp | ast.BoolOp | ast.Attribute | ast.Slice


def updated_element(frame: Frame, target: ast.expr, value: ast.expr) -> dict[ast.expr, Value]:
    """The element or view, for the target and each repeat of it in the value. Empty unless they are sure to be one."""
    indices = [part.slice for part in ast.walk(target) if isinstance(part, ast.Subscript)]
    within = [part for index in indices for part in ast.walk(index)]
    if not any(isinstance(part, _NOT_PLAIN) for part in within):
        return {}
    repeats = list(_repeats(value, type(target), ast.unparse(target)))
    names = {part.id for part in ast.walk(target) if isinstance(part, ast.Name)}
    assigned = (part.target.id for tree in (target, value) for part in ast.walk(tree) if type(part) is ast.NamedExpr)
    if not repeats or not names.isdisjoint(assigned):
        return {}
    env = frame.flow.env
    can_move = any(objects.holds_objects(env.get(name, NONE)) for name in names) or any(
        any(map(ir.is_writable, leaves(env.get(part.id, NONE)))) for part in within if isinstance(part, ast.Name)
    )
    if can_move and _trial(frame, names, lambda: value_of(frame, value)) is None:
        return {}
    place = _trial(frame, names, lambda: frame.reference(repeats[0]))
    if not (isinstance(place, View) or (isinstance(place, Place) and isinstance(place.type, ScalarType))):
        return {}
    return dict.fromkeys([target, *repeats], frame.saved(frame.reference(repeats[0])))


def _repeats(node: ast.AST, kind: type, text: str) -> Iterator[ast.expr]:
    """The parts with that text, but none within a generator or a lambda, which has its own names."""
    pending = [node]
    for part in pending:
        if isinstance(part, ast.expr) and type(part) is kind and ast.unparse(part) == text:
            yield part
        elif not isinstance(part, ast.GeneratorExp | ast.Lambda):
            pending += ast.iter_child_nodes(part)


def _trial(frame: Frame, names: set[str], lower: Callable[[], Value]) -> Value | None:
    """Lowers something and drops its statements. Gives its value, or None if it changes memory or one of the names."""
    rewinds, before = (frame.unit.checkpoint(), frame.flow.checkpoint()), frame.flow.env
    block: ir.Block = []
    with frame.on_path(block):
        try:
            value = frame.saved(lower())
        except Unresolved:
            value = None
        keeps_names = all(frame.flow.env.get(name) is before.get(name) for name in names)
    for rewind in rewinds:
        rewind()
    return value if keeps_names and all(map(effects.is_harmless, walk.statements(block))) else None
