"""Scalar expressions: the arithmetic of shapes, indices and TIR's elements.

The constructors here take their operands as they are. `tvmscript.ir.scalars` has the ones that
promote types and fold constants, which Python's operators use.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, cast

from tvmscript.aliases import late_attributes
from tvmscript.ir import late
from tvmscript.ir.core import (
    Expr,
    Op,
    PointerType,
    PrimType,
    Scalar,
    Type,
    Var,
    prim_type,
    scalar_type,
)
from tvmscript.ir.dtype import BOOL, HANDLE, INT32, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import NO_ATTRS, Attrs, binds, derived, node

_ABSENT = cast(int, ...)  # A value must be given, although it follows an optional argument.


class PrimExpr(Expr):
    """A scalar expression other than a variable. `is_prim` also takes in variables."""

    __slots__ = ()


def is_prim(value: object) -> bool:
    """Whether `value` is an expression of a scalar type."""
    return isinstance(value, Expr) and type(value.ty) is PrimType


@node
class IntImm(PrimExpr):
    """An integer or a bool."""

    ty: PrimType
    value: int
    is_closed = True

    # Here and below, `ty` is the field's name and `dtype` is TVM's for the argument.
    def __new__(
        cls, ty: DTypeLike = "", value: int = _ABSENT, span: object = None, dtype: DTypeLike = ""
    ) -> IntImm:
        return int_imm(DataType(dtype or ty), value)

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0

    def __hash__(self) -> int:
        return hash(self.value)


@lru_cache(maxsize=1 << 14)
def int_imm(dtype: DataType, value: int) -> IntImm:
    if dtype.kind not in ("int", "uint", "bool") or dtype.lanes != 1:
        raise IRError("bad-literal", f"an integer cannot have the dtype {dtype}")
    least, greatest = dtype.limits
    if not least <= value <= greatest or value != int(value):
        shown = value if abs(value) < 1 << 128 else "this number"
        hint = f"it holds whole numbers from {least} to {greatest}"
        raise IRError("literal-out-of-range", f"{shown} does not fit in {dtype}", hint)
    return IntImm.make(prim_type(dtype), int(value))


@node
class FloatImm(PrimExpr):
    """A float. As in TVM, `value` keeps a double's digits whatever the dtype."""

    ty: PrimType
    value: float
    is_closed = True

    def __new__(
        cls, ty: DTypeLike = "", value: float = _ABSENT, span: object = None, dtype: DTypeLike = ""
    ) -> FloatImm:
        ty = PrimType(dtype or ty)
        if not ty.dtype.is_float or ty.dtype.lanes != 1:
            raise IRError("bad-literal", f"a float cannot have the dtype {ty.dtype}")
        return cls.make(ty, float(value))

    def __float__(self) -> float:
        return self.value


_ON_BITS = frozenset(["&", "|", "^", "<<", ">>"])


def _common_type(operation: BinaryOp) -> PrimType:
    ty = operation.a.ty
    if ty is not operation.b.ty or type(ty) is not PrimType:
        raise IRError(
            "dtype-mismatch",
            f"{type(operation).__name__} needs two scalars of one dtype, "
            f"not {ty!r} and {operation.b.ty!r}",
        )
    if operation.symbol in _ON_BITS and ty.dtype.is_float:
        raise IRError("dtype-mismatch", f"{operation.symbol} needs integers, not {ty.dtype}")
    return ty


def _truth_type(operation: BinaryOp) -> PrimType:
    return prim_type(BOOL.like(_common_type(operation).dtype))


def _logical_type(operation: BinaryOp | Not) -> PrimType:
    ty = _common_type(operation) if isinstance(operation, BinaryOp) else operation.a.ty
    if type(ty) is not PrimType or ty.dtype.kind != "bool":
        raise IRError("not-a-condition", f"{type(operation).__name__} needs bools, not {ty!r}")
    return ty


@node
class BinaryOp(PrimExpr):
    """An operation on two operands of one dtype."""

    a: Expr
    b: Expr
    ty: PrimType = derived(_common_type)
    symbol: ClassVar[str] = ""  # Python's operator for it, if there is one.


@node
class Comparison(BinaryOp):
    ty: PrimType = derived(_truth_type)


