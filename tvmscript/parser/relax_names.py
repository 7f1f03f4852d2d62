"""The types and values of `R` that are not operators."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript.ir import relax
from tvmscript.ir.core import (
    ANY,
    STRING,
    UNIT,
    Expr,
    Op,
    PrimType,
    Scalar,
    StringImm,
    TupleType,
    Type,
    Var,
)
from tvmscript.ir.dtype import FLOAT32, INT64, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.global_infos import OPEN_MODULE, as_vdevice
from tvmscript.ir.prim import is_prim
from tvmscript.ir.scalars import constant, describe
from tvmscript.ir.types import PACKED_FUNC, FuncType, ShapeExpr, ShapeType, TensorType, VDevice
from tvmscript.ops.parameters import Operand
from tvmscript.ops.system.calls import as_arguments, as_types
from tvmscript.parser import python_source, sandbox
from tvmscript.parser.functions import (
    TypeConstructor,
    active_parser,
    as_type,
    outside_functions,
)
from tvmscript.parser.namespaces import BUILDER_ONLY, R, in_ir, in_relax, in_tvm

# A dimension as it may be written. A string is an expression of symbolic variables.
DimLike: TypeAlias = Scalar | str | typing.TypeVar | sandbox.Symbol
Dimensions: TypeAlias = list[DimLike] | tuple[DimLike, ...]
TypeLike: TypeAlias = Type | TypeConstructor[object] | Var  # `T.int64()` stands for its type.
_T = typing.TypeVar("_T")


def dimension(written: DimLike, dtype: DataType = INT64) -> Scalar:
    """A dimension that may be a string or a `TypeVar`. `dtype` is that of its new variables."""
    if isinstance(written, typing.TypeVar | sandbox.Symbol):
        written, dtype = written.__name__, INT64
    if not isinstance(written, str):
        return written
    return (active_parser() or outside_functions()).dimension(written, dtype)


def _dimensions(written: Sequence[DimLike]) -> list[Scalar]:
    return [dim if isinstance(dim, (int, Expr)) else dimension(dim) for dim in written]


def is_too_early_for(reference: object) -> bool:
    """Python evaluates a class's signatures before we have read what its module declares."""
    is_unread = isinstance(reference, str) and OPEN_MODULE.get() is None
    return is_unread and python_source.in_module_class()


def _type_named(
    name: str, bare: Type, *aliases: str
) -> Callable[[Callable[..., _T]], TypeConstructor[_T]]:
    return lambda make: in_relax(name, *aliases)(TypeConstructor(make, bare))


@_type_named("Tensor", TensorType(None, None))
def tensor_type(
    shape: Dimensions | Expr | None = None,
    dtype: DTypeLike | None = None,
    vdevice: VDevice | str | None = None,
    ndim: int = -1,
) -> TensorType:
    """A tensor. A dimension is an int, a symbolic variable or a string such as "n * 2"."""
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    if isinstance(dtype, int):
        hint = f'write R.Tensor(({shape}, {dtype}), "float32")'
        raise IRError("bad-shape", "a tensor's dimensions go in one tuple", hint)
    device = None if vdevice is None or is_too_early_for(vdevice) else as_vdevice(vdevice)
    dims = _dimensions(shape) if isinstance(shape, list | tuple) else shape
    if type(dims) is list and -1 in [dim for dim in dims if type(dim) is int]:
        parser = active_parser()
        if parser and parser.reading.is_dump:  # TVM infers -1 for a length that it does not know.
            return TensorType(None, dtype, device, len(dims))
    return TensorType(dims, dtype, device, ndim)


@_type_named("Shape", ShapeType())
def shape_type(values: Dimensions | None = None, ndim: int = -1) -> Type:
    """A shape, with its `values` or only their number."""
    return ShapeType(_dimensions(values) if isinstance(values, list | tuple) else values, ndim)


