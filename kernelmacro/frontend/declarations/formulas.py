"""Turns the lengths in signatures, and the launch shapes in options, into formulas that the host evaluates."""

from __future__ import annotations

import ast
import enum
import itertools
import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from kernelmacro import language
from kernelmacro.frontend.comptime.constants import evaluate_in_annotation
from kernelmacro.frontend.comptime.environment import Environment
from kernelmacro.frontend.declarations.generics import Generics
from kernelmacro.frontend.errors import error
from kernelmacro.frontend.limits import MAX_FORMULA_DEPTH
from kernelmacro.frontend.parse.names import free_reads
from kernelmacro.frontend.values import describe
from kernelmacro.model.signature import Parameter
from kernelmacro.model.types import ArrayType, EnumType, Formula, ScalarType, TupleType, TypeVariable, starred_axis

_FUNCTIONS = ((min, "min"), (max, "max"), (language.ceil_div, "ceil_div"), (len, "len"))
_ALLOWED = "use extents, scalar and Comptime parameters, constants, operators, `len`, `min`, `max` and `km.ceil_div`"
_WHOLE = "lengths and launch shapes are whole numbers"
_LARGEST = (1 << 63) - 1


class Formulas:
    """Reads the formulas of one item. `use_extent` is told of each generic that one reads, and may refuse it."""

    def __init__(
        self,
        scope: Environment,
        generics: Generics,
        parameters: Mapping[str, Parameter | None],
        use_extent: Callable[[ast.Name], None],
    ) -> None:
        self.scope, self.generics, self.parameters, self.use_extent = scope, generics.names, parameters, use_extent
        self._axes = generics.axes

    def is_constant(self, node: ast.AST) -> bool:
        """Whether the expression reads no generic and no parameter."""
        return not any(chain[0] in self.generics or chain[0] in self.parameters for chain, _ in free_reads(node))

    def constant(self, node: ast.expr) -> Any:
        """The value of such an expression."""
        return evaluate_in_annotation(self.scope, node, itertools.chain(self.generics, self.parameters))

    def integer(self, node: ast.expr, least: int = 0) -> int | Formula:
        """A length or a count: the number itself if it is a constant."""
        if self.is_constant(node):
            return self.whole_number(node, self.constant(node), least)
        return ast.unparse(self._rewrite(node, 0, integral=True))

    def condition(self, node: ast.expr) -> Formula:
        """A formula that is used as a condition."""
        return ast.unparse(self._rewrite(node, 0, integral=False))

    def shape(self, node: ast.expr, least: int, ranges: bool = False) -> Formula | tuple[Formula, ...]:
        """One formula, or a tuple of them. With `ranges`, an axis may be a `range`."""
        if isinstance(node, ast.Tuple | ast.List):
            return tuple(axis for item in node.elts for axis in self._item(item, least, ranges))
        if self.is_constant(node) and isinstance(value := self.constant(node), tuple):
            return tuple(self._constant_axis(node, axis, least, ranges) for axis in value)
        if isinstance(node, ast.Name) and isinstance(declared := self._type_of(node), TupleType):
            return tuple(f"{node.id}[{axis}]" for axis in range(len(declared.items)))
        if (axes := self._tuple_of_axes(node)) is not None:
            return tuple(map(ast.unparse, axes))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and self._is_tuple(node):
            return self.shape(ast.Tuple([ast.Starred(node.left), ast.Starred(node.right)]), least, ranges)
        return self._axis(node, least, ranges)

    def _is_tuple(self, node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):
            return any(isinstance(side, ast.Tuple) or self._tuple_of_axes(side) for side in (node.left, node.right))
        return False

    def _item(self, node: ast.expr, least: int, ranges: bool) -> tuple[Formula, ...]:
        if not isinstance(node, ast.Starred):
            return (self._axis(node, least, ranges),)
        if not isinstance(axes := self.shape(node.value, least, ranges), tuple):
            self._refuse(node.value, "this is one axis, and a tuple of them is needed", "write it as in `(*B, N)`")
        return axes

    def _axis(self, node: ast.expr, least: int, ranges: bool) -> Formula:
        if self.is_constant(node):
            return self._constant_axis(node, self.constant(node), least, ranges)
        match node:
            case ast.Call(called, arguments, []) if (
                ranges and self.is_constant(called) and self.constant(called) is range
            ):
                if not 1 <= len(arguments) <= 3:
                    self._refuse(node, "`range` takes one to three arguments", "write `range(start, stop, step)`")
                bounds = [ast.unparse(self._rewrite(argument, 1, integral=True)) for argument in arguments]
                if bounds[2:] == ["0"]:
                    self._refuse(arguments[2], "the step of a range cannot be zero", "use a step such as 1")
                return bounds[0] if len(bounds) == 1 else f"range({', '.join(bounds)})"
        return str(self.integer(node, least))

    def _constant_axis(self, node: ast.expr, value: Any, least: int, ranges: bool) -> Formula:
        if not (ranges and isinstance(value, range)):
            return str(self.whole_number(node, value, least))
        bounds = (self.whole_number(node, bound, -_LARGEST) for bound in (value.start, value.stop, value.step))
        return f"range({', '.join(map(str, bounds))})"

    def _tuple_of_axes(self, node: ast.expr) -> list[ast.expr] | None:
        """The items of `B`, `x.shape` or a slice of these. One that stands for any number of axes is starred."""
        match node:
            case ast.Name(name) if name in self._axes:
                return [ast.Starred(ast.Name(name))]
            case ast.Attribute(array, "shape") if declared := self._array(array):
                return [self._declared_length(node, array, declared, axis) for axis in range(len(declared.shape))]
            case ast.Subscript(whole, ast.Slice() as part) if (axes := self._tuple_of_axes(whole)) is not None:
                bounds: list[Any] = [end and self._position(end) for end in (part.lower, part.upper, part.step)]
                if bounds[2] == 0:
                    self._refuse(node, "the step of a slice cannot be zero", "use a step such as 1")
                if not any(isinstance(axis, ast.Starred) for axis in axes):
                    return axes[slice(*bounds)]
                written = ast.Slice(*(None if bound is None else ast.Constant(bound) for bound in bounds))
                return [ast.Starred(ast.Subscript(ast.Tuple(axes), written))]
        return None

    def _position(self, node: ast.expr) -> int:
        if not self.is_constant(node):
            self._refuse(node, "the number of an axis must be a constant here", "write it as in `B[0]`")
        return self.whole_number(node, self.constant(node), -_LARGEST)

    def whole_number(self, node: ast.expr, value: Any, least: int) -> int:
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            self._refuse(node, f"this must be an integer, not {describe(value)}", _WHOLE)
        if not least <= value <= _LARGEST:
            wanted, change = (f"at least {least}", "larger") if value < least else ("below 2**63", "smaller")
            self._refuse(node, f"this must be {wanted}, not {describe(value)}", f"use a {change} number")
        return int(value)

    def _rewrite(self, node: ast.expr, depth: int, integral: bool) -> ast.expr:
        """A copy with constants folded, and functions under the names that the host knows."""
        if self.is_constant(node):
            return self._literal(node, self.constant(node), integral)
        if depth > MAX_FORMULA_DEPTH:
            self._refuse(
                node,
                f"this formula is past the limit of {MAX_FORMULA_DEPTH} nested operations",
                "compute it on the host, and pass it in",
            )

        def inner(part: ast.expr, integral: bool = integral) -> ast.expr:
            return self._rewrite(part, depth + 1, integral)

        match node:
            case ast.Name():
                self._check_name(node, integral)
                return ast.Name(node.id)
            case ast.BinOp(op=ast.Div()) if integral:
                self._refuse(node, "`/` gives a float, and an integer is needed", "use `//` or `km.ceil_div`")
            case ast.BinOp(left, op, right) if not isinstance(op, ast.MatMult):
                return ast.BinOp(inner(left), op, inner(right))
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, inner(operand))
            case ast.BoolOp(op, values):
                return ast.BoolOp(op, [inner(value) for value in values])
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]) if (
                parameter := self.parameters.get(name)
            ) and parameter.optional:
                return ast.Compare(ast.Name(name), [test], [ast.Constant(None)])
            case ast.Compare(left, ops, others):
                return ast.Compare(inner(left, False), ops, [inner(other, False) for other in others])
            case ast.IfExp(test, body, orelse):
                return ast.IfExp(inner(test, False), inner(body), inner(orelse))
            case ast.Call(function, [whole], []) if (axes := self._tuple_of_axes(whole)) is not None:
                called = self.constant(function) if self.is_constant(function) else None
                if called is len or called is math.prod or called is np.prod:
                    return _count(axes) if called is len else _product(axes)
            case ast.Call(function, arguments, []) if self.is_constant(function):
                name = self._function_name(node)
                if name == "len":
                    return self._length(node, arguments[0], 0)
                return ast.Call(ast.Name(name), [inner(argument) for argument in arguments], [])
            case ast.Subscript(ast.Attribute(array, "shape"), ast.Constant(int(axis))):
                return self._length(node, array, axis)
            case ast.Subscript(ast.Attribute(array, "shape"), ast.UnaryOp(ast.USub(), ast.Constant(int(back)))):
                return self._length(node, array, -back)
            case ast.Attribute(array, "size") if self._array(array):
                return _product(self._tuple_of_axes(ast.copy_location(ast.Attribute(array, "shape"), node)) or [])
            case ast.Attribute(array, "ndim") if declared := self._array(array):
                return _count([_parsed(length or 0) for length in declared.shape])
            case ast.Subscript(ast.Name(name), index) if name in self._axes and not isinstance(index, ast.Slice):
                return ast.Subscript(ast.Name(name), ast.Constant(self._position(index)))
            case ast.Subscript(ast.Name(name) as whole, ast.Constant(int(position))) if self._has_item(whole, position):
                return ast.Subscript(ast.Name(name), ast.Constant(position))
        self._refuse(node, "the host cannot work this out before a launch", _ALLOWED)

    def _literal(self, node: ast.expr, value: Any, integral: bool) -> ast.expr:
        if isinstance(value, tuple) and not integral:
            return ast.Tuple([self._literal(node, item, integral) for item in value])
        if isinstance(value, np.generic) or (isinstance(value, enum.Enum) and isinstance(value, int)):
            value = value.item() if isinstance(value, np.generic) else int(value)
        if isinstance(value, int) and value.bit_length() > 64:
            self._refuse(node, "this constant does not fit 64 bits", "use a smaller one")
        if not isinstance(value, int if integral else int | float | str | None) or value != value:
            wanted, remedy = ("an integer", _WHOLE) if integral else ("a number", _ALLOWED)
            self._refuse(node, f"this must be {wanted}, not {describe(value)}", remedy)
        if isinstance(value, int | float) and math.copysign(1, value) < 0:
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
        return ast.Constant(value)

    def _check_name(self, node: ast.Name, integral: bool) -> None:
        if node.id in self.generics:
            return self.use_extent(node)
        parameter = self.parameters[node.id]
        if parameter is None:
            self._refuse(
                node, f"`{node.id}` cannot be used as a length here", "declare an extent, as in `def f[N](...)`"
            )
        declared = parameter.type
        if isinstance(declared, ArrayType):
            self._refuse(node, f"`{node.id}` is an array, and a number is needed", f"write `len({node.id})`")
        is_number = isinstance(declared, ScalarType | TypeVariable) or (
            isinstance(declared, EnumType) and declared.is_int
        )
        if parameter.role == "type" or not (is_number or declared is None or (declared == "str" and not integral)):
            self._refuse(node, f"`{node.id}` is not a number", _ALLOWED)
        if integral and isinstance(declared, ScalarType) and declared.kind in "fc":
            self._refuse(node, f"`{node.id}` is `{declared}`, and an integer is needed", "declare it as an `int`")

    def _function_name(self, call: ast.Call) -> str:
        function = self.constant(call.func)
        name = next((name for known, name in _FUNCTIONS if known is function), None)
        if name is None:
            remedy = "write `km.ceil_div(a, b)`" if function is math.ceil or function is np.ceil else _ALLOWED
            self._refuse(call.func, f"{describe(function)} can be called here only on constants", remedy)
        if name in self.parameters or name in self.generics:
            self._refuse(call.func, f"`{name}` is also the name of a parameter", "rename the parameter")
        count = len(call.args)
        if not {"len": count == 1, "ceil_div": count == 2}.get(name, count >= 2):
            wanted = {"len": "one argument", "ceil_div": "two arguments"}.get(name, "two or more arguments")
            self._refuse(call, f"`{name}` takes {wanted} here", "write each one out")
        return name

    def _length(self, whole: ast.expr, node: ast.expr, axis: int) -> ast.expr:
        array = self._array(node)
        if isinstance(node, ast.Name) and self._is_misread(node.id):
            return ast.Constant(1)
        if array is None or not isinstance(node, ast.Name):
            self._refuse(node, "only an array parameter has a length here", _ALLOWED)
        star = starred_axis(array)
        if star is not None and not star - len(array.shape) < axis < star:  # which axis it is depends on the call
            axes = [self._declared_length(whole, node, array, each) for each in range(len(array.shape))]
            return ast.Subscript(ast.Tuple(axes), ast.Constant(axis))
        if not -len(array.shape) <= axis < len(array.shape):
            self._refuse(whole, f"`{node.id}` has no axis {axis}", f"it is `{array}`")
        return self._declared_length(whole, node, array, axis % len(array.shape))

    def _declared_length(self, whole: ast.expr, node: ast.expr, array: ArrayType, axis: int) -> ast.expr:
        name, known = ast.unparse(node), array.shape[axis]
        if known is None and axis > 0:
            self._refuse(whole, f"axis {axis} of `{name}` has no name", "give it an extent, as in `Array[f32, H, W]`")
        return _parsed(f"len({name})" if known is None else known)

    def _is_misread(self, name: str) -> bool:
        """Whether the parameter has no type, which in a kernel has been reported already."""
        parameter = self.parameters.get(name)
        return parameter is not None and parameter.type is None and parameter.role == "value"

    def _type_of(self, node: ast.expr) -> Any:
        parameter = self.parameters.get(node.id) if isinstance(node, ast.Name) else None
        return parameter.type if parameter else None

    def _array(self, node: ast.expr) -> ArrayType | None:
        return declared if isinstance(declared := self._type_of(node), ArrayType) else None

    def _has_item(self, node: ast.Name, position: int) -> bool:
        declared = self._type_of(node)
        if isinstance(declared, TupleType):
            return position < len(declared.items) and isinstance(declared.items[position], ScalarType)
        return declared is None and self.parameters.get(node.id) is not None

    def _refuse(self, node: ast.AST, message: str, remedy: str) -> NoReturn:
        raise error(self.scope.span(node), message, remedy)


def _parsed(length: int | Formula) -> ast.expr:
    items = ast.parse(f"({length},)", mode="eval").body
    assert isinstance(items, ast.Tuple)
    return items.elts[0]


def _count(axes: list[ast.expr]) -> ast.expr:
    if any(isinstance(axis, ast.Starred) for axis in axes):
        return ast.Call(ast.Name("len"), [ast.Tuple(axes)], [])
    return ast.Constant(len(axes))


def _product(axes: list[ast.expr]) -> ast.expr:
    """Only `model.cases` sees the call of `prod`."""
    if any(isinstance(axis, ast.Starred) for axis in axes):
        return ast.Call(ast.Name("prod"), [ast.Tuple(axes)], [])
    return reduce(lambda product, length: ast.BinOp(product, ast.Mult(), length), axes or [ast.Constant(1)])
