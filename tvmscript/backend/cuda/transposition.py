"""An elementwise stage that reads along one axis and writes along another.

A block turns a tile in shared memory, so that neighbouring threads do both side by side.
"""

from __future__ import annotations

from tvmscript.backend.cuda.bindings import WARP
from tvmscript.backend.cuda.builder import GpuBuilder, main_load
from tvmscript.backend.cuda.rows import can_fail
from tvmscript.backend.graph.indexing import Loop, Point, estimate, points
from tvmscript.backend.graph.stages import Stage
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide

_WARPS = 8
_SHORTEST = WARP // 2  # With a shorter axis most of a tile would be empty.


def turned_loop(b: GpuBuilder, stage: Stage) -> Loop | None:
    """The loop along which `stage` reads, if that is across the one along which it writes."""
    loops = b.layout.loops(stage)
    if stage.over or len(loops) < 2 or can_fail(stage) or estimate([loops[-1][1]]) < _SHORTEST:
        return None
    load = main_load(b.body(stage))
    if b.step(load, loops[-1][0]) < _SHORTEST:
        return None
    along = (loop for loop in loops if b.step(load, loop[0]) == 1)
    return next((loop for loop in along if estimate([loop[1]]) >= _SHORTEST), None)


def write_turned(b: GpuBuilder, stage: Stage, reading: Loop) -> None:
    b.note("transpose")
    *others, writing = b.layout.loops(stage)
    tiles = [(Var("tile", INT64), ceil_divide(extent, WARP)) for _, extent in (reading, writing)]
    grid = [*(loop for loop in others if loop[0] is not reading[0]), *tiles]
    block, thread = b.open_grid(points(grid), _WARPS * WARP)
    point = b.point(block, grid)
    top, edge = (point.pop(var) * WARP for var, _ in tiles)
    target, body = b.target(stage, point), b.body(stage, point)
    # The padding puts a column's elements in different banks.
    tile = b.allocate("tile", [WARP * (WARP + 1)], target.dtype, "shared")

    def move(is_reading: bool) -> None:
        with b.unrolled(WARP // _WARPS, "step") as step:
            lane, line = thread % WARP, step * _WARPS + thread // WARP
            row, column = (lane, line) if is_reading else (line, lane)
            with b.only_if(top + row < reading[1], edge + column < writing[1]):
                held = tile[row * (WARP + 1) + column]
                place: Point = {
                    var: b.index(var.name, position, extent)
                    for (var, extent), position in ((reading, top + row), (writing, edge + column))
                }
                b.store_all([b.at((held, body) if is_reading else (target, held), place)])

    move(is_reading=True)
    b.barrier()
    move(is_reading=False)
