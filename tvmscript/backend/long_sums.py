"""Adding up many floats without drift.

A float32 total that has grown large rounds away a part of each new term: after a million terms it
is off by percents. So a total takes only a block of terms, and is then carried into a second one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tvmscript.backend.kernel_builder import KernelBuilder
from tvmscript.backend.stages import Stage
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64, DataType
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim, dim_expr
from tvmscript.ops.sums import LONGEST_PLAIN_SUM

BLOCK = 2048  # Terms, after which a total is off by 6e-5 of itself at the very worst.

# Stores what a function gives for each of some lanes: an element and its value.
EachLane = Callable[[Callable[[Any], tuple[Expr, Expr]]], None]


def may_drift(stage: Stage) -> bool:
    return stage.reducer.is_sum and stage.term.dtype is FLOAT32


class Blocks:
    """Counts the terms that a total takes, and runs `carry` after each block of them.

    `terms` is how many there are in all. If they are known to be few, it adds no code.
    """

    def __init__(self, b: KernelBuilder, terms: Dim, carry: Callable[[], None]) -> None:
        most = b.facts.constant_bounds(dim_expr(terms))[1]
        self.b, self._carry, self.are_many = b, carry, most is None or most > LONGEST_PLAIN_SUM
        if self.are_many:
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
        self, extent: Dim, name: str, terms: int = 1, kind: ForKind = ForKind.SERIAL
    ) -> Iterator[Dim]:
        """The innermost loop of the sum, whose steps each add `terms`. It runs in strips, so that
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


class BlockedTotals(Blocks):
    """For totals in an array: `total(lane)`, of at most `room` lanes. They are whole again after
    `finish`. A sum that turns out to be short never touches the second array."""

    def __init__(
        self,
        b: KernelBuilder,
        terms: Dim,
        total: Callable[[Any], Expr],
        room: int,
        each_lane: EachLane,
        dtype: DataType = FLOAT64,
    ) -> None:
        super().__init__(b, terms, self._carry_all)
        self._total, self._each_lane = total, each_lane
        if self.are_many:
            self._carried = b.allocate("carried", [room], dtype)
            self._has_carried = b.variable("has_carried", False)

    def _whole(self, lane: Any) -> Expr:
        return self._carried[lane] + self._total(lane)

    def _carry_all(self) -> None:
        with self.b.when(~self._has_carried):
            self._each_lane(lambda lane: (self._carried[lane], scalars.literal(0)))
            self.b.store(self._has_carried, True)
        self._each_lane(lambda lane: (self._carried[lane], self._whole(lane)))
        self._each_lane(lambda lane: (self._total(lane), scalars.literal(0)))

    def finish(self) -> None:
        if self.are_many:
            with self.b.when(self._has_carried):
                self._each_lane(lambda lane: (self._total(lane), self._whole(lane)))
