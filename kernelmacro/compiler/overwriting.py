"""Finds the arrays whose old contents cannot matter, because a launch writes each element before it reads it.

A pure function need not fill those with zeros. This reads the syntax, in which a thread's element, a row and a tile are
all written alike. It knows the usual ways to cover an array, and says no to any other.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from kernelmacro import language
from kernelmacro.frontend.items import KernelItem, NotUsable
from kernelmacro.model.cases import Case
from kernelmacro.model.instance import Request
from kernelmacro.model.types import ArrayType


class _Sweep(NamedTuple):
    """An index, or a tile's slice, that reaches each position below the length."""

    origin: object  # an axis of `over`, or a loop
    length: str


Region: TypeAlias = tuple[_Sweep | int | None, ...]  # for each axis; None is all of it
Names: TypeAlias = dict[str, _Sweep | tuple[_Sweep, ...] | list[_Sweep]]

_METADATA = ("shape", "dtype", "ndim", "size")
_DEFERRED = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)


class _MayRead(Exception):
    """The kernel may read an element that it has not written."""


def overwritten_arrays(item: KernelItem, request: Request) -> tuple[str, ...]:
    case = Case(item.signature, request.bindings)
    over = case.options(request.options).over
    if over is None or any(isinstance(node, ast.Nonlocal) for node in ast.walk(item.node)):
        return ()
    arrays = (p for p in case.signature.parameters if isinstance(p.type, ArrayType) and p.type.writable)
    return tuple(p.name for p in arrays if _Coverage(item, over, p.name, p.type).is_complete())


def _bound_in(nodes: Iterable[ast.AST]) -> Counter[str]:
    names = Counter[str]()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] += 1
        elif isinstance(name := getattr(node, "arg", None) or getattr(node, "name", None), str):
            names[name] += not isinstance(node, ast.keyword)
    return +names


def _holds(node: ast.AST, *kinds: type) -> bool:
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef))
    return isinstance(node, kinds) or any(_holds(child, *kinds) for child in inner)


