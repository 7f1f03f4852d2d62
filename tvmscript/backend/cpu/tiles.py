"""The innermost part of a matrix product: a tile of accumulators that stays in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.lanes import vector_at
from tvmscript.backend.cpu.vectors import after
from tvmscript.backend.graph.indexing import Loop, Point, estimate, points
from tvmscript.backend.instructions import Multiply
from tvmscript.backend.long_sums import BlockedSums, Blocks
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Condition, Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.types import Dim

# Rows at unrelated addresses each take a general register, and those in one set of the cache each
# take a way. A tile one vector wide needs more rows to hide the latency.
_MOST_POINTERS, _MOST_IF_NARROW = 8, 12
MOST_ROWS = 14
_SHORT_LOOP = 8


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, instruction: Multiply, rows: Dim, columns: Dim) -> float:
        """For one step of a whole product, on a core that does two multiply-adds and two loads a
        cycle, and gets a vector from its second cache every other cycle."""
        loads, products = self.rows + self.vectors, self.rows * self.vectors
        step = max(products / 2, loads / 2, instruction.latency, 2 * self.vectors) + loads / 5
        return _tiles_along(rows, self.rows) * _tiles_along(columns, self.width) * step


def _tiles_along(length: Dim, size: int) -> float:
    """An unknown length wastes half a tile on average."""
    return -(-length // size) if type(length) is int else estimate([length]) / size + 0.5


def choose_tile(
    hardware: Hardware,
    instruction: Multiply,
    rows: Dim,
    columns: Dim,
    may_be_tall: bool,
    copies: int = 1,
    in_pairs: bool = False,
) -> RegisterTile:
    """The tile that takes the fewest cycles. Each sum takes so many `copies` of a register.
    Where two threads take the panels `in_pairs`, an odd one leaves a thread waiting."""
    lanes, height, width = instruction.columns, estimate([rows]), estimate([columns])
    tiles = (
        RegisterTile(tall, vectors, lanes)
        for tall in range(1, min(max(height, 1), MOST_ROWS) + 1)
        # An unknown size is often a multiple of a power of two.
        for vectors in ((1, 2, 3, 4, 5) if type(columns) is int else (1, 2, 4))
        if copies * tall * vectors + (vectors + 1) * instruction.registers
        <= hardware.vector_registers
        and (may_be_tall or tall <= (_MOST_IF_NARROW if width <= lanes else _MOST_POINTERS))
    )

    def time(tile: RegisterTile) -> float:
        panels = max(-(-width // tile.width), 1)
        return tile.cycles(instruction, rows, columns) * (1 + in_pairs * (panels % 2) / panels)

    return min(tiles, key=time)


class Factors(NamedTuple):
    """At each step of a sum: a scalar for each row of a tile, and a vector for its columns."""

    left: Callable[[Dim, Point], Expr]
    right: Callable[[int, Point], Expr]
    add: Callable[[Expr, Expr, Expr], Expr] = lambda a, b, sums: prim.intrinsic(
        "fma", sums.dtype, a, b, sums
    )
    each_step: Callable[[Point], None] = lambda _: None


class Scaling(NamedTuple):
    """The last `run` steps are summed in integers from the products of `start`, then scaled."""

    run: int
    start: Factors
    scales: Factors


def multiply_tile(
    b: CpuBuilder,
    tile: RegisterTile,
    steps: Sequence[Loop],
    factors: Factors,
    results: Callable[[Dim], BufferLoad],
    resumes: Condition = False,
    is_needed: Callable[[Dim, Point], Expr] | None = None,
    scaling: Scaling | None = None,
) -> None:
    """Add up the products of `factors` over `steps`.

    A row's sums go to the elements from `results(row)` on, and are added to those if it `resumes`.
    The innermost loop runs only where it `is_needed` by some row, at a point of the outer ones.
    """
    dtype, count = results(0).dtype.with_lanes(tile.lanes), tile.rows * tile.vectors
    zero = scalars.constant(0, dtype)

    def targets() -> Iterator[tuple[Dim, BufferLoad]]:
        with b.unrolled(tile.rows, "row") as row, b.unrolled(tile.vectors, "vector") as number:
            target = b.at(after(results(row), number * tile.lanes))
            yield row * tile.vectors + number, vector_at(target, tile.lanes)

    def by_any_row(point: Point) -> Expr:
        assert is_needed is not None
        found = b.variable("is_needed", False)
        with b.unrolled(tile.rows, "row") as row:
            b.store(found, prim.BitwiseOr(found, is_needed(row, point)))
        return found

    if resumes is not False:  # A branch after the loops would make gcc spill the sums within them.
        with b.when(~scalars.literal(resumes)):
            for _, target in targets():
                b.store(target, zero)
    with b.outlined():  # Or an epilogue would take some of the sums' registers.
        sums = b.allocate("sums", [count], dtype)
        b.store_unrolled(count, lambda at: (sums[at], zero))
        outer = steps[: -scaling.run] if scaling else steps
        terms = points(outer) if dtype.element is FLOAT32 else 0
        blocks = BlockedSums(
            b, terms, sums.__getitem__, count, partial(b.store_unrolled, count), dtype
        )
        with _stepping(b, outer, blocks, is_needed and by_any_row, may_unroll=not scaling) as point:
            if scaling:
                _add_group(b, tile, steps[len(outer) :], factors, scaling, point, sums)
            else:
                _add_products(b, tile, factors, point, sums)
        blocks.finish()
        for at, target in targets():
            # What was there is added last, so that a long sum is one of short ones.
            b.store(target, sums[at] if resumes is False else target + sums[at])


@contextmanager
def _stepping(
    b: CpuBuilder,
    steps: Sequence[Loop],
    blocks: Blocks,
    is_needed: Callable[[Point], Condition] | None = None,
    may_unroll: bool = True,
) -> Iterator[Point]:
    """The loops of a sum. A short last one is unrolled."""
    steps = steps or [(Var("step", INT64), 1)]
    var, last = steps[-1]
    is_short = may_unroll and len(steps) > 1 and type(last) is int and last <= _SHORT_LOOP
    unrolled = estimate([last]) if is_short else 1
    *outer, (inner, length) = steps[:-1] if is_short else steps
    with ExitStack() as loops:
        point = loops.enter_context(b.nest(outer))
        if is_needed:
            loops.enter_context(b.only_if(is_needed(point)))
        point[inner] = loops.enter_context(blocks.counting(length, inner.name, terms=unrolled or 1))
        if is_short:
            point[var] = loops.enter_context(b.unrolled(unrolled, var.name))
        yield point


def _pairs(
    b: CpuBuilder, tile: RegisterTile, factors: Factors, point: Point
) -> Iterator[tuple[Dim, Expr, Expr]]:
    """Opens a loop over the rows, and gives each sum's place with its two factors."""
    columns = [b.bind("column", factors.right(number, point)) for number in range(tile.vectors)]
    with b.unrolled(tile.rows, "row") as row:
        factor = b.bind("row", prim.Broadcast(factors.left(row, point), tile.lanes))
        for number, column in enumerate(columns):
            yield row * tile.vectors + number, factor, column
    # After a prefetch, gcc would not move the loads of the rows' addresses out of the loop.
    factors.each_step(point)


def _add_products(
    b: CpuBuilder, tile: RegisterTile, factors: Factors, point: Point, sums: Buffer
) -> None:
    for at, left, right in _pairs(b, tile, factors, point):
        b.store(sums[at], factors.add(left, right, sums[at]))


def _add_group(
    b: CpuBuilder,
    tile: RegisterTile,
    run: Sequence[Loop],
    factors: Factors,
    scaling: Scaling,
    group: Point,
    sums: Buffer,
) -> None:
    exact = b.allocate("exact", [tile.rows * tile.vectors], INT32.with_lanes(tile.lanes))
    for at, left, right in _pairs(b, tile, scaling.start, group):
        b.store(exact[at], left * right)
    with _stepping(b, run, Blocks(b, 0, lambda: None)) as point:
        _add_products(b, tile, factors, group | point, exact)
    for at, left, right in _pairs(b, tile, scaling.scales, group):
        whole = scalars.cast(exact[at], sums.dtype)
        b.store(sums[at], scaling.scales.add(whole, left * right, sums[at]))
