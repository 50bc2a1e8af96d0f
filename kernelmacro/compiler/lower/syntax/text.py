"""f-strings, `print` and messages. The device sends numbers, and the host formats them as Python does."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.lower.data.arithmetic import all_of, integer
from kernelmacro.compiler.lower.data.constants import is_compile_time, unlift
from kernelmacro.compiler.lower.data.elements import value_of
from kernelmacro.compiler.lower.state.frame import Frame, lowers
from kernelmacro.compiler.lower.storage import sweeps
from kernelmacro.compiler.lower.storage.addresses import in_range
from kernelmacro.compiler.lower.values.identity import now
from kernelmacro.compiler.lower.values.kinds import AnyArray, Lazy, Static, Struct, Tensor, Tuple, Value, Vector, View
from kernelmacro.compiler.lower.values.numbers import as_number, is_scalar
from kernelmacro.compiler.lower.values.types import describe
from kernelmacro.frontend.items import NotUsable

_MOST_FAULT_WORDS = 8
_CONVERSIONS = {"s": str, "r": repr, "a": ascii}
_Field = tuple[Value, str, str]  # a value with its conversion and its format


@dataclass
class Message:
    """A `str.format` template and its values."""

    frame: Frame
    template: str = ""
    values: list[ir.Expr] = field(default_factory=list)

    def add_text(self, text: str) -> None:
        self.template += text.replace("{", "{{").replace("}", "}}")

    def add_value(self, value: Value, conversion: str, spec: str = "") -> None:
        if is_compile_time(value) and not (isinstance(value, Vector) or _holds_arrays(value)):
            self.add_text(_formatted(unlift(value), conversion, spec))
        elif is_scalar(value):
            value = as_number(value)
            _formatted(ir.number_type(value).python_type(0), conversion, spec)
            self.template += f"{{{len(self.values)}{conversion and '!'}{conversion}{spec and ':'}{spec}}}"
            self.values.append(value)
        elif isinstance(value, AnyArray):
            self._add_array(value, conversion, spec)
        elif isinstance(value, Tuple) and value.named and not spec:
            self._add_items(f"{value.named.__name__}(", [f"{name}=" for name in value.named._fields], value.items, ")")
        elif isinstance(value, Struct) and not spec:
            self._add_items(f"{value.type.item.name}(", [f"{name}=" for name, _ in value.type.fields], value.items, ")")
        elif isinstance(value, Tuple | Vector) and not spec:
            is_tuple = isinstance(value, Tuple)
            closing = ",)" if is_tuple and len(value.items) == 1 else ")"
            self._add_items("(" if is_tuple else "Vector(", [""] * len(value.items), value.items, closing)
        else:
            raise NotUsable(f"a kernel cannot format {describe(value)}", "show its elements one by one")

    def _add_array(self, array: AnyArray, conversion: str, spec: str) -> None:
        """The field names its first value and each capacity. A `?` marks a length that comes before the elements."""
        frame, of = self.frame, sweeps.element_type(array)
        _formatted(np.zeros([1] * len(array.shape), of.dtype), conversion, spec)
        held, lengths = _held(frame, array), sweeps.lengths_of(frame, array)
        axes = "".join(f" {count.capacity}{'?' * (count.constant is None)}" for count in lengths)
        name = f"array[{of.name} {len(self.values)}{axes}]"
        self.template += f"{{{name}{conversion and '!'}{conversion}{spec and ':'}{spec}}}"
        self.values += [count.value for count in lengths if count.constant is None]
        for point in np.ndindex(held.capacities):
            indices = list(map(integer, point))
            is_inside = all_of([in_range(k, count.value) for k, count in zip(indices, lengths, strict=True)])
            number = operations.select(is_inside, sweeps.element(frame, held, indices), operations.cast(ir.FALSE, of))
            self.values.append(frame.temporary(number))

    def _add_items(self, opening: str, labels: Sequence[str], items: Sequence[Value], closing: str) -> None:
        self.add_text(opening)
        for position, (label, item) in enumerate(zip(labels, items, strict=True)):
            self.add_text(", " * bool(position) + label)
            self.add_value(item, "r")
        self.add_text(closing)

    def add_fields(self, fields: Sequence[_Field]) -> None:
        for each in fields:
            self.add_value(*each)

    def add_expression(self, frame: Frame, node: ast.expr) -> None:
        """Adds what `str` gives for it."""
        with frame.at(node):
            self.add_fields(_fields(frame, node))


def _holds_arrays(value: Value) -> bool:
    """NumPy's print options may change before the launch, so even a constant array is formatted then."""
    return isinstance(value, AnyArray) or (isinstance(value, Tuple) and any(map(_holds_arrays, value.items)))


