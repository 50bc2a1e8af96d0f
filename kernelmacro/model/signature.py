"""What an annotated function declares: its generics, its parameters and its options."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kernelmacro.model.records import NamedTuple
from kernelmacro.model.snapshot import ItemRef
from kernelmacro.model.types import EnumType, Formula, ScalarType, Type

if TYPE_CHECKING:
    from kernelmacro.model.derivatives import Derivation


class EnumMember(NamedTuple):
    enum: EnumType
    name: str


class StructValue(NamedTuple):
    """The default of a struct parameter."""

    item: ItemRef
    fields: tuple[tuple[str, Frozen], ...]


class SliceValue(NamedTuple):
    start: Frozen
    stop: Frozen
    step: Frozen


class NamedValue(NamedTuple):
    """An instance of a named tuple."""

    name: str
    fields: tuple[str, ...]
    items: tuple[Frozen, ...]


def is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


@cache
def tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


def tuple_like(model: object, items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of the items, with the model's field names if it has any."""
    cls: Any = type(model) if is_named_tuple(type(model)) else tuple
    made: tuple[Any, ...] = tuple.__new__(cls, items)
    return made


# A compile-time value as plain data: None, `...`, a str, a Python or NumPy number, a Type (for every class or dtype),
# an EnumMember, an ItemRef (a device function, or a generic struct without arguments), or a plain tuple, a NamedValue
# or a SliceValue of these.
Frozen: TypeAlias = Any

# Values for type variables, Comptime parameters and Comptime extents, and for extents and scalars that `link` fixed.
# Also None for an optional parameter that is left out, and the number of axes for a `*B`.
Bindings: TypeAlias = dict[str, Frozen]

BOUND_KINDS = {"Int": "iu", "Float": "f", "Complex": "c", "Numeric": "iufc"}


class Generic(NamedTuple):
    """One name of `def f[T: Float, N]`."""

    name: str
    kind: Literal["type", "extent", "comptime_extent", "axes"]  # the last is `*B`
    bound: str | None = None  # a key of BOUND_KINDS
    choices: tuple[Type, ...] = ()

    def accepts(self, candidate: Type) -> bool:
        if self.bound is not None:
            return isinstance(candidate, ScalarType) and candidate.kind in BOUND_KINDS[self.bound]
        return not self.choices or candidate in self.choices


class Parameter(NamedTuple):
    """`type` is None for a bare `Comptime`, and where a device function's parameter has no annotation.

    The role `type` is `acc: type[A]`, where `type` is A. Such a parameter binds A, not its own name.
    """

    name: str
    type: Type | Literal["str"] | None
    role: Literal["value", "comptime", "type"] = "value"
    passing: Literal["positional", "either", "keyword"] = "either"
    default: tuple[Frozen] | None = None  # in a tuple, since None is a default too
    optional: bool = False  # it may be None


class Signature(NamedTuple):
    generics: tuple[Generic, ...]
    parameters: tuple[Parameter, ...]

    @property
    def optional(self) -> list[str]:
        """The run-time parameters that may be None."""
        return [parameter.name for parameter in self.parameters if parameter.optional and parameter.role == "value"]

    @property
    def has_cases(self) -> bool:
        """Whether it has such a parameter or a `*B`. `cases.Case` gives the signature of each case."""
        return bool(self.optional) or any(generic.kind == "axes" for generic in self.generics)


class Options(NamedTuple):
    """The options of `#[kernel(...)]`. Shapes have one formula for each axis that was written.

    In `over`, that may also be a call of `range`, or a starred tuple of axes such as `*B`.
    """

    over: Formula | tuple[Formula, ...] | None = None  # with a tuple, km.index() is a tuple
    grid: tuple[Formula, ...] | None = None
    block: tuple[Formula, ...] | None = None
    requires: Formula | None = None
    min_blocks: Formula | None = None
    cluster: tuple[Formula, ...] | None = None
    unchecked: bool = False
    may_alias: bool = False
    address_type: Literal["dynamic", "i32", "i64"] = "dynamic"
    fast_math: tuple[str, ...] = ()  # of FAST_MATH_CHOICES; the bare flag gives FAST_MATH
    strict_math: bool = False
    debug_symbols: bool = True
    debug: bool = False
    audit_ranges: bool = False  # every fact that the range analysis used becomes an assertion
    tile: tuple[Formula, ...] | None = None  # one for each item of `over`; "None" leaves that axis an `int`
    derived: Derivation | None = None  # no annotation sets this: it asks for a derived kernel in the kernel's place

    @property
    def has_tiles(self) -> bool:
        """Whether the kernel's variants describe each array, may bound lengths, and depend on the architecture."""
        return self.tile is not None


FORMULA_OPTIONS = ("over", "grid", "block", "requires", "min_blocks", "cluster")
FAST_MATH = ("approx", "reciprocal")
FAST_MATH_CHOICES = (*FAST_MATH, "tf32")


class Autotune(NamedTuple):
    candidates: tuple[tuple[str, tuple[Frozen, ...]], ...]
    key: tuple[Formula, ...]
