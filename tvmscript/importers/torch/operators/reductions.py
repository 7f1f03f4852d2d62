"""Reductions, running sums, softmax and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from tvmscript import arith
from tvmscript.importers import functions, shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.functions import widened
from tvmscript.importers.shapes import iota, slice_axis
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, tensor
from tvmscript.importers.windows import along_axis
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim

Axes: TypeAlias = int | Sequence[int] | None
Reducer: TypeAlias = Callable[[Array, list[int], bool], Array]


def _axes(x: Array, axes: Axes) -> list[int]:
    """None of them means all."""
    named = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    return sorted(axis % x.ndim for axis in named) if x.ndim else []


def _reduce(
    reducer: Reducer, x: Array, axes: Axes = None, keepdims: bool = False, *, call: Call
) -> Array:
    return reducer(x.astype(call.dtype), _axes(x, axes), keepdims)


_REDUCERS: dict[str, Reducer] = {
    "sum": R.sum,
    "prod": R.prod,
    "mean": R.mean,
    "amax max.default": R.max,
    "amin min.default": R.min,
    "logsumexp": functions.logsumexp,
}
for _names, _reducer in _REDUCERS.items():
    converts(_names)(partial(_reduce, _reducer))


def _truth(reducer: Reducer, x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    is_none = isinstance(axes, Sequence) and not axes
    return x.astype(BOOL) if is_none else reducer(x.astype(BOOL), _axes(x, axes), keepdims)


converts("any")(partial(_truth, R.max))
converts("all")(partial(_truth, R.min))


def _spread(
    is_root: bool,
    has_mean: bool,
    x: Array,
    axes: Axes,
    *,
    correction: float | None,
    keepdim: bool,
) -> Value:
    wide, named = widened(x), _axes(x, axes)
    result = R.variance(wide, named, keepdim)
    if correction != 0:
        count = tensor(arith.product(x.shape[axis] for axis in named), wide.dtype)
        result *= count / R.maximum(count - (1 if correction is None else correction), 0)
    result = R.sqrt(result) if is_root else result
    return (result, R.mean(wide, named, keepdim)) if has_mean else result


converts("var.correction")(partial(_spread, False, False))
converts("std.correction")(partial(_spread, True, False))
converts("var_mean.correction")(partial(_spread, False, True))
converts("std_mean.correction")(partial(_spread, True, True))


@converts("linalg_vector_norm")
def _norm(x: Array, order: float, axes: Axes, keepdims: bool, *, call: Call) -> Array:
    return vector_norm(x.astype(call.dtype), order, axes, keepdims)


def vector_norm(x: Array, order: float, axes: Axes, keepdims: bool) -> Array:
    wide, named = widened(x), _axes(x, axes)
    if order == 2:
        return R.sqrt(R.sum(R.square(wide), named, keepdims))
    if math.isinf(order):
        return (R.max if order > 0 else R.min)(R.abs(wide), named, keepdims)
    if order in (0, 1):
        terms = R.abs(wide) if order else R.not_equal(wide, 0).astype(wide.dtype)
        return R.sum(terms, named, keepdims)
    return R.sum(R.abs(wide) ** order, named, keepdims) ** (1 / order)


# Along one axis


def _along(operate: Callable[..., Array], x: Array, axis: int, *_: Value, call: Call) -> Array:
    x = x.astype(call.dtype)
    return operate(x, axis % x.ndim) if x.ndim else operate(x[None], 0).reshape()


def _safe_softmax(x: Array, axis: int) -> Array:
    return R.where(R.equal(R.max(x, [axis], True), -math.inf), 0, R.nn.softmax(x, axis))


converts("softmax.int _softmax")(partial(_along, R.nn.softmax))
converts("log_softmax.int _log_softmax")(partial(_along, R.nn.log_softmax))
converts("_safe_softmax")(partial(_along, _safe_softmax))
converts("cumsum")(partial(_along, R.cumsum))
converts("cumprod")(partial(_along, R.cumprod))


def _position(find: Callable[..., Array], x: Array, axis: int | None, keepdims: bool) -> Array:
    if axis is not None and x.ndim:
        return find(x, axis % x.ndim, keepdims)
    return find(x.reshape(x.size), 0, False).reshape(*[1] * (x.ndim * keepdims))


def _peak(
    reducer: Reducer, find: Callable[..., Array], x: Array, axis: int, keepdims: bool
) -> tuple[Array, Array]:
    return reducer(x, _axes(x, axis), keepdims), _position(find, x, axis, keepdims)


converts("argmax")(partial(_position, R.argmax))
converts("argmin")(partial(_position, R.argmin))
converts("max.dim")(partial(_peak, R.max, R.argmax))
converts("min.dim")(partial(_peak, R.min, R.argmin))


# Sorting


@converts("sort.default sort.stable")
def _sort(
    x: Array, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Array, Array]:
    if not x.ndim:
        return x, tensor(0, INT64)
    order = R.argsort(x, dim % x.ndim, descending, INT64)
    return R.gather_elements(x, order, dim % x.ndim), order


@converts("topk")
def _top_k(x: Array, count: Dim, axis: int, largest: bool, _: bool) -> Sequence[Array]:
    return shapes.top_k(x, count, axis % x.ndim, largest) if x.ndim else _sort(x)


def _ranked(x: Array, rank: Array, axis: int, keepdims: bool) -> list[Array]:
    """The element that has `rank`, for which the axis has one element, and its position."""
    found = [R.gather_elements(each, rank, axis) for each in _sort(x, axis)]
    return found if keepdims else [R.squeeze(each, [axis]) for each in found]


def _count(chosen: Array, axis: int) -> Array:
    return R.sum(chosen.astype(INT64), [axis], True)


@converts("kthvalue")
def _kth_value(x: Array, k: Dim, axis: int, keepdims: bool) -> Sequence[Array]:
    if not x.ndim:
        return _sort(x)
    shape = [1 if at == axis % x.ndim else dim for at, dim in enumerate(x.shape)]
    return _ranked(x, shapes.full(shape, tensor(k - 1, INT64)), axis % x.ndim, keepdims)


def _median(skips_nan: bool, x: Array, axis: int | None = None, keepdims: bool = False) -> Value:
    """The lower of two middle elements. NaNs are sorted last."""
    data, at = (x.reshape(x.size), 0) if axis is None or not x.ndim else (x, axis % x.ndim)
    numbers = _count(R.equal(data, data), at)
    rank = R.maximum(numbers - 1, 0) // 2
    if not skips_nan:
        rank = R.where(numbers < tensor(data.shape[at], INT64), numbers, rank)
    found = _ranked(data, rank, at, keepdims and x.ndim > 0)
    return found[0] if axis is None else found


converts("median")(partial(_median, False))
converts("nanmedian")(partial(_median, True))


@converts("bucketize")
def _bucketize(x: Scalar, edges: Array, *, out_int32: bool, right: bool, call: Call) -> Array:
    dtype = call.promoted(0, 1)
    return R.bucketize(tensor(x, dtype), edges.astype(dtype), out_int32, right)


@converts("searchsorted")
def _search_sorted(
    edges: Array,
    x: Scalar,
    *,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Array | None,
    call: Call,
) -> Array:
    dtype, right = call.promoted(0, 1), right or side == "right"
    edges = edges if sorter is None else R.gather_elements(edges, sorter, edges.ndim - 1)
    values, edges = tensor(x, dtype), edges.astype(dtype)
    if edges.ndim == 1:
        return R.bucketize(values, edges, out_int32, right)
    values, edges = values[..., None], edges[..., None, :]
    return R.sum((~(edges > values if right else edges >= values)).astype(INT64), [-1])


@converts("_unique2")
def _unique(x: Array, *_: bool) -> Sequence[Array]:
    values, _first, inverse, counts = R.unique.each(x.reshape(x.size), True, True, True, True)
    return values, inverse.reshape(*x.shape), counts


@converts("unique_dim")
def _unique_slices(x: Array, axis: int, *_: bool) -> Sequence[Array]:
    values, _first, inverse, counts = R.unique.each(x, True, True, True, True, axis % x.ndim)
    return values, inverse, counts


# Running reductions that Relax lacks


def _running(combine: Callable[..., Sequence[Array]], axis: int, *parts: Array) -> list[Array]:
    """Each round doubles the run that an element has been combined with, until that is all."""
    length, done = parts[0].shape[axis], list(parts)
    if not isinstance(length, int):
        raise IRError("unsupported", "the length of its axis must be fixed")
    for reach in (1 << step for step in range(max(length - 1, 0).bit_length())):
        earlier = [slice_axis(each, axis, 0, -reach) for each in done]
        later = combine(*earlier, *(slice_axis(each, axis, reach, None) for each in done))
        done = [R.concat([slice_axis(a, axis, 0, reach), b], axis) for a, b in zip(done, later)]
    return done


def _running_peak(reaches: Callable[[Array, Array], Array], x: Array, axis: int) -> Sequence[Array]:
    def combine(a: Array, at_a: Array, b: Array, at_b: Array) -> Sequence[Array]:
        wins = reaches(b, a) | R.not_equal(b, b)
        return R.where(wins, b, a), R.where(wins, at_b, at_a)

    if not x.ndim:
        return _sort(x)
    places = along_axis(iota(x.shape[axis]), axis % x.ndim, x.ndim).broadcast_to(x.shape)
    return _running(combine, axis % x.ndim, x, places)


def _running_log_sum(x: Array, axis: int) -> Array:
    return _running(lambda a, b: [R.log_add_exp(a, b)], axis, widened(x))[0]


converts("cummax")(partial(_running_peak, R.greater_equal))
converts("cummin")(partial(_running_peak, R.less_equal))
converts("logcumsumexp")(partial(_along, _running_log_sum))
