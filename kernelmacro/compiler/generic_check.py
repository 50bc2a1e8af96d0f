"""Finds the mistakes of a generic kernel that remain whatever types it is given."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from importlib.util import find_spec

from kernelmacro import frontend
from kernelmacro.compiler.lower import lower
from kernelmacro.compiler.optional_cases import optional_cases, unavoidable
from kernelmacro.frontend.items import KernelItem
from kernelmacro.model.diagnostics import Diagnostic
from kernelmacro.model.instance import Request
from kernelmacro.model.signature import Bindings, Frozen, Generic
from kernelmacro.model.types import SCALARS, Type

_LIKELIEST_FIRST = "f32 i32 c64 f64 i64 u32 u64 c128 f16 u8 i8 u16 i16 bf16 f8e4m3"
_RANKS = (1, 2, 0, 3, 4, 5, 6)
_MOST_TRIALS = 128


def check_generic(kernel: KernelItem) -> list[Diagnostic]:
    """The errors that every choice of the bounded types, and of the number of axes, gives."""
    cases = optional_cases(kernel.signature, {})
    return unavoidable([(case, _common_errors(kernel, case)) for case in cases], strictly=True)


def _common_errors(kernel: KernelItem, case: Bindings) -> list[Diagnostic]:
    """A sound kernel is lowered once."""
    generics = kernel.signature.generics
    choices: dict[str, Sequence[Frozen]] = {each.name: types for each in generics if (types := _candidates(each))}
    if math.prod(map(len, choices.values())) > _MOST_TRIALS:
        choices = {}
    choices |= {generic.name: _RANKS for generic in generics if generic.kind == "axes"}
    common: list[Diagnostic] | None = None
    with frontend.deep_recursion():
        for trial in itertools.islice(itertools.product(*choices.values()), _MOST_TRIALS * len(_RANKS)):
            request = Request(kernel.ref, case | dict(zip(choices, trial, strict=True)), kernel.options)
            errors = lower(kernel, request, is_trial=True).errors
            spans = {error.span for error in errors}
            common = errors if common is None else [error for error in common if error.span in spans]
            if not common:
                break
    return common or []


def _candidates(generic: Generic) -> list[Type]:
    if generic.bound is None:
        return list(generic.choices)
    types = (SCALARS[name] for name in _LIKELIEST_FIRST.split())
    return [known for known in types if generic.accepts(known) and (not known.ml_name or find_spec("ml_dtypes"))]
