"""What the runtime needs to launch a derived kernel, as plain data that a cache or a sidecar can hold."""

from __future__ import annotations

from typing import Any

from kernelmacro import frontend
from kernelmacro.compiler import plan_derivative
from kernelmacro.frontend.items import KernelItem
from kernelmacro.macro.launcher_stub import plain_stub
from kernelmacro.model.derivatives import derived_signature
from kernelmacro.model.instance import Request
from kernelmacro.runtime.guards.description import Description


def described(request: Request) -> tuple[Any, ...]:
    """The fields of the Derivation, with its parts filled in, and the text of its launcher stub."""
    item, derivation = frontend.find_item(request.kernel), plan_derivative(request)
    assert isinstance(item, KernelItem)
    signature = derived_signature(item.signature, request.bindings, derivation.parts)
    stub = plain_stub(Description(item.name, signature, request.options))
    return (*derivation[:-1], tuple(map(tuple, derivation.parts))), stub
