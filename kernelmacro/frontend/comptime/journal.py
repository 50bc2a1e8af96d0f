"""Records what compile-time code gave, so that a later process can run it again and compare.

Plain Python can read anything: files, the environment, modules, other programs. So each cached module or instance
keeps the outcomes from which it was made, and is used only while they repeat. Code that clearly reads nothing outside
the program leaves no record, and costs a warm start nothing.
"""

from __future__ import annotations

import enum
import importlib
import io
import pickle
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol, get_origin

import numpy as np

from kernelmacro.frontend.comptime.host_code import CodeFailed, ComptimeFunction
from kernelmacro.frontend.comptime.imported import ImportedModule
from kernelmacro.frontend.comptime.purity import is_self_contained_value
from kernelmacro.frontend.items import Item, NotUsable, StructConstant, Vectorised
from kernelmacro.frontend.values import as_type, freeze
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.fingerprint import fingerprint, matches
from kernelmacro.model.signature import Frozen, is_named_tuple
from kernelmacro.model.snapshot import ItemRef, Outcome
from kernelmacro.model.types import enum_type, is_vector

_Key = tuple[str, int, int, bytes | None]  # the first fields of an Outcome


class Objects(Protocol):
    """Finds the objects of a project by the names that a recorded call has for them."""

    def module(self, name: str) -> ModuleType | ImportedModule: ...
    def comptime_function(self, module: str, line: int) -> ComptimeFunction: ...
    def reference(self, reference: ItemRef) -> ItemRef: ...
    def thaw(self, frozen: Frozen) -> Any: ...


class _Entry(NamedTuple):
    span: Span
    value: Any  # or the CodeFailed that was raised

    def result(self) -> Any:
        if isinstance(self.value, CodeFailed):
            raise self.value.with_traceback(None)
        return self.value


