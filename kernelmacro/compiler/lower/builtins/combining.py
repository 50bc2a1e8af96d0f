"""Reductions and scans by the user's own function, written in the kernel language.

They only ever combine neighbouring runs of threads, so the function need not commute. Where the whole warp or block is
sure to take part, `lanes_present` and `warps_present` are constants in the C++, and the code for gaps folds away.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.intrinsics import Group
from kernelmacro.compiler.lower.calling import operators, prelude
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin, call_builtin
from kernelmacro.compiler.lower.calling.functions import call_function
from kernelmacro.compiler.lower.data.arithmetic import as_int, compute, integer
from kernelmacro.compiler.lower.flow.forms import widest
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps, tensors
from kernelmacro.compiler.lower.storage.addresses import to_address
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import (
    Closure,
    Static,
    Struct,
    Tensor,
    Tuple,
    Value,
    Vector,
    View,
    is_none,
)
from kernelmacro.compiler.lower.values.leaves import origins_of
from kernelmacro.compiler.lower.values.numbers import alternatives, as_number, counts_as_number
from kernelmacro.compiler.lower.values.types import describe, type_of, type_value
from kernelmacro.frontend.items import FunctionItem, NotUsable
from kernelmacro.language.collectives import ALL_LANES
from kernelmacro.model.types import BOOL, INT

_MOST_WARPS = 32  # in a block

# A value is shuffled inside a tuple, where a number keeps the type that it has in its own lane. In a warp with gaps,
# `partner` is `distance` live lanes away, and so its own partner is the next step's.
_TEXT = """
def lanes_below(lanes, lane):
    return lanes & ((km.u32(1) << km.u32(lane)) - km.u32(1))

def own_warp():
    return ((km.thread_idx.z * km.block_dim.y + km.thread_idx.y) * km.block_dim.x + km.thread_idx.x) // 32

def total_in_first_lane(f, value, live, mask):
    lane, is_full = km.lane_id(), live == ALL_LANES
    rank = lane if is_full else km.popc(lanes_below(live, lane))
    partner = km.ffs(live >> km.u32(lane) >> km.u32(1) << km.u32(1) << km.u32(lane)) - 1
    for distance in (1, 2, 4, 8, 16):
        if is_full:
            (later,) = km.shfl_down((value,), distance, mask=mask)
        else:
            later, partner = km.shfl((value, partner), partner, mask=mask)
        if rank & (2 * distance - 1) == 0 and (is_full or rank + distance < km.popc(live)):
            value = of_same_form(f(value, later), value)
    return value

def scan_lanes(f, value, live, mask):
    lane = km.lane_id()
    partner = 31 - km.clz(lanes_below(live, lane))
    for distance in (1, 2, 4, 8, 16):
        if live == ALL_LANES:
            has_partner, (earlier,) = lane >= distance, km.shfl_up((value,), distance, mask=mask)
        else:
            has_partner, (earlier, partner) = partner >= 0, km.shfl((value, partner), partner, mask=mask)
        if has_partner:
            value = of_same_form(f(earlier, value), value)
    return value

def total_of_warps(f, totals, warps):
    first = km.ffs(warps) - 1
    total = total_of_warp(totals, first)
    for warp in range(first + 1, 32 - km.clz(warps)):
        if warps >> km.u32(warp) & km.u32(1):
            total = f(total, total_of_warp(totals, warp))
    return total

def warp_reduce(f, value, mask):
    live = lanes_present(mask)
    return km.shfl((total_in_first_lane(f, value, live, mask),), km.ffs(live) - 1, mask=mask)[0]

def block_reduce(f, value):
    live = lanes_present(ALL_LANES)
    total = total_in_first_lane(f, value, live, ALL_LANES)
    warps = warps_present()  # the barrier after which the last call's totals have been read
    totals = share_totals(total, own_warp(), km.lane_id() == km.ffs(live) - 1)
    return total_of_warps(f, totals, warps)

