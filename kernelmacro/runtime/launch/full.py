"""A full launch, in three steps: `check_call`, `prepare` and `run`. It serves each call that no plan takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any

from kernelmacro.model.layout import Slot
from kernelmacro.model.records import NamedTuple
from kernelmacro.model.variants import FIRST, Variant
from kernelmacro.runtime.arrays.reading import describe
from kernelmacro.runtime.backends.protocol import Device, LaunchShape
from kernelmacro.runtime.device.ordering import ordered
from kernelmacro.runtime.device.queues import Queue
from kernelmacro.runtime.device.reports import Record
from kernelmacro.runtime.errors import LaunchError
from kernelmacro.runtime.guards import geometry, variants
from kernelmacro.runtime.guards.array_guards import check_arrays
from kernelmacro.runtime.guards.binding import Bound, bind
from kernelmacro.runtime.guards.description import Description, Path
from kernelmacro.runtime.guards.size_guards import check_sizes
from kernelmacro.runtime.launch.family import Family, Loaded
from kernelmacro.runtime.launch.staging import Staging
from kernelmacro.runtime.memory import Borrowed


class Launch(NamedTuple):
    """All that a launch needs, worked out before anything is copied."""

    family: Family
    queue: Queue
    bound: Bound
    staging: Staging
    loaded: Loaded
    values: list[Any]  # one for each slot
    shape: LaunchShape

    def start(self, record: Record, queue: Queue) -> None:
        launch, (grid, block, shared) = self.loaded.function.launch, self.shape
        try:
            if queue.device.on_host:
                launch(grid, block, self.loaded.pack(*self.values, record.address), shared, None)
            else:
                launch(self.shape, self.values, record.address, queue.handle)
        except queue.device.errors as error:
            name = self.bound.description.name
            raise LaunchError(f"{name}: the driver refused grid {grid}, block {block}: {error}") from error
        queue.queued += 1


def check_call(
    description: Description, given: Mapping[str, Any], explicit: geometry.GridAndBlock | None, device: Device
) -> tuple[Bound, geometry.Geometry]:
    """Takes a call through every guard. Raises ArgumentError or LaunchError with the reason if one fails."""
    bound = bind(description, given, partial(describe, device=device))
    check_arrays(bound)
    check_sizes(bound)
    return bound, geometry.resolve(bound, explicit, device.limits)


def prepare(
    family: Family,
    queue: Queue,
    bound: Bound,
    shape: geometry.Geometry,
    adapt: Callable[[Variant], Variant] | None = None,
) -> Launch:
    """Picks the variant, which `adapt` may change, and compiles it if need be."""
    description, device = bound.description, queue.device
    staging = Staging(queue, bound)
    options, target = description.compiler_options(), device.target
    assert target is not None
    first = partial(family.instance, bound.bindings, options, FIRST, target)
    variant = variants.choose(bound, shape, staging.arrays, device.on_host, first)
    variant, load = adapt(variant) if adapt else variant, partial(family.load, bound.bindings, options)
    if (loaded := load(variant, device)).instance.tensor_maps:
        loaded = load(variants.for_the_copy_engine(variant, staging.arrays), device)
    if loaded.instance.tensor_cores:
        from kernelmacro.runtime.launch.self_check import can_be_trusted

        if not can_be_trusted(family, queue, loaded.instance.tensor_cores):
            loaded = load(variant, device, is_plain=True)
    values = [_slot_value(slot, bound, staging.arrays) for slot in loaded.slots]
    return Launch(family, queue, bound, staging, loaded, values, fit(description.name, loaded, shape, values, device))


def fit(name: str, loaded: Loaded, shape: geometry.Geometry, values: Any, device: Device) -> LaunchShape:
    """The shape as the device takes it, if this binary can run with it."""
    if shape.over is not None and loaded.instance.block and not device.on_host:
        return _for_tiles(name, loaded, prod(shape.over), values, device)
    geometry.check_block(name, loaded.instance.block, shape.block)  # the compiler may know more than `resolve` does
    geometry.check_unread_axes(name, loaded.instance.unread_axes, shape)
    shared = geometry.shared_bytes(name, loaded.instance, values, shape.block, device.limits)
    geometry.check_threads(name, shape.block, loaded.function.max_threads, "the limit for this kernel's registers")
    if loaded.instance.cooperative:
        limit = geometry.most_resident(loaded.function, shape.block, shared, device.limits)
        geometry.check_resident(name, shape, limit)
    return shape.over if shape.over is not None and device.on_host else shape.grid, shape.block, shared


def _for_tiles(name: str, loaded: Loaded, tiles: int, values: Any, device: Device) -> LaunchShape:
    instance, function, limits = loaded.instance, loaded.function, device.limits
    assert instance.block is not None
    geometry.check_threads(name, instance.block, limits.threads, "the device's limit")
    shared = geometry.shared_bytes(name, instance, values, instance.block, limits)
    most = (
        geometry.most_resident(function, instance.block, shared, limits) if instance.is_persistent else limits.grid[0]
    )
    return (min(tiles, max(most, 1)), 1, 1), instance.block, shared


def _slot_value(slot: Slot, bound: Bound, arrays: Mapping[Path, Borrowed]) -> Any:
    role, path, _, axis = slot
    if role == "extent":
        return bound.extents[str(path[0])]
    if role == "value":
        scalar = bound.scalars.get(path)
        return scalar.value if scalar else getattr(bound.scalars[path[:-1]].value, str(path[-1]))
    array = arrays[path]
    if role == "pointer":
        return array.address
    return array.shape[axis] if role == "length" else variants.passed_stride(array, axis)


def waits(launch: Launch) -> bool:
    return launch.queue.device.on_host or launch.staging.has_host_arrays or not launch.bound.arrays


def run(launch: Launch) -> None:
    if waits(launch):
        return _run_and_wait(launch)
    queue, uses = launch.queue, launch.bound.uses
    with ordered(queue, uses, may_move=True) as chosen, chosen.lock if launch.loaded.prints else nullcontext():
        record = chosen.record
        if launch.loaded.prints:
            record.open_log()
        if (record.words[0] or record.log_is_filling) and not chosen.may_be_capturing():
            chosen.deliver()
        launch.start(record, chosen)


def _run_and_wait(launch: Launch) -> None:
    queue, staging, bound = launch.queue, launch.staging, launch.bound
    with ordered(queue, bound.uses, waits=f"{bound.description.name}(), given an array in host memory or no array,"):
        record = queue.state.take_record()  # after an exception the kernel may still be running, so it is not put back
        if launch.loaded.prints:
            record.open_log()
        staging.copy_in()
        try:
            launch.start(record, queue)
        except BaseException:
            if queue.device.on_host:
                record.take()  # the lines printed before a race or Ctrl-C
            raise
        staging.copy_out()
    queue.finish()
    staging.finish()
    try:
        queue.deliver_all()  # lines and a fault from earlier launches come first
    finally:
        fault = record.take()
        queue.state.spare_records.append(record)
    if fault is not None:
        raise fault
