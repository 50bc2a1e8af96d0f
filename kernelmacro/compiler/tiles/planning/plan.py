"""What planning decides, and the nodes that it adds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.tiles import steps
from kernelmacro.compiler.tiles.integers import Int
from kernelmacro.compiler.tiles.layouts import Layout
from kernelmacro.compiler.tiles.polynomials import Values
from kernelmacro.compiler.tiles.steps import TileArray
from kernelmacro.model.types import I32, U32, U64


class Place(NamedTuple):
    """Where an array lies in shared memory."""

    start: int  # in bytes
    stage_bytes: int
    stages: int
    span: int  # as in Panels, or 0 if its rows lie one after another
    shift: int  # of a row's number, before it swizzles

    @property
    def end(self) -> int:
        return self.start + self.stage_bytes * self.stages


@dataclass(eq=False)
class Ring:
    """Stages of shared memory that are filled ahead of their use. `slot` is the one in use."""

    stages: int
    slot: ir.Var = field(default_factory=lambda: ir.Var("slot", I32))
    # For the copy engine: the parity of this round, the slot before, and a full and an empty barrier for each slot.
    phase: ir.Var = field(default_factory=lambda: ir.Var("phase", U32))
    previous: ir.Var = field(default_factory=lambda: ir.Var("previous", I32))
    barriers: TileArray | None = None


def new_barriers(name: str, count: int) -> TileArray:
    return TileArray(name, ir.Pointer(U64, True, (ir.Allocation(name, "local", True),)), "local", count, dims=None)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Copy(steps.Operand):
    """An operand that `cp.async` can fetch."""

    slot: Int | None = None  # if it runs ahead of its use


@dataclass(frozen=True, slots=True, eq=False)
class Claim(steps.Declaration):
    """From here on, copies that run ahead may write the array."""


@dataclass(frozen=True, slots=True, eq=False)
class Commit(steps.Node):
    """Ends a group of copies."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Barrier(steps.Node):
    copies_left: int | None = None  # the groups of copies that may still be on their way; None waits for none
    fences: bool = False  # `wgmma` will read what was written
    votes: bool = False  # the block ends here if a thread has faulted


@dataclass(frozen=True, slots=True, eq=False)
class EndOfTile(steps.Node):
    """Nothing orders one tile's accesses to the arguments with those of the next."""


class Excess(NamedTuple):
    """A box may hold real elements past its operand's length, which a sum must not see."""

    axis: int
    length: ir.Expr
    condition: ir.Expr


class Box(NamedTuple):
    """An operand that the copy engine fetches."""

    array: TileArray
    tensor_map: ir.Var
    corner: tuple[ir.Expr, ...]  # the last two are along the array's axes
    rows: int  # in one copy
    excesses: tuple[Excess, ...]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Fetch(steps.Node):
    """The producer starts to fill a slot here, and the others wait until it is full."""

    ring: Ring
    boxes: tuple[Box, ...]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Release(steps.Node):
    """Gives a slot back to the producer."""

    ring: Ring
    running: int = 0  # products that have yet to end, so that only the slot before is free


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Drain(steps.Node):
    """After a loop whose products outlast their iteration, waits for those and gives the last slot back."""

    ring: Ring
    sums: tuple[TileArray, ...]


@dataclass
class Plan:
    values: Values
    threads: int  # without the producer's
    layouts: dict[TileArray, Layout] = field(default_factory=dict)  # of the arrays in registers
    places: dict[TileArray, Place] = field(default_factory=dict)
    rings: dict[TileArray, Ring] = field(default_factory=dict)
    tensor_maps: dict[ir.TensorMap, ir.Var] = field(default_factory=dict)
    stop: TileArray | None = None  # the barrier that tells the producer of a fault
    exchanges: set[int] = field(default_factory=set)  # lines
    is_persistent: bool = False
    block: ir.Block = field(default_factory=list)
    producer: ir.Block | None = None

    @property
    def kernel(self) -> ir.Kernel:
        return self.values.kernel

    @property
    def shared_bytes(self) -> int:
        return max((place.end for place in self.places.values()), default=0)

    @property
    def fetched_rings(self) -> list[Ring]:
        return [ring for ring in dict.fromkeys(self.rings.values()) if ring.barriers]


def products_in(block: ir.Block) -> list[steps.Multiply]:
    return [each for each in steps.outer_statements(block) if isinstance(each, steps.Multiply)]


def uses_wgmma(block: ir.Block) -> bool:
    return any(each.form.feature == "wgmma" for each in products_in(block))
