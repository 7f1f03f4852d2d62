"""The rows of a product, which count through several loops, such as an image's two."""

from __future__ import annotations

from tvmscript import te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.hardware import is_in_one_set
from tvmscript.backend.cpu.tiles import MOST_ROWS
from tvmscript.backend.graph.indexing import (
    Loops,
    Point,
    extents,
    points,
    replaced,
    stride,
    swapped,
)
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.scalars import if_then_else, minimum
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim


class TileRows:
    """The points of `loops` in a row-major `window`, numbered from its start."""

    def __init__(self, b: CpuBuilder, loops: Loops, window: Window | None) -> None:
        self.b, self.loops = b, loops
        self.origin, self.count = window or Window(0, points(loops))
        # If the rows are sure to fill a tile, the last one overlaps the one before; otherwise it
        # repeats the last row.
        self.overlap = type(self.count) is int or b.facts.can_prove(self.count >= MOST_ROWS)

    def point(self, row: Dim) -> Point:
        indices = te.unflatten_index(self.origin + row, extents(self.loops))
        return dict(zip(dict(self.loops), indices))

    def are_even(self, address: Expr, dtype: DataType) -> bool:
        """Whether `address` moves by a constant from each row of a tile to the next, and that
        spreads them over the cache."""
        row, _ = self.b.new_loop("row", self.count)
        step = stride(self.b.at(address, self.point(row)), row, self.b.facts)
        return self.overlap and type(step) is int and not is_in_one_set(step, dtype)

    def first(self, tile: Dim, tall: int) -> Dim:
        return minimum(tile * tall, self.count - tall) if self.overlap else tile * tall


class RowsOfTile:
    """The first `wanted` rows of one `tile`. Formulas name the one at hand `row`.

    What takes a division for each row is worked out before the tile's sum, into a table.
    """

    def __init__(self, rows: TileRows, tile: Dim, tall: int, wanted: int) -> None:
        b, count = rows.b, rows.count
        self.b, self.rows, self.wanted = b, rows, wanted
        self.row, _ = b.new_loop("row", wanted)
        self.first = b.index("first", rows.first(tile, tall), count - (tall - 1) * rows.overlap)
        own = self.first + self.row
        self.number = own if rows.overlap else minimum(own, count - 1)

    def at_row(self, formula: Expr) -> Expr:
        """`formula` of the rows' loops, as one of `row`."""
        formula = self.b.at(formula, self.rows.point(self.number))
        costly = (x for x in nests.divisions(formula) if self.row in set(variables(x)))
        known = {self.row, *variables((self.rows.point(self.number), extents(self.rows.loops)))}
        tables = {id(x): self._table(x) for x in costly if known.issuperset(variables(x))}
        return swapped(formula, tables)

    def address(self, address: Expr) -> Expr:
        """As `at_row`, for a formula of nothing else that varies. A row in the same line as the
        first is counted from that, which takes no division."""
        b, loops, point = self.b, self.rows.loops, self.rows.point(self.first)
        first, own = b.at(address, point), b.at(address, self.rows.point(self.number))
        base = b.bind("base", first)
        if type(gap := stride(own, self.row, b.facts)) is int:
            return base + self.row * gap
        if loops and nests.divides(own, self.row):
            (inner, length), ahead = loops[-1], b.at(self.number - self.first)
            if (step := stride(address, inner, b.facts)) is not None:
                room = b.bind("room", b.at(length - point[inner]))
                own = if_then_else(ahead < room, base + ahead * step, own)
        return self._table(own)

    def _table(self, formula: Expr) -> Expr:
        table = self.b.allocate("by_row", [self.wanted], formula.dtype)
        with self.b.counting(self.wanted, "row") as row:
            self.b.store(table[row], replaced(formula, {self.row: row}))
        return table[self.row]
