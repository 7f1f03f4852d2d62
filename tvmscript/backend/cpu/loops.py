"""Stages that are not contractions, as loops whose innermost one is a vector loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.totals import Total, total_of
from tvmscript.backend.cpu.vectors import transpose_square, vector_at, vector_loop
from tvmscript.backend.indexing import estimate, is_constant, is_static, replaced, stride
from tvmscript.backend.kernel_builder import KernelBuilder, is_unconditional
from tvmscript.backend.long_sums import BlockedTotals, may_drift
from tvmscript.backend.stages import Loop, Stage, extents, points
from tvmscript.backend.storage import Layouts
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.traversal import outside_variables, rewrite, walk
from tvmscript.ir.types import Dim

_MOST_UNROLLED = 49  # Terms of a reduction that is written out, such as a 7 x 7 window.
_MOST_LOADS = 40  # In one pass of a loop over windows, whose operands should stay in registers.
_CHUNK = 4096  # Elements of a long row that make one task.
_TURNED = 16  # Elements written at a time where the reads run across the writes.
_TERMS_AT_ONCE = 4  # Added to a row of totals in one pass over it.
_PARTS = 16  # Of one long reduction, which threads share.
_LONG = 1 << 16


def reduces_along_rows(layouts: Layouts, stage: Stage) -> bool:
    """Whether a stage's vectors run along what it reduces, not across its results."""
    if stage.reducer is None or not stage.loops:
        return stage.reducer is not None
    is_short = is_static(extents(stage.over)) and points(stage.over) < 16
    is_window = layouts.contiguous_loop(stage, stage.loops) is not None
    return not (is_short or is_window or layouts.contiguous_loop(stage, stage.over) is None)


