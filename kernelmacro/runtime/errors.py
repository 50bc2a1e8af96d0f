"""The errors of a launch."""

from __future__ import annotations

import builtins
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

Position = tuple[int, int, int]
Named = TypeVar("Named")

FORK_REMEDY = (
    "CUDA cannot be used in a process that was forked after CUDA started; start processes with "
    "multiprocessing.get_context('spawn'), or use the `cpu` back end in them"
)


def named_in_pickles(function: Named) -> Named:
    """Makes pickles name the function by its stable path. `abi/v1.py` must offer it."""
    function.__module__ = "kernelmacro.abi.v1"
    return function


class _Error(Exception):
    def __reduce__(self) -> str | tuple[Any, ...]:
        if type(self).__module__ != __name__:
            return super().__reduce__()
        return restore_error, (type(self).__name__, *self.args), vars(self)


class ArgumentError(_Error, TypeError, ValueError):
    """A guard refused an argument. Nothing was copied or launched."""


class UnboundError(ArgumentError, AttributeError):
    """A generic kernel lacks a binding. As an AttributeError, it lets `hasattr` and debuggers skip such properties."""


class LaunchError(_Error, RuntimeError):
    """A launch shape or a shared size is past the device's limit, or the driver refused the launch."""


class ShapeError(LaunchError, ArgumentError):
    """A launch shape is missing or malformed, or is not the one that the kernel declares."""


class BackendError(_Error, RuntimeError):
    """A back end cannot start, or its driver or compiler failed. The message says what to do."""


class NoGpuError(BackendError):
    """There is no GPU at all, so `auto` falls back without a warning."""


class KernelFault(Exception):
    """A device-side check failed. The error is also of the built-in class that Python would have raised."""

    def __init__(self, text: str, filename: str, lineno: int, thread: Position, block: Position) -> None:
        super().__init__(text)
        self.filename = filename
        self.lineno = lineno
        self.thread = thread
        self.block = block

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.args[0], self.filename, self.lineno, self.thread, self.block)
        return restore_error, (type(self).__name__, *arguments), vars(self)


class RaceError(KernelFault):
    """The `sanitize` back end found a data race, a read of uninitialised memory or a divergent barrier."""


@cache
def _error_class(name: str) -> Any:
    """One of this module's classes, or the fault that is also Python's or NumPy's error of that name."""
    home = import_module("numpy.linalg") if name == "LinAlgError" else builtins
    return globals().get(name) or type(name, (KernelFault, getattr(home, name)), {"__module__": "kernelmacro"})


@named_in_pickles
def restore_error(name: str, *arguments: Any) -> Any:
    return _error_class(name)(*arguments)


def kernel_fault(
    error: str, message: str, path: str, line: int, text: str, thread: Position, block: Position
) -> KernelFault:
    """The fault of the built-in class named `error`, raised on the source line `text`."""
    shown = f'{message}\n  File "{path}", line {line}, in thread {thread} of block {block}\n    {text.strip()}'
    fault: KernelFault = _error_class(error)(shown, path, line, thread, block)
    return fault
