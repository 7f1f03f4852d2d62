"""An operand of a matrix product, a tile at a time in shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvmscript.backend.cuda.bindings import ASYNC_BYTES
from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import VECTOR_BYTES
from tvmscript.backend.graph.indexing import Loop, points
from tvmscript.ir.core import Expr
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim


class SharedTile:
    """`formula` at `size` points of `lines`, the product's rows or columns, and `depth` of `over`.

    The block's `threads` fetch the next tile while they multiply the one before: if it `is_async`,
    straight into a second tile, and otherwise into registers, where they can decode and turn it.
    Neighbours fetch neighbouring elements, as vectors where they can. With `keeps_order` the tile
    lies as the operand does; otherwise the lines are innermost.
    """

    def __init__(
        self,
        b: GpuBuilder,
        formula: Expr,
        loops: tuple[Sequence[Loop], Sequence[Loop]],
        shape: tuple[int, int],
        threads: int,
        keeps_order: bool,
        may_be_async: bool,
    ) -> None:
        self.b, self.formula, self.threads = b, formula, threads
        (self.lines, self.over), (self.size, self.depth) = loops, shape
        self._along_depth = b.runs_along(formula, self.over) or not b.runs_along(
            formula, self.lines
        )
        along = self.over if self._along_depth else self.lines
        self._width = b.widest(formula, along)
        while not b.divides(self._width, points(along)):
            self._width //= 2
        self._pieces = self.size * self.depth // self._width
        self._count = ceil_divide(self._pieces, threads)
        self.has_depth_inside = keeps_order and self._along_depth
        outer, inner = shape if self.has_depth_inside else shape[::-1]
        # The padding puts the lines of a column in different banks.
        self.stride = inner + VECTOR_BYTES // formula.dtype.itemsize
        is_turned = self._width > 1 and self._along_depth and not keeps_order
        is_whole = self._width * formula.dtype.itemsize in ASYNC_BYTES and not is_turned
        self.is_async = may_be_async and is_whole and b.is_copy(formula)
        self.turn: Dim = 0  # Which of an asynchronous operand's two tiles is meant.
        self._room = outer * self.stride
        self._shared = b.allocate(
            "tile", [self._room * (1 + self.is_async)], formula.dtype, "shared"
        )
        if not self.is_async:
            self._fetched = b.allocate("fetched", [self._count * self._width], formula.dtype)

    def __getitem__(self, place: tuple[Dim, Dim]) -> Expr:
        """The element at a line and a depth."""
        outer, inner = place if self.has_depth_inside else place[::-1]
        start = self.turn * self._room if self.is_async else 0
        return self.b.at(self._shared[start + outer * self.stride + inner])

    @contextmanager
    def _own_pieces(self, thread: Dim) -> Iterator[tuple[Dim, Dim, Dim]]:
        """Where each vector of this thread starts: in its registers, and at a line and a depth."""
        b, width = self.b, self._width
        with b.unrolled(self._count, "piece") as own:
            piece = own * self.threads + thread
            with b.only_if(piece < self._pieces):
                run = (self.depth if self._along_depth else self.size) // width
                across, along = (
                    b.index("line", piece // run, self._pieces // run),
                    piece % run * width,
                )
                yield own * width, *((across, along) if self._along_depth else (along, across))

    def _steps(self, lane: Dim) -> tuple[Dim, Dim]:
        return (0, lane) if self._along_depth else (lane, 0)

    def fetch(self, thread: Dim, first_line: Dim, first_term: Dim) -> None:
        """Beyond the operand's ends there are zeros."""
        b, width, ends = self.b, self._width, (points(self.lines), points(self.over))
        with self._own_pieces(thread) as (held, own_line, own_term):

            def target(lane: Dim) -> Expr:
                down, along = self._steps(lane)
                if self.is_async:
                    return self[own_line + down, own_term + along]
                return self._fetched[held + lane]

            line, term = first_line + own_line, first_term + own_term
            tests = [place < end for place, end in zip((line, term), ends)]
            is_partial = not all(map(b.facts.can_prove, tests))
            with b.only_if(*tests):
                units = (1, width) if self._along_depth else (width, 1)
                line, term = (
                    b.index("place", place // unit, end // unit) * unit
                    for place, end, unit in zip((line, term), ends, units)
                )

                def statement(lane: Dim) -> tuple[Expr, Expr]:
                    down, along = self._steps(lane)
                    point = point_at(line + down, self.lines) | point_at(term + along, self.over)
                    return target(lane), b.at(self.formula, point)

                (b.copy_async if self.is_async else b.store_lanes)(width, statement)
            if is_partial:
                with b.otherwise(), b.unrolled(width, "lane") as lane:
                    b.store(target(lane), 0)

    def publish(self, thread: Dim) -> None:
        """Store what was fetched in shared memory."""
        if self.is_async:
            return
        with self._own_pieces(thread) as (held, line, term):

            def statement(lane: Dim) -> tuple[Expr, Expr]:
                down, along = self._steps(lane)
                return self[line + down, term + along], self._fetched[held + lane]

            self.b.store_lanes(self._width, statement)
