"""Reads `#[link(...)]`, `#[autotune(...)]`, and `k64 = k.link(...)` at a module's top level."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kernelmacro.frontend.comptime.constants import evaluate, evaluate_in_annotation
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.declarations.formulas import Formulas
from kernelmacro.frontend.declarations.options import keyword_arguments
from kernelmacro.frontend.declarations.signatures import argument_for, type_for
from kernelmacro.frontend.errors import Errors, blame, error, listing
from kernelmacro.frontend.items import KernelItem, NotUsable, TopLevelLink
from kernelmacro.frontend.limits import MAX_COMBINATIONS, MAX_RANK
from kernelmacro.frontend.parse.annotations import Annotation, Argument, from_decorator
from kernelmacro.frontend.parse.names import assignment, dotted
from kernelmacro.frontend.values import describe
from kernelmacro.model.diagnostics import Span, did_you_mean
from kernelmacro.model.signature import Autotune, Bindings, Frozen, Signature
from kernelmacro.model.types import ArrayType, EnumType, ScalarType, TypeVariable


def read_link(scope: Environment, signature: Signature, annotation: Annotation) -> list[Bindings]:
    """Every combination that one `#[link(...)]` gives. Raises CompileError."""
    errors = Errors()
    arguments = {name: each for name, each in keyword_arguments(annotation, errors).items() if _binds(signature, name)}
    choices = _choices(scope, signature, arguments, annotation, errors)
    errors.raise_any()
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _binds(signature: Signature, name: str) -> bool:
    """A kernel's own name comes before the flag `gradients`, unless it is one that a link cannot fix."""
    scalars = (each.name for each in signature.parameters if not isinstance(each.type, ArrayType))
    return name != "gradients" or name in (*scalars, *(each.name for each in signature.generics))


def asks_for_gradients(scope: Environment, signature: Signature, annotation: Annotation) -> bool:
    """Raises CompileError."""
    flags = (each for name, each in keyword_arguments(annotation, Errors()).items() if not _binds(signature, name))
    return any(each.keyword is None or evaluate_in_annotation(scope, each.value) for each in flags)


def check_complete(signature: Signature, bindings: Iterable[str], span: Span) -> None:
    """Refuses a `#[link]` from which no instance can be made."""
    fixed = set(bindings)
    needed = [generic.name for generic in signature.generics if generic.kind != "extent"]
    for parameter in signature.parameters:
        if parameter.role == "comptime" and parameter.default is None:
            needed.append(parameter.name)
        elif parameter.role == "type" and parameter.default and isinstance(parameter.type, TypeVariable):
            fixed.add(parameter.type.name)
    if missing := [name for name in needed if name not in fixed]:
        remedy = f"add `{missing[0]}=...`; only extents and run-time parameters can stay open"
        raise error(span, f"this link makes no instance, as it leaves {listing(missing)} open", remedy)


def read_autotune(scope: Environment, signature: Signature, formulas: Formulas, annotation: Annotation) -> Autotune:
    """The candidates and the key. Raises CompileError."""
    errors = Errors()
    arguments = keyword_arguments(annotation, errors)
    key: Any = ()
    if given_key := arguments.pop("key", None):
        with errors.collect():
            key = formulas.shape(given_key.value, least=0)
    tunable = [parameter.name for parameter in signature.parameters if parameter.role == "comptime"]
    for name in [name for name in arguments if name not in tunable]:
        remedy = did_you_mean(name, tunable) or f"declare it as `{name}: Comptime[int]`"
        errors.add(arguments.pop(name).span, f"`{name}` is not a Comptime parameter, so it cannot be tuned", remedy)
    if not arguments and not errors:
        errors.add(annotation.span, f"{annotation} has no candidates", "list them, as in `TILE=[8, 16]`")
    candidates = _choices(scope, signature, arguments, annotation, errors)
    errors.raise_any()
    return Autotune(tuple(candidates.items()), key if isinstance(key, tuple) else (key,))


