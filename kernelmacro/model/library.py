"""Other libraries' functions that kernels may call. Each stands for a device function under `kernelmacro/library/`."""

from __future__ import annotations

import sys

from kernelmacro.model.records import NamedTuple
from kernelmacro.model.snapshot import ItemRef


class Entry(NamedTuple):
    """The device function has the last part of the public name."""

    module: str
    elementwise: bool


def _entries(package: str, names: str, module: str, *, elementwise: bool) -> dict[str, Entry]:
    return {f"{package}.{name}": Entry(f"kernelmacro.library.{module}", elementwise) for name in names.split()}


TABLE: dict[str, Entry] = {
    **_entries("scipy.special", "erf erfc erfcx erfinv erfcinv ndtr ndtri", "special.normal", elementwise=True),
    **_entries("scipy.special", "gamma gammaln", "special.gamma", elementwise=True),
    **_entries("scipy.special", "j0 j1 jv y0 y1 i0 i1", "special.bessel", elementwise=True),
    **_entries("scipy.special", "expit logit xlogy", "special.logistic", elementwise=True),
}
HOMES = frozenset(entry.module for entry in TABLE.values())
# A kernel gets nothing from these modules but submodules and the functions above, so they are neither read nor run.
UNREAD = ("scipy", "scipy.special")


def reference_to(function: object) -> ItemRef | None:
    """Names the device function that the host's function stands for, if there is one. It imports nothing."""
    name = getattr(function, "__name__", None)
    for public in TABLE:
        module, _, member = public.rpartition(".")
        if member == name and getattr(sys.modules.get(module), member, None) is function:
            return ItemRef(module, member, "")
    return None


def entry_of(reference: ItemRef) -> Entry | None:
    """The reference has the public name and no text, because the function belongs to whichever release is running."""
    return None if reference.text_digest else TABLE.get(f"{reference.module}.{reference.name}")
