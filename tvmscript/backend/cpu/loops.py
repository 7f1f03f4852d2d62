"""Stages that are not contractions, as loops whose innermost one is a vector loop."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.accumulators import Accumulator, accumulator_of
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import address_of, macro, vector_at
from tvmscript.backend.cpu.shuffles import transposed_square
from tvmscript.backend.cpu.vectors import after, prefetch, vector_loop
from tvmscript.backend.graph.contractions import has_windows, slides
from tvmscript.backend.graph.indexing import (
    Loop,
    Point,
    estimate,
    extents,
    is_constant,
    is_static,
    points,
    replaced,
    stride,
    swapped,
)
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.graph.storage import Layout
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.backend.long_sums import BlockedSums, may_drift
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.scalars import all_of, cast, ceil_divide, maximum, minimum
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, as_dim, dim_expr

_MOST_UNROLLED = 49  # Terms of a reduction that is written out, such as a 7 x 7 window.
_MOST_LOADS = 40  # In one pass of a loop over windows, whose operands should stay in registers.
_CHUNK = 4096  # Elements of a long row that make one task.
_TURNED = 16  # Elements written at a time where the reads run across the writes.
_MASKED_LANES, _SHORTEST_SIDE = 16, 6  # Of squares that need not be full; see vectors.h.
_INTERLEAVED = 4
_TERMS_AT_ONCE = 4  # Added to a row of accumulators in one pass over it.
_PARTS = 16  # Of one long reduction, which threads share.
_LONG = 1 << 16


def reduces_along_rows(layout: Layout, stage: Stage) -> bool:
    """Whether a stage's vectors run along what it reduces, not across its results."""
    if not stage.over or not stage.loops:
        return bool(stage.over)
    is_short = is_static(extents(stage.over)) and estimate(extents(stage.over)) < 16
    run = layout.contiguous_loop(stage, stage.over)
    if is_short or run is None or layout.contiguous_loop(stage, stage.loops) is not None:
        return False
    # A few taps of a strided window fill a vector less than its results do.
    return not has_windows(stage) or estimate([run[1]]) > min(estimate([stage.loops[-1][1]]), 8)


def write_stage(
    b: CpuBuilder, stage: Stage, fixed: Point | None = None, length: Dim | None = None
) -> None:
    """All of `stage` on every thread, or on this one the part where some axes are `fixed`. With a
    `length`, the other loops stop there."""
    if stage.is_empty:
        return
    loops = [loop for loop in b.layout.loops(stage) if loop[0] not in (fixed or ())]
    b.know([*loops, *stage.over])
    if length is not None:
        loops = [(var, length) for var, _ in loops]
        stage = replace(stage, over=tuple((var, length) for var, _ in stage.over))
    formulas = b.element(stage.tensor, stage.axes), *b.lowered(stage.formulas[::-1])
    formulas, is_threaded = b.at(formulas, stage.unit_axes | (fixed or {})), fixed is None
    if not isinstance(stage, Reduction):
        is_chunked = is_threaded and _has_few_long_rows(loops)
        for own, piece in nests.cut_at_seams(b, loops, formulas, is_chunked):
            _Nest(b, own, piece, is_threaded).elementwise()
        return
    along_rows, terms = reduces_along_rows(b.layout, stage) or not loops, extents(stage.over)
    if along_rows:
        _Nest(b, loops, formulas, is_threaded).reduce_along_rows(stage)
    elif is_static(terms) and 1 < estimate(terms) <= _MOST_UNROLLED:
        target, body, term = formulas
        body = replaced(body, {stage.accumulator: _unrolled(b, stage, term)})
        nest = _Nest(b, loops, (target, body), is_threaded)
        sliding = variables([x for load in stage.loads for x in load.indices if slides(stage, x)])
        if loops[1:] and loops[-2][0] in set(sliding):
            nest.windows(estimate(terms))
        else:
            nest.elementwise()
    else:
        _Nest(b, loops, formulas, is_threaded).reduce_across_columns(stage)


def _has_few_long_rows(loops: Sequence[Loop]) -> bool:
    is_long = any(type(length) is not int or length > _CHUNK for _, length in loops[-1:])
    return is_long and _likely_rows(loops) < 64


