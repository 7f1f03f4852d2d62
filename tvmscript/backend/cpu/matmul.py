"""Contractions: matrix products and convolutions, with their epilogues.

The right operand is packed in panels as wide as a tile. The left one is read where it lies, a row
at any address, which is why a convolution needs no matrix of windows.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.backend.contraction import Contraction, is_window
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.hardware import CACHE_LINE
from tvmscript.backend.cpu.loops import StageWriter
from tvmscript.backend.cpu.tiles import choose_tile, multiply_tile, prefetch
from tvmscript.backend.cpu.vectors import vector_loop
from tvmscript.backend.indexing import estimate, is_check, is_constant, is_static, replaced, stride
from tvmscript.backend.kernel_builder import KernelBuilder, Window
from tvmscript.backend.stages import Loop, Stage, constant_data, evaluated, extents, points
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide, literal, maximum, minimum
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, as_dim

_MOST_PARTIAL_ROWS = 240  # Rows whose unfinished totals are kept while the sum is done in blocks.
_SHORT_TILES = (2, 4)

Point = dict[Var, Any]


class _Place(NamedTuple):
    """One tile. It is number `turn` of the `turns` that use its panel one after another."""

    batch: Point
    number: Any
    panel: Any
    turn: Any = None
    turns: Dim = None


def _has_checks(formula: Expr) -> bool:
    return any(map(is_check, walk(formula, outside_variables)))


def _after(element: BufferLoad, count: Dim) -> Expr:
    return element.buffer[element.indices[0] + count]


class Product:
    """One contraction. A right operand that is not constant is packed by a kernel before `b`'s.

    With a `window`, it is a part of a larger kernel and computes only those rows.
    """

    def __init__(
        self, b: KernelBuilder, stage: Stage, parts: Contraction, window: Window | None = None
    ) -> None:
        self.b, self.stage, self.parts, self.dtype = b, stage, parts, stage.term.dtype
        self.origin: Any = window.start if window else 0
        self.height = window.count if window else points(parts.rows)
        self.width = parts.column[1]
        for var, extent in stage.loops + stage.over:
            b.facts.bind(var, 0, extent)
        address = b.at(b.layouts[parts.left.tensor].address(parts.left.indices), {})
        steps, (self.address, right) = nests.split_at_divisions(
            b, stage.over, (address, parts.right)
        )
        # The innermost step is the one that moves least through the left operand.
        self.steps = sorted(
            steps, key=lambda loop: -abs(estimate([self._stride(self.address, loop[0])]))
        )
        self.depth = points(self.steps)
        # Of a known number of rows the last tile overlaps the one before; otherwise it repeats the
        # last row.
        self.overlaps = type(self.height) is int
        row, _ = nests.new_loop(b, "row", self.height)
        is_even = self.overlaps and type(self._stride(self._row_address(row, {}), row)) is int
        self.tile = choose_tile(b.hardware, self.dtype, self.height, self.width, is_even)
        self.tiles = ceil_divide(self.height, self.tile.rows)
        self.panels = ceil_divide(self.width, self.tile.width)
        packing: Any = self._pack(right).op
        self.packed = packing.output(0)
        is_fixed = {*variables(packing.body)} <= {axis.var for axis in packing.axis}
        self.is_prepacked = (
            bool(constant_data(parts.right.tensor))
            and is_static(self.packed.shape)
            and is_fixed
            and not _has_checks(packing.body)
        )
        self.unfolding: Stage | None = None
        if self.is_prepacked:
            self.packed = evaluated(packing)
        elif window is None and is_window(stage, parts.right):
            self.unfolding = Stage(packing, stage.sizes)
        else:
            # With no rows the program reads nothing, and the operand's indices may not be valid.
            b.prerequisites.append((Stage(packing, stage.sizes), points(parts.rows) > 0))

    def _stride(self, address: Any, var: Var) -> Dim:
        return stride(address, var, self.b.facts)

    def _row_point(self, row: Any) -> Point:
        indices = te.unflatten_index(self.origin + row, extents(self.parts.rows))
        return {var: index for (var, _), index in zip(self.parts.rows, indices)}

    def _row_address(self, row: Any, point: Point) -> Any:
        return self.b.at(self.address, self._row_point(row) | point)

    def _pack(self, right: Any) -> te.Tensor:
        batch, (column, width), across = self.parts.batch, self.parts.column, self.tile.width

        def element(*indices: Any) -> Any:
            *lead, lane = indices
            position = lead.pop(len(batch)) * across + lane
            # A last panel that is not full repeats its last column, whose totals are not used.
            if not is_constant(width % across, 0):
                position = minimum(position, width - 1)
            point = {var: index for (var, _), index in zip(batch + self.steps, lead)}
            return replaced(right, {**point, column: position})

        shape = (*extents(batch), self.panels, *extents(self.steps), across)
        return te.compute(shape, element, "pack")

    # Orders of tiles

    def write_window(self, batch: Point) -> None:
        """All tiles at one point of the batch, on the thread at hand."""
        with (
            self.b.counting(self.panels, "panel") as panel,
            self.b.counting(self.tiles, "tile") as number,
        ):
            self._compute(_Place(batch, number, panel, number, self.tiles))

    def write(self) -> None:
        """Share the tiles among threads, in an order in which the larger operand passes by once."""
        if self.unfolding:
            return self._write_unfolding(self.unfolding)
        b, tile, cache = self.b, self.tile, self.b.hardware.cache_bytes
        panel_bytes = estimate([self.depth]) * tile.width * self.dtype.itemsize
        is_small = panel_bytes * estimate([self.panels]) <= cache // 4
        if is_small and estimate([self.tiles]) >= estimate([self.panels]):
            number, panel = Var("tile", INT64), Var("panel", INT64)
            loops = [*self.parts.batch, (number, self.tiles), (panel, self.panels)]
            with nests.tasks(b, loops, self._work(1)) as point:
                self._compute(_Place(point, point[number], point[panel]))
            return
        # A band of the left operand stays in the cache, beside one panel and the next.
        row_count = estimate(extents(self.parts.rows + self.parts.batch))
        row_bytes = (
            estimate(self.parts.left.tensor.shape) * self.dtype.itemsize // max(row_count, 1)
        )
        band_rows = max(96, cache // 2 // max(row_bytes, 1))
        blocks = ceil_divide(panel_bytes, cache * 3 // 8) if type(self.depth) is int else 1
        if blocks > 1:
            self._write_in_blocks(min(band_rows, _MOST_PARTIAL_ROWS) // tile.rows, blocks)
        else:
            self._write_in_bands(band_rows // tile.rows)

    def _write_unfolding(self, packing: Stage) -> None:
        """Sliding windows are many times as large as their image, so a thread packs one panel of
        them, uses it for every tile, and packs the next in its place."""
        b, panel = self.b, Var("panel", INT64)
        loops = [*self.parts.batch, (panel, self.panels)]
        with b.only_if(self.height > 0), nests.tasks(b, loops, self._work(self.tiles)) as point:
            b.keep_window(self.packed, None, Window(0, 1), range(len(loops), len(packing.axes)))
            fixed = {axis: point[var] for axis, (var, _) in zip(packing.axes, loops)}
            StageWriter(b, packing, fixed, is_threaded=False).write()
            with b.counting(self.tiles, "tile") as number:
                self._compute(_Place(point, number, point[panel]))

    def _work(self, tiles: Dim) -> Dim:
        return arith.product((self.depth, self.tile.rows, self.tile.vectors, tiles))

    def _bands(self, most_tiles: int) -> tuple[list[Loop], Dim]:
        """Loops over the batch, the bands and the panels, and the tiles in a band."""
        count = ceil_divide(self.tiles, most_tiles)
        loops = [*self.parts.batch, (Var("band", INT64), count), (Var("panel", INT64), self.panels)]
        return loops, self.b.index("tall", ceil_divide(self.tiles, maximum(count, 1)))

    def _write_in_bands(self, most_tiles: int) -> None:
        (loops, tall), turn = self._bands(most_tiles), Var("turn", INT64)
        with nests.tasks(self.b, [*loops, (turn, tall)], self._work(1)) as point:
            band, panel = (point[var] for var, _ in loops[-2:])
            number = band * tall + point[turn]
            with self.b.when(number < self.tiles):
                self._compute(_Place(point, number, panel, point[turn], tall))

    def _write_in_blocks(self, most_tiles: int, blocks: int) -> None:
        """A panel too deep for the cache is used a block at a time, and the totals wait."""
        b, (loops, tall), length = self.b, self._bands(most_tiles), self.steps[0][1]
        size, room = ceil_divide(length, blocks), self.tile.rows * self.tile.width
        with nests.tasks(b, loops, self._work(tall)) as point:
            band, panel = (point[var] for var, _ in loops[-2:])
            partial = b.allocate(
                "partial", [(tall if type(tall) is int else most_tiles) * room], self.dtype
            )
            count = b.index("count", minimum(self.tiles - band * tall, tall))

            def tile_at(turn: Any) -> tuple[_Place, Callable[[Any], Any]]:
                place = _Place(point, band * tall + turn, panel, turn, tall)
                return place, lambda row: partial[turn * room + row * self.tile.width]

            with b.counting(ceil_divide(length, size), "block") as block:
                start = block * size
                steps = b.part("size", length, start, size)
                with b.counting(count, "turn") as turn:
                    self._multiply(
                        *tile_at(turn), Window(start, steps), self.depth // length * size
                    )
            with b.counting(count, "turn") as turn:
                self._finish(*tile_at(turn))

    # One tile

    def _first_row(self, number: Any) -> Any:
        start = number * self.tile.rows
        return minimum(start, self.height - self.tile.rows) if self.overlaps else start

    def _compute(self, place: _Place) -> None:
        b, stage, tile = self.b, self.stage, self.tile
        is_exact = (
            self.overlaps
            and self.height % tile.rows == 0
            and is_constant(self.width % tile.width, 0)
        )
        if stage.body is stage.total and is_exact:  # The totals go straight to their places.
            self._multiply(
                place, lambda row: self._formulas(place, place.number * tile.rows + row, 0)[0]
            )
            return
        totals = b.allocate("totals", [tile.rows * tile.width], self.dtype)
        self._multiply(place, lambda row: totals[row * tile.width])
        self._finish(place, lambda row: totals[row * tile.width])

    def _multiply(
        self,
        place: _Place,
        totals: Callable[[Any], Any],
        block: Window | None = None,
        depth: Dim = None,
    ) -> None:
        """`block` limits the outermost step, so that there are about `depth` steps in all."""
        b, steps = self.b, list(self.steps)
        outermost, shift = steps[0][0], block.start if block else 0
        if block:
            steps[0] = outermost, block.count
        lead = [place.batch[var] for var, _ in self.parts.batch]

        def moved(step: Point) -> Point:
            return {**step, outermost: step[outermost] + shift}

        def right(step: Point) -> Any:
            indices = [*lead, place.panel, *moved(step).values(), 0]
            return b.at(b.element(b.layouts[self.packed], indices), {})

        def fetch_ahead(step: Point) -> None:
            """Each turn brings its share of the next panel from memory, a little at every step."""
            span, line = self.depth if depth is None else depth, CACHE_LINE // self.dtype.itemsize
            pace = (
                ceil_divide(self.tile.width, place.turns) if type(place.turns) is int else line // 2
            )
            panel = right(dict.fromkeys(step, 0))
            progress = place.turn * span + te.flat_index(list(step.values()), extents(steps))
            for offset in range(0, pace, line):
                ahead = panel.indices[0] + span * self.tile.width + progress * pace + offset
                prefetch(b, panel.buffer[b.at(ahead, {})])

        def multiply(rows: int) -> None:
            element = self._left_elements(place, rows)
            streams = self.is_prepacked and place.turns is not None
            multiply_tile(
                b,
                self.tile._replace(rows=rows),
                steps,
                left=lambda row, step: element(row, moved(step)),
                right=right,
                totals=totals,
                resumes=block.start > 0 if block else False,
                each_step=fetch_ahead if streams else None,
            )

        # Of an unknown number of rows the last tile may need few, and in decoding there is one.
        with ExitStack() as otherwise:
            if _has_checks(self.address) and not b.facts.can_prove(literal(self.depth > 0)):
                with b.when(self.depth == 0), b.counting(self.tile.rows, "row") as row:
                    first = totals(row)
                    vector_loop(b, self.tile.width, lambda j: (_after(first, j), 0))
                otherwise.enter_context(b.otherwise())  # Only here may the rows' addresses fail.
            for rows in _SHORT_TILES if not self.overlaps else ():
                if rows < self.tile.rows:
                    with b.when(self.height - place.number * self.tile.rows <= rows):
                        multiply(rows)
                    otherwise.enter_context(b.otherwise())
            multiply(self.tile.rows)

    def _left_elements(self, place: _Place, count: int) -> Callable[[int, Point], Any]:
        """Work out where each row of a tile begins, once, and give its element at any step."""
        b, height = self.b, self.height
        first = b.index(
            "first", self._first_row(place.number), height - (self.tile.rows - 1) * self.overlaps
        )
        rows = [first + row for row in range(count)]
        if not self.overlaps:
            rows = [b.index("row", minimum(row, height - 1), height) for row in rows]
        start = place.batch | {var: 0 for var, _ in self.steps}
        corners = [self._row_address(row, start) for row in rows]
        bases = [b.bind("base", corners[0])]
        for corner in corners[1:]:
            gap = as_dim(b.at(corner - corners[0], {}))
            bases.append(bases[0] + gap if type(gap) is int else b.bind("base", corner))
        source = b.buffer(b.layouts[self.parts.left.tensor].memory)

        def element(row: int, step: Point) -> Any:
            distance = self._row_address(rows[row], place.batch | step) - corners[row]
            return source[bases[row] + b.at(distance, {})]

        return element

    def _formulas(self, place: _Place, row: Any, lane: Any, total: Any = None) -> Any:
        """An element of the result, and its value."""
        b, stage = self.b, self.stage
        point = dict.fromkeys(stage.axes, 0) | place.batch | self._row_point(row)
        point[self.parts.column[0]] = place.panel * self.tile.width + lane
        if total is not None:
            point[stage.total] = total
        return b.at((b.element(b.layouts[stage.tensor], stage.axes), b.lowered(stage.body)), point)

    def _finish(self, place: _Place, totals: Callable[[Any], Any]) -> None:
        """The epilogue of one tile: whatever was fused with the product, and the store."""
        b, tile = self.b, self.tile
        start = place.number * tile.rows
        skipped = b.index("skipped", start - self._first_row(place.number))
        rows = b.part("rows", self.height, start, tile.rows)
        columns = b.part("columns", self.width, place.panel * tile.width, tile.width)
        with b.counting(rows, "row") as offset:
            row, first = b.index("row", start + offset, self.height), totals(skipped + offset)
            vector_loop(
                b,
                columns,
                lambda j: self._formulas(place, row, j, _after(first, j)),
            )
