"""Finds a module's annotated definitions."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from kernelmacro.frontend.errors import Errors
from kernelmacro.frontend.items import Item
from kernelmacro.frontend.parse.annotations import KINDS, LEVELS, Annotation, from_decorator, read_comments
from kernelmacro.frontend.parse.syntax import Syntax, token_span
from kernelmacro.model.snapshot import Source

DefinitionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_PLACES = {
    **{"struct": "a `class`", "unroll": "a `for` loop", "link": "a kernel", "autotune": "a kernel"},
    "derivative": "a device function at the top level",
}
_OWNERS = {"link": "kernel", "autotune": "kernel", "derivative": "device"}
_INSTEAD = {("struct", "a `def`"): "a function is `#[device]`", ("device", "a `class`"): "a class is `#[struct]`"}


@dataclass(eq=False)
class Definition:
    """An annotated `def` or `class`, or a method of a struct."""

    kind: str  # one of KINDS
    node: DefinitionNode
    annotations: list[Annotation]
    own_decorators: frozenset[int]  # the positions of the decorators that are annotations
    methods: tuple[Definition, ...] = ()
    unroll: dict[int, ast.expr | None] = field(default_factory=dict)
    mistakes: Errors = field(default_factory=Errors)  # those that leave the definition's meaning unknown
    item: Item | None = None

    @property
    def name(self) -> str:
        return self.node.name

    def named(self, *names: str) -> list[Annotation]:
        """Its well-formed annotations with these names."""
        return [each for each in self.annotations if each.name in names and not each.mistakes]


@dataclass
class Outline:
    """What a module's annotations say, before any name in them is resolved."""

    definitions: dict[ast.AST, Definition] = field(default_factory=dict)
    module_lints: list[Annotation] = field(default_factory=list)
    errors: Errors = field(default_factory=Errors)
    misread: set[ast.AST] = field(default_factory=set)  # definitions below an annotation that failed to attach


def read_outline(source: Source, syntax: Syntax, annotation_name: Callable[[ast.expr], str | None]) -> Outline:
    """`annotation_name` tells which annotation, if any, a decorator's function stands for."""
    return _Reader(source, syntax, annotation_name).read()


