"""What stands between square brackets."""

from __future__ import annotations

import ast
import operator
from dataclasses import dataclass, replace
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import creation
from kernelmacro.compiler.lower.data import elements, slices
from kernelmacro.compiler.lower.data.arithmetic import as_int, compute, integer
from kernelmacro.compiler.lower.data.constants import is_compile_time
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage.addresses import in_range
from kernelmacro.compiler.lower.syntax.conditions import with_tuples
from kernelmacro.compiler.lower.values.kinds import NONE, Slice, Static, Tuple, Value
from kernelmacro.compiler.lower.values.numbers import is_number
from kernelmacro.compiler.operations import select
from kernelmacro.model.types import U64


@dataclass(frozen=True)
class Index:
    value: Value
    from_end: bool = False  # written with a leading minus
    node: ast.expr | None = None

    def is_(self, thing: object) -> bool:
        return isinstance(self.value, Static) and self.value.value is thing


@dataclass(frozen=True)
class Bounds:
    start: Index
    stop: Index
    step: Index


Key = list[Index | Bounds]


def has_leading_minus(node: ast.expr | None) -> bool:
    while isinstance(node, ast.BinOp):
        node = node.left
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def key_of(frame: Frame, value: Value, node: ast.expr | None) -> Key:
    """The key for a value that is used as an index, and may be a tuple of them."""
    if not isinstance(value, Tuple):
        return [_as_part(frame, Index(value, has_leading_minus(node), node))]
    parts = node.elts if isinstance(node, ast.Tuple) else []
    written = parts if len(parts) == len(value.items) else [None] * len(value.items)
    if not parts and is_compile_time(value) and any(isinstance(item, Slice) for item in value.items):  # from `np.s_`
        return [_as_part(frame, Index(item, isinstance(item, ir.Const) and item.value < 0)) for item in value.items]
    pairs = zip(value.items, written, strict=True)
    return [_as_part(frame, Index(item, has_leading_minus(part), part)) for item, part in pairs]


def _as_part(frame: Frame, index: Index) -> Index | Bounds:
    """A negative constant in a `slice` object counts from the end, as it can only have been written with a minus."""
    if not isinstance(index.value, Slice):
        return index
    bounds = slices.bounds(frame, index.value)
    return Bounds(*(Index(bound, isinstance(bound, ir.Const) and bound.value < 0) for bound in bounds))


def evaluate_key(frame: Frame, base: partial[Value], node: ast.expr) -> tuple[Value, Key]:
    """Evaluates what is subscripted, and then the subscript."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    written = [w for p in parts for w in ((p.lower, p.upper, p.step) if isinstance(p, ast.Slice) else (p,)) if w]
    subject, *values = frame.in_order([base, *(partial(_part_of_key, frame, each) for each in written)])
    indices = {each: Index(value, has_leading_minus(each), each) for each, value in zip(written, values, strict=True)}
    if len(parts) == 1 and parts[0] is node and not isinstance(node, ast.Slice):
        return subject, key_of(frame, values[0], node)
    key: Key = []
    for part in parts:
        if isinstance(part, ast.Slice):
            key.append(Bounds(*(indices[end] if end else Index(NONE) for end in (part.lower, part.upper, part.step))))
        else:
            key += (
                key_of(frame, indices[part].value, part)
                if isinstance(part, ast.Starred)
                else [_as_part(frame, indices[part])]
            )
    return subject, key


def _part_of_key(frame: Frame, node: ast.expr) -> Value:
    if isinstance(node, ast.List | ast.ListComp):
        return creation.as_array(frame, elements.value_of(frame, with_tuples(node)))
    is_starred = isinstance(node, ast.Starred)
    return elements.operand_of(frame, ast.copy_location(ast.Tuple([node]), node) if is_starred else node)


def from_start(frame: Frame, index: Index, length: ir.Expr, role: str = "an index") -> ir.Expr:
    number = frame.reusable(as_int(frame, index.value, role))
    if not index.from_end:
        return number
    is_negative = compute(frame, operator.lt, number, 0)
    return frame.reusable(select(is_negative, compute(frame, operator.add, length, number), number))


def checked_index(frame: Frame, index: Index, length: ir.Expr, what: str) -> ir.Expr:
    with frame.at(index.node):
        written = frame.reusable(as_int(frame, index.value, "an index"))
        if is_number(index.value) and index.value.type is U64 and not index.from_end:  # the bounds check covers it
            written = replace(written, overflow=None) if isinstance(written, ir.Op) else written
    position = from_start(frame, Index(written, index.from_end), length)
    is_natural = not isinstance(position, ir.Const) and frame.unit.lengths.is_at_least(position, 0)
    if is_natural and frame.unit.lengths.is_at_most(compute(frame, operator.add, position, 1), length):
        return position
    shown = written if not isinstance(written, ir.Const) else integer(max(-(2**63), min(written.value, 2**63 - 1)))
    message = f"index {{0}} is out of bounds for {what} with length {{1}}"
    frame.check(in_range(position, length), "bounds", "IndexError", message, (shown, length))
    return position
