"""Takes a call's structs, tuples and vectors apart, so that later steps see one flat list of arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from kernelmacro.model.types import (
    ArrayType,
    StructType,
    TensorType,
    TupleType,
    Type,
    VectorType,
    is_vector,
    members,
    starred_axis,
)
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import Description, Path
from kernelmacro.runtime.guards.scalars import shown

COMPOUND = (StructType, TupleType, VectorType)

Argument: TypeAlias = tuple[Path, Type, Any]  # where it is, its declared type and its value
Reader: TypeAlias = Callable[[Any], Any]  # from an array to an object with its `shape` and its NumPy `dtype`


def take_apart(description: Description, arguments: Iterable[Argument], read: Reader) -> list[Argument]:
    """Each argument, followed by its fields and items. An array is replaced by what `read` gives."""
    flat: list[Argument] = []
    for path, declared, value in arguments:
        try:
            inner = members_of(declared, value) if isinstance(declared, COMPOUND) else None
            if isinstance(declared, ArrayType):
                value = _native(read(_as_array(value, declared)))
            flat.append((path, declared, value))
        except ArgumentError as reason:
            raise description.refusal(path, reason) from None
        if inner is not None:
            flat += take_apart(description, (((*path, key), member, item) for key, member, item in inner), read)
    return flat


def _as_array(value: Any, declared: ArrayType) -> Any:
    """NumPy's operations give a scalar in place of an array with no axes, so one may be read as that."""
    if isinstance(value, np.number | np.bool_) and not declared.writable:
        return np.asarray(value) if len(declared.shape) == (starred_axis(declared) is not None) else value
    return value


def _native(array: Any) -> Any:
    if not array.dtype.isnative:
        raise ArgumentError(
            f"expected native byte order, but got dtype {array.dtype}; "
            "convert it with .astype(a.dtype.newbyteorder('='))"
        )
    return array


def members_of(pattern: Type, value: Any) -> Iterator[tuple[str | int, Type, Any]]:
    """The key, type and value of each member of a struct, tuple or vector."""
    if isinstance(pattern, StructType):
        if isinstance(value, np.void) and value.dtype.names == tuple(name for name, _ in pattern.fields):
            return ((name, field, value[name]) for name, field in pattern.fields)
        given = None if isinstance(value, type) else getattr(value, "__km_item__", None)
        if given is None or not _same_struct(value.__km_type__, pattern):
            stale = (
                "; it comes from another module, or another version of it"
                if type(value).__name__ == str(pattern)
                else ""
            )
            raise ArgumentError(f"expected the struct {pattern}, but got {shown(value)}{stale}")
        return ((name, field, getattr(value, name)) for name, field in pattern.fields)
    if isinstance(pattern, TensorType):
        return _rows_of(pattern, value)
    is_sequence = isinstance(value, tuple | list | np.void) or is_vector(value)
    if not (is_sequence or (isinstance(value, np.ndarray) and value.ndim == 1 and isinstance(pattern, VectorType))):
        raise ArgumentError(f"expected {pattern}, but got {shown(value)}")
    if isinstance(pattern, VectorType) and isinstance(pattern.length, str):
        pattern = VectorType(pattern.element, len(value))
    if len(value) != len(expected := members(pattern)):
        raise ArgumentError(f"expected {pattern}, with {len(expected)} items, but got {len(value)}")
    return ((key, member, item) for (key, member), item in zip(expected, value, strict=True))


def _rows_of(pattern: TensorType, value: Any) -> Iterator[tuple[str | int, Type, Any]]:
    if not (isinstance(value, np.ndarray | tuple | list) or is_vector(value)):
        raise ArgumentError(f"expected a NumPy array for {pattern}, which is passed by value, but got {shown(value)}")
    try:
        shape = np.shape(value)
    except ValueError:
        raise ArgumentError(f"expected {pattern}, but got rows of different lengths") from None
    differs = (isinstance(wanted, int) and n != wanted for n, wanted in zip(shape, pattern.shape, strict=True))
    if len(shape) != len(pattern.shape) or 0 in shape or any(differs):
        raise ArgumentError(f"expected {pattern}, but got shape {shape}")
    return ((key, pattern.element, row) for key, row in enumerate(value))


def _same_struct(given: StructType, pattern: StructType) -> bool:
    if given.item == pattern.item:
        return True
    if given.item.module == pattern.item.module and given.item.module.startswith("kernelmacro."):
        # A package that was built with an earlier release has that release's text of kernelmacro's own structs.
        return given.item.name == pattern.item.name and dict(given.fields).keys() == dict(pattern.fields).keys()
    # A script's `__main__` and its copy in a spawned process hold one text under two names.
    return (given.item.name, given.item.text_digest) == (pattern.item.name, pattern.item.text_digest)
