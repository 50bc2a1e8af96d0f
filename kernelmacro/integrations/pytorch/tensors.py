"""Makes tensors, and launches on those that have memory."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from kernelmacro.functions import derived
from kernelmacro.functions.forms import Form, Spec, Step
from kernelmacro.functions.libraries import DType, Library
from kernelmacro.model.types import ArrayType, ScalarType, TypeVariable, VectorType, scalar_type, substitute
from kernelmacro.runtime.arrays.foreign.pytorch import TensorLoan, numpy_dtype
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import Description, Path
from kernelmacro.runtime.memory import Shape

_SYMBOLS: dict[type, Any] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_CPU = torch.device("cpu")
_CAST_BY_AUTOCAST = (torch.float16, torch.bfloat16, torch.float32)


@cache
def torch_dtype(dtype: DType) -> torch.dtype:
    if not isinstance(found := getattr(torch, dtype.name, None), torch.dtype):
        raise ArgumentError(f"a tensor cannot hold elements of {dtype}; use an array for each field")
    return found


def device_of(leaves: Sequence[Any]) -> torch.device:
    """A number may be held on the CPU, beside arrays that are elsewhere."""
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor) and not leaf.is_cpu:
            return leaf.device
    return _CPU


class _TensorSpec(Spec):
    owner = TensorLoan(None)  # so that a guard gives PyTorch's remedies


class Tensors(Library):
    def __init__(self, device: torch.device) -> None:
        self.device, self._is_gpu = device, device.type == "cuda"

    def maker(self, shape: Shape, dtype: DType, zeroed: bool) -> Callable[[], Any]:
        return partial(torch.zeros if zeroed else torch.empty, size=shape, dtype=torch_dtype(dtype), device=self.device)

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=torch.contiguous_format)

    def converted(self, value: Any, dtype: DType) -> Any:
        if not isinstance(value, torch.Tensor | np.ndarray):
            return torch.full((), np.asarray(value).item(), dtype=torch_dtype(dtype), device=self.device)
        if isinstance(value, torch.Tensor) and value.dtype == torch_dtype(dtype) and value.device == self.device:
            return value.contiguous()
        return self._adopted(value).to(self.device, torch_dtype(dtype)).contiguous()

    def _adopted(self, array: Any) -> Any:
        if isinstance(array, np.ndarray | np.generic):
            from kernelmacro.library.algorithms.libraries import from_host

            torch_dtype(array.dtype)
            return from_host(torch.Tensor(), np.array(array)).to(self.device)
        return (
            array
            if isinstance(array, torch.Tensor) or not hasattr(array, "__dlpack__")
            else torch.utils.dlpack.from_dlpack(array)
        )

    def number(self, array: Any) -> Any:
        return array

    def spec(self, value: Any) -> Spec:
        return (
            _TensorSpec(tuple(value.shape), numpy_dtype(value.dtype))
            if isinstance(value, torch.Tensor)
            else super().spec(value)
        )

    def stand_in(self, number: Any) -> Any:
        return _SYMBOLS[type(number)]() if type(number) in _SYMBOLS else super().stand_in(number)

    def host_value(self, number: Any) -> Any:
        return _SYMBOLS[type(number)](number) if type(number) in _SYMBOLS else super().host_value(number)

    def is_on_gpu(self, number: Any) -> bool:
        return isinstance(number, torch.Tensor) and number.is_cuda

    def adjusted(self, leaves: dict[Path, Any], description: Description) -> dict[Path, Any] | None:
        """Makes other libraries' arrays into tensors, and casts under autocast."""
        changed = {
            path: self._adopted(leaf)
            for path, leaf in leaves.items()
            if not isinstance(leaf, torch.Tensor) and (hasattr(leaf, "__dlpack__") or path in description.arrays)
        }
        if torch.amp.is_autocast_available(self.device.type) and torch.is_autocast_enabled(self.device.type):
            changed |= self._autocast(leaves | changed, description)
        return leaves | changed if changed else None

    def _autocast(self, leaves: dict[Path, Any], description: Description) -> dict[Path, Any]:
        """Each array gets its declared float type. Those that share a type variable get the widest among them."""
        groups: dict[Any, dict[Path, torch.Tensor]] = {}
        for path, leaf in leaves.items():
            declared = substitute(description.arrays[path], description.fixed) if path in description.arrays else None
            if isinstance(declared, ArrayType) and getattr(leaf, "dtype", None) in _CAST_BY_AUTOCAST:
                element = declared.element
                groups.setdefault(element.element if isinstance(element, VectorType) else element, {})[path] = leaf
        generics, cast = {generic.name: generic for generic in description.signature.generics}, dict[Path, Any]()
        for element, tensors in groups.items():
            wanted = [torch_dtype(element.dtype)] if isinstance(element, ScalarType) else []
            if isinstance(element, TypeVariable) and not element.real:
                found = {tensor.dtype for tensor in tensors.values()}
                widest = found.pop() if len(found) == 1 else torch.float32
                choices = widest, torch.get_autocast_dtype(self.device.type), torch.float32
                wanted = [each for each in choices if generics[element.name].accepts(scalar_type(numpy_dtype(each)))]  # type: ignore[arg-type]
            if wanted and wanted[0] in _CAST_BY_AUTOCAST:
                cast |= {path: tensor.to(wanted[0]) for path, tensor in tensors.items() if tensor.dtype != wanted[0]}
        return cast

    def run(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        if step.form.origin:
            check_determinism(step.form)
        operands = list(map(_in_memory, operands))
        if not self._is_gpu:
            return super().run(step, operands)
        with self.entered():
            return super().run(step, operands)

    def entered(self) -> Any:
        """As in PyTorch's own operators, the tensors choose the GPU."""
        is_other = self._is_gpu and self.device.index != torch.cuda.current_device()
        return torch.cuda.device(self.device) if is_other else nullcontext()


def _in_memory(operand: Any) -> Any:
    """A tensor whose memory holds its values."""
    if isinstance(operand, torch.Tensor) and (operand.is_conj() or operand.is_neg()):
        return operand.resolve_conj().resolve_neg()
    return operand


def check_determinism(form: Form) -> None:
    if form.origin and torch.are_deterministic_algorithms_enabled() and derived.adds_in_any_order(form):
        message = (
            f"the backward kernel of {form.origin.primal.kernel.__name__} does not have a deterministic "
            "implementation, as its threads add floats atomically, but you set "
            "'torch.use_deterministic_algorithms(True)'. Pass warn_only=True, ask for no gradient of what several "
            "threads read, or give the function a vjp= of its own"
        )
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, UserWarning, stacklevel=2)
