"""Activation functions, softmax and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvmscript import arith, te
from tvmscript.ir.core import Expr, TupleType
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import Operator, R, composite, operator
from tvmscript.ops.procedures import registers
from tvmscript.ops.rules import axis_of, require_float
from tvmscript.ops.samples import case, f16, f32, f64, i32
from tvmscript.ops.sums import array_sum
from tvmscript.ops.tensor.unary import clip
from tvmscript.runtime import numerics

_FLOATS = [case(f32(2, "n")), case(f16(5)), case(f64(3, values=[-800, 800, math.nan]))]
_GELU_CUBIC = 0.044715
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _implement(
    declared: Operator, reference: Callable[..., np.ndarray], element: Callable[..., Expr]
) -> None:
    """Define an operator by a function of arrays and one of scalars; both take its attributes."""

    def lower(_: TensorType, data: te.Tensor, **attrs: float) -> te.Tensor:
        return te.elementwise(lambda x: element(x, **attrs), data, name=declared.__name__)

    declared.reference(reference)
    declared.lowering(lower)


def _activation(
    name: str,
    doc: str,
    reference: Callable[[np.ndarray], np.ndarray],
    element: Callable[[Expr], Expr],
) -> Operator:
    def rule(data: TensorType) -> TensorType:
        require_float(data)
        return data

    rule.__doc__ = doc
    declared = operator(f"nn.{name}", samples=_FLOATS)(rule)
    _implement(declared, reference, element)
    return declared


def expm1_of_negative(x: Expr) -> Expr:
    """`exp(x) - 1` for `x <= 0`, without the subtraction, which loses every digit near zero."""
    half = te.tanh(x * 0.5)
    return half * 2.0 / (1.0 - half)


gelu = _activation(
    "gelu",
    "`x` times the standard normal distribution function at `x`.",
    lambda x: x / 2 * (1 + numerics.erf(x / math.sqrt(2))),
    lambda x: x * (te.erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
)
gelu_tanh = _activation(
    "gelu_tanh",
    "The approximation of `gelu` by a hyperbolic tangent.",
    lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + _GELU_CUBIC * x * x * x))),
    lambda x: x * te.sigmoid(x * (x * x * _GELU_CUBIC + 1.0) * math.sqrt(8 / math.pi)),
)
selu = _activation(
    "selu",
    "The scaled exponential linear unit.",
    lambda x: _SELU_SCALE * np.where(x < 0, _SELU_ALPHA * np.expm1(np.minimum(x, 0)), x),
    lambda x: te.select(x < 0, expm1_of_negative(x) * _SELU_ALPHA, x) * _SELU_SCALE,
)
silu = _activation(
    "silu", "`x * sigmoid(x)`.", lambda x: x / (1 + np.exp(-x)), lambda x: x * te.sigmoid(x)
)
gelu.decomposition(lambda x: x * (R.erf(x * math.sqrt(0.5)) * 0.5 + 0.5))
gelu_tanh.decomposition(
    lambda x: x * R.sigmoid(x * (x * x * _GELU_CUBIC + 1) * math.sqrt(8 / math.pi))
)
selu.gradient(lambda g, y, x: R.where(x < 0, g * (y + _SELU_SCALE * _SELU_ALPHA), g * _SELU_SCALE))


@silu.gradient
def _(grad: Expr, y: Expr, x: Expr) -> Expr:
    gate = R.sigmoid(x)
    return grad * (gate + y * (1 - gate))


@operator("nn.relu", samples=[*_FLOATS, case(i32(6))])
def relu(data: TensorType) -> TensorType:
    """The greater of each element and zero; NaN stays."""
    return data


_implement(
    relu,
    lambda x: np.where(x <= 0, x.dtype.type(0), x),
    lambda x: te.maximum(x, te.const(0, x.dtype)),
)
relu.gradient(lambda grad, y, x: R.where(x < 0, calculus.number(0, grad), grad))


@composite("nn.relu6")
def relu6(data: Expr) -> Expr:
    """Each element clipped to the range from 0 to 6."""
    return clip(data, 0, 6)


@operator("nn.leakyrelu", samples=[case(f32(2, "n")), case(f64(5), 1.5)])
def leakyrelu(data: TensorType, *, alpha: float = 0.01) -> TensorType:
    """`data` with its negative elements multiplied by `alpha`."""
    require_float(data)
    return data


_implement(
    leakyrelu,
    lambda x, alpha: np.where(x < 0, x * alpha, x),
    lambda x, alpha: te.select(x < 0, x * alpha, x),
)
leakyrelu.gradient(lambda grad, y, x, alpha: R.where(x < 0, grad * alpha, grad))


@operator("nn.softplus", samples=[*_FLOATS, case(f32(4, values=[-90, 0, 1, 90]), 2.0, 1000.0)])
def softplus(data: TensorType, *, beta: float = 1.0, threshold: float = 20.0) -> TensorType:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`."""
    require_float(data)
    return data


def softplus_of(x: Expr, beta: float, threshold: float) -> Expr:
    scaled = x * beta
    smooth = te.maximum(scaled, 0) + te.log1p(te.exp(-te.abs(scaled)))  # No exp can overflow.
    return te.select(scaled > threshold, x, smooth / beta)


_implement(
    softplus,
    lambda x, beta, threshold: np.where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta),
    softplus_of,
)


