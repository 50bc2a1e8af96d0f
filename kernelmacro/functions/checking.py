"""Compares a function's derivatives with finite differences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelmacro.functions import derivatives
from kernelmacro.functions.forms import Step
from kernelmacro.functions.function import Function
from kernelmacro.functions.libraries import NUMPY
from kernelmacro.functions.transforms import expect_function
from kernelmacro.model.diagnostics import CompileError
from kernelmacro.runtime.arrays.creation import to_device
from kernelmacro.runtime.errors import ArgumentError
from kernelmacro.runtime.guards.description import path_text

_Array = np.ndarray[Any, Any]
_DIRECTIONS = 2  # for each operand
_STEPS = (1.0, 1 / 8, 8.0, 1 / 64)  # times the usual step: a kink or rounding may spoil one, but hardly all


def disagreement(f: Function, args: tuple[Any, ...], constants: dict[str, Any], rtol: float | None) -> str | None:
    """Says where a derivative differs from the finite differences, if one does."""
    expect_function(f, "check_gradients")
    step, library, leaves, _ = f.bind(args, constants)
    form, checked, rng = step.form, f.positional(args, constants), np.random.default_rng(0)
    operands = [
        _on_host(leaf, library) if operand.is_array else library.host_value(leaf)
        for operand, leaf in zip(form.operands, leaves.values(), strict=True)
    ]
    specs = [derivatives.spec_of(*pair, NUMPY) for pair in zip(form.operands, operands, strict=True)]
    wanted = [p[0] in checked and derivatives.holds_floats(s.dtype) for p, s in zip(form.paths, specs, strict=True)]
    results = NUMPY.run(step, operands)
    if not any(wanted) or not any(derivatives.holds_floats(result.dtype) for result in results):
        raise ArgumentError(f"check_gradients(): {f.__name__} has no gradient here: it takes or returns no floats")
    weights = [
        _random(rng, each.shape, each.dtype) if derivatives.holds_floats(each.dtype) else None for each in results
    ]
    if form.rule:  # it may be written for the caller's library
        theirs = [weight if weight is None else library.converted(weight, weight.dtype) for weight in weights]
        given = list(leaves.values())
        found = derivatives.pull_back(step, library, given, library.apply(step, given), theirs, wanted)
        gradients = [gradient if gradient is None else _on_host(gradient, library) for gradient in found]
    else:
        gradients = derivatives.pull_back(step, NUMPY, operands, results, weights, wanted)
    for at in (at for at, is_wanted in enumerate(wanted) if is_wanted):
        start = np.asarray(operands[at], specs[at].dtype)
        precision = max(_epsilon(part.dtype) for array in (start, *results) for part in _parts(array))
        for _ in range(_DIRECTIONS if start.size else 0):
            check = _Check(step, operands, at, start, _random(rng, start.shape, start.dtype), precision, rtol)
            if problem := check.run(results, weights, gradients[at]):
                return f"{f.__name__}: with respect to `{path_text(form.paths[at])}`, {problem}"
    return None


class _Check:
    """Both modes, along one direction in one operand."""

    def __init__(
        self, step: Step, operands: list[Any], at: int, start: _Array, along: _Array, eps: float, rtol: float | None
    ) -> None:
        self._step, self._operands, self._at = step, operands, at
        self._start, self._direction, self._eps = start, along, eps
        self._rtol = min(0.05, 30 * eps ** (2 / 3) + 1e-6) if rtol is None else rtol

    def run(self, results: list[_Array], weights: list[Any], gradient: Any) -> str | None:
        """The first step's disagreement, unless another step agrees."""
        problems = []
        for scale in _STEPS:
            if not (problem := self._compare(scale, results, weights, gradient)):
                return None
            problems.append(problem)
        return problems[0]

    def _compare(self, scale: float, results: list[_Array], weights: list[Any], gradient: Any) -> str | None:
        start, form = _flat(self._start), self._step.form
        size = scale * self._eps ** (1 / 3) * (np.median(abs(start[np.isfinite(start)]), overwrite_input=True) or 1)
        ends = [_unflat(start + sign * size * _flat(self._direction), self._start) for sign in (1, -1)]
        with np.errstate(invalid="ignore"):  # an infinite element stays where it is
            moved = np.nan_to_num(_flat(ends[0]) - _flat(ends[1])) / (2 * size)  # after rounding to the operand's type
            ahead, behind = (NUMPY.run(self._step, self._with(self._operands, end)) for end in ends)
            slopes = [(_flat(a) - _flat(b)) / (2 * size) for a, b in zip(ahead, behind, strict=True)]
        for slope, a, b in zip(slopes, ahead, behind, strict=True):
            slope[_flat(a) == _flat(b)] = 0
        if not moved.any():
            return "no step was large enough to change it"
        noises = [2 * self._eps * np.nan_to_num(abs(_flat(result)), posinf=0) / size for result in results]
        for path, tangent, slope, noise in zip(form.results, self._tangents(moved), slopes, noises, strict=False):
            if tangent is not None and slope.size:
                error = abs(_flat(tangent) - slope) - noise
                if not error.max() <= self._rtol * abs(slope).max():
                    worst = int(np.argmax(error))
                    return (
                        f"forward mode gives {_flat(tangent)[worst]:.6g} for number {worst} of `{path_text(path)}`, "
                        f"but finite differences give {slope[worst]:.6g}"
                    )
        weighed = [
            (_flat(w), slope, noise) for w, slope, noise in zip(weights, slopes, noises, strict=True) if w is not None
        ]
        expected, noise = (np.concatenate([each[0] * each[part] for each in weighed]) for part in (1, 2))
        got = _flat(gradient) @ moved
        if not abs(got - expected.sum()) <= self._rtol * np.linalg.norm(expected) + np.linalg.norm(noise):
            return f"reverse mode gives the slope {got:.6g}, but finite differences give {expected.sum():.6g}"
        return None

    def _with(self, operands: list[Any], value: _Array) -> list[Any]:
        is_array = self._step.form.operands[self._at].is_array
        return [*operands[: self._at], value if is_array else value[()], *operands[self._at + 1 :]]

    def _tangents(self, moved: _Array) -> list[Any]:
        direction = _unflat(moved, self._start)
        try:
            tangents = self._with([None] * len(self._operands), direction)
            return derivatives.push_forward(self._step, NUMPY, self._operands, tangents)
        except CompileError:
            if self._step.form.rule is None:
                raise
            return []  # the rule is there because the compiler cannot derive the kernel


def _on_host(array: Any, library: Any) -> _Array:
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    return to_device(array.detach().resolve_conj() if hasattr(array, "detach") else array).numpy()


def _parts(array: _Array) -> Iterator[_Array]:
    """Views of all the real floats in an array."""
    if array.dtype.names:
        yield from (part for name in array.dtype.names for part in _parts(array[name]))
    elif array.dtype.kind == "c":
        yield from (array.real, array.imag)
    elif derivatives.holds_floats(array.dtype):
        yield array


def _flat(array: Any) -> _Array:
    return np.concatenate([np.zeros(0), *(part.astype(float).ravel() for part in _parts(np.asarray(array)))])


def _unflat(numbers: _Array, like: _Array) -> _Array:
    array, first = like.copy(), 0
    for part in _parts(array):
        part[...] = numbers[first : first + part.size].reshape(part.shape)
        first += part.size
    return array


def _random(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Array:
    """No number is near 0, so that none escapes the check."""
    zeros = np.zeros(shape, dtype)
    count = _flat(zeros).size
    return _unflat(rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count), zeros)


def _epsilon(dtype: np.dtype[Any]) -> float:
    if dtype.isbuiltin == 1:
        return float(np.finfo(dtype).eps)
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