def read_top_level_link(scope: Environment, statement: ast.AST) -> TopLevelLink | None:
    """None unless the statement links a known kernel to constants. Other links are left to run time."""
    targets, call = assignment(statement) or ([], None)
    steps: list[ast.Call] = []
    while isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "link":
        steps.insert(0, call)
        call = call.func.value
    is_plain = all(not step.args and all(keyword.arg for keyword in step.keywords) for step in steps)
    if not (steps and call and dotted(call) and is_plain and isinstance(targets[0], ast.Name)):
        return None
    try:
        base = evaluate(scope, call)
        if not isinstance(base, KernelItem | TopLevelLink):
            return None
        values = [[evaluate(scope, keyword.value) for keyword in step.keywords] for step in steps]
    except NotUsable:
        return None
    kernel, bindings = (base, {}) if isinstance(base, KernelItem) else (base.kernel, dict(base.bindings))
    for step, step_values in zip(steps, values, strict=True):
        arguments = from_decorator(scope.source, scope.syntax, "link", step).arguments
        for argument, value in zip(arguments, step_values, strict=True):
            with scope.errors.collect():
                bindings.update([_binding(scope, kernel.signature, argument, value)])
                continue
            return None
    assert isinstance(statement, ast.stmt)
    return TopLevelLink(targets[0].id, kernel, bindings, scope.span(steps[-1]), statement)


def _choices(
    scope: Environment, signature: Signature, arguments: Mapping[str, Argument], annotation: Annotation, errors: Errors
) -> dict[str, tuple[Frozen, ...]]:
    choices = {}
    for name, argument in arguments.items():
        with errors.collect():
            if argument.keyword is None and not _is_switch(signature, name):
                raise error(argument.span, f"`{name}` needs a value", "write `name=value`, as in `T=f32`")
            value = evaluate_in_annotation(scope, argument.value) if argument.keyword else True
            values = value[: MAX_COMBINATIONS + 1] if isinstance(value, list | range) else [value]
            if not values:
                raise error(scope.span(argument.value), f"the list for `{name}` is empty", "list one value or more")
            pairs = [_binding(scope, signature, argument._replace(keyword=name), each) for each in values]
            choices[pairs[0][0]] = tuple(frozen for _, frozen in pairs)
    if math.prod(map(len, choices.values())) > MAX_COMBINATIONS:
        errors.add(
            annotation.span, f"{annotation} is past the limit of {MAX_COMBINATIONS:,} combinations", "list fewer"
        )
    return choices


def _is_switch(signature: Signature, name: str) -> bool:
    return any(each.name == name and str(each.type) == "bool" for each in signature.parameters)


def _binding(scope: Environment, signature: Signature, argument: Argument, value: Any) -> tuple[str, Frozen]:
    name = argument.keyword or ""
    generics = {generic.name: generic for generic in signature.generics}
    parameters = {parameter.name: parameter for parameter in signature.parameters}
    if name not in generics and name not in parameters:
        known = [*generics, *(each.name for each in signature.parameters if each.role != "value")]
        remedy = did_you_mean(name, [*generics, *parameters]) or (
            f"it has {listing(known)}" if known else "remove this"
        )
        raise error(argument.span, f"the kernel has no generic or parameter `{name}`", remedy)
    with blame(scope.span(argument.value)):
        if name in generics and generics[name].kind == "type":
            return name, type_for(generics[name], value)
        if name in generics and generics[name].kind == "axes":
            if type(value) is not int or not 0 <= value <= MAX_RANK:
                message = f"a link gives `*{name}` its number of axes, so it cannot be {describe(value)}"
                raise NotUsable(message, f"give numbers up to {MAX_RANK}, as in `{name}=[1, 2]`")
            return name, value
        if name in generics:
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value < 1 << 63:
                raise NotUsable(
                    f"the extent `{name}` is a length, so it cannot be {describe(value)}",
                    "give a whole number, 0 or more",
                )
            return name, int(value)
        parameter = parameters[name]
        is_scalar = isinstance(parameter.type, ScalarType | EnumType | TypeVariable)
        if parameter.role == "value" and not is_scalar and not (parameter.optional and value is None):
            raise NotUsable(f"`{name}` cannot be fixed", "types, extents, scalars and Comptime parameters can")
        bound = parameter.type.name if parameter.role == "type" and isinstance(parameter.type, TypeVariable) else name
        return bound, argument_for(parameter, value, signature.generics)
