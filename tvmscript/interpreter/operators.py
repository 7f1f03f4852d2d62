"""One call of an operator, computed by its NumPy reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from tvmscript.interpreter.values import type_of
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, PrimType, TupleType, Type, Var
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops import Operator
from tvmscript.runtime import numerics
from tvmscript.runtime.tensors import ShapeTuple


def apply(declared: Operator, call: Call, args: list[Any]) -> Any:
    """The result of `call` on the values `args`. Where its types left something open, the type
    rule is asked again, now that all is known."""
    assert declared.evaluate is not None
    ty = call.ty
    if not all(_is_exact(arg) for arg in call.args):
        ty = declared.infer(call.replace(args=tuple(map(_stand_in, args, call.args))))
    operands = args if declared.sees_bits else map(_widened, args)
    with np.errstate(all="ignore"):
        return _converted(declared.evaluate(*operands, **call.attrs), ty)


def _is_exact(arg: Expr) -> bool:
    if isinstance(arg, Tuple):
        return all(map(_is_exact, arg.fields))
    ty = arg.ty
    if isinstance(ty, TensorType):
        return ty.is_closed and ty.dims is not None and ty.dtype is not None
    return arg.is_closed or (isinstance(arg, ShapeExpr) and all(v.is_closed for v in arg.values))


def _stand_in(value: Any, written: Expr | None = None) -> Expr:
    """An expression that says all that a type rule may ask about `value`."""
    if written is not None and written.is_closed:
        return written
    if isinstance(value, ShapeTuple):
        return ShapeExpr(value)
    if isinstance(value, tuple):
        return Tuple(map(_stand_in, value))
    if isinstance(value, np.generic):
        return scalars.constant(value.item(), numerics.dtype_of(value))
    return Var("operand", type_of(value))


def _widened(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_widened, value))
    return numerics.widened(value) if isinstance(value, np.ndarray | np.generic) else value  # type: ignore[arg-type]


def _converted(value: Any, ty: Type) -> Any:
    if isinstance(ty, TupleType):
        return tuple(map(_converted, value, ty.fields))
    if isinstance(ty, TensorType):
        return np.asarray(value) if ty.dtype is None else numerics.cast(value, ty.dtype)
    if isinstance(ty, ShapeType):
        return ShapeTuple(map(int, value))
    return numerics.cast(value, ty.dtype)[()] if isinstance(ty, PrimType) else value
