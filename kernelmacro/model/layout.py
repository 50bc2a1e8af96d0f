"""Where values lie in memory: the fields of a record, and the arguments of a launch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from kernelmacro.model.records import NamedTuple
from kernelmacro.model.signature import Bindings, Signature
from kernelmacro.model.types import (
    F32,
    I32,
    I64,
    INT,
    U64,
    ArrayType,
    EnumType,
    ScalarType,
    StructType,
    TupleType,
    Type,
    VectorType,
    members,
    real_type,
    substitute,
)

# The contiguous variant with 32-bit addressing promises that no length, array size, `over` size or grid-wide thread
# count along an axis is above this. The spare bit lets `i + stride` stay within 32 bits.
NARROW_LIMIT = 1 << 30
WIDE_LIMIT = 1 << 62  # the same promise of the variants with 64-bit addressing
MAX_ARGUMENT_BYTES = 32764


def layout(stored: Type) -> np.dtype[Any]:
    """The aligned dtype of a value in an array. Raises TypeError for what an array cannot hold."""
    if isinstance(stored, ScalarType):
        return stored.dtype
    if isinstance(stored, EnumType):
        return INT.dtype
    if isinstance(stored, VectorType):
        row = layout(stored.element)
        return np.dtype((row.base, (int(stored.length), *row.shape)))
    if isinstance(stored, StructType | TupleType):
        fields = [(key if isinstance(key, str) else f"f{key}", layout(field)) for key, field in members(stored)]
        return np.dtype(fields, align=True)
    raise TypeError(f"an array cannot hold {stored}")


def most_lanes(element: np.dtype[Any]) -> int:
    """How many numbers of its vectors and tensors would fill an element. Views of those count in such numbers."""

    def smallest(part: np.dtype[Any]) -> int:
        fields = (smallest(field) for field, *_ in (part.fields or {}).values())
        return part.base.itemsize if part.shape else min(fields, default=element.itemsize)

    return element.itemsize // (smallest(element) or 1) or 1


def in_shared_memory(size: int) -> int:
    """The bytes that an array of this size takes there, where each starts at a multiple of 16."""
    return -(-size // 16) * 16


class Slot(NamedTuple):
    """One argument of the entry point. Each is a C number or an address."""

    role: Literal["value", "pointer", "length", "stride", "extent", "fault"]
    path: tuple[str | int, ...]  # the parameter or extent, then fields, item numbers, "real" or "imag"
    type: ScalarType
    axis: int = 0


def slots(signature: Signature, bindings: Bindings, *, strided: bool, wide: bool) -> tuple[Slot, ...]:
    """The entry point's arguments: the parameters taken apart, then the extents, then the fault record's address.

    An array is its first element's address, the lengths written `:`, and, if `strided`, every stride in elements.
    What `link` fixed keeps its slot, so that one launcher stub serves every instance.
    """
    if signature.has_cases:
        from kernelmacro.model.cases import Case

        signature = Case(signature, bindings).signature
    length = I64 if wide else I32

    def take_apart(path: tuple[str | int, ...], passed: Type) -> Iterator[Slot]:
        if isinstance(passed, ArrayType):
            yield Slot("pointer", path, U64)
            yield from (Slot("length", path, length, axis) for axis, n in enumerate(passed.shape) if n is None)
            yield from (Slot("stride", path, length, axis) for axis in range(len(passed.shape)) if strided)
        elif isinstance(passed, EnumType):
            yield Slot("value", path, INT)
        elif not isinstance(passed, ScalarType):
            for key, member in members(passed):
                yield from take_apart((*path, key), member)
        elif passed.kind == "c":
            yield from (Slot("value", (*path, part), real_type(passed)) for part in ("real", "imag"))
        else:
            yield Slot("value", path, F32 if passed.is_narrow_float else passed)  # the host rounds it first

    found: list[Slot] = []
    for parameter in signature.parameters:
        if parameter.role == "value" and parameter.type is not None and not isinstance(parameter.type, str):
            found += take_apart((parameter.name,), substitute(parameter.type, bindings))
    found += (Slot("extent", (generic.name,), length) for generic in signature.generics if generic.kind == "extent")
    return (*found, Slot("fault", (), U64))


_FORMAT_CODES = {
    **{"b8": "?", "f32": "f", "f64": "d"},
    **{"i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I", "u64": "Q"},
}


def pack_format(arguments: tuple[Slot, ...]) -> str:
    """The `struct` format, whose native alignment is that of a C struct and of CUDA's parameter space."""
    return "".join(_FORMAT_CODES[f"{slot.type.kind}{slot.type.bits}"] for slot in arguments)
