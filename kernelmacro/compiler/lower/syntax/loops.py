"""`for` and `while`, run-time and unrolled."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.data import series
from kernelmacro.compiler.lower.data.arithmetic import compile_time_int, compute, integer
from kernelmacro.compiler.lower.flow import alias_joins, joins
from kernelmacro.compiler.lower.flow.forms import hole, is_hole
from kernelmacro.compiler.lower.lints import precision
from kernelmacro.compiler.lower.state.flow import Edge, Env, Loop
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved, lowers
from kernelmacro.compiler.lower.state.liveness import bound_names
from kernelmacro.compiler.lower.syntax import nested_loops
from kernelmacro.compiler.lower.syntax.assignments import assign, value_or_unknown
from kernelmacro.compiler.lower.syntax.branches import branch, condition_or_stand_in
from kernelmacro.compiler.lower.syntax.conditions import Condition, after, as_tuple
from kernelmacro.compiler.lower.values import identity, objects
from kernelmacro.compiler.lower.values.kinds import (
    Aggregate,
    Elements,
    Series,
    Static,
    Tuple,
    Unknown,
    Unreadable,
    Value,
)
from kernelmacro.compiler.lower.values.leaves import fingerprint, leaves, origins_of
from kernelmacro.compiler.lower.values.numbers import as_number, is_number
from kernelmacro.compiler.lower.values.types import type_of
from kernelmacro.frontend.items import NotUsable
from kernelmacro.frontend.limits import MAX_STATEMENTS
from kernelmacro.model.types import INT

AnyLoop = ast.For | ast.While
# After this many statements, an unrolled loop's size is predicted, so that one which is too large is refused soon.
_SAMPLE = 3_000
_MOST_ATTEMPTS = 16  # at lowering a loop, besides a few for each of its names


@lowers(ast.Break)
def _break(frame: Frame, _: ast.Break) -> None:
    loop = _innermost(frame, "break")
    loop.breaks.append(frame.jump(ir.Leave(frame.span, loop.break_label)))


@lowers(ast.Continue)
def _continue(frame: Frame, _: ast.Continue) -> None:
    loop = _innermost(frame, "continue")
    jump = ir.Continue(frame.span) if loop.continue_label is None else ir.Leave(frame.span, loop.continue_label)
    loop.continues.append(frame.jump(jump))


def _innermost(frame: Frame, word: str) -> Loop:
    if not frame.flow.loops:
        raise NotUsable(f"`{word}` is outside a loop", "use `return` to leave the function")
    return frame.flow.loops[-1]


@lowers(ast.While)
def _while(frame: Frame, node: ast.While) -> None:
    def attempt(loop: Loop) -> tuple[ir.Statement, Env | None]:
        with frame.writing([]) as steps:
            condition = condition_or_stand_in(frame, node.test)
        lowered = ir.While(frame.span, after(steps, condition.test), [])
        if condition.test != ir.FALSE:
            with frame.on_path(lowered.body):
                condition.enter(frame, True)
                _run_body(frame, node, loop)
        condition.enter(frame, False)
        return lowered, None if condition.test == ir.TRUE else frame.flow.env

    _run_time_loop(frame, node, attempt)


@lowers(ast.For)
def _for(frame: Frame, node: ast.For) -> None:
    items = frame.saved(objects.kept(value_or_unknown(frame, as_tuple(node.iter))))
    is_marked = node.lineno in frame.item.unroll
    factor = frame.item.unroll.get(node.lineno)
    unroll = None if factor is None else _unroll_factor(frame, factor)
    if isinstance(items, Unknown):
        item = Unknown(items.compile_time and (not _is_range_call(node.iter) or (is_marked and factor is None)))
        undecided = bound_names(node) if item.compile_time else []  # unrolling may make constants of them
        frame.flow.forget(undecided, item)
        _counted(frame, node, (integer(0), ir.Var("unknown", INT), integer(1)), lambda _: item, None)
        frame.flow.forget(undecided, item)
        return
    if isinstance(items, Series) and items.kind == "product":
        nested_loops.run(frame, node, items)
        return
    with frame.at(node.iter):
        if isinstance(items, Static) and isinstance(items.value, type) and hasattr(items.value, "__members__"):
            items = Tuple(tuple(map(Static, items.value)))  # type: ignore[call-overload]
        most = series.most_items(frame, items)
        fully = (is_marked and factor is None) or series.holds_tuple(items)
        if fully and most is None:
            remedy = "make the bounds constants, or unroll by a factor, as in `#[unroll(4)]`"
            raise NotUsable("`#[unroll]` needs a number of iterations that is known at compile time", remedy)
        bounds, backwards = _direct_range(frame, items), _reversed_range(frame, items)
        count = frame.saved_leaf(series.length(frame, items)) if fully or not (bounds or backwards) else integer(0)
    if fully and most is not None:
        _unrolled(frame, node, items, count, most)
    elif bounds is not None:
        _counted(frame, node, bounds, None, unroll)
    elif backwards is not None:
        _counted(frame, node, backwards, lambda above: compute(frame, operator.sub, above, 1), unroll)
    else:
        since = identity.now()
        _counted(
            frame,
            node,
            (integer(0), count, integer(1)),
            lambda k: series.item(frame, frame.up_to_date(items, since), k),
            unroll,
        )
        frame.up_to_date(items, since)  # refuses an array expression whose operands the loop changes


def _is_range_call(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "range"


def _unroll_factor(frame: Frame, factor: ast.expr) -> int:
    value = frame.evaluate(factor, frame.scope, frame.flow.env, pinned=frame.span)
    count = compile_time_int(frame, value, "the factor of `#[unroll]`")
    if count < 1:
        raise NotUsable(f"cannot unroll by {count}", "use a factor of 1 or more")
    frame.unit.reserve_statements(count, frame.span)
    return count


def _direct_range(frame: Frame, items: Value) -> tuple[ir.Expr, ...] | None:
    """The bounds of a loop whose counter is the item itself."""
    if isinstance(items, Series) and items.kind == "range":
        return tuple(operations.convert(frame, as_number(bound), INT) for bound in items.items)
    return None


def _reversed_range(frame: Frame, items: Value) -> tuple[ir.Expr, ...] | None:
    """The bounds of a loop whose counter is one above the item, so that neither of them wraps."""
    inner = _direct_range(frame, items.items[0]) if isinstance(items, Series) and items.kind == "reversed" else None
    return (inner[1], inner[0], integer(-1)) if inner is not None and inner[2] == integer(1) else None


def _counted(
    frame: Frame, node: ast.For, bounds: Sequence[ir.Expr], item: Callable[[ir.Expr], Value] | None, unroll: int | None
) -> None:
    """Without `item`, the loop's variable is the counter itself."""
    name = node.target.id if item is None and isinstance(node.target, ast.Name) else "k"
    start, stop, step = bounds
    direction = (1 if step.value > 0 else -1) if isinstance(step, ir.Const) else 0
    is_unit_step = isinstance(step, ir.Const) and abs(step.value) == 1

    def attempt(loop: Loop) -> tuple[ir.Statement, Env | None]:
        lowered = ir.For(frame.span, ir.Var(name, INT), start, stop, step, [], direction, is_unit_step, unroll)
        with frame.on_path(lowered.body):
            _bind_item(frame, node, partial(item or (lambda k: k), lowered.counter), lowered.counter)
            _run_body(frame, node, loop)
        return lowered, frame.flow.env

    is_not_empty = compute(frame, operator.lt if direction > 0 else operator.gt, start, stop)
    _run_time_loop(frame, node, attempt, is_entered=bool(direction) and is_not_empty == ir.TRUE)


