"""Loads and calls the library of worker threads, whose source is in native/workers."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import partial
from math import prod

from kernelmacro.model.instance import Instance
from kernelmacro.runtime.backends.protocol import Dim3, Launch
from kernelmacro.runtime.errors import BackendError
from kernelmacro.runtime.locks import Lock
from kernelmacro.toolchain import host

_Bind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
_MAX_THREADS = 4096
_WORTH_A_WORKER = 256  # of a kernel's threads, between two barriers of the whole grid

_pool: ctypes.CDLL | None = None
_loading_pool = Lock()


def thread_count() -> int:
    """KERNELMACRO_CPU_THREADS, else the number of cores that this process may use."""
    chosen = os.environ.get("KERNELMACRO_CPU_THREADS")
    if not chosen:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not chosen.isdecimal() or not 1 <= int(chosen) <= _MAX_THREADS:
        raise BackendError(f"KERNELMACRO_CPU_THREADS must be a whole number from 1 to {_MAX_THREADS}, not {chosen!r}")
    return int(chosen)


def load_entry(instance: Instance) -> int:
    """The address of the instance's `Entry`. Libraries stay loaded for the life of the process."""
    return ctypes.addressof(ctypes.c_char.in_dll(host.load_kernel(instance), instance.entry_point))


def bind(instance: Instance, threads: int, entry: int = 0) -> Launch:
    """The built-in function that launches the instance."""
    global _pool
    entry = entry or load_entry(instance)
    with _loading_pool:
        _pool = _pool or host.load_pool()
    launch: Launch = _Bind(("km_bind_v1", _pool))(entry, threads)
    return partial(_launch_resident, launch, threads) if instance.cooperative else launch


def _launch_resident(
    launch: Callable[..., object],
    threads: int,
    grid: tuple[int, ...],
    block: Dim3,
    packed: bytes,
    shared_bytes: int,
    stream: None,
    observer: int = 0,
) -> object:
    """Adds what `Resident` in native/cpu/grid.h needs: the number of workers, and a word for their barrier."""
    workers, word = min(threads, prod(grid), prod(grid + block) // _WORTH_A_WORKER or 1), ctypes.c_uint()
    return launch((*grid, workers), block, packed, shared_bytes, stream, observer or ctypes.addressof(word))
