"""PyTorch's tensors, read through their own attributes: its exchange protocols cost ten times as much."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from kernelmacro.model.types import ML_TYPES
from kernelmacro.runtime import memory
from kernelmacro.runtime.backends.protocol import Device
from kernelmacro.runtime.device.frameworks import stream_getter
from kernelmacro.runtime.device.loans import Library, Loan, Owner, ml_dtype, reach
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.memory import Borrowed, numpy_view

_NUMPY_NAMES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefdFD")
_PAST_ANY_OFFSET = 1 << 44
_AS_A_FUNCTION = "call kernel.function(...), which is an operator"
# PyTorch's other allocators refuse `record_stream`, or warn of it.
_RECORDS_STREAMS = torch.version.cuda is None or torch.cuda.get_allocator_backend() == "native"
_dispatch_modes = torch._C._len_torch_dispatch_stack
_pre_dispatch_modes: Callable[[], int] = torch._ops._len_torch_dispatch_stack_pre_dispatch
_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual
_is_grad_enabled = torch.is_grad_enabled
_increment_versions = torch._C._increment_version  # its public wrapper takes several times as long
_is_jit_tracing = torch._C._is_tracing
_has_function_mode = torch._C._is_torch_function_mode_enabled


def watcher() -> str | None:
    """What is recording or replacing PyTorch's operations in this thread, and so would miss a launch."""
    if _is_jit_tracing():
        return "torch.jit.trace"
    if _dispatch_modes() or (_has_function_mode() and _pre_dispatch_modes()):
        return "make_fx, torch.export or another dispatch mode"
    return None


def may_be_watched() -> bool:
    """A quicker test, which is also true wherever a tensor may have a tangent."""
    return _dispatch_modes() > 0 or _is_jit_tracing() or _has_function_mode() or forward_ad._current_level >= 0


def _refuse_if_unseen(tensor: torch.Tensor) -> None:
    """PyTorch does not see what a kernel does, so nothing of PyTorch's may be relying on seeing it."""
    if name := watcher():
        raise ArgumentError(
            f"expected a tensor that nothing is tracing, but {name} is active, and would miss the launch; "
            f"{_AS_A_FUNCTION}"
        )
    kind: Any = type(tensor)
    if _overrides(kind, "__torch_dispatch__") or _overrides(kind, "__torch_function__"):
        raise ArgumentError(
            f"expected a plain tensor, but got a {kind.__name__}, which gives PyTorch's operations a meaning of its "
            f"own; {_AS_A_FUNCTION}, or pass the plain tensor that holds its values"
        )
    refuse_if_recorded(tensor)


def refuse_if_recorded(tensor: torch.Tensor) -> None:
    """A plain launch has no derivative, and no rule for `torch.func`."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or (
        torch._is_functional_tensor(tensor) and not watcher()
    ):
        raise ArgumentError(
            f"expected a plain tensor, but got one that vmap, grad, jvp or functionalize has wrapped; {_AS_A_FUNCTION}"
        )
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            "expected a tensor that autograd is not recording, but got one that requires a gradient, which the kernel "
            f"would lose; {_AS_A_FUNCTION}, or pass tensor.detach()"
        )
    if torch._C._is_fwd_grad_enabled() and _unpack_dual(tensor).tangent is not None:
        raise ArgumentError(
            "expected a tensor with no tangent, but got a dual one, whose tangent the kernel would lose; "
            f"{_AS_A_FUNCTION}, or pass tensor.detach()"
        )


def _overrides(kind: type, hook: str) -> bool:
    definer = next(base for base in kind.__mro__ if hook in vars(base))
    return definer not in torch.nn.Parameter.__mro__


def _protect(arrays: Sequence[Any], positions: Sequence[int], stream: int) -> list[Owner]:
    """PyTorch reuses its own memory in the order of the stream that allocated it, and of those that it is told of.

    It is told at every launch, as resizing a storage gives it a new block, often at the same address. It ignores what
    it is told of memory that it has only borrowed, whose storages cannot be resized.
    """
    owners: list[Owner] = []
    current = _current_stream(arrays[positions[0]].get_device(), stream)
    for at in positions:
        tensor = arrays[at]
        storage = tensor.untyped_storage()
        if _RECORDS_STREAMS and storage.resizable():
            tensor.record_stream(current)
        else:
            owners.append((storage, storage.nbytes()))
    return owners


@lru_cache(maxsize=256)
def _current_stream(ordinal: int, handle: int) -> torch.cuda.Stream:
    """PyTorch's object for the current stream, which has that handle. Making one takes longer than a launch."""
    return torch.cuda.current_stream(ordinal)


