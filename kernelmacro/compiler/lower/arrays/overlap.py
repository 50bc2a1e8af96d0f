"""Stores whose values read what they write. NumPy computes the whole value first, and so must seem to be done here."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting, elementwise
from kernelmacro.compiler.lower.data.arithmetic import all_of, any_of, compute
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Tensor, Value, View
from kernelmacro.compiler.lower.values.leaves import leaves, views_in
from kernelmacro.model.types import BOOL, I32, ScalarType

_MOST_HELD_FOR_SHIFT = 64  # a longer view that is merely shifted is copied in the right order instead


class Overlap:
    """Makes the operands of one store safe to read while it is written.

    `written` is the target as the store will reach it: for a computed array, that is a copy of `target`.
    """

    def __init__(self, frame: Frame, target: View | Tensor, written: View | Tensor, lengths: Sequence[Length]) -> None:
        self._frame, self._target, self._written, self._lengths = frame, target, written, lengths
        self._shifted: list[View] = []

    def in_step(self, value: Value) -> Value:
        """For an operand of which each element is read as the target's element at the same point is written."""
        if not isinstance(value, AnyArray) or not self._is_read_by(value):
            return value
        if isinstance(value, Lazy) and value.rule is elementwise.element_of:
            shape, capacities = self._written.shape, tuple(count.capacity for count in self._lengths)
            return replace(value, operands=tuple(map(self.in_step, value.operands)), shape=shape, capacities=capacities)
        if self._is_target(value):
            return self._written
        if isinstance(value, View) and not self._is_better_held(value):
            self._shifted.append(value)
            return value
        return self.anywhere(value)

    def anywhere(self, array: AnyArray) -> AnyArray:
        """For an operand of which any element may be read at any time."""
        frame, target = self._frame, self._target
        if not self._is_read_by(array):
            return array
        if sweeps.can_hold(frame, sweeps.capacities_of(frame, array)):
            return sweeps.held(frame, array)
        for view in filter(self._is_read_by, views_in(array)):
            assert isinstance(target, View)
            axes = [
                leaf for each in (target, view) for axis in zip(each.shape, each.strides, strict=True) for leaf in axis
            ]
            (are_apart,) = frame.intrinsic(
                "are_apart", [target.pointer, view.pointer, *axes], [BOOL], [len(target.shape)]
            )
            self._require(are_apart)
        return array

    def goes_forwards(self) -> ir.Expr | None:
        """Whether the store must run in C order, or else in its reverse. None if any order will do."""
        frame, target = self._frame, self._written
        if not self._shifted:
            return None
        assert isinstance(target, View)
        forwards, backwards = [], []
        for view in self._shifted:
            source = broadcasting.stretched(frame, view, self._lengths)
            assert isinstance(source, View)
            order, opposite = self._order(target, source), self._order(source, target)
            forwards.append(compute(frame, operator.gt, order, 0))
            backwards.append(any_of([compute(frame, operator.lt, order, 0), compute(frame, operator.gt, opposite, 0)]))
        self._require(any_of([all_of(forwards), all_of(backwards)]))
        return all_of(forwards)

    def _order(self, to: View, source: View) -> ir.Expr:
        axes = [leaf for axis in zip(to.shape, to.strides, source.strides, strict=True) for leaf in axis]
        return self._frame.intrinsic("copy_order", [to.pointer, source.pointer, *axes], [I32])[0]

    def _require(self, condition: ir.Expr) -> None:
        problem = f"these views of `{self._target.name}` overlap so that no order of copying is right"
        self._frame.check(condition, "value", "ValueError", f"{problem}: copy through another array")

    def _is_read_by(self, array: AnyArray) -> bool:
        if isinstance(self._target, Tensor):
            return self._target.elements.leaf in leaves(array)
        return any(
            map(changes.writing(self._frame, self._target.origins, self._target.field).overlaps, views_in(array))
        )

    def _is_target(self, array: AnyArray) -> bool:
        if isinstance(array, Lazy) or type(array) is not type(self._target) or array.element != self._target.element:
            return False
        if isinstance(array, View) and isinstance(self._target, View) and array.path != self._target.path:
            return False
        own, wanted = leaves(array), leaves(self._target)
        shapes = [self._target.shape, self._written.shape]
        if array.shape in shapes:  # a length may have been checked against a constant
            own = leaves(replace(array, shape=self._target.shape))
        are_equal = self._frame.unit.lengths.are_equal
        return len(own) == len(wanted) and all(
            one == other or are_equal(one, other) for one, other in zip(own, wanted, strict=True)
        )

    def _is_better_held(self, view: View) -> bool:
        capacities = sweeps.capacities_of(self._frame, view)
        if not isinstance(view.element, ScalarType) or not sweeps.can_hold(self._frame, capacities):
            return False
        return view.strides != self._target.strides or math.prod(filter(None, capacities)) <= _MOST_HELD_FOR_SHIFT
