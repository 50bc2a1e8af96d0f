"""Stores whose values read what they write. NumPy computes the whole value first, and so must seem to be done here."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting, elementwise, scans
from kernelmacro.compiler.lower.data.arithmetic import all_of, any_of, compute
from kernelmacro.compiler.lower.flow import changes
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import Length
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Tensor, Value, View
from kernelmacro.compiler.lower.values.leaves import leaves, views_in
from kernelmacro.model.types import BOOL, I32, ScalarType

_MOST_HELD_FOR_SHIFT = 64  # a longer view that is merely shifted is copied in the right order instead


def views_read(frame: Frame, target: View, values: Sequence[Value]) -> list[View]:
    """The views in the values that may share memory with the target."""
    write = changes.writing(frame, target.origins, target.field)
    return [view for value in values for view in views_in(value) if write.overlaps(view)]


def is_apart(frame: Frame, target: View, values: Sequence[Value]) -> ir.Expr:
    """True only if the values read nothing of the target."""
    return all_of([_are_apart(frame, target, view) for view in views_read(frame, target, values)])


def _are_apart(frame: Frame, one: View, other: View) -> ir.Expr:
    axes = [leaf for each in (one, other) for axis in zip(each.shape, each.strides, strict=True) for leaf in axis]
    return frame.intrinsic("are_apart", [one.pointer, other.pointer, *axes], [BOOL], [len(one.shape)])[0]


def require_order(frame: Frame, target: View, condition: ir.Expr) -> None:
    problem = f"these views of `{target.name}` overlap so that no order of copying is right"
    frame.check(condition, "value", "ValueError", f"{problem}: copy through another array")


class Overlap:
    """Makes the operands of one store safe to read while it is written.

    `written` is the target as the store will reach it: for a computed array, that is a copy of `target`.
    """

    def __init__(self, frame: Frame, target: View | Tensor, written: View | Tensor, lengths: Sequence[Length]) -> None:
        self._frame, self._target, self._written, self._lengths = frame, target, written, lengths
        self._shifted: list[View] = []
        self._is_scanned = False

    def in_step(self, value: Value) -> Value:
        """For an operand of which each element is read as the target's element at the same point is written."""
        if not isinstance(value, AnyArray) or not self._is_read_by(value):
            return value
        if isinstance(value, Lazy) and value.rule is elementwise.element_of:
            shape, capacities = self._written.shape, tuple(count.capacity for count in self._lengths)
            return replace(value, operands=tuple(map(self.in_step, value.operands)), shape=shape, capacities=capacities)
        if isinstance(value, Lazy) and value.rule is scans.running_total and self._has_own_shape(value):
            self._is_scanned = True  # in C order, it reads each term just once, at the term's own point
            return replace(value, operands=tuple(map(self.in_step, value.operands)))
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
        assert isinstance(target, View)
        require_order(frame, target, is_apart(frame, target, [array]))
        return array

    def goes_forwards(self) -> ir.Expr | None:
        """Whether the store must run in C order, or else in its reverse. None if any order will do."""
        frame, target = self._frame, self._written
        if not self._shifted:
            return ir.TRUE if self._is_scanned else None
        assert isinstance(target, View)
        forwards: list[ir.Expr] = []
        backwards: list[ir.Expr] = [ir.FALSE] * self._is_scanned
        for view in self._shifted:
            source = broadcasting.stretched(frame, view, self._lengths)
            assert isinstance(source, View)
            # Unless the strides are alike, `copy_order` may compare every pair of elements.
            may_meet = ir.TRUE if view.strides == target.strides else ir.negation(_are_apart(frame, target, view))
            order, opposite = self._order(target, source, may_meet), self._order(source, target, may_meet)
            forwards.append(compute(frame, operator.gt, order, 0))
            backwards.append(any_of([compute(frame, operator.lt, order, 0), compute(frame, operator.gt, opposite, 0)]))
        require_order(frame, target, any_of([all_of(forwards), all_of(backwards)]))
        return all_of(forwards)

    def _order(self, to: View, source: View, may_meet: ir.Expr) -> ir.Expr:
        frame, order = self._frame, ir.Var("order", I32)
        frame.mutable.add(order)
        frame.emit(ir.Assign(frame.span, order, ir.Const(1, I32)))
        axes = [leaf for axis in zip(to.shape, to.strides, source.strides, strict=True) for leaf in axis]
        with frame.when(may_meet):
            (found,) = frame.intrinsic("copy_order", [to.pointer, source.pointer, *axes], [I32])
            frame.emit(ir.Assign(frame.span, order, found))
        return frame.temporary(order)

    def _is_read_by(self, array: AnyArray) -> bool:
        if isinstance(self._target, Tensor):
            return self._target.elements.leaf in leaves(array)
        return bool(views_read(self._frame, self._target, [array]))

    def _has_own_shape(self, array: AnyArray) -> bool:
        shape = self._written.shape
        return len(array.shape) == len(shape) and all(map(self._frame.unit.lengths.are_equal, array.shape, shape))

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
