"""ONNX Runtime's products, convolutions and activations, each of which is a few plain operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

from tvmscript.importers import convolution, functions, shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.onnx.operators.linear_algebra import gemm
from tvmscript.importers.onnx.operators.windows import kernel_of, padding_of
from tvmscript.importers.onnx.table import MICROSOFT, converts
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import axis_of, require_choice

# Each takes its own attributes in the order of alpha, beta and gamma.
_ACTIVATIONS: dict[str, tuple[int, Callable[..., Array]]] = {
    "": (0, lambda x: x),
    "Relu": (0, R.nn.relu),
    "Sigmoid": (0, R.sigmoid),
    "Tanh": (0, R.tanh),
    "Softplus": (0, lambda x: R.nn.softplus(x, 1.0, 40.0)),
    "Softsign": (0, lambda x: x / (R.abs(x) + 1)),
    "HardSwish": (0, lambda x: x * functions.hard_sigmoid(x)),
    "LeakyRelu": (1, R.nn.leakyrelu),
    "Elu": (1, functions.elu),
    "ThresholdedRelu": (1, lambda x, alpha: R.where(x > alpha, x, 0)),
    "Selu": (2, functions.elu),
    "Clip": (2, functions.clip),
    "HardSigmoid": (2, functions.hard_sigmoid),
}


def _activated(x: Array, name: str, parameters: Sequence[float]) -> Array:
    require_choice(name, _ACTIVATIONS, "activation")
    count, activation = _ACTIVATIONS[name]
    if len(parameters) < count:
        raise IRError("bad-attribute", f"{name} takes {count} parameters, not {len(parameters)}")
    return activation(x, *parameters[:count])


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


@converts("Gelu", "BiasGelu", domain=MICROSOFT)
def _gelu(x: Array, bias: Array | None = None) -> Array:
    return R.nn.gelu(_plus(x, bias))


@converts("FastGelu", domain=MICROSOFT)
def _fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return R.nn.gelu_tanh(_plus(x, bias))


@converts("GemmFastGelu", domain=MICROSOFT)
def _gemm_fast_gelu(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return _fast_gelu(x @ weight, bias)


@converts("QuickGelu", domain=MICROSOFT)
def _quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return R.nn.silu(x) if alpha == 1 else x * R.sigmoid(x * alpha)


@converts("BiasSplitGelu", domain=MICROSOFT)
def _bias_split_gelu(x: Array, bias: Array) -> Array:
    values, gates = shapes.split(x + bias, [x.shape[axis_of(-1, x.ndim)] // 2] * 2, -1)
    return values * R.nn.gelu(gates)


@converts("BiasAdd", domain=MICROSOFT)
def _bias_add(x: Array, bias: Array, skip: Array) -> Array:
    return x + bias + skip


@converts("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def _fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def transposed(x: Array, rows_are_first: int, is_swapped: int) -> Array:
        axes = list(range(x.ndim))
        if rows_are_first and x.ndim > 2:
            axes.insert(-1, axes.pop(0))
        return x.transpose(*axes[:-2], *(axes[-2:][::-1] if is_swapped else axes[-2:]))

    product = transposed(a, transBatchA, transA) @ transposed(b, transBatchB, transB)
    return product if alpha == 1 else product * alpha


@converts("FusedGemm", domain=MICROSOFT)
def _fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Array:
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = (activation_alpha, activation_beta, activation_gamma)
    return _activated(product, activation, [each for each in parameters if each is not None])


class Window(TypedDict, total=False):
    """The attributes of a convolution."""

    auto_pad: str
    group: int
    dilations: Sequence[int]
    kernel_shape: Sequence[int]
    pads: Sequence[int]
    strides: Sequence[int]


def convolved(x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    if unknown := window.keys() - Window.__annotations__.keys():
        raise IRError("unsupported", f"its attribute {min(unknown)} is not known")
    kernel = kernel_of(x, weight, window.get("kernel_shape", ()))
    strides, gaps = window.get("strides", ()), window.get("dilations", ())
    padding = padding_of(
        x, kernel, window.get("auto_pad", ""), window.get("pads", ()), strides, gaps
    )
    return convolution.convolution(x, weight, bias, strides, padding, gaps, window.get("group", 1))


@converts("FusedConv", domain=MICROSOFT)
def _fused_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Unpack[Window],
) -> Array:
    total = _plus(convolved(x, weight, bias, window), residual)
    return _activated(total, activation, activation_params)


def channels_first(x: Array, are_last: int = 1) -> Array:
    return x.moveaxis(-1, axis_of(1, x.ndim)) if are_last else x


def channels_back(x: Array, were_last: int = 1) -> Array:
    return x.moveaxis(1, -1) if were_last else x


@converts("NhwcConv", domain=MICROSOFT)
def _nhwc_conv(
    x: Array, weight: Array, bias: Array | None = None, **window: Unpack[Window]
) -> Array:
    return channels_back(convolved(channels_first(x), channels_first(weight), bias, window))
