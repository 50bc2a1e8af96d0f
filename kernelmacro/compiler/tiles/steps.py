"""What a block does together. Between these, a tile's scalar statements stand as they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays.rewriting import substituted, with_afters
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.spelling import call
from kernelmacro.compiler.operations.table import Operation
from kernelmacro.compiler.tiles import instructions
from kernelmacro.compiler.tiles.integers import Int, add, as_expr, mul, plain
from kernelmacro.compiler.tiles.layouts import Layout
from kernelmacro.model.diagnostics import Span
from kernelmacro.model.layout import layout
from kernelmacro.model.types import F32, INT, ScalarType

# A reduction may give either of two equal zeros, so it can use the GPU's one instruction.
_EXTREMES = {
    name: Operation(f"either_{name}", getattr(np, name), {"f": call(f"km::either_{name}")})
    for name in ("minimum", "maximum")
}


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class TileArray(ir.Buffer):
    """An array of which the tile has one. It has no axis of length 1."""

    dims: tuple[int, ...] | None  # None if it is reached through pointers, and so lives in shared memory throughout
    span: int | None = None  # for an operand of a product, which lies in shared memory: as in Panels, or 0 for rows
    is_packed: bool = False  # it is a left operand that stays in registers, two numbers to each

    @property
    def itemsize(self) -> int:
        return layout(self.type.element).itemsize

    @property
    def panels(self) -> instructions.Panels:
        return instructions.Panels(dims_of(self)[0], self.span or 0)


def new_array(name: str, of: ScalarType, dims: Sequence[int], span: int | None = None) -> TileArray:
    pointer = ir.Pointer(of.sized, True, (ir.Allocation(name, "local", True),))
    return TileArray(name, pointer, "local", math.prod(dims), dims=tuple(dims), span=span)


def is_array(pointer: ir.Expr) -> bool:
    """Whether it is a tile's array, or is yet to become one."""
    return isinstance(pointer.type, ir.ArrayValue) or (isinstance(pointer, TileArray) and pointer.dims is not None)


def dims_of(array: ir.Expr) -> tuple[int, ...]:
    if isinstance(array.type, ir.ArrayValue):
        return tuple(length for length in array.type.shape if length != 1)
    assert isinstance(array, TileArray)
    return array.dims or ()


def element_type(array: ir.Expr) -> ScalarType:
    assert isinstance(array.type, ir.Pointer)
    assert isinstance(array.type.element, ScalarType)
    return array.type.element


def element(array: ir.Expr, indices: Iterable[Int] = ()) -> ir.Load:
    dims = dims_of(array)
    terms = (mul(as_expr(index), math.prod(dims[axis + 1 :])) for axis, index in enumerate(indices))
    return ir.Load(array, as_expr(add(*terms)), (), element_type(array))


def whole_axes(dims: Iterable[int]) -> tuple[ir.Axis, ...]:
    return tuple(ir.Axis(ir.Var("k", INT), ir.Const(length, INT), length) for length in dims)


def counters(axes: Iterable[ir.Axis]) -> list[ir.Var]:
    return [axis.counter for axis in axes]


def capacities(axes: Iterable[ir.Axis]) -> list[int]:
    return [axis.capacity or 0 for axis in axes]


def capacity_of(axis: ir.Axis) -> int | None:
    length = plain(axis.length)
    return length if axis.capacity is None and isinstance(length, int) else axis.capacity


@dataclass(frozen=True, slots=True, eq=False)
class Node(ir.Each):
    """Every thread of the block takes part. Its body shows which arrays it reads and writes."""

    @property
    def last_store(self) -> ir.Store:
        store = self.body[-1]
        assert isinstance(store, ir.Store)
        return store

    @property
    def target(self) -> TileArray:
        array = self.last_store.target.pointer
        assert isinstance(array, TileArray)
        return array


@dataclass(frozen=True, slots=True, eq=False)
class Declaration(Node):
    """From here on, nothing needs the array's earlier elements."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Step(Node):
    """An Each that holds no other sweep of the block's. Its capacities are known and above 1."""

    fills: bool = False  # its last statement defines a whole array with these axes, so anything may go in the padding
    collides: bool = False  # two points may update one element
    layout: Layout | None = None


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Operand(Step):
    """Fills an operand of a product, with zeros in the padding."""

    fills: bool = True


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Reduction(Step):
    """Its last statement combines a term with an element of its target, whose axes are the first of the step's."""

    operation: str
    identity: ir.Const
    kept: int
    fills: bool = True


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Multiply(Node):
    """Multiplies two operands on tensor cores."""

    form: instructions.Product
    layout: Layout
    warps: tuple[int, int]  # down and across
    adds: bool  # to what its target holds
    transposed: tuple[bool, bool]  # for each operand, whether its first axis is the one that is summed over
    waits: bool = True  # for `wgmma` to end

    @property
    def operands(self) -> tuple[TileArray, TileArray]:
        left, right = (node.pointer for node in walk.nodes(self.last_store.value) if isinstance(node, ir.Load))
        assert isinstance(left, TileArray)
        assert isinstance(right, TileArray)
        return left, right

    @property
    def depth(self) -> int:
        return dims_of(self.operands[1])[0 if self.transposed[1] else 1]


