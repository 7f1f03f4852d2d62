"""A transposed convolution as ordinary ones, which do no work on the gaps between strides.

Results that are a stride apart, a phase, all get the same taps. So each phase is a convolution of
the data with those taps, and the result interleaves the phases.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tvmscript import arith, te
from tvmscript.ir.core import Condition, Expr
from tvmscript.ir.scalars import ceil_divide, select
from tvmscript.ir.types import Dim, Dims
from tvmscript.ops.nn.windows import Slide


class _Phases(NamedTuple):
    """A `number` of phases of one axis that have equally many `taps`. A phase is known by its
    first tap, and these are from `first` on."""

    first: int
    number: int
    taps: Dim


def _at_least_zero(width: Dim) -> Dim:
    return arith.simplify(te.maximum(arith.simplify(width), 0))


class _Axis:
    """The taps of a phase are `period` apart, and read data that are `gap` apart. Its element
    number `q` is the result at `q * stride + phase * dilation`, before the padding is cut."""

    def __init__(self, move: Slide, length: Dim, result: Dim) -> None:
        self.move, self.common = move, math.gcd(move.stride, move.dilation)
        self._data_length = length
        self.period, self.gap = move.stride // self.common, move.dilation // self.common
        size, period = move.size, self.period
        if isinstance(size, int):
            few, longer = divmod(size, period)
            kinds = _Phases(0, longer, few + 1), _Phases(longer, period - longer, few)
            self.phases = [each for each in kinds if each.number and each.taps]
        else:
            self.phases = [
                _Phases(phase, 1, ceil_divide(size - phase, period)) for phase in range(period)
            ]
        self.has_no_gaps = sum(each.number for each in self.phases) == move.stride
        # The elements that the result keeps.
        self.start = (move.before - (period - 1) * move.dilation - self.common) // move.stride + 1
        self.length = arith.simplify((result + move.before - 1) // move.stride + 1 - self.start)
        self.before = _at_least_zero((ceil_divide(size, period) - 1) * self.gap - self.start)
        self.after = _at_least_zero(self.start + self.length - length)

    def tap(self, phases: _Phases, phase: Dim, step: Dim) -> Dim:
        """The taps are taken from the last, so that the data are read forwards."""
        return phases.first + phase + (phases.taps - 1 - step) * self.period

    def source(self, phases: _Phases, element: Dim, step: Dim) -> Dim:
        """Where that tap reads the padded data."""
        return element + self.start + self.before - (phases.taps - 1 - step) * self.gap

    def has_data(self, source: Dim) -> Condition:
        return te.all(source >= self.before, source - self.before < self._data_length)

    def locate(self, index: Expr) -> tuple[Dim, Dim, Condition]:
        """The phase and the element of a result, and whether it is in any phase."""
        place = index + self.move.before
        phase = place // self.common * pow(self.gap, -1, self.period) % self.period
        shifted = place if self.move.dilation == 1 else place - phase * self.move.dilation
        return phase, shifted // self.move.stride - self.start, place % self.common == 0


def transposed(
    data: te.Tensor, weight: te.Tensor, groups: int, moves: Sequence[Slide], dims: Dims
) -> te.Tensor:
    """The result, of `dims`. Phases with as many taps are the filters of one convolution."""
    axes = list(map(_Axis, moves, data.shape[2:], dims[2:]))
    padded = te.pad(data, [0, 0, *(x.before for x in axes)], [0, 0, *(x.after for x in axes)])
    depth, filters = arith.simplify(weight.shape[0] // groups), weight.shape[1]

    def convolution(kind: Sequence[_Phases]) -> te.Tensor:
        channel = te.reduce_axis(depth, "c")
        steps = [te.reduce_axis(each.taps, f"k{at}") for at, each in enumerate(kind)]
        columns = (groups, *(each.number for each in kind), filters)

        def element(n: Expr, column: Expr, *place: Expr) -> Expr:
            group, *phase, o = te.unflatten_index(column, columns)
            c, at = group * depth + channel.var, [step.var for step in steps]
            source = list(map(_Axis.source, axes, kind, place, at))
            term = padded[n, c, *source] * weight[c, o, *map(_Axis.tap, axes, kind, phase, at)]
            # The operator has no such padding, so an infinite weight must not meet it.
            is_real = te.all(*map(_Axis.has_data, axes, source))
            return te.sum(select(is_real, term, te.const(0, term.dtype)), [channel, *steps])

        shape = (dims[0], arith.product(columns), *(axis.length for axis in axes))
        return te.compute(shape, element, "phases")

    kinds = list(itertools.product(*(axis.phases for axis in axes)))
    results = list(map(convolution, kinds))

    def element(n: Expr, o: Expr, *place: Expr) -> Expr:
        group, own = (0, o) if groups == 1 else te.unflatten_index(o, (groups, filters))
        phase, elements, tests = zip(*map(_Axis.locate, axes, place))
        value = None if all(axis.has_no_gaps for axis in axes) else te.const(0, data.dtype)
        for kind, result in zip(kinds, results):
            within = [at - each.first for at, each in zip(phase, kind)]
            columns = (groups, *(each.number for each in kind), filters)
            found = result[n, te.flat_index([group, *within, own], columns), *elements]
            inside = (te.all(at >= 0, at < each.number) for at, each in zip(within, kind))
            value = (
                found if value is None else te.if_then_else(te.all(*tests, *inside), found, value)
            )
        assert value is not None
        return value

    return te.compute(dims, element, "conv_transpose")
