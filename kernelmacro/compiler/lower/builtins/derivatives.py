"""`km.stop_gradient`, and the functions by which the library gives its own derivatives."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from kernelmacro import language
from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import surrogates
from kernelmacro.compiler.lower.arrays.elementwise import mapped
from kernelmacro.compiler.lower.calling import duplicates
from kernelmacro.compiler.lower.calling.builtin_registry import CallSite, builtin
from kernelmacro.compiler.lower.calling.derivatives import stopped
from kernelmacro.compiler.lower.data.constants import unlift
from kernelmacro.compiler.lower.state.frame import Frame
from kernelmacro.compiler.lower.values.kinds import Value
from kernelmacro.compiler.lower.values.numbers import as_number
from kernelmacro.language import for_library
from kernelmacro.model.types import BOOL


@builtin(language.stop_gradient)
def _stop_gradient(site: CallSite, value: Value) -> Value:
    """It is a copy in every kernel, since it must be one in a derived kernel."""
    value = duplicates.call(site.frame, copy.deepcopy, [value], {})
    return stopped(site.frame, value) if site.frame.unit.options.derived else value


@builtin(for_library.is_derived)
def _is_derived(site: CallSite) -> Value:
    return ir.Const(site.frame.unit.options.derived is not None, BOOL)


def _of_numbers(frame: Frame, numbers: Sequence[Value]) -> Value:
    return surrogates.derived_as(*map(as_number, numbers))


@builtin(for_library.derived_as)
def _derived_as(site: CallSite, value: Value, surrogate: Value) -> Value:
    return mapped(site.frame, _of_numbers, [value, surrogate])


@builtin(for_library.refused)
def _refused(site: CallSite, source: Value, subject: Value) -> Value:
    return surrogates.refused(as_number(source), unlift(subject))