@dataclass(frozen=True, slots=True, eq=False)
class Alone(ir.Labelled):
    """Scalar statements that one thread runs for the tile."""


def filling(span: Span, array: ir.Expr, axes: Sequence[ir.Axis], value: ir.Expr) -> Step:
    return Step(span, tuple(axes), [ir.Store(span, element(array, counters(axes)), value)], fills=True)


def copying(span: Span, target: ir.Expr, source: ir.Expr) -> Step:
    axes = whole_axes(dims_of(target))
    return filling(span, target, axes, element(source, counters(axes)))


def naming(span: Span, array: ir.Expr) -> ir.Block:
    """A body that only says which array a node is about."""
    return [ir.Store(span, element(array), operations.table.typed(0, element_type(array)))]


def combined(builder: Builder, operation: str, one: ir.Expr, other: ir.Expr) -> ir.Expr:
    other = operations.cast(other, ir.number_type(one))
    if operation in _EXTREMES and one.type is F32:
        return _EXTREMES[operation](one, other)
    result = operations.apply(builder, getattr(np, operation), [one, other])
    assert not isinstance(result, tuple)
    return result


def with_own_variables(body: ir.Block, values: Mapping[ir.Var, ir.Expr]) -> ir.Block:
    """A copy that shares none of the numbers which it assigns, and has those values in place of variables."""
    own = {each: replace(each) for each in walk.assigned(body) if not isinstance(each.type, ir.ArrayValue)}
    return substituted(body, {**own, **values})


def is_leaf(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Sweep | Alone)


def checks_for_others(statement: ir.Statement) -> bool:
    """Whether one thread makes a check there. Later statements rely on it, and may use its index with no check."""
    return isinstance(statement, Alone) and has(statement.body, ir.Check)


def blocks_of(statement: ir.Statement) -> list[ir.Block]:
    """Those of a statement that is no sweep, and those of its Afters."""
    afters = (after.statements for operand in walk.operands(statement) for after in walk.afters(operand))
    return [] if is_leaf(statement) else [*afters, *walk.blocks(statement)]


def outer_statements(block: ir.Block) -> Iterator[ir.Statement]:
    """Each statement that lies in no sweep, before those inside it."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from outer_statements(inner)


def own_nodes(statement: ir.Statement) -> list[ir.Expr]:
    """The expressions of the statement itself, and of its body if it is a leaf."""
    return walk.nodes_in([statement]) if is_leaf(statement) else walk.nodes(*walk.operands(statement))


def with_blocks(statement: ir.Statement, change: Callable[[ir.Block], ir.Block]) -> ir.Statement:
    """Changes the blocks of a statement that is no sweep, and those of its Afters."""
    if is_leaf(statement):
        return statement
    if any(map(walk.afters, walk.operands(statement))):
        statement = walk.map_operands(statement, lambda operand: with_afters(operand, change))
    return walk.map_blocks(statement, change)


def changed(block: ir.Block, change: Callable[[ir.Statement], Iterable[ir.Statement]]) -> ir.Block:
    """Puts statements in the place of each that lies in no sweep, after doing so for those inside it."""
    return [new for each in block for new in change(with_blocks(each, lambda inner: changed(inner, change)))]


def with_values(block: ir.Block, change: Callable[[ir.Expr], ir.Expr | None]) -> ir.Block:
    """Replaces each outermost expression for which `change` gives one. The targets of stores are among them."""

    def expression(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.After):
            return ir.After(with_values(node.statements, change), expression(node.value), node.type)
        return change(node) or walk.map_children(node, expression)

    def statement(old: ir.Statement) -> ir.Statement:
        if isinstance(old, ir.Store):
            target = expression(old.target)
            assert isinstance(target, ir.Load)
            return ir.Store(old.span, target, expression(old.value))
        return walk.map_operands(old, expression)

    return walk.map_statements(block, statement)


def stores_in(block: ir.Block) -> list[ir.Load]:
    return [each.target for each in walk.statements(block) if isinstance(each, ir.Store)]


def loads_in(block: ir.Block) -> list[ir.Load]:
    return [node for node in walk.nodes_in(block) if isinstance(node, ir.Load)]


def variables_in(block: ir.Block) -> set[ir.Var]:
    return {node for node in walk.nodes_in(block) if isinstance(node, ir.Var)}


def arrays_in(block: ir.Block) -> list[TileArray]:
    return list(dict.fromkeys(node for node in walk.nodes_in(block) if isinstance(node, TileArray)))


def has(block: ir.Block, kind: type) -> bool:
    return any(isinstance(each, kind) for each in walk.statements(block))


def jumps_out(block: ir.Block, *, is_in_loop: bool = False, labels: tuple[ir.Label, ...] = ()) -> bool:
    for statement in block:
        if isinstance(statement, ir.Return) or (isinstance(statement, ir.Break | ir.Continue) and not is_in_loop):
            return True
        if isinstance(statement, ir.Leave) and statement.label not in labels:
            return True
        inner = (*labels, statement.label) if isinstance(statement, ir.Labelled) else labels
        loops = is_in_loop or isinstance(statement, ir.For | ir.While)
        if any(jumps_out(each, is_in_loop=loops, labels=inner) for each in walk.blocks(statement)):
            return True
    return False
