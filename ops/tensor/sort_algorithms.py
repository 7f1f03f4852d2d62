"""The algorithms behind sorting, written as TIR.

They compare keys: unsigned integers that are in the same order as the values, with NaN greatest
and the two zeros equal. Equal keys stay in the order of their positions.
"""

from __future__ import annotations

from collections.abc import Callable

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT32, INT64, DataType
from tvmscript.ir.types import Dim
from tvmscript.ops.procedures import increment
from tvmscript.tir.builder import Builder

KeyAt = Callable[[Expr], Expr]

# Up to this length, comparing all pairs is quicker than a radix sort.
_SHORT = 96
_DIGIT_BITS = 8
_BLOCK = 32


def key_dtype(dtype: DataType) -> DataType:
    return DataType(f"uint{8 * dtype.itemsize}")


def key_of(value: Expr, descending: bool = False) -> Expr:
    dtype = key_dtype(value.dtype)
    sign, greatest = (te.const(bits, dtype) for bits in (1 << dtype.bits - 1, dtype.limits[1]))
    if value.dtype.is_float:
        bits = prim.intrinsic("reinterpret", dtype, value)
        key = te.select(value < 0, bits ^ greatest, bits | sign)
        key = te.select(te.isnan(value), greatest, key)
    else:
        key = te.cast(value, dtype) ^ sign if value.dtype.kind == "int" else te.cast(value, dtype)
    return key ^ greatest if descending else key


class Ranking:
    """Floats as signed integers in the same order, and back again without loss.

    -0.0 is less than +0.0, and NaNs of both signs lie beyond one end: the upper, or if not
    `nan_is_greatest` the lower.
    """

    def __init__(self, real: DataType, nan_is_greatest: bool = True) -> None:
        self.real, self.dtype = real, DataType(f"int{real.bits}")
        nans = (1 << {32: 23, 64: 52}[real.bits]) - 1
        self._rotation = te.const(-nans if nan_is_greatest else nans, self.dtype)

    def _flipped(self, bits: Expr) -> Expr:
        """Negative floats count the other way."""
        return bits ^ (bits >> self.dtype.bits - 1 & te.highest(self.dtype))

    def rank(self, value: Expr) -> Expr:
        return self._flipped(prim.intrinsic("reinterpret", self.dtype, value)) + self._rotation

    def value(self, rank: Expr) -> Expr:
        return prim.intrinsic("reinterpret", self.real, self._flipped(rank - self._rotation))


class Sorter:
    """The positions below `length`, which `sort_by` puts in order; indexing reads them."""

    def __init__(self, builder: Builder, length: Dim, dtype: DataType) -> None:
        self._builder, self._length = builder, length
        is_small = type(length) is int and length < 1 << 31
        # Double buffers: each pass of the radix sort reads one side and writes the other.
        self._keys = builder.allocate("keys", (2, length), key_dtype(dtype), "global")
        self._order = builder.allocate("order", (2, length), INT32 if is_small else INT64, "global")
        self._side = builder.variable("side", 0, INT64)
        with builder.loop(length) as i:
            builder.store(self._order[0, i], i)

    def __getitem__(self, rank: Dim) -> Expr:
        return te.cast(self._order[self._side, rank], INT64)

    def sort_by(self, key_at: KeyAt) -> None:
        """The sort is stable, so sorting again by another key makes that one the major key."""
        b = self._builder
        side = b.bind("side", self._side)
        with b.loop(self._length) as i:
            b.store(self._keys[side, i], key_at(te.cast(self._order[side, i], INT64)))
        is_short = arith.decide(self._length <= _SHORT)
        if is_short is None:
            with b.when(self._length <= _SHORT):
                self._rank_sort(side)
            with b.otherwise():
                self._radix_sort()
        elif is_short:
            self._rank_sort(side)
        else:
            self._radix_sort()

    def _rank_sort(self, side: Expr) -> None:
        """Count what precedes each key: quadratic, but without branches, so it vectorises."""
        b, keys, order = self._builder, self._keys, self._order
        ranks = b.allocate("ranks", (_SHORT,), INT32)
        with b.loop(self._length) as i:
            b.store(ranks[i], 0)
        with b.loop(self._length, "j") as j:
            key = b.bind("key", keys[side, j])
            with b.loop(self._length) as i:
                other = b.bind("other", keys[side, i])
                is_later = te.cast(j, INT32) < te.cast(i, INT32)
                ties = te.cast(key == other, INT32) & te.cast(is_later, INT32)
                increment(b, ranks[i], te.cast(key < other, INT32) | ties)
        with b.loop(self._length) as i:
            b.store(order[1 - side, te.cast(ranks[i], INT64)], order[side, i])
        b.store(self._side, 1 - side)

    def _radix_sort(self) -> None:
        b, keys, order = self._builder, self._keys, self._order
        dtype, radix = keys.dtype, 1 << _DIGIT_BITS
        places = dtype.bits // _DIGIT_BITS

        def digit(key: Expr, place: Dim) -> Expr:
            shifted = key >> te.cast(place * _DIGIT_BITS, dtype)
            return te.cast(shifted & te.const(radix - 1, dtype), INT64)

        slots = b.allocate("slots", (places, radix), order.dtype)
        with b.grid((places, radix)) as at:
            b.store(slots[at], 0)
        side = b.bind("side", self._side)
        with b.loop(self._length) as i:
            key = b.bind("key", keys[side, i])
            for each in range(places):
                increment(b, slots[each, digit(key, each)])
        with b.loop(places, "place") as place:
            source = b.bind("source", self._side)
            # Small integers in a wide dtype differ in few digits.
            with b.when(slots[place, digit(keys[source, 0], place)] < self._length):
                start = b.variable("start", 0, order.dtype)
                with b.loop(radix, "digit") as value:
                    count = b.bind("count", slots[place, value])
                    b.store(slots[place, value], start)
                    increment(b, start, count)
                with b.loop(self._length) as i:
                    key = b.bind("key", keys[source, i])
                    next_free = slots[place, digit(key, place)]
                    slot = b.bind("slot", te.cast(next_free, INT64))
                    b.store(next_free, slot + 1)
                    b.store(keys[1 - source, slot], key)
                    b.store(order[1 - source, slot], order[source, i])
                b.store(self._side, 1 - source)


