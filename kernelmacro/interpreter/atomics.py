"""What the atomics do to memory."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmacro.interpreter import collectives
from kernelmacro.interpreter.arrays.conversions import Memory, is_sequence, single
from kernelmacro.interpreter.values import coerce, memory_of, read, type_of
from kernelmacro.interpreter.views import View, as_view
from kernelmacro.language import Vector
from kernelmacro.model.types import Type, VectorType

_NEW_VALUES: dict[str, Callable[..., Any]] = {
    **{"atomic_add": operator.add, "atomic_sub": operator.sub},
    **{"atomic_and": operator.and_, "atomic_or": operator.or_, "atomic_xor": operator.xor},
    **{"atomic_min": collectives.COMBINE["min"], "atomic_max": collectives.COMBINE["max"]},
    **dict.fromkeys(("atomic_exch", "atomic_store"), lambda old, new: new),
    "atomic_cas": lambda old, expected, new: new if old.tobytes() == expected.tobytes() else old,
}


def selected(whole: Any, index: Any) -> View:
    """The numbers that an index selects, in an array or in an element of one. A vector's lanes are the last axis."""
    if isinstance(whole, np.ndarray | View):
        whole = as_view(whole)
    else:
        memory, element = memory_of(whole), type_of(whole)
        assert memory is not None and element is not None
        whole = View(memory, element)
    key = index if type(index) is tuple else (index,)
    if key and isinstance(key[-1], str):
        whole, key = as_view(whole[key[-1]]), key[:-1]
    if isinstance(whole.element, VectorType):
        is_open = any(part is Ellipsis for part in key)
        whole, key = View(whole.memory, whole.element.element), (*key, slice(None)) if is_open else key
    return View(whole.locate(key), whole.element)


def apply(name: str, part: View, operands: list[Any]) -> Any:
    """Updates each number, and returns the old ones."""
    return _apply(name, part.memory, part.element, list(map(_read_now, operands)))


def _read_now(operand: Any) -> Any:
    return (
        [_read_now(item) for item in operand] if is_sequence(operand) or isinstance(operand, View) else single(operand)
    )


def _depth(operand: Any) -> int:
    return 1 + max(map(_depth, operand), default=0) if isinstance(operand, list) else 0


def _apply(name: str, memory: Memory, element: Type, operands: list[Any]) -> Any:
    if not memory.ndim:
        old = read(memory, element)
        if name in _NEW_VALUES:
            values = (memory.dtype.type(coerce(operand, element)) for operand in operands)
            memory[...] = _NEW_VALUES[name](memory[()], *values)
        return old
    columns = [each if _depth(each) == memory.ndim else [each] for each in operands]
    for column in columns:
        if len(column) not in (1, len(memory)):
            raise ValueError(f"a value of length {len(column)} does not fit a row with length {len(memory)}")
    lanes = [
        _apply(name, memory[k, ...], element, [column[k % len(column)] for column in columns])
        for k in range(len(memory))
    ]
    return Vector(*lanes) if memory.ndim == 1 and lanes else tuple(lanes)
