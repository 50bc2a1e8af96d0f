"""A thread's position in its launch."""

from __future__ import annotations

from typing import Any

from kernelmacro.language.running import kernel_thread
from kernelmacro.model import targets

WARP_SIZE = targets.WARP_SIZE


class Position:
    """Three `int`s that describe the running thread, one for each axis of the launch."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def _along(self, axis: int) -> int:
        coordinate: int = kernel_thread(self.name).position(self.name, axis)
        return coordinate

    @property
    def x(self) -> int:
        """Along the first axis of the launch shape, on which neighbouring threads lie."""
        return self._along(0)

    @property
    def y(self) -> int:
        """Along the second axis."""
        return self._along(1)

    @property
    def z(self) -> int:
        """Along the third axis."""
        return self._along(2)

    def __repr__(self) -> str:
        return f"km.{self.name}"


thread_idx = Position("thread_idx")
"""The thread's place in its block."""
block_idx = Position("block_idx")
"""The block's place in the grid."""
block_dim = Position("block_dim")
"""The threads in a block."""
grid_dim = Position("grid_dim")
"""The blocks in the grid."""
global_id = Position("global_id")
"""The thread's place in the whole launch: `block_idx * block_dim + thread_idx`."""
global_size = Position("global_size")
"""The threads in the whole launch: `grid_dim * block_dim`."""
cluster_idx = Position("cluster_idx")
"""The place of the block's cluster in the grid."""


def index() -> Any:
    """The point that this thread works on: an `int` for `over=N`, a tuple for `over=(H, W)`.

    An axis that has a size in `tile=` gives a slice.
    """
    return kernel_thread("index").index()


def lane_id() -> int:
    """The thread's position in its warp, from 0 to 31."""
    lane: int = kernel_thread("lane_id").lane
    return lane
