"""Infers the type variables and extents of a device function or a struct from the values that it is given."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelmacro.interpreter.numbers import promote
from kernelmacro.interpreter.values import StructObject, type_of
from kernelmacro.interpreter.views import View, as_numbers, as_view
from kernelmacro.model.cases import with_lengths
from kernelmacro.model.types import (
    ArrayType,
    ScalarType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
)


def infer(pairs: Iterable[tuple[Any, Any]], known: dict[str, Any]) -> dict[str, Any]:
    """`known`, with what the (pattern, value) pairs add. Arrays and aggregates decide before scalars do."""
    bindings = dict(known)
    from_scalars: dict[str, ScalarType] = {}

    def match_value(pattern: Any, value: Any) -> None:
        found = type_of(value)
        if isinstance(pattern, TypeVariable) and isinstance(found, ScalarType):
            if not pattern.real:
                from_scalars[pattern.name] = promote(from_scalars.get(pattern.name, found), found)
        elif isinstance(pattern, TensorType) and isinstance(array := as_numbers(value), np.ndarray):
            match(pattern.number, as_view(array).element)
            for length, actual in zip(pattern.shape, array.shape, strict=False):
                match(length, actual)
        elif isinstance(pattern, TensorType) and isinstance(value, tuple):
            match(pattern.length, len(value))
            for part in value:
                match_value(pattern.element, part)
        elif isinstance(pattern, TupleType) and isinstance(value, tuple):
            for item, part in zip(pattern.items, value, strict=False):
                match_value(item, part)
        elif isinstance(pattern, ArrayType) and isinstance(value, np.ndarray | View):
            match(pattern.element, as_view(value).element)
            for length, actual in with_lengths(pattern, value.shape):
                if isinstance(length, int | str):
                    _check_length(bindings.setdefault(str(length), actual) if _is_name(length) else length, actual)
        else:
            match(pattern, found)

    def match(pattern: Any, found: Any) -> None:
        if isinstance(pattern, TypeVariable) and not pattern.real and found is not None:
            bindings.setdefault(pattern.name, found)
        elif _is_name(pattern) and isinstance(found, int):
            bindings.setdefault(pattern, found)
        elif isinstance(pattern, VectorType) and isinstance(found, VectorType):
            match(pattern.element, found.element)
            match(pattern.length, found.length)
        elif isinstance(pattern, StructType) and isinstance(found, StructType):
            for argument, actual in zip(pattern.arguments, found.arguments, strict=False):
                match(argument, actual)

    for pattern, value in pairs:
        match_value(pattern, value)
    return {**from_scalars, **bindings}


def struct_bindings(struct: StructObject) -> dict[str, Any]:
    """The values of a struct's own generics in one of its instances."""
    item = struct._km_item
    if not item.generics:
        return {}
    known = declared_bindings(item.generics, struct._km_type)
    return infer(((pattern, getattr(struct, name)) for name, pattern in item.type.fields), known)


def declared_bindings(generics: Iterable[Any], declared: StructType) -> dict[str, Type | int]:
    """The generics to which a struct type gives a value."""
    return {
        generic.name: argument
        for generic, argument in zip(generics, declared.arguments, strict=False)
        if not isinstance(argument, TypeVariable | str | None)
    }


def _is_name(length: object) -> bool:
    return isinstance(length, str) and length.isidentifier()


def _check_length(expected: object, actual: int | tuple[int, ...]) -> None:
    if isinstance(expected, int | tuple) and expected != actual:
        raise ValueError(f"expected an array of length {expected}, but got one of length {actual}")
