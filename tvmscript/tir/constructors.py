"""TVM's constructors for TIR, where their signatures differ from those of our node classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvmscript.ir import buffer, prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.constructors import Range, constructor_of
from tvmscript.ir.core import Condition, Expr, Scalar, StringImm, Type, Var
from tvmscript.ir.dtype import DTypeLike
from tvmscript.tir.functions import GREATEST
from tvmscript.tir.intrinsics import INTRINSICS


def decl_buffer(
    shape: Scalar | Sequence[Scalar],
    dtype: DTypeLike | None = None,
    name: str = "buffer",
    data: Expr | None = None,
    strides: Sequence[Scalar] | None = None,
    elem_offset: Scalar | None = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    span: object = None,
    layout: str | None = "default",
) -> Buffer:
    """A buffer variable. With an `offset_factor` and no `elem_offset`, its offset is symbolic.

    Where it lies is said by `DeclBuffer(buffer, data)`; here `data` only gives the scope.
    """
    dims = tuple(map(scalars.scalar, shape if isinstance(shape, list | tuple) else (shape,)))
    if elem_offset is None and offset_factor:
        elem_offset = Var(f"{name}_elem_offset", dims[0].ty if dims else "int32")
    scope = scope or getattr(getattr(data, "ty", None), "storage_scope", "") or "global"
    ty = BufferType(dims, dtype or "float32", strides or (), elem_offset, scope, layout=layout)
    if data_alignment > 0:
        ty = ty.replace(data_alignment=data_alignment)
    return Buffer(name, ty.replace(offset_factor=offset_factor or 1))


def const(value: float, dtype: DTypeLike | None = None, span: object = None) -> Expr:
    """A number of `dtype`. By default one of NumPy's keeps its own, and one of Python's is int32
    or float32 where it fits, and else of 64 bits."""
    if dtype is None and hasattr(value, "item"):
        dtype, value = str(getattr(value, "dtype", "")), value.item()
    elif dtype is None and isinstance(value, float) and GREATEST["float32"] < abs(value) < math.inf:
        dtype = "float64"
    return scalars.literal(value) if dtype is None else scalars.constant(value, dtype)


def div(a: Scalar, b: Scalar, span: object = None) -> Expr:
    """The quotient; of integers, rounded towards zero."""
    return scalars.binary(prim.Div, a, b)


def stmt_seq(*args: tir.Stmt | Scalar) -> tir.Stmt:
    """Statements in order. An expression is evaluated."""
    return tir.sequence(part if isinstance(part, tir.Stmt) else tir.Evaluate(part) for part in args)


def stmt_list(stmt: tir.Stmt) -> list[tir.Stmt]:
    """The statements of a sequence, however nested, or the one statement."""
    parts = tir.statements(stmt)
    return [stmt] if parts[0] is stmt else [each for part in parts for each in stmt_list(part)]


def is_buffer_var(value: object) -> bool:
    return isinstance(value, Buffer)


def buffer_data(buffer: Buffer) -> Expr:
    return buffer.data


def buffer_data_pointer_type(buffer: Buffer) -> Type:
    return buffer.data.ty


def logaddexp(a: Scalar, b: Scalar, span: object = None) -> Expr:
    """The logarithm of the sum of two exponentials."""
    exp, log = INTRINSICS["exp"], INTRINSICS["log"]
    return log(exp(a) + exp(b))


def Break(span: object = None) -> tir.Stmt:
    return tir.Evaluate(prim.intrinsic("break_loop", "void"))


def Continue(span: object = None) -> tir.Stmt:
    return tir.Evaluate(prim.intrinsic("continue_loop", "void"))


@constructor_of(tir.AssertStmt)
def AssertStmt(
    kind: str | Condition,
    condition: str | Condition,
    message_parts: Sequence[str | Expr] | None = None,
) -> tir.AssertStmt:
    """Unless `condition` holds, raise an error of the class that `kind` names.

    TVM names the two in this order but takes them in the other, so either will do.
    """
    if isinstance(condition, str | StringImm):
        kind, condition = condition, kind
    return tir.AssertStmt(condition, scalars.literal(kind), message_parts or ())


@constructor_of(tir.IterVar)
def IterVar(
    dom: buffer.Range | Sequence[Scalar] | None,
    var: Var | str | None,
    iter_type: int,
    thread_tag: str = "",
) -> tir.IterVar:
    """An axis. `dom` may be a start and a stop, and `var` a name."""
    span = Range(*dom) if isinstance(dom, Sequence) else dom
    if not isinstance(var, Var):
        var = Var(var or "iter", "int32" if span is None else span.extent.ty)
    return tir.IterVar(span, var, iter_type, thread_tag)
