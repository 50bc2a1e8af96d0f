"""Plans: the rest of a launch, after a launcher stub's guards, as one look-up, one `pack` and one call.

A full launch leaves a plan under the stub's key, which holds the kind of each array and the class of each scalar. The
plan remembers the variant and the launch shape for each set of sizes, and `sizes` works them out for most new sets. If
it cannot, or if a scalar is out of range, the plan returns False, and the stub makes a full launch.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from kernelmacro.model.layout import Slot
from kernelmacro.model.types import BOOL, EnumType, ScalarType, TypeVariable
from kernelmacro.runtime.device.loans import Loan
from kernelmacro.runtime.guards.binding import Scalar
from kernelmacro.runtime.guards.description import Description
from kernelmacro.runtime.guards.geometry import GridAndBlock
from kernelmacro.runtime.guards.scalars import convert
from kernelmacro.runtime.launch.full import Launch, waits
from kernelmacro.runtime.launch.short_path import Plan, Recipe, make_plan
from kernelmacro.runtime.launch.sizes import Shapes, entry, resizer

Adapter = Callable[[Sequence[Any]], Sequence[Any]]

_MOST_PLANS = 1024


def remember(
    description: Description, plans: dict[Any, Plan], key: Any, explicit: GridAndBlock | None, launch: Launch
) -> None:
    """Makes or extends the plan under `key`, unless the launch needed more than a plan can do, such as a copy."""
    plan: Any = plans.get(key)
    if plan is None and not _is_plain(description, launch):
        return
    if plan is None or plan.loaded is not launch.loaded:  # other sizes may need another variant or tuning
        form = _size_slots(launch), [slot.type for slot in launch.loaded.slots if slot.role == "value"]
        if plan is None or plan.form != form:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plans[key] = plan = _make(launch, form)
        plan.loaded = launch.loaded
        plan.shapes.resize = plan.shapes.resize or resizer(launch, form[0])
    sizes = plan.pick([launch.values[at] for at, _ in _passed(launch)])
    plan.shapes.add((explicit, sizes), entry(launch))


def _passed(launch: Launch) -> list[tuple[int, Slot]]:
    """The slots, with their numbers, for which the stub gives values."""
    return [(at, slot) for at, slot in enumerate(launch.loaded.slots) if slot.role != "stride"]


def _is_plain(description: Description, launch: Launch) -> bool:
    bound, device = launch.bound, launch.queue.device
    if launch.loaded.prints or launch.staging.copies or (waits(launch) and not device.on_host):
        return False
    if len({array.owner.library for array in bound.arrays.values() if isinstance(array.owner, Loan)}) > 1:
        return False
    if not all(isinstance(scalar.given, int | float | complex | np.generic) for scalar in bound.scalars.values()):
        return False
    # The stub passes an argument of the type `T` as one number.
    variables = (path for path, part in description.parts.items() if isinstance(part, TypeVariable))
    given = (path for path in variables if path[0] in bound.description.parameters)
    return all(path in bound.scalars and isinstance(bound.scalars[path].type, ScalarType) for path in given)


def _size_slots(launch: Launch) -> list[int]:
    """The positions, among the stub's values, of those that a size guard, the launch shape or the shared size reads."""
    shared, read = launch.loaded.instance.dynamic_shared or "", launch.bound.description.names_read
    return [
        position
        for position, (at, slot) in enumerate(_passed(launch))
        if slot.role in ("length", "extent")
        or (slot.role == "value" and (slot.path[0] in read or f"arguments[{at}]" in shared))
    ]


def _packs_as_given(scalar: Scalar) -> bool:
    """Whether `struct.pack` converts and refuses each value of this class just as the guard would."""
    declared, given = scalar.type, scalar.given
    if isinstance(declared, EnumType):
        return isinstance(given, enum.IntEnum)
    if declared is BOOL:
        return isinstance(given, bool | np.bool_)
    return declared.kind != "c" and not declared.is_narrow_float and not isinstance(given, np.bool_)


def _adapter(launch: Launch) -> Adapter | None:
    """Converts the scalars that `pack` cannot, and takes complex ones apart."""
    scalars = launch.bound.scalars
    steps: list[tuple[int, Any]] = []
    for at, (_, slot) in enumerate(_passed(launch)):
        if slot.role == "value" and slot.path in scalars:
            steps += [] if _packs_as_given(scalars[slot.path]) else [(at, scalars[slot.path].type)]
        elif slot.role == "value" and slot.path[-1] == "real":
            steps.append((at, scalars[slot.path[:-1]].type))

    def adapt(given: Sequence[Any]) -> list[Any]:
        values = list(given)
        for at, declared in steps:
            value = convert(values[at], declared)
            values[at : at + 1] = (value.real, value.imag) if type(value) is complex else (value,)
        return values

    return adapt if steps else None


def _make(launch: Launch, form: tuple[list[int], Any]) -> Plan:
    shapes = Shapes()
    pick = itemgetter(*form[0]) if form[0] else len
    paths = [slot.path for slot in launch.loaded.slots if slot.role == "pointer"]  # the order of the stub's arrays
    owners = [launch.bound.arrays[path].owner for path in paths]
    foreign = tuple(at for at, owner in enumerate(owners) if isinstance(owner, Loan))
    written = tuple(at for at in foreign if paths[at] in launch.bound.description.mutable)
    library, mixed = owners[foreign[0]].library if foreign else None, len(foreign) < len(owners)
    plan = make_plan(
        Recipe(
            launch.queue.state, _adapter(launch), pick, shapes.known, shapes.work_out, library, foreign, written, mixed
        )
    )
    # A plan is a plain function, which is quicker to call than an object, so its data are function attributes.
    vars(plan).update(loaded=launch.loaded, form=form, pick=pick, shapes=shapes)
    return plan
