"""The markers of automatic differentiation, and the gradients of some operators.

As in TVM, a gradient has the type of the operand that it is for, and the other operands are not
looked at until the program is compiled or run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, Unpack

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.relax import Call
from tvmscript.ir.tir import IterVar
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import Operator, no_gradient, operator
from tvmscript.ops.layouts import Layout
from tvmscript.ops.nn import loss, pooling, windows
from tvmscript.ops.parameters import Ints, as_int
from tvmscript.ops.rules import (
    ArrayOrTensor,
    axis_of,
    require_dims,
    require_float,
    require_integer,
    tensor_of,
    type_of,
)
from tvmscript.ops.samples import Case, case, f16, f32, f64, i32, i64, u8
from tvmscript.ops.sums import sum_dtype, summable
from tvmscript.runtime import numerics
from tvmscript.tir.builder import Builder


def _marker(name: str, meaning: str, of_variable: bool = True) -> Operator:
    def rule(input: Expr) -> Type:
        if of_variable and not isinstance(input, Var):
            raise IRError("argument-type", "input must be a variable", "bind it first", "input")
        return type_of(input)

    rule.__doc__ = f"`input` itself, marked as {meaning}."
    declared = operator(f"grad.{name}", samples=[case(f32("n", 2))], places_result=True)(rule)
    declared.reference(lambda input: input)
    declared.lowering(lambda _, input: input)
    declared.gradient(lambda grad, y, input: grad)
    return declared


no_grad = _marker("no_grad", "a value through which no gradient flows", of_variable=False)
start_checkpoint = _marker("start_checkpoint", "an input of a part to compute again")
end_checkpoint = _marker("end_checkpoint", "an output of a part to compute again")
no_grad.gradient(no_gradient)


def _tensor_type(operand: ArrayOrTensor) -> TensorType:
    return tensor_of(operand.shape, DataType(operand.dtype))


def _require_gradient(output_grad: ArrayOrTensor, dims: Dims, operand: ArrayOrTensor) -> None:
    """`output_grad` must suit a result of the shape `dims`, which was computed from `operand`."""
    require_dims(output_grad.shape, dims, "output_grad")
    require_float(_tensor_type(output_grad), "output_grad")
    require_float(_tensor_type(operand), "the operand of a gradient")


@operator(
    "grad.nll_loss_backward",
    samples=[
        case(f32(), f32(4, 3), i64(4, values=[2, 0, -100, -1]), f32(3, low=0.1)),
        case(f16("n", 2), f16("n", 3, 2), u8("n", 2, high=3), None, "none", 1),
    ],
)
def nll_loss_backward(
    output_grad: TensorType,
    predictions: TensorType,
    targets: TensorType,
    weights: TensorType | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> TensorType:
    """The gradient of `nn.nll_loss` for its `predictions`."""
    return predictions


def _require_loss(
    output_grad: ArrayOrTensor,
    predictions: ArrayOrTensor,
    *others: ArrayOrTensor | None,
    reduction: str,
) -> None:
    types = (_tensor_type(each) for each in (predictions, *others) if each is not None)
    result = loss.nll_loss.rule(*types, reduction=reduction)
    assert isinstance(result, TensorType) and result.dims is not None
    _require_gradient(output_grad, result.dims, predictions)


@nll_loss_backward.reference
def _(
    output_grad: np.ndarray,
    predictions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> np.ndarray:
    _require_loss(output_grad, predictions, targets, weights, reduction=reduction)
    counts, index, weight = loss.chosen_in_array(predictions, targets, weights, ignore_index)
    share = weight / weight.sum() if reduction == "mean" else weight
    gradient = np.zeros_like(predictions)
    gradient[index] = -np.broadcast_to(output_grad, targets.shape)[counts] * share
    return gradient


@nll_loss_backward.lowering
def _(
    _: TensorType,
    output_grad: te.Tensor,
    predictions: te.Tensor,
    targets: te.Tensor,
    weights: te.Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> te.Tensor:
    _require_loss(output_grad, predictions, targets, weights, reduction=reduction)
    picked = loss.Targets(predictions, targets, weights, ignore_index)
    incoming = output_grad.astype(predictions.dtype)
    if reduction == "mean":
        incoming = incoming / picked.total_weight()

    def element(*i: Expr) -> Expr:
        own, place = i[picked.axis], i[: picked.axis] + i[picked.axis + 1 :]
        slope = -incoming[place[: incoming.ndim]]
        return picked.at(place, lambda chosen, weight: te.select(chosen == own, slope * weight, 0))

    return te.compute(predictions.shape, element, "nll_loss_backward")


# The gradient that a tap of a window receives, from the window's index and the tap's.
_TapGradient: TypeAlias = Callable[[Sequence[Expr], Sequence[Expr]], Expr]


def _max_gradient_of_arrays(
    incoming: np.ndarray, data: np.ndarray, _: bool, **window: Unpack[pooling.Window]
) -> np.ndarray:
    """The gradient at each tap of each window. All of it goes to the window's first maximum."""
    view, sizes = pooling.pooled_view(data, -math.inf, -math.inf, **window), window["pool_size"]
    taps = view.reshape(*view.shape[:2], math.prod(sizes), *view.shape[4:])
    is_first = taps.argmax(2, keepdims=True) == np.arange(math.prod(sizes))[:, None, None]
    return np.where(is_first, incoming[:, :, None], 0).reshape(view.shape)


