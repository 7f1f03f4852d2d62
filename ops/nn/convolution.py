"""Convolutions over one, two and three spatial axes, and their transposes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import PUBLIC, Operator, Partials, R, operator
from tvmscript.ops.layouts import Layout, layout_of, spatial_axes
from tvmscript.ops.nn import subpixel, windows
from tvmscript.ops.parameters import Ints
from tvmscript.ops.rules import common_dtype, require_positive
from tvmscript.ops.samples import Case, case, f16, f32, f64, i8
from tvmscript.ops.sums import array_matmul
from tvmscript.ops.tensor.linear_algebra import accumulator
from tvmscript.runtime import numerics

_MAX_IM2COL_SIZE = 1 << 22  # Elements.


def _layouts(kernel_axes: str, data: str, kernel: str, out: str | None) -> list[Layout]:
    standard = "NC" + kernel_axes[2:]
    return [
        layout_of(data, standard, "data_layout"),
        layout_of(kernel, kernel_axes, "kernel_layout"),
        layout_of(out or data, standard, "out_layout"),
    ]


def _infer(
    result_dims: Callable[[Dims, Dims], Dims],
    data: TensorType,
    weight: TensorType,
    layouts: list[Layout],
    out_dtype: DataType | None,
) -> TensorType:
    image, kernel = layouts[0].standard_dims(data), layouts[1].standard_dims(weight, "weight")
    dtype = out_dtype or common_dtype(data, weight)
    return layouts[2].tensor(image and kernel and result_dims(image, kernel), dtype)


def _implement(
    declared: Operator,
    kernel_axes: str,
    reference: Callable[..., np.ndarray],
    lower: Callable[..., te.Tensor],
    gradient: Callable[..., Partials],
) -> Operator:
    """The three functions see the standard layouts, and operands in the accumulator's dtype."""

    @declared.canonical
    def _(attrs: dict[str, Any]) -> None:
        windows.complete(attrs, len(kernel_axes) - 2, "data_layout")
        require_positive(attrs["groups"], "groups")

    @declared.reference
    def _(
        *operands: np.ndarray,
        data_layout: str,
        kernel_layout: str,
        out_layout: str,
        out_dtype: DataType | None,
        **attrs: Ints | int,
    ) -> np.ndarray:
        dtype = accumulator(out_dtype, operands[0])
        layouts = _layouts(kernel_axes, data_layout, kernel_layout, out_layout)
        plain = (numerics.cast(its.unpack_array(x), dtype) for its, x in zip(layouts, operands))
        return layouts[2].pack_array(reference(*plain, **attrs))

    @declared.lowering
    def _(
        _: TensorType,
        *operands: te.Tensor,
        data_layout: str,
        kernel_layout: str,
        out_layout: str,
        out_dtype: DataType | None,
        **attrs: Ints | int,
    ) -> te.Tensor:
        dtype = accumulator(out_dtype, operands[0])
        layouts = _layouts(kernel_axes, data_layout, kernel_layout, out_layout)
        plain = (its.unpack(x).astype(dtype) for its, x in zip(layouts, operands))
        return layouts[2].pack(lower(*plain, **attrs))

    @declared.decomposition
    def _(
        *operands: Expr, data_layout: str, kernel_layout: str, out_layout: str, **attrs: object
    ) -> Expr | None:
        layouts = _layouts(kernel_axes, data_layout, kernel_layout, out_layout)
        if all(each.text == each.standard for each in layouts):
            return None
        plain = map(Layout.unpack_relax, layouts, operands)
        return layouts[2].pack_relax(declared(*plain, **attrs))

    @declared.gradient
    def _(
        grad: Expr,
        _: Expr,
        *operands: Expr,
        strides: Ints,
        padding: Ints,
        dilation: Ints,
        groups: int,
        **attrs: object,
    ) -> Partials:
        plain = (calculus.converted(each, grad.dtype) for each in operands)
        return gradient(grad, *plain, groups, strides=strides, padding=padding, dilation=dilation)

    return declared


def _require_channels(given: Dim, expected: Dim, grouped: Dim, groups: int) -> None:
    message = "the data has {} channels, but the weight and groups={} are for {}"
    arith.require(given == expected, message, given, groups, expected)
    message = "{} channels do not divide into {} groups"
    arith.require(grouped % groups == 0, message, grouped, groups)


def _convolved_dims(image: Dims, kernel: Dims, *, groups: int, **window: Ints) -> Dims:
    _require_channels(image[1], kernel[1] * groups, kernel[0], groups)
    moves = windows.slides(kernel[2:], **window)
    return image[0], kernel[0], *(move.windows(dim) for move, dim in zip(moves, image[2:]))


