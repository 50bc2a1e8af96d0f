"""What lowering knows of lengths: which are equal, and how large each can be.

An integer is brought to a sum of terms, by following the temporaries and the names that are assigned only once. Equal
sums have equal values. The range analysis proves far more, but only after the shapes of arrays have been settled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.ir import walk
from kernelmacro.model.types import INT, ScalarType

Sum: TypeAlias = frozenset[tuple[Hashable, int]]  # each term with its factor; the term None is 1


class Unclipped(int):
    """The capacity of a slice such as `x[i:i + 3]`, which is its very length unless the array's end clips it."""


class _Length(NamedTuple):
    """A term that is known to lie between 0 and the capacity."""

    value: Sum
    capacity: int


class _Definition:
    """One assignment of a variable, with the assignments that it read. Without a value, it is only itself."""

    def __init__(self, value: ir.Expr | None, reads: Mapping[ir.Var, _Definition]) -> None:
        self._value, self._reads = value, reads

    @cached_property
    def sum(self) -> Sum:
        return _term(object()) if self._value is None else _sum(self._value, self._reads)


class Lengths:
    def __init__(self) -> None:
        self._latest: dict[ir.Var, _Definition] = {}
        self._limits: dict[Sum, Sum] = {}
        self._least: dict[Sum, int] = {}

    def define(self, variable: ir.Var, value: ir.Expr | None) -> None:
        """Notes an assignment. Give the value only if no path can read the variable without passing here."""
        is_followed = type(variable.type) is ir.Pointer or _is_integer(variable)
        if value is None or not is_followed:
            self._latest[variable] = _Definition(None, {})
        else:
            reads = {each: self._latest[each] for each in walk.variables(value) if each in self._latest}
            self._latest[variable] = _Definition(value, reads)

    def note_limit(self, value: ir.Expr, limit: ir.Expr) -> None:
        self._limits[self.sum(value)] = self.sum(limit)

    def note_least(self, value: ir.Expr, least: int) -> None:
        self._least[self.sum(value)] = least

    def is_at_least(self, value: ir.Expr, least: int) -> bool:
        """Only for a constant, and for what `note_least` was told of."""
        if isinstance(value, ir.Const):
            return bool(value.value >= least)
        return bool(self._least) and self._least.get(self.sum(value), least - 1) >= least

    def sum(self, value: ir.Expr) -> Sum:
        return _sum(value, self._latest)

    def are_equal(self, one: ir.Expr, other: ir.Expr) -> bool:
        return self.sum(one) == self.sum(other)

    def capacity(self, value: ir.Expr) -> int | None:
        """A constant that the value never exceeds."""
        found = _greatest(self.sum(value))
        return value.capacity if isinstance(value, ir.Var) and value.capacity == found else found

    def distance(self, start: ir.Expr, stop: ir.Expr) -> tuple[int | None, bool]:
        """A constant that `stop - start` never exceeds, and whether that is never negative."""
        difference = _added(self.sum(stop), self.sum(start), -1)
        is_natural = all(factor > 0 and isinstance(term, _Length | None) for term, factor in difference)
        return _greatest(difference), is_natural

    def constant_distance(self, start: ir.Expr, stop: ir.Expr) -> int | None:
        return _constant(_added(self.sum(stop), self.sum(start), -1))

    def is_multiple(self, value: ir.Expr, of: int) -> bool:
        return all(factor % of == 0 for _, factor in self.sum(value))

    def is_at_most(self, value: ir.Expr, limit: ir.Expr) -> bool:
        known, wanted = self.sum(value), self.sum(limit)
        for _ in range(len(self._limits) + 1):
            if (excess := _greatest(_added(known, wanted, -1))) is not None and excess <= 0:
                return True
            if known not in self._limits:
                break
            known = self._limits[known]
        return False


def _is_integer(value: ir.Expr) -> bool:
    return isinstance(value.type, ScalarType) and value.type.is_integer


def _term(term: Any) -> Sum:
    return frozenset([(term, 1)])


def _added(one: Sum, other: Sum, factor: int = 1) -> Sum:
    total = Counter(dict(one))
    total.update({term: factor * each for term, each in other})
    return frozenset((term, each) for term, each in total.items() if each)


def _constant(known: Sum) -> int | None:
    return dict(known).get(None, 0) if all(term is None for term, _ in known) else None


def _sum(value: ir.Expr, latest: Mapping[ir.Var, _Definition]) -> Sum:
    if isinstance(value, ir.Const):
        return _added(frozenset(), _term(None), int(value.value)) if _is_integer(value) else _term(value)
    if isinstance(value, ir.Var):
        known = latest[value].sum if value in latest else _term(value)
        is_bounded = all(factor > 0 and isinstance(term, _Length | None) for term, factor in known)
        return known if value.capacity is None or is_bounded else _term(_Length(known, value.capacity))
    if isinstance(value, ir.Position | ir.Buffer):
        return _term(value)
    may_change = isinstance(value, ir.Load) and (
        ir.is_writable(value.pointer) or type(value.pointer.type) is not ir.Pointer
    )
    if may_change or isinstance(value, ir.After):
        return _term(object())
    parts = [_sum(child, latest) for child in walk.children(value)]
    if isinstance(value, ir.Op) and _is_integer(value) and (linear := _linear(value, parts)) is not None:
        return linear
    name = value.name if isinstance(value, ir.Op) else value.operator if isinstance(value, ir.Logical) else None
    return _term((name, value.path if isinstance(value, ir.Load) else type(value), value.type, *parts))


def _linear(op: ir.Op, parts: list[Sum]) -> Sum | None:
    of, factors = ir.number_type(op), list(map(_constant, parts))
    if op.name == "convert" and _is_integer(op.operands[0]):
        (lowest, highest), (low, high) = of.limits, ir.number_type(op.operands[0]).limits
        return parts[0] if lowest <= low and high <= highest else None
    is_exact = of is INT or op.exact
    # A signed index that wraps on adding a constant is out of every array's bounds.
    is_shifted = of.kind == "i" and of.bits >= 32 and factors[-1:] != [None]
    if op.name in ("add", "subtract") and (is_exact or is_shifted):
        return _added(parts[0], parts[1], 1 if op.name == "add" else -1)
    if op.name == "multiply" and is_exact:
        for factor, other in zip(factors, parts[::-1], strict=True):
            if factor is not None:
                return _added(frozenset(), other, factor)
    return None


def _greatest(known: Sum) -> int | None:
    total = 0
    for term, factor in known:
        if isinstance(term, _Length):
            total += max(factor, 0) * term.capacity
        elif term is None:
            total += factor
        elif factor > 0 and (most := _greatest_choice(term)) is not None:
            total += factor * most
        else:
            return None
    return total


def _greatest_choice(term: Hashable) -> int | None:
    if not isinstance(term, tuple) or term[0] not in ("min", "minimum", "max", "maximum"):
        return None
    bounds = [bound for part in term[3:] if (bound := _greatest(part)) is not None]
    if term[0].startswith("min"):
        return min(bounds, default=None)
    return max(bounds) if len(bounds) == len(term[3:]) else None
