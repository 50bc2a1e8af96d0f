"""The two operators. One pair serves every kernel, since an argument names the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from kernelmacro.functions.forms import Step
from kernelmacro.integrations.pytorch import tokens
from kernelmacro.integrations.pytorch.tensors import Tensors, check_determinism, device_of, torch_dtype

REGISTRY = torch.library.Library("kernelmacro", "DEF")
REGISTRY.define(
    "call(str form, str layout, Tensor[] tensors, SymInt[] sizes) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
)
REGISTRY.define(
    "launch(str form, str layout, Tensor(a!)[] written, Tensor[] read, SymInt[] sizes) -> ()",
    tags=[torch.Tag.pt2_compliant_tag],
)
CALL, LAUNCH = torch.ops.kernelmacro.call.default, torch.ops.kernelmacro.launch.default

_Tensors = Sequence[torch.Tensor]


def call(step: Step, operands: Sequence[Any]) -> list[Any]:
    return list(CALL(*tokens.encode(step, operands)))


def launch_arguments(step: Step, operands: Sequence[Any]) -> tuple[Any, ...]:
    form, layout, tensors, sizes = tokens.encode(step, operands)
    pairs = list(zip(tensors, tokens.mutated(form, layout), strict=True))
    written, read = ([tensor for tensor, is_written in pairs if is_written == kind] for kind in (True, False))
    return form, layout, written, read, sizes


def _call(form: str, layout: str, tensors: _Tensors, sizes: Sequence[int]) -> list[Any]:
    with torch._C.DisableTorchFunction():
        return Tensors(device_of(tensors)).run(*tokens.decode(form, layout, _plain(tensors), sizes))


def _results_of_call(form: str, layout: str, tensors: _Tensors, sizes: Sequence[int]) -> list[Any]:
    (step, operands), library = tokens.decode(form, layout, tensors, sizes), Tensors(device_of(tensors))
    check_determinism(step.form)
    pairs = zip(step.form.operands, operands, strict=True)
    specs = step.specs([library.spec(value) if operand.is_array else None for operand, value in pairs])
    return [torch.empty(shape, dtype=torch_dtype(dtype), device=library.device) for shape, dtype in specs]


def _launch(form: str, layout: str, written: _Tensors, read: _Tensors, sizes: Sequence[int]) -> None:
    sources = {True: iter(written), False: iter(read)}
    tensors = [next(sources[is_written]) for is_written in tokens.mutated(form, layout)]
    with torch._C.DisableTorchFunction(), (library := Tensors(device_of(tensors))).entered():
        step, operands = tokens.decode(form, layout, _plain(tensors), sizes)
        library.launch(step.form, dict(zip(step.form.paths, operands, strict=True)))


def _plain(tensors: _Tensors) -> _Tensors:
    """A subclass has had its say by now."""
    return [tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor) for tensor in tensors]


REGISTRY.impl("call", _call, "CompositeExplicitAutograd")
REGISTRY.impl("launch", _launch, "CompositeExplicitAutograd")
torch.library.register_fake("kernelmacro::call", _results_of_call, lib=REGISTRY)
torch.library.register_fake("kernelmacro::launch", lambda *arguments: None, lib=REGISTRY)
