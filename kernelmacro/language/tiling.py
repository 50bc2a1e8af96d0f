"""Cutting an axis into tiles."""

from __future__ import annotations

import operator

from kernelmacro.model.tiles import Tiles


def tiles(*bounds: int) -> Tiles:
    """`km.tiles(stop, size)` or `km.tiles(start, stop, size)`: consecutive slices, as `range` gives numbers.

    The last slice may be shorter. In a kernel, the size must be known at compile time.
    """
    if len(bounds) not in (2, 3):
        raise TypeError(f"km.tiles takes a stop and a size, or a start, a stop and a size, not {len(bounds)} arguments")
    if (size := operator.index(bounds[-1])) < 1:
        raise ValueError(f"a tile's size must be at least 1, not {size}")
    return Tiles(range(*bounds[:-1]), size)
