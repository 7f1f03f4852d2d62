"""The types and values of `R` that are not operators."""

from __future__ import annotations

import typing
from functools import cache
from typing import Any

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.ir import relax
from tvmscript.ir.core import ANY, STRING, UNIT, Expr, PrimType, StringImm, TupleType, Type
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.global_infos import OPEN_MODULE, as_vdevice
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import PACKED_FUNC, FuncType, ShapeExpr, ShapeType, TensorType
from tvmscript.parser import python_source, sandbox
from tvmscript.parser.evaluator import Reading
from tvmscript.parser.functions import FunctionParser, TypeConstructor, active_parser, as_type
from tvmscript.parser.namespaces import R, in_ir, in_relax
from tvmscript.parser.relax import Match
from tvmscript.parser.scope import Scope


@cache
def _outside_functions() -> FunctionParser:
    """Where a type written in plain Python finds its names, so that "n" is always one variable."""
    node = syntax.FunctionDef(0, 0, None, "", None, None, [])
    reading = Reading(Reader(new_source("")))
    return FunctionParser(reading, Scope(None, sandbox.BUILTINS), node, IRModule(), {})


def dimension(written: Any, dtype: DataType = INT64) -> Any:
    """A dimension that may be a string or a `TypeVar`. `dtype` is that of its new variables."""
    if isinstance(written, typing.TypeVar | sandbox.Symbol):
        written, dtype = getattr(written, "name", None) or written.__name__, INT64  # type: ignore[union-attr]
    if not isinstance(written, str):
        return written
    return (active_parser() or _outside_functions()).dimension(written, dtype)


def _dimensions(written: Any) -> Any:
    if not isinstance(written, list | tuple):
        return written
    return [dim if type(dim) is int else dimension(dim) for dim in written]


def is_too_early_for(reference: Any) -> bool:
    """Python evaluates a class's signatures before we have read what its module declares."""
    is_unread = isinstance(reference, str) and OPEN_MODULE.get() is None
    return is_unread and python_source.in_module_class()


def _type_named(name: str, bare: Type, *aliases: str) -> Any:
    return lambda make: in_relax(name, *aliases)(TypeConstructor(make, bare))


@_type_named("Tensor", TensorType(None, None))
def tensor_type(shape: Any = None, dtype: Any = None, vdevice: Any = None, ndim: int = -1) -> Type:
    """A tensor. A dimension is an int, a symbolic variable or a string such as "n * 2"."""
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    device = None if vdevice is None or is_too_early_for(vdevice) else as_vdevice(vdevice)
    return TensorType(_dimensions(shape), dtype, device, ndim)


@_type_named("Shape", ShapeType())
def shape_type(values: Any = None, ndim: int = -1) -> Type:
    """A shape, with its `values` or only their number."""
    return ShapeType(_dimensions(values), ndim)


@_type_named("Tuple", UNIT)
def tuple_type(*fields: Any) -> Type:
    """A tuple with fields of these types."""
    if len(fields) == 1 and isinstance(fields[0], list | tuple):
        fields = tuple(fields[0])
    return TupleType(tuple(map(as_type, fields)))


@_type_named("Callable", PACKED_FUNC)
def callable_type(
    params: Any = None, ret: Any = None, purity: bool | None = None, derive_func: str | None = None
) -> Type:
    """A function. With no arguments, a packed function; with `params`, it is pure by default."""
    result = ANY if ret is None else as_type(ret)
    if params is None:
        is_packed = ret is None and purity is None and derive_func is None
        return PACKED_FUNC if is_packed else FuncType(None, result, bool(purity), derive_func)
    listed = params if isinstance(params, list | tuple) else [params]
    return FuncType(map(as_type, listed), result, purity is None or bool(purity))


@_type_named("Any", ANY, "Object")
def any_type() -> Type:
    """Any value at all."""
    return ANY


@in_relax("Prim")
def prim_type(dtype: Any) -> Type:
    """A scalar: `R.Prim("int64")` is `T.int64`."""
    return PrimType(dtype)


in_ir("StringType")(TypeConstructor(lambda: STRING, STRING))
in_relax("const")(relax.const)
in_relax("TupleGetItem")(relax.TupleGetItem)
R._leave_out("is for pattern rewriting, which tvmscript leaves out", "rewriter")


@in_relax("shape", "ShapeExpr")
def shape(values: Any) -> Expr:
    """A shape written out."""
    if not isinstance(values, list | tuple | ShapeExpr):
        raise IRError("bad-shape", f"a shape is a list of dimensions, not {describe(values)}")
    return ShapeExpr(values)


@in_relax("tuple")
def tuple_value(*fields: Any) -> Expr:
    """A tuple of values."""
    return relax.Tuple(fields)


@in_relax("str")
@in_ir("StringImm")
def string(value: str) -> Expr:
    """A string as a value."""
    if not isinstance(value, str):
        raise IRError("argument-type", f"expected a string, not {describe(value)}")
    return StringImm(value)


@in_relax("dtype")
def dtype(value: Any) -> Expr:
    """A dtype as a value."""
    return relax.DataTypeImm(value)


@in_relax("prim_value")
def prim_value(value: Any) -> Expr:
    """A scalar as a value: an int is int64, a float float64."""
    scalar = relax.as_expr(value)
    if not is_prim(scalar):
        raise IRError("not-a-scalar", f"expected a scalar, not {describe(value)}")
    return scalar


@in_relax("ExternFunc")
def extern_func(global_symbol: str, ty: Any = None) -> Expr:
    """The packed function that is registered as `global_symbol`."""
    return relax.ExternFunc(string(global_symbol).value, PACKED_FUNC if ty is None else as_type(ty))  # type: ignore[attr-defined]


@in_relax("match_cast")
def match_cast(value: Any, ty: Any) -> Match:
    """`value`, checked at run time to have the type `ty`, whose new dimensions it defines."""
    return Match(value, as_type(ty))
