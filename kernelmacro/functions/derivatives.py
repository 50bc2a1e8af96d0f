"""The derivatives of a step, in any library."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from kernelmacro.functions import derived
from kernelmacro.functions.forms import Form, Operand, Spec, Step
from kernelmacro.functions.libraries import Library
from kernelmacro.functions.trees import leaves_like, rebuild
from kernelmacro.model.diagnostics import CompileError, Diagnostic, Span
from kernelmacro.model.layout import layout
from kernelmacro.model.types import scalar_type
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import path_text


@cache
def holds_floats(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(holds_floats(dtype[name].base) for name in dtype.names)
    return (number := scalar_type(dtype)) is not None and number.kind in "fc"


def spec_of(operand: Operand, value: Any, library: Library) -> Spec:
    """That of an operand's gradient or tangent. A number's has the declared type, unless an array holds it."""
    is_held = hasattr(value, "shape") and not isinstance(value, np.generic | np.ndarray)
    return library.spec(value) if operand.is_array or is_held else Spec((), layout(operand.type))


def pull_back(
    step: Step,
    library: Library,
    operands: Sequence[Any],
    results: Sequence[Any] | None,
    cotangents: Sequence[Any],
    wanted: Sequence[bool],
) -> list[Any]:
    """A gradient for each operand that is wanted and holds floats, else None. Only a rule needs the results."""
    form = step.form
    if form.origin:
        raise second_derivative(form)
    specs = [spec_of(operand, value, library) for operand, value in zip(form.operands, operands, strict=True)]
    wanted = [is_wanted and holds_floats(spec.dtype) for is_wanted, spec in zip(wanted, specs, strict=True)]
    if form.rule:
        assert results is not None
        found = _by_rule(form, library, operands, results, cotangents, wanted)
    else:
        given = {path: _turned(library, c) for path, c in zip(form.results, cotangents, strict=True) if c is not None}
        found = derived.run("vjp", step, library, operands, given, list(compress(form.paths, wanted)))
        found = {path: _turned(library, gradient) for path, gradient in found.items()}
    return [
        _fitted(form, library, path, found.get(path), spec) if is_wanted else None
        for path, spec, is_wanted in zip(form.paths, specs, wanted, strict=True)
    ]


def _turned(library: Library, array: Any) -> Any:
    """Goes between the library's convention for complex gradients and PyTorch's, which derived kernels follow."""
    return array.conj() if library.conjugates and array.dtype.kind == "c" else array


def _fitted(form: Form, library: Library, path: Any, gradient: Any, spec: Spec) -> Any:
    if gradient is None:
        return library.zeros(*spec)
    if (shape := tuple(getattr(gradient, "shape", ()))) != spec.shape:
        wrong = f"a gradient of shape {shape} for `{path_text(path)}`, which has the shape {spec.shape}"
        raise ArgumentError(f"{form.kernel.__name__}(): its vjp= gave {wrong}")
    if spec.dtype.kind != "c" and hasattr(gradient, "shape") and library.spec(gradient).dtype.kind == "c":
        gradient = gradient.real  # a real number was given for a complex one
    fitted = library.converted(gradient, spec.dtype)
    if spec.dtype.names and not form.rule:
        _clear_other_fields(fitted)
    return fitted


def _clear_other_fields(records: Any) -> None:
    for name in records.dtype.names:
        if not holds_floats(records.dtype[name].base):
            records[name] = 0
        elif records.dtype[name].names:
            _clear_other_fields(records[name])


def _by_rule(
    form: Form,
    library: Library,
    operands: Sequence[Any],
    results: Sequence[Any],
    cotangents: Sequence[Any],
    wanted: Sequence[bool],
) -> dict[Any, Any]:
    assert form.rule is not None
    (rule, positional, named), kernel = form.rule, form.kernel.__name__
    nodes, leaves = {node.path[0]: node for node in form.arguments}, dict(zip(form.paths, operands, strict=True))
    filled = [
        library.zeros(*spec) if cotangent is None and holds_floats(spec.dtype) else cotangent
        for cotangent, spec in zip(cotangents, map(library.spec, results), strict=True)
    ]
    given = {name: rebuild(nodes[name], leaves) for name in (*positional, *named)}
    returned = rule(
        *(form.present(filled), form.present(results), *(given[name] for name in positional)),
        **{name: given[name] for name in named},
    )
    gradients = returned if isinstance(returned, tuple | list) else (returned,)
    is_enough = not any(is_wanted and path[0] in named for path, is_wanted in zip(form.paths, wanted, strict=True))
    if len(gradients) != len(given) and not (len(gradients) == len(positional) and is_enough):
        raise ArgumentError(
            f"{kernel}(): expected its vjp= to give a tuple with a gradient or None for each of "
            f"{', '.join(given)}, but got {len(gradients)}"
        )
    parts = (leaves_like(nodes[name], gradient, "gradient") for name, gradient in zip(given, gradients, strict=False))
    return {path: leaf for part in parts for path, leaf in part.items()}


def push_forward(step: Step, library: Library, operands: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """A tangent for each result that holds floats, else None. Among the operands' tangents, None stands for zeros."""
    form = step.form
    if form.origin:
        raise second_derivative(form)
    specs = [spec_of(operand, value, library) for operand, value in zip(form.operands, operands, strict=True)]
    moving = zip(form.paths, tangents, specs, strict=True)
    given = {path: tangent for path, tangent, spec in moving if tangent is not None and holds_floats(spec.dtype)}
    results = dict(zip(form.results, step.specs(specs), strict=True))
    wanted = [path for path, spec in results.items() if holds_floats(spec.dtype)]
    found = derived.run("jvp", step, library, operands, given, wanted)
    return [
        _fitted(form, library, path, found.get(path), spec) if path in wanted else None
        for path, spec in results.items()
    ]


def second_derivative(form: Form) -> CompileError:
    """The error for the derivative of a derivative, on the kernel's line."""
    ref = form.kernel._family.ref
    assert ref.snapshot is not None
    source = next(source for source in ref.snapshot.sources if source.module == ref.module)
    heads = (re.match(rf"def\s+({re.escape(ref.name)})\b", line) for line in source.text.split("\n"))
    spans = [Span(source, number, *head.span(1)) for number, head in enumerate(heads, 1) if head] or [Span(source, 1)]
    remedy = "give the function a vjp= that is made of other functions, or of the framework's own operations"
    return CompileError([Diagnostic(spans[-1], f"`{ref.name}` has no second derivative", remedy)])
