"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Required, TypedDict, Unpack

from tvmscript import arith
from tvmscript.importers import convolution, pooling, windows
from tvmscript.importers.arrays import Array, R, scalar
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.table import Node, converts
from tvmscript.importers.shapes import integers, iota
from tvmscript.importers.windows import per_axis, spatial_rank
from tvmscript.ir import scalars
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_choice, require_dims, require_positive, require_rank

Ints = Sequence[int]


def padding_of(
    x: Array, kernel: Sequence[Dim], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> Sequence[Dim]:
    """The padding that a node's attributes ask for."""
    if _is_same(auto_pad):
        return windows.same_padding(x, kernel, strides, dilations, auto_pad == "SAME_UPPER")
    return _explicit(x, auto_pad, pads)


def _is_same(auto_pad: str) -> bool:
    require_choice(
        auto_pad or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "auto_pad"
    )
    return auto_pad.startswith("SAME")


def _explicit(x: Array, auto_pad: str, pads: Ints) -> Ints:
    if len(pads) not in (0, count := 2 * spatial_rank(x, None)) or min(pads, default=0) < 0:
        message = f"pads must be {count} numbers that are not negative, not {list(pads)}"
        raise IRError("bad-attribute", message)
    return () if auto_pad == "VALID" else pads


def kernel_of(x: Array, weight: Array, kernel_shape: Ints) -> Sequence[Dim]:
    spatial_rank(x)
    require_rank(weight.type, x.ndim, "the weight")
    if kernel_shape:
        require_dims(tuple(kernel_shape), weight.shape[2:], "kernel_shape")
    return kernel_shape or weight.shape[2:]


@converts("Conv")
def _conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    padding = padding_of(x, kernel_of(x, weight, kernel_shape), auto_pad, pads, strides, dilations)
    return convolution.convolution(x, weight, bias, strides, padding, dilations, group)


@converts("ConvTranspose")
def _conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    kernel, rank = kernel_of(x, weight, kernel_shape), x.ndim - 2
    steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    extra = per_axis(output_padding, rank, "output_padding", default=0)
    padding: Sequence[Dim] = _explicit(x, auto_pad, pads)
    if _is_same(auto_pad) or output_shape:
        wanted: Sequence[Dim] = [extent * step for extent, step in zip(x.shape[2:], steps)]
        if output_shape:  # Some exporters write the batch and the channels too.
            wanted = per_axis(
                output_shape[2 * (len(output_shape) == x.ndim) :], rank, "output_shape"
            )
        spans = map(windows.span, kernel, gaps)
        totals = [
            (extent - 1) * step + more + span - size
            for extent, step, more, span, size in zip(x.shape[2:], steps, extra, spans, wanted)
        ]
        # A result that is longer than what the windows cover gets the rest at its end.
        cuts = [scalars.maximum(total, 0) for total in totals]
        before = windows.halves(cuts, auto_pad == "SAME_UPPER")[:rank]
        padding = [*before, *(total - low for total, low in zip(totals, before))]
    return convolution.transposed_convolution(x, weight, bias, steps, padding, extra, gaps, group)


class _PoolAttributes(TypedDict, total=False):
    kernel_shape: Required[Ints]
    auto_pad: Required[str]
    ceil_mode: int
    dilations: Ints
    pads: Ints
    strides: Ints


def _pool_window(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    **unknown: object,
) -> tuple[Ints, Ints, Sequence[Dim], Ints, bool]:
    if unknown:
        raise IRError("unsupported", f"its attribute {min(unknown)} is not known")
    if len(kernel_shape) != spatial_rank(x):
        message = f"kernel_shape must have {x.ndim - 2} values, not {len(kernel_shape)}"
        raise IRError("bad-attribute", message)
    padding = padding_of(x, kernel_shape, auto_pad, pads, strides, dilations)
    return kernel_shape, strides, padding, dilations, bool(ceil_mode) and not _is_same(auto_pad)


@converts("MaxPool")
def _max_pool(
    x: Array, *, storage_order: int = 0, node: Node, **attributes: Unpack[_PoolAttributes]
) -> Array | tuple[Array, Array]:
    window = _pool_window(x, **attributes)
    if not node.wants(1):
        return pooling.max_pool(x, *window)
    peaks, places = pooling.max_pool_with_indices(x, *window)
    if storage_order:  # The first spatial axis changes fastest.
        rest, places = places, scalar(0)
        for extent in map(scalar, reversed(x.shape[2:])):
            rest, places = rest // extent, places * extent + rest % extent
    planes = iota(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return peaks, places + planes * scalar(arith.product(x.shape[2:]))


@converts("AveragePool")
def average_pool(
    x: Array, *, count_include_pad: int = 0, **attributes: Unpack[_PoolAttributes]
) -> Array:
    return pooling.avg_pool(x, *_pool_window(x, **attributes), bool(count_include_pad))


@converts("LpPool")
def _lp_pool(x: Array, *, p: int, **attributes: Unpack[_PoolAttributes]) -> Array:
    require_positive(p, "p")
    return pooling.lp_pool(x, p, *_pool_window(x, **attributes))


def _spatial_axes(x: Array) -> list[int]:
    return list(range(2, 2 + spatial_rank(x, None)))


@converts("GlobalAveragePool")
def _global_average_pool(x: Array) -> Array:
    return R.mean(x, _spatial_axes(x), True)


@converts("GlobalMaxPool")
def _global_max_pool(x: Array) -> Array:
    return R.max(x, _spatial_axes(x), True)


@converts("GlobalLpPool")
def _global_lp_pool(x: Array, *, p: int) -> Array:
    require_positive(p, "p")
    return (R.sum(R.abs(widened(x)) ** p, _spatial_axes(x), True) ** (1 / p)).astype(x.dtype)


@converts("MaxUnpool")
def _max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    rank = spatial_rank(x, None)
    taps, steps = per_axis(kernel_shape, rank, "kernel_shape"), per_axis(strides, rank, "strides")
    axes = zip(x.shape[2:], taps, steps, *windows.sides(_explicit(x, "", pads), rank))
    shape = [*x.shape[:2], *((n - 1) * step + k - low - high for n, k, step, low, high in axes)]
    if output_shape is not None:
        shape = integers(output_shape, are_sizes=True)
    return pooling.max_unpool(x, indices, shape, axis=0)
