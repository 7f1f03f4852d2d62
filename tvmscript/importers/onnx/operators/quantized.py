"""Operators of quantized tensors: the standard's, and those that ONNX Runtime's quantizer writes.

Products are summed in integers, and so are exact. The rest is computed on the real numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.onnx.operators import windows
from tvmscript.importers.onnx.operators.fused import (
    Window,
    channels_back,
    channels_first,
    convolved,
)
from tvmscript.importers.onnx.operators.linear_algebra import gemm
from tvmscript.importers.onnx.operators.recurrent import recurrent
from tvmscript.importers.onnx.table import MICROSOFT, converts
from tvmscript.importers.quantization import (
    centered,
    dequantize,
    dynamic_quantize,
    is_single,
    quantize,
    requantize,
    spread,
)
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import axis_of, require_rank

# Products


def _by_row(parameter: Array) -> Array:
    """A vector among the left operand's parameters has a number for each row."""
    return parameter[:, None] if parameter.ndim == 1 and not is_single(parameter) else parameter


def _wide(scale: Array) -> Array:
    return (scale.reshape() if is_single(scale) else scale).astype(FLOAT32)


@converts("MatMulInteger")
def _integer_product(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    rows = None if a_zero_point is None else _by_row(a_zero_point)
    return centered(a, rows) @ centered(b, b_zero_point)


@converts("QLinearMatMul")
def _qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    multiplier = _wide(_by_row(a_scale)) * _wide(b_scale) / _wide(y_scale)
    return requantize(_integer_product(a, b, a_zero_point, b_zero_point), multiplier, y_zero_point)


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def real_product(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    sums = _integer_product(a, b, a_zero_point, b_zero_point).astype(FLOAT32)
    product = (sums * (_wide(_by_row(a_scale)) * _wide(b_scale))).astype(b_scale.dtype)
    return product if bias is None else product + bias


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def _dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    quants, scale, zero_point = dynamic_quantize(a)
    return real_product(quants, b, scale, b_scale, zero_point, b_zero_point, bias)


@converts("QGemm", domain=MICROSOFT)
def _quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    operands = centered(a, a_zero_point), centered(b, spread(b_zero_point, b, 0 if transB else 1))
    sums = gemm(*operands, c, alpha=1, beta=1, transA=transA, transB=transB)
    scale = (_wide(a_scale) if alpha == 1 else _wide(a_scale) * alpha) * _wide(b_scale)
    if y_scale is None:
        return sums.astype(FLOAT32) * scale
    if y_zero_point is None:
        raise IRError("bad-model", "y_scale and y_zero_point come together")
    return requantize(sums, scale / _wide(y_scale), y_zero_point)


# Convolutions


def _integer_convolution(
    x: Array,
    weight: Array,
    x_zero_point: Array | None,
    weight_zero_point: Array | None,
    bias: Array | None,
    window: Window,
) -> Array:
    by_filter = None if weight_zero_point is None else spread(weight_zero_point, weight, 0)
    return convolved(centered(x, x_zero_point), centered(weight, by_filter), bias, window)


@converts("ConvInteger")
def _conv_integer(
    x: Array,
    weight: Array,
    x_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    **window: Unpack[Window],
) -> Array:
    return _integer_convolution(x, weight, x_zero_point, weight_zero_point, None, window)


@converts("QLinearConv")
@converts("QLinearConv", domain=MICROSOFT)
def _qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    weight: Array,
    weight_scale: Array,
    weight_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    *,
    channels_last: int = 0,
    **window: Unpack[Window],
) -> Array:
    x = channels_first(x, channels_last)
    sums = _integer_convolution(x, weight, x_zero_point, weight_zero_point, bias, window)
    multiplier = spread(_wide(x_scale) * _wide(weight_scale) / _wide(y_scale), sums, 1)
    return channels_back(requantize(sums, multiplier, y_zero_point), channels_last)


# Recurrences


@converts("DynamicQuantizeLSTM", domain=MICROSOFT)
def _dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    hidden: Array | None,
    cell: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero_point: Array,
    r_scale: Array,
    r_zero_point: Array,
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    """The inputs are quantized as ONNX Runtime does it, but the hidden state stays a float."""

    def real(weight: Array, *parameters: Array) -> Array:
        require_rank(weight.type, 3, "a weight")
        scale, zero_point = (each.reshape(weight.shape[0], 1, -1) for each in parameters)
        return (centered(weight, zero_point).astype(FLOAT32) * scale).transpose(0, 2, 1)

    weights = real(w, w_scale, w_zero_point), real(r, r_scale, r_zero_point)
    return recurrent(
        "lstm",
        dequantize(*dynamic_quantize(x)),
        *weights,
        *(bias, lengths, hidden, cell, peepholes),
        direction=direction,
        hidden_size=hidden_size,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        input_forget=input_forget,
    )


# The rest, whose inputs are each a tensor, its scale and its zero point


def _real(inputs: Sequence[Array | None], at: int) -> Array:
    x, scale, zero_point = [*inputs[at : at + 3], None, None, None][:3]
    if x is None or scale is None:
        raise IRError("bad-model", f"it lacks its input number {at + (x is not None)}")
    return dequantize(x, scale, zero_point)


def _on_reals(compute: Callable[..., Array], count: int, *inputs: Array | None) -> Array:
    """`compute` of `count` tensors. The result's scale and zero point come after theirs."""
    result = compute(*(_real(inputs, 3 * at) for at in range(count)))
    first, (scale, zero_point) = inputs[0], [*inputs[3 * count :], None, None][:2]
    if first is None or scale is None:
        raise IRError("bad-model", "it lacks the scale of its result")
    return quantize(result, scale, zero_point, first.dtype)


converts("QLinearAdd", domain=MICROSOFT)(partial(_on_reals, R.add, 2))
converts("QLinearMul", domain=MICROSOFT)(partial(_on_reals, R.multiply, 2))
converts("QLinearSigmoid", domain=MICROSOFT)(partial(_on_reals, R.sigmoid, 1))


@converts("QLinearLeakyRelu", domain=MICROSOFT)
def _qlinear_leaky_relu(*inputs: Array | None, alpha: float = 0.01) -> Array:
    return _on_reals(lambda x: R.nn.leakyrelu(x, alpha), 1, *inputs)


@converts("QLinearWhere", domain=MICROSOFT)
def _qlinear_where(condition: Array, *inputs: Array | None) -> Array:
    return _on_reals(partial(R.where, condition), 2, *inputs)


@converts("QLinearConcat", domain=MICROSOFT)
def _qlinear_concat(scale: Array, zero_point: Array, *inputs: Array | None, axis: int) -> Array:
    parts = [_real(inputs, at) for at in range(0, len(inputs) or 1, 3)]
    for part in parts:
        require_rank(part.type, parts[0].ndim, "each input")
    return quantize(shapes.concat(parts, axis), scale, zero_point, zero_point.dtype)


@converts("QLinearSoftmax", domain=MICROSOFT)
def _qlinear_softmax(*inputs: Array | None, opset: int, axis: int = -1) -> Array:
    def softmax(x: Array) -> Array:
        if opset >= 13:
            return R.nn.softmax(x, axis)
        return R.nn.softmax(x.reshape(*x.shape[: axis_of(axis, x.ndim)], -1)).reshape(*x.shape)

    return _on_reals(softmax, 1, *inputs)


@converts("QLinearReduceMean", domain=MICROSOFT)
def _qlinear_reduce_mean(*inputs: Array | None, axes: Sequence[int], keepdims: int) -> Array:
    return _on_reals(lambda x: R.mean(x, axes or None, bool(keepdims)), 1, *inputs)


@converts("QLinearGlobalAveragePool", domain=MICROSOFT)
def _qlinear_global_average_pool(*inputs: Array | None, channels_last: int = 0) -> Array:
    def mean(x: Array) -> Array:
        return R.mean(x, list(range(1, x.ndim - 1) if channels_last else range(2, x.ndim)), True)

    return _on_reals(mean, 1, *inputs)


@converts("QLinearAveragePool", domain=MICROSOFT)
def _qlinear_average_pool(
    *inputs: Array | None,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    channels_last: int = 0,
) -> Array:
    def pool(x: Array) -> Array:
        pooled = windows.average_pool(
            channels_first(x, channels_last),
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        )
        return channels_back(pooled, channels_last)

    return _on_reals(pool, 1, *inputs)
