"""TVM's ways of making TIR in plain Python, where they are not the ways of our own classes."""

from __future__ import annotations

import math
from typing import Any

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.constructors import Range, constructor_of
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.tir.functions import GREATEST


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: Any = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    span: Any = None,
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


def const(value: Any, dtype: Any = None, span: Any = None) -> Expr:
    """A number of `dtype`. By default one of NumPy's keeps its own, and one of Python's is int32
    or float32 where it fits, and else of 64 bits."""
    if dtype is None and hasattr(value, "item"):
        value, dtype = value.item(), str(value.dtype)
    elif dtype is None and isinstance(value, float) and GREATEST["float32"] < abs(value) < math.inf:
        dtype = "float64"
    return scalars.literal(value) if dtype is None else scalars.constant(value, dtype)


def div(a: Any, b: Any, span: Any = None) -> Expr:
    """The quotient; of integers, rounded towards zero."""
    return scalars.binary(prim.Div, a, b)


def stmt_seq(*args: Any) -> tir.Stmt:
    """Statements in order. An expression is evaluated."""
    return tir.sequence(part if isinstance(part, tir.Stmt) else tir.Evaluate(part) for part in args)


def stmt_list(stmt: tir.Stmt) -> list[tir.Stmt]:
    """The statements of a sequence, however nested, or the one statement."""
    parts = tir.statements(stmt)
    return [stmt] if parts[0] is stmt else [each for part in parts for each in stmt_list(part)]


def is_buffer_var(value: object) -> bool:
    return isinstance(value, Buffer)


@constructor_of(tir.AssertStmt)
def AssertStmt(kind: Any, condition: Any, message_parts: Any = None) -> tir.AssertStmt:
    """Unless `condition` holds, raise an error of the class that `kind` names."""
    error_kind = StringImm(kind) if isinstance(kind, str) else kind
    return tir.AssertStmt(condition, error_kind, message_parts or ())


@constructor_of(tir.IterVar)
def IterVar(dom: Any, var: Any, iter_type: int, thread_tag: str = "") -> tir.IterVar:
    """An axis. `dom` may be a start and a stop, and `var` a name."""
    dom = Range(*dom) if isinstance(dom, list | tuple) else dom
    if not isinstance(var, Var):
        var = Var(var or "iter", "int32" if dom is None else dom.extent.ty)
    return tir.IterVar(dom, var, iter_type, thread_tag)
