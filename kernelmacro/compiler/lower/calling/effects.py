"""What a function does to the objects that it is given: found once in the function, and repeated at each call.

Objects are passed as their numbers, and the members that change come back as further results. An array's element that
the function changes, or may see change, is passed as its Place.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernelmacro.compiler.lower.data import elements
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.lints import snapshots
from kernelmacro.compiler.lower.state.flow import Edge, Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.state.specialisations import Assigned, Effects
from kernelmacro.compiler.lower.values import aliases, identity, objects
from kernelmacro.compiler.lower.values.identity import Aliasing, Home, may_alias
from kernelmacro.compiler.lower.values.kinds import Path, Place, Tuple, Unknown, Value
from kernelmacro.compiler.lower.values.leaves import fingerprint
from kernelmacro.frontend.items import NotUsable


def distinct_objects(values: Iterable[Value]) -> list[objects.Object]:
    return list({each.identity: each for value in values for _, each in objects.objects_in(value)}.values())


def elements_in(value: Value) -> list[objects.Object]:
    """The elements of arrays that an argument is, or lists."""
    if isinstance(value, Tuple):
        return [each for item in value.items for each in elements_in(item)] if value.holds_objects else []
    return [value] if isinstance(value, objects.Object) and value.place is not None else []


def places_in(arguments: Iterable[Value]) -> list[Place]:
    found = (each for value in arguments for each in (value, *map(objects.as_place, elements_in(value))))
    return [each for each in found if isinstance(each, Place)]


def by_place(value: Value) -> Value:
    """The argument with a Place for each element."""
    if isinstance(value, Tuple) and value.holds_objects:
        return Tuple(tuple(map(by_place, value.items)), value.named)
    place = objects.as_place(value)
    return replace(place, argument_depth=len(place.path)) if isinstance(place, Place) else place


def needs_places(given: Env, effects: Effects, function: str) -> bool:
    """Whether the function must get the elements themselves. `effects` are those that it has on copies of them."""
    passed = distinct_objects(given.values())
    changed = {passed[assigned.argument].identity for assigned in effects.assigned}
    found = False
    for name, value in given.items():
        for each in distinct_objects(elements_in(value)):
            assert each.place is not None
            if each.identity in changed and not each.place.writable:
                message = f"`{function}` changes its parameter `{name}`, and `{each.place.name}` is read-only"
                raise NotUsable(message, "pass `copy.copy` of the element, or an element of a `MutArray`")
            found = found or each.identity in changed or any(write.overlaps(each.place) for write in effects.writes)
    return found


def aliasing_of(given: Env) -> tuple[tuple[int, ...], Aliasing]:
    """All that a function knows of its arguments' identities: which object each is, and which may be aliases."""
    passed = [each.identity for each in distinct_objects(given.values())]
    numbers = {each: number for number, each in enumerate(passed)}
    in_arrays = {each.identity for each in distinct_objects(e for value in given.values() for e in elements_in(value))}
    homes = ([Home("parameter"), *([] if each in in_arrays else each.homes_of("borrowed"))] for each in passed)
    order = tuple(numbers[each.identity] for value in given.values() for _, each in objects.objects_in(value))
    return order, identity.aliasing_among(passed, homes)