def select_least(
    b: Builder,
    length: Dim,
    count: int,
    dtype: DataType,
    key_at: KeyAt,
    place: Callable[[Expr], Expr],
) -> None:
    """Store in `place(rank)` the positions of the `count` least keys, in order, using a heap."""
    unsigned = key_dtype(dtype)
    # The greatest entry is the root, at 1. Entries past `count` are less than any real one.
    keys = b.allocate("keys", (count + 2,), unsigned, "global")
    order = b.allocate("order", (count + 2,), INT64, "global")
    least = te.const(0, unsigned), te.const(-1, INT64)

    def entry(at: Dim) -> tuple[Expr, Expr]:
        return keys[at], order[at]

    def put(at: Dim, key: Expr, position: Dim) -> None:
        b.store(keys[at], key)
        b.store(order[at], position)

    def replace_root(key: Expr, position: Expr) -> None:
        hole, child = b.variable("hole", 1, INT64), b.variable("child", 2, INT64)
        with b.repeat_while(child <= count):
            increment(b, child, _precedes(entry(child), entry(child + 1)))
            with b.when(_precedes((key, position), entry(child))):
                put(hole, *entry(child))
                b.store(hole, child)
                b.store(child, child * 2)
            with b.otherwise():
                b.store(child, count + 1)
        put(hole, key, position)

    with b.loop(count + 1) as i:
        put(i, te.highest(unsigned), length)
    put(count + 1, *least)
    ceiling = _initial_threshold(b, length, count, unsigned, key_at)
    threshold = b.variable("bar", ceiling)

    def offer(i: Expr) -> None:
        key = b.bind("key", key_at(i))
        with b.when((key < threshold) | (i < count)):
            replace_root(key, i)
            b.store(threshold, te.minimum(keys[1], ceiling))

    # Once the heap is full few keys are below the threshold, so a vector loop tests each block.
    with b.loop(length // _BLOCK, "block") as block:
        passing = b.variable("passing", block * _BLOCK < count, INT32)
        with b.loop(_BLOCK) as i:
            increment(b, passing, key_at(block * _BLOCK + i) < threshold)
        with b.when(passing > 0), b.loop(_BLOCK) as i:
            offer(block * _BLOCK + i)
    with b.loop(length, start=length // _BLOCK * _BLOCK) as i:
        offer(i)
    with b.loop(count, "rank") as rank:
        b.store(place(count - 1 - rank), order[1])
        replace_root(*least)


def _initial_threshold(b: Builder, length: Dim, count: int, dtype: DataType, key_at: KeyAt) -> Expr:
    """A tight upper bound on the `count` least keys, or else the highest key of `dtype`.

    Each vector lane finds its minimum. The `count`-th least of those minima is such a bound.
    """
    highest = te.highest(dtype)
    if count > _BLOCK:
        return highest
    least, ranks = b.allocate("least", (_BLOCK,), dtype), b.allocate("ranks", (_BLOCK,), INT32)
    with b.loop(_BLOCK) as i:
        b.store(least[i], highest)
        b.store(ranks[i], 0)
    with b.loop(length // _BLOCK, "block") as block, b.loop(_BLOCK) as i:
        b.store(least[i], te.minimum(least[i], key_at(block * _BLOCK + i)))
    with b.loop(_BLOCK, "j") as j, b.loop(_BLOCK) as i:
        increment(b, ranks[i], least[j] <= least[i])
    enough = b.variable("enough", highest - 1)
    with b.loop(_BLOCK) as i:
        b.store(enough, te.minimum(enough, te.select(ranks[i] >= count, least[i], highest)))
    return b.bind("ceiling", enough + 1)


def _precedes(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
    return scalars.any_of(a[0] < b[0], scalars.all_of(a[0] == b[0], a[1] < b[1]))
