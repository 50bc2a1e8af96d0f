"""Tries a GPU's tensor cores on a small product, since our code for them has not yet run on every kind."""

from __future__ import annotations

import importlib
import warnings

import numpy as np

from kernelmacro.model.types import SCALARS
from kernelmacro.runtime.device.queues import Queue
from kernelmacro.runtime.launch.family import Family
from kernelmacro.toolchain.prebuilt import SIDECAR

# The architectures on which scripts/gpu-check has passed. They need no check.
TRIED: frozenset[int] = frozenset()

_KERNELS = "kernelmacro.library.tensor_check"
_TYPES = {"tf32": "f32", "e4m3": "f8e4m3", "e5m2": "f8e5m2", "s8": "i8", "s32": "i32"}
_verdicts: dict[tuple[str, str, str, bool], bool] = {}


def can_be_trusted(family: Family, queue: Queue, instruction: str) -> bool:
    """A built package may have no compiler, and nothing can be waited for while a graph is captured."""
    device, parts = queue.device, instruction.split(".")
    is_wgmma = parts[0] == "wgmma"
    sums, operands = (_TYPES.get(name, name) for name in (parts[-3:-1] if is_wgmma else parts[-4:-2]))
    key = device.identity, operands, sums, is_wgmma
    if key not in _verdicts:
        is_tried = device.target is not None and device.target.arch in TRIED
        if is_tried or family.ref.module == _KERNELS or SIDECAR in family.namespace or queue.may_be_capturing():
            return True
        _verdicts[key] = _passed_before(key) or _passes(key)
        if not _verdicts[key]:
            message = (
                f"a small product on the tensor cores of {device.identity} gave a wrong result with {parts[0]}, so "
                "tile kernels will use plain arithmetic there, which is slower; please report this"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _verdicts[key]


def _cache_key(key: tuple[object, ...]) -> str:
    from kernelmacro.loader import own_code
    from kernelmacro.toolchain import cache

    return cache.key(own_code(), repr(key))


def _passed_before(key: tuple[object, ...]) -> bool:
    from kernelmacro.toolchain import cache

    return bool(cache.load("checked", _cache_key(key)))


def _passes(key: tuple[str, str, str, bool]) -> bool:
    """Its edges are ragged, it goes round the pipeline's ring, and its sums are exact."""
    from kernelmacro.toolchain import cache

    _, operands, sums, is_wgmma = key
    rows = 128 if is_wgmma else 32
    a, b = (np.arange(m * n).reshape(m, n) ** 2 % 23 % 4 for m, n in ((rows - 8, 336), (336, 48)))
    found = np.zeros((len(a), b.shape[1]), SCALARS[sums].dtype)
    of = SCALARS[operands].dtype
    importlib.import_module(_KERNELS).product(a.astype(of), b.astype(of), found, rows)
    if is_right := bool((found == a @ b).all()):
        cache.store("checked", _cache_key(key), b"passed")
    return is_right