class Parameters:
    """The objects that a function was given, while it is lowered.

    The function may rebind the name or field that holds one, while the caller still has it. A hidden name keeps it.
    """

    def __init__(self, callee: Frame, given: Env, aliasing: Aliasing) -> None:
        self.callee, self.flow, self.identities = callee, callee.flow, aliasing.identities()
        self.time = identity.now()
        own = dict(zip((each.identity for each in distinct_objects(given.values())), self.identities, strict=True))
        for name, value in list(callee.flow.env.items()):
            is_rebound = callee.liveness.assignments[name] > 1
            value = objects.map_objects(value, lambda each, _: replace(each, identity=own[each.identity], place=None))
            callee.flow.env[name] = value
            if (is_rebound or not isinstance(value, Place)) and (read := _read(callee, value)) is not value:
                changes.bind(callee, name, read)
            changes.note_holder(callee, name, value)
            for path, each in objects.objects_in(value):
                if is_rebound or any(isinstance(key, str) for key in path):
                    hidden = ".".join([f"{name}'", *map(str, path)])
                    callee.flow.env[hidden] = each
                    changes.note_holder(callee, hidden, each)

    def assigned(self) -> list[Assigned]:
        """A change to one argument is left out of another that may be its alias, since the caller allows for that.

        Call this before returned objects are marked as stored, because the caller goes on tracking its own objects.
        """
        own, found = set(self.identities), []
        unstored = {change.identity for change in self.flow.pending_changes if not change.is_stored}
        for number, argument in enumerate(self.identities):
            made = [
                (changed, position)
                for changed, position in argument.group.changes
                if changed is argument or (changed not in own and may_alias(changed, argument))
            ]
            is_stored = not any(changed in unstored for changed, _ in made)
            found += [Assigned(number, position, is_stored) for position in sorted({position for _, position in made})]
        return found

    def final_values(self, edge: Edge, assigned: Sequence[Assigned]) -> list[Value]:
        def member(argument: int, position: int, _: bool) -> Value:
            held = (each for *_, each in aliases.holders(edge.env, self.identities[argument]))
            return next((each.items[position] for each in held), Unknown())

        values = [member(*each) for each in assigned]
        self.callee.refuse_own_buffers(Tuple(tuple(values)), edge.span)
        return values

    def effects(self, outcome: Value, assigned: Sequence[Assigned]) -> Effects:
        numbers = {argument: number for number, argument in enumerate(self.identities)}
        others = [each.identity for each in distinct_objects([outcome]) if each.identity not in numbers]
        aliasing = identity.aliasing_among(others, (each.homes - {Home("parameter")} for each in others))
        sources = [[numbers[source] for source in identity.sources_before(each, self.time)] for each in others]
        stored = {source for each in set(self.flow.stored) for source in identity.sources_before(each, self.time)}
        return Effects(
            self.identities,
            assigned,
            sorted(numbers[each] for each in stored),
            sorted(self.flow.writes, key=lambda write: len(write.path)),
            others,
            aliasing._replace(sources=tuple(map(tuple, sources))),
            self.flow.is_incomplete,
        )


def _read(frame: Frame, value: Value) -> Value:
    if isinstance(value, Tuple) and any(isinstance(item, Place | Tuple) for item in value.items):
        items = tuple(_read(frame, item) for item in value.items)
        return (
            Tuple(items, value.named)
            if any(new is not old for new, old in zip(items, value.items, strict=True))
            else value
        )
    return elements.read(frame, value)


def returned_place(results: Sequence[Value]) -> Place | None:
    """The Place that a function returns, if on every path its result is the same part of an argument's element."""
    found = [objects.as_place(objects.kept(result)) for result in results]
    is_one = isinstance(found[0], Place) and all(fingerprint(each) == fingerprint(found[0]) for each in found[1:])
    return found[0] if is_one and isinstance(found[0], Place) else None


def apply(frame: Frame, effects: Effects, given: Env, lent: Sequence[Place], outcome: Tuple) -> Value:
    """Repeats the effects on the caller's objects, and gives the result. `lent` are the Places that it passed."""
    passed = distinct_objects(given.values())
    borrowed = [place for place in lent if place.argument_depth is not None]
    aliasing = effects.aliasing
    if not borrowed:  # the elements are the caller's own, so what it keeps of them are snapshots
        aliasing = aliasing._replace(homes=tuple(frozenset(map(_as_snapshot, homes)) for homes in aliasing.homes))
    made = dict(zip(effects.others, aliasing.identities([each.identity for each in passed]), strict=True))
    arguments = dict(zip(effects.arguments, passed, strict=True))

    def in_caller(each: objects.Object, _: Path) -> Value:
        if each.identity in arguments:
            return replace(each, identity=arguments[each.identity].identity, place=arguments[each.identity].place)
        return replace(each, identity=made[each.identity], place=None)

    result, *values = (objects.map_objects(item, in_caller) for item in outcome.items)
    if effects.is_incomplete:
        frame.flow.note_incomplete()
    snapshots.note_store(frame, [passed[number].identity for number in effects.stored])
    updates = zip(effects.assigned, values, strict=True)
    changes.change(frame, [changes.Change(passed[a.argument].identity, a.position, v, a.is_stored) for a, v in updates])
    for write in effects.writes:
        changes.note_write(frame, write)
    if isinstance(result, Place):
        depths = (place.argument_depth for place in borrowed if place.origins == result.origins)
        return elements.read(frame, replace(result, argument_depth=next(depths, None)))
    return result


def _as_snapshot(home: Home) -> Home:
    return Home("snapshot", home.name) if home.kind in ("borrowed", "replaced") and not home.is_view else home
