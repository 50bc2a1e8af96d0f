"""DLPack, in both directions."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from kernelmacro.model.types import ML_TYPES
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.loans import LEGACY_STREAM, Loan, ml_dtype, reach
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import Borrowed, contiguous_strides, describe_host, numpy_view, steps

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_ML_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_READ_ONLY, _COPIED = 1, 2
_NO_ORDERING = -1


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", c_void_p)),
        *(("flags", c_uint64), ("tensor", _Tensor)),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class CapsuleLoan(Loan):
    """The capsule stays unconsumed, so its own destructor gives the memory back."""

    __slots__ = ()

    def stream(self) -> None:
        return None


class _UnversionedLoan(CapsuleLoan):
    __slots__ = ()
    why_read_only = (
        "its library speaks a DLPack older than 1.0, which cannot say that memory may be written; "
        "upgrade that library, or write to a copy from km.to_device"
    )


class _CopyLoan(CapsuleLoan):
    __slots__ = ()
    is_immutable = True  # nobody else has it
    why_read_only = "its library lends only a copy, in which the writes would be lost; write to km.to_device(a)"


def _open(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), None
    versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"it uses DLPack {versioned.major}, but kernelmacro knows only version 1")
    return versioned.tensor, versioned


def read(value: Any, device: Device, loan_class: type[CapsuleLoan] | None = None) -> Borrowed:
    """Borrows an array. Its library puts the default stream, which ours all follow, after its own work."""
    try:
        kind, _ = value.__dlpack_device__()
        if kind not in (_CPU, _CUDA_HOST, _CUDA, _CUDA_MANAGED):
            raise BufferError(f"it is on a device of DLPack's type {int(kind)}; copy it to the host or a CUDA GPU")
        on_host = kind in (_CPU, _CUDA_HOST)
        ordering = {} if on_host else {"stream": LEGACY_STREAM}
        try:
            capsule = value.__dlpack__(**ordering, max_version=(1, 0), copy=False)
        except TypeError:  # older than DLPack 1.0
            capsule = value.__dlpack__(**ordering)
        tensor, versioned = _open(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"expected an array that can be shared, but this {type(value).__name__} cannot: {error}"
        ) from None
    dtype, shape = _dtype_of(tensor), tuple(tensor.shape[: tensor.ndim])
    strides = contiguous_strides(shape, dtype.itemsize)
    if tensor.strides:
        strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
    address = (tensor.data or 0) + tensor.byte_offset
    if loan_class is None:
        loan_class = _UnversionedLoan if versioned is None else _CopyLoan if versioned.flags & _COPIED else CapsuleLoan
    loan = loan_class(capsule)
    writable = versioned is not None and not versioned.flags & _READ_ONLY and not loan.is_immutable
    if on_host:
        host = numpy_view(address, shape, strides, dtype, writable, capsule)
        return Borrowed(address, shape, strides, dtype, writable, loan, host)
    return Borrowed(reach(address, shape, device), shape, strides, dtype, writable, loan)


def _dtype_of(tensor: _Tensor) -> np.dtype[Any]:
    for added, code in _ML_CODES.items():
        if (tensor.code, tensor.bits, tensor.lanes) == (code, ML_TYPES[added].bits, 1):
            return ml_dtype(added)
    name = f"{_KINDS.get(tensor.code)}{tensor.bits // 8}"
    if tensor.lanes != 1 or name not in {np.dtype(code).str[1:] for code in "?bhiqBHIQefdFD"}:
        raise ArgumentError(
            f"expected an element type that kernels have, but got DLPack's type {tensor.code} "
            f"with {tensor.bits} bits and {tensor.lanes} lane(s); convert the array"
        )
    return np.dtype(name)


def device_of(array: Any) -> tuple[int, int]:
    """For a `DeviceArray`. A consumer asks this first, so a refusal comes before it has started to use the device."""
    _refuse_if_reversed(array._memory)
    return _home(array._device)


def _home(device: Device) -> tuple[int, int]:
    return _CPU if device.on_host else _CUDA, device.ordinal


def _refuse_if_reversed(array: Borrowed) -> None:
    """The consumer is not known, and PyTorch aborts the process on a negative stride."""
    if min(steps(array), default=0) < 0:
        raise BufferError("a reversed view cannot be shared through DLPack; lend its .copy()")


def export(
    array: Any,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """The capsule for a `DeviceArray`. The consumer's `stream` is put after the work that is queued on the array."""
    home = _home(array._device)
    if dl_device is not None and tuple(dl_device) != home:
        if tuple(dl_device) != (_CPU, 0) or copy is False:
            raise BufferError(f"the array is on DLPack's device {home}, and can leave it only by a copy to the host")
        return _capsule(describe_host(array.numpy()), (_CPU, 0), max_version, copied=True)
    if stream is not None and (not isinstance(stream, int) or stream < _NO_ORDERING):
        raise TypeError(f"stream must be a CUstream as an int, 1, 2, -1 or None, not {stream!r}")
    array = array.copy() if copy else array
    capsule = _capsule(array._memory, home, max_version, copied=bool(copy))
    array._lend(0 if stream in (None, LEGACY_STREAM, _NO_ORDERING) else stream)
    return capsule


def _capsule(array: Borrowed, home: tuple[int, int], max_version: tuple[int, int] | None, *, copied: bool) -> Any:
    """NumPy makes the capsule and its destructors, without reading the array. We then set the device and dtype."""
    _refuse_if_reversed(array)
    code = _ML_CODES.get(array.dtype.name)  # NumPy refuses these types
    dtype = np.dtype(f"u{array.dtype.itemsize}") if code else array.dtype
    view: Any = numpy_view(array.address, array.shape, tuple(map(abs, array.strides)), dtype, True, array.owner)
    versions_known = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    capsule = view.__dlpack__(max_version=max_version) if versions_known else view.__dlpack__()
    tensor, versioned = _open(capsule)
    tensor.device_type, tensor.device_id = home
    tensor.code = code or tensor.code
    if versioned and copied:
        versioned.flags |= _COPIED
    return capsule
