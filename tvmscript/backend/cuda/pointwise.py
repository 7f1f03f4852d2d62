"""A stage whose threads each compute a few neighbouring elements alone, reductions included."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tvmscript.backend.cuda.bindings import UNROLL_BY
from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS
from tvmscript.backend.graph.indexing import (
    Formulas,
    Loop,
    Point,
    estimate,
    extents,
    is_constant,
    is_static,
    points,
)
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.kernel_builder import accumulated
from tvmscript.backend.long_sums import BlockedSums, Blocks, may_drift
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim

_THREADS = 256
_MOST_UNROLLED = 49  # Terms of a reduction that is written out, such as a 7 x 7 window.
_MOST_AHEAD = 25  # A larger window's rows stay a loop, or ptxas loads all of it ahead and spills.
# With fewer results than this, a reduction gains more from threads than from vectors.
_WORTH_VECTORS = MULTIPROCESSORS * _THREADS


@contextmanager
def _terms(
    b: GpuBuilder, blocks: Blocks, over: list[Loop], part: Dim, parts: Dim
) -> Iterator[Point]:
    """Loops over one part's share of the terms."""
    if not is_constant(parts, 1):
        with blocks.counting(ceil_divide(points(over) - part, parts), "step") as step:
            yield point_at(b.index("term", step * parts + part, points(over)), over)
        return
    is_window = is_static(extents(over)) and estimate(extents(over)) <= _MOST_UNROLLED
    kind = ForKind.UNROLLED if is_window else ForKind.SERIAL
    *outer, (inner, length) = over
    with b.nest(outer, kind) as point, blocks.counting(length, inner.name, kind) as step:
        yield point | {inner: step}
    if is_window and estimate(extents(outer)) > 1 and estimate(extents(over)) > _MOST_AHEAD:
        b.annotate_loop(UNROLL_BY, 1)


def write_pointwise(b: GpuBuilder, stage: Stage, part: Loop | None = None) -> None:
    """`part` is the stage's loop over partial acc, if it is half of a split reduction."""
    loops = b.layout.loops(stage)
    target, body = b.target(stage), b.body(stage)
    b.note("pointwise")
    count, width = points(loops), b.widest(target, loops)
    if stage.over:
        row = points(loops[part is not None :])
        width = width if estimate([count]) >= _WORTH_VECTORS and b.divides(width, row) else 1
    pieces = ceil_divide(count, width)
    threads = _THREADS if estimate([pieces]) >= _WORTH_VECTORS else _THREADS // 2
    block, thread = b.open_grid(ceil_divide(pieces, threads), threads)

    def at(formulas: Formulas, position: Dim, more: Point | None = None) -> Formulas:
        return b.at(formulas, point_at(position, loops) | (more or {}))

    def reduce(stage: Reduction, start: Dim) -> None:
        term = b.term(stage)
        acc = b.allocate("acc", [width], term.dtype)
        b.store_lanes(width, lambda j: (acc[j], stage.reducer.identity))
        share = (at(part[0], start), part[1]) if part else (0, 1)
        terms = ceil_divide(points(stage.over), share[1]) if may_drift(stage) else 0
        blocks = BlockedSums(b, terms, acc.__getitem__, width, partial(b.store_unrolled, width))
        with _terms(b, blocks, b.in_memory_order(stage.over, term), *share) as k:
            b.store_lanes(
                width, lambda j: (acc[j], accumulated(stage, acc[j], at(term, start + j, k)))
            )
        blocks.finish()
        b.store_lanes(width, lambda j: at((target, body), start + j, {stage.accumulator: acc[j]}))

    with b.only_if(block * threads + thread < count // width):
        start = b.index("piece", block * threads + thread, count // width) * width
        if isinstance(stage, Reduction):
            reduce(stage, start)
        else:
            b.store_lanes(width, lambda j: at((target, body), start + j))
    if not b.divides(width, count):
        with (
            b.when(block * threads + thread == count // width),
            b.counting(count % width, "rest") as rest,
        ):
            b.store_all(
                [at((target, body), b.index("position", count // width * width + rest, count))]
            )
