"""Kernels, device functions and structs as Python callables, and the globals that they see.

Globals come from the module's source as it was imported, so rebinding a constant changes no kernel here either.
"""

from __future__ import annotations

import ast
import inspect
from collections import ChainMap
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from types import CodeType, MethodType
from typing import Any, cast

import numpy as np

from kernelmacro import frontend
from kernelmacro.frontend.comptime.imported import ImportedModule, OwnPackage
from kernelmacro.frontend.items import (
    ExternItem,
    FunctionItem,
    KernelItem,
    NotUsable,
    Scope,
    StructConstant,
    StructItem,
    Vectorised,
)
from kernelmacro.frontend.values import sized
from kernelmacro.interpreter.arrays.calls import vectorised
from kernelmacro.interpreter.arrays.conversions import is_sequence
from kernelmacro.interpreter.arrays.elementwise import each_element
from kernelmacro.interpreter.constants import Constants
from kernelmacro.interpreter.generics import declared_bindings, infer, struct_bindings
from kernelmacro.interpreter.hooks import HOOKS, callee
from kernelmacro.interpreter.instrument import PREFIX, instrument
from kernelmacro.interpreter.numbers import plain
from kernelmacro.interpreter.objects import as_argument, as_result
from kernelmacro.interpreter.values import StructObject, class_of, coerce, kept, make_struct, named_type, own
from kernelmacro.interpreter.views import View, array_of
from kernelmacro.language.running import kernel_thread
from kernelmacro.model.cases import undecided
from kernelmacro.model.library import entry_of
from kernelmacro.model.signature import Generic, tuple_like
from kernelmacro.model.types import ScalarType, StructType, Type, VectorType, scalar_type, substitute
from kernelmacro.runtime.errors import BackendError

_CACHED_ITEMS, _CACHED_MODULES = 1024, 64


class Globals(dict[str, Any]):
    """A module's names, each looked up when a kernel first reads it."""

    def __init__(self, scope: Scope) -> None:
        super().__init__({PREFIX + name: hook for name, hook in HOOKS.items()}, __name__=scope.source.module)
        self.scope = scope

    def __missing__(self, name: str) -> Any:
        self[name] = value = adopt(self.scope.lookup(name), self.scope)
        return value

    def is_pure(self, name: str) -> bool:
        try:
            return not isinstance(self[name], Function)
        except (KeyError, NotUsable):
            return False


class ModuleMembers:
    """What a kernel sees of an imported module."""

    def __init__(self, lookup: Callable[[str], Any], scope: Scope | None) -> None:
        self._km_lookup, self._km_scope = lookup, scope

    def __getattr__(self, name: str) -> Any:
        try:
            vars(self)[name] = member = adopt(self._km_lookup(name), self._km_scope)
        except KeyError:
            raise AttributeError(name) from None
        return member


_globals_of = cast("Callable[[Scope], Globals]", lru_cache(_CACHED_MODULES)(Globals))


def _run(code: CodeType, scope: Scope, names: dict[str, Any]) -> Any:
    """Code outside a function would bypass `Globals.__missing__`, so it reads the globals through its locals."""
    namespace = _globals_of(scope)
    return eval(code, namespace, ChainMap(names, namespace))


def adopt(value: Any, scope: Scope | None = None) -> Any:
    """What a running kernel sees in place of one of the front end's values."""
    if isinstance(value, FunctionItem):
        return function_of(value)
    if isinstance(value, ExternItem):
        return partial(_refuse_extern, value)
    if isinstance(value, StructItem):
        return struct_class(value.type)
    if isinstance(value, StructConstant):
        return adopt(value.struct)(*adopt(value.arguments))
    if isinstance(value, np.ndarray):
        element = scalar_type(value.dtype) or (scope.struct_with_dtype(value.dtype) if scope else None)
        if element is None:
            raise NotUsable(f"a table of {value.dtype} cannot be used in a kernel", "use a number type or a struct's")
        return array_of(value, element, writable=False)
    if isinstance(value, tuple | list):
        return tuple_like(value, (adopt(item, scope) for item in value))
    if isinstance(value, Vectorised):
        return vectorised(callee(adopt(value.function, scope)), value.result and value.result.dtype)
    if isinstance(value, ScalarType | StructType | VectorType):
        return class_of(value)
    if isinstance(value, ImportedModule):
        return ModuleMembers(value.lookup, value.scope)
    if isinstance(value, OwnPackage):
        return ModuleMembers(partial(getattr, value), scope)
    return partial(_call_comptime, value) if getattr(value, "is_comptime", False) else plain(value)


