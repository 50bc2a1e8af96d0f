"""What the runtime must know of another library's array in order to work on it, and helpers for reading one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from kernelmacro.model.records import NamedTuple
from kernelmacro.model.types import ML_TYPES
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.errors import ArgumentError

if TYPE_CHECKING:
    from kernelmacro.runtime.backends.cuda.device import CudaDevice

LEGACY_STREAM = 1  # the name of CUDA's default stream in both exchange protocols; the driver also takes 0

Owner: TypeAlias = tuple[object, int]  # an object that keeps GPU memory alive, and how many bytes


class Library(NamedTuple):
    """What the short path must do for a library's arrays, beyond viewing them."""

    name: str  # one of `frameworks.NAMES`
    # Called before a launch on a GPU with all the arrays, the positions of the library's own, and the library's stream.
    # It asks the library to free those only after the launch, or else gives the owners that the runtime has to hold.
    protect: Callable[[Sequence[Any], Sequence[int], int], list[Owner]]
    needs_guards: Callable[[], bool] | None = None  # true while only the full guards can decide
    note_writes: Callable[[tuple[Any, ...]], object] | None = None


class Loan:
    """The `owner` of a foreign array. This one is for memory whose library works on the default stream."""

    __slots__ = ("lender",)
    library: Library | None = None  # None keeps the array off the short path
    needs_holding = True  # false if memory is freed in the default stream's order; a `library` decides for itself
    is_immutable = False
    how_to_convert = "convert it with its own library"
    why_read_only = "pass a writable copy"

    def __init__(self, lender: Any) -> None:
        self.lender = lender

    def stream(self) -> int | None:
        """The `CUstream` that the library now works on, with 0 for the default one, or None if it does not say."""
        return 0

    def protect(self, size: int) -> list[Owner]:
        """As `Library.protect`, for an array that spans `size` bytes."""
        if self.library:
            return self.library.protect([self.lender], [0], self.stream() or 0)
        return [(self.lender, size)] if self.needs_holding else []

    def note_use(self, written: bool) -> None:
        """Tells the library that work on the array has been queued."""


def _as_cuda(device: Device) -> CudaDevice:
    """The device, if it can take GPU memory at all."""
    if device.on_host:
        raise ArgumentError(
            "expected an array in host memory, as the back end runs on the host, but got one in GPU memory; "
            "copy it to the host, or use the `cuda` back end"
        )
    return cast("CudaDevice", device)


def reach(address: int, shape: tuple[int, ...], device: Device) -> int:
    """The address by which the device's kernels reach GPU memory."""
    gpu = _as_cuda(device)
    if 0 in shape:
        return 0
    reached = gpu.reach(address)
    if reached is None:
        raise ArgumentError(
            f"expected memory that the current context, on GPU {device.ordinal}, can reach, but got an array at "
            f"{address:#x} that is freed or belongs to another GPU or context; launch inside `with km.use_device(n):` "
            "for the array's GPU, and with PyCUDA import pycuda.autoprimaryctx, not pycuda.autoinit, to share a context"
        )
    return reached


def ml_dtype(name: str) -> np.dtype[Any]:
    """An element type that NumPy itself lacks."""
    try:
        return ML_TYPES[name].dtype
    except ImportError:
        raise ArgumentError(f"a {name} array needs the package ml_dtypes; run `pip install ml_dtypes`") from None
