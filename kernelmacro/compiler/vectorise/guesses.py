"""Follows a thread in the middle of a large launch, and notes the inequalities that decide its path."""

from __future__ import annotations

from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.passes.flatten import ends_path
from kernelmacro.compiler.vectorise.polynomial import Leaf, Polynomial, row_leaves
from kernelmacro.model.signature import Signature
from kernelmacro.model.types import BOOL, I32, U64, ScalarType

_SMALL, _LARGE = 4, 1 << 20  # a length is taken to be large; a scalar may be either
_TYPICAL_BLOCK = (64, 8, 4)
_MOST_BOUNDS, _MOST_TERMS, _MOST_CALLS = 48, 8, 200
_LARGEST_COEFFICIENT = 1 << 32
# For each comparison: the operand that is the greater when it holds, and by how much at least.
_ORDERS = {"less": (1, 1), "less_equal": (1, 0), "greater": (0, 1), "greater_equal": (0, 0)}


class _Span(NamedTuple):
    """The least and the greatest value of an integer, over the iterations of the loops around it."""

    low: Polynomial
    high: Polynomial

    def plus(self, other: _Span) -> _Span:
        return _Span(self.low + other.low, self.high + other.high)

    def negated(self) -> _Span:
        return _Span(-self.high, -self.low)

    def minus(self, other: _Span | int) -> _Span:
        return self.plus((_exactly(other) if isinstance(other, int) else other).negated())


def _exactly(value: Leaf | int) -> _Span:
    return _Span(Polynomial.of(value), Polynomial.of(value))


def guess_bounds(kernel: ir.Kernel, signature: Signature) -> tuple[Polynomial, ...]:
    """Values that are probably at least 0. Each is linear along a row, and can be computed in 128 bits."""
    thread = _TypicalThread(kernel, signature)
    thread.run(kernel.function.body)
    return tuple(thread.bounds.values())