class Journal:
    """The outcomes of one project's constant expressions, and of the `#[comptime]` calls in its kernels."""

    def __init__(self, project: Objects) -> None:
        self._project = project
        self._entries: dict[_Key, _Entry] = {}
        self._reads_outside = False

    def note_access(self, is_self_contained: bool) -> None:
        """There are no outcomes as long as everything that compile-time code is given is self-contained."""
        self._reads_outside |= not is_self_contained

    def constant(self, span: Span, evaluate: Callable[[], Any]) -> Any:
        return self._run(span, b"", evaluate).result()

    def call(self, span: Span, call: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        pickled = _pickled(call)
        known = self._entries.get(_key(span, pickled)) if pickled else None
        return (known or self._run(span, pickled, run)).result()

    def _run(self, span: Span, call: bytes | None, run: Callable[[], Any]) -> _Entry:
        try:
            entry = _Entry(span, run())
        except CodeFailed as failure:
            entry = _Entry(span, failure)
        self._entries[_key(span, call)] = entry
        return entry

    def outcomes(self, *, portable: bool = False) -> tuple[Outcome, ...]:
        """The record so far. With `portable`, it lets floats differ in their last bits."""
        found = []
        for key, entry in list(self._entries.items()) if self._reads_outside else ():
            opaque: list[object] = []
            checksum, floats = fingerprint(_as_data(entry.value, opaque), portable=portable)
            # A value that cannot be compared prevents caching. A built package must keep it anyway.
            found.append(Outcome(*key, None if opaque and not portable else checksum, floats))
        return tuple(found)

    def repeats(self, outcomes: Iterable[Outcome]) -> bool:
        """Whether the code still gives each of these."""
        return all(_gives(self._replay(outcome), outcome) for outcome in outcomes)

    def changed(self, outcomes: Iterable[Outcome]) -> list[Span]:
        """The spans that now give other values. Code whose file, module or variable is missing counts as unchanged."""
        entries = [(self._replay(outcome), outcome) for outcome in outcomes]
        if any(entry and isinstance(entry.value, CodeFailed) and entry.value.lacks_input for entry, _ in entries):
            entries = [(entry, was) for entry, was in entries if entry and not isinstance(entry.value, CodeFailed)]
        return [entry.span for entry, outcome in entries if entry and not _gives(entry, outcome)]

    def _replay(self, outcome: Outcome) -> _Entry | None:
        """Reading the project has evaluated its constants, so only calls are left to make."""
        key: _Key = outcome.module, outcome.line, outcome.column, outcome.call
        if outcome.call and key not in self._entries:
            try:
                function, arguments, keywords = _Unpickler(outcome.call, self._project).load()
                return self._run(function.span, outcome.call, lambda: function.run(arguments, keywords))
            except (NotUsable, KeyError, ImportError, AttributeError):  # an argument from another project
                return None
        return None if outcome.call is None else self._entries.get(key)


def _key(span: Span, call: bytes | None) -> _Key:
    return span.source.module, span.line, span.column, call


def _gives(entry: _Entry | None, outcome: Outcome) -> bool:
    if entry is None or outcome.checksum is None:
        return False
    return matches(_as_data(entry.value, []), outcome.checksum, outcome.floats)


def _as_data(value: Any, opaque: list[object], depth: int = 0) -> Any:
    """The value as data for `fingerprint`. Parts that cannot be compared, such as functions, go to `opaque`."""

    def parts(*items: Any) -> list[Any]:
        return [type(value).__name__, *(_as_data(item, opaque, depth + 1) for item in items)]

    if isinstance(value, int | float | complex | str | bytes | range | np.generic | None) or is_vector(value):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if depth > 64:  # it holds itself
        opaque.append(value)
        return None
    if is_named_tuple(value):
        return parts(value.__name__, value._fields, value._field_defaults)
    if is_named_tuple(type(value)):
        return parts(value._asdict())
    if isinstance(value, Vectorised):
        return parts(value.function, value.result)
    if isinstance(value, tuple | list | np.ndarray):
        return parts(*(value.flat if isinstance(value, np.ndarray) else value))
    if isinstance(value, dict):
        return parts(*value.items())
    if isinstance(value, set | frozenset):
        return parts(*sorted(value, key=repr))
    if isinstance(value, StructConstant):
        return parts(value.struct, value.arguments)
    if isinstance(value, enum.Enum):
        return parts(value.name, value.value)
    if isinstance(value, enum.EnumMeta):
        return parts(enum_type(value).members)  # type: ignore[arg-type]
    if isinstance(value, CodeFailed):
        return parts()
    if isinstance(value, Item | ComptimeFunction):
        return parts(value.scope.source.module, value.name if isinstance(value, Item) else value.__name__)
    if (named := as_type(value)) is not None or get_origin(value) or isinstance(value, np.dtype | slice):
        return parts(str(named or value))
    if isinstance(value, FunctionType) or not (callable(value) and is_self_contained_value(value)):
        opaque.append(value)
    if callable(value) or isinstance(value, ModuleType | ImportedModule):
        return parts(getattr(value, "__name__", None))
    return parts(getattr(value, "__dict__", None))


def _pickled(call: object) -> bytes | None:
    """None for a call with an argument that no other process could make."""
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=4)
    pickler.fast = True  # no memo, so that equal calls give equal bytes
    try:
        pickler.dump(call)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return file.getvalue()


class _Pickler(pickle.Pickler):
    """Names the objects that belong to a project."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, ComptimeFunction):
            return "comptime", value.scope.source.module, value.definition.node.lineno
        if isinstance(value, ItemRef):
            return "reference", value.module, value.name, value.text_digest
        if isinstance(value, Item | enum.Enum | enum.EnumMeta):
            return "frozen", freeze(value)
        if isinstance(value, ImportedModule | ModuleType):
            return "scope" if isinstance(value, ImportedModule) else "module", value.__name__
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, project: Objects) -> None:
        super().__init__(io.BytesIO(data))
        self._project = project

    def persistent_load(self, name: Any) -> Any:
        match name:
            case "comptime", module, line:
                return self._project.comptime_function(module, line)
            case "reference", module, item, text_digest:
                return self._project.reference(ItemRef(module, item, text_digest))
            case "frozen", frozen:
                return self._project.thaw(frozen)
            case "scope", module:
                return self._project.module(module)
        return importlib.import_module(name[1])
