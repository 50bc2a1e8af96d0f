"""Runs users' code at compile time: `#[comptime]` functions, and the device functions and structs that they use.

That code is plain Python, so it is given plain functions, classes and modules in place of the front end's items.
`to_host` and `from_host` translate, and each plain object keeps the front end's value as `__km_value__`.
"""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import importlib
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cached_property, partial
from types import GenericAlias
from typing import Any, get_args, get_origin

import numpy as np

from kernelmacro import language
from kernelmacro.frontend.composites import array_type, struct_type, tensor_type, tuple_type, vector_type
from kernelmacro.frontend.comptime import runaway
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.comptime.imported import ImportedModule, OwnPackage
from kernelmacro.frontend.comptime.purity import (
    is_self_contained_code,
    is_self_contained_import,
    is_self_contained_value,
)
from kernelmacro.frontend.items import FunctionItem, KernelItem, NotUsable, StructConstant, StructItem, Vectorised
from kernelmacro.frontend.limits import deep_recursion
from kernelmacro.frontend.parse.outline import Definition
from kernelmacro.frontend.parse.sources import file_of
from kernelmacro.frontend.values import as_type, describe, enum_class
from kernelmacro.model import library
from kernelmacro.model.layout import layout
from kernelmacro.model.signature import is_named_tuple, tuple_like
from kernelmacro.model.types import ScalarType, StructType, TensorType, Type, VectorType, enum_type, scalar_type