class StageWriter:
    """Writes one stage at the point `fixed` of some of its axes, on threads if `is_threaded`."""

    def __init__(
        self, b: KernelBuilder, stage: Stage, fixed: dict[Var, Any], is_threaded: bool
    ) -> None:
        self.b, self.stage, self.is_threaded = b, stage, is_threaded
        self.loops = [loop for loop in b.layouts.loops(stage) if loop[0] not in fixed]
        self.over, self.cost = stage.over, 1
        for var, extent in self.loops + self.over:
            b.facts.bind(var, 0, extent)
        target = b.element(b.layouts[stage.tensor], stage.axes)
        units = {var: 0 for var, n in zip(stage.axes, stage.shape) if is_constant(n, 1)}
        self.formulas = b.at((target, *b.lowered((stage.body, stage.term))), units | fixed)

    def write(self) -> None:
        b, terms = self.b, extents(self.over)
        along_rows = reduces_along_rows(b.layouts, self.stage) or not self.loops
        is_window = not along_rows and is_static(terms) and 1 < estimate(terms) <= _MOST_UNROLLED
        if is_window:
            self._unroll()
        self.loops, self.formulas = nests.split_at_divisions(b, self.loops, self.formulas)
        self.loops, self.formulas = nests.merge_innermost(b, self.loops, self.formulas)
        parts = walk(self.formulas, outside_variables)
        self.cost += sum(isinstance(p, prim.PrimExpr) and p.dtype.is_float for p in parts) // 3
        if is_window and len(self.loops) > 1 and type(self.loops[-2][1]) is int:
            self._neighbours(min(self.loops[-2][1], max(1, _MOST_LOADS // estimate(terms))))
        elif not self.over:
            self._elementwise()
        elif along_rows:
            self._along_rows()
        else:
            self._across_columns()

    def _unroll(self) -> None:
        (target, body, term), total = self.formulas, total_of(self.stage)
        names, ranges = [var for var, _ in self.over], map(range, extents(self.over))
        terms = [self.b.at(term, dict(zip(names, at))) for at in itertools.product(*ranges)]
        # Only a sum is sure to start from a value that changes nothing.
        start = total.of(terms.pop(0)) if self.stage.reducer.is_sum else total.start
        result = total.result(reduce(total.plus, terms, start))
        self.formulas, self.over = (target, replaced(body, {self.stage.total: result}), None), []

    def _outer(self, loops: list[Loop], work: Dim) -> Any:
        if not self.is_threaded:
            return nests.serially(self.b, loops)
        return nests.spread(self.b, loops, arith.product((work, self.cost)))

    @contextmanager
    def _rows(
        self, chunk: int | None, work: Dim = 1, last: Loop | None = None
    ) -> Iterator[tuple[Dim, Callable[..., Any]]]:
        """Loops over all but the innermost axis, and over that in pieces of `chunk`; `last` goes
        inside those. Gives the length of a piece, and a function for a formula at a lane of it."""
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

            def at(formula: Any, lane: Any, more: dict[Var, Any] | None = None) -> Any:
                return self.b.at(formula, {**point, inner: start + lane, **(more or {})})

            yield self.b.part("length", length, start, chunk) if chunk else length, at

    # Without a reduction

    def _elementwise(self) -> None:
        load, across = self._read_across()
        if across and load.dtype.bits >= 32 and is_static((across[1], self.loops[-1][1])):
            lanes = self.b.hardware.lanes(load.dtype)
            if min(across[1], self.loops[-1][1]) >= lanes:
                return self._in_squares(load, across, lanes)
        has_few_rows = self.is_threaded and estimate(extents(self.loops[:-1])) < 64
        with self._rows(_TURNED if across else _CHUNK if has_few_rows else None, last=across) as (
            length,
            at,
        ):
            vector_loop(self.b, length, lambda lane: at(self.formulas[:2], lane))

    def _read_across(self) -> tuple[Any, Loop | None]:
        """A load that jumps along the innermost loop, and the outer loop that it runs along."""
        for load in walk(self.formulas[1], is_unconditional) if self.loops[1:] else ():
            if isinstance(load, BufferLoad):
                *outer, jump = (stride(load.indices[0], var, self.b.facts) for var, _ in self.loops)
                if jump is not None and not (type(jump) is int and abs(jump) <= 4):
                    for loop, step in zip(self.loops, outer):
                        if is_constant(step, 1):
                            return load, loop
        return None, None

    def _in_squares(self, load: BufferLoad, across: Loop, lanes: int) -> None:
        """Read `load` in squares that are transposed in registers. The last ones overlap."""
        b, inner = self.b, self.loops[-1]
        sides = [(Var(var.name, INT64), ceil_divide(n, lanes)) for var, n in (across, inner)]
        others = [loop for loop in self.loops[:-1] if loop is not across]
        with self._outer(others + sides, lanes * lanes) as point:
            row, column = (
                b.index(var.name, minimum(point.pop(side) * lanes, length - lanes))
                for (side, _), (var, length) in zip(sides, (across, inner))
            )
            square = b.allocate("square", [lanes * lanes], load.dtype)
            corners = ({**point, across[0]: row, inner[0]: column + at} for at in range(lanes))
            lines = [vector_at(load.buffer, b.at(load.indices[0], at), lanes) for at in corners]
            transpose_square(b, lines, square)
            with b.counting(lanes, "row") as offset:

                def statement(lane: Any) -> Any:
                    element = square[offset * lanes + lane]
                    formulas = rewrite(
                        self.formulas[:2],
                        lambda p: element if p is load else p,
                        lambda p: p is not load and outside_variables(p),
                    )
                    return b.at(
                        formulas, {**point, across[0]: row + offset, inner[0]: column + lane}
                    )

                vector_loop(b, lanes, statement)

    def _neighbours(self, count: int) -> None:
        """`count` windows side by side at a time, which share their loads."""
        *outer, (beside, length), (inner, width) = self.loops
        group = Var("group", INT64)
        outer.append((group, ceil_divide(length, count)))
        with self._outer(outer, width * count) as point:
            # The last group is moved back to fit, and stores some of the same values again.
            start = self.b.index("start", minimum(point.pop(group) * count, length - count))

            def statements(lane: Any) -> Any:
                places = ({**point, beside: start + at, inner: lane} for at in range(count))
                return [self.b.at(self.formulas[:2], place) for place in places]

            vector_loop(self.b, width, statements)

    # With a reduction

    def _across_columns(self) -> None:
        """Each lane has a total of its own."""
        b, total, (target, body, term) = self.b, total_of(self.stage), self.formulas
        # A lone row is cut in a few pieces, so that several threads get some.
        pieces = 4 if self.is_threaded and len(self.loops) == 1 else 1
        width = min(
            _CHUNK // 2, max(256, ceil_divide(estimate([self.loops[-1][1]]), 16 * pieces) * 16)
        )
        *outer, (inner, depth) = self.over
        with self._rows(width, points(self.over)) as (length, at):
            totals = b.allocate("totals", [width], total.dtype)
            vector_loop(b, length, lambda j: (totals[j], total.start))

            def take(point: dict[Var, Any], first: Any, count: int) -> None:
                def statement(j: Any) -> Any:
                    terms = (at(term, j, {**point, inner: first + each}) for each in range(count))
                    return totals[j], reduce(total.plus, terms, totals[j])

                vector_loop(b, length, statement)

            each_lane = partial(vector_loop, b, length)
            terms = points(self.over) if may_drift(self.stage) else 0
            sums = BlockedTotals(b, terms, totals.__getitem__, width, each_lane)
            with nests.serially(b, outer) as point:
                with sums.counting(depth // _TERMS_AT_ONCE, "block", _TERMS_AT_ONCE) as block:
                    take(point, block * _TERMS_AT_ONCE, _TERMS_AT_ONCE)
                with b.counting(depth % _TERMS_AT_ONCE, "rest") as rest:
                    take(point, depth // _TERMS_AT_ONCE * _TERMS_AT_ONCE + rest, 1)
                sums.count(depth % _TERMS_AT_ONCE)
            sums.finish()
            vector_loop(
                b,
                length,
                lambda j: at((target, body), j, {self.stage.total: total.result(totals[j])}),
            )

    def _along_rows(self) -> None:
        """The lanes share a total: each takes every so-many-th term, and then they are merged."""
        b, total, (target, body, term) = self.b, total_of(self.stage), self.formulas
        along = b.layouts.contiguous_loop(self.stage, self.over) or self.over[-1]
        over = [*(loop for loop in self.over if loop[0] is not along[0]), along]
        (*outer, (inner, length)), term = nests.merge_innermost(b, over, term)
        width = _lanes_for(length, b.hardware.lanes(total.dtype))
        is_shared = self.is_threaded and not self.loops and estimate([length]) >= _LONG
        parts, blocks = _PARTS if is_shared else 1, length // width
        with self._outer(self.loops, points(self.over)) as point:
            totals = b.allocate("totals", [parts * width], total.dtype)
            vector_loop(b, parts * width, lambda j: (totals[j], total.start))

            def take(place: Any, first: Any, count: Dim, step: dict[Var, Any]) -> None:
                def statement(j: Any) -> Any:
                    value = b.at(term, {**point, **step, inner: first + j})
                    return totals[place + j], total.plus(totals[place + j], value)

                vector_loop(b, count, statement)

            part = Var("part", INT64)
            with nests.tasks(b, [(part, parts)], points(self.over) // parts) as share:
                own, each_lane = share[part] * width, partial(vector_loop, b, width)
                terms = points(outer) * ceil_divide(length, width) if may_drift(self.stage) else 0
                sums = BlockedTotals(b, terms, lambda j: totals[own + j], width, each_lane)
                first, stop = (blocks * (share[part] + end) // parts for end in (0, 1))
                with nests.serially(b, outer) as step:
                    with sums.counting(b.index("blocks", stop - first), "block") as block:
                        take(own, (first + block) * width, width, step)
                    if not is_constant(length % width, 0):
                        with b.only_if(share[part] == 0):
                            if total.may_repeat_terms and type(length) is int and blocks:
                                take(own, length - width, width, step)
                            else:
                                take(own, blocks * width, length % width, step)
                        sums.count(1)
                sums.finish()
            result = total.result(_merged(b, total, totals, parts * width))
            b.store_all([b.at((target, body), {**point, self.stage.total: result})])


def _merged(b: KernelBuilder, total: Total, totals: Buffer, count: int) -> Any:
    """All of `totals` as one. Their `count` is a power of two."""
    if not total.dtype.is_float:  # A C compiler may reorder these, and does so in registers.
        result = b.variable("total", total.start)
        with b.counting(count, "lane") as lane:
            b.store(result, total.merged(result, totals[lane]))
        return result
    while (count := count // 2) > 0:
        vector_loop(b, count, lambda j: (totals[j], total.merged(totals[j], totals[j + count])))
    return totals[0]


def _lanes_for(length: Dim, lanes: int) -> int:
    """How many totals to keep for a row: several vectors hide the time that each step takes."""
    if type(length) is not int:
        return 2 * lanes
    if length < 4 * lanes:
        return min(lanes, 1 << max(length, 1).bit_length() - 1)
    return 4 * lanes if length >= 16 * lanes else 2 * lanes
