"""The typed, structured intermediate form. It knows only numbers and pointers: lowering takes all else apart.

Expressions neither fault nor write, so their order of evaluation does not matter. The one exception is `After`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from kernelmacro.compiler.ir.intrinsics import TABLE, Spec
from kernelmacro.frontend.items import ExternItem
from kernelmacro.model.diagnostics import Diagnostic, Span
from kernelmacro.model.instance import Request
from kernelmacro.model.types import BOOL, ScalarType, Type

Space: TypeAlias = Literal["argument", "shared", "local", "table"]
SHARED_ALIGNMENT = 16  # the least that a buffer in shared memory gets, in bytes


@dataclass(frozen=True, slots=True, eq=False)
class Allocation:
    """The whole of an argument's memory, or of a buffer's."""

    name: str
    space: Space
    writable: bool

    @property
    def is_common(self) -> bool:
        """Whether several threads can write it."""
        return self.writable and self.space in ("argument", "shared")


@dataclass(frozen=True, slots=True)
class Pointer:
    """The pass `pointers` fills in the arrays that it may point into, and the alignment of its address in bytes."""

    element: Type
    writable: bool
    arrays: tuple[Allocation, ...] = field(default=(), compare=False)
    alignment: int = field(default=0, compare=False)

    @property
    def space(self) -> Space | None:
        """Its address space, if it can have only one."""
        spaces = {array.space for array in self.arrays}
        return spaces.pop() if len(spaces) == 1 else None


@dataclass(frozen=True, slots=True)
class ArrayValue(Pointer):
    """The type of a variable that holds a whole array, in C order. The pass `arrays` removes all of these.

    Loads and stores reach its elements as they do a pointer's, but an Assign, a Call or a Return copies it.
    `Op("undefined")` is such a value whose elements are yet to be stored.
    """

    element: ScalarType
    writable: bool = False  # a function that is given one cannot change the caller's
    shape: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return math.prod(self.shape)


ValueType: TypeAlias = ScalarType | Pointer


@dataclass(frozen=True, slots=True, eq=False)
class Const:
    """`value` has the class `type.python_type`. An `int` may exceed 64 bits until it meets a run-time value."""

    value: Any
    type: ScalarType

    def _identity(self) -> int | str:
        """Tells 0.0 from -0.0, and finds NaN equal to itself."""
        kind = self.type.kind
        return int(self.value) if kind in "iub" else repr(complex(self.value) if kind == "c" else float(self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.type is other.type and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    """A variable of one function, assigned any number of times, and before it is read on every path that can run.

    An `ambient` one belongs to the kernel, never changes once set, and may be read in any function. One with a
    `capacity` is a length, which is never negative and never above that.
    """

    name: str
    type: ValueType
    temporary: bool = False
    ambient: bool = False
    capacity: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Overflow:
    """Marks an Op on Python's `int`, which must not be seen to wrap. `compiler.overflow` adds the checks for that.

    On a `convert`, it says that the conversion keeps the whole value, unlike a written one.
    """

    span: Span
    wide_constant: int | None = None  # the real value of a constant operand that 64 bits do not hold


@dataclass(frozen=True, slots=True)
class Op:
    """A row of the operations table. Passes may rely on these, whose operands all have one type:

    add, subtract, multiply, negative, absolute, floor_divide, remainder, ceil_div, minimum, maximum, left_shift,
    right_shift, bitwise_and, bitwise_or, bitwise_xor, invert: as in NumPy, wrapping; an integer divisor is not 0.
    less, less_equal, greater, greater_equal, equal, not_equal, logical_not.
    in_range(i, n): `0 <= i < n`, given n >= 0.
    convert: to `type`; integers wrap.
    element_address(pointer, offset), dynamic_shared(offset), reinterpret(pointer) and read_atomically(load) are not
    in the table.

    `exact` promises that C++'s own operator is right for these integers: nothing wraps, a shift is shorter than the
    type and shifts nothing negative to the left, and no operand of a division is negative.
    """

    name: str
    operands: tuple[Expr, ...]
    type: ValueType
    exact: bool = False
    overflow: Overflow | None = field(default=None, compare=False, repr=False, kw_only=True)


Register: TypeAlias = Literal[
    "thread_idx", "block_idx", "block_dim", "grid_dim", "global_id", "global_size", "cluster_idx", "lane_id"
]


@dataclass(frozen=True, slots=True)
class Position:
    """An `i32`, except that global_id and global_size are `i64` in a wide instance."""

    register: Register
    axis: int
    type: ScalarType


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """The address of an array that the generated code declares, of `count` elements."""

    name: str
    type: Pointer
    space: Literal["shared", "local", "table"]
    count: int
    data: Any = None  # a table's flat NumPy array
    row: int = 0  # the last length of a shared array that has several
    shape: tuple[Expr, ...] = ()  # of a shared array, over the kernel's arguments; unless it is constant, `count` is 0
    alignment: int = SHARED_ALIGNMENT  # of a shared array: any greater power of two works


@dataclass(frozen=True, slots=True)
class Load:
    """`pointer[offset]`, then the fields and item numbers of `path`. The offset has any integer type.

    Another thread may write between two loads, so a pass never turns one load into two.
    """

    pointer: Expr
    offset: Expr
    path: tuple[str | int, ...]
    type: ScalarType


@dataclass(frozen=True, slots=True)
class Select:
    """Evaluates only the arm that is taken."""

    condition: Expr
    if_true: Expr
    if_false: Expr
    type: ValueType


@dataclass(frozen=True, slots=True)
class Logical:
    """A short circuit between two `bool`s."""

    operator: Literal["and", "or"]
    left: Expr
    right: Expr
    type: ScalarType = BOOL


@dataclass(frozen=True, slots=True, eq=False)
class After:
    """Runs statements, which never jump out, and then gives `value`.

    It stands only where evaluation is conditional: under a chain of Select, Logical, After, logical_not and convert
    that starts at the value of an Assign or at the condition of an If or a While.
    """

    statements: Block
    value: Expr
    type: ValueType


Expr: TypeAlias = Const | Var | Op | Position | Buffer | Load | Select | Logical | After

TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)


def arrays_of(value: Expr) -> tuple[Allocation, ...]:
    """The arrays that a pointer may point into. A number has none."""
    return value.type.arrays if isinstance(value.type, Pointer) else ()


def is_writable(value: Expr) -> bool:
    """Whether it is a pointer through which a kernel may store."""
    return isinstance(value.type, Pointer) and value.type.writable


def number_type(value: Expr) -> ScalarType:
    """The type of a value that is known to be a number."""
    assert isinstance(value.type, ScalarType)
    return value.type


def negation(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return Const(not condition.value, BOOL)
    if isinstance(condition, Op) and condition.name == "logical_not":
        return condition.operands[0]
    return Op("logical_not", (condition,), BOOL)


@dataclass(frozen=True, slots=True, eq=False)
class Assign:
    span: Span
    target: Var
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    span: Span
    target: Load
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Check:
    """Ends the thread with a fault unless `condition` holds. The other fields are those of `instance.Site`."""

    span: Span
    condition: Expr
    kind: str
    error: str
    message: str
    values: tuple[Expr, ...] = ()
    in_tile: bool = False  # it only reports, as a block must end together; the values start with the tile's x, y and z


@dataclass(frozen=True, slots=True, eq=False)
class Assume:
    """A fact that lowering knows, such as a slice's length being within its array's. It generates no code."""

    span: Span
    condition: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Print:
    span: Span
    message: str
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class If:
    span: Span
    condition: Expr
    then: Block
    otherwise: Block


@dataclass(frozen=True, slots=True, eq=False)
class While:
    span: Span
    condition: Expr
    body: Block


@dataclass(frozen=True, slots=True, eq=False)
class For:
    """`for counter in range(start, stop, step)`. All four have one signed type, and the step is not 0.

    The body assigns neither the counter nor anything that `stop` and `step` read; the counter ends with the loop.
    `exact` promises that `counter + step` never wraps. `direction` is the step's sign, or 0 if it is not known.
    """

    span: Span
    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    direction: int = 0
    exact: bool = False
    unroll: int | None = None
    stands_for: Each | None = None  # the step of a tile that these loops are, until the pass `tile_threads`
    collides: bool = False  # its iterations will run at once, and may update one element


@dataclass(frozen=True, slots=True, eq=False)
class Break:
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Continue:
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Label:
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Labelled:
    """A block that `Leave` jumps to the end of, from any depth: a loop with an `else`, or an unrolled one."""

    span: Span
    label: Label
    body: Block


@dataclass(frozen=True, slots=True, eq=False)
class Leave:
    span: Span
    label: Label


@dataclass(frozen=True, slots=True, eq=False)
class Return:
    span: Span
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """Calls may share a Function. A pass may give each its own copy: copies that come out alike are emitted once."""

    span: Span
    results: tuple[Var, ...]
    function: Function | ExternItem
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Intrinsic:
    """A barrier, an atomic, a collective or a vector access: a row of `intrinsics.TABLE`."""

    span: Span
    results: tuple[Var, ...]
    name: str
    arguments: tuple[Expr, ...] = ()
    constants: tuple[bool | int | str, ...] = ()
    converged: bool = False  # every thread of the warp or block is sure to take part

    @property
    def spec(self) -> Spec:
        return TABLE[self.name]


class Axis(NamedTuple):
    """The `int` counter takes each value below the length, which is at most `capacity` where that is known."""

    counter: Var
    length: Expr
    capacity: int | None


@dataclass(frozen=True, slots=True, eq=False)
class Each:
    """Runs the body for each point of the axes, in any order or all at once. No jump leaves the body.

    The points touch different elements, except in updates such as `a[i] += v`, and share no variable that they assign.
    """

    span: Span
    axes: tuple[Axis, ...]
    body: Block


@dataclass(frozen=True, slots=True, eq=False)
class Give:
    """Ends a block of a Reduce or a Product with its value for one point."""

    span: Span
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Reduce:
    """Combines what the body gives for each point, in some fixed order, by the NumPy ufunc of that name.

    The body stores nothing. A variable that it keeps from one point to the next only saves work, as a cache does.
    """

    span: Span
    target: Var
    operation: str
    identity: Const
    axes: tuple[Axis, ...]
    body: Block


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """A matrix product in a tile kernel. The axes are its rows, its columns, and the one that is summed over.

    `left` gives the element at a row and a depth, and `right` that at a depth and a column. They are converted to
    the type of the target's elements, and multiplied and summed in that.
    """

    span: Span
    target: Var  # an ArrayValue, whose shape is the capacities of the rows and the columns
    axes: tuple[Axis, ...]
    left: Block
    right: Block
    fast_math: tuple[str, ...] = ()


Sweep: TypeAlias = Each | Reduce | Product
Statement: TypeAlias = (
    Assign | Store | Check | Assume | Print | If | While | For | Break | Continue | Labelled | Leave | Return | Call
    | Intrinsic | Sweep | Give
)  # fmt: skip
Block: TypeAlias = list[Statement]


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """Parameters are passed by value and may be assigned. No function calls itself."""

    name: str
    span: Span
    parameters: tuple[Var, ...]
    results: tuple[ValueType, ...]
    body: Block
    inline: bool | None = None
    lint_levels: dict[str, str] = field(default_factory=dict)


class View(NamedTuple):
    """An array argument, in terms of the kernel's arguments."""

    pointer: int  # the argument's number
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


