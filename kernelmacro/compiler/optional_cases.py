"""The choices of optional arguments that are compiled ahead of any call, and which of their errors count."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from kernelmacro.model.diagnostics import Diagnostic
from kernelmacro.model.signature import Bindings, Signature

_MOST_OPTIONAL = 5  # so 32 instances


def optional_cases(signature: Signature, fixed: Bindings) -> list[Bindings]:
    """Each binds the parameters that it leaves out to None. With too many to try all, it is none of them or all."""
    names = [name for name in signature.optional if name not in fixed]
    counts = range(len(names) + 1) if len(names) <= _MOST_OPTIONAL else (0, len(names))
    return [dict.fromkeys(absent) for count in counts for absent in itertools.combinations(names, count)]


def unavoidable(outcomes: Sequence[tuple[Bindings, list[Diagnostic]]], *, strictly: bool) -> list[Diagnostic]:
    """The errors to report, given those of each case.

    Some may fail, since two arguments may be meant to come together. But one case must compile; and `strictly`, one
    with each parameter given, and one with it left out.
    """
    names = outcomes[-1][0]
    groups = [[errors for _, errors in outcomes]]
    if strictly and len(names) <= _MOST_OPTIONAL:
        choices = itertools.product(names, (False, True))
        groups += ([errors for case, errors in outcomes if (name in case) == absent] for name, absent in choices)
    return next((group[0] for group in groups if all(group)), [])
