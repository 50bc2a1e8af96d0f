"""How large a program may be. Input past a limit is refused with an error that names it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_SOURCE_BYTES = 1 << 20
MAX_EXTERN_BYTES = 16 << 20  # a `.cu` file with the headers that it includes
MAX_INCLUDE_DEPTH = 200
MAX_TERMS = 2_000
MAX_STATEMENTS = 100_000
MAX_SPECIALISATIONS = 64
MAX_FUNCTIONS = 2_000  # specialisations of device functions, in one instance
MAX_TABLE_ELEMENTS = 1 << 20
MAX_ARRAY_ELEMENTS = 1 << 10  # of an array that a thread computes and holds
MAX_TILE_ELEMENTS = 1 << 16  # the same in a tile kernel: as many as a block has registers
SMALLER_TILE = "make the tile smaller, or work on a part at a time with `km.tiles`"

MAX_CONSTANT_BITS = 1 << 20
MAX_CONSTANT_ELEMENTS = 1 << 24
MAX_COMPTIME_SECONDS = 10

MAX_COMBINATIONS = 1_000  # of one `link` or `autotune`
MAX_FORMULA_DEPTH = 100
MAX_RANK = 32
MAX_VECTOR_LENGTH = 64
MAX_TYPE_PARTS = 10_000
MAX_TYPE_DEPTH = 64

_RECURSION_LIMIT = 12_000  # five frames for each term, which Python 3.10's C stack still holds
_lock = threading.Lock()
_limits_before: list[int] = []


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Lets a recursive walk reach the bottom of the longest expression that is allowed."""
    with _lock:
        _limits_before.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_RECURSION_LIMIT, _limits_before[-1]))
    try:
        yield
    finally:
        with _lock:
            before = _limits_before.pop()
            if sys.getrecursionlimit() == _RECURSION_LIMIT:  # otherwise other code has changed it, and will restore it
                sys.setrecursionlimit(before)
