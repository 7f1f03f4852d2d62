"""Scaling a tensor along any of its axes, by nearest, linear or cubic interpolation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvmscript.importers.arrays import Array, R, apply, is_equal, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.functions import widened
from tvmscript.importers.shapes import as_scalar, integer, iota
from tvmscript.importers.windows import along_axis
from tvmscript.ir import scalars
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_choice

CROP = "tf_crop_and_resize"
# With these, an axis that keeps its length is left as it is.
_PLAIN = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_LAYOUTS = {4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


@dataclass(frozen=True)
class Interpolation:
    """The settings have the names and the meanings of those of ONNX's Resize."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0.0

    def __post_init__(self) -> None:
        require_choice(self.mode, _RADII, "mode")
        require_choice(self.nearest_mode, _ROUNDINGS, "nearest_mode")
        modes = (*_PLAIN, "tf_half_pixel_for_nn", CROP)
        require_choice(self.coordinate_transformation_mode, modes, "coordinate_transformation_mode")


class Target(NamedTuple):
    """What becomes of one axis. The arrays are scalars."""

    size: Dim
    # What coordinates are divided by, if that is not the ratio of the new size to the old.
    scale: Array | None = None
    # The start and the end of the part that `CROP` takes, as fractions of the axis.
    region: tuple[Array, Array] | None = None


def resize(x: Array, targets: Mapping[int, Target], how: Interpolation) -> Array:
    """`x` with the axes that `targets` names, counted from the front, scaled."""
    changed = {}
    for axis, (size, scale, region) in targets.items():
        size = current().size(size)
        is_exact = scale is None or _is_ratio(scale, size, x.shape[axis])
        is_whole = region is None or [_number(edge) for edge in region] == [0, 1]
        if not (is_exact and is_whole and is_equal(size, x.shape[axis])):
            changed[axis] = Target(size, None if is_exact else scale, region)
    if not changed:
        return x
    if (whole := _as_operator(x, changed, how)) is not None:
        return whole
    result = x if how.mode == "nearest" else widened(x) if x.dtype.is_float else x.astype(FLOAT64)
    is_beside = None
    # The last axis needs gathering, so it goes when the image is smallest.
    scales = (_number(each.scale) for each in changed.values() if each.scale is not None)
    shrinks = x.dtype.is_float and any(scale is not None and scale < 1 for scale in scales)
    for axis, target in sorted(changed.items(), reverse=not shrinks):
        positions = _positions(x.shape[axis], target, how.coordinate_transformation_mode)
        result = _interpolated(result, axis, positions, target, how)
        if how.coordinate_transformation_mode == CROP:
            last = as_scalar(x.shape[axis] - 1, positions.dtype)
            own = along_axis((positions < 0) | (positions > last), axis, x.ndim)
            is_beside = own if is_beside is None else is_beside | own
    if is_beside is not None:
        result = R.where(is_beside, how.extrapolation_value, result)
    if result.dtype.is_float and not x.dtype.is_float:
        result = R.clip(R.round(result), *map(float, x.dtype.limits))
    return result.astype(x.dtype)


def _number(value: Array) -> float | None:
    return value.numbers.item() if value.may_fold and value.numbers is not None else None


def _is_ratio(scale: Array, new: Dim, old: Dim) -> bool:
    """Whether `scale` is `new / old`, as nearly as its dtype can say."""
    if (number := _number(scale)) is None:
        return False
    if isinstance(new, int) and isinstance(old, int):
        return old == 0 or np.array(new / old, scale.dtype.numpy()).item() == number
    above, below = number.as_integer_ratio()
    return below < 1 << 16 and is_equal(new * below, old * above)


def _as_operator(x: Array, targets: Mapping[int, Target], how: Interpolation) -> Array | None:
    """`R.image.resize2d` or `resize3d`, where that means the same."""
    mode, facts = how.coordinate_transformation_mode, current().facts
    has_scales = any(target.scale is not None for target in targets.values())
    if mode not in _PLAIN or (has_scales and mode != "align_corners"):
        return None
    grows = all(facts.can_prove(each.size >= x.shape[axis]) for axis, each in targets.items())
    if how.mode != "nearest" and how.antialias and (has_scales or not grows):
        return None
    if how.mode == "cubic" and not x.dtype.is_float:  # It may overshoot the dtype's range.
        return None
    if x.ndim == 3 and targets.keys() == {2}:
        image = _as_operator(x[:, :, None], {3: targets[2]}, how)
        return None if image is None else R.squeeze(image, 2)
    for layout in _LAYOUTS.get(x.ndim, ()):
        spatial = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
        if targets.keys() <= set(spatial):
            return apply(
                f"image.resize{len(spatial)}d",
                x,
                [targets[axis].size if axis in targets else x.shape[axis] for axis in spatial],
                layout=layout,
                method="nearest_neighbor" if how.mode == "nearest" else how.mode,
                coordinate_transformation_mode=mode.removesuffix("_symmetric"),
                rounding_method=how.nearest_mode,
                cubic_alpha=how.cubic_coeff_a,
                cubic_exclude=int(how.exclude_outside),
            )[0]
    return None


