"""What a loop can run over, as a length and a way to get each item."""

from __future__ import annotations

import operator
from functools import reduce

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.data import slices
from kernelmacro.compiler.lower.data.arithmetic import compute, integer, product
from kernelmacro.compiler.lower.data.rearranging import row
from kernelmacro.compiler.lower.flow import alias_joins
from kernelmacro.compiler.lower.flow.forms import hole_fillers, is_hole
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values.kinds import AnyArray, Series, Tuple, Value, Vector
from kernelmacro.compiler.lower.values.leaves import map_leaves
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.compiler.operations import select
from kernelmacro.frontend.items import NotUsable
from kernelmacro.language import ceil_div


def length(frame: Frame, items: Value) -> ir.Expr:
    if isinstance(items, Tuple | Vector):
        return integer(len(items.items))
    if isinstance(items, AnyArray) and items.shape:
        return sweeps.shape_of(frame, items)[0]
    if not isinstance(items, Series):
        raise NotUsable(f"{describe(items)} is not a sequence", "use a `range`, an array, a tuple or a vector")
    if items.kind in ("range", "tiles"):
        start, stop, step = map(as_number, items.items)
        if start != integer(0) or not isinstance(step, ir.Const) or step.value < 0:
            # In an empty range whose ends are far apart, their difference would wrap.
            rising = compute(frame, operator.gt, step, 0)
            stop = frame.reusable(select(rising, compute(frame, max, start, stop), compute(frame, min, start, stop)))
            _check_span(frame, start, stop, rising)
        return range_length(frame, start, stop, step)
    if items.kind == "product":
        return product(frame, [length(frame, part) for part in items.items])
    parts = items.items if items.kind == "zip" else items.items[:1]
    lengths = list(dict.fromkeys(length(frame, part) for part in parts)) or [integer(0)]
    return reduce(lambda a, b: compute(frame, min, a, b), lengths)


def _check_span(frame: Frame, start: ir.Expr, stop: ir.Expr, rising: ir.Expr) -> None:
    span = select(rising, compute(frame, operator.sub, stop, start), compute(frame, operator.sub, start, stop))
    message = "the ends of this range are too far apart for an `int`"
    frame.check(compute(frame, operator.ge, span, 0), "overflow", "OverflowError", message)


def range_length(frame: Frame, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    if isinstance(step, ir.Const) and step.value < 0:
        start, stop, step = stop, start, integer(-step.value)
    span = compute(frame, operator.sub, stop, start)
    if step != integer(1):
        with frame.unchecked():  # the step is not zero
            span = compute(frame, ceil_div, span, step)
    return compute(frame, max, span, 0)


def holds_tuple(items: Value) -> bool:
    """Whether its items may differ in type, so that a loop over it must be unrolled."""
    if isinstance(items, Series):
        return any(map(holds_tuple, items.items))
    return isinstance(items, Tuple | Vector)


def most_items(frame: Frame, items: Value) -> int | None:
    """A bound on the length that is known at compile time."""
    if isinstance(items, Series) and items.kind not in ("range", "tiles", "product"):
        parts = items.items if items.kind == "zip" else items.items[:1]
        return min((n for part in parts if (n := most_items(frame, part)) is not None), default=None)
    with frame.writing([]):
        count = length(frame, items)
    return int(count.value) if isinstance(count, ir.Const) else None


def item(frame: Frame, items: Value, position: ir.Expr) -> Value:
    """The item at a position that is within the length."""
    if isinstance(items, Tuple | Vector):
        return pick(frame, items.items, position)
    if isinstance(items, AnyArray):
        return row(frame, items, position)
    assert isinstance(items, Series)
    first = items.items[0]
    if items.kind == "range":
        start, _, step = map(as_number, items.items)
        return compute(frame, operator.add, start, compute(frame, operator.mul, position, step))
    if items.kind == "tiles":
        start, stop, size = map(as_number, items.items)
        assert isinstance(size, ir.Const)
        return slices.tile(frame, start, position, size.value, stop)
    if items.kind == "zip":
        return Tuple(tuple(item(frame, part, position) for part in items.items))
    if items.kind == "product":
        found: list[Value] = []
        for part in reversed(items.items[1:]):
            position, count = frame.reusable(position), frame.reusable(length(frame, part))
            with frame.unchecked():  # there is an item, so no part is empty
                found.insert(0, item(frame, part, frame.reusable(compute(frame, operator.mod, position, count))))
                position = compute(frame, operator.floordiv, position, count)
        return Tuple((item(frame, first, position), *found))
    if items.kind == "enumerate":
        start = as_number(items.items[1])
        number = position if start == integer(0) else operations.apply(frame, operator.add, [position, start])
        assert not isinstance(number, tuple)
        return Tuple((number, item(frame, first, position)))
    last = compute(frame, operator.sub, length(frame, first), 1)
    return item(frame, first, frame.reusable(compute(frame, operator.sub, last, position)))


def unpacked(frame: Frame, items: Value) -> list[Value]:
    count = length(frame, items)
    if not isinstance(count, ir.Const):
        raise NotUsable(f"the length of {describe(items)} is not known at compile time", "index it instead")
    frame.unit.reserve_statements(count.value, frame.span)
    return [item(frame, items, integer(position)) for position in range(count.value)]


def unpacked_exactly(frame: Frame, items: Value, wanted: int) -> list[Value]:
    """Where the length is not known, checks that it is the wanted one."""
    count = length(frame, items)
    if isinstance(count, ir.Const):
        return unpacked(frame, items)
    message = f"{{0}} values cannot be unpacked into {wanted} names"
    frame.check(compute(frame, operator.eq, count, wanted), "value", "ValueError", message, (count,))
    return [item(frame, items, integer(position)) for position in range(wanted)]


def pick(frame: Frame, items: tuple[Value, ...], position: ir.Expr) -> Value:
    """One of the values, joined to one type unless the position is a constant."""
    if isinstance(position, ir.Const):
        return items[int(position.value)]
    try:
        form = alias_joins.widest_with_identities(frame, items, lambda _: False)
    except NotUsable as mistake:
        message = f"with a run-time index, the items must have one type; this gives {mistake.message}"
        raise NotUsable(message, "put `#[unroll]` on the loop, which makes its variable a constant") from None
    position = frame.reusable(position)

    def among(column: tuple[ir.Expr, ...], first: int) -> ir.Expr:
        if len(column) == 1:
            return column[0]
        half = len(column) // 2
        is_low = compute(frame, operator.lt, position, first + half)
        return select(is_low, among(column[:half], first), among(column[half:], first + half))

    columns = zip(*(hole_fillers(frame, form, value) for value in items), strict=True)
    return map_leaves(form, lambda leaf, _: frame.bounded(among(next(columns), 0)) if is_hole(leaf) else leaf)
