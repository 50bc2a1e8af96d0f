"""Unrolls short sweeps, and short loops that index an array value, so that the array can live in registers.

It follows the integers that are constants, since unrolling an outer loop gives constant bounds to the inner ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from kernelmacro.compiler import ir, operations
from kernelmacro.compiler.arrays import loops
from kernelmacro.compiler.arrays.registers import MOST_IN_REGISTERS
from kernelmacro.compiler.arrays.rewriting import another_iteration, with_afters
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ir.builder import Builder
from kernelmacro.compiler.operations.constant_tables import folded_load
from kernelmacro.compiler.operations.table import any_of, both, fits
from kernelmacro.model.instance import Request
from kernelmacro.model.types import BOOL, INT, ScalarType

Known = dict[ir.Var, ir.Const]
_SHORT = 16  # iterations
_MOST_STATEMENTS = 4_000  # that one unrolled loop may become
_FOLDED: dict[str, Any] = {
    **{"add": int.__add__, "subtract": int.__sub__, "multiply": int.__mul__, "minimum": min, "maximum": max},
    **{"floor_divide": int.__floordiv__, "remainder": int.__mod__, "negative": int.__neg__, "convert": int},
    **{"less": int.__lt__, "less_equal": int.__le__, "greater": int.__gt__, "greater_equal": int.__ge__},
    **{"equal": int.__eq__, "not_equal": int.__ne__, "in_range": lambda index, length: 0 <= index < length},
    **{"logical_not": lambda value: not value, "ceil_div": lambda a, b: -(-a // b)},
}


class _TooLong(Exception):
    pass


def unrolled(body: ir.Block, request: Request, *, keeps_sweeps: bool = False) -> ir.Block:
    """It has no sweep left, unless it is to keep the long ones."""
    return _Unroller(request, keeps_sweeps).block(body, {})


def folded(value: ir.Expr, known: Known) -> ir.Expr:
    if isinstance(value, ir.Var):
        return known.get(value, value)
    match value := walk.map_children(value, lambda child: folded(child, known)):
        case ir.Select(ir.Const(test), one, other):
            return one if test else other
        case ir.Logical(operator, ir.Const() as left, right):
            return (both if operator == "and" else any_of)(left, right)
        case ir.Load(type=ScalarType(weak=is_weak)) if not is_weak or value.type is BOOL:
            return folded_load(value)
        case ir.Op(name, operands, ScalarType(kind="i" | "b") as of) if name in _FOLDED:
            numbers = [int(x.value) for x in operands if isinstance(x, ir.Const) and x.type.kind in "iub"]
            if len(numbers) == len(operands) and not (
                name in ("floor_divide", "remainder", "ceil_div") and numbers[1] == 0
            ):
                result = _FOLDED[name](*numbers)
                return ir.Const(of.python_type(result), of) if fits(result, of) else value
    return value


class _Unroller:
    def __init__(self, request: Request, keeps_sweeps: bool) -> None:
        self._request, self._keeps_sweeps = request, keeps_sweeps
        self._count, self._limit = 0, math.inf

    def block(self, block: ir.Block, known: Known) -> ir.Block:
        """Leaves in `known` what holds at the block's end."""
        return [new for statement in block for new in self._statement(statement, known)]

    def _statement(self, statement: ir.Statement, known: Known) -> ir.Block:
        self._count += 1
        if self._count > self._limit:
            raise _TooLong
        if isinstance(statement, ir.While):
            _forget(known, [statement])
        for operand in walk.operands(statement):
            for after in walk.afters(operand):
                _forget(known, after.statements)
        statement = walk.map_operands(
            statement, lambda value: with_afters(folded(value, known), lambda inner: self.block(inner, dict(known)))
        )
        match statement:
            case ir.Assign(_, target, ir.Const(type=ScalarType(kind="i" | "b")) as value) if value.type is target.type:
                known[target] = value
                return [statement]
            case ir.If(_, ir.Const(test), then, otherwise):
                return self.block(then if test else otherwise, known)
            case ir.Check(condition=ir.TRUE) | ir.Assume(condition=ir.Const()):
                return []
            case ir.For() if (values := _values_to_unroll(statement)) is not None:
                loop = statement
                if (done := self._attempt(known, lambda trial: self._iterations(loop, values, trial))) is not None:
                    return done
            case ir.Product():
                return self.block(loops.as_sweeps(statement, self._request), known)
            case ir.Each() | ir.Reduce():
                sweep = statement
                if (
                    _is_short(sweep, self._request)
                    and (done := self._attempt(known, lambda trial: self.block(self._points(sweep), trial))) is not None
                ):
                    return done
                if not self._keeps_sweeps:
                    return self.block(loops.as_loops(sweep, self._request), known)
        if isinstance(statement, ir.For | ir.Sweep):
            _forget(known, [statement])
        statement = walk.map_blocks(statement, lambda inner: self.block(inner, dict(known)))
        _forget(known, [statement])
        return [statement]

    def _attempt(self, known: Known, unroll: Callable[[Known], ir.Block]) -> ir.Block | None:
        """None if the result is too long. Only the outermost attempt gives up, and its inner loops then try anew."""
        if self._limit < math.inf:
            return unroll(known)
        trial, self._limit = dict(known), self._count + _MOST_STATEMENTS
        try:
            done = unroll(trial)
        except _TooLong:
            return None
        finally:
            self._limit = math.inf
        known.clear()
        known.update(trial)
        return done

    def _iterations(self, loop: ir.For, values: range, known: Known) -> ir.Block:
        end, out = ir.Label("done"), ir.Block()
        for value in values:
            label, of = ir.Label("next"), ir.number_type(loop.counter)
            body = another_iteration(loop.body, {loop.counter: ir.Const(of.python_type(value), of)})
            out += _labelled(loop, label, self.block(_with_leaves(body, end, label), known), known)
        return _labelled(loop, end, out, known)

    def _points(self, sweep: ir.Each | ir.Reduce) -> ir.Block:
        builder = Builder(sweep.span, [], strict_math=self._request.options.strict_math)
        lengths = [
            int(axis.length.value) if isinstance(axis.length, ir.Const) else axis.capacity or 0 for axis in sweep.axes
        ]
        is_first_sure = all(isinstance(axis.length, ir.Const) for axis in sweep.axes) and 0 not in lengths
        total = ir.Var("total", sweep.target.type) if isinstance(sweep, ir.Reduce) else None
        if isinstance(sweep, ir.Reduce) and total and not is_first_sure:
            builder.emit(ir.Assign(sweep.span, total, sweep.identity))
        for point in itertools.product(*map(range, lengths)):
            indices = [ir.Const(index, INT) for index in point]
            body = another_iteration(
                sweep.body, {axis.counter: index for axis, index in zip(sweep.axes, indices, strict=True)}
            )
            is_inside: ir.Expr = ir.TRUE
            for axis, index in zip(sweep.axes, indices, strict=True):
                is_inside = both(is_inside, operations.primitive("less", index, axis.length))
            with builder.when(is_inside):
                if isinstance(sweep, ir.Reduce) and total:
                    loops.add_term(builder, sweep, total, body, is_first=is_first_sure and not any(point))
                else:
                    builder.extend(body)
        if isinstance(sweep, ir.Reduce) and total:
            builder.emit(ir.Assign(sweep.span, sweep.target, total))
        return builder.block


