"""What an instrumented body calls in place of Python's operators, subscripts, attribute stores and calls."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from kernelmacro.interpreter import functions, numbers, objects
from kernelmacro.interpreter.arrays import calls, conversions
from kernelmacro.interpreter.arrays.indexing import FromEnd, checked_key, from_start, resolve
from kernelmacro.interpreter.values import StructObject, coerce, kept, make_vector, named_type
from kernelmacro.interpreter.views import View, has_lanes, store
from kernelmacro.language.running import KERNEL_THREAD
from kernelmacro.language.vector import Vector
from kernelmacro.model.types import INT, ScalarType, scalar_type

RAISED = "_km_raised"  # marks an error that a `raise` statement made


def raised(error: Any) -> Any:
    error = error() if isinstance(error, type) else error
    setattr(error, RAISED, True)
    return error


def _as_written(index: Any) -> Any:
    """The index that a struct's own `__getitem__` or `__setitem__` gets."""
    return index.value if type(index) is FromEnd else tuple(map(_as_written, index)) if type(index) is tuple else index


def enum_value(member: Any) -> Any:
    """`member.value`. A member that is chosen at run time may be a plain `int`."""
    return member if type(member) is int else member.value


def same(a: Any, b: Any) -> bool:
    """`a is b`, where a run-time member of an enum is a plain `int`."""
    by_value = any(type(one) is int and isinstance(other, Enum) for one, other in ((a, b), (b, a)))
    return a == b if by_value else numbers.plain(a) is numbers.plain(b)


def load(container: Any, index: Any) -> Any:
    if isinstance(container, np.ndarray):
        return numbers.from_numpy(container[checked_key(index, container.shape)])
    if isinstance(container, tuple | Vector):
        return tuple(container)[resolve(index, len(container))]
    if any(container is maker for maker in (np.s_, np.index_exp, np.r_, np.c_)):
        index = _as_written(index)
    return container[_as_written(index) if isinstance(container, StructObject) else index]


def constant_key(key: Any) -> Any:
    """In a constant from `np.s_`, a negative index can only have been written with a minus."""
    if not isinstance(key, tuple) or not any(isinstance(part, slice) for part in key):
        return key
    return tuple(FromEnd(part) if isinstance(part, int) and part < 0 else part for part in key)


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, for `.flat` and for the names that a View has and NumPy's arrays lack."""
    if name == "flat" and isinstance(owner, np.ndarray | View):
        return calls.call(np.reshape, owner, -1)
    return owner[name] if isinstance(owner, View) else getattr(owner, name)


def _for_lane(container: Any, value: Any) -> Any:
    return coerce(value, scalar_type(container.element)) if isinstance(container, Vector) else value


class ItemPlace:
    """`container[index]` as the target of an assignment."""

    def __init__(self, container: Any, index: Any) -> None:
        self.container = container
        self.index = index

    @property
    def value(self) -> Any:
        return load(self.container, self.index)

    @value.setter
    def value(self, value: Any) -> None:
        if isinstance(self.container, np.ndarray):
            return store(self.container, self.index, value)
        index = _as_written(self.index) if isinstance(self.container, StructObject) else self.index
        if isinstance(self.container, Vector):
            index = resolve(index, len(self.container))
        self.container[index] = _for_lane(self.container, value)


class FieldPlace:
    """`container.name` as the target of an assignment."""

    def __init__(self, container: Any, name: str) -> None:
        self.container = container
        self.name = name

    @property
    def value(self) -> Any:
        return getattr(self.container, self.name)

    @value.setter
    def value(self, value: Any) -> None:
        if isinstance(self.container, View):
            return store(self.container, self.name, value)
        setattr(self.container, self.name, _for_lane(self.container, value))


