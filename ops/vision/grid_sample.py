"""Sampling an image at points of a grid. A grid is (batch, coordinate, *points), with x first;
-1 and 1 are the image's edges or, with `align_corners`, the centres of its outermost pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dim, Dims, ShapeExpr, TensorType, as_dim
from tvmscript.ops.declaration import operator
from tvmscript.ops.layouts import Layout, layout_of
from tvmscript.ops.parameters import Shape
from tvmscript.ops.rules import require_choice, require_rank, tensor_of
from tvmscript.ops.samples import case, f32
from tvmscript.ops.tensor.shapes import select_by_index
from tvmscript.ops.vision import interpolation
from tvmscript.ops.vision.interpolation import MAX_COORDINATE, OFFSETS
from tvmscript.ops.vision.resize import per_axis
from tvmscript.runtime import numerics

_KINDS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_CUBIC_SLOPE = -0.75


def _rounded_like(data: np.ndarray, mixed: np.ndarray) -> np.ndarray:
    return np.rint(mixed) if mixed.dtype.kind == "f" != data.dtype.kind else mixed


@operator(
    "image.affine_grid",
    samples=[case(f32("n", 2, 3), (3, 4)), case(f32(1, 3, 4), (2, 1, 3), align_corners=False)],
)
def affine_grid(data: TensorType, size: Shape, *, align_corners: bool = True) -> TensorType:
    """The grid of `size` evenly spaced points, each mapped by the matrices `data`."""
    rank = size.ty.ndim
    if rank not in (2, 3):
        message = f"size must have 2 or 3 dimensions, but it is {size.ty!r}"
        raise IRError("rank-mismatch", message, argument="size")
    require_rank(data, 3)
    if data.dims is not None:
        message = "the matrices must be {} by {}, not {} by {}"
        fits = te.all(data.dims[1] == rank, data.dims[2] == rank + 1)
        arith.require(fits, message, rank, rank + 1, *data.dims[1:])
    if data.dims is None or not isinstance(size, ShapeExpr):
        return tensor_of(None, data.dtype, rank + 2)
    return tensor_of((data.dims[0], rank, *map(as_dim, size)), data.dtype)


@affine_grid.constructor
def _(data: Expr, size: Dim | Sequence[Dim], align_corners: bool = True) -> Call:
    is_list = isinstance(size, list | tuple)
    return affine_grid.call(data, size if is_list else per_axis(size, 2), align_corners)


@affine_grid.reference
def _(data: np.ndarray, size: tuple[int, ...], *, align_corners: bool) -> np.ndarray:
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / max(n, 1)) for n in size]
    points = np.stack([*reversed(np.meshgrid(*axes, indexing="ij")), np.ones(size)])
    return _rounded_like(data, np.tensordot(data, points, 1))


@affine_grid.lowering
def _(_: TensorType, data: te.Tensor, size: Dims, *, align_corners: bool) -> te.Tensor:
    real = interpolation.interpolation_dtype(data.dtype)

    def element(batch: Expr, row: Expr, *point: Expr) -> Expr:
        total = te.cast(data[batch, row, len(size)], real)
        for column, (i, n) in enumerate(zip(reversed(point), reversed(size))):
            steps = te.maximum(n - 1 if align_corners else n, 1)
            twice = 2 * i if align_corners else 2 * i + 1
            total += data[batch, row, column] * (te.cast(twice - steps, real) / steps)
        return total if data.dtype.is_float else te.round(total)

    return te.compute((data.shape[0], len(size), *size), element, "affine_grid")


def _layout(text: str) -> Layout:
    return layout_of(text, "NCDHW" if "D" in text else "NCHW")


def _kind(method: str, padding_mode: str, image: Dims, grid: Dims) -> str:
    """The kind of interpolation. Refuses calls that TVM's type rule accepts but cannot run."""
    require_choice(method, _KINDS, "method")
    require_choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    message = "the grid must have {} batches of {} coordinates, not {} of {}"
    fits = te.all(grid[0] == image[0], grid[1] == len(image) - 2)
    arith.require(fits, message, image[0], len(image) - 2, *grid[:2])
    arith.require(te.all(*(extent > 0 for extent in image[2:])), "the image has no pixels")
    return _KINDS[method]