class _Coverage:
    def __init__(self, item: KernelItem, over: str | tuple[str, ...], array: str, declared: Any) -> None:
        self._item, self._array = item, array
        self._lengths = [None if length is None else str(length) for length in declared.shape]
        self._bound = _bound_in(item.node.body)
        self._locals = {*self._bound, *(each.name for part in item.signature for each in part)}
        axes = (over,) if isinstance(over, str) else over
        self._threads = tuple(_Sweep(number, axis) for number, axis in enumerate(axes))
        self._index = self._threads[0] if isinstance(over, str) else self._threads

    def is_complete(self) -> bool:
        try:
            regions = self._block(self._item.node.body, {}, set()) if self._array not in self._bound else set()
        except _MayRead:
            return False
        # With an axis of `over` that is not the array's, there might be no thread at all.
        return any(set(region) - {None} == set(self._threads) for region in regions)

    def _block(self, statements: list[ast.stmt], names: Names, known: set[Region]) -> set[Region]:
        """The regions that are sure to be written when the statements have run, or have returned."""
        names, certain = dict(names), None
        for statement in statements:
            known = self._joined(self._statement(statement, names, known))
            if certain is None and _holds(statement, ast.Return, ast.Break, ast.Continue) and self._leaves(statement):
                certain = known
        return known if certain is None else certain

    def _leaves(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.For | ast.While) and not statement.orelse:
            return _holds(statement, ast.Return)
        return not isinstance(statement, ast.FunctionDef)

    def _statement(self, statement: ast.stmt, names: Names, known: set[Region]) -> set[Region]:
        match statement:
            case ast.Assign(targets, value):
                self._read(value, names, known)
                for target in targets:
                    self._name(target, value, names)
                return known | {region for target in targets for region in self._store(target, names, known)}
            case ast.If(test, body, orelse):
                self._read(test, names, known)
                return self._block(body, names, known) & self._block(orelse, names, known)
            case ast.For(target, iterated, body, []):
                self._read(iterated, names, known)
                self._read(target, names, known)
                sweep = self._sweep(statement)
                inner = self._block(body, names | ({ast.unparse(target): sweep} if sweep else {}), known)
                if sweep is None or _holds(statement, ast.Return, ast.Break):
                    return known
                return known | {tuple(None if key == sweep else key for key in r) for r in inner if sweep in r}
        self._read(statement, names, known)
        return known

    def _name(self, target: ast.expr, value: ast.expr, names: Names) -> None:
        """Notes the names that hold `km.index()`, or parts of it, and never anything else."""
        found = self._value(value, names)
        pairs: list[tuple[ast.expr, Any]] = [(target, found)]
        if isinstance(target, ast.Tuple | ast.List) and isinstance(found, tuple) and not isinstance(found, _Sweep):
            parts: list[Any] = list(found)
            for at in (at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)):
                end = len(parts) - (len(target.elts) - at - 1)
                parts[at:end] = [parts[at:end]]
            plain = (each.value if isinstance(each, ast.Starred) else each for each in target.elts)
            pairs = list(zip(plain, parts, strict=False))
        for name, part in pairs:
            if isinstance(name, ast.Name) and part is not None and self._bound[name.id] == 1:
                names[name.id] = part

    def _value(self, node: ast.expr, names: Names) -> Any:
        if isinstance(node, ast.Call) and self._global(node.func) is language.index:
            return self._index
        return names.get(node.id) if isinstance(node, ast.Name) else None

    def _global(self, node: ast.expr) -> Any:
        try:
            if isinstance(node, ast.Name) and node.id not in self._locals:
                return self._item.scope.lookup(node.id)
        except (KeyError, NotUsable):
            return None
        is_ours = isinstance(node, ast.Attribute) and getattr(self._global(node.value), "__name__", "") == "kernelmacro"
        return getattr(language, node.attr, None) if is_ours and isinstance(node, ast.Attribute) else None

    def _sweep(self, loop: ast.For) -> _Sweep | None:
        match loop:
            case ast.For(ast.Name(name), ast.Call(function, [length, *rest], [])) if name not in _bound_in(loop.body):
                called = self._global(function)
                is_tiles = called is not None and called is getattr(language, "tiles", None)
                is_known = not any(isinstance(n, ast.Name) and n.id in self._bound for n in ast.walk(length))
                if is_known and (len(rest) == 1 if is_tiles else called is range and not rest):
                    return _Sweep(loop, ast.unparse(length))
        return None

    def _keys(self, node: ast.expr, names: Names) -> Iterator[Any]:
        """What a subscript has for each axis. A key that is not understood is given as its node."""
        whole = self._value(node, names)
        if isinstance(whole, tuple) and not isinstance(whole, _Sweep):
            yield from whole
            return
        for key in node.elts if isinstance(node, ast.Tuple) else [node]:
            match key:
                case ast.Starred(inner) if type(parts := self._value(inner, names)) in (tuple, list):
                    yield from parts
                case ast.Slice(None, None, None):
                    yield None
                case ast.Constant(int(number)) if not isinstance(number, bool):
                    yield number
                case ast.Constant(value) if value is ... and (key is node or key is getattr(node, "elts", [0])[-1]):
                    pass
                case _:
                    yield sweep if isinstance(sweep := self._value(key, names), _Sweep) else key

    def _padded(self, node: ast.Subscript, names: Names) -> list[Any]:
        keys = list(self._keys(node.slice, names))
        return keys + [None] * (len(self._lengths) - len(keys))

    def _store(self, target: ast.expr, names: Names, known: set[Region]) -> Iterator[Region]:
        if isinstance(target, ast.Tuple | ast.List):
            yield from (region for part in target.elts for region in self._store(part, names, known))
        elif isinstance(target, ast.Subscript) and self._is_array(target.value):
            self._read(target.slice, names, known)
            keys = self._padded(target, names)
            sweeps = [
                (key, length) for key, length in zip(keys, self._lengths, strict=False) if isinstance(key, _Sweep)
            ]
            is_understood = len(keys) == len(self._lengths) and not any(isinstance(key, ast.AST) for key in keys)
            if is_understood and len(dict(sweeps)) == len(sweeps) and all(key.length == n for key, n in sweeps):
                yield tuple(keys)
        else:
            self._read(target, names, known)

    def _joined(self, regions: set[Region]) -> set[Region]:
        """Adds the regions that constant indices fill between them, as `y[i, 0]` and `y[i, 1]` may."""
        for axis, length in enumerate(self._lengths):
            if length and length.isdigit():
                numbered = (r for r in regions if type(r[axis]) is int and r[axis] in range(int(length)))
                counts = Counter((*r[:axis], None, *r[axis + 1 :]) for r in numbered)
                regions = regions | {region for region, count in counts.items() if count == int(length)}
        return regions

    def _is_array(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == self._array

    def _read(self, node: ast.AST, names: Names, known: set[Region]) -> None:
        match node:
            case ast.Attribute(array, attribute) if attribute in _METADATA and self._is_array(array):
                return
            case ast.Call(function, [array], []) if self._is_array(array) and self._global(function) is len:
                return
            case ast.Attribute(ast.Subscript(array, key), attribute) if attribute in _METADATA and self._is_array(
                array
            ):
                return self._read(key, names, known)
            case ast.Subscript(array, key) if self._is_array(array):
                if not any(_is_within(self._padded(node, names), region) for region in known):
                    raise _MayRead
                return self._read(key, names, known)
        if self._is_array(node):
            raise _MayRead
        for child in ast.iter_child_nodes(node):
            self._read(child, names, set() if isinstance(node, _DEFERRED) else known)


def _is_within(keys: list[Any], region: Region) -> bool:
    """A key that is not understood may stand for any number of axes, so the region must be whole from there on."""
    for axis, (key, written) in enumerate(zip(keys, region, strict=False)):
        if isinstance(key, ast.AST):
            return not any(each is not None for each in region[axis:])
        if written is not None and key != written:
            return False
    return True