class ComptimeFunction:
    """A `#[comptime]` function, which takes and gives compile-time values. Whatever it raises becomes NotUsable."""

    is_comptime = True

    def __init__(self, scope: Environment, definition: Definition) -> None:
        self.scope, self.definition, self.__name__ = scope, definition, definition.name
        self.span = scope.syntax.name_span(scope.source, definition.node)

    @cached_property
    def plain(self) -> Any:
        node = self.definition.node
        decorators = [each for at, each in enumerate(node.decorator_list) if at not in self.definition.own_decorators]
        function = _define(self.scope, node, decorators)
        function.__km_value__ = self
        return function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self.scope.journal.call(
                self.span, (self, arguments, keywords), lambda: self.run(arguments, keywords)
            )
        except CodeFailed as failure:
            remedy = failure.remedy or "it runs at compile time: check it as plain Python, with these arguments"
            raise NotUsable(f"the call of `{self.__name__}` failed: {failure.message}", remedy) from None

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Makes the call without recording it in the journal. Raises CodeFailed."""
        with running(self.scope):
            result = from_host(self.plain(*to_host(arguments, self.scope), **to_host(keywords, self.scope)))
        return tuple(result) if isinstance(result, list) else result


class CodeFailed(NotUsable):
    """Compile-time code raised or passed a limit. The message is a clause, such as "it raised ValueError"."""

    lacks_input = False  # a file, a module or an environment variable was not there


@contextmanager
def running(scope: Environment) -> Iterator[None]:
    """Runs compile-time code under the limits, and turns whatever goes wrong into NotUsable."""
    try:
        with deep_recursion(), runaway.time_limit(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the host runs the same code, and shows them
            yield
    except NotUsable:
        raise
    except runaway.Overrun as overrun:
        raise CodeFailed(str(overrun), "make it smaller, or compute it on the host and pass it in") from None
    except (Exception, SystemExit) as failure:
        frames = traceback.extract_tb(failure.__traceback__, limit=50)
        lines = [frame.lineno for frame in frames if frame.filename == scope.source.path and frame.name[0] != "<"]
        where = f" (on line {lines[-1]})" if lines else ""
        text = traceback.format_exception_only(type(failure), failure)[-1].strip().partition("\n")[0]
        failed = CodeFailed(f"it raised {text[:200]}{where}")
        is_unset = isinstance(failure, KeyError) and frames[-1].filename == os.getenv.__code__.co_filename
        failed.lacks_input = is_unset or isinstance(failure, ImportError | FileNotFoundError)
        raise failed from None


class Namespace(dict[str, Any]):
    """Globals that are resolved when they are first read."""

    def __init__(self, resolve: Callable[[str], Any], module: str) -> None:
        # A class body reads its globals without asking `__missing__`, but it does ask the built-ins.
        super().__init__(runaway.HELPERS, __name__=module, __builtins__=self, __import__=__import__)
        self._resolve = resolve

    def __missing__(self, name: str) -> Any:
        try:
            self[name] = self._resolve(name)
        except KeyError:
            self[name] = vars(builtins)[name]
        return self[name]


def comptime_global(scope: Environment, name: str) -> Any:
    """A global of compile-time code. Plain Python modules that it imports are really imported."""
    note_access = scope.journal.note_access
    for module, member in scope.plain_imports(name):
        note_access(is_self_contained_import(module, member))
        imported = importlib.import_module(module)
        if member is None or hasattr(imported, member):
            return imported if member is None else getattr(imported, member)
        if member != name or not scope.module_names.stars:
            return importlib.import_module(f"{module}.{member}")
    try:
        return to_host(scope.value(name), scope, in_function=True)
    except KeyError:
        note_access(is_self_contained_import("builtins", name))
        if name != "__file__":
            raise
    return file_of(scope.source)


def _define(scope: Environment, node: ast.stmt, decorators: list[ast.expr]) -> Any:
    scope.journal.note_access(is_self_contained_code(node))
    copy = runaway.guarded(node)
    copy.decorator_list = decorators
    defined = Namespace(scope.host_globals.__getitem__, scope.source.module)
    exec(compile(ast.Module([copy], []), scope.source.path, "exec", dont_inherit=True), scope.host_globals, defined)
    return defined[copy.name]


class _Module:
    def __init__(self, module: ImportedModule, in_function: bool) -> None:
        self.__km_value__, self.__in_function = module, in_function

    def __getattr__(self, name: str) -> Any:
        scope = self.__km_value__.scope
        try:
            return to_host(scope.member(name), scope, self.__in_function)
        except KeyError:
            if scope.source.module in library.UNREAD:
                return to_host(getattr(importlib.import_module(scope.source.module), name), scope)
            raise AttributeError(f"module {scope.source.module!r} has no attribute {name!r}") from None
        except NotUsable:
            if self.__in_function and scope.is_plain:
                scope.journal.note_access(is_self_contained=False)
                return getattr(importlib.import_module(scope.source.module), name)
            raise


class _Package:
    def __init__(self, package: OwnPackage, convert: Callable[[Any], Any]) -> None:
        self.__km_value__, self.__convert = package, convert

    def __getattr__(self, name: str) -> Any:
        return self.__convert(getattr(self.__km_value__, name))


def _struct_class(item: StructItem, known: StructItem | StructType) -> Any:
    scope: Any = item.scope
    if known not in scope.host_objects:
        declared = known.type if isinstance(known, StructItem) else known
        members = {"__km_value__": known, "__class_getitem__": lambda _, given: _subscript(item, given)}
        if item.ref not in scope.host_objects:
            plain = _define(scope, item.node, [])
            plain.__annotations__ = {name: object for name, _ in declared.fields}
            for name, default in vars(plain).copy().items():
                if name in item.defaults:
                    setattr(plain, name, dataclasses.field(default_factory=partial(deepcopy, default)))
            scope.host_objects[item.ref] = dataclasses.dataclass(plain)
            plain.__km_value__ = item
        scope.host_objects[known] = cls = type(item.name, (scope.host_objects[item.ref],), members)
        with suppress(TypeError, ValueError):  # it is generic, or lends arrays
            cls.dtype = layout(declared)  # type: ignore[attr-defined]
    return scope.host_objects[known]


def _subscript(item: StructItem, given: Any) -> Any:
    arguments = from_host(given if isinstance(given, tuple) else (given,))
    read = [_length(each) if isinstance(each, int | np.integer | slice) else _type(each) for each in arguments]
    return _struct_class(item, struct_type(item, read))


def to_host(value: Any, scope: Environment, in_function: bool = True) -> Any:
    """The value as plain Python sees it."""
    if type(value) in (tuple, list) or is_named_tuple(type(value)):
        items = [to_host(item, scope, in_function) for item in value]
        return items if type(value) is list else tuple_like(value, items)
    if isinstance(value, Vectorised):
        return np.vectorize(to_host(value.function, scope), [value.result.dtype] if value.result else None)
    if type(value) is dict:
        return {key: to_host(item, scope, in_function) for key, item in value.items()}
    if isinstance(value, ImportedModule):
        return _Module(value, in_function)
    if isinstance(value, OwnPackage):
        return _Package(value, partial(to_host, scope=scope, in_function=in_function))
    if isinstance(value, ComptimeFunction):
        return value.plain
    if isinstance(value, FunctionItem) and library.entry_of(value.ref):  # the host computes with the real one
        return to_host(getattr(importlib.import_module(value.ref.module), value.ref.name), scope)
    if isinstance(value, FunctionItem) and not isinstance(value, KernelItem):
        home: Any = value.scope
        if value not in home.host_objects:
            home.host_objects[value] = _define(home, value.node, [])
            home.host_objects[value].__km_value__ = value
        return home.host_objects[value]
    if isinstance(value, StructItem | StructType):
        return _struct_class(value if isinstance(value, StructItem) else scope.thaw(value.item), value)
    if isinstance(value, StructConstant):
        instance = object.__new__(to_host(value.struct, scope))
        vars(instance).update(to_host(value.fields, scope))
        return instance
    if isinstance(value, TensorType):
        return GenericAlias(language.Tensor, (to_host(value.number, scope), *value.shape))
    if isinstance(value, VectorType):
        return language.Vector[to_host(value.element, scope), value.length]  # type: ignore[misc]
    scope.journal.note_access(is_self_contained_value(value))
    return value.python_type if isinstance(value, ScalarType) else value


def from_host(value: Any) -> Any:
    """The value as the compiler sees it. Arrays become read-only copies."""
    count = 0

    def convert(part: Any) -> Any:
        nonlocal count
        if type(part) in (int, float, str, bool, complex):
            return part
        if isinstance(part, tuple | list):
            count += len(part)  # nested tuples that share their items can be exponentially large
            runaway.check_elements(count)
            runaway.tick()
            return tuple_like(part, map(convert, part)) if isinstance(part, tuple) else list(map(convert, part))
        if type(part) is dict:
            return {key: convert(item) for key, item in part.items()}
        return _single_from_host(part)

    return convert(value)


def _single_from_host(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        runaway.check_elements(value.size)
        table = np.array(value, order="C")
        table.flags.writeable = False
        return table
    if isinstance(value, enum.Enum):
        members = enum_class(enum_type(type(value))).__members__
        return members.get(value.name, value.value)
    if isinstance(value, enum.EnumMeta):
        return enum_class(enum_type(value)) if len(value.__members__) else value  # type: ignore[arg-type]
    if isinstance(value, np.vectorize):
        results = [scalar_type(np.dtype(each)) for each in value.otypes or ()]
        if value.signature or value.excluded or results[1:] or None in results:
            raise CodeFailed("a kernel's `np.vectorize` takes only a function and one number type in `otypes`")
        return Vectorised(from_host(value.pyfunc), next(iter(results), None))
    if get_origin(value) in (language.Array, language.MutArray):
        element, *lengths = get_args(value)
        shape = tuple(map(_length, lengths)) or (None,)
        return array_type(_type(from_host(element)), shape, get_origin(value) is language.MutArray)
    if get_origin(value) is language.Tensor:
        element, *lengths = get_args(value)
        return tensor_type(_type(from_host(element)), list(map(_length, lengths)))
    if get_origin(value) is tuple and ... not in get_args(value):
        return tuple_type([_type(from_host(item)) for item in get_args(value)])
    if isinstance(value, type) and issubclass(value, language.Vector) and value.length:
        return vector_type(_type(value.element), value.length)
    if isinstance(struct := getattr(type(value), "__km_value__", None), StructItem | StructType):
        fields = (struct.type if isinstance(struct, StructItem) else struct).fields
        return StructConstant(struct, tuple(from_host(getattr(value, name)) for name, _ in fields))
    return getattr(value, "__dict__", {}).get("__km_value__", value)


def _type(value: Any) -> Type:
    if (named := as_type(value)) is None:
        raise NotUsable(f"{describe(value)} is not a type that kernels can use", "use one such as `f32`")
    return named


def _length(value: Any) -> int | None:
    if isinstance(value, int | np.integer) and value >= 0:
        return int(value)
    if isinstance(value, slice) and value == slice(None):
        return None
    raise NotUsable(f"{describe(value)} is not a length", "write a whole number, or `:` for any length")
