"""Assignment statements."""

from __future__ import annotations

import ast
from functools import partial

from kernelmacro.compiler.lower.arrays import broadcasting, stores
from kernelmacro.compiler.lower.calling import operators, symbols
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.data import elements, series, structs
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved, lowers
from kernelmacro.compiler.lower.state.liveness import bound_names
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.syntax import targets
from kernelmacro.compiler.lower.syntax.conditions import as_tuple, with_tuples
from kernelmacro.compiler.lower.syntax.updates import updated_element
from kernelmacro.compiler.lower.values import identity, objects
from kernelmacro.compiler.lower.values.kinds import NONE, AnyArray, Lazy, Place, Tuple, Unknown, Unreadable, Value, View
from kernelmacro.compiler.lower.values.leaves import lazies_in
from kernelmacro.compiler.lower.values.numbers import is_scalar
from kernelmacro.compiler.lower.values.types import describe, named_type
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import VectorType


def assign(frame: Frame, node: ast.expr, value: Value, source: ast.expr | None = None) -> None:
    """`source` is the syntax of the value, which is to blame if it does not fit an array's element."""
    with frame.at(node):
        if isinstance(value, Unknown) and isinstance(node, ast.Name | ast.Tuple | ast.List):
            frame.flow.forget(bound_names(node), value)
        elif isinstance(node, ast.Tuple | ast.List):
            _unpack(frame, node.elts, value)
        else:
            found: list[targets.Assignable] = []

            def find_target() -> Value:
                found.append(targets.target_of(frame, node))
                return NONE

            value, _ = frame.in_order([lambda: objects.kept(value), find_target])
            if found[0].place and source and source.lineno == node.lineno:
                targets.store(frame, found[0].place, value, source)
            else:
                found[0].set(value if found[0].update else elements.read(frame, value))


def _unpack(frame: Frame, nodes: list[ast.expr], value: Value) -> None:
    if is_scalar(value):
        raise NotUsable(f"{describe(value)} cannot be unpacked into {len(nodes)} names", "assign it to one name")
    value = frame.saved(objects.kept(value))
    stars = [position for position, node in enumerate(nodes) if isinstance(node, ast.Starred)]
    items = series.unpacked_exactly(frame, value, len(nodes)) if not stars else series.unpacked(frame, value)
    items, since = [frame.saved(objects.kept(item)) for item in items], identity.now()
    if stars and len(items) >= len(nodes) - 1:
        rest = slice(stars[0], len(items) - (len(nodes) - stars[0] - 1))
        items[rest] = [Tuple(tuple(items[rest]))]
    if len(items) != len(nodes):
        raise NotUsable(f"{len(items)} values cannot be unpacked into {len(nodes)} names", "give each value one name")
    for node, item in zip(nodes, items, strict=True):
        assign(frame, node.value if isinstance(node, ast.Starred) else node, frame.up_to_date(item, since))


def value_or_unknown(frame: Frame, node: ast.expr, *, is_stored: bool = False) -> Value:
    try:
        return (elements.operand_of if is_stored else elements.value_of)(frame, node)
    except Unresolved as stopped:  # the targets may hold mistakes of their own
        frame.flow.forget(bound_names(node), stopped.unknown)
        return stopped.unknown


@lowers(ast.Assign)
def _assign(frame: Frame, node: ast.Assign) -> None:
    is_copied = all(isinstance(target, ast.Subscript | ast.Tuple | ast.List) for target in node.targets)
    element = updated_element(frame, node.targets[0], node.value) if len(node.targets) == 1 else {}
    with frame.knowing(element):
        is_stored = len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript)
        takes_lists = is_stored or all(isinstance(target, ast.Attribute) for target in node.targets)
        written = with_tuples(node.value) if takes_lists else as_tuple(node.value) if is_copied else node.value
        value = value_or_unknown(frame, written, is_stored=is_stored)
    if isinstance(place := element.get(node.targets[0]), Place | View):
        with frame.at(node.targets[0]):
            targets.store(frame, place, value)
        return
    if len(node.targets) > 1:
        value = frame.saved(objects.kept(value))
    since = identity.now()
    for target in node.targets:
        assign(frame, target, frame.up_to_date(value, since), node.value)


@lowers(ast.AnnAssign)
def _annotated(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is None:
        return
    value = elements.value_of(frame, node.value)
    if not (isinstance(value, AnyArray) and "Array" in ast.unparse(node.annotation)):  # whose lengths may be `:`
        annotation = elements.value_of(frame, node.annotation)
        with frame.at(node.value):
            wanted = named_type(annotation)
            if wanted is not None and (isinstance(wanted, VectorType) or not isinstance(value, AnyArray)):
                value = coerce(frame, value, wanted, f"`{ast.unparse(node.target)}`", truncates=True)
    assign(frame, node.target, value)


def _may_move_target(frame: Frame, node: ast.AugAssign) -> bool:
    """Whether an index in the target may change before the store. Even an operator may change an object."""
    if any(isinstance(part, ast.NamedExpr | ast.Call) for part in ast.walk(node.value)):
        return True
    indices = (part.slice for part in ast.walk(node.target) if isinstance(part, ast.Subscript))
    names = (part.id for index in indices for part in ast.walk(index) if isinstance(part, ast.Name))
    return any(objects.holds_objects(frame.flow.env.get(name)) for name in names)


@lowers(ast.AugAssign)
def _augmented(frame: Frame, node: ast.AugAssign) -> None:
    target = targets.target_of(frame, node.target, used_twice=_may_move_target(frame, node))
    function = symbols.SYMBOLS[type(node.op)][0]

    def combine(left: Value, right: Value) -> Value:
        return operators.apply(frame, function, [left, right], node=node)

    if target.update is not None:
        target.update(elements.operand_of(frame, with_tuples(node.value)), combine)
        return
    current = target.get()
    if target.place:
        elements.require_writable(target.place)
    in_place = structs.method_of(frame, current, f"__i{symbols.special_name(function)}__")
    operand = with_tuples(node.value) if isinstance(current, AnyArray) else node.value
    left, right = frame.in_order([partial(elements.read, frame, current), partial(elements.operand_of, frame, operand)])
    if isinstance(left, Lazy) and isinstance(node.target, ast.Name):
        _update_expression(frame, node.target.id, left, stores.updated(frame, left, right, combine))
        return
    if isinstance(left, AnyArray):
        stores.store(frame, left, stores.updated(frame, left, right, combine))
        return
    if in_place is not None:
        result = call_method(frame, in_place, left, [elements.read(frame, right)])
    else:
        result = elements.read(frame, combine(left, right))
    # `return self` leaves an element or a parameter as it is, and threads may be changing its other fields.
    if in_place is None or not isinstance(current, Place) or not objects.is_at(result, current):
        target.set(result)


def _update_expression(frame: Frame, name: str, old: Lazy, new: Value) -> None:
    """`e /= total`, for an array that is computed where it is used. Its views and its other names cannot follow."""
    remedy = f"write `{name} = {name} + ...`, which makes a new array"
    if old.owner != name:
        raise NotUsable(f"`{name}` belongs to an array that is not held in memory, so it cannot be changed", remedy)
    assert isinstance(new, Lazy)
    new, lengths = broadcasting.fitted(frame, new, sweeps.lengths_of(frame, old), f"`{name}`")
    for other in frame.flow.lazy_names:
        if other != name and any(each.owner == name for each in lazies_in(frame.flow.env.get(other))):
            frame.flow.bind(other, Unreadable(f"`{other}` cannot show the change that was made to `{name}`", remedy))
    changes.bind(frame, name, broadcasting.stretched(frame, new, lengths))
