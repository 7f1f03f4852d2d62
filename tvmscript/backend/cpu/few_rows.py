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
from tvmscript.backend.graph.indexing import Point, estimate, has_checks, points
from tvmscript.backend.kernel_builder import Store
from tvmscript.ir.scalars import cast, ceil_divide, minimum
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
    untiled = tuple(loop for loop in parts.rows + parts.batch if fixed is None or loop[0] in fixed)
    if dots := as_dots(b, parts.stage, untiled):
        dots.write(fixed)
    elif not (fixed and _in_tiles(b, parts, fixed)):
        write_stage(b, parts.stage, fixed)


def _in_tiles(b: CpuBuilder, parts: Contraction, fixed: Point) -> bool:
    """Write short rows, whose sums stay in registers, if the operands allow that. Only a few rows
    along one axis are not `fixed`."""
    stage, (column, width), dtype = parts.stage, parts.column, parts.accumulator
    lanes, most = b.hardware.lanes(dtype), b.hardware.vector_registers // 2
    if type(width) is not int or not lanes <= width <= most * lanes or has_checks(stage.term):
        return False
    free = (loop for loop in stage.loops if loop[0] not in {*fixed, column})
    row, rows = next(free, b.new_loop("row", 1))
    count, height = ceil_divide(width, lanes), estimate([rows])
    even_share = ceil_divide(count, ceil_divide(count, most // height))
    tile = RegisterTile(height, min(even_share, width // lanes), lanes)
    panel, panels = b.new_loop("panel", ceil_divide(width, tile.width))
    start = minimum(panel * tile.width, width - tile.width)  # The last one is moved back to fit.
    b.know(stage.over)
    left, right = (
        b.at(b.lowered(cast(x.decoded, dtype)), fixed) for x in (parts.left, parts.right)
    )
    try:
        vectors = [
            vector_along(b, right, column, start + at, lanes) for at in range(0, tile.width, lanes)
        ]
    except NotVectorisable:
        return False
    sums = b.allocate("sums", [height * tile.width], dtype)
    formulas = b.at((b.element(stage.tensor, stage.axes), b.lowered(stage.body)), stage.unit_axes)
    with b.counting(panels, "panel") as number:
        first = b.index("first", b.at(start, {panel: number}), width - tile.width + 1)

        def fetch_ahead(step: Point) -> None:
            var, element = stage.over[-1][0], b.load(parts.right.element)
            for at in range(0, tile.width, CACHE_LINE // element.dtype.itemsize):
                ahead = {var: step[var] + _AHEAD, column: first + at}
                prefetch(b, b.at(element, fixed | step | ahead))

        factors = Factors(
            lambda at, step: b.at(left, step | {row: at}),
            lambda at, step: b.at(vectors[at], step | {panel: number}),
            each_step=fetch_ahead,
        )
        multiply_tile(b, tile, stage.over, factors, lambda at: sums[at * tile.width])
        with b.counting(height, "row") as own:

            def statement(lane: Dim) -> Store:
                total = {stage.accumulator: sums[own * tile.width + lane]}
                return b.at(formulas, fixed | total | {row: own, column: first + lane})

            vector_loop(b, tile.width, statement)
    return True
