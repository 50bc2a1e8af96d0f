"""Binding names to variables, and joining paths that bound them differently."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import capacity_of
from kernelmacro.compiler.lower.flow.forms import filled, hole_fillers, is_fixed, same_form, widest
from kernelmacro.compiler.lower.state.flow import Edge, Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.shown_names import named
from kernelmacro.compiler.lower.values.kinds import Aggregate, Path, Unknown, Unreadable, Value
from kernelmacro.compiler.lower.values.leaves import is_constant, lazies_in, leaf_name, map_leaves
from kernelmacro.compiler.lower.values.numbers import alternatives, is_number, is_scalar
from kernelmacro.frontend.items import NotUsable


def variable(frame: Frame, name: str, path: Path, of: ir.ValueType, capacity: int | None) -> ir.Var:
    return frame.variable((name, path), leaf_name(name, path), of, capacity)


def bind(frame: Frame, name: str, value: Value) -> None:
    """Gives the name its own variable for each leaf that can change, so that no other assignment alters it."""
    moves: list[tuple[ir.Var, ir.Expr]] = []

    def own(leaf: ir.Expr, path: Path) -> ir.Expr:
        if is_constant(leaf) or (not is_number(value) and len(walk.nodes(leaf)) <= 3 and frame.is_stable(leaf)):
            return leaf
        target = variable(frame, name, path, leaf.type, capacity_of(leaf))
        if target is not leaf:
            moves.append((target, leaf))
        return target

    frame.flow.bind(name, map_leaves(named(value, name, frame.in_prelude), own))
    overwritten: set[ir.Expr] = set()
    for position, (target, source) in enumerate(moves):
        if overwritten and any(node in overwritten for node in walk.nodes(source) if isinstance(node, ir.Var)):
            moves[position] = target, frame.temporary(source)
        overwritten.add(target)
    for target, source in moves:
        frame.emit(ir.Assign(frame.span, target, source))
        frame.note_change()
        if frame.liveness.assignments[name] == 1:
            frame.launch_values.note_assignment(target, source)
        frame.unit.lengths.define(
            target, source if frame.liveness.assignments[name] == 1 and is_number(value) else None
        )
    if lazies_in(value):
        frame.flow.lazy_names[name] = None


def on_edge(frame: Frame, edge: Edge, form: Value, value: Value, use: Callable[[list[ir.Expr]], None]) -> None:
    """Converts the value to the form at the end of the edge, before its jump, and passes the leaves to `use`."""
    jumps = bool(edge.block) and isinstance(edge.block[-1], ir.Continue | ir.Leave)
    jump = [edge.block.pop()] if jumps else []
    with frame.writing(edge.block, edge.span):
        try:
            use(hole_fillers(frame, form, value))
        except NotUsable as mistake:
            frame.report(f"where paths join, {mistake.message}", mistake.remedy)
    edge.block.extend(jump)


def move_on_edge(frame: Frame, edge: Edge, form: Value, value: Value, targets: Sequence[ir.Var]) -> None:
    def move(sources: list[ir.Expr]) -> None:
        for target, source in zip(targets, sources, strict=True):
            if target is not source:
                frame.emit(ir.Assign(frame.span, target, source))

    on_edge(frame, edge, form, value, move)


def joined_form(frame: Frame, name: str, values: Sequence[Value | None], *, keeps_lengths: bool = True) -> Value:
    """The form of a name that holds these values, where None is unassigned.

    A length that every path agrees on stays as it is, so that arrays which share it are still known to fit.
    """

    def keeps(leaf: ir.Expr) -> bool:
        is_length = isinstance(leaf, ir.Var) and leaf.temporary and leaf.capacity is not None
        return (is_length and keeps_lengths) or is_fixed(frame, leaf)

    present = [value for value in values if value is not None]
    for value in present:
        if isinstance(value, Unreadable):
            return value
    if len(present) < len(values) and not any(isinstance(value, Unknown) for value in present):
        remedy = f"assign `{name}` before the branch or the loop, or on every path"
        return Unreadable(f"`{name}` may be unassigned here", remedy)
    try:
        return widest(frame, present, keeps)
    except NotUsable as mistake:
        return Unreadable(f"`{name}` has no one type: {mistake.message}", mistake.remedy)


def note_arrivals(frame: Frame, head: Value, values: Sequence[Value | None]) -> None:
    """Tells the unit's definitions of the values that reach a loop's head, before any statement moves them there."""
    if is_scalar(head):
        arriving = [number for value in values if value and is_scalar(value) for number in alternatives(value)]
        for variable, number in itertools.product(alternatives(head), arriving):
            if isinstance(variable, ir.Var) and variable in frame.mutable and number.type is variable.type:
                frame.unit.definitions.give(variable, number)
    elif isinstance(head, Aggregate):
        alike = [value.items for value in values if isinstance(value, Aggregate) and same_form(head, value)]
        for item, *column in zip(head.items, *alike, strict=True):
            note_arrivals(frame, item, column)


def settle(frame: Frame, forms: Env, edges: Sequence[Edge]) -> Env:
    """Makes every edge leave each name's value in the variables of its form."""
    settled: Env = {}
    for name, form in forms.items():
        settled[name], targets = filled(form, partial(variable, frame, name))
        for target in targets:
            frame.launch_values.set(target, None)
            frame.unit.lengths.define(target, None)
        for edge in edges if targets else ():
            if not isinstance(edge.env[name], Unknown):
                move_on_edge(frame, edge, form, edge.env[name], targets)
    return settled


def join(frame: Frame, edges: Sequence[Edge], names: Iterable[str], needed: Callable[[str], bool]) -> None:
    """Goes on from where the edges meet. `names` are those that any of them has bound since they parted."""
    if not edges:
        frame.flow.end_path()
        return
    changed = list(dict.fromkeys(names))
    forms = {name: joined_form(frame, name, [edge.env.get(name) for edge in edges]) for name in filter(needed, changed)}
    settled = settle(frame, forms, edges)
    frame.flow.resume(edges[0].env)
    for name in changed:
        frame.flow.env.pop(name, None)
    frame.flow.env.update(settled)
    if changed:
        frame.note_change()
