"""Normalisation, as Relax's whole operators. Channels are axis 1, and a missing weight or bias
changes nothing. Parameters may have another dtype than the data."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers.arrays import Array, R, is_equal
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.functions import widened
from tvmscript.importers.pooling import avg_pool
from tvmscript.importers.shapes import full
from tvmscript.ir.dtype import FLOAT32, FLOAT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of, require_float, require_positive


def _promoted(x: Array, *parameters: Array | None) -> Array:
    """`x` in a dtype that also holds `parameters`."""
    require_float(x.type)
    dtypes = {x.dtype, *(each.dtype for each in parameters if each is not None)}
    return x if len(dtypes) == 1 else x.astype(FLOAT64 if FLOAT64 in dtypes else FLOAT32)


def _parameter(given: Array | None, default: float, x: Array, axes: Sequence[int]) -> Array:
    """A parameter with the dimensions `axes` of `x`, and its dtype."""
    if given is None:
        return full([x.shape[axis] for axis in axes], default, x.dtype)
    return checked_shape(given, [x.shape[axis] for axis in axes], "a parameter").astype(x.dtype)


def _affine(
    x: Array, weight: Array | None, bias: Array | None, axes: Sequence[int] = (1,)
) -> tuple[Array, Array]:
    axis_of(axes[-1], x.ndim)
    return _parameter(weight, 1, x, axes), _parameter(bias, 0, x, axes)


def batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array | None,
    variance: Array | None,
    epsilon: float = 1e-5,
    training: bool = False,
    momentum: float = 0.1,
) -> tuple[Array, Array, Array]:
    """The result, the running mean and the running variance. In `training`, those two move by
    `momentum` towards the statistics of `x`, whose variance is that of a population."""
    data = _promoted(x, weight, bias, mean, variance)
    affine, (spread, centre) = _affine(data, weight, bias), _affine(data, variance, mean)
    settings = {"epsilon": epsilon, "momentum": momentum, "training": training}
    result, centre, spread = R.nn.batch_norm.each(data, *affine, centre, spread, 1, **settings)
    dtype = x.dtype if mean is None else mean.dtype
    return result.astype(x.dtype), centre.astype(dtype), spread.astype(dtype)


def instance_norm(
    x: Array, weight: Array | None, bias: Array | None, epsilon: float = 1e-5
) -> Array:
    data = _promoted(x, weight, bias)
    affine = _affine(data, weight, bias)
    return R.nn.instance_norm(data, *affine, 1, list(range(2, x.ndim)), epsilon).astype(x.dtype)


def group_norm(
    x: Array, groups: int, weight: Array | None, bias: Array | None, epsilon: float = 1e-5
) -> Array:
    data = _promoted(x, weight, bias)
    affine, axes = _affine(data, weight, bias), list(range(2, x.ndim))
    return R.nn.group_norm(data, *affine, groups, 1, axes, epsilon).astype(x.dtype)


def _within(parameter: Array | None, x: Array, axis: int) -> tuple[Array | None, Array | None]:
    """A parameter that broadcasts to `x`, as one for the axes from `axis` on, or else as one
    that has to be applied afterwards."""
    if parameter is None:
        return None, None
    if parameter.ndim > x.ndim:
        message = f"a parameter of the shape {parameter.shape} does not suit {x.shape}"
        raise IRError("rank-mismatch", message)
    dims: list[Dim] = [*[1] * (x.ndim - parameter.ndim), *parameter.shape]
    if not all(is_equal(dim, 1) for dim in dims[:axis]):
        return None, parameter.astype(x.dtype)
    for own, dim in zip(x.shape[axis:], dims[axis:]):
        if isinstance(dim, int) and dim != 1:
            current().note_equal(own, dim)
    return parameter.reshape(*dims[axis:]).broadcast_to(x.shape[axis:]), None


def layer_norm(
    x: Array, axis: int, weight: Array | None, bias: Array | None, epsilon: float = 1e-5
) -> Array:
    """Over the axes from `axis` on. The parameters broadcast to `x`."""
    data, axis = _promoted(x, weight, bias), axis_of(axis, x.ndim)
    (gamma, factor), (beta, shift) = _within(weight, data, axis), _within(bias, data, axis)
    if factor is not None and bias is not None:
        beta, shift = None, bias.astype(data.dtype)
    affine = _affine(data, gamma, beta, range(axis, x.ndim))
    result = R.nn.layer_norm(data, *affine, list(range(axis - x.ndim, 0)), epsilon)
    result = result if factor is None else result * factor
    return (result if shift is None else result + shift).with_shape(x.shape).astype(x.dtype)


def rms_norm(x: Array, axis: int, weight: Array | None, epsilon: float = 1e-5) -> Array:
    """Over the axes from `axis` on. The weight broadcasts to `x`."""
    data, axis = _promoted(x, weight), axis_of(axis, x.ndim)
    gamma, factor = _within(weight, data, axis)
    gamma = _parameter(gamma, 1, data, range(axis, x.ndim))
    result = R.nn.rms_norm(data, gamma, list(range(axis - x.ndim, 0)), epsilon)
    return (result if factor is None else result * factor).with_shape(x.shape).astype(x.dtype)


def statistics(x: Array, axes: Sequence[int], epsilon: float) -> tuple[Array, Array]:
    """The mean and the reciprocal of the standard deviation, in float32 or wider. `axes` stay."""
    wide = widened(x)
    return R.mean(wide, list(axes), True), R.rsqrt(R.variance(wide, list(axes), True) + epsilon)


def local_response_norm(
    x: Array, before: int, after: int, alpha: float, beta: float, bias: float
) -> Array:
    """`x / (bias + alpha * m) ** beta`, where `m` is the mean square over a window of channels
    that reaches `before` and `after` each."""
    require_positive(size := before + after + 1, "size")
    wide, channels = widened(x), x.shape[axis_of(1, x.ndim)]
    squares = R.square(wide).reshape(x.shape[0], 1, channels, arith.product(x.shape[2:]))
    means = avg_pool(squares, (size, 1), padding=(before, 0, after, 0), count_include_pad=True)
    return (wide / (means.reshape(*x.shape) * alpha + bias) ** beta).astype(x.dtype)
