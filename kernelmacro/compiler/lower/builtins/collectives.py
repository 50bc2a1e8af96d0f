"""Barriers, and the operations of a whole warp or block. `passes.convergence` later picks their cheap forms."""

from __future__ import annotations

import math
import operator
from functools import reduce

import numpy as np

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.ir.intrinsics import TABLE, Derivative, Group
from kernelmacro.compiler.lower.builtins import combining
from kernelmacro.compiler.lower.calling import operators
from kernelmacro.compiler.lower.calling.builtin_registry import ANY_ROW, CallSite, builtin
from kernelmacro.compiler.lower.data import positions
from kernelmacro.compiler.lower.data.arithmetic import all_of, as_int, compute
from kernelmacro.compiler.lower.storage import tensors
from kernelmacro.compiler.lower.values.kinds import NONE, Path, Static, Struct, Tuple, Value, Vector, is_none
from kernelmacro.compiler.lower.values.leaves import map_leaves, origins_of
from kernelmacro.compiler.lower.values.numbers import as_number, counts_as_number, is_number, is_scalar
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable
from kernelmacro.language.collectives import ALL_LANES
from kernelmacro.model.types import BOOL, F32, FLOAT, INT, SCALARS, U32, U64

_MOST_THREADS = 1024


@builtin(ANY_ROW, combining.lanes_present, combining.warps_present)
def _by_signature(site: CallSite, *values: Value) -> Value:
    """The lowering of an intrinsic on numbers that has no other. Each argument is converted as the row says."""
    frame, row, types = site.frame, TABLE[site.name], dict(SCALARS)
    if row.meets > Group.THREAD:
        positions.require_blocks(frame, site.name)
    arguments = []
    for kind, value in zip(row.operands, values, strict=True):
        if kind in ("mask", "bool"):
            arguments.append(_mask(site, value) if kind == "mask" else operators.truth(frame, value))
            continue
        number = as_number(value, f"`km.{site.name}`")
        wanted = types.setdefault(kind, ir.number_type(number))
        if wanted.kind not in row.kinds:
            raise NotUsable(f"`km.{site.name}` is not defined for `{wanted}`", "convert to another type first")
        arguments.append(operations.convert(frame, number, wanted))
    results = frame.intrinsic(site.name, arguments, [types[kind] for kind in row.results])
    return Tuple(results) if len(results) > 1 else results[0] if results else NONE


def _mask(site: CallSite, mask: Value) -> ir.Expr:
    positions.require_blocks(site.frame, site.name)
    if is_number(mask) and mask.type is BOOL:
        raise _mask_comes_last(site)
    return site.frame.saved_leaf(operations.convert(site.frame, as_int(site.frame, mask, "a mask"), U32, explicit=True))


def _mask_comes_last(site: CallSite) -> NotUsable:
    message = f"`km.{site.name}` takes its value first, where CUDA's function takes the mask"
    return NotUsable(message, "leave the mask out, or pass it as `mask=`")


@builtin(language.sync_grid)
def _sync_grid(site: CallSite) -> Value:
    if site.frame.unit.options.cluster is not None:
        raise NotUsable("`km.sync_grid` cannot be used in a kernel with clusters", "remove `cluster=`")
    return _by_signature(site)


@builtin(language.index)
def _index(site: CallSite) -> Value:
    return positions.index(site.frame)


@builtin(language.lane_id)
def _lane_id(site: CallSite) -> Value:
    return operations.convert(site.frame, positions.position(site.frame, "lane_id", 0), INT, explicit=True)


@builtin(language.shfl, language.shfl_up, language.shfl_down, language.shfl_xor)
def _shuffle(site: CallSite, value: Value, lane: Value, mask: Value) -> Value:
    is_positional = not any(keyword.arg == "mask" for keyword in site.node.keywords) and mask != ir.Const(
        ALL_LANES, INT
    )
    if is_positional and isinstance(value, ir.Const) and value.value in (ALL_LANES, -1):
        raise _mask_comes_last(site)
    frame, members = site.frame, _mask(site, mask)
    source = frame.saved_leaf(operations.convert(frame, as_int(frame, lane, "a lane"), INT))
    if not isinstance(value, Struct | Tuple | Vector):
        value = as_number(value, f"`km.{site.name}`")
    if origins_of(value := tensors.own_copy(frame, value, only_views=True)):
        raise NotUsable("an array cannot be shuffled", "shuffle the index instead")

    def shuffled(leaf: ir.Expr) -> ir.Expr:
        own = operations.convert(frame, leaf, ir.number_type(leaf))
        return frame.intrinsic(site.name, [own, source, members], [ir.number_type(leaf)])[0]

    return tensors.map_numbers(frame, frame.saved(value), shuffled)


@builtin(language.match_any)
def _match_any(site: CallSite, value: Value, mask: Value) -> Value:
    frame, members = site.frame, _mask(site, mask)
    keys = _match_keys(site, frame.saved(value)) or [operations.cast(ir.FALSE, U32)]
    matches = [frame.intrinsic(site.name, [key, members], [U32])[0] for key in keys]
    return reduce(lambda a, b: frame.bounded(compute(frame, operator.and_, a, b)), matches[1:], as_number(matches[0]))