def _mean_gradient_of_arrays(
    incoming: np.ndarray,
    data: np.ndarray,
    count_include_pad: bool,
    **window: Unpack[pooling.Window],
) -> np.ndarray:
    return (incoming / pooling.array_counts(data, count_include_pad, **window))[:, :, None, None]


def _max_gradient(
    incoming: te.Tensor, data: te.Tensor, pool: pooling.Pool, _: bool
) -> _TapGradient:
    source, sizes = pool.padded(data, -math.inf), tuple(move.size for move in pool.moves)
    peaks = pool.reduce(te.max, source)

    def first_peak(window: Dims, at: Dims, taps: list[IterVar]) -> Expr:
        is_peak = (source[at] == peaks[window]) | te.isnan(source[at])
        return te.min(te.flat_index([tap.var for tap in taps], sizes), taps, where=is_peak)

    first = pool.over_windows(first_peak, "first")
    return lambda at, tap: te.select(first[at] == te.flat_index(tap, sizes), incoming[at], 0)


def _mean_gradient(
    incoming: te.Tensor, _: te.Tensor, pool: pooling.Pool, count_include_pad: bool
) -> _TapGradient:
    return lambda at, _: incoming[at] / pool.divisor(at[2:], count_include_pad)


def _pool_backward(
    kind: str,
    samples: list[Case],
    in_arrays: Callable[..., np.ndarray],
    received: Callable[[te.Tensor, te.Tensor, pooling.Pool, bool], _TapGradient],
) -> Operator:
    """`in_arrays` gives what the taps of all windows receive, and `received` a formula for it."""

    def rule(
        output_grad: TensorType,
        data: TensorType,
        *,
        pool_size: Ints = (1, 1),
        strides: Ints = (1, 1),
        dilation: Ints = (1, 1),
        padding: Ints = (0, 0, 0, 0),
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = "NCHW",
        out_layout: str | None = None,
    ) -> TensorType:
        return data

    rule.__doc__ = f"The gradient of `nn.{kind}_pool2d` for its `data`."
    declared = operator(f"grad.{kind}_pool2d_backward", samples=samples)(rule)

    @declared.constructor  # As for pooling, `padding` is taken before `dilation`.
    def _(
        output_grad: Expr,
        data: Expr,
        pool_size: int | Sequence[int] = (1, 1),
        strides: int | Sequence[int] = (1, 1),
        padding: int | Sequence[int] = (0, 0, 0, 0),
        dilation: int | Sequence[int] = (1, 1),
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = "NCHW",
        out_layout: str | None = None,
    ) -> Call:
        window = (pool_size, strides, dilation, padding, ceil_mode, count_include_pad)
        return declared.call(output_grad, data, *window, layout, out_layout or layout)

    def prepared(
        output_grad: ArrayOrTensor, data: ArrayOrTensor, attrs: dict[str, Any]
    ) -> tuple[Layout, Layout, pooling.Pool, bool]:
        """Leaves only the window's own attributes in `attrs`."""
        windows.complete(attrs, 2, "layout")
        given, wanted = pooling.pool_layouts(2, attrs.pop("layout"), attrs.pop("out_layout"))
        count_include_pad = attrs.pop("count_include_pad")
        pool = pooling.Pool(given.standard_dims(_tensor_type(data)) or (), **attrs)
        _require_gradient(output_grad, wanted.stored_dims(pool.dims), data)
        return given, wanted, pool, count_include_pad

    @declared.reference
    def _(output_grad: np.ndarray, data: np.ndarray, **window: Any) -> np.ndarray:
        given, wanted, pool, count_include_pad = prepared(output_grad, data, window)
        image = given.unpack_array(data)
        incoming = wanted.unpack_array(output_grad)[tuple(map(slice, pool.dims))]
        # Every tap is mapped to the number of its element; the padding's is one past the last.
        numbers = np.arange(image.size).reshape(image.shape)
        owners = pooling.pooled_view(numbers, image.size, image.size, **window)
        shares = in_arrays(incoming, image, count_include_pad, **window)
        gradient = np.zeros(image.size + 1, image.dtype)
        np.add.at(gradient, owners, shares)
        return given.pack_array(gradient[:-1].reshape(image.shape))

    @declared.lowering
    def _(_: TensorType, output_grad: te.Tensor, data: te.Tensor, **window: Any) -> te.Tensor:
        given, wanted, pool, count_include_pad = prepared(output_grad, data, window)
        image, incoming = given.unpack(data), wanted.unpack(output_grad).astype(data.dtype)
        share = received(incoming, image, pool, count_include_pad)

        def element(n: Expr, c: Expr, *place: Expr) -> Expr:
            taps, found, exists = windows.covering(pool.moves, place, pool.counts)
            return te.sum(share((n, c, *found), [tap.var for tap in taps]), taps, where=exists)

        return given.pack(te.compute(image.shape, element, declared.__name__))

    return declared


