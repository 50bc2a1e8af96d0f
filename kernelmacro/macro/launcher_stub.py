"""A kernel's launcher stub: the conditions of its `Description` as straight-line code, then a call of a plan.

The stub's key holds the class of each scalar and the kind of each array. A plan exists only under keys that the full
guards have passed, so the look-up checks dtypes, layout and writability, and picks the instance too.
"""

from __future__ import annotations

import ast
from typing import Any

from kernelmacro.frontend.items import KernelItem
from kernelmacro.macro.literal import ABI, literal
from kernelmacro.model.signature import Parameter
from kernelmacro.model.types import (
    FORMULA_FUNCTIONS,
    ArrayType,
    ScalarType,
    StructType,
    TupleType,
    VectorType,
    members,
    starred_axis,
)
from kernelmacro.runtime.guards.description import Description, Length, Path

_WIDTH = 120
_MOST_OVERLAP_GUARDS = 400  # their number grows with the square of the arrays'


class _NoQuickPath(Exception):
    """The signature has a guard that only a full launch can make."""


def stub_name(item: KernelItem) -> str:
    return f"_km_launch_{item.name}"


def launcher_stub(item: KernelItem) -> str:
    """The text of a function with the kernel's own parameters, after the kernel itself."""
    stub = _Stub(Description(item.name, item.signature, item.options))
    return stub.text(stub_name(item), _parameters(item, stub.kernel))


def plain_stub(description: Description) -> str:
    """The same for a kernel that has no text of its own. The function is named `launch`."""
    stub = _Stub(description)
    return stub.text("launch", [stub.kernel, "/", *(each.name for each in description.signature.parameters)])


def _tuple(parts: list[str]) -> str:
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _spread(opening: str, parts: list[str], closing: str, separator: str) -> list[str]:
    """One line if it fits, else a line for each part."""
    line = opening + f"{separator} ".join(parts) + closing
    if len(line) + 8 <= _WIDTH:
        return [line]
    return [opening, *(f"    {part}{separator}" for part in parts[:-1]), f"    {parts[-1]}", closing]


def _parameters(item: KernelItem, kernel: str) -> list[str]:
    written = item.node.args
    positional = [*written.posonlyargs, *written.args]
    defaults = [*[None] * (len(positional) - len(written.defaults)), *written.defaults, *written.kw_defaults]
    spelled: dict[str, list[str]] = {"positional": [], "either": [], "keyword": []}
    for parameter, node, default in zip(
        item.signature.parameters, positional + written.kwonlyargs, defaults, strict=True
    ):
        annotation = f": {ast.unparse(node.annotation)!r}" if node.annotation else ""
        value = f" = {_default(parameter, default)}" if default else ""
        spelled[parameter.passing].append(parameter.name + annotation + value)
    keywords = ["*", *spelled["keyword"]] if spelled["keyword"] else []
    return [kernel, *spelled["positional"], "/", *spelled["either"], *keywords]


def _default(parameter: Parameter, written: ast.expr) -> str:
    """The value that was read, or the user's own expression for an object that only the module has."""

    def is_plain(value: Any) -> bool:
        if type(value) is tuple:
            return all(map(is_plain, value))
        return value is None or isinstance(value, int | float | complex | str) or hasattr(value, "tobytes")

    if parameter.default and isinstance(parameter.default[0], ScalarType):
        return f"{literal(parameter.default[0])}.python_type"
    return (
        literal(parameter.default[0]) if parameter.default and is_plain(parameter.default[0]) else ast.unparse(written)
    )


