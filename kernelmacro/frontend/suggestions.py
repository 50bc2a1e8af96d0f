"""What to tell someone who has written a name that is not defined."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from kernelmacro import language
from kernelmacro.model.diagnostics import did_you_mean
from kernelmacro.model.types import ML_TYPES, scalar_type

_IMPORTS = {"km": "kernelmacro as km", "np": "numpy as np"}
_IMPORTS |= {name: name for name in ("math", "cmath", "copy", "dataclasses", "enum", "numpy", "kernelmacro")}
_FROM_CUDA = {
    "threadIdx": "thread_idx",
    "blockIdx": "block_idx",
    "blockDim": "block_dim",
    "gridDim": "grid_dim",
    "warpSize": "WARP_SIZE",
    "__syncthreads": "sync_threads",
    "__syncwarp": "sync_warp",
    "__threadfence": "thread_fence",
    "atomicAdd": "atomic_add",
    "atomicCAS": "atomic_cas",
    "double": "f64",
    **{name: scalar.name for name, scalar in ML_TYPES.items()},
}
FROM_NUMBA = {
    "grid": "km.global_id.x",
    "gridsize": "km.global_size.x",
    "laneid": "km.lane_id()",
    "atomic": "km.atomic_add(a, index, v)",
    "atomic_inc": "km.atomic_add(a, index, 1)",
}
_SPELLED_OUT = {
    **{"sigmoid": "1 / (1 + math.exp(-x))", "relu": "max(x, 0)", "clamp": "np.clip(x, a, b)"},
    **{"silu": "x / (1 + math.exp(-x))", "rsqrt": "km.rsqrt(x)"},
}


def for_library_member(written: str, is_value: bool) -> str:
    """What to write in place of a host library's `module.name`."""
    name = written.rpartition(".")[2]
    if is_value:
        return f"return `{written}` from a `#[comptime]` function, or pass it to the kernel as a parameter"
    if name in _SPELLED_OUT:
        return f"write `{_SPELLED_OUT[name]}`"
    if callable(getattr(math, name, None)):
        return f"write `math.{name}`"
    if isinstance(vars(np).get(name), np.ufunc):
        return f"write `np.{name}`"
    return "write it as a `#[device]` function; on constants, a `#[comptime]` function can call it"


def for_undefined(name: str, known: Iterable[str]) -> str:
    """A missing import, our spelling of CUDA's or NumPy's name, or a near one of `known`. Empty if none fits."""
    if name in _IMPORTS:
        return f"add `import {_IMPORTS[name]}`"
    if name in _FROM_CUDA:
        return f"write `km.{_FROM_CUDA[name]}`"
    if name[-1:].isdigit() and (scalar := scalar_type(vars(np).get(name))):
        return f"write `km.{scalar}`"
    if name in (*language.__all__, *language.OPTIONAL_TYPES):
        return f"add `from kernelmacro import {name}`, or write `km.{name}`"
    if len(name) > 1 and not name.startswith("_") and hasattr(math, name):
        return f"write `math.{name}`"
    return did_you_mean(name, known)
