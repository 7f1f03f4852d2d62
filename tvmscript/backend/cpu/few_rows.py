"""Products that turn out to have few rows when they run, as those of a step of decoding do.

Packing the other operand would take longer than the product, so it is read where it lies.
"""

from __future__ import annotations

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.dots import as_dots
from tvmscript.backend.cpu.hardware import CACHE_LINE
from tvmscript.backend.cpu.lanes import NotVectorisable
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.tiles import Factors, RegisterTile, multiply_tile
from tvmscript.backend.cpu.vectors import prefetch, vector_along, vector_loop
from tvmscript.backend.graph.contractions import Contraction, is_window
from tvmscript.backend.graph.indexing import Point, has_checks, points
from tvmscript.backend.kernel_builder import Store
from tvmscript.ir.scalars import cast, minimum
from tvmscript.ir.types import Dim

FEW_ROWS = 2
_AHEAD = 16  # Steps, in which a line comes from memory.


def may_have_few_rows(b: CpuBuilder, parts: Contraction) -> bool:
    rows, operands = points(parts.rows), (parts.left, parts.right)
    if parts.right.is_constant or any(is_window(parts.stage, each) for each in operands):
        return False
    return type(rows) is not int and not b.facts.can_prove((rows > FEW_ROWS) | (rows == 0))


def write_in_place(b: CpuBuilder, parts: Contraction, fixed: Point | None = None) -> None:
    """All results on every thread, or on this one those where some axes are `fixed`."""
    b.note("few rows")
    if dots := as_dots(b, parts.stage, parts.rows + parts.batch):
        dots.write(fixed)
    elif not (fixed and _in_one_tile(b, parts, fixed)):
        write_stage(b, parts.stage, fixed)


def _in_one_tile(b: CpuBuilder, parts: Contraction, row: Point) -> bool:
    """Write a short `row` whose sums all stay in registers, if the operands allow that."""
    stage, (column, width), dtype = parts.stage, parts.column, parts.accumulator
    lanes, most = b.hardware.lanes(dtype), b.hardware.vector_registers // 2
    if type(width) is not int or not lanes <= width <= most * lanes or has_checks(stage.term):
        return False
    b.know(stage.over)
    left, right = (b.at(b.lowered(cast(x.decoded, dtype)), row) for x in (parts.left, parts.right))
    # The last vector is moved back to fit.
    starts = [min(start, width - lanes) for start in range(0, width, lanes)]
    try:
        vectors = [vector_along(b, right, column, start, lanes) for start in starts]
    except NotVectorisable:
        return False
    sums = b.allocate("sums", [len(starts) * lanes], dtype)

    def fetch_ahead(step: Point) -> None:
        var, first = stage.over[-1][0], b.load(parts.right.element)
        for start in range(0, width, CACHE_LINE // first.dtype.itemsize):
            prefetch(b, b.at(first, row | step | {var: step[var] + _AHEAD, column: start}))

    factors = Factors(
        lambda _, step: b.at(left, step),
        lambda at, step: b.at(vectors[at], step),
        each_step=fetch_ahead,
    )
    multiply_tile(b, RegisterTile(1, len(starts), lanes), stage.over, factors, lambda _: sums[0])
    formulas = b.at((b.element(stage.tensor, stage.axes), b.lowered(stage.body)), stage.unit_axes)
    with b.counting(len(starts), "vector") as number:
        start = b.index("start", minimum(number * lanes, width - lanes), width - lanes + 1)

        def statement(lane: Dim) -> Store:
            total = {stage.accumulator: sums[number * lanes + lane]}
            return b.at(formulas, row | total | {column: start + lane})

        vector_loop(b, lanes, statement)
    return True
