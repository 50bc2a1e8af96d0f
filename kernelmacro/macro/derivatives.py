"""What the runtime needs to launch a derived kernel, as plain data that a cache or a sidecar can hold."""

from __future__ import annotations

from typing import Any

from kernelmacro.compiler import plan_derivative, signature_of
from kernelmacro.macro.instances import Linked
from kernelmacro.macro.launcher_stub import plain_stub
from kernelmacro.model.derivatives import Derivation, Mode, derived_options, holds_floats, leaf_types
from kernelmacro.model.instance import Request
from kernelmacro.model.types import ArrayType
from kernelmacro.runtime.guards.description import Description, path_text

_SOURCES = {
    "argument": "`{}` as it was before the kernel ran",
    "cotangent": "the cotangent of `{}`",
    "tangent": "the tangent of `{}`",
    "zeros": "zeros",
    "anything": "anything",
}


def planned(request: Request, wanted: Derivation) -> Request:
    """The request for a derived kernel. Raises CompileError if there is none."""
    request = request._replace(options=derived_options(request.options, wanted))
    return request._replace(options=derived_options(request.options, plan_derivative(request)))


def described(request: Request) -> tuple[tuple[Any, ...], str]:
    """The fields of a planned request's Derivation, and the text of its launcher stub."""
    derivation = request.options.derived
    assert derivation is not None
    stub = plain_stub(Description(request.kernel.name, signature_of(request), request.options))
    return (*derivation[:-1], tuple(map(tuple, derivation.parts))), stub


def usual_derivations(linked: Linked, mode: Mode) -> list[Derivation]:
    """By what the kernel only reads, and then by its `MutArray`s too, unless it overwrites them all."""
    leaves = leaf_types(linked.kernel.signature, linked.bindings)
    floats = sorted(
        (path for path, of in leaves.items() if holds_floats(of) and path[0] not in linked.bindings), key=repr
    )
    outputs = tuple(path for path in floats if isinstance(of := leaves[path], ArrayType) and of.writable)
    choices = [tuple(path for path in floats if path not in outputs), tuple(floats)]
    is_overwritten = set(map(path_text, outputs)).issubset(linked.instance.overwritten)
    return [Derivation(mode, inputs, outputs) for inputs in choices[: 2 - is_overwritten] if inputs and outputs]


def parts_in_words(request: Request) -> str:
    """A comment for the top of the derived kernel's text."""
    assert request.options.derived is not None
    lines = [f"The {request.options.derived.mode} of `{request.kernel.name}` takes these arrays:"]
    for part in request.options.derived.parts:
        leaf = path_text(part.leaf) if part.leaf else ""
        result = (
            f", and ends as the {part.gives} of `{leaf}`" if part.gives else " (scratch memory)" * bool(part.purpose)
        )
        is_only_read = part.source in ("cotangent", "tangent") and not part.gives
        lines.append(
            f"  {path_text(part.place)} holds {_SOURCES[part.source].format(leaf)}{result * (not is_only_read)}"
        )
    return "".join(f"// {line}\n" for line in lines)
