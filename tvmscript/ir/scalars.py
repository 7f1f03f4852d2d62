"""Scalar arithmetic as it is written: Python's numbers become literals, operands are promoted to
one dtype, and constants fold."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, overload

from tvmscript.ir import prim
from tvmscript.ir.core import Expr, PointerType, PrimType, Scalar, StringImm, Type, prim_type
from tvmscript.ir.dtype import BOOL, FLOAT32, FLOAT64, INT32, INT64, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import Broadcast, Cast, FloatImm, IntImm, int_imm, intrinsic

TRUE, FALSE = int_imm(BOOL, 1), int_imm(BOOL, 0)
_INT64 = prim_type(INT64)


def literal(value: object) -> Expr:
    """`value` as an expression: an int is int32 where it fits, a float is float32."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if isinstance(value, int):
        return int_imm(INT32 if -(1 << 31) <= value < 1 << 31 else INT64, value)
    if isinstance(value, float):
        return FloatImm(FLOAT32, value)
    if isinstance(value, str):
        return StringImm(value)
    if hasattr(value, "as_expr"):  # An iteration axis stands for its variable, and so on.
        return value.as_expr()
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return literal(value.item())
    raise IRError("not-an-expression", f"expected a scalar, not {describe(value)}")


def describe(value: object) -> str:
    """A short description of an unexpected value, for an error message."""
    if isinstance(value, Expr):
        return f"a value of type {value.ty!r}" if value.ty is not None else "an untyped expression"
    return repr(value) if value is None or len(repr(value)) <= 40 else f"a {type(value).__name__}"


def constant(value: float, dtype: DTypeLike) -> Expr:
    """The number `value` as a literal of `dtype`."""
    dtype = DataType(dtype)
    if dtype.element is not dtype:
        return Broadcast(constant(value, dtype.element), _lanes(dtype))
    return FloatImm(dtype, value) if dtype.is_float else int_imm(dtype, value)


def _lanes(dtype: DataType) -> Expr:
    lanes = literal(dtype.lanes)
    return prim.Mul(intrinsic("vscale", INT32), lanes) if dtype.scalable else lanes


def wrapped(value: int, dtype: DataType) -> int:
    """`value` brought into the range of an integer type, as two's complement does."""
    least, greatest = dtype.limits
    return (value - least) % (greatest - least + 1) + least


def scalar(value: object) -> Expr:
    """`value` as an expression of a scalar type, or an error."""
    expr = literal(value)
    if type(expr.ty) is not PrimType:
        raise IRError("not-a-scalar", f"expected a scalar, not {describe(expr)}")
    return expr


def cast(value: Scalar, dtype: DTypeLike) -> Expr:
    """`value` converted to `dtype`."""
    expr, dtype = scalar(value), DataType(dtype)
    if expr.ty.dtype is dtype:  # type: ignore[union-attr]  # Quicker than `expr.dtype`.
        return expr
    if dtype.element is not dtype and expr.dtype.element is expr.dtype:
        return Broadcast(cast(expr, dtype.element), _lanes(dtype))
    if isinstance(expr, IntImm | FloatImm):
        if dtype.is_float:
            return FloatImm(dtype, expr.value)
        if dtype is BOOL:
            return literal(expr.value != 0)
        if isinstance(expr, IntImm) and dtype.is_integer:
            return int_imm(dtype, wrapped(expr.value, dtype))
        if dtype.is_integer and dtype.limits[0] <= expr.value <= dtype.limits[1]:
            return int_imm(dtype, int(expr.value))
    return Cast(prim_type(dtype), expr)


def converted(value: Scalar | str, ty: Type | None) -> Expr:
    """`value` for a variable of the type `ty`: a number is cast, anything else must have it."""
    expr = literal(value)
    if type(ty) is PrimType and type(expr.ty) is PrimType:
        return cast(expr, ty.dtype)
    if type(expr) is StringImm and type(ty) is PointerType:  # Up to TVM 0.25 a string is a handle.
        return intrinsic("reinterpret", ty, expr)
    if expr.ty != ty:
        raise IRError("dtype-mismatch", f"expected a value of type {ty!r}, not {describe(expr)}")
    return expr


_KIND_RANK = {"bool": 0, "int": 1, "uint": 1, "float": 2}


@cache
def promoted(a: DataType, b: DataType) -> DataType:
    """Floats win over integers, then the wider type, then the unsigned one."""
    if a.kind not in _KIND_RANK or b.kind not in _KIND_RANK or 1 != a.lanes != b.lanes != 1:
        raise IRError("dtype-mismatch", f"cannot combine {a} with {b}")
    winner = max(a, b, key=lambda d: (_KIND_RANK[d.kind], d.bits, d.kind == "uint"))
    return winner.like(a if a.element is not a else b)


