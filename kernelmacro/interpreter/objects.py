"""Structs and vectors as Python's objects: snapshots, arguments and copies."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmacro import language
from kernelmacro.interpreter import borrows
from kernelmacro.interpreter.values import StructObject, detach, kept, make_struct, memory_of, read, type_of
from kernelmacro.language.vector import Vector
from kernelmacro.model.signature import tuple_like


def _same_element(value: Any) -> Any:
    """A new object for the same element, which is not borrowed."""
    memory, of = memory_of(value), type_of(value)
    assert memory is not None and of is not None
    return read(memory, of)


def as_argument(value: Any, call: object) -> Any:
    """The argument as the function gets it: it borrows an array's element."""
    if isinstance(value, tuple):
        return tuple_like(value, (as_argument(item, call) for item in value))
    if memory_of(value) is None:
        return value
    outer, element = borrows.borrow_of(value), _same_element(value)
    borrows.begin(element, borrows.Borrow(outer.call if outer else call, is_argument=True))
    return element


def as_result(value: Any, call: object) -> Any:
    """Ends the call's borrows. Returning a borrowed element gives that element; any other gives a snapshot."""
    borrow = borrows.borrow_of(value)
    result = _same_element(value) if borrow is not None and borrow.call is call else kept(value)
    for each in borrows.ended(lambda _, borrow: borrow.call is call):
        detach(each)
    return result


def nested(function: Callable[..., Any]) -> Callable[..., Any]:
    """A nested function or a lambda, which borrows elements as a device function does."""

    def borrowing(*arguments: Any, **keywords: Any) -> Any:
        call = object()
        named = {name: as_argument(value, call) for name, value in keywords.items()}
        return as_result(function(*as_argument(arguments, call), **named), call)

    function.__defaults__ = kept(function.__defaults__)
    function.__kwdefaults__ = {name: kept(value) for name, value in (function.__kwdefaults__ or {}).items()}
    return borrowing


def _copy(value: Any) -> Any:
    if isinstance(value, StructObject) and hasattr(type(value), "__copy__"):
        return value.__copy__()
    if isinstance(value, StructObject):
        return _replace(value)
    if isinstance(value, np.ndarray):
        return value.copy()
    return type(value)(*value) if isinstance(value, Vector) else kept(value)


def _deep_copy(value: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}  # each with its original, which keeps the `id` in use

    def copied(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple_like(part, map(copied, part))
        if isinstance(part, StructObject) and id(part) not in copies:
            fields = {name: copied(getattr(part, name)) for name, _ in part._km_type.fields}
            copies[id(part)] = make_struct(part._km_type, fields), part
        elif isinstance(part, Vector | np.ndarray) and id(part) not in copies:
            copies[id(part)] = _copy(part), part
        return copies[id(part)][0] if id(part) in copies else part

    return copied(value)


def _replace(struct: StructObject, /, **changes: Any) -> StructObject:
    struct = kept(struct)
    made = make_struct(struct._km_type, {name: kept(getattr(struct, name)) for name, _ in struct._km_type.fields})
    for name, value in changes.items():
        setattr(made, name, value)
    return made


def over_snapshots(iterator: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    return iterator(*kept(arguments), **options)


# What a kernel calls in place of each function.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    copy.copy: _copy,
    copy.deepcopy: _deep_copy,
    language.stop_gradient: _deep_copy,
    dataclasses.replace: _replace,
    getattr(copy, "replace", dataclasses.replace): _replace,
}
