"""Whether two threads may touch one element.

They cannot if the element tells which thread it belongs to. So each offset is taken apart into *digits*: that of
`y[i, 2 * j + 1]` divided by the row's length gives `i`, and the remainder divided by 2 gives `j`. Two threads that
touch one element agree on every digit that their accesses share. If those settle a whole position, they are one thread.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from kernelmacro.compiler import ir
from kernelmacro.compiler.analysis.elements import Elements
from kernelmacro.compiler.ir import walk
from kernelmacro.compiler.ranges.linear import ZERO, Atom, Linear
from kernelmacro.compiler.ranges.prover import QUICK, THOROUGH, proves
from kernelmacro.model.types import I32

_MOST_RADICES, _MOST_DIGITS, _MOST_STEPS = 8, 96, 6


class Sharing(IntEnum):
    """Who may touch the element that a thread touches."""

    NOBODY = 0
    BLOCK = 1
    ANYBODY = 2


class Digit(NamedTuple):
    steps: tuple[Hashable, ...]  # how it is worked out from the offset, with numbers that all threads share
    value: Linear


class Access(NamedTuple):
    """What was found of a statement's places, over all the ways in which it is reached."""

    digits: frozenset[Digit]
    offsets: list[tuple[Linear, ...]]  # of each place, for each way
    is_divided: bool  # the first place's offset has a quotient or a remainder that differs between threads
    is_uniform: bool  # that offset is the same for all threads


def counted_axes(kernel: ir.Kernel) -> list[int]:
    """The axes of a grid that the kernel reads, or that its annotation gives more than one thread."""
    if kernel.request.options.derived and kernel.unread_axes:  # those that the kernel which it comes from reads
        return sorted({0, 1, 2}.difference(kernel.unread_axes))
    axes = {node.axis for node in walk.every_node(kernel.function) if isinstance(node, ir.Position)}
    for shape in (kernel.request.options.grid, kernel.request.options.block):
        axes.update(axis for axis, size in enumerate(shape or ()) if size != "1")
    return sorted(axes)


