"""`km.vjp` and `km.jvp`: the derivatives of one function, with no framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelmacro.functions import derivatives
from kernelmacro.functions.forms import Form
from kernelmacro.functions.function import Function
from kernelmacro.functions.libraries import Library
from kernelmacro.functions.trees import Node, gradient_like, leaves_like
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import Path, path_text
from kernelmacro.runtime.guards.scalars import shown
from kernelmacro.runtime.kernel import Kernel


def vjp(f: Function, /, *args: Any, **constants: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """The result of `f(*args, **constants)`, and a function from its cotangents to a gradient for each of `args`.

    The cotangents have the form of the result, and None stands for zeros. An argument that holds no float has the
    gradient None. No gradient is computed for an argument that is passed by keyword.
    """
    expect_function(f, "vjp")
    step, library, leaves, _ = f.bind(args, constants)
    form, nodes = step.form, _nodes(f, step.form, args, constants)
    results = library.apply(step, list(leaves.values()))
    # The caller may change an array before it calls the pullback.
    operands = [library.copy(leaf) if _is_array(leaf) else leaf for leaf in leaves.values()]
    kept = list(map(library.copy, results)) if form.rule else None
    wanted = [any(path[0] == node.path[0] for node in nodes) for path in form.paths]
    specs = list(map(library.spec, results))

    def pullback(*given: Any) -> tuple[Any, ...]:
        several = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
        is_bare = len(form.returned) == 1 == len(given) and not isinstance(given[0], tuple)
        if len(listed := given if is_bare else several) != len(form.returned):
            raise ArgumentError(f"{f.__name__}(): expected {len(form.returned)} cotangents, but got {len(listed)}")
        present = [value for path, value in zip(form.returned, listed, strict=True) if path]
        cotangents = [
            _like(f, library, value, spec, "cotangent", path) if derivatives.holds_floats(spec.dtype) else None
            for path, value, spec in zip(form.results, present, specs, strict=True)
        ]
        found = derivatives.pull_back(step, library, operands, kept, cotangents, wanted)
        gradients = {
            path: gradient if is_array or gradient is None else library.number(gradient)
            for (path, _, is_array, _), gradient in zip(form.operands, found, strict=True)
        }
        return tuple(gradient_like(node, gradients) for node in nodes)

    return form.present(results), pullback


def jvp(f: Function, args: Sequence[Any], tangents: Sequence[Any], /, **constants: Any) -> tuple[Any, Any]:
    """The result of `f(*args, **constants)`, and its tangents, which are None for a result that holds no float.

    There is a tangent for each of `args`, with the same structure. None stands for zeros.
    """
    expect_function(f, "jvp")
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list) and len(args) == len(tangents)):
        raise ArgumentError("jvp(f, args, tangents) takes two tuples of one length, as in jvp(f, (x,), (dx,))")
    step, library, leaves, _ = f.bind(tuple(args), constants)
    form, given = step.form, dict[Path, Any]()
    for node, tangent in zip(_nodes(f, form, tuple(args), constants), tangents, strict=True):
        given |= leaves_like(node, tangent, "tangent")
    directions = []
    for operand, leaf in zip(form.operands, leaves.values(), strict=True):
        spec = derivatives.spec_of(operand, leaf, library)
        value = given.get(operand.path) if derivatives.holds_floats(spec.dtype) else None
        directions.append(_like(f, library, value, spec, "tangent", operand.path))
    operands = list(leaves.values())
    results, slopes = library.apply(step, operands), derivatives.push_forward(step, library, operands, directions)
    return form.present(results), form.present(slopes)


def expect_function(f: object, caller: str) -> None:
    if not isinstance(f, Function):
        remedy = "" if isinstance(f, Kernel) else "; to differentiate several together, use PyTorch or JAX"
        got = "the kernel itself" if isinstance(f, Kernel) else shown(f)
        raise ArgumentError(f'{caller}(): expected what kernel.function("y") gives, but got {got}{remedy}')


def _nodes(f: Function, form: Form, args: tuple[Any, ...], constants: dict[str, Any]) -> list[Node]:
    by_name = {node.path[0]: node for node in form.arguments}
    return [by_name[name] for name in f.positional(args, constants)]


def _is_array(leaf: Any) -> bool:
    return not isinstance(leaf, int | float | complex | np.generic)


def _like(f: Function, library: Library, value: Any, spec: Any, what: str, path: Path) -> Any:
    """The tangent or cotangent as an array of that shape and dtype."""
    if value is None:
        return None
    whose = f"{f.__name__}(): expected the {what} of `{path_text(path)}`"
    given = library.spec(value) if hasattr(value, "shape") else np.asarray(value)
    if tuple(given.shape) != spec.shape:
        raise ArgumentError(f"{whose} to have the shape {spec.shape}, but got {tuple(given.shape)}")
    if given.dtype.kind in "OSU" or (given.dtype.kind == "c" != spec.dtype.kind):
        raise ArgumentError(f"{whose} to hold {spec.dtype}, but got {given.dtype}")
    return library.converted(value, spec.dtype)