def _bind_item(frame: Frame, node: ast.For, item: Callable[[], Value], counter: ir.Var | None = None) -> None:
    try:
        value = item()
        if value is counter and isinstance(node.target, ast.Name):
            frame.flow.bind(node.target.id, value)
        else:
            assign(frame, node.target, value)
    except Unresolved as stopped:
        frame.flow.forget(bound_names(node.target), stopped.unknown)


def _run_body(frame: Frame, node: AnyLoop, loop: Loop) -> None:
    """The end of the body counts as one more `continue`."""
    with frame.flow.inside(loop):
        frame.run(node.body)
    if frame.flow.reachable:
        loop.continues.append(frame.edge())


def _with_holes(value: Value) -> Value:
    """The first guess at what a loop carries between iterations: every number may change."""
    if is_number(value):
        return value if is_hole(value) else hole(ir.number_type(value))
    if isinstance(value, Elements):
        return Elements(hole(value.type), value.type)
    if isinstance(value, Static) and type_of(value) is INT:
        return hole(INT)
    return replace(value, items=tuple(map(_with_holes, value.items))) if isinstance(value, Aggregate) else value


def _run_time_loop(
    frame: Frame, node: AnyLoop, attempt: Callable[[Loop], tuple[ir.Statement, Env | None]], *, is_entered: bool = False
) -> None:
    """Lowers the loop repeatedly, until an iteration ends with the types and aliases that it started with."""
    unit, entry, rebound = frame.unit, Edge(frame.flow.env, [], frame.span), bound_names(node)

    def first_forms(names: Iterable[str]) -> Env:
        needed = filter(partial(frame.liveness.needed_at_head, node), names)
        return {name: _with_holes(joins.joined_form(frame, name, [entry.env.get(name)])) for name in needed}

    # Start from what was found when this loop was last lowered. Otherwise each level of nesting doubles the work.
    in_place = [name for name in frame.loop_heads.get(node, ()) if objects.holds_objects(entry.env.get(name))]
    changed = [*rebound, *in_place]
    forms = first_forms(changed)
    forms, carried = frame.loop_heads.get(_key(node, forms), (forms, alias_joins.Carried()))
    checkpoints = unit.checkpoint(), frame.flow.checkpoint()
    mark, first_stored, attempts = frame.flow.mark(), len(frame.flow.stored), itertools.count()
    while True:
        head, identities = dict(entry.env), alias_joins.LoopHead(frame, entry.env, forms, carried)
        for name in changed:
            head.pop(name, None)
        loop = Loop(ir.Label("done"))
        at_head = joins.settle(frame, identities.forms, [])
        variables = {leaf for leaf in leaves(Tuple(tuple(at_head.values()))) if isinstance(leaf, ir.Var)}
        with unit.carrying(variables), frame.flow.path(head | at_head):
            lowered, exit_env = attempt(loop)
        _expire_buffers(frame, node, [*loop.continues, *loop.breaks], changed)
        ends = [edge.env for edge in loop.continues]
        returning = {name: [env.get(name) for env in ends] for name in forms}
        arriving = {name: [entry.env.get(name), *values] for name, values in returning.items()}
        for name, values in arriving.items():
            joins.note_arrivals(frame, at_head[name], values)
        # The head's variables show which constants may change type. Later attempts only widen, so the search ends.
        so_far = at_head if (number := next(attempts)) < len(forms) + 2 else forms
        if number > 4 * len(changed) + _MOST_ATTEMPTS:
            raise NotUsable(
                "an array grows with each iteration of this loop", "make it at its full size before the loop"
            )
        widened = {
            name: joins.joined_form(frame, name, [so_far[name], *(v for v in values if not isinstance(v, Unknown))])
            for name, values in arriving.items()
        }
        known = set(changed)
        bound = dict.fromkeys(frame.flow.bound_since(mark))
        found = [name for name in bound if name in entry.env and name not in known]
        before, carried = carried, identities.widened(ends)
        if not found and carried == before and all(fingerprint(widened[n]) == fingerprint(forms[n]) for n in forms):
            break
        forms, changed = widened | first_forms(found), changed + found
        for rewind in checkpoints:
            rewind()
    frame.loop_heads[node] = changed[len(rebound) :]
    frame.loop_heads[_key(node, first_forms(changed))] = forms, carried
    precision.check_sums(frame, lowered, variables)
    joins.settle(frame, forms, [entry, *loop.continues])
    exits = [edge.env for edge in loop.breaks] + ([] if exit_env is None else [exit_env])
    identities.leave(ends, exits, frame.flow.stored[first_stored:])
    if is_entered and loop.continues and exit_env is not None:
        unset = [name for name, form in forms.items() if isinstance(form, Unreadable)]
        exit_env.update(_left_by_last_iteration(frame, unset, entry, loop.continues))
        exit_env.update(identities.after_last_iteration(exit_env, ends))
    frame.extend(entry.block)
    frame.note_change()
    whole = ir.Labelled(frame.span, loop.break_label, [lowered])
    frame.emit(whole)
    for name, values in returning.items():
        for value in values:
            if isinstance(value, Unknown) and exit_env is not None:
                exit_env[name] = value
    _finish(frame, node, loop, whole.body, exit_env, changed)


