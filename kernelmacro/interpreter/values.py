"""Structs as a running kernel sees them, and the rules for reading, storing and converting values."""

from __future__ import annotations

from functools import singledispatch
from typing import Any, ClassVar

import numpy as np

from kernelmacro.frontend.composites import tensor_type
from kernelmacro.frontend.items import StructItem
from kernelmacro.interpreter import borrows, views
from kernelmacro.interpreter.arrays import conversions
from kernelmacro.interpreter.arrays.conversions import Memory
from kernelmacro.interpreter.numbers import convert, from_numpy, number_type
from kernelmacro.language.types import Tensor
from kernelmacro.language.vector import Vector
from kernelmacro.model.signature import tuple_like
from kernelmacro.model.types import (
    BOOL,
    INT,
    ArrayType,
    EnumType,
    ScalarType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
    members,
    scalar_type,
)


class StructObject:
    """A struct value. Its fields are its own, or lie in an array's memory.

    Each struct has a subclass that holds its methods. Names here avoid those that a field might have.
    """

    __slots__ = ("__weakref__", "_km_fields", "_km_type")
    __array_ufunc__ = None  # so that `f32(2) * struct` reaches `__rmul__` with its f32
    _km_item: ClassVar[StructItem]
    _km_type: StructType
    _km_fields: dict[str, Any] | Memory

    def __getattr__(self, name: str) -> Any:
        field, fields = self._km_field_type(name), self._km_fields
        return fields[name] if isinstance(fields, dict) else _borrowed_with(self, read(fields[name], field))

    def __setattr__(self, name: str, value: Any) -> None:
        field, fields = self._km_field_type(name), self._km_fields
        if isinstance(fields, dict):
            fields[name] = kept(coerce(value, field))
        elif isinstance(field, TensorType):
            views.store(fields[name], ..., value)
        else:
            write(fields[name], field, value)

    def _km_field_type(self, name: str) -> Type:
        for field, field_type in self._km_type.fields:
            if field == name:
                return field_type
        raise AttributeError(f"{self._km_type} has no field or method `{name}`")

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, StructObject) and other._km_type.item == self._km_type.item
        return same and all(getattr(self, name) == getattr(other, name) for name, _ in self._km_type.fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name, _ in self._km_type.fields)
        return f"{self._km_type.item.name}({fields})"


_AGGREGATES = (tuple, StructObject, Vector)


def make_struct(of: StructType, fields: dict[str, Any] | Memory) -> StructObject:
    struct: StructObject = object.__new__(class_of(of))
    object.__setattr__(struct, "_km_type", of)
    object.__setattr__(struct, "_km_fields", fields)
    return struct


@singledispatch
def class_of(named: Type) -> Any:
    """The object by which a kernel names a type. `items.py` adds the case of structs, whose classes hold methods."""
    if isinstance(named, ScalarType):
        return named.python_type
    if type(named) is VectorType:
        return Vector.__class_getitem__((class_of(named.element), named.length))
    return int if isinstance(named, EnumType) else named


def named_type(cls: Any) -> Type | None:
    """The type that a kernel names by this object, if it names one."""
    if isinstance(cls, Type):
        return cls
    if isinstance(cls, type) and issubclass(cls, StructObject):
        declared: StructType = vars(cls)["_km_declared"]
        return declared
    if isinstance(cls, type) and issubclass(cls, Vector) and cls.length:
        return VectorType(scalar_type(cls.element) or INT, cls.length)
    if getattr(cls, "__origin__", None) is Tensor:
        return tensor_type(named_type(cls.__args__[0]) or INT, list(map(int, cls.__args__[1:])))
    if getattr(cls, "__origin__", None) is tuple:
        items = tuple(filter(None, map(named_type, cls.__args__)))
        return TupleType(items) if len(items) == len(cls.__args__) else None
    return scalar_type(cls)


def type_of(value: Any) -> Type | None:
    """The type of a run-time value."""
    if isinstance(value, views.View | np.ndarray):
        view = views.as_view(value)
        return ArrayType(view.element, (None,) * view.ndim, view.memory.flags.writeable)
    if isinstance(value, tuple):
        return TupleType(tuple(filter(None, map(type_of, value))))
    if isinstance(value, StructObject):
        return value._km_type
    return named_type(type(value)) if isinstance(value, Vector) else number_type(value)


def read(memory: Memory, of: Type) -> Any:
    """The element in `memory`. A struct or a vector goes on referring to it, until it is `kept`."""
    if isinstance(of, ScalarType | EnumType):
        return memory.item() if isinstance(of, EnumType) or (of.weak and of is not BOOL) else from_numpy(memory[()])
    if isinstance(of, StructType):
        return make_struct(of, memory)
    if isinstance(of, TensorType):
        return np.asarray(memory)
    if isinstance(of, VectorType):
        vector = object.__new__(class_of(of))
        vector._lanes = views.View(memory, of.element)
        return vector
    return tuple(read(memory[f"f{number}"], item) for number, item in members(of))


