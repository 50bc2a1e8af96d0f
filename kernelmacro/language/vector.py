"""Short vectors with elementwise arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cache, reduce
from types import GenericAlias
from typing import Any, ClassVar

import numpy as np

from kernelmacro.language.arithmetic import type_of_sum


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies `function` to each lane. A scalar operand stands for a vector filled with it."""
    lengths = {len(operand) for operand in operands if isinstance(operand, Vector)}
    if len(lengths) != 1:
        raise ValueError(f"vectors of lengths {sorted(lengths)} cannot be combined; give them one length")
    length = lengths.pop()
    lanes = (operand if isinstance(operand, Vector) else [operand] * length for operand in operands)
    results = list(map(function, *lanes))
    if isinstance(results[0], tuple):
        return tuple(Vector(*part) for part in zip(*results, strict=True))
    return Vector(*results)


def _forward(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: elementwise(function, self, other) if _is_operand(other) else NotImplemented


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _forward(function), _forward(lambda right, left: function(left, right))


def _is_operand(value: object) -> bool:
    return isinstance(value, Vector | np.generic | int | float | complex)


def _named_lane(number: int) -> Any:
    return property(lambda self: self[number], lambda self, value: self.__setitem__(number, value))


class Vector:
    """A few numbers of one type, with elementwise operators and NumPy ufuncs.

    `Vector[f32, 4](a, b, c, d)` converts its arguments, `Vector[f32, 4](0)` fills every lane, and `Vector(a, b)` takes
    the type of `a + b`. The lanes are `v[k]`, and the first four also `.x`, `.y`, `.z` and `.w`.
    Assigning a lane changes the vector, while `v += w` makes a new one.
    """

    __slots__ = ("__weakref__", "_lanes")
    element: ClassVar[Any] = None
    length: ClassVar[int] = 0
    _lanes: list[Any]

    def __class_getitem__(cls, arguments: Any) -> Any:
        if not isinstance(arguments, tuple) or len(arguments) != 2:
            raise TypeError("a vector type has an element type and a length, as in Vector[f32, 4]")
        element, length = arguments
        element = element.type if isinstance(element, np.dtype) else element
        if not isinstance(element, type) or not isinstance(length, int | np.integer):
            return GenericAlias(cls, arguments)  # over type variables
        return _vector_class(bool if element is np.bool_ else element, int(length))

    def __new__(cls, *lanes: Any) -> Vector:
        if len(lanes) == 1 and isinstance(lanes[0], Vector):
            lanes = tuple(lanes[0])
        elif len(lanes) == 1 and cls.length:
            lanes *= cls.length
        if cls is Vector:
            return _vector_class(_common_type(lanes), len(lanes))(*lanes)
        if len(lanes) != cls.length:
            raise TypeError(f"{cls.__name__} takes {cls.length} values, or one for every lane, but got {len(lanes)}")
        self = super().__new__(cls)
        self._lanes = list(map(cls._lane, lanes))
        return self

    @classmethod
    def _lane(cls, value: Any) -> Any:
        if isinstance(lane := cls.element(value), np.ndarray):
            raise TypeError(f"each lane of {cls.__name__} is a number, not {type(value).__name__}; unpack it with *")
        return lane

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return iter(tuple(self._lanes))

    def __getitem__(self, lane: int) -> Any:
        return self._lanes[operator.index(lane)]

    def __setitem__(self, lane: int, value: Any) -> None:
        self._lanes[operator.index(lane)] = self._lane(value)

    x, y, z, w = map(_named_lane, range(4))

    # `np.sum`, `np.min` and `np.max` call these with options, and then get what an array would give.
    def sum(self, **options: Any) -> Any:
        """The lanes added to 0, from the first to the last."""
        return np.array(self).sum(**options) if options else reduce(operator.add, self, 0)

    def min(self, **options: Any) -> Any:
        """The least lane, as the built-in `min` finds it."""
        return np.array(self).min(**options) if options else min(self)

    def max(self, **options: Any) -> Any:
        """The greatest lane, as the built-in `max` finds it."""
        return np.array(self).max(**options) if options else max(self)

    def __matmul__(self, other: Any) -> Any:
        return np.matmul(self, other) if isinstance(other, Vector | np.ndarray | tuple | list) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return np.matmul(other, self) if isinstance(other, np.ndarray | tuple | list) else NotImplemented

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)

    def __neg__(self) -> Any:
        return elementwise(operator.neg, self)

    def __pos__(self) -> Any:
        return elementwise(operator.pos, self)

    def __invert__(self) -> Any:
        return elementwise(operator.invert, self)

    def __abs__(self) -> Any:
        return elementwise(abs, self)

    def __bool__(self) -> bool:
        raise ValueError("a vector is neither true nor false; use any(v) or all(v)")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # NumPy hands over its own scalars as arrays without axes.
        scalars = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in operands]
        if method != "__call__" or options or ufunc.signature or not all(map(_is_operand, scalars)):
            return getattr(ufunc, method)(*(np.array(x) if isinstance(x, Vector) else x for x in operands), **options)
        return elementwise(ufunc, *scalars)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(tuple(self), dtype or self.element)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vector, tuple(self._lanes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self))})"


@cache
def _vector_class(element: type, length: int) -> type[Vector]:
    if length < 1:
        raise ValueError(f"a vector needs at least one lane, not {length}")
    members = {"__slots__": (), "element": element, "length": length}
    return type(f"Vector[{element.__name__}, {length}]", (Vector,), members)


def _common_type(lanes: tuple[Any, ...]) -> type:
    if all(isinstance(lane, bool | np.bool_) for lane in lanes):
        return bool
    return type_of_sum(lanes)
