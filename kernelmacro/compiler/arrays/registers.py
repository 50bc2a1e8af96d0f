"""Gives each array value its place: a variable for each element if it is small, or else a buffer of the thread's."""

from __future__ import annotations

import math
from collections import defaultdict

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays.rewriting import rewritten
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.table import typed
from kernelmacro.model.targets import Target
from kernelmacro.model.types import INT

MOST_IN_REGISTERS = 64  # elements
# An index that is not a constant selects among registers. That pays for longer on a GPU, whose local memory is slow.
_MOST_CHOICES = {True: 16, False: 4}


def in_registers(body: ir.Block, target: Target) -> ir.Block:
    offsets: defaultdict[ir.Var, list[ir.Expr]] = defaultdict(list)
    stored = [each.target for each in walk.statements(body) if isinstance(each, ir.Store)]
    for node in (*walk.nodes_in(body), *stored):
        if (
            isinstance(node, ir.Load)
            and isinstance(node.pointer, ir.Var)
            and isinstance(node.pointer.type, ir.ArrayValue)
        ):
            offsets[node.pointer].append(node.offset)
    whole = {each for call in walk.statements(body) if isinstance(call, ir.Intrinsic) for each in call.arguments}
    places = _Places()
    for statement in walk.statements(body):
        for array in walk.targets(statement):
            if isinstance(of := array.type, ir.ArrayValue) and array not in places.of:
                choices = max((len(_candidates(offset, of.count)) for offset in offsets[array]), default=0)
                is_small = of.count <= MOST_IN_REGISTERS and choices <= _MOST_CHOICES[target.on_gpu]
                places.add(array, of, in_variables=is_small and array not in whole)
    return _without_first_zeros(rewritten(body, places.statement), places.zeros)


def _residue(offset: ir.Expr) -> tuple[int, int]:
    """A modulus, and what the offset is congruent to. The modulus 0 says that it is that very number."""
    match offset:
        case ir.Const(value):
            return 0, int(value)
        case ir.Op("add", (one, other), exact=True):
            (first, a), (second, b) = _residue(one), _residue(other)
            return math.gcd(first, second), a + b
        case ir.Op("multiply", (one, other), exact=True):
            (first, a), (second, b) = _residue(one), _residue(other)
            return math.gcd(first * second, first * b, second * a), a * b
    return 1, 0


def _candidates(offset: ir.Expr, count: int) -> range:
    """The elements that an access may reach. One outside the array comes only after a check that fails."""
    modulus, remainder = _residue(offset)
    return (
        range(remainder % modulus, count, modulus)
        if modulus
        else range(count)[remainder : remainder + 1]
        if remainder >= 0
        else range(0)
    )


class _Places:
    def __init__(self) -> None:
        self.of: dict[ir.Var, list[ir.Var] | ir.Buffer] = {}
        self.zeros: set[ir.Statement] = set()  # that stand for undefined elements

    def add(self, array: ir.Var, of: ir.ArrayValue, *, in_variables: bool) -> None:
        if in_variables:
            self.of[array] = [ir.Var(f"{array.name}_{position}", of.element) for position in range(of.count)]
        else:
            self.of[array] = ir.Buffer(array.name, ir.Pointer(of.element, writable=True), "local", of.count)

    def statement(self, statement: ir.Statement) -> ir.Block:
        builder = Builder(statement.span, [])
        match statement:
            case ir.Assign(_, target, source) if target in self.of:
                self._assign(builder, target, source)
            case ir.Store(_, ir.Load(ir.Var() as array, offset), value) if array in self.of:
                self._store(builder, array, self._value(offset), self._value(value))
            case _:
                builder.emit(walk.map_operands(statement, self._value))
        return builder.block

    def _value(self, value: ir.Expr) -> ir.Expr:
        match value:
            case ir.Load(ir.Var() as array, offset) if array in self.of:
                return self._load(array, self._value(offset))
            case ir.Var() if isinstance(place := self.of.get(value), ir.Buffer):
                return place
        return walk.map_children(value, self._value)

    def _load(self, array: ir.Var, offset: ir.Expr) -> ir.Expr:
        place, of = self.of[array], array.type
        assert isinstance(of, ir.ArrayValue)
        if isinstance(place, ir.Buffer):
            return ir.Load(place, offset, (), of.element)
        positions = _candidates(offset, of.count)
        chosen: ir.Expr = place[positions[-1]] if positions else typed(0, of.element)
        for position in reversed(positions[:-1]):
            chosen = operations.select(_is_at(offset, position), place[position], chosen)
        return chosen

    def _store(self, builder: Builder, array: ir.Var, offset: ir.Expr, value: ir.Expr) -> None:
        if isinstance(place := self.of[array], ir.Buffer):
            builder.emit(ir.Store(builder.span, ir.Load(place, offset, (), ir.number_type(value).sized), value))
            return
        positions = _candidates(offset, len(place))
        if len(positions) > 1:
            offset, value = builder.temporary(offset), builder.temporary(value)
        for position in positions:
            new = (
                value
                if len(positions) == 1
                else ir.Select(_is_at(offset, position), value, place[position], place[position].type)
            )
            builder.emit(ir.Assign(builder.span, place[position], new))

    def _assign(self, builder: Builder, target: ir.Var, source: ir.Expr) -> None:
        place, of = self.of[target], target.type
        assert isinstance(of, ir.ArrayValue)
        if not isinstance(source, ir.Var):
            for variable in place if isinstance(place, list) else ():
                builder.emit(zero := ir.Assign(builder.span, variable, typed(0, of.element)))
                self.zeros.add(zero)
        elif isinstance(place, ir.Buffer) and isinstance(self.of[source], ir.Buffer):
            with builder.counting(ir.Const(of.count, INT)) as index:
                self._store(builder, target, index, self._load(source, index))
        else:
            for position in range(of.count):
                self._store(builder, target, ir.Const(position, INT), self._load(source, ir.Const(position, INT)))


def _is_at(offset: ir.Expr, position: int) -> ir.Expr:
    return operations.primitive("equal", offset, typed(position, ir.number_type(offset)))


def _without_first_zeros(block: ir.Block, zeros: set[ir.Statement]) -> ir.Block:
    """Drops each zero that is overwritten before anything can read it."""
    unread: dict[ir.Var, ir.Statement] = {}
    dropped: set[ir.Statement] = set()
    for statement in block:
        for inner in walk.statements([statement]) if unread else ():
            if isinstance(inner, ir.Leave | ir.Break | ir.Continue):
                unread.clear()
            for variable in walk.variables(*walk.operands(inner)):
                unread.pop(variable, None)
        if isinstance(statement, ir.Assign):
            if statement.target in unread:
                dropped.add(unread.pop(statement.target))
            if statement in zeros:
                unread[statement.target] = statement
    return [
        walk.map_blocks(each, lambda inner: _without_first_zeros(inner, zeros)) for each in block if each not in dropped
    ]