def matched(a: Scalar, b: Scalar) -> tuple[Expr, Expr]:
    """Both operands as expressions of one dtype."""
    a = scalar(a)
    if type(b) is int and a.ty is _INT64 and abs(b) < 1 << 63:  # As in most dimensions.
        return a, int_imm(INT64, b)
    b = scalar(b)
    if a.ty is b.ty:
        return a, b
    dtype = promoted(a.dtype, b.dtype)
    return cast(a, dtype), cast(b, dtype)


def truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_COMPARISONS: dict[type, Callable[[float, float], bool]] = {
    prim.EQ: operator.eq,
    prim.NE: operator.ne,
    prim.LT: operator.lt,
    prim.LE: operator.le,
    prim.GT: operator.gt,
    prim.GE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    prim.Add: operator.add,
    prim.Sub: operator.sub,
    prim.Mul: operator.mul,
}
_ON_INTEGERS: dict[type, Callable[[int, int], int]] = {
    **_ARITHMETIC,
    prim.Div: truncated_quotient,
    prim.Mod: lambda a, b: a - b * truncated_quotient(a, b),
    prim.FloorDiv: operator.floordiv,
    prim.FloorMod: operator.mod,
    prim.Min: min,
    prim.Max: max,
    prim.BitwiseAnd: operator.and_,
    prim.BitwiseOr: operator.or_,
    prim.BitwiseXor: operator.xor,
    prim.LShift: operator.lshift,
    prim.RShift: operator.rshift,
}
_ON_FLOATS: dict[type, Callable[[float, float], float]] = {
    **_ARITHMETIC,
    prim.Div: operator.truediv,
    prim.Min: partial(min, key=lambda x: (x, math.copysign(1, x))),  # -0.0 is less than 0.0.
    prim.Max: partial(max, key=lambda x: (x, math.copysign(1, x))),
}
_DIVISIONS = (prim.Div, prim.Mod, prim.FloorDiv, prim.FloorMod)
_SHIFTS = (prim.LShift, prim.RShift)
# The right operand that leaves the left one as it is.
_NEUTRAL = {prim.Add: 0, prim.Sub: 0, prim.Mul: 1, prim.Div: 1, prim.FloorDiv: 1}
_NEUTRAL |= {prim.LShift: 0, prim.RShift: 0}


def binary(kind: type[prim.BinaryOp], a: Scalar, b: Scalar) -> Expr:
    """`kind(a, b)` on promoted operands, folded where that changes no value."""
    if not (isinstance(a, Expr) and isinstance(b, Expr) and a.ty is b.ty):
        a, b = matched(a, b)
    simpler = folded(kind, a, b)
    return kind(a, b) if simpler is None else simpler


def folded(kind: type[prim.BinaryOp], a: Expr, b: Expr) -> Expr | None:
    """What `binary` gives for operands of one dtype, unless that is just `kind(a, b)`."""
    if type(a) is IntImm or type(b) is IntImm:
        return _fold_integers(kind, a, b)
    return _fold_floats(kind, a, b) if type(b) is FloatImm or type(a) is FloatImm else None


def on_data(kind: type[prim.BinaryOp], a: Scalar, b: Scalar) -> Expr:
    """As `binary`, for literals that come from folding and not from the user: a divisor of zero
    fails only if it is reached, and any shift has a result."""
    try:
        return binary(kind, a, b)
    except IRError as error:
        if error.code not in ("division-by-zero", "bad-shift"):
            raise
        return kind(*matched(a, b))


def _fold_integers(kind: type[prim.BinaryOp], a: Expr, b: Expr) -> Expr | None:
    left = a.value if isinstance(a, IntImm) else None
    right = b.value if isinstance(b, IntImm) else None
    if kind is prim.And or kind is prim.Or:
        known, other = (a, b) if left is not None else (b, a)
        if a.dtype is not BOOL:
            return None
        return other if bool(known) == (kind is prim.And) else known
    if right == 0 and kind in _DIVISIONS:
        raise IRError("division-by-zero", "integer division by zero")
    if right is not None and kind in _SHIFTS and not 0 <= right < a.dtype.bits:
        raise IRError("bad-shift", f"a value of {a.dtype} cannot be shifted by {right} bits")
    if left is not None and right is not None:
        if kind in _COMPARISONS:
            return literal(_COMPARISONS[kind](left, right))
        return int_imm(a.dtype, wrapped(_ON_INTEGERS[kind](left, right), a.dtype))
    if right is not None and right == _NEUTRAL.get(kind):
        return a
    if (kind is prim.Add and left == 0) or (kind is prim.Mul and left == 1):
        return b
    if (kind is prim.Mul and 0 in (left, right)) or (right == 1 and kind in _DIVISIONS):
        return int_imm(a.dtype, 0)
    return None


