"""One value from all the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypedDict, Unpack

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT64, INT64, DataType
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dim, TensorType, dim_expr
from tvmscript.ops.declaration import Operator, R, operator
from tvmscript.ops.parameters import Ints
from tvmscript.ops.rules import axes_of, replaced, tensor_of
from tvmscript.ops.samples import Case, boolean, case, f16, f32, i8, i32, u8
from tvmscript.ops.tensor.reshape import flattened
from tvmscript.runtime import numerics
from tvmscript.te.reductions import Reducer


class _Along(TypedDict):
    """A reduction's attributes, which NumPy takes by the same names."""

    axis: Ints | None
    keepdims: bool


def reduced_axes(axis: Ints | None, ndim: int) -> Sequence[int]:
    return range(ndim) if axis is None else axes_of(axis, ndim)


def reduced(x: TensorType, axis: Ints | None, keepdims: bool, dtype: DataType | None) -> TensorType:
    """The type of a reduction of `x` along `axis`, or along every axis for None."""
    if axis is None and not (keepdims and x.ndim == -1):
        return TensorType((1,) * x.ndim if keepdims else (), dtype)
    if x.ndim == -1:
        return TensorType(None, dtype)
    axes = reduced_axes(axis, x.ndim)
    if x.dims is None:
        ndim = x.ndim if keepdims else x.ndim - len(axes)
        return tensor_of(None if ndim else (), dtype, ndim)
    dims = [1 if at in axes else d for at, d in enumerate(x.dims) if keepdims or at not in axes]
    return TensorType(dims, dtype)


def _reduction(
    name: str,
    doc: str,
    samples: list[Case],
    reference: Callable[..., np.ndarray],
    lowering: Callable[[te.Tensor, Sequence[int], bool], te.Tensor],
) -> Operator:
    def rule(x: TensorType, *, axis: Ints | None = None, keepdims: bool = False) -> TensorType:
        return reduced(x, axis, keepdims, x.dtype)

    def lower(_: TensorType, x: te.Tensor, *, axis: Ints | None, keepdims: bool) -> te.Tensor:
        return lowering(x, reduced_axes(axis, x.ndim), keepdims).astype(x.dtype)

    rule.__doc__ = f"{doc}\n\nIt is taken along `axis`, or of all elements."
    declared = operator(name, samples=[case(f32(3, "n", 2), [0, -1], True), *samples])(rule)
    declared.reference(reference)
    declared.lowering(lower)
    return declared


def _array_sum(x: np.ndarray, **along: Unpack[_Along]) -> np.ndarray:
    return x.sum(dtype=np.float64 if x.dtype.kind == "f" else x.dtype, **along)


def _array_max(x: np.ndarray, **along: Unpack[_Along]) -> np.ndarray:
    if x.dtype.kind != "f":
        return x.max(initial=numerics.dtype_of(x).limits[0], **along)
    peak = x.max(initial=-np.inf, **along)
    has_positive_zero = ((x == 0) & ~np.signbit(x)).any(**along)
    return np.where((peak == 0) & has_positive_zero, 0, peak)


def _array_min(x: np.ndarray, **along: Unpack[_Along]) -> np.ndarray:
    return -_array_max(-x, **along) if x.dtype.kind == "f" else ~_array_max(~x, **along)


def _array_mean(x: np.ndarray, *, axis: Ints | None, keepdims: bool) -> np.ndarray:
    """NumPy's `mean` warns of an empty axis."""
    count = x.size if axis is None else np.prod([x.shape[at] for at in axis])
    return x.sum(axis, np.float64, keepdims=keepdims) / count


def _array_variance(x: np.ndarray, *, axis: Ints | None, keepdims: bool) -> np.ndarray:
    deviations = x - _array_mean(x, axis=axis, keepdims=True)
    return _array_mean(deviations**2, axis=axis, keepdims=keepdims)


def _mean(x: te.Tensor, axes: Sequence[int], keepdims: bool) -> te.Tensor:
    values = x if x.dtype.is_float else x.astype(FLOAT64)
    count = dim_expr(arith.product(x.shape[axis] for axis in axes))
    return te.reduce(te.sum, values, axes, keepdims) / te.cast(count, values.dtype)


def _variance(x: te.Tensor, axes: Sequence[int], keepdims: bool) -> te.Tensor:
    """Takes two passes, because E[x²] - E[x]² loses precision to cancellation."""
    deviations = x - _mean(x, axes, True)
    return _mean(deviations * deviations, axes, keepdims)


_ANY_DTYPE = [case(i8("n", 3), 1), case(boolean(4)), case(f16(2, 0), 1)]
_AVERAGES = [case(f16(2, "n"), 1), case(u8(4, 2))]

sum = _reduction("sum", "The sum.", _ANY_DTYPE, _array_sum, partial(te.reduce, te.sum))
prod = _reduction(
    "prod",
    "The product.",
    _ANY_DTYPE,
    lambda x, **along: x.prod(dtype=x.dtype, **along),
    partial(te.reduce, te.prod),
)
max = _reduction(
    "max",
    "The greatest element, or NaN; of none, the least value of the dtype.",
    _ANY_DTYPE,
    _array_max,
    partial(te.reduce, te.max),
)
min = _reduction(
    "min",
    "The least element, or NaN; of none, the greatest value of the dtype.",
    _ANY_DTYPE,
    _array_min,
    partial(te.reduce, te.min),
)
mean = _reduction("mean", "The mean; of integers, rounded to zero.", _AVERAGES, _array_mean, _mean)
variance = _reduction(
    "variance", "The mean squared distance from the mean.", _AVERAGES, _array_variance, _variance
)
std = _reduction(
    "std",
    "The square root of the variance.",
    _AVERAGES,
    lambda x, **along: np.sqrt(_array_variance(x, **along)),
    lambda *arguments: te.sqrt(_variance(*arguments)),
)


