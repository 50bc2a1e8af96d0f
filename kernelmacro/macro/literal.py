"""Plain data, spelled as the Python expression that rebuilds it in a generated module."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import Any

import numpy as np

from kernelmacro.macro.wrapping import wrapped
from kernelmacro.model.imports import text_digest
from kernelmacro.model.snapshot import ItemRef, Snapshot
from kernelmacro.model.types import ScalarType, scalar_type

ABI = "_km"  # what generated modules call kernelmacro.abi.v1
SNAPSHOT = "_km_snapshot"
_REFERENCE = "_km_ref"


def literal(value: Any) -> str:
    """The expression for a Frozen, a record of the model, or a tuple or dict of these."""
    if isinstance(value, ScalarType):
        return f"{ABI}.{value!r}"
    if isinstance(value, ItemRef) and not value.text_digest:  # another library's function
        return f"{ABI}.{value!r}"
    if isinstance(value, ItemRef):
        return f"{_REFERENCE}({value.module!r}, {value.name!r})"
    if isinstance(value, np.generic):
        return f"{literal(scalar_type(value.dtype))}.dtype.type({literal(value.item())})"
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return f"{ABI}.{type(value).__name__}({', '.join(arguments(value))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, complex):
        return f"{ABI}.COMPLEX.python_type({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' if math.copysign(1, value) < 0 else ''}{ABI}.np.{abs(value)}"
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)  # Python limits the length of decimal integers
    if value is ...:
        return "..."
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    raise TypeError(f"{value!r} has no literal")


def reference_function(snapshot: Snapshot) -> str:
    """The definition of the function that the literal of an ItemRef calls."""
    digests = {source.module: text_digest(source.text) for source in snapshot.sources}
    return "\n".join(
        [
            f"def {_REFERENCE}(module, name):",
            wrapped(literal(digests), "    text_digests = "),
            f"    return {ABI}.ItemRef(module, name, text_digests[module], {SNAPSHOT})",
        ]
    )


def arguments(record: Any) -> list[str]:
    """The constructor's arguments for a named tuple or a dataclass, without those that have their default."""
    if dataclasses.is_dataclass(record):
        fields = {field.name: field.default for field in dataclasses.fields(record)}
    else:
        fields = {name: record._field_defaults.get(name, dataclasses.MISSING) for name in record._fields}
    spelled = []
    for name, default in fields.items():
        text = literal(getattr(record, name))
        if default is dataclasses.MISSING:
            spelled.append(text)
        elif text != literal(default):
            spelled.append(f"{name}={text}")
    return spelled


def long_string(text: str) -> str:
    """A triple-quoted literal that starts on a new line."""
    quote = "'" if '"""' in text else '"'
    escaped = re.sub(rf"\\|{quote}(?={quote * 2}|\Z)", r"\\\g<0>", text)
    escaped = re.sub(r"[^\n -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], escaped)
    return f"{quote * 3}\\\n{escaped}{quote * 3}"
