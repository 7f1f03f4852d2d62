"""Loops without a reduction, in the order that suits where their operands lie."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.lanes import address_of, macro, vector_at
from tvmscript.backend.cpu.shuffles import transposed_square
from tvmscript.backend.cpu.stage_nest import CHUNK, Nest, has_few_long_rows
from tvmscript.backend.cpu.vectors import after, prefetch, vector_loop
from tvmscript.backend.graph.indexing import (
    Loop,
    estimate,
    is_constant,
    stride,
    swapped,
)
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import all_of, ceil_divide, maximum, minimum
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import Dim, as_dim, dim_expr

_MOST_LOADS = 40  # In one pass of a loop over windows, whose operands should stay in registers.
_TURNED = 16  # Elements written at a time where the reads run across the writes.
_MASKED_LANES, _SHORTEST_SIDE = 16, 6  # Of squares that need not be full; see vectors.h.
_INTERLEAVED = 4


class Elementwise(Nest):
    def write(self) -> None:
        if period := self._period():
            return self._in_phases(period)
        b, found = self.b, next(self._read_across(), None)
        if self.loops[1:] and type(count := self.loops[-1][1]) is int and 0 < count <= _INTERLEAVED:
            across = found[1] if found else self.loops[-2]
            if found or estimate([across[1]]) > _INTERLEAVED:
                return self._interleaved(across, count)
        if found is None:
            return self._in_rows(None)
        (load, across), lanes = found, b.hardware.lanes(found[0].dtype)
        fits = all_of(across[1] >= lanes, self.loops[-1][1] >= lanes)
        may_mask = lanes == _MASKED_LANES and load.dtype.bits == 32 and b.hardware.has_masks
        if may_mask and min(estimate([n]) for _, n in (across, self.loops[-1])) >= _SHORTEST_SIDE:
            return self._in_squares(load, across, lanes, are_full=False)
        if load.dtype.bits < 32 or b.facts.can_prove(~fits):
            return self._in_rows(across)
        with b.only_if(fits):
            self._in_squares(load, across, lanes, are_full=True)
        if not b.facts.can_prove(fits):
            with b.otherwise():
                self._in_rows(across)

    def _period(self) -> int | None:
        """A small number by which the innermost loop is divided, as it is where it takes each of a
        transposed convolution's phases in turn."""
        for division in nests.divisions(self.store) if self.loops else ():
            period = division.b.value if isinstance(division.b, prim.IntImm) else 0
            is_short = 1 < period <= _INTERLEAVED and division.dtype is INT64
            if is_short and is_constant(stride(division.a, self.loops[-1][0], self.b.facts), 1):
                return period
        return None

    def _in_phases(self, period: int) -> None:
        """A lane takes a whole `period`, within which nothing is divided."""
        b, (*outer, (inner, length)) = self.b, self.loops
        b.note("phases")
        whole, is_chunked = length // period, self.is_threaded and has_few_long_rows(self.loops)
        # A row that is shorter than a period still has a piece.
        self.loops = [*outer, (inner, maximum(whole, 1))]
        with self._rows(CHUNK if is_chunked else None, period) as row:

            def statements(lane: Dim) -> list[Store]:
                places = ({inner: (row.start + lane) * period + at} for at in range(period))
                return [b.at(self.store, row.point | place) for place in places]

            with b.only_if(whole > 0):
                vector_loop(b, row.length, statements, may_repeat=True)
            if not is_constant(rest := as_dim(b.at(length % period)), 0):
                with b.only_if(row.start == 0), b.counting(rest, "rest") as at:
                    b.store_all([b.at(self.store, row.point | {inner: whole * period + at})])

    def _interleaved(self, across: Loop, count: int) -> None:
        """The innermost loop is too short for a vector, as an image's colours are."""
        b, (*outer, (inner, _)) = self.b, self.loops
        b.note("interleaved")
        self.loops = [*(loop for loop in outer if loop is not across), across]
        with self._rows(CHUNK if self.is_threaded else None, count) as row:

            def statements(lane: Dim) -> list[Store]:
                return [b.at(self.store, row.at(lane, {inner: at})) for at in range(count)]

            vector_loop(b, row.length, statements, may_repeat=True)

    def _in_rows(self, across: Loop | None) -> None:
        b = self.b
        b.note("strips" if across else "elementwise")
        is_chunked = self.is_threaded and has_few_long_rows(self.loops)
        chunk = _TURNED if across else CHUNK if is_chunked else None
        with self._rows(chunk, last=across) as row:
            vector_loop(b, row.length, lambda lane: b.at(self.store, row.at(lane)), may_repeat=True)

    def _read_across(self) -> Iterator[tuple[BufferLoad, Loop]]:
        """The loads that jump along the innermost loop, and the outer loop that each runs along."""
        for load in walk(self.store[1], is_unconditional) if self.loops[1:] else ():
            if isinstance(load, BufferLoad):
                *outer, jump = (stride(load.indices[0], var, self.b.facts) for var, _ in self.loops)
                if jump is not None and not (type(jump) is int and abs(jump) <= 4):
                    yield from ((load, x) for x, n in zip(self.loops, outer) if is_constant(n, 1))

    def _in_squares(self, load: BufferLoad, across: Loop, lanes: int, are_full: bool) -> None:
        """Read `load` in squares that are transposed in registers. The last ones overlap. Unless
        they `are_full`, a side may be shorter than a vector."""
        b, inner, vector = self.b, self.loops[-1], load.dtype.with_lanes(lanes)
        b.note("squares")
        loads = [x for x, own in self._read_across() if own is across and x.dtype is load.dtype]
        sides = [(Var(var.name, INT64), ceil_divide(n, lanes)) for var, n in (across, inner)]
        others = [loop for loop in self.loops[:-1] if loop is not across]
        with self._outer(others + sides, lanes * lanes) as point:
            starts, counts = list[Dim](), list[Dim]()
            for (side, _), (var, length) in zip(sides, (across, inner)):
                count = lanes if are_full else b.index("count", minimum(length, lanes), lanes + 1)
                starts.append(b.index(var.name, minimum(point.pop(side) * lanes, length - count)))
                counts.append(count)
            (row, column), (height, width) = starts, counts

            def line(load: BufferLoad, at: Dim) -> Expr:
                own = column + minimum(at, width - 1)
                first = b.at(load, {**point, across[0]: row, inner[0]: own})
                if self.is_threaded:  # These are more streams than the processor can follow.
                    prefetch(b, after(first, 2 * lanes))
                if is_constant(height, lanes):
                    return vector_at(first, lanes)
                return macro("load_first", vector, address_of(first), dim_expr(height))

            squares = {id(x): transposed_square(b, partial(line, x), vector) for x in loads}
            with b.counting(height, "row") as offset:

                def statement(lane: Dim) -> Store:
                    turned = {key: x[offset * lanes + lane] for key, x in squares.items()}
                    store = swapped(self.store, turned)
                    return b.at(store, {**point, across[0]: row + offset, inner[0]: column + lane})

                vector_loop(b, width, statement, may_repeat=True)

    def write_windows(self, terms: int) -> None:
        """Several windows of so many `terms` side by side at a time, which share their loads."""
        if len(self.loops) < 2:
            return self.write()
        b, length = self.b, self.loops[-2][1]
        b.note("neighbours")
        count = min(estimate([length]), max(1, _MOST_LOADS // terms))
        with b.only_if(fits := count == 1 or length >= count):
            self._neighbours(count)
        if not b.facts.can_prove(fits):
            with b.otherwise():
                self._neighbours(1)

    def _neighbours(self, count: int) -> None:
        b, (*outer, (beside, length), (inner, width)) = self.b, self.loops
        group = Var("group", INT64)
        with self._outer([*outer, (group, ceil_divide(length, count))], width * count) as point:
            # The last group is moved back to fit, and stores some of the same values again.
            start = b.index("start", minimum(point.pop(group) * count, length - count))

            def statements(lane: Dim) -> list[Store]:
                places = ({**point, beside: start + at, inner: lane} for at in range(count))
                return [b.at(self.store, place) for place in places]

            vector_loop(b, width, statements, may_repeat=True)