class Overlap(Elements):
    """Looks at the places of some statements. The first of each is the one that `sharing` is about."""

    def __init__(self, kernel: ir.Kernel, places: Mapping[ir.Statement, Sequence[ir.Load]]) -> None:
        super().__init__(kernel)
        self._places = places
        self._accesses: dict[ir.Statement, Access] = {}
        self._radices: defaultdict[ir.Allocation, dict[Linear, None]] = defaultdict(dict)
        self._looks_wider = False
        self._strides = set(self._atoms(kernel.strides))
        axes = [] if kernel.over else counted_axes(kernel) or [0]
        self._blocks = self._varying(kernel.indices or [ir.Position("block_idx", axis, I32) for axis in axes])
        self._threads = self._varying(ir.Position("thread_idx", axis, I32) for axis in axes)
        shape = [ir.Position(name, axis, I32) for name in ("block_dim", "grid_dim") for axis in range(3 * bool(axes))]
        self._uniform = dict.fromkeys(self._atoms([*kernel.arguments, *shape]), True)
        self._given = dict(self._uniform)
        self.run()

    def _atoms(self, leaves: Iterable[ir.Expr]) -> list[Atom]:
        values = (self.evaluate(leaf).value for leaf in leaves)
        return [atom for value in values if value for atom, _ in value.terms]

    def _varying(self, coordinates: Iterable[ir.Expr]) -> list[Atom]:
        return [atom for atom in self._atoms(coordinates) if not proves(self.facts, -Linear.of(atom))]

    def is_same_element(self, statement: ir.Statement, number: int) -> bool:
        """Whether that one of its places is sure to have the first one's offset."""
        return statement in self._accesses and all(
            each[number] == each[0] for each in self._accesses[statement].offsets
        )

    def is_other_element(self, statement: ir.Statement, number: int) -> bool:
        gaps = (
            [each[number] - each[0] for each in self._accesses[statement].offsets]
            if statement in self._accesses
            else [ZERO]
        )
        return all(gap.constant and not gap.terms for gap in gaps)

    def is_divided(self, statement: ir.Statement) -> bool:
        return statement in self._accesses and self._accesses[statement].is_divided

    def is_uniform(self, statement: ir.Statement) -> bool:
        return statement in self._accesses and self._accesses[statement].is_uniform

    def sharing(self, array: ir.Allocation, statements: Mapping[ir.Statement, ir.Function]) -> Sharing:
        """Who else may touch an element of the array that a thread touches, counting only these statements."""
        found = self._sharing(array, statements)
        if found and len(statements) > 1 and not self._looks_wider:
            # The rows of `y[0, i]` and `y[1, i]` show only when each is divided by the other's numbers too.
            self._looks_wider, self._accesses = True, {}
            self.run()
            found = self._sharing(array, statements)
        return found

    def sharing_of_anything(self) -> Sharing:
        """Who else may touch an element of which nothing is known."""
        return Sharing.ANYBODY if self._blocks else Sharing.BLOCK if self._threads else Sharing.NOBODY

    def _sharing(self, array: ir.Allocation, statements: Mapping[ir.Statement, ir.Function]) -> Sharing:
        reached = [self._accesses[statement].digits for statement in statements if statement in self._accesses]
        if not self.skipped.isdisjoint(statements.values()):
            reached.append(frozenset())
        if not reached:
            return Sharing.NOBODY
        known = set(self._blocks if array.space == "shared" else ())
        self._solve({digit.value for digit in frozenset.intersection(*reached)}, known)
        if not known.issuperset(self._blocks):
            return Sharing.ANYBODY
        return Sharing.NOBODY if known.issuperset(self._threads) else Sharing.BLOCK

    def _solve(self, values: set[Linear], known: set[Atom]) -> None:
        """Adds to `known` the atoms on which two threads must agree, if they agree on the values."""
        before = None
        while before != (len(values), len(known)):
            before, given = (len(values), len(known)), self._given | dict.fromkeys(known, True)
            for value in list(values):
                unknowns = [atom for atom, _ in value.terms if not self.is_function_of(atom, given)]
                if len(unknowns) == 1:
                    known.add(unknowns[0])
            for atom in list(known):
                match self.keys.get(atom):
                    case ("quotient", Linear() as dividend, Linear() as divisor):
                        remainders = (
                            self.facts.named.get(("remainder", each, divisor)) for each in _alike(dividend, divisor)
                        )
                        is_settled = any(each and self.is_function_of(each, given) for each in remainders)
                        if is_settled and not self._varies(divisor) and dividend not in values:
                            values.update(digit.value for digit in islice(self._digits(dividend, (), []), _MOST_DIGITS))

    def visit(self, statement: ir.Statement) -> None:
        super().visit(statement)
        if statement not in self._places:
            return
        offsets = tuple(map(self.offset, self._places[statement]))
        offset, radices = offsets[0], list[Linear]()
        for array in ir.arrays_of(self._places[statement][0].pointer):
            radices += islice(self._radices[array], _MOST_RADICES * self._looks_wider)
            self._radices[array].update(dict.fromkeys([*self._coefficients(offset), *self._shifts(offset)]))
        zeros = self.zeros()
        zeros += (each for each in map(Linear.of, self._blocks + self._threads) if proves(self.facts, -each))
        zeros = list(dict.fromkeys(zeros))
        starts = [(offset, ()), *((offset + zero, ()) for zero in zeros), *((zero, ("zero",)) for zero in zeros)]
        digits = frozenset(digit for start in starts for digit in islice(self._digits(*start, radices), _MOST_DIGITS))
        keys = (self.keys.get(factor) for atom, _ in offset.terms for factor in self._split_factors(atom)[1])
        is_divided = any(isinstance(key, tuple) and key[0] in ("quotient", "remainder") for key in keys)
        earlier = self._accesses.get(statement, Access(digits, [], False, True))
        earlier.offsets.append(offsets)
        is_uniform = earlier.is_uniform and not self._varies(offset)
        is_divided |= earlier.is_divided
        self._accesses[statement] = Access(digits & earlier.digits, earlier.offsets, is_divided, is_uniform)

    def _digits(self, first: Linear, start: tuple[Hashable, ...], radices: list[Linear]) -> Iterator[Digit]:
        """The value and its parts, those with the fewest steps first."""
        pending = [Digit(start, first)]
        for steps, value in pending:
            if not self._varies(value):
                continue
            yield Digit(steps, value)
            if axes := self._by_axis(value):
                pending += (Digit((*steps, "axis", stride), index) for stride, index in axes.items())
                continue
            if len(steps) >= 2 * _MOST_STEPS:
                continue
            shift = Linear(value.constant, tuple(term for term in value.terms if not self._split_factors(term[0])[1]))
            if shift != ZERO:
                pending.append(Digit((*steps, "minus", shift), value - shift))
            for radix in dict.fromkeys([*self._coefficients(value), *(radices if steps == start else ())]):
                if parts := self._divide(value, radix):
                    pending += (
                        Digit((*steps, "quotient", radix), parts[0]),
                        Digit((*steps, "remainder", radix), parts[1]),
                    )

    def _varies(self, value: Linear) -> bool:
        return not all(self.is_function_of(atom, self._uniform) for atom, _ in value.terms)

    def _split_factors(self, atom: Atom) -> tuple[tuple[Atom, ...], tuple[Atom, ...]]:
        """Its factors that all threads share, and the others."""
        factors = atom.factors or (atom,)
        shared = tuple(factor for factor in factors if self.is_function_of(factor, self._uniform))
        return shared, tuple(factor for factor in factors if factor not in shared)

    def _term(self, coefficient: int, factors: Iterable[Atom]) -> Linear:
        factors = tuple(sorted(factors))
        return Linear.of(self.facts.monomial(factors)) * coefficient if factors else Linear(coefficient)

    def _coefficients(self, value: Linear) -> list[Linear]:
        """What the unknowns that differ between threads are multiplied by, without its sign."""
        found: dict[tuple[Atom, ...], Linear] = {}
        for atom, coefficient in value.terms:
            shared, own = self._split_factors(atom)
            if own:
                found[own] = found.get(own, ZERO) + self._term(coefficient, shared)
        signed = (-each if proves(self.facts, -each, QUICK) else each for each in found.values())
        return [each for each in signed if each != Linear(1)]

    def _shifts(self, value: Linear) -> list[Linear]:
        shift = Linear(value.constant, tuple(term for term in value.terms if not self._split_factors(term[0])[1]))
        return [shift] if shift.terms or shift.constant > 1 else []

    def _by_axis(self, value: Linear) -> dict[Atom | None, Linear]:
        """The index that each stride is multiplied by. The host refuses a mutable array that overlaps itself.

        None has the index of a tile kernel's contiguous axis.
        """
        indices: dict[Atom | None, Linear] = {None: Linear(value.constant)} if value.constant else {}
        for atom, coefficient in value.terms:
            factors = atom.factors or (atom,)
            strides = [factor for factor in factors if factor in self._strides]
            if len(strides) > 1:
                return {}
            stride = strides[0] if strides else None
            others = (factor for factor in factors if factor != stride)
            indices[stride] = indices.get(stride, ZERO) + self._term(coefficient, others)
        if None in indices and not (self.kernel.request.options.has_tiles and len(indices) > 1):
            return {}
        return indices

    def _divide(self, value: Linear, radix: Linear) -> tuple[Linear, Linear] | None:
        """The quotient and the remainder, if polynomial division can be shown to give them."""
        scale, leading = _leading(radix)
        quotient, rest = ZERO, value
        for _ in range(_MOST_STEPS):
            part = ZERO
            for atom, coefficient in rest.terms:
                factors = Counter(atom.factors or (atom,))
                if coefficient % scale == 0 and factors >= Counter(leading):
                    part += self._term(coefficient // scale, (factors - Counter(leading)).elements())
            if part == ZERO or (multiple := self.facts.product(part, radix)) is None:
                break
            quotient, rest = quotient + part, rest - multiple
        for carry in (0, -1) if radix.terms else (rest.constant // scale, self.facts.bounds(rest)[0] // scale):
            remainder = rest - radix * carry
            if proves(self.facts, remainder) and proves(self.facts, radix - remainder - 1, THOROUGH):
                return quotient + carry, remainder
        return None


def _leading(value: Linear) -> tuple[int, tuple[Atom, ...]]:
    """The coefficient and the factors of its term of the highest degree."""
    terms = ((coefficient, atom.factors or (atom,)) for atom, coefficient in reversed(value.terms))
    return max(terms, key=lambda term: len(term[1]), default=(value.constant, ()))


def _alike(dividend: Linear, divisor: Linear) -> Iterator[Linear]:
    """Values that leave the dividend's remainder, as the thread's index does for the global one."""
    yield dividend
    if not divisor.terms:
        yield Linear(dividend.constant, tuple(term for term in dividend.terms if term[1] % divisor.constant))
