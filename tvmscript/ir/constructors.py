"""TVM's constructors, where their signatures differ from those of our node classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvmscript.ir import buffer, late, scalars
from tvmscript.ir.core import Expr, Scalar, Type, Var, attribute_map
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Attrs
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Constant, DataTypeImm, ExternFunc, as_expr, const
from tvmscript.ir.types import PACKED_FUNC, FuncType, ShapeExpr, TensorType


class _StandIn(type):
    kinds: tuple[type, ...]

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.kinds)

    def __getattr__(cls, name: str) -> object:
        return getattr(cls.kinds[0], name)


def constructor_of(*kinds: type) -> Callable[[Callable[..., object]], Any]:
    """Turn a function into a class: calling it calls the function, and `isinstance` takes it for
    `kinds`."""

    def decorate(construct: Callable[..., object]) -> type:
        def new(_: type, *args: object, span: object = None, **keywords: object) -> object:
            return construct(*args, **keywords)

        members = {"kinds": kinds, "__new__": new, "__doc__": construct.__doc__}
        return _StandIn(construct.__name__, (), members)

    return decorate


@constructor_of(buffer.Range)
def Range(begin: Scalar, end: Scalar | None = None) -> buffer.Range:
    """The integers from `begin` up to `end`, or from 0 up to `begin`."""
    begin, end = scalars.matched(0, begin) if end is None else scalars.matched(begin, end)
    return buffer.Range(begin, end - begin)


Range.from_min_extent = lambda min_value, extent, span=None: buffer.Range(min_value, extent)


@constructor_of(Constant, DataTypeImm)
def GenericConst(value: object, ty: Type | None = None) -> Expr:
    """A constant tensor or dtype."""
    return DataTypeImm(value) if isinstance(value, str) else Constant(const(value).value, ty)


# The IR holds Python's own containers.
Array = constructor_of(tuple, list)(tuple)
Map = constructor_of(dict)(dict)


@constructor_of(FuncType)
def PackedFuncType() -> FuncType:
    """The type of a function that takes and gives anything."""
    return PACKED_FUNC


class SourceName(NamedTuple):
    name: str


class Span(NamedTuple):
    """A place in a file, as TVM's constructors take one. Only bindings keep theirs."""

    source_name: SourceName
    line: int
    end_line: int
    column: int
    end_column: int


def make_node(type_key: str, **fields: object) -> Attrs:
    """Attributes, which are all of one class here, whichever of TVM's `type_key` names."""
    if not type_key.endswith("Attrs"):
        message = f"make_node makes only attributes, not {type_key}"
        raise IRError("unsupported", message, "call the node's class")
    return attribute_map(fields)


def is_prim_var(value: object) -> bool:
    return isinstance(value, Var) and is_prim(value)


def prim_value(value: Scalar, dtype: DTypeLike | None = None) -> Expr:
    """A scalar as a Relax value: an int is int64 and a float float64, unless `dtype` is given."""
    scalar = as_expr(value)
    if not is_prim(scalar):
        raise IRError("not-a-scalar", f"expected a scalar, not {scalars.describe(value)}")
    return scalar if dtype is None else scalars.cast(scalar, dtype)


def extern(name: str, ty: Type | None = None, span: object = None) -> ExternFunc:
    """The packed function that is registered as `name`."""
    return ExternFunc(name, ty or PACKED_FUNC)


def get_shape_of(expr: Expr) -> Expr:
    """The shape in a tensor's type, or else a call that finds it when the program runs."""
    if not isinstance(expr.ty, TensorType):
        raise IRError("argument-type", f"expected a typed tensor, not {scalars.describe(expr)}")
    return (
        expr.ty.shape if expr.ty.shape is not None else late.find_operator("relax.shape_of")(expr)
    )


def make_shape(shape: Sequence[Scalar]) -> ShapeExpr:
    """A list or a tuple of dimensions as a Relax value."""
    if not isinstance(shape, list | tuple):
        raise IRError("bad-shape", f"expected a list or a tuple, not {scalars.describe(shape)}")
    return ShapeExpr(shape)
