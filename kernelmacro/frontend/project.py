"""A module together with every module that its items reach."""

from __future__ import annotations

import ast
import enum
import importlib
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.comptime.host_code import ComptimeFunction
from kernelmacro.frontend.comptime.imported import ImportedModule, OwnPackage, module_member
from kernelmacro.frontend.comptime.journal import Journal
from kernelmacro.frontend.declarations.links import read_top_level_link
from kernelmacro.frontend.items import (
    Broken,
    ExternItem,
    FunctionItem,
    Item,
    KernelItem,
    NotUsable,
    Scope,
    StructConstant,
    StructItem,
    TopLevelLink,
)
from kernelmacro.frontend.limits import deep_recursion
from kernelmacro.frontend.parse.names import free_reads, parameters_of
from kernelmacro.frontend.parse.outline import Definition
from kernelmacro.frontend.parse.sources import DiskFiles, Files, SnapshotFiles, read_source, snapshot_of
from kernelmacro.frontend.scope import ModuleScope, lock
from kernelmacro.frontend.values import as_type, enum_class
from kernelmacro.language import Vector
from kernelmacro.model import library
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.imports import Dependency, Resolver
from kernelmacro.model.signature import EnumMember, Frozen, NamedValue, SliceValue, StructValue, tuple_class
from kernelmacro.model.snapshot import ItemRef, Snapshot, Source
from kernelmacro.model.types import EnumType, ScalarType, StructType

# The compiler recognises these modules' members by identity, so they are imported. None of them runs the user's code.
_KNOWN = (
    *("math", "cmath", "numpy", "ml_dtypes"),
    *("enum", "operator", "typing", "builtins", "collections", "copy", "dataclasses", "itertools"),
)
_DATA = (
    *(int, float, complex, str, bytes, tuple, list, dict, slice, type(None)),
    *(np.ndarray, np.generic, enum.Enum, StructConstant, Vector),
)
# Modules of our own whose errors are the caller's. They are compiled again for each call, so they hold little else.
_CHECKERS = ("kernelmacro.library.random.generator", "kernelmacro.library.random.bounded")
_MOST_PROJECTS = 64
_projects: OrderedDict[str, Project] = OrderedDict()  # by the snapshot's digest, least recently used first


class Baked(NamedTuple):
    """A constant or a device function that an item reads: how the module spells it, its value, and where it is read."""

    expression: str
    value: Any
    span: Span


