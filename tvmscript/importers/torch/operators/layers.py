"""Convolutions, pools, padding and interpolation: the operators on (batch, channels, *space)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvmscript import arith
from tvmscript.importers import pooling, sampling
from tvmscript.importers.arrays import Array, R, apply, is_equal, scalar
from tvmscript.importers.convolution import convolution, transposed_convolution
from tvmscript.importers.functions import widened
from tvmscript.importers.padding import pad
from tvmscript.importers.resize import Interpolation, Target, resize
from tvmscript.importers.shapes import integer, iota, static
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, known_shape, tensor
from tvmscript.importers.windows import along_axis, same_padding, tap_positions
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim

Ints = Sequence[int]


def _batched(rank: int, operate: Callable[..., Value], x: Array, *args: object) -> Value:
    """PyTorch's layers also take a single sample."""
    if x.ndim > rank + 1:
        return operate(x, *args)
    result = operate(x[None], *args)
    if isinstance(result, Array):
        return R.squeeze(result, [0])
    return [R.squeeze(each, [0]) for each in result]  # type: ignore[union-attr]


# Convolutions


@converts("conv1d conv2d conv3d")
def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Ints,
    padding: Sequence[Dim] | str,
    dilation: Ints,
    groups: int,
) -> Value:
    def convolve(x: Array) -> Array:
        same = same_padding(x, weight.shape[2:], strides, dilation) if padding == "same" else ()
        widths = same if isinstance(padding, str) else padding
        return convolution(x, weight, bias, strides, widths, dilation, groups)

    return _batched(weight.ndim - 2, convolve, x)


@converts("conv_transpose1d conv_transpose2d conv_transpose3d")
def _convolve_transposed(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Ints,
    padding: Ints,
    extra: Ints,
    groups: int,
    dilation: Ints,
) -> Value:
    settings = strides, padding, extra, dilation, groups
    return _batched(weight.ndim - 2, transposed_convolution, x, weight, bias, *settings)


@converts("convolution _convolution")
def _convolve_either(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Ints,
    padding: Ints,
    dilation: Ints,
    is_transposed: bool,
    extra: Ints,
    groups: int,
    *_: bool,
) -> Value:
    if is_transposed:
        return _convolve_transposed(x, weight, bias, strides, padding, extra, groups, dilation)
    return _convolve(x, weight, bias, strides, padding, dilation, groups)


# Pools


def _max_pool(rank: int, x: Array, size: Ints, strides: Ints, *settings: Value) -> Value:
    return _batched(rank, pooling.max_pool, x, size, strides or size, *settings)


def _max_pool_with_indices(
    rank: int, x: Array, size: Ints, strides: Ints, *settings: Value, call: Call
) -> Value:
    if not call.wants(1):
        return _max_pool(rank, x, size, strides, *settings), None
    return _batched(rank, pooling.max_pool_with_indices, x, size, strides or size, *settings)


