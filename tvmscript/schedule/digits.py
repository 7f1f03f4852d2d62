"""Sums of digits: the form in which TVM writes the indices that a step makes.

A digit is `index % upper // lower * scale`. The analyzer's polynomials have the same values, but
forget how a term was spelled, and a scheduled function is compared with TVM's node for node.
"""

from __future__ import annotations

import math
from itertools import permutations
from typing import NamedTuple

from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.equality import structural_equal


def same(a: Expr, b: Expr) -> bool:
    """Whether two expressions are written alike, with the same variables."""
    return a is b or (type(a) is type(b) and type(a) is not Var and structural_equal(a, b))


class Digit(NamedTuple):
    source: Expr
    scale: int = 1
    lower: int = 1
    upper: int | None = None

    def unscaled(self) -> Expr:
        return (self.source % self.upper if self.upper else self.source) // self.lower

    def joined(self, other: Digit) -> Digit | None:
        """One digit for the sum of two, as `x` is for `x // 4 * 4 + x % 4`."""
        steps, uneven = divmod(other.lower, self.lower)
        if uneven or not same(self.source, other.source):
            return None
        if self.upper == other.lower and other.scale == self.scale * steps:
            return self._replace(upper=other.upper)
        if self.upper == other.upper and other.scale == -self.scale * steps:
            return self._replace(upper=other.lower)
        return None


class Sum(NamedTuple):
    digits: tuple[Digit, ...] = ()
    base: int = 0

    @staticmethod
    def of(source: Expr) -> Sum:
        return Sum((Digit(source),))

    def plus(self, other: Sum, scale: int = 1) -> Sum:
        digits = list(self.digits)
        for new in other.digits:
            for at, old in enumerate(digits):
                if old[2:] == new[2:] and same(old.source, new.source):
                    digits[at] = old._replace(scale=old.scale + new.scale * scale)
                    break
            else:
                digits.append(new._replace(scale=new.scale * scale))
        return Sum(tuple(each for each in digits if each.scale), self.base + other.base * scale)

    def times(self, scale: int) -> Sum:
        return Sum().plus(self, scale)

    def separated(self, divisor: int) -> tuple[Sum, Sum]:
        """The quotient of the terms that `divisor` divides, and the other terms."""
        whole = (d._replace(scale=d.scale // divisor) for d in self.digits if not d.scale % divisor)
        rest = tuple(digit for digit in self.digits if digit.scale % divisor)
        base = self.base if self.base % divisor else 0
        return Sum(tuple(whole), (self.base - base) // divisor), Sum(rest, base)

    def is_one_digit_within(self, divisor: int) -> bool:
        """Whether it is only a digit, whose scale is a positive factor of `divisor`."""
        if len(self.digits) != 1 or self.base:
            return False
        return self.digits[0].scale > 0 and not divisor % self.digits[0].scale

    def joined(self) -> Sum:
        for low, high in permutations(self.digits, 2):
            if both := low.joined(high):
                kept = tuple(each for each in self.digits if each is not low and each is not high)
                return Sum(kept, self.base).plus(Sum((both,))).joined()
        return self

    def written(self, dtype: DataType) -> Expr:
        """What is added and then what is subtracted, each by falling scale, constants last."""
        digits = sorted(
            self.joined().digits, key=lambda d: (-d.scale, -d.lower, -(d.upper or math.inf))
        )
        total = scalars.constant(0, dtype)
        for digit in digits:
            total = total + digit.unscaled() * digit.scale if digit.scale > 0 else total
        total += max(self.base, 0)
        for digit in digits:
            total = total - digit.unscaled() * -digit.scale if digit.scale < 0 else total
        return total - max(-self.base, 0)
