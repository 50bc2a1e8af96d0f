"""The names in `def f[T: Float, N]`. Whether one is a type or an extent follows from its bound, or else its use."""

from __future__ import annotations

import ast
import keyword
from collections.abc import Iterable, Sequence
from tokenize import TokenInfo
from typing import Literal
from unicodedata import normalize

from kernelmacro import language
from kernelmacro.frontend.comptime.constants import evaluate_in_annotation
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.errors import Errors, error, listing
from kernelmacro.frontend.parse.syntax import parse_tokens, split_at_commas, token_span
from kernelmacro.frontend.values import as_type, describe, sized
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.signature import BOUND_KINDS, Generic

_EXAMPLE = "write them as in `[T: Float, N]`"


class Generics:
    """One definition's generics, and those of the struct around it."""

    def __init__(self, scope: Environment, node: ast.stmt, errors: Errors, outer: Iterable[Generic] = ()) -> None:
        self.scope = scope
        self.spans: dict[str, Span] = {}  # of the definition's own
        self._settled = {generic.name: generic for generic in outer}
        self.names = set(self._settled)
        self.axes: set[str] = set()  # those declared as `*B`
        self._in_arrays: set[str] = set()  # those of them that an array's shape has
        self._is_struct = isinstance(node, ast.ClassDef)
        tokens = scope.syntax.type_parameters.get(node.lineno)
        runs = split_at_commas(tokens[1:-1]) if tokens else []
        if tokens and not (runs and all(runs)):
            errors.add(token_span(scope.source, tokens[0], tokens[-1]), "a name is missing in these brackets", _EXAMPLE)
        for run in filter(None, runs):
            with errors.collect():
                self._declare(run)

    def _declare(self, tokens: Sequence[TokenInfo]) -> None:
        if is_starred := len(tokens) > 1 and tokens[0].string == "*":
            tokens = tokens[1:]
        name, span = normalize("NFKC", tokens[0].string), token_span(self.scope.source, tokens[0])
        is_name = name.isidentifier() and not keyword.iskeyword(name)
        if is_name and name in self.names:
            raise error(span, f"`{name}` is declared twice", "give each generic a name of its own")
        if is_name:
            self.names.add(name)
            self.spans[name] = span
        if is_name and is_starred:
            return self._declare_axes(name, has_more=len(tokens) > 1)
        if not is_name or len(tokens) == 2 or (len(tokens) > 1 and tokens[1].string != ":"):
            span = token_span(self.scope.source, tokens[0], tokens[-1])
            raise error(span, "a generic is a name, or a name with a bound", _EXAMPLE)
        if len(tokens) > 1:
            self._settled[name] = self._bounded(name, parse_tokens(self.scope.source, self.scope.syntax, tokens[2:]))

    def _declare_axes(self, name: str, has_more: bool) -> None:
        self._settled[name] = Generic(name, "axes")
        self.axes.add(name)
        if has_more:
            raise error(self.spans[name], f"`*{name}` takes no bound", "write it as in `[T: Float, *B, N]`")
        if self._is_struct:
            remedy = "give its arrays a fixed number of axes, or pass them as parameters of their own"
            raise error(self.spans[name], f"only a function can have `*{name}`", remedy)

    def spread(self, node: ast.expr) -> str:
        """Notes `*node` in an array's shape, and gives that length."""
        if not isinstance(node, ast.Name) or node.id not in self.axes:
            name = node.id if isinstance(node, ast.Name) else "B"
            message = "in an array's shape, only a generic that is declared with a star can have one"
            raise error(self.scope.span(node), message, f"declare it as in `def f[*{name}](...)`")
        self._in_arrays.add(node.id)
        return f"*{node.id}"

    def check_axes(self) -> None:
        """Refuses a `*B` that no array has."""
        for name in sorted(self.axes - self._in_arrays):
            remedy = f"use it in an array's shape, as in `Array[f32, *{name}]`"
            raise error(self.spans[name], f"nothing gives `*{name}` a value", remedy)

    def _bounded(self, name: str, node: ast.expr) -> Generic:
        bound = evaluate_in_annotation(self.scope, node)
        for known in BOUND_KINDS:
            if bound is getattr(language, known):
                return Generic(name, "type", known)
        if bound is int or bound is language.Comptime or bound == language.Comptime[int]:  # type: ignore[misc]
            return Generic(name, "extent" if bound is int else "comptime_extent")
        choices = [as_type(choice) for choice in bound] if isinstance(bound, tuple) else []
        if not choices or None in choices:
            remedy = f"use {listing([*BOUND_KINDS, 'Comptime'], 'or')}, or a tuple of types such as `(f32, f64)`"
            raise error(self.scope.span(node), f"{describe(bound)} is not a bound", remedy)
        return Generic(name, "type", choices=tuple(sized(choice) for choice in choices if choice))

    def use(self, node: ast.Name, kind: Literal["type", "extent"]) -> None:
        """Notes a use, and refuses one that disagrees with the bound or an earlier use."""
        generic = self._settled.setdefault(node.id, Generic(node.id, kind))
        if generic.kind == "axes":
            message = (
                f"`{node.id}` is a tuple of extents, and {'a type' if kind == 'type' else 'a number'} is needed here"
            )
            raise error(self.scope.span(node), message, f"spread it as `*{node.id}`, or index it")
        if (generic.kind == "type") != (kind == "type"):
            found, wanted = ("a type", "a number") if generic.kind == "type" else ("an extent", "a type")
            message = f"`{node.id}` is {found}, and {wanted} is needed here"
            raise error(self.scope.span(node), message, "declare one generic for each, as in `[T, N]`")

    def require_at_compile_time(self, name: str) -> None:
        """Makes an extent `Comptime`, as a vector's length must be."""
        if name in self.spans and name not in self.axes:
            self._settled[name] = Generic(name, "comptime_extent")

    def is_unused(self, name: str) -> bool:
        return name not in self._settled

    def declared(self) -> tuple[Generic, ...]:
        return tuple(self._settled.get(name, Generic(name, "type")) for name in self.spans)
