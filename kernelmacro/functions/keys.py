"""The keys under which a function finds what it has worked out for earlier arguments of the same kinds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from kernelmacro.functions.libraries import name_of
from kernelmacro.runtime.guards import frozen


def key_maker(by_kind: Sequence[bool]) -> Callable[..., Any]:
    """Takes a first item and each parameter's value. Unless `by_kind`, the numbers in that are part of the key."""
    names = [f"value{at}" for at in range(len(by_kind))]
    parts = (f"{'kinds' if flag else 'values'}[{n}.__class__]({n})" for n, flag in zip(names, by_kind, strict=True))
    text = f"lambda first, {', '.join(names)}: (first, {', '.join(parts)})"  # a loop would cost a microsecond more
    return eval(text, {"kinds": _KINDS, "values": _VALUES})  # type: ignore[no-any-return]


class _Kinds(dict[type, Callable[[Any], Any]]):
    """For each class, what gives the part of a plan's key for an argument. `by_value` makes a number its own kind."""

    def __init__(self, *, by_value: bool) -> None:
        self._by_value = by_value

    def __missing__(self, cls: type) -> Callable[[Any], Any]:
        found = self[cls] = self._reader(cls)
        return found

    def _reader(self, cls: Any) -> Callable[[Any], Any]:
        if issubclass(cls, tuple | list) or (hasattr(cls, "element") and hasattr(cls, "length")):
            return lambda items: (cls, *[self[item.__class__](item) for item in items])
        if hasattr(cls, "__km_type__"):
            fields = [name for name, _ in cls.__km_type__.fields]
            return lambda struct: (cls, self[list]([getattr(struct, name) for name in fields]))
        if cls in (bool, int, float, complex) or issubclass(cls, np.number | np.bool_):
            return frozen.key if self._by_value else type
        if issubclass(cls, type) or not (hasattr(cls, "shape") or hasattr(cls, "__dlpack__")):
            return frozen.key
        if issubclass(cls, np.generic):
            return frozen.key if self._by_value else attrgetter("dtype")
        more = {"pytorch": ("device", "requires_grad"), "jax": ("weak_type",)}.get(name_of(cls), ())
        read = attrgetter("__class__", "dtype", "shape", *more)
        return (lambda array: read(array) if array.shape else []) if self._by_value else read  # a list is no key


_KINDS, _VALUES = _Kinds(by_value=False), _Kinds(by_value=True)
