"""Scans for a GPU, which needs thousands of independent iterations even for a single row.

A row is cut into chunks. The scan of the chunks' totals gives each chunk its carry, from which one
thread then scans it. No thread waits for another, so results repeat exactly.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import BOOL, INT64, DataType
from tvmscript.ir.late import np
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim, Dims
from tvmscript.ops.procedures import independent
from tvmscript.ops.rules import replaced
from tvmscript.te.reductions import Reducer
from tvmscript.tir.builder import Builder

_CHUNK = 32
_SHORT = 128  # Up to this length, one thread is taken to be quicker than more kernels.
_ENOUGH_ROWS = 1 << 14  # These fill a GPU without being cut.
_LEVELS_IF_UNKNOWN = 3  # They leave the last thread one total for each 32,768 elements.


class ParallelScan(NamedTuple):
    """Running totals along `axis`, which accumulate in `dtype`."""

    axis: int
    reducer: Reducer
    exclusive: bool
    dtype: DataType

    def of(self, x: te.Tensor, level: int = 0) -> te.Tensor:
        """`level` counts how often totals have been taken to get `x`."""
        length, rows = x.shape[self.axis], replaced(x.shape, self.axis, 1)
        is_short = length <= _SHORT if type(length) is int else level == _LEVELS_IF_UNKNOWN
        if is_short or math.prod(n for n in rows if type(n) is int) >= _ENOUGH_ROWS:
            return self._by_rows(x, rows)
        carries = self._replace(exclusive=True).of(self._totals(x), level + 1)
        return self._by_chunks(x, rows, carries, self.dtype.is_float and not level)

    def _totals(self, x: te.Tensor) -> te.Tensor:
        axis, length, step = self.axis, x.shape[self.axis], te.reduce_axis(_CHUNK, "step")

        def total(*at: Expr) -> Expr:
            position = at[axis] * _CHUNK + step
            term = te.cast(x[replaced(at, axis, position)], self.dtype)
            return self.reducer(term, step, position < length)

        return te.compute(replaced(x.shape, axis, ceil_divide(length, _CHUNK)), total, "totals")

    def _by_rows(self, x: te.Tensor, rows: Dims) -> te.Tensor:
        @te.procedure([x], (x.shape, x.dtype))
        def scan(b: Builder, data: Buffer, result: Buffer) -> None:
            with independent(b, rows) as row:
                self._sweep(b, data, result, row, x.shape[self.axis])

        return scan

    def _by_chunks(
        self, x: te.Tensor, rows: Dims, carries: te.Tensor, is_checked: bool
    ) -> te.Tensor:
        """A total of floats may overflow or underflow where the running one does not: in
        0 * 1e30 * 1e30, say. So each chunk must end at the carry of the next, and a row in which
        one does not is scanned again by a single thread."""
        axis, length = self.axis, x.shape[self.axis]

        @te.procedure([x, carries], (x.shape, x.dtype), (rows, BOOL))
        def scan(b: Builder, data: Buffer, carry: Buffer, result: Buffer, is_off: Buffer) -> None:
            if is_checked:
                with independent(b, rows) as row:
                    b.store(is_off[row], False)
            with independent(b, carries.shape) as at:
                start = b.bind("start", at[axis] * _CHUNK)
                count = te.minimum(length - start, _CHUNK)
                end = self._sweep(b, data, result, replaced(at, axis, start), count, carry[at])
                if is_checked:
                    following = carry[replaced(at, axis, at[axis] + 1)]
                    with b.when(start + _CHUNK < length), b.when(~self._agree(end, following)):
                        b.store(is_off[replaced(at, axis, 0)], True)
            if is_checked:
                with independent(b, rows) as row, b.when(is_off[row]):
                    self._sweep(b, data, result, row, length)

        return scan[0]

    def _sweep(
        self,
        b: Builder,
        data: Buffer,
        result: Buffer,
        first: tuple[Expr, ...],
        count: Dim,
        carry: Expr | None = None,
    ) -> Expr:
        """Scan `count` elements from the indices `first` on. Gives the total at the end."""
        reduction = self.reducer(te.const(0, self.dtype), te.reduce_axis(1))
        assert isinstance(reduction, te.Reduce)
        total = b.variable("total", reduction.identity if carry is None else carry)
        with b.loop(count, "step") as step:
            at = replaced(first, self.axis, first[self.axis] + step)
            before = b.bind("before", total)
            b.store(total, reduction.combine(before, te.cast(data[at], self.dtype)))
            b.store(result[at], before if self.exclusive else total)
        return total

    def _agree(self, a: Expr, b: Expr) -> Expr:
        """Whether two totals differ only by rounding. As terms may cancel, finite sums all do."""
        slack = te.abs(a) * math.sqrt(np.finfo(self.dtype.numpy()).eps)
        is_near = te.abs(a - b) < (te.highest(self.dtype) if self.reducer is te.sum else slack)
        return is_near | (a == b) | (te.isnan(a) & te.isnan(b))


def running_count(flags: te.Tensor) -> te.Tensor:
    """How many elements of a vector are not zero before each, and at the end how many in all."""
    (length,) = flags.shape

    def one_or_zero(i: Expr) -> Expr:
        return te.if_then_else(i < length, te.cast(te.cast(flags[i], BOOL), INT64), 0)

    return ParallelScan(0, te.sum, True, INT64).of(te.compute((length + 1,), one_or_zero, "flags"))


def compacted(counts: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
    """From a `running_count`: the number in all, and a vector that starts with their positions."""
    length = arith.simplify(counts.shape[0] - 1)

    @te.procedure([counts], ((length,), INT64))
    def compact(b: Builder, counts: Buffer, positions: Buffer) -> None:
        with independent(b, (length,)) as (i,), b.when(counts[i] < counts[i + 1]):
            b.store(positions[counts[i]], i)

    return te.compute((), lambda: counts[length], "total"), compact
