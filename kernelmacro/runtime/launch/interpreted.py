"""Hands a guarded call to a back end that runs the kernel's own body."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelmacro.model.types import ArrayType, EnumType, ScalarType, StructType, Type, substitute
from kernelmacro.runtime.backends.protocol import Call
from kernelmacro.runtime.device.ordering import ordered
from kernelmacro.runtime.device.queues import Queue
from kernelmacro.runtime.guards.arguments import members_of
from kernelmacro.runtime.guards.binding import Bound
from kernelmacro.runtime.guards.description import Path
from kernelmacro.runtime.guards.geometry import (
    Geometry,
    check_resident,
    check_unread_axes,
    most_resident,
    needs_general,
    over_ranges,
)
from kernelmacro.runtime.launch.family import Family
from kernelmacro.runtime.memory import host_view
from kernelmacro.runtime.modules import items


def interpret(family: Family, queue: Queue, given: Mapping[str, Any], bound: Bound, shape: Geometry) -> None:
    description, options = bound.description, bound.description.compiler_options()
    needs_general(bound, shape, bound.arrays, on_host=True)  # only for the sizes that it refuses
    instance = family.check(bound.bindings, options)
    check_unread_axes(description.name, instance.unread_axes, shape)
    if instance.cooperative:
        check_resident(description.name, shape, most_resident(None, shape.block, 0, queue.device.limits))
    arguments = dict(given)
    for name, passed in description.parameters.items():
        arguments[name] = _rebuild((name,), substitute(passed, bound.bindings), given[name], bound)
    for name, declared, role, *_ in family.signature.parameters:
        if role == "comptime" and bound.bindings[name] is not None and isinstance(declared, ScalarType):
            arguments[name] = bound.bindings[name]
    signature = family.signature._replace(parameters=description.signature.parameters)
    extents = description.case.regrouped(bound.extents) if description.case else bound.extents
    over = None if shape.over is None else tuple(over_ranges(bound))
    call = Call(
        *(family.ref, family.namespace, signature, bound.bindings, options, arguments, extents),
        *(over, shape.grid, shape.block, shape.cluster, instance.cooperative),
    )
    with ordered(queue, bound.uses):
        queue.device.interpret(call)


def _rebuild(path: Path, declared: Type, value: Any, bound: Bound) -> Any:
    if isinstance(declared, ScalarType):
        return declared.python_type(bound.scalars[path].value)
    if isinstance(declared, EnumType):
        return value if hasattr(value, "name") else bound.scalars[path].value
    if isinstance(declared, ArrayType):
        array, element = bound.arrays[path], bound.elements[path]
        return host_view(array._replace(dtype=element) if element.shape else array)
    members = {key: _rebuild((*path, key), member, item, bound) for key, member, item in members_of(declared, value)}
    if not isinstance(declared, StructType):
        return tuple(members.values())
    rebuilt = object.__new__(items.find(declared.item)) if isinstance(value, np.void) else copy.copy(value)
    for name, member in members.items():
        object.__setattr__(rebuilt, str(name), member)
    return rebuilt
