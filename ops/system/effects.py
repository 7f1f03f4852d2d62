"""Operators with side effects, and the null value."""

from __future__ import annotations

from tvmscript.ir.core import ANY, STRING, UNIT, Expr, PrimType, StringImm, Type
from tvmscript.ir.dtype import BOOL
from tvmscript.ir.errors import IRError
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import Spelling, operator
from tvmscript.ops.parameters import Operand


def _require_format(format: Expr) -> None:
    if not isinstance(format, StringImm | Omitted) or format.ty != STRING:
        message = f"format must be a string, not {describe(format)}"
        raise IRError("argument-type", message, argument="format")


@operator("print", pure=False, places_result=True)
def print(format: Expr, *values: Expr) -> Type:
    """Print `values` in the places of the `{}` in `format`; one after another if it is empty."""
    _require_format(format)
    return UNIT


@print.constructor
def _(*values: Operand, format: Expr | str = "") -> Call:
    return print.call(format, *values)


@print.spelling
def _(call: Call) -> Spelling:
    return call.args[1:], {"format": call.args[0]}


@operator("assert_op", pure=False, places_result=True)
def assert_op(condition: Expr, format: Expr, *format_args: Expr) -> Type:
    """Raise AssertionError, with a message as `R.print` writes it, unless `condition` holds."""
    ty = condition.ty
    if isinstance(ty, TensorType):
        may_be_truth = ty.ndim <= 0 and ty.dtype in (None, BOOL)
    else:
        may_be_truth = isinstance(ty, PrimType) and ty.dtype is BOOL
    if not may_be_truth:
        message = f"condition must be a single bool, not {ty!r}"
        raise IRError("argument-type", message, argument="condition")
    _require_format(format)
    return UNIT


@assert_op.constructor
def _(
    condition: Expr | bool,
    format_args: Operand | None = None,
    *more: Operand,
    format: Operand | None = None,
) -> Call:
    if format is None:
        *rest, format = more or ("",)
        more = tuple(rest)
    if not isinstance(format_args, list | tuple):
        format_args = () if format_args is None else (format_args,)
    # TVM prints several values one after another, though it reads only a list of them.
    return assert_op.call(condition, format, *format_args, *more)


@assert_op.spelling
def _(call: Call) -> Spelling:
    condition, format, *values = call.args
    needs_list = len(values) > 1 or any(isinstance(value, Tuple) for value in values)
    return (condition, *([values] if needs_list else values)), {"format": format}


@operator("null_value")
def null_value() -> Type:
    """The value that Python calls None."""
    return ANY
