"""The array libraries whose arrays a function takes and returns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from kernelmacro.functions import held_numbers
from kernelmacro.functions.forms import Form, Spec, Step
from kernelmacro.runtime.arrays import creation
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.arrays.reading import describe
from kernelmacro.runtime.device.current import current_device, current_queue
from kernelmacro.runtime.guards.description import Description, Path
from kernelmacro.runtime.memory import Shape, is_dense

DType = np.dtype[Any]

_PLAIN_NUMBERS = frozenset([bool, int, float, complex, np.float32, np.float64])


class Library:
    """NumPy's arrays. Each other library overrides what differs."""

    conjugates = False  # whether its complex cotangents are the conjugates of PyTorch's, which derived kernels take

    def maker(self, shape: Shape, dtype: DType, zeroed: bool) -> Callable[[], Any]:
        return partial(np.zeros if zeroed else np.empty, shape, dtype)

    def zeros(self, shape: Shape, dtype: DType) -> Any:
        return self.maker(shape, dtype, True)()

    def copy(self, array: Any) -> Any:
        """A contiguous copy, in this library, of any array."""
        return np.array(array, order="C")

    def converted(self, value: Any, dtype: DType) -> Any:
        """An array or a number as a contiguous array of this library's, which may be the value itself."""
        return np.asarray(value, dtype, order="C")

    def number(self, array: Any) -> Any:
        """The gradient of a number, from an array with no axes."""
        return array[()]

    def spec(self, value: Any) -> Spec:
        """Raises ArgumentError if the value is no array."""
        if not isinstance(getattr(value, "dtype", None), np.dtype):
            value = describe(value, current_device())
        return Spec(tuple(value.shape), value.dtype)

    def stand_in(self, number: Any) -> Any:
        """What the guards are shown of a number that may be held in an array: a value of its type."""
        is_held = hasattr(number, "shape") and not isinstance(number, np.generic | np.ndarray) and not number.shape
        return self.spec(number).dtype.type(0) if is_held else number

    def host_value(self, number: Any) -> Any:
        """The number itself, even if an array holds it."""
        if not hasattr(number, "shape") or isinstance(number, np.generic) or number.shape:
            return number
        return self.spec(number).dtype.type(number.item())

    def adjusted(self, leaves: dict[Path, Any], description: Description) -> dict[Path, Any] | None:
        """The leaves that a call is to use in place of those it was given, if any."""
        return None

    def is_plain(self, leaves: Sequence[Any]) -> Callable[[], bool] | None:
        """None if these operands always need `apply`. Else a test that is true while a direct launch will do."""
        return _always

    def apply(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        """The results of the step. A framework records it as one of its own operators."""
        return self.run(step, operands)

    def run(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        """Launches now, on arrays that have memory."""
        form = step.form
        if (makers := step.memo.get(self)) is None:
            made = zip(step.shapes, form.made.values(), form.zeroed(current_device().target), strict=True)
            makers = step.memo[self] = [self.maker(*each) for each in made]
        pool = [*operands, *[make() for make in makers]]
        for at in form.copied:
            pool[at] = self.copy(pool[at])
        if form.flat_launch is None or not _PLAIN_NUMBERS.issuperset([pool[at].__class__ for at in form.numbers]):
            self.launch(form, dict(zip(form.places, pool, strict=True)))
        else:
            form.flat_launch(pool)
        return [pool[at] for at in form.result_places]

    def launch(self, form: Form, values: dict[Path, Any]) -> None:
        """A number that lies on a GPU stays there, unless a guard has to read it."""
        numbers, held = [operand for operand in form.operands if not operand.is_array], dict[Path, Any]()
        for operand in (operand for operand in numbers if self.is_on_gpu(values[operand.path])):
            for dtype in held_numbers.stored_types(form, operand, self.spec(values[operand.path]).dtype):
                held[operand.path] = self.converted(held.get(operand.path, values[operand.path]), dtype)
        known = {path: self.host_value(values[path]) for path, *_ in numbers if path not in held}
        if held and not (queue := current_queue()).device.on_host:
            with suppress(held_numbers.NeedsValues):
                return held_numbers.launch(form, values | known | held, held, queue)
        form.launch(values | known | {path: self.host_value(values[path]) for path in held})

    def is_on_gpu(self, number: Any) -> bool:
        return False


def _always() -> bool:
    return True


class _DeviceArrays(Library):
    """Also for a library that kernelmacro does not know, which can import a DeviceArray."""

    def maker(self, shape: Shape, dtype: DType, zeroed: bool) -> Callable[[], Any]:
        return partial(creation.zeros if zeroed else creation.empty, shape, dtype)

    def copy(self, array: Any) -> Any:
        return creation.to_device(array)

    def converted(self, value: Any, dtype: DType) -> Any:
        if isinstance(value, int | float | complex | list | tuple | np.generic | np.ndarray):
            return creation.to_device(np.asarray(value, dtype))
        array = value if isinstance(value, DeviceArray) else creation.to_device(value)
        if array.dtype == dtype:
            return array if is_dense(array._memory) else array.copy()
        return creation.to_device(array.numpy().astype(dtype)) if dtype.names else array.astype(dtype)

    def is_on_gpu(self, number: Any) -> bool:
        return isinstance(number, DeviceArray) and not number._device.on_host

    def number(self, array: Any) -> Any:
        return array


class _CuPy(Library):
    def maker(self, shape: Shape, dtype: DType, zeroed: bool) -> Callable[[], Any]:
        cupy = sys.modules["cupy"]
        return partial(cupy.zeros if zeroed else cupy.empty, shape, dtype)

    def copy(self, array: Any) -> Any:
        return sys.modules["cupy"].array(array, order="C")

    def converted(self, value: Any, dtype: DType) -> Any:
        return sys.modules["cupy"].asarray(value, dtype, order="C")

    def is_on_gpu(self, number: Any) -> bool:
        return isinstance(number, sys.modules["cupy"].ndarray)

    def number(self, array: Any) -> Any:
        return array


NUMPY, DEVICE_ARRAYS = Library(), _DeviceArrays()
_OWN = {"numpy": NUMPY, "exchange": DEVICE_ARRAYS, "cupy": _CuPy()}
_PRECEDENCE = ("numpy", "exchange", "cupy", "jax", "pytorch")


@cache
def name_of(cls: Any) -> str:
    """The library to which a leaf of this class belongs."""
    if issubclass(cls, int | float | complex | str | np.generic | np.ndarray):
        return "numpy"
    if cls.__module__.startswith("torch"):  # also a symbolic number
        return "pytorch"
    from kernelmacro.runtime.arrays.foreign import reader_for

    return str(reader_for(cls).__name__.rpartition(".")[2])


def library_of(leaves: Iterable[Any]) -> Library:
    """A framework's if any leaf is in one, else a GPU library's, else NumPy's."""
    leaves = list(leaves)
    name = max([name_of(leaf.__class__) for leaf in leaves], key=_PRECEDENCE.index, default="numpy")
    return _OWN.get(name) or _integration(name).library_of(leaves)


@cache
def _integration(name: str) -> Any:
    return import_module(f"kernelmacro.integrations.{name}.library")  # it lies above this package
