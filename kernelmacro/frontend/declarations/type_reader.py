"""Reads the annotations of parameters, results and fields as types."""

from __future__ import annotations

import ast
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelmacro import language
from kernelmacro.frontend import composites
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.declarations.formulas import Formulas
from kernelmacro.frontend.declarations.generics import Generics
from kernelmacro.frontend.errors import blame, error
from kernelmacro.frontend.items import NotUsable, StructItem
from kernelmacro.frontend.parse.syntax import parse_expression
from kernelmacro.frontend.patterns import names_in
from kernelmacro.frontend.values import as_type, describe
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.signature import BOUND_KINDS, Parameter
from kernelmacro.model.types import EnumType, Formula, ScalarType, Type, TypeVariable, real_type

_TYPES = "use a number type, `Array[T]`, `MutArray[T]`, `tuple[...]`, an IntEnum or a struct"
_EXAMPLES = {
    "Array": "Array[f32]",
    "MutArray": "MutArray[f32]",
    "Vector": "Vector[f32, 4]",
    "Real": "Real[T]",
    "Tensor": "Tensor[f64, 3, 3]",
}


class Incomplete(NotUsable):
    """An annotation such as `Array` or `Any` that names no one type. A device function takes it as no annotation."""


class TypeReader:
    """Reads the types of one definition. Each method raises CompileError."""

    def __init__(self, scope: Environment, generics: Generics, parameters: Mapping[str, Parameter | None]) -> None:
        self.scope, self.generics, self.parameters = scope, generics, parameters
        self.formulas = Formulas(scope, generics, parameters, lambda name: generics.use(name, "extent"))

    def read(self, node: ast.expr) -> Type:
        """The type that the annotation names."""
        with blame(self.scope.span(node)):
            return self._read(self.unquoted(node))

    def read_if_complete(self, node: ast.expr) -> Type | None:
        """The same, or None for an annotation that leaves the type open."""
        with blame(self.scope.span(node)):
            try:
                return self._read(self.unquoted(node))
            except Incomplete:
                return None

    def unquoted(self, node: ast.expr) -> ast.expr:
        """The expression within an annotation that is written as a string."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return parse_expression(node.value, self.scope.syntax, self.scope.span(node), node.col_offset + 1)
        return node

    def without_none(self, node: ast.expr) -> ast.expr | None:
        """The `X` of `X | None`, `Optional[X]` or `Union[X, None]`."""
        choices: list[ast.expr] = []
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            choices = [node.left, node.right]
        elif isinstance(node, ast.Subscript):
            head, arguments = self.head(node), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            if head is typing.Annotated and arguments:
                return self.without_none(self.unquoted(arguments[0]))
            choices = (
                [*arguments, ast.Constant(None)] if head is typing.Optional else arguments * (head is typing.Union)
            )
        others = [choice for choice in choices if not (isinstance(choice, ast.Constant) and choice.value is None)]
        return self.unquoted(others[0]) if len(others) == 1 and len(choices) == 2 else None

    def head(self, node: ast.expr) -> Any:
        """The value of `X` in `X` or `X[...]`, or None if it is generic."""
        head = node.value if isinstance(node, ast.Subscript) else node
        if isinstance(head, ast.Name | ast.Attribute) and self.formulas.is_constant(head):
            return self.formulas.constant(head)
        return None

    def _read(self, node: ast.expr) -> Type:
        if isinstance(node, ast.Name) and node.id in self.generics.names:
            self.generics.use(node, "type")
            return TypeVariable(node.id)
        named = self.parameters.get(node.id) if isinstance(node, ast.Name) else None
        if named and named.role == "type" and isinstance(named.type, TypeVariable):
            return named.type
        if self.without_none(node):
            remedy = "make it a parameter of its own, or hold a stand-in such as an empty array"
            raise Incomplete("only a whole parameter can be `None`", remedy)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            raise Incomplete("a parameter or field has one type, not a union", "use a generic, as in `[T: (f32, f64)]`")
        if isinstance(node, ast.Subscript) and (subscripted := self._subscripted(node)):
            return subscripted
        if not isinstance(node, ast.Name) and not self.formulas.is_constant(node):
            raise NotUsable("this is not a type", _TYPES)
        return self._named(self.formulas.constant(node))

    def _named(self, value: Any) -> Type:
        if isinstance(value, StructItem) and value.generics:
            if all(generic.kind == "extent" for generic in value.generics):
                return value.instantiate([None] * len(value.generics))
            declared = f"{value.name}[{', '.join(generic.name for generic in value.generics)}]"
            raise Incomplete(f"`{value.name}` is generic", f"give its arguments, as in `{declared}`")
        named = as_type(value)
        if isinstance(named, EnumType) and not named.is_int:
            raise Incomplete(f"`{named}` has no value at run time", f"make it an IntEnum, or write `Comptime[{named}]`")
        if named is not None:
            return named
        name = getattr(value, "__name__", None)
        if name in _EXAMPLES and value is getattr(language, name):
            raise Incomplete(f"`{name}` needs its element type", f"write it as in `{_EXAMPLES[name]}`")
        if name in BOUND_KINDS and value is getattr(language, name):
            raise Incomplete(f"`{name}` is a bound, not a type", f"declare `[T: {name}]` after the name, and use `T`")
        if value is language.Comptime:
            raise NotUsable("only a whole parameter can be `Comptime`", "write it as in `n: Comptime[int]`")
        if value is str:
            raise Incomplete("a string has no value at run time", "a parameter can be `Comptime[str]`")
        remedy = _TYPES
        if value is np.ndarray or value is list or name == "NDArray":
            remedy = "write `Array[f32]`, or `MutArray[f32]` if the kernel writes to it"
        is_annotation = isinstance(value, type) or getattr(value, "__module__", None) in ("typing", "collections.abc")
        refusal = Incomplete if is_annotation or name == "NDArray" or value is None else NotUsable
        raise refusal(f"{describe(value)} is not a type that kernels can use", remedy)

    def _subscripted(self, node: ast.Subscript) -> Type | None:
        head = self.head(node)
        arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if head is typing.Annotated and arguments:
            return self._inner(arguments[0])
        if head is tuple or head is typing.Tuple:  # noqa: UP006
            if any(isinstance(each, ast.Constant) and each.value is ... for each in arguments):
                raise Incomplete("a tuple's length must be known", "list its items, as in `tuple[f32, f32]`")
            return composites.tuple_type([self._inner(argument) for argument in arguments])
        if (head is language.Array or head is language.MutArray) and arguments:
            element = self._inner(arguments[0])
            return composites.array_type(element, self._shape(arguments[1:]), head is language.MutArray)
        if head is language.Vector and len(arguments) == 2:
            return composites.vector_type(self._inner(arguments[0]), self._compile_time_length(arguments[1]))
        if head is language.Tensor and arguments:
            element = self._inner(arguments[0])
            return composites.tensor_type(element, [self._compile_time_length(each) for each in arguments[1:]])
        if head is language.Real and len(arguments) == 1:
            number = self._inner(arguments[0])
            if not isinstance(number, ScalarType | TypeVariable):
                raise NotUsable(f"`Real` takes a number type, not `{number}`", "write it as in `Real[T]`")
            return real_type(number) if isinstance(number, ScalarType) else TypeVariable(number.name, real=True)
        if isinstance(head, StructItem):
            composites.check_argument_count(head, len(arguments))
            readers = {"type": self._inner, "extent": self._length, "comptime_extent": self._compile_time_length}
            pairs = zip(head.generics, arguments, strict=True)
            return composites.struct_type(head, [readers[generic.kind](argument) for generic, argument in pairs])
        if (named := as_type(head)) is not None:
            raise NotUsable(f"`{named}` takes no brackets", f"an array of them is `Array[{named}]`")
        return None if head is None or isinstance(head, tuple | list | dict) else self._named(head)

    def _inner(self, node: ast.expr) -> Type:
        """Reads a nested type. If it is incomplete, so is the type that holds it."""
        if isinstance(node, ast.Slice):
            raise error(self.scope.span(node), "a type is needed here", "it comes first, as in `Array[f32, :, :]`")
        return self.read_if_complete(node) or self._read(self.unquoted(node))

    def _shape(self, nodes: list[ast.expr]) -> tuple[int | Formula | None, ...]:
        match nodes:
            case []:
                return (None,)
            case [ast.Tuple([])]:
                return ()
        if len(starred := [node for node in nodes if isinstance(node, ast.Starred)]) > 1:
            remedy = "keep one, since a shape would not say where the first ends"
            raise error(self.scope.span(starred[1]), "an array can have only one starred generic", remedy)
        return tuple(self.generics.spread(n.value) if isinstance(n, ast.Starred) else self._length(n) for n in nodes)

    def _length(self, node: ast.expr) -> int | Formula | None:
        if isinstance(node, ast.Slice):
            if node.lower or node.upper or node.step:
                raise error(self.scope.span(node), "a length cannot be a slice", "write `:` alone for any length")
            return None
        if isinstance(node, ast.Constant) and node.value is ...:
            remedy = "for any number of axes, declare `def f[*B](...)` and write `Array[f32, *B]`"
            raise error(self.scope.span(node), "a length cannot be `...`", remedy)
        if isinstance(node, ast.Starred):
            raise error(self.scope.span(node), "only an array's shape can have a star", "give one length")
        if (
            isinstance(node, ast.Name)
            and self.formulas.is_constant(node)
            and not self.scope.module_names.may_bind(node.id)
        ):
            remedy = did_you_mean(node.id, [*self.generics.names, *self.scope.module_names.bindings])
            remedy = remedy or f"declare it as an extent, as in `def f[{node.id}](...)`"
            raise error(self.scope.span(node), f"`{node.id}` is not defined", remedy)
        return self.formulas.integer(node)

    def _compile_time_length(self, node: ast.expr) -> int | Formula | None:
        length = self._length(node)
        for name in sorted(names_in(length)) if isinstance(length, str) else ():
            self.generics.require_at_compile_time(name)
            if name in self.generics.axes or ((parameter := self.parameters.get(name)) and parameter.role == "value"):
                message = f"this length is needed at compile time, and `{name}` is known only at the launch"
                raise error(self.scope.span(node), message, "use a constant, or a `Comptime[int]` parameter")
        return length
