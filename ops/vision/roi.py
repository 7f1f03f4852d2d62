"""Pooling regions of interest to a fixed size. A region is a row: image, x1, y1, x2, y2."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim, TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.parameters import Ints
from tvmscript.ops.rules import require_choice, require_rank, tensor_of
from tvmscript.ops.samples import case, f32
from tvmscript.ops.vision.interpolation import interpolation_dtype
from tvmscript.runtime import numerics
from tvmscript.tir.builder import Builder

# By default a bin has one sample for each pixel. The limit bounds the time for a huge region.
_MAX_SAMPLES = 4096
# Corners are clamped to this many pixels, up to which float32 holds every integer.
_MAX_COORDINATE = float(1 << 24)
_REGIONS = f32(3, 5, values=[[0, 0.5, 1, 4, 3.2], [1, -3, -2, 9, 20], [1, 2, 2, 2, 2]])


def _pooled(data: TensorType, rois: TensorType, size: Ints, layout: str) -> TensorType:
    require_rank(data, 4)
    require_rank(rois, 2, "rois")
    if len(size) != 2 or min(size) < 0:
        message = f"pooled_size is a height and a width, not {list(size)}"
        raise IRError("bad-attribute", message, argument="pooled_size")
    if rois.dims is not None:
        arith.require(rois.dims[1] == 5, "a region has 5 numbers, not {}", rois.dims[1])
    if data.dims is None or rois.dims is None:
        return tensor_of(None, data.dtype, 4)
    count, channels = rois.dims[0], data.dims[layout.index("C")]
    dims = (count, channels, *size) if layout == "NCHW" else (count, *size, channels)
    return tensor_of(dims, data.dtype)


def _as_pair(attrs: dict[str, Any]) -> None:
    if len(attrs["pooled_size"]) == 1:
        attrs["pooled_size"] *= 2


def _image_of(region: np.ndarray, data: np.ndarray) -> np.ndarray:
    return data[numerics.checked_index(numerics.cast(region[0], INT64), len(data))]


class _Bin(NamedTuple):
    """One bin of one region, while its statements are written. Pairs are in the order y, x."""

    builder: Builder
    spans: tuple[tuple[Expr, Expr], ...]  # Where the region starts and ends.
    position: tuple[Expr, ...]
    extents: tuple[Dim, Dim]
    channels: Dim
    pixel: Callable[[Expr, Expr, Expr], Expr]  # Of y, x and the channel.
    result: Callable[[Expr], Expr]

    def update(self, formula: Callable[[Expr, Expr], Scalar]) -> None:
        """Set the result for each channel to `formula(result, channel)`."""
        with self.builder.loop(self.channels, "channel") as channel:
            self.builder.store(self.result(channel), formula(self.result(channel), channel))


def _pool_regions(
    data: te.Tensor, rois: te.Tensor, size: Ints, layout: str, fill: Callable[[_Bin], None]
) -> te.Tensor:
    """Channels go innermost, so that what depends on the position is computed once for all."""
    source = data if layout == "NHWC" else te.transpose(data, (0, 2, 3, 1))
    count, (images, height, width, channels) = rois.shape[0], source.shape
    has_pixels = te.all(images > 0, height > 0, width > 0)
    arith.require(te.any(count == 0, has_pixels), "there are regions, but no image to pool")
    real = interpolation_dtype(data.dtype)

    @te.procedure([source.astype(real), rois.astype(real)], ((count, *size, channels), real))
    def pooled(b: Builder, pixels: Buffer, boxes: Buffer, bins: Buffer) -> None:
        with b.loop(count, "region", ForKind.PARALLEL) as row, b.grid(size, "bin") as position:
            image = b.bind("image", te.checked_index(te.cast(boxes[row, 0], INT64), images))
            fill(
                _Bin(
                    b,
                    ((boxes[row, 2], boxes[row, 4]), (boxes[row, 1], boxes[row, 3])),
                    position,
                    (height, width),
                    channels,
                    lambda y, x, channel: pixels[image, y, x, channel],
                    lambda channel: bins[(row, *position, channel)],
                )
            )

    return pooled if layout == "NHWC" else te.transpose(pooled, (0, 3, 1, 2))


@operator(
    "vision.roi_align",
    samples=[
        case(f32(2, "n", 5, 6), _REGIONS, (2, 3), 1.0),
        case(f32(2, 5, 6, 2), _REGIONS, 2, 0.5, 2, True, "NHWC", "max"),
    ],
)
def roi_align(
    data: TensorType,
    rois: TensorType,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    aligned: bool = False,
    layout: str = "NCHW",
    mode: str = "avg",
) -> TensorType:
    """The mean or maximum of bilinear samples in each bin of each region.

    A bin has `sample_ratio` samples along each axis or, if that is not positive, one to a pixel
    (4096 at most). Unless `aligned`, a region spans at least one pixel. Either way a pixel's
    centre has whole coordinates: subtract one half from the regions for ONNX's "half_pixel".
    """
    require_choice(layout, ("NCHW", "NHWC"), "layout")
    require_choice(mode, ("avg", "max"), "mode")
    return _pooled(data, rois, pooled_size, layout)


roi_align.canonical(_as_pair)


@roi_align.reference
def _(
    data: np.ndarray,
    rois: np.ndarray,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int,
    aligned: bool,
    layout: str,
    mode: str,
) -> np.ndarray:
    data = data.transpose(0, 3, 1, 2) if layout == "NHWC" else data
    real = data.dtype.type if data.dtype.kind == "f" else np.float64

    def interpolated(
        image: np.ndarray, start: np.floating, end: np.floating, bins: int
    ) -> tuple[np.ndarray, int]:
        """The last axis as (bin, sample), with all samples that miss the image as one, of 0."""
        start, end = (edge * real(spatial_scale) for edge in (start, end))
        step = (end - start if aligned else np.maximum(end - start, 1)) / real(bins)
        count = sample_ratio if sample_ratio > 0 else np.nan_to_num(np.ceil(step))
        is_empty, count = count < 1, int(np.clip(count, 1, max(sample_ratio, _MAX_SAMPLES)))
        first, offset = np.arange(bins, dtype=real)[:, None], np.arange(count, dtype=real)
        at = start + first * step + (offset + 0.5) * step / real(count)
        last = image.shape[-1] - 1
        inside = (at >= -1) & (at <= last + 1) & ~np.bool_(is_empty)
        needed = inside.any(0)
        needed[np.argmin(needed)] = True
        at, inside = np.clip(np.nan_to_num(at[:, needed]), 0, last), inside[:, needed]
        low = at.astype(int)
        part = at - np.floor(at)
        mixed = image[..., low] * (1 - part) + image[..., np.minimum(low + 1, last)] * part
        return np.where(inside, mixed, 0), count

    result = np.empty((len(rois), data.shape[1], *pooled_size), real)
    for pooled, region in zip(result, rois.astype(real) if result.size else ()):
        across, columns = interpolated(
            _image_of(region, data), region[1], region[3], pooled_size[1]
        )
        samples, rows = interpolated(
            np.moveaxis(across, 1, -1), region[2], region[4], pooled_size[0]
        )
        bins = samples.max((2, 4)) if mode == "max" else samples.sum((2, 4)) / (rows * columns)
        pooled[:] = bins.transpose(0, 2, 1)
    return result.transpose(0, 2, 3, 1) if layout == "NHWC" else result


@roi_align.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    rois: te.Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int,
    aligned: bool,
    layout: str,
    mode: str,
) -> te.Tensor:
    def fill(cell: _Bin) -> None:
        b, real = cell.builder, cell.spans[0][0].dtype
        firsts, steps, counts = [], [], []
        for span, position, bins in zip(cell.spans, cell.position, pooled_size):
            start, end = (edge * te.const(spatial_scale, real) for edge in span)
            step = b.bind(
                "step", (end - start if aligned else te.maximum(end - start, 1)) / max(bins, 1)
            )
            adaptive = te.minimum(te.maximum(te.cast(te.ceil(step), INT64), 0), _MAX_SAMPLES)
            counts.append(
                b.bind("count", te.cast(sample_ratio, INT64) if sample_ratio > 0 else adaptive)
            )
            firsts.append(b.bind("first", start + position * step))
            steps.append(step)

        @contextmanager
        def samples(axis: int) -> Iterator[tuple[Expr, Expr, Expr]]:
            """For each sample that hits the image: its two pixels and the second one's weight."""
            with b.loop(counts[axis], "sample") as sample:
                offset = (te.cast(sample, real) + 0.5) * steps[axis] / counts[axis]
                at, last = b.bind("at", firsts[axis] + offset), cell.extents[axis] - 1
                with b.when((at >= -1) & (at <= last + 1)):
                    near = b.bind("near", te.minimum(te.maximum(at, 0), last))
                    low = b.bind("low", te.minimum(te.cast(near, INT64), last))
                    yield low, b.bind("high", te.minimum(low + 1, last)), b.bind("part", near - low)
                if mode == "max":
                    with b.otherwise():
                        b.store(missed, True)

        missed = b.variable("missed", counts[0] * counts[1] == 0)
        cell.update(lambda *_: te.lowest(real) if mode == "max" else 0)
        with samples(0) as (top, bottom, down), samples(1) as (left, right, across):

            def accumulate(total: Expr, c: Expr) -> Expr:
                upper, lower = (
                    cell.pixel(y, left, c) * (1 - across) + cell.pixel(y, right, c) * across
                    for y in (top, bottom)
                )
                value = upper * (1 - down) + lower * down
                return te.maximum(total, value) if mode == "max" else total + value

            cell.update(accumulate)
        if mode == "max":  # A sample beside the image is 0.
            cell.update(lambda best, _: te.select(missed, te.maximum(best, 0), best))
        else:
            cell.update(lambda total, _: total / te.maximum(counts[0] * counts[1], 1))

    return _pool_regions(data, rois, pooled_size, layout, fill)


