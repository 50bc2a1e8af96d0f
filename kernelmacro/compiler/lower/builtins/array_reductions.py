"""NumPy's reductions, running totals and matrix product, and the methods of its ufuncs."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmacro.compiler import ir
from kernelmacro.compiler.lower.arrays import products, reductions, reshaping, scans, scatters
from kernelmacro.compiler.lower.arrays.creation import as_array
from kernelmacro.compiler.lower.arrays.elementwise import Conversion, Ufunc, ufunc
from kernelmacro.compiler.lower.builtins.array_views import axes_argument, axis_argument
from kernelmacro.compiler.lower.calling import operators
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.calling.numpy_calls import dtype_argument
from kernelmacro.compiler.lower.data import elements
from kernelmacro.compiler.lower.data.bools import as_element
from kernelmacro.compiler.lower.data.constants import unlift
from kernelmacro.compiler.lower.data.rearranging import permuted
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.syntax import array_indexing, keys, targets
from kernelmacro.compiler.lower.values.kinds import NONE, AnyArray, Place, Value, is_none
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable

_UFUNC_OF: dict[Any, np.ufunc] = {
    **{np.sum: np.add, np.prod: np.multiply, np.any: np.logical_or, np.all: np.logical_and},
    **{np.min: np.minimum, np.amin: np.minimum, np.argmin: np.minimum, np.cumsum: np.add},
    **{np.max: np.maximum, np.amax: np.maximum, np.argmax: np.maximum, np.cumprod: np.multiply},
}
_WITH_AT = (*reductions.UFUNCS, np.subtract, np.divide)


def _ufunc_of(site: CallSite) -> Any:
    return _UFUNC_OF.get(site.function) or getattr(site.function, "__self__", None)


def _along(
    frame: Frame, a: Value, axis: Value, keepdims: Value, reduce: Callable[[AnyArray, list[int]], Value]
) -> Value:
    array = as_array(frame, a)
    result = reduce(array, axes := axes_argument(frame, axis, len(array.shape)))
    if unlift(keepdims):
        return reductions.with_axes_kept(frame, result, len(array.shape), axes)
    return as_element(frame, result) if isinstance(result, ir.Expr) else result


@builtin(np.sum, np.prod)
def _total(
    site: CallSite,
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Value:
    frame, function = site.frame, _ufunc_of(site)

    def reduce(array: AnyArray, axes: list[int]) -> Value:
        element = sweeps.element_type(array)
        of = dtype_argument(dtype) or reductions.result_type(function, element)
        if not is_none(where):
            if is_none(initial) and function.identity is None:
                raise NotUsable("`where=` needs `initial=` here, since no element may be left", "add `initial=`")
            array = as_array(
                frame, ufunc(frame, np.where, as_array(frame, where), array, reductions.identity_of(function, element))
            )
        result = reductions.reduced(frame, function, array, axes, of, may_be_empty=not is_none(initial))
        return result if is_none(initial) else ufunc(frame, function, result, Conversion(of, False)(frame, [initial]))

    return _along(frame, a, axis, keepdims, reduce)


@builtin(np.min, np.max, np.amin, np.amax, np.any, np.all)
def _extreme(
    site: CallSite, a: Value, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = None
) -> Value:
    return _total(site, a, axis, NONE, keepdims=keepdims, initial=initial, where=where)


@builtin(*(function.reduce for function in reductions.UFUNCS))
def _reduce(
    site: CallSite,
    array: Value,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Value:
    return _total(site, array, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@builtin(np.mean)
def _mean(site: CallSite, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    def reduce(array: AnyArray, axes: list[int]) -> Value:
        return reductions.mean(site.frame, array, axes, dtype_argument(dtype) or reductions.mean_type(array))

    return _along(site.frame, a, axis, keepdims, reduce)


@builtin(np.var, np.std)
def _variance(
    site: CallSite, a: Value, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Value:
    def reduce(array: AnyArray, axes: list[int]) -> Value:
        of, is_root = dtype_argument(dtype) or reductions.mean_type(array), site.function is np.std
        return reductions.variance(site.frame, array, axes, of, as_number(ddof, "`ddof`"), root=is_root)

    return _along(site.frame, a, axis, keepdims, reduce)


@builtin(np.argmin, np.argmax)
def _position(site: CallSite, a: Value, axis: Any = None, *, keepdims: Any = False) -> Value:
    def reduce(array: AnyArray, _: list[int]) -> Value:
        return reductions.position_of_extreme(site.frame, _ufunc_of(site), *_one_axis(site.frame, array, axis))

    return _along(site.frame, a, axis, keepdims, reduce)


def _one_axis(frame: Frame, array: AnyArray, axis: Value) -> tuple[AnyArray, int]:
    """None stands for all the elements in a row."""
    if not is_none(axis):
        return array, axis_argument(frame, axis, len(array.shape))
    return reshaping.flattened(frame, array, only_read=True), 0


@builtin(np.cumsum, np.cumprod)
def _cumulative(site: CallSite, a: Value, axis: Any = None, dtype: Any = None) -> Value:
    array, along = _one_axis(site.frame, as_array(site.frame, a), axis)
    return scans.accumulated(site.frame, _ufunc_of(site), array, along, dtype_argument(dtype))


@builtin(*(function.accumulate for function in reductions.UFUNCS))
def _accumulate(site: CallSite, array: Value, axis: Any = 0, dtype: Any = None) -> Value:
    return _cumulative(site, array, axis, dtype)


@builtin(*(function.outer for function in _WITH_AT))
def _outer(site: CallSite, a: Value, b: Value, /) -> Value:
    left, right = as_array(site.frame, a), as_array(site.frame, b)
    spread = permuted(site.frame, left, [*range(len(left.shape)), *[None] * len(right.shape)])
    return operators.apply(site.frame, _ufunc_of(site), [spread, right], node=site.node)


@builtin(np.matmul)
def _matmul(site: CallSite, a: Value, b: Value, /, *, dtype: Any = None) -> Value:
    return products.matmul(site.frame, as_array(site.frame, a), as_array(site.frame, b), dtype_argument(dtype))


@builtin(*(function.at for function in _WITH_AT))
def _at(site: CallSite, a: Value, indices: Value, b: Value, /) -> Value:
    frame, function = site.frame, _ufunc_of(site)
    if not isinstance(a, AnyArray):
        raise NotUsable(f"`np.{function.__name__}.at` needs an array first, not {describe(a)}", "pass the whole array")
    key = keys.key_of(frame, indices, site.written(1, "indices"))
    if isinstance(site.written(1, "indices"), ast.List | ast.ListComp):
        key = [keys.Index(as_array(frame, indices))]
    if array_indexing.has_arrays(key):
        scatters.scatter(frame, array_indexing.gathered(frame, a, key), b, Ufunc(function))
    else:
        part = array_indexing.sliced(frame, a, key)
        old = elements.read(frame, part) if isinstance(part, Place) else part
        targets.store(frame, part, operators.apply(frame, function, [old, b], node=site.node))
    return NONE