@softplus.gradient
def _(grad: Expr, _: Expr, x: Expr, *, beta: float, threshold: float) -> Expr:
    scaled = x * beta
    return R.where(scaled > threshold, grad, grad * R.sigmoid(scaled))


@operator("nn.prelu", samples=[case(f32(2, "n", 3), f32("n")), case(f16(2, 3), f16(1), -1)])
def prelu(data: TensorType, alpha: TensorType, *, axis: int = 1) -> TensorType:
    """`data` with its negative elements multiplied by `alpha`: one slope, or one along `axis`."""
    if data.ndim != -1:
        require_float(data)
    axis_of(axis, data.ndim)
    return data


def _require_slopes(data: Dims, alpha: Dims, axis: int) -> Dim:
    count = arith.product(alpha)
    message = "alpha must have one slope or {}, not {}"
    arith.require((count == 1) | (count == data[axis]), message, data[axis], count)
    return count


@prelu.reference
def _(data: np.ndarray, alpha: np.ndarray, *, axis: int) -> np.ndarray:
    _require_slopes(data.shape, alpha.shape, axis)
    x = data.swapaxes(axis, -1)
    return np.where(x < 0, x * alpha.ravel().astype(x.dtype), x).swapaxes(axis, -1)


@prelu.lowering
def _(_: TensorType, data: te.Tensor, alpha: te.Tensor, *, axis: int) -> te.Tensor:
    count = _require_slopes(data.shape, alpha.shape, axis)
    slopes = te.reshape(alpha, (count,)).astype(data.dtype)

    def element(*i: Expr) -> Expr:
        slope = slopes[te.broadcast_indices((count,), (data.shape[axis],), [i[axis]])]
        return te.select(data[i] < 0, data[i] * slope, data[i])

    return te.compute(data.shape, element, "prelu")


@prelu.decomposition
def _(data: Expr, alpha: Expr, *, axis: int) -> Expr:
    slopes = R.expand_dims(R.flatten(alpha), range(1, data.ndim - axis % data.ndim))
    return R.where(data < 0, data * calculus.converted(slopes, data.dtype), data)


def _along_axis(name: str, doc: str) -> Operator:
    def rule(data: TensorType, *, axis: int = -1) -> TensorType:
        if data.ndim != -1:
            require_float(data)
        axis_of(axis, data.ndim)
        return data

    rule.__doc__ = doc
    extreme = f16(3, values=[1000, 999, -math.inf])
    samples = [case(f32(2, "n")), case(f64(3, 2, 2), axis=0), case(f32(3, 0), 1), case(extreme)]
    return operator(f"nn.{name}", samples=samples)(rule)


softmax = _along_axis("softmax", "`data` turned into weights that sum to one along `axis`.")
log_softmax = _along_axis("log_softmax", "The logarithm of `softmax`, without its underflow.")


@softmax.reference
def _(data: np.ndarray, *, axis: int) -> np.ndarray:
    weights = np.exp(data - data.max(axis, keepdims=True, initial=-np.inf))
    return weights / array_sum(weights, [axis], keepdims=True)


@log_softmax.reference
def _(data: np.ndarray, *, axis: int) -> np.ndarray:
    shifted = data - data.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(array_sum(np.exp(shifted), [axis], keepdims=True))


def _minus_max(data: te.Tensor, axis: int) -> te.Tensor:
    """`data` less its greatest element along `axis`, so that `exp` cannot overflow."""
    return data - te.reduce(te.max, data, [axis], keepdims=True)


def as_shares(weights: te.Tensor, totals: te.Tensor) -> te.Tensor:
    """`weights / totals`, for totals of at least one. A processor divides a vector in the time of
    several products, while a GPU's attention looks for the quotient."""
    return weights * (1 / totals) if registers().size else weights / totals


@softmax.lowering
def _(_: TensorType, data: te.Tensor, *, axis: int) -> te.Tensor:
    weights = te.exp(_minus_max(data, axis))
    return as_shares(weights, te.reduce(te.sum, weights, [axis], keepdims=True))


@log_softmax.lowering
def _(_: TensorType, data: te.Tensor, *, axis: int) -> te.Tensor:
    shifted = _minus_max(data, axis)
    return shifted - te.log(te.reduce(te.sum, te.exp(shifted), [axis], keepdims=True))


softmax.gradient(lambda grad, y, data, *, axis: (grad - R.sum(grad * y, axis, True)) * y)
log_softmax.gradient(lambda grad, y, data, *, axis: grad - R.sum(grad, axis, True) * R.exp(y))


@operator("nn.dropout", samples=[case(f32(2, "n"), 0.25)])
def dropout(data: TensorType, *, rate: float = 0.5) -> TupleType:
    """Dropout as at inference, where nothing is dropped: `data`, and a mask of ones."""
    return TupleType((data, data))


@dropout.reference
def _(data: np.ndarray, *, rate: float) -> tuple[np.ndarray, ...]:
    return data, np.ones_like(data)


@dropout.lowering
def _(_: TupleType, data: te.Tensor, *, rate: float) -> tuple[te.Tensor, ...]:
    return data, te.compute(data.shape, lambda *_: te.const(1, data.dtype), "mask")


dropout.gradient(lambda grad, y, data, *, rate: grad[0])
