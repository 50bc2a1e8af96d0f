"""Which variant of an instance a launch needs.

A plan's key holds the low bits of each address, and the strides of each array that is not contiguous. So the variant
follows from that key and the sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import gcd

from kernelmacro.model.instance import Instance
from kernelmacro.model.layout import NARROW_LIMIT, most_lanes
from kernelmacro.model.variants import FIRST, FORMS, GENERAL, UNALIGNED, WIDEST_ACCESS, Variant, bound_of, slot_name
from kernelmacro.runtime.guards.binding import Bound
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.guards.geometry import Geometry, needs_general
from kernelmacro.runtime.memory import Borrowed, span

Arrays = Mapping[Path, Borrowed]


def choose(bound: Bound, geometry: Geometry, arrays: Arrays, on_host: bool, first: Callable[[], Instance]) -> Variant:
    """`arrays` are as the device will see them. `first` gives the first variant, which says what matters to it."""
    general = needs_general(bound, geometry, arrays, on_host)
    if bound.description.options.has_tiles:
        general = general and (needs_general(bound, geometry, {}, on_host) or _reach_far(bound, arrays))
        forms = ((slot_name(path), _form(array, on_host)) for path, array in arrays.items())
        different = tuple(sorted(pair for pair in forms if pair[1] != FIRST.rest))
        return Variant(general, FIRST.rest, different, _bounds(bound, first().wanted_bounds))
    if general or on_host:
        return GENERAL if general else FIRST
    misaligned = {slot_name(path) for path, array in arrays.items() if array.address % WIDEST_ACCESS}
    return UNALIGNED if misaligned and misaligned.intersection(first().needs_aligned) else FIRST


def passed_stride(array: Borrowed, axis: int) -> int:
    """In elements. One that no access uses may be anything, so it is passed as 0, which keeps every promise."""
    return array.strides[axis] // array.dtype.itemsize if array.shape[axis] > 1 and 0 not in array.shape else 0


def _reach_far(bound: Bound, arrays: Arrays) -> bool:
    spans = ((*span(array), array.dtype.itemsize // most_lanes(array.dtype)) for array in arrays.values())
    is_far = any(high - low > NARROW_LIMIT * itemsize for low, high, itemsize in spans)
    return is_far and bound.description.options.address_type != "i64"


def _form(array: Borrowed, on_host: bool) -> str:
    """The best form that the array has. The host's code is promised no alignment, so there every array counts as it."""
    shape, itemsize = array.shape or (1,), array.dtype.itemsize
    strides = [passed_stride(array, axis) for axis in range(len(array.shape))] or [0]
    for name, (axis, aligned, whole) in FORMS.items():
        if axis is None:
            break
        if len(shape) < -axis or not (strides[axis] == 1 or shape[axis] == 1 or 0 in shape):
            continue
        others = strides[:axis] + strides[len(shape) + axis + 1 :]
        steps = gcd(*others, shape[axis] * whole) * itemsize
        if on_host or not aligned or gcd(array.address, steps) % WIDEST_ACCESS == 0:
            return name
    return "strided"


def for_the_copy_engine(variant: Variant, arrays: Arrays) -> Variant:
    """It takes no array with an empty axis, or one that goes backwards or stands still. So those count as unaligned."""
    forms = dict(variant.forms)
    for path, array in arrays.items():
        axes, (axis, aligned, _) = zip(array.shape, array.strides, strict=True), variant.form(slot_name(path))
        if aligned and not all(length == 1 or (length and stride > 0) for length, stride in axes):
            forms[slot_name(path)] = "unaligned" if axis == -1 else "transposed_unaligned"
    return variant._replace(forms=tuple(sorted(forms.items())))


def _bounds(bound: Bound, wanted: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
    if not wanted:
        return ()
    lengths = {slot_name(path, axis): n for path, shape in bound.shapes.items() for axis, n in enumerate(shape)}
    lengths |= bound.extents
    return tuple(sorted((name, power) for name, most in wanted if (power := bound_of(lengths[name])) <= most))
