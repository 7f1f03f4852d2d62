"""Moving lanes between vectors: transposing a square, and adding up each of several vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import vector_at
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.types import Dim


def transposed_square(b: CpuBuilder, row_at: Callable[[Dim], Expr], vector: DataType) -> Buffer:
    """The elements of as many vectors as each has lanes, a column after another. They get there
    by zipping halves together."""
    lanes, half = vector.lanes, vector.lanes // 2
    rows = b.allocate("rows", [lanes], vector)
    b.store_unrolled(lanes, lambda at: (rows[at], row_at(at)))
    for _ in range(lanes.bit_length() - 1):
        zipped = b.allocate("rows", [lanes], vector)
        with b.unrolled(half, "pair") as pair:
            for side in (0, 1):
                chosen = [at // 2 + at % 2 * lanes + side * half for at in range(lanes)]
                b.store(
                    zipped[pair * 2 + side], prim.Shuffle([rows[pair], rows[pair + half]], chosen)
                )
        rows = zipped
    square = b.allocate("square", [lanes * lanes], vector.element)
    b.store_unrolled(lanes, lambda at: (vector_at(square[at * lanes], lanes), rows[at]))
    return square


def lane_sums(b: CpuBuilder, vectors: Sequence[Expr]) -> Expr:
    """A vector whose first lanes have the sums of the lanes of each of `vectors`."""
    lanes = vectors[0].dtype.lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
        halves = (
            [prim.Shuffle(pair, range(odd, 2 * lanes, 2)) for odd in (0, 1)] for pair in pairs
        )
        vectors = [b.bind("sum", even + odd) for even, odd in halves]
    return vectors[0]