class _Reader:
    def __init__(self, source: Source, syntax: Syntax, annotation_name: Callable[[ast.expr], str | None]) -> None:
        self.source, self.syntax, self.annotation_name = source, syntax, annotation_name
        self.outline = Outline()
        self.errors = self.outline.errors
        self.comments = {annotation.last_line: annotation for annotation in read_comments(source, syntax)}
        self.unclaimed = set(self.comments)

    def read(self) -> Outline:
        owners: dict[ast.AST, Definition | None] = {}
        for node, parent, enclosing in _statements(self.syntax.tree):
            owner = owners.get(enclosing)
            annotations = self._comments_above(node)
            if isinstance(node, DefinitionNode):
                owners[node] = self._read_definition(node, annotations, parent, owner) or owner
            else:
                self._read_loop(node, annotations, owner)
                owners[node] = owner
        for line in sorted(self.unclaimed):
            self._report_stray(self.comments[line])
        return self.outline

    def _comments_above(self, node: ast.stmt) -> list[Annotation]:
        """Takes the annotations above the statement. Only decorators and blank lines may come between."""
        decorators = node.decorator_list if isinstance(node, DefinitionNode) else []
        found: list[Annotation] = []
        for code_line in reversed([*map(self._line_of_at_sign, decorators), node.lineno]):
            line = code_line - 1
            while line > 0 and not self.syntax.lines[line - 1][: self.syntax.comments.get(line)].strip():
                if annotation := self.comments.get(line):
                    if not annotation.inner and annotation.span.column == node.col_offset:
                        self.unclaimed.remove(line)
                        found.insert(0, annotation)
                    line = annotation.span.line
                elif line in self.syntax.comments:
                    return found
                line -= 1
        return found

    def _line_of_at_sign(self, decorator: ast.expr) -> int:
        lines = range(decorator.lineno, 0, -1)
        return next(line for line in lines if self.syntax.lines[line - 1].lstrip().startswith("@") or line == 1)

    def _read_loop(self, node: ast.stmt, annotations: list[Annotation], owner: Definition | None) -> None:
        for annotation in annotations:
            values = [argument.value for argument in annotation.arguments if argument.keyword is None]
            if annotation.mistakes:
                (owner.mistakes if owner else self.errors).extend(annotation.mistakes)
            elif annotation.name != "unroll":
                self._misplaced(annotation, "a `for` loop")
            elif owner is None or owner.kind not in ("kernel", "device"):
                self.errors.add(
                    annotation.span, "this loop runs on the host, so it cannot be unrolled", "remove this annotation"
                )
            elif node.lineno in owner.unroll:
                self.errors.add(annotation.span, "this loop has `#[unroll]` twice", "remove one")
            elif len(annotation.arguments) > 1 or len(values) != len(annotation.arguments):
                owner.mistakes.add(annotation.span, "`#[unroll]` takes one factor at most", "write `#[unroll(4)]`")
            else:
                owner.unroll[node.lineno] = values[0] if values else None

    def _read_definition(
        self,
        node: DefinitionNode,
        annotations: list[Annotation],
        parent: ast.AST,
        owner: Definition | None,
    ) -> Definition | None:
        own = set()
        for position, decorator in enumerate(node.decorator_list):
            if name := self.annotation_name(decorator.func if isinstance(decorator, ast.Call) else decorator):
                annotations.append(from_decorator(self.source, self.syntax, name, decorator))
                own.add(position)
        annotations.sort(key=lambda annotation: annotation.span.line)
        kinds = sorted((each for each in annotations if each.name in KINDS), key=lambda each: bool(each.mistakes))
        in_struct = owner is not None and owner.kind == "struct" and parent is owner.node
        is_method = in_struct and not isinstance(node, ast.ClassDef)
        rules = [each for each in annotations if each.name == "derivative" and not isinstance(node, ast.ClassDef)]
        if not (kinds or rules or is_method):
            self._read_host_definition(node, annotations, owner)
            return None

        definition = Definition(
            "device" if is_method or not kinds else kinds[0].name, node, annotations, frozenset(own)
        )
        self._check_annotations(definition, kinds)
        if is_method and owner:
            owner.methods += (definition,)
            for rule in rules:
                self._misplaced(rule, "a method")
        elif isinstance(parent, ast.Module):
            self.outline.definitions[node] = definition
        else:
            remedy = "move it out of the function, class or block that holds it"
            first = (kinds or rules)[0]
            self.errors.add(first.span, f"{first} must stand at the top level of the module", remedy)
        return definition

    def _read_host_definition(self, node: DefinitionNode, found: list[Annotation], owner: Definition | None) -> None:
        is_below_stray = self._is_below_stray(node)
        if is_below_stray or found:
            self.outline.misread.add(node)
        for annotation in found:
            if annotation.mistakes:
                self.errors.extend(annotation.mistakes)
            elif annotation.name in ("unroll", "derivative"):
                self._misplaced(annotation, "a definition" if annotation.name == "unroll" else "a `class`")
            elif not is_below_stray:
                remedy = f"put `#[{'struct' if isinstance(node, ast.ClassDef) else 'kernel'}]` above it too"
                self.errors.add(annotation.span, f"{annotation} has no effect, as `{node.name}` is host code", remedy)
        brackets = self.syntax.type_parameters.get(node.lineno)
        if brackets and sys.version_info < (3, 12) and not (found or owner or is_below_stray):
            remedy = "only annotated items have them on this Python: add `#[device]`, or use typing.TypeVar"
            span = token_span(self.source, brackets[0], brackets[-1])
            self.errors.add(span, "type parameters on host code need Python 3.12", remedy)

    def _is_below_stray(self, node: ast.stmt) -> bool:
        """Whether an annotation that failed to attach stands in the comments above, which explains other errors."""
        line = node.lineno - 1
        while line > 0 and line not in self.unclaimed and self.syntax.lines[line - 1].lstrip()[:1] in "#@":
            line -= 1
        return line in self.unclaimed and not (self.comments[line].inner or self.comments[line].doubtful)

    def _check_annotations(self, definition: Definition, kinds: list[Annotation]) -> None:
        is_class, seen = isinstance(definition.node, ast.ClassDef), set()
        for annotation in definition.annotations:
            name, is_kind = annotation.name, annotation.name in KINDS
            mistakes = definition.mistakes if is_kind else self.errors
            if annotation.mistakes:
                mistakes.extend(annotation.mistakes)
                continue
            if name == "unroll" or (is_kind and is_class != (name == "struct")):
                self._misplaced(annotation, "a `class`" if is_class else "a `def`", mistakes)
            elif name in seen and name not in ("link", *LEVELS):
                mistakes.add(annotation.span, f"`{definition.name}` has {annotation} twice", "merge them into one")
            elif is_kind and annotation is kinds[0] and name != definition.kind:
                remedy = "methods are device functions; move this one out of the struct"
                mistakes.add(annotation.span, f"a method cannot be {annotation}", remedy)
            elif is_kind and annotation is not kinds[0]:
                mistakes.add(
                    annotation.span, f"`{definition.name}` cannot be both {kinds[0]} and {annotation}", "remove one"
                )
            elif definition.kind != _OWNERS.get(name, definition.kind):
                self._misplaced(annotation, f"`#[{definition.kind}]`")
            seen.add(name)

    def _misplaced(self, annotation: Annotation, found_on: str, errors: Errors | None = None) -> None:
        message = f"{annotation} belongs on {_place(annotation)}, not on {found_on}"
        remedy = _INSTEAD.get((annotation.name, found_on), "move it or remove it")
        (self.errors if errors is None else errors).add(annotation.span, message, remedy)

    def _report_stray(self, annotation: Annotation) -> None:
        span = annotation.span
        if annotation.doubtful:
            return
        if span.text[: span.column].strip():
            self.errors.add(span, f"{annotation} trails code", "put it on a line of its own, above its item")
        elif annotation.mistakes:
            self.errors.extend(annotation.mistakes)
        elif not annotation.inner:
            self.errors.add(span, f"{annotation} has no item", self._why_unattached(annotation))
        elif annotation.name not in LEVELS:
            self.errors.add(span, f"{annotation} cannot apply to a module", "remove the `!`")
        elif span.column:
            self.errors.add(span, f"{annotation} applies to the module, so it cannot be indented", "remove the `!`")
        else:
            self.outline.module_lints.append(annotation)

    def _why_unattached(self, annotation: Annotation) -> str:
        for line in range(annotation.last_line + 1, min(annotation.last_line + 50, len(self.syntax.lines) + 1)):
            text = self.syntax.lines[line - 1].lstrip()
            if text.startswith("#") and line not in self.comments:
                return f"the comment on line {line} parts it from what follows; move that above the annotation"
            if text.startswith(("def ", "class ", "for ", "@")):
                return f"give it the indent of line {line}"
            if text and not text.startswith("#"):
                break
        if annotation.name in LEVELS:
            return f"put it directly above an item, or write `#![{annotation.name}(...)]` for the whole module"
        return f"put it directly above {_place(annotation)}"


def _place(annotation: Annotation) -> str:
    return "an item" if annotation.name in LEVELS else _PLACES.get(annotation.name, "a `def`")


def _statements(module: ast.Module) -> Iterator[tuple[ast.stmt, ast.AST, ast.AST]]:
    """Each `def`, `class` and `for` in order, with its parent, and the nearest such statement around it."""
    waiting: list[tuple[ast.AST, ast.AST, ast.AST]] = [(module, module, module)]
    while waiting:
        node, parent, enclosing = waiting.pop()
        if isinstance(node, DefinitionNode | ast.For | ast.AsyncFor):
            yield node, parent, enclosing
            enclosing = node
        blocks = ("body", "handlers", "orelse", "finalbody", "cases")
        children = [child for block in blocks for child in getattr(node, block, ())]
        waiting += [(child, node, enclosing) for child in reversed(children)]
