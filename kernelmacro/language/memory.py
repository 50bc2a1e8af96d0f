"""Shared and local arrays, atomic operations and vector accesses.

Atomic operations are relaxed and device-wide, and return the element's old value. Their `index` is an integer, or a
tuple of them. Where it selects a vector or a row, each lane is updated on its own. All take 32- and 64-bit integers;
`atomic_add` and `atomic_sub` also take every float and complex type.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from kernelmacro.language.running import kernel_thread
from kernelmacro.language.types import Array, MutArray
from kernelmacro.language.vector import Vector

Shape: TypeAlias = "int | tuple[int, ...]"


def shared(T: Any, shape: Shape) -> MutArray:
    """An uninitialised array that the threads of a block share.

    The shape may use constants, extents, scalar parameters and `block_dim`.
    """
    array: MutArray = kernel_thread("shared").shared(T, shape)
    return array


def local(T: Any, shape: Shape) -> MutArray:
    """An uninitialised array of compile-time shape that is private to the thread."""
    array: MutArray = kernel_thread("local").local(T, shape)
    return array


def _atomic(name: str, *arguments: Any) -> Any:
    return kernel_thread(name).atomic(name, *arguments)


def atomic_add(a: MutArray, index: Any, v: Any) -> Any:
    """Adds `v` to `a[index]` in one step, and returns the old value."""
    return _atomic("atomic_add", a, index, v)


def atomic_sub(a: MutArray, index: Any, v: Any) -> Any:
    """Subtracts `v` from `a[index]` in one step, and returns the old value."""
    return _atomic("atomic_sub", a, index, v)


def atomic_min(a: MutArray, index: Any, v: Any) -> Any:
    """Stores `np.fmin(a[index], v)` in one step, and returns the old value."""
    return _atomic("atomic_min", a, index, v)


def atomic_max(a: MutArray, index: Any, v: Any) -> Any:
    """Stores `np.fmax(a[index], v)` in one step, and returns the old value."""
    return _atomic("atomic_max", a, index, v)


def atomic_exch(a: MutArray, index: Any, v: Any) -> Any:
    """Stores `v` in `a[index]`, and returns the value that it replaced."""
    return _atomic("atomic_exch", a, index, v)


def atomic_and(a: MutArray, index: Any, v: Any) -> Any:
    """Does `a[index] &= v` in one step, and returns the old value. For integers."""
    return _atomic("atomic_and", a, index, v)


def atomic_or(a: MutArray, index: Any, v: Any) -> Any:
    """Does `a[index] |= v` in one step, and returns the old value. For integers."""
    return _atomic("atomic_or", a, index, v)


def atomic_xor(a: MutArray, index: Any, v: Any) -> Any:
    """Does `a[index] ^= v` in one step, and returns the old value. For integers."""
    return _atomic("atomic_xor", a, index, v)


def atomic_cas(a: MutArray, index: Any, expected: Any, v: Any) -> Any:
    """Stores `v` if `a[index]` has the bits of `expected`, and returns the old value either way."""
    return _atomic("atomic_cas", a, index, expected, v)


def atomic_load(a: Array, index: Any) -> Any:
    """Reads `a[index]` afresh, in one step, while other threads may be writing it."""
    return _atomic("atomic_load", a, index)


def atomic_store(a: MutArray, index: Any, v: Any) -> None:
    """Writes `a[index]` in one step, while other threads may be reading it."""
    _atomic("atomic_store", a, index, v)


def load_vector(a: Array, i: Any, n: int) -> Vector:
    """`a[i:i + n]` as a `Vector`, read in one access where it is aligned. `n` is a compile-time value."""
    vector: Vector = kernel_thread("load_vector").load_vector(a, i, n)
    return vector


def store_vector(a: MutArray, i: Any, v: Vector) -> None:
    """Writes `v` to `a[i:i + len(v)]`, in one access where it is aligned."""
    kernel_thread("store_vector").store_vector(a, i, v)
