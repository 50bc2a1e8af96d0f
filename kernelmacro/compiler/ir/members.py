"""The Op `member_address(pointer, number)`, by which an atomic reaches a field or a lane.

It stands only in an atomic's first operand, so no Load or Store has a pointer into the middle of an element.
"""

from __future__ import annotations

from collections.abc import Iterable

from kernelmacro.compiler import ir
from kernelmacro.model.types import I32, members


def member_address(address: ir.Expr, path: Iterable[str | int]) -> ir.Expr:
    for key in path:
        assert isinstance(address.type, ir.Pointer)
        inner = dict(members(address.type.element))
        number = ir.Const(I32.python_type(list(inner).index(key)), I32)
        address = ir.Op("member_address", (address, number), ir.Pointer(inner[key], address.type.writable))
    return address


def member_path(address: ir.Expr) -> tuple[str | int, ...]:
    """The path that `member_address` was given. It is empty for any other address."""
    match address:
        case ir.Op("member_address", (pointer, ir.Const(number))) if isinstance(pointer.type, ir.Pointer):
            return *member_path(pointer), members(pointer.type.element)[int(number)][0]
    return ()
