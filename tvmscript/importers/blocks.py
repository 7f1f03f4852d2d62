"""Moving blocks of an image between its space and its channels."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.shapes import full
from tvmscript.importers.windows import (
    flat_positions,
    per_axis,
    sides,
    tap_positions,
    window_count,
)
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_positive, require_rank


def _divided(dim: Dim, parts: Dim) -> Dim:
    arith.require(dim % parts == 0, "a dimension of {} does not divide by {}", dim, parts)
    return dim // parts


def depth_to_space(x: Array, block: int, channels_first: bool = True) -> Array:
    """With `channels_first`, as in a pixel shuffle, a block's elements are adjacent channels."""
    require_rank(x.type, 4)
    require_positive(block, "the block size")
    if channels_first:
        return R.nn.pixel_shuffle(x, block)
    batch, depth, height, width = x.shape
    channels = _divided(depth, block * block)
    blocks = x.reshape(batch, block, block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, channels, height * block, width * block)


def space_to_depth(x: Array, block: int, channels_first: bool = True) -> Array:
    """The inverse of `depth_to_space`."""
    require_rank(x.type, 4)
    require_positive(block, "the block size")
    batch, channels = x.shape[:2]
    height, width = (_divided(dim, block) for dim in x.shape[2:])
    depth = (1, 3, 5) if channels_first else (3, 5, 1)
    blocks = x.reshape(batch, channels, height, block, width, block).transpose(0, *depth, 2, 4)
    return blocks.reshape(batch, channels * block * block, height, width)


def col2im(
    columns: Array,
    image: Sequence[Dim],
    block: Sequence[Dim],
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
) -> Array:
    """The sum of the blocks in (batch, channels * taps, windows), each laid on its window."""
    require_rank(columns.type, 3)
    rank = len(image)
    block = per_axis(block, rank, "the block")
    window = block, per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
    before, after = sides(padding, rank)
    counts = list(map(window_count, image, *window, before, after))
    columns = checked_shape(columns, (*columns.shape[:2], arith.product(counts)), "the data")
    lead = columns.shape[0], _divided(columns.shape[1], arith.product(block))
    places = flat_positions(map(tap_positions, counts, *window, before), image)
    places = places.transpose(*range(1, 2 * rank, 2), *range(0, 2 * rank, 2))
    area, planes, taps = arith.product(image), arith.product(lead), places.size
    # What falls in the padding is added to one more row, which is then dropped.
    zeros, shares = full((area + 1, planes), 0, columns.dtype), columns.reshape(planes, taps)
    sums = R.scatter_nd(zeros, places.reshape(taps, 1), shares.transpose(1, 0), "add")
    return sums[:-1].transpose(1, 0).reshape(*lead, *image)
