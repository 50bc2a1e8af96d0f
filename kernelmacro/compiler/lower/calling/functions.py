"""Calls of device functions, methods and externs. A function is lowered anew for each kind of arguments."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NoReturn

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir.builder import capacity_of, new_temporary
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.lower.arrays.reshaping import is_contiguous
from kernelmacro.compiler.lower.calling import cases, effects
from kernelmacro.compiler.lower.calling.notes import describe_arguments, describe_bindings
from kernelmacro.compiler.lower.data import bools, slices, structs
from kernelmacro.compiler.lower.data.coercion import coerce, infer, instantiate
from kernelmacro.compiler.lower.data.constants import as_table, is_compile_time
from kernelmacro.compiler.lower.flow import alias_joins, cells, changes, joins
from kernelmacro.compiler.lower.flow.forms import filled, is_hole
from kernelmacro.compiler.lower.flow.structure import simplified
from kernelmacro.compiler.lower.lints import snapshots
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import CallPath, Frame, NeverReturns, Unresolved
from kernelmacro.compiler.lower.state.shown_names import named
from kernelmacro.compiler.lower.state.specialisations import Effects, Specialisation
from kernelmacro.compiler.lower.values import aliases
from kernelmacro.compiler.lower.values.kinds import (
    NONE,
    Aggregate,
    AnyArray,
    Closure,
    Lazy,
    Path,
    Place,
    Slice,
    Static,
    Struct,
    Tuple,
    Unknown,
    Value,
    View,
    is_none,
)
from kernelmacro.compiler.lower.values.leaves import fingerprint, is_constant, lazies_in, leaf_name, map_leaves
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe, named_type
from kernelmacro.frontend.items import ExternItem, FunctionItem, NotUsable, StructItem
from kernelmacro.frontend.limits import MAX_FUNCTIONS, MAX_SPECIALISATIONS
from kernelmacro.frontend.project import is_library_code
from kernelmacro.model.diagnostics import CompileError
from kernelmacro.model.signature import Generic, Signature
from kernelmacro.model.types import ScalarType, StructType, Type

_MOST_NOTES = 8
_LENT = "^"  # ends the owner of an array expression while another function has it


@lru_cache(maxsize=1024)
def python_signature(node: ast.FunctionDef) -> inspect.Signature:
    """Its defaults are syntax."""
    arguments, kinds = node.args, inspect.Parameter
    positional = [(a.arg, kinds.POSITIONAL_ONLY) for a in arguments.posonlyargs]
    positional += [(a.arg, kinds.POSITIONAL_OR_KEYWORD) for a in arguments.args]  # type: ignore[misc]
    defaults = [kinds.empty] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    pairs = zip(positional, defaults, strict=True)
    parameters = [kinds(name, kind, default=default) for (name, kind), default in pairs]
    if arguments.vararg:
        parameters.append(kinds(arguments.vararg.arg, kinds.VAR_POSITIONAL))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(kinds(argument.arg, kinds.KEYWORD_ONLY, default=default or kinds.empty))
    return inspect.Signature(parameters)


def _match_signature(
    frame: Frame, signature: Signature, given: Env, outer: Sequence[Generic] = (), known: Env | None = None
) -> Env:
    """Fits the given values to their annotations, in place. Returns the generics that they decide."""
    if signature.has_cases:
        case, left_open = cases.case_of(signature, given)
        return cases.regrouped(case, _match_signature(frame, case.signature, given, outer, left_open | (known or {})))
    decided, pairs = dict(known or {}), []
    for parameter in signature.parameters:
        value = given.get(parameter.name, NONE)
        if parameter.role == "type":
            if named_type(value) is None:
                raise NotUsable(f"`{parameter.name}` must be a type, not {describe(value)}", "pass one, such as `f32`")
            decided.setdefault(str(parameter.type), value)
        elif parameter.role == "comptime" and not isinstance(value, Struct | Closure) and not is_compile_time(value):
            remedy = "pass a constant, or take `Comptime` off the parameter"
            raise NotUsable(f"the parameter `{parameter.name}` must be known at compile time", remedy)
        elif isinstance(parameter.type, Type) and not isinstance(value, Place):
            pairs.append((parameter.name, parameter.type))
    generics = infer([*outer, *signature.generics], [(pattern, given[name]) for name, pattern in pairs], decided)
    for name, pattern in pairs:
        wanted = instantiate(pattern, generics)
        given[name] = coerce(frame, given[name], wanted, f"the parameter `{name}`", given | generics)
    return generics


def call_function(
    frame: Frame,
    item: FunctionItem,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] | None = None,
    enclosed: Env | None = None,
) -> Value:
    """`enclosed` holds a nested function's defaults, and the enclosing names that it reads."""
    return _call(frame, item, arguments, keywords or {}, None, {}, enclosed)