class _TypicalThread:
    def __init__(self, kernel: ir.Kernel, signature: Signature) -> None:
        roles = (slot.role for slot in kernel.request.slots(signature))
        self.bounds: dict[frozenset[object], Polynomial] = {}
        self._kernel = kernel
        self._scalars = {argument for argument, role in zip(kernel.arguments, roles, strict=False) if role == "value"}
        self._values = {each: _exactly(each) for each in kernel.function.parameters if _is_integer(each)}
        self._conditions: dict[ir.Var, ir.Expr] = {}
        self._returned: list[list[_Span | None]] = []
        self._calls = 0
        self._sizes: dict[ir.Var, _Span | None] = {}
        self._sizes.update(zip(kernel.indices, map(self._span, kernel.over), strict=True))

    def run(self, block: ir.Block) -> bool:
        """Returns whether the thread goes on after the block."""
        return all(map(self._statement, block))

    def _statement(self, statement: ir.Statement) -> bool:
        match statement:
            case ir.Assign(_, target, value):
                self._assign(target, self._span(value))
                if target.type is BOOL and target not in walk.variables(value):
                    self._conditions[target] = value
            case ir.Check(condition=condition, kind=kind):
                if not self._decide(condition, True, is_check=True) and kind == "overflow":
                    self._note_small_scalars(condition)
            case ir.If(_, condition, then, otherwise):
                holds = self._decide(condition, not (then and ends_path(then[-1]) and len(then) <= 2))
                if holds is not None:
                    return self.run(then if holds else otherwise)
                self._perhaps(then)
                self._perhaps(otherwise)
            case ir.For(_, counter, start, stop, _, body, direction):
                first, end = self._span(start), self._span(stop)
                self._assign(counter, None)
                if first and end and direction:
                    rising, falling = _Span(first.low, end.high - 1), _Span(end.low + 1, first.high)
                    self._assign(counter, rising if direction > 0 else falling)
                self._forget(body)
                self._perhaps(body)
            case ir.While() | ir.Labelled():
                self._forget(statement.body)
                self._perhaps(statement.body)
            case ir.Return(_, values):
                self._returned.append(list(map(self._span, values)))
            case ir.Call(function=ir.Function() as callee):
                self._call(statement, callee)
            case _:
                for operand in walk.operands(statement):
                    self._span(operand)
                self._forget([statement])
        return not isinstance(statement, ir.Return | ir.Break | ir.Continue | ir.Leave)

    def _note_small_scalars(self, condition: ir.Expr) -> None:
        """An `int` parameter nearly always fits in 32 bits, and then arithmetic on it seldom needs a check."""
        spans = (self._values.get(variable) for variable in walk.variables(condition))
        leaves = {leaf for span in spans if span for end in span for leaf in end.leaves}
        for scalar in filter(leaves.__contains__, self._kernel.arguments):
            if scalar in self._scalars and isinstance(scalar.type, ScalarType) and scalar.type.bits == 64:
                self._note(Polynomial.of(scalar) - I32.limits[0], -Polynomial.of(scalar) + I32.limits[1])

    def _assign(self, variable: ir.Var, value: _Span | None) -> None:
        self._conditions.pop(variable, None)
        self._values.pop(variable, None)
        if value and max(len(value.low.terms), len(value.high.terms)) <= _MOST_TERMS:
            self._values[variable] = value

    def _forget(self, block: ir.Block) -> None:
        for variable in walk.assigned(block):
            self._assign(variable, None)

    def _perhaps(self, block: ir.Block) -> None:
        self.run(block)
        self._forget(block)

    def _call(self, call: ir.Call, callee: ir.Function) -> None:
        for parameter, value in zip(callee.parameters, list(map(self._span, call.arguments)), strict=True):
            self._assign(parameter, value)
        outer, self._returned = self._returned, []
        self._calls += 1
        if self._calls <= _MOST_CALLS:
            self.run(callee.body)
        for number, result in enumerate(call.results):
            self._assign(result, self._returned[0][number] if len(self._returned) == 1 else None)
        self._returned = outer

    def _span(self, expr: ir.Expr) -> _Span | None:
        """The value of an integer, if it is known. Any expression is searched for clamps and choices."""
        match expr:
            case ir.Const(value) if _is_integer(expr):
                return _exactly(int(value))
            case ir.Var():
                return self._values.get(expr)
            case ir.Position(register) if register not in ("lane_id", "cluster_idx"):
                return _exactly(expr)
            case ir.Select(condition, if_true, if_false):
                holds = self._decide(condition, len(walk.nodes(if_true)) >= len(walk.nodes(if_false)))
                if holds is not None:
                    return self._span(if_true if holds else if_false)
        operands = list(map(self._span, walk.children(expr)))
        known = [operand for operand in operands if operand]
        if isinstance(expr, ir.Op) and _is_integer(expr) and len(known) == len(operands):
            return self._operation(expr.name, known)
        return None

    def _operation(self, name: str, operands: list[_Span]) -> _Span | None:
        match name, operands:
            case "convert", [value]:
                return value
            case "negative", [value]:
                return value.negated()
            case "add", [left, right]:
                return left.plus(right)
            case "subtract", [left, right]:
                return left.minus(right)
            case "multiply", [left, right] if len(left.high.terms) * len(right.high.terms) <= _MOST_TERMS:
                ends = (left.low * right.low, left.high * right.high)
                return _Span(*sorted(ends, key=lambda end: self._typical(end, _LARGE)))
            case "minimum" | "maximum", [left, right]:
                keeps_left = self._moves(left) == (name == "maximum")
                left_is_greater = self._is_natural(left.minus(right), keeps_left, spare=1)
                if left_is_greater is not None:
                    return left if left_is_greater == (name == "maximum") else right
            case "remainder", [value, size] if len(value.high.terms) > 1 or value.low != value.high:  # a wrap-around
                if self._both(value, size.minus(value).minus(1)):
                    return value
        return None

    def _decide(self, condition: ir.Expr, likely: bool, *, is_check: bool = False) -> bool | None:
        """The condition's value, if bounds settle it. `likely` is the guess where sizes alone do not tell."""
        match condition:
            case ir.Var() if condition in self._conditions:
                return self._decide(self._conditions.pop(condition), likely, is_check=is_check)
            case ir.Op("logical_not", (inner,)):
                holds = self._decide(inner, not likely, is_check=is_check)
                return None if holds is None else not holds
            case ir.Logical(operator, left, right):
                settling = operator == "or"
                first = self._decide(left, likely, is_check=is_check)
                second = settling if first is settling else self._decide(right, likely, is_check=is_check)
                return second if second is settling or first is not None else None
        sides = list(map(self._span, walk.children(condition)))
        if not (isinstance(condition, ir.Op) and len(sides) == 2 and sides[0] and sides[1]):
            return None
        return self._compare(condition.name, sides[0], sides[1], likely, is_check)

    def _compare(self, name: str, left: _Span, right: _Span, likely: bool, is_check: bool) -> bool | None:
        if name == "in_range":
            return self._note(left.low, right.minus(left).low - 1) or None
        if name in ("equal", "not_equal"):
            above = self._is_natural(left.minus(right).minus(1), True, spare=-1)
            return None if above is None else name == "not_equal"
        if name not in _ORDERS:
            return None
        greater, least = _ORDERS[name]
        room = (right.minus(left) if greater else left.minus(right)).minus(least)
        if is_check:
            return likely if self._note(room.low if likely else -room.high - 1) else None
        return self._is_natural(room, likely)

    def _is_natural(self, value: _Span, likely: bool, spare: int = 0) -> bool | None:
        """Notes a bound by which the value is either at least 0, or below `spare`."""
        if not self._moves(value):
            return None
        signs = {self._typical(end, scalar) >= 0 for end in value for scalar in (_SMALL, _LARGE)}
        holds = signs.pop() if len(signs) == 1 else likely
        return holds if self._note(value.low if holds else -value.high + (spare - 1)) else None

    def _both(self, first: _Span, second: _Span) -> bool:
        """Notes that both are at least 0, if that is plausible."""
        plausible = all(self._typical(value.low, _SMALL) >= 0 for value in (first, second))
        return plausible and self._moves(first) and self._note(first.low, second.low)

    def _moves(self, value: _Span) -> bool:
        """Whether it differs between threads."""
        return any(isinstance(leaf, ir.Position) or leaf in self._sizes for leaf in value.low.leaves)

    def _typical(self, value: Polynomial, scalar: int) -> int:
        def of(leaf: Leaf) -> int:
            if isinstance(leaf, ir.Position):
                block = (self._kernel.block or _TYPICAL_BLOCK)[leaf.axis]
                inside = {"thread_idx": block // 2, "block_dim": block, "block_idx": 8, "global_id": 8 * block}
                return inside.get(leaf.register, _LARGE)
            if leaf in self._sizes:
                size = self._sizes[leaf]
                return (self._typical(size.low, _LARGE) if size else _LARGE) // 3
            return scalar if leaf in self._scalars else _LARGE

        return value.evaluate(of)

    def _note(self, *bounds: Polynomial) -> bool:
        if len(self.bounds) >= _MOST_BOUNDS or not all(map(self._is_usable, bounds)):
            return False
        for bound in bounds:
            key = frozenset[object](term for term in bound.terms if term[0])
            if key and (key not in self.bounds or bound.constant < self.bounds[key].constant):
                self.bounds[key] = bound
        return True

    def _is_usable(self, bound: Polynomial) -> bool:
        along_row = row_leaves(self._kernel, bound.leaves)
        for product, coefficient in bound.terms:
            if abs(coefficient) > _LARGEST_COEFFICIENT or (len(product) > 1 and along_row.intersection(product)):
                return False
        return len(bound.terms) <= _MOST_TERMS and bound.bits < 128 and (bool(bound.leaves) or bound.constant >= 0)


def _is_integer(expr: ir.Expr) -> bool:
    """All but `u64`, which the facts' type cannot hold."""
    return isinstance(expr.type, ScalarType) and expr.type.is_integer and expr.type is not U64