def _average_pool(
    rank: int,
    x: Array,
    size: Ints,
    strides: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    settings = size, strides or size, padding, (), ceil_mode
    if divisor is None:
        return _batched(rank, pooling.avg_pool, x, *settings, counts_padding)
    return _batched(rank, lambda x: pooling.sum_pool(widened(x), *settings) / divisor, x)


def _adaptive_average_pool(rank: int, x: Array, sizes: Sequence[Dim]) -> Value:
    if all(map(is_equal, sizes, x.shape[-rank:])):
        return x
    if static(sizes):
        return _batched(rank, lambda x: apply(f"nn.adaptive_avg_pool{rank}d", x, sizes)[0], x)
    result = widened(x)
    for axis, count in enumerate(sizes, start=x.ndim - rank):
        if not is_equal(count, x.shape[axis]):
            taps, last = _adaptive_taps(x.shape[axis], count)
            is_inside = along_axis(taps <= last, axis + 1, x.ndim + 1)
            total = R.sum(R.where(is_inside, R.take(result, taps, axis, "clip"), 0), [axis + 1])
            lengths = (last - taps[:, :1] + 1)[:, 0]
            result = total / along_axis(lengths.astype(total.dtype), axis, x.ndim)
    return result


def _adaptive_taps(extent: Dim, count: Dim) -> tuple[Array, Array]:
    """A row of positions for each window, as long as the longest; and the last of each window."""
    longest = extent // count + (0 if is_equal(extent % count, 0) else 2)
    edges = iota(count)[:, None] * scalar(extent)
    return edges // scalar(count) + iota(longest), (edges + scalar(extent - 1)) // scalar(count)


def _adaptive_max_pool(rank: int, x: Array, sizes: Sequence[Dim]) -> tuple[Array, Array]:
    """Each window is gathered at the length of the longest, by repeating its last element."""
    first, places = x.ndim - rank, scalar(0)
    for at, (extent, count) in enumerate(zip(x.shape[first:], sizes)):
        taps = R.minimum(*_adaptive_taps(extent, count))
        shape: list[Dim] = [1] * (2 * rank)
        shape[at], shape[rank + at] = taps.shape
        places = places * scalar(extent) + taps.reshape(*shape)
    places = places.reshape(*sizes, -1)
    windows = R.take(x.reshape(*x.shape[:first], arith.product(x.shape[first:])), places, first)
    best = R.argmax(windows, -1, True)
    found = R.gather_elements(places.broadcast_to(windows.shape), best, windows.ndim - 1)
    return R.max(windows, [-1]), R.squeeze(found, [-1])


def _max_unpool(rank: int, x: Array, indices: Array, *_: Value, call: Call) -> Array:
    return pooling.max_unpool(x, indices, known_shape(call), x.ndim - rank)


_POOLS: dict[str, Callable[..., Value]] = {
    "max_pool{0}d": _max_pool,
    "max_pool{0}d_with_indices": _max_pool_with_indices,
    "avg_pool{0}d": _average_pool,
    "adaptive_avg_pool{0}d _adaptive_avg_pool{0}d": _adaptive_average_pool,
    "adaptive_max_pool{0}d": _adaptive_max_pool,
    "max_unpool{0}d": _max_unpool,
}
for _rank in (1, 2, 3):
    for _names, _converter in _POOLS.items():
        converts(_names.format(_rank))(partial(_converter, _rank))


# Padding


@converts("pad")
def _pad(x: Array, widths: Sequence[Dim], mode: str, value: Scalar | None = None) -> Array:
    """The widths come in pairs, from the last axis backwards."""
    fill = tensor(0 if value is None else value, x.dtype)
    return pad(x, widths[-2::-2], widths[::-2], mode, fill)


converts("constant_pad_nd")(lambda x, widths, value: _pad(x, widths, "constant", value))
for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    converts(f"{_name}_pad1d {_name}_pad2d {_name}_pad3d")(partial(_pad, mode=_mode))


@converts("im2col")
def _columns(x: Array, size: Ints, dilation: Ints, padding: Ints, strides: Ints) -> Array:
    first, result = x.ndim - 2, pad(x, padding, padding)
    for at in (1, 0):
        count = (result.shape[first + at] - (size[at] - 1) * dilation[at] - 1) // strides[at] + 1
        places = tap_positions(count, size[at], strides[at], dilation[at], 0).transpose(1, 0)
        result = R.take(result, places, first + at)
    *batch, channels, high, rows, wide, columns = result.shape
    return result.moveaxis(-2, -3).reshape(*batch, channels * high * wide, rows * columns)


# Interpolation


def _targets(
    x: Array, sizes: Sequence[Dim] | None, scales: Sequence[Value], call: Call
) -> dict[int, Target]:
    """`scales` is one list of them, as it is in the overloads "vec", or one for each axis."""
    if "vec" in str(call.node.target):
        scales = scales[0] or [None] * (x.ndim - 2)  # type: ignore[assignment]
    targets = {}
    for axis, scale in enumerate(scales, start=2):
        factor = None if scale is None else tensor(scale, FLOAT64)  # type: ignore[arg-type]
        if (size := sizes[axis - 2] if sizes else call.shape[axis]) is None:
            assert factor is not None
            size = integer((tensor(x.shape[axis], FLOAT64) * factor).astype(INT64), is_size=True)
        targets[axis] = Target(size, factor)
    return targets


def _nearest(
    is_exact: bool, x: Array, sizes: Sequence[Dim] | None, *scales: Value, call: Call
) -> Array:
    targets = _targets(x, sizes, scales, call)
    if all(_is_multiple(x.shape[axis], target) for axis, target in targets.items()):
        whole = {axis: Target(target.size) for axis, target in targets.items()}
        return resize(x, whole, Interpolation("nearest", "asymmetric", "floor"))
    # PyTorch finds the pixel in float32, whose rounding decides where the quotient is whole.
    for axis, (size, scale, _) in targets.items():
        step = (
            tensor(x.shape[axis], FLOAT32) / tensor(size, FLOAT32) if scale is None else 1 / scale
        )
        places = (iota(size).astype(FLOAT32) + 0.5 * is_exact) * step.astype(FLOAT32)
        x = R.take(x, places.astype(INT64), axis, "clip")
    return x


def _is_multiple(extent: Dim, target: Target) -> bool:
    """By a small factor, for which the rounding of its reciprocal does no harm."""
    scale = None if target.scale is None else target.scale.numbers
    return any(
        is_equal(extent * factor, target.size) and (target.scale is None or scale == factor)
        for factor in (1, 2, 3, 4, 8, 16, 32)
    )


def _smooth(
    mode: str,
    antialias: bool,
    x: Array,
    sizes: Sequence[Dim] | None,
    aligns_corners: bool,
    *scales: Value,
    call: Call,
) -> Array:
    if antialias and aligns_corners:
        raise IRError("unsupported", "antialias cannot be combined with align_corners")
    coordinates = "align_corners" if aligns_corners else "half_pixel"
    slope = -0.5 if antialias else -0.75
    how = Interpolation(mode, coordinates, "floor", slope, antialias, antialias)
    return resize(x, _targets(x, sizes, scales, call), how)


for _rank in (1, 2, 3):
    converts(f"upsample_nearest{_rank}d")(partial(_nearest, False))
    converts(f"_upsample_nearest_exact{_rank}d")(partial(_nearest, True))
converts("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(
    partial(_smooth, "linear", False)
)
converts("upsample_bicubic2d")(partial(_smooth, "cubic", False))
converts("_upsample_bilinear2d_aa")(partial(_smooth, "linear", True))
converts("_upsample_bicubic2d_aa")(partial(_smooth, "cubic", True))


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Array, grid: Array, mode: int, padding: int, aligns_corners: bool) -> Array:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return sampling.grid_sample(x, grid, modes[mode], paddings[padding], aligns_corners)


converts("affine_grid_generator")(sampling.affine_grid)
