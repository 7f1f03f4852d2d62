"""Stages that are not contractions, as loops whose innermost one is a vector loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.indexing import estimate, is_constant, is_static, replaced
from tvmscript.backend.kernel_builder import KernelBuilder
from tvmscript.backend.stages import Loop, Stage, extents, points
from tvmscript.backend.storage import Layouts
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim

_MOST_UNROLLED = 49  # Terms of a reduction that is written out, such as a 7 x 7 window.
_MOST_LOADS = 40  # In one pass of a loop over windows, whose operands should stay in registers.
_CHUNK = 4096  # Elements of a long row that make one task.
_COLUMNS = 512  # Totals that are accumulated side by side.
_TURNED = 16  # Elements written at a time where the reads run across the writes.


def reduces_along_rows(layouts: Layouts, stage: Stage) -> bool:
    """Whether a stage's vectors run along what it reduces, not across its results."""
    if stage.reducer is None:
        return False
    if not stage.loops:
        return True
    if layouts.contiguous_loop(stage, stage.over) is None:
        return False
    is_window = layouts.contiguous_loop(stage, stage.loops) is not None
    return not is_window and not (
        is_static(n for _, n in stage.over) and estimate(n for _, n in stage.over) < 16
    )


def accumulate(stage: Stage, total: Expr, term: Expr) -> Expr:
    assert stage.reducer is not None
    if stage.reducer.is_sum and isinstance(term, prim.Mul) and term.dtype in ("float32", "float64"):
        return prim.intrinsic("fma", term.dtype, term.a, term.b, total)
    return stage.reducer.combine(total, term)


def vector_loop(b: KernelBuilder, extent: Dim, statement: Callable[[Any], Any]) -> None:
    """Store what `statement` gives for each lane: an element and its value, or a list of those.

    Checks that no lane affects are made first, because a loop that may fail cannot be vectorised.
    """
    lane, _ = nests.new_loop(b, "lane", extent)
    stores = statement(lane)

    def is_invariant_check(part: Any) -> bool:
        is_check = prim.intrinsic_name(part) == "call_extern" or (
            isinstance(part, prim.FloorDiv | prim.FloorMod | prim.Div | prim.Mod)
            and not part.b.is_closed
        )
        return is_check and not any(var is lane for var in variables(part))

    stores = b.computed(stores if isinstance(stores, list) else [stores], is_invariant_check)
    with b.counting(extent, "lane", ForKind.VECTORIZED) as position:
        b.store_all(replaced(stores, {lane: position}))