def _likely_rows(loops: Sequence[Loop]) -> int:
    """A batch of unknown size is likely to be small."""
    rows = extents(loops[:-1])
    return estimate(rows[not is_static(rows[:1]) :])


def write_elements(b: CpuBuilder, loops: Sequence[Loop], target: Expr, value: Expr) -> None:
    """Store `value` in `target` at every point of `loops`, on this thread."""
    _Nest(b, list(loops), b.at((target, value)), is_threaded=False).elementwise()


def _unrolled(b: CpuBuilder, stage: Reduction, term: Expr) -> Expr:
    """The whole of a short reduction as one expression."""
    b.note("unrolled window")
    accumulator, ranges = accumulator_of(stage), (range(estimate([n])) for _, n in stage.over)
    terms = [b.at(term, dict(zip(dict(stage.over), at))) for at in itertools.product(*ranges)]
    # Only a sum is sure to start from a value that changes nothing.
    start = terms.pop(0) if stage.reducer.is_sum else accumulator.start
    return accumulator.result(reduce(accumulator.plus, terms, start))


class _Row(NamedTuple):
    """`length` lanes of the loop `inner`, from `start` on, at a `point` of the other loops."""

    point: Point
    inner: Var
    start: Dim
    length: Dim

    def at(self, lane: Dim, more: Mapping[Var, Dim] = {}) -> Point:
        return {**self.point, self.inner: self.start + lane, **more}


