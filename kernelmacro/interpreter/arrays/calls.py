"""Calls of NumPy's functions. Any of them works, and only those in `_ADAPTERS` differ from NumPy's own."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelmacro.interpreter.arrays import elementwise
from kernelmacro.interpreter.arrays.conversions import (
    Memory,
    converted,
    element_type,
    elements,
    for_numpy,
    is_sequence,
    single,
    store,
    update,
)
from kernelmacro.interpreter.arrays.elementwise import named
from kernelmacro.interpreter.arrays.indexing import checked_key
from kernelmacro.interpreter.numbers import convert, from_numpy, number_type
from kernelmacro.interpreter.views import View, as_numbers
from kernelmacro.interpreter.wrapped import held
from kernelmacro.model.types import F32, real_type

_AVERAGES = (np.mean, np.var, np.std)


def is_numpys(function: Any) -> bool:
    """Whether it is a function of NumPy's, or a method of a ufunc."""
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return True
    return not isinstance(function, type) and str(getattr(function, "__module__", "")).partition(".")[0] == "numpy"


def call(function: Any, /, *arguments: Any, **options: Any) -> Any:
    arguments, options = as_numbers(arguments), {name: as_numbers(value) for name, value in options.items()}
    if arguments and isinstance(view := arguments[0], View):
        return view.rearranged(lambda items: call(function, items, *arguments[1:], **options))
    is_ufunc = isinstance(function, np.ufunc)
    if isinstance(options.get("out"), np.ndarray) and not (is_ufunc and "where" in options):
        return update(options.pop("out"), call(function, *arguments, **options))
    options = {name: for_numpy(value) for name, value in options.items()}
    if is_ufunc:
        return elementwise.apply(function, *arguments, **options)
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    adapter = _at if is_at else _ADAPTERS.get(function, _unchanged)
    return from_numpy(adapter(function, *map(for_numpy, arguments), **options))


def method(array: Memory | View, name: str) -> Callable[..., Any]:
    """`array.name`, for a call."""
    own, namesake = getattr(np.ndarray, name), getattr(np, name, None)
    return partial(call, namesake if own not in _ADAPTERS and namesake in _ADAPTERS else own, array)


def _unchanged(function: Any, /, *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **options)


def _accumulating(function: Any, a: Any, axis: Any = ..., dtype: Any = None, *rest: Any, **options: Any) -> Any:
    """Narrow floats are combined in `f32`, and rounded once."""
    terms = np.asarray(a)
    of = element_type(terms) if dtype is None else named(dtype)
    if dtype is not None and function not in _AVERAGES:
        terms = converted(terms, of, explicit=True)
    if of.is_narrow_float or element_type(terms).ml_name:
        terms = terms.astype(np.float32) if element_type(terms).is_narrow_float else terms
        dtype = np.float32 if of.is_narrow_float else dtype
    if axis is ...:
        axis = 0 if isinstance(getattr(function, "__self__", None), np.ufunc) else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # an average of nothing is just NaN
        result = function(terms, axis, dtype, *rest, **options)
    return converted(np.asarray(result), real_type(of), explicit=True)[()] if of.is_narrow_float else result


def _trace(function: Any, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return _accumulating(np.sum, np.diagonal(a, offset, axis1, axis2), -1, dtype)


def _converting(function: Any, a: Any, /, dtype: Any = None, *rest: Any, **options: Any) -> Any:
    if dtype is not None and not (isinstance(a, np.ndarray) and a.dtype == dtype):
        a = np.asarray(elements(a, named(dtype), explicit=True))
    return function(a, dtype, *rest, **options)


def _full(function: Any, model: Any, /, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    if dtype is not None or function is np.full_like:
        to, of = named(np.asarray(model).dtype if dtype is None else dtype), number_type(fill_value)
        is_float = of is not None and of.kind == "f"
        fill_value = convert(fill_value, to, explicit=True) if is_float else elements(fill_value, to, explicit=True)
    return function(model, fill_value, dtype, **options)


def _where(function: Any, condition: Any, *choices: Any) -> Any:
    choices = tuple(elementwise.promoted(choices))
    for choice in choices:  # NumPy would wrap it
        if type(choice) is int:
            convert(choice, named(np.result_type(*choices)))
    return function(condition, *choices)


def _clip(function: Any, *operands: Any, **bounds: Any) -> Any:
    values = elementwise.promoted([*operands, *bounds.values()])
    return function(*values[: len(operands)], **dict(zip(bounds, values[len(operands) :], strict=True)))


def _at(function: Any, a: Memory, indices: Any, *operands: Any) -> None:
    key = checked_key(indices, a.shape)
    # NumPy would make an array of a Python number, which is then no longer weak.
    types = [np.result_type(a, each) if number_type(each) else None for each in operands]
    if element_type(a).ml_name:
        types = [F32.dtype if number_type(each) else None for each in operands]
    function(a, key, *(np.array(each, of) for each, of in zip(operands, types, strict=True)))


def _fill(function: Any, a: Memory, value: Any) -> None:
    store(a, ..., value)


def _item(function: Any, a: Memory, *position: Any) -> Any:
    number = function(a, *position)
    return held(number) if type(number) is int else number


_ADAPTERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.sum, np.prod, np.cumsum, np.cumprod, *_AVERAGES), _accumulating),
    **dict.fromkeys((np.add.reduce, np.add.accumulate, np.multiply.reduce, np.multiply.accumulate), _accumulating),
    **dict.fromkeys((np.array, np.asarray, np.ascontiguousarray, np.ndarray.astype), _converting),
    **dict.fromkeys((np.full, np.full_like), _full),
    np.astype: lambda _, a, dtype, **options: _converting(np.ndarray.astype, np.asarray(a), dtype, **options)[()],
    np.clip: _clip,
    np.ndarray.fill: _fill,
    np.ndarray.item: _item,
    np.trace: _trace,
    np.where: _where,
}


def vectorised(function: Callable[..., Any], otypes: Any = None) -> Callable[..., Any]:
    """`np.vectorize`, which here passes sized numbers, and looks at every result to choose the type."""
    to = None if otypes is None else named(otypes[0] if is_sequence(otypes) else otypes)
    return lambda *operands: single(elementwise.each_element(function, as_numbers(operands), to))