@operator(
    "image.grid_sample",
    samples=[
        case(f32(2, "n", 3, 4), f32(2, 2, 2, 3, low=-1.5, high=1.5)),
        case(f32(1, 2, "n", 4), f32(1, 2, 3, 2), "bicubic", "NCHW", "reflection", True),
        case(f32(1, 1, 2, 3, 4), f32(1, 3, 2, 2, 2), "nearest", "NCDHW", "border"),
    ],
)
def grid_sample(
    data: TensorType,
    grid: TensorType,
    *,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> TensorType:
    """`data` at the points of `grid`, with the method nearest, bilinear or bicubic.

    Beyond its edges the image goes on with zeros, its border or its reflection.
    """
    stored = _layout(layout)
    dims = stored.standard_dims(data)
    require_rank(grid, len(stored.standard), "grid")
    if dims is None or grid.dims is None:
        return stored.tensor(None, data.dtype)
    return stored.tensor((*dims[:2], *grid.dims[2:]), data.dtype)


@grid_sample.reference
def _(
    data: np.ndarray,
    grid: np.ndarray,
    *,
    method: str,
    layout: str,
    padding_mode: str,
    align_corners: bool,
) -> np.ndarray:
    image = _layout(layout).unpack_array(data)
    kind = _kind(method, padding_mode, image.shape, grid.shape)
    points = grid if grid.dtype.kind == "f" else grid.astype(float)  # Integers would overflow.
    axes = []
    for extent, coordinate in zip(image.shape[2:], points.swapaxes(0, 1)[::-1]):
        # The pixel at each position of one period, or on and beside the image; `extent` is a zero.
        own = list(range(extent))
        mirrored = own[-2:0:-1] if align_corners else own[::-1]
        ends = (extent, extent) if padding_mode == "zeros" else (0, extent - 1)
        pixels = np.array(own + mirrored if padding_mode == "reflection" else [*own, *ends[::-1]])
        at = (coordinate + 1) * (extent - align_corners) / 2 - (not align_corners) / 2
        at, taps = np.clip(at, -MAX_COORDINATE, MAX_COORDINATE), []
        first = np.rint(at) if kind == "nearest" else np.floor(at)
        for offset in OFFSETS[kind]:
            i = numerics.cast(first, INT64) + offset
            i = i % len(pixels) if padding_mode == "reflection" else i.clip(-1, extent)
            taps.append(
                (pixels[i], interpolation.weight_array(kind, at - first - offset, _CUBIC_SLOPE))
            )
        axes.append(taps)
    padded: Any = np.moveaxis(np.pad(image, [(0, 0)] * 2 + [(0, 1)] * len(axes)), 1, 0)
    batch = np.arange(len(grid)).reshape(-1, *[1] * len(axes))
    total: Any = 0
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner)
        values = padded[:, batch, *indices]
        total = values if kind == "nearest" else total + values * math.prod(weights)
    return _layout(layout).pack_array(_rounded_like(data, total).swapaxes(0, 1))


def _padded(pixel: Expr, extent: Dim, padding_mode: str, align_corners: bool) -> Expr:
    """The pixel that stands for one which may be beside the image; -1 for a zero."""
    if padding_mode == "zeros":
        return te.select(pixel < extent, te.maximum(pixel, -1), -1)
    if padding_mode == "border":
        return te.maximum(te.minimum(pixel, extent - 1), 0)
    period = te.maximum(2 * (extent - 1 if align_corners else extent), 1)
    return te.minimum(pixel % period, period - int(not align_corners) - pixel % period)


@grid_sample.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    grid: te.Tensor,
    *,
    method: str,
    layout: str,
    padding_mode: str,
    align_corners: bool,
) -> te.Tensor:
    image = _layout(layout).unpack(data)
    kind = _kind(method, padding_mode, image.shape, grid.shape)
    rank, offsets = image.ndim - 2, OFFSETS[kind]
    points = grid.astype(interpolation.interpolation_dtype(grid.dtype))

    def tables(axis: int) -> tuple[te.Tensor, te.Tensor | None]:
        """The pixels and weights along one axis, which all channels share."""
        extent = image.shape[axis + 2]

        def position(batch: Expr, *point: Expr) -> Expr:
            twice = (points[(batch, rank - 1 - axis, *point)] + 1) * (extent - int(align_corners))
            at = twice / 2 if align_corners else (twice - 1) / 2
            return te.minimum(te.maximum(at, -MAX_COORDINATE), MAX_COORDINATE)

        def pixel(tap: Expr, *i: Expr) -> Expr:
            first = te.cast((te.round if kind == "nearest" else te.floor)(position(*i)), INT64)
            return _padded(first + (tap + offsets[0]), extent, padding_mode, align_corners)

        def weight(tap: Expr, *i: Expr) -> Expr:
            part = position(*i) - te.floor(position(*i))
            return select_by_index(interpolation.weights(kind, part, _CUBIC_SLOPE), tap)

        shape = (len(offsets), grid.shape[0], *grid.shape[2:])
        weights = None if kind == "nearest" else te.compute(shape, weight, "weight")
        return te.compute(shape, pixel, "pixel"), weights

    axes = [tables(axis) for axis in range(rank)]

    def element(batch: Expr, channel: Expr, *point: Expr) -> Expr:
        def mixed(*chosen: Expr) -> Expr:
            if len(chosen) == rank:
                value = image[(batch, channel, *(te.maximum(i, 0) for i in chosen))]
                is_inside = padding_mode != "zeros" or te.all(*(i >= 0 for i in chosen))
                return te.select(is_inside, value, te.cast(0, image.dtype))
            pixels, weights = axes[len(chosen)]
            entries: list[Dims] = [(tap, batch, *point) for tap in range(len(offsets))]
            taps = [mixed(*chosen, pixels[entry]) for entry in entries]
            if weights is not None:
                taps = [value * weights[entry] for value, entry in zip(taps, entries)]
            return sum(taps[1:], taps[0])

        value = mixed()
        return te.round(value) if value.dtype.is_float and not data.dtype.is_float else value

    shape = (*image.shape[:2], *grid.shape[2:])
    return _layout(layout).pack(te.compute(shape, element, "grid_sample"))
