"""Compiles CUDA text and launches it through the driver alone, on a GPU or on the stand-in."""

from contextlib import contextmanager
from ctypes import addressof, c_int, c_size_t, c_uint64, c_void_p, create_string_buffer
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import raw_cuda

from kernelmacro.compiler.emit.helpers import helpers_for
from kernelmacro.model.targets import CUDA
from kernelmacro.runtime.backends.cuda import libcuda, tensor_maps
from kernelmacro.toolchain import gpu

MOST_DYNAMIC_SHARED = 8  # the CUfunction_attribute
PADDING = 1008  # the most that `memory()` skips
_ALIGNED = """
__device__ inline char* memory() { return km::dynamic_shared() + km::shared_padding<1024>(); }
__device__ inline unsigned memory_address() { return km::shared_address(memory()); }
"""


class Boxes(NamedTuple):
    """As an argument, a tensor map of the array."""

    array: np.ndarray
    box: tuple
    span: int = 16


def with_helpers(kernels):
    """The whole text. The kernels may use `memory()`, which is aligned for any swizzle, and `memory_address()`."""
    return helpers_for(_ALIGNED + kernels, CUDA) + _ALIGNED + kernels


@cache
def cubin(text, arch):
    return gpu.compilers()[0].compile(text, arch, "cubin").image


@contextmanager
def context(arch):
    """A new context, since a crash spoils one. `sm_80` asks for any GPU of sm_80 to sm_89."""
    libcuda.initialise()
    wanted = gpu.arch_number(arch)
    suitable = [n for n in range(libcuda.device_count()) if 0 <= libcuda.describe(n).arch - wanted < 10 - wanted % 10]
    if not suitable:
        pytest.skip(f"needs a GPU that runs {arch}")
    made = raw_cuda.make("cuCtxCreate_v4", None, 0, suitable[0])
    try:
        yield
    finally:
        raw_cuda.call("cuCtxDestroy_v2", made)


def run(text, arch, name, grid, threads, shared, *arguments):
    """Arrays are contiguous, and are copied in and back out. A crash raises DriverError."""
    with context(arch):
        module = libcuda.get(c_void_p, "cuModuleLoadData", cubin(text, arch))
        function = libcuda.get(c_void_p, "cuModuleGetFunction", module, name.encode())
        libcuda.call("cuFuncSetAttribute", function, MOST_DYNAMIC_SHARED, shared)
        copies = {}
        cells = [_cell(argument, copies) for argument in arguments]
        table = (c_void_p * len(cells))(*map(addressof, cells))
        raw_cuda.call(
            "cuLaunchKernel", c_void_p(function), *(*grid, 1, 1)[:3], threads, 1, 1, shared, None, table, None
        )
        libcuda.call("cuCtxSynchronize")
        for array, address in copies.values():
            raw_cuda.call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes))


def _cell(argument, copies):
    if isinstance(argument, int):
        return c_int(argument)
    array = argument.array if isinstance(argument, Boxes) else argument
    if id(array) not in copies:
        assert array.flags.c_contiguous
        copies[id(array)] = array, (address := libcuda.get(c_uint64, "cuMemAlloc_v2", array.nbytes))
        raw_cuda.call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
    _, address = copies[id(array)]
    if array is argument:
        return c_uint64(address)
    encoded = tensor_maps.encode(address, array.itemsize, array.shape, array.strides, argument.box, argument.span)
    return create_string_buffer(encoded, len(encoded))
