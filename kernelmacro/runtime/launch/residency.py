"""Answers `Kernel.max_grid`."""

from __future__ import annotations

from typing import Any

from kernelmacro.model.signature import Bindings
from kernelmacro.model.variants import FIRST, GENERAL
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.errors import ShapeError, UnboundError
from kernelmacro.runtime.guards import geometry
from kernelmacro.runtime.guards.description import Description
from kernelmacro.runtime.launch.family import Family


def max_grid(description: Description, family: Family, bindings: Bindings, sizes: Any, device: Device) -> int:
    """For ordinary arrays. A grid past the declared one runs the general variant, which may need more registers."""
    name, options, limits = description.name, description.compiler_options(), device.limits
    block = geometry.dim3(name, "block", sizes)
    if 0 in block or options.over is not None:
        raise ShapeError(f"{name}.max_grid(block) needs a block with threads, and a kernel without over=")
    geometry.check_threads(name, block, limits.threads, "the device's limit")
    found = []
    for variant in (FIRST, GENERAL) if options.grid and not device.on_host else (FIRST,):
        loaded = family.load(bindings, options, variant, device) if device.target else None
        instance = loaded.instance if loaded else family.check(bindings, options)
        geometry.check_block(name, instance.block, block)
        if "arguments[" in (instance.dynamic_shared or ""):
            remedy = f"fix those that size it, as in {name}.link(N=...).max_grid(block)"
            raise UnboundError(f"the shared memory of {name} depends on its arguments: {remedy}")
        shared = geometry.shared_bytes(name, instance, (), block, limits)
        found.append(geometry.most_resident(loaded.function if loaded else None, block, shared, limits))
    return min(found)
