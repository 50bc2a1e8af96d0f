"""Calls of other libraries' functions. The table is in `model/library.py`, as the front end and launches read it too.

The front end gives SciPy's functions as device functions already. NumPy's arrive as themselves.
"""

from __future__ import annotations

from typing import Any

from kernelmacro.frontend.items import FunctionItem, NotUsable
from kernelmacro.frontend.project import library_function
from kernelmacro.model.library import entry_of, reference_to

_INSTEAD = {
    "eig eigvals": "for a symmetric or Hermitian matrix, call `np.linalg.eigh` or `np.linalg.eigvalsh`",
    "partition argpartition": "call `np.sort` or `np.argsort`",
    "bincount histogram histogram2d": "let each thread add to its own element's bin, as in `counts[b] += 1`",
    "unique": "call `km.algorithms.unique` on the host",
    "digitize": 'call `np.searchsorted(bins, x, side="right")`',
    "split array_split hsplit vsplit delete insert pad block": "take slices, and join them with `np.concatenate`",
    "select piecewise choose": "nest calls of `np.where`",
    "put putmask place compress extract put_along_axis": "index the array with a mask, or with an array of indices",
    "apply_along_axis fromfunction": "write a loop, or apply a device function with `np.vectorize`",
    "multi_dot matvec vecmat": "use `@`",
    "cond": "divide the first of `np.linalg.svdvals(a)` by the last",
}


def refusal(written: str, function: Any) -> NotUsable:
    """For a function of NumPy's that has been given run-time values, and that kernels do not have."""
    name = getattr(function, "__name__", "")
    general = "write it with the functions that docs/numpy.md lists, or call it on the host and pass the result in"
    remedy = next((text for names, text in _INSTEAD.items() if name in names.split()), general)
    return NotUsable(f"a kernel can call `{written}` only on values that are known at compile time", remedy)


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
