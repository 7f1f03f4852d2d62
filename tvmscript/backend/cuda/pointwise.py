"""A stage whose threads each compute a few neighbouring elements alone, reductions included."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS
from tvmscript.backend.indexing import estimate, is_static
from tvmscript.backend.long_sums import BlockedTotals, Blocks, may_drift
from tvmscript.backend.stages import Loop, Stage, extents, points
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.tir import ForKind

_THREADS = 256
_MOST_UNROLLED = 49  # Terms of a reduction that is written out, such as a 7 x 7 window.
# With fewer results than this, a reduction gains more from threads than from vectors.
_WORTH_VECTORS = MULTIPROCESSORS * _THREADS


def accumulate(stage: Stage, total: Expr, term: Expr) -> Expr:
    if stage.reducer.is_sum and isinstance(term, prim.Mul) and term.dtype in ("float32", "float64"):
        return prim.intrinsic("fma", term.dtype, term.a, term.b, total)
    return stage.reducer.combine(total, term)


@contextmanager
def _terms(
    b: GpuBuilder, blocks: Blocks, over: list[Loop], part: Any, parts: int
) -> Iterator[dict[Var, Any]]:
    """Loops over one part's share of the terms."""
    if parts > 1:
        with blocks.counting(ceil_divide(points(over) - part, parts), "step") as step:
            yield point_at(b.index("term", step * parts + part, points(over)), over)
        return
    is_window = is_static(extents(over)) and estimate(extents(over)) <= _MOST_UNROLLED
    kind = ForKind.UNROLLED if is_window else ForKind.SERIAL
    *outer, (inner, length) = over
    with ExitStack() as stack:
        point = {var: stack.enter_context(b.counting(n, var.name, kind)) for var, n in outer}
        yield point | {inner: stack.enter_context(blocks.counting(length, inner.name, 1, kind))}


def write_pointwise(b: GpuBuilder, stage: Stage, part: Loop | None = None) -> None:
    """`part` is the stage's loop over partial totals, if it is half of a split reduction."""
    loops = b.layouts.loops(stage)
    target, (body, term) = b.target(stage), b.formulas(stage)
    count, width = points(loops), b.widest(target, loops)
    if stage.reducer:
        row = points(loops[part is not None :])
        width = width if estimate([count]) >= _WORTH_VECTORS and b.divides(width, row) else 1
    pieces = ceil_divide(count, width)
    threads = _THREADS if estimate([pieces]) >= _WORTH_VECTORS else _THREADS // 2
    block, thread = b.open_grid(ceil_divide(pieces, threads), threads)

    def at(formula: Any, position: Any, more: dict[Var, Any] | None = None) -> Any:
        return b.at(formula, point_at(position, loops) | (more or {}))

    def reduce(start: Any) -> None:
        totals = b.allocate("totals", [width], term.dtype)
        b.store_lanes(width, lambda j: (totals[j], stage.reducer.identity))
        share = (at(part[0], start), part[1]) if part else (0, 1)
        terms = ceil_divide(points(stage.over), share[1]) if may_drift(stage) else 0
        blocks = BlockedTotals(b, terms, totals.__getitem__, width, partial(b.in_turn, width))
        with _terms(b, blocks, b.in_memory_order(stage.over, term), *share) as k:  # type: ignore[arg-type]
            b.store_lanes(
                width, lambda j: (totals[j], accumulate(stage, totals[j], at(term, start + j, k)))
            )
        blocks.finish()
        b.store_lanes(width, lambda j: at((target, body), start + j, {stage.total: totals[j]}))

    with b.only_if(block * threads + thread < count // width):
        start = b.index("piece", block * threads + thread, count // width) * width
        if stage.reducer:
            reduce(start)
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
