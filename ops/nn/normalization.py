"""Normalisation by the mean and the variance along some axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvmscript import arith, te
from tvmscript.ir.core import Expr, TupleType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Tuple
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import R, operator
from tvmscript.ops.parameters import Ints
from tvmscript.ops.procedures import registers
from tvmscript.ops.rules import (
    axes_of,
    axis_of,
    replaced,
    require_float,
    require_known_rank,
    require_positive,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, f64


def _fit(data: TensorType, axes: Sequence[int], **parameters: TensorType) -> bool:
    """Check that each of `parameters` has the dimensions `axes` of `data`, and its dtype.

    Returns False if only the running program can tell.
    """
    wanted = None if data.dims is None else [data.dims[axis] for axis in axes]
    is_known = True
    for name, parameter in parameters.items():
        if parameter.dtype is not data.dtype:
            found, dtype = (each.dtype or "an unknown dtype" for each in (parameter, data))
            message = f"{name} must hold {dtype}, as the data does, not {found}"
            raise IRError("dtype-mismatch", message, "convert it with R.astype", name)
        require_known_rank(parameter, len(axes), name)
        wanted = wanted or list(parameter.dims or ())
        for dim, given in zip(wanted, parameter.dims or ()):
            message = "{} must have a dimension of {}, not {}"
            is_known &= dim is given or arith.require(dim == given, message, name, dim, given)
    return is_known


def _unshaped(tensor: TensorType) -> TensorType:
    return tensor_of(None, tensor.dtype, tensor.ndim)


def _array_along(parameter: np.ndarray, axes: Sequence[int], ndim: int) -> np.ndarray:
    """`parameter`, whose axes are the `axes` of the data, made to broadcast against the data."""
    full = parameter.reshape(parameter.shape + (1,) * (ndim - len(axes)))
    return np.moveaxis(full, range(len(axes)), axes)


def _array_mean(data: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Summed in float64, since NumPy sums pairwise only along the last axis."""
    total = data.sum(tuple(axes), np.float64, keepdims=True)
    return (total / math.prod(data.shape[axis] for axis in axes)).astype(data.dtype)


def _array_standardised(data: np.ndarray, axes: Sequence[int], epsilon: float) -> np.ndarray:
    centred = data - _array_mean(data, axes)
    return centred / np.sqrt(_array_mean(centred * centred, axes) + epsilon)


def _array_rescaled(
    data: np.ndarray, affine: Sequence[np.ndarray], axes: Sequence[int], center: bool, scale: bool
) -> np.ndarray:
    gamma, beta = affine
    scaled = data * _array_along(gamma, axes, data.ndim) if scale else data
    return scaled + _array_along(beta, axes, data.ndim) if center else scaled


def _along(parameter: te.Tensor, axes: Sequence[int], shape: Dims) -> te.Tensor:
    """`parameter`, whose axes are the `axes` of `shape`, made to broadcast against `shape`."""
    used = {axis % len(shape) for axis in axes}
    dims = [dim if axis in used else 1 for axis, dim in enumerate(shape)]
    return te.compute(dims, lambda *i: parameter[[i[axis] for axis in axes]], parameter.name)


def _mean(data: te.Tensor, axes: Sequence[int], keepdims: bool = True) -> te.Tensor:
    count = te.cast(arith.product(data.shape[axis] for axis in axes), data.dtype)
    return te.reduce(te.sum, data, axes, keepdims) / count


def _standardised(data: te.Tensor, axes: Sequence[int], epsilon: float) -> te.Tensor:
    """The data is centred first, because E[x²] - E[x]² loses precision to cancellation."""
    centred = data - _mean(data, axes)
    return centred * te.rsqrt(_mean(centred * centred, axes) + epsilon)


def _rescaled(
    data: te.Tensor, affine: Sequence[te.Tensor], axes: Sequence[int], center: bool, scale: bool
) -> te.Tensor:
    gamma, beta = affine
    scaled = data * _along(gamma, axes, data.shape) if scale else data
    return scaled + _along(beta, axes, data.shape) if center else scaled


def _relax_along(parameter: Expr, axes: Sequence[int], ndim: int) -> Expr:
    own = axes_of(axes, ndim)
    if own != sorted(own):
        parameter = R.permute_dims(parameter, [*map(own.index, sorted(own))])
    return R.expand_dims(parameter, [axis for axis in range(ndim) if axis not in own])


