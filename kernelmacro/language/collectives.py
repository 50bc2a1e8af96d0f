"""What threads do together: barriers, shuffles, votes, reductions and scans.

Each covers the threads that exist and have not returned, in a fixed order. Bit `n` of `mask` says that lane `n` of the
warp takes part; every lane in it must make the same call with the same mask.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kernelmacro.language.running import kernel_thread

_V = TypeVar("_V")
ALL_LANES = 0xFFFFFFFF


def _in_warp(name: str, mask: Any, *arguments: Any) -> Any:
    return kernel_thread(name).warp_collective(name, mask, *arguments)


def _in_block(name: str, *arguments: Any) -> Any:
    return kernel_thread(name).block_collective(name, *arguments)


def sync_threads() -> None:
    """Waits for every thread of the block that has not returned, and makes their writes visible."""
    _in_block("sync_threads")


def sync_grid() -> None:
    """Waits for every thread of the launch that has not returned, and makes their writes visible."""
    kernel_thread("sync_grid").sync_grid()


def sync_warp(mask: Any = ALL_LANES) -> None:
    """Waits for the lanes of the warp, and makes their writes visible."""
    _in_warp("sync_warp", mask)


def thread_fence() -> None:
    """Makes this thread's earlier writes visible to the whole device before its later ones."""
    kernel_thread("thread_fence").thread_fence()


def shfl(v: _V, lane: Any, mask: Any = ALL_LANES) -> _V:
    """The `v` of lane `lane`, or this thread's own if there is no such lane."""
    result: _V = _in_warp("shfl", mask, v, lane)
    return result


def shfl_up(v: _V, delta: Any, mask: Any = ALL_LANES) -> _V:
    """The `v` of the lane `delta` below this one, or this thread's own if there is no such lane."""
    result: _V = _in_warp("shfl_up", mask, v, delta)
    return result


def shfl_down(v: _V, delta: Any, mask: Any = ALL_LANES) -> _V:
    """The `v` of the lane `delta` above this one, or this thread's own if there is no such lane."""
    result: _V = _in_warp("shfl_down", mask, v, delta)
    return result


def shfl_xor(v: _V, lane_mask: Any, mask: Any = ALL_LANES) -> _V:
    """The `v` of lane `lane_id() ^ lane_mask`, or this thread's own if there is no such lane."""
    result: _V = _in_warp("shfl_xor", mask, v, lane_mask)
    return result


def ballot(v: Any, mask: Any = ALL_LANES) -> np.uint32:
    """A `u32` whose bit `n` is set if `v` is true in lane `n`."""
    result: np.uint32 = _in_warp("ballot", mask, v)
    return result


def warp_any(v: Any, mask: Any = ALL_LANES) -> bool:
    """Whether `v` is true in any lane."""
    result: bool = _in_warp("warp_any", mask, v)
    return result


def warp_all(v: Any, mask: Any = ALL_LANES) -> bool:
    """Whether `v` is true in every lane."""
    result: bool = _in_warp("warp_all", mask, v)
    return result


def match_any(v: Any, mask: Any = ALL_LANES) -> np.uint32:
    """A `u32` whose bit `n` is set if lane `n` has the same `v` as this one. NaN matches NaN."""
    result: np.uint32 = _in_warp("match_any", mask, v)
    return result


def warp_sum(v: _V, mask: Any = ALL_LANES) -> _V:
    """The sum of the lanes' `v`. Every lane gets the same bits."""
    result: _V = _in_warp("warp_sum", mask, v)
    return result


def warp_prod(v: _V, mask: Any = ALL_LANES) -> _V:
    """The product of the lanes' `v`. Every lane gets the same bits."""
    result: _V = _in_warp("warp_prod", mask, v)
    return result


def warp_min(v: _V, mask: Any = ALL_LANES) -> _V:
    """The least of the lanes' `v`, ignoring NaN as `np.fmin` does."""
    result: _V = _in_warp("warp_min", mask, v)
    return result


def warp_max(v: _V, mask: Any = ALL_LANES) -> _V:
    """The greatest of the lanes' `v`, ignoring NaN as `np.fmax` does."""
    result: _V = _in_warp("warp_max", mask, v)
    return result


def warp_reduce(f: Callable[[_V, _V], _V], v: _V, mask: Any = ALL_LANES) -> _V:
    """The lanes' `v`, combined in their order by the associative function `f`. Every lane gets the same result."""
    result: _V = _in_warp("warp_reduce", mask, v, f)
    return result


def warp_scan(
    v: _V,
    exclusive: bool = False,
    mask: Any = ALL_LANES,
    *,
    f: Callable[[_V, _V], _V] | None = None,
    initial: Any = None,
) -> _V:
    """The sum of `v` over the lanes up to this one, which is left out if `exclusive`.

    `f` combines the values in place of `+`, and `initial` comes before them all.
    """
    result: _V = _in_warp("warp_scan", mask, v, exclusive, f, initial)
    return result


def block_sum(v: _V) -> _V:
    """The sum of `v` over the block. It is a barrier, and every thread gets the same bits."""
    result: _V = _in_block("block_sum", v)
    return result


def block_min(v: _V) -> _V:
    """The least `v` in the block, ignoring NaN as `np.fmin` does. It is a barrier."""
    result: _V = _in_block("block_min", v)
    return result


def block_max(v: _V) -> _V:
    """The greatest `v` in the block, ignoring NaN as `np.fmax` does. It is a barrier."""
    result: _V = _in_block("block_max", v)
    return result


def block_reduce(f: Callable[[_V, _V], _V], v: _V) -> _V:
    """The block's `v`, combined in the threads' order by the associative function `f`. It is a barrier."""
    result: _V = _in_block("block_reduce", v, f)
    return result


def block_scan(v: _V, exclusive: bool = False, *, f: Callable[[_V, _V], _V] | None = None, initial: Any = None) -> _V:
    """The sum of `v` over the block's threads up to this one, which is left out if `exclusive`. It is a barrier.

    `f` combines the values in place of `+`, and `initial` comes before them all.
    """
    result: _V = _in_block("block_scan", v, exclusive, f, initial)
    return result
