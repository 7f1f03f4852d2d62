"""Attention in one pass over the keys, by the online softmax of Milakov and Gimelshein.

Each row has the maximum of its scores so far. When that grows, the row's sums are scaled down to
what they would have been with it, and they are divided by the sum of the weights only at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import ml_dtypes
import numpy as np

from tvmscript import te
from tvmscript.backend.cuda.attention import LONGEST_SPAN, AttentionWriter, Span
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.matmul import Product, factors_of, tilings_for
from tvmscript.backend.cuda.multipliers import RUN, Run, Tiling
from tvmscript.backend.cuda.softmax import Softmax, as_softmax
from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import estimate, replaced
from tvmscript.backend.graph.masks import last_seen
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim

# For each width of the values: as many rows as registers and shared memory have room for, and
# fewer, for more blocks.
_TILINGS = (
    (Tiling(64, 32, 16, 128), Tiling(16, 64, 32, 128)),
    (Tiling(64, 64, 16, 128), Tiling(16, 64, 32, 128)),
    (Tiling(32, 128, 16, 128), Tiling(16, 128, 32, 128)),
)
_SPAN = 64
_LEAST = scalars.constant(np.finfo("float32").min.item(), FLOAT32)
# Weights are at most one. Moved to the top of float16's range, the small ones keep their digits.
_FLOAT16_GAIN = 2.0**15
_Operands: TypeAlias = tuple[Expr, Expr]


def write_attention(b: GpuBuilder, attention: Attention) -> None:
    softmax = as_softmax(GpuBuilder(b.graph, b.hardware), attention)
    keys, (column, width) = attention.scores.column[1], attention.result.column
    is_short = type(keys) is int and keys <= LONGEST_SPAN
    if softmax is None or (softmax.is_rounded and is_short):
        return AttentionWriter(b, attention).write()

    def write(tiling: Tiling) -> None:
        _OnlineWriter(b, attention, tiling, softmax).write()

    tilings = next((x for x in _TILINGS if estimate([width]) <= x[0].columns), _TILINGS[-1])
    # Only the rows are to be chosen, so the columns count as filling their tiles.
    filled = ceil_divide(width, tilings[0].columns) * tilings[0].columns
    choices = tilings_for(attention.result._replace(column=(column, filled)), tilings)
    b.choose([(condition, partial(write, tiling)) for condition, tiling in choices])


def _first_seen(attention: Attention) -> Expr | None:
    """Where a row's sliding window starts. With rows and keys counted backwards, it ends there."""
    scores, row, key = attention.scores, attention.scores.rows[0][0], attention.scores.column[0]
    stage = scores.stage.rewritten(lambda formulas: replaced(formulas, {row: -row, key: -key}))
    last = last_seen(attention._replace(scores=scores._replace(stage=stage)))
    return None if last is None else -replaced(last, {row: -row})


def _exp(exponent: Expr) -> Expr:
    return prim.intrinsic("exp", FLOAT32, exponent)


class _RescaledProduct(Product):
    """Sums that each span adds to, after multiplying them by a factor for each row."""

    def start(self, factor: Callable[[Dim], Expr]) -> None:
        count = self.tiling.rows * self.tiling.columns // self.tiling.threads
        self._factor, self._earlier = factor, self.b.allocate("earlier", [count], FLOAT32)
        self.b.store_unrolled(count, lambda at: (self._earlier[at], 0))
        self.clear(_SPAN)

    def sum_at(self, run: Run, lane: Dim) -> Expr:
        return self._earlier[run.number * RUN + lane] * self._factor(run.row)

    def end_span(self) -> None:
        with self.multiplier.runs() as run, self.b.unrolled(RUN, "lane") as lane:
            total = self.sum_at(run, lane) + run.sums[run.start + lane]
            self.b.store(self._earlier[run.number * RUN + lane], total)
        self.multiplier.clear()