def call_method(
    frame: Frame,
    method: FunctionItem,
    receiver: Value,
    arguments: Sequence[Value] = (),
    keywords: Mapping[str, Value] | None = None,
) -> Value:
    """The receiver is a struct, a Place that holds one, or its class."""
    struct = receiver.type if isinstance(receiver, Struct | Place) else named_type(receiver)
    assert isinstance(struct, StructType)
    owner = frame.unit.struct_item(struct, frame.scope)
    known = structs.given_generics(owner, struct)
    if method.binding == "class":
        arguments = [Static(struct), *arguments]
    elif method.binding != "static" and not isinstance(receiver, Static):
        arguments = [receiver, *arguments]
    if arguments and isinstance(arguments[0], Struct) and arguments[0].type.item == struct.item:
        known = infer(owner.generics, [(owner.type, arguments[0])], known)
    return _call(frame, method, arguments, keywords or {}, owner, known)


def _call(
    frame: Frame,
    item: FunctionItem,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    owner: StructItem | None,
    known: Env,
    enclosed: Env | None = None,
) -> Value:
    signature = python_signature(item.node)
    given = (enclosed or {}) | structs.bind_arguments(item.name, signature, arguments, keywords)
    given = {name: aliases.as_held(cells.filled(frame, value), frame.flow.env) for name, value in given.items()}
    for name, parameter in signature.parameters.items():
        if name not in given:
            is_rest = parameter.kind is parameter.VAR_POSITIONAL
            given[name] = Tuple(()) if is_rest else frame.evaluate(parameter.default, item.scope, {})
    generics = _match_signature(frame, item.signature, given, owner.generics if owner else (), known)
    unit, written = frame.unit, {name: given[name] for name in (*signature.parameters, *(enclosed or ()))}
    given = {name: effects.by_place(value) if isinstance(value, Place) else value for name, value in written.items()}
    mark = unit.diagnostics.mark()
    specialisation, passed = _specialise(frame, item, given, generics)
    if effects.needs_places(given, specialisation.effects, item.name):
        unit.diagnostics.rewind(mark)
        given = {name: effects.by_place(value) for name, value in given.items()}
        specialisation, passed = _specialise(frame, item, given, generics)
    function, outcome = specialisation.function, specialisation.outcome
    if isinstance(outcome, Unknown):
        raise Unresolved(outcome.compile_time)
    by_parameter = dict(zip(function.parameters, passed.values(), strict=True))

    def in_caller(leaf: ir.Expr, _: Path) -> ir.Expr:
        if isinstance(leaf, ir.Var) and not leaf.ambient:
            by_parameter[leaf] = frame.saved_leaf(by_parameter[leaf])
            return by_parameter[leaf]
        return leaf

    form = NONE if outcome is None else map_leaves(outcome, in_caller)
    value, results = filled(form)
    statement = ir.Call(frame.span, tuple(results), function, tuple(by_parameter.values()))
    (frame.emit_effect if specialisation.has_effects else frame.emit)(statement)
    if not isinstance(value, Tuple):
        raise NeverReturns
    result = effects.apply(frame, specialisation.effects, given, effects.places_in(written.values()), value)
    if isinstance(result, Unknown):
        raise Unresolved(result.compile_time)
    return cells.emptied(frame, _returned(result))


def _returned(value: Value) -> Value:
    """An array expression that was an argument goes back to its owner, and any other has none yet."""
    if isinstance(value, Tuple) and lazies_in(value):
        return Tuple(tuple(_returned(item) for item in value.items), value.named)
    if isinstance(value, Lazy):
        return replace(value, owner=value.owner.removesuffix(_LENT) if value.owner.endswith(_LENT) else "", name="")
    return value


def _lengths(value: Value) -> set[ir.Expr]:
    if isinstance(value, Slice) and len(value.items) == 2:
        return {as_number(value.items[1])}
    if isinstance(value, Aggregate) and not isinstance(value, AnyArray):
        return set().union(*map(_lengths, value.items))
    within = map(_lengths, value.operands) if isinstance(value, Lazy) else ()
    return set(value.shape).union(*within) if isinstance(value, AnyArray) else set()


