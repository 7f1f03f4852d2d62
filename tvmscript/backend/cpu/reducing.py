"""Loops with a reduction, whose vectors run either across the results or along the terms."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial, reduce

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.accumulators import Accumulator, accumulator_of
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.stage_nest import CHUNK, Nest, likely_rows
from tvmscript.backend.cpu.vectors import vector_loop
from tvmscript.backend.graph.indexing import (
    Point,
    estimate,
    extents,
    has_checks,
    is_constant,
    points,
)
from tvmscript.backend.graph.stages import Reduction
from tvmscript.backend.kernel_builder import Store
from tvmscript.backend.long_sums import BlockedSums, may_drift
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.scalars import cast, ceil_divide, minimum
from tvmscript.ir.types import Dim

_TERMS_AT_ONCE = 4  # Added to a row of accumulators in one pass over it.
_PARTS = 16  # Of one long reduction, which threads share.
_WORTH_A_CALL = 512  # Terms.
_LONG = 1 << 16


class Reducing(Nest):
    def across_columns(self, stage: Reduction) -> None:
        """Each lane has an accumulator of its own."""
        b, kind, (*outer, (inner, depth)) = self.b, accumulator_of(stage), stage.over
        b.note("reduce across columns")
        # A lone row is cut in a few pieces, so that several threads get some.
        pieces = 4 if self.is_threaded and likely_rows(self.loops) == 1 else 1
        share = ceil_divide(estimate(extents(self.loops[-1:])), 16 * pieces) * 16
        width = min(CHUNK // 2, max(256, share))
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

    def along_rows(self, stage: Reduction) -> None:
        """Each lane takes every so-many-th term of one result, and then the lanes are merged."""
        b, kind = self.b, accumulator_of(stage)
        over, term = nests.split_at_divisions(b, [*stage.over], self.term)
        over = nests.in_memory_order(b, over, term)
        (*outer, (inner, length)), term = nests.merge_innermost(b, over, term)
        width = _lanes_for(length, lanes := b.hardware.lanes(kind.dtype))
        is_long = type(length) is not int or length >= _LONG
        is_shared = self.is_threaded and not self.loops and is_long
        b.note("reduce in parts" if is_shared else "reduce along rows")
        # Beside a row that is a local array too, gcc would keep the accumulators in memory.
        is_outlined = type(length) is int and length >= _WORTH_A_CALL and not has_checks(term)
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
                    with (
                        b.outlined() if is_outlined else nullcontext(),
                        sums.counting(b.index("blocks", stop - first), "block") as block,
                    ):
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