def _call_comptime(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    def disown(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple_like(value, map(disown, value))
        return value.item if isinstance(value, Function) else value.memory if isinstance(value, View) else value

    result = adopt(function(*disown(arguments), **{name: disown(value) for name, value in keywords.items()}))
    return result.copy() if isinstance(result, np.ndarray) else result  # which the kernel may change


def _refuse_extern(item: ExternItem, *arguments: Any, **keywords: Any) -> None:
    raise BackendError(
        f"the `python` back end cannot run `{item.name}` ({item.span}): it is #[extern], written in C++. Use the `cpu` "
        "or `cuda` back end, or call a #[device] function in its place while you debug"
    )


class Function:
    """A kernel, a device function or a method. A call converts its arguments and binds its generics."""

    def __init__(self, item: FunctionItem, outer: tuple[Generic, ...] = ()) -> None:
        self.item = item
        self._generics = [generic.name for generic in (*outer, *item.signature.generics)]
        self._is_method = "." in item.name and item.binding != "static"
        self._declared = {parameter.name: parameter for parameter in item.signature.parameters}
        self._is_elementwise = (entry := entry_of(item.ref)) is not None and entry.elementwise
        self._optional = item.signature.optional
        self._positional = [argument.arg for argument in (*item.node.args.posonlyargs, *item.node.args.args)]

    @cached_property
    def _tree(self) -> ast.Module:
        with frontend.deep_recursion():
            constants = Constants(self.item, self._generics, _globals_of(self.item.scope).is_pure)
            defined = instrument(self.item.node, self._generics, constants)
        if isinstance(self.item, KernelItem):  # its signature is never evaluated, and a launch gives every argument
            defined.args.defaults, defined.args.kw_defaults = [], [None] * len(defined.args.kwonlyargs)
        return ast.Module([defined], [])

    def _define(self, optimize: int) -> Callable[..., Any]:
        defined: dict[str, Callable[..., Any]] = {}
        with frontend.deep_recursion():
            code = compile(self._tree, self.item.scope.source.path, "exec", dont_inherit=True, optimize=optimize)
        _run(code, self.item.scope, defined)
        return defined[self.item.node.name]

    @cached_property
    def checked_body(self) -> Callable[..., Any]:
        return self._define(optimize=0)

    @cached_property
    def unchecked_body(self) -> Callable[..., Any]:
        return self._define(optimize=1)  # which drops `assert`

    def __get__(self, struct: StructObject | None, cls: type[StructObject]) -> Any:
        if self.item.binding == "static":
            return partial(self.call, declared_bindings(cls._km_item.generics, vars(cls)["_km_declared"]))
        if self.item.binding == "class":
            return MethodType(self, cls)
        if struct is None:
            return self
        return self(struct) if self.item.binding == "property" else MethodType(self, struct)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_elementwise and any(is_sequence(each) or isinstance(each, np.ndarray) for each in arguments):
            return each_element(partial(self.call, {}, **keywords), arguments)
        return self.call({}, *arguments, **keywords)

    def call(self, bindings: dict[str, Any], /, *arguments: Any, **keywords: Any) -> Any:
        body = self.checked_body if kernel_thread(self.item.name).checked else self.unchecked_body
        given = self._bind(body, arguments, keywords)
        receiver = {name: given.pop(name) for name in self._positional[: self._is_method]}
        patterns = {name: self._declared[name].type if name in self._declared else None for name in given}
        absent = [name for name in self._optional if given[name] is None]
        patterns.update(dict.fromkeys(absent))
        if self._generics:
            bindings = self._left_out(absent) | self._infer(bindings, receiver, given, patterns)
        for name, value in given.items():
            converted = name in self._declared and self._declared[name].role == "value"
            given[name] = _convert(value, patterns[name], bindings) if converted else value
        given.update(receiver, **{name: adopt(value) for name, value in bindings.items() if name in self._generics})
        call = object()
        given = {name: as_argument(value, call) for name, value in given.items()}
        positional = [given.pop(name) for name in self._positional]
        return _convert(as_result(body(*positional, **given), call), self.item.returns, bindings)

    def _bind(self, body: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        if len(arguments) == len(self._positional) and not keywords and not self.item.node.args.kwonlyargs:
            return dict(zip(self._positional, arguments, strict=True))
        bound = inspect.signature(body).bind(*arguments, **keywords)
        bound.apply_defaults()
        return {name: value for name, value in bound.arguments.items() if name not in self._generics}

    def _left_out(self, absent: list[str]) -> dict[str, Any]:
        axes = {generic.name for generic in self.item.signature.generics if generic.kind == "axes"}
        return {name: () if name in axes else value for name, value in undecided(self.item.signature, absent).items()}

    def _infer(
        self, known: dict[str, Any], receiver: dict[str, Any], given: dict[str, Any], patterns: dict[str, Any]
    ) -> dict[str, Any]:
        known = dict(known)
        for value in receiver.values():
            if isinstance(value, StructObject):
                known.update(struct_bindings(value))
            else:
                known.update(declared_bindings(value._km_item.generics, value._km_declared))
        for name, parameter in self._declared.items():
            if parameter.role == "type":
                known[str(parameter.type)] = named_type(given[name])
        return infer(((patterns[name], value) for name, value in given.items()), known)

    def __repr__(self) -> str:
        return f"<device function {self.item.name}>"


def _convert(value: Any, pattern: Type | str | None, bindings: dict[str, Any]) -> Any:
    if pattern is None or isinstance(pattern, str | StructType):
        return value
    return coerce(value, substitute(pattern, bindings) if bindings else pattern)


function_of = lru_cache(_CACHED_ITEMS)(Function)


@class_of.register
def struct_class(declared: StructType) -> type[StructObject]:
    """The class of a struct, which is generic if `declared` leaves arguments open."""
    return _struct_class(frontend.find_item(declared.item), declared)


@lru_cache(_CACHED_ITEMS)
def _struct_class(item: StructItem, declared: StructType) -> type[StructObject]:
    members = {name: function_of(method, item.generics) for name, method in item.methods.items()}
    own_members = {"__slots__": (), "_km_item": item, "_km_declared": declared, "__hash__": None}
    constructors = {"__new__": _construct, "__init__": lambda *_, **__: None, "__class_getitem__": _subscript}
    cls = type(item.name, (StructObject,), {**own_members, **constructors, **members})
    for name, expression in item.constants.items():
        setattr(cls, name, _evaluate(item, expression, dict(vars(cls))))
    return cls


def _evaluate(item: StructItem, expression: ast.expr, names: dict[str, Any]) -> Any:
    return _run(compile(ast.Expression(expression), item.scope.source.path, "eval"), item.scope, names)


def _subscript(cls: type[StructObject], arguments: Any) -> type[StructObject]:
    arguments = arguments if isinstance(arguments, tuple) else (arguments,)
    return struct_class(cls._km_item.instantiate(tuple(named_type(given) or given for given in arguments)))


def _construct(cls: type[StructObject], /, *arguments: Any, **keywords: Any) -> StructObject:
    item, declared = cls._km_item, vars(cls)["_km_declared"]
    fields = dict(zip((name for name, _ in declared.fields), arguments, strict=False), **keywords)
    for name, field in declared.fields:
        if name not in fields:
            fields[name] = own(_evaluate(item, item.defaults[name], dict(vars(cls))), field)
    if item.generics:
        known = declared_bindings(item.generics, declared)
        inferred = infer(((field, fields[name]) for name, field in declared.fields), known)
        declared = substitute(declared, {name: sized(of) for name, of in inferred.items()} | known)
    return make_struct(declared, {name: kept(coerce(fields[name], field)) for name, field in declared.fields})
