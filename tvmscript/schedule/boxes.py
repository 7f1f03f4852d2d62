"""Boxes: bounds on each index of a region, while some variables take all their values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tvmscript.arith.facts import is_index
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.traversal import variables
from tvmscript.schedule import iter_maps
from tvmscript.schedule.facts import Facts, Ranges, conjuncts, is_constant
from tvmscript.tir.unblock import reads_memory


class Interval(NamedTuple):
    """From `low` to `high`, both included."""

    low: Expr
    high: Expr

    @staticmethod
    def of(span: Range) -> Interval:
        is_point = is_constant(span.extent, 1)
        return Interval(span.min, span.min if is_point else span.min + span.extent - 1)

    @staticmethod
    def below(size: Expr) -> Interval:
        return Interval(scalars.constant(0, size.dtype), size - 1)

    def simplified(self, facts: Facts) -> Interval:
        return Interval(facts.simplify(self.low), facts.simplify(self.high))

    def range(self, facts: Facts) -> Range:
        low, high = scalars.matched(self.low, self.high)
        return Range(facts.simplify(low), facts.simplify(high - low + 1))

    def holds(self, other: Interval, facts: Facts) -> bool:
        return facts.at_most(self.low, other.low) and facts.at_most(other.high, self.high)


Box: TypeAlias = list[Interval]


def hull(intervals: Iterable[Interval], facts: Facts) -> Interval:
    low, high = (found := list(intervals))[0]
    for other in found[1:]:
        low = facts.simplify(scalars.minimum(low, other.low))
        high = facts.simplify(scalars.maximum(high, other.high))
    return Interval(low, high)


def bounds(expr: Expr, free: Mapping[Var, Interval], facts: Facts) -> Interval | None:
    """The values of `expr`, in terms of the variables that are not `free`; None if unknown."""
    if isinstance(expr, Var) and expr in free:
        low, high = (bounds(end, free, facts) for end in free[expr])
        return low and high and Interval(low.low, high.high)
    if not any(var in free for var in variables(expr)):
        return Interval(expr, expr)
    if isinstance(expr, prim.Cast) and is_index(expr.value):
        inner = bounds(expr.value, free, facts)
        return inner and Interval(*(scalars.cast(end, expr.dtype) for end in inner))
    if isinstance(expr, prim.Select):
        a, b = bounds(expr.true_value, free, facts), bounds(expr.false_value, free, facts)
        return a and b and hull((a, b), facts)
    if not isinstance(expr, prim.BinaryOp):
        return None
    kind, a, b = type(expr), bounds(expr.a, free, facts), bounds(expr.b, free, facts)
    if kind is prim.FloorMod and b and b.low is b.high and facts.at_most(0, b.low):
        if a and facts.equal(a.low // b.low, a.high // b.low):
            return Interval(a.low % b.low, a.low % b.low + (a.high - a.low))
        return Interval.below(b.low)
    if a is None or b is None:
        return None
    if kind is prim.Mul and a.low is a.high:
        a, b = b, a
    if kind is prim.Sub:
        b = Interval(b.high, b.low)
    elif kind in (prim.Mul, prim.FloorDiv) and b.low is b.high:
        if not facts.at_most(0, b.low):
            if not facts.at_most(b.low, 0):
                return None
            a = Interval(a.high, a.low)
    elif kind not in (prim.Add, prim.Min, prim.Max):
        return None
    return Interval(*(scalars.binary(kind, x, y) for x, y in zip(a, b)))


def relaxed(region: BufferRegion, ranges: Ranges, facts: Facts) -> Box:
    """A box around `region` for all values of `ranges`. An unknown index may be any in range."""
    free = {var: Interval.of(span) for var, span in ranges.items()}
    box = []
    for span, size in zip(region.region, region.buffer.shape):
        first, last = Interval.of(span)
        low = None if reads_memory(span) else bounds(first, free, facts)
        high = low if last is first else bounds(last, free, facts)
        box.append(Interval(low.low, high.high) if low and high else Interval.below(size))
    return box


def element_map(
    region: BufferRegion, ranges: Ranges, facts: Facts, predicate: Expr, whole: bool = False
) -> iter_maps.IterMap | None:
    """The indices of the elements of `region` as a map from `ranges`, if they are quasi-affine.
    Unless the `whole` of `predicate` is to count, only its bounds that never vary do."""
    ranges, indices = dict(ranges), []
    for span in region.region:
        offset = Var("offset", span.min.dtype)
        ranges[offset] = Range(scalars.constant(0, offset.dtype), span.extent)
        indices.append(span.min + offset)
    fixed = facts.ranges.keys() - ranges.keys()
    own = scalars.all_of(*(c for c in conjuncts(predicate) if fixed.isdisjoint(variables(c))))
    tests = [*[predicate] * whole, own, scalars.TRUE]
    found = (iter_maps.detect(indices, ranges, facts, test, gaps=True) for test in tests)
    return next(filter(None, found), None)


def exact_box(
    region: BufferRegion, ranges: Ranges, facts: Facts, predicate: Expr, whole: bool = False
) -> Box | None:
    """The box that `region` fills as `ranges` take their values, if it does fill one."""
    found = element_map(region, ranges, facts, predicate, whole)
    if found is None or not found.is_dense:
        return None
    starts = (scalars.cast(e.least, span.min.dtype) for e, span in zip(found.sums, region.region))
    return [Interval(start, start + each.extent - 1) for start, each in zip(starts, found.sums)]


def covers(outer: Box, inner: Box, shape: Sequence[Expr], facts: Facts) -> bool:
    """Whether `outer` holds every element of `inner` that lies inside `shape`."""
    return all(
        (facts.at_most(a.low, b.low) or facts.at_most(a.low, 0))
        and (facts.at_most(b.high, a.high) or facts.at_most(size - 1, a.high))
        for a, b, size in zip(outer, inner, shape)
    )


def clipped(needed: Interval, whole: Interval, facts: Facts) -> Interval:
    """`needed` cut down to `whole`, where that leaves a loop of a fixed length."""
    low = facts.simplify(scalars.maximum(needed.low, whole.low))
    high = facts.simplify(scalars.minimum(needed.high, whole.high))
    if isinstance(low, prim.IntImm) and isinstance(high, prim.IntImm):
        return Interval(low, high)
    return whole if needed.holds(whole, facts) and not whole.holds(needed, facts) else needed
