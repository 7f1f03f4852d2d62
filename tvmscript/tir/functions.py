"""Scalar functions that are written in terms of others, and the limits of each dtype."""

from __future__ import annotations

import math
import sys
from typing import Any

from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, PrimType
from tvmscript.ir.dtype import BOOL, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import FloatImm, PrimCall
from tvmscript.tir.intrinsics import INTRINSICS, operator_named, result_type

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


def min_value(dtype: Any) -> Expr:
    """The least finite value of `dtype`."""
    return scalars.constant(_limits(DataType(dtype))[0], dtype)


def max_value(dtype: Any) -> Expr:
    """The greatest finite value of `dtype`."""
    return scalars.constant(_limits(DataType(dtype))[1], dtype)


def infinity(dtype: Any) -> Expr:
    """Positive infinity, of a float dtype."""
    if not DataType(dtype).is_float:
        raise IRError("bad-literal", f"{dtype} has no infinity")
    return scalars.constant(math.inf, dtype)


def isinf(x: Any) -> Expr:
    """Whether `x` is infinite."""
    x = scalars.scalar(x)
    if isinstance(x, FloatImm) or not x.dtype.is_float:
        return scalars.cast(isinstance(x, FloatImm) and math.isinf(x.value), BOOL.like(x.dtype))
    is_huge = INTRINSICS["fabs"](x) == infinity(x.dtype)
    return scalars.all_of(is_huge, scalars.logical_not(INTRINSICS["isnan"](x)))


def isfinite(x: Any) -> Expr:
    """Whether `x` is neither infinite nor NaN."""
    return scalars.all_of(*map(scalars.logical_not, (isinf(x), INTRINSICS["isnan"](x))))


def ceildiv(lhs: Any, rhs: Any) -> Expr:
    """The quotient rounded up."""
    return scalars.ceil_divide(*scalars.matched(lhs, rhs))


def reinterpret(dtype: Any, value: Any) -> Expr:
    """The bits of `value` as another type of the same size."""
    ty, expr = result_type(dtype), scalars.literal(value)
    if ty is expr.ty and isinstance(ty, PrimType):
        return expr
    sizes = {side.dtype.itemsize for side in (ty, expr.ty)}
    if len(sizes) > 1 and "float4_e2m1fn" not in (ty.dtype.element, expr.dtype.element):
        raise IRError("bad-cast", f"{expr.dtype} and {ty.dtype} differ in size")
    return INTRINSICS["reinterpret"](ty, expr)


def dp4a(*args: Any, **keywords: Any) -> Expr:
    """The dot product of two vectors of four bytes, plus `acc`. TVM prints a dtype in front."""
    has_dtype = bool(args) and isinstance(args[0], str | PrimType)
    return INTRINSICS["dp4a"](*(args if has_dtype else ("int32", *args)), **keywords)


def call(op: Any, args: Any, attrs: Any = None, ty_args: Any = None, ret_ty: Any = "void") -> Expr:
    """A call of any intrinsic or PrimFunc, taken as it is written."""
    if ty_args:
        raise IRError("unsupported", "a call in TIR has no type arguments", argument="ty_args")
    callee = operator_named(op) if isinstance(op, str) else op
    return PrimCall(result_type(ret_ty), callee, args, attrs)


def call_intrin(dtype: Any, func_name: str, *args: Any, attrs: Any = None) -> Expr:
    """A call of the intrinsic `func_name`, which gives `dtype`."""
    return call(func_name, args, attrs, ret_ty=dtype)


def let(expr: Any, where: dict[Any, Any]) -> Expr:
    """`expr`, in which each variable of `where` stands for its value."""
    for var, value in reversed(where.items()):
        expr = prim.Let(var, scalars.converted(value, var.ty), expr)
    return expr
