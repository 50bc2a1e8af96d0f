"""NumPy's functions that make arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import broadcasting, creation, elementwise, reshaping, scans, stores
from kernelmacro.compiler.lower.arrays.creation import as_array
from kernelmacro.compiler.lower.builtins.array_views import axis_argument
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.calling.numpy_calls import dtype_argument
from kernelmacro.compiler.lower.data import series
from kernelmacro.compiler.lower.data.arithmetic import integer
from kernelmacro.compiler.lower.data.constants import unlift
from kernelmacro.compiler.lower.data.rearranging import number_if_single
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.sweeps import ONE, ZERO, Length
from kernelmacro.compiler.lower.values.kinds import NONE, AnyArray, Closure, Static, Tuple, Value, is_none
from kernelmacro.compiler.lower.values.numbers import as_number, counts_as_number
from kernelmacro.frontend.items import NotUsable, Vectorised
from kernelmacro.model.promotion import promote_all
from kernelmacro.model.types import F64, ScalarType


def _filled(site: CallSite, lengths: list[Length], value: Value, of: ScalarType) -> Value:
    frame = site.frame
    if not creation.is_sequence(value):
        return elementwise.full(frame, lengths, value, of, explicit=ir.number_type(as_number(value)).kind == "f")
    source, lengths = broadcasting.fitted(frame, as_array(frame, value, of), lengths, "the new array")
    return elementwise.converted(frame, broadcasting.stretched(frame, source, lengths), of)


@builtin(np.zeros, np.ones, np.empty)
def _zeros(site: CallSite, shape: Value, dtype: Any = None) -> Value:
    value = integer(int(site.function is np.ones))
    return _filled(site, creation.shape_argument(site.frame, shape), value, dtype_argument(dtype) or F64)


@builtin(np.full)
def _full(site: CallSite, shape: Value, fill_value: Value, dtype: Any = None) -> Value:
    of = dtype_argument(dtype) or sweeps.element_type(as_array(site.frame, fill_value))
    return _filled(site, creation.shape_argument(site.frame, shape), fill_value, of)


@builtin(np.zeros_like, np.ones_like, np.empty_like)
def _zeros_like(site: CallSite, a: Value, dtype: Any = None, *, shape: Any = None) -> Value:
    return _full_like(site, a, integer(int(site.function is np.ones_like)), dtype, shape=shape)


@builtin(np.full_like)
def _full_like(site: CallSite, a: Value, fill_value: Value, dtype: Any = None, *, shape: Any = None) -> Value:
    frame, model = site.frame, as_array(site.frame, a)
    lengths = sweeps.lengths_of(frame, model) if is_none(shape) else creation.shape_argument(frame, shape)
    return _filled(site, lengths, fill_value, dtype_argument(dtype) or sweeps.element_type(model))


@builtin(np.arange)
def _arange(site: CallSite, start: Value, /, stop: Any = None, step: Any = None, dtype: Any = None) -> Value:
    first, last = (ZERO, start) if is_none(stop) else (start, stop)
    bounds = [as_number(bound, "`np.arange`") for bound in (first, last, ONE if is_none(step) else step)]
    return creation.arange(site.frame, bounds[0], bounds[1], bounds[2], dtype_argument(dtype))


@builtin(np.ascontiguousarray)
def _ascontiguousarray(site: CallSite, a: Value, dtype: Any = None) -> Value:
    array = as_array(site.frame, a, dtype_argument(dtype))
    return reshaping.contiguous(site.frame, array if array.shape else reshaping.flattened(site.frame, array))


@builtin(np.asarray)
def _asarray(site: CallSite, a: Value, dtype: Any = None) -> Value:
    return number_if_single(site.frame, as_array(site.frame, a, dtype_argument(dtype)))


@builtin(np.array, np.copy, np.ndarray.copy)
def _array(site: CallSite, a: Value, /, dtype: Any = None) -> Value:
    array = as_array(site.frame, a, dtype_argument(dtype))
    if isinstance(a, AnyArray):
        return elementwise.converted(site.frame, array, sweeps.element_type(array))
    return number_if_single(site.frame, array)


@builtin(np.ndarray.astype, np.astype)
def _astype(site: CallSite, a: Value, dtype: Value, *, copy: Any = True) -> Value:
    array, of = as_array(site.frame, a), dtype_argument(dtype) or F64
    return array if array.element is of and not unlift(copy) else elementwise.converted(site.frame, array, of)


@builtin(np.ndarray.flatten)
def _flatten(site: CallSite, a: AnyArray) -> Value:
    return reshaping.flattened(site.frame, as_array(site.frame, _array(site, a, NONE)))


@builtin(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(site: CallSite, a: AnyArray) -> Value:
    """Unlike the function, the method gives a real array itself."""
    is_complex = sweeps.element_type(as_array(site.frame, a)).kind == "c"
    return elementwise.ufunc(site.frame, np.conjugate, a) if is_complex else a


@builtin(np.ndarray.fill)
def _fill(site: CallSite, a: AnyArray, value: Value) -> Value:
    stores.store(site.frame, a, value)
    return NONE


def _arrays(site: CallSite, arrays: Value, dtype: Value) -> list[AnyArray]:
    found = [as_array(site.frame, each, dtype_argument(dtype)) for each in series.unpacked(site.frame, arrays)]
    if not found:
        raise NotUsable(f"`np.{site.name}` needs at least one array", "give it a tuple of arrays")
    return found


@builtin(np.stack)
def _stack(site: CallSite, arrays: Value, axis: Any = 0, *, dtype: Any = None) -> Value:
    parts = _arrays(site, arrays, dtype)
    return creation.stacked(site.frame, parts, axis_argument(site.frame, axis, len(parts[0].shape) + 1))


@builtin(np.concatenate)
def _concatenate(site: CallSite, arrays: Value, axis: Any = 0, *, dtype: Any = None) -> Value:
    parts = _arrays(site, arrays, dtype)
    if is_none(axis):
        parts, axis = [reshaping.flattened(site.frame, part, only_read=True) for part in parts], ZERO
    return creation.concatenated(site.frame, parts, axis_argument(site.frame, axis, len(parts[0].shape)))


@builtin(np.flatnonzero)
def _flatnonzero(site: CallSite, a: Value) -> Value:
    return scans.true_positions(site.frame, reshaping.flattened(site.frame, as_array(site.frame, a), only_read=True))


@builtin(np.result_type)
def _result_type(site: CallSite, *given: Value) -> Value:
    def type_of(value: Value) -> ScalarType:
        if counts_as_number(value):
            return ir.number_type(as_number(value))
        return (isinstance(value, Static) and dtype_argument(value)) or sweeps.element_type(as_array(site.frame, value))

    return Static(promote_all(map(type_of, given)).dtype)


@builtin(np.vectorize)
def _vectorize(site: CallSite, pyfunc: Value, otypes: Any = None) -> Value:
    is_one = isinstance(otypes, Tuple) and len(otypes.items) == 1
    result = dtype_argument(otypes.items[0] if is_one else otypes)
    if isinstance(pyfunc, Static):
        return Static(Vectorised(pyfunc.value, result))
    return Closure(Vectorised(None, result), (), (site.frame.saved(pyfunc),))
