"""Reads a function's generics, parameters and result."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args, get_origin

import numpy as np

from kernelmacro import language
from kernelmacro.frontend.composites import check_bound
from kernelmacro.frontend.comptime.constants import evaluate_in_annotation
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.declarations.generics import Generics
from kernelmacro.frontend.declarations.type_reader import TypeReader
from kernelmacro.frontend.errors import Errors, blame, error
from kernelmacro.frontend.items import NotUsable, StructConstant, StructItem
from kernelmacro.frontend.parse.names import free_reads
from kernelmacro.frontend.patterns import parts
from kernelmacro.frontend.values import as_type, describe, freeze, sized
from kernelmacro.model.signature import Frozen, Generic, Parameter, Signature
from kernelmacro.model.types import (
    BOOL,
    ArrayType,
    EnumType,
    ScalarType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
    members,
    starred_axis,
)

_Passing = Literal["positional", "either", "keyword"]
_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class SignatureReader:
    """Reads one `def`, and adds its mistakes to `errors`. A parameter with a mistake is left without a type."""

    def __init__(
        self, scope: Environment, node: ast.FunctionDef, kind: str, errors: Errors, outer: Iterable[Generic] = ()
    ) -> None:
        self.scope, self.node, self.errors = scope, node, errors
        self.kind = kind
        self.is_strict = kind != "device"  # a device function is specialised for each call, so it needs no types
        mistakes_before = len(errors)
        self.generics = Generics(scope, node, errors, outer)
        declared = list(_declared_parameters(node.args))
        self.parameters: dict[str, Parameter | None] = {argument.arg: None for argument, _, _ in declared}
        self.types = TypeReader(scope, self.generics, self.parameters)

        in_library = scope.source.module.startswith("kernelmacro.library.")  # where `np.einsum` has `*operands`
        for stars, argument in (("*", None if in_library else node.args.vararg), ("**", node.args.kwarg)):
            if argument:
                remedy = "name each parameter, or take a tuple"
                errors.add(scope.span(argument), f"`{stars}{argument.arg}` is not supported in device code", remedy)
        self.can_be_left_open = len(errors) == mistakes_before  # the body knows all its names
        # A length may name another parameter, whose type must be known by then.
        for argument, passing, default in sorted(declared, key=lambda each: self._names_a_parameter(each[0])):
            parameter = Parameter(argument.arg, None)
            with errors.collect():
                parameter = self._perhaps_optional(argument, default)
            self.parameters[argument.arg] = parameter._replace(passing=passing)
        if len(errors) == mistakes_before:
            with errors.collect():
                self.generics.check_axes()
        self.returns = None
        with errors.collect():
            self.returns = self._result()
        for argument, _, default in declared:
            if default and self.is_strict and (read := self.parameters[argument.arg]):
                with errors.collect():
                    self.parameters[argument.arg] = read._replace(default=(self._default(read, default),))

    @property
    def signature(self) -> Signature:
        return Signature(self.generics.declared(), tuple(filter(None, self.parameters.values())))

    @property
    def open_signature(self) -> Signature:
        """Replaces a signature that has mistakes. Unknown types are left unbound, so the body is checked as generic."""
        generics, parameters = self.signature
        return Signature(
            tuple(each._replace(kind="comptime_extent") if each.kind == "extent" else each for each in generics),
            tuple(each if each.type else each._replace(role="comptime", default=None) for each in parameters),
        )

    def _names_a_parameter(self, argument: ast.arg) -> bool:
        return bool(argument.annotation) and any(chain[0] in self.parameters for chain, _ in free_reads(argument))

    def _perhaps_optional(self, argument: ast.arg, default: ast.expr | None) -> Parameter:
        node = argument.annotation and self.types.unquoted(argument.annotation)
        inner = node and self.types.without_none(node)
        parameter = self._parameter(argument, inner or node)
        if not inner and not (isinstance(default, ast.Constant) and default.value is None):
            return parameter
        if parameter.role == "type" or self.kind == "extern":
            what, remedy = "a `type[...]` parameter", "give it a default, such as `f32`"
            if self.kind == "extern":
                what, remedy = "an extern's parameter", "declare a second extern that leaves it out"
            raise error(self.scope.span(argument), f"{what} cannot be `None`", remedy)
        return parameter._replace(optional=parameter.type is not None)

    def _parameter(self, argument: ast.arg, node: ast.expr | None) -> Parameter:
        name, span = argument.arg, self.scope.span(argument)
        if name in self.generics.names:
            raise error(span, f"`{name}` is both a generic and a parameter", "rename one; an extent needs no parameter")
        if node is None:
            if self.is_strict:
                remedy = f"write its type, as in `{name}: f32` or `{name}: Array[f32]`"
                raise error(span, f"the {self.kind}'s parameter `{name}` needs an annotation", remedy)
            return Parameter(name, None)
        head = self.types.head(node)
        inner = self.types.unquoted(node.slice) if isinstance(node, ast.Subscript) else None
        if get_origin(head) is language.Comptime:  # through an alias
            return Parameter(name, "str" if get_args(head) == (str,) else as_type(get_args(head)[0]), "comptime")
        if head is language.Comptime and inner is not None:
            if self.types.head(inner) is not type or not isinstance(inner, ast.Subscript):
                return Parameter(name, self._comptime_type(inner), "comptime")
            head, inner = type, inner.slice
        if head is type and inner is not None:
            if not isinstance(variable := self.types.read(inner), TypeVariable) or variable.real:
                remedy = f"declare `[A]` after the function's name, and write `{name}: type[A]`"
                raise error(self.scope.span(inner), "`type[...]` takes a type variable", remedy)
            return Parameter(name, variable, "type")
        if head is language.Comptime or head is type:
            return Parameter(name, None, "comptime")
        return Parameter(name, self.types.read(node) if self.is_strict else self.types.read_if_complete(node))

    def _comptime_type(self, node: ast.expr) -> Type | Literal["str"] | None:
        head = None if isinstance(node, ast.Subscript) else self.types.head(node)
        if head is str:
            return "str"
        declared = as_type(head) or self.types.read_if_complete(node)
        if declared is not None and not _can_be_baked(declared):
            remedy = "numbers, strings, enum members, types, device functions and tuples of these can"
            raise error(self.scope.span(node), f"`{declared}` cannot be a Comptime value", remedy)
        return declared

    def _result(self) -> Type | None:
        node = self.node.returns and self.types.unquoted(self.node.returns)
        if node is None or (isinstance(node, ast.Constant) and node.value is None):
            return None
        if self.kind == "kernel":
            remedy = "write the result to a `MutArray` parameter"
            raise error(self.scope.span(node), "a kernel cannot return a value", remedy)
        declared = self.types.read(node) if self.is_strict else self.types.read_if_complete(node)
        # A result whose number of axes depends on the call is taken as it is.
        return None if declared and any(starred_axis(part) is not None for part in parts(declared)) else declared

    def _default(self, parameter: Parameter, node: ast.expr) -> Frozen:
        if any(chain[0] in self.generics.names for chain, _ in free_reads(node)):
            raise error(
                self.scope.span(node), "a default cannot use a generic", "write a plain number; it is converted"
            )
        value = evaluate_in_annotation(self.scope, node)
        with blame(self.scope.span(node)):
            return argument_for(parameter, value, self.generics.declared())


def _declared_parameters(arguments: ast.arguments) -> Iterator[tuple[ast.arg, _Passing, ast.expr | None]]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    for at, (argument, default) in enumerate(zip(positional, defaults, strict=True)):
        yield argument, "positional" if at < len(arguments.posonlyargs) else "either", default
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        yield argument, "keyword", default


def _can_be_baked(declared: Type) -> bool:
    if isinstance(declared, TupleType):
        return all(map(_can_be_baked, declared.items))
    return isinstance(declared, ScalarType | EnumType | TypeVariable)


def type_for(generic: Generic, value: Any) -> Type:
    """The type that the value gives to a type variable. Raises NotUsable if it gives none."""
    named = as_type(value)
    if named is None:
        remedy = (
            "several types go in a list, as in `[f32, f64]`" if isinstance(value, tuple) else "write one such as `f32`"
        )
        raise NotUsable(f"`{generic.name}` must be a type, not {describe(value)}", remedy)
    check_bound(generic, named)
    return sized(named)


def argument_for(parameter: Parameter, value: Any, generics: Iterable[Generic]) -> Frozen:
    """A constant as the parameter's default or linked value. Raises NotUsable if it does not fit."""
    if parameter.role == "type" and isinstance(parameter.type, TypeVariable):
        name = parameter.type.name
        return type_for(next(generic for generic in generics if generic.name == name), value)
    if isinstance(parameter.type, TensorType) and isinstance(value, np.ndarray):
        value = _as_tuples(value)
    if not _fits(value, parameter.type) and not (value is None and parameter.optional):
        is_array = isinstance(parameter.type, ArrayType)
        remedy = "an array is passed at each launch" if is_array else "give it a value of that type, or change the type"
        raise NotUsable(f"`{parameter.name}` is `{parameter.type}`, so it cannot be {describe(value)}", remedy)
    if parameter.role == "comptime" and isinstance(value, StructConstant):
        raise NotUsable("a struct cannot be a Comptime value", "pass it as an ordinary parameter")
    return freeze(value)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if np.ndim(value) else value


