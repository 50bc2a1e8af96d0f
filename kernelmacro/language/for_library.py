"""What the library's versions of NumPy's functions ask of the compiler. Users do not see these names.

Only `is_derived` ever runs as Python, because the `python` back end calls NumPy itself.
"""

from __future__ import annotations

from typing import Any

_COMPILED_ONLY = "only the compiler can evaluate this"


def require(condition: Any, problem: str, remedy: str) -> None:
    """A false condition is a CompileError if it is known at compile time, and else a ValueError."""
    raise NotImplementedError(_COMPILED_ONLY)


def is_constant(value: Any) -> bool:
    """Whether the value is known at compile time."""
    raise NotImplementedError(_COMPILED_ONLY)


def capacities(array: Any) -> tuple[int | None, ...]:
    """The compile-time bound on each length, if there is one."""
    raise NotImplementedError(_COMPILED_ONLY)


def unclipped(array: Any) -> Any:
    """The array, in which a slice such as `x[i:i + 3]` has the constant length 3. It raises if that was clipped."""
    raise NotImplementedError(_COMPILED_ONLY)


def with_shape(array: Any, shape: tuple[int, ...], problem: str) -> Any:
    """The array, which must have that shape. `problem` may have a `{0}` and a `{1}` for two lengths that differ."""
    raise NotImplementedError(_COMPILED_ONLY)


def for_each(function: Any, values: Any, *whole: Any) -> Any:
    """`function(value, *whole)` for each element, computed where it is used. The function must change nothing."""
    raise NotImplementedError(_COMPILED_ONLY)


def is_derived() -> bool:
    """Whether a derived kernel is being compiled. Only then may the two functions below be called."""
    return False


def derived_as(value: Any, surrogate: Any) -> Any:
    """The value, with the derivative of the surrogate. For arrays, that holds for each element."""
    raise NotImplementedError(_COMPILED_ONLY)


def refused(source: Any, subject: str) -> Any:
    """A surrogate for what has no derivative by that number. `subject` names it in the error."""
    raise NotImplementedError(_COMPILED_ONLY)
