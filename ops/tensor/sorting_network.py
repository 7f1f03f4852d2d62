"""Sorting many rows at once, a row to a lane, with a bitonic network written as TIR.

The comparisons do not depend on the data, so nothing branches and every step is vectorised.
"""

from __future__ import annotations

from collections.abc import Callable

from tvmscript import te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim
from tvmscript.tir.builder import Builder

LANES = 16
LONGEST = 1 << 14  # Beyond this the keys leave the cache, and a radix sort is quicker.
_GROUP = 8  # Keys that are loaded together, for three steps of the network.

Comparators = list[tuple[int, int]]


def _halving(size: int) -> Comparators:
    """The steps that sort each bitonic run of `size` keys in a group."""
    gaps = [gap for gap in (4, 2, 1) if gap < size]
    return [(at, at + gap) for gap in gaps for at in range(_GROUP) if not at & gap]


def _merging(size: int) -> Comparators:
    """The steps that merge sorted halves into runs of `size`. The first compares mirror images,
    so that every comparator points the same way."""
    mirrored = [(at, at ^ size - 1) for at in range(_GROUP) if not at & size // 2]
    return mirrored + _halving(size // 2)


def sort_lanes(b: Builder, keys: Buffer, length: int) -> None:
    """Sort each column of the first `length` rows of `keys`. Row `length` stands for all later
    ones, and holds the greatest key."""

    def apply(comparators: Comparators, places: list[Expr]) -> None:
        rows = [b.bind("place", te.minimum(place, length)) for place in places]
        with b.loop(LANES, "lane", ForKind.VECTORIZED) as lane:
            values: list[Expr] = [b.bind("key", keys[row, lane]) for row in rows]
            for low, high in comparators:
                pair = values[low], values[high]
                values[low], values[high] = (
                    b.bind("key", te.minimum(*pair)),
                    b.bind("key", te.maximum(*pair)),
                )
            for row, value in zip(rows, values):
                b.store(keys[row, lane], value)

    def each_group(comparators: Comparators, gap: Dim, offset: Callable[[int, Expr], Expr]) -> None:
        span = b.bind("span", te.cast(gap, INT64) * _GROUP)
        with b.loop(ceil_divide(length, span), "run") as run, b.loop(gap) as i:
            apply(comparators, [run * span + at * gap + offset(at, i) for at in range(_GROUP)])

    with b.loop(LANES, "lane", ForKind.VECTORIZED) as lane:
        b.store(keys[length, lane], te.highest(keys.dtype))
    each_group(_merging(2) + _merging(4) + _merging(8), 1, lambda _, i: i)
    with b.loop(max(length - 1, _GROUP - 1).bit_length() - 3, "level") as level:
        gap = b.variable("gap", te.const(2, INT64) << level)
        each_group(_merging(_GROUP), gap, lambda at, i: i if at < _GROUP // 2 else gap - 1 - i)
        with b.repeat_while(gap > 1):  # The last pass may repeat steps, which changes nothing.
            b.store(gap, te.maximum(gap // _GROUP, 1))
            each_group(_halving(_GROUP), gap, lambda _, i: i)
