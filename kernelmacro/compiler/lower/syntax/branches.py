"""`if` and `match`."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Callable, Sequence
from functools import partial

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.calling import comparisons, operators
from kernelmacro.compiler.lower.data.arithmetic import any_of
from kernelmacro.compiler.lower.data.constants import is_compile_time
from kernelmacro.compiler.lower.data.elements import value_of
from kernelmacro.compiler.lower.flow import alias_joins, joins
from kernelmacro.compiler.lower.state import unsupported
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved, lowers
from kernelmacro.compiler.lower.state.liveness import bound_names
from kernelmacro.compiler.lower.syntax import conditions
from kernelmacro.compiler.lower.syntax.conditions import Condition
from kernelmacro.compiler.lower.values.kinds import Static, Unknown, Value
from kernelmacro.compiler.lower.values.numbers import as_number, is_scalar
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import BOOL


def condition_or_stand_in(frame: Frame, node: ast.expr) -> Condition:
    """After a mistake in a condition, the code that it guards is still checked."""
    try:
        return conditions.condition_of(frame, node)
    except Unresolved as stopped:
        if stopped.unknown.compile_time:
            skip_undecided(frame)
            raise
        frame.flow.forget(bound_names(node), stopped.unknown)
        return Condition(ir.Var("unknown", BOOL))


def skip_undecided(frame: Frame) -> None:
    """For a branch that a missing binding decides. If it may jump, the code after it cannot be checked either."""
    if any(isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Raise) for node in ast.walk(frame.statement)):
        frame.flow.returns.append((frame.jump(None), Unknown(compile_time=True)))


def branch(
    frame: Frame, statement: ast.stmt, condition: Condition, then: Callable[[], None], otherwise: Callable[[], None]
) -> None:
    if isinstance(condition.test, ir.Const):
        (then if condition.test.value else otherwise)()
        return
    lowered, mark, edges = ir.If(frame.span, condition.test, [], []), frame.flow.mark(), []
    frame.emit(lowered)
    for outcome, block, arm in ((True, lowered.then, then), (False, lowered.otherwise, otherwise)):
        with frame.on_path(block, None if outcome else frame.flow.env):  # the last arm needs no copy of the names
            condition.enter(frame, outcome)
            arm()
            if frame.flow.reachable:
                edges.append(frame.edge())
    names = frame.flow.bound_since(mark) if len(edges) > 1 else []
    alias_joins.join(frame, edges, names, partial(frame.liveness.needed_after, statement))


@lowers(ast.If)
def _if(frame: Frame, node: ast.If) -> None:
    condition = condition_or_stand_in(frame, node.test)
    branch(frame, node, condition, partial(frame.run, node.body), partial(frame.run, node.orelse))


@lowers(ast.Match)
def _match(frame: Frame, node: ast.Match) -> None:
    try:
        subject = frame.saved(value_of(frame, node.subject))
    except Unresolved as stopped:
        if stopped.unknown.compile_time:
            skip_undecided(frame)
        raise
    if not (isinstance(subject, Static) or (is_scalar(subject) and ir.number_type(as_number(subject)).kind in "iub")):
        with frame.at(node.subject):
            raise NotUsable(f"`match` works on integers and enums, not {describe(subject)}", "use `if` and `elif`")
    covered: set[enum.Enum] = set()

    def try_cases(cases: Sequence[ast.match_case]) -> None:
        if not cases:
            _no_case_matched(frame, node, subject, covered)
            return
        case, members = cases[0], set[enum.Enum]()
        with frame.at(case.pattern):
            condition = Condition(_matches(frame, case.pattern, subject, members))
            if case.guard is None:
                covered.update(members)
            else:
                condition = conditions.both(frame, condition, partial(conditions.condition_of, frame, case.guard))
            branch(frame, node, condition, partial(frame.run, case.body), partial(try_cases, cases[1:]))

    try_cases(node.cases)


def _matches(frame: Frame, pattern: ast.pattern, subject: Value, members: set[enum.Enum]) -> ir.Expr:
    with frame.at(pattern):
        if isinstance(pattern, ast.MatchOr):
            return any_of([_matches(frame, choice, subject, members) for choice in pattern.patterns])
        if isinstance(pattern, ast.MatchAs):
            test = ir.TRUE if pattern.pattern is None else _matches(frame, pattern.pattern, subject, members)
            if pattern.name is not None:
                joins.bind(frame, pattern.name, subject)
            return test
        if isinstance(pattern, ast.MatchSingleton):
            singleton = Static(None) if pattern.value is None else ir.Const(pattern.value, BOOL)
            return as_number(comparisons.compare(frame, ast.Is(), subject, singleton))
        if not isinstance(pattern, ast.MatchValue):
            unsupported.refuse(frame, pattern)
        wanted = value_of(frame, pattern.value)
        if isinstance(wanted, Static) and isinstance(wanted.value, enum.Enum):
            members.add(wanted.value)
        return operators.truth(frame, operators.apply(frame, operator.eq, [subject, wanted]))


def _no_case_matched(frame: Frame, node: ast.Match, subject: Value, covered: set[enum.Enum]) -> None:
    """Cases for every member of an enum are complete, if the subject is a parameter that is declared as that enum."""
    name = node.subject.id if isinstance(node.subject, ast.Name) else ""
    is_rebound = frame.liveness.assignments[name] > 1
    declared = [p.type for p in frame.item.signature.parameters if p.name == name and not is_rebound]
    known = {value for _, value in getattr(declared[0], "members", ())} if declared else set()
    if known and not is_compile_time(subject) and known <= {member.value for member in covered}:
        message = f"{{0}} is not a valid {declared[0]}"
        frame.emit(ir.Check(frame.span, ir.FALSE, "value", "ValueError", message, (as_number(subject),)))
        frame.flow.end_path()
