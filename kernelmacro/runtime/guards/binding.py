"""Matches a call to its kernel's signature, from dtypes, shapes and scalars alone. No address is read."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmacro.model.layout import layout
from kernelmacro.model.records import NamedTuple
from kernelmacro.model.signature import Bindings
from kernelmacro.model.types import ArrayType, EnumType, Formula, ScalarType, TypeVariable, VectorType, substitute
from kernelmacro.runtime.arrays.reading import how_to_convert
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards import formulas, frozen
from kernelmacro.runtime.guards.arguments import COMPOUND, Argument, Reader, take_apart
from kernelmacro.runtime.guards.description import Description, Length, Path, path_text
from kernelmacro.runtime.guards.inference import Inference, infer
from kernelmacro.runtime.guards.scalars import convert, shown
from kernelmacro.runtime.memory import Shape

_layout = lru_cache(maxsize=1024)(layout)


class Scalar(NamedTuple):
    type: ScalarType | EnumType
    given: Any
    value: Any  # converted


class Bound(NamedTuple):
    """A call whose arguments fit the signature."""

    description: Description
    bindings: Bindings
    arrays: dict[Path, Any]  # as the reader gave them
    elements: dict[Path, np.dtype[Any]]  # the layout of each array's declared element
    shapes: dict[Path, Shape]  # in those elements, so without the last axis of an array of vectors
    scalars: dict[Path, Scalar]
    extents: dict[str, int]
    names: dict[str, Any]  # what formulas may read

    @property
    def uses(self) -> list[tuple[Any, bool]]:
        """Each array, and whether the kernel may write it."""
        return [(array, path in self.description.mutable) for path, array in self.arrays.items()]


class _Measured:
    """Stands for an array whose length is symbolic. A framework fixes that length only if a formula asks for it."""

    def __init__(self, length: Any) -> None:
        self._length = length

    def __len__(self) -> int:
        return int(self._length)


def bind(description: Description, given: Mapping[str, Any], read: Reader = lambda array: array) -> Bound:
    """Raises ArgumentError, naming the kernel and the parameter, unless the values in `given` fit.

    An array may be any object with a `shape` and a NumPy `dtype`, such as a framework's tracer.
    """
    if description.cases is None:
        whole = [((name,), declared, given[name]) for name, declared in description.parameters.items()]
        arguments = take_apart(description, whole, read)
    else:
        from kernelmacro.runtime.guards.choice import choose

        description, arguments = choose(description, given, read)
    inference = infer(description, given, arguments)
    compound = {name: value for name, value in inference.bindings.items() if isinstance(value, COMPOUND)}
    if compound:
        description = description.changed(compound_types=compound)
        arguments = [part for argument in arguments for part in _with_members(description, argument, read)]
    binder = _Binder(description, inference)
    try:
        binder.bind_comptime(given)
        binder.check_types(arguments)
        binder.check_lengths()
    except ArgumentError as reason:
        raise description.refusal(binder.at, reason) from None
    return binder.bound


def _with_members(description: Description, argument: Argument, read: Reader) -> list[Argument]:
    """An argument of the type `T` can be taken apart only once `T` is known."""
    path, declared, value = argument
    if not isinstance(declared, TypeVariable):
        return [argument]
    return take_apart(description, [(path, substitute(declared, description.compound_types), value)], read)


class _Binder:
    def __init__(self, description: Description, inference: Inference) -> None:
        self.at: Path = ()  # the argument that a refusal is about
        self.bound = Bound(description, inference.bindings, {}, {}, {}, {}, {}, {})
        self._description = description
        self._why = inference.why
        self._lengths: dict[Path, Shape] = {}  # as they were given, of arrays and of vectors
        self._extent_origins: dict[str, Path] = {}

    def bind_comptime(self, given: Mapping[str, Any]) -> None:
        signature, bindings = self._description.signature, self.bound.bindings
        for name, _, role, *_ in signature.parameters:
            self.at = (name,)
            if name in self._description.fixed:
                bindings[name] = frozen.settle(signature, name, bindings)
            if role == "comptime":
                if given[name] is not None and bindings.get(name, 0) is None:
                    _check_linked(None, given[name])  # an array, perhaps, which cannot be frozen
                value = frozen.settle(signature, name, {**bindings, name: frozen.freeze(given[name])})
                _check_linked(bindings.setdefault(name, value), value)
                self.bound.names[name] = frozen.in_formula(value)

    def check_types(self, arguments: list[Argument]) -> None:
        bound = self.bound
        in_formulas: dict[Path, Any] = {}  # a formula may ask an array only for its `len`
        for path, pattern, value in arguments:
            self.at = path
            declared = substitute(pattern, bound.bindings) if isinstance(pattern, TypeVariable) else pattern
            if isinstance(declared, ArrayType):
                self._check_array(path, declared, value)
                first = next(iter(bound.shapes[path]), 0)
                in_formulas[path] = range(first) if type(first) is int else _Measured(first)
            elif isinstance(declared, ScalarType | EnumType):
                in_formulas[path] = converted = convert(value, declared)
                bound.scalars[path] = Scalar(declared, value, converted)
            else:
                in_formulas[path] = ()
                self._lengths[path] = (len(value),) if isinstance(declared, VectorType) else ()
        for path in reversed(in_formulas):  # members come before their struct or tuple in this order
            if len(path) > 1:
                in_formulas[path[:-1]] = (in_formulas[path], *in_formulas[path[:-1]])
        for name in self._description.parameters:
            self.at = (name,)
            bound.names[name] = in_formulas[self.at]
            if name in self._description.fixed:
                _check_linked(bound.bindings[name], bound.names[name])

    def _check_array(self, path: Path, pattern: ArrayType, array: Any) -> None:
        bound, shape = self.bound, array.shape
        element = substitute(pattern.element, bound.bindings)
        if isinstance(element, VectorType) and shape:
            element = VectorType(element.element, shape[-1])  # `check_lengths` compares the number of lanes
        try:
            dtype = _layout(element)
        except TypeError as error:
            raise ArgumentError(str(error)) from None
        if array.dtype != dtype.base:
            remedy = f"arrays are never converted, so {how_to_convert(array)}"
            remedy = f"make it with {element}.dtype" if dtype.names else remedy
            raise ArgumentError(
                f"expected an array of {element} ({dtype.base}){self._why(pattern.element)}, "
                f"but got {array.dtype}; {remedy}"
            )
        if len(shape) != (rank := len(pattern.shape) + len(dtype.shape)):
            raise ArgumentError(
                f"expected an array of {rank} dimension{'s' * (rank != 1)} for {pattern}, "
                f"but got {len(shape)}, with shape {shape}"
            )
        bound.arrays[path], bound.elements[path], bound.shapes[path] = array, dtype, shape[: len(pattern.shape)]
        self._lengths[path] = shape

    def check_lengths(self) -> None:
        """Finds the extents, and then compares every declared length with the given one."""
        description, bindings, names = self._description, self.bound.bindings, self.bound.names
        for extent in description.extents:
            if extent in bindings:
                names[extent] = bindings[extent]
            elif source := description.sources.get(extent):
                names[extent], self._extent_origins[extent] = self._given(source), source.path
        try:
            for extent, kind in description.extents.items():
                while extent not in names:
                    self._solve_for_one(extent)
                self.bound.extents[extent] = names[extent]
                if kind == "comptime_extent":
                    bindings[extent] = names[extent] = int(names[extent])
            for length in description.lengths:
                self.at, _, wanted = length
                expected = length_of(wanted, names, bindings)
                if expected != self._given(length):
                    raise ArgumentError(self._wrong_length(length, expected))
        except ArgumentError:
            raise
        except (ArithmeticError, ValueError, TypeError, IndexError) as error:
            raise ArgumentError(f"its declared length cannot be worked out: {error}") from None

    def _given(self, length: Length) -> int:
        path, axis, _ = length
        return self._lengths[path][axis or 0]

    def _solve_for_one(self, missing: str) -> None:
        """Solves the first length, such as `N + 1`, that has only one unknown extent."""
        names = self.bound.names
        for length in self._description.lengths:
            self.at, axis, wanted = length
            unknown = [n for n in formulas.names_in(wanted) if n not in names] if isinstance(wanted, str) else []
            if len(unknown) == 1:
                given = self._given(length)
                if (extent := formulas.solve(str(wanted), unknown[0], given, names)) is None:
                    raise ArgumentError(
                        f"expected length {wanted} on axis {axis}, but got {given}, which no {unknown[0]} gives"
                    )
                names[unknown[0]], self._extent_origins[unknown[0]] = extent, self.at
                return
        self.at = ()
        raise ArgumentError(f"no array decides {missing}; fix it with .link({missing}=...)")

    def _wrong_length(self, length: Length, expected: int) -> str:
        wanted, given = length.wanted, self._given(length)
        where = "" if length.axis is None else f" on axis {length.axis}"
        if not isinstance(wanted, str):
            return f"expected length {wanted}{where}, but got {given}"
        origins = {name: f"`{path_text(path)}`" for name, path in self._extent_origins.items()}
        origins |= dict.fromkeys(self._description.fixed, "link()")
        causes = [f"{origins[n]} sets {n} to {self.bound.names[n]}" for n in formulas.names_in(wanted) if n in origins]
        because = f" ({', '.join(causes)})" if causes else ""
        return f"expected length {wanted} = {expected}{where}{because}, but got {given}"


def length_of(wanted: int | Formula, names: Mapping[str, Any], bindings: Bindings) -> Any:
    """The value of a declared length."""
    if isinstance(wanted, int):
        return wanted
    return names[wanted] if wanted in names else formulas.value_in_kernel(wanted, names, bindings)


def _check_linked(linked: Any, given: Any) -> None:
    if linked is not given and (linked is None or frozen.key(linked) != frozen.key(given)):
        raise ArgumentError(f"expected {linked!r}, which link() fixed, but got {shown(given)}")
