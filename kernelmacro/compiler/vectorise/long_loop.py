"""Finds a kernel's one long loop, and how its values differ from each thread of a row to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.vectorise.polynomial import row_leaves
from kernelmacro.model.types import F32, F64, ScalarType

_MOST_UNROLLED_ITERATIONS = 16  # the host compiler unrolls a shorter loop, and then vectorises the loop over threads
_HEAVY = 32  # operations on floats in one iteration
IsWanted = Callable[[ir.Statement], bool]


class Spread(IntEnum):
    SAME = 0
    CONSECUTIVE = 1
    SCATTERED = 2


class Level(NamedTuple):
    """A block on the way to the loop, around the statement that is the loop or holds it."""

    before: ir.Block
    statement: ir.Statement
    after: ir.Block


def long_loops(block: ir.Block, is_wanted: IsWanted) -> Iterator[ir.Statement]:
    """Those of the functions that it calls too, once for each call."""
    for statement in walk.statements(block):
        if is_wanted(statement):
            yield statement
        elif isinstance(statement, ir.Call) and isinstance(callee := statement.function, ir.Function):
            # Testing first avoids following every chain of calls, which may take exponential time.
            reached = walk.every_statement(callee)
            if any(map(is_wanted, reached)):
                yield from long_loops(callee.body, is_wanted)


def is_long_loop(statement: ir.Statement) -> bool:
    match statement:
        case ir.For(start=ir.Const(start), stop=ir.Const(stop), step=ir.Const(step)):
            return (int(stop) - int(start)) / int(step) > _MOST_UNROLLED_ITERATIONS
    return isinstance(statement, ir.For | ir.While)


def is_heavy_loop(statement: ir.Statement) -> bool:
    """A short loop with so much arithmetic that it repays gathering its values into lanes."""
    if not isinstance(statement, ir.For):
        return False
    nodes = walk.nodes_in(statement.body)
    return sum(isinstance(node, ir.Op) and node.type in (F32, F64) for node in nodes) >= _HEAVY


def has_scattered_access(kernel: ir.Kernel, function: ir.Function) -> bool:
    """Whether its strides keep the host compiler from vectorising the loop over threads as a whole."""
    body = with_loop_inlined(function.body, is_heavy_loop)
    values = RowValues(kernel, body, [Level(body, ir.Return(function.span), [])])
    loads = (node for node in walk.nodes_in(body) if isinstance(node, ir.Load))
    return any(values.spread(load.pointer) + values.spread(load.offset) > Spread.CONSECUTIVE for load in loads)


def with_loop_inlined(block: ir.Block, is_wanted: IsWanted) -> ir.Block:
    """The block with the calls that lead to a long loop replaced by their bodies."""
    out: ir.Block = []
    for statement in block:
        callee = statement.function if isinstance(statement, ir.Call) else None
        if (
            isinstance(statement, ir.Call)
            and isinstance(callee, ir.Function)
            and any(long_loops(callee.body, is_wanted))
        ):
            passed = zip(callee.parameters, statement.arguments, strict=True)
            out += (
                ir.Assign(statement.span, parameter, value) for parameter, value in passed if value is not parameter
            )
            out += _returning_to(statement, with_loop_inlined(callee.body, is_wanted))
        else:
            out.append(walk.map_blocks(statement, lambda inner: with_loop_inlined(inner, is_wanted)))
    return out


def _returning_to(call: ir.Call, body: ir.Block) -> ir.Block:
    label = ir.Label("returned")

    def change(block: ir.Block) -> ir.Block:
        out: ir.Block = []
        for statement in block:
            if isinstance(statement, ir.Return):
                out += (ir.Assign(statement.span, *pair) for pair in zip(call.results, statement.values, strict=False))
                out += [] if statement is body[-1] else [ir.Leave(statement.span, label)]
            else:
                out.append(walk.map_blocks(statement, change))
        return out

    is_left = any(isinstance(inner, ir.Return) and inner is not body[-1] for inner in walk.statements(body))
    return [ir.Labelled(call.span, label, change(body))] if is_left else change(body)


def levels_to_loop(block: ir.Block, is_wanted: IsWanted) -> list[Level]:
    """From the outermost block inwards. Only the last statement is a loop, though it may be a short one."""
    at, statement = next((at, each) for at, each in enumerate(block) if any(long_loops([each], is_wanted)))
    level = Level(block[:at], statement, block[at + 1 :])
    if isinstance(statement, ir.While | ir.For):
        return [level]
    return [
        level,
        *levels_to_loop(
            next(inner for inner in walk.blocks(statement) if any(long_loops(inner, is_wanted))), is_wanted
        ),
    ]


class RowValues:
    """The integers and addresses that follow from a thread's position alone, and so can be computed again."""

    def __init__(self, kernel: ir.Kernel, body: ir.Block, levels: list[Level]) -> None:
        self._kernel = kernel
        self._writes = Counter(target for statement in walk.statements(body) for target in walk.targets(statement))
        self._known = {each: self._of_leaf(each) for each in kernel.function.parameters if not self._writes[each]}
        self._natural: set[ir.Var] = set(kernel.indices)
        self.definitions: list[ir.Assign] = []
        for level in levels:
            self.definitions += (each for each in level.before if isinstance(each, ir.Assign) and self._learn(each))

    def follow(self, loop: ir.While | ir.For) -> None:
        """Learns the counters and the values within the loop, as they are in any one iteration."""
        for statement in walk.statements([loop]):
            if isinstance(statement, ir.For) and self.spread(statement.step) is Spread.SAME:
                self._known[statement.counter] = self.spread(statement.start)
            elif isinstance(statement, ir.Assign):
                self._learn(statement)

    def _learn(self, assign: ir.Assign) -> bool:
        target, nodes = assign.target, walk.nodes(assign.value)
        is_whole = not isinstance(target.type, ScalarType) or target.type.kind not in "fc"
        is_known = all(node in self._known for node in nodes if isinstance(node, ir.Var))
        if not (is_whole and is_known) or any(isinstance(node, ir.Load) for node in nodes):
            return False
        if self._writes[target] > 1 or target in self._kernel.function.parameters:
            return False
        self._known[target] = self.spread(assign.value)
        self._natural.update([target] * self.is_natural(assign.value))
        return True

    def _of_leaf(self, leaf: ir.Var | ir.Position) -> Spread:
        if isinstance(leaf, ir.Position) and leaf.register == "lane_id":
            return Spread.SCATTERED
        return Spread.CONSECUTIVE if row_leaves(self._kernel, {leaf}) else Spread.SAME

    def spread(self, expr: ir.Expr) -> Spread:
        if isinstance(expr, ir.Var):
            return self._known.get(expr, Spread.SCATTERED)
        if isinstance(expr, ir.Position):
            return self._of_leaf(expr)
        total = sum(map(self.spread, walk.children(expr)))
        keeps_step = isinstance(expr, ir.Op) and expr.name in ("add", "subtract", "convert", "element_address")
        if isinstance(expr, ir.Load) or total > keeps_step:
            return Spread.SCATTERED
        return Spread(total)

    def is_natural(self, expr: ir.Expr) -> bool:
        """Whether it is plainly not negative."""
        match expr:
            case ir.Op("add" | "multiply", operands, exact=True):
                return all(map(self.is_natural, operands))
            case ir.Op("convert", (operand,), ScalarType(kind="i", bits=64)) if isinstance(operand.type, ScalarType):
                return operand.type.kind == "i" and self.is_natural(operand)
            case ir.Const(value, of):
                return of.is_integer and bool(value >= 0)
        return isinstance(expr, ir.Position) or expr in self._natural
