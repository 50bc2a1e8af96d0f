"""When two accesses can touch one element.

Every stride is a variable here, so an offset falls apart into its indices. If two accesses touch one element, their
indices are equal, and from those equations follow the coordinates on which they must agree.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations_with_replacement

from kernelmacro.compiler import ir
from kernelmacro.compiler.autodiff.prepare import Layout
from kernelmacro.compiler.autodiff.program.integers import Coordinates, Integers
from kernelmacro.compiler.autodiff.program.polynomials import Polynomial, constant, unknown
from kernelmacro.compiler.autodiff.program.steps import BARRIER, Access, Body, Branch, Call, Loop, Program, Step, Sweep
from kernelmacro.compiler.ir.intrinsics import Effect
from kernelmacro.model.types import INT

_Pattern = tuple[tuple[Polynomial, ...], tuple[Polynomial, ...]]  # the indices, and what is 0 wherever it runs


class Places(Integers):
    def __init__(self, kernel: ir.Kernel, program: Program, layouts: Mapping[ir.Expr, Layout]) -> None:
        super().__init__(kernel, program)
        self.layouts = layouts
        self.has_barriers = any(program.barriers(None))
        self._patterns: dict[Access, _Pattern] = {}
        self._agreed: dict[tuple[_Pattern, _Pattern, Coordinates], Coordinates | None] = {}

    def indices(self, access: Access) -> tuple[Polynomial, ...]:
        """One for each axis of an argument, and then the lane. An offset that does not fall apart is given whole."""
        return self._pattern(access)[0]

    def _pattern(self, access: Access) -> _Pattern:
        if access not in self._patterns:
            rest, indices = self.polynomial(access.offset), []
            layout = self.layouts.get(access.memory.root)
            for stride in map(self.number, layout.strides if layout else ()):
                along, rest = rest.split(lambda monomial, stride=stride: stride in monomial)  # type: ignore[misc]
                indices.append(along.over(unknown(stride)) or along)
            # An offset that a branch chooses or a loop carries holds strides that cannot be seen.
            is_opaque = any(not self._is_index(n) for monomial, _ in rest.terms for n in monomial) and layout
            indices = [self.polynomial(access.offset)] if is_opaque else [*indices, rest]
            arms = ((step, arm) for step, arm in self.program.around[access] if isinstance(step, Branch))
            zeros = (zero for step, arm in arms for zero in self._zeros(step.condition, arm is step.arms[0]))
            self._patterns[access] = tuple(indices), tuple(zeros)
        return self._patterns[access]

    def _is_index(self, number: int) -> bool:
        return self.unknown(number).type is INT

    def _zeros(self, condition: ir.Expr, holds: bool) -> Iterator[Polynomial]:
        match condition:
            case ir.Var() if step := self.program.definition.get(condition):
                yield from self._zeros(getattr(step, "value", ir.TRUE), holds)
            case ir.Op("logical_not", (inner,)):
                yield from self._zeros(inner, not holds)
            case ir.Logical(operator, left, right) if (operator == "and") == holds:
                yield from (*self._zeros(left, holds), *self._zeros(right, holds))
            case ir.Op("equal" | "not_equal" as name, (left, right)) if (name == "equal") == holds:
                if ir.number_type(left).is_integer:
                    yield self.polynomial(left).plus(self.polynomial(right), -1)

    def agreed(self, one: Access, other: Access, known: Coordinates = frozenset()) -> Coordinates | None:
        """What is equal in two runs that agree on what is known, and touch one element. None if there are none."""
        key = self._pattern(one), self._pattern(other), known
        if key not in self._agreed:
            self._agreed[key] = self._solved(*key)
        return self._agreed[key]

    def _solved(self, one: _Pattern, other: _Pattern, given: Coordinates) -> Coordinates | None:
        (first, first_zeros), (second, second_zeros) = one, other
        if len(first) != len(second):
            return given
        equations = [(zero, zero) for zero in first_zeros if zero in second_zeros]
        for left, right in zip(first, second, strict=True):
            equations.append((left, right))
            if left != right:
                equations += ((left.plus(zero, sign), right) for zero in first_zeros for sign in (1, -1))
                equations += ((left, right.plus(zero, sign)) for zero in second_zeros for sign in (1, -1))
        known, count = set(given), -1
        while count < (count := len(known)):
            if not all(self._equate(left, right, known) for left, right in equations):
                return None
        return frozenset(known)

    def _equate(self, one: Polynomial, other: Polynomial, known: set[int]) -> bool:
        """Adds to `known` what follows if the first, in one run, equals the second in another. False if it cannot."""
        (fixed, free), (other_fixed, other_free) = (
            side.split(lambda monomial: all(self.is_settled(n, known) for n in monomial)) for side in (one, other)
        )
        gap, factor = fixed.plus(other_fixed, -1).constant, math.gcd(free.common_factor, other_free.common_factor)
        if gap != 0 or not factor:
            return not gap or (bool(factor) and gap % factor == 0)
        free, other_free = (side.over(constant(factor)) or side for side in (free, other_free))
        if free == other_free and len(free.terms) == 1 and len(monomial := next(iter(free.terms))[0]) == 1:
            known.add(monomial[0])
            return True
        others = {radix: parts for radix, *parts in self._digits(other_free, known)}
        for radix, *parts in self._digits(free, known):
            if radix in others:
                return all(self._equate(*pair, known) for pair in zip(parts, others[radix], strict=True))
        return True

    def _digits(self, value: Polynomial, known: set[int]) -> Iterator[tuple[Polynomial, Polynomial, Polynomial]]:
        """Each way to write it as `low + radix * high`, where `low` is a coordinate below the radix."""
        for monomial, factor in sorted(value.terms):
            rest = value.plus(low := Polynomial.of([(monomial, factor)]), -1)
            for limit in self.limits.get(monomial[0], ()) if len(monomial) == factor == 1 and rest.terms else ():
                most = limit.constant
                radix = constant(rest.common_factor) if most is not None and most <= rest.common_factor else limit
                is_same = all(self.is_settled(n, known) for factors, _ in radix.terms for n in factors)
                if is_same and (high := rest.over(radix)):
                    yield radix, low, high

    def private_to(self, access: Access) -> Coordinates:
        """The coordinates on which any two accesses to its memory agree."""
        return {"argument": frozenset[int](), "shared": self.blocks}.get(access.memory.space, self.threads)

    def are_apart(self, accesses: Iterable[Access], *, at_once: bool = False) -> bool:
        """Whether no two threads touch one element by these. `at_once` allows it if a barrier lies between."""
        at_once = at_once and self.has_barriers
        distinct = list({access if at_once else self._pattern(access): access for access in accesses}.values())
        for one, other in combinations_with_replacement(distinct, 2):
            known = self.private_to(one)
            if at_once and one.memory.space == "shared":
                if self._openings[one].isdisjoint(self._openings[other]):
                    continue
                known |= self._same_iterations(one, other)
            if (found := self.agreed(one, other, known)) is not None and not found >= self.threads:
                return False
        return True

    def may_race(self, one: Access, other: Access) -> bool:
        """Whether two threads may touch one element, each by one of these, and no barrier can come between."""
        found = self.agreed(one, other, self.private_to(one))
        return found is not None and not found >= self.threads and self.are_unordered([one, other])

    def are_unordered(self, steps: Sequence[Step]) -> bool:
        order, program = sorted(self.program.order[each] for each in steps), self.program
        loops = [loop for each in steps for loop in program.parents(each) if isinstance(loop, Loop)]
        return not any(
            order[0] < program.order[call] < order[-1] or any(program.holds(loop, call) for loop in loops)
            for call in program.barriers(None)
        )

    def _same_iterations(self, one: Access, other: Access) -> Coordinates:
        """Two threads that run these at once are in one iteration of each loop that has a barrier."""
        first, last = sorted(self.program.order[each] for each in (one, other))
        if any(map(_is_block_barrier, self.program.steps[first:last])):
            return frozenset()
        loops = (each for each in self.common_loops(one, other) if any(map(_is_block_barrier, each.body.steps)))
        return frozenset(self.number(loop.number) for loop in loops)

    @cached_property
    def _openings(self) -> dict[Step, frozenset[Step | None]]:
        """For each step, the barriers that a thread may have passed last."""
        found: dict[Step, frozenset[Step | None]] = {}

        def follow(body: Body, last: frozenset[Step | None]) -> frozenset[Step | None]:
            for step in body.steps:
                found[step] = found.get(step, last) | last
                if _is_block_barrier(step):
                    last = frozenset([step])
                elif isinstance(step, Branch):
                    last = follow(step.arms[0], last) | follow(step.arms[1], last)
                else:
                    for inner in step.bodies * (1 + any(self.program.barriers(step))):
                        last |= follow(inner, last)
            return last

        follow(self.program.body, frozenset([None]))
        return found

    def is_in_a_point(self, step: Step) -> bool:
        """Whether it lies in a sweep of a tile, whose points run at once."""
        return self.kernel.request.options.has_tiles and any(isinstance(x, Sweep) for x in self.program.parents(step))

    def common_loops(self, one: Step, other: Step) -> list[Loop]:
        return [
            each for each in self.program.parents(one) if isinstance(each, Loop) and self.program.holds(each, other)
        ]

    def may_precede(self, first: Access, then: Access) -> bool:
        """Whether the first may touch an element before the second does, where one of them writes it."""
        is_earlier = self.program.order[first] < self.program.order[then] and not self.program.are_exclusive(
            first, then
        )
        if not (loops := self.common_loops(first, then)) and not is_earlier:
            return False
        found = self.agreed(first, then, self.private_to(first) if self.has_barriers else self.threads)
        return found is not None and (is_earlier or not all(self.number(loop.number) in found for loop in loops))

    def are_distinct(self, one: Access, other: Access, counters: Sequence[int], known: Coordinates) -> bool:
        """Whether they touch different elements at different values of these coordinates."""
        found = self.agreed(one, other, known)
        return found is None or found.issuperset(counters)


def _is_block_barrier(step: Step) -> bool:
    return isinstance(step, Call) and bool(step.effects & BARRIER & ~Effect.WARP_BARRIER)
