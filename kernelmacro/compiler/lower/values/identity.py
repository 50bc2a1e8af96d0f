"""Which structs and vectors are the same Python object. Identities exist only while a function is lowered.

Two values with one identity are the same object. Where paths bring different objects together, a new identity lists
them as its sources, as a phi node does, and so may be any of them.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernelmacro.model.diagnostics import Span

now = itertools.count().__next__  # orders identities and changes


class Home(NamedTuple):
    """Where an object comes from, if that limits the changes to it.

    A snapshot is a copy of a mutable array's element. A borrowed object is, or is part of, an element that the function
    was given as an argument; `origins` and `path` say where it lies. It is replaced once another has been stored there.
    """

    kind: Literal["constant", "kernel parameter", "parameter", "snapshot", "borrowed", "replaced", "vectorised"]
    name: str = ""
    origins: frozenset[Hashable] = frozenset()
    path: tuple[str | int, ...] = ()
    is_view: bool = False  # it may be a view of the array, and so is borrowed in every function


@dataclass(eq=False)
class AliasGroup:
    """Identities that sources connect. No others can be aliases, so a change need look no further."""

    names: dict[str, None] = field(default_factory=dict)  # each that has ever held one of them
    changes: dict[tuple[Identity, int], int] = field(default_factory=dict)  # when each member was last assigned
    last_change: int = -1
    merged_into: AliasGroup | None = None
    size: int = 1


class Identity:
    __slots__ = ("_group", "born", "homes", "known_aliases", "sources")

    def __init__(self, homes: Iterable[Home] = (), sources: Iterable[Identity] = (), born: int | None = None) -> None:
        self.born = now() if born is None else born  # the identities of one join share it
        self.sources = tuple(dict.fromkeys(sources))
        self.homes: frozenset[Home] = frozenset(homes).union(*(source.homes for source in self.sources))
        self.known_aliases: dict[Identity, bool] = {}
        self._group: AliasGroup | None = None
        for source in self.sources:
            _merge(source.group, self.group)

    @property
    def group(self) -> AliasGroup:
        group = self._group or AliasGroup()
        while group.merged_into is not None:
            group = group.merged_into
        self._group = group
        return group

    def note_change(self, position: int) -> None:
        group = self.group
        group.changes[self, position] = group.last_change = now()

    def homes_of(self, kind: str) -> list[Home]:
        return sorted((home for home in self.homes if home.kind == kind), key=lambda home: home.name)


@dataclass(eq=False)
class PendingChange:
    """A change to what may be a snapshot, which is lost unless it is stored."""

    identity: Identity
    carriers: dict[Identity, None]  # the object, and those that hold it: to store any of them stores the change
    span: Span
    name: str
    is_stored: bool = False


def _merge(first: AliasGroup, second: AliasGroup) -> None:
    if first is not second:
        kept, other = (first, second) if first.size >= second.size else (second, first)
        kept.names.update(other.names)
        kept.changes.update(other.changes)
        kept.last_change, kept.size = max(kept.last_change, other.last_change), kept.size + other.size
        other.merged_into = kept


def may_alias(first: Identity, second: Identity) -> bool:
    if first.group is not second.group:
        return False
    pending, seen = [(first, second)], {(first, second)}
    while pending:
        one, other = pending.pop()
        known = one is other or one.known_aliases.get(other)
        if known:
            _note_aliases(first, second, True)
            return True
        if known is None and one.born != other.born:  # aliases within one join are all known
            older, newer = (one, other) if one.born < other.born else (other, one)
            further = [(source, older) for source in newer.sources if (source, older) not in seen]
            seen.update(further)
            pending += further
    for one, other in seen:
        _note_aliases(one, other, False)
    return False


def _note_aliases(first: Identity, second: Identity, answer: bool) -> None:
    first.known_aliases[second] = second.known_aliases[first] = answer


def aliased_pairs(identities: Sequence[Identity | None]) -> Iterator[tuple[int, int]]:
    """The positions of each two that may be one object."""
    by_group: defaultdict[AliasGroup, list[tuple[int, Identity]]] = defaultdict(list)
    for position, identity in enumerate(identities):
        if identity is not None:
            by_group[identity.group].append((position, identity))
    for members in by_group.values():
        yield from ((m, n) for (m, one), (n, other) in itertools.combinations(members, 2) if may_alias(one, other))


def sources_before(identity: Identity, time: int) -> list[Identity]:
    """The identities from before that time whose object this one may be."""
    found, seen = [identity], {identity}
    for each in found:
        further = [source for source in each.sources if source not in seen] if each.born >= time else []
        seen.update(further)
        found += further
    return [each for each in found if each.born < time]


class Aliasing(NamedTuple):
    """How some objects may alias each other, and some older ones, in a form that is the same in every function."""

    homes: tuple[frozenset[Home], ...]
    sources: tuple[tuple[int, ...], ...]  # positions among the older ones
    pairs: frozenset[tuple[int, int]]

    def identities(self, older: Sequence[Identity] = ()) -> list[Identity]:
        born, described = now(), zip(self.homes, self.sources, strict=True)
        made = [Identity(homes, (older[position] for position in sources), born) for homes, sources in described]
        for first, second in self.pairs:
            _merge(made[first].group, made[second].group)
            _note_aliases(made[first], made[second], True)
        return made


def aliasing_among(identities: Sequence[Identity], homes: Iterable[Iterable[Home]]) -> Aliasing:
    return Aliasing(tuple(map(frozenset, homes)), ((),) * len(identities), frozenset(aliased_pairs(identities)))


def joined(columns: Iterable[tuple[Identity, ...]]) -> dict[tuple[Identity, ...], Identity]:
    """The identity after a join for each column, which lists one identity for each path."""
    found = {column: column[0] for column in columns}
    mixed = [column for column in found if len(set(column)) > 1]
    older = [identity for column in mixed for identity in column]
    positions = itertools.count()
    sources = tuple(tuple(next(positions) for _ in column) for column in mixed)
    pairs = frozenset(pair for path in zip(*mixed, strict=True) for pair in aliased_pairs(path))
    return found | dict(
        zip(mixed, Aliasing((frozenset(),) * len(mixed), sources, pairs).identities(older), strict=True)
    )