def _kept(result: Expr, axis: Ints | None, keepdims: bool) -> Expr:
    """A reduction's result, or the gradient for it, made to broadcast against the operand."""
    return result if keepdims or axis is None else R.expand_dims(result, axis)


def _count(x: Expr, axis: Ints | None) -> Dim:
    return arith.product(x.shape[at] for at in reduced_axes(axis, x.ndim))


@sum.gradient
def _(grad: Expr, _: Expr, x: Expr, **along: Unpack[_Along]) -> Expr:
    return calculus.broadcast_like(_kept(grad, **along), x)


@mean.gradient
def _(grad: Expr, _: Expr, x: Expr, **along: Unpack[_Along]) -> Expr:
    grad = calculus.widened(grad)
    share = grad / calculus.number(_count(x, along["axis"]), grad)
    return R.broadcast_to(_kept(share, **along), x.shape)


@variance.gradient
def _(grad: Expr, _: Expr, x: Expr, *, axis: Ints | None, keepdims: bool) -> Expr:
    grad, x, count = calculus.widened(grad), calculus.widened(x), _count(x, axis)
    if type(count) is int and count > 0:  # The same value, as TVM writes it.
        slope = 2 / count * x - 2 / count**2 * sum(x, axis, True)
    else:
        slope = (x - mean(x, axis, True)) * 2 / calculus.number(count, x)
    return _kept(grad, axis, keepdims) * slope


@std.gradient
def _(grad: Expr, y: Expr, x: Expr, *, axis: Ints | None, keepdims: bool) -> Expr:
    """Equal elements have the gradient zero, where that of a square root is infinite."""
    grad, y, x = map(calculus.widened, (grad, y, x))
    slope = R.where(R.equal(y, calculus.number(0, y)), y, grad / y)
    return (
        _kept(slope, axis, keepdims)
        * (x - mean(x, axis, True))
        / calculus.number(_count(x, axis), x)
    )


@prod.gradient
def _(grad: Expr, _: Expr, x: Expr, *, axis: Ints | None, keepdims: bool) -> Expr:
    """The product of the other elements. Zeros are counted, since they cannot be divided out."""
    grad, x = calculus.widened(grad), calculus.widened(x)
    zero = calculus.number(0, x)
    is_zero = R.equal(x, zero).astype(x.dtype)
    factors = x + is_zero
    others = R.where(sum(is_zero, axis, True) > is_zero, zero, prod(factors, axis, True) / factors)
    return _kept(grad, axis, keepdims) * others


def _extreme_gradient(grad: Expr, y: Expr, x: Expr, **along: Unpack[_Along]) -> Expr:
    """Equal extremes share the gradient."""
    grad, is_extreme = calculus.widened(grad), R.equal(x, _kept(y, **along))
    share = _kept(grad, **along) / sum(is_extreme.astype(grad.dtype), along["axis"], True)
    return R.where(is_extreme, share, calculus.number(0, grad))


max.gradient(_extreme_gradient)
min.gradient(_extreme_gradient)


def require_elements(extent: Dim, name: str) -> None:
    arith.require(extent > 0, f"R.{name} needs at least one element", code="empty-reduction")


def _arg_reduction(name: str, what: str, reducer: Reducer) -> Operator:
    def rule(x: TensorType, *, axis: int | None = None, keepdims: bool = False) -> TensorType:
        return reduced(x, None if axis is None else (axis,), keepdims, INT64)

    def lower(_: TensorType, x: te.Tensor, *, axis: int | None, keepdims: bool) -> te.Tensor:
        data, along = (flattened(x), 0) if axis is None else (x, axis)
        require_elements(data.shape[along], name)
        best, length = te.reduce(reducer, data, [along], keepdims=True), data.shape[along]
        # A vector holds twice as many int32s.
        dtype = "int32" if type(length) is int and length < 1 << 31 else INT64

        def candidate(*i: Expr) -> Expr:
            is_best = data[i] == best[replaced(i, along, 0)]
            is_best = is_best | te.isnan(data[i]) if x.dtype.is_float else is_best
            return te.select(is_best, te.cast(i[along], dtype), te.cast(length - 1, dtype))

        first = te.reduce(te.min, te.compute(data.shape, candidate, name), [along], keepdims)
        return te.reshape(first, (1,) * x.ndim) if axis is None and keepdims else first

    rule.__doc__ = (
        f"The index of the first {what} element, or of the first NaN.\n\n"
        "It is taken along `axis`, or of the flattened tensor."
    )
    with_nan = f32(2, 3, values=[[1, float("nan"), float("nan")], [2, 0, 2]])
    samples = [case(with_nan, 1), case(i32("n", 3), 0, True), case(f16(2, 3), None, True)]
    declared = operator(name, samples=samples)(rule)
    declared.reference(lambda x, **along: getattr(np, name)(x, **along))
    declared.lowering(lower)
    return declared


argmax = _arg_reduction("argmax", "greatest", te.max)
argmin = _arg_reduction("argmin", "least", te.min)
