"""Reading an image of (batch, channels, *space) at places that are data."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.convolution import with_bias
from tvmscript.importers.functions import widened
from tvmscript.importers.shapes import as_scalar, concat, full
from tvmscript.importers.windows import (
    per_axis,
    sides,
    spatial_rank,
    tap_positions,
    window_count,
)
from tvmscript.ir.dtype import FLOAT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_choice, require_positive, require_rank

_METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def grid_sample(
    x: Array,
    grid: Array,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Array:
    """`grid` is (batch, *points, coordinates), with that of the last axis first."""
    require_choice(mode, _METHODS, "mode")
    require_choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    rank = spatial_rank(x)
    require_rank(grid.type, x.ndim, "the grid")
    grid = checked_shape(grid, (x.shape[0], *grid.shape[1:-1], rank), "the grid")
    if rank == 1:
        flat = concat([grid, full(grid.shape, 0, grid.dtype)], -1)[:, None]
        return R.squeeze(grid_sample(x[:, :, None], flat, mode, padding_mode, align_corners), 2)
    # Mixed integers are rounded towards zero, where Relax would round them to the nearest.
    image = x if x.dtype.is_float or mode == "nearest" else x.astype(FLOAT64)
    settings = _METHODS[mode], "NCHW" if rank == 2 else "NCDHW", padding_mode, align_corners
    return R.image.grid_sample(image, grid.moveaxis(-1, 1), *settings).astype(x.dtype)


def affine_grid(theta: Array, size: Sequence[Dim], align_corners: bool = False) -> Array:
    """The grid for `grid_sample`. `size` is the shape of the image that it is to give."""
    if len(size) not in (4, 5):
        raise IRError("rank-mismatch", f"size must have 4 or 5 elements, not {len(size)}")
    theta = checked_shape(theta, (size[0], len(size) - 2, len(size) - 1), "theta")
    return R.image.affine_grid(theta, list(map(current().size, size[2:])), align_corners).moveaxis(
        1, -1
    )


def deformable_convolution(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
    dilation: Sequence[int] = (),
    groups: int = 1,
    offset_groups: int = 1,
) -> Array:
    """A convolution whose taps are moved by `offsets` and weighted by `mask`. The channels of
    `offsets` count through the offset groups, the taps and the axes."""
    rank = spatial_rank(x)
    require_rank(weight.type, x.ndim, "the weight")
    require_positive(min(groups, offset_groups), "the number of groups")
    x = checked_shape(x, (x.shape[0], weight.shape[1] * groups, *x.shape[2:]), "the data")
    (batch, channels, *extents), (filters, depth, *kernel) = x.shape, weight.shape
    for count, parts in ((channels, offset_groups), (filters, groups)):
        arith.require(count % parts == 0, "{} channels do not divide into {} groups", count, parts)
    window = kernel, per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
    before, after = sides(padding, rank)
    counts = list(map(window_count, extents, *window, before, after))
    taps, places, images = arith.product(kernel), arith.product(counts), batch * offset_groups
    offsets = checked_shape(offsets, (batch, offset_groups * taps * rank, *counts), "the offsets")
    moves = widened(offsets).reshape(images, *kernel, rank, *counts).moveaxis(rank + 1, 0)
    coordinates = []
    for axis, table in enumerate(map(tap_positions, counts, *window, before)):
        others = [at for at in range(2 * rank) if at % rank != axis]
        regular = R.expand_dims(table.transpose(1, 0), others).astype(moves.dtype)
        centres = (moves[axis] + regular) * 2 + 1
        coordinates.append(centres / as_scalar(extents[axis], moves.dtype) - 1)
    grid = R.stack(coordinates[::-1], -1).reshape(images, *[1] * (rank - 1), taps * places, rank)
    samples = grid_sample(widened(x).reshape(images, channels // offset_groups, *extents), grid)
    if mask is not None:
        mask = checked_shape(mask, (batch, offset_groups * taps, *counts), "the mask")
        samples = samples * widened(mask).reshape(images, 1, *samples.shape[2:])
    columns = samples.astype(x.dtype).reshape(batch, groups, depth * taps, places)
    products = weight.reshape(groups, filters // groups, depth * taps) @ columns
    return with_bias(products.reshape(batch, filters, *counts), bias)