@_type_named("Tuple", UNIT)
def tuple_type(*fields: object) -> Type:
    """A tuple with fields of these types."""
    if len(fields) == 1 and isinstance(fields[0], list | tuple):
        fields = tuple(fields[0])
    return TupleType(tuple(map(as_type, fields)))


@_type_named("Callable", PACKED_FUNC)
def callable_type(
    params: Sequence[TypeLike] | TypeLike | None = None,
    ret: TypeLike | None = None,
    purity: bool | None = None,
    derive_func: str | None = None,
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
def prim_type(dtype: DTypeLike | None = None, value: DimLike | None = None) -> Type:
    """A scalar: `R.Prim("int64")` is `T.int64`. Its `value` is written as a dimension is."""
    if value is None:
        return PrimType(DataType(dtype))
    known = narrow_scalar(dimension(value))
    if dtype is not None and known.dtype is not DataType(dtype):
        raise IRError("dtype-mismatch", f"the value is {known.dtype}, not {dtype}", None, "value")
    return PrimType(known.dtype, known)


in_ir("StringType")(TypeConstructor(lambda: STRING, STRING))
in_relax("const")(relax.const)
in_relax("TupleGetItem")(relax.TupleGetItem)
R._leave_out(
    BUILDER_ONLY, "If", "Then", "Else", "SeqExpr", "arg", "func_name", "func_ret_ty",
    "func_ret_type", "func_ret_value",
)  # fmt: skip


@in_ir("GenericConst")
def generic_const(value: object, ty: object) -> Expr:
    """A constant tensor with its type."""
    return relax.const(value).replace(ty=as_type(ty))


@in_relax("emit_with_ty", "emit_with_type")
def call_by_name(op: str, args: Operand, ty_args: object = None) -> Expr:
    """A call of the operator whose full name is `op`, such as "relax.exp"."""
    return relax.Call(Op.get(op), as_arguments(args).fields, ty_args=as_types(ty_args))


@in_relax("shape", "ShapeExpr")
def shape(values: Sequence[Scalar] | ShapeExpr) -> Expr:
    """A shape written out."""
    if not isinstance(values, list | tuple | ShapeExpr):
        raise IRError("bad-shape", f"a shape is a list of dimensions, not {describe(values)}")
    return ShapeExpr(values)


@in_relax("tuple")
def tuple_value(*fields: Operand) -> Expr:
    """A tuple of values."""
    return relax.Tuple(fields)


@in_relax("str")
@in_ir("StringImm")
def string(value: str) -> StringImm:
    """A string as a value."""
    if not isinstance(value, str):
        raise IRError("argument-type", f"expected a string, not {describe(value)}")
    return StringImm(value)


@in_relax("dtype")
def dtype(value: DTypeLike) -> Expr:
    """A dtype as a value."""
    return relax.DataTypeImm(value)


@in_relax("prim_value")
def prim_value(value: object) -> Expr:
    """A scalar as a value: an int is int64, a float float64."""
    scalar = relax.as_expr(value)
    if not is_prim(scalar):
        raise IRError("not-a-scalar", f"expected a scalar, not {describe(value)}")
    return scalar


def narrow_scalar(value: object) -> Expr:
    """As `prim_value`, but a float is float32 and a bool int64."""
    if isinstance(value, float):
        return constant(value, FLOAT32)
    return prim_value(int(value) if isinstance(value, bool) else value)


@in_relax("ExternFunc")
def extern_func(global_symbol: str, ty: object = None) -> Expr:
    """The packed function that is registered as `global_symbol`."""
    return relax.ExternFunc(string(global_symbol).value, PACKED_FUNC if ty is None else as_type(ty))


# What a file reaches by `from tvm import relax`.
in_tvm("relax.op")(R)
for _member in (relax.const, relax.Tuple, relax.TupleGetItem, ShapeExpr, ShapeType, TensorType):
    in_tvm(f"relax.{_member.__name__}")(_member)
in_tvm("relax.ExternFunc")(extern_func)
