"""The operators that layers compute with: convolutions, norms, attention and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript.ir import relax
from tvmscript.ir.core import Expr
from tvmscript.ir.late import np
from tvmscript.ir.types import Dim
from tvmscript.nn.tensor import Tensor, apply, as_expr, get_default_dtype
from tvmscript.parser.namespaces import OPERATORS as R

Ints: TypeAlias = int | Sequence[int]

_RESIZE_METHODS = {"nearest": "nearest_neighbor", "bicubic": "cubic", "cubic": "cubic"}
_RESIZE_METHODS |= dict.fromkeys(("linear", "bilinear", "trilinear"), "linear")


def _biased(name: str, convolution: relax.Call, bias: Tensor | None) -> Tensor:
    if bias is None:
        return apply(name, lambda: convolution)
    shape = [-1 if axis == "C" else 1 for axis in convolution.attrs.out_layout]
    return apply(name, R.add, convolution, R.reshape(as_expr(bias), shape))


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    name: str = "conv1d",
) -> Tensor:
    call = R.nn.conv1d(as_expr(x), as_expr(weight), stride, padding, dilation, groups)
    return _biased(name, call, bias)


def _convolution(operator: Callable[..., relax.Call], layout: str) -> Callable[..., Tensor]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_layout: str = layout,
        name: str = operator.__name__,
    ) -> Tensor:
        """The axes of `weight` are outputs, inputs and then space, in every `data_layout`."""
        call = operator(as_expr(x), as_expr(weight), stride, padding, dilation, groups, data_layout)
        return _biased(name, call, bias)

    convolve.__name__ = convolve.__qualname__ = operator.__name__
    return convolve


conv2d, conv3d = _convolution(R.nn.conv2d, "NCHW"), _convolution(R.nn.conv3d, "NCDHW")


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Tensor:
    window = stride, padding, output_padding, dilation
    return _biased(name, R.nn.conv1d_transpose(as_expr(x), as_expr(weight), *window, groups), bias)


def _affine(
    x: Tensor, shape: Sequence[Dim], weight: Tensor | None, bias: Tensor | None
) -> list[Expr]:
    """The weight and the bias of a norm, with ones and zeros for those that it lacks."""

    def filled(value: int) -> Expr:
        if len(sizes := [dim for dim in shape if type(dim) is int]) == len(shape):
            return relax.const(np.full(sizes, value), x.dtype)
        return R.full(shape, relax.const(value, x.dtype))

    return [filled(n) if each is None else as_expr(each) for each, n in ((weight, 1), (bias, 0))]


def layer_norm(
    x: Tensor,
    normalized_shape: Dim | Sequence[Dim],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    """Normalises the last axes, whose sizes are `normalized_shape`; -1 stands for any size."""
    stated = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    axes = list(range(-len(stated), 0))
    shape = [
        x.shape[at] if type(dim) is int and dim == -1 else dim for at, dim in zip(axes, stated)
    ]
    return apply(name, R.nn.layer_norm, x, *_affine(x, shape, weight, bias), axes, eps)


def rms_norm(
    x: Tensor, weight: Tensor, axes: Ints, epsilon: float = 1e-5, name: str = "rms_norm"
) -> Tensor:
    return apply(name, R.nn.rms_norm, x, weight, axes, epsilon)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Tensor:
    """By default the `axes` are all but the first and that of the channels."""
    if axes is None:
        axes = [axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim]
    affine = _affine(x, [x.shape[channel_axis]], weight, bias)
    return apply(name, R.nn.group_norm, x, *affine, num_groups, channel_axis, axes, eps)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Tensor:
    """The operands' axes are batch, sequence, head and feature. The mask's are batch, head, query
    and key: it is added to the scores, or if it is of bools it says which keys are seen."""
    bias = None if attn_mask is None else as_expr(attn_mask)
    if attn_mask is not None and attn_mask.dtype == "bool":
        bias = R.where(bias, relax.const(0, query.dtype), relax.const(-math.inf, query.dtype))
    if attn_mask is not None and attn_mask.ndim < 4:
        bias = R.expand_dims(bias, list(range(4 - attn_mask.ndim)))
    mask = "TopLeft" if is_causal else None
    return apply(name, R.nn.attention, query, key, value, bias, scale, mask)


def _scaled(dim: Dim, factor: float) -> Dim:
    if type(dim) is int:
        return int(dim * factor)
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator > 1 << 16:
        raise ValueError(f"{dim} cannot be scaled by {factor} exactly: give a size")
    return dim * numerator // denominator


def interpolate(
    x: Tensor,
    size: Dim | Sequence[Dim] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    """Resizes images, to a `size` or by a `scale_factor`. The scale always follows from the sizes,
    and as in TVM "nearest" rounds a position where PyTorch takes its floor."""
    if antialias:
        raise NotImplementedError("interpolate has no antialiasing: pool before shrinking")
    if mode not in _RESIZE_METHODS:
        raise ValueError(f"mode must be one of {', '.join(_RESIZE_METHODS)}, not {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate needs either a size or a scale_factor")
    dims = [dim for dim, axis in zip(x.shape, data_layout) if axis not in "NC"]
    if scale_factor is not None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(dims)
        size = [_scaled(dim, factor) for dim, factor in zip(dims, factors, strict=True)]
    smooth = "align_corners" if align_corners else "half_pixel"
    return apply(
        name,
        R.image.resize3d if len(dims) == 3 else R.image.resize2d,
        x,
        size if isinstance(size, Sequence) else [size] * len(dims),
        layout=data_layout,
        method=_RESIZE_METHODS[mode],
        coordinate_transformation_mode="asymmetric" if mode == "nearest" else smooth,
    )


def get_timestep_embedding(
    x: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: float = 10000,
    name: str = "get_timestep_embedding",
) -> Tensor:
    """The sines and the cosines of each time step in `x`, at frequencies that fall geometrically
    from 1 to about `1 / max_period`. An odd width ends with a zero."""
    half = embedding_dim // 2
    steps = R.expand_dims(R.astype(as_expr(x), "float32"), 1)
    exponents = relax.const(-math.log(max_period)) * R.arange(half, dtype="float32")
    exponents /= relax.const(half - downscale_freq_shift, "float32")
    angles = steps * R.expand_dims(R.exp(exponents), 0)
    if scale != 1:
        angles = relax.const(scale, "float32") * angles
    waves = [R.sin(angles), R.cos(angles)]
    table = R.concat(waves[::-1] if flip_sin_to_cos else waves, axis=-1)
    if embedding_dim % 2:
        table = R.nn.pad(table, [0, 0, 0, 1])
    return apply(name, R.astype, table, get_default_dtype())