@operator("vision.roi_pool", samples=[case(f32(2, "n", 5, 6), _REGIONS, (2, 3), 1.0)])
def roi_pool(
    data: TensorType,
    rois: TensorType,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    layout: str = "NCHW",
) -> TensorType:
    """The greatest of the whole pixels in each bin of each region; 0 where there are none."""
    require_choice(layout, ("NCHW",), "layout")
    return _pooled(data, rois, pooled_size, layout)


roi_pool.canonical(_as_pair)


@roi_pool.reference
def _(
    data: np.ndarray, rois: np.ndarray, *, pooled_size: Ints, spatial_scale: float, layout: str
) -> np.ndarray:
    real = data.dtype.type if data.dtype.kind == "f" else np.float64

    def slices(start: int, end: int, bins: int) -> list[slice]:
        edges = np.arange(bins + 1, dtype=real) * (real(max(end - start + 1, 1)) / real(bins))
        lows, highs = (np.maximum(f(edges).astype(int) + start, 0) for f in (np.floor, np.ceil))
        return list(map(slice, lows[:-1], highs[1:]))

    result = np.zeros((len(rois), data.shape[1], *pooled_size), data.dtype)
    for pooled, region in zip(result, rois.astype(real) if result.size else ()):
        image = _image_of(region, data)
        corners = np.clip(
            np.nan_to_num(region[1:] * real(spatial_scale)), -_MAX_COORDINATE, _MAX_COORDINATE
        )
        x1, y1, x2, y2 = map(int, corners + np.copysign(real(0.5), corners))
        rows, columns = slices(y1, y2, pooled_size[0]), slices(x1, x2, pooled_size[1])
        for (y, row), (x, column) in itertools.product(enumerate(rows), enumerate(columns)):
            if (window := image[:, row, column]).size:
                pooled[:, y, x] = window.max((1, 2))
    return result