class TensorMap(NamedTuple):
    """How the copy engine reads an argument. The host makes one for a launch, as `Instance.tensor_maps` describes."""

    array: str
    itemsize: int
    box: tuple[int, ...]
    span: int


class Tiling(NamedTuple):
    """A tile kernel on a GPU, once its threads have their code. The fields are those of Instance."""

    is_persistent: bool
    tensor_maps: tuple[TensorMap, ...]  # the function's last parameters point to these
    tensor_cores: str | None
    exchanges: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """The entry point passes `arguments` (one for each slot but the fault record) and `indices` to `function`.

    These are its parameters; they are never assigned, and no pass changes their types.
    """

    request: Request
    function: Function
    arguments: tuple[Var, ...]
    facts: tuple[Expr, ...]  # what the host's guards promise of the arguments
    over: tuple[Expr, ...]  # over the arguments, in the indices' type
    indices: tuple[Var, ...]  # 0 <= indices[k] < over[k]
    block: tuple[int, int, int] | None = None
    cluster: tuple[int, int, int] | None = None
    min_blocks: int | None = None
    shared: tuple[Buffer, ...] = ()  # even those that are never used, since the launch checks their shapes
    dynamic_shared: str | None = None  # as in Instance, once the pass `shared_memory` has run
    self_guarded: tuple[Var, ...] = ()  # indices that may be past `over`, since the function then does nothing
    grid: tuple[Expr | None, ...] = ()  # as declared, where it is known; only the general variant may get a larger one
    strides: tuple[Var, ...] = ()  # those of the arguments that are strides
    lengths: tuple[Var, ...] = ()  # those that are lengths or extents
    views: tuple[View, ...] = ()
    tile: tuple[int | None, ...] = ()  # its size along each axis of `over`
    tiling: Tiling | None = None
    unread_axes: tuple[int, ...] = ()  # as in Instance
    aligned: tuple[int, ...] = ()  # the numbers of the arguments whose addresses are promised to be multiples of 16
    needs_aligned: tuple[int, ...] = ()  # those of them that the code relies on
    wanted_bounds: tuple[tuple[Var, int], ...] = ()  # as in Instance, for arguments that are lengths
    errors: tuple[Diagnostic, ...] = ()  # that passes have found
    lints: tuple[tuple[str, Diagnostic], ...] = ()  # the same, each with its level
