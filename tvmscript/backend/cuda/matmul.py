"""Contractions as tiled matrix products. Loading a tile gathers a convolution's windows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tvmscript.backend.contraction import Contraction
from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS
from tvmscript.backend.cuda.layouts import narrowest
from tvmscript.backend.cuda.multipliers import RUN, Cores, Run, TensorCores, Tiling
from tvmscript.backend.cuda.rows import can_fail
from tvmscript.backend.cuda.tiles import Tile
from tvmscript.backend.indexing import estimate, is_constant, is_static
from tvmscript.backend.long_sums import Blocks, may_drift
from tvmscript.backend.stages import Loop, Stage, constant_data, constant_tensor, extents, points
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT64, DataType
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim
from tvmscript.ops.sums import LONGEST_PLAIN_SUM

# From the most work for each load to the most blocks.
_TILINGS = (
    Tiling(128, 128, 16, 256),
    Tiling(64, 64, 16, 128),
    Tiling(32, 64, 16, 128),
    Tiling(32, 32, 32, 128),
)
_FEWEST_ROWS = (
    8  # With fewer, the product is bound by reading the other operand, as a reduction is.
)
_FEWEST_TERMS = 4
_SHORTEST_PART = 128  # Terms that a block should have left when a product is split.
_MOST_PARTS_IF_UNKNOWN = 4  # If the product turns out to be large, its parts only cost memory.


class Factors(NamedTuple):
    """A contraction's operands over memory, and its terms in the order in which they are taken."""

    left: Any
    right: Any
    over: list[Loop]
    on_tensor_cores: bool

    def at(self, b: GpuBuilder, point: dict[Var, Any]) -> Factors:
        return self._replace(left=b.at(self.left, point), right=b.at(self.right, point))


def is_worth_tiles(stage: Stage, parts: Contraction) -> bool:
    rows, terms = estimate(extents(parts.rows)), estimate(extents(stage.over))
    return rows >= _FEWEST_ROWS and terms >= _FEWEST_TERMS


def factors_of(b: GpuBuilder, stage: Stage, parts: Contraction, left: Any = None) -> Factors:
    """`left` stands in for that operand, if it is given."""
    b.know_loops(stage)
    left = b.at(b.lowered(parts.left), {}) if left is None else left
    over = b.in_memory_order(stage.over, left)
    has_cores = not can_fail(stage) and stage.term.dtype is FLOAT32
    half = narrowest(left).dtype if has_cores else stage.term.dtype
    dtype = half if b.hardware.has_tensor_cores(half) else stage.term.dtype
    right = _packed(parts.right, [*parts.batch, *over, parts.column], dtype)
    right = b.at(b.lowered(right), {})
    narrow = narrowest(left), narrowest(right)
    if has_cores and narrow[0].dtype is narrow[1].dtype is dtype is not FLOAT32:
        return Factors(*narrow, over, True)
    right = scalars.cast(right, left.dtype)
    return Factors(left, right, over, has_cores and b.hardware.has_tensor_cores(FLOAT32))


def _packed(load: Any, loops: list[Loop], dtype: DataType) -> Any:
    """A constant with its axes in the order of `loops`, and as `dtype` if that loses nothing."""
    if (data := constant_data(load.tensor)) is None:
        return load
    ranks = {var: rank for rank, (var, _) in enumerate(loops)}
    order = sorted(
        range(len(data.shape)),
        key=lambda at: ranks.get(load.indices[at], -1) if isinstance(load.indices[at], Var) else -1,
    )
    array = data.numpy()
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype.numpy(), copy=False)
    if narrow is array or not np.array_equal(narrow, array):
        narrow = array
    if narrow is array and order == sorted(order):
        return load
    return constant_tensor(narrow.transpose(order))[[load.indices[at] for at in order]]


