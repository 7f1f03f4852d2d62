"""Quasi-affine iterator maps: indices that are made from loops by splitting and fusing them.

Such indices can be simplified, inverted, and known not to repeat.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from tvmscript.arith.facts import is_index
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.traversal import variables, walk
from tvmscript.ir.types import Dim
from tvmscript.schedule.facts import Facts, Ranges, conjuncts, factors, is_constant, plain


@dataclass(eq=False)
class Counter:
    """What counts from 0 up to `extent`: a variable, or the sum of some pieces. Either may have an
    `offset` added."""

    source: Var | tuple[Piece, ...]
    extent: Dim
    offset: Dim = 0
    repeats: bool = False  # The pieces overlap, as those of `i * 2 + j` do if `j` reaches 2.

    def written(self) -> Dim:
        value = self.source if isinstance(self.source, Var) else IterSum(self.source).written()
        is_shifted = isinstance(value, Var) and isinstance(self.offset, int) and self.offset < 0
        return value - -self.offset if is_shifted else value + self.offset

    def variables(self) -> set[Var]:
        if isinstance(self.source, Var):
            return {self.source}
        return {var for piece in self.source for var in piece.counter.variables()}


class Piece(NamedTuple):
    """`counter // lower % extent * scale`. With `is_top`, the remainder changes nothing."""

    counter: Counter
    lower: Dim
    extent: Dim
    scale: Dim = 1
    is_top: bool = True

    @staticmethod
    def whole(counter: Counter, scale: Dim = 1) -> Piece:
        return Piece(counter, 1, counter.extent, scale)

    def written(self) -> Dim:
        value = self.counter.written()
        if not self.is_top:
            value = value % _product(self.lower, self.extent)
        elif is_constant(self.extent, 1) and not is_constant(self.lower, 1):
            return 0
        return value // self.lower * self.scale


class IterSum(NamedTuple):
    pieces: tuple[Piece, ...] = ()
    base: Dim = 0

    @property
    def extent(self) -> Dim:
        """The number of values of a sum that has been fused into at most one piece."""
        return self.pieces[0].extent if self.pieces else 1

    @property
    def scale(self) -> Dim:
        return self.pieces[0].scale if self.pieces else 1

    @property
    def has_unit_step(self) -> bool:
        return is_constant(self.scale, 1) or is_constant(self.scale, -1)

    @property
    def least(self) -> Dim:
        """The lowest value, if it `has_unit_step`."""
        return self.base - (self.extent - 1) if is_constant(self.scale, -1) else self.base

    def written(self) -> Dim:
        return sum(piece.written() for piece in self.pieces) + self.base


class NotAffineError(Exception):
    pass


def detect(
    indices: Sequence[Expr],
    ranges: Ranges,
    facts: Facts,
    predicate: Expr = scalars.TRUE,
    keep_units: bool = False,
    gaps: bool = False,
) -> IterMap | None:
    """`indices` as a map from the variables in `ranges`, if no two share a piece of one and
    `predicate` only bounds them. A variable with one value is that value, unless `keep_units`.
    With `gaps`, a sum may skip values, as `i * 8 + j` does if `j` stays below 4."""
    try:
        found = IterMap(indices, ranges, facts, predicate, keep_units)
    except NotAffineError:
        return None
    return found if gaps or not found.has_gaps else None


def simplified(
    indices: Sequence[Expr],
    ranges: Ranges,
    facts: Facts,
    predicate: Expr = scalars.TRUE,
    keep_units: bool = False,
) -> list[Expr]:
    """`indices` with their pieces in order and joined, if they are quasi-affine."""
    found = detect(indices, ranges, facts, predicate, keep_units)
    if found is None and predicate is not scalars.TRUE:
        found = detect(indices, ranges, facts, keep_units=keep_units)
    if found is None or not found.is_rewritten:
        return list(indices)
    return [scalars.cast(new.written(), old.dtype) for new, old in zip(found.sums, indices)]


class IterMap:
    def __init__(
        self, indices: Sequence[Expr], ranges: Ranges, facts: Facts, predicate: Expr, units: bool
    ) -> None:
        self._facts, self._ranges = facts, ranges
        self._inputs: dict[Var, IterSum] = {}
        for var, span in ranges.items():
            start, extent = plain(span.min), plain(span.extent)
            if self._varies(span.min) or self._varies(span.extent):
                raise NotAffineError
            whole = Piece.whole(Counter(var, extent, 0 - start))
            is_fixed = is_constant(extent, 1) and not units
            self._inputs[var] = IterSum(() if is_fixed else (whole,), start)
        self._fusions: list[Counter] = []
        self._bounded: list[tuple[tuple[Piece, ...], Counter]] = []
        self.has_gaps = False
        self.is_rewritten = True  # TVM leaves some maps as they were written.
        self.is_padded = False  # Some division leaves a remainder, so the image is not a box.
        for condition in sorted(conjuncts(predicate), key=lambda each: len(list(walk(each)))):
            self._bound(condition)
        self.sums = [self.fused(self._parsed(index)) for index in indices]
        self._uses: dict[Counter, list[Piece]] = {}
        self._collect([piece for each in self.sums for piece in each.pieces])
        self._exhausted = {each for each, uses in self._uses.items() if self._tiles(uses)}

    # Questions

    def determines(self, var: Var) -> bool:
        """Whether different values of `var` always give different indices."""
        if is_constant(self._ranges[var].extent, 1):
            return True
        holders = [counter for counter in self._uses if var in counter.variables()]
        return bool(holders) and all(c in self._exhausted and not c.repeats for c in holders)

    @property
    def is_injective(self) -> bool:
        return all(map(self.determines, self._ranges))

    @property
    def is_dense(self) -> bool:
        """Whether the indices take every value in a box."""
        return not (self.is_padded or self.has_gaps) and all(
            each.has_unit_step for each in self.sums
        )

    @property
    def starts_at_zero(self) -> bool:
        """Whether each index counts 0, 1, 2 and so on, if perhaps backwards."""
        return all(each.has_unit_step and self._facts.equal(each.least, 0) for each in self.sums)

    def inverse(self, outputs: Sequence[Expr]) -> dict[Var, Expr]:
        """The variables of an injective map, in terms of the values of its indices."""
        values = {var: span.min for var, span in self._ranges.items()}
        for counter, value in self._counter_values(outputs):
            if isinstance(var := counter.source, Var):
                values[var] = scalars.cast(value - counter.offset, var.dtype)
        return values

    def padding(self, outputs: Sequence[Expr]) -> Expr:
        """The condition that no point is mapped to `outputs`, which lie in the image's box."""
        tests = []
        for counter, value in self._counter_values(outputs):
            top = next((piece for piece in self._uses[counter] if piece.is_top), None)
            if top is None:
                continue
            step, end = top.lower, counter.extent
            if not (isinstance(counter.source, Var) or is_constant(counter.offset, 0)):
                tests.append((value // step == 0) & (value % step < counter.offset))
            if not self._facts.equal(step * top.extent, end):
                is_last = value // step == end // step
                has_rest = end % -step < 0 if isinstance(step, int) else -end % step != 0
                tests.append(scalars.all_of(has_rest, is_last, end % step <= value % step))
        return scalars.any_of(*tests)

    def _counter_values(self, outputs: Sequence[Expr]) -> Iterator[tuple[Counter, Expr]]:
        parts: dict[Counter, list[Expr]] = {counter: [] for counter in self._uses}
        for each, output in zip(self.sums, outputs):
            for piece in each.pieces:
                value = output - each.base
                value = value * -1 if is_constant(piece.scale, -1) else value // piece.scale
                parts[piece.counter].append(value * piece.lower)
        while parts:
            ready = next(c for c, found in parts.items() if len(found) == len(self._uses[c]))
            first, *others = parts.pop(ready)[::-1]
            value = sum(others, first)
            yield ready, value
            for at, piece in enumerate(() if isinstance(ready.source, Var) else ready.source):
                own = (value - ready.offset) // piece.scale
                parts[piece.counter].append((own % piece.extent if at else own) * piece.lower)

    # Reading the indices

    def _varies(self, expr: Expr) -> bool:
        return any(var in self._ranges for var in variables(expr))

    def _parsed(self, expr: Expr) -> IterSum:
        if isinstance(expr, Var) and expr in self._inputs:
            return self._inputs[expr]
        if not isinstance(expr, prim.Add | prim.Sub | prim.Mul | prim.FloorDiv | prim.FloorMod):
            if self._varies(expr):
                raise NotAffineError
            return IterSum((), plain(expr))
        a, b = self._parsed(expr.a), self._parsed(expr.b)
        if not (a.pieces or b.pieces):
            return IterSum((), plain(scalars.on_data(type(expr), a.base, b.base)))
        if isinstance(expr, prim.Add | prim.Sub):
            return self._added(a, b if type(expr) is prim.Add else _scaled(b, -1))
        if isinstance(expr, prim.Mul) and not (a.pieces and b.pieces):
            return _scaled(a, b.base) if a.pieces else _scaled(b, a.base)
        if b.pieces or (type(b.base) is int and b.base <= 0):
            raise NotAffineError
        return self._divided(a, b.base, type(expr) is prim.FloorMod)

    def _alike(self, a: Piece, b: Piece) -> bool:
        equal = self._facts.equal
        return a.counter is b.counter and equal(a.lower, b.lower) and equal(a.extent, b.extent)

    def _added(self, a: IterSum, b: IterSum) -> IterSum:
        pieces = list(a.pieces)
        for new in b.pieces:
            at = next((at for at, old in enumerate(pieces) if self._alike(old, new)), None)
            if at is None:
                pieces.append(new)
            else:
                pieces[at] = new._replace(scale=pieces[at].scale + new.scale)
        return IterSum(tuple(p for p in pieces if not is_constant(p.scale, 0)), a.base + b.base)

    def _divided(self, value: IterSum, divisor: Dim, remainder: bool) -> IterSum:
        if is_constant(divisor, 1):
            return IterSum() if remainder else value
        quotient = self._facts.quotient
        (piece,), base = self.fused(value) if len(value.pieces) > 1 else value
        if len(value.pieces) > len(joined := self._joined(list(value.pieces))) == 1:
            self.is_rewritten &= quotient(joined[0].extent * joined[0].scale, divisor) is not None
        whole, scale = quotient(base, divisor), piece.scale
        if not is_constant(scale, 1):
            if whole is not None and (left := quotient(scale, divisor)) is not None:
                return IterSum() if remainder else IterSum((piece._replace(scale=left),), whole)
            smaller, start = quotient(divisor, scale), quotient(base, scale)
            if smaller is None or start is None or (type(scale) is int and scale < 0):
                raise NotAffineError
            piece, divisor, base = piece._replace(scale=1), smaller, start
        if whole is None:
            whole, shift = base // divisor, plain(base % divisor)
            if type(shift) is not int:
                raise NotAffineError
            piece = Piece.whole(self._fusion((piece,), piece.extent + shift, shift))
            self.is_padded = True
        count = quotient(piece.extent, divisor)
        if count is None:
            if not piece.is_top:
                raise NotAffineError
            count = self._simple(scalars.ceil_divide(piece.extent, divisor))
            self.is_padded = True
            self.is_rewritten &= not is_constant(count, 1)
        if remainder:
            is_top = piece.is_top and is_constant(count, 1)
            return IterSum((piece._replace(extent=divisor, scale=scale, is_top=is_top),))
        return IterSum((piece._replace(lower=_product(piece.lower, divisor), extent=count),), whole)

    def _simple(self, value: Dim) -> Dim:
        return value if isinstance(value, int) else plain(self._facts.simplify(value))

    def _joined(self, pieces: list[Piece]) -> list[Piece]:
        """`pieces` with the neighbours from one counter made one."""
        equal = self._facts.equal
        for (at, low), (to, high) in permutations(enumerate(pieces), 2):
            if (
                low.counter is high.counter
                and equal(low.lower * low.extent, high.lower)
                and equal(low.scale * low.extent, high.scale)
            ):
                both = low._replace(extent=low.extent * high.extent, is_top=high.is_top)
                pieces[max(at, to)] = both
                del pieces[min(at, to)]
                return self._joined(pieces)
        return pieces

    def fused(self, value: IterSum) -> IterSum:
        """`value` as one piece, in which each of its own counts on from the one below."""
        if not value.pieces:
            return value
        facts, base = self._facts, value.base
        pending = _lowest_first(self._joined(list(value.pieces)))
        unit, ordered, repeats = pending[0].scale, list[Piece](), False
        self.is_rewritten &= not (isinstance(unit, int) and unit < 0 and len(value.pieces) > 1)
        expected: Dim = 1
        extent: Dim = 1
        while pending:
            at, step = self._next_step([facts.quotient(p.scale, unit) for p in pending], expected)
            piece = pending.pop(at)
            if group := self._bounded_group(piece, pending):
                piece, base = Piece.whole(group), base - _total_offset(group) * piece.scale
            repeats |= not (is_constant(piece.extent, 1) or facts.at_most(extent, step))
            expected = step * piece.extent
            extent = expected if facts.equal(extent, step) else extent + (piece.extent - 1) * step
            ordered.insert(0, piece._replace(scale=step))
        if len(ordered) == 1:
            return IterSum((ordered[0]._replace(scale=unit),), base)
        counter = self._fusion(tuple(ordered), extent)
        counter.repeats = repeats
        return IterSum((Piece.whole(counter, unit),), base)

    def _next_step(self, steps: Sequence[Dim | None], expected: Dim) -> tuple[int, Dim]:
        """Which of `steps` is the `expected` one, or else the nearest, and that step."""
        for at, step in enumerate(steps):
            if step is not None and self._facts.equal(step, expected):
                return at, self._simple(expected)
        sizes = [step for step in steps if isinstance(step, int) and step > 0]
        if len(sizes) < len(steps):
            raise NotAffineError
        smaller = [size for size in sizes if self._facts.at_most(size, expected)]
        self.has_gaps |= not smaller
        return sizes.index(size := max(smaller, default=sizes[0])), size

    def _bounded_group(self, lowest: Piece, pending: list[Piece]) -> Counter | None:
        """The longest bounded sum that ends in `lowest`. Its other pieces leave `pending`."""
        for (*members, last), counter in sorted(self._bounded, key=lambda each: -len(each[0])):
            places = [
                at
                for member in members
                for at, piece in enumerate(pending)
                if self._alike(piece, member)
                and self._facts.equal(piece.scale, member.scale * lowest.scale)
            ]
            if self._alike(last, lowest) and len(places) == len(members):
                pending[:] = [piece for at, piece in enumerate(pending) if at not in places]
                return counter
        return None

    def _fusion(self, pieces: tuple[Piece, ...], extent: Dim, offset: Dim = 0) -> Counter:
        """The one counter for these pieces, so that its own pieces are known to belong together."""
        for known in self._fusions:
            assert not isinstance(known.source, Var)
            if len(known.source) == len(pieces) and self._facts.equal(known.offset, offset):
                pairs = zip(known.source, pieces)
                if all(self._alike(a, b) and self._facts.equal(a.scale, b.scale) for a, b in pairs):
                    return known
        self._fusions.append(Counter(pieces, extent, offset))
        return self._fusions[-1]

    def _bound(self, condition: Expr) -> None:
        """Learn from `condition` that a sum of pieces has fewer values than they allow."""
        if not (
            isinstance(condition, prim.LT | prim.LE | prim.GT | prim.GE) and is_index(condition.a)
        ):
            raise NotAffineError
        small, large = self._parsed(condition.a), self._parsed(condition.b)
        if isinstance(condition, prim.GT | prim.GE):
            small, large = large, small
        if small.pieces and large.pieces:
            raise NotAffineError
        room = large.base - small.base - isinstance(condition, prim.LT | prim.GT)
        flat = self._joined(list(small.pieces or large.pieces))
        if not flat:
            return
        (piece,), base = self.fused(IterSum(tuple(flat)))
        if not is_constant(piece.scale, 1):
            raise NotAffineError
        counter = next((c for _, c in self._bounded if c is piece.counter and piece.is_top), None)
        if counter is None or not is_constant(piece.lower, 1):
            counter = Counter((piece,), piece.extent)
            self._bounded.append((tuple(_lowest_first(flat)[::-1]), counter))
        if small.pieces:
            counter.extent = self._simple(scalars.minimum(room + 1 - base, counter.extent))
        else:
            skipped = self._simple(scalars.maximum(0 - room - base, 0))
            counter.extent, counter.offset = counter.extent - skipped, counter.offset - skipped

    # Independence

    def _collect(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            is_new = piece.counter not in self._uses
            self._uses.setdefault(piece.counter, []).append(piece)
            if is_new and not isinstance(piece.counter.source, Var):
                self._collect(piece.counter.source)

    def _tiles(self, pieces: list[Piece]) -> bool:
        """Whether the pieces of one counter make up all of it. They must not overlap."""
        left = sorted(pieces, key=lambda piece: _significance(piece._replace(scale=piece.lower)))
        reached: Dim = 1
        is_whole = left[-1].is_top
        for piece in left:
            gap = self._facts.quotient(piece.lower, reached)
            if gap is None:
                raise NotAffineError
            is_whole &= is_constant(gap, 1)
            reached = piece.lower * piece.extent
        return is_whole


def _product(a: Dim, b: Dim) -> Dim:
    return product if isinstance(product := a * b, int) else Facts().simplify(product)


def _scaled(value: IterSum, by: Dim) -> IterSum:
    pieces = tuple(piece._replace(scale=piece.scale * by) for piece in value.pieces)
    return IterSum(() if is_constant(by, 0) else pieces, value.base * by)


def _lowest_first(pieces: list[Piece]) -> list[Piece]:
    """Of two pieces with one scale, the one that was written later counts as the lower."""
    return [
        pieces[at]
        for at in sorted(range(len(pieces)), key=lambda n: (_significance(pieces[n]), -n))
    ]


def _significance(piece: Piece) -> tuple[int, int, bool]:
    """Orders pieces from the least significant. Symbolic factors count as larger than any."""
    parts = factors(piece.scale)
    size = 1
    for part in parts:
        size *= abs(part) if isinstance(part, int) else 1
    return sum(not isinstance(part, int) for part in parts), size, not is_constant(piece.extent, 1)


def _total_offset(counter: Counter) -> Dim:
    """What a bounded counter, and those in it, add to the sum of their variables' pieces."""
    if isinstance(counter.source, Var):
        return 0
    whole = (p for p in counter.source if p.is_top and is_constant(p.lower, 1))
    return counter.offset + sum(_total_offset(piece.counter) * piece.scale for piece in whole)
