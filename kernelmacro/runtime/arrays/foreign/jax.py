"""JAX's arrays, read through DLPack."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from kernelmacro.runtime.arrays.foreign import dlpack
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import Borrowed


class _JaxLoan(dlpack.CapsuleLoan):
    __slots__ = ()
    is_immutable = True
    how_to_convert = "use .astype"
    why_read_only = "JAX arrays are immutable, so write to km.empty_like(a), and take that with jax.numpy.from_dlpack"


def read(value: Any, device: Device) -> Borrowed | None:
    """Only DLPack waits for the computation that makes a JAX array, and it does not say that the array is immutable."""
    jax = sys.modules["jax"]
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError(
            "expected an array, but got a JAX tracer; call kernel.function(...), or launch outside jax.jit"
        )
    is_numeric = isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype)  # unlike an array of random keys
    return dlpack.read(value, device, _JaxLoan) if is_numeric else None
