"""Pooling of (batch, channels, *space). `windows` says how the settings are given."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers.arrays import Array, R, apply, scalar
from tvmscript.importers.functions import widened
from tvmscript.importers.padding import pad
from tvmscript.importers.shapes import full, static
from tvmscript.importers.windows import flat_positions, per_axis, sides, spatial_rank, tap_positions
from tvmscript.ir.types import Dim


def _pool(
    kind: str,
    x: Array,
    size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> Array:
    rank = spatial_rank(x)
    taps, steps = per_axis(size, rank, "the kernel"), per_axis(strides, rank, "strides")
    gaps, (before, after) = per_axis(dilation, rank, "dilation"), sides(padding, rank)

    def pooled(data: Array, widths: Sequence[int] = (0,)) -> Array:
        window = (taps, steps, widths, gaps, ceil_mode, count_include_pad)
        return apply(f"nn.{kind}_pool{rank}d", data, *window)[0]

    if (fixed := static(before + after)) is not None:
        return pooled(x, fixed)
    assert not ceil_mode, "symbolic padding already makes room for the last window"
    if kind == "max":
        lowest = -math.inf if x.dtype.is_float else x.dtype.limits[0]
        return pooled(pad(x, before, after, value=lowest))
    if count_include_pad:
        return pooled(pad(x, before, after))
    wide = widened(x)
    inside = pad(full((1, 1, *x.shape[2:]), 1, wide.dtype), before, after)
    return (pooled(pad(wide, before, after)) / pooled(inside)).astype(x.dtype)


def max_pool(
    x: Array,
    size: Sequence[int],
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    ceil_mode: bool = False,
) -> Array:
    return _pool("max", x, size, strides, padding, dilation, ceil_mode)


def avg_pool(
    x: Array,
    size: Sequence[int],
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Array:
    return _pool("avg", x, size, strides, padding, dilation, ceil_mode, count_include_pad)


def max_pool_with_indices(
    x: Array,
    size: Sequence[int],
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    """With where each window first has its greatest element, in the flattened spatial axes."""
    peaks, rank = max_pool(x, size, strides, padding, dilation, ceil_mode), x.ndim - 2
    settings = (per_axis(each, rank, "the window") for each in (size, strides, dilation))
    tables = map(tap_positions, peaks.shape[2:], *settings, sides(padding, rank)[0])
    places, area = flat_positions(tables, x.shape[2:]), arith.product(x.shape[2:])
    values = R.take(x.reshape(*x.shape[:2], area), places, 2, "clip")
    taps = list(range(3, values.ndim, 2))
    is_peak = R.equal(values, R.expand_dims(peaks, taps))
    if x.dtype.is_float:
        is_peak = is_peak | R.isnan(values)
    return peaks, R.min(R.where(is_peak, places, scalar(area)), taps)


def lp_pool(
    x: Array,
    p: float,
    size: Sequence[int],
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    ceil_mode: bool = False,
) -> Array:
    """The p-norm of each window."""
    powers, window = R.abs(widened(x)) ** p, (size, strides, padding, dilation, ceil_mode)
    return (sum_pool(powers, *window) ** (1 / p)).astype(x.dtype)


def sum_pool(
    x: Array,
    size: Sequence[int],
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    ceil_mode: bool = False,
) -> Array:
    means = avg_pool(x, size, strides, padding, dilation, ceil_mode, count_include_pad=True)
    rank = x.ndim - 2
    taps = per_axis(size, rank, "the kernel")
    if not ceil_mode:
        return means * math.prod(taps)
    # The last window may overhang the padding, and then its mean is of fewer taps.
    counts, (before, after) = scalar(1), sides(padding, rank)
    settings = (per_axis(each, rank, "the window") for each in (strides, dilation))
    tables = map(tap_positions, means.shape[2:], taps, *settings, before)
    for extent, high, table in zip(x.shape[2:], after, tables):
        counts = counts[..., None] * R.sum((table < scalar(extent + high)).astype("int64"), 1)
    return means * counts.astype(x.dtype)


def max_unpool(x: Array, indices: Array, shape: Sequence[Dim], axis: int = 2) -> Array:
    """Zeros of `shape`, with `x` at `indices`, which count through the axes from `axis` on."""
    flat = (*x.shape[:axis], arith.product(x.shape[axis:]))
    zeros = full((*shape[:axis], arith.product(shape[axis:])), 0, x.dtype)
    places = indices.with_shape(x.shape).reshape(*flat)
    return R.scatter_elements(zeros, places, x.reshape(*flat), axis).reshape(*shape)
