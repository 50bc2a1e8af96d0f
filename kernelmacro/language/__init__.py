"""The names that kernels use. `kernelmacro` exports each of them, and the compiler knows them by identity."""

# `__all__` is the one list of exported names, so the imports need not repeat them.
# ruff: noqa: F403, F405

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelmacro.language.types import *

# Host code seldom needs more than the types, so the other names are loaded on first use.
_HOMES = ("position", "vector", "decorators", "memory", "collectives", "arithmetic", "tiling")
if TYPE_CHECKING:
    from kernelmacro.language.arithmetic import *
    from kernelmacro.language.collectives import *
    from kernelmacro.language.decorators import *
    from kernelmacro.language.memory import *
    from kernelmacro.language.position import *
    from kernelmacro.language.tiling import *
    from kernelmacro.language.vector import *

# These are left out of `__all__`, so that a star import does not need ml_dtypes.
OPTIONAL_TYPES = ("bf16", "f8e4m3", "f8e5m2")

__all__ = [
    "WARP_SIZE",
    "Array",
    "Complex",
    "Comptime",
    "Float",
    "Int",
    "MutArray",
    "Numeric",
    "Real",
    "Tensor",
    "Vector",
    "allow",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exch",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_sub",
    "atomic_xor",
    "autotune",
    "ballot",
    "bitcast",
    "block_dim",
    "block_idx",
    "block_max",
    "block_min",
    "block_reduce",
    "block_scan",
    "block_sum",
    "brev",
    "c64",
    "c128",
    "ceil_div",
    "cluster_idx",
    "clz",
    "comptime",
    "deny",
    "derivative",
    "device",
    "extern",
    "f16",
    "f32",
    "f64",
    "ffs",
    "fma",
    "forbid",
    "global_id",
    "global_size",
    "grid_dim",
    "i8",
    "i16",
    "i32",
    "i64",
    "index",
    "kernel",
    "lane_id",
    "link",
    "load_vector",
    "local",
    "match_any",
    "mul_hi",
    "popc",
    "rsqrt",
    "shared",
    "shfl",
    "shfl_down",
    "shfl_up",
    "shfl_xor",
    "static_assert",
    "stop_gradient",
    "store_vector",
    "struct",
    "sync_grid",
    "sync_threads",
    "sync_warp",
    "thread_fence",
    "thread_idx",
    "tiles",
    "u8",
    "u16",
    "u32",
    "u64",
    "warn",
    "warp_all",
    "warp_any",
    "warp_max",
    "warp_min",
    "warp_prod",
    "warp_reduce",
    "warp_scan",
    "warp_sum",
]

if TYPE_CHECKING:
    bf16: type[Any]
    f8e4m3: type[Any]
    f8e5m2: type[Any]
else:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            homes = (import_module(f"{__name__}.{home}") for home in _HOMES)
            globals()[name] = value = next(vars(home)[name] for home in homes if name in vars(home))
            return value
        if name not in OPTIONAL_TYPES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return import_module("kernelmacro.model.types").SCALARS[name].python_type
        except ImportError as error:
            raise ImportError(f"{name} needs the ml_dtypes package: pip install ml_dtypes") from error
