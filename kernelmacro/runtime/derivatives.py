"""Derived kernels: the backward and forward kernels that the compiler makes of a kernel, ready to launch."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from kernelmacro.model.derivatives import (
    Derivation,
    Mode,
    Part,
    Path,
    array_type,
    derived_options,
    derived_signature,
    leaf_types,
)
from kernelmacro.model.instance import Request
from kernelmacro.model.layout import layout
from kernelmacro.model.signature import Bindings
from kernelmacro.runtime.device.current import Destination, backend
from kernelmacro.runtime.guards import frozen
from kernelmacro.runtime.guards.binding import Bound
from kernelmacro.runtime.guards.geometry import over_ranges
from kernelmacro.runtime.kernel import Kernel
from kernelmacro.runtime.launch.family import remembered
from kernelmacro.runtime.memory import Shape


class Derived:
    """`kernel` takes the parameters of the kernel that it comes from, and then the arrays named in `added`.

    `parts` describes every array of that call.
    """

    def __init__(self, kernel: Kernel, request: Request, leaves: dict[Path, Any], added: tuple[str, ...]) -> None:
        assert request.options.derived is not None
        self.kernel, self.added, self.bindings = kernel, added, request.bindings
        self.parts: tuple[Part, ...] = request.options.derived.parts
        self._request, self._leaves = request, leaves
        self._answers: dict[str, bool] = {}  # which its copies share

    def dtype(self, part: Part) -> np.dtype[Any]:
        return layout(array_type(part, self._leaves).element).base

    def shape(self, part: Part, bound: Bound) -> Shape:
        """`bound` is the call of the kernel that this one comes from."""
        if not part.leaf:
            return prod(map(len, over_ranges(bound))), part.layers
        lanes = layout(array_type(part, self._leaves).element).shape
        return (*[part.layers] * bool(part.layers), *bound.shapes.get(part.leaf, ()), *lanes)

    @property
    def uses_float_atomics(self) -> bool:
        """Whether threads add to one float in no fixed order, so that the last bits may differ between runs."""

        def find() -> bool:
            from kernelmacro import compiler

            return compiler.uses_float_atomics(self._request)

        if "atomics" not in self._answers:
            self._answers["atomics"] = remembered("atomics", self._request, find)
        return self._answers["atomics"]


class DerivedKernel(Kernel):
    _made_from: tuple[Any, ...]

    def _launch(self, key: Any, destination: Destination, values: tuple[Any, ...]) -> None:
        if destination.resolve().device.target is not None:
            return super()._launch(key, destination, values)
        with backend("cpu"):  # it has no body that Python could run
            return super()._launch(None, Destination("cpu"), values)

    def __reduce__(self) -> tuple[Any, ...]:
        return super().__reduce__() if self._origin else (_derived_kernel, self._made_from)


def derive(
    kernel: Kernel,
    bindings: Bindings,
    mode: Mode,
    inputs: Iterable[Path] = (),
    outputs: Iterable[Path] = (),
) -> Derived:
    """The derivative of `outputs` by `inputs`, for a call with these bindings. Raises CompileError if there is none.

    A built package gives its own derived kernel if it has one for these leaves, or for more.
    """
    wanted, description = Derivation(mode, _in_order(inputs), _in_order(outputs)), kernel._description
    tuned = {name: candidates[0] for name, candidates in kernel.autotune.candidates} if kernel.autotune else {}
    varying = {path[0] for path in wanted.inputs}  # a number that `link` fixed would be a constant
    bindings = {name: value for name, value in (tuned | bindings).items() if name not in varying}
    options = description.compiler_options()
    options = options._replace(grid=None) if kernel._shape else options  # the compiler would rely on it
    known, key = kernel._family.derivatives, (frozen.spell_bindings(bindings), options, wanted)
    if key not in known:
        request = Request(kernel._family.ref, bindings, options)
        known[key] = _from_package(kernel, request, wanted) or _compiled(kernel, request, wanted)
    found: Derived = copy(known[key])
    launched = object.__new__(type(found.kernel))
    own = {"_shape": kernel._shape, "_place": kernel._place, "_made_from": (kernel, bindings, wanted[:3])}
    vars(launched).update(vars(found.kernel), _derived={}, **own)
    found.kernel = launched
    return found


def _in_order(paths: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(sorted(set(paths), key=repr))


def _derived_kernel(kernel: Kernel, bindings: Bindings, wanted: tuple[Any, ...]) -> Kernel:
    return derive(kernel, bindings, *wanted).kernel


def _from_package(primal: Kernel, request: Request, wanted: Derivation) -> Derived | None:
    for sidecar, shipped in primal._family.shipped(request.bindings, request.options):
        mode, inputs, outputs, *_ = shipped.derivation
        if mode == wanted.mode and set(inputs).issuperset(wanted.inputs) and set(outputs).issuperset(wanted.outputs):
            found = _made(primal, request, shipped.derivation, shipped.stub)
            found._answers["atomics"] = shipped.uses_float_atomics
            sidecar.embed(found.kernel, request.bindings, shipped.number)
            return found
    return None


def _compiled(primal: Kernel, request: Request, wanted: Derivation) -> Derived:
    def plan() -> tuple[Any, ...]:
        from kernelmacro.macro.derivatives import described, planned

        return described(planned(request, wanted))

    return _made(primal, request, *remembered(repr(wanted), request, plan))


def _made(primal: Kernel, request: Request, fields: tuple[Any, ...], stub: str) -> Derived:
    family, derivation = primal._family, Derivation(*fields)._replace(parts=tuple(map(Part._make, fields[-1])))
    request = request._replace(options=derived_options(request.options, derivation))
    signature = derived_signature(primal.signature, request.bindings, derivation.parts)
    namespace: dict[str, Any] = {"_km": import_module("kernelmacro.abi.v1")}  # as in a generated module
    exec(stub, namespace)
    members = {"signature": signature, "options": request.options, "launcher": namespace["launch"]}
    kernel = type(f"{primal.__name__}_{derivation.mode}", (DerivedKernel,), members)(family.ref, family.namespace)
    kernel._description = kernel._description.changed(fixed=request.bindings)
    leaves = leaf_types(primal.signature, request.bindings)
    added = tuple(parameter.name for parameter in signature.parameters[len(primal.signature.parameters) :])
    return Derived(kernel, request, leaves, added)
