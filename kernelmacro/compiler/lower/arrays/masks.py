"""`x[mask] = f(x[mask], y[mask])`, as a store of `f(x, y)` where the mask is true. That needs no memory."""

from __future__ import annotations

from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import creation, elementwise, gathers, scans
from kernelmacro.compiler.lower.data.rearranging import operand_array, with_lengths
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Value, View
from kernelmacro.compiler.lower.values.leaves import leaves


def mask_of(frame: Frame, array: AnyArray) -> AnyArray | None:
    """For `x[mask]`, where `x` has one axis, and is known to be as long as the mask."""
    if not (isinstance(array, Lazy) and array.rule is gathers.element_of):
        return None
    whole, positions = operand_array(array), operand_array(array, 1)
    if not (len(whole.shape) == 1 and isinstance(positions, Lazy) and positions.rule is scans.true_position):
        return None
    mask = operand_array(positions)
    return mask if frame.unit.lengths.are_equal(whole.shape[0], mask.shape[0]) else None


def unselected(frame: Frame, value: Value, mask: AnyArray) -> Value | None:
    """The array of which the mask selects this value, if all the value's operands are selected by that mask."""
    if not isinstance(value, AnyArray):
        return None if creation.is_sequence(value) else value
    if (own := mask_of(frame, value)) is not None and _are_same(frame, own, mask):
        assert isinstance(value, Lazy)
        return operand_array(value)
    if not (isinstance(value, Lazy) and value.rule is elementwise.element_of):
        return None
    operands = [found for each in value.operands if (found := unselected(frame, each, mask)) is not None]
    if len(operands) < len(value.operands) or not any(isinstance(each, AnyArray) for each in operands):
        return None
    return with_lengths(replace(value, operands=tuple(operands)), sweeps.lengths_of(frame, mask))


def _are_same(frame: Frame, one: Value, other: Value) -> bool:
    if isinstance(one, Lazy) and isinstance(other, Lazy):
        if (one.rule, one.settings, one.element) != (other.rule, other.settings, other.element):
            return False
        first, second = (*one.operands, *one.shape), (*other.operands, *other.shape)
    elif isinstance(one, View) and isinstance(other, View) and one.path == other.path:
        first, second = tuple(leaves(one)), tuple(leaves(other))
    elif isinstance(one, ir.Expr) and isinstance(other, ir.Expr):
        return one.type == other.type and frame.unit.lengths.are_equal(one, other)
    else:
        return False
    return len(first) == len(second) and all(_are_same(frame, *pair) for pair in zip(first, second, strict=True))