class TensorLoan(Loan):
    __slots__ = ()
    library = Library("torch", _protect, may_be_watched, _increment_versions)
    how_to_convert = "use .to(dtype)"

    def stream(self) -> int:
        return stream_getter("torch")(self.lender.get_device())

    def note_use(self, written: bool) -> None:
        if written:
            _increment_versions((self.lender,))


def viewer(cls: type) -> Callable[[Any], Any] | None:
    """Other subclasses get none, as they may redefine any attribute."""
    return _view if cls in (torch.Tensor, torch.nn.Parameter) else None


def _view(tensor: torch.Tensor) -> Any:
    if (tensor.requires_grad and _is_grad_enabled()) or tensor.is_neg():
        return None
    start, size, dtype = tensor.data_ptr(), tensor.nbytes, tensor.dtype  # an error here leads to the full guards
    # A view of a tensor with no memory gives its offset as its address.
    if not size or (start < _PAST_ANY_OFFSET and not tensor.untyped_storage().data_ptr()):
        return None
    if dtype.is_complex and tensor.is_conj():
        return None
    if tensor.is_contiguous():
        return (dtype, tensor.get_device(), start & 15), start, start + size, tensor.shape
    shape, steps = tensor.shape, tensor.stride()  # a tensor's steps are never negative
    end = start + memory.reach(shape, steps, 1)[1] * dtype.itemsize
    return (dtype, tensor.get_device(), start & 15, shape, steps), start, end, shape


def read(tensor: torch.Tensor, device: Device) -> Borrowed:
    """Raises ArgumentError for a tensor whose memory does not hold its values, or whose gradient would be lost."""
    _refuse_if_unseen(tensor)
    dtype = numpy_dtype(tensor.dtype)
    if tensor.is_neg() or (dtype.kind == "c" and tensor.is_conj()):
        raise ArgumentError(
            "expected a tensor whose memory holds its values, but got a lazily conjugated or negated one; "
            "pass tensor.resolve_conj().resolve_neg()"
        )
    try:
        # A view of a tensor with no memory gives its offset as its address, so the storage is asked too.
        address = tensor.untyped_storage().data_ptr() and tensor.data_ptr()
        shape, steps = tuple(tensor.shape), tensor.stride()
    except RuntimeError:
        address, shape, steps = 0, (), ()
    if not address and 0 not in shape:
        raise ArgumentError(
            f"expected a dense tensor with memory of its own, but got a {type(tensor).__name__} on {tensor.device} "
            f"with layout {tensor.layout} that has none; use .to_dense() for a sparse one"
        )
    itemsize = dtype.itemsize
    strides = tuple([step * itemsize for step in steps])
    if tensor.is_cuda:
        return Borrowed(reach(address, shape, device), shape, strides, dtype, True, TensorLoan(tensor))
    if not tensor.is_cpu:
        raise ArgumentError(f"expected a tensor on the CPU or a CUDA GPU, but got one on {tensor.device}; use .cpu()")
    host = numpy_view(address, shape, strides, dtype, True, tensor)
    return Borrowed(address, shape, strides, dtype, True, TensorLoan(tensor), host)


@cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name in ML_TYPES:
        return ml_dtype(name)
    if name not in _NUMPY_NAMES:
        raise ArgumentError(f"expected an element type that kernels have, but got {dtype}; convert it with .to()")
    return np.dtype(name)
