"""The top level of one module: what each of its names means to a kernel."""

from __future__ import annotations

import ast
import builtins
import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from kernelmacro.frontend.comptime import constants
from kernelmacro.frontend.comptime.environment import Environment, Recorder
from kernelmacro.frontend.comptime.host_code import (
    CodeFailed,
    ComptimeFunction,
    Namespace,
    comptime_global,
)
from kernelmacro.frontend.comptime.imported import ImportedModule, module_member
from kernelmacro.frontend.declarations.definitions import Registry, build_item
from kernelmacro.frontend.declarations.links import read_top_level_link
from kernelmacro.frontend.declarations.lint_levels import apply_levels, lints_named
from kernelmacro.frontend.errors import Errors
from kernelmacro.frontend.items import Broken, FunctionItem, NotUsable
from kernelmacro.frontend.parse.annotations import NAMES
from kernelmacro.frontend.parse.names import BindingSite, Import, ModuleNames, assignment, dotted, free_reads
from kernelmacro.frontend.parse.outline import Definition, Outline, read_outline
from kernelmacro.frontend.parse.sources import absolute_name, is_host_library, is_plain_python
from kernelmacro.frontend.parse.syntax import parse
from kernelmacro.frontend.suggestions import for_library_member
from kernelmacro.frontend.values import PASS_IT, readable
from kernelmacro.model import library
from kernelmacro.model.diagnostics import LINT_DEFAULTS, CompileError, Span
from kernelmacro.model.imports import text_digest
from kernelmacro.model.signature import Frozen
from kernelmacro.model.snapshot import ItemRef, Source
from kernelmacro.model.types import StructType

lock = threading.RLock()  # names are resolved on demand, and late instances are compiled on any thread


class Variable(NotUsable):
    """A global that is not a constant. `reason` is the first cause, however many constants lie in between."""

    def __init__(self, message: str, remedy: str, reason: str = "", is_value: bool = False) -> None:
        super().__init__(message, remedy)
        self.reason = reason or message
        self.is_value = is_value  # it is assigned, and so is unlikely to be a function


class OfALibrary(NotUsable):
    """A member of an installed library that is neither an item nor a literal constant."""

    def __init__(self, written: str, is_value: bool) -> None:
        package = written.partition(".")[0]
        reason = f"`{package}` computes it when it is imported" if is_value else "it runs only on the host"
        super().__init__(f"a kernel cannot use `{written}`: {reason}", for_library_member(written, is_value))
        self.is_value = is_value


class Circular(NotUsable):
    """A name was asked for while it was being resolved."""


class Modules(Registry, Protocol):
    """What a scope needs from its project, which `project.py` describes."""

    root: ModuleScope

    @property
    def journal(self) -> Recorder: ...
    def module(self, name: str) -> ModuleType | ImportedModule: ...
    def find_module(self, name: str) -> ModuleType | ImportedModule | None: ...
    def is_host_module(self, name: str) -> bool: ...
    def thaw(self, frozen: Frozen) -> Any: ...
    def struct_with_dtype(self, dtype: np.dtype[Any]) -> StructType | None: ...
    def resolving(self) -> AbstractContextManager[None]: ...
    def reached(self, scope: ModuleScope, definition: Definition) -> None: ...