def in_place(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """The value that `a += b` assigns."""
    if isinstance(a, StructObject):
        return getattr(operator, f"i{function.__name__.rstrip('_')}")(a, b)
    result = functions.binary(function, a, b)
    if has_lanes(a):
        conversions.update(a.memory, result)
        return a
    return conversions.update(a, result) if isinstance(a, np.ndarray) else result


def updater(
    place: ItemPlace | FieldPlace, function: Callable[[Any, Any], Any], apply: Callable[..., Any] = in_place
) -> Callable[..., None]:
    """Reads the target of `+=` now, as Python does, and gives the function that takes the right-hand side.

    In `a[i] = a[i] + v`, that function also takes the target, which Python finds again after `v`.
    """
    thread: Any = KERNEL_THREAD.get(None)
    old, waits = place.value, thread and thread.waits

    def update(operand: Any, target: ItemPlace | FieldPlace = place) -> None:
        # If other threads have run meanwhile, they may have updated the element too.
        target.value = apply(function, place.value if thread and thread.waits != waits else old, operand)

    return update


def _construct(to: ScalarType, value: Any = 0, imag: Any = None) -> Any:
    if isinstance(value, str):
        return to.python_type(value)
    if isinstance(value, StructObject):
        value = value.__int__() if to.is_integer else bool(value) if to.kind == "b" else value.__float__()
    return numbers.convert(value if imag is None else complex(value, imag), to, explicit=True)


def _convert(to: ScalarType, /, *arguments: Any) -> Any:
    """A call of a number type."""
    if len(arguments) == 1 and isinstance(arguments[0], np.ndarray) and not to.weak:
        return conversions.single(conversions.converted(arguments[0], to, explicit=True))
    return functions.lanewise(partial(_construct, to), *arguments)


def _vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    return calls.vectorised(callee(pyfunc), otypes)


def method(receiver: Any, name: str) -> Any:
    """`receiver.name`, for a call. Sized integers have the methods of `int`."""
    if isinstance(receiver, np.ndarray) or (isinstance(receiver, View) and name != "fill"):
        return calls.method(receiver, name)
    if name == "astype" and isinstance(receiver, np.generic | numbers.NumpyBool):
        return lambda to: callee(to.type if isinstance(to, np.dtype) else to)(receiver)
    if name == "item" and isinstance(receiver, np.uint64):
        return partial(numbers.convert, receiver, INT, explicit=True)
    is_sized = isinstance(receiver, np.integer) and name in ("bit_length", "bit_count")
    return callee(getattr(int(receiver) if is_sized else receiver, name))


def callee(function: Any) -> Any:
    """What to call in place of `function`. The body makes the call itself, so that `breakpoint` sees its frame."""
    if isinstance(function, StructObject):
        return function
    if function in (enumerate, reversed, zip):
        return partial(objects.over_snapshots, functions.REPLACEMENTS.get(function, function))
    if function in functions.REPLACEMENTS:
        return functions.REPLACEMENTS[function]
    if function in objects.REPLACEMENTS:
        return objects.REPLACEMENTS[function]
    if isinstance(function, np.ufunc):
        return partial(functions.numpys, function, partial(numbers.apply_ufunc, function))
    if function is np.vectorize:
        return _vectorize
    if calls.is_numpys(function):
        return partial(calls.call, function)
    if isinstance(function, type) and issubclass(function, Vector):
        return partial(make_vector, function)
    number = scalar_type(function)
    return partial(_convert, number) if number else function


HOOKS: dict[str, Any] = {
    "annotated": lambda value, annotation: kept(coerce(value, named_type(annotation))),
    "attribute": attribute,
    "binary": functions.binary,
    "callee": callee,
    "constant_key": constant_key,
    "each": lambda items: map(kept, kept(items)),
    "enum_value": enum_value,
    "field": FieldPlace,
    "from_end": FromEnd,
    "from_start": from_start,
    "in_place": in_place,
    "item": ItemPlace,
    "kept": kept,
    "load": load,
    "method": method,
    "nested": objects.nested,
    "operator": operator,
    "from_numpy": numbers.from_numpy,
    "power": functions.power,
    "raised": raised,
    "same": same,
    "slice": slice,
    "unary": functions.unary,
    "updater": updater,
}
