"""The cases of a signature that has optional parameters or a `*B`.

A case is chosen by bindings: an optional parameter that is left out is bound to None, and `B` to its number of axes.
Each case has an ordinary signature, so the guards and the compiler need to know nothing else of these two features.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

from kernelmacro.model.signature import FORMULA_OPTIONS, Bindings, Generic, Options, Parameter, Signature
from kernelmacro.model.types import (
    C128,
    F64,
    I64,
    ArrayType,
    Formula,
    StructType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
    members,
    starred_axis,
)

_Length = TypeVar("_Length")


class Case:
    """Rewrites what a function declares for one case. `signature` is the result for its own.

    There, a parameter that was left out is a `Comptime` one, and `*B` has become the extents `B_0`, `B_1` and so on.
    """

    def __init__(self, declared: Signature, bindings: Bindings) -> None:
        self.absent = [name for name in declared.optional if bindings.get(name, ...) is None]
        self.axes: dict[str, tuple[str, ...]] = {}  # the extents that each `*B` stands for
        self._given = set(declared.optional).difference(self.absent)
        taken = {each.name for part in declared for each in part}
        generics: list[Generic] = []
        for generic in declared.generics:
            if generic.kind != "axes":
                generics.append(generic)
                continue
            stem = f"{generic.name}_"
            while any(name.startswith(stem) for name in taken):
                stem += "_"
            self.axes[generic.name] = names = tuple(f"{stem}{axis}" for axis in range(bindings.get(generic.name, 0)))
            taken.update(names)
            generics += (Generic(name, "extent") for name in names)
        parameters = tuple(map(self._parameter, declared.parameters)) if declared.has_cases else declared.parameters
        self.signature = Signature(tuple(generics), parameters)

    def _parameter(self, parameter: Parameter) -> Parameter:
        if parameter.name in self.absent:
            return parameter._replace(type=None, role="comptime", optional=False)
        if parameter.role != "value" or not isinstance(parameter.type, Type):
            return parameter
        return parameter._replace(type=self.type(parameter.type), optional=False)

    def type(self, declared: Type) -> Type:
        if isinstance(declared, ArrayType):
            lengths = (int(n) if isinstance(n, str) and n.isdigit() else n for n in self.shape(declared.shape))
            return ArrayType(declared.element, tuple(lengths), declared.writable)
        if isinstance(declared, TupleType):
            return TupleType(tuple(map(self.type, declared.items)))
        if isinstance(declared, StructType):
            fields = tuple((name, self.type(field)) for name, field in declared.fields)
            return StructType(declared.item, declared.arguments, fields)
        return declared

    def options(self, declared: Options) -> Options:
        changes: dict[str, Any] = {}
        for name in FORMULA_OPTIONS:
            if (written := getattr(declared, name)) is not None:
                changes[name] = self.formula(written) if isinstance(written, str) else self.shape(written)
        if declared.tile is not None:  # the size for a `*B` is that of each of its axes
            over = (declared.over,) if isinstance(declared.over, str) else declared.over or ()
            pairs = zip(over, declared.tile, strict=True)
            changes["tile"] = tuple(self.formula(size) for item, size in pairs for _ in self.shape([item]))
        return declared._replace(**changes)

    def shape(self, declared: Iterable[Any]) -> tuple[Any, ...]:
        """The lengths, with the starred ones spread out."""
        lengths: list[Any] = []
        for length in declared:
            lengths += map(ast.unparse, self._folded(length).elts) if isinstance(length, str) else [length]
        return tuple(lengths)

    def formula(self, declared: Formula) -> Formula:
        return ast.unparse(self._folded(declared).elts[0])

    def _folded(self, formula: Formula) -> ast.Tuple:
        folded: ast.Tuple = _Folder(self.axes, self.absent, self._given).visit(
            ast.parse(f"({formula},)", mode="eval").body
        )
        return folded

    def regrouped(self, extents: Mapping[str, _Length]) -> dict[str, _Length | tuple[_Length, ...]]:
        """The extents under the names that the body reads."""
        spread = {name for names in self.axes.values() for name in names}
        found: dict[str, Any] = {name: value for name, value in extents.items() if name not in spread}
        return found | {name: tuple(extents[axis] for axis in names) for name, names in self.axes.items()}


class _Folder(ast.NodeTransformer):
    """Works out the parts of a formula that the case decides, so that no tuple of axes is left in it."""

    def __init__(self, axes: Mapping[str, Sequence[str]], absent: Sequence[str], given: set[str]) -> None:
        self._axes, self._absent, self._given = axes, absent, given

    def generic_visit(self, node: ast.AST) -> ast.AST:
        match super().generic_visit(node):
            case ast.Name(name) if name in self._axes:
                return ast.Tuple([ast.Name(axis) for axis in self._axes[name]])
            case ast.Tuple(items):
                return ast.Tuple([part for item in items for part in _spread(item)])
            case ast.Subscript(ast.Tuple(items), ast.Slice() as part):
                bounds: list[Any] = [end and ast.literal_eval(end) for end in (part.lower, part.upper, part.step)]
                return ast.Tuple(items[slice(*bounds)])
            case ast.Subscript(ast.Tuple(items), index) if -len(items) <= ast.literal_eval(index) < len(items):
                return items[int(ast.literal_eval(index))]
            case ast.Call(ast.Name("len"), [ast.Tuple(items)]):
                return ast.Constant(len(items))
            case ast.Call(ast.Name("prod"), [ast.Tuple(items)]):
                return reduce(lambda left, right: ast.BinOp(left, ast.Mult(), right), items or [ast.Constant(1)])
            case ast.Call(ast.Name("len"), [ast.Name(name)]) if name in self._absent:
                return ast.Constant(0)
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                if name in self._absent or name in self._given:
                    return ast.Constant((name in self._absent) == isinstance(test, ast.Is))
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node


def _spread(item: ast.expr) -> list[ast.expr]:
    return item.value.elts if isinstance(item, ast.Starred) and isinstance(item.value, ast.Tuple) else [item]


def with_lengths(declared: ArrayType, shape: Sequence[_Length]) -> Iterator[tuple[Any, _Length | tuple[_Length, ...]]]:
    """Pairs each declared length with the given one, and `B` with the tuple of those that `*B` takes."""
    if (at := starred_axis(declared)) is None:
        return zip(declared.shape, shape, strict=False)
    end = max(at, len(shape) - (len(declared.shape) - at - 1))
    written = (*declared.shape[:at], str(declared.shape[at])[1:], *declared.shape[at + 1 :])
    return zip(written, (*shape[:at], tuple(shape[at:end]), *shape[end:]), strict=False)


def names_used(declared: Type) -> set[str]:
    """The generics, and any other names, that the type mentions."""
    if isinstance(declared, TypeVariable):
        return {declared.name}
    written: Sequence[Any] = [member for _, member in members(declared)]
    if isinstance(declared, ArrayType):
        written = declared.element, *declared.shape
    elif isinstance(declared, VectorType):
        written = declared.element, declared.length
    elif isinstance(declared, StructType):
        written = *declared.arguments, *written
    trees = (ast.parse(f"({part},)", mode="eval") for part in written if isinstance(part, str))
    names = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return names.union(*(names_used(part) for part in written if isinstance(part, Type)))


def undecided(declared: Signature, absent: Sequence[str]) -> Bindings:
    """Values for the generics that only these parameters mention: no length, no axes, and NumPy's default type."""
    left_out: set[str] = set()
    given: set[str] = set()
    for parameter in declared.parameters if absent else ():
        if isinstance(parameter.type, Type):
            (left_out if parameter.name in absent else given).update(names_used(parameter.type))
    return {
        generic.name: next(filter(generic.accepts, (*generic.choices, F64, I64, C128))) if generic.kind == "type" else 0
        for generic in declared.generics
        if generic.name in left_out - given
    }
