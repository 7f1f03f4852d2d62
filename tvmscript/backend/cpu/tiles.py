"""The innermost part of a matrix product: a tile of totals that stays in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from tvmscript.backend.c.kernels import OUTLINED, PREFETCH
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.vectors import vector_at
from tvmscript.backend.indexing import estimate
from tvmscript.backend.kernel_builder import KernelBuilder
from tvmscript.backend.long_sums import BlockedTotals
from tvmscript.backend.stages import Loop, extents, points
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, HANDLE, VOID, DataType
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim

_MOST_POINTERS = 8  # Rows at unrelated addresses each take a general register.
_MOST_ROWS = 14
_SHORT_LOOP = 7
_DEEP = 128


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose_tile(
    hardware: Hardware, dtype: DataType, rows: Dim, columns: Dim, evenly_spaced: bool
) -> Tile:
    """The tile that takes the fewest cycles, on a core that does two multiply-adds and two loads a
    cycle, with a latency of four, and gets a vector from its second cache every other cycle."""
    lanes, height, width = hardware.lanes(dtype), estimate([rows]), estimate([columns])

    def cycles(tile: Tile) -> float:
        loads = tile.rows + tile.vectors
        step = max(tile.rows * tile.vectors / 2, loads / 2, 4, 2 * tile.vectors) + loads / 5
        # An unknown size wastes half a tile on average.
        across = -(-width // tile.width) if type(columns) is int else width / tile.width + 0.5
        down = -(-height // tile.rows) if type(rows) is int else height / tile.rows + 0.5
        return across * down * step

    tiles = (
        Tile(tall, vectors, lanes)
        for tall in range(
            1, min(max(height, 1), _MOST_ROWS if evenly_spaced else _MOST_POINTERS) + 1
        )
        for vectors in range(1, 5)
        if (tall + 1) * vectors + 1 <= hardware.vector_registers
    )
    return min(tiles, key=cycles)


def prefetch(b: KernelBuilder, element: Any) -> None:
    address = prim.intrinsic("address_of", HANDLE, element)
    b.emit(tir.Evaluate(prim.intrinsic("call_extern", VOID, PREFETCH, address)))


def multiply_tile(
    b: KernelBuilder,
    tile: Tile,
    steps: Sequence[Loop],
    left: Callable[[int, dict[Var, Any]], Any],
    right: Callable[[dict[Var, Any]], Any],
    totals: Callable[[int], Any],
    resumes: Any = False,
    each_step: Callable[[dict[Var, Any]], None] | None = None,
) -> None:
    """Add up `left(row, step)` times the `tile.width` elements from `right(step)` on, over `steps`.

    A row's totals go to the elements from `totals(row)` on, and are added to those if it `resumes`.
    """
    dtype = totals(0).dtype.with_lanes(tile.lanes)
    b.begin()
    sums = b.allocate("sums", [tile.rows * tile.vectors], dtype)

    def vector(first: Any, number: int) -> Any:
        return vector_at(first.buffer, b.at(first.indices[0] + number * tile.lanes, {}), tile.lanes)

    places = [(row, number) for row in range(tile.rows) for number in range(tile.vectors)]
    zero = scalars.constant(0, dtype)

    def each_sum(statement: Callable[[Any], tuple[Expr, Expr]]) -> None:
        with b.counting(len(places), "at", ForKind.UNROLLED) as at:
            b.store(*statement(at))

    for at in range(len(places)):
        b.store(sums[at], zero)
    terms = points(steps) if dtype.element is FLOAT32 else 0
    blocks = BlockedTotals(b, terms, sums.__getitem__, len(places), each_sum, dtype)
    last = steps[-1][1]
    unrolled = last if len(steps) > 1 and type(last) is int and last <= _SHORT_LOOP else None
    *outer, (inner, length) = steps if unrolled is None else steps[:-1]
    with ExitStack() as loops:
        point = loops.enter_context(nests.serially(b, outer))
        point[inner] = loops.enter_context(blocks.counting(length, inner.name, unrolled or 1))
        if unrolled is not None:
            var = steps[-1][0]
            point[var] = loops.enter_context(b.counting(unrolled, var.name, ForKind.UNROLLED))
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
        target = vector(totals(row), number)
        # What was there is added last, so that a long sum is one of short ones.
        before = None if resumes is False else scalars.if_then_else(resumes, target, zero)
        b.store(target, sums[at] if before is None else before + sums[at])
    # In a function of its own, a long sum keeps the registers that an epilogue would take.
    body, is_long = b.end(), estimate(extents(steps)) >= _DEEP
    b.emit(tir.AttrStmt(0, OUTLINED, scalars.literal(0), body) if is_long else body)
