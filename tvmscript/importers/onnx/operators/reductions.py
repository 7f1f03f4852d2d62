"""Reductions, running sums, softmax and sorting."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvmscript.importers import functions, shapes
from tvmscript.importers.arrays import Array, R, scalar
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.table import Node, converts
from tvmscript.importers.shapes import Integers, integer, integers
from tvmscript.ir.dtype import FLOAT64
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of

Reducer = Callable[[Array, list[int], bool], Array]


def _summing(
    before: Callable[[Array], Array] = lambda x: x, after: Callable[[Array], Array] | None = None
) -> Reducer:
    def reduce(x: Array, axes: list[int], keepdims: bool) -> Array:
        wide = widened(x) if x.dtype.is_float or after is None else x.astype(FLOAT64)
        total = R.sum(before(wide), axes, keepdims)
        return (after(total) if after else total).astype(x.dtype)

    return reduce


_REDUCERS: dict[str, Reducer] = {
    "Sum": R.sum,
    "Prod": R.prod,
    "Mean": R.mean,
    "Max": R.max,
    "Min": R.min,
    "L1": _summing(R.abs),
    "L2": _summing(R.square, R.sqrt),
    "SumSquare": _summing(R.square),
    "LogSum": _summing(after=R.log),
    "LogSumExp": functions.logsumexp,
}


def _reduce(
    reducer: Reducer,
    x: Array,
    axes: Integers | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Array:
    named = [] if axes is None else integers(axes)
    if not (named or noop_with_empty_axes):
        named = list(range(x.ndim))
    return shapes.reduced(reducer, x, named, bool(keepdims))


for _name, _reducer in _REDUCERS.items():
    converts(f"Reduce{_name}")(partial(_reduce, _reducer))


def _position(
    find: Callable[..., Array], x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    axis = axis_of(axis, x.ndim)
    if not select_last_index:
        return find(x, axis, bool(keepdims))
    return scalar(x.shape[axis] - 1) - find(R.flip(x, axis), axis, bool(keepdims))


converts("ArgMax")(partial(_position, R.argmax))
converts("ArgMin")(partial(_position, R.argmin))


def _scan(
    scan: Callable[..., Array], x: Array, axis: Array, *, exclusive: int, reverse: int
) -> Array:
    def along(x: Array, axis: int) -> Array:
        result = scan(R.flip(x, axis) if reverse else x, axis, exclusive=bool(exclusive))
        return R.flip(result, axis) if reverse else result

    return shapes.along(along, x, integer(axis))


converts("CumSum")(partial(_scan, R.cumsum))
converts("CumProd")(partial(_scan, R.cumprod))


def _one_at_peak(x: Array, axis: int) -> Array:
    places = shapes.iota(x.shape[axis])[(..., *[None] * (x.ndim - axis - 1))]
    return R.equal(places, R.argmax(x, axis, True)).astype(x.dtype)


def _over_axis(apply: Callable[[Array, int], Array], x: Array, *, axis: int, node: Node) -> Array:
    axis = axis_of(axis, x.ndim)
    if node.opset >= 13 or axis == x.ndim - 1:
        return apply(x, axis)
    # These versions take all the axes from `axis` on as one.
    return apply(x.reshape(*x.shape[:axis], -1), axis).reshape(*x.shape)


converts("Softmax")(partial(_over_axis, R.nn.softmax))
converts("LogSoftmax")(partial(_over_axis, R.nn.log_softmax))
converts("Hardmax")(partial(_over_axis, _one_at_peak))


@converts("TopK")
def _top_k(
    x: Array, k: Array | Dim, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, ...]:
    return shapes.top_k(x, integer(k, is_size=True), axis_of(axis, x.ndim), bool(largest))


@converts("Unique")
def _unique(x: Array, *, axis: int | None = None, sorted: int) -> tuple[Array, ...]:
    flat = x.reshape(x.size) if axis is None else x
    return tuple(R.unique.each(flat, bool(sorted), True, True, True, axis))
