"""Finds the mistakes of a generic kernel that remain whatever types it is given."""

from __future__ import annotations

import itertools
import math
from importlib.util import find_spec

from kernelmacro import frontend
from kernelmacro.compiler.lower import lower
from kernelmacro.frontend.items import KernelItem
from kernelmacro.model.diagnostics import Diagnostic
from kernelmacro.model.instance import Request
from kernelmacro.model.signature import Generic
from kernelmacro.model.types import SCALARS, Type

_LIKELIEST_FIRST = "f32 i32 c64 f64 i64 u32 u64 c128 f16 u8 i8 u16 i16 bf16 f8e4m3"
_MOST_TRIALS = 128


def check_generic(kernel: KernelItem) -> list[Diagnostic]:
    """The errors that every choice of the bounded types gives. A sound kernel is lowered once."""
    choices = {generic.name: types for generic in kernel.signature.generics if (types := _candidates(generic))}
    if math.prod(map(len, choices.values())) > _MOST_TRIALS:
        choices = {}
    common: list[Diagnostic] | None = None
    with frontend.deep_recursion():
        for trial in itertools.product(*choices.values()):
            request = Request(kernel.ref, dict(zip(choices, trial, strict=True)), kernel.options)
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
