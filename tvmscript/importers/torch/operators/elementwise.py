"""Functions of each element, with PyTorch's promotion of dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tvmscript.importers import functions
from tvmscript.importers.arrays import Array, R, apply, broadcastable, constant
from tvmscript.importers.functions import widened
from tvmscript.importers.torch.table import Call, Scalar, converts, tensor
from tvmscript.ir.dtype import BOOL, FLOAT32, FLOAT64, DataType
from tvmscript.runtime.numerics import is_narrow_float

_SAME = "acos acosh asin asinh atan atanh cos cosh erf exp log rsqrt sigmoid sin sinh sqrt tan tanh"
# These compute in the dtype of their result.
_PROMOTING = {
    **{name: name for name in _SAME.split()},
    "neg": "negative", "square": "square", "atan2": "atan2", "logaddexp": "log_add_exp",
    "maximum max.other": "maximum", "minimum min.other": "minimum", "true_divide": "divide",
    "floor_divide": "floor_divide", "remainder": "floor_mod", "fmod": "mod",
    "bitwise_and __and__": "bitwise_and", "bitwise_or __or__": "bitwise_or",
    "bitwise_xor __xor__": "bitwise_xor", "bitwise_left_shift __lshift__": "left_shift",
    "bitwise_right_shift __rshift__": "right_shift", "logical_and": "logical_and",
    "logical_or": "logical_or", "logical_xor": "logical_xor", "logical_not": "logical_not",
    "relu": "nn.relu", "relu6": "nn.relu6", "silu": "nn.silu", "selu": "nn.selu",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}  # fmt: skip
_ON_BOOLS = {"maximum": "logical_or", "minimum": "logical_and"}


def _operands(dtype: DataType, *values: Scalar) -> list[Array]:
    """PyTorch does not round a number to a narrow float before it multiplies or divides by it."""
    if is_narrow_float(dtype) and not all(_fits(value, dtype) for value in values):
        dtype = FLOAT32
    return [tensor(value, dtype) for value in values]


def _fits(value: Scalar, dtype: DataType) -> bool:
    if isinstance(value, Array):
        return value.ndim > 0 or value.dtype is dtype
    return isinstance(value, int | float) and float(constant(value, dtype).known) == value  # type: ignore[arg-type]


def _is(value: Scalar, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def _promoting(name: str, *values: Scalar, call: Call) -> Array:
    name = _ON_BOOLS.get(name, name) if call.dtype is BOOL else name
    return apply(name, *(tensor(value, call.dtype) for value in values))[0]


def _compare(name: str, a: Scalar, b: Scalar, *, call: Call) -> Array:
    dtype = call.promoted(0, 1)
    return apply(name, tensor(a, dtype), tensor(b, dtype))[0]


for _names, _name in _PROMOTING.items():
    converts(_names)(partial(_promoting, _name))
for _names, _name in _COMPARISONS.items():
    converts(_names)(partial(_compare, _name))


def _of_floats(function: Callable[[Array], Array], x: Array, *, call: Call) -> Array:
    return function(widened(x.astype(call.dtype)))


for _names, _function in {
    "expm1": functions.expm1,
    "log1p": functions.log1p,
    "log2": lambda x: R.log(x.astype(FLOAT64)) / math.log(2),  # Exact at the powers of two.
    "log10": lambda x: R.log(x.astype(FLOAT64)) / math.log(10),
    "erfc": lambda x: 1 - R.erf(x.astype(FLOAT64)),
    "exp2": lambda x: R.power(2, x),
    "reciprocal": lambda x: 1 / x,
    "hardsigmoid": functions.hard_sigmoid,
    "hardswish": lambda x: x * functions.hard_sigmoid(x),
    "mish": lambda x: x * R.tanh(R.nn.softplus(x, 1.0, 40.0)),
    "log_sigmoid": lambda x: -R.nn.softplus(-x, 1.0, 40.0),
}.items():
    converts(_names)(partial(_of_floats, _function))


def _rounding(name: str, x: Array) -> Array:
    return apply(name, x)[0] if x.dtype.is_float else x


def _testing(name: str, x: Array) -> Array:
    return apply(name, x if x.dtype.is_float else x.astype(FLOAT32))[0]


for _name in ("ceil", "floor", "round", "trunc"):
    converts(_name)(partial(_rounding, _name))
for _name in ("isnan", "isinf", "isfinite"):
    converts(_name)(partial(_testing, _name))


# Arithmetic


def _sum(name: str, a: Scalar, b: Scalar, alpha: Scalar = 1, *, call: Call) -> Array:
    if call.dtype is BOOL:
        return tensor(a, BOOL) | (tensor(b, BOOL) & tensor(alpha, BOOL))
    x, y = tensor(a, call.dtype), tensor(b, call.dtype)
    if _is(b, 0) and call.dtype.is_integer:
        return x
    if not _is(alpha, 1):
        x, y = widened(x), widened(y) * widened(tensor(alpha, call.dtype))
    return apply(name, x, y)[0]


converts("add")(partial(_sum, "add"))
converts("sub")(partial(_sum, "subtract"))


@converts("rsub")
def _reversed_difference(a: Scalar, b: Scalar, alpha: Scalar = 1, *, call: Call) -> Array:
    return _sum("subtract", b, a, alpha, call=call)


@converts("mul")
def _multiply(a: Scalar, b: Scalar, *, call: Call) -> Array:
    if _is(b, 1):
        return tensor(a, call.dtype)
    x, y = _operands(call.dtype, a, b)
    return x & y if call.dtype is BOOL else x * y


@converts("div")
def _divide(a: Scalar, b: Scalar, *, rounding_mode: str | None = None, call: Call) -> Array:
    x, y = _operands(call.dtype, a, b)
    if rounding_mode == "floor":
        return x // y
    quotient = x if _is(b, 1) else x / y
    return _rounding("trunc", quotient) if rounding_mode else quotient


@converts("pow")
def _power(a: Scalar, b: Scalar, *, call: Call) -> Array:
    x = tensor(a, call.dtype)
    if isinstance(b, int | float) and b in _POWERS and (b > 1 or call.dtype.is_float):
        return _POWERS[b](x)
    return x ** tensor(b, call.dtype)


_POWERS: dict[float, Callable[[Array], Array]] = {
    1: lambda x: x,
    2: R.square,
    3: lambda x: R.square(widened(x)) * widened(x),
    0.5: R.sqrt,
    -0.5: R.rsqrt,
    -1: lambda x: 1 / x,
}


@converts("abs")
def _abs(x: Array) -> Array:
    return x if x.dtype is BOOL else R.abs(x)


@converts("sign sgn")
def _sign(x: Array) -> Array:
    """That of NaN is 0."""
    return x if x.dtype is BOOL else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@converts("signbit")
def _sign_bit(x: Array) -> Array:
    return (x < 0) | (1 / x < 0) if x.dtype.is_float else x.astype("int64") < 0


@converts("copysign")
def _copy_sign(x: Array, other: Scalar, *, call: Call) -> Array:
    size = R.abs(x.astype(call.dtype))
    return R.where(_sign_bit(tensor(other, call.dtype)), -size, size)


@converts("round.decimals")
def _round_to(x: Array, *, decimals: int) -> Array:
    wide, unit = widened(x), 10.0 ** abs(decimals)
    return R.round(wide * unit) / unit if decimals >= 0 else R.round(wide / unit) * unit


@converts("angle")
def _angle(x: Array, *, call: Call) -> Array:
    real = x.astype(call.dtype)
    return R.where(R.isnan(real), real, (real < 0).astype(call.dtype) * math.pi)


@converts("bitwise_not")
def _invert(x: Array) -> Array:
    return ~x


@converts("hypot")
def _hypot(a: Array, b: Array) -> Array:
    x, y = (R.abs(each.astype("float64")) for each in (a, b))
    large, small = R.maximum(x, y), R.minimum(x, y)
    plain = large * R.sqrt(1 + R.square(small / large))
    return R.where(R.isinf(x) | R.isinf(y), math.inf, R.where(R.equal(large, 0), large, plain))


def _ignoring_nan(name: str, a: Array, b: Array, *, call: Call) -> Array:
    x, y, both = a.astype(call.dtype), b.astype(call.dtype), _promoting(name, a, b, call=call)
    return R.where(R.isnan(x), y, R.where(R.isnan(y), x, both)) if x.dtype.is_float else both


converts("fmax")(partial(_ignoring_nan, "maximum"))
converts("fmin")(partial(_ignoring_nan, "minimum"))


# Choices


@converts("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(condition: Array, a: Scalar, b: Scalar, *, call: Call) -> Array:
    return R.where(*broadcastable(condition.astype(BOOL), *(tensor(v, call.dtype) for v in (a, b))))


@converts("masked_fill")
def _masked_fill(x: Array, mask: Array, value: Scalar, *, call: Call) -> Array:
    return _where(mask, value, x, call=call)


@converts("clamp clip clamp_min hardtanh")
def _clamp(x: Array, low: Scalar | None, high: Scalar | None = None, *, call: Call) -> Array:
    bounds = (None if bound is None else tensor(bound, call.dtype) for bound in (low, high))
    return functions.clip(x.astype(call.dtype), *bounds)


@converts("clamp_max")
def _clamp_max(x: Array, high: Scalar, *, call: Call) -> Array:
    return _clamp(x, None, high, call=call)


# Activations


@converts("gelu")
def _gelu(x: Array, *, approximate: str) -> Array:
    return R.nn.gelu_tanh(x) if approximate == "tanh" else R.nn.gelu(x)


converts("leaky_relu")(lambda x, slope: R.nn.leakyrelu(x, float(slope)))
converts("softplus")(lambda x, beta, threshold: R.nn.softplus(x, float(beta), float(threshold)))
converts("elu")(functions.elu)


@converts("prelu")
def _prelu(x: Array, slopes: Array) -> Array:
    if slopes.has_shape(x.shape[1:2]) and x.ndim > 1:
        return R.nn.prelu(x, slopes, 1)
    return R.where(x < 0, x * slopes.reshape(), x)
