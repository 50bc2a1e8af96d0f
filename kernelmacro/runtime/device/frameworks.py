"""The libraries that keep a current stream for each thread. kernelmacro never imports one before the program does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from sys import modules
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from kernelmacro.runtime.backends.cuda.device import CudaDevice

_Method = TypeVar("_Method", bound=Callable[..., Any])
StreamGetter = Callable[[int], int]  # from a GPU's number to a CUstream, which is 0 for the default stream


def _always_default(ordinal: int) -> int:
    return 0


def _of_torch(torch: Any) -> StreamGetter:
    if torch.version.cuda is None:
        return _always_default
    # The private function is many times quicker, and PyTorch's own generated code relies on it.
    return getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream
    )


def _of_cupy(cupy: Any) -> StreamGetter:
    current = cupy.cuda.get_current_stream
    return _always_default if cupy.cuda.runtime.is_hip else lambda ordinal: current(ordinal).ptr


_GETTERS = {"torch": _of_torch, "cupy": _of_cupy}
NAMES = tuple(_GETTERS)


@cache
def stream_getter(name: str) -> StreamGetter:
    """For a library that is in `sys.modules`. One that cannot use CUDA stays on the default stream."""
    try:
        getter = _GETTERS[name](import_module(name))  # which waits if another thread is still importing it
        getter(0)
    except (ImportError, AttributeError, RuntimeError):
        return _always_default
    return getter


def side_streams(gpu: CudaDevice) -> list[int]:
    """The streams, other than the default one, that this thread has made current in the libraries."""
    found = []
    for name in NAMES:
        if name in modules and (stream := stream_getter(name)(gpu.ordinal)) and gpu.owns_stream(stream):
            found.append(stream)
    return found


def is_capturing(gpu: CudaDevice) -> bool:
    """Whether a CUDA graph is known to be under capture. The context must be current."""
    return any(map(gpu.is_capturing, (0, *side_streams(gpu))))


def traced_by_dynamo(method: _Method, name: str = "") -> _Method:
    """Gives `torch.compile` another body to trace for a method of a kernel or a function. No other caller sees it."""
    method._torchdynamo_inline = _TRACED[name or method.__name__]  # type: ignore[attr-defined]
    return method


def _pending(target: Any) -> Any:
    from kernelmacro.integrations.pytorch.dynamo import Pending

    return Pending(target)


# These cannot be closures, whose cells Dynamo would look for in the real method.
_TRACED: dict[str, Any] = {
    "__call__": lambda target, /, *args, **kwargs: _pending(target)(*args, **kwargs),
    "__getitem__": lambda target, shape: _pending(target)[shape],
    "link": lambda target, /, **values: _pending(target).link(**values),
    "with_options": lambda target, /, **options: _pending(target).with_options(**options),
    "function": lambda target, /, *outputs, **options: _pending(target).function(*outputs, **options),
}
