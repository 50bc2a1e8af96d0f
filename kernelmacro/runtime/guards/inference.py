"""Finds a kernel's type variables from its arguments: from arrays first, else from scalars."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelmacro.model.layout import layout
from kernelmacro.model.signature import BOUND_KINDS, Bindings, Generic
from kernelmacro.model.types import (
    C64,
    C128,
    F32,
    F64,
    I64,
    ArrayType,
    ScalarType,
    StructType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
    enum_type,
    is_vector,
    members,
    scalar_type,
    substitute,
)
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.guards.arguments import Argument, members_of
from kernelmacro.runtime.guards.description import Description, Path, path_text
from kernelmacro.runtime.guards.scalars import rank, shown, type_of_number
from kernelmacro.runtime.modules import items


def infer(description: Description, given: Mapping[str, Any], arguments: list[Argument]) -> Inference:
    """Binds every type variable, or raises ArgumentError. `given` has the call's values by parameter."""
    inference = Inference(description.signature.generics, description.chosen | description.fixed, description.namespace)
    path: Path = ()
    try:
        for parameter in description.signature.parameters:
            if parameter.role == "type":
                inference.from_type(path := (parameter.name,), str(parameter.type), given[parameter.name])
        for path, pattern, value in arguments if any(inference.unbound()) else ():
            if isinstance(pattern, ArrayType):
                inference.from_dtype(path, pattern.element, value.dtype)
            elif isinstance(pattern, TypeVariable):
                inference.from_value(path, pattern, value)
            elif isinstance(pattern, StructType):
                inference.from_class(path, pattern, value)
        for generic, path in list(inference.unbound()):
            inference.decide(generic, path)
    except ArgumentError as reason:
        raise description.refusal(path, reason) from None
    return inference


