"""Functions of each element of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import SupportsFloat, TypeAlias

from tvmscript import te
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Condition, Expr, Scalar
from tvmscript.ir.dtype import BOOL, FLOAT32, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import Operator, Partials, R, no_gradient, operator
from tvmscript.ops.rules import like, require_float
from tvmscript.ops.samples import Case, boolean, case, f16, f32, f64, i8, i32, u8
from tvmscript.runtime import numerics

_Reference: TypeAlias = "Callable[[np.ndarray], np.ndarray]"
# From the gradient `g` for the result, the result `y` and the operand `x`.
_Gradient: TypeAlias = Callable[[Expr, Expr, Expr], Partials]


def _unary(
    name: str,
    doc: str,
    samples: list[Case],
    reference: _Reference | str,
    element: Callable[[Expr], Scalar],
    result: Callable[[TensorType], TensorType] = lambda x: x,
    gradient: _Gradient = no_gradient,
) -> Operator:
    """`reference` is a function of arrays or the name of NumPy's; `element` is one of scalars."""

    def rule(x: TensorType) -> TensorType:
        return result(x)

    rule.__doc__ = doc
    declared = operator(name, samples=samples)(rule)
    declared.reference(reference if callable(reference) else lambda x: getattr(np, reference)(x))
    declared.lowering(lambda _, x: te.elementwise(element, x, name=name))
    declared.gradient(gradient)
    return declared


def _of_floats(x: TensorType) -> TensorType:
    require_float(x, "x")
    return x


def _math(
    name: str, what: str, gradient: _Gradient, reference: _Reference | None = None, **domain: float
) -> Operator:
    """A function of floats that TIR has as an intrinsic of the same name."""
    samples = [case(f32(2, "n", **domain)), case(f16(5, **domain)), case(f64(**domain))]
    element = partial(te.math_call, name)
    doc = f"The {what} of each element."
    return _unary(name, doc, samples, reference or name, element, _of_floats, gradient)


acos = _math("acos", "inverse cosine", lambda g, y, x: -g * R.rsqrt(1 - x * x), low=-1, high=1)
acosh = _math("acosh", "inverse hyperbolic cosine", lambda g, y, x: g / R.sinh(y), low=1, high=9)
asin = _math("asin", "inverse sine", lambda g, y, x: g * R.rsqrt(1 - x * x), low=-1, high=1)
asinh = _math("asinh", "inverse hyperbolic sine", lambda g, y, x: g / R.cosh(y))
atan = _math("atan", "inverse tangent", lambda g, y, x: g / (1 + x * x))
atanh = _math(
    "atanh", "inverse hyperbolic tangent", lambda g, y, x: g / (1 - x * x), low=-0.9, high=0.9
)
cos = _math("cos", "cosine", lambda g, y, x: -g * R.sin(x))
cosh = _math("cosh", "hyperbolic cosine", lambda g, y, x: g * R.sinh(x))
erf = _math(
    "erf",
    "error function",
    lambda g, y, x: g * R.exp(-x * x) * (2 / math.sqrt(math.pi)),
    numerics.erf,
)
exp = _math("exp", "exponential", lambda g, y, x: g * y)
log = _math("log", "natural logarithm", lambda g, y, x: g / x, low=0.1, high=9)
rsqrt = _math(
    "rsqrt",
    "reciprocal square root",
    lambda g, y, x: -0.5 * g * y / x,
    lambda x: 1 / np.sqrt(x),
    low=0.1,
    high=9,
)
sigmoid = _math(
    "sigmoid", "logistic function", lambda g, y, x: g * y * (1 - y), lambda x: 1 / (1 + np.exp(-x))
)
sin = _math("sin", "sine", lambda g, y, x: g * R.cos(x))
sinh = _math("sinh", "hyperbolic sine", lambda g, y, x: g * R.cosh(x))
sqrt = _math("sqrt", "square root", lambda g, y, x: 0.5 * g / y, low=0, high=9)
tan = _math("tan", "tangent", lambda g, y, x: g * (1 + y * y), low=-1, high=1)
tanh = _math("tanh", "hyperbolic tangent", lambda g, y, x: g * (1 - y * y))

_NUMBERS = [case(f32(2, "n")), case(i32(7)), case(u8(3)), case(f16(0, 2))]


def _rounding(name: str, how: str) -> Operator:
    def reference(x: np.ndarray) -> np.ndarray:
        return getattr(np, name)(x) if x.dtype.kind == "f" else x

    def element(x: Expr) -> Expr:
        return te.math_call(name, x) if x.dtype.is_float else x

    return _unary(name, f"Each element rounded {how}.", _NUMBERS, reference, element)


ceil = _rounding("ceil", "up")
floor = _rounding("floor", "down")
round = _rounding("round", "to the nearest integer, a tie to the even one")
trunc = _rounding("trunc", "towards zero")


def _magnitude(x: Expr) -> Expr:
    if x.dtype.is_float:
        return te.abs(x)
    return te.select(x < 0, -x, x) if x.dtype.kind == "int" else x


def _sign(x: Expr) -> Expr:
    sign = te.cast(x > 0, x.dtype) - te.cast(x < 0, x.dtype)
    return te.select(te.isnan(x), x, sign) if x.dtype.is_float else sign


