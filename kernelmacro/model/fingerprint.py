"""Tells whether a compile-time value is still the one that was baked into a kernel."""

from __future__ import annotations

import enum
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelmacro.model.types import is_vector


def fingerprint(value: Any, *, portable: bool) -> tuple[int, str | None]:
    """A checksum, and with `portable` the value's floats, which then stay out of the checksum.

    A built module runs on other machines, whose `np.sin` may differ in the last bits.
    """
    checksum, floats = split(value, portable=portable)
    if not portable:
        return checksum, None
    return checksum, b2a_base64(b"".join(part.tobytes() for part in floats), newline=False).decode()


def matches(value: Any, checksum: int, packed: str | None) -> bool:
    """Whether the value has this fingerprint."""
    found, floats = split(value, portable=packed is not None)
    if found != checksum:
        return False
    data, offset = a2b_base64(packed or ""), 0
    for part in floats:
        baked = np.frombuffer(data, part.dtype, part.size, offset)
        offset += part.nbytes
        # Where terms cancel, as at the ends of a window, an element is only as exact as the largest one.
        last_bit = float(np.finfo(part.dtype).eps)
        noise = 2 * last_bit * float(np.abs(baked[np.isfinite(baked)]).max(initial=0))
        with np.errstate(all="ignore"):
            if not np.allclose(part, baked, rtol=last_bit**0.75, atol=noise, equal_nan=True):
                return False
    return True


def split(value: Any, *, portable: bool) -> tuple[int, list[np.ndarray[Any, Any]]]:
    """The checksum, and the floats that it leaves out."""
    checksum, floats = 0, []
    for leaf in leaves(value):
        if isinstance(leaf, np.ndarray | np.generic | float | complex):
            array = np.asarray(leaf)
            checksum = zlib.crc32(f"{type(leaf).__name__} {array.dtype} {array.shape}".encode(), checksum)
            if portable and issubclass(array.dtype.type, np.inexact):
                floats.append(array.ravel())
            else:
                checksum = zlib.crc32(array.tobytes(), checksum)
        else:
            checksum = zlib.crc32((hex(leaf) if type(leaf) is int else ascii(leaf)).encode(), checksum)
    return checksum, floats


def leaves(value: Any) -> Iterator[Any]:
    """The numbers, arrays and strings within the value. A struct has those of the mapping of its fields."""
    if isinstance(value, enum.Enum) and isinstance(value, int):  # the front end has combined flags as a plain int
        yield int(value)
    elif isinstance(value, enum.Enum):
        yield value.name
        yield from leaves(value.value)
    elif isinstance(value, np.ndarray | np.void) and value.dtype.names:  # the padding is arbitrary
        yield from leaves([value[name] for name in value.dtype.names])
    elif isinstance(value, tuple | list):
        yield len(value)
        for item in value:
            yield from leaves(item)
    elif hasattr(type(value), "__km_type__"):
        yield from leaves({name: getattr(value, name) for name, _ in value.__km_type__.fields})
    elif isinstance(value, slice):
        yield from leaves(["slice", value.start, value.stop, value.step])
    elif isinstance(value, Mapping):
        yield from leaves(list(value.items()))
    elif isinstance(value, np.ndarray | np.generic | int | float | complex | str | bytes | range | None):
        yield value
    elif is_vector(value):
        yield from leaves(list(value))
    else:  # a type or a function, which has no value to compare
        yield "object"
