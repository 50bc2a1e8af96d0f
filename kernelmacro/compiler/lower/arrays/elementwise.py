"""A computation on numbers, applied to each element of arrays that broadcast together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.analysis import effects
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.lower.arrays import broadcasting
from kernelmacro.compiler.lower.data.bools import as_element
from kernelmacro.compiler.lower.data.rearranging import lazy
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import Indices, Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Tuple, Value
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import ScalarType

# It must be equal to any other that computes the same, since functions are lowered once for each kind of argument.
Computation: TypeAlias = Callable[[Frame, Sequence[Value]], Value]


@dataclass(frozen=True)
class Ufunc:
    """A row of the operations table, without the lints that the user's own arithmetic gets."""

    function: Any

    def __call__(self, frame: Frame, numbers: Sequence[Value]) -> Value:
        result = operations.apply(frame, self.function, list(map(as_number, numbers)))
        assert not isinstance(result, tuple)
        return result


@dataclass(frozen=True)
class Conversion:
    to: ScalarType
    explicit: bool = True

    def __call__(self, frame: Frame, numbers: Sequence[Value]) -> Value:
        return operations.convert(frame, as_number(numbers[0], "an array's element"), self.to, explicit=self.explicit)


@dataclass(frozen=True)
class Bitcast:
    to: ScalarType

    def __call__(self, frame: Frame, numbers: Sequence[Value]) -> Value:
        return operations.bitcast(as_number(numbers[0], "`km.bitcast`"), self.to)


def mapped(frame: Frame, compute: Computation, operands: Sequence[Value]) -> Value:
    """An array, or a tuple of them if the computation gives a tuple. With no axes, it is a number."""
    operands = [_element(frame, x, (), ()) if isinstance(x, AnyArray) and not x.shape else x for x in operands]
    if not (arrays := [operand for operand in operands if isinstance(operand, AnyArray)]):
        return compute(frame, operands)
    arrays, lengths = broadcasting.together(frame, arrays)
    operands = [arrays.pop(0) if isinstance(operand, AnyArray) else operand for operand in operands]
    with frame.writing([]) as trial:
        sample = compute(frame, [_sample(frame, x) if isinstance(x, AnyArray) else x for x in operands])
    parts = sample.items if isinstance(sample, Tuple) else (sample,)
    results = [
        lazy(
            frame, element_of, (compute, number), operands, lengths, ir.number_type(as_number(part, "an element")).sized
        )
        for number, part in enumerate(parts)
    ]
    if not all(map(effects.is_harmless, walk.statements(trial))):  # it must run once for each element
        if len(results) > 1:
            raise NotUsable("a function that has effects can give only one number for each element", "write a loop")
        return sweeps.held(frame, results[0], "the result of a function that has effects")
    return Tuple(tuple(sweeps.computed(frame, each) for each in results)) if isinstance(sample, Tuple) else results[0]


def _sample(frame: Frame, array: AnyArray) -> ir.Expr:
    return as_element(frame, ir.Var("element", sweeps.element_type(array)))


def _element(frame: Frame, array: AnyArray, shape: Sequence[ir.Expr], indices: Indices) -> ir.Expr:
    return as_element(frame, sweeps.element(frame, array, broadcasting.own_indices(frame, array, shape, indices)))


def element_of(frame: Frame, array: Lazy, indices: Indices) -> ir.Expr:
    """The rule of an elementwise expression. Its shape may be replaced by any to which it stretches."""
    assert isinstance(array.settings, tuple)
    compute, part = array.settings
    numbers = [_element(frame, x, array.shape, indices) if isinstance(x, AnyArray) else x for x in array.operands]
    result = compute(frame, numbers)
    return operations.convert(
        frame, as_number(result.items[part] if isinstance(result, Tuple) else result), array.element
    )


def ufunc(frame: Frame, function: Any, *operands: Value) -> Value:
    return mapped(frame, Ufunc(function), operands)


def converted(frame: Frame, value: Value, to: ScalarType) -> Value:
    """As `.astype` gives it. It is a new array even if the type is the same."""
    return mapped(frame, Conversion(to), [value])


def as_type(frame: Frame, array: AnyArray, to: ScalarType) -> AnyArray:
    """The array itself if it has that type."""
    if sweeps.element_type(array) is to:
        return array
    return lazy(frame, element_of, (Conversion(to), 0), [array], sweeps.lengths_of(frame, array), to)


def full(frame: Frame, lengths: Sequence[Length], number: Value, of: ScalarType, *, explicit: bool = False) -> Lazy:
    value = Conversion(of, explicit)(frame, [number])
    return lazy(frame, element_of, (Conversion(of), 0), [value], lengths, of)
