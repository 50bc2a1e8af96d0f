"""Other libraries' functions that kernels may call. Each stands for a device function under `kernelmacro/library/`."""

from __future__ import annotations

import sys

from kernelmacro.model.records import NamedTuple
from kernelmacro.model.snapshot import ItemRef


class Entry(NamedTuple):
    """The device function has the last part of the public name."""

    module: str
    elementwise: bool


def _entries(package: str, names: str, module: str, *, elementwise: bool = False) -> dict[str, Entry]:
    return {f"{package}.{name}": Entry(f"kernelmacro.library.{module}", elementwise) for name in names.split()}


TABLE: dict[str, Entry] = {
    **_entries("scipy.special", "erf erfc erfcx erfinv erfcinv ndtr ndtri", "special.normal", elementwise=True),
    **_entries("scipy.special", "gamma gammaln", "special.gamma", elementwise=True),
    **_entries("scipy.special", "j0 j1 jv y0 y1 i0 i1", "special.bessel", elementwise=True),
    **_entries("scipy.special", "expit logit xlogy", "special.logistic", elementwise=True),
    **_entries("scipy.special", "logsumexp softmax log_softmax", "special.softmax"),
    **_entries("numpy", "dot vdot inner outer cross trace", "arrays.products"),
    **_entries("numpy", "eye identity tri tril triu diag linspace", "arrays.making"),
    **_entries("numpy", "tensordot einsum kron vecdot", "arrays.contractions"),
    **_entries("numpy", "hstack vstack column_stack append meshgrid tile repeat roll", "arrays.joining"),
    **_entries("numpy", "atleast_1d atleast_2d fliplr flipud", "arrays.joining"),
    **_entries("numpy", "take take_along_axis nonzero argwhere unravel_index ravel_multi_index", "arrays.indices"),
    **_entries("numpy", "sort argsort", "arrays.ordering"),
    **_entries("numpy", "searchsorted interp", "arrays.searching"),
    **_entries("numpy", "median quantile percentile", "arrays.quantiles"),
    **_entries("numpy", "count_nonzero ptp average allclose array_equal", "arrays.statistics"),
    **_entries("numpy", "nansum nanmean nanmax nanmin", "arrays.statistics"),
    **_entries("numpy", "diff trapezoid polyval convolve correlate", "arrays.calculus"),
    **_entries("numpy", "copyto fill_diagonal", "arrays.in_place"),
    **_entries("numpy.ndarray", "sort", "arrays.in_place"),
    **_entries("numpy.linalg", "cross outer", "arrays.products"),
    **_entries("numpy.linalg", "norm vector_norm matrix_norm", "linalg.norms"),
    **_entries("numpy.linalg", "solve inv det slogdet cholesky matrix_power", "linalg.elimination"),
    **_entries("numpy.linalg", "qr", "linalg.reflections"),
    **_entries("numpy.linalg", "eigh eigvalsh svd svdvals", "linalg.rotations"),
    **_entries("numpy.linalg", "pinv lstsq matrix_rank", "linalg.least_squares"),
}
_OWNERS = tuple(dict.fromkeys(public.rpartition(".")[0] for public in TABLE))
HOMES = frozenset(entry.module for entry in TABLE.values())
# A kernel gets nothing from these modules but submodules and the functions above, so they are neither read nor run.
UNREAD = ("scipy", "scipy.special")


def _if_imported(owner: str) -> object:
    return getattr(sys.modules.get("numpy"), "ndarray", None) if owner == "numpy.ndarray" else sys.modules.get(owner)


def reference_to(function: object) -> ItemRef | None:
    """Names the device function that the host's function stands for, if there is one. It imports nothing."""
    name = getattr(function, "__name__", "")
    for owner in _OWNERS:
        if f"{owner}.{name}" in TABLE and getattr(_if_imported(owner), name, None) is function:
            return ItemRef(owner, name, "")
    return None


def entry_of(reference: ItemRef) -> Entry | None:
    """The reference has the public name and no text, because the function belongs to whichever release is running."""
    return None if reference.text_digest else TABLE.get(f"{reference.module}.{reference.name}")
