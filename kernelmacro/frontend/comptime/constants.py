"""Evaluates constant expressions and enum classes, which is all of a module that expansion runs."""

from __future__ import annotations

import ast
import builtins
import enum
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelmacro import language
from kernelmacro.frontend.comptime import runaway
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.comptime.host_code import CodeFailed, Namespace, from_host, running, to_host
from kernelmacro.frontend.comptime.imported import ImportedModule, module_member
from kernelmacro.frontend.comptime.purity import (
    IMPURE,
    IMPURE_PACKAGES,
    PURE_BUILTINS,
    PURE_MODULES,
    is_self_contained_code,
)
from kernelmacro.frontend.errors import blame
from kernelmacro.frontend.items import FunctionItem, NotUsable
from kernelmacro.frontend.limits import MAX_TABLE_ELEMENTS
from kernelmacro.frontend.parse.names import assignment, dotted
from kernelmacro.frontend.suggestions import for_undefined
from kernelmacro.frontend.values import describe, enum_class
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.signature import is_named_tuple
from kernelmacro.model.types import SCALARS, EnumType

# What annotations and signatures may name without an import.
IMPLICIT_NAMES = (
    *(name for name, scalar in SCALARS.items() if not scalar.weak),
    *("Array", "MutArray", "Comptime", "Float", "Int", "Complex", "Numeric", "Real", "Vector", "Tensor", "ceil_div"),
)
NAMED_TUPLE_MEMBERS = ("_replace", "_make", "_fields", "_asdict", "_field_defaults")
_PLAIN_DATA = (int, float, complex, str, bytes, tuple, list, dict, range, np.ndarray, np.generic, np.dtype, np.ufunc)


class Undefined(NotUsable):
    def __init__(self, name: str, remedy: str) -> None:
        super().__init__(f"`{name}` is not defined", remedy)
        self.name = name


def evaluate(scope: Environment, node: ast.expr, local: Mapping[str, Any] = MappingProxyType({})) -> Any:
    """The value of a constant expression. Raises NotUsable."""
    return _evaluate(scope, node, lambda name: local[name] if name in local else _global(scope, name, ()))


def evaluate_in_annotation(scope: Environment, node: ast.expr, declared: Iterable[str] = ()) -> Any:
    """The same for an annotation or a signature, where type names need no import. Raises CompileError.

    `declared` holds the item's generics and parameters, to offer in place of a name that is not defined.
    """
    with blame(scope.span(node)):
        try:
            return _evaluate(scope, node, lambda name: _global(scope, name, IMPLICIT_NAMES))
        except CodeFailed as failure:
            remedy = failure.remedy or "annotations and signatures are read without running the module"
            raise NotUsable(f"this is not a constant: {failure.message}", remedy) from None
        except Undefined as unknown:
            remedy = f"define it as a constant, or declare it as a generic, as in `def f[{unknown.name}](...)`"
            raise NotUsable(unknown.message, did_you_mean(unknown.name, declared) or unknown.remedy or remedy) from None


