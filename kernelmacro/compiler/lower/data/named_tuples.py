"""Making named tuples, and their methods. They are tuples that know their class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kernelmacro.compiler.lower.data import series, structs
from kernelmacro.compiler.lower.data.constants import lift
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values.kinds import Static, Tuple, Value
from kernelmacro.model.signature import is_named_tuple


def class_of(value: Value) -> Any:
    """The class of a named tuple, or the value itself if it is such a class."""
    if isinstance(value, Static):
        return value.value if is_named_tuple(value.value) else None
    return value.named if isinstance(value, Tuple) else None


def construct(frame: Frame, cls: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Tuple:
    signature = structs.plain_signature(cls._fields, cls._field_defaults)
    given = structs.bind_arguments(cls.__name__, signature, arguments, keywords)
    return Tuple(tuple(given[n] if n in given else lift(frame, cls._field_defaults[n], n) for n in cls._fields), cls)


def has_method(receiver: Value, name: str) -> bool:
    return class_of(receiver) is not None and (name == "_make" or (name == "_replace" and isinstance(receiver, Tuple)))


def call_method(
    frame: Frame, name: str, receiver: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Tuple:
    cls = class_of(receiver)
    if name == "_make":
        given = structs.bind_arguments(name, structs.plain_signature(["iterable"], {}), arguments, keywords)
        return construct(frame, cls, series.unpacked(frame, given["iterable"]), {})
    assert isinstance(receiver, Tuple)
    return construct(frame, cls, arguments, {**dict(zip(cls._fields, receiver.items, strict=True)), **keywords})