def _pass_arguments(frame: Frame, given: Env, in_prelude: bool) -> tuple[Env, dict[ir.Var, ir.Expr]]:
    """The callee's names, with a parameter for each run-time leaf, and what to pass for each parameter.

    Equal lengths share one parameter, so that the callee knows that they are equal.
    """
    passed: dict[ir.Var, ir.Expr] = {}
    lengths = _lengths(Tuple(tuple(given.values())))
    length_parameters: dict[Hashable, ir.Var] = {}

    def parameter_for(name: str, leaf: ir.Expr, path: Path) -> ir.Expr:
        if is_constant(leaf) or frame.unit.is_ambient(leaf):
            return leaf
        key = frame.unit.lengths.sum(leaf) if leaf in lengths else None
        if key in length_parameters:
            return length_parameters[key]
        parameter = ir.Var(leaf_name(name, path), leaf.type, capacity=capacity_of(leaf))
        passed[parameter] = leaf
        if key is not None:
            length_parameters[key] = parameter
        return parameter

    given = {name: replace(v, owner=v.owner + _LENT) if isinstance(v, Lazy) else v for name, v in given.items()}
    held = {name: named(value, name, in_prelude) for name, value in given.items()}
    return {name: map_leaves(value, partial(parameter_for, name)) for name, value in held.items()}, passed


def _call_path(frame: Frame, item: FunctionItem, env: Env, generics: Env) -> CallPath:
    outer = frame.call
    chain, callers = (*outer.chain, frame.span), (*outer.callers, frame.item)
    if item.scope is frame.unit.builtins_scope or is_library_code(item.scope):
        return CallPath(outer.lint_levels, chain, callers, outer.notes, pinned=frame.span)
    bindings = describe_bindings({name: env[name] for name in generics})
    own = {name: env[name] for name in python_signature(item.node).parameters}
    note = f"in `{item.name}({describe_arguments(own, generics)})`{bindings}, called at {frame.span}"
    notes = (note, *outer.notes[: _MOST_NOTES - 2], *outer.notes[_MOST_NOTES - 2 :][-1:])
    return CallPath(_inherited(outer.lint_levels, item), chain, callers, notes)


def _specialise(
    frame: Frame, item: FunctionItem, given: Env, generics: Env
) -> tuple[Specialisation, dict[ir.Var, ir.Expr]]:
    """The function for these arguments, and what to pass for each of its parameters."""
    unit = frame.unit
    env, passed = _pass_arguments(
        frame, given | generics, item.scope is unit.builtins_scope or is_library_code(item.scope)
    )
    call = _call_path(frame, item, env, generics)
    positions: dict[ir.Expr, int] = {parameter: position for position, parameter in enumerate(passed)}
    arguments = fingerprint(
        Tuple(tuple(env.values())), lambda leaf: (positions.get(leaf, leaf), leaf.type, capacity_of(leaf))
    )
    order, aliasing = effects.aliasing_of(given)
    numpy_bools = [parameter for parameter, leaf in passed.items() if bools.is_numpys(unit, leaf)]
    unit.evidence.numpy_bools.update(numpy_bools)
    whole = Tuple(tuple(env.values()))
    of_tiles = slices.pass_on(frame, whole, _lengths(whole), passed) if unit.in_tiles else ()
    arguments = arguments, tuple(map(positions.get, numpy_bools)), of_tiles
    key = item, call.pinned, arguments, order, aliasing, tuple(call.lint_levels.values())
    found = unit.specialisations.get(key)
    if (found is None and key in unit.specialisations) or len(call.chain) > MAX_SPECIALISATIONS:
        _refuse_depth(frame, item, call, f"{MAX_SPECIALISATIONS} nested specialisations")
    if found is not None:
        unit.diagnostics.repeat(found.diagnostics, _MOST_NOTES)
        return found, passed
    if item in call.callers:
        unit.recursive_calls.append(frame.span)
    if len(unit.recursive_calls) > MAX_FUNCTIONS:
        _refuse_depth(frame, item, call, f"{MAX_FUNCTIONS:,} recursive specialisations")
    unit.specialisations[key], mark, shared_uses = None, unit.diagnostics.mark(), len(unit.shared_uses)
    callee = Frame(unit, item, call, env)
    callee.add_generics(generics)
    callee.flow.lazy_names.update((name, None) for name, value in env.items() if lazies_in(value))
    for parameter, leaf in passed.items():
        callee.add_parameter(parameter, frame.launch_values.of(leaf))
    outcome, on_objects = _lower_body(callee, effects.Parameters(callee, given, aliasing))
    results = tuple(result.type for result in filled(outcome or NONE)[1])
    name, span, body = item.name.replace(".", "_"), call.pinned or item.span, simplified(callee.block)
    function = ir.Function(name, span, tuple(passed), results, body, item.inline, call.lint_levels)
    found = Specialisation(function, outcome, callee.has_effects, on_objects, unit.diagnostics.since(mark))
    unit.specialisations[key] = found
    if len(unit.shared_uses) > shared_uses:  # a function that is called from two places gets two shared buffers
        del unit.specialisations[key]
    return found, passed


