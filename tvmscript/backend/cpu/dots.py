"""Sums of products whose vectors run along the sum, for operands that both lie that way.

Nothing is packed and no lane is idle, which suits a product with few rows or few columns.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import NotVectorisable, vector_at, wide
from tvmscript.backend.cpu.shuffles import lane_sums
from tvmscript.backend.cpu.vectors import after, prefetch, vector_along, vector_loop
from tvmscript.backend.graph.contractions import Operand, as_contraction, factors
from tvmscript.backend.graph.indexing import (
    Loop,
    Loops,
    Point,
    estimate,
    extents,
    has_checks,
    is_constant,
    is_static,
    points,
    replaced,
    stride,
)
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.long_sums import BLOCK
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, as_dim

_MOST_SIDE = 8  # Rows at unrelated addresses each take a general register.
_FEW_ROWS = 12  # That are not worth transposing the other operand for.
_DEEP = 256  # Terms beside which adding up the lanes costs little.
_HUGE = 1 << 24  # Bytes.


def as_dots(b: CpuBuilder, stage: Stage, rows: Loops | None = None) -> Dots | None:
    """If the caller knows that some `rows` are few, each has tiles of its own."""
    choices = [each for each in factors(stage) if not each[1].is_constant]
    if not choices or not stage.loops or has_checks(stage.formulas[0]):
        return None
    stage, data, other = choices[0]
    dtype = stage.accumulator.dtype
    lanes = b.hardware.lanes(dtype)
    may_turn = other.decoded is other.element and wide(other.element.dtype).bits >= 32
    depth = estimate(extents(stage.over))
    if not is_static(extents(stage.over)) or depth > BLOCK * lanes:
        return None
    if rows is None and (parts := as_contraction(stage)):
        sides = [points(parts.rows), parts.column[1]]
        height, columns = (n if type(n) is int else _DEEP for n in sides)
        is_short = height <= _FEW_ROWS and not parts.right.is_constant
        is_thin = 2 * columns <= lanes and depth >= _DEEP and other.element.dtype is dtype
        # Read where they lie, weights that are tied to an embedding are stored only once.
        is_whole = estimate(other.tensor.shape) >= depth * columns  # Not several to a byte.
        is_lone = height == 1 and depth >= _DEEP and is_whole
        if not (is_short or is_thin or is_lone):
            return None
        may_turn &= is_short or is_thin
    b.know(stage.loops + stage.over)
    left, right = (scalars.cast(each.decoded, dtype) for each in (data, other))

    def runs_along(factor: Expr, loop: Loop) -> bool:
        """Whether each whole vector of the loop, and the one at its end, can be loaded."""
        var, length = loop[0], estimate([loop[1]])
        lowered, block = b.lowered(factor), b.new_loop("block", length // lanes)[0]
        try:
            for start in (block * lanes, length - lanes):
                vector_along(b, lowered, var, start, lanes)
        except NotVectorisable:
            return False
        return var in set(variables(factor))

    for loop in stage.over:
        if estimate([loop[1]]) >= lanes and runs_along(left, loop):
            element = right if runs_along(right, loop) else None
            if element is None and other.is_constant and may_turn:
                element = _turned(b, stage, other, loop)
            if element is not None:
                pair = b.lowered((left, scalars.cast(element, dtype)))
                return Dots(b, stage, pair, loop, rows or ())
    return None


def _turned(b: CpuBuilder, stage: Stage, weights: Operand, inner: Loop) -> Expr | None:
    """The same element of a copy of the constant `weights` that runs along `inner`."""
    used = set(variables(weights.element))
    loops = [x for x in stage.loops + stage.over if x[0] in used and x is not inner] + [inner]
    turned = te.compute(
        extents(loops), lambda *at: replaced(weights.element, dict(zip(dict(loops), at)))
    )
    constant = b.prepacked(turned)
    return None if constant is None else constant[list(dict(loops))]


class Dots:
    """A tile has a side for each of the two `operands`: a loop on which only that one depends."""

    def __init__(
        self, b: CpuBuilder, stage: Reduction, operands: Sequence[Expr], inner: Loop, untiled: Loops
    ) -> None:
        self.b, self.stage, self.operands, self.inner = b, stage, operands, inner
        self.dtype = stage.accumulator.dtype
        self.lanes = b.hardware.lanes(self.dtype)
        self.sides: list[Loop] = []
        for own, other in itertools.permutations(set(variables(each)) for each in operands):
            alone = [loop for loop in stage.loops if loop[0] in own - other - {*dict(untiled)}]
            self.sides.append(alone[-1] if alone else (Var("side", INT64), 1))
        lengths, room = [estimate([n]) for _, n in self.sides], b.hardware.vector_registers // 2

        def cycles(tile: tuple[int, ...]) -> float:
            count = arith.product(list(map(ceil_divide, lengths, tile)))
            return estimate([count]) * (max(tile[0] * tile[1], 8) + sum(tile) / 2)

        tiles = itertools.product(*(range(1, min(n, _MOST_SIDE) + 1) for n in lengths))
        self.tile = min((tile for tile in tiles if tile[0] * tile[1] <= room), key=cycles)

    def write(self, fixed: Point | None = None) -> None:
        """All results on every thread, or on this one those where some axes are `fixed`."""
        b, stage, (tall, wide) = self.b, self.stage, self.tile
        b.note("dots")
        numbers = [
            (Var(var.name, INT64), ceil_divide(n, size))
            for (var, n), size in zip(self.sides, self.tile)
        ]
        # The longer side is the outer one, so that its operand passes by once.
        ordered = sorted(numbers, key=lambda loop: -estimate([loop[1]]))
        taken = dict(self.sides) | (fixed or {})
        loops = [*(loop for loop in stage.loops if loop[0] not in taken), *ordered]
        work = arith.product((tall * wide, points(stage.over) // self.lanes + 4))
        with nests.spread(b, loops, work) if fixed is None else b.nest(loops) as point:
            starts, counts, places = list[Dim](), list[Dim](), list[list[Point]]()
            count: Dim
            for (number, _), (var, length), size in zip(numbers, self.sides, self.tile):
                start = point.pop(number) * size
                if type(length) is int:  # The last tile overlaps the one before.
                    start = b.index("start", minimum(start, length - size), length - size + 1)
                    indices, count = [start + at for at in range(size)], size
                else:  # It repeats the last row.
                    indices = [
                        b.index("row", minimum(start + at, length - 1)) for at in range(size)
                    ]
                    count = b.part("count", length, start, size)
                starts.append(start)
                counts.append(count)
                places.append([{var: index} for index in indices])
            point |= stage.unit_axes | (fixed or {})
            done = self._sums(
                [[b.at(x, point | at) for at in own] for x, own in zip(self.operands, places)]
            )
            formulas = b.element(stage.tensor, stage.axes), b.lowered(stage.body)
            (down, _), (across, _) = self.sides
            with b.counting(counts[1], "column") as column:

                def statement(row: Dim) -> tuple[Expr, Expr]:
                    own = {down: starts[0] + row, across: starts[1] + column}
                    total = {stage.accumulator: done[column * tall + row]}
                    return b.at(formulas, point | own | total)

                vector_loop(b, counts[0], statement)

    def _fetch_ahead(self, elements: list[list[Expr]], point: Point) -> None:
        """Rows that are used once are streams too short for the processor to foresee."""
        b, at = self.b, max((0, 1), key=lambda side: estimate([self.sides[side][1]]))

        def largest(formula: Expr) -> BufferLoad:
            found = (x for x in walk(formula, outside_variables) if isinstance(x, BufferLoad))
            return max(found, key=lambda load: estimate(map(as_dim, load.buffer.shape)))

        step = stride(largest(self.operands[at]).indices[0], self.sides[at][0], b.facts)
        if step is None or not is_constant(self.sides[1 - at][1], self.tile[1 - at]):
            return
        for element in elements[at]:
            prefetch(b, b.at(after(largest(element), 2 * self.tile[at] * step), point))

    def _sums(self, elements: list[list[Expr]]) -> Buffer:
        """The sum for each pair of the operands' `elements`, a column after another."""
        b, lanes = self.b, self.lanes
        count, vector = self.tile[0] * self.tile[1], self.dtype.with_lanes(lanes)
        sums, zero = b.allocate("sums", [count], vector), scalars.constant(0, vector)
        for at in range(count):
            b.store(sums[at], zero)
        if self._is_streamed():
            b.note("streamed")
            for at, right in enumerate(elements[1]):
                self._add([elements[0], [right]], [sums[at]])
        else:
            self._add(elements, [sums[at] for at in range(count)])
        done = b.allocate("done", [ceil_divide(count, lanes) * lanes], self.dtype)
        for first in range(0, count, lanes):
            group = [sums[at] for at in range(first, min(first + lanes, count))]
            b.store(vector_at(done[first], lanes), lane_sums(b, group))
        return done

    def _is_streamed(self) -> bool:
        """Whether rows that are used once, and need no decoding, are too many for any cache.
        Memory gives those quickest one after another."""
        size = estimate(extents((self.sides[1], *self.stage.over))) * self.dtype.itemsize
        is_lone = is_constant(self.sides[0][1], 1) and isinstance(self.operands[1], BufferLoad)
        return is_lone and size >= _HUGE

    def _add(self, elements: list[list[Expr]], sums: list[BufferLoad]) -> None:
        b, lanes, (inner, length), vector = self.b, self.lanes, self.inner, sums[0].dtype
        zero = scalars.constant(0, vector)

        def add(point: Point, start: Dim, skipped: int = 0) -> None:
            def load(element: Expr) -> Expr:
                value: Expr = b.bind(
                    "factor", vector_along(b, b.at(element, point), inner, start, lanes)
                )
                if skipped:
                    kept = [lane + lanes * (lane < skipped) for lane in range(lanes)]
                    value = b.bind("factor", prim.Shuffle([value, zero], kept))
                return value

            self._fetch_ahead(elements, point | {inner: start})
            lefts, rights = (list(map(load, own)) for own in elements)
            for at, (right, left) in enumerate(itertools.product(rights, lefts)):
                b.store(sums[at], prim.intrinsic("fma", vector, left, right, sums[at]))

        assert type(length) is int
        with b.nest([loop for loop in self.stage.over if loop is not self.inner]) as point:
            with b.counting(length // lanes, "block") as block:
                add(point, block * lanes)
            if length % lanes:  # A last vector ends with the row, less what was already added.
                add(point, length - lanes, -length % lanes)