@node
class Logical(BinaryOp):
    ty: PrimType = derived(_logical_type)


class Add(BinaryOp):
    """The sum."""

    __slots__ = ()
    symbol = "+"


class Sub(BinaryOp):
    """The difference."""

    __slots__ = ()
    symbol = "-"


class Mul(BinaryOp):
    """The product."""

    __slots__ = ()
    symbol = "*"


class Div(BinaryOp):
    """The quotient; of integers, rounded towards zero."""

    __slots__ = ()
    symbol = "/"


class Mod(BinaryOp):
    """The remainder of `Div`, with the sign of `a`."""

    __slots__ = ()


class FloorDiv(BinaryOp):
    """The quotient rounded down."""

    __slots__ = ()
    symbol = "//"


class FloorMod(BinaryOp):
    """The remainder of `FloorDiv`, with the sign of `b`."""

    __slots__ = ()
    symbol = "%"


class Min(BinaryOp):
    """The lesser operand, or NaN if either is."""

    __slots__ = ()


class Max(BinaryOp):
    """The greater operand, or NaN if either is."""

    __slots__ = ()


class BitwiseAnd(BinaryOp):
    """The bits set in both."""

    __slots__ = ()
    symbol = "&"


class BitwiseOr(BinaryOp):
    """The bits set in either."""

    __slots__ = ()
    symbol = "|"


class BitwiseXor(BinaryOp):
    """The bits set in one only."""

    __slots__ = ()
    symbol = "^"


class LShift(BinaryOp):
    """`a` shifted left by `b` bits."""

    __slots__ = ()
    symbol = "<<"


class RShift(BinaryOp):
    """`a` shifted right by `b` bits, keeping its sign."""

    __slots__ = ()
    symbol = ">>"


class EQ(Comparison):
    """Equal."""

    __slots__ = ()
    symbol = "=="

    def __bool__(self) -> bool:
        return late.structural_equal(self.a, self.b)


class NE(Comparison):
    """Not equal."""

    __slots__ = ()
    symbol = "!="

    def __bool__(self) -> bool:
        return not late.structural_equal(self.a, self.b)


class LT(Comparison):
    """Less."""

    __slots__ = ()
    symbol = "<"


class LE(Comparison):
    """Less or equal."""

    __slots__ = ()
    symbol = "<="


class GT(Comparison):
    """Greater."""

    __slots__ = ()
    symbol = ">"


class GE(Comparison):
    """Greater or equal."""

    __slots__ = ()
    symbol = ">="


class And(Logical):
    """Both hold."""

    __slots__ = ()
    symbol = "and"


class Or(Logical):
    """Either holds."""

    __slots__ = ()
    symbol = "or"


@node
class Not(PrimExpr):
    a: Expr
    ty: PrimType = derived(_logical_type)


def _inverted_type(operation: BitwiseNot) -> PrimType:
    if type(operation.a.ty) is not PrimType:
        raise IRError("not-a-scalar", f"BitwiseNot needs a scalar, not {operation.a.ty!r}")
    return operation.a.ty


@node
class BitwiseNot(PrimExpr):
    a: Expr
    ty: PrimType = derived(_inverted_type)


@node
class Cast(PrimExpr):
    """`value` converted to another dtype."""

    ty: PrimType
    value: Expr

    def __new__(
        cls, ty: DTypeLike = "", value: Scalar = _ABSENT, span: object = None, dtype: DTypeLike = ""
    ) -> Cast:
        ty, value = PrimType(dtype or ty), late.literal(value)
        if not is_prim(value) or ty.dtype.lanes != value.dtype.lanes or ty.dtype is HANDLE:
            raise IRError("bad-cast", f"cannot cast a value of type {value.ty!r} to {ty.dtype}")
        return cls.make(ty, value)


def _selected_type(select: Select) -> Type | None:
    if not is_prim(select.condition) or select.condition.dtype.kind != "bool":
        raise IRError("not-a-condition", f"a condition is a bool, not {select.condition.ty!r}")
    if select.true_value.ty != select.false_value.ty:
        found = f"{select.true_value.ty!r} and {select.false_value.ty!r}"
        raise IRError("dtype-mismatch", f"Select needs two values of one dtype, not {found}")
    return select.true_value.ty


