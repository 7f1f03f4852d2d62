"""Regions of interest and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tvmscript.importers.arrays import Array, R, constant, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import as_scalar, concat, integer, iota
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_choice, require_positive, require_rank

_MOST_SAMPLES = 4096  # Along each axis of a bin, as in `R.vision.roi_align`.


@converts("RoiAlign")
def _roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    modes = ("half_pixel", "output_half_pixel")
    require_choice(coordinate_transformation_mode, modes, "coordinate_transformation_mode")
    require_positive(min(size := (output_height, output_width)), "the output's size")
    require_rank(rois.type, 2, "rois")
    corners = widened(checked_shape(rois, (rois.shape[0], 4), "rois"))
    images = checked_shape(batch_indices, rois.shape[:1], "batch_indices")
    if aligned := coordinate_transformation_mode == "half_pixel":
        corners, spatial_scale = corners * spatial_scale - 0.5, 1.0
    if mode == "max":
        return _greatest_share(x, corners * spatial_scale, images, size, sampling_ratio, aligned)
    regions = concat([images.astype(corners.dtype)[:, None], corners], 1)
    settings = spatial_scale, sampling_ratio or -1, aligned
    return R.vision.roi_align(widened(x), regions, size, *settings, mode=mode).astype(x.dtype)


def _greatest_share(
    x: Array, corners: Array, images: Array, size: Sequence[int], ratio: int, aligned: bool
) -> Array:
    """ONNX's mode "max", as its own cases define it: the greatest of the weighted pixels that a
    bin's samples are made of, where Relax takes the greatest of the samples."""
    require_rank(x.type, 4)
    (rows, down), (columns, across) = (
        _shares(corners[:, 1 - at], corners[:, 3 - at], x.shape[2 + at], size[at], ratio, aligned)
        for at in (0, 1)
    )
    height, width = map(scalar, x.shape[2:])
    rows = (images.astype(INT64)[:, None, None] * height + rows)[..., None, None]
    pixels = x.moveaxis(1, -1).reshape(x.shape[0] * x.shape[2] * x.shape[3], x.shape[1])
    values = R.take(widened(pixels), rows * width + columns[:, None, None], 0)
    weights = down[..., None, None] * across[:, None, None]
    return R.max(values * weights[..., None], [2, 4]).moveaxis(-1, 1).astype(x.dtype)


def _shares(
    start: Array, end: Array, extent: Dim, bins: int, ratio: int, aligned: bool
) -> tuple[Array, Array]:
    """Along one axis, the two pixels of each sample and their weights, as (region, bin, pixel).
    A region with fewer samples than another repeats its last."""
    dtype, start, end = start.dtype, start[:, None, None], end[:, None, None]
    step = (end - start if aligned else R.maximum(end - start, 1)) / bins
    most: Dim = ratio
    count = constant(ratio, dtype)
    if ratio <= 0:
        count = R.clip(R.ceil(step), 0.0, float(_MOST_SAMPLES))
        most = integer(R.maximum(R.max(count), 1).astype(INT64), is_size=True)
    samples = (R.minimum(iota(most).astype(dtype), count - 1) + 0.5) * step / R.maximum(count, 1)
    at, last = (
        start + iota(bins).astype(dtype)[:, None] * step + samples,
        as_scalar(extent - 1, dtype),
    )
    is_inside = (at >= -1) & (at <= last + 1) & (count > 0)
    near = R.where(is_inside, R.minimum(R.maximum(at, 0), last), 0)
    low = R.floor(near)
    pixels = concat([low, R.minimum(low + 1, last)], -1).astype(INT64)
    weights = [R.where(is_inside, each, 0) for each in (1 - (near - low), near - low)]
    return pixels, concat(weights, -1)


@converts("MaxRoiPool")
def _max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Array:
    if len(pooled_shape) != 2:
        raise IRError("bad-attribute", f"pooled_shape must have 2 values, not {len(pooled_shape)}")
    return R.vision.roi_pool(x, rois, pooled_shape, spatial_scale)


@converts("NonMaxSuppression")
def _non_max_suppression(
    boxes: Array,
    scores: Array,
    limit: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    require_rank(scores.type, 3, "scores")
    boxes = checked_shape(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = concat([centres - halves, centres + halves], -1)
    if score_threshold is None:  # Every box takes part, even one whose score is -inf.
        scores = R.maximum(scores, float(np.finfo(scores.dtype.numpy()).min))
    settings = (
        constant(0, INT64) if limit is None else R.maximum(limit.reshape(), 0),
        constant(0, boxes.dtype) if iou_threshold is None else iou_threshold.reshape(),
        constant(-math.inf, scores.dtype) if score_threshold is None else score_threshold.reshape(),
    )
    rows = R.vision.all_class_non_max_suppression(boxes, scores, *settings)
    # The operator's type has a row for every score, but its result only those that were kept.
    return rows if rows.known is not None else Array.of(current().with_dims(rows.expr, [None, 3]))
