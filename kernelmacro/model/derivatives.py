"""The signature of a derived kernel: the kernel's own parameters, and then the arrays that its derivative needs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from kernelmacro.model.records import NamedTuple
from kernelmacro.model.signature import Bindings, Options, Parameter, Signature
from kernelmacro.model.types import (
    F32,
    INT,
    SCALARS,
    ArrayType,
    EnumType,
    ScalarType,
    StructType,
    TupleType,
    Type,
    VectorType,
    members,
    substitute,
)

Path: TypeAlias = tuple[str | int, ...]  # a parameter, then fields and item numbers
Mode: TypeAlias = Literal["vjp", "jvp"]
Source: TypeAlias = Literal["argument", "cotangent", "tangent", "zeros", "anything"]


class Part(NamedTuple):
    """An array that a derived kernel takes. It belongs to a *leaf*: an array or a number among the arguments."""

    place: Path  # in the derived kernel's call
    leaf: Path  # empty for scratch memory that has a row for each tile
    source: Source  # what it holds at the launch; an argument is as it was before the kernel ran
    is_written: bool = False
    gives: Literal["", "gradient", "tangent"] = ""  # what it holds afterwards
    is_tied: bool = False  # its strides must be those of the leaf's other tied parts
    element: str = ""  # a number type's name; else the leaf's own element, or that made "wide"
    layers: int = 0  # the length of an axis before the leaf's own, or of a tile's row
    purpose: str = ""  # tells a leaf's parts apart


class Derivation(NamedTuple):
    """What a derived kernel computes. The compiler fills in `over` and `parts`, which all its variants share."""

    mode: Mode
    inputs: tuple[Path, ...] = ()
    outputs: tuple[Path, ...] = ()
    over: tuple[Any, ...] = ()  # if it has other points: the kernel's own `over`, and then the derived kernel's
    parts: tuple[Part, ...] = ()


def derived_options(options: Options, derivation: Derivation) -> Options:
    return options._replace(over=(options.over, *derivation.over)[-1], may_alias=False, derived=derivation)


def primal_options(options: Options) -> Options:
    """Those of the kernel that a derived one comes from."""
    return options._replace(over=(*(options.derived.over if options.derived else ()), options.over)[0], derived=None)


def leaf_types(signature: Signature, bindings: Bindings) -> dict[Path, Type]:
    """The arrays and numbers of a call with these bindings, in order."""

    def below(path: Path, of: Type) -> Iterator[tuple[Path, Type]]:
        if isinstance(of, ArrayType | ScalarType | EnumType):
            yield path, of
        for key, member in members(of):
            yield from below((*path, key), member)

    passed = (each for each in signature.parameters if each.role == "value" and bindings.get(each.name, 0) is not None)
    declared = ((each.name, each.type) for each in passed if isinstance(each.type, Type))
    return dict(leaf for name, of in declared for leaf in below((name,), substitute(of, bindings)))


def holds_floats(of: Type) -> bool:
    if isinstance(of, ArrayType):
        return holds_floats(of.element)
    return of.kind in "fc" if isinstance(of, ScalarType) else any(holds_floats(member) for _, member in members(of))


def widened(of: Type) -> Type:
    """The type in which derivatives of this one are summed."""
    if isinstance(of, ScalarType):
        return F32 if of.is_narrow_float else of.sized
    if isinstance(of, VectorType):
        return type(of)(widened(of.element), of.length)
    if isinstance(of, TupleType):
        return TupleType(tuple(map(widened, of.items)))
    if isinstance(of, StructType):
        return StructType(of.item, of.arguments, tuple((name, widened(field)) for name, field in of.fields))
    return of


def array_type(part: Part, leaves: dict[Path, Type]) -> ArrayType:
    if not part.leaf:
        return ArrayType(SCALARS[part.element], (None, part.layers), writable=True)
    leaf = leaves[part.leaf]
    element, shape = (leaf.element, leaf.shape) if isinstance(leaf, ArrayType) else (leaf, ())
    element = INT if isinstance(element, EnumType) else element
    element = widened(element) if part.element == "wide" else SCALARS.get(part.element, element)
    element = element.sized if isinstance(element, ScalarType) else element
    return ArrayType(element, (part.layers, *shape) if part.layers else shape, part.is_written)


def derived_signature(signature: Signature, bindings: Bindings, parts: tuple[Part, ...]) -> Signature:
    """An array inside a struct or a tuple keeps its type."""
    leaves = leaf_types(signature, bindings)
    types = {str(part.place[0]): array_type(part, leaves) for part in parts if len(part.place) == 1}
    own = [
        each._replace(type=types.pop(each.name, each.type), passing="either", default=None)
        for each in signature.parameters
    ]
    return Signature(signature.generics, (*own, *(Parameter(name, of) for name, of in types.items())))