@roi_pool.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    rois: te.Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    layout: str,
) -> te.Tensor:
    def nearest_pixel(edge: Expr) -> Expr:
        at = edge * te.const(spatial_scale, edge.dtype)
        at = te.minimum(te.maximum(at, -_MAX_COORDINATE), _MAX_COORDINATE)
        return te.cast(at + te.select(at < 0, -0.5, 0.5), INT64)

    def fill(cell: _Bin) -> None:
        b, real = cell.builder, cell.spans[0][0].dtype
        bounds = []
        for span, position, bins, extent in zip(
            cell.spans, cell.position, pooled_size, cell.extents
        ):
            start, end = (b.bind("edge", nearest_pixel(edge)) for edge in span)
            step = te.cast(te.maximum(end - start + 1, 1), real) / max(bins, 1)
            for edge in (te.floor(position * step), te.ceil((position + 1) * step)):
                pixel = te.cast(edge, INT64) + start
                bounds.append(b.bind("bound", te.minimum(te.maximum(pixel, 0), extent)))
        top, bottom, left, right = bounds
        cell.update(lambda *_: te.select((top < bottom) & (left < right), te.lowest(real), 0))
        with b.loop(bottom, "y", start=top) as y, b.loop(right, "x", start=left) as x:
            cell.update(lambda best, channel: te.maximum(best, cell.pixel(y, x, channel)))

    return _pool_regions(data, rois, pooled_size, layout, fill)