def _relax_standardised(data: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    centred = data - R.mean(data, axes, True)
    return centred * R.rsqrt(R.mean(R.square(centred), axes, True) + epsilon)


def _relax_rescaled(
    data: Expr, affine: Sequence[Expr], axes: Sequence[int], center: bool, scale: bool
) -> Expr:
    gamma, beta = (_relax_along(each, axes, data.ndim) for each in affine)
    scaled = data * gamma if scale else data
    return scaled + beta if center else scaled


@operator(
    "nn.batch_norm",
    samples=[
        case(f32("n", 3, 2), f32(3), f32(3), f32(3), f32(3, low=0.1), 1, training=False),
        case(f64(4, "n"), f64("n"), f64("n"), f64("n"), f64("n", low=0.1), -1, momentum=0.3),
        case(f16(2, 3), f16(2), f16(2), f16(2), f16(2, low=1), 0, 0.1, False, False, 0.1, False),
    ],
)
def batch_norm(
    data: TensorType,
    gamma: TensorType,
    beta: TensorType,
    moving_mean: TensorType,
    moving_var: TensorType,
    *,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> TupleType:
    """Each channel along `axis` normalised, then the moving mean and the moving variance.

    In `training` the statistics are those of `data`, and the moving ones advance towards them by
    `momentum`. Otherwise the moving ones are used, and returned as they are.
    """
    require_float(data)
    axes, fields = [axis_of(axis, data.ndim)], (data, moving_mean, moving_var)
    fits = _fit(data, axes, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var)
    return TupleType(fields if fits else tuple(map(_unshaped, fields)))


@batch_norm.reference
def _(
    data: np.ndarray,
    gamma: np.ndarray,
    beta: np.ndarray,
    *moving: np.ndarray,
    axis: int,
    epsilon: float,
    momentum: float,
    training: bool,
    **use: bool,
) -> tuple[np.ndarray, ...]:
    mean, variance = (_array_along(each, [axis], data.ndim) for each in moving)
    if training:
        others = np.delete(np.arange(data.ndim), axis).tolist()
        mean = _array_mean(data, others)
        variance = _array_mean(np.square(data - mean), others)
        pairs = zip(moving, (mean.ravel(), variance.ravel()))
        moving = tuple(old + (new - old) * momentum for old, new in pairs)
    standard = (data - mean) / np.sqrt(variance + epsilon)
    result = _array_rescaled(standard, (gamma, beta), [axis], **use)
    return result, *moving


@batch_norm.lowering
def _(
    _: TupleType,
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor,
    *moving: te.Tensor,
    axis: int,
    epsilon: float,
    momentum: float,
    training: bool,
    **use: bool,
) -> tuple[te.Tensor, ...]:
    def spread(vector: te.Tensor) -> te.Tensor:
        return _along(vector, [axis], data.shape)

    if training:
        others = [a for a in range(data.ndim) if a != axis % data.ndim]
        mean = _mean(data, others, keepdims=False)
        centred = data - spread(mean)
        variance = _mean(centred * centred, others, keepdims=False)
        standard = centred * spread(te.rsqrt(variance + epsilon))
        result = _rescaled(standard, (gamma, beta), [axis], **use)
        pairs = zip(moving, (mean, variance))
        return result, *(old * (1 - momentum) + new * momentum for old, new in pairs)
    # Two small tensors, which fold into constants or into the weights of a convolution.
    factor = te.rsqrt(moving[1] + epsilon)
    factor = factor * gamma if use["scale"] else factor
    shift = beta - moving[0] * factor if use["center"] else -moving[0] * factor
    return data * spread(factor) + spread(shift), *moving


@batch_norm.decomposition
def _(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    *moving: Expr,
    axis: int,
    epsilon: float,
    momentum: float,
    training: bool,
    **use: bool,
) -> Expr:
    others = [at for at in range(data.ndim) if at != axis % data.ndim]
    mean = R.mean(data, others) if training else moving[0]
    centred = data - R.expand_dims(mean, others)
    variance = R.mean(R.square(centred), others) if training else moving[1]
    standard = centred * R.expand_dims(R.rsqrt(variance + epsilon), others)
    if training:
        moving = tuple(old + (new - old) * momentum for old, new in zip(moving, (mean, variance)))
    return Tuple((_relax_rescaled(standard, (gamma, beta), [axis], **use), *moving))


@operator(
    "nn.layer_norm",
    samples=[
        case(f32("n", 5, low=29, high=31), f32(5), f32(5), -1),
        case(f16(2, 3, "n"), f16("n", 2), f16("n", 2), [2, 0], center=False),
    ],
)
def layer_norm(
    data: TensorType,
    gamma: TensorType,
    beta: TensorType,
    *,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TensorType:
    """`data` normalised along `axes`, times `gamma` if `scale`, plus `beta` if `center`."""
    require_float(data)
    fits = _fit(data, axes_of(axes, data.ndim, "axes"), gamma=gamma, beta=beta)
    return data if fits else _unshaped(data)


@layer_norm.reference
def _(data: np.ndarray, *affine: np.ndarray, axes: Ints, epsilon: float, **use: bool) -> np.ndarray:
    return _array_rescaled(_array_standardised(data, axes, epsilon), affine, axes, **use)


@layer_norm.lowering
def _(
    _: TensorType, data: te.Tensor, *affine: te.Tensor, axes: Ints, epsilon: float, **use: bool
) -> te.Tensor:
    return _rescaled(_standardised(data, axes, epsilon), affine, axes, **use)


@layer_norm.decomposition
def _(data: Expr, *affine: Expr, axes: Ints, epsilon: float, **use: bool) -> Expr:
    return _relax_rescaled(_relax_standardised(data, axes, epsilon), affine, axes, **use)


@operator(
    "nn.rms_norm", samples=[case(f32("n", 5), f32(5)), case(f16(2, 3, 2), f16(3, 2), [1, 2], 0.1)]
)
def rms_norm(
    data: TensorType, weight: TensorType, *, axes: Ints = (-1,), epsilon: float = 1e-5
) -> TensorType:
    """`data` divided by its root mean square along `axes`, times `weight`."""
    require_float(data)
    return data if _fit(data, axes_of(axes, data.ndim, "axes"), weight=weight) else _unshaped(data)


@rms_norm.reference
def _(data: np.ndarray, weight: np.ndarray, *, axes: Ints, epsilon: float) -> np.ndarray:
    root = np.sqrt(_array_mean(data * data, axes) + epsilon)
    return data / root * _array_along(weight, axes, data.ndim)


@rms_norm.lowering
def _(
    _: TensorType, data: te.Tensor, weight: te.Tensor, *, axes: Ints, epsilon: float
) -> te.Tensor:
    return data * te.rsqrt(_mean(data * data, axes) + epsilon) * _along(weight, axes, data.shape)


@rms_norm.decomposition
def _(data: Expr, weight: Expr, *, axes: Ints, epsilon: float) -> Expr:
    factor = R.rsqrt(R.mean(R.square(data), axes, True) + epsilon)
    return data * factor * _relax_along(weight, axes, data.ndim)


def _check_channels(data: TensorType, channel_axis: int, axes: Ints, **affine: TensorType) -> None:
    channel = axis_of(channel_axis, data.ndim, "channel_axis")
    if channel in axes_of(axes, data.ndim, "axes"):
        message = f"axes must not include the channel axis, {channel_axis}"
        raise IRError("repeated-axis", message, argument="axes")
    for name, parameter in affine.items():  # One at a time: they are compared with the data only.
        _fit(data, [channel], **{name: parameter})


@operator(
    "nn.instance_norm",
    samples=[
        case(f32(2, 3, "n"), f32(3), f32(3), 1, [2]),
        case(f64(1, 2, 3, "n"), f64("n"), f64("n"), -1, [1, 2], scale=False),
    ],
)
def instance_norm(
    data: TensorType,
    gamma: TensorType,
    beta: TensorType,
    *,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TensorType:
    """`data` normalised along `axes`, with a `gamma` and a `beta` for each channel."""
    require_float(data)
    _check_channels(data, channel_axis, axes, gamma=gamma, beta=beta)
    return data


@instance_norm.reference
def _(
    data: np.ndarray,
    *affine: np.ndarray,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    **use: bool,
) -> np.ndarray:
    standard = _array_standardised(data, axes, epsilon)
    return _array_rescaled(standard, affine, [channel_axis], **use)


@instance_norm.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    *affine: te.Tensor,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    **use: bool,
) -> te.Tensor:
    return _rescaled(_standardised(data, axes, epsilon), affine, [channel_axis], **use)


@instance_norm.decomposition
def _(
    data: Expr, *affine: Expr, channel_axis: int, axes: Ints, epsilon: float, **use: bool
) -> Expr:
    return _relax_rescaled(_relax_standardised(data, axes, epsilon), affine, [channel_axis], **use)


@operator(
    "nn.group_norm",
    samples=[
        case(f32(2, 4, "n"), f32(4), f32(4), 2, 1, [2]),
        case(f16("n", 2, 2, 6), f16(6), f16(6), 3, -1, [1, -2], center=False),
    ],
)
def group_norm(
    data: TensorType,
    gamma: TensorType,
    beta: TensorType,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TensorType:
    """As `instance_norm`, but the channels of each of `num_groups` are normalised together."""
    require_float(data)
    _check_channels(data, channel_axis, axes, gamma=gamma, beta=beta)
    require_positive(num_groups, "num_groups")
    if data.dims is not None:
        channels, message = data.dims[channel_axis], "{} channels do not divide into {} groups"
        arith.require(channels % num_groups == 0, message, channels, num_groups)
    return data


@group_norm.reference
def _(
    data: np.ndarray,
    *affine: np.ndarray,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    **use: bool,
) -> np.ndarray:
    groups = np.split(data, num_groups, channel_axis)
    parts = [_array_standardised(group, (channel_axis, *axes), epsilon) for group in groups]
    return _array_rescaled(np.concatenate(parts, channel_axis), affine, [channel_axis], **use)


def _in_groups(data: te.Tensor, at: int, groups: int, axes: Ints, epsilon: float) -> te.Tensor:
    shape, size = data.shape, arith.simplify(data.shape[at] // groups)
    grouped = te.compute(
        (*shape[:at], groups, size, *shape[at + 1 :]),
        lambda *i: data[*i[:at], i[at] * size + i[at + 1], *i[at + 2 :]],
        "groups",
    )
    standard = _standardised(grouped, [at + 1] + [axis + (axis > at) for axis in axes], epsilon)
    return te.compute(
        shape,
        lambda *i: standard[*i[:at], *te.unflatten_index(i[at], (groups, size)), *i[at + 1 :]],
        "group_norm",
    )


def _by_channels(data: te.Tensor, at: int, groups: int, axes: Ints, epsilon: float) -> te.Tensor:
    """The same from each channel's own means, which takes more stages but suits vectors."""
    size = arith.simplify(data.shape[at] // groups)

    def means(x: te.Tensor) -> te.Tensor:
        each, member = _mean(x, axes), te.reduce_axis(size, "member")
        sums = te.compute(
            replaced(each.shape, at, groups),
            lambda *i: te.sum(each[replaced(i, at, i[at] * size + member)], member),
            "groups",
        )
        spread = te.compute(each.shape, lambda *i: sums[replaced(i, at, i[at] // size)], "groups")
        return spread / te.cast(size, x.dtype)

    centred = data - means(data)
    return centred * te.rsqrt(means(centred * centred) + epsilon)


@group_norm.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    *affine: te.Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    **use: bool,
) -> te.Tensor:
    at, spatial = channel_axis % data.ndim, tuple(axes_of(axes, data.ndim))
    standardised = _by_channels if spatial and registers().size else _in_groups
    return _rescaled(standardised(data, at, num_groups, spatial, epsilon), affine, [at], **use)


@group_norm.decomposition
def _(
    data: Expr,
    *affine: Expr,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float,
    **use: bool,
) -> Expr:
    at, shape = channel_axis % data.ndim, data.shape
    grouped = calculus.reshaped(data, replaced(shape, at, num_groups, shape[at] // num_groups))
    within = [at + 1] + [axis + (axis > at) for axis in axes_of(axes, data.ndim)]
    standard = calculus.reshaped(_relax_standardised(grouped, within, epsilon), shape)
    return _relax_rescaled(standard, affine, [at], **use)
