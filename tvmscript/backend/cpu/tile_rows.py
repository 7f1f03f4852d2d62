"""The rows of a product, which count through several loops, such as an image's two."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvmscript import te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.tiles import MOST_ROWS
from tvmscript.backend.graph.indexing import Loops, Point, extents, points, stride
from tvmscript.ir.core import Expr
from tvmscript.ir.scalars import if_then_else, minimum
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, as_dim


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

    def spacing(self, address: Expr) -> int | None:
        """How far `address` moves from each row of a tile to the next, if that is a constant."""
        row, _ = self.b.new_loop("row", self.count)
        step = stride(self.b.at(address, self.point(row)), row, self.b.facts)
        return step if self.overlap and type(step) is int else None

    def first(self, tile: Dim, tall: int) -> Dim:
        return minimum(tile * tall, self.count - tall) if self.overlap else tile * tall

    def of_tile(self, tile: Dim, tall: int, wanted: int) -> list[Dim]:
        """As many of a tile's rows as are `wanted`."""
        b, count = self.b, self.count
        first = b.index("first", self.first(tile, tall), count - (tall - 1) * self.overlap)
        rows = [first + row for row in range(wanted)]
        return (
            rows if self.overlap else [b.index("row", minimum(x, count - 1), count) for x in rows]
        )

    def addresses(self, address: Expr, rows: Sequence[Dim]) -> Iterator[Expr]:
        """`address` at each of a tile's `rows`. Those in the same line as the first are counted
        from that, which takes no division."""
        b, point = self.b, self.point(rows[0])
        first = b.at(address, point)
        yield (base := b.bind("base", first))
        is_divided = self.loops and nests.divides(first, *variables(rows[0]))
        step = stride(address, self.loops[-1][0], b.facts) if is_divided else None
        if step is not None:
            inner, length = self.loops[-1]
            room = b.bind("room", b.at(length - point[inner]))
        for row in rows[1:]:
            own, ahead = b.at(address, self.point(row)), b.at(row - rows[0])
            if type(gap := as_dim(b.at(own - first))) is int:
                yield base + gap
            elif step is None:
                yield b.bind("base", own)
            else:
                yield b.bind("base", if_then_else(ahead < room, base + ahead * step, own))