_POOLS = [
    case(f32("n", 2, 3, 3), f32("n", 2, 5, 4), (3, 2), (2, 2), (1, 1, 1, 0), ceil_mode=True),
    case(f64(1, 2, 3, 2), f64(1, 4, 4, 2), (2, 2), dilation=(2, 1), layout="NHWC"),
]
max_pool2d_backward = _pool_backward("max", _POOLS, _max_gradient_of_arrays, _max_gradient)
avg_pool2d_backward = _pool_backward("avg", _POOLS, _mean_gradient_of_arrays, _mean_gradient)


@operator(
    "grad.take_backward",
    samples=[
        case(f32("n", 4), f32("n", 3), i64(4, values=[2, 0, -1, 2]), 1),
        case(f16(2, 2), f16(2, 3), i32(2, 2, low=-6, high=6)),
    ],
)
def take_backward(
    output_grad: TensorType, x: TensorType, indices: TensorType, *, axis: int | None = None
) -> TensorType:
    """The gradient of `take` for its `x`."""
    return x


@take_backward.constructor  # TVM prints a `mode` that it neither uses nor reads, so we drop it.
def _(output_grad: Expr, x: Expr, indices: Expr, axis: int | None = None, mode: str = "") -> Call:
    return take_backward.call(output_grad, x, indices, axis)


def _around_axis(
    output_grad: ArrayOrTensor, x: ArrayOrTensor, indices: ArrayOrTensor, axis: int | None
) -> Dims:
    """How many elements of `x` lie before the axis, along it and after it, and how many taken."""
    dims = (arith.product(x.shape),) if axis is None else tuple(x.shape)
    at = axis_of(axis or 0, len(dims))
    _require_gradient(output_grad, (*dims[:at], *indices.shape, *dims[at + 1 :]), x)
    require_integer(_tensor_type(indices), "indices")
    return tuple(map(arith.product, (dims[:at], dims[at : at + 1], dims[at + 1 :], indices.shape)))


@take_backward.reference
def _(
    output_grad: np.ndarray, x: np.ndarray, indices: np.ndarray, *, axis: int | None
) -> np.ndarray:
    outer, extent, inner, count = map(as_int, _around_axis(output_grad, x, indices, axis))
    gradient = summable(np.zeros((outer, extent, inner), x.dtype), count)
    rows = numerics.checked_index(indices.ravel(), extent)
    np.add.at(
        gradient.swapaxes(0, 1), rows, output_grad.reshape(outer, count, inner).swapaxes(0, 1)
    )
    return gradient.reshape(x.shape)


@take_backward.lowering
def _(
    _: TensorType, output_grad: te.Tensor, x: te.Tensor, indices: te.Tensor, *, axis: int | None
) -> te.Tensor:
    outer, extent, inner, count = _around_axis(output_grad, x, indices, axis)
    arith.require((extent > 0) | (count == 0), "cannot take from an empty axis")
    flat = te.reshape(indices, (count,))
    rows = te.compute(count, lambda k: te.checked_index(flat[k], extent), "rows")
    inputs = [te.reshape(output_grad, (outer, count, inner)).astype(x.dtype), rows]

    @te.procedure(inputs, ((outer, extent, inner), sum_dtype(x.dtype, count)))
    def scattered(builder: Builder, incoming: Buffer, rows: Buffer, gradient: Buffer) -> None:
        with builder.grid((outer, extent, inner)) as at:
            builder.store(gradient[at], 0)
        with builder.grid((outer, count, inner)) as (i, k, j):
            builder.store(gradient[i, rows[k], j], gradient[i, rows[k], j] + incoming[i, k, j])

    return te.reshape(scattered, x.shape)
