"""Arrays and structs as a running kernel sees them, and the rules for storing values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import singledispatch
from typing import Any, ClassVar

import numpy as np

from kernelmacro.frontend.composites import tensor_type
from kernelmacro.frontend.items import StructItem
from kernelmacro.interpreter import borrows
from kernelmacro.interpreter.arrays import conversions
from kernelmacro.interpreter.arrays.conversions import Memory
from kernelmacro.interpreter.arrays.indexing import FromEnd, checked_key
from kernelmacro.interpreter.numbers import convert, from_numpy, number_type
from kernelmacro.language.types import Tensor
from kernelmacro.language.vector import Vector
from kernelmacro.model.layout import layout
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


class View:
    """An array of structs, vectors or tuples, or a vector's own lanes. A vector takes up the last axis of `memory`."""

    __slots__ = ("element", "memory", "shape")

    def __init__(self, memory: Memory, element: Type) -> None:
        self.memory = memory
        self.element = element
        self.shape: tuple[int, ...] = memory.shape[:-1] if isinstance(element, VectorType) else memory.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def itemsize(self) -> int:
        return layout(self.element).itemsize

    @property
    def dtype(self) -> Any:
        return self.memory.dtype if isinstance(self.element, ScalarType) else class_of(self.element)

    def rearranged(self, function: Callable[[Memory], Any]) -> Any:
        """The result of one of NumPy's functions, such as `transpose`, that leaves each element whole."""
        items, is_vector = self.memory, isinstance(self.element, VectorType)
        if is_vector:
            items = items.view([("lanes", items.dtype, items.shape[-1:])])[..., 0]
        result = function(items)
        if not isinstance(result, np.ndarray):
            return result
        return View(result["lanes"] if is_vector else result, self.element)

    @property
    def T(self) -> Any:
        return self.memory.T if self.ndim == 1 and has_lanes(self) else self.rearranged(np.transpose)

    @property
    def mT(self) -> Any:
        return self.rearranged(np.matrix_transpose)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (own(self[k]) for k in range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return iter(View(self.memory[::-1], self.element))

    def fill(self, value: Any) -> None:
        self._assign(value)

    def __getattr__(self, name: str) -> Any:
        """The view of one field, or one lane, of each element."""
        if name.startswith("__"):  # which `copy` asks of an object whose slots are not yet set
            raise AttributeError(name)
        for key, member in members(self.element):
            element = member.sized if isinstance(member, ScalarType) else member
            if not isinstance(self.element, VectorType):
                if name == (key if isinstance(key, str) else f"f{key}"):
                    return array_of(self.memory[name], element)
            elif name == "xyzw"[int(key) : int(key) + 1]:
                return array_of(self.memory[..., int(key)], element)
        raise AttributeError(f"`{self.element}` has no field `{name}`")

    def locate(self, index: Any) -> Memory:
        """The memory that an index selects, without axes for a single number."""
        key = checked_key(index, self.shape)
        lanes = [slice(None)] * (self.memory.ndim - self.ndim)
        return self.memory[(*key, *lanes) if any(part is Ellipsis for part in key) else (*key, ...)]

    def _reaches_lanes(self, index: Any) -> bool:
        """Whether an array of vectors is indexed as the array of numbers that it is."""
        if not has_lanes(self):
            return False
        parts = index if isinstance(index, tuple) and type(index) is not FromEnd else (index,)
        gathers = any(conversions.is_sequence(part.value if type(part) is FromEnd else part) for part in parts)
        taken = sum(part is not None and part is not ... for part in parts)
        return gathers or taken > self.ndim or any(part is ... for part in parts[:-1])

    def _is_element(self, part: Memory) -> bool:
        return part.ndim == self.memory.ndim - self.ndim

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self.__getattr__(index)
        if self._reaches_lanes(index):
            return from_numpy(self.memory[checked_key(index, self.memory.shape)])
        part = self.locate(index)
        return read(part, self.element) if self._is_element(part) else View(part, self.element)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            return store(self.__getattr__(index), slice(None) if self.ndim else (), value)
        if self._reaches_lanes(index):
            return store(self.memory, index, as_numbers(value))
        part = self.locate(index)
        if self._is_element(part):
            write(part, self.element, value)
        else:
            View(part, self.element)._assign(value)

    def _assign(self, value: Any) -> None:
        if has_lanes(self) and isinstance(numbers := as_numbers(value), np.ndarray):
            return store(self.memory, ..., numbers)
        if isinstance(value, View):
            if value.ndim > self.ndim or any(
                n not in (1, wanted) for n, wanted in zip(value.shape[::-1], self.shape[::-1], strict=False)
            ):
                raise ValueError(f"could not copy an array of shape {value.shape} into shape {self.shape}")
            lanes = value.memory.shape[value.ndim :]
            value = View(np.broadcast_to(value.memory.copy(), self.shape + lanes), value.element)
        else:
            value = [coerce(value, self.element)] * len(self)
        for position, item in enumerate(value):
            self[position] = item

    def __repr__(self) -> str:
        return repr(self.memory)


def has_lanes(value: Any) -> bool:
    return isinstance(value, View) and isinstance(value.element, VectorType)


def as_numbers(value: Any) -> Any:
    """An array of vectors as the array with one more axis that it is, also within a sequence."""
    if type(value) in (tuple, list):
        return type(value)(map(as_numbers, value))
    return np.asarray(value.memory) if has_lanes(value) else value


def array_of(memory: Memory, element: Type, writable: bool = True) -> Memory | View:
    """An array as a kernel sees it: NumPy's own if it holds numbers, and else a View."""
    if not writable and memory.flags.writeable:
        memory = memory.view()
        memory.flags.writeable = False
    return np.asarray(memory) if isinstance(element, ScalarType | TensorType) else View(memory, element)


def as_view(array: Memory | View) -> View:
    """Any array, with its memory and its element type."""
    return array if isinstance(array, View) else View(array, conversions.element_type(array))


def store(array: Memory | View, index: Any, value: Any) -> None:
    """`array[index] = value`."""
    if isinstance(array, View):
        array[index] = value
    else:
        conversions.store(array, checked_key(index, array.shape), as_numbers(value))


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
            store(fields[name], ..., value)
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
    if isinstance(value, View | np.ndarray):
        view = as_view(value)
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
        vector._lanes = View(memory, of.element)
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
    return lanes.memory if isinstance(lanes, View) else None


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
        if isinstance(value, View):
            return array_of(value.memory, value.element, to.writable)
        is_generic = isinstance(to.element, TypeVariable)
        return array_of(value, conversions.element_type(value) if is_generic else to.element, to.writable)
    if isinstance(to, TensorType):
        return _as_tensor(as_numbers(value), to)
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