class _Stub:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._taken = {*description.extents, *(parameter.name for parameter in description.signature.parameters)}
        self.kernel = self._fresh("self")
        self._reads: list[str] = []
        self._key: list[str] = []
        self._values: list[str] = []  # in the order of layout.slots
        self._arrays: list[str] = []
        self._optional = description.signature.optional
        # The first length of a required argument that is written as an extent's name is read straight into that.
        required = [length for length in description.lengths if length.path[0] not in self._optional]
        firsts = {str(length.wanted).lstrip("*"): length for length in reversed(required)}
        self._direct = {length: name for name, length in firsts.items() if name in description.extents}
        # The local variables that hold each argument, each array's shape, and each array's first and end address.
        self._locals: dict[Path, str] = {(name,): name for name in description.parameters}
        self._shapes: dict[Path, list[str]] = {}
        self._spans: dict[Path, tuple[str, str]] = {}

    def _fresh(self, name: str) -> str:
        while name in self._taken or name.startswith(ABI):
            name = f"{name}_" if name in self._taken else f"v{name}"
        self._taken.add(name)
        return name

    def text(self, name: str, parameters: list[str]) -> str:
        given = _tuple([parameter.name for parameter in self._description.signature.parameters])
        try:
            body = self._quick_path(given)
        except _NoQuickPath:
            body = [f"{self.kernel}._launch(None, {self.kernel}._place(), {given})"]
        return "\n".join([*_spread(f"def {name}(", parameters, "):", ","), *(f"    {line}" for line in body), ""])

    def _quick_path(self, given: str) -> list[str]:
        description = self._description
        for name, *_ in description.signature.parameters:
            if name in self._optional:
                self._take_apart_if_given(name)
            elif name in description.parameters:
                self._take_apart((name,))
            else:
                self._key.append(f"{name} if {name}.__class__ is {ABI}.int else {ABI}.key({name})")
        self._reads += (
            f"{name} = {self._solved(name)}" for name in description.extents if name not in self._direct.values()
        )
        for name, kind in description.extents.items():
            if kind == "axes":
                self._key.append(f"{name}.__len__()")
            (self._key if kind == "comptime_extent" else self._values).append("*" * (kind == "axes") + name)
        guards = self._guards()

        kernel, (destination, key, plan) = self.kernel, map(self._fresh, ("destination", "key", "plan"))
        look_up = [
            *_spread(f"{key} = (", [f"{destination}.key", *self._key], ")" if self._key else ",)", ","),
            f"{plan} = {kernel}._plans.get({key})",
        ]
        if guards:
            condition = _spread("if (", guards, "):", " and")
            look_up = [
                *([f"if {' and '.join(guards)}:"] if len(condition) == 1 else condition),
                "    # Only dtypes, layouts and scalar types that have passed the full guards have a plan.",
                *(f"    {line}" for line in look_up),
            ]
        arrays = _tuple(self._arrays)
        return [
            f"{destination}, {key}, {plan} = {kernel}._place(), None, None",
            "try:",
            *(f"    {line}" for line in (*self._reads, *look_up)),
            f"except {ABI}.Unusual:",
            f"    {key} = None",
            f"if {plan} is None or not {plan}({kernel}, {destination}, {_tuple(self._values)}, {arrays}):",
            f"    {kernel}._launch({key}, {destination}, {given})  # every guard, and the reason if one fails",
        ]

    def _take_apart_if_given(self, name: str) -> None:
        """Gathers what it adds to the key, the values and the arrays in three tuples, which None leaves empty."""
        lists = self._reads, self._key, self._values, self._arrays
        reads, *added = own = [list[str]() for _ in lists]
        self._reads, self._key, self._values, self._arrays = own
        self._take_apart((name,))
        self._reads, self._key, self._values, self._arrays = lists
        key, values, arrays = (self._fresh(f"{name}_{part}") for part in ("key", "values", "arrays"))
        reads.append(f"{key}, {values}, {arrays} = {', '.join(map(_tuple, added))}")
        self._reads += [f"if {name} is None:", f"    {key} = {values} = {arrays} = ()", "else:"]
        self._reads += (f"    {line}" for line in reads)
        self._key.append(key)
        self._values.append(f"*{values}")
        self._arrays.append(f"*{arrays}")

    def _take_apart(self, path: Path) -> None:
        local, declared = self._locals[path], self._description.parts[path]
        if isinstance(declared, ArrayType):
            return self._read_array(path, declared)
        self._key.append(f"{local}.__class__")
        if not isinstance(declared, StructType | TupleType | VectorType):
            return self._values.append(local)
        if isinstance(declared, VectorType) and not isinstance(declared.length, int):
            raise _NoQuickPath
        parts = {(*path, key): self._fresh(f"{local}_{key}") for key, _ in members(declared)}
        self._locals |= parts
        if isinstance(declared, StructType):
            self._reads += (f"{part} = {local}.{inner[-1]}" for inner, part in parts.items())
        else:
            self._reads.append(f"{_tuple(list(parts.values()))} = {local}")
        for inner in parts:
            self._take_apart(inner)

    def _read_array(self, path: Path, declared: ArrayType) -> None:
        if isinstance(declared.element, VectorType):
            raise _NoQuickPath
        local = self._locals[path]
        kind, start, end = (self._fresh(f"{local}_{part}") for part in ("kind", "start", "end"))
        extents = {source.axis: name for source, name in self._direct.items() if source.path == path}
        shape = [extents.get(axis) or self._fresh(f"{local}_{axis}") for axis in range(len(declared.shape))]
        self._shapes[path], self._spans[path] = shape, (start, end)
        self._key.append(kind)
        self._arrays.append(local)
        self._values += [start, *(given for given, wanted in zip(shape, declared.shape, strict=True) if wanted is None)]
        view = f"{local}._view if {local}.__class__ is {ABI}.DeviceArray else {ABI}.viewers[{local}.__class__]({local})"
        lengths = ["*" * (axis == starred_axis(declared)) + length for axis, length in enumerate(shape)]
        targets = f"{kind}, {start}, {end}, {_tuple(lengths)}"
        spread = _spread(f"{targets} = (", [view], ")", "")
        self._reads += spread if len(spread) > 1 else [f"{targets} = {view}"]

    def _given(self, length: Length) -> str:
        return self._shapes[length.path][length.axis or 0]

    def _solved(self, extent: str) -> str:
        """An extent in terms of a length such as `N + 1` or `2 * N`, or of the first optional argument that is given.

        The guards on the lengths confirm the result.
        """
        choices = []
        for length in sorted(self._description.lengths, key=lambda length: length.path[0] in self._optional):
            given, wanted = self._given(length), str(length.wanted)
            if solved := given if wanted.lstrip("*") == extent else _inverse(wanted, extent, given):
                if length.path[0] not in self._optional:
                    return solved
                choices.append(f"{solved} if {length.path[0]} is not None else ")
        if not choices:
            raise _NoQuickPath
        return "".join(choices) + ("[]" if self._description.extents[extent] == "axes" else "0")

    def _guards(self) -> list[str]:
        """Where two arrays' address ranges meet, the full guards decide whether they really share an element."""
        description = self._description
        if len(description.disjoint) > _MOST_OVERLAP_GUARDS:
            raise _NoQuickPath
        guards = [
            self._if_given(f"{self._given(length)} == {self._formula(length.wanted)}", length.path)
            for length in description.lengths
            if length not in self._direct
        ]
        for path, other in description.disjoint:
            (start, end), (other_start, other_end) = self._spans[other], self._spans[path]
            guards.append(self._if_given(f"{end} <= {other_start} or {other_end} <= {start}", path, other))
        return [f"({guard})" if " or " in guard else guard for guard in guards]

    def _if_given(self, condition: str, *paths: Path) -> str:
        names = dict.fromkeys(path[0] for path in paths if path[0] in self._optional)
        return "".join(f"{name} is None or " for name in names) + condition

    def _formula(self, formula: int | str) -> str:
        extents = set(self._description.extents)
        formula = formula.lstrip("*") if isinstance(formula, str) else formula
        if isinstance(formula, int) or formula in extents:
            return str(formula)
        first_lengths = {self._locals[path]: shape[0] for path, shape in self._shapes.items() if shape}
        return f"({ast.unparse(_InStub(extents, first_lengths).visit(ast.parse(formula, mode='eval')))})"


