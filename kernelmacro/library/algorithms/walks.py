"""Describes arrays of any strides to a kernel, as flat memory and a few axes. `elements.moved` follows them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kernelmacro.model.records import NamedTuple
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.memory import Shape, merge_axes, span

MOST_AXES = 4
_UNUSED = (1, 0, 0, 0)


class Walk(NamedTuple):
    """Some axes of three arrays. Each is a length and three steps in elements, and the innermost comes first."""

    axes: tuple[Shape, ...]  # padded to MOST_AXES
    rank: int

    @property
    def is_too_deep(self) -> bool:
        return self.rank > MOST_AXES

    def adjacent_rank(self, *used: int) -> int:
        """The rank, or 0 if the elements are adjacent in each of these arrays."""
        length, *steps = self.axes[0]
        return 0 if self.rank == 1 and (length == 1 or all(steps[at] == 1 for at in used)) else self.rank


def walk(arrays: Sequence[DeviceArray], axes: Iterable[int] | None = None) -> Walk:
    """Three arrays of one shape along these axes, or along all. Axes are merged where the strides allow."""
    shape = arrays[0].shape
    chosen = range(len(shape)) if axes is None else axes
    return merged((shape[axis], *(array.strides[axis] // array.itemsize for array in arrays)) for axis in chosen)


def merged(axes: Iterable[Shape]) -> Walk:
    """The walk over these axes, of which the outermost comes first."""
    fewest = merge_axes(*zip(_UNUSED, *axes, strict=True))[::-1]
    return Walk((*fewest, *[_UNUSED] * (MOST_AXES - len(fewest))), max(len(fewest), 1))


def restrided(array: DeviceArray, shape: Iterable[int], strides: Iterable[int]) -> DeviceArray:
    return DeviceArray(array._device, array._memory._replace(shape=tuple(shape), strides=tuple(strides)))


def transposed(array: DeviceArray, axes: Sequence[int]) -> DeviceArray:
    return restrided(array, (array.shape[axis] for axis in axes), (array.strides[axis] for axis in axes))


def flat(array: DeviceArray) -> tuple[DeviceArray, int]:
    """All the memory from the lowest element to the highest, and the offset of the first element in that."""
    memory, size = array._memory, array.itemsize
    if memory.strides == (size,):
        return array, 0
    low, high = span(memory)
    whole = memory._replace(address=low, shape=((high - low) // size,), strides=(size,))
    return DeviceArray(array._device, whole), (memory.address - low) // size
