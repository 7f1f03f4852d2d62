"""Sliding windows, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.tir import IterVar
from tvmscript.ir.types import Dim, Dims
from tvmscript.ops.parameters import Ints
from tvmscript.ops.rules import require_positive


def complete(attrs: dict[str, Any], rank: int, layout: str) -> None:
    """Give each attribute of a window a value for every spatial axis, and `padding` two."""
    for name in ("pool_size", "output_size", "strides", "dilation", "output_padding", "padding"):
        values = attrs.get(name)
        if values is None:
            continue
        length = 2 * rank if name == "padding" else rank
        if len(values) not in (1, rank, length):
            counts = " or ".join(map(str, sorted({1, rank, length})))
            message = f"{name} must have {counts} values, not {len(values)}"
            raise IRError("bad-attribute", message, argument=name)
        if name in ("pool_size", "strides", "dilation"):
            require_positive(min(values), name)
        attrs[name] = values * (length // len(values))
    if attrs["out_layout"] is None:
        attrs["out_layout"] = attrs[layout]


class Slide(NamedTuple):
    """How a window of `size` taps moves along one axis, padded `before` and `after`."""

    size: Dim
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> Dim:
        """The distance from the first tap to just past the last."""
        return (self.size - 1) * self.dilation + 1

    def position(self, window: Expr, tap: Expr) -> Expr:
        """Where a tap of a window lies in the padded axis."""
        return window * self.stride + tap * self.dilation

    def windows(self, extent: Dim, ceil_mode: bool = False) -> Dim:
        """How many windows fit. With `ceil_mode` the last may overhang the padding, but it is
        dropped if it starts past the data."""
        room = extent + self.before + self.after - self.span + ceil_mode * (self.stride - 1)
        last = arith.simplify(room // self.stride)
        count = arith.simplify(last + 1)
        slack = self.after - self.span + self.stride - 1
        if ceil_mode and slack >= 0:
            spare = arith.simplify(room % self.stride)
            is_past = spare <= slack if slack else spare == 0
            if (is_dropped := arith.decide(is_past)) is None:
                count = te.if_then_else(is_past, last, count)
            elif is_dropped:
                count = last
        message = "a window that spans {} does not fit in a dimension of {}"
        arith.require(count >= 0, message, self.span, extent)
        return count


def slides(sizes: Dims, strides: Ints, dilation: Ints, padding: Ints) -> list[Slide]:
    return list(map(Slide, sizes, strides, dilation, padding, padding[len(sizes) :]))


def covering(
    moves: Sequence[Slide], place: Sequence[Expr], counts: Dims
) -> tuple[list[IterVar], list[Expr], Expr]:
    """The windows that cover the element at `place`, of the `counts` that there are.

    Returns reduction axes over the taps, the window that would have each tap there, and the
    condition that it exists.
    """
    taps = [te.reduce_axis(move.size, f"k{axis}") for axis, move in enumerate(moves)]
    found, tests = [], []
    for move, index, tap, count in zip(moves, place, taps, counts):
        start = index + move.before - tap.var * move.dilation
        found.append(start // move.stride)
        tests += [start % move.stride == 0, found[-1] >= 0, found[-1] < count]
    return taps, found, te.all(*tests)


def padded(data: te.Tensor, moves: Sequence[Slide], value: Scalar = 0) -> te.Tensor:
    """`data` with its last axes padded."""
    plain = [0] * (data.ndim - len(moves))
    return te.pad(data, plain + [m.before for m in moves], plain + [m.after for m in moves], value)


def padded_array(array: np.ndarray, widths: Sequence[Sequence[int]], **how: Any) -> np.ndarray:
    """`np.pad` of the last axes, where a negative width removes elements."""
    widths = [(0, 0)] * (array.ndim - len(widths)) + list(widths)
    if not any(map(any, widths)):
        return array
    grown = np.pad(array, np.maximum(widths, 0), **how)
    kept = (slice(max(-low, 0), high if high < 0 else None) for low, high in widths)
    return grown[tuple(kept)]


def window_view(array: np.ndarray, sizes: Ints, strides: Ints, dilation: Ints) -> np.ndarray:
    """A view in which the last axes are replaced by the taps' axes and then the windows'."""
    lead = array.ndim - len(sizes)
    counts = [
        len(range(0, extent - (size - 1) * gap, stride))
        for extent, size, stride, gap in zip(array.shape[lead:], sizes, strides, dilation)
    ]
    steps = np.array(array.strides[lead:])
    return np.lib.stride_tricks.as_strided(
        array,
        (*array.shape[:lead], *sizes, *counts),
        (*array.strides[:lead], *steps * dilation, *steps * strides),
    )
