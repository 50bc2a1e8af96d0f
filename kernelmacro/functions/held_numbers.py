"""Launches whose scalars lie in a GPU's memory. A variant of the kernel loads them, so the host need not wait."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kernelmacro.functions.forms import Form, Operand
from kernelmacro.model.instance import Request
from kernelmacro.model.layout import Slot
from kernelmacro.model.types import F32, ScalarType
from kernelmacro.model.variants import Variant
from kernelmacro.runtime.arrays.reading import describe
from kernelmacro.runtime.device.queues import Queue
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.guards.scalars import rank, type_of_number
from kernelmacro.runtime.launch import full
from kernelmacro.toolchain.errors import ToolchainError


class NeedsValues(Exception):
    """The host has to know the scalars after all."""


def stored_types(form: Form, operand: Operand, given: np.dtype[Any]) -> list[np.dtype[Any]]:
    """The dtypes through which a number goes to be what the kernel loads, or none if a guard must see its value."""
    declared, found = operand.type, type_of_number(given.type(0))
    if not isinstance(declared, ScalarType) or found is None or operand.path[0] in form.kernel._description.names_read:
        return []
    if not (rank(found) <= rank(declared) if declared.kind in "fc" else np.can_cast(given, declared.dtype)):
        return []
    return [declared.dtype, F32.dtype] if declared.is_narrow_float else [declared.dtype]


def held_in(slot: Slot, held: Collection[Path]) -> Path | None:
    """The held number that the slot is, or is a part of."""
    whole = slot.path if slot.path in held else slot.path[:-1]
    return whole if slot.role == "value" and whole in held else None


def prepare(form: Form, values: Mapping[Path, Any], held: Collection[Path], queue: Queue) -> full.Launch | None:
    """The launch, with any values in the slots of the held numbers, or None if it has no threads."""
    kernel, device = form.kernel, queue.device
    ones = {path: of.python_type(1) for path, of, *_ in form.operands if path in held and isinstance(of, ScalarType)}
    given = kernel._tuned(form.given({**values, **ones}), queue)
    bound, shape = full.check_call(kernel._description, given, kernel._shape, device)
    if shape.is_empty:
        return None

    def loading(variant: Variant) -> Variant:
        request = Request(kernel._family.ref, bound.bindings, bound.description.compiler_options(), variant)
        slots = enumerate(request.slots(kernel.signature))
        return variant._replace(in_memory=tuple(number for number, slot in slots if held_in(slot, held)))

    loads = bool(held) and not device.on_host
    try:
        launch = full.prepare(kernel._family, queue, bound, shape, loading if loads else None)
    except ToolchainError:  # a built package has no such variant
        if not loads:
            raise
        raise NeedsValues from None
    loaded = launch.loaded
    numbers = [number for number, slot in enumerate(loaded.slots) if held_in(slot, held)]
    sizes_memory = any(f"arguments[{number}]" in (loaded.instance.dynamic_shared or "") for number in numbers)
    if sizes_memory or (loads and not loaded.variant.in_memory):
        raise NeedsValues
    return launch


def launch(form: Form, values: Mapping[Path, Any], held: Collection[Path], queue: Queue) -> None:
    """Each of the held values is an array with no axes, of the last of its `stored_types`."""
    if (prepared := prepare(form, values, held, queue)) is None:
        return
    memory = {path: describe(values[path], queue.device) for path in held}
    for number, slot in enumerate(prepared.loaded.slots):
        if path := held_in(slot, held):
            is_second = slot.path != path and slot.path[-1] == "imag"
            prepared.values[number] = memory[path].address + is_second * memory[path].dtype.itemsize // 2
    full.run(prepared._replace(bound=prepared.bound._replace(arrays=prepared.bound.arrays | memory)))