def warp_scan(f, value, exclusive, initial, zero, mask):
    live = lanes_present(mask)
    total = scan_lanes(f, value, live, mask)
    if exclusive:
        before = 31 - km.clz(lanes_below(live, km.lane_id()))
        (total,) = km.shfl((total,), before, mask=mask)
        if before < 0:
            return zero if initial is None else initial
    return total if initial is None else f(initial, total)

def block_scan(f, value, exclusive, initial, zero):
    live, warp = lanes_present(ALL_LANES), own_warp()
    total = scan_lanes(f, value, live, ALL_LANES)
    earlier = lanes_below(warps_present(), warp)
    totals = share_totals(total, warp, km.lane_id() == 31 - km.clz(live))
    if exclusive:
        before = 31 - km.clz(lanes_below(live, km.lane_id()))
        (total,) = km.shfl((total,), before)
        if before < 0:
            if not earlier:
                return zero if initial is None else initial
            total = total_of_warps(f, totals, earlier)
            return total if initial is None else f(initial, total)
    if earlier:
        total = f(total_of_warps(f, totals, earlier), total)
    return total if initial is None else f(initial, total)
"""


def lanes_present(mask: Any) -> Any:
    """A bit for each lane of the mask that has not returned."""


def warps_present() -> Any:
    """A barrier, which gives a bit for each warp that has a thread left."""


def share_totals(total: Any, warp: Any, brings_it: Any) -> Any:
    """A barrier, before which one lane of each warp puts its total in shared memory."""


def total_of_warp(totals: Any, warp: Any) -> Any:
    """One of the totals that `share_totals` gave."""


def of_same_form(result: Any, value: Any) -> Any:
    """The result, if it can be combined again."""


@cache
def _functions() -> dict[str, FunctionItem]:
    functions = prelude.define(_TEXT)
    lowered = lanes_present, warps_present, share_totals, total_of_warp, of_same_form
    prelude.provide(**functions, **{each.__name__: each for each in lowered}, ALL_LANES=ALL_LANES)
    return functions


def reduction(site: CallSite, f: Value, value: Value, masks: Sequence[Value]) -> Value:
    return _call(site, f, [_operand(site, value), *masks])


def scan(site: CallSite, f: Value, value: Value, masks: Sequence[Value], exclusive: bool, initial: Value) -> Value:
    value, initial = _operand(site, value), initial if is_none(initial) else _operand(site, initial)
    if is_none(f) and type_of(value) is BOOL:  # a sum counts them
        value = operations.convert(site.frame, as_number(value), INT)
    if not is_none(initial):
        _require_form(site, initial, value, "`initial` must be of the same kind as the value")
    options = [ir.TRUE if exclusive else ir.FALSE, initial, objects.fresh(_zero(site.frame, value))]
    return _call(site, Static(operator.add) if is_none(f) else f, [value, *options, *masks])


def _operand(site: CallSite, value: Value) -> Value:
    """A copy, since the function may change its arguments."""
    if origins_of(value := tensors.own_copy(site.frame, value, only_views=True)):
        raise NotUsable(f"`km.{site.name}` cannot combine arrays", "combine their elements, or their indices")
    if not (counts_as_number(value) or isinstance(value, Struct | Tuple | Vector)):
        message = f"`km.{site.name}` combines numbers, tuples, vectors and structs, not {describe(value)}"
        raise NotUsable(message, f"write `km.{site.name}({'v, f=f' if 'scan' in site.name else 'f, v'})`")
    return objects.fresh(site.frame.saved(as_number(value) if isinstance(value, Static) else value))


def _zero(frame: Frame, value: Value) -> Value:
    if isinstance(value, Tensor):
        zero, lengths = operations.cast(ir.FALSE, value.element), sweeps.lengths_of(frame, value)
        blank = sweeps.undefined(frame, value.element, value.shape, value.capacities)
        return sweeps.filled_by(frame, blank, lengths, lambda _: zero)
    if isinstance(value, Struct | Tuple | Vector):
        return replace(value, items=tuple(_zero(frame, item) for item in value.items))
    return operations.cast(ir.FALSE, ir.number_type(alternatives(value)[0])) if counts_as_number(value) else value


def _call(site: CallSite, f: Value, arguments: list[Value]) -> Value:
    frame, functions = site.frame, _functions()
    if not isinstance(f, Static | Struct | Closure):
        raise NotUsable(f"`f` must be a function, not {describe(f)}", "pass one that takes two values")
    with frame.writing([]) as block:
        result = call_function(frame, functions[site.name], [f, *arguments])
    frame.extend(block)
    for function in (each for callee in walk.callees(block) for each in walk.functions(callee)):
        for call in walk.statements(function.body) if function.span != frame.span else ():
            if isinstance(call, ir.Intrinsic) and call.spec.meets > Group.THREAD:
                message = f"`{function.name}` waits for other threads, but `km.{site.name}` calls it in only some"
                raise NotUsable(message, f"move the call on line {call.span.line} out of it")
    return result


def _require_form(site: CallSite, given: Value, wanted: Value, rule: str) -> None:
    try:
        widest(site.frame, [given, wanted], lambda _: False)
    except NotUsable:
        raise NotUsable(f"{rule}, which is {describe(wanted)}, not {describe(given)}", "make the two agree") from None


@builtin(of_same_form)
def _of_same_form(site: CallSite, result: Value, value: Value) -> Value:
    _require_form(site, result, value, "`f` must return what it takes")
    return result


@builtin(share_totals)
def _share_totals(site: CallSite, total: Value, warp: Value, brings_it: Value) -> Value:
    """It gives the total, for its form, and then an array for each type among its leaves."""
    frame, declaring = site.frame, replace(site, function=language.shared)
    numbers = _numbers(frame, total)
    counts = Counter(ir.number_type(leaf).sized for leaf in numbers)
    arrays = [call_builtin(declaring, [type_value(of), integer(n * _MOST_WARPS)], {}) for of, n in counts.items()]
    with frame.when(operators.truth(frame, brings_it)):
        for leaf, place in zip(numbers, _places(site, numbers, arrays, warp), strict=True):
            frame.emit_effect(ir.Store(frame.span, place, leaf))
    frame.intrinsic("sync_threads", [])
    return Tuple((objects.fresh(total), *arrays))


@builtin(total_of_warp)
def _total_of_warp(site: CallSite, totals: Value, warp: Value) -> Value:
    assert isinstance(totals, Tuple)
    form, *arrays = totals.items
    places = iter(_places(site, _numbers(site.frame, form), arrays, warp))

    return objects.fresh(tensors.map_numbers(site.frame, form, lambda _: site.frame.temporary(next(places))))


def _numbers(frame: Frame, value: Value) -> list[ir.Expr]:
    found: list[ir.Expr] = []

    def collect(number: ir.Expr) -> ir.Expr:
        found.append(number)
        return number

    tensors.map_numbers(frame, value, collect)
    return found


def _places(site: CallSite, numbers: Sequence[ir.Expr], arrays: Sequence[Value], warp: Value) -> list[ir.Load]:
    """Where each leaf of a warp's total lies."""
    frame, used, places = site.frame, Counter[Any](), []
    pointers = {array.element: array.pointer for array in arrays if isinstance(array, View)}
    column = compute(frame, operator.and_, as_int(frame, warp, "a warp"), _MOST_WARPS - 1)
    for of in map(ir.number_type, numbers):
        offset = to_address(frame, compute(frame, operator.add, column, used[of.sized] * _MOST_WARPS))
        places.append(ir.Load(pointers[of.sized], offset, (), of))
        used[of.sized] += 1
    return places