def _fits(value: Any, declared: Type | str | None) -> bool:
    if declared is None or isinstance(declared, str):
        return declared is None or isinstance(value, str)
    if isinstance(declared, EnumType):
        is_value = type(value) is int and declared.is_int and any(value == known for _, known in declared.members)
        return is_value or as_type(type(value)) == declared
    if isinstance(declared, TupleType | VectorType):
        if not isinstance(value, tuple | language.Vector) or isinstance(getattr(declared, "length", 0), str):
            return isinstance(value, tuple | language.Vector)
        items = [item for _, item in members(declared)]
        return len(value) == len(items) and all(map(_fits, value, items))
    if isinstance(declared, StructType):
        made = value.struct if isinstance(value, StructConstant) else None
        return made is not None and (made.ref if isinstance(made, StructItem) else made.item) == declared.item
    given = as_type(int if isinstance(value, int) and not isinstance(value, bool) else type(value))
    if not isinstance(given, ScalarType) or not isinstance(declared, ScalarType):
        return isinstance(given, ScalarType) and isinstance(declared, TypeVariable)
    if declared.is_integer or declared is BOOL:
        return isinstance(value, int | np.integer | np.bool_) and declared.limits[0] <= int(value) <= declared.limits[1]
    return given.kind in _ACCEPTED_KINDS[declared.kind] and not (isinstance(value, int) and value.bit_length() > 1000)