def _forget(known: Known, block: ir.Block) -> None:
    for target in walk.assigned(block) if known else ():
        known.pop(target, None)


def _labelled(loop: ir.For, label: ir.Label, body: ir.Block, known: Known) -> ir.Block:
    if not any(isinstance(each, ir.Leave) and each.label is label for each in walk.statements(body)):
        return body
    _forget(known, body)
    return [ir.Labelled(loop.span, label, body)]


def _with_leaves(body: ir.Block, end: ir.Label, next_iteration: ir.Label) -> ir.Block:
    def change(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Break | ir.Continue):
            return ir.Leave(statement.span, end if isinstance(statement, ir.Break) else next_iteration)
        if isinstance(statement, ir.If | ir.Labelled):
            return walk.map_blocks(statement, lambda inner: _with_leaves(inner, end, next_iteration))
        return statement

    return list(map(change, body))


def _offsets(body: ir.Block, *, in_registers: bool = True) -> list[ir.Expr]:
    """Where the body reads and writes the array values that are small enough for registers, or else the others."""
    stored = [each.target for each in walk.statements(body) if isinstance(each, ir.Store)]
    loads = (node for node in (*walk.nodes_in(body), *stored) if isinstance(node, ir.Load))
    return [
        each.offset
        for each in loads
        if isinstance(of := each.pointer.type, ir.ArrayValue) and (of.count <= MOST_IN_REGISTERS) == in_registers
    ]


def _is_short(sweep: ir.Each | ir.Reduce, request: Request) -> bool:
    lengths = [int(axis.length.value) if isinstance(axis.length, ir.Const) else axis.capacity for axis in sweep.axes]
    if None in lengths or (points := math.prod(count or 0 for count in lengths)) > MOST_IN_REGISTERS:
        return False
    is_brief = points <= _SHORT and all(isinstance(axis.length, ir.Const) for axis in sweep.axes)
    if request.options.has_tiles and not request.target.on_gpu:  # there a loop is vectorised, and a copy is not
        return is_brief and not any(isinstance(each, ir.Sweep | ir.For) for each in walk.statements(sweep.body))
    return is_brief or bool(_offsets(sweep.body))


def _values_to_unroll(loop: ir.For) -> range | None:
    bounds: Sequence[ir.Expr] = walk.operands(loop)
    numbers = [int(bound.value) for bound in bounds if isinstance(bound, ir.Const)]
    if len(numbers) < len(bounds) or loop.unroll is not None or len((values := range(*numbers))[: _SHORT + 1]) > _SHORT:
        return None
    moving = {loop.counter}
    for statement in walk.statements(loop.body):
        if isinstance(statement, ir.Assign | ir.For) and not moving.isdisjoint(
            walk.variables(*walk.operands(statement))
        ):
            moving.update(
                target
                for target in walk.targets(statement)
                if isinstance(target.type, ScalarType) and target.type.is_integer
            )
    small, large = (
        not moving.isdisjoint(walk.variables(*_offsets(loop.body, in_registers=each))) for each in (True, False)
    )
    # A nest that walks through a large array would grow long, and only to keep a few more numbers in registers.
    is_nest = any(isinstance(each, ir.For) for each in walk.statements(loop.body))
    return values if len(values) <= 1 or (small and not (large and is_nest)) else None