class _OnlineWriter(AttentionWriter):
    def __init__(
        self, b: GpuBuilder, attention: Attention, tiling: Tiling, softmax: Softmax
    ) -> None:
        super().__init__(b, attention, tiling, _SPAN)
        b.note("online softmax")
        self.softmax = softmax
        row, self._all_spans = self.first.rows[0][0], self.spans
        self.skipped: Dim = 0  # Spans before those that a row of this block sees.
        if (last := last_seen(attention)) is not None:
            b.note("masked keys skipped")
            bottom = scalars.minimum(self.top + tiling.rows, self.height) - 1
            seen = scalars.maximum(b.at(last, {row: bottom}) + 1, 0)
            spans = scalars.minimum(ceil_divide(seen, _SPAN), self.spans)
            self.spans = b.index("spans", spans, self.spans + 1)
        if (first := _first_seen(attention)) is not None:
            hidden = scalars.maximum(b.at(first, {row: self.top}), 0)
            self.skipped = b.index("skipped", hidden // _SPAN)
        self.peak = b.variable("peak", softmax.peak.reducer.identity)
        self.shift = b.variable("shift", _LEAST)  # It is finite even if all scores are -inf.
        self.total = b.variable("total", 0, FLOAT32)  # Of this thread's own keys.

    def write(self) -> None:
        self.prepare_scores()
        if self.softmax.is_rounded:
            self._in_two_passes()
        else:
            self._in_one_pass()

    @contextmanager
    def each_span(self) -> Iterator[Span]:
        with self.b.counting(self.spans - self.skipped, "step") as step:
            number = self.b.index("span", self.skipped + step, self._all_spans)
            span = Span(number, self.b.part("count", self.keys, number * _SPAN, _SPAN))
            self.compute_scores(span)
            yield span

    def _weigh(self, span: Span) -> Expr:
        """Replace the scores by their powers. Gives the factor for the sums of earlier spans."""
        b, stage = self.b, self.softmax.peak
        ((key, _),) = stage.over
        formulas = self.held_at(self.own_row, key), b.term(stage, self.point_of(stage))
        (held, x), loops = self.over(span, formulas, key)

        def sweep(target: Expr, value: Expr) -> None:
            with b.only_if(self.has_row):
                self.team.sweep(loops, held, partial(b.at, (target, value)))

        sweep(self.peak, stage.reducer.combine(self.peak, x))
        self.team.combine(stage, self.peak)
        shift = b.bind("shift", scalars.maximum(self._written_shift(), _LEAST))
        factor = b.bind("factor", _exp(self.shift - shift))
        b.store(self.shift, shift)
        added = b.variable("added", 0, FLOAT32)
        sweep(held, _exp(x - shift))
        sweep(added, added + held)
        b.store(self.total, self.total * factor + added)
        return factor

    def _written_shift(self) -> Expr:
        return self.b.at(self.softmax.shift, {self.softmax.peak.accumulator: self.peak})

    def _in_two_passes(self) -> None:
        """Weights that the program rounds must be divided first, so their sum needs a pass."""
        b, (peak, total, *_) = self.b, self.softmax
        with self.each_span() as span:
            self._weigh(span)
        self.team.combine(total, self.total)
        for stage, value in ((peak, self.peak), (total, self.total)):
            b.hold(stage, b.at(b.body(stage, self.point_of(stage)), {stage.accumulator: value}))
        self.mix_values()

    def _in_one_pass(self) -> None:
        b, softmax = self.b, self.softmax
        factors = b.allocate("factors", [self.tiling.rows], FLOAT32, "shared")

        def publish(factor: Expr) -> None:
            with b.only_if(self.team.member == 0):
                b.store(factors[self.own_row - self.top], factor)
            b.barrier()

        product, pieces, gain = self._product_with_values()
        product.start(factors.__getitem__)
        with self.each_span() as span:
            publish(self._weigh(span))
            for piece in pieces:
                product.left.formula, product.right.formula = piece
                self.add_span(product, span)
            product.end_span()
        self.team.combine(softmax.total, self.total)
        divisor = b.at(softmax.divisor, {softmax.total.accumulator: self.total})
        # The shifts differ only for a row of -inf, which then gives NaN, as the program does.
        scale = _exp(self.shift - self._written_shift()) / (divisor * gain)
        b.barrier()
        publish(scalars.if_then_else(self.keys > 0, scale, scalars.cast(0, FLOAT32)))
        self.store_result(product)

    def _product_with_values(self) -> tuple[_RescaledProduct, list[_Operands], float]:
        """The second product, and operands for it whose products add up to the wanted one, times
        the number that comes last."""
        b, parts, dtype = self.b, self.second, self.second.right.decoded.dtype
        weight = self.read_weights()
        left = parts.left._replace(decoded=scalars.cast(parts.left.element, dtype))
        narrow = parts._replace(left=left)
        is_narrow = dtype.bits == 16 and parts.stage.tensor.dtype is dtype
        is_narrow = is_narrow and narrow.instruction(b.hardware.features).operand is dtype
        factors = factors_of(b, narrow if is_narrow else parts).at(b, self.batch)
        product = _RescaledProduct(b, factors, parts.rows, parts.column, self.tiling, self.thread)
        if not is_narrow:
            return product, [(factors.left, factors.right)], 1.0
        gain = _FLOAT16_GAIN if dtype == "float16" else 1.0
        return product, _in_two_pieces(weight * gain, factors.right), gain


def _in_two_pieces(weight: Expr, value: Expr) -> list[_Operands]:
    """A float32 weight in the 16-bit dtype of `value`, and what the rounding lost. So tensor cores
    do the work, and the result is still right to its last place.

    An infinite value must meet only a piece that has the weight's sign. The first piece is kept
    from underflowing, and the second, which may be zero or negative, gets only finite values.
    """
    dtype = value.dtype
    least = float(ml_dtypes.finfo(dtype.numpy()).smallest_normal)
    first = scalars.cast(te.select(weight > 0, te.maximum(weight, least), weight), dtype)
    rest = scalars.cast(weight - scalars.cast(first, FLOAT32), dtype)
    return [(first, value), (rest, te.select(te.isinf(value), te.const(0, dtype), value))]
