"""Python's built-in functions, where they are more than arithmetic. Their defaults are lifted to values."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sized
from functools import reduce
from typing import Any, get_args

import numpy as np

from kernelmacro import language
from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays import creation, elementwise, reductions
from kernelmacro.compiler.lower.arrays.creation import as_array
from kernelmacro.compiler.lower.arrays.reshaping import flattened
from kernelmacro.compiler.lower.calling import operators, prelude
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.calling.functions import call_function, call_method
from kernelmacro.compiler.lower.data import bools, series
from kernelmacro.compiler.lower.data.arithmetic import all_of, any_of, as_int, compile_time_int, compute, integer
from kernelmacro.compiler.lower.data.constants import fold, is_compile_time, unlift
from kernelmacro.compiler.lower.data.rearranging import permuted
from kernelmacro.compiler.lower.data.structs import method_of
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values import objects
from kernelmacro.compiler.lower.values.kinds import (
    NONE,
    NOTHING_YET,
    AnyArray,
    Series,
    Slice,
    Static,
    Struct,
    Tuple,
    Value,
    Vector,
    View,
    is_none,
)
from kernelmacro.compiler.lower.values.numbers import as_number, is_number, is_scalar
from kernelmacro.compiler.lower.values.types import describe, named_type, type_of, type_value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.signature import is_named_tuple
from kernelmacro.model.types import BOOL, COMPLEX, FLOAT, INT, ScalarType, StructType

_MOST_FACTORS = 16  # each is a level of loops


@builtin(len)
def _len(site: CallSite, items: Value, /) -> Value:
    if (method := method_of(site.frame, items, "__len__")) is not None:
        return call_method(site.frame, method, items)
    is_plain = isinstance(items, Static) and isinstance(items.value, Sized)
    return fold(site.frame, len, [items]) if is_plain else series.length(site.frame, items)


@builtin(range)
def _range(site: CallSite, *bounds: Value) -> Value:
    frame = site.frame
    if not 1 <= len(bounds) <= 3:
        raise NotUsable(f"`range` takes one to three arguments, not {len(bounds)}", "write `range(start, stop, step)`")
    numbers = [frame.saved_leaf(as_int(frame, bound, "an argument of `range`")) for bound in bounds]
    start, stop, step = [integer(0), *numbers, integer(1)][len(numbers) > 1 :][:3]
    frame.check(compute(frame, operator.ne, step, 0), "value", "ValueError", "range() arg 3 must not be zero")
    return Series("range", (start, stop, integer(1) if step == integer(0) else step))


@builtin(language.tiles)
def _tiles(site: CallSite, *bounds: Value) -> Value:
    frame = site.frame
    if len(bounds) not in (2, 3):
        remedy = "write `km.tiles(stop, size)` or `km.tiles(start, stop, size)`"
        raise NotUsable(f"`km.tiles` takes two or three arguments, not {len(bounds)}", remedy)
    ends = [frame.saved_leaf(as_int(frame, bound, "an argument of `km.tiles`")) for bound in bounds[:-1]]
    if (size := compile_time_int(frame, bounds[-1], "a tile's size")) < 1:
        raise NotUsable(f"a tile's size must be at least 1, not {size}", "use a size such as 64")
    return Series("tiles", (*[integer(0), *ends][-2:], integer(size)))


@builtin(slice)
def _slice(site: CallSite, *bounds: Value) -> Value:
    if not 1 <= len(bounds) <= 3:
        raise NotUsable(f"`slice` takes one to three arguments, not {len(bounds)}", "write `slice(start, stop, step)`")
    return site.frame.saved(Slice((NONE, *bounds, NONE)[len(bounds) > 1 :][:3]))


def _sequence(site: CallSite, items: Value) -> Value:
    series.most_items(site.frame, items)  # refuses what is not a sequence
    return site.frame.saved(items)


@builtin(enumerate)
def _enumerate(site: CallSite, iterable: Value, start: Any = 0) -> Value:
    return Series("enumerate", (_sequence(site, iterable), site.frame.saved_leaf(as_int(site.frame, start, "`start`"))))


@builtin(reversed)
def _reversed(site: CallSite, items: Value, /) -> Value:
    return Series("reversed", (_sequence(site, items),))


@builtin(zip)
def _zip(site: CallSite, *iterables: Value, strict: Any = False) -> Value:
    frame, parts = site.frame, tuple(_sequence(site, items) for items in iterables)
    if not parts:
        return Tuple(())
    for part in parts[1:] if unlift(strict) else ():
        lengths = [frame.reusable(series.length(frame, each)) for each in (parts[0], part)]
        message = "zip() has arguments of the lengths {0} and {1}"
        frame.check(compute(frame, operator.eq, *lengths), "value", "ValueError", message, lengths)
    return Series("zip", parts)


@builtin(itertools.product)
def _product(site: CallSite, *iterables: Value, repeat: Any = 1) -> Value:
    parts = [_sequence(site, items) for items in iterables]
    for position, part in enumerate(parts):
        if not (isinstance(part, Series) and part.kind == "range"):  # as in Python, its items are read now
            parts[position] = site.frame.saved(objects.kept(_tuple(site, part)))
    count = compile_time_int(site.frame, repeat, "`repeat`")
    if not 0 <= count * len(parts) <= _MOST_FACTORS:
        raise NotUsable(f"a product has from 0 to {_MOST_FACTORS} factors", "use another `repeat`")
    return Series("product", tuple(parts * count)) if parts and count else Tuple((Tuple(()),))


@builtin(np.ndindex)
def _ndindex(site: CallSite, *shape: Value) -> Value:
    lengths = creation.shape_argument(site.frame, shape[0] if len(shape) == 1 else Tuple(shape))
    return _product(
        site, *(Series("range", (integer(0), count.value, integer(1))) for count in lengths), repeat=integer(1)
    )


@builtin(np.ndenumerate)
def _ndenumerate(site: CallSite, arr: Value) -> Value:
    array = creation.as_array(site.frame, arr)
    return Series("zip", (_ndindex(site, *array.shape), _sequence(site, flattened(site.frame, array))))


@builtin(tuple)
def _tuple(site: CallSite, items: Any = (), /) -> Value:
    return Tuple(tuple(series.unpacked(site.frame, items)))


@builtin(sum, math.prod)
def _total(site: CallSite, items: Value, /, start: Any = None) -> Value:
    if is_none(start):
        start = integer(int(site.function is math.prod))
    frame, combine = site.frame, operator.add if site.function is sum else operator.mul
    if isinstance(items, AnyArray) and not sweeps.can_hold(frame, sweeps.capacities_of(frame, items)[1:]):
        # No loop can carry such a row, so each column is reduced.
        first = permuted(frame, items, range(1, len(items.shape)))
        of = sweeps.element_type(as_array(frame, operators.apply(frame, combine, [start, first])))
        total = reductions.reduced(frame, np.add if site.function is sum else np.multiply, items, [0], of)
        return operators.apply(frame, combine, [start, total])
    if not series.holds_tuple(items) or not isinstance(series.length(frame, items), ir.Const):
        return call_function(frame, prelude.FUNCTIONS[site.name], [_sequence(site, items)], {"start": start})
    terms: list[Value] = [start, *series.unpacked(site.frame, items)]
    return reduce(lambda a, b: operators.apply(site.frame, combine, [a, b]), terms)


@builtin(math.fsum)
def _exact_total(site: CallSite, items: Value, /) -> Value:
    return call_function(site.frame, prelude.FUNCTIONS["fsum"], [_sequence(site, items)])


@builtin(*(getattr(math, name) for name in ("dist", "sumprod") if hasattr(math, name)))  # sumprod came with 3.12
def _of_pairs(site: CallSite, p: Value, q: Value, /) -> Value:
    return call_function(site.frame, prelude.FUNCTIONS[site.name], [_sequence(site, p), _sequence(site, q)])


@builtin(any, all)
def _quantifier(site: CallSite, items: Value, /) -> Value:
    if isinstance(items, Tuple | Vector) and all(map(is_scalar, items.items)):
        truths = [operators.truth(site.frame, item) for item in items.items]
        return bools.as_python(site.frame, any_of(truths) if site.function is any else all_of(truths))
    return call_function(site.frame, prelude.FUNCTIONS[site.name], [_sequence(site, items)])


@builtin(prelude.first)
def _first(site: CallSite, items: Value) -> Value:
    return series.item(site.frame, items, integer(0))


@builtin(min, max)
def _extreme(site: CallSite, *values: Value, key: Any = None, default: Any = None) -> Value:
    frame, given = site.frame, values[0] if len(values) == 1 else Tuple(values)
    if isinstance(given, AnyArray | Series) or not all(is_none(v) for v in (key, default)):
        return call_function(frame, prelude.FUNCTIONS["extreme"], [Static(site.function), given, key, default])
    items = [item for item in series.unpacked(frame, given) if item is not NOTHING_YET]
    if not items:
        raise NotUsable(f"`{site.name}` has nothing to choose from", "give it a sequence, or two values or more")
    if all(map(is_compile_time, items)) and not all(map(is_number, items)):
        return fold(frame, site.function, [Tuple(tuple(items))])
    if any(isinstance(item, Struct | Tuple) for item in items):
        choose = prelude.FUNCTIONS["lesser" if site.function is min else "greater"]
        return reduce(lambda a, b: call_function(frame, choose, [a, b]), [frame.saved(item) for item in items])
    return reduce(lambda a, b: operators.apply(frame, site.function, [a, b]), items)


@builtin(np.generic.item)
def _item(site: CallSite, number: Value, /) -> Value:
    plain = {"b": BOOL, "f": FLOAT, "c": COMPLEX}.get(ir.number_type(as_number(number)).kind, INT)
    return operations.convert(site.frame, as_number(number), plain, explicit=True)


@builtin(np.generic.astype)
def _astype(site: CallSite, number: Value, dtype: Value, /) -> Value:
    if not isinstance(wanted := named_type(dtype), ScalarType):
        raise NotUsable(f"`astype` needs a number type, not {describe(dtype)}", "write `.astype(f32)`")
    return operations.convert(site.frame, as_number(number), wanted.sized, explicit=True)


@builtin(int.bit_length, int.bit_count)
def _count_bits(site: CallSite, number: Value, /) -> Value:
    frame, whole = site.frame, as_number(number)
    if isinstance(whole, ir.Const):
        return integer(site.function(int(whole.value)))
    magnitude = whole if ir.number_type(whole).kind == "u" else compute(frame, abs, as_int(frame, whole, "this"))
    if site.function is int.bit_count:
        return compute(frame, language.popc, magnitude)
    return compute(frame, operator.sub, ir.number_type(magnitude).bits, compute(frame, language.clz, magnitude))


@builtin(type)
def _type(site: CallSite, value: Value, /) -> Value:
    if isinstance(value, Static):
        return Static(type(value.value))
    if isinstance(value, Tuple) and value.named:
        return Static(value.named)
    known = None if isinstance(value, Tuple | AnyArray) else type_of(value)
    if known is None:
        raise NotUsable(f"`type` works on numbers, structs and vectors, not {describe(value)}", "an array has `.dtype`")
    return type_value(known)


@builtin(isinstance)
def _isinstance(site: CallSite, value: Value, classes: Value, /) -> Value:
    if isinstance(classes, Tuple):
        return any_of([as_number(_isinstance(site, value, each)) for each in classes.items])
    wanted, plain = named_type(classes), unlift(classes)
    if choices := get_args(plain):  # `int | float`
        return _isinstance(site, value, Tuple(tuple(map(Static, choices))))
    if is_named_tuple(plain):  # a `Comptime` argument's class is known only by its names
        own = value.named if isinstance(value, Tuple) else None
        return ir.Const(own is not None and (own.__name__, own._fields) == (plain.__name__, plain._fields), BOOL)
    if wanted is None and (not isinstance(plain, type) or plain.__module__.startswith("kernelmacro")):
        kinds = {language.Array: isinstance(value, AnyArray), language.Vector: isinstance(value, Vector)}
        kinds[language.MutArray] = isinstance(value, View) and value.writable
        for known, answer in kinds.items():
            if plain is known:
                return ir.Const(answer, BOOL)
        raise NotUsable(f"`isinstance` cannot test for {describe(classes)}", "use a class, such as `np.floating`")
    if isinstance(wanted, StructType):
        return ir.Const(isinstance(value, Struct) and value.type.item == wanted.item, BOOL)
    if not isinstance(plain, type):
        return ir.Const(wanted is not None and wanted == type_of(value), BOOL)
    if isinstance(value, Static):
        return ir.Const(isinstance(value.value, plain), BOOL)
    classes_of = {Tuple: tuple, Slice: slice} | dict.fromkeys(get_args(AnyArray), np.ndarray)
    actual = ir.number_type(value).python_type if is_number(value) else classes_of.get(type(value), object)
    return ir.Const(issubclass(actual, plain), BOOL)


@builtin(breakpoint)
def _breakpoint(site: CallSite) -> Value:
    """It stops only on the `python` back end."""
    return NONE


@builtin(language.static_assert)
def _static_assert(site: CallSite, condition: Value, text: Value) -> Value:
    holds = operators.truth(site.frame, condition)
    if not isinstance(holds, ir.Const):
        raise NotUsable("`km.static_assert` needs a condition that is known at compile time", "use `assert` instead")
    if not holds.value:
        remedy = "change the bindings"
        raise NotUsable(f"static assertion failed: {unlift(text)}".removesuffix(": static assertion failed"), remedy)
    return NONE


@builtin(language.bitcast)
def _bitcast(site: CallSite, value: Value, to: Value) -> Value:
    wanted = named_type(to)
    if not isinstance(wanted, ScalarType):
        raise NotUsable(f"`km.bitcast` needs a number type, not {describe(to)}", "write `km.bitcast(v, u32)`")
    return elementwise.mapped(site.frame, elementwise.Bitcast(wanted), [value])