def write(memory: Memory, of: Type, value: Any) -> None:
    """Converts the value, and stores it in `memory`."""
    value = own(coerce(value, of), of)
    if not isinstance(of, ScalarType | EnumType):
        _end_borrows_within(memory)
    if isinstance(of, ScalarType | EnumType | VectorType):
        memory[...] = value
    elif isinstance(of, StructType):
        for name, field in of.fields:
            write(memory[name], field, getattr(value, name))
    else:
        for number, item in members(of):
            write(memory[f"f{number}"], item, value[number])


def memory_of(value: Any) -> Memory | None:
    """The memory in which a struct or a vector lies, if it is an array's element."""
    if isinstance(value, StructObject):
        return None if isinstance(value._km_fields, dict) else value._km_fields
    lanes: Any = value._lanes if isinstance(value, Vector) else None
    return lanes.memory if isinstance(lanes, views.View) else None


def _borrowed_with(owner: StructObject, member: Any) -> Any:
    if type(member) is tuple:
        return tuple(_borrowed_with(owner, item) for item in member)
    if isinstance(member, StructObject | Vector) and (borrow := borrows.borrow_of(owner)) is not None:
        borrows.begin(member, borrow._replace(is_argument=False))
    return member


def _end_borrows_within(replaced: Memory) -> None:
    def is_replaced(part: Any, borrow: borrows.Borrow) -> bool:
        memory = memory_of(part)
        is_within = memory is not None and memory.nbytes <= replaced.nbytes and np.may_share_memory(memory, replaced)
        return is_within and not borrow.is_argument

    for part in borrows.ended(is_replaced):
        detach(part)


def detach(value: StructObject | Vector) -> None:
    """Turns an array's element into a snapshot, for every name that holds it."""
    if isinstance(value, StructObject):
        object.__setattr__(value, "_km_fields", own(value)._km_fields)
    else:
        value._lanes = list(value)


def kept(value: Any) -> Any:
    """The value as a name or a field holds it: an array's element is a snapshot, unless it came as an argument."""
    if isinstance(value, tuple | list):
        return tuple_like(value, map(kept, value))
    return own(value) if memory_of(value) is not None and borrows.borrow_of(value) is None else from_numpy(value)


def own(value: Any, of: Type | None = None) -> Any:
    """The value, sharing no struct, vector or field of the type `Tensor` with any other."""
    if isinstance(of, TensorType) and isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(of, TupleType) and isinstance(value, tuple):
        return tuple_like(value, map(own, value, of.items))
    if not isinstance(value, _AGGREGATES):
        return value
    if isinstance(value, tuple):
        return tuple_like(value, map(own, value))
    if isinstance(value, StructObject):
        return make_struct(
            value._km_type, {name: own(getattr(value, name), field) for name, field in value._km_type.fields}
        )
    return type(value)(*value) if isinstance(value, Vector) else value


def coerce(value: Any, to: Type | None) -> Any:
    """A kernel's or the host's value, converted as a store converts. An object that has the type stays itself."""
    if isinstance(to, ScalarType):
        return convert(conversions.single(value), BOOL if to.kind == "b" else to)
    if isinstance(to, EnumType):
        return convert(value, INT) if to.is_int else value
    if isinstance(to, ArrayType):
        if isinstance(value, views.View):
            return views.array_of(value.memory, value.element, to.writable)
        is_generic = isinstance(to.element, TypeVariable)
        return views.array_of(value, conversions.element_type(value) if is_generic else to.element, to.writable)
    if isinstance(to, TensorType):
        return _as_tensor(views.as_numbers(value), to)
    if isinstance(to, TupleType):
        return tuple_like(value, (coerce(item, of) for item, of in zip(value, to.items, strict=True)))
    if isinstance(value, StructObject) or (isinstance(value, Vector) and type_of(value) == to):
        return value
    if isinstance(to, VectorType) and isinstance(to.length, int):
        if isinstance(value, np.ndarray) and value.shape != (to.length,):
            raise ValueError(f"a `{to}` has {to.length} items, and this array has the shape {value.shape}")
        return make_vector(class_of(to), *value)
    if isinstance(to, StructType):
        return make_struct(to, {name: coerce(getattr(value, name), field) for name, field in to.fields})
    return value


def _as_tensor(value: Any, to: TensorType) -> Any:
    if isinstance(to.number, ScalarType) and not (isinstance(value, np.ndarray) and value.dtype == to.number.dtype):
        value = conversions.elements(value, to.number)
    for axis, (length, wanted) in enumerate(zip(np.shape(value), to.shape, strict=True)):
        if isinstance(wanted, int) and length != wanted:
            raise ValueError(f"a `{to}` needs the length {wanted} on axis {axis}, and this array has {length}")
    return value


def make_vector(cls: type[Vector], *lanes: Any) -> Vector:
    """A call of `Vector` or of `Vector[T, n]`."""
    element = scalar_type(cls.element)
    if len(lanes) == 1 and isinstance(lanes[0], Vector):
        lanes = tuple(lanes[0])
    return cls(*(convert(lane, element) if element else lane for lane in lanes))
