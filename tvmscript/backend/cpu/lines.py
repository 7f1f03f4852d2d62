"""Tiles that keep within one line of an image.

Their rows are then evenly spaced, and one address serves them all. A tile that may run on into the
next line works out an address for each row, which is much of its time if the sum is short.
"""

from __future__ import annotations

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.tile_rows import TileRows
from tvmscript.backend.cpu.tiles import choose_tile
from tvmscript.backend.graph.contractions import Contraction
from tvmscript.backend.graph.indexing import estimate, extents, is_static, points
from tvmscript.ir.scalars import ceil_divide

_ADDRESS_CYCLES = 4  # For each row of a tile.


def by_lines(b: CpuBuilder, parts: Contraction) -> Contraction | None:
    """`parts` as a batch of lines, if that saves more than the lines' last tiles waste."""
    stage, right = parts.stage, parts.right
    if len(parts.rows) < 2 or not is_static(extents([parts.rows[-1], parts.column, *stage.over])):
        return None
    # Each line uses all panels, so the cache must hold those.
    size = estimate(right.tensor.shape) * right.tensor.dtype.itemsize
    if parts.batch or not right.is_constant or size > b.hardware.cache_bytes // 4:
        return None
    b.know(stage.loops + stage.over)
    lines = parts._replace(batch=parts.rows[:-1], rows=parts.rows[-1:])
    if _cycles(b, lines) >= _cycles(b, parts):
        return None
    b.note("line by line")
    return lines


def _cycles(b: CpuBuilder, parts: Contraction) -> float:
    instruction, width = parts.instruction(b.hardware.features), parts.column[1]
    address = b.at(b.layout[parts.left.tensor].address(parts.left.element.indices))
    rows = TileRows(b, parts.rows, None)
    is_even = rows.are_even(address, parts.left.element.dtype)
    tile = choose_tile(b.hardware, instruction, rows.count, width, is_even)
    count, steps = estimate(extents(parts.rows)), estimate([points(parts.stage.over)])
    addresses = count * ceil_divide(estimate([width]), tile.width) * (not is_even)
    each = tile.cycles(instruction, count, width) * steps / instruction.depth
    return estimate(extents(parts.batch)) * (each + addresses * _ADDRESS_CYCLES)
