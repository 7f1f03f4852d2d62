"""Contractions: matrix products and convolutions, with their epilogues.

The right operand is packed in panels as wide as a tile. The left one is read where it lies, a row
at any address, which is why a convolution needs no matrix of windows.
"""

from __future__ import annotations

from typing import Any

from tvmscript import arith, te
from tvmscript.backend.contraction import Contraction
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.hardware import CACHE_LINE, Hardware
from tvmscript.backend.cpu.loops import vector_loop
from tvmscript.backend.cpu.tiles import choose_tile, multiply_tile, prefetch
from tvmscript.backend.indexing import estimate, is_constant, is_static, replaced, stride
from tvmscript.backend.kernel_builder import KernelBuilder
from tvmscript.backend.stages import Loop, Stage, constant_data, evaluated
from tvmscript.ir import scalars
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.types import Dim, as_dim

_MOST_PARTIAL_ROWS = 240  # Rows whose unfinished totals are kept while the sum is done in blocks.


def _extents(loops: list[Loop]) -> tuple[Dim, ...]:
    return tuple(extent for _, extent in loops)


class Product:
    """One contraction. `packing` is the stage that must run first, unless that was done already."""

    def __init__(
        self, b: KernelBuilder, hardware: Hardware, stage: Stage, parts: Contraction
    ) -> None:
        self.b, self.hardware, self.stage, self.parts = b, hardware, stage, parts
        self.dtype = stage.term.dtype
        self.height, self.width = arith.product(_extents(parts.rows)), parts.column[1]
        for var, extent in stage.loops + stage.over:
            b.facts.bind(var, 0, extent)
        address = b.at(b.layouts[parts.left.tensor].address(parts.left.indices), {})
        steps, (self.address, right) = nests.split_at_divisions(
            b, stage.over, (address, parts.right)
        )
        # The innermost step is the one that moves least through the left operand.
        self.steps = sorted(
            steps, key=lambda loop: -abs(estimate([stride(self.address, loop[0], b.facts)]))
        )
        self.depth = arith.product(_extents(self.steps))
        row = Var("row", INT64)
        b.facts.bind(row, 0, self.height)
        self.spacing = stride(self._row_address(row, {}), row, b.facts)
        # The last tile of static rows overlaps the one before; others repeat their last row.
        is_even = type(self.spacing) is int and type(self.height) is int
        self.tile = choose_tile(hardware, self.dtype, self.height, self.width, is_even)
        self.tiles = scalars.ceil_divide(self.height, self.tile.rows)
        self.panels = scalars.ceil_divide(self.width, self.tile.width)
        self.packed = self._pack(right)
        self.packing = None
        if constant_data(parts.right.tensor) and is_static(self.packed.shape):
            self.packed = evaluated(self.packed.op)  # type: ignore[arg-type]
        else:
            self.packing = Stage(self.packed.op, stage.sizes)  # type: ignore[arg-type]

    def _row_point(self, row: Any) -> dict[Var, Any]:
        rows = self.parts.rows
        return dict(zip((var for var, _ in rows), te.unflatten_index(row, _extents(rows))))

    def _row_address(self, row: Any, point: dict[Var, Any]) -> Any:
        return self.b.at(self.address, self._row_point(row) | point)

    def _pack(self, right: Any) -> te.Tensor:
        batch, (column, width), across = self.parts.batch, self.parts.column, self.tile.width

        def element(*indices: Any) -> Any:
            *lead, lane = indices
            position = lead.pop(len(batch)) * across + lane
            point = {var: index for (var, _), index in zip(batch + self.steps, lead)}
            # A last panel that is not full repeats its last column, whose totals are not used.
            is_full = is_constant(width % across, 0)
            return replaced(
                right,
                {**point, column: position if is_full else scalars.minimum(position, width - 1)},
            )

        return te.compute(
            (*_extents(batch), self.panels, *_extents(self.steps), across), element, "pack"
        )

    def write(self) -> None:
        """Share the tiles among threads, in the order that keeps the larger operand moving once."""
        b, tile, cache = self.b, self.tile, self.hardware.cache_bytes
        panel_bytes = estimate([self.depth]) * tile.width * self.dtype.itemsize
        number, panel, band = (Var(name, INT64) for name in ("tile", "panel", "band"))
        work = arith.product((self.depth, tile.rows, tile.vectors))
        if panel_bytes * estimate([self.panels]) <= cache // 4:
            with nests.tasks(
                b, [*self.parts.batch, (number, self.tiles), (panel, self.panels)], work
            ) as point:
                self.compute_tile(point, point[number], point[panel])
            return
        length = self.steps[0][1]
        blocks = (
            min(length, -(-panel_bytes // (cache * 3 // 8)))
            if is_static(_extents(self.steps))
            else 1
        )
        # A band of the left operand stays in the cache while the panels pass by.
        row_bytes = (
            self.dtype.itemsize
            * estimate(self.parts.left.tensor.shape)
            // max(1, estimate([self.height, *_extents(self.parts.batch)]))
        )
        most = max(96, cache // 2 // max(1, row_bytes))
        bands = scalars.ceil_divide(
            self.tiles, (min(most, _MOST_PARTIAL_ROWS) if blocks > 1 else most) // tile.rows
        )
        tall = b.index("tall", scalars.ceil_divide(self.tiles, scalars.maximum(bands, 1)))
        outer = [*self.parts.batch, (band, bands), (panel, self.panels)]
        if blocks == 1:
            with nests.tasks(b, [*outer, (number, tall)], work) as point:
                position = point[band] * tall + point[number]
                with b.when(position < self.tiles):
                    self.compute_tile(point, position, point[panel], (point[number], tall))
            return
        size = -(-length // blocks)
        with nests.tasks(b, outer, arith.product((work, tall))) as point:
            room = tile.rows * tile.width
            partial = b.allocate(
                "partial",
                [(tall if type(tall) is int else _MOST_PARTIAL_ROWS // tile.rows) * room],
                self.dtype,
            )
            count = b.index("count", scalars.minimum(self.tiles - point[band] * tall, tall))
            with (
                b.counting(-(-length // size), "block") as block,
                b.counting(count, "tile") as inside,
            ):
                self._multiply(
                    point, point[band] * tall + inside, point[panel], lambda row: partial[inside * room + row * tile.width],
                    (inside, tall), (block * size, size),
                )  # fmt: skip
            with b.counting(count, "tile") as inside:
                self._finish(
                    point,
                    point[band] * tall + inside,
                    point[panel],
                    lambda row: partial[inside * room + row * tile.width],
                )

    def compute_tile(
        self, batch: dict[Var, Any], number: Any, panel: Any, share: Any = None
    ) -> None:
        totals = self.b.allocate("totals", [self.tile.rows * self.tile.width], self.dtype)
        self._multiply(batch, number, panel, lambda row: totals[row * self.tile.width], share)
        self._finish(batch, number, panel, lambda row: totals[row * self.tile.width])

    def _first_row(self, number: Any) -> Any:
        start = number * self.tile.rows
        return (
            scalars.minimum(start, self.height - self.tile.rows)
            if type(self.height) is int
            else start
        )

    def _multiply(
        self,
        batch: dict[Var, Any],
        number: Any,
        panel: Any,
        totals: Any,
        share: Any,
        block: Any = None,
    ) -> None:
        """`share` is this tile's place among those that use the panel, and their number; each fetches
        its share of what comes after the panel. `block` is a start and a size on the first step."""
        b, tile, steps = self.b, self.tile, list(self.steps)
        first, shift = (
            b.index(
                "first",
                self._first_row(number),
                self.height - tile.rows + 1 if type(self.height) is int else self.height,
            ),
            {},
        )
        depth = self.depth
        if block:
            (var, length), (start, size) = steps[0], block
            steps[0], shift = (
                (
                    var,
                    size
                    if length % size == 0
                    else b.index("size", scalars.minimum(length - start, size)),
                ),
                {var: start},
            )
            depth = self.depth // length * size
        origin = {**batch, **{var: 0 for var, _ in steps}}
        rows = [
            first + row
            if type(self.height) is int
            else b.index("row", scalars.minimum(first + row, self.height - 1), self.height)
            for row in range(tile.rows)
        ]
        corners = [self._row_address(row, origin) for row in rows]
        bases = [b.bind("base", corners[0])]
        for corner in corners[1:]:
            gap = as_dim(b.at(corner - corners[0], {}))
            bases.append(bases[0] + gap if type(gap) is int else b.bind("base", corner))
        source, packed = b.buffer(b.layouts[self.parts.left.tensor].memory), b.layouts[self.packed]
        lead = [batch[var] for var, _ in self.parts.batch]

        def moved(step: dict[Var, Any]) -> dict[Var, Any]:
            return {var: value + shift.get(var, 0) for var, value in step.items()}

        def left(row: int, step: dict[Var, Any]) -> Any:
            return source[
                bases[row]
                + b.at(self._row_address(rows[row], batch | moved(step)) - corners[row], {})
            ]

        def right(step: dict[Var, Any]) -> Any:
            return b.at(b.element(packed, [*lead, panel, *moved(step).values(), 0]), {})

        def fetch_ahead(step: dict[Var, Any]) -> None:
            place, sharers = share
            line = CACHE_LINE // self.dtype.itemsize
            pace = -(-tile.width // sharers) if type(sharers) is int else line // 2
            here = right(dict.fromkeys(step, 0))
            ahead = (
                here.indices[0]
                + depth * tile.width
                + (
                    place * depth
                    + te.flat_index(list(step.values()), _extents(steps[:1] + self.steps[1:]))
                )
                * pace
            )
            for offset in range(0, pace, line):
                prefetch(b, here.buffer[b.at(ahead + offset, {})])

        resumes = block[0] > 0 if block else False
        multiply_tile(
            b,
            tile,
            steps,
            left,
            right,
            totals,
            resumes,
            fetch_ahead if share and self.packing is None else None,
        )

    def _finish(self, batch: dict[Var, Any], number: Any, panel: Any, totals: Any) -> None:
        """The epilogue of one tile: whatever was fused with the product, and the store."""
        b, stage, tile = self.b, self.stage, self.tile
        start = b.index("start", number * tile.rows, self.height)
        skipped = b.index("skipped", start - self._first_row(number))
        is_full = is_constant(self.width % tile.width, 0)
        columns = (
            tile.width
            if is_full
            else b.index(
                "columns",
                scalars.minimum(self.width - panel * tile.width, tile.width),
                tile.width + 1,
            )
        )
        rows = (
            tile.rows
            if is_constant(self.height % tile.rows, 0)
            else b.index("rows", scalars.minimum(self.height - start, tile.rows))
        )
        formulas = b.element(b.layouts[stage.tensor], stage.axes), b.lowered(stage.body)
        fixed = dict.fromkeys(stage.axes, 0) | batch
        with b.counting(rows, "row") as row:
            point = fixed | self._row_point(b.index("row", start + row, self.height))
            first = totals(skipped + row)

            def element(lane: Any) -> Any:
                total = first.buffer[first.indices[0] + lane]
                return b.at(
                    formulas,
                    {**point, self.parts.column[0]: panel * tile.width + lane, stage.total: total},
                )

            vector_loop(b, columns, element)
