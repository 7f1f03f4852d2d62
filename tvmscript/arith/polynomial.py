"""Polynomials with integer coefficients, whose unknowns are numbered."""

from __future__ import annotations

from typing import TypeAlias

# A product of unknowns, in ascending order; the empty product is the constant term.
Monomial: TypeAlias = tuple[int, ...]


class Polynomial(dict[Monomial, int]):
    """Coefficients by monomial, none of them zero, in the order in which they were written."""

    __slots__ = ()

    @staticmethod
    def of(constant: int) -> Polynomial:
        return Polynomial({(): constant} if constant else {})

    @property
    def constant(self) -> int | None:
        """The value, if there are no unknowns."""
        return self.get((), 0) if len(self) <= (() in self) else None

    @property
    def key(self) -> frozenset[tuple[Monomial, int]]:
        return frozenset(self.items())

    def plus(self, other: Polynomial | int, scale: int = 1) -> Polynomial:
        """`self + scale * other`."""
        total = Polynomial(self)
        if isinstance(other, int):
            total.add_term((), scale * other)
        else:
            for monomial, coefficient in other.items():
                total.add_term(monomial, scale * coefficient)
        return total

    def add_term(self, monomial: Monomial, coefficient: int) -> None:
        if total := self.get(monomial, 0) + coefficient:
            self[monomial] = total
        else:
            self.pop(monomial, None)

    def times(self, other: Polynomial) -> Polynomial:
        if len(other) == 1 and () in other:
            return Polynomial({monomial: a * other[()] for monomial, a in self.items()})
        product = Polynomial()
        for left, a in self.items():
            for right, b in other.items():
                product.add_term(tuple(sorted(left + right)), a * b)
        return product

    def split(self, factors: Monomial, coefficient: int) -> tuple[Polynomial, Polynomial]:
        """The exact quotient by `coefficient * factors`, and the terms that it does not divide."""
        quotient, rest = Polynomial(), Polynomial()
        for monomial, value in self.items():
            remaining = without(monomial, factors)
            if remaining is not None and value % coefficient == 0:
                quotient[remaining] = value // coefficient
            else:
                rest[monomial] = value
        return quotient, rest


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """`monomial` divided by `factors`, or None if they do not divide it."""
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)
