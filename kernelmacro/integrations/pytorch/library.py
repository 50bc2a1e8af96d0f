"""Runs a step on tensors: directly if nothing is watching, else through autograd or as an operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch.autograd import forward_ad

from kernelmacro.functions import derivatives
from kernelmacro.functions.forms import Step
from kernelmacro.functions.function import Function
from kernelmacro.integrations.pytorch import operators, tokens
from kernelmacro.integrations.pytorch.tensors import Tensors, device_of
from kernelmacro.runtime.arrays.foreign import pytorch as reading
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import path_text
from kernelmacro.runtime.kernel import Kernel

_is_transforming = torch._C._are_functorch_transforms_active
_functorch: Any = torch._C._functorch
_is_grad_enabled = torch.is_grad_enabled
_may_be_watched = reading.may_be_watched
_ORDINARY = (torch.Tensor, torch.nn.Parameter)


class Torch(Tensors):
    def is_plain(self, leaves: Sequence[Any]) -> Callable[[], bool] | None:
        tensors = _tensors(leaves)
        if _is_unusual(tensors):
            return None
        return _is_unrecorded if any(tensor.requires_grad for tensor in tensors) else _is_unwatched

    def apply(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        if _is_transforming():
            if _functorch.peek_interpreter_stack().key() == _functorch.TransformType.Functionalize:
                return operators.call(step, operands)  # it has no rule for an autograd.Function
            return list(_Transformed.apply(step, *operands))
        tensors = _tensors(operands)
        if step.form.origin and any(map(_functorch.is_legacy_batchedtensor, tensors)):
            return _over_batch_of_gradients(step, operands)
        if reading.watcher() or _is_unusual(tensors):
            return operators.call(step, operands)
        return (
            list(_Recorded.apply((step, self, self.run), *operands))
            if _is_recorded(tensors)
            else self.run(step, operands)
        )


def _is_unwatched() -> bool:
    return not (_may_be_watched() or _is_transforming())


def _is_unrecorded() -> bool:
    return not (_is_grad_enabled() or _may_be_watched() or _is_transforming())


def _tensors(leaves: Sequence[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _is_unusual(tensors: list[torch.Tensor]) -> bool:
    return True in [type(tensor) not in _ORDINARY or tensor.is_meta for tensor in tensors]


def _is_recorded(tensors: Sequence[torch.Tensor]) -> bool:
    if _is_grad_enabled() and True in [tensor.requires_grad for tensor in tensors]:
        return True
    may_have_tangents = forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()
    return may_have_tangents and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


_on = cache(Torch)


def library_of(leaves: Sequence[Any]) -> Torch:
    if torch._C._is_tracing():
        raise ArgumentError("torch.jit.trace cannot record a kernel; use torch.export or torch.compile")
    return _on(device_of(leaves))


def _remember(context: Any, step: Step, library: Torch, operands: Sequence[Any], results: Sequence[Any]) -> None:
    context.step, context.library = step, library
    context.numbers = [None if isinstance(operand, torch.Tensor) else operand for operand in operands]
    saved = [*_tensors(operands), *(results if step.form.rule else ())]
    context.save_for_backward(*saved)
    context.save_for_forward(*saved)
    context.set_materialize_grads(False)


def _saved(context: Any) -> tuple[list[Any], list[Any]]:
    tensors = iter(context.saved_tensors)
    return [next(tensors) if number is None else number for number in context.numbers], list(tensors)


class _Derivatives(torch.autograd.Function):
    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        (operands, results), wanted = _saved(context), context.needs_input_grad[1:]
        return None, *derivatives.pull_back(context.step, context.library, operands, results, cotangents, wanted)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        return tuple(derivatives.push_forward(context.step, context.library, _saved(context)[0], tangents))


class _Recorded(_Derivatives):
    """For plain autograd. It is several times quicker to apply than one with a `setup_context`."""

    @staticmethod
    def forward(context: Any, how: tuple[Step, Torch, Callable[..., Any]], *operands: Any) -> tuple[Any, ...]:
        step, library, run = how
        results = run(step, operands)  # nothing is recorded in here
        _remember(context, step, library, operands, results)
        return tuple(results)


class _Transformed(_Derivatives):
    """For `torch.func`."""

    @staticmethod
    def forward(step: Step, *operands: Any) -> tuple[Any, ...]:
        return tuple(library_of(operands).apply(step, operands))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(context, inputs[0], library_of(inputs[1:]), inputs[1:], output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], step: Step, *operands: Any) -> tuple[Any, int]:
        """Launches once for each member of the batch."""
        library, count, pairs = library_of(operands), info.batch_size, list(zip(operands, in_dims[1:], strict=True))
        if not count:
            members = [each if axis is None else each.sum(axis).to(each.dtype) for each, axis in pairs]
            specs = step.specs([library.spec(each) if isinstance(each, torch.Tensor) else None for each in members])
            return tuple(library.zeros((0, *shape), dtype) for shape, dtype in specs), 0
        columns = [[each] * count if axis is None else each.unbind(axis) for each, axis in pairs]
        rows = [library.apply(step, members) for members in zip(*columns, strict=True)]
        return tuple(torch.stack(results) for results in zip(*rows, strict=True)), 0


def _over_batch_of_gradients(step: Step, operands: Sequence[Any]) -> list[Any]:
    """`is_grads_batched` and `vectorize` of `torch.autograd` use an older `vmap`, which asks for no rule."""
    is_batched = [isinstance(each, torch.Tensor) and _functorch.is_legacy_batchedtensor(each) for each in operands]
    bare = [torch._remove_batch_dim(x, 1, 0, 0) if has else x for x, has in zip(operands, is_batched, strict=True)]
    if any(map(_functorch.is_legacy_batchedtensor, _tensors(bare))):
        raise ArgumentError(f"{step.form.kernel.__name__}(): batches of gradients cannot be nested; use torch.func")
    batch = SimpleNamespace(batch_size=len(bare[is_batched.index(True)]))
    results, _ = _Transformed.vmap(batch, (None, *(0 if has else None for has in is_batched)), step, *bare)
    return [torch._add_batch_dim(result, 0, 1) for result in results]


def _call_with_autograd(form: str, layout: str, tensors: Sequence[torch.Tensor], sizes: Sequence[int]) -> list[Any]:
    if _is_recorded(tensors):
        step, operands = tokens.decode(form, layout, tensors, sizes)
        return list(_Recorded.apply((step, library_of(tensors), operators.call), *operands))
    with torch._C._AutoDispatchBelowAutograd():
        return list(operators.CALL(form, layout, tensors, sizes))


def _launch_without_autograd(form: str, layout: str, written: Any, read: Any, sizes: Sequence[int]) -> None:
    for tensor in (*written, *read):
        reading.refuse_if_recorded(tensor)
    with torch._C._AutoDispatchBelowAutograd():
        operators.LAUNCH(form, layout, written, read, sizes)


operators.REGISTRY.impl("call", _call_with_autograd, "Autograd")
operators.REGISTRY.impl("launch", _launch_without_autograd, "Autograd")


def traced_launch(kernel: Kernel, given: Mapping[str, Any]) -> bool:
    """If a tracer is active, launches as an operator and returns True."""
    if not reading.watcher() or torch._C._is_tracing() or (arguments := _launch_arguments(kernel, given)) is None:
        return False
    operators.LAUNCH(*arguments)
    return True


def _launch_arguments(kernel: Kernel, given: Mapping[str, Any]) -> tuple[Any, ...] | None:
    binder = cast(Function, kernel.function())._binder
    nodes, leaves = binder.take_apart(given)
    if not (tensors := _tensors(operands := list(leaves.values()))):
        return None
    step = binder.step(nodes, leaves, {}, Tensors(device_of(tensors)))
    for operand, leaf in zip(step.form.operands, operands, strict=True):
        try:
            if isinstance(leaf, torch.Tensor):
                reading.refuse_if_recorded(leaf)
            elif operand.is_array:
                raise ArgumentError(f"expected a tensor, as PyTorch is tracing, but got a {type(leaf).__name__}")
        except ArgumentError as reason:
            raise ArgumentError(f"{kernel.__name__}(): argument `{path_text(operand.path)}`: {reason}") from None
    return operators.launch_arguments(step, operands)


def as_operator(called: Function | Kernel, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
    """The operator that a tracer records for this call, and its arguments: `torch.library.opcheck` takes those."""
    function = cast(Function, called.function()) if isinstance(called, Kernel) else called
    step, _, leaves, _ = function.bind(args, kwargs)
    if isinstance(called, Kernel):
        return operators.LAUNCH, operators.launch_arguments(step, list(leaves.values()))
    return operators.CALL, tuple(tokens.encode(step, list(leaves.values())))
