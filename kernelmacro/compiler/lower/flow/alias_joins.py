"""The identities of objects where paths join: after a branch, and at the head of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from kernelmacro.compiler.lower.flow import changes, joins
from kernelmacro.compiler.lower.flow.array_forms import as_joined
from kernelmacro.compiler.lower.flow.forms import Keeps, widest
from kernelmacro.compiler.lower.lints import snapshots
from kernelmacro.compiler.lower.state.flow import Edge, Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values import aliases, identity, objects
from kernelmacro.compiler.lower.values.identity import Aliasing, Home, Identity
from kernelmacro.compiler.lower.values.kinds import NOTHING_YET, Path, Value

Slot: TypeAlias = tuple[str, Path]  # a name, and the path to an object within it


def identified(forms: Sequence[Value], paths: Sequence[Sequence[Value]]) -> list[Value]:
    """The joined forms, with identities. Each path has a value for each form."""
    columns: dict[tuple[int, Path], list[objects.Object]] = {}
    for values in paths:
        for number, (form, value) in enumerate(zip(forms, values, strict=True)):
            for path, each in objects.objects_in(as_joined(form, value) if objects.holds_objects(form) else None):
                columns.setdefault((number, path), []).append(each)
    for column in columns.values():  # a path on which the value is `NOTHING_YET` has no object
        column += column[:1] * (len(paths) - len(column))
    joined = identity.joined(tuple(each.identity for each in column) for column in columns.values())

    def identify(number: int, form: objects.Object, path: Path) -> Value:
        column = columns[number, path]
        found = joined[tuple(each.identity for each in column)]
        return replace(form, identity=found, place=column[0].place if found is column[0].identity else None)

    return [objects.map_objects(form, partial(identify, number)) for number, form in enumerate(forms)]


def widest_with_identities(frame: Frame, values: Sequence[Value], keeps: Keeps) -> Value:
    return identified([widest(frame, values, keeps)], [[objects.kept(value)] for value in values])[0]


def join(frame: Frame, edges: Sequence[Edge], names: Iterable[str], needed: Callable[[str], bool]) -> None:
    """Goes on from where the edges meet. `names` are those that any of them has bound since they parted."""
    names = list(dict.fromkeys(names))
    holding = [name for name in names if any(objects.holds_objects(edge.env.get(name)) for edge in edges)]
    before = [{name: edge.env.get(name, NOTHING_YET) for name in holding} for edge in edges]
    pending = [change for edge in edges[1:] for change in snapshots.pending(edge.env)]
    joins.join(frame, edges, names, needed)
    snapshots.add_pending(frame.flow.env, pending)
    holding = [name for name in holding if name in frame.flow.env]
    forms = identified([frame.flow.env[name] for name in holding], [[env[name] for name in holding] for env in before])
    for name, form in zip(holding, forms, strict=True):
        frame.flow.env[name] = form
        changes.note_holder(frame, name, form)


def _slots(env: Env, forms: Env) -> dict[Slot, objects.Object]:
    """The objects that the names hold once they have these forms."""
    values = {name: as_joined(form, env[name]) for name, form in forms.items() if name in env}
    return {(name, path): each for name, value in values.items() for path, each in objects.objects_in(value)}


@dataclass(frozen=True)
class Carried:
    """What is known of the objects that differ between a loop's iterations. It only ever widens.

    It names slots, not identities, so it is a good first guess when an outer loop is lowered again.
    """

    labels: dict[Slot, int] = field(default_factory=dict)  # slots with one label hold one object after any iteration
    sources: frozenset[tuple[Slot, Slot]] = frozenset()  # a slot, and one whose object from before the loop it may hold
    homes: frozenset[tuple[Slot, Home]] = frozenset()
    pairs: frozenset[tuple[Slot, Slot]] = frozenset()  # those that may hold one object


class LoopHead:
    """The identities at the head of a loop, for one attempt at lowering it."""

    def __init__(self, frame: Frame, entry: Env, forms: Env, carried: Carried) -> None:
        entering = _slots(entry, forms)
        self.frame, self.entry, self.carried, self.time = frame, entry, carried, identity.now()
        keys = {
            slot: (carried.labels.get(slot), entering[slot].identity if slot in entering else None)
            for slot in _slots(forms, forms)
            if slot in carried.labels or slot not in entering
        }
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys.values()))}
        made = self._new_identities({slot: numbers[key] for slot, key in keys.items()}, [key[1] for key in numbers])

        def identify(name: str, form: objects.Object, path: Path) -> Value:
            if (name, path) in keys:
                return replace(form, identity=made[numbers[keys[name, path]]], place=None)
            return replace(form, identity=entering[name, path].identity, place=entering[name, path].place)

        self.forms = self._identified(forms, identify)
        self.identities = {slot: each.identity for slot, each in _slots(self.forms, forms).items()}

    def _new_identities(self, numbers: dict[Slot, int], entering: list[Identity | None]) -> list[Identity]:
        sources: list[list[Identity]] = [[first] if first else [] for first in entering]
        homes: list[set[Home]] = [set() for _ in entering]
        for slot, (name, path) in self.carried.sources:
            if slot in numbers and (source := objects.object_at(self.entry.get(name), path)) is not None:
                sources[numbers[slot]].append(source.identity)
        for slot, home in self.carried.homes:
            if slot in numbers:
                homes[numbers[slot]].add(home)
        pairs = {(numbers[one], numbers[other]) for one, other in self.carried.pairs if {one, other} <= numbers.keys()}
        older = {source: None for group in sources for source in group}
        positions = {source: position for position, source in enumerate(older)}
        aliasing = Aliasing(
            tuple(map(frozenset, homes)),
            tuple(tuple(positions[source] for source in group) for group in sources),
            frozenset(pairs).union(identity.aliased_pairs(entering)),
        )
        return aliasing.identities(list(older))

    def widened(self, ends: Sequence[Env]) -> Carried:
        """What is known, given that the iterations end with these names."""
        returning = [_slots(env, self.forms) for env in ends]
        columns = {
            slot: tuple(end[slot].identity if slot in end else head for end in returning)
            for slot, head in self.identities.items()
        }
        old = self.carried
        keys = {
            slot: (old.labels.get(slot), column)
            for slot, column in columns.items()
            if slot in old.labels or set(column) - {self.identities[slot]} or self.identities[slot].born > self.time
        }
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys.values()))}
        slots, sources, homes = list(keys), set(old.sources), set(old.homes)
        for slot in slots:
            before = set(identity.sources_before(self.identities[slot], self.time))
            for each in set(columns[slot]):
                homes.update((slot, home) for home in each.homes - self.identities[slot].homes)
                for source in set(identity.sources_before(each, self.time)) - before:
                    sources.update((slot, (name, path)) for name, path, _ in aliases.holders(self.entry, source))
        pairs = {
            (slots[one], slots[other])
            for end in zip(*(columns[slot] for slot in slots), strict=True)
            for one, other in identity.aliased_pairs(end)
            if not identity.may_alias(self.identities[slots[one]], self.identities[slots[other]])
        }
        labels = {slot: numbers[key] for slot, key in keys.items()}
        return Carried(labels, frozenset(sources), frozenset(homes), old.pairs | pairs)

    def leave(self, ends: Sequence[Env], exits: Sequence[Env], stored: Sequence[Identity]) -> None:
        """Passes the changes that an iteration leaves pending on to later iterations, and to the loop's exits."""
        heads = [
            (each.identity, self.identities[slot])
            for env in ends
            for slot, each in _slots(env, self.forms).items()
            if slot in self.identities
        ]
        snapshots.carry_to_next_iteration(ends, heads, stored)
        for env in exits:
            snapshots.add_pending(env, (change for end in ends for change in snapshots.pending(end)))

    def after_last_iteration(self, exit_env: Env, ends: Sequence[Env]) -> Env:
        """For a loop with at least one iteration: its names hold what the last one left."""
        names = [name for name in self.forms if objects.holds_objects(exit_env.get(name))]
        forms = identified([exit_env[name] for name in names], [[env[name] for name in names] for env in ends])

        def outside(_: str, form: objects.Object, __: Path) -> Value:  # a Place from the body is valid only there
            return form if form.identity.born < self.time else replace(form, place=None)

        return self._identified(dict(zip(names, forms, strict=True)), outside)

    def _identified(self, forms: Env, identify: Callable[[str, objects.Object, Path], Value]) -> Env:
        found = {name: objects.map_objects(form, partial(identify, name)) for name, form in forms.items()}
        for name, form in found.items():
            changes.note_holder(self.frame, name, form)
        return found
