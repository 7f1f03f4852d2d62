"""Functions of the elements of several tensors, which broadcast as NumPy's do."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, PrimType, Type
from tvmscript.ir.dtype import BOOL, FLOAT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Call
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import Operator, Partials, R, composite, no_gradient, operator
from tvmscript.ops.parameters import Operand
from tvmscript.ops.rules import broadcast, common_dtype, stated_dims, tensor_of
from tvmscript.ops.samples import Case, boolean, case, f16, f32, i8, i32, i64, u8
from tvmscript.ops.sugar import typed
from tvmscript.ops.tensor.creation import full_like
from tvmscript.runtime import numerics

_FLOATS = [case(f32(2, "n"), f32("n")), case(f16(3, 1), f16(1, 4))]
_INTEGERS = [case(i32("n", 3), i32(3)), case(u8(5), u8())]
_NUMBERS = [*_FLOATS, *_INTEGERS]
_DIVISIONS = [*_FLOATS, case(i32("n", 2), i32(2, values=[3, -2])), case(u8(5), u8(low=1))]
_TRUTHS = [case(boolean("n", 1), boolean(4)), *_INTEGERS]
_SHIFTS = [case(i32("n"), i32("n", low=0, high=31)), case(i8(3), i8(3, values=[1, 8, -1]))]


def _as_tensor_type(operand: Expr, argument: str) -> TensorType:
    ty = operand.ty
    if isinstance(ty, TensorType):
        return ty
    if not isinstance(ty, PrimType):
        message = f"{argument} must be a tensor or a scalar, not {scalars.describe(operand)}"
        raise IRError("argument-type", message, argument=argument)
    return TensorType((), ty.dtype)


def _matching(value: Operand, other: Operand, result: DataType | None) -> Operand:
    """A Python number takes the other operand's dtype if it is of that kind.

    An int stays int64 where dtypes may differ, because that is how an int64 prints.
    """
    if type(value) is not float and (type(value) is not int or result):
        return value
    dtype = getattr(typed(other).ty, "dtype", None) if isinstance(other, Expr) else None
    if dtype and (dtype.is_float or (dtype.is_integer and type(value) is int)):
        return scalars.constant(value, dtype)
    return value


def _binary(
    name: str,
    doc: str,
    samples: list[Case],
    reference: Callable[[np.ndarray, np.ndarray], np.ndarray] | str,
    element: Callable[[Expr, Expr], Expr],
    dtype: DataType | None = None,
) -> Operator:
    """`reference` is a function of arrays or the name of NumPy's; `element` is a function of
    scalars or a class of scalar expression. Only an operator with a `dtype` of its own for the
    result takes operands of two dtypes. Of two scalars the result is a scalar."""

    def rule(x1: Expr, x2: Expr) -> Type:
        a, b = _as_tensor_type(x1, "x1"), _as_tensor_type(x2, "x2")
        result = dtype or (a.dtype if a.dtype is b.dtype else common_dtype(a, b))
        if result and type(x1.ty) is type(x2.ty) is PrimType:
            return PrimType(result)
        if a.dims is None or b.dims is None:
            a, b = (tensor_of(stated_dims(t.shape) or t.shape, t.dtype, t.ndim) for t in (a, b))
        return broadcast(a, b, result)

    def construct(x1: Operand, x2: Operand) -> Call:
        return declared.call(_matching(x1, x2, dtype), _matching(x2, x1, dtype))

    def evaluate(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        if x1.dtype != x2.dtype:
            common = scalars.promoted(numerics.dtype_of(x1), numerics.dtype_of(x2))
            x1, x2 = numerics.cast(x1, common), numerics.cast(x2, common)
        if x1.dtype == bool:  # As in C, arithmetic on bools is done on 0 and 1.
            x1, x2 = x1.astype(np.int8), x2.astype(np.int8)
        return (reference if callable(reference) else getattr(np, reference))(x1, x2)

    rule.__doc__ = doc
    formula = partial(scalars.on_data, element) if isinstance(element, type) else element
    declared = operator(name, samples=samples)(rule)
    declared.constructor(construct)
    declared.reference(evaluate)
    declared.lowering(lambda _, x1, x2: te.elementwise(formula, x1, x2, name=name))
    return declared


def _gradient(declared: Operator, rule: Callable[[Expr, Expr, Expr, Expr], Partials]) -> None:
    """`rule(g, y, a, b)` has the gradient, the result and both operands as tensors."""

    def differentiate(grad: Expr, y: Expr, *operands: Expr) -> Partials:
        a, b = (calculus.number(x, y) if prim.is_prim(x) else x for x in operands)
        return rule(grad, y, a, b)

    declared.gradient(differentiate, broadcasts=True)


def _unless(condition: Expr, grad: Expr) -> Expr:
    return R.where(condition, calculus.number(0, grad), grad)


def _power(base: Expr, exponent: Expr) -> Expr:
    """Networks take a few simple powers with this operator, and `pow` is fifty times slower."""
    value = exponent.value if isinstance(exponent, prim.FloatImm) else None
    if value in (2, 3):
        return base * base if value == 2 else base * base * base
    if value in (0.5, -0.5, 0.75, 1.5) and base.dtype.bits >= 32:
        # Unlike a square root, a power takes -0 and minus infinity as their magnitudes.
        root = te.sqrt(te.select((base == 0) | (base == -math.inf), te.abs(base), base))
        if value in (0.5, -0.5):
            return root if value > 0 else 1 / root
        return root * (te.sqrt(root) if value == 0.75 else te.abs(base))
    return te.power(base, exponent)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_float:
        a, b = te.cast(a, FLOAT64), te.cast(b, FLOAT64)
    gap = te.select(a == b, 0, -te.abs(a - b))  # Equal infinities are no distance apart.
    return te.maximum(a, b) + te.log1p(te.exp(gap))


add = _binary("add", "The sum.", _NUMBERS, "add", prim.Add)
subtract = _binary("subtract", "The difference.", _NUMBERS, "subtract", prim.Sub)
multiply = _binary("multiply", "The product.", _NUMBERS, "multiply", prim.Mul)
divide = _binary(
    "divide",
    "The quotient; of integers, rounded towards zero.",
    _DIVISIONS,
    numerics.divide,
    prim.Div,
)
floor_divide = _binary(
    "floor_divide", "The quotient rounded down.", _DIVISIONS, numerics.floor_divide, prim.FloorDiv
)
mod = _binary("mod", "The remainder, with the sign of `x1`.", _DIVISIONS, numerics.mod, prim.Mod)
floor_mod = _binary(
    "floor_mod",
    "The remainder, with the sign of `x2`.",
    _DIVISIONS,
    numerics.floor_mod,
    prim.FloorMod,
)
power = _binary(
    "power",
    "`x1` to the power `x2`.",
    [case(f32("n", low=0.1), f32("n")), case(i64(2, "n"), i64("n", low=-2, high=30))],
    numerics.power,
    _power,
)
maximum = _binary("maximum", "The greater, or NaN.", _NUMBERS, numerics.maximum, prim.Max)
minimum = _binary("minimum", "The lesser, or NaN.", _NUMBERS, numerics.minimum, prim.Min)
atan2 = _binary(
    "atan2", "The angle of the point (x2, x1).", _FLOATS, "arctan2", partial(te.math_call, "atan2")
)
log_add_exp = _binary(
    "log_add_exp",
    "log(exp(x1) + exp(x2)), without overflow.",
    _FLOATS,
    lambda a, b: np.logaddexp(a, b, dtype=a.dtype if a.dtype.kind == "f" else float),
    _log_add_exp,
)


_gradient(add, lambda g, y, a, b: (g, g))
_gradient(subtract, lambda g, y, a, b: (g, -g))
_gradient(multiply, lambda g, y, a, b: (g * b, g * a))
_gradient(divide, lambda g, y, a, b: (g / b, -g * y / b))
floor_divide.gradient(no_gradient)
_gradient(mod, lambda g, y, a, b: (g, g * R.round((y - a) / b)))
_gradient(floor_mod, lambda g, y, a, b: (g, g * R.round((y - a) / b)))
_gradient(power, lambda g, y, a, b: (g * b * a ** (b - 1), g * y * R.log(a)))
_gradient(maximum, lambda g, y, a, b: (_unless(R.less(a, b), g), _unless(R.greater_equal(a, b), g)))
_gradient(minimum, lambda g, y, a, b: (_unless(R.greater_equal(a, b), g), _unless(R.less(a, b), g)))
_gradient(atan2, lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)))
_gradient(log_add_exp, lambda g, y, a, b: (g * R.sigmoid(a - b), g * R.sigmoid(b - a)))


def _comparison(name: str, kind: type[prim.BinaryOp]) -> Operator:
    samples = [*_NUMBERS, case(f32(4), i32(4))]
    declared = _binary(name, f"Whether `x1 {kind.symbol} x2`.", samples, name, kind, BOOL)
    declared.gradient(no_gradient)
    return declared


equal = _comparison("equal", prim.EQ)
not_equal = _comparison("not_equal", prim.NE)
less = _comparison("less", prim.LT)
less_equal = _comparison("less_equal", prim.LE)
greater = _comparison("greater", prim.GT)
greater_equal = _comparison("greater_equal", prim.GE)


def _logical(name: str, what: str, kind: type[prim.BinaryOp]) -> Operator:
    def element(a: Expr, b: Expr) -> Expr:
        return scalars.binary(kind, te.cast(a, BOOL), te.cast(b, BOOL))

    doc = f"Whether {what} not zero, in the operands' dtype."
    declared = _binary(name, doc, _TRUTHS, name, element)
    declared.gradient(no_gradient)
    return declared


logical_and = _logical("logical_and", "both are", prim.And)
logical_or = _logical("logical_or", "either is", prim.Or)
logical_xor = _logical("logical_xor", "exactly one is", prim.NE)
bitwise_and = _binary("bitwise_and", "The bits in both.", _TRUTHS, "bitwise_and", prim.BitwiseAnd)
bitwise_or = _binary("bitwise_or", "The bits in either.", _TRUTHS, "bitwise_or", prim.BitwiseOr)
bitwise_xor = _binary("bitwise_xor", "The bits in one.", _TRUTHS, "bitwise_xor", prim.BitwiseXor)
left_shift = _binary(
    "left_shift", "`x1` shifted left by `x2` bits.", _SHIFTS, numerics.left_shift, prim.LShift
)
right_shift = _binary(
    "right_shift", "`x1` shifted right by `x2` bits.", _SHIFTS, numerics.right_shift, prim.RShift
)


@operator("ewise_fma", samples=[case(f32(2, "n"), f32(2, "n"), f32(2, "n"))])
def ewise_fma(x1: TensorType, x2: TensorType, x3: TensorType) -> TensorType:
    """`x1 * x2 + x3`, for tensors of one shape."""
    operands = (x1, x2, x3)
    dtype = common_dtype(*operands)
    ranks = {operand.ndim for operand in operands} - {-1}
    if len(ranks) > 1:
        raise IRError("rank-mismatch", f"the operands must have one rank, not {sorted(ranks)}")
    if x1.shape is not None and x1.shape is x2.shape is x3.shape:
        return tensor_of(x1.shape, dtype)
    is_known = x1.dims is not None and x2.dims is not None and x3.dims is not None
    for dims in zip(*(operand.dims for operand in operands if operand.dims is not None)):
        for other in dims[1:]:
            message = "the operands must have one shape, but {} is not {}"
            is_known &= arith.require(dims[0] == other, message, dims[0], other)
    return tensor_of(x1.dims if is_known else None, dtype, max(ranks, default=-1))


@ewise_fma.reference
def _(x1: np.ndarray, x2: np.ndarray, x3: np.ndarray) -> np.ndarray:
    return x1 * x2 + x3


@ewise_fma.lowering
def _(_: TensorType, x1: te.Tensor, x2: te.Tensor, x3: te.Tensor) -> te.Tensor:
    return te.compute(x1.shape, lambda *i: x1[i] * x2[i] + x3[i], "ewise_fma")


ewise_fma.gradient(lambda grad, y, x1, x2, x3: (grad * x2, grad * x1, grad))


@operator(
    "where",
    samples=[case(boolean("n", 1), f32(3), f32("n", 3)), case(boolean(2), i32(), i32(2))],
)
def where(condition: TensorType, x1: TensorType, x2: TensorType) -> TensorType:
    """The element of `x1` where `condition` holds, else that of `x2`."""
    if condition.dtype not in (None, BOOL):
        message = f"condition must hold bools, not {condition.dtype}"
        raise IRError("dtype-mismatch", message, argument="condition")
    dtype = common_dtype(x1, x2)
    return broadcast(broadcast(x1, x2, dtype), condition, dtype)


@where.reference
def _(condition: np.ndarray, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    return np.where(condition, x1, x2)


@where.lowering
def _(_: TensorType, condition: te.Tensor, x1: te.Tensor, x2: te.Tensor) -> te.Tensor:
    return te.elementwise(te.select, condition, x1, x2, name="where")


def _where_gradient(grad: Expr, _: Expr, condition: Expr, *branches: Expr) -> Partials:
    return None, R.where(condition, grad, calculus.number(0, grad)), _unless(condition, grad)


where.gradient(_where_gradient, broadcasts=True)


@composite("masked_fill")
def masked_fill(x: Expr, mask: Expr, value: Expr) -> Call:
    """`x` with the scalar `value` wherever `mask` holds."""
    return where(mask, full_like(x, value, value.dtype), x)
