"""Structs, vectors and computed arrays as objects: finding them within a value, and giving them identities."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.values.identity import Home, Identity
from kernelmacro.compiler.lower.values.kinds import (
    Aggregate,
    Closure,
    Elements,
    Path,
    Place,
    Series,
    Struct,
    Tensor,
    Tuple,
    Value,
    Vector,
)
from kernelmacro.compiler.lower.values.leaves import member_keys
from kernelmacro.model.types import StructType, VectorType, members

Object: TypeAlias = Struct | Vector | Tensor


def holds_objects(value: Value | None) -> bool:
    if isinstance(value, Series | Closure):
        return any(map(holds_objects, value.items))
    return value.holds_objects if isinstance(value, Tuple) else isinstance(value, Object)


def objects_in(value: Value | None, path: Path = ()) -> Iterator[tuple[Path, Object]]:
    """Each object with its path, before those within it."""
    if isinstance(value, Object):
        yield path, value
    if isinstance(value, Aggregate) and not isinstance(value, Vector) and holds_objects(value):
        for key, item in zip(member_keys(value), value.items, strict=True):
            if isinstance(item, Aggregate):
                yield from objects_in(item, (*path, key))


def object_at(value: Value | None, path: Path) -> Object | None:
    for key in path:
        if not isinstance(value, Aggregate):
            return None
        if isinstance(key, int):
            value = value.items[key] if key < len(value.items) else None
        else:
            value = dict(zip(member_keys(value), value.items, strict=True)).get(key)
    return value if isinstance(value, Object) else None


def map_objects(value: Value, change: Callable[[Object, Path], Value], path: Path = ()) -> Value:
    """The value with each object changed, after those within it. What does not change is not rebuilt."""
    if not isinstance(value, Aggregate) or not holds_objects(value):
        return value
    members = zip(member_keys(value), value.items, strict=True)
    items = tuple(map_objects(v, change, (*path, key)) if isinstance(v, Aggregate) else v for key, v in members)
    if any(new is not old for new, old in zip(items, value.items, strict=True)):
        value = replace(value, items=items)
    return change(value, path) if isinstance(value, Object) else value


def fresh(value: Value, *homes: Home) -> Value:
    """The value with a new object in place of each."""
    return map_objects(value, lambda each, _: replace(each, identity=Identity(homes), place=None))


def identity_at(place: Place) -> Identity:
    if place.argument_depth is not None:
        return Identity([Home("borrowed", place.name, place.origins, place.path)])
    return Identity([Home("snapshot", place.name)] if place.writable else [])


def element(place: Place, items: tuple[Value, ...]) -> Value:
    """The struct, vector or tuple at a place, given its members. It stays the element itself until it is `kept`."""
    if isinstance(place.type, StructType):
        return Struct(place.type, items, identity_at(place), place)
    return Vector(items, identity_at(place), place) if isinstance(place.type, VectorType) else Tuple(items)


def kept(value: Value) -> Value:
    """The value as a name or a field holds it: an array's element is a snapshot, unless it came as an argument."""

    def snapshot(each: Object, _: Path) -> Value:
        return replace(each, place=None) if each.place and each.place.argument_depth is None else each

    return map_objects(value, snapshot)


def reloaded(each: Value, place: Place, load_tensor: Callable[[Place], Elements]) -> Value:
    """The object with what its place holds now."""
    if isinstance(each, Tensor):
        return replace(each, items=(load_tensor(place),))
    if isinstance(each, Struct | Vector | Tuple):
        parts = (replace(place, path=(*place.path, key), type=of) for key, of in members(place.type))
        return replace(each, items=tuple(reloaded(*pair, load_tensor) for pair in zip(each.items, parts, strict=True)))
    return ir.Load(place.pointer, place.offset, place.path, ir.number_type(each)) if isinstance(each, ir.Expr) else each


def as_place(value: Value) -> Value:
    """The Place of an object that is an array's element itself. Any other value is left as it is."""
    return value.place or value if isinstance(value, Object) else value


def is_at(value: Value, place: Place) -> bool:
    found = as_place(value)
    location = attrgetter("pointer", "offset", "path")
    return isinstance(found, Place) and location(found) == location(place)


def as_vector(source: Value, lanes: tuple[Value, ...]) -> Vector:
    """A vector for an annotation. Python would not convert it, so a converted vector may be an alias of its source."""
    if not isinstance(source, Vector):
        return Vector(lanes)
    is_converted = getattr(source.items[0], "type", None) is not getattr(lanes[0], "type", None)
    return Vector(lanes, Identity(sources=[source.identity])) if is_converted else replace(source, items=lanes)
