"""One call of an operator, computed by its NumPy reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmscript.interpreter.values import require_allocatable, type_of
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, PrimType, TupleType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops import Operator
from tvmscript.ops.system.calls import fields_of
from tvmscript.ops.system.memory import view
from tvmscript.runtime import numerics
from tvmscript.runtime.tensors import ShapeTuple

_ERRORS = {"dtype-mismatch": TypeError, "index-out-of-range": IndexError}


def apply(declared: Operator, call: Call, args: Sequence[object]) -> Any:
    """The result of `call` on the values `args`. Where its types left something open, the type
    rule is asked again, now that all is known."""
    assert declared.evaluate is not None
    ty = call.ty
    if ty is None or not all(map(_is_exact, call.args)):
        ty = _actual_type(declared, call, args)
    for field in fields_of(ty):
        if isinstance(field, TensorType) and field.is_closed and field.dims and field.dtype:
            require_allocatable([dim for dim in field.dims if type(dim) is int], field.dtype)
    operands = args if declared.sees_bits else map(_widened, args)
    with np.errstate(all="ignore"):
        result = _converted(declared.evaluate(*operands, **call.attrs), ty)
    return result if declared is view else _detached(result, args)


def _actual_type(declared: Operator, call: Call, args: Sequence[object]) -> Type:
    try:
        return declared.infer(call.replace(args=tuple(map(_stand_in, args, call.args))))
    except IRError as error:  # The program is well formed: it is the values that do not fit.
        kind = _ERRORS.get(error.code, ValueError)
        raise kind(f"R.{declared.name}: {error.message}") from None


def _detached(result: object, operands: Sequence[object]) -> object:
    """`result`, but copied where it is a view of an operand that could be overwritten later."""
    if type(result) is tuple:
        return tuple(_detached(field, operands) for field in result)
    if isinstance(result, np.ndarray) and _views_any(result, operands):
        return result.copy("K")
    return result


def _views_any(result: np.ndarray, operands: Sequence[object]) -> bool:
    for operand in operands:
        if isinstance(operand, np.ndarray):
            if operand.flags.writeable and np.may_share_memory(result, operand):
                return True
        elif type(operand) is tuple and _views_any(result, operand):
            return True
    return False


def _is_exact(arg: Expr) -> bool:
    if isinstance(arg, Tuple):
        return all(map(_is_exact, arg.fields))
    ty = arg.ty
    if isinstance(ty, TensorType):
        return ty.is_closed and ty.dims is not None and ty.dtype is not None
    return arg.is_closed or (isinstance(arg, ShapeExpr) and all(v.is_closed for v in arg.values))


def _stand_in(value: object, written: Expr | None = None) -> Expr:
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


def _widened(value: object) -> object:
    if type(value) is tuple:
        return tuple(map(_widened, value))
    if isinstance(value, np.generic):
        return numerics.widened(np.asarray(value))[()]
    return numerics.widened(value) if isinstance(value, np.ndarray) else value


def _converted(value: Any, ty: Type) -> object:
    if isinstance(ty, TupleType):
        return tuple(map(_converted, value, ty.fields))
    if isinstance(ty, TensorType):
        return np.asarray(value) if ty.dtype is None else numerics.cast(value, ty.dtype)
    if isinstance(ty, ShapeType):
        return ShapeTuple(map(int, value))
    return numerics.cast(value, ty.dtype)[()] if isinstance(ty, PrimType) else value
