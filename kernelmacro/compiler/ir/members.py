"""The Op `member_address(pointer, number)`, by which an atomic reaches a field or a lane.

It stands only in an atomic's first operand. The only other pointers into the middle of an element are those of views of
a vector's or a tensor's numbers, which come from a `reinterpret`.
"""

from __future__ import annotations

from collections.abc import Iterable

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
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


def opened_arrays(kernel: ir.Kernel) -> set[ir.Allocation]:
    """The arrays that are reached both by their elements and by the numbers within, or share a pointer with those."""
    pointers = [node for node in walk.every_node(kernel.function) if isinstance(node.type, ir.Pointer)]
    casts = (node for node in pointers if isinstance(node, ir.Op) and node.name == "reinterpret")
    found = {array for node in casts for array in ir.arrays_of(node)}
    groups = {frozenset(ir.arrays_of(node)) for node in pointers} if found else set()
    while more := {array for group in groups if group & found for array in group} - found:
        found |= more
    return found
