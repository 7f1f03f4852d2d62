"""The sliding windows that convolution and pooling share.

A setting of a window has a value for each spatial axis, or one for them all, or none for the
default. Padding may also have two for each: those before the axes, then those after.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tvmscript import arith
from tvmscript.importers.arrays import Array, R, is_equal, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.shapes import iota
from tvmscript.ir import scalars
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.nn.windows import Slide
from tvmscript.ops.rules import require_positive

T = TypeVar("T", int, Dim)


def spatial_rank(x: Array, most: int | None = 3) -> int:
    """The number of axes after the batch and the channels."""
    if x.ndim < 3:
        message = f"the data needs a batch, channels and a spatial axis, but its rank is {x.ndim}"
        raise IRError("rank-mismatch", message)
    if most is not None and x.ndim - 2 > most:
        raise IRError("unsupported", f"at most {most} spatial axes are supported, not {x.ndim - 2}")
    return x.ndim - 2


def per_axis(values: Sequence[T], rank: int, name: str, default: int = 1) -> list[T]:
    if len(values) not in (0, 1, rank):
        raise IRError("bad-attribute", f"{name} must have {rank} values, not {len(values)}")
    found = list(values) if len(values) == rank else [values[0] if values else default] * rank
    for value in found:
        if default == 1 and isinstance(value, int):
            require_positive(value, name)
    return found


def sides(padding: Sequence[Dim], rank: int) -> tuple[list[Dim], list[Dim]]:
    """The padding before each axis, and after."""
    widths = list(map(current().simplified, padding))
    if len(widths) == 2 * rank:
        return widths[:rank], widths[rank:]
    both = per_axis(widths, rank, "the padding of one side", default=0)
    return both, list(both)


def span(size: Dim, dilation: int) -> Dim:
    """The distance from a window's first tap to just past its last."""
    return (size - 1) * dilation + 1


def halves(totals: Sequence[Dim], more_after: bool) -> list[Dim]:
    """Padding that shares each of `totals` between the two sides of its axis."""
    small = [total // 2 for total in totals]
    large = [(total + 1) // 2 for total in totals]
    return small + large if more_after else large + small


def same_padding(
    x: Array,
    size: Sequence[Dim],
    strides: Sequence[int] = (),
    dilation: Sequence[int] = (),
    more_after: bool = True,
) -> list[Dim]:
    """The least padding that gives an axis of `n` elements `ceil(n / stride)` windows."""
    rank = spatial_rank(x, None)
    spans = map(span, per_axis(size, rank, "the kernel"), per_axis(dilation, rank, "dilation"))
    totals = [
        scalars.maximum(reach - 1 - (extent - 1) % stride, 0)
        for extent, reach, stride in zip(x.shape[2:], spans, per_axis(strides, rank, "strides"))
    ]
    return halves(list(map(current().simplified, totals)), more_after)


def window_count(
    extent: Dim, size: Dim, stride: int, dilation: int, before: Dim, after: Dim
) -> Dim:
    return Slide(size, stride, dilation, 0, 0).windows(extent + before + after)


def tap_positions(count: Dim, size: Dim, stride: Dim, dilation: int, before: Dim) -> Array:
    """Where each tap of each of `count` windows lies along an axis: a row for each window."""
    starts = iota(count) if is_equal(stride, 1) else iota(count) * scalar(stride)
    taps = iota(size) if dilation == 1 else iota(size) * dilation
    return starts[:, None] + (taps if is_equal(before, 0) else taps - scalar(before))


def flat_positions(tables: Iterable[Array], extents: Sequence[Dim]) -> Array:
    """From the `tap_positions` of each axis, those in the flattened axes, with a pair of axes for
    each table. A tap in the padding is just past the last element."""
    axes = [
        (table, scalar(extent), (table >= 0) & (table < scalar(extent)))
        for table, extent in zip(tables, extents)
    ]
    places, _, is_inside = axes[0]
    for table, extent, is_own in axes[1:]:
        places = places[..., None, None] * extent + table
        is_inside = is_inside[..., None, None] & is_own
    return R.where(is_inside, places, scalar(arith.product(extents)))


def along_axis(values: Array, axis: int, ndim: int) -> Array:
    """`values` such that its last axis lines up with `axis` of a tensor of rank `ndim`."""
    return values[(..., *[None] * (ndim - 1 - axis))]