class Inference:
    """Gathers what each argument says about the type variables that `bindings` lacks."""

    def __init__(self, generics: tuple[Generic, ...], bindings: Bindings, namespace: Mapping[str, Any]) -> None:
        self.bindings = bindings
        self._origins: dict[str, Path] = {}
        self._generics = {generic.name: generic for generic in generics if generic.kind == "type"}
        self._namespace = namespace
        self._values: dict[str, list[tuple[Path, Any]]] = {}
        self._real_parts: dict[str, ScalarType] = {}

    def why(self, pattern: Type) -> str:
        """The clause of a message that says which argument decided a type variable."""
        if not isinstance(pattern, TypeVariable):
            return ""
        origin = self._origins.get(pattern.name)
        return f", as {f'`{path_text(origin)}`' if origin else 'link()'} sets {pattern.name}"

    def from_type(self, path: Path, name: str, value: Any) -> None:
        """Takes the argument of a parameter such as `acc: type[A]`."""
        given = frozen.type_argument(self._generics[name], value)
        if name not in self.bindings:
            self._origins[name] = path
        if (known := self.bindings.setdefault(name, given)) != given:
            raise ArgumentError(f"expected {known}{self.why(TypeVariable(name))}, but got {given}")

    def from_dtype(self, path: Path, pattern: Type, dtype: np.dtype[Any]) -> None:
        """Binds the variables in an array's element type. A dtype of another form is left for the guard to refuse."""
        if isinstance(pattern, TypeVariable):
            if pattern.real and (part := scalar_type(dtype)):
                self._real_parts.setdefault(pattern.name, part)
            elif pattern.name not in self.bindings:
                generic = self._generics[pattern.name]
                self._bind(generic, path, scalar_type(dtype) or self._struct_of(generic, dtype), dtype)
        elif isinstance(pattern, VectorType):
            self.from_dtype(path, pattern.element, np.dtype((dtype.base, dtype.shape[1:])))
            if dtype.shape and isinstance(pattern.length, str) and pattern.length.isidentifier():
                self.bindings.setdefault(pattern.length, dtype.shape[0])
        elif dtype.names:
            for (_, member), name in zip(members(pattern), dtype.names, strict=False):
                self.from_dtype(path, member, dtype[name])

    def from_value(self, path: Path, variable: TypeVariable, value: Any) -> None:
        """Notes a scalar's value, which counts only if no array decides the variable."""
        if not variable.real:
            self._values.setdefault(variable.name, []).append((path, value))
        elif number := type_of_number(value):
            self._real_parts.setdefault(variable.name, number.sized)

    def from_class(self, path: Path, pattern: StructType, value: Any) -> None:
        """Takes the arguments of a struct such as `Pair[f32](1, 2)` as scalars of those types."""
        for wanted, given in zip(pattern.arguments, getattr(value, "__km_arguments__", ()), strict=False):
            if isinstance(wanted, TypeVariable) and isinstance(given, ScalarType):
                self.from_value(path, wanted, given.python_type(0))

    def unbound(self) -> Iterator[tuple[Generic, Path]]:
        """The variables that no array decided, each with the first argument that may."""
        for name, generic in self._generics.items():
            if name not in self.bindings:
                yield generic, self._values[name][0][0] if name in self._values else ()

    def decide(self, generic: Generic, path: Path) -> None:
        values = [value for _, value in self._values.get(generic.name, ())]
        numbers = [number for number in map(type_of_number, values) if number is not None]
        if values and len(numbers) == len(values):
            self._bind(generic, path, _common_type(generic, numbers), None)
        elif values:
            self._bind(generic, path, self._type_of(next(v for v in values if type_of_number(v) is None)), None)
        elif part := self._real_parts.get(generic.name):
            whole = part if generic.accepts(part) else {F32: C64, F64: C128}.get(part, part)
            self._bind(generic, path, whole, None)
        else:
            raise ArgumentError(f"no argument decides {generic.name}; fix it with .link({generic.name}=...)")

    def _bind(self, generic: Generic, path: Path, found: Type | None, dtype: np.dtype[Any] | None) -> None:
        if found is None or not generic.accepts(found):
            wanted = frozen.expected_type(generic) or "a number type or the dtype of a #[struct]"
            got = found if dtype is None else f"an array of {dtype}; arrays are never converted, so use .astype"
            raise ArgumentError(f"expected {wanted} for {generic.name}, but got {got}")
        self.bindings[generic.name] = found
        self._origins[generic.name] = path

    def _struct_of(self, generic: Generic, dtype: np.dtype[Any]) -> Type | None:
        """A dtype does not name its struct, so take one with that layout: the kernel's own module's, if it has one."""
        if not dtype.names:
            return None
        own = [value for value in self._namespace.values() if isinstance(value, type)]
        classes: list[Any] = [cls for cls in (*own, *items.structs()) if hasattr(cls, "__km_type__")]
        patterns = [(choice, ()) for choice in generic.choices]
        for pattern, generics in patterns or [(cls.__km_type__, cls.__km_generics__) for cls in classes]:
            if tuple(name for name, _ in members(pattern)) == dtype.names:
                inner = Inference(generics, {}, self._namespace)
                try:
                    inner.from_dtype((), pattern, dtype)
                    if layout(candidate := substitute(pattern, inner.bindings)) == dtype:
                        return candidate
                except (TypeError, ValueError):
                    continue
        return None

    def _type_of(self, value: Any) -> Type:
        """The type of a value that a bare type variable takes whole."""
        if isinstance(value, enum.Enum):
            return I64 if isinstance(value, int) else enum_type(type(value))
        if (number := type_of_number(value)) is not None:
            return number.sized
        if isinstance(value, tuple):
            return TupleType(tuple(map(self._type_of, value)))
        if is_vector(value):
            return VectorType(self._type_of(value[0]), len(value))
        if isinstance(value, np.void) and (record := self._struct_of(Generic("", "type"), value.dtype)):
            return record
        if isinstance(value, type) or not hasattr(value, "__km_type__"):
            raise ArgumentError(f"expected a number, a tuple, a vector or a struct, but got {shown(value)}")
        inner = Inference(value.__km_generics__, {}, self._namespace)
        inner._gather(value.__km_type__, value)
        for generic, _ in inner.unbound() if not value.__km_arguments__ else ():
            inner.decide(generic, ())
        found: Type = _any_lengths(substitute(value.__km_type__, inner.bindings))
        return found

    def _gather(self, pattern: Type, value: Any) -> None:
        if isinstance(pattern, TypeVariable):
            self.from_value((), pattern, value)
        elif isinstance(pattern, ArrayType):
            if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
                self.from_dtype((), pattern.element, dtype)
        elif isinstance(pattern, StructType | TupleType | VectorType):
            for _, member, item in members_of(pattern, value):
                self._gather(member, item)


def _any_lengths(found: Any) -> Any:
    """The type with `:` for the struct's own extents, which mean nothing to the kernel."""
    if isinstance(found, ArrayType):
        return ArrayType(found.element, tuple(map(_any_lengths, found.shape)), found.writable)
    if isinstance(found, TupleType):
        return TupleType(tuple(map(_any_lengths, found.items)))
    if isinstance(found, StructType):
        fields = tuple((name, _any_lengths(field)) for name, field in found.fields)
        return StructType(found.item, tuple(map(_any_lengths, found.arguments)), fields)
    return None if isinstance(found, str) else found


def _common_type(generic: Generic, numbers: list[ScalarType]) -> ScalarType:
    """NumPy's promotion. Python's own numbers take the widest type that the variable allows."""
    from kernelmacro.model.promotion import promote_all

    highest = promote_all(numbers)
    if not highest.weak:
        return highest
    if generic.accepts(highest.sized):
        return highest.sized
    options = generic.choices or [t for t in (I64, F64, C128) if t.kind in BOUND_KINDS[generic.bound or "Numeric"]]
    fitting = [option for option in options if isinstance(option, ScalarType) and rank(option) >= rank(highest)]
    return min(fitting, key=lambda option: (rank(option), -option.bits), default=highest.sized)
