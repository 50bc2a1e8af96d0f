"""Addresses in a run of statements, each as an unknown start and a known number of bytes, so that neighbours show."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.divisors import Divisors, power_in
from kernelmacro.compiler.ir import walk
from kernelmacro.model.layout import layout
from kernelmacro.model.types import ScalarType, Type, members


class Sum(NamedTuple):
    """Multiples of unknown values, which go by their numbers, and a constant."""

    terms: frozenset[tuple[int, int]]
    constant: int

    def plus(self, other: Sum, times: int = 1) -> Sum:
        terms = dict(self.terms)
        for number, factor in other.terms:
            terms[number] = terms.get(number, 0) + factor * times
        return Sum(frozenset(term for term in terms.items() if term[1]), self.constant + other.constant * times)


_ZERO = Sum(frozenset(), 0)
_MOST_TERMS = 16  # which keeps compilation linear


def member_offset(whole: Type, path: tuple[str | int, ...]) -> int:
    """The bytes from the start of an element to one of its numbers."""
    total = 0
    for key in path:
        parts, fields = dict(members(whole)), layout(whole).fields
        position, whole = list(parts).index(key), parts[key]
        total += list(fields.values())[position][1] if fields else position * layout(whole).itemsize
    return total


class Addresses:
    """Follows the statements of one block. Expressions that get the same number have the same value.

    A sum is right only modulo the range of the address type. That is enough, since every valid offset is within it.
    """

    def __init__(self, kernel: ir.Kernel) -> None:
        self._bits, self._may_alias = 64 if kernel.request.wide else 32, kernel.request.options.may_alias
        self._numbers: dict[Hashable, int] = {}
        self._examples: list[ir.Expr] = []  # of each number
        self._variables: dict[ir.Var, tuple[int, Sum]] = {}
        self._writes = 0

    def of(self, place: ir.Load) -> Sum:
        assert isinstance(place.pointer.type, ir.Pointer)
        element = place.pointer.type.element
        start = self.sum(place.pointer).plus(self.sum(place.offset), layout(element).itemsize)
        return Sum(start.terms, start.constant + member_offset(element, place.path))

    def alignment(self, address: Sum, divisors: Divisors) -> int:
        """That of the address without its constant."""
        return min(divisors.of(self._examples[number]) * power_in(factor) for number, factor in address.terms)

    def passes(self, statement: ir.Statement, writes: bool) -> None:
        """Takes note of a statement's effects."""
        if isinstance(statement, ir.Assign):
            self._variables[statement.target] = self._number(statement.value), self.sum(statement.value)
        else:
            for variable in walk.assigned([statement]):
                self._forget(variable)
        self._writes += writes

    def may_change(self, pointer: ir.Expr) -> bool:
        return self._may_alias or any(array.writable for array in ir.arrays_of(pointer))

    def may_share(self, one: ir.Expr, other: ir.Expr) -> bool:
        """Whether two pointers may point into the same memory."""
        pairs = ((a, b) for a in ir.arrays_of(one) for b in ir.arrays_of(other))
        return any(a is b or (self._may_alias and a.space == b.space == "argument") for a, b in pairs)

    def sum(self, value: ir.Expr) -> Sum:
        """An integer, or a pointer in bytes."""
        match value:
            case ir.Const(number, of) if of.is_integer:
                return Sum(frozenset(), int(number))
            case ir.Var():
                return (self._variables.get(value) or self._forget(value))[1]
            case ir.Op("element_address", (pointer, offset), ir.Pointer(element)):
                return self.sum(pointer).plus(self.sum(offset), layout(element).itemsize)
            case ir.Op(_, _, ScalarType() as of) if of.is_integer and (value.exact or of.bits >= self._bits):
                if (found := self._arithmetic(value)) is not None and len(found.terms) <= _MOST_TERMS:
                    return found
        return Sum(frozenset([(self._number(value), 1)]), 0)

    def _arithmetic(self, op: ir.Op) -> Sum | None:
        match op.name, op.operands:
            case "convert", (operand,) if ir.number_type(operand).is_integer and ir.number_type(op).bits >= self._bits:
                return self.sum(operand)
            case "add" | "subtract", (left, right):
                return self.sum(left).plus(self.sum(right), 1 if op.name == "add" else -1)
            case "multiply", operands:
                known, other = sorted(map(self.sum, operands), key=lambda each: len(each.terms))
                return None if known.terms else _ZERO.plus(other, known.constant)
            case "left_shift", (left, ir.Const(places)) if 0 <= places < self._bits:
                return _ZERO.plus(self.sum(left), 1 << int(places))
        return None

    def _forget(self, variable: ir.Var) -> tuple[int, Sum]:
        number = len(self._examples)
        self._examples.append(variable)
        self._variables[variable] = number, Sum(frozenset([(number, 1)]), 0)
        return self._variables[variable]

    def _number(self, value: ir.Expr) -> int:
        if isinstance(value, ir.Var):
            return (self._variables.get(value) or self._forget(value))[0]
        key: Hashable = value
        if isinstance(value, ir.Load):
            key = self.of(value), value.type, self._writes if self.may_change(value.pointer) else None
        elif isinstance(value, ir.Op) and value.name == "read_atomically":
            key = object()
        elif operands := walk.children(value):
            kind = value.name if isinstance(value, ir.Op) else value.operator if isinstance(value, ir.Logical) else ""
            key = kind, value.type, *map(self._number, operands)
        if key not in self._numbers:
            self._numbers[key] = len(self._examples)
            self._examples.append(value)
        return self._numbers[key]
