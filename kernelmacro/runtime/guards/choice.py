"""Chooses the case of a kernel that has optional parameters or a `*B`, from a call's `None`s and shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernelmacro.model.cases import Case, undecided, with_lengths
from kernelmacro.model.signature import Bindings
from kernelmacro.model.types import ArrayType, VectorType, starred_axis, substitute
from kernelmacro.runtime.guards.arguments import Argument, Reader, take_apart
from kernelmacro.runtime.guards.description import Description, Path, path_text

_MOST_CASES = 256


def choose(declared: Description, given: Mapping[str, Any], read: Reader) -> tuple[Description, list[Argument]]:
    """The description of the call's case, and its arguments taken apart. Raises ArgumentError if it has none."""
    absent = [
        name for name in declared.signature.optional if given[name] is None or declared.fixed.get(name, 0) is None
    ]
    whole = [((name,), of, given[name]) for name, of in declared.parameters.items() if name not in absent]
    arguments = take_apart(declared, whole, read)
    ranks = _ranks(declared, arguments)
    key, known = (*absent, *ranks.items()), declared.cases
    assert known is not None
    if (found := known.get(key)) is None:
        if len(known) >= _MOST_CASES:
            known.clear()
        found = known[key] = _describe(declared, absent, ranks)
    assert found.case is not None
    return found, [(path, found.case.type(of), value) for path, of, value in arguments]


def _describe(declared: Description, absent: list[str], ranks: Bindings) -> Description:
    case, tuning = Case(declared.signature, declared.fixed | ranks | dict.fromkeys(absent)), declared.autotune
    left_open = undecided(declared.signature, absent)
    left_open |= {axis: 0 for name in left_open for axis in case.axes.get(name, ())}  # if a link gave it axes
    return declared.changed(
        signature=case.signature,
        options=case.options(declared.options),
        autotune=tuning and tuning._replace(key=case.shape(tuning.key)),
        chosen=left_open | ranks,
        case=case,
        declared_options=declared.options,
    )


def _ranks(declared: Description, arguments: list[Argument]) -> Bindings:
    """The number of axes in each `*B`. The first array that has it decides, and the others must agree."""
    found: dict[str, tuple[Path, tuple[int, ...]]] = {}
    for path, of, array in arguments:
        if not isinstance(of, ArrayType) or (at := starred_axis(of)) is None:
            continue
        lanes = isinstance(substitute(of.element, declared.fixed), VectorType)
        shape, least = tuple(array.shape), len(of.shape) - 1 + lanes
        if len(shape) < least:
            wanted = f"an array of at least {least} dimension{'s' * (least != 1)} for {of}"
            raise declared.refusal(path, f"expected {wanted}, but got {len(shape)}, with shape {shape}")
        name, lengths = list(with_lengths(of, shape[: len(shape) - lanes]))[at]
        origin, known = found.setdefault(name, (path, lengths))
        if known != lengths:
            wanted = f"*{name} = {known} in {of} (`{path_text(origin)}` sets {name})"
            raise declared.refusal(path, f"expected {wanted}, but got shape {shape}")
        if (rank := declared.fixed.get(name, len(known))) != len(known):
            wanted = f"{rank} ax{'i' if rank == 1 else 'e'}s for *{name} in {of}, which link() fixed"
            raise declared.refusal(path, f"expected {wanted}, but got shape {shape}")
    return {name: len(lengths) for name, (_, lengths) in found.items()}
