"""Helpers for testing kernels."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernelmacro.model.types import scalar_type
from kernelmacro.runtime.arrays.creation import to_device
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.arrays.reading import describe
from kernelmacro.runtime.device.current import DESTINATION, backend, current_device
from kernelmacro.runtime.errors import BackendError, KernelFault
from kernelmacro.runtime.guards.scalars import type_of_number
from kernelmacro.runtime.memory import Borrowed, span
from kernelmacro.toolchain.errors import ToolchainError

__all__ = ["Comparison", "Mismatch", "check_gradients", "compare"]

_Array = np.ndarray[Any, Any]
_BACKENDS = ("python", "cpu", "sanitize", "cuda")
_DEFAULT_ULPS = 16
_ALIGNMENT = 64


class Mismatch(AssertionError):
    """The back ends disagree, or a gradient is wrong. The text says where."""


class Comparison(NamedTuple):
    """The back ends that ran and agreed, and why each other one could not run."""

    backends: tuple[str, ...]
    skipped: dict[str, str]

    def __str__(self) -> str:
        skipped = (f"{name} was skipped: {reason}" for name, reason in self.skipped.items())
        return "\n".join([f"{', '.join(self.backends)} agree", *skipped])


def check_gradients(f: Callable[..., Any], /, *args: Any, rtol: float | None = None, **constants: Any) -> None:
    """Compares both modes of a `kernel.function(...)` with central differences, for each float among `args` in turn.

    Raises `Mismatch`, naming the argument. The default `rtol` follows from the narrowest float, so `f64` shows most.
    """
    from kernelmacro.functions.checking import disagreement

    if problem := disagreement(f, args, constants, rtol):  # type: ignore[arg-type]
        raise Mismatch(problem)


def compare(
    kernel: Callable[..., object],
    /,
    *args: Any,
    backends: Iterable[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> Comparison:
    """Runs a kernel, or `kernel[grid, block]`, on copies of its arguments on every available back end.

    Raises `Mismatch`, an `AssertionError`, at the first element that differs, or if only some back ends fault. A fault
    that all of them raise on one line is raised as it is. The arguments themselves are never changed.

    Integers must be equal, and any NaN equals any other. Floats may differ by `atol + rtol * abs(first)`. Unless either
    is given, that is 16 units in the last place of the array's largest finite element, which allows for fused
    multiply-adds and for maths libraries. `rtol=0` asks for equality. Any that `backends` names must be able to run.
    """
    if getattr(kernel, "_place", DESTINATION.get) != DESTINATION.get:
        raise ValueError("a stream belongs to one back end, so compare kernel[grid, block] without it")
    if isinstance(backends, str):
        raise TypeError(f"`backends` takes a list of two or more names, not {backends!r}")
    arguments = dict(enumerate(args)) | kwargs
    labels, originals = [], []
    for label, argument in zip(_labels(kernel, args, kwargs), arguments.values(), strict=True):
        found: list[Any] = []
        _map_arrays(argument, found.append)
        labels += [label if len(found) == 1 else f"array {number} of {label}" for number in range(len(found))]
        originals += [_layout_and_values(array) for array in found]
    outcomes: dict[str, list[_Array] | KernelFault] = {}
    skipped = {}
    for name in _BACKENDS if backends is None else backends:
        try:
            with backend(name):
                outcomes[name] = _run(kernel, args, kwargs, _copies(originals))
        except (BackendError, ToolchainError) as error:
            if backends is not None:
                raise
            skipped[name] = str(error)
    if len(outcomes) < 2:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in skipped.items())
        raise BackendError(f"a comparison needs two back ends, but {len(outcomes)} ran{reasons}")
    results = _without_faults(outcomes)
    for number, label in enumerate(labels):
        for field, versions in _fields(label, {name: arrays[number] for name, arrays in results.items()}):
            _compare_elements(field, versions, rtol, atol)
    return Comparison(tuple(outcomes), skipped)


def _labels(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    parameters = inspect.signature(kernel).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    return [*(names[number] if number < len(names) else f"args[{number}]" for number in range(len(args))), *kwargs]


def _map_arrays(value: Any, function: Callable[[Any], Any]) -> Any:
    """An argument rebuilt with `function(array)` in place of each array, those inside structs and tuples too."""
    if type(value) in (tuple, list):
        return type(value)(_map_arrays(item, function) for item in value)
    if isinstance(value, type) or (type_of_number(value) is not None and not isinstance(value, np.ndarray)):
        return value
    if hasattr(value, "__km_type__"):
        rebuilt = object.__new__(type(value))
        for name, _ in value.__km_type__.fields:
            object.__setattr__(rebuilt, name, _map_arrays(getattr(value, name), function))
        return rebuilt
    is_array = any(hasattr(type(value), mark) for mark in ("__dlpack__", "__cuda_array_interface__"))
    return function(value) if is_array else value


def _layout_and_values(array: Any) -> tuple[Borrowed, _Array]:
    layout = describe(array, array._device if isinstance(array, DeviceArray) else current_device())
    return layout, to_device(array).numpy() if layout.host is None else layout.host


def _copies(originals: list[tuple[Borrowed, _Array]]) -> list[_Array]:
    """Copies with the same strides, alignment and writability, which overlap as the originals do."""
    groups: list[tuple[int, int, list[int]]] = []
    for (start, end), number in sorted((span(each), n) for n, (each, values) in enumerate(originals) if values.size):
        if groups and start < groups[-1][1]:
            groups[-1] = (groups[-1][0], max(end, groups[-1][1]), [*groups[-1][2], number])
        else:
            groups.append((start, end, [number]))
    copies = [values for _, values in originals]
    for start, end, numbers in groups:
        memory = np.zeros(end - start + _ALIGNMENT, np.uint8)
        shift = (start - memory.ctypes.data) % _ALIGNMENT - start
        for number in numbers:
            layout, values = originals[number]
            copy = np.ndarray(layout.shape, layout.dtype, memory, layout.address + shift, layout.strides)
            copy[...] = values
            copy.flags.writeable = layout.writable
            copies[number] = copy
    return copies


def _run(
    kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], copies: list[_Array]
) -> list[_Array] | KernelFault:
    unused = iter(copies)

    def copied(argument: Any) -> Any:
        return _map_arrays(argument, lambda _: next(unused))

    positional = [copied(argument) for argument in args]
    named = {name: copied(argument) for name, argument in kwargs.items()}
    try:
        kernel(*positional, **named)
    except KernelFault as fault:
        return fault
    return copies


def _without_faults(outcomes: dict[str, list[_Array] | KernelFault]) -> dict[str, list[_Array]]:
    faults = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, KernelFault)}
    if not faults:
        return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, list)}
    first = faults.get("cpu") or next(iter(faults.values()))  # the compiled back ends name the array
    if len(faults) == len(outcomes) and len({(type(f), f.filename, f.lineno) for f in faults.values()}) == 1:
        raise first
    endings = {name: f"{type(faults[name]).__name__}: {faults[name]}" if name in faults else "ran" for name in outcomes}
    raise Mismatch("the back ends do not end alike" + _table(endings)) from first


def _fields(label: str, versions: dict[str, _Array]) -> Iterator[tuple[str, dict[str, _Array]]]:
    """An array of numbers as it is, and an array of structs field by field."""
    fields = next(iter(versions.values())).dtype.names
    if fields is None:
        yield label, versions
    for field in fields or ():
        yield from _fields(f"{label}[{field!r}]", {name: array[field] for name, array in versions.items()})


def _compare_elements(label: str, versions: dict[str, _Array], rtol: float | None, atol: float | None) -> None:
    (first, expected), *others = versions.items()
    differing = {name: _differs(expected, array, rtol, atol) for name, array in others}
    anywhere = np.logical_or.reduce(list(differing.values()))
    if not anywhere.any():
        return
    index = np.unravel_index(anywhere.argmax(), anywhere.shape)
    values = {name: str(array[index]) for name, array in versions.items()}
    values |= {name: f"{values[name]}  (differs from {first})" for name, marks in differing.items() if marks[index]}
    element = f"{label}[{', '.join(map(str, index))}]"
    raise Mismatch(
        f"{element} is the first of {anywhere.sum()} elements that differ, among {expected.size}{_table(values)}"
    )


def _differs(expected: _Array, got: _Array, rtol: float | None, atol: float | None) -> _Array:
    number = scalar_type(expected.dtype)
    if number is None or number.kind not in "fc":
        return np.asarray(expected != got)
    epsilon = float(np.spacing(np.ones((), expected.dtype).real))
    expected, got = (array.astype(complex if number.kind == "c" else float) for array in (expected, got))
    with np.errstate(all="ignore"):
        if rtol is None and atol is None:
            atol = _DEFAULT_ULPS * epsilon * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.asarray(~np.isclose(got, expected, rtol or 0, atol or 0, equal_nan=True))


def _table(rows: dict[str, str]) -> str:
    return "".join(f"\n  {name:9} " + text.replace("\n", "\n" + " " * 12) for name, text in rows.items())
