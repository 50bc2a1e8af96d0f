"""Subscripts, in which a position counts from the end only if it is written with a leading minus."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from kernelmacro.interpreter.arrays.conversions import Memory, for_numpy, is_sequence, single


class FromEnd(NamedTuple):
    """An index that was written with a leading minus."""

    value: Any


class _BeforeStart(int):
    """A negative bound that was not written as one. It is a fault once the slice is used."""


def from_start(bound: Any) -> Any:
    """A bound of a slice, which has no leading minus."""
    return _BeforeStart(bound) if isinstance(bound, int | np.integer) and bound < 0 else bound


def _out_of_bounds(position: int, length: int) -> IndexError:
    return IndexError(f"index {position} is out of bounds for length {length}")


def _position(position: int, length: int, from_end: bool) -> int:
    if not -length * from_end <= position < length:
        raise _out_of_bounds(position, length)
    return position % length


def resolve(index: Any, length: int) -> int | slice:
    """An index that is within `length`, or a slice that Python can take as it is."""
    if type(index) is not slice:
        from_end = type(index) is FromEnd
        return _position(operator.index(index.value if from_end else index), length, from_end)
    step = None if index.step is None else operator.index(index.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    for bound in index.start, index.stop:
        if type(bound) is _BeforeStart:
            raise _out_of_bounds(bound, length)
    start, stop = (None if bound is None else operator.index(bound) for bound in (index.start, index.stop))
    return slice(start, stop, step)


def _as_part(part: Any) -> Any:
    if type(part) is FromEnd:
        return FromEnd(_as_part(part.value))
    if not is_sequence(part):
        return single(part)
    positions = np.asarray(for_numpy(part))
    return positions if positions.size or isinstance(part, np.ndarray) else positions.astype(np.intp)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1


def _gathering(positions: Memory, length: int, from_end: bool) -> Memory:
    if positions.size:
        for extreme in positions.min(), positions.max():
            _position(operator.index(extreme), length, from_end)
    return positions.astype(np.intp)  # a copy, since a store may change the indices themselves


def checked_key(index: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The subscript as NumPy takes it."""
    if type(index) is int and shape:
        return (_position(index, shape[0], False),)
    parts = list(map(_as_part, index if isinstance(index, tuple) and type(index) is not FromEnd else (index,)))
    spare = len(shape) - sum(map(_axes_taken, parts))
    if spare < 0:
        raise IndexError(f"too many indices for an array of shape {shape}")
    key: list[Any] = []
    axis = 0
    for part in parts:
        value = part.value if type(part) is FromEnd else part
        if isinstance(value, np.ndarray):
            key.append(value.copy() if value.dtype == bool else _gathering(value, shape[axis], value is not part))
        else:
            key.append(part if part is None or part is Ellipsis else resolve(part, shape[axis]))
        axis += spare if part is Ellipsis else _axes_taken(part)
    return tuple(key)