def _held(frame: Frame, array: AnyArray) -> Tensor:
    if not sweeps.can_hold(frame, sweeps.capacities_of(frame, array)):
        message = "a kernel can format only a small array whose shape is known at compile time"
        raise NotUsable(message, f"show a part of it, as in `{array.name or 'a'}[:8]`")
    return sweeps.held(frame, array)


def _as_now(frame: Frame, value: Value) -> Value:
    if isinstance(value, View | Lazy):
        return _held(frame, value)
    if isinstance(value, Tuple | Struct):
        return replace(value, items=tuple(_as_now(frame, item) for item in value.items))
    return value


def _fields(frame: Frame, node: ast.expr) -> list[_Field]:
    if isinstance(node, ast.JoinedStr):
        return [each for part in node.values for each in _fields(frame, part)]
    if not isinstance(node, ast.FormattedValue):
        return [(frame.saved(value_of(frame, node)), "s", "")]
    value = frame.saved(_as_now(frame, value_of(frame, node.value)))
    spec = "" if node.format_spec is None else unlift(value_of(frame, node.format_spec))
    if "{" in spec or "}" in spec:
        raise NotUsable("a kernel cannot pad with a brace", "use another fill character")
    return [(value, chr(node.conversion) if node.conversion > 0 else "", spec)]


def _formatted(value: object, conversion: str, spec: str) -> str:
    try:
        return format(_CONVERSIONS[conversion](value) if conversion else value, spec)
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise NotUsable(f"this cannot be formatted: {error}", "change the format, or convert the value") from None


def fault_message(frame: Frame, node: ast.expr | None) -> Message:
    message = Message(frame)
    if node is not None:
        message.add_expression(frame, node)
    if sum(2 if ir.number_type(value).kind == "c" else 1 for value in message.values) > _MOST_FAULT_WORDS:
        remedy = "`print` the rest first"
        raise NotUsable(f"an error's message is past the limit of {_MOST_FAULT_WORDS} numbers", remedy)
    return message


@lowers(ast.JoinedStr)
def _f_string(frame: Frame, node: ast.JoinedStr) -> Value:
    message = Message(frame)
    message.add_expression(frame, node)
    if message.values or "{array[" in message.template.replace("{{", ""):
        remedy = "write the f-string directly in `print`, `assert` or `raise`"
        raise NotUsable("a kernel has no run-time strings", remedy)
    return Static(message.template.format())


def _printed(frame: Frame, arguments: Sequence[ast.expr]) -> list[tuple[ast.expr, list[_Field]]]:
    """An f-string shows an object as it is at that point, and `print` as it is after the last argument."""
    found: list[tuple[ast.expr, list[_Field], int]] = []
    for argument in arguments:
        with frame.at(argument):
            if isinstance(argument, ast.Starred):
                items = frame.saved(frame.reference(ast.copy_location(ast.Tuple([argument], ast.Load()), argument)))
                assert isinstance(items, Tuple)
                found += [(argument, [(item, "s", "")], now()) for item in items.items]
            else:
                found.append((argument, _fields(frame, argument), now()))
    return [
        (node, fields if isinstance(node, ast.JoinedStr) else [(frame.up_to_date(fields[0][0], since), "s", "")])
        for node, fields, since in found
    ]


def lower_print(frame: Frame, node: ast.Call) -> None:
    settings = {"sep": " ", "end": "\n"}
    for keyword in node.keywords:
        setting = unlift(value_of(frame, keyword.value)) if keyword.arg in (*settings, "flush") else NotImplemented
        if keyword.arg != "flush" and not isinstance(setting, str | None):
            remedy = "the text goes to `sys.stdout`"
            raise NotUsable("in a kernel, `print` takes only the strings `sep` and `end`", remedy)
        if keyword.arg in settings and setting is not None:
            settings[keyword.arg] = setting
    message = Message(frame)
    for position, (argument, part) in enumerate(_printed(frame, node.args)):
        message.add_text(settings["sep"] * bool(position))
        with frame.at(argument):
            message.add_fields(part)
    message.add_text(settings["end"])
    frame.emit_effect(ir.Print(frame.span, message.template, tuple(message.values)))
