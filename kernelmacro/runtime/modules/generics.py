"""Gives `T` and `N` their values when the host calls a generic device function or method."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kernelmacro.model.cases import names_used, with_lengths
from kernelmacro.model.promotion import promote
from kernelmacro.model.types import (
    ArrayType,
    ScalarType,
    StructType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
    scalar_type,
)
from kernelmacro.runtime.modules import items


def generic(names: tuple[str, ...], patterns: dict[str, Type]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function that takes its generics as keyword-only `names`, and infers them from the arguments."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        full = inspect.signature(function)
        signature = full.replace(parameters=[p for p in full.parameters.values() if p.name not in names])

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = signature.bind(*args, **kwargs)
            arguments.apply_defaults()
            inference, left_out = _Inference(), dict[str, Any]()
            for name, pattern in patterns.items():
                if (value := arguments.arguments[name]) is None:
                    left_out |= _left_out(pattern)
                else:
                    inference.match(pattern, value)
            numbers = {name: number.python_type for name, number in inference.from_numbers.items()}
            found = left_out | numbers | inference.found
            if unknown := [name for name in names if name not in found]:
                raise TypeError(f"{function.__qualname__}() cannot infer `{unknown[0]}` from these arguments")
            return function(*args, **kwargs, **{name: found[name] for name in names})

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _left_out(pattern: Type) -> dict[str, Any]:
    """What the generics of an optional parameter are, if it is None and no other argument decides them."""
    if not isinstance(pattern, ArrayType):
        return dict.fromkeys(names_used(pattern), np.float64)
    starred = {length[1:]: () for length in pattern.shape if isinstance(length, str) and length.startswith("*")}
    return dict.fromkeys(names_used(pattern), 0) | starred | _left_out(pattern.element)


class _Inference:
    """As in a kernel, arrays and structs decide first. Else the scalars' types are promoted, as in a sum."""

    def __init__(self) -> None:
        self.found: dict[str, Any] = {}
        self.from_numbers: dict[str, ScalarType] = {}

    def match(self, pattern: Type, value: Any) -> None:
        if isinstance(pattern, TypeVariable) and not pattern.real:
            if isinstance(value, type | np.dtype):  # for a parameter `type[T]`
                self.found.setdefault(pattern.name, value.type if isinstance(value, np.dtype) else value)
            elif (number := scalar_type(type(value))) is not None:
                self.from_numbers[pattern.name] = promote(self.from_numbers.get(pattern.name, number), number)
            else:
                self.found.setdefault(pattern.name, type(value))
        elif isinstance(pattern, ArrayType):
            self.match(pattern.element, value.dtype)
            self._lengths(with_lengths(pattern, value.shape))
        elif isinstance(pattern, VectorType):
            self.match(pattern.element, getattr(value, "element", value[0]))
            self._lengths([(pattern.length, len(value))])
        elif isinstance(pattern, TupleType):
            for item, member in zip(pattern.items, value, strict=True):
                self.match(item, member)
        elif isinstance(pattern, StructType):
            self._struct(pattern, value)

    def _struct(self, pattern: StructType, value: Any) -> None:
        given = getattr(value, "__km_type__", pattern)
        for wanted, argument in zip(pattern.arguments, given.arguments, strict=True):
            if isinstance(wanted, TypeVariable) and isinstance(argument, ScalarType):
                self.found.setdefault(wanted.name, argument.python_type)
            elif isinstance(wanted, TypeVariable) and isinstance(argument, StructType):
                self.found.setdefault(wanted.name, items.find(argument.item))
            elif isinstance(wanted, str) and isinstance(argument, int):
                self.found.setdefault(wanted, argument)
        if not isinstance(value, type):  # the class itself, for a class method
            for name, field in pattern.fields:
                self.match(field, value[name] if isinstance(value, np.void | np.dtype) else getattr(value, name))

    def _lengths(self, pairs: Iterable[tuple[int | str | None, Any]]) -> None:
        for name, length in pairs:
            if isinstance(name, str):
                self.found.setdefault(name, length)
