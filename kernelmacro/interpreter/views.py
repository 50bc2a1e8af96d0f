"""Arrays as a running kernel sees them. An element may hold an array, so this and `values` use each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelmacro.interpreter import values
from kernelmacro.interpreter.arrays import conversions
from kernelmacro.interpreter.arrays.conversions import Memory
from kernelmacro.interpreter.arrays.indexing import FromEnd, checked_key
from kernelmacro.interpreter.numbers import from_numpy
from kernelmacro.model.layout import layout
from kernelmacro.model.types import (
    ScalarType,
    TensorType,
    Type,
    VectorType,
    members,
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
        return self.memory.dtype if isinstance(self.element, ScalarType) else values.class_of(self.element)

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
        return (values.own(self[k]) for k in range(len(self)))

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
        return values.read(part, self.element) if self._is_element(part) else View(part, self.element)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            return store(self.__getattr__(index), slice(None) if self.ndim else (), value)
        if self._reaches_lanes(index):
            return store(self.memory, index, as_numbers(value))
        part = self.locate(index)
        if self._is_element(part):
            values.write(part, self.element, value)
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
            value = [values.coerce(value, self.element)] * len(self)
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
