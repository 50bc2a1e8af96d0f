"""Compile-time values as the host passes them, as the compiler takes them, and as keys.

An ArgumentError from here gives only the reason. The caller adds the names of the kernel and the parameter.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import numpy as np

from kernelmacro.model.signature import (
    Bindings,
    EnumMember,
    Frozen,
    Generic,
    NamedValue,
    Signature,
    SliceValue,
    tuple_class,
)
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.types import (
    INT,
    ArrayType,
    EnumType,
    ScalarType,
    StructType,
    TupleType,
    Type,
    VectorType,
    enum_type,
    scalar_type,
    substitute,
)
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.scalars import convert, member_value, shown, type_of_number
from kernelmacro.runtime.modules import items

TYPES = (ScalarType, EnumType, ArrayType, TupleType, VectorType, StructType)


def key(value: Any) -> Any:
    """Equal only for values that give the same instance: 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(key, value)
    if isinstance(value, slice):
        return slice, *map(key, (value.start, value.stop, value.step))
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    return type(value), repr(value) if isinstance(value, float | complex) else value


def spell(frozen: Frozen) -> str:
    """Text that tells a value from every other, and is the same in each process."""
    if isinstance(frozen, ItemRef):
        return f"{frozen!r} in {frozen.snapshot and frozen.snapshot.digest}"
    if isinstance(frozen, np.generic):
        return f"{frozen.dtype.name}:{frozen.tobytes().hex()}"
    if isinstance(frozen, StructType):
        return f"{spell(frozen.item)}{spell(frozen.arguments)}"
    if isinstance(frozen, TupleType):
        return f"TupleType{spell(frozen.items)}"
    if isinstance(frozen, tuple):
        return f"{type(frozen).__name__}({', '.join(map(spell, frozen))})"
    return hex(frozen) if type(frozen) is int else repr(frozen)


def spell_bindings(bindings: Bindings) -> str:
    return ", ".join([f"{name}={spell(bindings[name])}" for name in sorted(bindings)])


def freeze(value: Any) -> Frozen:
    """The plain data for a compile-time value."""
    if value is None or type(value) in (bool, int, float, complex, str) or isinstance(value, (*TYPES, EnumMember)):
        return value
    if isinstance(value, enum.Enum) and value.name in type(value).__members__:
        return EnumMember(enum_type(type(value)), value.name)
    if value is ... or isinstance(value, NamedValue | SliceValue):
        return value
    if isinstance(value, slice):
        return SliceValue(*map(freeze, (value.start, value.stop, value.step)))
    if isinstance(value, tuple):
        parts = tuple(map(freeze, value))
        return NamedValue(type(value).__name__, value._fields, parts) if hasattr(value, "_fields") else parts
    if isinstance(value, str):
        return str.__str__(value)
    if (number := type_of_number(value)) is not None:
        return number.python_type(value)
    if (named := _named_type(value)) is not None:
        return named
    is_item = isinstance(value, type) or not hasattr(value, "__km_type__")
    if isinstance(ref := getattr(value, "__km_item__", value), ItemRef) and is_item:
        return ref
    from kernelmacro.model.library import reference_to

    if (ref := reference_to(value)) is not None:
        return ref
    remedy = "mark the function with #[device] in a .kpy file" if callable(value) else "pass it at run time"
    raise ArgumentError(
        "expected a compile-time value (a number, str, None, enum member, type, device function or a tuple of these), "
        f"but got {shown(value)}; {'use a tuple' if isinstance(value, list) else remedy}"
    )


def _named_type(value: Any) -> Type | None:
    if get_origin(value) is tuple:
        return TupleType(tuple(map(freeze, get_args(value))))
    if (scalar := scalar_type(value)) is not None or not isinstance(value, type):
        return scalar
    if issubclass(value, enum.Enum):
        return enum_type(value)
    cls: Any = value
    if hasattr(cls, "__km_type__"):
        return cls.__km_type__ if cls.__km_arguments__ or not cls.__km_generics__ else None
    element = scalar_type(getattr(cls, "element", None))
    return element and VectorType(element, cls.length)


