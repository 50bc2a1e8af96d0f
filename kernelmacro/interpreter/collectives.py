"""What each thread gets from a barrier, a shuffle, a vote, a reduction or a scan."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from kernelmacro.interpreter.functions import binary, lanewise
from kernelmacro.interpreter.hooks import callee
from kernelmacro.interpreter.numbers import apply_ufunc, convert, joined, number_type, require_number
from kernelmacro.interpreter.values import StructObject, make_struct, own
from kernelmacro.language import WARP_SIZE, Vector
from kernelmacro.model.types import BOOL

Combine = Callable[[Any, Any], Any]


def _extreme(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return convert(apply_ufunc(ufunc, a, b), require_number(a))


_add: Combine = partial(binary, operator.add)
COMBINE: dict[str, Combine] = {
    "sum": _add,
    "prod": partial(binary, operator.mul),
    "min": partial(lanewise, partial(_extreme, np.fmin)),
    "max": partial(lanewise, partial(_extreme, np.fmax)),
}
_SOURCE_LANE: dict[str, Callable[[int, int], int]] = {
    "shfl": lambda lane, source: source,
    "shfl_up": lambda lane, delta: lane - delta if delta >= 0 else lane,
    "shfl_down": lambda lane, delta: lane + delta if delta >= 0 else lane,
    "shfl_xor": operator.xor,
}


def results(name: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
    """Each thread's result, given its arguments. Threads come in order, numbered within their warp or block."""
    if name.startswith("sync_"):
        return dict.fromkeys(arguments)
    values = {thread: given[0] for thread, given in arguments.items()}
    if name in _SOURCE_LANE:
        sources = {lane: _SOURCE_LANE[name](lane, operator.index(given[1])) for lane, given in arguments.items()}
        return {lane: own(values.get(source, values[lane])) for lane, source in sources.items()}
    if name == "ballot":
        return dict.fromkeys(values, np.uint32(sum(1 << lane for lane, vote in values.items() if vote)))
    if name == "match_any":
        keys = {lane: _match_key(value) for lane, value in values.items()}
        return {lane: np.uint32(sum(1 << n for n in keys if keys[n] == key)) for lane, key in keys.items()}
    operation, (_, *options) = name.partition("_")[2], next(iter(arguments.values()))
    if operation == "reduce":
        combine = _by_function(options[0])
        return dict.fromkeys(values, reduce(combine, [_tree(combine, lanes) for lanes in _warps(values).values()]))
    if operation == "scan" and (options[1] is not None or options[2] is not None):
        combine, values = _by_function(options[1]), _counted(values) if options[1] is None else values
        scanned = _scan(combine, values, exclusive=options[0])
        return {n: _after_initial(combine, arguments[n][3], total, values[n]) for n, total in scanned.items()}
    if operation in ("any", "all"):
        return dict.fromkeys(values, (any if operation == "any" else all)(values.values()))
    if all(map(number_type, values.values())):
        # A thread that never entered a loop may still hold the `0.0` that the others have turned into an f32.
        values = dict(zip(values, joined(list(values.values())), strict=True))
    if operation in ("sum", "prod", "scan"):
        values = _counted(values)
    if operation == "scan":
        scanned = _scan(_add, values, exclusive=options[0])
        return {n: _after_initial(_add, None, total, values[n]) for n, total in scanned.items()}
    totals = [_butterfly(COMBINE[operation], lanes) for lanes in _warps(values).values()]
    return dict.fromkeys(arguments, reduce(COMBINE[operation], totals))


def _counted(values: dict[int, Any]) -> dict[int, Any]:
    return {thread: int(value) if number_type(value) is BOOL else value for thread, value in values.items()}


def _warps(values: dict[int, Any]) -> dict[int, dict[int, Any]]:
    warps: dict[int, dict[int, Any]] = {}
    for thread, value in values.items():
        warps.setdefault(thread // WARP_SIZE, {})[thread % WARP_SIZE] = value
    return warps


def _either(combine: Combine, lower: Any, upper: Any) -> Any:
    """Skips an absent lane."""
    return upper if lower is None else lower if upper is None else combine(lower, upper)


def _butterfly(combine: Combine, lanes: dict[int, Any]) -> Any:
    values = [lanes.get(lane) for lane in range(WARP_SIZE)]
    while half := len(values) // 2:
        values = [_either(combine, values[lane], values[lane + half]) for lane in range(half)]
    return values[0]


def _tree(combine: Combine, lanes: dict[int, Any]) -> Any:
    """Combines neighbours, so it keeps their order."""
    values = list(lanes.values())
    while len(values) > 1:
        values = [reduce(combine, values[first : first + 2]) for first in range(0, len(values), 2)]
    return values[0]


def _scan(combine: Combine, values: dict[int, Any], exclusive: bool) -> dict[int, Any]:
    """Each warp scans its live lanes by doubling distances, and then adds the sum of the warps before it."""
    scanned: list[Any] = []
    before = total = None
    for lanes in _warps(values).values():
        before, sums = _either(combine, before, total), list(lanes.values())
        for distance in (1, 2, 4, 8, 16):
            sums[distance:] = map(combine, sums, sums[distance:])
        scanned += [_either(combine, before, own_part) for own_part in ([None, *sums[:-1]] if exclusive else sums)]
        total = sums[-1]
    return dict(zip(values, scanned, strict=True))


def _after_initial(combine: Combine, initial: Any, total: Any, value: Any) -> Any:
    return _zero(value) if initial is None and total is None else _either(combine, initial, total)


def _by_function(f: Any) -> Combine:
    """It works on copies, since it may change its arguments."""
    function = _add if f is None else callee(f)
    return lambda a, b: function(own(a), own(b))


def _zero(value: Any) -> Any:
    if isinstance(value, StructObject):
        return make_struct(value._km_type, {name: _zero(getattr(value, name)) for name, _ in value._km_type.fields})
    if isinstance(value, tuple):
        return tuple(map(_zero, value))
    if isinstance(value, Vector):
        return type(value)(*map(_zero, value))
    return convert(0, of) if (of := number_type(value)) else value


def _match_key(value: Any) -> Any:
    if isinstance(value, StructObject):
        value = tuple(getattr(value, name) for name, _ in value._km_type.fields)
    elif isinstance(value, complex | np.complexfloating):
        value = value.real, value.imag
    if isinstance(value, tuple | Vector):
        return tuple(map(_match_key, value))
    return value if value == value else None
