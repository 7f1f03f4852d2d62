"""Functions of each element: arithmetic, logic, activations and casts."""

from __future__ import annotations

import math
from functools import partial, reduce

import ml_dtypes

from tvmscript.importers import functions
from tvmscript.importers.arrays import Array, Operand, R, apply, constant
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import converts
from tvmscript.ir.dtype import FLOAT64, DataType
from tvmscript.ir.errors import IRError

# The operators that Relax has as they are.
_SAME = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Neg": "negative",
    "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal", "Greater": "greater",
    "GreaterOrEqual": "greater_equal", "And": "logical_and", "Or": "logical_or",
    "Xor": "logical_xor", "Not": "logical_not", "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor", "BitwiseNot": "bitwise_not",
    "IsNaN": "isnan", "Where": "where", "Relu": "nn.relu",
}  # fmt: skip
_MATH = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Round Sigmoid Sign Sin"
_SAME |= {name: name.lower() for name in f"{_MATH} Sinh Sqrt Tan Tanh".split()}
_SELU = 1.6732632423543772, 1.0507009873554805


def _same(name: str, *inputs: Array) -> Array:
    return apply(name, *inputs)[0]


for _onnx_name, _name in _SAME.items():
    converts(_onnx_name)(partial(_same, _name))

converts("Expm1")(functions.expm1)
converts("Log1p")(functions.log1p)


@converts("Erf")
def _erf(x: Array) -> Array:
    return R.erf(x if x.dtype.is_float else x.astype(FLOAT64)).astype(x.dtype)


@converts("Reciprocal")
def _reciprocal(x: Array) -> Array:
    return 1 / x


@converts("Pow")
def _pow(x: Array, y: Array) -> Array:
    if x.dtype is y.dtype or (x.dtype.is_integer and y.dtype.is_integer):
        return x ** y.astype(x.dtype)
    wide = widened(x) if x.dtype.is_float else x.astype(FLOAT64)
    return (wide ** y.astype(wide.dtype)).astype(x.dtype)


@converts("Mod")
def _mod(a: Array, b: Array, *, fmod: int) -> Array:
    return R.mod(a, b) if fmod else a % b


@converts("BitShift")
def _bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    if direction not in ("LEFT", "RIGHT"):
        raise IRError("bad-attribute", f"direction is LEFT or RIGHT, not {direction!r}")
    return x << y if direction == "LEFT" else x >> y


@converts("Max")
def _max(*inputs: Array) -> Array:
    return reduce(R.maximum, inputs)


@converts("Min")
def _min(*inputs: Array) -> Array:
    return reduce(R.minimum, inputs)


@converts("Sum")
def _sum(*inputs: Array) -> Array:
    return reduce(R.add, inputs)


@converts("Mean")
def _mean(*inputs: Array) -> Array:
    return (_sum(*map(widened, inputs)) / len(inputs)).astype(inputs[0].dtype)


@converts("IsInf")
def _is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    if detect_negative and detect_positive:
        return R.isinf(x)
    wanted = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return R.equal(widened(x), wanted)


@converts("Clip")
def _clip(x: Array, min: Operand | None = None, max: Operand | None = None) -> Array:
    return functions.clip(x, min, max)


# Activations


@converts("LeakyRelu")
def _leaky_relu(x: Array, *, alpha: float) -> Array:
    return R.nn.leakyrelu(x, alpha)


@converts("PRelu")
def _prelu(x: Array, slope: Array) -> Array:
    return R.where(x < 0, x * slope, x)


@converts("Elu")
def _elu(x: Array, *, alpha: float) -> Array:
    return functions.elu(x, alpha)


@converts("Celu")
def _celu(x: Array, *, alpha: float) -> Array:
    return functions.elu(x, alpha, input_scale=1 / alpha)


@converts("Selu")
def _selu(x: Array, *, alpha: float, gamma: float) -> Array:
    is_usual = all(map(partial(math.isclose, rel_tol=1e-7), (alpha, gamma), _SELU))
    return R.nn.selu(x) if is_usual else functions.elu(x, alpha, gamma)


@converts("Gelu")
def _gelu(x: Array, *, approximate: str) -> Array:
    return R.nn.gelu_tanh(x) if approximate == "tanh" else R.nn.gelu(x)


@converts("Swish")
def _swish(x: Array, *, alpha: float) -> Array:
    return R.nn.silu(x) if alpha == 1 else x * R.sigmoid(x * alpha)


@converts("Softplus")
def _softplus(x: Array) -> Array:
    return R.nn.softplus(x, 1.0, 40.0)  # From there on even a float64 is `x` itself.


converts("HardSigmoid")(functions.hard_sigmoid)


@converts("HardSwish")
def _hard_swish(x: Array) -> Array:
    return x * functions.hard_sigmoid(x)


# Casts


@converts("Cast")
def _cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return cast(x, dtype_of(to), saturate, round_mode)


@converts("CastLike")
def _cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return cast(x, like.dtype, saturate, round_mode)


def cast(x: Array, dtype: DataType, saturate: int = 1, round_mode: str = "up") -> Array:
    """With `saturate`, what is too large for a float of 8 bits becomes its largest."""
    if x.dtype is dtype or not (dtype.is_float and dtype.bits == 8):
        return x.astype(dtype)
    wide, limits = x.astype("float32"), ml_dtypes.finfo(dtype.numpy())
    if dtype == "float8_e8m0fnu":
        return _as_power_of_two(wide, saturate, round_mode).astype(dtype)
    return (R.clip(wide, -float(limits.max), float(limits.max)) if saturate else wide).astype(dtype)


def _as_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    x = R.abs(x)
    x = R.clip(x, 2.0**-127, 2.0**127) if saturate else x
    nearest = x.astype("float8_e8m0fnu").astype(x.dtype)
    if round_mode == "up":
        return R.where(nearest < x, nearest * 2, nearest)
    return (
        R.where(nearest > x, nearest * constant(0.5, x.dtype), nearest)
        if round_mode == "down"
        else nearest
    )