def _refuse_depth(frame: Frame, item: FunctionItem, call: CallPath, limit: str) -> NoReturn:
    if item in call.callers:
        message = f"`{item.name}` recurses past the limit of {limit}"
        remedy = "recursion must end at compile time, on a constant argument; otherwise write a loop"
    else:
        message, remedy = f"this call is past the limit of {limit}", "merge some of the functions that lead here"
    raise CompileError([*frame.unit.diagnostics.errors, frame.diagnostic(message, remedy)])


def _inherited(callers: dict[str, str], item: FunctionItem) -> dict[str, str]:
    """A function takes its caller's level of each lint that it does not set, and of each that is forbidden."""
    return {
        lint: callers[lint] if lint not in item.named_lints or callers[lint] == "forbid" else level
        for lint, level in item.lint_levels.items()
    }


def _lower_body(callee: Frame, parameters: effects.Parameters) -> tuple[Value | None, Effects]:
    item, returns = callee.item, callee.flow.returns
    callee.run(item.node.body)
    if callee.flow.reachable:
        if any(not is_none(value) for _, value in returns):
            remedy = "end it with a `return` of a value, or with a `raise`"
            callee.report(f"`{item.name}` returns a value on some paths, and none on others", remedy, item.span)
            return Unknown(), Effects()
        callee.add_return(NONE)
    if not returns:
        return None, Effects()
    assigned, place = parameters.assigned(), effects.returned_place([value for _, value in returns])
    outcomes = [Tuple((place or value, *parameters.final_values(edge, assigned))) for edge, value in returns]
    if any(isinstance(member, Unknown) for outcome in outcomes for member in outcome.items[1:]):
        return Unknown(), Effects()
    try:
        form = alias_joins.widest_with_identities(
            callee,
            outcomes,
            lambda leaf: leaf in callee.parameters or (not is_hole(leaf) and callee.unit.is_ambient(leaf)),
        )
    except NotUsable as mistake:
        callee.report(f"`{item.name}` returns {mistake.message}", "return one kind of value", returns[-1][0].span)
        return Unknown(), Effects()
    for (edge, _), outcome in zip(returns, outcomes, strict=True):
        joins.on_edge(callee, edge, form, outcome, lambda values: callee.emit(ir.Return(callee.span, tuple(values))))
        snapshots.note_return(edge.env, outcome)
    snapshots.report_lost(callee)
    return form, parameters.effects(form, assigned)


def call_extern(frame: Frame, item: ExternItem, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """An array reaches hand-written code as the address of its first element."""
    defaults = {p.name: p.default[0] for p in item.signature.parameters if p.default is not None}
    names = [parameter.name for parameter in item.signature.parameters]
    given = structs.bind_arguments(item.name, structs.plain_signature(names, defaults), arguments, keywords)
    for name, default in defaults.items():
        given.setdefault(name, frame.evaluate(ast.Constant(default), item.scope, {}, pinned=frame.span))
    generics = _match_signature(frame, item.signature, given)
    passed = [_extern_argument(frame, as_table(given[name])) for name in names]
    returned = None if item.returns is None else instantiate(item.returns, generics)
    if not isinstance(returned, ScalarType | None):
        raise NotUsable(f"an extern returns a number or nothing, not `{returned}`", "write the parts to a `MutArray`")
    results = () if returned is None else (new_temporary(returned),)
    frame.emit_effect(ir.Call(frame.span, results, item, tuple(passed)))
    changes.note_effects(frame, Effect.WRITES | Effect.FENCE, list(given.values()))
    return results[0] if results else NONE


def _extern_argument(frame: Frame, value: Value) -> ir.Expr:
    if isinstance(value, AnyArray) and not isinstance(value, View):
        raise NotUsable(
            "an extern needs an array in memory, and this one is computed", "store it in a `km.local` array"
        )
    if not isinstance(value, View):
        return as_number(value, "an extern")
    message = f"`{value.name}` must be contiguous to be passed to an extern"
    if value.path:
        raise NotUsable(message, "copy it to a `km.local` array")
    frame.check(is_contiguous(frame, value), "value", "ValueError", message)
    return value.pointer