def _key(node: AnyLoop, forms: Env) -> Hashable:
    return node, tuple(forms), fingerprint(Tuple(tuple(forms.values())))


def _left_by_last_iteration(frame: Frame, names: list[str], entry: Edge, ends: list[Edge]) -> Env:
    """For a loop that runs at least once: those of the names that every iteration assigns, which stay assigned."""
    forms = {
        name: joins.joined_form(frame, name, [edge.env.get(name) for edge in ends], keeps_lengths=False)
        for name in names
    }
    settled = joins.settle(frame, {name: form for name, form in forms.items() if not origins_of(form)}, ends)
    for leaf in leaves(Tuple(tuple(settled.values()))):
        if isinstance(leaf, ir.Var) and leaf in frame.mutable:  # later stages cannot see that the loop runs
            is_array = isinstance(leaf.type, ir.ArrayValue)
            first = ir.Op("undefined", (), leaf.type) if is_array else integer(0, ir.number_type(leaf))
            entry.block.append(ir.Assign(entry.span, leaf, first))
    return settled


def _finish(frame: Frame, node: AnyLoop, loop: Loop, block: ir.Block, exit_env: Env | None, changed: list[str]) -> None:
    """Runs the `else` where the loop ends by itself, and joins that path with the breaks."""
    edges, mark = [], frame.flow.mark()
    if exit_env is not None:
        with frame.on_path(block, exit_env):
            frame.run(node.orelse)
            edges += [frame.edge()] if frame.flow.reachable else []
    changed = [*changed, *frame.flow.bound_since(mark)]
    frame.flow.note_bound(changed)
    alias_joins.join(frame, [*edges, *loop.breaks], changed, partial(frame.liveness.needed_after, node))


