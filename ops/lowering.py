"""One call of an operator as tensor expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from tvmscript import te
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Call, Constant, DataTypeImm, Tuple
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops.declaration import DECLARED
from tvmscript.runtime.numerics import is_narrow_float
from tvmscript.te.tensor import PlaceholderOp

# A Relax value among tensor expressions. An `Expr` is a scalar, a `ShapeExpr`, or opaque.
Lowered: TypeAlias = "te.Tensor | Expr | tuple[Lowered, ...]"


def tensors_in(value: Lowered) -> list[te.Tensor]:
    if isinstance(value, tuple):
        return [tensor for field in value for tensor in tensors_in(field)]
    return [value] if isinstance(value, te.Tensor) else []


def has_lowering(value: Expr) -> bool:
    return (
        isinstance(value, Call)
        and isinstance(value.op, Op)
        and DECLARED[value.op].lower is not None
    )


def lower_data(data: TensorData) -> te.Tensor:
    """A lone number becomes a formula, so that it ends up as a literal in the code."""
    if len(data.content) == data.dtype.itemsize:
        literal = scalars.constant(data.item(), data.dtype)
        return te.compute(data.shape, lambda *_: literal, "constant")
    return PlaceholderOp("constant", data.shape, data.dtype, data).outputs[0]


def lower_call(call: Call, operands: Sequence[Lowered]) -> Lowered:
    """The result of `call`, given its operands.

    What must be checked when the program runs goes to `arith.collect_requirements`.
    """
    assert isinstance(call.op, Op)
    declared = DECLARED[call.op]
    assert declared.lower is not None
    ty = declared.infer(call.replace(args=tuple(map(_stand_in, operands, call.args))))
    return _converted(declared.lower(ty, *map(_argument, operands), **call.attrs), ty)


def _stand_in(value: Lowered, written: Expr | None = None) -> Expr:
    """An expression that says all that a type rule may ask about `value`."""
    if isinstance(written, Constant | DataTypeImm):
        return written
    if isinstance(value, te.Tensor):
        return Var(value.name, TensorType(value.shape, value.dtype))
    return Tuple(map(_stand_in, value)) if isinstance(value, tuple) else value


def _argument(value: Lowered) -> object:
    """What a lowering gets: the dimensions of a shape, and float32 for narrower floats."""
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    if isinstance(value, ShapeExpr):
        return value.ty.dims
    if isinstance(value, te.Tensor) or (isinstance(value, Expr) and is_prim(value)):
        return value.astype(FLOAT32) if is_narrow_float(value.dtype) else value
    return value


def _converted(value: Any, ty: Type) -> Lowered:
    if isinstance(ty, TupleType):
        return tuple(map(_converted, value, ty.fields))
    if isinstance(ty, ShapeType):
        return ShapeExpr(value)
    if isinstance(ty, PrimType):
        return scalars.cast(value, ty.dtype)
    dtype = getattr(ty, "dtype", None)
    return value if dtype is None else value.astype(dtype)
