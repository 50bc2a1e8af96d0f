"""The kinds of value that an expression stands for while it is lowered."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.values.identity import Identity
from kernelmacro.frontend.items import FunctionItem, NotUsable, Vectorised
from kernelmacro.frontend.limits import MAX_STATEMENTS, MAX_TERMS
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.types import ScalarType, StructType, Type

Path: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Static:
    """A compile-time value that is not a number: a type, a function, a module, a string, an enum member, None."""

    value: Any


NONE = Static(None)
NOTHING_YET = Static(object())  # joins with any value; a loop may start with it if its first iteration does not read it


@dataclass(frozen=True)
class Tuple:
    items: tuple[Value, ...]
    named: Any = None  # its class, if it is a named tuple
    size: int = field(init=False, compare=False, repr=False)  # with the items of the tuples in it
    holds_objects: bool = field(init=False, compare=False, repr=False)  # whether an object may be in it

    def __post_init__(self) -> None:
        size = len(self.items) + sum(item.size for item in self.items if isinstance(item, Tuple))
        if size > MAX_STATEMENTS:
            raise NotUsable(f"this tuple is past the limit of {MAX_STATEMENTS:,} items", "use an array")
        object.__setattr__(self, "size", size)
        holders = Vector | Struct | Series | Tensor | Closure
        within = (item.holds_objects if isinstance(item, Tuple) else isinstance(item, holders) for item in self.items)
        object.__setattr__(self, "holds_objects", any(within))


@dataclass(frozen=True)
class Vector:
    items: tuple[Value, ...]  # numbers of one type
    identity: Identity = field(default_factory=Identity, compare=False, repr=False)
    place: Place | None = field(
        default=None, compare=False, repr=False
    )  # if it is an array's element itself, not a copy


@dataclass(frozen=True)
class Struct:
    type: StructType
    items: tuple[Value, ...]
    identity: Identity = field(default_factory=Identity, compare=False, repr=False)
    place: Place | None = field(default=None, compare=False, repr=False)  # as a Vector's


@dataclass(frozen=True)
class Series:
    """A lazy sequence. Its items are the arguments of the built-in that made it."""

    kind: Literal["range", "enumerate", "zip", "reversed", "tiles", "product"]
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Slice:
    """Its items are the start, the stop and the step. A tile's are only its start and its length."""

    items: tuple[Value, ...]


class Cell(NamedTuple):
    """A name that a nested function reads. `home` is the call depth of the function that can still assign it."""

    name: str
    home: int | None


@dataclass(frozen=True)
class Closure:
    """A nested function. Its items are the values of its cells, and then its defaults.

    In a cell's home, its item is left empty, and each call fills it in. What `np.vectorize` makes of a value that is
    not a constant is a closure too, with that value as its one item.
    """

    function: FunctionItem | Vectorised
    cells: tuple[Cell, ...]
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Mixed:
    """A number whose type depends on the path that led here, as that of `max(x[i], low)` does.

    Its items are the `type_tag` of its present type, and then a leaf for each of the types. Only one is in use.
    """

    types: tuple[ScalarType, ...]
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Origin:
    """Where an array's memory comes from. `chain` is the calls down to and including `km.shared` or `km.local`."""

    name: str
    space: Literal["argument", "shared", "local", "table"]
    chain: tuple[Span, ...] = ()


@dataclass(frozen=True)
class View:
    """An array. Lengths are `int`s; strides count elements, in the instance's address type."""

    pointer: ir.Expr
    shape: tuple[ir.Expr, ...]
    strides: tuple[ir.Expr, ...]
    element: Type
    writable: bool
    origins: frozenset[Origin]
    name: str
    path: Path = ()  # to the field that it shows; the pointer and the strides are still those of the whole elements
    within: Path = ()  # to the vector or tensor field whose numbers it points at directly, with no `path`

    @property
    def field(self) -> Path:
        return self.path or self.within

    def at(self, offset: ir.Expr) -> Place:
        return Place(self.pointer, offset, self.path, self.element, self.writable, self.origins, self.name)


@dataclass(frozen=True)
class Elements:
    """All the elements of a computed array. The leaf is a variable of that type, or else a constant table."""

    leaf: ir.Expr
    type: ir.ArrayValue


@dataclass(frozen=True)
class Tensor:
    """A computed array, or a view of one. All views of an array share its identity, and its one item, the Elements.

    No length is above its capacity. The offset and the strides count elements, as a View's do.
    """

    items: tuple[Value, ...]
    offset: ir.Expr
    shape: tuple[ir.Expr, ...]
    strides: tuple[ir.Expr, ...]
    capacities: tuple[int, ...]
    name: str = field(default="", compare=False)
    identity: Identity = field(default_factory=Identity, compare=False, repr=False)
    place: Place | None = field(default=None, compare=False, repr=False)  # as a Vector's

    @property
    def elements(self) -> Elements:
        assert isinstance(self.items[0], Elements)
        return self.items[0]

    @property
    def element(self) -> ScalarType:
        return self.elements.type.element


@dataclass(frozen=True)
class Lazy:
    """An array expression that takes no memory. `rule(frame, self, indices)` computes an element from the operands.

    Only one that has no capacity, or is too large to hold, is kept in a name. The first such name is its `owner`.
    """

    rule: Callable[..., ir.Expr]
    settings: Hashable
    operands: tuple[Value, ...]
    shape: tuple[ir.Expr, ...]
    capacities: tuple[int | None, ...]
    element: ScalarType
    span: Span
    fast_math: tuple[str, ...]
    owner: str = ""
    name: str = field(default="", compare=False)
    size: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        size = 1 + sum(operand.size for operand in self.operands if isinstance(operand, Lazy))
        if size > MAX_TERMS:
            message = f"each element of this array takes more than the limit of {MAX_TERMS:,} operations to compute"
            raise NotUsable(message, "store a part of the expression in a `MutArray`")
        object.__setattr__(self, "size", size)


@dataclass(frozen=True)
class Place:
    """An element of an array, or a member of one, before it is read or written."""

    pointer: ir.Expr
    offset: ir.Expr
    path: Path
    type: Type
    writable: bool
    origins: frozenset[Origin]
    name: str
    argument_depth: int | None = None  # within an argument of this function, the length of that argument's path


@dataclass(frozen=True)
class Unknown:
    """The result of a mistake, or of code that needs a binding that a generic kernel does not have yet."""

    compile_time: bool = False


@dataclass(frozen=True)
class Unreadable:
    """What a name holds after paths that disagree have joined. Only reading it is a mistake."""

    message: str
    remedy: str


Aggregate: TypeAlias = Tuple | Vector | Struct | Series | Mixed | Slice | Tensor | Closure
AnyArray: TypeAlias = View | Tensor | Lazy
Value: TypeAlias = ir.Expr | Static | Aggregate | View | Lazy | Elements | Place | Unknown | Unreadable


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.value is None
