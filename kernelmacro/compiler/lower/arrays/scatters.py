"""Stores through arrays of indices: `a[indices] = v`, `np.add.at`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from kernelmacro.compiler.ir.members import member_address
from kernelmacro.compiler.lower.arrays import (
    elementwise,
    fibres,
    gathers,
    masks,
    overlap,
    stores,
)
from kernelmacro.compiler.lower.data.rearranging import (
    item_at,
    operand_array,
)
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import address_of, offset_of
from kernelmacro.compiler.lower.storage.sweeps import Indices, Length
from kernelmacro.compiler.lower.values.kinds import (
    AnyArray,
    Lazy,
    Value,
    View,
)
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.frontend.items import NotUsable


def scatter(frame: Frame, places: Lazy, value: Value, update: elementwise.Ufunc | None = None) -> None:
    """Stores to the elements that a gather reads, or updates them. Of several stores to one element, the last stays."""
    target = stores.changeable(frame, operand_array(places), value)
    is_plain = isinstance(target, View) and update is None and not frame.unit.in_tiles
    if (
        is_plain
        and (mask := masks.mask_of(frame, places))
        and (whole := masks.unselected(frame, value, mask)) is not None
    ):
        stores.store(frame, target, whole, mask)
        return
    source, lengths = stores.fitted(frame, target, value, sweeps.lengths_of(frame, places))
    if is_plain and (axes := _axis_to_split(frame, places, source)):
        with frame.counting(lengths[axes[0]].value) as index:
            part = fibres.operand_at(frame, source, [count.value for count in lengths], axes[0], index)
            own = fibres.at(frame, places, axes[0], index)
            assert isinstance(own, Lazy)
            stores.next_fibre(frame, target, axes[1], index, [part, *own.operands[1:]])
            opened = _write(frame, own, sweeps.lengths_of(frame, own), part, None)
    else:
        opened = _write(frame, places, lengths, source, update)
    opened.close(value)


def _axis_to_split(frame: Frame, places: Lazy, source: Value) -> tuple[int, int] | None:
    """For `a[[0, 1]] = a[[1, 0]]`: the one axis that keeps the source from being held, and that axis of the target."""
    target, capacities = operand_array(places), places.capacities
    assert isinstance(target, View) and isinstance(places.settings, gathers.Gather)
    if sweeps.can_hold(frame, capacities) or not overlap.views_read(frame, target, [source]):
        return None
    for axis in range(len(capacities)):
        own = places.settings.source_axis(axis, len(target.shape))
        if own is not None and sweeps.can_hold(frame, capacities[:axis] + capacities[axis + 1 :]):
            return axis - len(capacities), own - len(target.shape)
    return None


def _write(
    frame: Frame, places: Lazy, lengths: list[Length], source: Value, update: elementwise.Ufunc | None
) -> stores.Opened:
    target = operand_array(places)
    assert not isinstance(target, Lazy)
    opened = stores.Opened(frame, target, sweeps.lengths_of(frame, target))
    positions = [opened.overlap.anywhere(operand_array(places, n)) for n in range(1, len(places.operands))]
    places = replace(places, operands=(target, *positions))
    source = opened.overlap.anywhere(source) if isinstance(source, AnyArray) else source
    assert isinstance(places.settings, gathers.Gather)
    # In memory, updates of one element are atomic.
    ordered = () if update and isinstance(target, View) else places.settings.own_axes
    opened.copy()
    with ExitStack() as loops:
        indices = [
            loops.enter_context(sweeps.along(frame, n, in_order=axis in ordered)) for axis, n in enumerate(lengths)
        ]
        at, item = gathers.source_indices(frame, places, indices), stores.item_of(frame, source, lengths, indices)
        if update is not None and isinstance(target, View) and frame.unit.options.unchecked and _is_common(target):
            _update_atomically(frame, target, at, item, update)
        elif update is not None:
            old = item_at(frame, opened.written, at)
            opened.write(at, elementwise.Conversion(places.element)(frame, [update(frame, [old, item])]))
        else:
            opened.write(at, item)
    return opened


def _is_common(array: View) -> bool:
    return any(origin.space in ("argument", "shared") for origin in array.origins)


def _update_atomically(frame: Frame, target: View, at: Indices, item: Value, update: elementwise.Ufunc) -> None:
    """Under `unchecked`, no later pass makes an update atomic."""
    of = sweeps.element_type(target)
    name = {np.add: "atomic_add", np.subtract: "atomic_sub"}.get(update.function)
    if name is None or (of.bits < 32 and of.kind != "f"):
        raise NotUsable(f"under `unchecked`, this update of `{target.name}` would not be atomic", "remove `unchecked`")
    address = member_address(address_of(target.pointer, offset_of(frame, at, target.strides)), target.path)
    frame.intrinsic(name, [address, as_number(elementwise.Conversion(of)(frame, [item]))], [of])
