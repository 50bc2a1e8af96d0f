"""Arithmetic on the offsets of elements, in the instance's address type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.operations import equals
from kernelmacro.compiler.operations.table import typed
from kernelmacro.model.types import BOOL, INT


def to_address(frame: Frame, index: ir.Expr) -> ir.Expr:
    """An `int` that is known to fit, in the address type."""
    address = frame.unit.address_type
    if isinstance(index, ir.Op) and index.name == "convert" and index.operands[0].type is address:
        return index.operands[0]
    return operations.convert(frame, index, address, explicit=True)


def address_sum(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if equals(left, 0) or equals(right, 0):
        return right if equals(left, 0) else left
    return _exact("add", operator.add, left, right)


def address_product(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    if equals(left, 0) or equals(right, 1):
        return left
    if equals(right, 0) or equals(left, 1):
        return right
    return _exact("multiply", operator.mul, left, right)


def _exact(name: str, fold: Callable[[int, int], int], left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """Addresses within an array cannot wrap. A constant index may be outside, and then its check faults first."""
    address = ir.number_type(left)
    if isinstance(left, ir.Const) and isinstance(right, ir.Const):
        lowest, highest = address.limits
        return typed(max(lowest, min(fold(int(left.value), int(right.value)), highest)), address)
    return ir.Op(name, (left, right), address, exact=True)


def offset_of(frame: Frame, indices: Sequence[ir.Expr], strides: Sequence[ir.Expr]) -> ir.Expr:
    offset: ir.Expr = typed(0, frame.unit.address_type)
    for index, stride in zip(indices, strides, strict=True):
        offset = address_sum(offset, address_product(to_address(frame, index), stride))
    return offset


def in_range(index: ir.Expr, length: ir.Expr) -> ir.Expr:
    if isinstance(index, ir.Const) and (isinstance(length, ir.Const) or not 0 <= index.value <= INT.limits[1]):
        return ir.Const(isinstance(length, ir.Const) and 0 <= index.value < length.value, BOOL)
    return ir.Op("in_range", (index, length), BOOL)


def contiguous_strides(
    frame: Frame, shape: Sequence[ir.Expr], keep: Callable[[ir.Expr], ir.Expr]
) -> tuple[ir.Expr, ...]:
    """The strides of an array in C order. Each product passes through `keep`."""
    strides: list[ir.Expr] = [typed(1, frame.unit.address_type)] if shape else []
    for length in reversed(shape[1:]):
        strides.insert(0, keep(address_product(to_address(frame, length), strides[0])))
    return tuple(strides)


def address_of(pointer: ir.Expr, offset: ir.Expr) -> ir.Expr:
    return pointer if equals(offset, 0) else ir.Op("element_address", (pointer, offset), pointer.type)
