"""A stable merge sort for a GPU, with an independent iteration for each element.

Each pass merges four sorted runs into one. An element's place there is the number of those that
precede it, which it finds by a binary search in each of the other runs.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias

from tvmscript import te
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim
from tvmscript.ops.procedures import increment, independent, leading_count
from tvmscript.tir.builder import Builder

_Entry: TypeAlias = tuple[Expr, Expr]  # A first key, and the position that it came from.
_WAYS = 4


def merge_sort(keys: te.Tensor, count: Dim) -> te.Tensor:
    """For `keys` of the shape (rows, length, width), the positions of each row's `count` least
    elements, in order. An element has `width` keys, at least one, and the first is the major one.

    A run keeps only its `count` least, so for a few of them the work is linear in the length.
    """
    rows, length, _ = keys.shape
    passes, sides = _passes(length), (2, rows, length)
    index = INT32 if type(length) is int and length < 1 << 31 else INT64

    # Each pass reads one side and writes the other, and the last writes side 0. As results, these
    # buffers get planned memory, which needs no wait for the GPU.
    @te.procedure([keys], (sides, keys.dtype), (sides, index))
    def sort(b: Builder, keys: Buffer, firsts: Buffer, order: Buffer) -> None:
        with independent(b, (rows, length)) as (row, i):
            b.store(firsts[passes % 2, row, i], keys[row, i, 0])
            b.store(order[passes % 2, row, i], i)
        # A loop of one iteration would count as independent, and get the only thread.
        is_once = type(passes) is int and passes == 1
        with nullcontext(0) if is_once else b.loop(passes, "level") as level:
            size = b.bind("size", te.const(1, INT64) << 2 * level)
            side = b.bind("side", te.cast((passes - level) % 2, INT64))
            runs = b.bind("runs", ceil_divide(length, size))
            kept = b.bind("kept", te.minimum(size, count))
            with (
                independent(b, (rows, runs, kept)) as (row, run, i),
                b.when(run * size + i < length),
            ):

                def entry(at: Expr) -> _Entry:
                    return firsts[side, row, at], order[side, row, at]

                key, position = (b.bind("own", each) for each in entry(run * size + i))
                rank, first = b.variable("rank", i), b.bind("first", run // _WAYS * _WAYS)
                with b.loop(_WAYS - 1, "way") as way:
                    start = b.bind("start", (first + (run + 1 + way) % _WAYS) * size)
                    precedes = _comparison(b, keys, row, (key, position))
                    present = te.minimum(kept, length - start)
                    increment(
                        b, rank, leading_count(b, present, lambda j: precedes(entry(start + j)))
                    )
                with b.when(rank < count):
                    b.store(firsts[1 - side, row, first * size + rank], key)
                    b.store(order[1 - side, row, first * size + rank], position)

    return te.compute((rows, count), lambda row, i: te.cast(sort[1][0, row, i], INT64), "order")


def _passes(length: Dim) -> Dim:
    if type(length) is int:
        return (max(length - 1, 0).bit_length() + 1) // 2
    zeros = prim.intrinsic("clz", INT32, te.maximum(length - 1, 0))
    return (65 - te.cast(zeros, INT64)) // 2


def _comparison(b: Builder, keys: Buffer, row: Expr, own: _Entry) -> Callable[[_Entry], Expr]:
    """Writes the test of whether an entry precedes `own`. Positions settle a tie."""
    width = keys.shape[2]

    def precedes(other: _Entry) -> Expr:
        theirs, ours = b.variable("theirs", other[0]), b.variable("ours", own[0])
        column = b.variable("column", 1, INT64)
        with b.repeat_while((column < width) & (theirs == ours)):
            b.store(theirs, keys[row, te.cast(other[1], INT64), column])
            b.store(ours, keys[row, te.cast(own[1], INT64), column])
            increment(b, column)
        return te.if_then_else(theirs == ours, other[1] < own[1], theirs < ours)

    return precedes
