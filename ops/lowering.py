"""One call of an operator as tensor expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmscript import te
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.relax import Call, Constant, DataTypeImm, Tuple
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType, as_dim
from tvmscript.ops.declaration import DECLARED
from tvmscript.runtime.numerics import is_narrow_float
from tvmscript.te.tensor import PlaceholderOp


class Dimensions(tuple[Any, ...]):
    """A shape among lowered values, which a plain tuple of values is not."""

    __slots__ = ()


def has_lowering(value: Expr) -> bool:
    return (
        isinstance(value, Call)
        and isinstance(value.op, Op)
        and DECLARED[value.op].lower is not None
    )


def lower_data(data: TensorData) -> te.Tensor:
    """A lone number becomes a formula, so that it ends up as a literal in the code."""
    if len(data.raw) == data.dtype.itemsize:
        literal = scalars.constant(data.item(), data.dtype)
        return te.compute(data.shape, lambda *_: literal, "constant")
    return PlaceholderOp("constant", data.shape, data.dtype, data).outputs[0]


def lower_call(call: Call, operands: Sequence[Any]) -> Any:
    """The result of `call`, given each operand as a `te.Tensor`, `Dimensions`, a scalar expression
    or a tuple of these. The result is one of them too.

    What must be checked when the program runs goes to `arith.collect_requirements`.
    """
    declared = DECLARED[call.op]  # type: ignore[index]
    assert declared.lower is not None
    ty = declared.infer(call.replace(args=tuple(map(_stand_in, operands, call.args))))
    return _converted(declared.lower(ty, *map(_widened, operands), **call.attrs), ty)


def _stand_in(value: Any, written: Expr | None = None) -> Expr:
    """An expression that says all that a type rule may ask about `value`."""
    if isinstance(written, Constant | DataTypeImm):
        return written
    if isinstance(value, te.Tensor):
        return Var(value.name, TensorType(value.shape, value.dtype))
    if isinstance(value, Dimensions):
        return ShapeExpr(value)
    return Tuple(map(_stand_in, value)) if isinstance(value, tuple) else value


def _widened(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_widened, value))
    is_number = isinstance(value, te.Tensor) or isinstance(getattr(value, "ty", None), PrimType)
    return value.astype(FLOAT32) if is_number and is_narrow_float(value.dtype) else value


def _converted(value: Any, ty: Type) -> Any:
    if isinstance(ty, TupleType):
        return tuple(map(_converted, value, ty.fields))
    if isinstance(ty, ShapeType):
        return Dimensions(map(as_dim, value))
    if isinstance(ty, PrimType):
        return scalars.cast(value, ty.dtype)
    dtype = getattr(ty, "dtype", None)
    return value if dtype is None else value.astype(dtype)
