"""Between tensors and their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.types import Dim, Dims, ShapeType, TensorType, dim_expr
from tvmscript.ops.declaration import operator
from tvmscript.ops.parameters import Shape
from tvmscript.ops.rules import tensor_of
from tvmscript.ops.samples import case, f32, i32, i64


@operator("shape_of", samples=[case(f32(2, "n")), case(i32())])
def shape_of(expr: TensorType) -> ShapeType:
    """The shape of a tensor."""
    return ShapeType(expr.dims, expr.ndim)


shape_of.reference(lambda expr: expr.shape)
shape_of.lowering(lambda _, expr: expr.shape)


@operator("size", samples=[case(f32(2, "n")), case(i32())])
def size(expr: TensorType) -> TensorType:
    """The number of elements of a tensor."""
    return TensorType((), INT64)


size.reference(lambda expr: np.int64(expr.size))
size.lowering(lambda _, expr: te.compute((), lambda: dim_expr(arith.product(expr.shape)), "size"))


@operator("shape_to_tensor", samples=[case((2, 0, 7)), case(())])
def shape_to_tensor(expr: Shape) -> TensorType:
    """The dimensions of a shape as a vector."""
    return tensor_of(None if expr.ty.ndim == -1 else (expr.ty.ndim,), INT64, 1)


shape_to_tensor.reference(lambda expr: np.array(expr, np.int64))


def select_by_index(values: Sequence[Dim], index: Expr) -> Expr:
    """`values[index]` for an index that only the running program knows."""
    value = dim_expr(values[-1] if values else 0)
    for at in reversed(range(len(values) - 1)):
        value = te.select(index == at, dim_expr(values[at]), value)
    return value


@shape_to_tensor.lowering
def _(_: TensorType, dims: Dims) -> te.Tensor:
    return te.compute((len(dims),), partial(select_by_index, dims), "shape_to_tensor")


@operator("tensor_to_shape", samples=[case(i64(3, low=0, high=9))])
def tensor_to_shape(expr: TensorType) -> ShapeType:
    """The elements of a vector as a shape."""
    if expr.ndim != 1:
        raise IRError("rank-mismatch", f"expr must be a vector, not {expr!r}", argument="expr")
    length = expr.dims[0] if expr.dims else None
    return ShapeType(ndim=length if type(length) is int else -1)


_NEGATIVE = "a shape cannot have a negative dimension"


@tensor_to_shape.reference
def _(expr: np.ndarray) -> tuple[int, ...]:
    if (expr < 0).any():
        raise ValueError(_NEGATIVE)
    return tuple(map(int, expr))


@tensor_to_shape.lowering
def _(_: ShapeType, expr: te.Tensor) -> Dims:
    def dimension(axis: int) -> Expr:
        value = te.cast(expr[axis], INT64)
        return te.checked(value >= 0, value, _NEGATIVE)

    if type(length := expr.shape[0]) is not int:
        raise IRError("unknown-rank", "the length of a vector that becomes a shape must be fixed")
    values = (te.compute((), partial(dimension, axis), "dim") for axis in range(length))
    return tuple(te.extent_from(value, "dim") for value in values)
