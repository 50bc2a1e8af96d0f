"""Calls of other libraries' functions. The table is in `model/library.py`, as the front end and launches read it too.

The front end gives SciPy's functions as device functions already. NumPy's arrive as themselves.
"""

from __future__ import annotations

from typing import Any

from kernelmacro.frontend.items import FunctionItem
from kernelmacro.frontend.project import library_function
from kernelmacro.model.library import entry_of, reference_to


def resolved(function: Any) -> Any:
    """The device function that this stands for, or else the function itself."""
    reference = reference_to(function)
    return function if reference is None else library_function(reference)


def is_listed(function: Any) -> bool:
    return isinstance(item := resolved(function), FunctionItem) and entry_of(item.ref) is not None


def is_elementwise(function: Any) -> bool:
    """Whether this is a function of the table that applies to each element of an array, as a ufunc does."""
    entry = entry_of(item.ref) if isinstance(item := resolved(function), FunctionItem) else None
    return entry is not None and entry.elementwise