def _match_keys(site: CallSite, value: Value) -> list[ir.Expr]:
    """Words that are the same in two lanes if their values match."""
    frame = site.frame
    if isinstance(value, Struct | Tuple | Vector):
        return [key for item in value.items for key in _match_keys(site, item)]
    if isinstance(value, Static) and not counts_as_number(value) and not callable(value.value):
        return []
    number = frame.reusable(as_number(value, f"`km.{site.name}`"))
    of = ir.number_type(number)
    if of.kind == "c":
        return _match_keys(site, Tuple((compute(frame, np.real, number), compute(frame, np.imag, number))))
    word = U64 if of.bits > 32 else U32
    if of.kind != "f":
        return [operations.convert(frame, number, word, explicit=True)]
    number = frame.temporary(operations.cast(number, F32) if of.bits < 32 else number)
    zero = operations.cast(ir.FALSE, word)
    bits = operations.select(compute(frame, operator.eq, number, 0), zero, operations.bitcast(number, word))
    return [operations.select(compute(frame, math.isnan, number), compute(frame, operator.invert, zero), bits)]


def _combined(site: CallSite, value: Value, others: list[ir.Expr], constants: list[bool]) -> Value:
    frame, is_extreme = site.frame, TABLE[site.name].derivative is Derivative.EXTREME
    value = as_number(value) if is_scalar(value) else value
    if not (is_number(value) or isinstance(value, Vector)):
        remedy = "pass `f=`" if "scan" in site.name else f"use `km.{site.name.partition('_')[0]}_reduce(f, v)`"
        message = f"`km.{site.name}` combines numbers, not {describe(value)}"
        raise NotUsable(message, f"combine each member by itself, or {remedy}")

    def combine(leaf: ir.Expr, _: Path) -> ir.Expr:
        given = ir.number_type(leaf)
        if is_extreme and given.kind == "c":
            raise NotUsable("complex numbers have no order", "compare `abs(v)` or `v.real`")
        counted = INT if given is BOOL else given
        own = operations.convert(frame, leaf, counted)
        (result,) = frame.intrinsic(site.name, [own, *others], [counted], constants)
        if given is INT and not is_extreme and frame.checked:
            _check_total(site, leaf, result, others, constants)
        return operations.convert(frame, result, given, explicit=True) if is_extreme else result

    return map_leaves(frame.saved(value) if isinstance(value, Vector) or value.type is INT else value, combine)


def _check_total(site: CallSite, own: ir.Expr, total: ir.Expr, others: list[ir.Expr], constants: list[bool]) -> None:
    """A sum of `int`s fits if each is small enough. A product fits if it is near the same product of floats."""
    frame = site.frame
    if site.function is language.warp_prod:
        (estimate,) = frame.intrinsic(site.name, [operations.cast(own, FLOAT), *others], [FLOAT], constants)
        error = compute(frame, abs, compute(frame, operator.sub, estimate, total))
        fits = ir.negation(compute(frame, operator.gt, error, 1 << 62))  # NaN comes from a factor of 0
        problem = "this product does not fit in 64 bits"
    else:
        limit = (1 << 63) // _MOST_THREADS
        fits = all_of([compute(frame, operator.ge, own, -limit), compute(frame, operator.lt, own, limit)])
        problem = "a sum of `int`s past 2**53 may not fit in 64 bits"
    frame.check(fits, "overflow", "OverflowError", f"{problem}; use floats, or `i64(...)`, which wraps")


def _flag(site: CallSite, exclusive: Value) -> bool:
    known = operators.truth(site.frame, exclusive)
    if not isinstance(known, ir.Const):
        raise NotUsable("`exclusive` must be known at compile time", "write `True` or `False`")
    return bool(known.value)


@builtin(language.warp_sum, language.warp_prod, language.warp_min, language.warp_max)
def _warp_reduction(site: CallSite, value: Value, mask: Value) -> Value:
    return _combined(site, value, [_mask(site, mask)], [])


@builtin(language.block_sum, language.block_min, language.block_max)
def _block_reduction(site: CallSite, value: Value) -> Value:
    positions.require_blocks(site.frame, site.name)
    return _combined(site, value, [], [])


@builtin(language.warp_reduce, language.block_reduce)
def _reduction_by_function(site: CallSite, f: Value, value: Value, *mask: Value) -> Value:
    positions.require_blocks(site.frame, site.name)
    return combining.reduction(site, f, value, [_mask(site, each) for each in mask])


@builtin(language.warp_scan, language.block_scan)
def _scan(site: CallSite, value: Value, exclusive: Value, *mask: Value, f: Value, initial: Value) -> Value:
    positions.require_blocks(site.frame, site.name)
    masks, is_exclusive = [_mask(site, each) for each in mask], _flag(site, exclusive)
    if is_none(f) and is_none(initial):
        return _combined(site, value, masks, [is_exclusive])
    return combining.scan(site, f, value, masks, is_exclusive, initial)
