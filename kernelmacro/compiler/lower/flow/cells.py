"""Python's late binding for nested functions.

Only a name's own function can assign it, and that function waits during any call that it makes. So the values that a
closure reads are taken whenever it leaves their function: in a call, or by being returned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from kernelmacro.compiler.lower.state.frame import Frame, Unresolved
from kernelmacro.compiler.lower.values.kinds import (
    NONE,
    Cell,
    Closure,
    Series,
    Static,
    Tuple,
    Unknown,
    Unreadable,
    Value,
)
from kernelmacro.frontend.items import NotUsable

_Holder = Closure | Tuple | Series


def depth_of(frame: Frame) -> int:
    return len(frame.call.chain)


def cells_in(value: Value) -> Iterator[Cell]:
    if isinstance(value, _Holder):
        yield from value.cells if isinstance(value, Closure) else ()
        for item in value.items:
            yield from cells_in(item) if isinstance(item, _Holder) else ()


def _map_cells(value: Value, change: Callable[[Cell, Value], tuple[Cell, Value]]) -> Value:
    if not isinstance(value, _Holder) or not any(cells_in(value)):
        return value
    items = [_map_cells(item, change) for item in value.items]
    if not isinstance(value, Closure):
        return replace(value, items=tuple(items))
    pairs = list(map(change, value.cells, items))
    return Closure(value.function, tuple(cell for cell, _ in pairs), (*(v for _, v in pairs), *items[len(pairs) :]))


def present_value(frame: Frame, name: str) -> Value:
    """What a cell holds. If it cannot be read, that is a mistake only in a function that goes on to read it."""
    value = frame.flow.env.get(name)
    if isinstance(value, Unknown):
        raise Unresolved(value.compile_time)
    if value is None:
        value = Unreadable(f"`{name}` is not assigned yet", f"assign `{name}` before the function is called")
    elif isinstance(value, Series) and value.kind != "range":
        value = Unreadable(f"`{name}` is an iterator, which a first use empties", "make it in the nested function")
    return Static(value) if isinstance(value, Unreadable) else value


def filled(frame: Frame, value: Value, within: tuple[str, ...] = ()) -> Value:
    """The value, with what this function's names hold now in its cells."""

    def fill(cell: Cell, item: Value) -> tuple[Cell, Value]:
        if cell.home != depth_of(frame):
            return cell, item
        if cell.name in within:
            remedy = "move it to the top level of the module, under `#[device]`"
            raise NotUsable(f"the nested function `{cell.name}` refers to itself", remedy)
        return cell, filled(frame, present_value(frame, cell.name), (*within, cell.name))

    return _map_cells(value, fill)


def emptied(frame: Frame, value: Value) -> Value:
    """For a value that comes back from a call."""
    return _map_cells(value, lambda cell, item: (cell, NONE if cell.home == depth_of(frame) else item))


def sealed(frame: Frame, value: Value) -> Value:
    """The value, with cells that keep what this function's names hold now."""

    def seal(cell: Cell, item: Value) -> tuple[Cell, Value]:
        return Cell(cell.name, None) if cell.home == depth_of(frame) else cell, item

    return _map_cells(filled(frame, value), seal)


def frozen(frame: Frame, value: Value) -> Value:
    """For a call that is made later, and perhaps in another function: every cell keeps what it holds now."""
    return _map_cells(filled(frame, value), lambda cell, item: (Cell(cell.name, None), item))
