"""Consecutive slices, as `km.tiles` and a tiled axis of `over` give them."""

from __future__ import annotations

from collections.abc import Iterator


class Tiles:
    """The slices that cut a range with a positive step into parts of `size` items. The last may be shorter."""

    __slots__ = ("points", "size", "starts")

    def __init__(self, points: range, size: int) -> None:
        self.points, self.size = points, size
        self.starts = range(points.start, points.stop, points.step * size)

    def _at(self, start: int) -> slice:
        step = self.points.step
        return slice(start, min(start + self.starts.step, self.points.stop), None if step == 1 else step)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, position: int) -> slice:
        return self._at(self.starts[position])

    def __iter__(self) -> Iterator[slice]:
        return map(self._at, self.starts)

    def __repr__(self) -> str:
        return f"km.tiles({self.points.start}, {self.points.stop}, {self.size})"
