"""Reading a constant table at compile time."""

from __future__ import annotations

import operator
from functools import reduce

from kernelmacro.compiler import ir
from kernelmacro.compiler.operations.table import constant


def table_position(pointer: ir.Expr) -> tuple[ir.Buffer, int] | None:
    """The constant table that the pointer is in, and how far in, where both are known."""
    if isinstance(pointer, ir.Buffer):
        return (pointer, 0) if pointer.space == "table" else None
    match pointer:
        case ir.Op("element_address", (base, ir.Const(offset))) if inner := table_position(base):
            return inner[0], inner[1] + int(offset)
    return None


def folded_load(load: ir.Load) -> ir.Expr:
    """The element itself, if it lies at a known position in a table."""
    if not isinstance(load.offset, ir.Const) or (known := table_position(load.pointer)) is None:
        return load
    table, position = known[0], known[1] + int(load.offset.value)
    if not 0 <= position < table.count:
        return load
    element = reduce(operator.getitem, load.path, table.data[position])
    return constant(bool(element) if element.dtype == bool else element)
