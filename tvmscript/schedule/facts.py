"""Simplification and proofs, given the ranges of some variables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import permutations
from typing import TypeAlias

from tvmscript.arith import Analyzer
from tvmscript.arith.facts import OPPOSITES, is_index
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Condition, Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.traversal import children, refolded, with_children
from tvmscript.ir.types import Dim
from tvmscript.schedule.digits import Digit, Sum

Ranges: TypeAlias = Mapping[Var, Range]
_Limits: TypeAlias = tuple[float, float]  # Whole numbers, or infinite.
_ANY = (-math.inf, math.inf)


def plain(value: Dim) -> Dim:
    """`value` as an int, if it is a constant."""
    return value.value if isinstance(value, prim.IntImm) else value


def is_constant(value: Dim, number: int) -> bool:
    return isinstance(value, int | prim.IntImm) and int(value) == number


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, prim.And):
        return conjuncts(condition.a) + conjuncts(condition.b)
    return [] if condition is scalars.TRUE else [condition]


def factors(value: Dim) -> list[Dim]:
    return factors(value.a) + factors(value.b) if isinstance(value, prim.Mul) else [plain(value)]


class Facts:
    """Variables lie in their `ranges`, given from the outside in, and `sizes` are not negative."""

    def __init__(self, ranges: Ranges | None = None, sizes: Iterable[Var] = ()) -> None:
        self.ranges, self.sizes = dict(ranges or {}), frozenset(sizes)
        self._limits: dict[Var, _Limits] = {}

    def keeping_units(self) -> Facts:
        """These facts, but a variable that has only one value is not replaced by it."""
        longer = {var: r for var, r in self.ranges.items() if not is_constant(r.extent, 1)}
        return Facts(longer, self.sizes)

    def within(self, ranges: Ranges) -> Facts:
        return Facts({**self.ranges, **ranges}, self.sizes)

    @cached_property
    def _analyzer(self) -> Analyzer:
        analyzer = Analyzer()
        for size in self.sizes:
            analyzer.bind(size, 0)
        for var, span in self.ranges.items():
            if not isinstance(span.extent, prim.IntImm):  # Nothing runs in an empty range.
                analyzer = analyzer.assuming(span.extent > 0)
            analyzer.bind(var, span.min, span.extent)
        return analyzer

    # Proofs

    def at_most(self, a: Dim, b: Dim) -> bool:
        if type(a) is int and type(b) is int:
            return a <= b
        a, b = scalars.matched(a, b)
        low, high = self._sum_limits(self.sum(b).plus(self.sum(a), -1).joined())
        if low >= 0 or high < 0:
            return low >= 0
        return self._analyzer.can_prove(a <= b)

    def equal(self, a: Dim, b: Dim) -> bool:
        a, b = plain(a), plain(b)
        if type(a) is int and type(b) is int:
            return a == b
        a, b = scalars.matched(a, b)
        gap = self.sum(a).plus(self.sum(b), -1).joined()
        return self._analyzer.can_prove_equal(a, b) if gap.digits else not gap.base

    def proves(self, condition: Condition) -> bool:
        return self.simplify(scalars.literal(condition)) is scalars.TRUE

    def quotient(self, a: Dim, b: Dim) -> Dim | None:
        """`a // b`, if that leaves no remainder."""
        a, b = plain(a), plain(b)
        if type(a) is int and type(b) is int:
            return a // b if b and not a % b else None
        if is_constant(a, 0) or self.equal(a, b):
            return 0 if is_constant(a, 0) else 1
        left = factors(a)
        for factor in factors(b):
            for at, other in enumerate(left):
                if type(factor) is int and type(other) is int and factor and not other % factor:
                    left[at] = other // factor
                    break
                if self.equal(factor, other):
                    left[at] = 1
                    break
            else:
                if not is_constant(factor, 1):
                    return None
        return plain(math.prod(left))

    def limits(self, expr: Expr) -> _Limits:
        """Constant bounds, in which no two terms are taken to be related."""
        if isinstance(expr, prim.IntImm):
            return expr.value, expr.value
        if isinstance(expr, Var):
            if expr not in self.ranges:
                return (0, math.inf) if expr in self.sizes or expr.is_size else _ANY
            if expr not in self._limits:
                span = self.ranges[expr]
                low, high = self.limits(span.min)
                self._limits[expr] = low, high + self.limits(span.extent)[1] - 1
            return self._limits[expr]
        if isinstance(expr, prim.Cast) and is_index(expr.value):
            return self.limits(expr.value) if expr.dtype.bits >= expr.value.dtype.bits else _ANY
        if not isinstance(expr, prim.BinaryOp):
            return _ANY
        return _operation_limits(type(expr), self.limits(expr.a), self.limits(expr.b))

    def _sum_limits(self, value: Sum) -> _Limits:
        total: _Limits = value.base, value.base
        for digit in value.digits:
            term = self.limits(digit.source)
            if digit.upper and isinstance(digit.source, prim.Add | prim.Mul):
                parts = self.sum(digit.source)
                step = math.gcd(digit.upper, *(each.scale for each in parts.digits))
                term = parts.base % step, digit.upper - step + parts.base % step
            steps = (prim.FloorMod, digit.upper), (prim.FloorDiv, digit.lower)
            for kind, by in (*steps, (prim.Mul, digit.scale)):
                term = term if by in (None, 1) else _operation_limits(kind, term, (by, by))
            total = total[0] + term[0], total[1] + term[1]
        return total

    # Simplification

    def simplify(self, expr: Expr) -> Expr:
        if is_index(expr):
            return self.sum(expr).written(expr.dtype)
        if (
            isinstance(expr, prim.Not)
            and isinstance(test := expr.a, prim.Comparison)
            and is_index(test.a)
        ):
            expr = OPPOSITES[type(test)](test.a, test.b)
        if isinstance(expr, prim.Comparison) and is_index(expr.a):
            return self._comparison(type(expr), expr.a, expr.b)
        if isinstance(expr, prim.GT | prim.GE):
            expr = (prim.LT if type(expr) is prim.GT else prim.LE)(expr.b, expr.a)
        return self._with_simple_operands(expr)

    def _with_simple_operands(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return expr
        operands = (part for part in children(expr) if isinstance(part, Expr))
        simpler = refolded(
            with_children(expr, {id(part): self.simplify(part) for part in operands})
        )
        assert isinstance(simpler, Expr)
        return simpler

    def sum(self, expr: Expr) -> Sum:
        if isinstance(expr, prim.IntImm):
            return Sum((), expr.value)
        if isinstance(expr, Var):
            span = self.ranges.get(expr)
            if span is not None and is_constant(span.extent, 1):
                return self.sum(scalars.cast(span.min, expr.dtype))
            return Sum.of(expr)
        if isinstance(expr, prim.Add | prim.Sub):
            total = self.sum(expr.a).plus(self.sum(expr.b), 1 if type(expr) is prim.Add else -1)
            return self._without_differences(total, expr.dtype)
        if isinstance(expr, prim.Mul):
            return self._product(self.sum(expr.a), self.sum(expr.b), expr.dtype)
        if isinstance(expr, prim.FloorDiv | prim.FloorMod):
            a, b = self.sum(expr.a).joined(), self.sum(expr.b)
            if b.digits or b.base <= 0:
                return self._symbolic_division(type(expr), a, b.written(expr.dtype))
            divide = self._divided if type(expr) is prim.FloorDiv else self._remainder
            return divide(a, b.base, expr.dtype)
        simpler = self._with_simple_operands(expr)
        if isinstance(simpler, prim.Min | prim.Max):
            return self._extreme(type(simpler), simpler.a, simpler.b)
        return Sum.of(simpler) if type(simpler) is type(expr) else self.sum(simpler)

    def _extreme(self, kind: type[prim.BinaryOp], a: Expr, b: Expr) -> Sum:
        for low, high in ((a, b), (b, a)):
            if self.at_most(low, high):
                return self.sum(low if kind is prim.Min else high)
        if isinstance(b, prim.IntImm):
            if isinstance(a, prim.Sub) and isinstance(a.a, prim.IntImm):
                opposite = prim.Max if kind is prim.Min else prim.Min
                return Sum((), a.a.value).plus(self._extreme(opposite, a.b, a.a - b), -1)
            if isinstance(a, prim.Mul) and isinstance(a.b, prim.IntImm) and not b.value % a.b.value:
                return self._extreme(kind, a.a, b // a.b).times(a.b.value)
        return Sum.of(kind(a, b))

    def _without_differences(self, value: Sum, dtype: DataType) -> Sum:
        """`(x + c) // d - x // d` is `(x % d + c) // d`: the length of a range of quotients."""
        for high, low in permutations(value.digits, 2):
            if high.scale != -low.scale or high.scale < 0 or high.upper or low.upper:
                continue
            rest = value.plus(Sum((high, low)), -1)
            if high.lower == low.lower > 1:
                start = self.sum(low.source)
                if not (gap := self.sum(high.source).plus(start, -1)).digits:
                    within = self._remainder(start, low.lower, dtype).plus(gap)
                    return rest.plus(self._divided(within, low.lower, dtype), high.scale)
        return value

    def _product(self, a: Sum, b: Sum, dtype: DataType) -> Sum:
        if not (a.digits and b.digits):
            return a.times(b.base) if a.digits else b.times(a.base)
        scale, sides = 1, []
        for side in (a, b):
            if len(side.digits) == 1 and not side.base:
                scale *= side.digits[0].scale
                sides.append(side.digits[0].unscaled())
            else:
                sides.append(side.written(dtype))
        return Sum.of(sides[0] * sides[1]).times(scale)

    def _low_part(self, value: Sum, divisor: int) -> tuple[Digit, Sum] | None:
        """`x * c` and `y`, if `value` is their sum, `c` divides `divisor` and `0 <= y < c`."""
        if len(value.digits) + bool(value.base) != 2:
            return None
        high = max(value.digits, key=lambda digit: digit.scale)
        low = value.plus(Sum((high,)), -1)
        least, most = self._sum_limits(low)
        fits = high.scale > 1 and not divisor % high.scale and least >= 0 and most < high.scale
        return (high, low) if fits else None

    def _constant_quotient(self, value: Sum, divisor: int) -> int | None:
        low, high = _operation_limits(prim.FloorDiv, self._sum_limits(value), (divisor, divisor))
        return int(low) if low == high else None

    def _divided(self, value: Sum, divisor: int, dtype: DataType) -> Sum:
        whole, rest = value.separated(divisor)
        if (constant := self._constant_quotient(rest, divisor)) is not None:
            return whole.plus(Sum((), constant))
        if parts := self._low_part(rest, divisor):
            rest = Sum(parts[:1])
        first = rest.digits[0]
        if rest.is_one_digit_within(divisor):
            lower = first.lower * (divisor // first.scale)
            if not (first.upper or 0) % lower:
                return whole.plus(Sum((first._replace(scale=1, lower=lower),)))
            return whole.plus(Sum((Digit(first.unscaled(), 1, divisor // first.scale),)))
        if len(rest.digits) == 1 and first.scale == 1 and first.lower > 1 and not first.upper:
            inner = self.sum(first.source).plus(Sum((), rest.base * first.lower))
            return whole.plus(self._divided(inner, first.lower * divisor, dtype))
        return whole.plus(Sum((Digit(rest.written(dtype), 1, divisor),)))

    def _remainder(self, value: Sum, divisor: int, dtype: DataType) -> Sum:
        rest = value.separated(divisor)[1]
        if (constant := self._constant_quotient(rest, divisor)) is not None:
            return rest.plus(Sum((), constant * divisor), -1)
        rest = rest._replace(base=rest.base % divisor)
        if len(rest.digits) == 1 and (only := rest.digits[0]).scale > divisor:
            rest = rest._replace(digits=(only._replace(scale=only.scale % divisor),))
        if parts := self._low_part(rest, divisor):
            return self._remainder(Sum(parts[:1]), divisor, dtype).plus(parts[1])
        first = rest.digits[0]
        if rest.is_one_digit_within(divisor):
            upper = first.lower * (divisor // first.scale)
            if not (first.upper or 0) % upper:
                if isinstance(first.source, prim.Add | prim.Sub) and (
                    first.upper or first.lower > 1
                ):
                    inner = self._remainder(self.sum(first.source), upper, dtype)
                    return self._divided(inner, first.lower, dtype).times(first.scale)
                return Sum((first._replace(upper=upper),))
        return Sum((Digit(rest.written(dtype), 1, 1, divisor),))

    def _symbolic_division(self, kind: type[prim.BinaryOp], value: Sum, divisor: Expr) -> Sum:
        if self.limits(divisor)[0] < 0:
            return Sum.of(scalars.on_data(kind, value.written(divisor.dtype), divisor))
        whole, rest = Sum(), value
        for digit in value.digits:
            if (times := self.quotient(digit.unscaled() * digit.scale, divisor)) is not None:
                whole = whole.plus(self.sum(scalars.cast(times, divisor.dtype)))
                rest = rest.plus(Sum((digit,)), -1)
        left = rest.written(divisor.dtype)
        if is_constant(left, 0) or (self.at_most(0, left) and self.at_most(left + 1, divisor)):
            return whole if kind is prim.FloorDiv else rest
        return Sum.of(kind(left, divisor)).plus(whole, kind is prim.FloorDiv)

    def _comparison(self, kind: type[prim.Comparison], a: Expr, b: Expr) -> Expr:
        if kind is prim.GT or kind is prim.GE:
            kind, a, b = prim.LT if kind is prim.GT else prim.LE, b, a
        if kind is prim.EQ or kind is prim.NE:
            if (is_equal := self.equal(a, b)) or self.at_most(a + 1, b) or self.at_most(b + 1, a):
                return scalars.literal(is_equal == (kind is prim.EQ))
            gap = self.sum(a).plus(self.sum(b), -1)
            if all(digit.scale > 0 for digit in gap.digits):
                return scalars.binary(kind, Sum(gap.digits).written(a.dtype), -gap.base)
            return kind(self.simplify(a), self.simplify(b))
        if kind is prim.LE:
            opposite = self._comparison(prim.LT, b, a)
            if not isinstance(opposite, prim.Comparison):
                return scalars.logical_not(opposite)
            if type(opposite) is prim.LT and self.at_most(b, a):
                return self._comparison(prim.EQ, b, a)
            return (prim.LE if type(opposite) is prim.LT else prim.LT)(opposite.b, opposite.a)
        if (holds := self.at_most(a + 1, b)) or self.at_most(b, a):
            return scalars.literal(holds)
        left, right = self.sum(a), self.sum(b)
        return self._less(left.plus(right, -1).joined(), a.dtype, is_one_sided=not right.digits)

    def _less(self, gap: Sum, dtype: DataType, is_one_sided: bool = False) -> Expr:
        """`gap < 0`, with no factor common to all its terms. The negative ones go to the other
        side, unless that is to stay a constant."""
        large = Sum(tuple(digit for digit in gap.digits if abs(digit.scale) > 1), gap.base)
        step = math.gcd(*(digit.scale for digit in large.digits))
        small = gap.plus(large, -1)
        if small.digits:
            step = math.gcd(step, gap.base)
            first = small.digits[0]
            if large.digits and step > 1 and self._constant_quotient(small, step) == 0:
                small = Sum()
            elif (
                large.digits
                and small.digits == (first,)
                and first.scale == 1
                and not (first.upper or 1) % (step * first.lower)
            ):
                small = self._divided(small, step, dtype)
            else:
                step = 1
        if step > 1:
            scaled = large.separated(step)[0]._replace(base=gap.base // step)
            return self._less(scaled.plus(small), dtype, is_one_sided)
        left = Sum(tuple(digit for digit in gap.digits if digit.scale > 0))
        right = left.plus(Sum(gap.digits), -1)
        if len(gap.digits) == 1 and (only := gap.digits[0]).lower > 1:
            bound = (-gap.base if left.digits else gap.base + 1) * only.lower
            margin = self.sum(only._replace(lower=1).unscaled()).plus(Sum((), -bound))
            return self._less(margin if left.digits else Sum((), -1).plus(margin, -1), dtype)
        if left.digits and is_one_sided:
            return scalars.binary(prim.LT, Sum(gap.digits).written(dtype), -gap.base)
        if left.digits and right.digits and gap.base == -1:
            return prim.LE(left.written(dtype), right.written(dtype))
        if right.digits and (gap.base > 0 or not left.digits):
            return prim.LT(left._replace(base=gap.base).written(dtype), right.written(dtype))
        return prim.LT(left.written(dtype), right._replace(base=-gap.base).written(dtype))


def _operation_limits(kind: type[prim.BinaryOp], a: _Limits, b: _Limits) -> _Limits:
    if kind is prim.Add:
        return a[0] + b[0], a[1] + b[1]
    if kind is prim.Sub:
        return a[0] - b[1], a[1] - b[0]
    if kind is prim.Min or kind is prim.Max:
        pick = min if kind is prim.Min else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if kind is prim.Mul:
        ends = [x * y if x and y else 0 for x in a for y in b]
    elif kind is prim.FloorDiv and b[0] >= 0:
        ends = [x if math.isinf(x) else x // max(y, 1) for x in a for y in b]
    elif kind is prim.FloorMod and b[0] >= 0:
        return a if a[0] >= 0 and a[1] < b[0] else (0, b[1] - 1)
    else:
        return _ANY
    return min(ends), max(ends)
