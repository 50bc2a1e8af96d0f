"""The case of a device function that a call's `None`s and ranks choose."""

from __future__ import annotations

from collections.abc import Iterator

from kernelmacro.compiler.lower.data.arithmetic import integer
from kernelmacro.compiler.lower.state.flow import Env
from kernelmacro.compiler.lower.values.kinds import Struct, Tuple, Value, View, is_none
from kernelmacro.compiler.lower.values.types import describe, type_value
from kernelmacro.frontend.items import NotUsable
from kernelmacro.model.cases import Case, undecided, with_lengths
from kernelmacro.model.signature import Signature
from kernelmacro.model.types import ArrayType, Type, members, starred_axis


def case_of(signature: Signature, given: Env) -> tuple[Case, Env]:
    """The case, and values for the generics that only arguments which are `None` would have decided."""
    absent = [name for name in signature.optional if is_none(given[name])]
    left_open, ranks = undecided(signature, absent), {}
    for name, declared, *_ in reversed(signature.parameters):
        for pattern, view in _arrays(declared, given[name]) if isinstance(declared, Type) else ():
            if (at := starred_axis(pattern)) is not None:
                if len(view.shape) < len(pattern.shape) - 1:
                    message = f"the parameter `{name}` is `{declared}`, and this is {describe(view)}"
                    raise NotUsable(message, "pass an array with more axes")
                axes, lengths = list(with_lengths(pattern, range(len(view.shape))))[at]
                ranks[axes] = len(lengths) if isinstance(lengths, tuple) else 0
    case = Case(signature, ranks | dict.fromkeys(absent))
    values = ((name, value) for name, value in left_open.items() if name not in case.axes)
    return case, {name: integer(value) if isinstance(value, int) else type_value(value) for name, value in values}


def _arrays(declared: Type, value: Value) -> Iterator[tuple[ArrayType, View]]:
    if isinstance(declared, ArrayType) and isinstance(value, View):
        yield declared, value
    elif isinstance(value, Tuple | Struct):
        for (_, member), item in zip(members(declared), value.items, strict=False):
            yield from _arrays(member, item)


def regrouped(case: Case, generics: Env) -> Env:
    """The generics as the body reads them, with a tuple for each `*B`."""
    return {name: Tuple(v) if isinstance(v, tuple) else v for name, v in case.regrouped(generics).items()}
