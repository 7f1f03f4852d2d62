"""Convolutions of (batch, channels, *space). `windows` says how their settings are given."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers.arrays import Array, apply
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.padding import pad
from tvmscript.importers.shapes import static
from tvmscript.importers.windows import along_axis, per_axis, sides, spatial_rank
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_positive, require_rank


def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    groups: int = 1,
    out_dtype: str | None = None,
) -> Array:
    """`weight` is (filters, channels / groups, *taps)."""
    rank = _rank(x, weight, groups)
    current().note_equal(x.shape[1], weight.shape[1] * groups)
    before, after = sides(padding, rank)
    fixed = static(before + after)
    if fixed is None or min(fixed) < 0:
        x, fixed = pad(x, before, after), [0] * 2 * rank
    window = per_axis(strides, rank, "strides"), fixed, per_axis(dilation, rank, "dilation")
    (result,) = apply(f"nn.conv{rank}d", x, weight, *window, groups, out_dtype=out_dtype)
    return with_bias(result, bias)


def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    output_padding: Sequence[int] = (),
    dilation: Sequence[int] = (),
    groups: int = 1,
) -> Array:
    """`weight` is (channels, filters / groups, *taps). `padding` is cut from the result."""
    rank = _rank(x, weight, groups)
    current().note_equal(x.shape[1], weight.shape[0])
    steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
    extra = per_axis(output_padding, rank, "output_padding", default=0)
    before, after = sides(padding, rank)
    fixed, name = static(before + after), f"nn.conv{rank}d_transpose"
    if fixed is not None and min(fixed) >= 0 and all(0 <= e < s for e, s in zip(extra, steps)):
        (result,) = apply(name, x, weight, steps, fixed, extra, gaps, groups)
    else:
        (whole,) = apply(name, x, weight, steps, dilation=gaps, groups=groups)
        result = pad(whole, [-low for low in before], [e - high for e, high in zip(extra, after)])
    return with_bias(result, bias)


def _rank(x: Array, weight: Array, groups: int) -> int:
    rank = spatial_rank(x)
    require_rank(weight.type, x.ndim, "the weight")
    require_positive(groups, "groups")
    return rank


def with_bias(x: Array, bias: Array | None) -> Array:
    """`x` plus a number for each channel."""
    if bias is None:
        return x
    return x + along_axis(checked_shape(bias, [x.shape[1]], "the bias"), 1, x.ndim)