def _positions(extent: Dim, target: Target, mode: str) -> Array:
    """Where each new element lies among the old ones.

    Whole numbers are multiplied before they are divided, so that ties are exact. A scale or a
    region is a rounded number, so what comes of it is rounded alike: 3 / 0.6 is 5, not just under.
    """
    size, scale, region = target
    pixel, old = iota(size).astype(FLOAT64), as_scalar(extent, FLOAT64)
    steps = as_scalar(scalars.maximum(size - 1, 1), FLOAT64)
    if mode == "align_corners":
        return pixel * (old - 1) / steps
    if mode == CROP:
        along = R.where(scalar(size) > 1, pixel / steps, 0.5)
        if region is not None:
            start, end = (edge.astype(FLOAT64) for edge in region)
            along = start + along * (end - start)
        return (along * (old - 1)).astype(FLOAT32).astype(FLOAT64)
    centre = pixel if mode == "asymmetric" else pixel + 0.5
    new = as_scalar(size, FLOAT64)
    if scale is None:
        found = centre * old / new
    else:
        found = centre / scale.astype(FLOAT64)
        if mode == "half_pixel_symmetric":
            found = found + (old - new / scale.astype(FLOAT64)) / 2
        found = found.astype(scale.dtype).astype(FLOAT64)
    found = found if mode in ("asymmetric", "tf_half_pixel_for_nn") else found - 0.5
    return R.where(scalar(size) > 1, found, 0) if mode == "pytorch_half_pixel" else found


def _interpolated(
    x: Array, axis: int, positions: Array, target: Target, how: Interpolation
) -> Array:
    if how.mode == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(how.nearest_mode)
        rounded = R.floor if how.nearest_mode in ("floor", "round_prefer_ceil") else R.ceil
        pixels = rounded(positions if shift is None else positions + shift)
        return R.take(x, pixels.astype(INT64), axis, "clip")
    pixels, weights = _taps(x.shape[axis], positions, target, how)
    weights = along_axis(weights.astype(x.dtype), axis + 1, x.ndim + 1)
    shares = R.take(x, pixels, axis, "clip") * weights
    # An axis that turns out not to change must not pass a NaN on to the next image or channel.
    if weights.numbers is None or not weights.numbers.all():
        shares = R.where(R.equal(weights, 0), 0, shares)
    return R.sum(shares, axis)


def _taps(extent: Dim, positions: Array, target: Target, how: Interpolation) -> Sequence[Array]:
    """The old elements that make up each new one, and their weights: a row for each tap."""
    radius: Dim = _RADII[how.mode]
    narrowing = None
    if how.antialias:  # The filter is stretched by as much as the axis shrinks.
        if target.scale is None:
            scale = as_scalar(target.size, FLOAT64) / as_scalar(scalars.maximum(extent, 1), FLOAT64)
        else:
            scale = target.scale.astype(FLOAT64)
        narrowing = R.where((scale > 0) & (scale < 1), scale, 1)
        # An empty result needs no taps, however small its scale.
        reach = R.where(scalar(target.size) > 0, R.ceil(_RADII[how.mode] / narrowing), 1)
        radius = current().size(integer(reach.astype(INT64), is_size=True))
    pixels = R.floor(positions).astype(INT64) + (iota(2 * radius) - scalar(radius - 1))[:, None]
    distance = R.abs(pixels.astype(FLOAT64) - positions)
    weights = _filter(distance if narrowing is None else distance * narrowing, how)
    if how.exclude_outside:
        weights = R.where((pixels >= 0) & (pixels < scalar(extent)), weights, 0)
    if how.exclude_outside or how.antialias:
        total = R.sum(weights, 0)
        weights = weights / R.where(R.equal(total, 0), 1, total)
    return pixels, weights


def _filter(distance: Array, how: Interpolation) -> Array:
    """The weight at a distance: a triangle, or Keys's cubic."""
    if how.mode == "linear":
        return R.maximum(1 - distance, 0)
    slope, d = how.cubic_coeff_a, R.minimum(distance, 2)
    near, far = (d * (slope + 2) - 1) * d - 1, R.square(d - 2) * slope
    return (d - 1) * R.where(d < 1, near, far)
