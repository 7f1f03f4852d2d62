"""The innermost part of a matrix product: a tile of accumulators that stays in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from tvmscript.backend.c.kernels import OUTLINED, PREFETCH
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.vectors import after, vector_at
from tvmscript.backend.graph.indexing import Loop, Point, estimate, extents, points
from tvmscript.backend.instructions import Multiply
from tvmscript.backend.long_sums import BlockedSums
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Condition, Expr
from tvmscript.ir.dtype import FLOAT32, HANDLE, VOID
from tvmscript.ir.types import Dim

_MOST_POINTERS = 8  # Rows at unrelated addresses each take a general register.
MOST_ROWS = 14
_SHORT_LOOP = 7
_DEEP = 128


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose_tile(
    hardware: Hardware, instruction: Multiply, rows: Dim, columns: Dim, evenly_spaced: bool
) -> RegisterTile:
    """The tile that takes the fewest cycles, on a core that does two multiply-adds and two loads a
    cycle, with a latency of four, and gets a vector from its second cache every other cycle."""
    lanes, height, width = instruction.columns, estimate([rows]), estimate([columns])

    def cycles(tile: RegisterTile) -> float:
        loads = tile.rows + tile.vectors
        step = max(tile.rows * tile.vectors / 2, loads / 2, 4, 2 * tile.vectors) + loads / 5
        # An unknown size wastes half a tile on average.
        across = -(-width // tile.width) if type(columns) is int else width / tile.width + 0.5
        down = -(-height // tile.rows) if type(rows) is int else height / tile.rows + 0.5
        return across * down * step

    tiles = (
        RegisterTile(tall, vectors, lanes)
        for tall in range(
            1, min(max(height, 1), MOST_ROWS if evenly_spaced else _MOST_POINTERS) + 1
        )
        for vectors in range(1, 5)
        if (tall + 1) * vectors + 1 <= hardware.vector_registers
    )
    return min(tiles, key=cycles)


def prefetch(b: CpuBuilder, element: Expr) -> None:
    address = prim.intrinsic("address_of", HANDLE, element)
    b.emit(tir.Evaluate(prim.intrinsic("call_extern", VOID, PREFETCH, address)))


def multiply_tile(
    b: CpuBuilder,
    tile: RegisterTile,
    steps: Sequence[Loop],
    left: Callable[[int, Point], Expr],
    right: Callable[[Point], BufferLoad],
    results: Callable[[int], BufferLoad],
    resumes: Condition = False,
    each_step: Callable[[Point], None] | None = None,
    is_needed: Callable[[Point], Condition] | None = None,
) -> None:
    """Add up `left(row, step)` times the `tile.width` elements from `right(step)` on, over `steps`.

    A row's sums go to the elements from `results(row)` on, and are added to those if it `resumes`.
    The innermost loop runs only where it `is_needed`, at a point of the outer ones.
    """
    dtype = results(0).dtype.with_lanes(tile.lanes)
    b.begin()
    sums = b.allocate("sums", [tile.rows * tile.vectors], dtype)

    def vector(first: BufferLoad, number: int) -> Expr:
        return vector_at(b.at(after(first, number * tile.lanes)), tile.lanes)

    places = [(row, number) for row in range(tile.rows) for number in range(tile.vectors)]
    zero = scalars.constant(0, dtype)

    each_sum = partial(b.store_unrolled, len(places))
    for at in range(len(places)):
        b.store(sums[at], zero)
    terms = points(steps) if dtype.element is FLOAT32 else 0
    blocks = BlockedSums(b, terms, sums.__getitem__, len(places), each_sum, dtype)
    last = steps[-1][1]
    unrolled = last if len(steps) > 1 and type(last) is int and last <= _SHORT_LOOP else None
    *outer, (inner, length) = steps if unrolled is None else steps[:-1]
    with ExitStack() as loops:
        point = loops.enter_context(b.nest(outer))
        if is_needed:
            loops.enter_context(b.only_if(is_needed(point)))
        point[inner] = loops.enter_context(blocks.counting(length, inner.name, terms=unrolled or 1))
        if unrolled is not None:
            var = steps[-1][0]
            point[var] = loops.enter_context(b.unrolled(unrolled, var.name))
        first = right(point)
        columns = [b.bind("column", vector(first, number)) for number in range(tile.vectors)]
        if each_step:
            each_step(point)
        for row in range(tile.rows):
            factor = b.bind("row", prim.Broadcast(left(row, point), tile.lanes))
            for number, column in enumerate(columns):
                total = sums[row * tile.vectors + number]
                b.store(total, prim.intrinsic("fma", dtype, factor, column, total))
    blocks.finish()
    for at, (row, number) in enumerate(places):
        target = vector(results(row), number)
        # What was there is added last, so that a long sum is one of short ones.
        before = None if resumes is False else scalars.if_then_else(resumes, target, zero)
        b.store(target, sums[at] if before is None else before + sums[at])
    # In a function of its own, a long sum keeps the registers that an epilogue would take.
    body, is_long = b.end(), estimate(extents(steps)) >= _DEEP
    b.emit(tir.AttrStmt(0, OUTLINED, scalars.literal(0), body) if is_long else body)
