"""Moving blocks of an image between its space and its channels."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers.arrays import Array, R, scalar
from tvmscript.importers.shapes import iota
from tvmscript.importers.windows import along_axis, per_axis, shaped, sides, window_count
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
    columns = shaped(columns, (*columns.shape[:2], arith.product(counts)), "the data")
    lead = columns.shape[0], _divided(columns.shape[1], arith.product(block))
    paired = [2 + axis + part for axis in range(rank) for part in (0, rank)]
    result = columns.reshape(*lead, *block, *counts).transpose(0, 1, *paired)
    result = result.reshape(*lead, *(size * count for size, count in zip(block, counts)))
    axes = zip(image, *window, before, counts)
    for axis, (extent, size, stride, gap, low, count) in enumerate(axes, start=2):
        # For each tap and each element: where a window would start that has that tap there.
        tap = iota(size)[:, None]
        start = iota(extent) + scalar(low) - tap * gap
        exists = R.equal(start % stride, 0) & (start >= 0) & (start < scalar(count * stride))
        shares = R.take(result, tap * scalar(count) + start // stride, axis, "clip")
        result = R.sum(R.where(along_axis(exists, axis + 1, shares.ndim), shares, 0), axis)
    return result