class _Nest:
    """The loops of one stage. `formulas` are its element, that one's value, and any term."""

    def __init__(
        self, b: CpuBuilder, loops: list[Loop], formulas: tuple[Expr, ...], is_threaded: bool
    ) -> None:
        self.b, self.is_threaded = b, is_threaded
        self.loops, formulas = nests.merge_innermost(
            b, *nests.split_at_divisions(b, loops, formulas)
        )
        self.store, self.term = (formulas[0], formulas[1]), formulas[-1]
        parts = walk(formulas, outside_variables)
        self.cost = 1 + sum(isinstance(p, prim.PrimExpr) and p.dtype.is_float for p in parts) // 3

    def _outer(self, loops: Sequence[Loop], work: Dim) -> AbstractContextManager[Point]:
        if not self.is_threaded:
            return self.b.nest(loops)
        return nests.spread(self.b, loops, arith.product((work, self.cost)))

    @contextmanager
    def _rows(self, chunk: int | None, work: Dim = 1, last: Loop | None = None) -> Iterator[_Row]:
        """Loops over all but the innermost axis, and over that in pieces of `chunk`; `last` goes
        inside those."""
        *outer, (inner, length) = self.loops or [(Var("i", INT64), 1)]
        piece = Var("piece", INT64)
        outer = [loop for loop in outer if loop is not last]
        if chunk is None or (type(length) is int and length <= chunk):
            chunk = 0
        else:
            outer.append((piece, ceil_divide(length, chunk)))
        if last is not None:
            outer.append(last)
        with self._outer(outer, arith.product((chunk or length, work))) as point:
            start = point.pop(piece, 0) * chunk
            count = self.b.part("length", length, start, chunk) if chunk else length
            yield _Row(point, inner, start, count)

    # Without a reduction

    def elementwise(self) -> None:
        if period := self._period():
            return self._in_phases(period)
        b, found = self.b, next(self._read_across(), None)
        if self.loops[1:] and type(count := self.loops[-1][1]) is int and 0 < count <= _INTERLEAVED:
            across = found[1] if found else self.loops[-2]
            if found or estimate([across[1]]) > _INTERLEAVED:
                return self._interleaved(across, count)
        if found is None:
            return self._in_rows(None)
        (load, across), lanes = found, b.hardware.lanes(found[0].dtype)
        fits = all_of(across[1] >= lanes, self.loops[-1][1] >= lanes)
        may_mask = lanes == _MASKED_LANES and load.dtype.bits == 32 and b.hardware.has_masks
        if may_mask and min(estimate([n]) for _, n in (across, self.loops[-1])) >= _SHORTEST_SIDE:
            return self._in_squares(load, across, lanes, are_full=False)
        if load.dtype.bits < 32 or b.facts.can_prove(~fits):
            return self._in_rows(across)
        with b.only_if(fits):
            self._in_squares(load, across, lanes, are_full=True)
        if not b.facts.can_prove(fits):
            with b.otherwise():
                self._in_rows(across)

    def _period(self) -> int | None:
        """A small number by which the innermost loop is divided, as it is where it takes each of a
        transposed convolution's phases in turn."""
        for division in nests.divisions(self.store) if self.loops else ():
            period = division.b.value if isinstance(division.b, prim.IntImm) else 0
            is_short = 1 < period <= _INTERLEAVED and division.dtype is INT64
            if is_short and is_constant(stride(division.a, self.loops[-1][0], self.b.facts), 1):
                return period
        return None

    def _in_phases(self, period: int) -> None:
        """A lane takes a whole `period`, within which nothing is divided."""
        b, (*outer, (inner, length)) = self.b, self.loops
        b.note("phases")
        whole, is_chunked = length // period, self.is_threaded and _has_few_long_rows(self.loops)
        # A row that is shorter than a period still has a piece.
        self.loops = [*outer, (inner, maximum(whole, 1))]
        with self._rows(_CHUNK if is_chunked else None, period) as row:

            def statements(lane: Dim) -> list[Store]:
                places = ({inner: (row.start + lane) * period + at} for at in range(period))
                return [b.at(self.store, row.point | place) for place in places]

            with b.only_if(whole > 0):
                vector_loop(b, row.length, statements, may_repeat=True)
            if not is_constant(rest := as_dim(b.at(length % period)), 0):
                with b.only_if(row.start == 0), b.counting(rest, "rest") as at:
                    b.store_all([b.at(self.store, row.point | {inner: whole * period + at})])

    def _interleaved(self, across: Loop, count: int) -> None:
        """The innermost loop is too short for a vector, as an image's colours are."""
        b, (*outer, (inner, _)) = self.b, self.loops
        b.note("interleaved")
        self.loops = [*(loop for loop in outer if loop is not across), across]
        with self._rows(_CHUNK if self.is_threaded else None, count) as row:

            def statements(lane: Dim) -> list[Store]:
                return [b.at(self.store, row.at(lane, {inner: at})) for at in range(count)]

            vector_loop(b, row.length, statements, may_repeat=True)

    def _in_rows(self, across: Loop | None) -> None:
        b = self.b
        b.note("strips" if across else "elementwise")
        is_chunked = self.is_threaded and _has_few_long_rows(self.loops)
        chunk = _TURNED if across else _CHUNK if is_chunked else None
        with self._rows(chunk, last=across) as row:
            vector_loop(b, row.length, lambda lane: b.at(self.store, row.at(lane)), may_repeat=True)

    def _read_across(self) -> Iterator[tuple[BufferLoad, Loop]]:
        """The loads that jump along the innermost loop, and the outer loop that each runs along."""
        for load in walk(self.store[1], is_unconditional) if self.loops[1:] else ():
            if isinstance(load, BufferLoad):
                *outer, jump = (stride(load.indices[0], var, self.b.facts) for var, _ in self.loops)
                if jump is not None and not (type(jump) is int and abs(jump) <= 4):
                    yield from ((load, x) for x, n in zip(self.loops, outer) if is_constant(n, 1))

    def _in_squares(self, load: BufferLoad, across: Loop, lanes: int, are_full: bool) -> None:
        """Read `load` in squares that are transposed in registers. The last ones overlap. Unless
        they `are_full`, a side may be shorter than a vector."""
        b, inner, vector = self.b, self.loops[-1], load.dtype.with_lanes(lanes)
        b.note("squares")
        loads = [x for x, own in self._read_across() if own is across and x.dtype is load.dtype]
        sides = [(Var(var.name, INT64), ceil_divide(n, lanes)) for var, n in (across, inner)]
        others = [loop for loop in self.loops[:-1] if loop is not across]
        with self._outer(others + sides, lanes * lanes) as point:
            starts, counts = list[Dim](), list[Dim]()
            for (side, _), (var, length) in zip(sides, (across, inner)):
                count = lanes if are_full else b.index("count", minimum(length, lanes), lanes + 1)
                starts.append(b.index(var.name, minimum(point.pop(side) * lanes, length - count)))
                counts.append(count)
            (row, column), (height, width) = starts, counts

            def line(load: BufferLoad, at: Dim) -> Expr:
                own = column + minimum(at, width - 1)
                first = b.at(load, {**point, across[0]: row, inner[0]: own})
                if self.is_threaded:  # These are more streams than the processor can follow.
                    prefetch(b, after(first, 2 * lanes))
                if is_constant(height, lanes):
                    return vector_at(first, lanes)
                return macro("load_first", vector, address_of(first), dim_expr(height))

            squares = {id(x): transposed_square(b, partial(line, x), vector) for x in loads}
            with b.counting(height, "row") as offset:

                def statement(lane: Dim) -> Store:
                    turned = {key: x[offset * lanes + lane] for key, x in squares.items()}
                    store = swapped(self.store, turned)
                    return b.at(store, {**point, across[0]: row + offset, inner[0]: column + lane})

                vector_loop(b, width, statement, may_repeat=True)

    def windows(self, terms: int) -> None:
        """Several windows of so many `terms` side by side at a time, which share their loads."""
        if len(self.loops) < 2:
            return self.elementwise()
        b, length = self.b, self.loops[-2][1]
        b.note("neighbours")
        count = min(estimate([length]), max(1, _MOST_LOADS // terms))
        if count == 1:
            return self._neighbours(1)
        with b.only_if(length >= count):
            self._neighbours(count)
        if not b.facts.can_prove(length >= count):
            with b.otherwise():
                self._neighbours(1)

    def _neighbours(self, count: int) -> None:
        b, (*outer, (beside, length), (inner, width)) = self.b, self.loops
        group = Var("group", INT64)
        with self._outer([*outer, (group, ceil_divide(length, count))], width * count) as point:
            # The last group is moved back to fit, and stores some of the same values again.
            start = b.index("start", minimum(point.pop(group) * count, length - count))

            def statements(lane: Dim) -> list[Store]:
                places = ({**point, beside: start + at, inner: lane} for at in range(count))
                return [b.at(self.store, place) for place in places]

            vector_loop(b, width, statements, may_repeat=True)

    # With a reduction

    def reduce_across_columns(self, stage: Reduction) -> None:
        """Each lane has an accumulator of its own."""
        b, kind, (*outer, (inner, depth)) = self.b, accumulator_of(stage), stage.over
        b.note("reduce across columns")
        # A lone row is cut in a few pieces, so that several threads get some.
        pieces = 4 if self.is_threaded and _likely_rows(self.loops) == 1 else 1
        share = ceil_divide(estimate(extents(self.loops[-1:])), 16 * pieces) * 16
        width = min(_CHUNK // 2, max(256, share))
        with self._rows(width, points(stage.over)) as row:
            acc, each_lane = (
                b.allocate("acc", [width], kind.dtype),
                partial(vector_loop, b, row.length),
            )
            each_lane(lambda j: (acc[j], kind.start))

            def take(point: Point, first: Dim, count: int) -> None:
                def statement(j: Dim) -> Store:
                    places = (row.at(j, {**point, inner: first + each}) for each in range(count))
                    terms = (b.at(self.term, place) for place in places)
                    return acc[j], reduce(kind.plus, terms, acc[j])

                each_lane(statement)

            terms = points(stage.over) if may_drift(stage) else 0
            sums = BlockedSums(b, terms, acc.__getitem__, width, each_lane)
            with b.nest(outer) as point:
                with sums.counting(depth // _TERMS_AT_ONCE, "block", terms=_TERMS_AT_ONCE) as block:
                    take(point, block * _TERMS_AT_ONCE, _TERMS_AT_ONCE)
                with b.counting(depth % _TERMS_AT_ONCE, "rest") as rest:
                    take(point, depth // _TERMS_AT_ONCE * _TERMS_AT_ONCE + rest, 1)
                sums.count(depth % _TERMS_AT_ONCE)
            sums.finish()
            each_lane(
                lambda j: b.at(self.store, row.at(j, {stage.accumulator: kind.result(acc[j])}))
            )

    def reduce_along_rows(self, stage: Reduction) -> None:
        """Each lane takes every so-many-th term of one result, and then the lanes are merged."""
        b, kind = self.b, accumulator_of(stage)
        over, term = nests.split_at_divisions(b, [*stage.over], self.term)
        over = nests.in_memory_order(b, over, term)
        (*outer, (inner, length)), term = nests.merge_innermost(b, over, term)
        width = _lanes_for(length, lanes := b.hardware.lanes(kind.dtype))
        is_long = type(length) is not int or length >= _LONG
        is_shared = self.is_threaded and not self.loops and is_long
        b.note("reduce in parts" if is_shared else "reduce along rows")
        part, parts, blocks = Var("part", INT64), _PARTS if is_shared else 1, length // width
        with self._outer(self.loops, points(over)) as point:
            acc = b.allocate("acc", [parts * width], kind.dtype)
            vector_loop(b, parts * width, lambda j: (acc[j], kind.start))
            with nests.tasks(b, [(part, parts)], points(over) // parts) as share:
                own, each_lane = share[part] * width, partial(vector_loop, b, width)

                def take(first: Dim, count: Dim, step: Point, skipped: Dim = 0) -> None:
                    def statement(j: Dim) -> Store:
                        value = b.at(term, {**point, **step, inner: first + j})
                        if not is_constant(skipped, 0):
                            is_new = cast(j, INT32) >= cast(skipped, INT32)
                            value = prim.Select(is_new, value, stage.reducer.identity)
                        return acc[own + j], kind.plus(acc[own + j], value)

                    vector_loop(b, count, statement)

                def take_rest(step: Point) -> None:
                    """Whole vectors that end with the row, less the terms that were taken."""
                    rest = b.index("rest", length % width, width)
                    overlaps = (kind.may_repeat_terms or stage.reducer.is_sum) and width >= lanes
                    if not overlaps or b.facts.can_prove(length < lanes):
                        return take(blocks * width, rest, step)
                    with (
                        b.only_if(length >= lanes),
                        b.counting(ceil_divide(rest, lanes), "run") as run,
                    ):
                        start = blocks * width + run * lanes
                        first = b.index("first", minimum(start, length - lanes), length - lanes + 1)
                        take(first, lanes, step, 0 if kind.may_repeat_terms else start - first)
                    if not b.facts.can_prove(length >= lanes):
                        with b.otherwise():
                            take(0, length, step)

                terms = points(outer) * ceil_divide(length, width) if may_drift(stage) else 0
                sums = BlockedSums(b, terms, lambda j: acc[own + j], width, each_lane)
                first, stop = (blocks * (share[part] + end) // parts for end in (0, 1))
                with b.nest(outer) as step:
                    with sums.counting(b.index("blocks", stop - first), "block") as block:
                        take((first + block) * width, width, step)
                    if not is_constant(length % width, 0):
                        with b.only_if(share[part] == 0):
                            take_rest(step)
                        sums.count(1)
                sums.finish()
            result = kind.result(_merged(b, kind, acc, parts * width))
            b.store_all([b.at(self.store, {**point, stage.accumulator: result})])


def _merged(b: CpuBuilder, kind: Accumulator, acc: Buffer, count: int) -> Expr:
    """All of `acc` as one. Their `count` is a power of two."""
    if not kind.dtype.is_float:  # A C compiler may reorder these, and does so in registers.
        result = b.variable("merged", kind.start)
        with b.counting(count, "lane") as lane:
            b.store(result, kind.merged(result, acc[lane]))
        return result
    while (count := count // 2) > 0:
        vector_loop(b, count, lambda j: (acc[j], kind.merged(acc[j], acc[j + count])))
    return acc[0]


def _lanes_for(length: Dim, lanes: int) -> int:
    """How many accumulators a row gets: several vectors hide the latency of each step."""
    if type(length) is not int:
        return 2 * lanes
    if length < 4 * lanes:
        return min(lanes, 1 << max(length, 1).bit_length() - 1)
    return 4 * lanes if length >= 16 * lanes else 2 * lanes
