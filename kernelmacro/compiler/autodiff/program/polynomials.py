"""Polynomials with integer coefficients, in unknowns that go by their numbers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

Monomial = tuple[int, ...]


class Polynomial(NamedTuple):
    terms: frozenset[tuple[Monomial, int]]

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        return Polynomial(frozenset(term for term in total.items() if term[1]))

    def plus(self, other: Polynomial, times: int = 1) -> Polynomial:
        return Polynomial.of([*self.terms, *((monomial, factor * times) for monomial, factor in other.terms)])

    def times(self, other: Polynomial) -> Polynomial:
        return Polynomial.of((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in other.terms)

    @property
    def constant(self) -> int | None:
        return None if any(monomial for monomial, _ in self.terms) else sum(factor for _, factor in self.terms)

    @property
    def common_factor(self) -> int:
        return math.gcd(*(factor for _, factor in self.terms))

    def split(self, is_first: Callable[[Monomial], bool]) -> tuple[Polynomial, Polynomial]:
        first = frozenset(term for term in self.terms if is_first(term[0]))
        return Polynomial(first), Polynomial(self.terms - first)

    def over(self, divisor: Polynomial) -> Polynomial | None:
        """The quotient by a single term, if that divides every term."""
        if len(divisor.terms) != 1:
            return None
        ((factors, scale),) = divisor.terms
        if any(factor % scale or Counter(factors) - Counter(monomial) for monomial, factor in self.terms):
            return None
        return Polynomial.of((tuple((Counter(m) - Counter(factors)).elements()), n // scale) for m, n in self.terms)


def constant(number: int) -> Polynomial:
    return Polynomial.of([((), number)])


def unknown(number: int) -> Polynomial:
    return Polynomial.of([((number,), 1)])
