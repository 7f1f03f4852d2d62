"""Rough bounds of integer expressions, from which the analyzer tells what cannot overflow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

# Nothing states how large a symbolic size can be. It counts elements in memory, and so does a
# product of sizes, so 64 bits leave room to scale either by this much.
PRESUMED_SIZE = 1 << 31


class Interval(NamedTuple):
    """From `low` to `high`, both included. It `is_presumed` if it rests on `PRESUMED_SIZE`."""

    low: int
    high: int
    is_presumed: bool = False

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def plus(self, other: Interval) -> Interval:
        is_presumed = self.is_presumed or other.is_presumed
        return Interval(self.low + other.low, self.high + other.high, is_presumed)

    def times(self, other: Interval) -> Interval:
        ends = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(ends), max(ends), self.is_presumed or other.is_presumed)

    def quotient(self, divisor: Interval) -> Interval:
        """Rounded either way."""
        is_presumed = self.is_presumed or divisor.is_presumed
        if divisor.low < 0:
            return Interval(-self.magnitude, self.magnitude, is_presumed)
        least = max(divisor.low, 1)
        return Interval(min(self.low // least, 0), max(-(-self.high // least), 0), is_presumed)

    def remainder(self, is_floored: bool, divisor: Interval) -> Interval:
        most = max(divisor.magnitude - 1, 0)
        is_natural = divisor.low >= 0 if is_floored else self.low >= 0
        return Interval(0 if is_natural else -most, most, divisor.is_presumed)

    def lesser(self, other: Interval) -> Interval:
        is_presumed = self.is_presumed or other.is_presumed
        return Interval(min(self.low, other.low), min(self.high, other.high), is_presumed)

    def greater(self, other: Interval) -> Interval:
        is_presumed = self.is_presumed or other.is_presumed
        return Interval(max(self.low, other.low), max(self.high, other.high), is_presumed)

    def as_size(self) -> Interval:
        """What is left of it for a value that counts elements or iterations."""
        if self.magnitude <= PRESUMED_SIZE or self.low == self.high:
            return self
        return Interval(max(self.low, -PRESUMED_SIZE), min(self.high, PRESUMED_SIZE), True)


ANY_SIZE = Interval(-PRESUMED_SIZE, PRESUMED_SIZE, True)


def product(coefficient: int, factors: Iterable[Interval]) -> Interval:
    """Of the factors that are presumed, only the largest counts."""
    result, sizes = Interval(coefficient, coefficient), []
    for factor in factors:
        if factor.is_presumed:
            sizes.append(factor)
        else:
            result = result.times(factor)
    if len(sizes) > 1:
        most = max(size.magnitude for size in sizes)
        sizes = [Interval(0 if all(size.low >= 0 for size in sizes) else -most, most, True)]
    return result.times(sizes[0]) if sizes else result
