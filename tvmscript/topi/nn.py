"""The layers of neural networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript import te
from tvmscript.ir.core import Scalar
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_choice
from tvmscript.te import Tensor
from tvmscript.topi.broadcast import add
from tvmscript.topi.math import unary
from tvmscript.topi.operators import named, refusal, result, results
from tvmscript.topi.transform import swapped
from tvmscript.topi.utils import get_const_int

Sizes: TypeAlias = int | Sequence[int]
__getattr__ = refusal(__name__)

relu, flatten = unary("relu", "nn.relu"), unary("flatten", "nn.batch_flatten")


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return result("nn.leakyrelu", x, alpha)


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    return result("nn.prelu", x, slope, axis)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return result("nn.softplus", x, beta, threshold)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return result("nn.softmax", x, axis)


fast_softmax = softmax


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return result("nn.log_softmax", x, axis)


def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor, reduction: str, ignore_index: int
) -> Tensor:
    return result("nn.nll_loss", predictions, targets, weights, reduction, ignore_index)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    a, b = swapped(tensor_a, transpose_a), swapped(tensor_b, transpose_b)
    product = result("matmul", a, b, out_dtype or a.dtype)
    return product if bias is None else add(product, bias.astype(product.dtype))


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None
) -> Tensor:
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Sequence[Dim] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """The shape follows from the operands, so `oshape` is not needed."""
    return matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)


def pad(
    data: Tensor,
    pad_before: Sequence[Dim],
    pad_after: Sequence[Dim] | None = None,
    pad_value: Scalar = 0.0,
    name: str = "PadInput",
) -> Tensor:
    after = pad_after or pad_before
    if not len(pad_before) == len(after) == data.ndim:
        raise IRError("rank-mismatch", f"pad needs widths for each of {data.ndim} dimensions")
    return te.pad(data, pad_before, after, pad_value)


def _border(mode: str) -> Callable[..., Tensor]:
    def function(
        data: Tensor,
        pad_before: Sequence[int],
        pad_after: Sequence[int] | None = None,
        name: str = "",
    ) -> Tensor:
        pairs = zip(pad_before, pad_after or pad_before, strict=True)
        return result("nn.pad", data, [width for pair in pairs for width in pair], mode)

    return named(function, f"{mode}_pad", "nn.pad")


reflect_pad, replicate_pad, circular_pad = map(_border, ("reflect", "replicate", "circular"))


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Tensor]:
    operands = data, gamma, beta, moving_mean, moving_var
    return results("nn.batch_norm", *operands, axis, epsilon, center, scale, momentum, training)


def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, axis: Sizes, epsilon: float = 1e-5
) -> Tensor:
    return result("nn.layer_norm", data, gamma, beta, axis, epsilon)


def rms_norm(data: Tensor, weight: Tensor, axis: Sizes, epsilon: float = 1e-5) -> Tensor:
    return result("nn.rms_norm", data, weight, axis, epsilon)


def instance_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, channel_axis: int, axis: Sizes, epsilon: float = 1e-5
) -> Tensor:
    return result("nn.instance_norm", data, gamma, beta, channel_axis, axis, epsilon)


def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Sizes,
    epsilon: float = 1e-5,
) -> Tensor:
    return result("nn.group_norm", data, gamma, beta, num_groups, channel_axis, axes, epsilon)


def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """A convolution of any rank. Without a layout, the filter's follows the data's."""
    spatial = data_layout.replace("N", "").replace("C", "")
    kernel_layout = kernel_layout or (f"{spatial}IO" if data_layout[-1] == "C" else f"OI{spatial}")
    if isinstance(padding, str):
        require_choice(padding, ("VALID", "SAME"), "padding")
        gaps = dilation if isinstance(dilation, Sequence) else [dilation] * len(spatial)
        sizes = (get_const_int(filt.shape[kernel_layout.index(axis)]) for axis in spatial)
        totals = [(n - 1) * gap if padding == "SAME" else 0 for n, gap in zip(sizes, gaps)]
        padding = [(n + 1) // 2 for n in totals] + [n // 2 for n in totals]
    options = stride, padding, dilation, groups, data_layout, kernel_layout
    return result(f"nn.conv{len(spatial)}d", inp, filt, *options, out_dtype=out_dtype or inp.dtype)


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Sizes = 1,
    padding: Sizes | str = "VALID",
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    return conv(
        data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype
    )


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def _plain_conv(name: str, layout: str) -> Callable[..., Tensor]:
    def function(
        Input: Tensor,
        Filter: Tensor,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        out_dtype: str | None = None,
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, 1, layout, "", out_dtype)

    return named(function, name, "nn.conv2d")


def _grouped_conv(name: str, layout: str) -> Callable[..., Tensor]:
    def function(
        Input: Tensor,
        Filter: Tensor,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        groups: int,
        out_dtype: str | None = None,
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    return named(function, name, f"nn.conv{len(layout) - 2}d")


conv2d_nchw, conv2d_nhwc = _plain_conv("conv2d_nchw", "NCHW"), _plain_conv("conv2d_nhwc", "NHWC")
group_conv2d_nchw = _grouped_conv("group_conv2d_nchw", "NCHW")
group_conv2d_nhwc = _grouped_conv("group_conv2d_nhwc", "NHWC")
conv3d_ncdhw = _grouped_conv("conv3d_ncdhw", "NCDHW")
conv3d_ndhwc = _grouped_conv("conv3d_ndhwc", "NDHWC")


def depthwise_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    out_dtype: str | None = None,
) -> Tensor:
    channels, multiplier, *window = Filter.shape
    filters, groups = (
        te.reshape(Filter, (channels * multiplier, 1, *window)),
        get_const_int(channels),
    )
    return conv(Input, filters, stride, padding, dilation, groups, "NCHW", "", out_dtype)


def conv2d_transpose_nchw(
    Input: Tensor,
    Filter: Tensor,
    strides: Sizes,
    padding: Sizes,
    out_dtype: str,
    output_padding: Sizes,
) -> Tensor:
    return result(
        "nn.conv2d_transpose", Input, Filter, strides, padding, output_padding, out_dtype=out_dtype
    )


def _pool(standard: str) -> Callable[..., Tensor]:
    name = f"pool{len(standard) - 2}d"

    def function(
        data: Tensor,
        kernel: Sizes,
        stride: Sizes,
        dilation: Sizes,
        padding: Sizes,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = standard,
        count_include_pad: bool = True,
    ) -> Tensor:
        require_choice(pool_type, ("max", "avg"), "pool_type")
        options = kernel, stride, padding, dilation, ceil_mode, count_include_pad, layout
        return result(f"nn.{pool_type}_{name}", data, *options)

    return named(function, name, f"nn.max_{name}")


pool1d, pool2d, pool3d = _pool("NCW"), _pool("NCHW"), _pool("NCDHW")


def _adaptive_pool(name: str, standard: str) -> Callable[..., Tensor]:
    operator = f"nn.adaptive_avg_pool{len(standard) - 2}d"

    def function(
        data: Tensor, output_size: Sizes, pool_type: str, layout: str = standard
    ) -> Tensor:
        require_choice(pool_type, ("avg",), "pool_type")
        return result(operator, data, output_size, layout)

    return named(function, name, operator)


adaptive_pool = _adaptive_pool("adaptive_pool", "NCHW")
adaptive_pool1d = _adaptive_pool("adaptive_pool1d", "NCW")
adaptive_pool3d = _adaptive_pool("adaptive_pool3d", "NCDHW")


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    require_choice(pool_type, ("max", "avg"), "pool_type")
    axes = [layout.index("H"), layout.index("W")]
    return result("max" if pool_type == "max" else "mean", data, axes, True)


def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    sizes = (data.shape[layout.index(axis)] for axis in "HW")
    scaled = [
        size * int(scale)
        if scale == int(scale)
        else te.cast(te.round(te.cast(size, "float64") * scale), "int64")
        for size, scale in zip(sizes, (scale_h, scale_w))
    ]
    mode = "align_corners" if align_corners else "asymmetric"
    options = {"layout": layout, "method": method.removeprefix("bi")}
    rounding = "round" if align_corners else "floor"
    return result(
        "image.resize2d",
        data,
        scaled,
        coordinate_transformation_mode=mode,
        rounding_method=rounding,
        **options,
    )
