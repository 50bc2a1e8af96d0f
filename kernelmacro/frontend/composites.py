"""Makes array, tuple, vector and struct types, and refuses the ones that cannot exist."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice

from kernelmacro.frontend.errors import listing
from kernelmacro.frontend.items import NotUsable, StructItem
from kernelmacro.frontend.limits import MAX_ARRAY_ELEMENTS, MAX_RANK, MAX_TYPE_DEPTH, MAX_TYPE_PARTS, MAX_VECTOR_LENGTH
from kernelmacro.frontend.patterns import directly_within, parts
from kernelmacro.frontend.values import sized
from kernelmacro.model.signature import Generic
from kernelmacro.model.types import (
    ArrayType,
    Formula,
    ScalarType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    VectorType,
)


def array_type(element: Type, shape: tuple[int | Formula | None, ...], writable: bool) -> ArrayType:
    if isinstance(element, TensorType):
        return array_type(element.number, (*shape, *element.shape), writable)
    if isinstance(element, ArrayType):
        raise NotUsable("an array cannot hold arrays", "give it more axes, as in `Array[f32, :, :]`")
    if any(isinstance(part, ArrayType) for part in parts(element)):
        raise NotUsable(f"an array cannot hold `{element}`, which lends arrays", "store an offset and a length instead")
    if len(shape) > MAX_RANK:
        raise NotUsable(f"this array is past the limit of {MAX_RANK} dimensions", "merge some axes with `reshape`")
    return ArrayType(sized(element), shape, writable)


def tuple_type(items: Sequence[Type]) -> TupleType:
    check_size(made := TupleType(tuple(items)))
    return made


def vector_type(element: Type, length: int | Formula | None) -> VectorType:
    if not isinstance(element, ScalarType | TypeVariable):
        raise NotUsable(f"a vector holds numbers, not `{element}`", "use a tuple or a struct")
    if length is None or length == 0:
        raise NotUsable("a vector needs a length of 1 or more", "write it as in `Vector[f32, 4]`")
    if isinstance(length, int) and length > MAX_VECTOR_LENGTH:
        raise NotUsable(f"this vector is past the limit of {MAX_VECTOR_LENGTH} elements", "use `km.local` or an array")
    return VectorType(element, length)


def tensor_type(element: Type, shape: Sequence[int | Formula | None]) -> TensorType:
    if not isinstance(element, ScalarType | TypeVariable):
        raise NotUsable(f"a tensor holds numbers, not `{element}`", "use a tuple or a struct")
    if not shape or not all(shape) or any(isinstance(length, int) and length < 0 for length in shape):
        raise NotUsable("a tensor needs a length of 1 or more for each axis", "write it as in `Tensor[f64, 3, 3]`")
    if len(shape) > MAX_RANK or math.prod(n for n in shape if isinstance(n, int)) > MAX_ARRAY_ELEMENTS:
        message = f"this tensor is past the limit of {MAX_ARRAY_ELEMENTS:,} elements or {MAX_RANK} dimensions"
        raise NotUsable(message, "use an `Array`")
    return TensorType(tensor_type(element, shape[1:]) if shape[1:] else sized(element), shape[0] or 0)


def struct_type(item: StructItem, arguments: Sequence[Type | int | Formula | None]) -> StructType:
    check_argument_count(item, len(arguments))
    for generic, given in zip(item.generics, arguments, strict=True):
        if (generic.kind == "type") != isinstance(given, Type):
            kind, example = ("type", "f32") if generic.kind == "type" else ("length", "4")
            raise NotUsable(f"`{generic.name}` of `{item.name}` is a {kind}", f"give it one, such as `{example}`")
        if generic.kind == "comptime_extent" and given is None:
            raise NotUsable(
                f"`{generic.name}` of `{item.name}` is needed at compile time, so it cannot be `:`", "give a number"
            )
        if isinstance(given, Type) and not isinstance(given, TypeVariable):
            check_bound(generic, given)
    made = item.instantiate(arguments)
    check_size(made)
    for part in parts(made):
        if isinstance(part, ArrayType):
            array_type(part.element, part.shape, part.writable)
        elif isinstance(part, TensorType):
            tensor_type(part.number, part.shape)
        elif isinstance(part, VectorType):
            vector_type(part.element, part.length)
    return made


def check_argument_count(item: StructItem, count: int) -> None:
    if not item.generics:
        raise NotUsable(f"`{item.name}` is not generic", "remove the brackets")
    if count != len(item.generics):
        declared = f"{item.name}[{', '.join(generic.name for generic in item.generics)}]"
        wanted = f"{len(item.generics)} argument{'s' * (len(item.generics) > 1)}"
        raise NotUsable(f"`{item.name}` takes {wanted} in its brackets, not {count}", f"it is declared as `{declared}`")


def check_bound(generic: Generic, given: Type) -> None:
    """Refuses a type that the type variable does not accept."""
    if not generic.accepts(given) and not generic.accepts(sized(given)):
        article = "an" if generic.bound == "Int" else "a"
        wanted = f"{article} `{generic.bound}` type" if generic.bound else listing(map(str, generic.choices), "or")
        remedy = f"choose such a type, or widen the bound of `{generic.name}`"
        raise NotUsable(f"`{generic.name}` must be {wanted}, not `{given}`", remedy)


def check_size(whole: Type) -> None:
    """Refuses a type that is too large. Forty structs that each hold two of the last have a trillion fields."""
    level, count = [whole], 0
    for _ in range(MAX_TYPE_DEPTH + 1):
        level = list(islice((inner for outer in level for inner in directly_within(outer)), MAX_TYPE_PARTS + 1))
        if (count := count + len(level)) > MAX_TYPE_PARTS:
            raise NotUsable(f"this type is past the limit of {MAX_TYPE_PARTS:,} fields", "keep the data in arrays")
        if not level:
            return
    raise NotUsable(f"this type is past the limit of {MAX_TYPE_DEPTH} nested types", "flatten it")