class Project:
    """Reads a module's items, and follows their names into other modules until nothing new is reached."""

    def __init__(self, source: Source, files: Files) -> None:
        self.files = files
        self.snapshot: Snapshot | None = None
        self.journal = Journal(self)
        self.baked: dict[str, Baked] = {}
        self._references: list[ItemRef] = []
        self._reached: dict[tuple[str, str, str], Definition] = {}
        self._waiting: deque[Callable[[], object]] = deque()
        self._depth = 0
        self.root = ModuleScope(self, source)
        self._scopes: dict[str, ModuleScope | Broken | None] = {source.module: self.root}
        self.links: list[TopLevelLink] = []
        with lock, deep_recursion():
            self._read_root()

    def _read_root(self) -> None:
        root = self.root
        seen: dict[str, int] = {}
        for definition in root.outline.definitions.values():
            span = root.syntax.name_span(root.source, definition.node)
            if (line := seen.setdefault(definition.name, span.line)) != span.line:
                root.errors.add(span, f"`{definition.name}` is already defined, on line {line}", "rename one")
            try:
                root.item(definition)
            except NotUsable:
                pass  # it is among the errors
            except RecursionError:
                root.errors.add(
                    span, "the definitions that this depends on are nested past Python's own limit", "flatten them"
                )
        self.links += filter(None, (read_top_level_link(root, statement) for statement in root.syntax.tree.body))

    def seal(self, snapshot: Snapshot) -> None:
        """From now on nothing is read from the disk."""
        self.snapshot, self.files = snapshot, SnapshotFiles(snapshot)
        for reference in self._references:
            reference.snapshot = snapshot
        with lock:
            _projects[snapshot.digest] = self
            if len(_projects) > _MOST_PROJECTS:
                _projects.popitem(last=False)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The errors of the module by line, and then those found in the modules that it reaches."""
        found: list[Diagnostic] = []
        for scope in self._scopes.values():
            errors = scope.errors if isinstance(scope, ModuleScope) else scope.diagnostics if scope else ()
            found += sorted(errors, key=lambda diagnostic: diagnostic.span[1:])
        return CompileError(found).diagnostics if found else ()

    def reference(self, reference: ItemRef) -> ItemRef:
        """Gives the reference this project's snapshot, now or once there is one."""
        reference.snapshot = self.snapshot
        self._references.append(reference)
        return reference

    def item(self, reference: ItemRef) -> Item:
        """This project's own item if it has reached that one, so that items compare by identity."""
        if library.entry_of(reference):
            return library_function(reference)
        name, _, method = reference.name.partition(".")
        definition = self._reached.get((reference.module, reference.text_digest, name))
        if definition is None or definition.item is None:
            if reference.snapshot is None or reference.snapshot == self.snapshot:
                raise NotUsable(f"`{reference.name}` is not an item of `{reference.module}`")
            return project_of(reference.snapshot).item(reference)
        return (
            definition.item.methods[method] if method and isinstance(definition.item, StructItem) else definition.item
        )

    def thaw(self, frozen: Frozen) -> Any:
        """The compile-time value for plain data. It undoes `freeze`."""
        if isinstance(frozen, EnumMember):
            return enum_class(frozen.enum)[frozen.name]
        if isinstance(frozen, StructValue):
            return StructConstant(self.thaw(frozen.item), tuple(self.thaw(value) for _, value in frozen.fields))
        if isinstance(frozen, SliceValue):
            return slice(*map(self.thaw, frozen))
        if isinstance(frozen, NamedValue):
            return tuple_class(frozen.name, frozen.fields)(*self.thaw(frozen.items))
        if isinstance(frozen, tuple):
            return tuple(map(self.thaw, frozen))
        if isinstance(frozen, ItemRef):
            return self.item(frozen)
        if isinstance(frozen, EnumType):
            return enum_class(frozen)
        return frozen.python_type if isinstance(frozen, ScalarType) else frozen

    def comptime_function(self, module: str, line: int) -> ComptimeFunction:
        """The `#[comptime]` function that is defined on this line."""
        self.module(module)
        scope = self._scopes[module]
        assert isinstance(scope, ModuleScope)
        function: ComptimeFunction = scope.item(
            next(d for d in scope.outline.definitions.values() if d.node.lineno == line)
        )
        return function

    def struct_with_dtype(self, dtype: np.dtype[Any]) -> StructType | None:
        """The struct whose `dtype` this is, if compile-time code has asked for just one such."""
        scopes = (scope for scope in self._scopes.values() if isinstance(scope, ModuleScope))
        host_objects = (pair for scope in scopes for pair in scope.host_objects.items())
        found = {as_type(known) for known, cls in host_objects if "dtype" in vars(cls) and cls.dtype == dtype}
        return only if len(found) == 1 and isinstance(only := found.pop(), StructType) else None

    def module(self, name: str) -> ModuleType | ImportedModule:
        """What importing this name gives. Raises NotUsable."""
        if (found := self.find_module(name)) is None:
            if name.partition(".")[0] in sys.stdlib_module_names:
                raise NotUsable(f"the module `{name}` works only on the host", "use it before the launch")
            remedy = "its `.kpy` or `.py` file must be on `sys.path` before this module starts to run"
            raise NotUsable(f"the source of the module `{name}` was not found", remedy)
        return found

    def find_module(self, name: str) -> ModuleType | ImportedModule | None:
        """What importing this name gives, or None if there is no such module."""
        top = name.partition(".")[0]
        if top == "kernelmacro" and not self.files.is_kpy(name):
            module = _import_known(name)
            return OwnPackage(module, self.find_module) if module and hasattr(module, "__path__") else module
        if top in _KNOWN and name != self.root.source.module:
            return _import_known(name)
        if name == "scipy.constants" and self.files.module("scipy.version"):  # so that the caches notice an upgrade
            return _import_known(name)
        if name not in self._scopes:
            try:
                source = self.files.module(name)
                self._scopes[name] = source and ModuleScope(self, source)
            except CompileError as failure:
                self._scopes[name] = Broken(name, failure.diagnostics)
        if isinstance(scope := self._scopes[name], Broken):
            raise scope
        return scope.as_imported if scope else None

    def is_host_module(self, name: str) -> bool:
        """Whether compile-time code imports this module, rather than having the front end read it."""
        top = name.partition(".")[0]
        return top != "kernelmacro" and (top in _KNOWN or self.files.is_host_module(name))

    @contextmanager
    def resolving(self) -> Iterator[None]:
        """Runs the deferred work once the outermost name has been resolved."""
        self._depth += 1
        try:
            yield
        finally:
            try:
                while self._depth == 1 and self._waiting:
                    self._waiting.popleft()()
            finally:
                self._depth -= 1

    def later(self, work: Callable[[], object]) -> None:
        """Defers work until no definition is partly read."""
        self._waiting.append(work)

    def reached(self, scope: ModuleScope, definition: Definition) -> None:
        """Notes a definition that an instance may need, and resolves the names that it reads."""
        self._reached.setdefault((scope.source.module, scope.text_digest, definition.name), definition)
        self.later(lambda: self._follow(scope, definition))
        self.later(scope.rules)

    def _follow(self, scope: Environment, definition: Definition, caller: Span | None = None) -> None:
        """Resolving every name now puts all the files that a late instance can need into the snapshot.

        The constants of a `#[comptime]` function count as baked only once it has a `caller` in the module's items.
        """
        is_comptime = definition.kind == "comptime"
        bakes = caller is not None or (scope is self.root and not is_comptime)
        for chain, node in _global_reads(scope, definition):
            with suppress(KeyError, NotUsable):  # an error only if a kernel really reads it, which lowering finds out
                if is_comptime and any(True for _ in scope.plain_imports(chain[0])):
                    continue
                value, length = scope.value(chain[0]), 1
                is_own = isinstance(value, OwnPackage)  # like `math.pi`, `km.x.y` is not checked against the host
                while isinstance(value, ImportedModule | OwnPackage) and length < len(chain):
                    value, length = module_member(value, chain[length]), length + 1
                expression, span = ".".join(chain[:length]), scope.span(node)
                if caller is not None and scope is not self.root:
                    expression, span = f"{scope.source.module}:{expression}", caller
                if bakes and not is_own and expression not in self.baked:
                    self._bake(Baked(expression, value, span), is_comptime)

    def _bake(self, constant: Baked, by_comptime: bool) -> None:
        value = constant.value
        if isinstance(value, ComptimeFunction):
            self.baked[constant.expression] = constant
            self.later(lambda: self._follow(value.scope, value.definition, constant.span))
        elif is_comparable(value) and (by_comptime or not isinstance(value, list | dict)):
            self.baked[constant.expression] = constant