@node
class Select(PrimExpr):
    """One of two values. Both may be evaluated; `T.if_then_else` evaluates only one."""

    condition: Expr
    true_value: Expr
    false_value: Expr
    ty: PrimType = derived(_selected_type)


def vector_type(element: Expr, lanes: Expr) -> PrimType:
    """The type of `lanes` copies of `element`; `lanes` is a constant or `vscale() * constant`."""
    factors = (lanes.a, lanes.b) if isinstance(lanes, Mul) else (lanes,)
    counts = [factor.value for factor in factors if isinstance(factor, IntImm)]
    if len(counts) != 1 or counts[0] < 2 or not is_prim(element) or element.dtype.lanes != 1:
        raise IRError("bad-lanes", "a vector is a constant number of scalars, at least 2")
    return prim_type(element.dtype.with_lanes(counts[0], scalable=len(factors) == 2))


def _lane_count(lanes: Scalar) -> Expr:
    """`lanes` in its one form: an int32, or `vscale()` times one."""
    lanes = late.literal(lanes)
    if isinstance(lanes, Mul) and isinstance(lanes.a, IntImm):
        return Mul(lanes.b, lanes.a)
    return int_imm(INT32, lanes.value) if isinstance(lanes, IntImm) else lanes


@node
class Ramp(PrimExpr):
    """The vector `base`, `base + stride`, `base + 2 * stride`, ..."""

    base: Expr
    stride: Expr
    lanes: Expr
    ty: PrimType = derived(lambda self: vector_type(self.base, self.lanes))

    def __new__(cls, base: Scalar, stride: Scalar, lanes: Scalar, span: object = None) -> Ramp:
        base = late.literal(base)
        return cls.make(base, late.cast(stride, base.dtype), _lane_count(lanes))


@node
class Broadcast(PrimExpr):
    """A vector with `value` in every lane."""

    value: Expr
    lanes: Expr
    ty: PrimType = derived(lambda self: vector_type(self.value, self.lanes))

    def __new__(cls, value: Scalar, lanes: Scalar, span: object = None) -> Broadcast:
        return cls.make(late.literal(value), _lane_count(lanes))


@node
class Shuffle(PrimExpr):
    """The lanes numbered `indices` of `vectors` laid end to end."""

    vectors: tuple[Expr, ...]
    indices: tuple[Expr, ...]
    ty: PrimType = derived(lambda s: prim_type(s.vectors[0].dtype.with_lanes(len(s.indices))))

    def __new__(
        cls, vectors: Iterable[Scalar], indices: Iterable[Scalar], span: object = None
    ) -> Shuffle:
        return cls.make(tuple(map(late.literal, vectors)), tuple(map(late.literal, indices)))


@node
class Let(PrimExpr):
    """`body`, in which `var` stands for `value`."""

    var: Var = binds()
    value: Expr
    body: Expr
    ty: PrimType = derived(lambda self: self.body.ty)


@node
class PrimCall(PrimExpr):
    """A call, in TIR, of an intrinsic or of another PrimFunc."""

    ty: PrimType | PointerType
    op: Expr
    args: tuple[Expr, ...]
    attrs: Attrs = NO_ATTRS

    def __new__(
        cls,
        ty: DTypeLike,
        op: Expr | str,
        args: Iterable[Scalar | str],
        attrs: Mapping[str, object] | None = None,
        span: object = None,
    ) -> PrimCall:
        op = Op(op) if isinstance(op, str) else op
        operands = tuple(map(late.literal, args))
        return cls.make(scalar_type(ty), op, operands, Attrs(attrs) if attrs else NO_ATTRS)


def intrinsic(name: str, dtype: DTypeLike, *args: Scalar | str) -> PrimCall:
    """A call of the TIR intrinsic `name`, such as "exp", whose result has `dtype`."""
    return PrimCall(dtype, Op(f"tirx.{name}"), args)


def intrinsic_name(expr: object) -> str | None:
    """What `intrinsic` was given as the name, if `expr` is such a call."""
    if isinstance(expr, PrimCall) and isinstance(expr.op, Op):
        return expr.op.name.removeprefix("tirx.")
    return None


if not TYPE_CHECKING:  # TVM's module of this name has some of TIR's functions too.
    __getattr__ = late_attributes(__name__, {}, otherwise="tir")
