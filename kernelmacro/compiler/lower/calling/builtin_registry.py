"""The registry of functions that lowering implements itself."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from kernelmacro import language
from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import TABLE
from kernelmacro.compiler.lower.data.constants import lift
from kernelmacro.compiler.lower.data.structs import bind_arguments
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values.kinds import Tuple, Value

_Lowering = TypeVar("_Lowering", bound=Callable[..., Value])


@dataclass(frozen=True)
class CallSite:
    frame: Frame
    node: ast.Call
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.function.__name__

    def written(self, position: int, keyword: str) -> ast.expr | None:
        """The syntax of one argument."""
        named = [each.value for each in self.node.keywords if each.arg == keyword]
        return next(iter([*self.node.args[position : position + 1], *named]), None)


LOWERINGS: dict[Any, Callable[..., Value]] = {}
# Stands for each `km` function that has a row in the table of intrinsics, but no lowering of its own.
ANY_ROW = object()


def has_lowering(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return function in LOWERINGS or (name in TABLE and function is getattr(language, name, None))


def builtin(*functions: Any) -> Callable[[_Lowering], _Lowering]:
    """The lowering takes a CallSite and then the arguments, in the order of a `km` function's own signature."""

    def register(lowering: _Lowering) -> _Lowering:
        LOWERINGS.update(dict.fromkeys(functions, lowering))
        return lowering

    return register


@cache
def _signature(function: Any) -> inspect.Signature:
    if inspect.isfunction(function) and function.__module__.startswith(language.__name__):
        return inspect.signature(function)
    return inspect.Signature(list(inspect.signature(LOWERINGS[function]).parameters.values())[1:])  # a built-in


def call_builtin(site: CallSite, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    signature = _signature(site.function)
    given = bind_arguments(site.name, signature, arguments, keywords)
    positional: list[Value] = []
    named: dict[str, Value] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = given.get(name)
            positional += rest.items if isinstance(rest, Tuple) else ()
            continue
        value = given[name] if name in given else lift(site.frame, parameter.default)
        if parameter.kind is parameter.KEYWORD_ONLY:
            named[name] = value
        else:
            positional.append(value)
    start = len(site.frame.block)
    result = LOWERINGS.get(site.function, LOWERINGS[ANY_ROW])(site, *positional, **named)
    for statement in walk.statements(site.frame.block[start:]):
        if isinstance(statement, ir.Intrinsic):
            changes.note_effects(site.frame, statement.spec.effects, positional[:1])
    return result