def plan(stage: Stage, parts: Contraction) -> tuple[Tiling, int]:
    """The tiling, and the number of parts into which the terms are split."""
    sizes = [points(parts.rows), parts.column[1], points(parts.batch), points(stage.over)]
    rows, columns, batch, terms = (estimate([size]) for size in sizes)

    def blocks(tiling: Tiling) -> int:
        return batch * ceil_divide(rows, tiling.rows) * ceil_divide(columns, tiling.columns)

    def is_well_filled(tiling: Tiling) -> bool:
        return 4 * batch * rows * columns >= 3 * blocks(tiling) * tiling.rows * tiling.columns

    # The largest tile has no registers for wider sums, or for the second set that a long one needs.
    is_short = type(sizes[-1]) is int and terms <= LONGEST_PLAIN_SUM
    may_be_largest = stage.term.dtype.itemsize <= 4 and (is_short or not may_drift(stage))
    tilings = [each for each in _TILINGS[not may_be_largest :] if is_well_filled(each)]
    if not any(
        type(size) is int for size in sizes[:2]
    ):  # Likely large, where small tiles cost most.
        return _TILINGS[1], 1
    tiling = next((each for each in tilings if blocks(each) >= MULTIPROCESSORS), _TILINGS[-1])
    if type(sizes[-1]) is not int or not 0 < blocks(tiling) < MULTIPROCESSORS:
        return tiling, 1
    steps = ceil_divide(terms, tiling.depth)
    count = max(1, min(2 * MULTIPROCESSORS // blocks(tiling), terms // _SHORTEST_PART))
    count = count if is_static(sizes) else min(count, _MOST_PARTS_IF_UNKNOWN)
    return tiling, ceil_divide(steps, ceil_divide(steps, count))


def depth_for(tiling: Tiling, factors: Factors) -> int:
    """Tensor cores take half-precision terms 16 at a time, and a tile should feed them twice."""
    return max(tiling.depth, 32) if factors.left.dtype.itemsize == 2 else tiling.depth


class Product:
    """The sums of a block's tile of a product of `rows` and `column`."""

    def __init__(
        self,
        b: GpuBuilder,
        factors: Factors,
        rows: list[Loop],
        column: Loop,
        tiling: Tiling,
        thread: Any,
    ) -> None:
        self.b, self.rows, self.column, self.thread = b, rows, column, thread
        self.tiling = tiling = tiling._replace(depth=depth_for(tiling, factors))
        self.left, self.right = (
            Tile(
                b,
                formula,
                (lines, factors.over),
                (size, tiling.depth),
                tiling.threads,
                factors.on_tensor_cores,
            )
            for formula, lines, size in (
                (factors.left, rows, tiling.rows),
                (factors.right, [column], tiling.columns),
            )
        )
        kind = TensorCores if factors.on_tensor_cores else Cores
        self.multiplier = kind(b, tiling, thread, self.left, self.right)

    def clear(self, terms: Dim) -> None:
        """Start sums that will have about so many `terms`."""
        b, count = self.b, self.tiling.rows * self.tiling.columns // self.tiling.threads
        self.multiplier.clear()
        self.blocks = Blocks(b, terms if self.multiplier.dtype is FLOAT32 else 0, self._carry)
        if self.blocks.are_many:
            self.carried = b.allocate("carried", [count], FLOAT32)
            b.in_turn(count, lambda at: (self.carried[at], scalars.literal(0)))

    def _sum(self, run: Run, lane: Dim) -> Expr:
        own = run.sums[run.start + lane]
        return own + self.carried[run.number * RUN + lane] if self.blocks.are_many else own

    def _carry(self) -> None:
        with self.multiplier.runs() as run:
            self.b.in_turn(RUN, lambda j: (self.carried[run.number * RUN + j], self._sum(run, j)))
        self.multiplier.clear()

    def add(self, top: Any, edge: Any, first: Any, steps: Any) -> None:
        """Add `steps` tiles of terms, from `first` on, to the sums at `top` and `edge`."""
        b, tiles = self.b, ((self.left, top), (self.right, edge))
        for tile, line in tiles:
            tile.fetch(self.thread, line, first)
        with b.counting(steps, "step") as step:
            for tile, _ in tiles:
                tile.publish(self.thread)
            b.barrier()
            if not is_constant(steps, 1):
                with b.when(step + 1 < steps):
                    following = b.index("following", step + 1, steps)
                    for tile, line in tiles:
                        tile.fetch(self.thread, line, first + following * self.tiling.depth)
            self.multiplier.multiply()
            b.barrier()
            self.blocks.count(self.tiling.depth)

    def store(self, top: Any, edge: Any, element: tuple[Any, Any], total: Var) -> None:
        """`element` is a target and its value, in terms of the product's loops and of `total`."""
        b, height, (column, length) = self.b, points(self.rows), self.column
        with self.multiplier.runs() as run, b.only_if(top + run.row < height):
            point = point_at(b.index("row", top + run.row, height), self.rows)

            def store_run(width: int, first: Any) -> None:
                place = edge + run.column + first
                with b.only_if(place < length):
                    start = b.index("column", place // width, length // width) * width
                    b.store_lanes(
                        width,
                        lambda j: b.at(
                            element, {**point, column: start + j, total: self._sum(run, first + j)}
                        ),
                    )

            if b.divides(RUN, length):
                store_run(RUN, 0)
            else:
                with b.unrolled(RUN, "lane") as lane:
                    store_run(1, lane)


def write_product(
    b: GpuBuilder, stage: Stage, parts: Contraction, tiling: Tiling, part: Loop | None
) -> None:
    """`part` is the stage's loop over partial totals, if it is half of a split product."""
    factors, in_rows = factors_of(b, stage, parts), {var for var, _ in parts.rows}
    rows = [loop for loop in b.layouts.loops(stage) if loop[0] in in_rows]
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
    product = Product(b, factors.at(b, point), rows, parts.column, tiling, thread)
    steps = ceil_divide(points(stage.over), product.tiling.depth * (part[1] if part else 1))
    product.clear(steps * product.tiling.depth)
    product.add(top, edge, point[part[0]] * steps * product.tiling.depth if part else 0, steps)
    element = b.target(stage, point), b.body(stage, point)
    product.store(top, edge, element, stage.total)