class StageWriter:
    """Writes one stage at the point `fixed` of some of its axes, on threads if `is_threaded`."""

    def __init__(
        self, b: KernelBuilder, stage: Stage, fixed: dict[Var, Any], is_threaded: bool
    ) -> None:
        self.b, self.stage, self.is_threaded = b, stage, is_threaded
        self.loops = [loop for loop in b.layouts.loops(stage) if loop[0] not in fixed]
        self.over = stage.over
        for var, extent in self.loops + self.over:
            b.facts.bind(var, 0, extent)
        target = b.element(b.layouts[stage.tensor], stage.axes)
        units = {var: 0 for var, n in zip(stage.axes, stage.shape) if is_constant(n, 1)}
        self.formulas = b.at((target, *b.lowered((stage.body, stage.term))), units | fixed)

    def write(self) -> None:
        stage, b, terms = self.stage, self.b, extents(self.over)
        along_rows = reduces_along_rows(b.layouts, stage) or not self.loops
        is_window = not along_rows and is_static(terms) and 1 < estimate(terms) <= _MOST_UNROLLED
        if is_window:
            self._unroll()
        source = b.layouts.contiguous_loop(stage, self.loops)
        self.loops, self.formulas = nests.split_at_divisions(b, self.loops, self.formulas)
        self.loops, self.formulas = nests.merge_innermost(b, self.loops, self.formulas)
        parts = walk(self.formulas, outside_variables)
        self.cost = 1 + sum(isinstance(p, prim.PrimExpr) and p.dtype.is_float for p in parts) // 3
        if is_window and len(self.loops) > 1 and type(self.loops[-2][1]) is int:
            self._neighbours(min(self.loops[-2][1], max(1, _MOST_LOADS // estimate(terms))))
        elif not self.over:
            self._elementwise(source)
        elif along_rows:
            self._along_rows()
        else:
            self._across_columns()

    def _unroll(self) -> None:
        target, body, term = self.formulas
        names, ranges = [var for var, _ in self.over], map(range, extents(self.over))
        terms = [self.b.at(term, dict(zip(names, at))) for at in itertools.product(*ranges)]
        total = reduce(partial(accumulate, self.stage), terms)
        self.formulas, self.over = (target, replaced(body, {self.stage.total: total}), None), []

    def _outer(self, loops: list[Loop], work: Dim) -> Any:
        work = arith.product((work, self.cost))
        return (
            nests.spread(self.b, loops, work) if self.is_threaded else nests.serially(self.b, loops)
        )

    @contextmanager
    def _rows(
        self, chunk: int | None, work: Dim = 1, last: Loop | None = None
    ) -> Iterator[tuple[Dim, Callable[..., Any]]]:
        """Loops over all but the innermost axis, and over that in pieces of `chunk`. Gives the length
        of a piece, and a function for a formula at a lane of it. The loop `last` goes innermost."""
        *outer, (inner, length) = self.loops or [(Var("i", INT64), 1)]
        piece = Var("piece", INT64)
        is_cut = chunk is not None and not (type(length) is int and length <= chunk)
        outer = [loop for loop in outer if loop is not last]
        if is_cut:
            outer.append((piece, scalars.ceil_divide(length, chunk)))
        if last is not None:
            outer.append(last)
        with self._outer(outer, arith.product((chunk if is_cut else length, work))) as point:
            start = point.pop(piece, 0) * (chunk or 0)
            if is_cut:
                length = self.b.index("length", scalars.minimum(length - start, chunk), chunk + 1)  # type: ignore[operator]

            def at(formula: Any, lane: Any, more: dict[Var, Any] = {}) -> Any:  # noqa: B006
                return self.b.at(formula, {**point, inner: start + lane, **more})

            yield length, at

    def _elementwise(self, source: Loop | None) -> None:
        turned = next((loop for loop in self.loops[:-1] if source and loop[0] is source[0]), None)
        has_few_rows = estimate(extent for _, extent in self.loops[:-1]) < 64
        chunk = _TURNED if turned else _CHUNK if self.is_threaded and has_few_rows else None
        with self._rows(chunk, last=turned) as (length, at):
            vector_loop(self.b, length, lambda lane: at(self.formulas[:2], lane))

    def _neighbours(self, count: int) -> None:
        """`count` windows side by side at a time, which share their loads."""
        *outer, (beside, length), (inner, width) = self.loops
        group = Var("group", INT64)
        outer.append((group, scalars.ceil_divide(length, count)))
        with self._outer(outer, width * count) as point:
            # The last group is moved back to fit, and stores some of the same values again.
            start = self.b.index("start", scalars.minimum(point.pop(group) * count, length - count))

            def statements(lane: Any) -> Any:
                places = ({**point, beside: start + at, inner: lane} for at in range(count))
                return [self.b.at(self.formulas[:2], place) for place in places]

            vector_loop(self.b, width, statements)

    def _across_columns(self) -> None:
        """Each lane has a total of its own."""
        b, stage, (target, body, term) = self.b, self.stage, self.formulas
        rows = estimate(extent for _, extent in self.loops[:-1])
        # Few, long rows are cut finer, so that every thread gets some.
        width = (
            _COLUMNS
            if rows > 1
            else max(64, min(_COLUMNS, estimate([self.loops[-1][1]]) // 128 * 16))
        )
        with self._rows(width, points(self.over)) as (length, at):
            totals = b.allocate("totals", [width], term.dtype)
            vector_loop(b, length, lambda j: (totals[j], stage.reducer.identity))
            with nests.serially(b, self.over) as k:
                vector_loop(
                    b, length, lambda j: (totals[j], accumulate(stage, totals[j], at(term, j, k)))
                )
            vector_loop(b, length, lambda j: at((target, body), j, {stage.total: totals[j]}))

    def _along_rows(self) -> None:
        """The lanes share a total: each takes every so-many-th term, and then they are combined."""
        b, stage, (target, body, term) = self.b, self.stage, self.formulas
        along = b.layouts.contiguous_loop(stage, self.over) or self.over[-1]
        over = [*(loop for loop in self.over if loop[0] is not along[0]), along]
        (*outer, (inner, length)), term = nests.merge_innermost(b, over, term)
        lanes = b.hardware.lanes(term.dtype)
        # Several vectors hide the time that each addition takes.
        width = lanes * (
            2
            if type(length) is not int
            else 4
            if length >= 16 * lanes
            else 2
            if length >= 4 * lanes
            else 1
        )
        while type(length) is int and width > max(length, 1):
            width //= 2
        with self._outer(self.loops, points(self.over)) as point:
            totals = b.allocate("totals", [width], term.dtype)
            vector_loop(b, width, lambda j: (totals[j], stage.reducer.identity))

            def take(count: Dim, start: Any, k: dict[Var, Any]) -> None:
                def step(j: Any) -> tuple[Any, Any]:
                    return totals[j], accumulate(
                        stage, totals[j], b.at(term, {**point, **k, inner: start + j})
                    )

                if not is_constant(count, 0):
                    vector_loop(b, count, step)

            with nests.serially(b, outer) as k:
                with b.counting(length // width, "block") as block:
                    take(width, block * width, k)
                take(length % width, length // width * width, k)
            while (width := width // 2) > 0:
                vector_loop(
                    b,
                    width,
                    lambda j: (totals[j], stage.reducer.combine(totals[j], totals[j + width])),
                )
            b.store_all([b.at((target, body), {**point, stage.total: totals[0]})])


def fill_border(b: KernelBuilder, stage: Stage) -> None:
    """Write the frame around a stage's tensor, if it has one."""
    storage = b.layouts[stage.tensor]
    if storage.border is None:
        return
    before, after, fill = storage.border
    spans = [(-low, extent + low + high) for extent, low, high in zip(stage.shape, before, after)]
    for axis in storage.order:
        for start, width in ((-before[axis], before[axis]), (stage.shape[axis], after[axis])):
            if width:
                _fill_box(b, storage, [*spans[:axis], (start, width), *spans[axis + 1 :]], fill)
        spans[axis] = (0, stage.shape[axis])


def _fill_box(b: KernelBuilder, storage: Any, spans: list[tuple[Dim, Dim]], fill: Expr) -> None:
    axes = [Var(f"i{axis}", INT64) for axis in range(len(spans))]
    *outer, (inner, length) = [(axes[axis], spans[axis][1]) for axis in storage.order]
    target = b.element(storage, [start + var for var, (start, _) in zip(axes, spans)])
    with nests.serially(b, outer) as point:
        vector_loop(b, length, lambda lane: (b.at(target, {**point, inner: lane}), fill))
