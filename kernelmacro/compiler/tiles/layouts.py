"""Which thread holds each point of a shape, and in which register.

An index along an axis is written in digits of mixed sizes. Each digit is either a digit of the thread's number, or
counts registers. Threads that differ only in digits which no axis uses hold the same points.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmacro.compiler.tiles.integers import Int, add, div, mod, mul
from kernelmacro.model.targets import WARP_SIZE


class Digit(NamedTuple):
    size: int
    stride: int = 0  # in the thread's number; 0 for a digit that counts registers

    def of(self, thread: Int) -> Int:
        return mod(div(thread, self.stride), self.size)


class RegisterDigit(NamedTuple):
    axis: int
    weight: int  # in the index
    size: int
    stride: int  # in the register's number


@dataclass(frozen=True)
class Layout:
    axes: tuple[tuple[Digit, ...], ...]  # each from its lowest digit
    is_from_product: bool = field(default=False, compare=False)

    def extent(self, axis: int) -> int:
        return math.prod(digit.size for digit in self.axes[axis])

    def selected(self, axes: Iterable[int]) -> Layout:
        """The layout of an array whose axes are those of this one."""
        return Layout(tuple(self.axes[axis] for axis in axes), self.is_from_product)

    def _weighted(self, axis: int) -> list[tuple[int, Digit]]:
        digits = self.axes[axis]
        return [(math.prod(each.size for each in digits[:place]), digit) for place, digit in enumerate(digits)]

    @property
    def register_digits(self) -> list[RegisterDigit]:
        """The lowest first. The axes take turns, from the last, which is the order of the matrix instructions."""
        found = sorted(
            (level, -axis, weight, size)
            for axis in range(len(self.axes))
            for level, (weight, size) in enumerate((w, d.size) for w, d in self._weighted(axis) if not d.stride)
        )
        return [
            RegisterDigit(-axis, weight, size, math.prod(each[-1] for each in found[:place]))
            for place, (_, axis, weight, size) in enumerate(found)
        ]

    @property
    def registers(self) -> int:
        return math.prod(digit.size for digit in self.register_digits)

    def register_stride(self, axis: int, weight: int) -> int:
        """The registers between two points that lie this far apart."""
        return sum(
            weight // each.weight % each.size * each.stride for each in self.register_digits if each.axis == axis
        )

    def run(self, axis: int) -> int:
        """How many neighbours along the axis one thread holds."""
        lowest = self.axes[axis][:1]
        return lowest[0].size & -lowest[0].size if lowest and not lowest[0].stride else 1

    def first_index(self, axis: int, thread: Int) -> Int:
        """The index of the thread's first point."""
        return add(*(mul(digit.of(thread), weight) for weight, digit in self._weighted(axis) if digit.stride))

    @property
    def thread_digits(self) -> list[Digit]:
        return [digit for digits in self.axes for digit in digits if digit.stride]

    @property
    def axis_of_lanes(self) -> int | None:
        """The axis along which neighbouring threads lie."""
        return next((axis for axis, digits in enumerate(self.axes) if any(d.stride == 1 for d in digits)), None)


def _layout(axes: Iterable[Iterable[Digit]], *, is_from_product: bool = False) -> Layout:
    return Layout(tuple(tuple(digit for digit in digits if digit.size > 1) for digits in axes), is_from_product)


def coalesced(capacities: Sequence[int], threads: int, axis: int, run: int, lanes: int) -> Layout:
    """Each thread holds `run` neighbours along the axis, and `lanes` threads or more lie side by side."""
    if not capacities:
        return Layout(())
    others = [other for other in reversed(range(len(capacities))) if other != axis]
    spare = threads // math.prod(1 << (capacities[other] - 1).bit_length() for other in others)
    axes: list[list[Digit]] = [[] for _ in capacities]
    stride = 1
    for each in (axis, *others):
        own = run if each == axis else 1
        wanted, taken = -(-capacities[each] // own), 1
        while taken < (min(wanted, max(lanes, spare)) if each == axis else wanted) and stride * taken < threads:
            left = threads // (stride * taken)
            taken *= next(factor for factor in range(2, left + 1) if left % factor == 0)
        axes[each] = [Digit(own), Digit(taken, stride), Digit(-(-wanted // taken))]
        stride *= taken
    return _layout(axes)


def of_fragments(rows: int, columns: int, height: int, warps: tuple[int, int]) -> Layout:
    """The sums of `mma` or `wgmma`, whose instruction gives a warp `height` rows. Each warp's columns lie together."""
    down, across = warps
    return _layout(
        [
            [Digit(8, 4), Digit(height // 8), Digit(down, WARP_SIZE), Digit(rows // (height * down))],
            [Digit(2), Digit(4, 1), Digit(columns // (8 * across)), Digit(across, WARP_SIZE * down)],
        ],
        is_from_product=True,
    )


def within_and_between_warps(digits: Iterable[Digit]) -> tuple[list[int], tuple[Digit, ...]]:
    """The bits of a lane's number that these digits take, and their parts that count warps."""
    bits, between = [], []
    for size, stride in (digit for digit in digits if digit.stride):
        while stride < WARP_SIZE and size > 1:
            bits.append(stride)
            size, stride = size // 2, stride * 2
        between += [Digit(size, stride)] * (size > 1)
    return bits, tuple(between)
