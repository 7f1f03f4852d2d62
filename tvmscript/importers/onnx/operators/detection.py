"""Regions of interest and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tvmscript.importers.arrays import Array, R, constant
from tvmscript.importers.builder import current
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import concat
from tvmscript.importers.windows import shaped
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import require_choice, require_positive, require_rank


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
    corners = widened(shaped(rois, (rois.shape[0], 4), "rois"))
    images = shaped(batch_indices, rois.shape[:1], "batch_indices")
    if aligned := coordinate_transformation_mode == "half_pixel":
        corners, spatial_scale = corners * spatial_scale - 0.5, 1.0
    regions = concat([images.astype(corners.dtype)[:, None], corners], 1)
    settings = spatial_scale, sampling_ratio or -1, aligned
    return R.vision.roi_align(widened(x), regions, size, *settings, mode=mode).astype(x.dtype)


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
    boxes = shaped(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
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