def is_comparable(value: Any) -> bool:
    """Whether the host's copy of this value can be compared with it. A device function is compared by its name."""
    if isinstance(value, FunctionItem) and library.entry_of(value.ref):
        return False
    return isinstance(value, (*_DATA, FunctionItem, ExternItem)) and not isinstance(value, TopLevelLink | KernelItem)


def project_of(snapshot: Snapshot) -> Project:
    """The project that the snapshot holds, read at most once while it is in use."""
    with lock:
        if snapshot.digest not in _projects:
            Project(snapshot.sources[0], SnapshotFiles(snapshot)).seal(snapshot)
        _projects.move_to_end(snapshot.digest)
        return _projects[snapshot.digest]


def read_project(source: Source, search_path: Sequence[str] | None) -> tuple[Project, tuple[Dependency, ...]]:
    """Reads from the disk, and also gives what each import resolved to."""
    files = DiskFiles(source, search_path)
    project = Project(source, files)
    project.seal(snapshot_of(files.sources, project.journal.outcomes()))
    return project, tuple(files.dependencies)


def library_function(reference: ItemRef) -> FunctionItem:
    """The device function that stands for another library's. Like a built-in, it is in no user's snapshot."""
    with lock:
        return _library_function(reference)


@cache
def _library_function(reference: ItemRef) -> FunctionItem:
    entry = library.entry_of(reference)
    assert entry is not None
    item: FunctionItem = _library_module(entry.module).value(reference.name)
    return replace(item, ref=reference)


@cache
def _library_module(name: str) -> ModuleScope:
    location = Resolver(name, "").locate(name)
    assert location is not None
    project, _ = read_project(read_source(location.path, name), None)
    if project.diagnostics:
        raise CompileError(project.diagnostics)
    return project.root


def is_library_code(scope: Scope) -> bool:
    """Whether the line that calls this module is to blame: it checks arguments, or stands for another library."""
    if not isinstance(scope, ModuleScope):
        return False
    return scope.source.module in _CHECKERS or scope.project.root.source.module in library.HOMES


def derivative_of(function: FunctionItem | ExternItem, scopes: Iterable[Scope]) -> FunctionItem | None:
    """Its `#[derivative]`, from the first of these modules that has one."""
    rules = (rule for scope in scopes if isinstance(scope, ModuleScope) for rule in scope.rules())
    return next((rule for rule in rules if rule.derivative_of and rule.derivative_of.span == function.span), None)


def _import_known(name: str) -> ModuleType | None:
    if "__main__" in name:
        return None
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _global_reads(scope: Environment, definition: Definition, outer: frozenset[str] = frozenset()) -> Iterator[Any]:
    node = definition.node
    tokens = scope.syntax.type_parameters.get(node.lineno, [])
    generics = outer | {name.string for before, name in pairwise(tokens) if before.string in ("[", ",", "*")}
    if isinstance(node, ast.ClassDef):
        for statement in node.body:
            if isinstance(statement, ast.AnnAssign | ast.Assign):
                for part in filter(None, (statement.value, getattr(statement, "annotation", None))):
                    yield from free_reads(part, generics)
        for method in definition.methods:
            yield from _global_reads(scope, method, generics)
        return
    yield from free_reads(node, generics)
    if definition.kind != "comptime":
        parameters = parameters_of(node.args)
        written = [*(each.annotation for each in parameters), *definition.unroll.values()]
        written += [
            argument.value for each in definition.annotations for argument in each.arguments if argument.keyword
        ]
        for part in filter(None, written):
            yield from free_reads(part, generics | {parameter.arg for parameter in parameters})
