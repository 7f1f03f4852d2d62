"""One tile of a matrix product or a convolution, with its epilogue.

The right operand is packed in panels as wide as a tile. The left one is read where it lies, a row
at any address, which is why a convolution needs no matrix of windows.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.hardware import CACHE_LINE
from tvmscript.backend.cpu.lanes import address_of, macro, on_vectors, widened_vector
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.operands import Groups, operands_of
from tvmscript.backend.cpu.padding import reads_data
from tvmscript.backend.cpu.panels import Panels, by_column
from tvmscript.backend.cpu.tile_rows import RowsOfTile, TileRows
from tvmscript.backend.cpu.tiles import (
    Factors,
    Scaling,
    choose_tile,
    multiply_tile,
)
from tvmscript.backend.cpu.vectors import after, prefetch, vector_loop
from tvmscript.backend.graph.contractions import Contraction, is_window
from tvmscript.backend.graph.indexing import (
    Point,
    extents,
    has_checks,
    is_constant,
    points,
    replaced,
)
from tvmscript.backend.graph.stages import stage_of
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.scalars import cast, ceil_divide
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim

_SHORT_TILES = {True: (2, 4), False: (1, 3)}  # Narrow weights arrive too fast to spare a row.
_FEW_TILES = 16


class Place(NamedTuple):
    """One tile. It is number `turn` of the `turns` that use its panel one after another."""

    batch: Point
    number: Dim
    panel: Dim
    turn: Dim = 0
    turns: Dim | None = None


class TileWriter:
    """For one contraction. A right operand that is not constant is packed by a kernel before `b`'s.

    With a `window`, it is a part of a larger kernel and computes only those rows. The kernel uses
    it only where there are `fewest` rows or more, and its threads may take panels `in_pairs`.
    """

    def __init__(
        self,
        b: CpuBuilder,
        parts: Contraction,
        window: Window | None = None,
        fewest: int = 1,
        in_pairs: bool = False,
    ) -> None:
        self._is_used = points(parts.rows) >= fewest
        self.b, self.stage, self.parts, self.dtype = b, parts.stage, parts, parts.accumulator
        self.rows = TileRows(b, parts.rows, window)
        self.height, self.width = self.rows.count, parts.column[1]
        b.know(self.stage.loops + self.stage.over)
        self.operands = operands = operands_of(b, parts, is_alone=window is None)
        self.steps, self.address = operands.steps, operands.address
        self.depth = points(self.steps)
        may_be_tall = self.rows.are_even(self.address, parts.left.element.dtype)
        b.note("tiles")
        copies = 2 if operands.groups else 1  # A group's sums are beside the whole ones.
        self.tile = choose_tile(
            b.hardware, operands.instruction, self.height, self.width, may_be_tall, copies, in_pairs
        )
        self.tiles = ceil_divide(self.height, self.tile.rows)
        self.panels = ceil_divide(self.width, self.tile.width)
        self._packed = {
            key: Panels(b, parts, self.steps, formula, self.tile.width)
            for key, formula in operands.packed.items()
        }
        self.packed = next(iter(self._packed.values()))  # The others have only scales.
        constant = self.packed.is_prepacked
        # A panel that serves few tiles, or has sliding windows, is packed just before its use.
        is_brief = type(self.tiles) is int and self.tiles <= _FEW_TILES and type(self.depth) is int
        is_sliding = is_window(self.stage, parts.right)
        self.packs_late = not (constant or window) and (is_brief or is_sliding)
        for panels in self._packed.values():
            if not (panels.is_prepacked or (self.packs_late and panels is self.packed)):
                b.prerequisites[panels.tensor] = partial(self._pack_all, panels)
        self._start = self._row_starts(operands.groups) if operands.groups else None
        self._epilogue = by_column(b, self.stage.body, parts.column)
        self._reads_data = reads_data(b, parts, self.steps)

    def _pack_all(self, panels: Panels, b: CpuBuilder) -> None:
        """With no rows the program reads nothing, and the operand's indices may not be valid."""
        loops = [*panels.batch, (panel := Var("panel", INT64), self.panels)]
        with b.only_if(self._is_used), nests.tasks(b, loops, panels.size) as point:
            panels.pack(b, point, point.pop(panel))

    def _row_starts(self, groups: Groups) -> Expr:
        """Where each row's sum of each group starts, which a kernel before this one works out."""
        used, (var, length) = set(variables(groups.numbers)), groups.terms
        loops = [x for x in (*self.stage.loops, *self.steps) if x[0] in used]
        term = te.reduce_axis(length)

        def element(*indices: Var) -> Expr:
            point: Point = {**dict(zip(dict(loops), indices)), var: term.var}
            return te.sum(replaced(groups.numbers, point), term)

        starts = te.compute(extents(loops), element, "starts")
        stage = stage_of(starts, self.b.graph.sizes)
        if groups.offset.is_closed:  # It is cheaper to apply to each row than to each tile.
            stage = replace(stage, body=stage.body * groups.offset)
        self.b.prerequisites[starts] = partial(write_stage, stage=stage)
        return starts[list(dict(loops))]

    def compute(self, place: Place, block: Window | None = None) -> None:
        b, stage, tile = self.b, self.stage, self.tile
        is_whole = self.rows.overlap and self.packed.is_full
        steps = b.layout[stage.tensor].strides
        is_in_order = is_constant(steps[stage.position(self.parts.column[0])], 1)
        if stage.body is stage.accumulator and is_whole and is_in_order:  # No epilogue is needed.
            top, edge = (
                self.rows.first(place.number, tile.rows),
                self.packed.first_column(place.panel),
            )
            return self.multiply(
                place, lambda row: self._formulas(place, self.rows.point(top + row), edge)[0], block
            )
        sums = b.allocate("sums", [tile.rows * tile.width], self.dtype)
        self.multiply(place, lambda row: sums[row * tile.width], block)
        self.finish(place, lambda row: sums[row * tile.width])

    def multiply(
        self,
        place: Place,
        sums: Callable[[Dim], BufferLoad],
        block: Window | None = None,
        longest: int | None = None,
    ) -> None:
        """`block` limits the outermost step, to at most `longest` values."""
        b, steps, operands = self.b, list(self.steps), self.operands
        outermost, shift = steps[0][0], block.start if block else 0
        if block:
            steps[0] = outermost, block.size

        def moved(step: Point) -> Point:
            return place.batch | step | {outermost: step.get(outermost, 0) + shift}

        def columns(formula: Expr) -> Callable[[int, Point], Expr]:
            return lambda number, step: self._columns(formula, place.panel, number, moved(step))

        def fetch_ahead(step: Point) -> None:
            """Each turn brings its share of the next panel from memory, a little at every step."""
            packed, width = self.packed, self.tile.width
            own = [(x, longest if longest and x is outermost else n) for x, n in packed.steps]
            span, line = points(own), CACHE_LINE // packed.tensor.dtype.itemsize
            pace = ceil_divide(width, place.turns) if type(place.turns) is int else line // 2
            panel = packed.at(b, moved(dict.fromkeys(step, 0)), place.panel)
            progress = place.turn * span + te.flat_index([step[x] for x, _ in own], extents(own))
            for offset in range(0, pace, line):
                ahead = panel.indices[0] + span * width + progress * pace + offset
                prefetch(b, panel.buffer[b.at(ahead)])

        def multiply(rows: int) -> None:
            own = RowsOfTile(self.rows, place.number, self.tile.rows, rows)

            def at(formula: Expr) -> Callable[[Dim, Point], Expr]:
                return lambda row, step: b.at(formula, moved(step) | {own.row: row})

            def by_row(formula: Expr) -> Callable[[Dim, Point], Expr]:
                return at(own.at_row(b.lowered(formula)))

            factors = Factors(at(self._left_factor(place, own)), columns(operands.right))
            if operands.left is None:
                factors = factors._replace(add=self._add_words)
            # A lone tile reads the panels as one stream, which the processor fetches best itself.
            is_lone = rows < self.tile.rows or place.turns is None or is_constant(place.turns, 1)
            if self.packed.is_prepacked and not is_lone:
                factors = factors._replace(each_step=fetch_ahead)
            scaling = None
            if (groups := operands.groups) and self._start is not None:
                scales = Factors(by_row(groups.left), columns(groups.right))
                offset = cast(1, INT32) if groups.offset.is_closed else groups.offset
                scaling = Scaling(groups.run, Factors(by_row(self._start), columns(offset)), scales)
            multiply_tile(
                b,
                self.tile._replace(rows=rows),
                steps,
                factors,
                results=sums,
                resumes=block.start > 0 if block else False,
                is_needed=None if self._reads_data is None else by_row(self._reads_data),
                scaling=scaling,
            )

        # Of an unknown number of rows the last tile may need few, and in decoding there is one.
        with ExitStack() as otherwise:
            if has_checks(self.address) and not b.facts.can_prove(self.depth > 0):
                with b.when(self.depth == 0), b.counting(self.tile.rows, "row") as row:
                    first = sums(row)
                    vector_loop(b, self.tile.width, lambda j: (after(first, j), 0))
                otherwise.enter_context(b.otherwise())  # Only here may the rows' addresses fail.
            for rows in self._short_tiles():
                if rows < self.tile.rows:
                    with b.when(self.height - place.number * self.tile.rows <= rows):
                        multiply(rows)
                    otherwise.enter_context(b.otherwise())
            multiply(self.tile.rows)

    def _short_tiles(self) -> tuple[int, ...]:
        """The heights for which a last tile has code of its own. Images have rows enough to do
        with one, which is less to compile."""
        heights = () if self.rows.overlap else _SHORT_TILES[self.operands.is_plain]
        return heights if self.parts.column is self.stage.loops[-1] else heights[:1]

    def _columns(self, formula: Expr, panel: Dim, number: int, point: Point) -> Expr:
        """One vector of a `formula` of what is packed."""
        b, lanes, used = self.b, self.tile.lanes, set(variables(formula))
        vectors = {
            id(key): widened_vector(panels.at(b, point, panel, number * lanes), lanes)
            for key, panels in self._packed.items()
            if key in used
        }
        return on_vectors(b.at(formula, point), vectors, lanes)

    def _add_words(self, row: Expr, column: Expr, sums: Expr) -> Expr:
        instruction = self.operands.instruction
        is_in_order = self.operands.element.dtype is instruction.operand
        pair = (row, column) if is_in_order else (column, row)
        return macro(instruction.name, sums.dtype, sums, *pair)

    def _left_factor(self, place: Place, rows: RowsOfTile) -> Expr:
        """At any row and step. Where each row begins is worked out here, once."""
        b, operands = self.b, self.operands
        corner = b.at(self.address, place.batch | {var: 0 for var, _ in self.steps})
        source = b.buffer(b.layout[self.parts.left.tensor].memory)
        stored = source[
            rows.address(corner) + rows.at_row(b.at(self.address - corner, place.batch))
        ]
        if operands.left is None:
            return macro("load_word", INT32, address_of(stored))
        return replaced(rows.at_row(b.lowered(operands.left)), {operands.element: stored})

    def _formulas(
        self, place: Place, row: Point, column: Dim, total: Expr | None = None
    ) -> tuple[BufferLoad, Expr]:
        """An element of the result, and its value."""
        b, stage = self.b, self.stage
        point = stage.unit_axes | place.batch | row | {self.parts.column[0]: column}
        if total is not None:
            point[stage.accumulator] = total
        return b.at((b.element(stage.tensor, stage.axes), b.lowered(self._epilogue)), point)

    def finish(self, place: Place, sums: Callable[[Dim], BufferLoad]) -> None:
        """The epilogue of one tile: whatever was fused with the product, and the store."""
        b, tile = self.b, self.tile
        start = place.number * tile.rows
        skipped = b.index("skipped", start - self.rows.first(place.number, tile.rows))
        rows = b.part("rows", self.height, start, tile.rows)
        edge, columns = self.packed.filled(b, place.panel)
        row, _ = b.new_loop("row", points(self.parts.rows))
        flat = self._formulas(place, self.rows.point(row - self.rows.origin), edge)
        window = Window(self.rows.origin + start, rows)
        by_lines = nests.divides(flat, row)
        with nests.run_of_points(b, self.parts.rows, window, by_lines) as (at, point):
            first = sums(skipped + at)
            vector_loop(
                b,
                columns,
                lambda j: self._formulas(place, point, edge + j, after(first, j)),
                may_repeat=type(columns) is not int or columns % tile.lanes > 0,
            )
