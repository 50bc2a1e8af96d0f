"""Keeping every alias of an object up to date, whether a name holds it or an operand that awaits its use.

Each name has its own variables, so a change to an object is assigned to each name that is known to hold it. In a name
that only may hold it, the member becomes doubtful: `lints.doubts` refuses the kernel if that member is ever used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.identity import Home, Identity, may_alias
from kernelmacro.compiler.lower.values.kinds import (
    Aggregate,
    Elements,
    Origin,
    Path,
    Place,
    Static,
    Tensor,
    Unreadable,
    Value,
    View,
)
from kernelmacro.compiler.lower.values.leaves import lazies_in, member_keys, views_in
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.objects import Object

Doubt: TypeAlias = Callable[[Value, Path], Value]  # makes the member at a path doubtful
Loader: TypeAlias = Callable[[Place], Elements]  # reads a tensor that lies in an element


class Write(NamedTuple):
    """A store to a member of some element of an array, or with an empty path to all of it."""

    origins: frozenset[Origin]
    path: Path
    reaches_arguments: bool  # under `may_alias`
    is_barrier: bool = False  # other threads' stores may show from here on
    is_of_numbers: bool = False  # so it replaces no object, and may be to any number within the path

    def overlaps(self, target: Place | Home | View) -> bool:
        path = target.field if isinstance(target, View) else target.path
        if any(one != other for one, other in zip(self.path, path, strict=False)):
            return False
        is_argument = (isinstance(origin, Origin) and origin.space == "argument" for origin in target.origins)
        return bool(self.origins & target.origins) or (self.reaches_arguments and any(is_argument))


def outdated(value: Value | None, write: Write) -> Unreadable | None:
    """What to say if the value is used after the write, since it would then compute from other elements."""
    for lazy in lazies_in(value):
        for view in views_in(lazy):
            if write.overlaps(view) or (write.is_barrier and view.writable):
                what = f"`{lazy.name}`" if lazy.name else "an operand"
                message = f"{what} is computed from `{view.name}` where it is used, and `{view.name}` may have changed"
                remedy = f"use it before `{view.name}` changes, or store it in a `MutArray`"
                return Unreadable(message, f"{remedy}; only an array whose shape is known at compile time is kept")
    return None


def holders(env: Mapping[str, Value], identity: Identity) -> Iterator[tuple[str, Path, Object]]:
    """Each name that is known to hold the object, with the path to it."""
    for name in identity.group.names:
        yield from ((name, *found) for found in objects.objects_in(env.get(name)) if found[1].identity is identity)


def describe_doubt(name: str, path: Path) -> tuple[str, str]:
    """The message and the remedy, should the member at that path be used."""
    shown = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    what = f"`{name}{shown}`" if name.isidentifier() else f"`{shown}` of " * bool(path) + "an argument or an operand"
    remedy = "the compiler cannot tell whether two names are one object: give one its own, with `copy.copy(...)`"
    return f"an alias may have changed {what} here, and its value is used afterwards", remedy


def with_leaves(member: Value) -> Value:
    """The member with a number for each member of an enum."""
    if isinstance(member, Aggregate):
        return replace(member, items=tuple(map(with_leaves, member.items)))
    return as_number(member) if isinstance(member, Static) else member


def with_doubts(each: Object, path: Path, positions: Mapping[int, Value | None], doubt: Doubt) -> Object:
    """The object after some of its members may have been assigned, with these values where they are known."""

    def either(new: Value | None, old: Object, within: Path) -> Value:
        other = objects.object_at(new, within)
        return replace(old, identity=Identity(sources=[old.identity, (other or old).identity]), place=None)

    items, keys = list(each.items), member_keys(each)
    for position, new in positions.items():
        old = objects.map_objects(items[position], partial(either, new))
        items[position] = doubt(old, path if isinstance(each, Tensor) else (*path, keys[position]))
    return replace(each, items=tuple(items))


def after_write(value: Value, write: Write, doubt: Doubt, load: Loader, target: Place | None = None) -> Value:
    """The value after a store to memory in which some of its objects may lie. `target` is the place, if it is known."""

    elements = {path for path, each in objects.objects_in(value) if each.place}

    def detached(each: Object, _: Path) -> Value:
        place = each.place
        if (
            place is not None
            and target is not None
            and (place.pointer, place.offset) == (target.pointer, target.offset)
        ):
            return replace(each, identity=Identity([Home("replaced", place.name)]), place=None)
        return replace(each, identity=Identity(sources=[each.identity]), place=None)

    def follow(each: Object, path: Path) -> Value:
        place = each.place
        if place is None:
            positions = _written_members(each, write)
            return with_doubts(each, path, dict.fromkeys(positions), doubt) if positions else each
        if not write.overlaps(place) or any(path[:length] in elements for length in range(len(path))):
            return each
        is_field = place.argument_depth not in (None, len(place.path))
        is_replaced = is_field and len(write.path) <= len(place.path) and not write.is_of_numbers  # by another object
        return objects.map_objects(each, detached) if is_replaced else objects.reloaded(each, place, load)

    return objects.map_objects(value, follow)


def _written_members(each: Object, write: Write) -> list[int]:
    """The members that the write would assign, if the object were the element that is written."""
    if isinstance(each, Tensor):
        return [0] if any(map(write.overlaps, each.identity.homes_of("borrowed"))) else []
    homes = list(filter(write.overlaps, each.identity.homes_of("borrowed")))
    if write.is_of_numbers and any(len(write.path) <= len(home.path) for home in homes):
        return [position for position, item in enumerate(each.items) if not objects.holds_objects(item)]
    rests = (write.path[len(home.path) :] for home in homes)
    own = (rest for rest in rests if not any(objects.object_at(each, rest[:length]) for length in range(1, len(rest))))
    keys = {rest[0] for rest in own if rest}
    return [position for position, key in enumerate(member_keys(each)) if key in keys]


def _like(each: Object, held: Object) -> Object:
    """The object with the members that a name holds. Each view of an array keeps its own axes."""
    return replace(each, items=held.items) if isinstance(each, Tensor) else held


def as_held(value: Value, env: Mapping[str, Value]) -> Value:
    """The value, with each object that has ever changed as a name holds it now."""

    def follow(each: Object, _: Path) -> Value:
        has_changed = bool(each.identity.group.changes)
        return next((_like(each, held) for *_, held in holders(env, each.identity)), each) if has_changed else each

    return objects.map_objects(value, follow)


def up_to_date(
    value: Value, since: int, env: Mapping[str, Value], writes: Mapping[Write, int], doubt: Doubt, load: Loader
) -> Value:
    """A value that no name holds, with the changes that have been made to its objects since that time."""

    def follow(each: Object, path: Path) -> Value:
        group = each.identity.group
        if group.last_change < since:
            return each
        for _, _, held in holders(env, each.identity):
            return _like(each, held)
        changes = (change for change, time in group.changes.items() if time > since)
        positions = dict.fromkeys(position for changed, position in changes if may_alias(changed, each.identity))
        return with_doubts(each, path, positions, doubt) if positions else each

    for write in sorted((write for write, time in writes.items() if time > since), key=lambda write: len(write.path)):
        value = after_write(value, write, doubt, load)
    return objects.map_objects(value, follow)
