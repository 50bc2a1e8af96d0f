"""Integers and addresses as polynomials, found by following the variables that are assigned only once."""

from __future__ import annotations

import copy
import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.divisors import Divisors, power_in
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.operations.table import cast, typed
from kernelmacro.compiler.tiles import steps
from kernelmacro.model.layout import layout
from kernelmacro.model.types import ScalarType
from kernelmacro.model.variants import WIDEST_ACCESS

# The coefficient of each product of atoms, which go by their numbers.
Polynomial: TypeAlias = dict[tuple[int, ...], int]

_LARGEST_DEFINITION = 160  # nodes
_MOST_TERMS = 32


class Address(NamedTuple):
    root: ir.Expr
    offset: Polynomial  # in elements


class Contiguous(NamedTuple):
    """The axis along which a sweep passes through memory."""

    axis: int
    itemsize: int
    run: int  # how many elements one access can move
    is_broadcast: bool = False  # it stays the same along another axis, so that it moves little


def summed(one: Polynomial, other: Polynomial, factor: int = 1) -> Polynomial:
    total = dict(one)
    for atoms, coefficient in other.items():
        total[atoms] = total.get(atoms, 0) + factor * coefficient
    return {atoms: coefficient for atoms, coefficient in total.items() if coefficient}


def _multiplied(one: Polynomial, other: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for atoms, coefficient in one.items():
        total = summed(total, {tuple(sorted(atoms + more)): each for more, each in other.items()}, coefficient)
    return total


def _is_integer(value: ir.Expr) -> bool:
    return isinstance(value.type, ScalarType) and value.type.is_integer


class Values:
    """What is known of the variables of a block. Those of its sweeps are added by `within`."""

    def __init__(self, kernel: ir.Kernel, block: ir.Block, divisors: Divisors | None = None) -> None:
        self.kernel, self.divisors = kernel, divisors
        self._bits = 64 if kernel.request.wide else 32
        self._atoms: list[ir.Expr] = []
        self._numbers: dict[ir.Expr, int] = {}
        self._definitions: ChainMap[ir.Var, ir.Expr] = ChainMap()
        self._changing: set[ir.Var] = set()
        self._read(block)

    def within(self, body: ir.Block) -> Values:
        inner = copy.copy(self)
        inner._definitions, inner._changing = self._definitions.new_child(), set(self._changing)
        inner._read(body)
        return inner

    def _read(self, block: ir.Block) -> None:
        statements = [each for each in steps.outer_statements(block) if not isinstance(each, ir.For)]
        writes = Counter(
            target
            for each in statements
            for target in (walk.assigned(each.body) if isinstance(each, steps.Alone) else walk.targets(each))
        )
        self._changing |= {variable for variable, count in writes.items() if count > 1}
        self._changing |= writes.keys() & set(self.kernel.function.parameters)
        self._find_escapes(block, set(writes), set())
        for each in statements:
            if isinstance(each, ir.Assign) and each.target not in self._changing and self._is_followed(each):
                value = self.expanded(each.value)
                if len(walk.nodes(value)) <= _LARGEST_DEFINITION:
                    self._definitions[each.target] = value

    def _find_escapes(self, block: ir.Block, own: set[ir.Var], visible: set[ir.Var]) -> None:
        """A variable that is read outside the block that assigns it may have outlived what it was made from."""
        visible = set(visible)
        for statement in block:
            if steps.is_leaf(statement):
                self._changing |= (steps.variables_in([statement]) - walk.assigned([statement])) & own - visible
            else:
                self._changing |= set(walk.variables(*walk.operands(statement))) & own - visible
                for inner in steps.blocks_of(statement):
                    self._find_escapes(inner, own, visible)
            visible.update(walk.targets(statement))

    def _is_followed(self, assignment: ir.Assign) -> bool:
        of = assignment.target.type
        is_index = type(of) is ir.Pointer or (isinstance(of, ScalarType) and of.kind in "iub")
        return is_index and self.is_stable(assignment.value)

    def is_read_only(self, pointer: ir.Expr) -> bool:
        arrays, may_alias = ir.arrays_of(pointer), self.kernel.request.options.may_alias
        return bool(arrays) and not any(each.writable or (may_alias and each.space == "argument") for each in arrays)

    def is_stable(self, *values: ir.Expr) -> bool:
        """Whether they are the same wherever their variables can be read."""
        return not any(
            isinstance(node, ir.After)
            or (isinstance(node, ir.Var) and node in self._changing)
            or (isinstance(node, ir.Load) and not self.is_read_only(node.pointer))
            for node in walk.nodes(*values)
        )

    def expanded(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Var):
            return self._definitions.get(value, value)
        return walk.map_children(value, self.expanded)

    def least(self, length: ir.Expr) -> int:
        """What the variant promises of it."""
        smaller = (fact.operands for fact in self.kernel.facts if isinstance(fact, ir.Op) and fact.name == "less")
        own = self.polynomial(length)
        found = (
            int(low.value) + 1 for low, high in smaller if isinstance(low, ir.Const) and self.polynomial(high) == own
        )
        return max(found, default=0)

    def atom(self, value: ir.Expr) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._atoms)
            self._atoms.append(value)
        return self._numbers[value]

    def polynomial(self, value: ir.Expr, *, exactly: bool = False) -> Polynomial:
        """Unless `exactly`, it is right only modulo the range of the address type."""
        return self._polynomial(self.expanded(value), 1 << 10 if exactly else self._bits)

    def _polynomial(self, value: ir.Expr, bits: int) -> Polynomial:
        if isinstance(value, ir.Const):
            return {(): int(value.value)} if value.value else {}
        if isinstance(value, ir.Op) and _is_integer(value) and all(map(_is_integer, value.operands)):
            of, source = ir.number_type(value), ir.number_type(value.operands[0])
            widens = value.name == "convert" and of.limits[0] <= source.limits[0] <= source.limits[1] <= of.limits[1]
            if value.name in ("convert", "add", "subtract", "multiply") and (value.exact or widens or of.bits >= bits):
                first, *rest = (self._polynomial(operand, bits) for operand in value.operands)
                if value.name == "multiply":
                    first = _multiplied(first, rest[0])
                elif rest:
                    first = summed(first, rest[0], 1 if value.name == "add" else -1)
                if len(first) <= _MOST_TERMS:
                    return first
        return {(self.atom(value),): 1}

    def expression(self, polynomial: Polynomial, of: ScalarType) -> ir.Expr:
        """It is computed with wrapping."""
        total: ir.Expr | None = None
        for atoms, coefficient in polynomial.items():
            term, *rest = [cast(self._atoms[atom], of) for atom in atoms] + [typed(coefficient, of)] * (
                coefficient != 1 or not atoms
            )
            for factor in rest:
                term = ir.Op("multiply", (term, factor), of)
            total = term if total is None else ir.Op("add", (total, term), of)
        return total or typed(0, of)

    def variables(self, polynomial: Polynomial) -> set[ir.Var]:
        return set(walk.variables(*(self._atoms[atom] for atoms in polynomial for atom in atoms)))

    def address(self, place: ir.Load) -> Address:
        root, offset = self.expanded(place.pointer), self.polynomial(place.offset)
        while isinstance(root, ir.Op) and root.name == "element_address":
            root, distance = root.operands
            offset = summed(offset, self.polynomial(distance))
        return Address(root, offset)

    def split(self, polynomial: Polynomial, variable: ir.Expr) -> tuple[Polynomial, Polynomial]:
        """What the variable is multiplied by, and the rest."""
        atom, factor, rest = self.atom(variable), Polynomial(), Polynomial()
        for atoms, coefficient in polynomial.items():
            if atoms.count(atom) == 1:
                factor[tuple(each for each in atoms if each != atom)] = coefficient
            else:
                rest[atoms] = coefficient
        return factor, rest

    def alignment(self, address: Address) -> int:
        """In bytes."""
        assert isinstance(address.root.type, ir.Pointer)
        if self.divisors is None:
            return WIDEST_ACCESS
        of, itemsize = self.divisors.of, layout(address.root.type.element).itemsize
        terms = (
            power_in(coefficient * itemsize) * math.prod(of(self._atoms[atom]) for atom in atoms)
            for atoms, coefficient in address.offset.items()
        )
        return min(of(address.root), WIDEST_ACCESS, *terms)

    def axes_of(self, place: ir.Load, axes: Sequence[ir.Axis]) -> tuple[int, ...] | None:
        """For each axis of a tile's array, the sweep's axis whose counter is its index, if it is so simple."""
        if not steps.is_array(place.pointer):
            return None
        dims, offset = steps.dims_of(place.pointer), self._polynomial(self.expanded(place.offset), 32)
        by_stride = {offset.get((self.atom(axis.counter),)): number for number, axis in enumerate(axes)}
        found = [by_stride.get(math.prod(dims[axis + 1 :]), -1) for axis in range(len(dims))]
        if -1 in found or len(offset) != len(dims):
            return None
        covers = all((steps.capacity_of(axes[axis]) or 0) >= dim for axis, dim in zip(found, dims, strict=True))
        return tuple(found) if covers else None

    def start_of_run(self, place: ir.Load, counter: ir.Var, body: ir.Block) -> Address | None:
        """The address where the counter is 0, if each step of the counter leads to the next element."""
        root, offset = self.address(place)
        factor, rest = self.split(offset, counter)
        others = self.variables(rest) | set(walk.variables(root))
        is_run = factor == {(): 1} and not place.path and others.isdisjoint(dependents(body, counter))
        return Address(root, rest) if is_run else None

    def contiguous(self, axes: Sequence[ir.Axis], body: ir.Block, places: Iterable[ir.Load]) -> Contiguous | None:
        """The axis along which most of these accesses run. Broadcasts count only if there is nothing else."""
        found: dict[int, list[Contiguous]] = {}
        long = [axis.counter for axis in axes if steps.capacity_of(axis) != 1]
        for place in places:
            for number, axis in enumerate(axes):
                if (start := self.start_of_run(place, axis.counter, body)) is not None:
                    itemsize = place.type.bits // 8
                    run = max(self.alignment(start) // itemsize, 1)
                    used = {axis.counter, *self.variables(start.offset), *walk.variables(start.root)}
                    is_broadcast = any(used.isdisjoint(dependents(body, each)) for each in long)
                    found.setdefault(number, []).append(Contiguous(number, itemsize, run, is_broadcast))
        most = max(
            found.values(), key=lambda some: (sum(not each.is_broadcast for each in some), len(some)), default=[]
        )
        return max(most, key=lambda each: (not each.is_broadcast, each.run), default=None)


def in_memory(body: ir.Block) -> list[ir.Load]:
    """The accesses to what is not a tile's array. Stores come first."""
    return [place for place in (*steps.stores_in(body), *steps.loads_in(body)) if not steps.is_array(place.pointer)]


def dependents(body: ir.Block, counter: ir.Var) -> set[ir.Var]:
    """The variables of a sweep's body that may change with the counter."""
    found = {counter}
    for statement in body:
        if not isinstance(statement, ir.Assign) or not found.isdisjoint(steps.variables_in([statement])):
            found |= walk.assigned([statement])
    return found
