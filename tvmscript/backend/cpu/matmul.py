"""Contractions: matrix products and convolutions, with their epilogues.

The right operand is packed in panels as wide as a tile. The left one is read where it lies, a row
at any address, which is why a convolution needs no matrix of windows.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.hardware import CACHE_LINE
from tvmscript.backend.cpu.loops import write_elements
from tvmscript.backend.cpu.padding import reads_data
from tvmscript.backend.cpu.tiles import MOST_ROWS, choose_tile, multiply_tile, prefetch
from tvmscript.backend.cpu.vectors import after, vector_loop
from tvmscript.backend.graph.contractions import Contraction, is_window
from tvmscript.backend.graph.indexing import (
    Datum,
    Loop,
    Point,
    estimate,
    extents,
    has_checks,
    is_constant,
    points,
    replaced,
    stride,
)
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Condition, Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import any_of, cast, ceil_divide, maximum, minimum
from tvmscript.ir.types import Dim, as_dim

_MOST_PARTIAL_ROWS = 240  # Rows whose unfinished sums are kept while the sum is done in blocks.
_SHORT_TILES = (2, 4)
_FEW_TILES = 16


class _Place(NamedTuple):
    """One tile. It is number `turn` of the `turns` that use its panel one after another."""

    batch: Point
    number: Dim
    panel: Dim
    turn: Dim = 0
    turns: Dim | None = None


class Product:
    """One contraction. A right operand that is not constant is packed by a kernel before `b`'s.

    With a `window`, it is a part of a larger kernel and computes only those rows.
    """

    def __init__(self, b: CpuBuilder, parts: Contraction, window: Window | None = None) -> None:
        self.b, self.stage, self.parts, self.dtype = b, parts.stage, parts, parts.accumulator
        self.origin, self.height = window or Window(0, points(parts.rows))
        self.width, (left, right) = parts.column[1], (parts.left, parts.right)
        b.know(self.stage.loops + self.stage.over)
        # The left operand is decoded as it is multiplied, and the right one as it is packed.
        self._element = Datum("element", left.element.ty)
        address = b.at(b.layout[left.tensor].address(left.element.indices))
        formulas = address, left.decoding(self._element), right.decoded
        steps, formulas = nests.split_at_divisions(b, list(self.stage.over), formulas)
        self.address, self._decoded, factor = formulas
        # The innermost step is the one that moves least through the left operand.
        self.steps = sorted(
            steps, key=lambda loop: -abs(estimate([stride(self.address, loop[0], b.facts)]))
        )
        self.depth = points(self.steps)
        # If the rows are sure to fill a tile, the last one overlaps the one before; otherwise it
        # repeats the last row.
        self.overlaps = type(self.height) is int or b.facts.can_prove(self.height >= MOST_ROWS)
        row, _ = b.new_loop("row", self.height)
        is_even = self.overlaps and type(stride(self._row_address(row, {}), row, b.facts)) is int
        instruction = parts.instruction(b.hardware.features)
        b.note("tiles")
        self.tile = choose_tile(b.hardware, instruction, self.height, self.width, is_even)
        self.tiles = ceil_divide(self.height, self.tile.rows)
        self.panels = ceil_divide(self.width, self.tile.width)
        self._factor = cast(factor, instruction.operand)
        self.packed = self._panels()
        constant = b.prepacked(self.packed)
        self.is_prepacked = constant is not None
        self.packed = constant or self.packed
        # A panel that serves few tiles, or has sliding windows, is packed just before its use.
        is_brief = type(self.tiles) is int and self.tiles <= _FEW_TILES and type(self.depth) is int
        self.packs_late = not (constant or window) and (is_brief or is_window(self.stage, right))
        if not (constant or self.packs_late):
            b.prerequisites[self.packed] = self._pack_all
        self._reads_data = reads_data(b, parts, self.steps, self.packed)

    def _row_point(self, row: Dim) -> Point:
        indices = te.unflatten_index(self.origin + row, extents(self.parts.rows))
        return {var: index for (var, _), index in zip(self.parts.rows, indices)}

    def _row_address(self, row: Dim, point: Point) -> Expr:
        return self.b.at(self.address, self._row_point(row) | point)

    def _panels(self) -> te.Tensor:
        batch, (column, width), across = self.parts.batch, self.parts.column, self.tile.width

        def element(*indices: Dim) -> Expr:
            *lead, lane = indices
            position = lead.pop(len(batch)) * across + lane
            # A last panel that is not full repeats its last column, whose sums are not used.
            if not is_constant(width % across, 0):
                position = minimum(position, width - 1)
            point = {var: index for (var, _), index in zip([*batch, *self.steps], lead)}
            return replaced(self._factor, {**point, column: position})

        shape = (*extents(batch), self.panels, *extents(self.steps), across)
        return te.compute(shape, element, "pack")

    def _pack_all(self, b: CpuBuilder) -> None:
        """With no rows the program reads nothing, and the operand's indices may not be valid."""
        loops = [*self.parts.batch, (panel := Var("panel", INT64), self.panels)]
        work = arith.product((self.depth, self.tile.width))
        with b.only_if(points(self.parts.rows) > 0), nests.tasks(b, loops, work) as point:
            self._pack(b, point, point.pop(panel))

    def _pack(self, b: CpuBuilder, batch: Point, panel: Dim) -> None:
        """One panel. The columns that a last one lacks are zeros."""
        across, lead = self.tile.width, [batch[var] for var, _ in self.parts.batch]
        b.know(self.steps)

        def element(lane: Dim) -> Expr:
            return b.element(self.packed, [*lead, panel, *dict(self.steps), lane])

        count = b.part("count", self.width, panel * across, across)
        if count is not across:
            with b.when(count < across):
                whole = b.new_loop("lane", across)
                write_elements(
                    b, [*self.steps, whole], element(whole[0]), cast(0, self.packed.dtype)
                )
        lane = b.new_loop("lane", count)
        point = {**batch, self.parts.column[0]: panel * across + lane[0]}
        write_elements(
            b, [*self.steps, lane], element(lane[0]), b.at(b.lowered(self._factor), point)
        )

    # Orders of tiles

    def write_window(self, batch: Point) -> None:
        """All tiles at one point of the batch, on the thread at hand."""
        with (
            self.b.counting(self.panels, "panel") as panel,
            self.b.counting(self.tiles, "tile") as number,
        ):
            self._compute(_Place(batch, number, panel, number, self.tiles))

    def write_rows(self) -> None:
        """All tiles of a product without a batch, row after row, on the thread at hand."""
        with (
            self.b.counting(self.tiles, "tile") as number,
            self.b.counting(self.panels, "panel") as panel,
        ):
            self._compute(_Place({}, number, panel))

    def write(self) -> None:
        """Share the tiles among threads, in an order in which the larger operand passes by once."""
        if self.packs_late:
            return self._write_by_panels()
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

    def _write_by_panels(self) -> None:
        """A thread packs one panel, uses it for every tile, and packs the next in its place.
        Sliding windows, which are many times as large as their image, are so never all stored."""
        b, panel = self.b, Var("panel", INT64)
        b.note("panel by panel")
        loops = [*self.parts.batch, (panel, self.panels)]
        with b.only_if(self.height > 0), nests.tasks(b, loops, self._work(self.tiles)) as point:
            b.keep_local(self.packed, range(len(loops), self.packed.ndim))
            self._pack(b, point, point[panel])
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
        self.b.note("bands")
        with nests.tasks(self.b, [*loops, (turn, tall)], self._work(1)) as point:
            band, panel = (point[var] for var, _ in loops[-2:])
            number = band * tall + point[turn]
            with self.b.when(number < self.tiles):
                self._compute(_Place(point, number, panel, point[turn], tall))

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

            def tile_at(turn: Dim) -> tuple[_Place, Callable[[Dim], BufferLoad]]:
                place = _Place(point, band * tall + turn, panel, turn, tall)
                return place, lambda row: unfinished[turn * room + row * self.tile.width]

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

    def _first_row(self, number: Dim) -> Dim:
        start = number * self.tile.rows
        return minimum(start, self.height - self.tile.rows) if self.overlaps else start

    def _compute(self, place: _Place) -> None:
        b, stage, tile = self.b, self.stage, self.tile
        is_exact = is_constant(self.height % tile.rows, 0) and is_constant(
            self.width % tile.width, 0
        )
        if stage.body is stage.accumulator and is_exact:  # The sums go straight to their places.
            self._multiply(
                place, lambda row: self._formulas(place, place.number * tile.rows + row, 0)[0]
            )
            return
        sums = b.allocate("sums", [tile.rows * tile.width], self.dtype)
        self._multiply(place, lambda row: sums[row * tile.width])
        self._finish(place, lambda row: sums[row * tile.width])

    def _multiply(
        self,
        place: _Place,
        sums: Callable[[Dim], BufferLoad],
        block: Window | None = None,
        depth: Dim | None = None,
    ) -> None:
        """`block` limits the outermost step, so that there are about `depth` steps in all."""
        b, steps = self.b, list(self.steps)
        outermost, shift = steps[0][0], block.start if block else 0
        if block:
            steps[0] = outermost, block.size
        lead = [place.batch[var] for var, _ in self.parts.batch]

        def moved(step: Point) -> Point:
            return {**step, outermost: step[outermost] + shift}

        def right(step: Point) -> BufferLoad:
            indices = [*lead, place.panel, *moved(step).values(), 0]
            return b.at(b.element(self.packed, indices))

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
                prefetch(b, panel.buffer[b.at(ahead)])

        def multiply(rows: int) -> None:
            numbers = self._rows_of(place, rows)
            element = self._left_elements(place, numbers)

            def is_needed(step: Point) -> Condition:
                assert self._reads_data is not None
                places = (self._row_point(row) | place.batch | moved(step) for row in numbers)
                return any_of(*map(partial(b.at, self._reads_data), places))

            streams = self.is_prepacked and place.turns is not None
            multiply_tile(
                b,
                self.tile._replace(rows=rows),
                steps,
                left=lambda row, step: element(row, moved(step)),
                right=right,
                results=sums,
                resumes=block.start > 0 if block else False,
                each_step=fetch_ahead if streams else None,
                is_needed=None if self._reads_data is None else is_needed,
            )

        # Of an unknown number of rows the last tile may need few, and in decoding there is one.
        with ExitStack() as otherwise:
            if has_checks(self.address) and not b.facts.can_prove(self.depth > 0):
                with b.when(self.depth == 0), b.counting(self.tile.rows, "row") as row:
                    first = sums(row)
                    vector_loop(b, self.tile.width, lambda j: (after(first, j), 0))
                otherwise.enter_context(b.otherwise())  # Only here may the rows' addresses fail.
            for rows in _SHORT_TILES if not self.overlaps else ():
                if rows < self.tile.rows:
                    with b.when(self.height - place.number * self.tile.rows <= rows):
                        multiply(rows)
                    otherwise.enter_context(b.otherwise())
            multiply(self.tile.rows)

    def _rows_of(self, place: _Place, count: int) -> list[Dim]:
        b, height = self.b, self.height
        first = b.index(
            "first", self._first_row(place.number), height - (self.tile.rows - 1) * self.overlaps
        )
        rows = [first + row for row in range(count)]
        if self.overlaps:
            return rows
        return [b.index("row", minimum(row, height - 1), height) for row in rows]

    def _left_elements(self, place: _Place, rows: list[Dim]) -> Callable[[int, Point], Expr]:
        """Work out where each row of a tile begins, once, and give its element at any step."""
        b, start = self.b, place.batch | {var: 0 for var, _ in self.steps}
        corners = [self._row_address(row, start) for row in rows]
        bases: list[Expr] = [b.bind("base", corners[0])]
        for corner in corners[1:]:
            gap = as_dim(b.at(corner - corners[0]))
            bases.append(bases[0] + gap if type(gap) is int else b.bind("base", corner))
        source = b.buffer(b.layout[self.parts.left.tensor].memory)

        def element(row: int, step: Point) -> Expr:
            distance = self._row_address(rows[row], place.batch | step) - corners[row]
            point = {self._element: source[bases[row] + b.at(distance)], **place.batch, **step}
            is_plain = self._decoded is self._element
            factor = replaced(
                self._decoded, point if is_plain else point | self._row_point(rows[row])
            )
            return cast(factor, self.dtype)

        return element

    def _formulas(
        self, place: _Place, row: Dim, lane: Dim, total: Expr | None = None
    ) -> tuple[BufferLoad, Expr]:
        """An element of the result, and its value."""
        b, stage = self.b, self.stage
        point = stage.unit_axes | place.batch | self._row_point(row)
        point[self.parts.column[0]] = place.panel * self.tile.width + lane
        if total is not None:
            point[stage.accumulator] = total
        return b.at((b.element(stage.tensor, stage.axes), b.lowered(stage.body)), point)

    def _finish(self, place: _Place, sums: Callable[[Dim], BufferLoad]) -> None:
        """The epilogue of one tile: whatever was fused with the product, and the store."""
        b, tile = self.b, self.tile
        start = place.number * tile.rows
        skipped = b.index("skipped", start - self._first_row(place.number))
        rows = b.part("rows", self.height, start, tile.rows)
        columns = b.part("columns", self.width, place.panel * tile.width, tile.width)
        with b.counting(rows, "row") as offset:
            row, first = b.index("row", start + offset, self.height), sums(skipped + offset)
            vector_loop(
                b,
                columns,
                lambda j: self._formulas(place, row, j, after(first, j)),
                may_repeat=type(self.width) is not int or self.width % self.tile.lanes > 0,
            )
