"""`copy.copy`, `copy.deepcopy` and `dataclasses.replace`. They make new objects."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from kernelmacro.compiler.lower.arrays.elementwise import converted
from kernelmacro.compiler.lower.calling import effects
from kernelmacro.compiler.lower.calling.functions import call_method
from kernelmacro.compiler.lower.data import structs
from kernelmacro.compiler.lower.data.elements import read
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.storage.sweeps import element_type
from kernelmacro.compiler.lower.values import identity, objects
from kernelmacro.compiler.lower.values.kinds import Aggregate, AnyArray, Path, Struct, Value, View
from kernelmacro.compiler.lower.values.leaves import member_keys
from kernelmacro.compiler.lower.values.objects import Object
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.diagnostics import did_you_mean

FUNCTIONS = (copy.copy, copy.deepcopy, dataclasses.replace, getattr(copy, "replace", dataclasses.replace))


def call(frame: Frame, function: Any, arguments: Sequence[Value], keywords: Env) -> Value:
    name = f"{function.__module__}.{function.__name__}"
    if len(arguments) != 1 or (keywords and function.__name__ != "replace"):
        raise NotUsable(f"`{name}` takes one value", f"write `{name}(p{', x=v' * (function.__name__ == 'replace')})`")
    value = objects.kept(arguments[0])
    if function is copy.deepcopy:
        return _deep_copy(frame, value)
    if function is not copy.copy:
        return _replaced(frame, name, value, keywords)
    if (method := structs.method_of(frame, value, "__copy__")) is not None:
        return call_method(frame, method, value)
    if isinstance(value, AnyArray):
        return _copied_array(frame, value)
    return dataclasses.replace(value, identity=identity.Identity(), place=None) if isinstance(value, Object) else value


def _copied_array(frame: Frame, array: AnyArray) -> Value:
    return read(frame, converted(frame, array, element_type(array)))


def _deep_copy(frame: Frame, value: Value) -> Value:
    """As in Python, two members that were one object still are."""
    if isinstance(value, AnyArray):
        return _copied_array(frame, value)
    value = tensors.own_copy(frame, value, only_views=True)
    pending: list[Value] = [value]
    for part in pending:
        pending += part.items if isinstance(part, Aggregate) else ()
        if isinstance(part, View) and part.writable:
            raise NotUsable(f"a kernel cannot allocate a copy of `{part.name}`", "assign it to a `km.local` array")
        if structs.method_of(frame, part, "__deepcopy__") is not None:
            raise NotUsable("a kernel cannot call `__deepcopy__`", "make the copy in an ordinary method")
    old = [each.identity for each in effects.distinct_objects([value])]
    new = dict(zip(old, identity.aliasing_among(old, [()] * len(old)).identities(), strict=True))

    def copied(each: Object, _: Path) -> Value:
        return dataclasses.replace(each, identity=new[each.identity], place=None)

    return objects.map_objects(value, copied)


def _replaced(frame: Frame, name: str, value: Value, keywords: Env) -> Value:
    if not isinstance(value, Struct):
        raise NotUsable(f"`{name}` needs a struct, not {describe(value)}", "take `copy.copy` of it, and change that")
    fields = dict(zip(map(str, member_keys(value)), value.items, strict=True))
    for keyword in keywords.keys() - fields.keys():
        remedy = did_you_mean(keyword, fields) or f"it has {', '.join(f'`{field}`' for field in fields)}"
        raise NotUsable(f"`{value.type.item.name}` has no field `{keyword}`", remedy)
    return structs.construct(frame, value.type, [], fields | keywords)
