"""Adding up many floats without drift.

A float32 accumulator that has grown large rounds away a part of each new term: after a million
terms it is off by percents. So it takes only a block of terms, and is then carried into a second.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvmscript.backend.graph.stages import Reduction
from tvmscript.backend.kernel_builder import KernelBuilder, Store
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64, DataType
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim
from tvmscript.ops.sums import LONGEST_PLAIN_SUM

BLOCK = 2048  # Terms, after which an accumulator is off by 6e-5 of itself at the very worst.


def may_drift(stage: Reduction) -> bool:
    return stage.reducer.is_sum and stage.accumulator.dtype is FLOAT32


class Blocks:
    """Counts the terms that an accumulator takes, and runs `carry` after each block of them.

    `terms` is how many there are in all. If they are known to be few, it adds no code.
    """

    def __init__(self, b: KernelBuilder, terms: Dim, carry: Callable[[], None]) -> None:
        most = b.facts.constant_bounds(terms)[1]
        self.b, self._carry, self.are_many = b, carry, most is None or most > LONGEST_PLAIN_SUM
        if self.are_many:
            b.note("long sum")
            self._pending = b.variable("pending", 0, INT64)

    def count(self, terms: Dim) -> None:
        """After `terms` more have been added."""
        if self.are_many:
            self.b.store(self._pending, self._pending + terms)
            with self.b.when(self._pending >= BLOCK):
                self._carry()
                self.b.store(self._pending, 0)

    @contextmanager
    def counting(
        self, extent: Dim, name: str, kind: ForKind = ForKind.SERIAL, terms: int = 1
    ) -> Iterator[Dim]:
        """The innermost loop of the sum, whose steps each add `terms`. It is strip-mined, so that
        the counting stays out of it."""
        b, size = self.b, max(1, BLOCK // terms)
        if not self.are_many or (type(extent) is int and extent <= size):
            with b.counting(extent, name, kind) as step:
                yield step
            self.count(extent * terms)
            return
        with b.counting(scalars.ceil_divide(extent, size), "strip") as strip:
            steps = b.part("steps", extent, strip * size, size)
            with b.counting(steps, name, kind) as step:
                yield b.index(name, strip * size + step, extent)
            self.count(steps * terms)


class BlockedSums(Blocks):
    """For an array of accumulators, `accumulator(lane)`, with at most `room` lanes. `each_lane`
    makes a store for every lane. The accumulators hold the whole sums again after `finish`.

    A sum that turns out to be short never touches the second array.
    """

    def __init__(
        self,
        b: KernelBuilder,
        terms: Dim,
        accumulator: Callable[[Dim], Expr],
        room: int,
        each_lane: Callable[[Callable[[Dim], Store]], None],
        dtype: DataType = FLOAT64,
    ) -> None:
        super().__init__(b, terms, self._carry_all)
        self._accumulator, self._each_lane = accumulator, each_lane
        if self.are_many:
            self._carried = b.allocate("carried", [room], dtype)
            self._has_carried = b.variable("has_carried", False)

    def _whole(self, lane: Dim) -> Expr:
        return self._carried[lane] + self._accumulator(lane)

    def _carry_all(self) -> None:
        with self.b.when(~self._has_carried):
            self._each_lane(lambda lane: (self._carried[lane], 0))
            self.b.store(self._has_carried, True)
        self._each_lane(lambda lane: (self._carried[lane], self._whole(lane)))
        self._each_lane(lambda lane: (self._accumulator(lane), 0))

    def finish(self) -> None:
        if self.are_many:
            with self.b.when(self._has_carried):
                self._each_lane(lambda lane: (self._accumulator(lane), self._whole(lane)))