def _evaluate(scope: Environment, node: ast.expr, resolve: Callable[[str], Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if chain := dotted(node):  # a plain or dotted name needs no `eval`
        value = resolve(chain.pop(0))
        while chain and isinstance(value, ImportedModule | ModuleType):
            value = module_member(value, chain.pop(0))
        if not chain and not isinstance(value, enum.EnumMeta):
            return value
    _check_syntax(scope, node)
    scope.journal.note_access(is_self_contained_code(node))
    return scope.journal.constant(scope.span(node), lambda: _run(scope, node, resolve))


def _run(scope: Environment, node: ast.expr, resolve: Callable[[str], Any]) -> Any:
    namespace = Namespace(lambda name: to_host(resolve(name), scope, in_function=False), scope.source.module)
    namespace["_km_callee"] = _pure
    with running(scope):
        code = compile(ast.Expression(runaway.guarded(node)), scope.source.path, "eval", dont_inherit=True)
        value = from_host(eval(code, namespace))
    if isinstance(value, Iterator):
        raise CodeFailed("it is an iterator, which can be read only once", "put `tuple(...)` around it")
    return value


def _global(scope: Environment, name: str, implicit: tuple[str, ...]) -> Any:
    try:
        return scope.value(name)
    except KeyError:
        pass
    if name in implicit:
        return module_member(language, name)
    if name in PURE_BUILTINS:
        return getattr(builtins, name)
    if hasattr(builtins, name) or name == "__file__":
        raise CodeFailed(f"it uses `{name}`, which depends on the running program")
    raise Undefined(name, for_undefined(name, [*scope.names(), *implicit]))


def _check_syntax(scope: Environment, root: ast.expr) -> None:
    for node in ast.walk(root):
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
            raise CodeFailed("it holds `:=`, `await` or `yield`")
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr not in NAMED_TUPLE_MEMBERS:
            raise CodeFailed(f"it reads the private attribute `{node.attr}`")
        if isinstance(node, ast.Call) and scope.is_plain:
            raise CodeFailed(
                "it calls a function, and a `.py` file gives only literal constants", "move it to a `.kpy`"
            )


def _pure(function: Any) -> Any:
    """The function, if a constant expression may call it."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    stands_for = getattr(function, "__km_value__", None)
    if function is TypeVar:
        raise CodeFailed("it is a TypeVar", "declare it after the function's name, as in `def f[T](...)`")
    if function is namedtuple or function is NamedTuple or is_named_tuple(function):
        return function
    if isinstance(stands_for, FunctionItem):
        raise CodeFailed(
            f"it calls the device function `{name}`", f"mark `{name}` `#[comptime]`, or call it in the kernel"
        )
    if stands_for is not None or not callable(function) or isinstance(function, enum.EnumMeta | np.ufunc):
        return function
    if isinstance(getattr(function, "__globals__", None), Namespace) or hasattr(owner, "__km_value__"):
        return function  # a lambda, or a struct's method
    home = getattr(function, "__module__", None) or ""
    if isinstance(owner, _PLAIN_DATA) or owner in (int, float, dict) or is_named_tuple(owner):
        is_pure = True
    elif home == "builtins":
        is_pure = name in PURE_BUILTINS
    else:
        is_pure = home.startswith(PURE_MODULES) and not home.startswith(IMPURE_PACKAGES)
    if not is_pure or name in IMPURE:
        raise CodeFailed(f"it calls {describe(function)}, which is not a pure function")
    return _without_impure_arguments(runaway.with_size_limit(function))


def _without_impure_arguments(function: Any) -> Any:
    """Checks the functions that are passed as arguments too, as in `map(np.load, ...)`."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        for argument in (*arguments, *keywords.values()):
            if callable(argument) and not isinstance(argument, type) and not hasattr(argument, "__km_value__"):
                _pure(argument)
        return function(*arguments, **keywords)

    return call


def unpack(target: ast.expr, value: Any) -> Iterator[tuple[str, Any]]:
    """The names that assigning the value to the target binds, each with its part."""
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Starred):
        yield from unpack(target.value, value)
    elif isinstance(target, ast.Tuple | ast.List):
        count = len(target.elts)
        star = next((at for at, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        is_sequence = isinstance(value, tuple | list | range | str | enum.EnumMeta) or getattr(value, "ndim", 0) > 0
        items = list(islice(value, count + 1 if star is None else MAX_TABLE_ELEMENTS + 1)) if is_sequence else []
        if star is not None and count - 1 <= len(items) <= MAX_TABLE_ELEMENTS:
            rest = slice(star, len(items) - count + star + 1)
            items[rest] = [items[rest]]
        if len(items) != count or not is_sequence:
            raise CodeFailed(f"{describe(value)} cannot be unpacked into {count} names")
        for part, item in zip(target.elts, items, strict=True):
            yield from unpack(part, item)


def read_class(scope: Environment, node: ast.ClassDef) -> Any:
    """The class that stands for this enum or named tuple, or None if it is neither."""
    try:
        bases = [evaluate(scope, base) for base in node.bases if dotted(base)]
    except NotUsable:
        return None
    if any(base is NamedTuple for base in bases):
        return _read_named_tuple(scope, node)
    return _read_enum(scope, node, bases) if any(isinstance(base, enum.EnumMeta) for base in bases) else None


def _read_named_tuple(scope: Environment, node: ast.ClassDef) -> Any:
    """Its methods are left to the host, so none may change what a tuple's operators do."""
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and method.name[:2] == "__" and method.name != "__repr__":
            raise CodeFailed(f"kernels would not call its `{method.name}`", "make it a `#[struct]`")
    fields = [statement for statement in node.body if isinstance(statement, ast.AnnAssign)]
    defaults = [evaluate(scope, field.value) for field in fields if field.value]
    with running(scope):
        return namedtuple(node.name, [ast.unparse(field.target) for field in fields], defaults=defaults)


def _read_enum(scope: Environment, node: ast.ClassDef, bases: list[Any]) -> Any:
    members: dict[str, Any] = {}
    for statement in node.body:
        targets, expression = assignment(statement) or ([], None)
        name = getattr(targets[0], "id", "member") if targets else ""
        if expression and not name.startswith("__") and name[0] + name[-1] != "__":
            is_auto = isinstance(expression, ast.Call) and evaluate(scope, expression.func) is enum.auto
            value = _auto(name, bases, members) if is_auto else evaluate(scope, expression, members)
            members.update(pair for target in targets for pair in unpack(target, value))
    with running(scope):
        is_int = any(isinstance(base, type) and issubclass(base, int) for base in bases)
        values = tuple((name, int(value) if is_int else value) for name, value in members.items())
        if not all(isinstance(value, int | float | str | tuple | None) for _, value in values):
            raise CodeFailed("its members' values are not numbers, strings or tuples")
        return enum_class(EnumType(node.name, values, is_int))


def _auto(name: str, bases: list[Any], members: Mapping[str, Any]) -> Any:
    highest = max((value for value in members.values() if isinstance(value, int)), default=0)
    if any(getattr(base, "__name__", "") == "StrEnum" for base in bases):
        return name.lower()
    is_flag = any(isinstance(base, type) and issubclass(base, enum.Flag) for base in bases)
    return 1 << highest.bit_length() if is_flag else highest + 1
