"""Tensors made from a shape and a rule for their elements."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvmscript import arith, te
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.relax import Call, as_expr
from tvmscript.ir.types import Dim, Dims, TensorType, as_dim
from tvmscript.ops.declaration import Operator, Partials, R, no_gradient, operator
from tvmscript.ops.parameters import Shape
from tvmscript.ops.rules import (
    axis_of,
    known_dtype,
    like,
    replaced,
    require_integer,
    require_rank,
    require_scalar,
    require_sizes,
    shaped_by,
    tensor_of,
)
from tvmscript.ops.samples import boolean, case, f16, f32, i32, i64, u8

_MAIN = as_expr(0)  # The main diagonal.


def _filled(shape: Dims, value: Scalar, dtype: DataType) -> te.Tensor:
    return te.compute(shape, lambda *_: te.cast(value, dtype), "full")


def _constant(name: str, value: int) -> tuple[Operator, Operator]:
    """`zeros` or `ones`, and its `_like` form."""

    def of_shape(shape: Shape, *, dtype: DataType) -> TensorType:
        return shaped_by(shape, dtype)

    def of_tensor(x: TensorType, *, dtype: DataType | None = None) -> TensorType:
        return like(x, dtype or x.dtype)

    def lower(_: TensorType, shape: Dims, *, dtype: DataType) -> te.Tensor:
        require_sizes(shape)
        return _filled(shape, value, dtype)

    of_shape.__doc__ = f"A tensor of {name}."
    of_tensor.__doc__ = f"A tensor of {name} with the shape of `x` and, by default, its dtype."
    shaped = operator(name, samples=[case((2, 3), "float16"), case((), "bool")])(of_shape)
    shaped.reference(lambda shape, *, dtype: np.full(shape, value, dtype.numpy()))
    shaped.lowering(lower)
    shaped.gradient(no_gradient)
    alike = operator(f"{name}_like", samples=[case(f32("n", 2)), case(f32(3), "int8")])(of_tensor)
    alike.reference(lambda x, *, dtype: np.full_like(x, value))
    alike.lowering(lambda result, x, *, dtype: _filled(x.shape, value, result.dtype))
    alike.gradient(no_gradient)
    return shaped, alike


zeros, zeros_like = _constant("zeros", 0)
ones, ones_like = _constant("ones", 1)


def _require_fill(fill_value: TensorType) -> None:
    if fill_value.ndim != 0:
        message = f"fill_value must be a tensor of rank 0, not {fill_value!r}"
        raise IRError("rank-mismatch", message, argument="fill_value")


@operator("full", samples=[case((2, 3), f32()), case((4,), f32(), "int32")])
def full(shape: Shape, fill_value: TensorType, *, dtype: DataType | None = None) -> TensorType:
    """A tensor of `fill_value`, by default in its dtype."""
    _require_fill(fill_value)
    return shaped_by(shape, dtype or fill_value.dtype)


full.reference(lambda shape, fill_value, *, dtype: np.full(shape, fill_value))


@full.lowering
def _(
    result: TensorType, shape: Dims, fill_value: te.Tensor, *, dtype: DataType | None
) -> te.Tensor:
    require_sizes(shape)
    return _filled(shape, fill_value[()], known_dtype(result))


def _fill_gradient(grad: Expr, *_: Expr, dtype: DataType | None) -> Partials:
    return None, R.sum(grad)


full.gradient(_fill_gradient)


@operator("full_like", samples=[case(f32("n", 2), i32()), case(u8(3), f32(), "float16")])
def full_like(
    x: TensorType, fill_value: TensorType, *, dtype: DataType | None = None
) -> TensorType:
    """A tensor of `fill_value` with the shape of `x` and, by default, its dtype."""
    _require_fill(fill_value)
    return like(x, dtype or x.dtype)


full_like.reference(lambda x, fill_value, *, dtype: np.full(x.shape, fill_value))
full_like.lowering(lambda result, x, fill, *, dtype: _filled(x.shape, fill[()], result.dtype))
full_like.gradient(_fill_gradient)


def _diagonal(shape: Dims, k: Expr, dtype: DataType) -> te.Tensor:
    return te.compute(shape, lambda i, j: te.cast(j - i == k, dtype), "eye")


@operator("eye", samples=[case(3), case(2, 4, -1, "int32")])
def eye(n: Expr, m: Expr, k: Expr, *, dtype: DataType) -> TensorType:
    """An `n` by `m` matrix, square by default, of ones on its `k`-th diagonal and else zeros."""
    require_scalar(k, "k")
    return TensorType((n, m), dtype)


@eye.constructor
def _(n: Dim, m: Dim | None = None, k: Dim = 0, dtype: str = FLOAT32) -> Call:
    return eye.call(n, n if m is None else m, k, dtype)


eye.reference(lambda n, m, k, *, dtype: np.eye(n, m, int(k), bool))


@eye.lowering
def _(_: TensorType, n: Expr, m: Expr, k: Expr, *, dtype: DataType) -> te.Tensor:
    shape = as_dim(n), as_dim(m)
    require_sizes(shape)
    return _diagonal(shape, k, dtype)


@operator("eye_like", samples=[case(f32("n", 3), 1), case(f16(2, 2), dtype="bool")])
def eye_like(x: TensorType, k: Expr = _MAIN, *, dtype: DataType | None = None) -> TensorType:
    """`R.eye` with the shape of the matrix `x` and, by default, its dtype."""
    require_rank(x, 2, "x")
    require_scalar(k, "k")
    return like(x, dtype or x.dtype)


eye_like.reference(lambda x, k, *, dtype: np.eye(len(x), x.shape[1], int(k), bool))
eye_like.lowering(lambda result, x, k, *, dtype: _diagonal(x.shape, k, result.dtype))
eye_like.gradient(no_gradient)


def _triangle(name: str, side: str, is_kept: Callable[[Expr, Expr], Expr]) -> Operator:
    def rule(x: TensorType, k: Expr = _MAIN) -> TensorType:
        require_scalar(k, "k")
        if x.ndim in (0, 1):
            message = f"x must have at least 2 dimensions, not {x.ndim}"
            raise IRError("rank-mismatch", message, argument="x")
        return x

    def lower(_: TensorType, x: te.Tensor, k: Expr) -> te.Tensor:
        zero = te.cast(0, x.dtype)
        return te.compute(
            x.shape, lambda *i: te.select(is_kept(i[-1] - i[-2], k), x[i], zero), name
        )

    rule.__doc__ = f"Each matrix of the last two axes with zeros {side} its `k`-th diagonal."
    declared = operator(name, samples=[case(f32(2, "n", 4), 1), case(boolean(3, 3))])(rule)
    declared.reference(lambda x, k: getattr(np, name)(x, int(k)))
    declared.lowering(lower)
    declared.gradient(lambda grad, y, x, *k: declared(grad, *k))
    return declared


tril = _triangle("tril", "above", lambda diagonal, k: diagonal <= k)
triu = _triangle("triu", "below", lambda diagonal, k: diagonal >= k)


def _count_of_range(start: Expr, end: Expr, step: Expr) -> Dim:
    """The length of a range. As in TVM it is not clamped at 0 unless it is a constant."""
    operands = (start, end, step)
    constants = [each.value for each in operands if isinstance(each, prim.IntImm | prim.FloatImm)]
    if isinstance(step, prim.IntImm | prim.FloatImm) and step.value == 0:
        raise IRError("bad-attribute", "step cannot be 0", argument="step")
    if all(isinstance(each, prim.IntImm) for each in operands):
        return te.maximum(-as_dim((start - end) // step), 0)
    if len(constants) == len(operands):
        first, last, stride = constants
        if not abs((last - first) / stride) < 1 << 63:
            raise IRError("bad-attribute", f"the range from {first} to {last} has no length")
        return max(math.ceil((last - first) / stride), 0)
    if any(each.dtype.is_float for each in operands):
        return te.cast(te.ceil(te.cast(end - start, FLOAT64) / te.cast(step, FLOAT64)), INT64)
    low, high, gap = map(as_dim, operands)
    if type(gap) is int and gap < 0:
        low, high, gap = high, low, -gap
    return as_dim(arith.DimensionWriter().simplify((high - low + gap - 1) // gap))


@operator(
    "arange",
    samples=[case(5), case(7, -2, -3, "int8"), case(0.5, 2, 0.25), case(3, 1, dtype="float16")],
)
def arange(start: Expr, end: Expr, step: Expr, *, dtype: DataType) -> TensorType:
    """The numbers from `start` up to `end` in steps of `step`; from 0 if only one is given.

    The dtype is by default int64, or float32 if any of the three is a float.
    """
    for name, operand in (("start", start), ("end", end), ("step", step)):
        require_scalar(operand, name)
    return TensorType((_count_of_range(start, end, step),), dtype)


@arange.constructor
def _(start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: str | None = None) -> Call:
    operands = list(map(as_expr, (0, start, step) if end is None else (start, end, step)))
    has_floats = any(prim.is_prim(each) and each.dtype.is_float for each in operands)
    return arange.call(*operands, dtype or (FLOAT32 if has_floats else INT64))


@arange.reference
def _(*bounds: np.integer | np.floating, dtype: DataType) -> np.ndarray:
    first, last, stride = (each.item() for each in bounds)
    if all(isinstance(each, int) for each in (first, last, stride)):
        return np.arange(first, last, stride)
    return first + np.arange(math.ceil((last - first) / stride)) * float(stride)


@arange.lowering
def _(_: TensorType, start: Expr, end: Expr, step: Expr, *, dtype: DataType) -> te.Tensor:
    exact = FLOAT64 if any(each.dtype.is_float for each in (start, end, step)) else INT64
    if exact is INT64 and not isinstance(step, prim.IntImm):
        arith.require(step > 0, "a symbolic step must be positive, not {}", step, sizes=False)
    count = _count_of_range(start, end, step)
    require_sizes((count,))
    first, stride = te.cast(start, exact), te.cast(step, exact)
    return te.compute(
        (count,), lambda i: te.cast(first + te.cast(i, exact) * stride, dtype), "arange"
    )


@operator(
    "hamming_window",
    samples=[case(5, True, 0.54, 0.46, "float32"), case(4, False, 0.5, 0.5, "float16")],
)
def hamming_window(
    window_size: Expr, periodic: Expr, alpha: Expr, beta: Expr, *, dtype: DataType
) -> TensorType:
    """`alpha - beta * cos(2 * pi * i / period)` for each `i` below `window_size`; 1 if that is 1.

    The period is `window_size` if the window is `periodic`, else one less.
    """
    for name, operand in (("periodic", periodic), ("alpha", alpha), ("beta", beta)):
        require_scalar(operand, name)
    if not dtype.is_float:
        raise IRError("dtype-mismatch", f"a window holds floats, not {dtype}", argument="dtype")
    size = as_dim(window_size)
    arith.require(size > 0, "window_size must be positive, not {}", size, code="bad-attribute")
    return TensorType((size,), dtype)


@hamming_window.reference
def _(size: int, periodic: bool, alpha: float, beta: float, *, dtype: DataType) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, size, endpoint=not periodic)
    return alpha - beta * np.cos(angles) if size > 1 else np.ones(size)


@hamming_window.lowering
def _(
    _: TensorType, size: Expr, periodic: Expr, alpha: Expr, beta: Expr, *, dtype: DataType
) -> te.Tensor:
    period = te.cast(te.select(te.cast(periodic, "bool"), size, size - 1), FLOAT64)

    def element(i: Expr) -> Expr:
        wave = te.cos(te.cast(i, FLOAT64) * te.const(2 * math.pi, FLOAT64) / period)
        return te.cast(te.select(size == 1, 1, alpha - beta * wave), dtype)

    return te.compute((size,), element, "hamming_window")


@operator(
    "one_hot",
    samples=[case(i64("n", low=-1, high=5), 1.0, 0.5, 4), case(u8(2, 2, high=3), 1, 0, 3, 0)],
)
def one_hot(
    indices: TensorType, on_value: Expr, off_value: Expr, *, depth: int, axis: int = -1
) -> TensorType:
    """A new `axis` of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An index outside [0, depth) turns nothing on.
    """
    require_integer(indices, "indices")
    require_scalar(on_value, "on_value")
    require_scalar(off_value, "off_value")
    dtype = on_value.dtype
    if off_value.dtype is not dtype:
        message = f"on_value and off_value must have one dtype, not {dtype} and {off_value.dtype}"
        raise IRError("dtype-mismatch", message, argument="off_value")
    if depth <= 0:
        raise IRError("bad-attribute", f"depth must be positive, not {depth}", argument="depth")
    if indices.ndim == -1:
        return TensorType(None, dtype)
    along, dims = axis_of(axis, indices.ndim + 1), indices.dims
    shape = None if dims is None else (*dims[:along], depth, *dims[along:])
    return tensor_of(shape, dtype, indices.ndim + 1)


@one_hot.reference
def _(indices: np.ndarray, on: np.generic, off: np.generic, *, depth: int, axis: int) -> np.ndarray:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


@one_hot.lowering
def _(
    _: TensorType, indices: te.Tensor, on: Expr, off: Expr, *, depth: int, axis: int
) -> te.Tensor:
    along = axis % (indices.ndim + 1)

    def element(*i: Expr) -> Expr:
        return te.select(te.cast(indices[replaced(i, along)], INT64) == i[along], on, off)

    return te.compute((*indices.shape[:along], depth, *indices.shape[along:]), element, "one_hot")
