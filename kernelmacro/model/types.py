"""The types of the kernel language, and the patterns that stand for them in generic signatures."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kernelmacro.model.records import FrozenRecord
from kernelmacro.model.snapshot import ItemRef

# Python text of an expression that the host can evaluate before a launch. It holds literals, operators, the names of
# extents and of scalar and Comptime parameters, `len(parameter)`, `min`, `max` and `ceil_div`. Constants are folded.
Formula: TypeAlias = str


class ScalarType:
    """A number type. Each exists once, so `is` compares them."""

    __slots__ = ("bits", "kind", "ml_name", "name", "weak")

    def __init__(self, name: str, kind: str, bits: int, weak: bool = False, ml_name: str = "") -> None:
        self.name = name
        self.kind = kind  # as NumPy's dtype.kind: b, i, u, f or c
        self.bits = bits
        self.weak = weak  # Python's own numbers, which adopt a sized operand's type
        self.ml_name = ml_name  # its name in ml_dtypes, PyTorch and JAX, if NumPy lacks it
        SCALARS[name] = self

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.ml_name:
            import ml_dtypes

            added: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.ml_name))
            return added
        return np.dtype(f"{self.kind}{self.bits // 8}")

    @property
    def python_type(self) -> Any:
        """The class that users write for this type, and that its values have on the host."""
        return _PYTHON_TYPES[self.kind] if self.weak else self.dtype.type

    @property
    def sized(self) -> ScalarType:
        """The type of an array element that holds this one."""
        return SCALARS[f"{self.kind}{self.bits}"] if self.weak and self is not BOOL else self

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float of 8 or 16 bits. `f32` holds every value of those."""
        return self.kind == "f" and self.bits < 32

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest value of an integer type or of bool."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self is BOOL else (1 << self.bits) - 1

    def __reduce__(self) -> str:
        return self.name.upper()

    def __repr__(self) -> str:
        return self.name.upper()

    def __str__(self) -> str:
        return self.name


SCALARS: dict[str, ScalarType] = {}
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}

