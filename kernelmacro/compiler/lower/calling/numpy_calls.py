"""What all calls of NumPy's functions have in common: lists as arguments, folding, `out=` and `dtype=`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.arrays import creation, elementwise, stores
from kernelmacro.compiler.lower.calling import library
from kernelmacro.compiler.lower.calling.builtin_registry import LOWERINGS
from kernelmacro.compiler.lower.data.constants import is_compile_time
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.values import identity, objects
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Static, Tensor, Value, is_none
from kernelmacro.compiler.lower.values.leaves import leaves, origins_of
from kernelmacro.compiler.lower.values.types import describe, named_type
from kernelmacro.frontend.items import NotUsable, Vectorised
from kernelmacro.model.types import ScalarType, scalar_type

# A table would cost more than these do, or hide that they change an argument.
_NEVER_FOLDED = (
    "zeros",
    "ones",
    "empty",
    "full",
    "zeros_like",
    "ones_like",
    "empty_like",
    "full_like",
    "vectorize",
    "at",
    "copyto",
    "fill_diagonal",
)
_MAY_GIVE_VIEWS = (
    *("asarray", "ascontiguousarray", "atleast_1d", "atleast_2d", "broadcast_to", "diag", "diagonal", "expand_dims"),
    *(
        "flip",
        "fliplr",
        "flipud",
        "matrix_transpose",
        "moveaxis",
        "ravel",
        "reshape",
        "squeeze",
        "swapaxes",
        "transpose",
    ),
)
_NOT_AS_FUNCTIONS = ("sort", "resize", "partition", "put", "compress")  # these methods differ from their namesakes


def is_numpys(function: Any) -> bool:
    if isinstance(function, type):
        return function is np.vectorize
    is_ufunc = isinstance(function, np.ufunc) or isinstance(getattr(function, "__self__", None), np.ufunc)
    return is_ufunc or str(getattr(function, "__module__", "")).startswith("numpy")


def takes_arrays(function: Any) -> bool:
    """Whether a list among its arguments stands for an array or a shape."""
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    return (
        is_numpys(function)
        or is_method
        or isinstance(function, Vectorised)
        or function is abs
        or library.is_listed(function)
    )


def fuses(function: Any) -> bool:
    """Whether it takes array expressions that are not computed yet. A device function would compute them anew."""
    return takes_arrays(function) and (not library.is_listed(function) or library.is_elementwise(function))


def _is_lowered(function: Any) -> bool:
    return function in LOWERINGS or operations.supports(function) or library.is_listed(function)


def method(name: str) -> Any:
    """The function that an array's method stands for."""
    own, namesake = getattr(np.ndarray, name, None), getattr(np, name, None)
    if not callable(own):
        return None
    if _is_lowered(own):
        return own
    return namesake if name not in _NOT_AS_FUNCTIONS and namesake and _is_lowered(namesake) else None


def folds(function: Any, arguments: Sequence[Value]) -> bool:
    """Whether NumPy itself can compute the call now."""
    if not is_numpys(function) or operations.supports(function) or not _is_lowered(function):
        return False
    may_alias = function.__name__ in _MAY_GIVE_VIEWS and any(isinstance(argument, Tensor) for argument in arguments)
    return function.__name__ not in _NEVER_FOLDED and not may_alias and all(map(is_compile_time, arguments))


def stored(frame: Frame, out: Value, result: Value) -> Value:
    if not isinstance(out, AnyArray):
        raise NotUsable(f"`out` must be an array, not {describe(out)}", "assign the result instead")
    since = identity.now()
    stores.store(frame, out, stores.updated(frame, out, result, lambda _, value: value))
    return frame.up_to_date(out, since)


def dtype_argument(value: Value) -> ScalarType | None:
    if is_none(value):
        return None
    named = named_type(value)
    if named is None and isinstance(value, Static) and isinstance(value.value, str):
        with suppress(TypeError):
            named = scalar_type(np.dtype(value.value))
    if not isinstance(named, ScalarType):
        raise NotUsable(f"an array's `dtype` must be a number type, not {describe(value)}", "write one such as `f32`")
    return named.sized


def in_type(frame: Frame, arguments: Sequence[Value], dtype: Value) -> list[Value]:
    of = dtype_argument(dtype)
    arrays = (creation.as_array(frame, each) if creation.is_sequence(each) else each for each in arguments)
    return [each if of is None else elementwise.converted(frame, each, of) for each in arrays]


def on_each(
    frame: Frame,
    call: elementwise.Computation,
    function: Value,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    result: ScalarType | None = None,
) -> Value:
    if keywords or any(objects.holds_objects(each) and not creation.is_sequence(each) for each in arguments):
        message = "a function that is applied to each element takes only arrays, numbers and constants, by position"
        raise NotUsable(message, "write a loop over the elements")
    arrays = [creation.as_array(frame, each) if creation.is_sequence(each) else each for each in arguments]
    function = objects.fresh(frame.saved(function), identity.Home("vectorised"))
    value = elementwise.mapped(frame, call, [*arrays, function])
    can_change = any(ir.is_writable(leaf) for leaf in leaves(function))
    if isinstance(value, Lazy) and (can_change or (origins_of(function) and frame.unit.options.may_alias)):
        value = sweeps.held(frame, value, "the result of a function that reads an enclosing `MutArray`")
    return value if result is None else elementwise.converted(frame, value, result)
