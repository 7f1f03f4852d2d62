"""Scalar functions that are written in terms of others, and the limits of each dtype."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence

from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, PrimType, Scalar, Type, Var
from tvmscript.ir.dtype import BOOL, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import FloatImm, PrimCall
from tvmscript.tir.intrinsics import INTRINSICS, TypeLike, operator_named, result_type

GREATEST = {
    "float64": sys.float_info.max,
    "float32": (2 - 2**-23) * 2**127,
    "bfloat16": (2 - 2**-7) * 2**127,
    "float16": 65504.0,
    "float8_e3m4": 15.5,
    "float8_e4m3": 240.0,
    "float8_e4m3b11fnuz": 30.0,
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
    "float8_e8m0fnu": 2.0**127,
    "float6_e2m3fn": 7.5,
    "float6_e3m2fn": 28.0,
    "float4_e2m1fn": 6.0,
}


def _limits(dtype: DataType) -> tuple[float, float]:
    if not dtype.is_float:
        return dtype.limits
    greatest = GREATEST[dtype.element]
    return 1 / greatest if dtype.element == "float8_e8m0fnu" else -greatest, greatest  # No sign.


def min_value(dtype: DTypeLike) -> Expr:
    """The least finite value of `dtype`."""
    return scalars.constant(_limits(DataType(dtype))[0], dtype)


def max_value(dtype: DTypeLike) -> Expr:
    """The greatest finite value of `dtype`."""
    return scalars.constant(_limits(DataType(dtype))[1], dtype)


def infinity(dtype: DTypeLike) -> Expr:
    """Positive infinity, of a float dtype."""
    if not DataType(dtype).is_float:
        raise IRError("bad-literal", f"{dtype} has no infinity")
    return scalars.constant(math.inf, dtype)


def isinf(x: Scalar) -> Expr:
    """Whether `x` is infinite."""
    x = scalars.scalar(x)
    if isinstance(x, FloatImm) or not x.dtype.is_float:
        return scalars.cast(isinstance(x, FloatImm) and math.isinf(x.value), BOOL.like(x.dtype))
    is_huge = INTRINSICS["fabs"](x) == infinity(x.dtype)
    return scalars.all_of(is_huge, scalars.logical_not(INTRINSICS["isnan"](x)))


def isfinite(x: Scalar) -> Expr:
    """Whether `x` is neither infinite nor NaN."""
    return scalars.all_of(*map(scalars.logical_not, (isinf(x), INTRINSICS["isnan"](x))))


def ceildiv(lhs: Scalar, rhs: Scalar) -> Expr:
    """The quotient rounded up."""
    return scalars.ceil_divide(*scalars.matched(lhs, rhs))


def reinterpret(dtype: TypeLike, value: Scalar | str) -> Expr:
    """The bits of `value` as another type of the same size."""
    ty, expr = result_type(dtype), scalars.literal(value)
    if ty is expr.ty and isinstance(ty, PrimType):
        return expr
    sizes = {ty.dtype.itemsize, expr.dtype.itemsize}
    if len(sizes) > 1 and "float4_e2m1fn" not in (ty.dtype.element, expr.dtype.element):
        raise IRError("bad-cast", f"{expr.dtype} and {ty.dtype} differ in size")
    return INTRINSICS["reinterpret"](ty, expr)


def dp4a(*args: Scalar | TypeLike, **keywords: Scalar | TypeLike) -> Expr:
    """The dot product of two vectors of four bytes, plus `acc`. TVM prints a dtype in front."""
    has_dtype = bool(args) and isinstance(args[0], str | PrimType)
    return INTRINSICS["dp4a"](*(args if has_dtype else ("int32", *args)), **keywords)


def call(
    op: str | Expr,
    args: Sequence[Scalar | str],
    attrs: Mapping[str, object] | None = None,
    ty_args: Sequence[Type] | None = None,
    ret_ty: TypeLike = "void",
) -> Expr:
    """A call of any intrinsic or PrimFunc, taken as it is written."""
    if ty_args:
        raise IRError("unsupported", "a call in TIR has no type arguments", argument="ty_args")
    callee = operator_named(op) if isinstance(op, str) else op
    return PrimCall(result_type(ret_ty), callee, args, attrs)


def call_intrin(
    dtype: TypeLike, func_name: str, *args: Scalar | str, attrs: Mapping[str, object] | None = None
) -> Expr:
    """A call of the intrinsic `func_name`, which gives `dtype`."""
    return call(func_name, args, attrs, ret_ty=dtype)


def let(expr: Scalar, where: dict[Var, Scalar]) -> Expr:
    """`expr`, in which each variable of `where` stands for its value."""
    for var, value in reversed(where.items()):
        expr = prim.Let(var, scalars.converted(value, var.ty), expr)
    return scalars.literal(expr)
