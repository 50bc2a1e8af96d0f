"""What `torch.compile` traces in place of a kernel's or a function's methods.

Dynamo cannot follow a launch, so this only sorts the arguments into tensors, numbers and constants. It then puts one
call in the graph, which runs the real methods on PyTorch's fake tensors.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from kernelmacro.functions.trees import constant
from kernelmacro.model.types import BOOL, INT

_calls: list[tuple[Any, Any]] = []  # a kernel or function, and the packed methods to call on it


class Pending:
    """A kernel or a function, with the methods that traced code has called on it so far."""

    def __init__(self, target: Any, steps: tuple[Any, ...] = ()) -> None:
        self.target, self.steps = target, steps

    def _then(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        steps = (*self.steps, (method, args, tuple(kwargs.items())))
        if method != "__call__":
            return Pending(self.target, steps)
        leaves: list[Any] = []
        packed = _pack(steps, leaves)
        if not any(isinstance(leaf, torch.Tensor) for leaf in leaves):
            torch._dynamo.graph_break(msg="a kernel with no tensor among its arguments is no operator")
            return _call_outside(self.target, steps)
        if _floats_may_vary(self.target, tuple([step[0] for step in steps])):
            leaves = [
                _as_tensor(leaf) if isinstance(leaf, float) and not has_static_value(leaf) else leaf for leaf in leaves
            ]
        return _in_graph(_number_of(self.target, packed), *leaves)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._then("__call__", args, kwargs)

    def __getitem__(self, shape: Any) -> Any:
        return self._then("__getitem__", (shape,), {})

    def link(self, /, **values: Any) -> Any:
        return self._then("link", (), values)

    def with_options(self, /, **options: Any) -> Any:
        return self._then("with_options", (), options)

    def function(self, /, *outputs: str, **options: Any) -> Any:
        return self._then("function", outputs, options)


@torch.compiler.assume_constant_result
def _floats_may_vary(target: Any, methods: tuple[str, ...]) -> bool:
    """Whether no float among the arguments can be a compile-time value."""
    description = getattr(target, "kernel", target)._description
    constants = (p for p in description.signature.parameters if p.role == "comptime" or p.name in description.fixed)
    return "link" not in methods and all(p.type in (INT, BOOL, "str") for p in constants)


def _as_tensor(number: float) -> torch.Tensor:
    """Dynamo compiles again for each value of a float, unless that only meets tensors."""
    return torch.ones((), dtype=torch.float64, device="cpu") * number


def _pack(value: Any, leaves: list[Any]) -> Any:
    if isinstance(value, (enum.Enum, type, str)) or value is None:
        return "constant", value
    if isinstance(value, (torch.Tensor, int, float, np.ndarray, np.generic)):
        leaves.append(torch.as_tensor(value) if isinstance(value, (np.ndarray, np.generic)) else value)
        return "leaf", None
    if isinstance(value, (tuple, list)) or hasattr(value, "_lanes"):
        return "tuple", tuple([_pack(item, leaves) for item in getattr(value, "_lanes", value)])
    if hasattr(value, "__km_type__"):
        return "struct", (type(value), tuple([_pack(getattr(value, n), leaves) for n in _fields(type(value))]))
    return "constant", value


@torch.compiler.assume_constant_result
def _fields(struct: Any) -> tuple[str, ...]:
    return tuple(name for name, _ in struct.__km_type__.fields)


def _unpack(packed: Any, leaves: Iterator[Any]) -> Any:
    kind, content = packed
    if kind == "struct":
        struct = object.__new__(content[0])
        vars(struct).update(zip(_fields(content[0]), [_unpack(field, leaves) for field in content[1]], strict=True))
        return struct
    if kind == "tuple":
        return tuple([_unpack(item, leaves) for item in content])
    return next(leaves) if kind == "leaf" else content


@torch.compiler.assume_constant_result
def _number_of(target: Any, packed: Any) -> int:
    _calls.append((target, packed))
    return len(_calls) - 1


@torch.compiler.allow_in_graph
def _in_graph(number: int, *leaves: Any) -> Any:
    target, packed = _calls[number]
    return _follow(target, _unpack(packed, iter(leaves)))


def _follow(target: Any, steps: Any) -> Any:
    for method, args, named in steps:
        given = (args, named) if method == "__call__" else constant((args, named))
        target = getattr(target, method)(*given[0], **dict(given[1]))
    return target


_call_outside = torch.compiler.disable(_follow)