def _fold_floats(kind: type[prim.BinaryOp], a: Expr, b: Expr) -> Expr | None:
    """Unlike TVM we keep `x * 0.0` and `x + 0.0`: NaN and -0.0 tell them from 0.0 and `x`."""
    if isinstance(a, FloatImm) and isinstance(b, FloatImm) and a.dtype in (FLOAT32, FLOAT64):
        left, right = rounded(a.value, a.dtype), rounded(b.value, a.dtype)
        if kind in _COMPARISONS:
            return literal(_COMPARISONS[kind](left, right))
        if kind in _ON_FLOATS and math.isfinite(left + right) and (right or kind is not prim.Div):
            return FloatImm(a.dtype, rounded(_ON_FLOATS[kind](left, right), a.dtype))
    elif isinstance(b, FloatImm) and b.value == 1 and kind in (prim.Mul, prim.Div):
        return a
    elif isinstance(a, FloatImm) and a.value == 1 and kind is prim.Mul:
        return b
    return None


def rounded(value: float, dtype: DataType) -> float:
    """`value` at the precision of float32 or float64."""
    if dtype is FLOAT64:
        return value
    try:
        return struct.unpack("<f", struct.pack("<f", value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def divide(a: Scalar, b: Scalar) -> Expr:
    """Python's `/`, which is only for floats: of integers it does not say how to round."""
    a, b = matched(a, b)
    if not a.dtype.is_float:
        raise IRError("integer-division", "/ on integers is ambiguous", "use // or T.truncdiv")
    return binary(prim.Div, a, b)


def negate(value: Scalar) -> Expr:
    expr = scalar(value)
    return binary(prim.Mul, expr, cast(-1, expr.dtype))


def logical_not(value: Scalar) -> Expr:
    expr = scalar(value)
    return literal(not expr.value) if isinstance(expr, IntImm) else prim.Not(expr)


def power(a: Scalar, b: Scalar) -> Expr:
    a, b = matched(a, b)
    return intrinsic("pow", a.dtype, a, b)


def all_of(*conditions: Scalar) -> Expr:
    return reduce(partial(binary, prim.And), conditions, literal(True))


def any_of(*conditions: Scalar) -> Expr:
    return reduce(partial(binary, prim.Or), conditions, literal(False))


@overload
def minimum(a: int, b: int) -> int: ...
@overload
def minimum(a: Expr, b: Scalar) -> Expr: ...
@overload
def minimum(a: Scalar, b: Scalar) -> int | Expr: ...
def minimum(a: Scalar, b: Scalar) -> int | Expr:
    """The lesser value; an int if both are."""
    return min(a, b) if type(a) is int and type(b) is int else binary(prim.Min, a, b)


@overload
def maximum(a: int, b: int) -> int: ...
@overload
def maximum(a: Expr, b: Scalar) -> Expr: ...
@overload
def maximum(a: Scalar, b: Scalar) -> int | Expr: ...
def maximum(a: Scalar, b: Scalar) -> int | Expr:
    """The greater value; an int if both are."""
    return max(a, b) if type(a) is int and type(b) is int else binary(prim.Max, a, b)


@overload
def ceil_divide(a: int, b: int) -> int: ...
@overload
def ceil_divide(a: Expr, b: int | Expr) -> Expr: ...
@overload
def ceil_divide(a: int | Expr, b: int | Expr) -> int | Expr: ...
def ceil_divide(a: int | Expr, b: int | Expr) -> int | Expr:
    return (a + b - 1) // b


def _choice(
    make: Callable[[Expr, Expr, Expr], Expr], condition: Scalar, a: Scalar, b: Scalar
) -> Expr:
    test = scalar(condition)
    a, b = matched(a, b)
    if test.dtype.kind != "bool":
        raise IRError("not-a-condition", f"a condition is a bool, not {test.dtype}")
    return (a if test.value else b) if isinstance(test, IntImm) else make(test, a, b)


def select(condition: Scalar, a: Scalar, b: Scalar) -> Expr:
    """`a` if `condition` holds, else `b`. Both may be evaluated."""
    return _choice(prim.Select, condition, a, b)


def if_then_else(cond: Scalar, t: Scalar, f: Scalar) -> Expr:
    """`t` if `cond` holds, else `f`. Only that one is evaluated, so it may guard a load."""
    return _choice(lambda *args: intrinsic("if_then_else", args[1].dtype, *args), cond, t, f)