def thaw(frozen: Frozen, namespace: Mapping[str, Any]) -> Any:
    """The host's value, where this process has one. `freeze` takes the result in any case."""
    if isinstance(frozen, EnumMember):
        return getattr(namespace.get(frozen.enum.name), frozen.name, frozen)
    if isinstance(frozen, ScalarType):
        return frozen.python_type
    if isinstance(frozen, SliceValue):
        return slice(*thaw(tuple(frozen), namespace))
    if isinstance(frozen, NamedValue):
        return tuple_class(frozen.name, frozen.fields)(*thaw(frozen.items, namespace))
    if isinstance(frozen, ItemRef):
        return items.find(frozen) or frozen
    return tuple(thaw(item, namespace) for item in frozen) if type(frozen) is tuple else frozen


def in_formula(frozen: Frozen) -> Any:
    """The value that a compile-time name has in a launch shape or a guard, where arithmetic is exact."""
    if isinstance(frozen, EnumMember):
        return dict(frozen.enum.members)[frozen.name] if frozen.enum.is_int else frozen
    if isinstance(frozen, NamedValue):
        return tuple_class(frozen.name, frozen.fields)(*in_formula(frozen.items))
    if type(frozen) is tuple:
        return tuple(map(in_formula, frozen))
    return frozen.item() if isinstance(frozen, np.generic) else frozen


def conform(frozen: Frozen, declared: Any) -> Frozen:
    """The value as the type in `Comptime[declared]`."""
    if isinstance(declared, ScalarType):
        number = in_formula(frozen)
        if declared is INT and type(number) is int:
            return number  # constants are exact, at any size
        return declared.python_type(convert(number, declared))
    if isinstance(declared, EnumType):
        if isinstance(frozen, EnumMember):
            if frozen.enum.name != declared.name or frozen.name not in dict(declared.members):
                raise ArgumentError(f"expected a member of {declared}, but got {frozen.enum}.{frozen.name}")
            return EnumMember(declared, frozen.name)
        value = member_value(frozen, declared)
        return EnumMember(declared, next(name for name, member in declared.members if member == value))
    if isinstance(declared, TupleType):
        if isinstance(frozen, NamedValue):
            return frozen._replace(items=conform(frozen.items, declared))
        if type(frozen) is not tuple or len(frozen) != len(declared.items):
            raise ArgumentError(f"expected {declared}, but got {shown(frozen)}")
        return tuple(map(conform, frozen, declared.items))
    if declared == "str" and not isinstance(frozen, str):
        raise ArgumentError(f"expected str, but got {shown(frozen)}")
    return frozen


def expected_type(generic: Generic) -> str:
    return f"a type of the kind {generic.bound}" if generic.bound else " or ".join(map(str, generic.choices))


def type_argument(generic: Generic, value: Any) -> Type:
    """The type that a class, a dtype or its name gives to a type variable."""
    try:
        named = freeze(np.dtype(value) if isinstance(value, str) else value)
    except TypeError:
        named = None
    if not isinstance(named, TYPES):
        raise ArgumentError(f"expected a type such as km.f32, but got {shown(value)}")
    found: Type = named.sized if isinstance(named, ScalarType) else named
    if not generic.accepts(found):
        raise ArgumentError(f"expected {expected_type(generic)} for {generic.name}, but got {found}")
    return found


def settle(signature: Signature, name: str, bindings: Bindings) -> Frozen:
    """A binding's value converted to its parameter's declared type, with the type variables in `bindings`."""
    frozen = bindings[name]
    parameter = next((parameter for parameter in signature.parameters if parameter.name == name), None)
    if parameter is None or parameter.type is None or (frozen is None and parameter.optional):
        return frozen
    declared = parameter.type if isinstance(parameter.type, str) else substitute(parameter.type, bindings)
    if parameter.role == "comptime":
        return conform(frozen, declared)
    return convert(in_formula(frozen), declared) if isinstance(declared, ScalarType | EnumType) else frozen