def _inverse(formula: str, extent: str, length: str) -> str | None:
    """The extent in terms of the length, if the formula is one operation on it and a whole number."""
    match ast.parse(formula.lstrip("*"), mode="eval").body:
        case ast.BinOp(ast.Name(name), op, ast.Constant(int(number))) if name == extent and number:
            undo = {ast.Add: "-", ast.Sub: "+", ast.Mult: "//"}.get(type(op))
        case ast.BinOp(ast.Constant(int(number)), op, ast.Name(name)) if name == extent and number:
            undo = {ast.Add: "-", ast.Mult: "//"}.get(type(op))
        case _:
            return None
    return undo and f"{length} {undo} {number}"


class _InStub(ast.NodeTransformer):
    """Makes a formula safe from the module's own names, and from NumPy's wrapping integers."""

    def __init__(self, extents: set[str], first_lengths: dict[str, str]) -> None:
        self._extents = extents
        self._first_lengths = first_lengths

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("len"), [ast.Name(name)]) if name in self._first_lengths:
                return ast.Name(self._first_lengths[name])
            case ast.Call(ast.Name(function)) if function in FORMULA_FUNCTIONS and function != "len":
                return ast.Call(ast.Name(f"{ABI}.{function}"), [self.visit(argument) for argument in node.args], [])
        raise _NoQuickPath

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return node if node.id in self._extents else ast.Call(ast.Name(f"{ABI}.index"), [node], [])
