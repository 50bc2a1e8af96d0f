"""A step and its operands as the arguments of an operator, which can be only strings, tensors and integers.

A form's token holds the form itself, pickled, so that an exported program runs in another process. It also changes with
the kernel's source, which keeps PyTorch's caches of compiled graphs right.
"""

from __future__ import annotations

import base64
import io
import json
import pickle
import uuid
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from kernelmacro.functions.forms import Form, Step
from kernelmacro.model.types import ScalarType
from kernelmacro.runtime.errors import BackendError
from kernelmacro.runtime.guards.scalars import convert
from kernelmacro.runtime.launch.family import content_key
from kernelmacro.runtime.modules.pickling import Reference

_TENSOR, _SIZE, _LOCAL = "tensor", "size", "local"

_forms: dict[str, Form] = {}


class Arguments(NamedTuple):
    form: str
    layout: str  # JSON: each operand's kind or constant value, and the rank of each array that is made
    tensors: list[torch.Tensor]
    sizes: list[Any]  # the symbolic operands, and then the lengths of those arrays


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_device_function = isinstance(value, FunctionType) and hasattr(value, "__km_item__")
        return Reference(value).__reduce__() if is_device_function else NotImplemented


def _token(form: Form) -> str:
    if "token" not in form.memo:
        try:
            _Pickler(stream := io.BytesIO()).dump(form)
            content = base64.urlsafe_b64encode(zlib.compress(stream.getvalue())).decode()
        except (pickle.PicklingError, AttributeError, TypeError):  # such as a lambda for `vjp=`
            content = f"{_LOCAL}:{uuid.uuid4().hex}"
        form.memo["token"] = token = f"{form.kernel.__name__} {content_key(form.kernel._family.ref)[:16]} {content}"
        _forms[token] = form
    return form.memo["token"]  # type: ignore[no-any-return]


def _form(token: str) -> Form:
    if token not in _forms:
        name, _, content = token.split(" ")
        if content.startswith(f"{_LOCAL}:"):
            raise BackendError(
                f"this graph was traced in another process, where its call of {name} could not be pickled; define its "
                "vjp=, enums and other compile-time arguments at the top of an importable module, and trace it again"
            )
        _forms[token] = pickle.loads(zlib.decompress(base64.urlsafe_b64decode(content)))
    return _forms[token]


def encode(step: Step, operands: Sequence[Any]) -> Arguments:
    kinds: list[Any] = []
    tensors, sizes = [], list[Any]()
    for declared, operand in zip(step.form.operands, operands, strict=True):
        if isinstance(operand, torch.SymFloat):
            operand = torch.ones((), dtype=torch.float64, device="cpu").mul(operand)
        if isinstance(operand, torch.Tensor):
            kinds.append(_TENSOR)
            tensors.append(operand)
        elif isinstance(operand, torch.SymInt):
            kinds.append(_SIZE)
            sizes.append(operand)
        else:
            value = convert(bool(operand) if isinstance(operand, torch.SymBool) else operand, declared.type)  # type: ignore[arg-type]
            kinds.append([value.real, value.imag] if isinstance(value, complex) else value)
    sizes += (length for shape in step.shapes for length in shape)
    return Arguments(_token(step.form), json.dumps([kinds, list(map(len, step.shapes))]), tensors, sizes)


_parsed = lru_cache(maxsize=1024)(json.loads)


def decode(token: str, layout: str, tensors: Sequence[Any], sizes: Sequence[Any]) -> tuple[Step, list[Any]]:
    form, (kinds, ranks), lengths = _form(token), _parsed(layout), iter(sizes)
    sources: dict[str, Any] = {_TENSOR: iter(tensors), _SIZE: lengths}
    operands = [
        next(sources[kind]) if isinstance(kind, str) else _number(kind, declared.type)
        for declared, kind in zip(form.operands, kinds, strict=True)
    ]
    return Step(form, tuple([tuple(islice(lengths, rank)) for rank in ranks])), operands


def _number(value: Any, declared: Any) -> int | float | complex | np.generic:
    number = complex(*value) if isinstance(value, list) else value
    return declared.python_type(number) if isinstance(declared, ScalarType) else number


def mutated(token: str, layout: str) -> list[bool]:
    """For each of the tensors, whether a plain launch writes it."""
    pairs = zip(_form(token).operands, _parsed(layout)[0], strict=True)
    return [operand.is_mutable for operand, kind in pairs if kind == _TENSOR]
