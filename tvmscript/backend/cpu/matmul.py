"""Contractions: the orders in which their tiles are computed, and how threads share those."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import Window
from tvmscript.backend.cpu.tile_writer import Place, TileWriter
from tvmscript.backend.graph.indexing import (
    Loop,
    Point,
    estimate,
    extents,
    stride,
)
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide, maximum, minimum
from tvmscript.ir.types import Dim, Dims

_MOST_PARTIAL_ROWS = 240  # Rows whose unfinished sums are kept while the sum is done in blocks.


class Product(TileWriter):
    """Adds the loops over the tiles."""

    def write_window(
        self,
        batch: Point,
        rows: Dim | None = None,
        columns: Dim | None = None,
        depth: Dim | None = None,
    ) -> None:
        """All tiles at one point of the batch, on the thread at hand: perhaps only those of the
        first `rows` or `columns`, or with only the first `depth` terms of a sum over one axis."""
        tiles = self.tiles if rows is None else ceil_divide(rows, self.tile.rows)
        panels = self.panels if columns is None else ceil_divide(columns, self.tile.width)
        assert depth is None or (len(self.steps) == 1 and self.operands.left is not None)
        with (
            self.b.counting(panels, "panel") as panel,
            self.b.counting(tiles, "tile") as number,
        ):
            block = None if depth is None else Window(0, depth)
            self.compute(Place(batch, number, panel, number, self.tiles), block)

    def write_panel(self, batch: Point, panel: Dim) -> None:
        """All tiles of one panel, on the thread at hand."""
        with self.b.counting(self.tiles, "tile") as number:
            self.compute(Place(batch, number, panel, number, self.tiles))

    def write_rows(self, batch: Point) -> None:
        """All tiles at one point of the batch, row after row, on the thread at hand."""
        with (
            self.b.counting(self.tiles, "tile") as number,
            self.b.counting(self.panels, "panel") as panel,
        ):
            self.compute(Place(batch, number, panel))

    def write(self) -> None:
        """Share the tiles among threads, in an order in which the larger operand passes by once."""
        if self.packs_late:
            return self._write_by_panels()
        b, tile, cache = self.b, self.tile, self.b.hardware.cache_bytes
        panel_bytes = self.packed.bytes
        is_small = panel_bytes * estimate([self.panels]) <= cache // 4
        if is_small and estimate([self.tiles, *self._sharing_panels()]) >= estimate([self.panels]):
            number, panel = Var("tile", INT64), Var("panel", INT64)
            loops = [*self.parts.batch, (number, self.tiles), (panel, self.panels)]
            if self._has_groups_within_rows(panel_bytes):
                b.note("groups within rows")
                loops.insert(0, loops.pop(-2))
            with nests.tasks(b, loops, self._work(1)) as point:
                self.compute(Place(point, point[number], point[panel]))
            return
        # A band of the left operand stays in the cache, beside one panel and the next.
        row_count = estimate(extents(self.parts.rows + self.parts.batch))
        left = self.parts.left.tensor
        row_bytes = estimate(left.shape) * left.dtype.itemsize // max(row_count, 1)
        band_rows = max(96, cache // 2 // max(row_bytes, 1))
        blocks = ceil_divide(panel_bytes, cache * 3 // 8) if type(self.depth) is int else 1
        groups = self.operands.groups
        if blocks > 1 and not (groups and groups.run == len(self.steps)):
            self._write_in_blocks(min(band_rows, _MOST_PARTIAL_ROWS) // tile.rows, blocks)
        else:
            self._write_in_bands(band_rows // tile.rows)

    def _sharing_panels(self) -> Dims:
        """The extents of the batch's loops whose points all use the same panels."""
        return extents(loop for loop in self.parts.batch if loop[0] not in dict(self.packed.batch))

    def _has_groups_within_rows(self, panel_bytes: int) -> bool:
        """Whether each point of the batch reads a short piece of the same rows, as the groups of a
        convolution do, and the cache holds the panels of them all."""
        batch, facts = self.parts.batch, self.b.facts
        steps = [stride(self.address, var, facts) for var, _ in (*batch, *self.parts.rows[-1:])]
        is_inside = bool(batch) and estimate(steps[:-1]) < estimate(steps[-1:])
        size = panel_bytes * estimate([self.panels, *extents(batch)])
        return is_inside and self.packed.is_prepacked and size <= self.b.hardware.cache_bytes // 2

    def _write_by_panels(self) -> None:
        """A thread packs one panel, uses it for every tile, and packs the next in its place.
        Sliding windows, which are many times as large as their image, are so never all stored."""
        b, panel = self.b, Var("panel", INT64)
        b.note("panel by panel")
        loops = [*self.parts.batch, (panel, self.panels)]
        with b.only_if(self.height > 0), nests.tasks(b, loops, self._work(self.tiles)) as point:
            packed = self.packed.tensor
            b.keep_local(packed, range(len(self.packed.batch) + 1, packed.ndim))
            self.packed.pack(b, point, point[panel])
            with b.counting(self.tiles, "tile") as number:
                self.compute(Place(point, number, point[panel]))

    def _work(self, tiles: Dim) -> Dim:
        return arith.product((self.depth, self.tile.rows, self.tile.vectors, tiles))

    def _bands(self, most_tiles: int) -> tuple[list[Loop], Dim]:
        """Loops over the batch, the bands and the panels, and the tiles in a band."""
        count = ceil_divide(self.tiles, most_tiles)
        loops = [*self.parts.batch, (Var("band", INT64), count), (Var("panel", INT64), self.panels)]
        return loops, self.b.index("tall", ceil_divide(self.tiles, maximum(count, 1)))

    def _write_in_bands(self, most_tiles: int) -> None:
        (loops, tall), turn = self._bands(most_tiles), Var("turn", INT64)
        self.b.note("bands")
        with nests.tasks(self.b, [*loops, (turn, tall)], self._work(1)) as point:
            band, panel = (point[var] for var, _ in loops[-2:])
            number = band * tall + point[turn]
            with self.b.when(number < self.tiles):
                self.compute(Place(point, number, panel, point[turn], tall))

    def _write_in_blocks(self, most_tiles: int, blocks: int) -> None:
        """A panel too deep for the cache is used a block at a time. Partial sums stay in a
        scratch buffer until the last block."""
        self.b.note("blocks")
        b, (loops, tall), length = self.b, self._bands(most_tiles), self.steps[0][1]
        size, room = ceil_divide(estimate([length]), blocks), self.tile.rows * self.tile.width
        with nests.tasks(b, loops, self._work(tall)) as point:
            band, panel = (point[var] for var, _ in loops[-2:])
            unfinished = b.allocate(
                "partial", [(tall if type(tall) is int else most_tiles) * room], self.dtype
            )
            count = b.index("count", minimum(self.tiles - band * tall, tall))

            def tile_at(turn: Dim) -> tuple[Place, Callable[[Dim], BufferLoad]]:
                place = Place(point, band * tall + turn, panel, turn, tall)
                return place, lambda row: unfinished[turn * room + row * self.tile.width]

            with b.counting(ceil_divide(length, size), "block") as block:
                start = block * size
                steps = b.part("size", length, start, size)
                with b.counting(count, "turn") as turn:
                    self.multiply(*tile_at(turn), Window(start, steps), size)
            with b.counting(count, "turn") as turn:
                self.finish(*tile_at(turn))
