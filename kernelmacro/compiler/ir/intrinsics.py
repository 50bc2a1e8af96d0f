"""The table of intrinsics: the operations that touch memory or other threads. Passes know only what a row says."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, Flag, IntEnum, auto
from typing import Any


class Effect(Flag):
    """What a statement does besides giving results. An intrinsic reaches memory only through its first operand."""

    NONE = 0
    READS = auto()
    WRITES = auto()
    ATOMIC_LOAD = auto()  # it may be polling for another thread's write
    ATOMIC_WRITE = auto()  # another thread may be polling for it
    FENCE = auto()  # it orders the thread's accesses, as the whole device sees them
    WARP_BARRIER = auto()  # it orders the accesses of a warp's lanes
    BLOCK_BARRIER = auto()  # it orders the accesses of a block's threads
    GRID_BARRIER = auto()  # it orders the accesses of all threads, so their blocks must all be resident
    MEETS = auto()  # it waits for other threads; a row says which in `meets`
    VOLATILE = auto()  # the C++ compilers keep it, even if nothing uses its result
    PAUSES = auto()  # on the host, it lets Ctrl-C in
    PRINTS = auto()
    FAULTS = auto()
    EXTERN = auto()  # it runs hand-written code

    ATOMIC = ATOMIC_LOAD | ATOMIC_WRITE
    COMMUNICATES = ATOMIC | FENCE | MEETS


class Group(IntEnum):
    """A group of threads."""

    THREAD = 0
    WARP = 1
    BLOCK = 2


class Derivative(Enum):
    """How the tangents of what an intrinsic gives or writes follow from those of what it takes or reads."""

    ZERO = auto()  # no float passes through it
    LINEAR = auto()  # by the same intrinsic, on the tangents
    EXTREME = auto()  # from the thread that holds the least or greatest value
    PRODUCT = auto()  # by the product rule
    NONE = auto()  # it has no derivative


@dataclass(frozen=True)
class Spec:
    """One row of the table. The C++ for a call is `cpp<constants...>(operands...)`.

    An operand or a result is a scalar type's name, `T` (one number type throughout), `integer` (any), `mask` (a `u32`
    with a bit for each lane), `*T`, `*mut T`, `*any`, or `place` (a Load of a `T`, which stands for its element).
    `...` repeats the last one any number of times.
    """

    operands: tuple[str, ...]
    results: tuple[str, ...]
    effects: Effect
    derivative: Derivative
    cpp: str
    meets: Group = Group.THREAD  # the threads that must all make the call
    is_uniform: bool = False  # they all get the same result
    kinds: str = "biufc"  # that `T` may be of
    constants: tuple[type, ...] = ()  # a `str` names an array, and is passed as the number of a site
    feature: str = ""  # of the target, if not every GPU has the intrinsic

    @property
    def is_collective(self) -> bool:
        """Whether it combines the values of the threads that meet. Its C++ is first told if all of them are there."""
        return self.meets > Group.THREAD and bool(self.results)


TABLE: dict[str, Spec] = {}


def define(names: str, signature: str, effects: Effect, derivative: Derivative, cpp: str = "", **more: Any) -> None:
    """Adds a row for each name. Its C++ is the helper of that name in `native/`, unless `cpp` names another."""
    operands, _, results = (tuple(filter(None, map(str.strip, part.split(",")))) for part in signature.partition("->"))
    effects |= Effect.MEETS if more.get("meets") else Effect.NONE
    for name in names.split():
        TABLE[name] = Spec(operands, results, effects, derivative, cpp or f"km::{name}", **more)


_ZERO, _LINEAR, _EXTREME = Derivative.ZERO, Derivative.LINEAR, Derivative.EXTREME
_PURE, _UPDATES = Effect.NONE, Effect.READS | Effect.WRITES
_ATOMIC = _UPDATES | Effect.ATOMIC_WRITE | Effect.VOLATILE
_BARRIER = Effect.BLOCK_BARRIER | Effect.VOLATILE

# Barriers and collectives.
define("thread_fence", "", Effect.FENCE, _ZERO)
define("sync_warp", "mask", Effect.WARP_BARRIER, _ZERO, meets=Group.WARP)
define("sync_threads", "", _BARRIER, _ZERO, meets=Group.BLOCK)
define("sync_grid", "", _BARRIER | Effect.GRID_BARRIER, _ZERO, meets=Group.BLOCK)
define("shfl shfl_up shfl_down shfl_xor", "T, int, mask -> T", _PURE, _LINEAR, meets=Group.WARP)
define("ballot", "bool, mask -> u32", _PURE, _ZERO, meets=Group.WARP, is_uniform=True)
define("warp_any warp_all", "bool, mask -> bool", _PURE, _ZERO, meets=Group.WARP, is_uniform=True)
define("match_any", "T, mask -> u32", _PURE, _ZERO, meets=Group.WARP, kinds="u")
define("lanes_present", "mask -> u32", _PURE, _ZERO, meets=Group.WARP, is_uniform=True)
define("warps_present", "-> u32", _BARRIER, _ZERO, meets=Group.BLOCK, is_uniform=True)
define("warp_sum", "T, mask -> T", _PURE, _LINEAR, meets=Group.WARP, is_uniform=True)
define("warp_prod", "T, mask -> T", _PURE, Derivative.PRODUCT, meets=Group.WARP, is_uniform=True)
define("warp_min warp_max", "T, mask -> T", _PURE, _EXTREME, meets=Group.WARP, is_uniform=True, kinds="iuf")
define("warp_scan", "T, mask -> T", _PURE, _LINEAR, meets=Group.WARP, constants=(bool,))  # whether it is exclusive
define("block_sum", "T -> T", _BARRIER, _LINEAR, meets=Group.BLOCK, is_uniform=True)
define("block_min block_max", "T -> T", _BARRIER, _EXTREME, meets=Group.BLOCK, is_uniform=True, kinds="iuf")
define("block_scan", "T -> T", _BARRIER, _LINEAR, meets=Group.BLOCK, constants=(bool,))

# Memory. A vector's constant is its length.
define("atomic_add atomic_sub", "*mut T, T -> T", _ATOMIC, _LINEAR, kinds="iufc")
define("atomic_exch", "*mut T, T -> T", _ATOMIC, _LINEAR, kinds="iuf")
define("atomic_min atomic_max", "*mut T, T -> T", _ATOMIC, Derivative.NONE, kinds="iuf")
define("atomic_and atomic_or atomic_xor", "*mut T, T -> T", _ATOMIC, _ZERO, kinds="iu")
define("atomic_cas", "*mut T, T, T -> T", _ATOMIC, Derivative.NONE, kinds="iuf")
define("atomic_load", "*T -> T", Effect.READS | Effect.ATOMIC_LOAD | Effect.VOLATILE, _LINEAR, kinds="iuf")
define("atomic_store", "*mut T, T", _ATOMIC & ~Effect.READS, _LINEAR, kinds="iuf")
define("load_vector", "*T -> T, ...", Effect.READS, _LINEAR, constants=(int,))
define("store_vector", "*mut T, T, ...", Effect.WRITES, _LINEAR, constants=(int,))
define("shared_padding", "-> u32", _PURE, _ZERO, constants=(int,))  # the constant is an alignment
define("are_apart", "*any, *any, integer, ... -> bool", _PURE, _ZERO, constants=(int,))  # the first one's rank
define("copy_order", "*any, *any, integer, ... -> i32", _PURE, _ZERO)

# What `passes.atomic_forms` makes of `a[i] += v` and its like. No thread waits for these.
define("update_add", "place, T", _UPDATES, _LINEAR, "km::update<km::Sum>")
define("add_flushing", "place, T", _UPDATES, _LINEAR, kinds="f")
define("update_and", "place, T", _UPDATES, _ZERO, "km::update<km::And>", kinds="iu")
define("update_or", "place, T", _UPDATES, _ZERO, "km::update<km::Or>", kinds="iu")
define("update_xor", "place, T", _UPDATES, _ZERO, "km::update<km::Xor>", kinds="iu")
define("defer_sum", "place, T", _UPDATES, _LINEAR)
define("try_update", "place, T, T -> bool, T", _UPDATES | Effect.VOLATILE, Derivative.NONE)
define("is_swappable", "place -> bool", _PURE, _ZERO)

# What `passes.long_loops` puts first in a loop. `spend` takes the cost of an iteration.
define("keep_loop", "", Effect.VOLATILE, _ZERO)
define("spend", "i32", Effect.PAUSES, _ZERO)

# What a tile does on the host to matrices in its own buffers, which only it reaches. The constants are their strides.
define("multiply_matrices", "*mut T, *T, *mut T, i32, i32, i32, bool", _UPDATES, Derivative.NONE, constants=(int,) * 3)
define("transpose_matrix", "*mut T, *T, i32, i32", _UPDATES, _LINEAR, constants=(int, int))

# These tell the race detector where an array lies.
define("declare_argument declare_shared declare_local", "*any, integer, ...", Effect.VOLATILE, _ZERO, constants=(str,))