def _unrolled(frame: Frame, node: ast.For, items: Value, count: ir.Expr, most: int) -> None:
    unit, runs_to_end = frame.unit, not any(isinstance(inner, ast.Break | ast.Return) for inner in ast.walk(node))
    at_start, smallest = unit.statement_count, MAX_STATEMENTS
    if runs_to_end:
        unit.reserve_statements(most * len(node.body), frame.span)
    changed, loop, since = bound_names(node), Loop(ir.Label("done")), identity.now()

    def item_at(position: int) -> Value:
        return series.item(frame, frame.up_to_date(items, since), integer(position))

    whole = ir.Labelled(frame.span, loop.break_label, [])
    ended = ir.Labelled(frame.span, ir.Label("ended"), [])  # `zip` may stop before a tuple does
    whole.body.append(ended)
    frame.emit(whole)
    exits: list[Edge] = []
    needed = partial(frame.liveness.needed_at_head, node)

    def leave_early() -> None:
        exits.append(frame.jump(ir.Leave(frame.span, ended.label)))

    for position in range(most):
        iteration = ir.Labelled(frame.span, ir.Label("next"), [])
        ended.body.append(iteration)
        count_before, mark = unit.statement_count, frame.flow.mark()
        loop = replace(loop, continue_label=iteration.label, continues=[])
        with frame.writing(iteration.body):
            is_over = Condition(compute(frame, operator.le, count, position))
            branch(frame, node, is_over, leave_early, lambda: None)
            _bind_item(frame, node, partial(item_at, position))
            _run_body(frame, node, loop)
        changed = list(dict.fromkeys([*changed, *frame.flow.bound_since(mark)]))
        _expire_buffers(frame, node, loop.continues, changed)
        alias_joins.join(frame, loop.continues, changed if len(loop.continues) > 1 else [], needed)
        if not frame.flow.reachable:
            break
        smallest = min(smallest, used := unit.statement_count - count_before)
        if runs_to_end and position and unit.statement_count - at_start > _SAMPLE:
            is_steady = unit.statement_count - at_start == used * (position + 1) or used > smallest
            unit.reserve_statements(smallest * (most - 1 - position) * is_steady, frame.span)
    if exits:
        last = [Edge(frame.flow.env, ended.body, frame.span)] if frame.flow.reachable else []
        alias_joins.join(frame, [*last, *exits], changed, needed)
    _expire_buffers(frame, node, loop.breaks, changed)
    _finish(frame, node, loop, whole.body, frame.flow.env if frame.flow.reachable else None, changed)


def _expire_buffers(frame: Frame, node: AnyLoop, edges: Sequence[Edge], names: Sequence[str]) -> None:
    """A `km.local` or a `km.shared` in a loop's body lasts for one iteration."""
    if not frame.unit.buffers:
        return
    lines = range(node.lineno, (node.body[-1].end_lineno or node.lineno) + 1)
    for edge in edges:
        for name in names:
            for origin in origins_of(edge.env.get(name, ir.FALSE)):
                if origin.chain and origin.chain[:-1] == frame.call.chain and origin.chain[-1].line in lines:
                    message = f"`{name}` is a view of `km.{origin.space}` that outlives its loop iteration"
                    edge.env[name] = Unreadable(message, f"call `km.{origin.space}` before the loop")
