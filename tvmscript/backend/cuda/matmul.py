"""Contractions as tiled matrix products. Loading a tile gathers a convolution's windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from tvmscript.backend.cuda.bindings import ASYNC_WAIT, UNROLL_BY
from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS
from tvmscript.backend.cuda.multipliers import RUN, Cores, Run, TensorCores, Tiling
from tvmscript.backend.cuda.rows import can_fail
from tvmscript.backend.cuda.tiles import SharedTile
from tvmscript.backend.graph.constants import constant_array, constant_tensor
from tvmscript.backend.graph.contractions import Contraction, Operand
from tvmscript.backend.graph.indexing import (
    Loop,
    Point,
    estimate,
    extents,
    is_constant,
    is_static,
    points,
)
from tvmscript.backend.instructions import Multiply
from tvmscript.backend.long_sums import Blocks, may_drift
from tvmscript.ir import scalars
from tvmscript.ir.core import Condition, Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT64
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim
from tvmscript.ops.sums import LONGEST_PLAIN_SUM
from tvmscript.te.tensor import ProducerLoad

# From the most work for each load to the most blocks.
_TILINGS = (
    Tiling(128, 128, 16, 256),
    Tiling(64, 64, 16, 128),
    Tiling(32, 64, 16, 128),
    Tiling(32, 32, 32, 128),
)
_FEWEST_ROWS = 8  # With fewer, reading the other operand sets the pace, as in a reduction.
_FEWEST_TERMS = 4
_SHORTEST_PART = 128  # Terms that a block should have left when a product is split.
_MOST_PARTS_IF_UNKNOWN = 4  # They are as many for one tile as for nearly enough tiles.
_LARGE = 1 << 12  # A size that fills every tile.


class Factors(NamedTuple):
    """A contraction's operands over memory, in the dtype that `instruction` takes, and its terms in
    the order in which they are taken."""

    left: Expr
    right: Expr
    over: list[Loop]
    instruction: Multiply

    def at(self, b: GpuBuilder, point: Point) -> Factors:
        return self._replace(left=b.at(self.left, point), right=b.at(self.right, point))


def is_worth_tiles(parts: Contraction) -> bool:
    rows, terms = estimate(extents(parts.rows)), estimate(extents(parts.stage.over))
    return rows >= _FEWEST_ROWS and terms >= _FEWEST_TERMS


def factors_of(b: GpuBuilder, parts: Contraction) -> Factors:
    stage = parts.stage
    b.know(stage.loops + stage.over)
    # A warp's threads use tensor cores together, so none of them may stop early.
    instruction = parts.instruction(["cuda"] if can_fail(stage) else b.hardware.features)
    left = b.at(b.lowered(parts.left.decoded))
    over = b.in_memory_order(stage.over, left)
    right = b.at(b.lowered(parts.right.decoded))
    left, right = (scalars.cast(factor, instruction.operand) for factor in (left, right))
    return Factors(left, right, over, instruction)


def with_packed_weights(b: GpuBuilder, parts: Contraction) -> Contraction:
    """If the right operand is constant, put its axes in the order in which tiles take them."""
    operand, indices = parts.right, parts.right.element.indices
    if not operand.is_constant:
        return parts
    loops = [*parts.batch, *factors_of(b, parts).over, parts.column]
    ranks: dict[Expr, int] = {var: rank for rank, (var, _) in enumerate(loops)}
    order = sorted(range(len(indices)), key=lambda at: ranks.get(indices[at], -1))
    if order == sorted(order):
        return parts
    turned = constant_tensor(constant_array(operand.tensor).transpose(order))
    element = turned[[indices[at] for at in order]]
    assert isinstance(element, ProducerLoad)
    return parts._replace(right=Operand(element, operand.decoding(element)))


class Sizes(NamedTuple):
    """Of a batch of products' results."""

    batch: Dim
    rows: Dim
    columns: Dim

    @staticmethod
    def of(parts: Contraction, unknown: int | None = None) -> Sizes:
        """With `unknown`, that stands for each symbolic extent."""
        groups = parts.batch, parts.rows, (parts.column,)
        if unknown is None:
            return Sizes(*map(points, groups))
        return Sizes(*(math.prod(n if type(n) is int else unknown for _, n in g) for g in groups))

    def blocks(self, tiling: Tiling) -> Dim:
        down, across = (
            ceil_divide(self.rows, tiling.rows),
            ceil_divide(self.columns, tiling.columns),
        )
        return self.batch * down * across

    def suits(self, tiling: Tiling) -> Condition:
        """Whether the tiles are mostly full, and enough to keep a GPU busy."""
        blocks, results = self.blocks(tiling), self.batch * self.rows * self.columns
        is_well_filled = 4 * results >= 3 * blocks * tiling.rows * tiling.columns
        return is_well_filled & (blocks >= MULTIPROCESSORS)