def _negated(x: np.ndarray) -> np.ndarray:
    return x if x.dtype == bool else -x


def _magnitude_gradient(g: Expr, _: Expr, x: Expr) -> Expr:
    one = calculus.number(1, x)
    return g * R.where(x < 0, -one, one)


abs = _unary("abs", "The magnitude of each element.", _NUMBERS, "abs", _magnitude)
negative = _unary("negative", "Each element negated.", _NUMBERS, _negated, scalars.negate)
square = _unary("square", "Each element times itself.", _NUMBERS, "square", lambda x: x * x)
abs.gradient(_magnitude_gradient)
negative.gradient(lambda g, y, x: -g)
square.gradient(lambda g, y, x: g * x * 2)
sign = _unary(
    "sign",
    "-1, 0 or 1 as each element is negative, zero or positive; NaN stays.",
    _NUMBERS,
    lambda x: x if x.dtype == bool else np.sign(x),
    _sign,
)
logical_not = _unary(
    "logical_not",
    "Whether each element is zero, in the operand's dtype.",
    [case(boolean("n")), case(i32(6))],
    "logical_not",
    lambda x: scalars.logical_not(te.cast(x, BOOL)),
)


def _inverted(x: Expr) -> Expr:
    if x.dtype.is_float:
        raise IRError("dtype-mismatch", f"R.bitwise_not needs integers, not {x.dtype}")
    return scalars.logical_not(x) if x.dtype is BOOL else prim.BitwiseNot(x)


bitwise_not = _unary(
    "bitwise_not",
    "Each element with its bits inverted.",
    [case(i8("n")), case(boolean(4))],
    "invert",
    _inverted,
)


def _check(name: str, what: str, of_integers: bool) -> Operator:
    def element(x: Expr) -> Condition:
        return te.math_call(name, x) if x.dtype.is_float else of_integers

    samples = [case(f32(4, values=[1, float("nan"), float("inf"), -float("inf")])), case(i32("n"))]
    doc = f"Whether each element is {what}."
    return _unary(name, doc, samples, name, element, lambda x: like(x, BOOL))


isfinite = _check("isfinite", "neither infinite nor NaN", of_integers=True)
isinf = _check("isinf", "infinite", of_integers=False)
isnan = _check("isnan", "NaN", of_integers=False)


@operator("clip", samples=[case(f32(2, "n"), 0, 0.5), case(i32(9), -1, 2), case(u8(4), -1, 300)])
def clip(x: TensorType, min: Expr, max: Expr) -> TensorType:
    """Each element raised to the scalar `min` and then lowered to the scalar `max`."""
    for name, bound in (("min", min), ("max", max)):
        if not prim.is_prim(bound):
            message = f"{name} must be a scalar, not {scalars.describe(bound)}"
            raise IRError("argument-type", message, "for tensors use R.maximum", name)
    return x


@clip.reference
def _(x: np.ndarray, low: np.integer | np.floating, high: np.integer | np.floating) -> np.ndarray:
    dtype = numerics.dtype_of(x)
    bounds: Sequence[SupportsFloat] = low, high
    if not dtype.is_float:  # A bound beyond the dtype's range limits nothing.
        least, greatest = dtype.limits
        bounds = [min(max(bound.item(), least), greatest) for bound in (low, high)]
    lower, upper = map(x.dtype.type, bounds)
    return numerics.minimum(numerics.maximum(x, lower), upper)


@clip.lowering
def _(_: TensorType, x: te.Tensor, low: Expr, high: Expr) -> te.Tensor:
    low, high = (_saturated(bound, x.dtype) for bound in (low, high))
    return te.elementwise(lambda v: te.minimum(te.maximum(v, low), high), x, name="clip")


@clip.gradient
def _(grad: Expr, y: Expr, x: Expr, *_: Expr) -> Partials:
    return R.where(R.equal(x, y), grad, calculus.number(0, grad))


def _saturated(bound: Expr, dtype: DataType) -> Expr:
    if not (dtype.is_float or bound.dtype.is_float):
        (least, greatest), own = dtype.limits, bound.dtype
        bound = te.maximum(bound, te.const(max(least, own.limits[0]), own))
        bound = te.minimum(bound, te.const(min(greatest, own.limits[1]), own))
    return te.cast(bound, dtype)


@operator("astype", samples=[case(f32("n"), "int8"), case(i32(3), "float16"), case(f32(4), "bool")])
def astype(x: TensorType, *, dtype: DataType) -> TensorType:
    """Each element converted to `dtype`."""
    return like(x, dtype)


@astype.reference
def _(x: np.ndarray, *, dtype: DataType) -> np.ndarray:
    return numerics.cast(x, dtype)


@astype.lowering
def _(_: TensorType, x: te.Tensor, *, dtype: DataType) -> te.Tensor:
    return x.astype(dtype)


astype.gradient(lambda grad, y, x, *, dtype: grad)


@operator("wrap_param", samples=[case(f32("n"), "float16")])
def wrap_param(data: TensorType, *, dtype: DataType = FLOAT32) -> TensorType:
    """A weight converted to `dtype`, as by `R.astype`."""
    return like(data, dtype)


wrap_param.evaluate, wrap_param.lower = astype.evaluate, astype.lower
wrap_param.differentiate = astype.differentiate
