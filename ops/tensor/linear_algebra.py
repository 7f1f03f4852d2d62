"""Products of matrices and vectors."""

from __future__ import annotations

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import Partials, R, composite, operator
from tvmscript.ops.rules import (
    ArrayOrTensor,
    broadcast_dims,
    common_dtype,
    require_known_rank,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, f64, i8, i32
from tvmscript.ops.sums import array_matmul
from tvmscript.runtime import numerics


def accumulator(out_dtype: DataType | None, operand: ArrayOrTensor) -> DataType:
    """The dtype in which products of `operand`, an array or a tensor, are taken and summed."""
    dtype = out_dtype or DataType(operand.dtype)
    return FLOAT32 if numerics.is_narrow_float(dtype) else dtype


@operator(
    "matmul",
    samples=[
        case(f32("n", 5), f32(5, 3)),
        case(f16(2, 1, 3, "k"), f16(4, "k", 2)),
        case(i8(3), i8(2, 3, 4), "int32"),
        case(f64(2, 0), f64(0)),
    ],
)
def matmul(x1: TensorType, x2: TensorType, *, out_dtype: DataType | None = None) -> TensorType:
    """The matrix product as NumPy's: leading axes broadcast, and either may be a vector."""
    dtype = out_dtype or common_dtype(x1, x2)
    if x1.ndim == -1 or x2.ndim == -1:
        return tensor_of(None, dtype)
    if x1.ndim == 0 or x2.ndim == 0:
        message, name = "a tensor of rank 0 has no matrix product", "x2" if x1.ndim else "x1"
        raise IRError("rank-mismatch", message, "use R.multiply", name)
    ndim = max(x1.ndim, x2.ndim, 2) - (x1.ndim == 1) - (x2.ndim == 1)
    a, b = x1.dims, x2.dims
    if a is None or b is None:
        return tensor_of(None, dtype, ndim)
    batch, inner = broadcast_dims(a[:-2], b[:-2]), b[-2:][0]
    message = "cannot multiply a matrix of {} columns by one of {} rows"
    arith.require(a[-1] is inner or a[-1] == inner, message, a[-1], inner)
    return tensor_of(None if batch is None else batch + a[-2:-1] + b[1:][-1:], dtype, ndim)


@matmul.reference
def _(x1: np.ndarray, x2: np.ndarray, *, out_dtype: DataType | None) -> np.ndarray:
    dtype = accumulator(out_dtype, x1)
    return array_matmul(numerics.cast(x1, dtype), numerics.cast(x2, dtype))


@matmul.lowering
def _(_: TensorType, x1: te.Tensor, x2: te.Tensor, *, out_dtype: DataType | None) -> te.Tensor:
    dtype = accumulator(out_dtype, x1)
    a, b = x1.astype(dtype), x2.astype(dtype)
    batch = te.broadcast_shape(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]  # Empty for an operand that is a vector.
    k = te.reduce_axis(a.shape[-1])

    def element(*indices: Expr) -> Expr:
        lead, rest = indices[: len(batch)], indices[len(batch) :]
        left = [*te.broadcast_indices(a.shape[:-2], batch, lead), *rest[: len(rows)], k]
        right = [*te.broadcast_indices(b.shape[:-2], batch, lead), k, *rest[len(rows) :]]
        return te.sum(a[left] * b[right], k)

    return te.compute(batch + rows + columns, element, "matmul")


def _matmul_gradient(grad: Expr, _: Expr, *operands: Expr, out_dtype: DataType | None) -> Partials:
    a, b = (calculus.converted(each, grad.dtype) for each in operands)
    if a.ndim == b.ndim == 1:
        return grad * b, grad * a
    if a.ndim == 1:
        row = R.expand_dims(grad, -2)
        return row @ calculus.transposed(b), R.expand_dims(a, 1) @ row
    if b.ndim == 1:
        column = R.expand_dims(grad, -1)
        return column @ R.expand_dims(b, 0), R.squeeze(calculus.transposed(a) @ column, -1)
    return grad @ calculus.transposed(b), calculus.transposed(a) @ grad


matmul.gradient(_matmul_gradient, broadcasts=True)


@composite("linear")
def linear(
    data: Expr, weight: Expr, bias: Expr | None = None, out_dtype: str | None = None
) -> Expr:
    """`data` times the transpose of `weight`, plus `bias`."""
    product = matmul(data, R.permute_dims(weight), out_dtype)
    return product if bias is None else R.add(product, bias)


@operator("outer", samples=[case(f32("n"), f32(3)), case(i32(2), i32(4))])
def outer(x1: TensorType, x2: TensorType) -> TensorType:
    """The matrix of the products of each element of the vector `x1` with each of `x2`."""
    require_known_rank(x1, 1, "x1")
    require_known_rank(x2, 1, "x2")
    return tensor_of(x1.dims and x2.dims and x1.dims + x2.dims, x1.dtype, 2)


@outer.reference
def _(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    return np.outer(x1, numerics.cast(x2, numerics.dtype_of(x1)))


@outer.lowering
def _(_: TensorType, x1: te.Tensor, x2: te.Tensor) -> te.Tensor:
    return te.compute(x1.shape + x2.shape, lambda i, j: x1[i] * te.cast(x2[j], x1.dtype), "outer")


outer.gradient(lambda grad, y, x1, x2: (grad @ calculus.converted(x2, x1.dtype), x1 @ grad))