class ModuleScope:
    """The Environment of one module. It resolves names on demand, and runs nothing but constant expressions."""

    def __init__(self, project: Modules, source: Source) -> None:
        self.project, self.source, self.journal = project, source, project.journal
        self.is_plain = is_plain_python(source) or not source.text
        self.syntax = parse(source, plain=self.is_plain)
        self.module_names = ModuleNames(self.syntax.tree)
        self.outline = Outline() if self.is_plain else read_outline(source, self.syntax, self._annotation_name)
        self.errors = Errors(self.outline.errors)
        self.text_digest = text_digest(source.text)
        self.lint_levels = apply_levels(LINT_DEFAULTS, self.outline.module_lints, self.errors)
        self.named_lints = lints_named(self.outline.module_lints)
        self.host_globals: dict[str, Any] = Namespace(partial(comptime_global, self), source.module)
        self.host_objects: dict[Any, Any] = {}
        self.as_imported = ImportedModule(self)
        self._known: dict[str | Definition, Any] = {}  # a value, or the refusal to raise again
        self._rules: list[FunctionItem] | None = None

    def lookup(self, name: str) -> Any:
        try:
            return readable(name, self.value(name))
        except KeyError:
            if name.startswith("__") or not hasattr(builtins, name):
                raise
            return getattr(builtins, name)

    def names(self) -> list[str]:
        return [*self.module_names.bindings, *(name for name in vars(builtins) if name.islower() and name[0] != "_")]

    def with_text(self, source: Source) -> ModuleScope:
        """The same names, for reading expressions that stand in another text."""
        other = copy.copy(self)
        other.source, other.syntax = source, parse(source)
        return other

    def span(self, node: ast.AST) -> Span:
        return self.syntax.span(self.source, node)

    def thaw(self, frozen: Frozen) -> Any:
        return self.project.thaw(frozen)

    def struct_with_dtype(self, dtype: np.dtype[Any]) -> StructType | None:
        return self.project.struct_with_dtype(dtype)

    def value(self, name: str) -> Any:
        with lock, self.project.resolving():
            if name not in self._known:
                for needed in self._needed_first(name):
                    self._remember(needed, self._resolve)
            return self._remember(name, self._resolve, raises=True)

    def member(self, name: str) -> Any:
        try:
            return self.value(name)
        except (KeyError, Circular):  # as after `from . import name` in the package itself
            submodule = self.project.find_module(f"{self.source.module}.{name}") if self.source.is_package else None
            if submodule is None:
                raise
            return submodule

    def imported_member(self, name: str) -> Any:
        try:
            return self.member(name)
        except (Broken, Circular):
            raise
        except (KeyError, NotUsable) as refusal:
            if not is_host_library(self.source.path) and self.source.module not in library.UNREAD:
                raise
            is_value = getattr(refusal, "is_value", False)
            raise OfALibrary(f"{self.source.module}.{name}", is_value) from None

    def item(self, definition: Definition) -> Any:
        """What the definition stands for. Raises Broken if it has errors."""
        with lock, self.project.resolving():
            return self._remember(definition, self._build, raises=True)

    def rules(self) -> list[FunctionItem]:
        """The module's functions that have a `#[derivative]`, and no errors."""
        with lock:
            if self._rules is None:
                self._rules = []
                for definition in (each for each in self.outline.definitions.values() if each.named("derivative")):
                    with suppress(NotUsable):
                        self._add_rule(self._rules, self.item(definition))
            return self._rules

    def _add_rule(self, rules: list[FunctionItem], rule: object) -> None:
        if isinstance(rule, FunctionItem) and (function := rule.derivative_of):
            if first := next((each for each in rules if each.derivative_of is function), None):
                message = f"`{function.name}` already has a derivative, on line {first.span.line}"
                self.errors.add(rule.span, message, "remove one")
            rules.append(rule)

    def _remember(self, key: Any, compute: Any, raises: bool = False) -> Any:
        if key not in self._known:
            self._known[key] = Circular(
                f"`{getattr(key, 'name', key)}` is defined in terms of itself",
                "break the circle; a struct can hold another's index in an array",
            )
            try:
                self._known[key] = compute(key)
            except Circular:
                del self._known[key]  # it may have a value when it is asked for from elsewhere
                if raises:
                    raise
            except (KeyError, NotUsable) as refusal:
                self._known[key] = refusal
            except BaseException:
                del self._known[key]
                raise
        if raises and isinstance(self._known[key], KeyError | NotUsable):
            raise self._known[key].with_traceback(None)
        return self._known.get(key)

    def _needed_first(self, name: str) -> Iterator[str]:
        """The constants that this one reads, deepest first, so that a long chain of them needs no recursion."""
        seen, path = {name}, [(name, self._reads_of(name))]
        while path:
            current, reads = path[-1]
            following = next((read for read in reads if read not in seen and read not in self._known), None)
            if following is None:
                path.pop()
                yield current
            else:
                seen.add(following)
                path.append((following, self._reads_of(following)))

    def _reads_of(self, name: str) -> Iterator[str]:
        bindings = self.module_names.bindings.get(name, ())
        if len(bindings) == 1 and not bindings[0].conditional and (found := assignment(bindings[0].node)):
            for chain, _ in free_reads(found[1]):
                if any(assignment(binding.node) for binding in self.module_names.bindings.get(chain[0], ())):
                    yield chain[0]

    def _resolve(self, name: str) -> Any:
        if library.entry_of(reference := ItemRef(self.source.module, name, "")):
            return self.project.thaw(reference)
        bindings = self.module_names.bindings.get(name, [])
        for star in reversed(self.module_names.stars):
            if star.imported and (not bindings or star.line > bindings[-1].line):
                try:
                    return self._from_star(star.imported.module, name)
                except (KeyError, Circular):
                    continue
        if not bindings:
            raise KeyError(name)
        if imported := self.module_names.imported(name):
            return self._import(imported)
        first, last = bindings[0], bindings[-1]
        if len(bindings) > 1 or first.conditional:
            lines = sorted(binding.line for binding in bindings)
            reason = f"it is bound on line {lines[0]} and again on line {lines[1]}" if first is not last else ""
            reason = reason or f"it is bound inside a block, on line {first.line}"
            raise Variable(f"`{name}` is not a constant: {reason}", "bind it once, at the top level, or " + PASS_IT)
        try:
            return self._value_of(name, first)
        except (Broken, Circular):
            raise
        except NotUsable as cause:
            if isinstance(cause, Variable) and not assignment(first.node):
                raise
            place = f"line {first.line}" if self.project.root is self else f"{self.source.path}:{first.line}"
            reason = cause.reason if isinstance(cause, Variable) else cause.message
            message = f"`{name}` ({place}) is not a constant: {reason}"
            remedy = cause.remedy if PASS_IT in cause.remedy or cause.remedy.endswith("?") else PASS_IT
            remedy = f"{cause.remedy}, or {remedy}" if cause.remedy not in ("", remedy) else remedy
            reason = message if isinstance(cause, CodeFailed) else reason
            raise Variable(message, remedy, reason, is_value=True) from None

    def _value_of(self, name: str, binding: BindingSite) -> Any:
        node = binding.node
        if definition := self.outline.definitions.get(node):
            return self.item(definition)
        if node in self.outline.misread and self.outline.errors:
            raise Broken(name, self.outline.errors)
        if isinstance(node, ast.ClassDef):
            if (cls := constants.read_class(self, node)) is None:
                raise Variable(f"`{name}` is a host class, which kernels cannot use", self._mark("`#[struct]`"))
            return cls
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            remedy = self._mark("`#[device]`, or `#[comptime]` to run it at compile time")
            raise Variable(f"`{name}` is a host function, which kernels cannot use", remedy)
        targets, expression = assignment(node) or ([], ast.Constant(None))
        if link := read_top_level_link(self, node):
            return link
        value = constants.evaluate(self, expression)
        return next(part for target in targets for bound, part in constants.unpack(target, value) if bound == name)

    def _mark(self, annotation: str) -> str:
        return ("move it to a `.kpy` file, and " if self.is_plain else "") + f"mark it {annotation}"

    def _build(self, definition: Definition) -> Any:
        try:
            definition.mistakes.raise_any()
            item = build_item(self, definition)
        except CompileError as failure:
            self.errors.extend(failure.diagnostics)
            raise Broken(definition.name, failure.diagnostics) from None
        self.project.reached(self, definition)
        return item if item else ComptimeFunction(self, definition)

    def absolute(self, module: str) -> str:
        """The full name of a module that this one imports."""
        try:
            return absolute_name(self.source, module)
        except ImportError as failure:
            raise NotUsable(
                f"`from {module} import ...` fails: {failure}", "import this file as part of its package"
            ) from None

    def _import(self, imported: Import) -> Any:
        name = self.absolute(imported.module)
        module = self.project.module(name)
        return module if imported.member is None else module_member(module, imported.member)

    def _from_star(self, module_name: str, name: str) -> Any:
        try:
            module = self.project.module(self.absolute(module_name))
        except Broken:
            raise
        except NotUsable:
            raise KeyError(name) from None
        exported = getattr(module, "__all__", None) if isinstance(module, ModuleType) else _exported(module.scope)
        if name.startswith("_") if exported is None else name not in exported:
            raise KeyError(name)
        if isinstance(module, ModuleType):
            return vars(module)[name] if exported is None else getattr(module, name)
        return module.scope.value(name) if exported is None else module.scope.member(name)

    def plain_imports(self, name: str) -> Iterator[Import]:
        explicit = self.module_names.imported(name)
        stars = [] if name in self.module_names.bindings else [star.imported for star in self.module_names.stars]
        for found in filter(None, [explicit, *reversed(stars)]):
            module = self.absolute(found.module)
            if self.project.is_host_module(module) or (found is explicit and self._is_python_object(name, module)):
                yield Import(module, found.member if found is explicit else name)

    def _is_python_object(self, name: str, module: str) -> bool:
        try:
            self.value(name)
        except NotUsable:
            home = self.project.module(module)
            return isinstance(home, ImportedModule) and home.scope.is_plain
        return False

    def _annotation_name(self, decorator: ast.expr) -> str | None:
        """Looks only at this module's own imports, so that a decorator from a large library does not get it read."""
        first, *rest = dotted(decorator) or [""]
        imported = self.module_names.imported(first)
        if first not in self.module_names.bindings and Import("kernelmacro", "*") in [
            star.imported for star in self.module_names.stars
        ]:
            imported = Import("kernelmacro", first)
        path = [imported.module, *filter(None, [imported.member]), *rest] if imported else []
        return path[1] if len(path) == 2 and path[0] == "kernelmacro" and path[1] in NAMES else None


def _exported(scope: Environment) -> frozenset[str] | None:
    """`__all__`, if it is a constant."""
    try:
        return frozenset(scope.value("__all__"))
    except (KeyError, NotUsable, TypeError):
        return None
