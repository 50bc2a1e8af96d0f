"""Binding names to objects, and changing objects, with the effect that each has on their aliases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.compiler.lower.flow import joins
from kernelmacro.compiler.lower.lints import snapshots
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values import aliases, objects
from kernelmacro.compiler.lower.values.identity import Identity, may_alias, now
from kernelmacro.compiler.lower.values.kinds import Origin, Path, Place, Value, View
from kernelmacro.compiler.lower.values.objects import Object
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import ScalarType

_A_COPY = "change a copy from `copy.copy(...)`, or from `copy.deepcopy(...)` if what changes is within a field"


class Change(NamedTuple):
    """The assignment of a struct's field, a vector's lane, or a computed array's elements."""

    identity: Identity
    position: int
    value: Value
    is_stored: bool = False  # by the function that made the change


def bind(frame: Frame, name: str, value: Value) -> None:
    joins.bind(frame, name, objects.kept(value))
    note_holder(frame, name, value)


def note_holder(frame: Frame, name: str, value: Value) -> None:
    for _, each in objects.objects_in(value):
        each.identity.group.names[name] = None
        if each.identity.homes_of("borrowed"):
            frame.flow.borrowers[name] = None


def change(frame: Frame, changes: Sequence[Change]) -> None:
    """Makes the changes all at once, in every name that holds one of the objects."""
    updates: defaultdict[Identity, dict[int, Value]] = defaultdict(dict)
    for each in changes:
        _require_changeable(each.identity)
        updates[each.identity][each.position] = objects.kept(each.value)
    names = dict.fromkeys(name for identity in updates for name in identity.group.names if name in frame.flow.env)
    for identity, positions in updates.items():
        if not all(each.is_stored for each in changes if each.identity is identity):
            snapshots.note_change(frame, identity)
        for position in positions:
            identity.note_change(position)
    for name in names:
        changed = objects.map_objects(frame.flow.env[name], partial(_changed, frame, name, updates))
        if changed is not frame.flow.env[name]:
            bind(frame, name, changed)
            # The new values may be computed from variables that have just been assigned.
            for _, held in objects.objects_in(frame.flow.env[name]):
                known = updates.get(held.identity, {})
                known.update({position: held.items[position] for position in known})


def _changed(frame: Frame, name: str, updates: dict[Identity, dict[int, Value]], each: Object, path: Path) -> Value:
    certain, group = updates.get(each.identity, {}), each.identity.group
    for identity, values in updates.items():
        if identity.group is group and identity is not each.identity and may_alias(identity, each.identity):
            uncertain = {position: value for position, value in values.items() if position not in certain}
            each = aliases.with_doubts(each, path, uncertain, partial(frame.doubtful, name))
    if not certain:
        return each
    return replace(each, items=tuple(certain.get(position, item) for position, item in enumerate(each.items)))


def _require_changeable(identity: Identity) -> None:
    for home in identity.homes_of("kernel parameter"):
        message = f"this changes the kernel's parameter `{home.name}`, which the host would not see"
        raise NotUsable(message, f"pass it in a `MutArray`, or {_A_COPY}")
    if identity.homes_of("constant"):
        raise NotUsable("this changes a constant or a default, which all threads and launches share", _A_COPY)
    if identity.homes_of("vectorised"):
        raise NotUsable("a vectorised function cannot change an enclosing object", "write a loop over the elements")
    for home in identity.homes_of("borrowed") + identity.homes_of("replaced"):
        message = f"this may change an element of `{home.name}`, and the compiler cannot tell whether it does"
        if home.is_view:
            raise NotUsable(
                message, f"this array is a view of `{home.name}` on only some paths: take a `.copy()` there"
            )
        raise NotUsable(message, f"make the change through the parameter that is the element, or {_A_COPY}")


def note_store(frame: Frame, target: Place | View, value: Value) -> None:
    """Follows a store of the value to an array."""
    snapshots.note_store(frame, snapshots.identities_in(value))
    note_write(frame, _store_to(frame, target), target if isinstance(target, Place) else None)


def _store_to(frame: Frame, target: Place | View) -> aliases.Write:
    stored, path = (target.type, target.path) if isinstance(target, Place) else (target.element, target.field)
    return writing(frame, target.origins, path)._replace(is_of_numbers=isinstance(stored, ScalarType))


def writing(frame: Frame, origins: frozenset[Origin], path: Path = ()) -> aliases.Write:
    is_argument = any(origin.space == "argument" for origin in origins)
    return aliases.Write(origins, path, is_argument and frame.unit.options.may_alias)


def note_effects(frame: Frame, effects: Effect, arguments: Sequence[Value]) -> None:
    """Follows a call of an intrinsic or an extern."""
    if Effect.WRITES in effects:
        for view in (argument for argument in arguments if isinstance(argument, View) and argument.writable):
            note_write(frame, _store_to(frame, view))
    if effects & (Effect.FENCE | Effect.MEETS):
        note_write(frame, aliases.Write(frozenset(), (), False, is_barrier=True))


def note_write(frame: Frame, write: aliases.Write, target: Place | None = None) -> None:
    frame.flow.writes[write] = now()
    for name in [name for name in frame.flow.borrowers if name in frame.flow.env]:
        changed = aliases.after_write(
            frame.flow.env[name], write, partial(frame.doubtful, name), frame.load_tensor, target
        )
        if changed is not frame.flow.env[name]:
            bind(frame, name, changed)
    for name in frame.flow.lazy_names:
        if problem := aliases.outdated(frame.flow.env.get(name), write):
            frame.flow.bind(name, problem)
