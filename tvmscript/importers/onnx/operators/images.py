"""Sampling images, and moving their blocks."""

from __future__ import annotations

from tvmscript.importers import blocks, sampling
from tvmscript.importers.arrays import Array
from tvmscript.importers.onnx.operators.windows import Ints, kernel_of, padding_of
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import integers
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import require_choice


@converts("GridSample")
def _grid_sample(
    x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str
) -> Array:
    # Before opset 20 the modes were "bilinear" and "bicubic".
    return sampling.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


@converts("AffineGrid")
def _affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    return sampling.affine_grid(theta, integers(size, are_sizes=True), bool(align_corners))


@converts("DeformConv")
def _deform_conv(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    padding = padding_of(x, kernel_of(x, weight, kernel_shape), "NOTSET", pads, strides, dilations)
    return sampling.deformable_convolution(
        x, weight, offsets, bias, mask, strides, padding, dilations, group, offset_group
    )


@converts("Col2Im")
def _col2im(
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    image, block = (integers(each, are_sizes=True) for each in (image_shape, block_shape))
    if len(image) != len(block) or not image:
        raise IRError("shape-mismatch", "image_shape and block_shape must have one length")
    return blocks.col2im(x, image, block, strides, pads, dilations)


@converts("DepthToSpace")
def _depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    require_choice(mode, ("DCR", "CRD"), "mode")
    return blocks.depth_to_space(x, blocksize, mode == "CRD")


@converts("SpaceToDepth")
def _space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    require_choice(mode, ("DCR", "CRD"), "mode")
    return blocks.space_to_depth(x, blocksize, mode == "CRD")
