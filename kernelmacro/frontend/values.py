"""Compile-time values: which are types, and how they become plain data."""

from __future__ import annotations

import enum
from functools import cache
from types import FunctionType
from typing import Any, get_args, get_origin

import numpy as np

from kernelmacro import language
from kernelmacro.frontend.items import Item, KernelItem, NotUsable, StructConstant, StructItem, TopLevelLink, Vectorised
from kernelmacro.model import library
from kernelmacro.model.signature import EnumMember, Frozen, NamedValue, SliceValue, StructValue
from kernelmacro.model.types import EnumType, ScalarType, Type, enum_type, scalar_type

PASS_IT = "pass it to the kernel as a parameter"


@cache
def enum_class(described: EnumType) -> Any:
    """The one class that stands for this enum in this process, so that its members compare by identity."""
    create: Any = enum.IntEnum if described.is_int else enum.Enum
    return create(described.name, list(described.members))


def as_type(value: Any) -> Type | None:
    """The type that a compile-time value stands for, if it stands for one."""
    if isinstance(value, Type):
        return value
    if isinstance(value, StructItem):
        return None if value.generics else value.type
    if isinstance(value, enum.EnumMeta):
        return enum_type(value) if len(value.__members__) else None  # type: ignore[arg-type]
    return None if get_origin(value) else scalar_type(value)


def freeze(value: Any) -> Frozen:
    """The value as plain data. Raises NotUsable if it cannot be baked into an instance."""
    if isinstance(value, enum.Enum):
        return EnumMember(enum_type(type(value)), value.name)
    if value is None or isinstance(value, str | int | float | complex | np.generic | EnumMember):
        return value
    if value is ... or isinstance(value, NamedValue | SliceValue):
        return value
    if isinstance(value, slice):
        return SliceValue(*map(freeze, (value.start, value.stop, value.step)))
    if isinstance(value, tuple):
        items = tuple(map(freeze, value))
        return NamedValue(type(value).__name__, value._fields, items) if hasattr(value, "_fields") else items
    if isinstance(value, StructConstant):
        item = value.struct.ref if isinstance(value.struct, StructItem) else value.struct.item
        return StructValue(item, tuple((name, freeze(field)) for name, field in value.fields.items()))
    if isinstance(value, language.Vector):
        return tuple(value)
    if (named := as_type(value)) is not None:
        return named
    if isinstance(value, Item) and not isinstance(value, KernelItem):
        return value.ref
    if (reference := library.reference_to(value)) is not None:
        return reference
    remedy = "use a number, a string, None, an enum member, a type, a device function, or a tuple of these"
    raise NotUsable(f"{describe(value)} cannot be baked into a kernel", remedy)


def readable(name: str, value: Any) -> Any:
    """The value of a global, if a kernel may read it. Other constant expressions may also read lists and the like."""
    if isinstance(value, TopLevelLink):
        return value.kernel
    for part in value if isinstance(value, tuple) else (value,):
        if isinstance(part, list | dict | set):
            what = f"`{name}` {'is' if part is value else 'holds'} {describe(part)}"
            remedy = "make it a tuple or a NumPy array, or " + PASS_IT
            raise NotUsable(f"{what}, which can change, so a kernel cannot read it", remedy)
        if isinstance(part, FunctionType) and part.__name__ == "<lambda>":
            raise NotUsable(f"`{name}` is a lambda, which runs only on the host", "write a `#[device]` function")
        if isinstance(part, np.ndarray) and part.dtype.kind in "OUSMm":
            raise NotUsable(f"`{name}` is an array of `{part.dtype}`, which a kernel cannot read", "store numbers")
        if isinstance(part, tuple | Vectorised):
            readable(name, part.function if isinstance(part, Vectorised) else part)
    return value


def describe(value: Any) -> str:
    """A few words for a value, to put in a message."""
    if isinstance(value, Item):
        return f"the {'kernel' if isinstance(value, KernelItem) else 'item'} `{value.name}`"
    if isinstance(value, enum.Enum):
        return f"`{type(value).__name__}.{value.name}`"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge integer"
    if value is None or isinstance(value, int | float | complex | np.generic):
        return f"`{value}`"
    if isinstance(value, str):
        return f"the string {value[:40]!r}"
    if (named := as_type(value)) is not None:
        return f"the type `{named}`"
    if isinstance(name := getattr(value, "__name__", None), str):
        return f"`{name}`" if not get_args(value) else f"`{name}[...]`"
    kind = "array" if isinstance(value, np.ndarray) else "struct" if isinstance(value, StructConstant) else None
    kind = kind or type(value).__name__
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"


def sized(stored: Type) -> Type:
    """The type as an array holds it: `float` is `f64` there."""
    return stored.sized if isinstance(stored, ScalarType) else stored