def tilings_for(parts: Contraction, tilings: Sequence[Tiling]) -> list[tuple[Condition, Tiling]]:
    """The first of `tilings` that suits, or else the last. If sizes are symbolic, all that may be
    that one, each with its condition."""
    sizes, large = Sizes.of(parts), Sizes.of(parts, _LARGE)
    possible = [each for each in tilings[:-1] if large.suits(each)]
    if is_static(sizes):
        return [(True, [*possible, tilings[-1]][0])]
    # Each is another kernel to compile.
    return [*((sizes.suits(each), each) for each in possible[:2]), (True, tilings[-1])]


class Plan(NamedTuple):
    """If `shortfall` is positive there are too few blocks, and the terms are split in `parts`."""

    tilings: list[tuple[Condition, Tiling]]
    parts: int = 1
    shortfall: Dim = 0


def plan(parts: Contraction) -> Plan:
    stage, terms = parts.stage, points(parts.stage.over)
    # The largest tile has no registers for wider sums, or for the second set that a long one needs.
    is_short = type(terms) is int and terms <= LONGEST_PLAIN_SUM
    may_be_largest = stage.term.dtype.itemsize <= 4 and (is_short or not may_drift(stage))
    tilings = tilings_for(parts, _TILINGS[not may_be_largest :])
    tiling, sizes = tilings[-1][1], Sizes.of(parts)
    fewest = estimate([Sizes.of(parts, 1).blocks(tiling)])
    if type(terms) is not int or not 0 < fewest < MULTIPROCESSORS:
        return Plan(tilings)
    steps = ceil_divide(terms, tiling.depth)
    count = max(1, min(2 * MULTIPROCESSORS // fewest, terms // _SHORTEST_PART))
    count = count if is_static(sizes) else min(count, _MOST_PARTS_IF_UNKNOWN)
    count = ceil_divide(steps, ceil_divide(steps, count)) if steps else 1
    return Plan(tilings, count, MULTIPROCESSORS - sizes.blocks(tiling))


class Product:
    """The sums of a block's tile of a product of `rows` and `column`.

    One that `may_be_async` takes up to twice the shared memory, and has a single call of `add`.
    """

    def __init__(
        self,
        b: GpuBuilder,
        factors: Factors,
        rows: Sequence[Loop],
        column: Loop,
        tiling: Tiling,
        thread: Dim,
        may_be_async: bool = False,
    ) -> None:
        self.b, self.rows, self.column, self.thread = b, rows, column, thread
        # A tile should feed the instruction at least twice.
        self.tiling = tiling = tiling._replace(
            depth=max(tiling.depth, 2 * factors.instruction.depth)
        )
        on_tensor_cores = factors.instruction.rows > 1
        b.note("tensor cores" if on_tensor_cores else "tiles")
        self.left, self.right = (
            SharedTile(
                b,
                formula,
                (lines, factors.over),
                (size, tiling.depth),
                tiling.threads,
                on_tensor_cores,
                may_be_async,
            )
            for formula, lines, size in (
                (factors.left, rows, tiling.rows),
                (factors.right, [column], tiling.columns),
            )
        )
        kind = TensorCores if on_tensor_cores else Cores
        self.multiplier = kind(b, factors.instruction, tiling, thread, self.left, self.right)

    def clear(self, terms: Dim) -> None:
        """Start sums that will have about so many `terms`."""
        b, count = self.b, self.tiling.rows * self.tiling.columns // self.tiling.threads
        self.multiplier.clear()
        self.blocks = Blocks(b, terms if self.multiplier.dtype is FLOAT32 else 0, self._carry)
        if self.blocks.are_many:
            self.carried = b.allocate("carried", [count], FLOAT32)
            b.store_unrolled(count, lambda at: (self.carried[at], 0))

    def sum_at(self, run: Run, lane: Dim) -> Expr:
        own = run.sums[run.start + lane]
        return own + self.carried[run.number * RUN + lane] if self.blocks.are_many else own

    def _carry(self) -> None:
        with self.multiplier.runs() as run:
            self.b.store_unrolled(
                RUN, lambda j: (self.carried[run.number * RUN + j], self.sum_at(run, j))
            )
        self.multiplier.clear()

    def add(self, top: Dim, edge: Dim, first: Dim, steps: Dim) -> None:
        """Add `steps` tiles of terms, from `first` on, to the sums at `top` and `edge`."""
        b, tiles = self.b, (self.left, self.right)

        def fetch(step: Dim) -> None:
            for tile, line in zip(tiles, (top, edge)):
                tile.turn = step % 2
                tile.fetch(self.thread, line, first + step * self.tiling.depth)

        fetch(0)
        with b.counting(steps, "step") as step:
            for tile in tiles:
                tile.publish(self.thread)
            with b.marked(ASYNC_WAIT) if any(x.is_async for x in tiles) else nullcontext():
                b.barrier()
            if not is_constant(steps, 1):
                with b.when(step + 1 < steps):
                    fetch(b.index("following", step + 1, steps))
            self.left.turn = self.right.turn = step % 2
            self.multiplier.multiply()
            if is_constant(steps, 1) and isinstance(self.multiplier, Cores):
                # With no loop around them, ptxas would load all the factors ahead, and spill.
                b.annotate_loop(UNROLL_BY, 4)
            if not all(tile.is_async for tile in tiles):  # The next step stores to this tile.
                b.barrier()
            self.blocks.count(self.tiling.depth)

    def store(self, top: Dim, edge: Dim, element: tuple[Expr, Expr], total: Var) -> None:
        """`element` is a target and its value, in terms of the product's loops and of `total`."""
        b, height, (column, length) = self.b, points(self.rows), self.column
        with self.multiplier.runs() as run, b.only_if(top + run.row < height):
            point = point_at(b.index("row", top + run.row, height), self.rows)

            def store_run(width: int, first: Dim) -> None:
                place = edge + run.column + first
                with b.only_if(place < length):
                    start = b.index("column", place // width, length // width) * width
                    b.store_lanes(
                        width,
                        lambda j: b.at(
                            element,
                            {**point, column: start + j, total: self.sum_at(run, first + j)},
                        ),
                    )

            if b.divides(RUN, length):
                store_run(RUN, 0)
            else:
                with b.unrolled(RUN, "lane") as lane:
                    store_run(1, lane)


def write_product(
    b: GpuBuilder, parts: Contraction, tiling: Tiling, part: Loop | None = None
) -> None:
    """`part` is the stage's loop over partial acc, if it is half of a split product."""
    stage, factors, in_rows = parts.stage, factors_of(b, parts), dict(parts.rows)
    rows = [loop for loop in b.layout.loops(stage) if loop[0] in in_rows]
    down, across = Var("down", INT64), Var("across", INT64)
    grid = [
        *([part] if part else []),
        *parts.batch,
        (down, ceil_divide(points(rows), tiling.rows)),
        (across, ceil_divide(parts.column[1], tiling.columns)),
    ]
    block, thread = b.open_grid(points(grid), tiling.threads)
    point = b.point(block, grid)
    top, edge = point.pop(down) * tiling.rows, point.pop(across) * tiling.columns
    product = Product(
        b, factors.at(b, point), rows, parts.column, tiling, thread, b.hardware.has_async_copies
    )
    steps = ceil_divide(points(stage.over), product.tiling.depth * (part[1] if part else 1))
    product.clear(steps * product.tiling.depth)
    product.add(top, edge, point[part[0]] * steps * product.tiling.depth if part else 0, steps)
    element = b.target(stage, point), b.body(stage, point)
    product.store(top, edge, element, stage.accumulator)
