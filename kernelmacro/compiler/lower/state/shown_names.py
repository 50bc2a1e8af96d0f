"""Keeps the names that users never wrote out of messages: those of the built-in functions and of generators' loops."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Value

_IN_A_GENERATOR = re.compile(r"(?<=\w)''\d+")
_OF_A_RECIPE = re.compile(r"`(result|item)'\d+`")
_OF_THE_PRELUDE = re.compile(r"`(total|best|item)`")


def named(value: Value, variable: str, in_prelude: bool) -> Value:
    """The value as the variable holds it. Messages call an array by the latest name that the user gave it."""
    if isinstance(value, Lazy) and not value.owner:
        value = replace(value, owner=variable)
    if not isinstance(value, AnyArray) or in_prelude:
        return value
    written = _IN_A_GENERATOR.sub("", variable)
    return value if "'" in written else replace(value, name=written)


def written_names(variables: Iterable[str]) -> list[str]:
    return [name for variable in variables if (name := _IN_A_GENERATOR.sub("", variable)).isidentifier()]


def as_written(message: str, in_prelude: bool) -> str:
    """The message in the user's own names."""
    internal = _OF_THE_PRELUDE if in_prelude else _OF_A_RECIPE
    message = internal.sub(lambda name: "an item" if name[1] == "item" else "the result so far", message)
    return re.sub(r"`[^`]*`", lambda code: _IN_A_GENERATOR.sub("", code[0]), message)