def _convolve_arrays(
    data: np.ndarray, weight: np.ndarray, strides: Ints, padding: Ints, dilation: Ints, groups: int
) -> np.ndarray:
    rank, batch, filters = len(strides), len(data), len(weight)
    bordered = windows.padded_array(data, list(zip(padding, padding[rank:])))
    view = windows.window_view(bordered, weight.shape[2:], strides, dilation)
    places, depth = view.shape[-rank:], math.prod(weight.shape[1:])
    kernels = weight.reshape(groups, filters // groups, depth)
    result = np.empty((batch, filters, *places), data.dtype)
    # im2col is many times the size of the data, so it is done for a band of rows at a time.
    rows = max(1, _MAX_IM2COL_SIZE // max(1, batch * groups * depth * math.prod(places[1:])))
    for top in range(0, places[0], rows):
        band = np.index_exp[..., top : top + rows] + np.index_exp[:] * (rank - 1)
        shape = result[band].shape
        columns = view[band].reshape(batch, groups, depth, math.prod(shape[2:]))
        result[band] = array_matmul(kernels, columns).reshape(shape)
    return result


def _convolve(data: te.Tensor, weight: te.Tensor, groups: int, **window: Ints) -> te.Tensor:
    dims = _convolved_dims(data.shape, weight.shape, groups=groups, **window)
    moves = windows.slides(weight.shape[2:], **window)
    source, depth = windows.padded(data, moves), weight.shape[1]
    channel = te.reduce_axis(depth, "c")
    taps = [te.reduce_axis(move.size, f"k{axis}") for axis, move in enumerate(moves)]
    filters = arith.simplify(dims[1] // groups)

    def element(n: Expr, o: Expr, *place: Expr) -> Expr:
        at = [move.position(index, tap.var) for move, index, tap in zip(moves, place, taps)]
        group = 0 if groups == 1 else te.unflatten_index(o, (groups, filters))[0]
        value = source[n, group * depth + channel.var, *at]
        return te.sum(value * weight[o, channel, *taps], [channel, *taps])

    return te.compute(dims, element, "conv")


def _cropped(x: Expr, dims: Dims) -> Expr:
    if all(map(arith.equal, x.shape, dims)):
        return x
    is_symbolic = any(type(dim) is not int for dim in (*x.shape, *dims))
    return R.strided_slice(x, [*range(x.ndim)], [0] * x.ndim, dims, assume_inbound=is_symbolic)


def _weight_gradient(
    grad: Expr, data: Expr, weight: Expr, groups: int, strides: Ints, padding: Ints, dilation: Ints
) -> Expr:
    """A convolution of `data` by `grad`, in which the batch and the channels change roles."""
    (batch, _, *extents), depth, axes = data.shape, weight.shape[1], spatial_axes(len(strides))
    if groups > 1:
        grouped = calculus.reshaped(data, (batch, groups, depth, *extents))
        swapped = R.permute_dims(grouped, [1, 0, *range(2, grouped.ndim)])
        data = calculus.reshaped(swapped, (batch * groups, depth, *extents))
    options = dilation, padding, strides, groups, f"CN{axes}", f"IO{axes}"
    return _cropped(PUBLIC[f"nn.conv{len(axes)}d"](data, grad, *options), weight.shape)


def _convolve_gradient(
    grad: Expr, data: Expr, weight: Expr, groups: int, **window: Ints
) -> Partials:
    # The ends of the axes that no window reached. Where that is not known, the most they can be.
    moves = windows.slides(weight.shape[2:], **window)
    rests = (
        arith.simplify((dim + move.before + move.after - move.span) % move.stride)
        for move, dim in zip(moves, data.shape[2:])
    )
    ends = [rest if type(rest) is int else move.stride - 1 for move, rest in zip(moves, rests)]
    transpose = PUBLIC[f"nn.conv{len(moves)}d_transpose"]
    spread = transpose(grad, weight, output_padding=ends, groups=groups, **window)
    return _cropped(spread, data.shape), _weight_gradient(grad, data, weight, groups, **window)


def _convolution(rank: int, samples: list[Case]) -> Operator:
    image, kernel = "NC" + spatial_axes(rank), "OI" + spatial_axes(rank)

    @operator(f"nn.conv{rank}d", samples=samples)
    def declared(
        data: TensorType,
        weight: TensorType,
        *,
        strides: Ints = (1,) * rank,
        padding: Ints = (0,) * rank,
        dilation: Ints = (1,) * rank,
        groups: int = 1,
        data_layout: str = image,
        kernel_layout: str = kernel,
        out_layout: str | None = None,
        out_dtype: DataType | None = None,
    ) -> TensorType:
        """The correlation of each filter of `weight` with the windows of `data`.

        `padding` has the zeros before each spatial axis and then those after.
        """
        window = {"strides": strides, "padding": padding, "dilation": dilation}
        layouts = _layouts(kernel, data_layout, kernel_layout, out_layout)
        dims = partial(_convolved_dims, groups=groups, **window)
        return _infer(dims, data, weight, layouts, out_dtype)

    return _implement(declared, kernel, _convolve_arrays, _convolve, _convolve_gradient)


conv1d = _convolution(
    1,
    [
        case(f32(2, 4, "n"), f32(6, 2, 3), strides=2, padding=(3, 1), groups=2),
        case(i8(1, 7, 2), i8(3, 2, 2), 1, 0, 2, 1, "NWC", "OIW", "NCW", "int32"),
    ],
)
conv2d = _convolution(
    2,
    [
        case(f32("n", 3, 6, 5), f32(4, 3, 3, 2), strides=(2, 1), padding=(1, 0, 2, 1)),
        case(f16(1, 3, 5, 5), f16(3, 1, 3, 3), padding=2, dilation=2, groups=3),
        case(f32(1, 2, 3, 3, 2), f32(1, 2, 2, 2, 6), 1, 0, 1, 1, "NCHW2c", "OIHW[2i3o]"),
    ],
)
conv3d = _convolution(3, [case(f64(1, 2, 3, "n", 4), f64(2, 2, 2, 1, 3), padding=(0, 0, 1))])


def _transposed_dims(
    image: Dims, kernel: Dims, *, groups: int, output_padding: Ints, **window: Ints
) -> Dims:
    _require_channels(image[1], kernel[0], kernel[0], groups)
    dims = [image[0], arith.simplify(kernel[1] * groups)]
    for move, dim, extra in zip(windows.slides(kernel[2:], **window), image[2:], output_padding):
        if extra >= move.stride:
            message = f"output_padding must be less than the stride {move.stride}, not {extra}"
            raise IRError("bad-attribute", message, argument="output_padding")
        full = (dim - 1) * move.stride + move.span + extra
        dims.append(arith.simplify(full - move.before - move.after))
        arith.require(dims[-1] >= 0, "the padding is wider than the dimension of {}", full)
    return tuple(dims)


def _convolve_transposed_arrays(
    data: np.ndarray,
    weight: np.ndarray,
    strides: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> np.ndarray:
    rank, (batch, channels, *places), (_, filters, *sizes) = len(strides), data.shape, weight.shape
    pixels = data.reshape(batch, groups, channels // groups, math.prod(places))
    kernels = weight.reshape(groups, channels // groups, filters, *sizes)
    reach = np.multiply(places, strides) + np.multiply(np.subtract(sizes, 1), dilation)
    canvas = np.zeros((batch, groups * filters, *reach), data.dtype)
    view = windows.window_view(canvas, tuple(sizes), strides, dilation)
    for tap in np.ndindex(*sizes):
        shares = kernels[..., *tap].swapaxes(1, 2) @ pixels
        view[:, :, *tap] += shares.reshape(batch, groups * filters, *places)
    ends = np.add(output_padding, 1) - strides - padding[rank:]
    return windows.padded_array(canvas, list(zip(np.negative(padding[:rank]), ends)))


def _convolve_transposed(
    data: te.Tensor, weight: te.Tensor, groups: int, output_padding: Ints, **window: Ints
) -> te.Tensor:
    dims = _transposed_dims(
        data.shape, weight.shape, groups=groups, output_padding=output_padding, **window
    )
    return subpixel.transposed(
        data, weight, groups, windows.slides(weight.shape[2:], **window), dims
    )


def _transposed_gradient(
    grad: Expr, data: Expr, weight: Expr, groups: int, **window: Ints
) -> Partials:
    gathered = PUBLIC[f"nn.conv{data.ndim - 2}d"](grad, weight, groups=groups, **window)
    return gathered, _weight_gradient(data, grad, weight, groups, **window)


def _transposed_convolution(rank: int, samples: list[Case]) -> Operator:
    image, kernel = "NC" + spatial_axes(rank), "IO" + spatial_axes(rank)

    @operator(f"nn.conv{rank}d_transpose", samples=samples)
    def declared(
        data: TensorType,
        weight: TensorType,
        *,
        strides: Ints = (1,) * rank,
        padding: Ints = (0,) * rank,
        output_padding: Ints = (0,) * rank,
        dilation: Ints = (1,) * rank,
        groups: int = 1,
        data_layout: str = image,
        kernel_layout: str = kernel,
        out_layout: str | None = None,
        out_dtype: DataType | None = None,
    ) -> TensorType:
        """The transpose of a convolution: each element of `data` adds its filters to a window.

        `padding` is cut from the result, and `output_padding` is added to the end of each axis.
        """
        window = {"strides": strides, "padding": padding, "dilation": dilation}
        layouts = _layouts(kernel, data_layout, kernel_layout, out_layout)
        dims = partial(_transposed_dims, groups=groups, output_padding=output_padding, **window)
        return _infer(dims, data, weight, layouts, out_dtype)

    return _implement(
        declared, kernel, _convolve_transposed_arrays, _convolve_transposed, _transposed_gradient
    )


conv1d_transpose = _transposed_convolution(
    1, [case(f32(1, 4, "n"), f32(4, 3, 3), strides=3, padding=(1, 0), output_padding=2, groups=2)]
)
conv2d_transpose = _transposed_convolution(
    2,
    [
        case(f32("n", 2, 3, 4), f32(2, 3, 3, 2), strides=2, padding=1, dilation=(2, 1)),
        case(i8(1, 2, 2, 3), i8(2, 2, 1, 3), 1, 0, 0, 1, 1, "NHWC", "HWOI", out_dtype="int32"),
    ],
)
conv3d_transpose = _transposed_convolution(3, [case(f16(1, 2, 2, 2, 3), f16(2, 1, 2, 1, 2), 2)])