BOOL = ScalarType("bool", "b", 8, weak=True)
INT = ScalarType("int", "i", 64, weak=True)
FLOAT = ScalarType("float", "f", 64, weak=True)
COMPLEX = ScalarType("complex", "c", 128, weak=True)
I8, I16, I32, I64 = (ScalarType(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (ScalarType(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (ScalarType(f"f{bits}", "f", bits) for bits in (16, 32, 64))
BF16 = ScalarType("bf16", "f", 16, ml_name="bfloat16")
C64, C128 = (ScalarType(f"c{bits}", "c", bits) for bits in (64, 128))
F8E4M3 = ScalarType("f8e4m3", "f", 8, ml_name="float8_e4m3fn")
F8E5M2 = ScalarType("f8e5m2", "f", 8, ml_name="float8_e5m2")
ML_TYPES = {scalar.ml_name: scalar for scalar in SCALARS.values() if scalar.ml_name}


_ABSTRACT = (
    *(np.generic, np.flexible, np.character, np.number, np.integer, np.signedinteger, np.unsignedinteger),
    *(np.inexact, np.floating, np.complexfloating),
)


def scalar_type(named: object) -> ScalarType | None:
    """The type that a class such as `int` or `np.float32`, or a dtype, stands for."""
    if isinstance(named, type) and named in _PYTHON_TYPES.values():
        return SCALARS[named.__name__]
    if isinstance(named, type) and issubclass(named, np.generic):
        if named in _ABSTRACT:  # for which some versions of NumPy guess a dtype
            return None
        named = np.dtype(named)
    if not isinstance(named, np.dtype):
        return None
    if named.type.__name__ in ML_TYPES:
        return ML_TYPES[named.type.__name__]
    return BOOL if named.kind == "b" else SCALARS.get(f"{named.kind}{named.itemsize * 8}")


class EnumType(FrozenRecord):
    """An enum class. As a run-time parameter or a field it is an `int`."""

    name: str
    members: tuple[tuple[str, Any], ...]
    is_int: bool = True

    def __str__(self) -> str:
        return self.name


def enum_type(cls: type[enum.Enum]) -> EnumType:
    members = tuple((name, member.value) for name, member in cls.__members__.items())
    return EnumType(cls.__name__, members, issubclass(cls, int))


class ArrayType(FrozenRecord):
    element: Type
    shape: tuple[int | Formula | None, ...]  # None is `:`, and "*B" is any number of axes
    writable: bool = False

    def __str__(self) -> str:
        shape = "" if self.shape == (None,) else "".join(f", {':' if n is None else n}" for n in self.shape)
        return f"{'MutArray' if self.writable else 'Array'}[{self.element}{shape if self.shape else ', ()'}]"


class TupleType(FrozenRecord):
    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"tuple[{', '.join(map(str, self.items))}]"


class VectorType(FrozenRecord):
    element: Type
    length: int | Formula  # a formula only in a pattern

    def __str__(self) -> str:
        return f"Vector[{self.element}, {self.length}]"


class TensorType(VectorType):
    """`Tensor[T, m, n]`. It is laid out and passed as a vector of its rows, so `element` is the type of a row."""

    element: Type
    length: int | Formula

    @property
    def shape(self) -> tuple[int | Formula, ...]:
        return self.length, *(self.element.shape if isinstance(self.element, TensorType) else ())

    @property
    def number(self) -> Type:
        inner = self.element
        return inner.number if isinstance(inner, TensorType) else inner.sized if type(inner) is ScalarType else inner

    def __str__(self) -> str:
        return f"Tensor[{self.number}, {', '.join(map(str, self.shape))}]"


class StructType(FrozenRecord):
    """A struct with its generic arguments, in declared order, already put into its fields."""

    item: ItemRef
    arguments: tuple[Type | int | Formula | None, ...]
    fields: tuple[tuple[str, Type], ...]

    def __str__(self) -> str:
        arguments = ", ".join(":" if argument is None else str(argument) for argument in self.arguments)
        return self.item.name + (f"[{arguments}]" if arguments else "")


class TypeVariable(FrozenRecord):
    """`T` in a pattern, or `km.Real[T]`."""

    name: str
    real: bool = False

    def __str__(self) -> str:
        return f"Real[{self.name}]" if self.real else self.name


Type: TypeAlias = ScalarType | EnumType | ArrayType | TupleType | VectorType | StructType | TypeVariable


def real_type(number: ScalarType) -> ScalarType:
    """The type of `.real`."""
    return {C64: F32, C128: F64, COMPLEX: FLOAT}.get(number, number)


def members(aggregate: Type) -> tuple[tuple[str | int, Type], ...]:
    """The fields of a struct, or the numbered items of a tuple or a vector."""
    if isinstance(aggregate, StructType):
        return aggregate.fields
    if isinstance(aggregate, VectorType):
        lanes = aggregate.length if isinstance(aggregate.length, int) else 1  # in a pattern, one lane represents all
        return tuple((lane, aggregate.element) for lane in range(lanes))
    return tuple(enumerate(aggregate.items)) if isinstance(aggregate, TupleType) else ()


def starred_axis(declared: Type) -> int | None:
    """Where `*B` stands in an array's declared shape, if it does."""
    shape = declared.shape if isinstance(declared, ArrayType) else ()
    return next((axis for axis, length in enumerate(shape) if isinstance(length, str) and length[0] == "*"), None)


def is_vector(value: object) -> bool:
    """Whether this is a `km.Vector`, without importing that."""
    return isinstance(getattr(type(value), "length", None), int) and hasattr(value, "element")


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


FORMULA_FUNCTIONS: dict[str, Any] = {"len": len, "min": min, "max": max, "ceil_div": ceil_div}


def evaluate(formula: Formula, names: Mapping[str, Any]) -> Any:
    """The formula's value. Raises NameError if it uses a name that is not given."""
    return eval(formula, {"__builtins__": FORMULA_FUNCTIONS}, names)


def substitute(pattern: Type, bindings: Mapping[str, Any]) -> Type:
    """The pattern with its bound type variables, and its vector lengths, filled in. Array lengths stay formulas."""
    if isinstance(pattern, TypeVariable):
        bound: Type = bindings.get(pattern.name, pattern)
        if pattern.real and isinstance(bound, TypeVariable):
            return TypeVariable(bound.name, real=True)
        return real_type(bound) if pattern.real and isinstance(bound, ScalarType) else bound
    if isinstance(pattern, ArrayType):
        element = substitute(pattern.element, bindings)
        return ArrayType(element.sized if isinstance(element, ScalarType) else element, pattern.shape, pattern.writable)
    if isinstance(pattern, TupleType):
        return TupleType(tuple(substitute(item, bindings) for item in pattern.items))
    if isinstance(pattern, VectorType):
        return type(pattern)(substitute(pattern.element, bindings), _length(pattern.length, bindings))
    if isinstance(pattern, StructType):
        arguments = tuple(
            argument if argument is None
            else _length(argument, bindings) if isinstance(argument, int | str)
            else substitute(argument, bindings)
            for argument in pattern.arguments
        )  # fmt: skip
        fields = tuple((name, substitute(field, bindings)) for name, field in pattern.fields)
        return StructType(pattern.item, arguments, fields)
    return pattern


def _length(length: int | Formula, bindings: Mapping[str, Any]) -> int | Formula:
    try:
        return length if isinstance(length, int) else int(evaluate(length, bindings))
    except NameError:
        return length
