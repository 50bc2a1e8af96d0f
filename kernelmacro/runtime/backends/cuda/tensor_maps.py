"""Tensor maps, which tell the copy engine of sm_90 how an array lies and in which boxes to move it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from ctypes import addressof, c_uint32, c_uint64, create_string_buffer, string_at
from functools import lru_cache
from operator import itemgetter
from typing import Any

from kernelmacro.model.instance import Instance
from kernelmacro.model.types import evaluate
from kernelmacro.runtime.backends.cuda import libcuda
from kernelmacro.runtime.backends.protocol import GpuLaunch, LaunchShape

SIZE, ALIGNMENT = 128, 64  # the driver wants that alignment on the host too
_UNSIGNED = {1: 0, 2: 1, 4: 2, 8: 4}  # the CUtensorMapDataType for each size, since a copy only moves bits
_SWIZZLES = {16: 0, 32: 1, 64: 2, 128: 3}
_NO_INTERLEAVE, _FETCH_256_BYTES, _FILL_WITH_ZEROS = 0, 3, 0
_MOST_KEPT = 256


def encode(
    address: int, itemsize: int, shape: Sequence[int], strides: Sequence[int], box: Sequence[int], span: int = 16
) -> bytes:
    """The map as a kernel's argument. Axes are in NumPy's order, and strides in bytes. It needs a current context.

    The last axis must be contiguous, and the address and the other strides multiples of 16. No axis may be empty, and
    none of the box longer than 256. `span` is the swizzle's, in bytes; 16 means none.
    """
    kind, rank, *rest = description(itemsize, shape, strides, box, span)
    room = create_string_buffer(SIZE + ALIGNMENT)
    place = addressof(room) + -addressof(room) % ALIGNMENT
    libcuda.call("cuTensorMapEncodeTiled", place, kind, rank, address, *rest)
    return string_at(place, SIZE)


def description(itemsize: int, shape: Sequence[int], strides: Sequence[int], box: Sequence[int], span: int) -> Any:
    """The arguments of `cuTensorMapEncodeTiled`, but for the two addresses."""
    rank = len(shape)
    if not len(strides) == len(box) == rank > 0 or (shape[-1] > 1 and strides[-1] != itemsize):
        raise ValueError("a tensor map needs a stride and a box size for each axis, and a contiguous last axis")
    array = (c_uint64 * rank)(*shape[::-1]), (c_uint64 * rank)(*strides[-2::-1])
    steps = (c_uint32 * rank)(*box[::-1]), (c_uint32 * rank)(*[1] * rank)
    return (
        _UNSIGNED[itemsize],
        rank,
        *array,
        *steps,
        _NO_INTERLEAVE,
        _SWIZZLES[span],
        _FETCH_256_BYTES,
        _FILL_WITH_ZEROS,
    )


def array_of(array: str, itemsize: int, arguments: Any) -> tuple[int, Sequence[int], Sequence[int]]:
    """The address, shape and strides in bytes that the text in `Instance.tensor_maps` gives for the slots' values."""
    address, shape, strides = evaluate(array, {"arguments": arguments})
    return address, shape, [stride * itemsize or 16 for stride in strides]  # an axis of length 1 has the stride 0


def with_maps(launch: GpuLaunch, instance: Instance) -> GpuLaunch:
    """The launch that makes the instance's maps first. Those of recent arrays are kept."""
    makers = [_maker(*described) for described in instance.tensor_maps]

    def with_its_maps(shape: LaunchShape, values: Sequence[Any], record: int, stream: int) -> None:
        launch(shape, [*[make(pick(values)) for pick, make in makers], *values], record, stream)

    return with_its_maps


def _maker(array: str, itemsize: int, box: tuple[int, ...], span: int) -> tuple[Any, Any]:
    """What picks the values that a map depends on, and what makes it of those."""
    slots = sorted({int(number) for number in re.findall(r"arguments\[(\d+)\]", array)})
    code: Any = compile(array, "<tensor map>", "eval")

    @lru_cache(maxsize=_MOST_KEPT)
    def make(values: tuple[int, ...]) -> bytes:
        address, shape, strides = array_of(code, itemsize, dict(zip(slots, values, strict=True)))
        return encode(address, itemsize, shape, strides, box, span)

    return itemgetter(*slots), make
