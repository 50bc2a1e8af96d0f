"""Filling and copying views: `a[:] = 0`, `a[i] = b[j]`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.data import elements, fields, series
from kernelmacro.compiler.lower.data.addresses import address_product, address_sum, to_address
from kernelmacro.compiler.lower.data.arithmetic import any_of, compute, integer
from kernelmacro.compiler.lower.data.coercion import coerce
from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.values.kinds import Place, Series, Tuple, Unknown, Value, Vector, View
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.compiler.operations import select
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.types import I32, ScalarType, TypeVariable


def assign_view(frame: Frame, target: View, value: Value) -> None:
    elements.require_writable(target)
    if isinstance(value, Unknown) or isinstance(target.element, TypeVariable):
        raise Unresolved
    target = _saved(frame, target)
    if isinstance(value, View):
        _copy(frame, target, _broadcast(frame, _saved(frame, value), target))
    elif isinstance(value, Series) or (isinstance(value, Tuple | Vector) and isinstance(target.element, ScalarType)):
        _spread(frame, target, series.unpacked(frame, frame.saved(value)))
    else:
        filler = frame.saved(coerce(frame, value, target.element, f"an element of `{target.name}`", truncates=True))
        _for_each(frame, target, ir.FALSE, lambda at: elements.write(frame, at(target), filler))


def _saved(frame: Frame, view: View) -> View:
    saved = frame.saved(view)
    assert isinstance(saved, View)
    return saved


def _spread(frame: Frame, target: View, items: list[Value]) -> None:
    if len(items) == 1:
        assign_view(frame, target, items[0])
        return
    if len(target.shape) > 1 and not (items and isinstance(items[0], Tuple | Vector | View)):
        row = replace(target, shape=target.shape[:1], strides=target.strides[:1])
        rest = replace(target, shape=target.shape[1:], strides=target.strides[1:])
        _for_each(frame, row, ir.FALSE, lambda at: _spread(frame, replace(rest, pointer=_address(at(row))), items))
        return
    message = f"could not copy {len(items)} items into a view of `{target.name}` with length {{0}}"
    fits = compute(frame, operator.eq, target.shape[0], len(items))
    frame.check(fits, "value", "ValueError", message, target.shape[:1])
    for position, item in enumerate(items):
        offset = address_product(to_address(frame, integer(position)), target.strides[0])
        part = series.located(target, offset, target.shape[1:], target.strides[1:])
        if isinstance(part, View):
            assign_view(frame, part, item)
        else:
            elements.write(frame, part, item)


def _address(place: Place) -> ir.Expr:
    return elements.address_of(place.pointer, place.offset)


def _broadcast(frame: Frame, source: View, target: View) -> View:
    missing = len(target.shape) - len(source.shape)
    if missing < 0:
        message = f"cannot copy {describe(source)} into {describe(target)}, which has fewer dimensions"
        raise NotUsable(message, f"index `{source.name}` first")
    still = integer(0, frame.unit.address_type)
    strides: list[ir.Expr] = [still] * missing
    for length, stride, wanted in zip(source.shape, source.strides, target.shape[missing:], strict=True):
        if length != wanted:
            is_one = compute(frame, operator.eq, length, 1)
            message = f"could not copy a length of {{0}} from `{source.name}` into a length of {{1}} in `{target.name}`"
            fits = any_of([compute(frame, operator.eq, length, wanted), is_one])
            frame.check(fits, "value", "ValueError", message, (length, wanted))
            stride = frame.saved_leaf(select(is_one, still, stride))
        strides.append(stride)
    return replace(source, shape=target.shape, strides=tuple(strides))


def _copy(frame: Frame, target: View, source: View) -> None:
    backwards: ir.Expr = ir.FALSE
    both_passed = all(any(origin.space == "argument" for origin in view.origins) for view in (target, source))
    may_overlap = target.origins & source.origins or (frame.unit.options.may_alias and both_passed)
    if may_overlap and not fields.are_apart(target, source):
        axes = [leaf for axis in zip(target.shape, target.strides, source.strides, strict=True) for leaf in axis]
        (order,) = frame.intrinsic("copy_order", [target.pointer, source.pointer, *axes], [I32])
        problem = f"these views of `{target.name}` overlap so that no order of copying is right"
        message = f"{problem}: copy through a `km.local`"
        frame.check(compute(frame, operator.ne, order, 0), "value", "ValueError", message)
        backwards = compute(frame, operator.lt, order, 0)
    _for_each(frame, target, backwards, lambda at: elements.write(frame, at(target), elements.read(frame, at(source))))


def _for_each(frame: Frame, over: View, backwards: ir.Expr, body: Callable[[Callable[[View], Place]], None]) -> None:
    """Runs the body for each element, in C order or its reverse. It gets a way to find that element in any view."""
    positions: list[ir.Expr] = []

    def element(view: View) -> Place:
        offset: ir.Expr = integer(0, frame.unit.address_type)
        for position, stride in zip(positions, view.strides, strict=True):
            offset = address_sum(offset, address_product(position, stride))
        return view.at(offset)

    with ExitStack() as loops:
        for length in over.shape:
            counter = loops.enter_context(frame.counting(length))
            mirrored = compute(frame, operator.sub, compute(frame, operator.sub, length, 1), counter)
            positions.append(to_address(frame, frame.reusable(select(backwards, mirrored, counter))))
        body(element)
