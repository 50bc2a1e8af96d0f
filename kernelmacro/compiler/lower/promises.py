"""What a variant promises of a kernel's arguments, in the forms that passes can ask about.

A contiguous axis has the constant stride 1. A bound is one of the kernel's facts, for the range analysis. So is a
multiple, for `analysis.divisors`, which also knows the aligned arguments.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd

from kernelmacro.compiler import ir
from kernelmacro.model.instance import Request
from kernelmacro.model.layout import Slot, layout
from kernelmacro.model.types import BOOL, INT, Type
from kernelmacro.model.variants import LEAST_BOUND, WIDEST_ACCESS, Form, length_names, slot_name


def aligned_arguments(request: Request, passed: Sequence[Slot]) -> tuple[int, ...]:
    arrays = ((number, slot) for number, slot in enumerate(passed) if slot.role == "pointer")
    return tuple(number for number, slot in arrays if request.form(slot.path).aligned)


def bounds(request: Request, passed: Sequence[Slot], arguments: Sequence[ir.Var]) -> Iterator[ir.Expr]:
    most = dict(request.variant.bounds)
    for number, name in length_names(passed).items():
        if name in most:
            yield ir.Op("less_equal", (_as_int(arguments[number]), ir.Const(most[name], INT)), BOOL)
            if most[name] > LEAST_BOUND:
                yield ir.Op("less", (ir.Const(most[name] // 2, INT), _as_int(arguments[number])), BOOL)


def bound_of(request: Request, role: str, path: tuple[str | int, ...], axis: int) -> int | None:
    """As a length's capacity, it lets arrays of that length be held."""
    name = slot_name(path, axis if role == "length" else None)
    return dict(request.variant.bounds).get(name) if role in ("length", "extent") else None


def strides_in(form: Form, passed: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    """The strides of an array, given those that the host passes."""
    one = [ir.Const(ir.number_type(stride).python_type(1), ir.number_type(stride)) for stride in passed]
    return tuple(one[axis] if axis == form.unit_axis else passed[axis] for axis in range(-len(passed), 0))


def multiples(form: Form, element: Type, shape: Sequence[ir.Expr], strides: Sequence[ir.Expr]) -> Iterator[ir.Expr]:
    """Only arguments get a fact. One about a constant or a formula might be false of every launch."""
    if not form.aligned or form.unit_axis is None or len(shape) < -form.unit_axis:
        return
    try:
        count = WIDEST_ACCESS // gcd(WIDEST_ACCESS, layout(element).itemsize)
    except (TypeError, ValueError):  # the element still awaits a binding
        return
    for value in (*strides, *[shape[form.unit_axis]] * form.whole):
        while isinstance(value, ir.Op) and value.name == "convert" and value.type is INT:
            value = value.operands[0]
        if isinstance(value, ir.Var) and count > 1:
            left_over = ir.Op("remainder", (_as_int(value), ir.Const(count, INT)), INT)
            yield ir.Op("equal", (left_over, ir.Const(0, INT)), BOOL)


def _as_int(argument: ir.Var) -> ir.Expr:
    return argument if argument.type is INT else ir.Op("convert", (argument,), INT)
