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
        """The range of a division, whether it rounds down or towards zero."""
        is_presumed = self.is_presumed or divisor.is_presumed
        if divisor.low < 0:
            return Interval(-self.magnitude, self.magnitude, is_presumed)
        least = max(divisor.low, 1)
        return Interval(min(self.low // least, 0), max(-(-self.high // least), 0), is_presumed)

    def remainder(self, is_floored: bool, divisor: Interval) -> Interval:
        most = max(divisor.magnitude - 1, 0)
        is_natural = divisor.low >= 0 if is_floored else self.low >= 0
        return Interval(0 if is_natural else -most, most, divisor.is_presumed)

    def minimum(self, other: Interval) -> Interval:
        is_presumed = self.is_presumed or other.is_presumed
        return Interval(min(self.low, other.low), min(self.high, other.high), is_presumed)

    def maximum(self, other: Interval) -> Interval:
        is_presumed = self.is_presumed or other.is_presumed
        return Interval(max(self.low, other.low), max(self.high, other.high), is_presumed)

    def as_size(self) -> Interval:
        """The interval narrowed for a value that counts elements or iterations."""
        low, high = max(self.low, -PRESUMED_SIZE), min(self.high, PRESUMED_SIZE)
        # A value that is known to be larger contradicts the presumption.
        return self if low > high or self.magnitude <= PRESUMED_SIZE else Interval(low, high, True)


ANY_SIZE = Interval(-PRESUMED_SIZE, PRESUMED_SIZE, True)


class ConstIntBound:
    """TVM's form of a range. Both ends are included, and the two constants mean no end."""

    POS_INF = (1 << 63) - 1
    NEG_INF = -POS_INF

    def __init__(self, min_value: int, max_value: int) -> None:
        self.min_value, self.max_value = min_value, max_value

    def __repr__(self) -> str:
        return f"ConstIntBound({self.min_value}, {self.max_value})"


def product(factors: Iterable[Interval]) -> Interval:
    """The range of a product. A product of sizes is a size, so only the largest of those counts."""
    result, sizes = Interval(1, 1), []
    for factor in factors:
        if factor.is_presumed:
            sizes.append(factor)
        else:
            result = result.times(factor)
    if len(sizes) > 1:
        most = max(size.magnitude for size in sizes)
        sizes = [Interval(0 if all(size.low >= 0 for size in sizes) else -most, most, True)]
    return result.times(sizes[0]) if sizes else result
