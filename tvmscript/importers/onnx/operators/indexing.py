"""Reading and writing elements at indices that are data."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, scalar
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import integer, iota
from tvmscript.ir.dtype import FLOAT64, INT64
from tvmscript.ops.rules import axis_of
from tvmscript.ops.tensor.gather import coordinate_count


@converts("Gather")
def _gather(x: Array, indices: Array, *, axis: int) -> Array:
    return R.take(x, indices, axis_of(axis, x.ndim))


@converts("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return R.gather_elements(x, indices, axis_of(axis, x.ndim))


@converts("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return R.gather_nd(x, indices.astype(INT64), batch_dims)


def _scattered(
    scatter: Callable[[Array, Array, str], Array], x: Array, updates: Array, reduction: str
) -> Array:
    """The mean of integers is rounded down."""
    if reduction != "mean":
        return scatter(x, updates, "update" if reduction == "none" else reduction)
    dtype = INT64 if x.dtype.is_integer else FLOAT64
    total = scatter(x.astype(dtype), updates.astype(dtype), "add")
    counts = scatter(R.ones_like(x, dtype), R.ones_like(updates, dtype), "add")
    return (total // counts if dtype.is_integer else total / counts).astype(x.dtype)


@converts("ScatterElements", "Scatter")
def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    def scatter(data: Array, values: Array, how: str) -> Array:
        return R.scatter_elements(data, indices, values, axis, how)

    return _scattered(scatter, x, updates.with_shape(indices.shape), reduction)


@converts("ScatterND")
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    def scatter(data: Array, values: Array, how: str) -> Array:
        return R.scatter_nd(data, indices, values, how)

    slices = (*indices.shape[:-1], *x.shape[coordinate_count(indices.shape, x.ndim) :])
    return _scattered(scatter, x, updates.with_shape(slices), reduction)


@converts("NonZero")
def _non_zero(x: Array) -> Array:
    return R.nonzero(x) if x.ndim else R.nonzero(x[None])[:0]


@converts("Compress")
def _compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    data = x.reshape(x.size) if axis is None else x
    return R.take(data, R.nonzero(condition)[0], axis_of(axis or 0, data.ndim))


@converts("OneHot")
def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    count, axis = integer(depth.astype(INT64), is_size=True), axis_of(axis, indices.ndim + 1)
    places = R.expand_dims(indices.astype(INT64), axis)
    places = R.where(places < 0, places + scalar(count), places)
    classes = iota(count)[(..., *[None] * (indices.ndim - axis))]
    return R.where(R.equal(places, classes), values[1], values[0])


@converts("Trilu")
def _trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    return (R.triu if upper else R.tril)(x, 0 if k is None else integer(k))


@converts("ReverseSequence")
def _reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    return R.reverse_sequence(x, lengths, time_axis, batch_axis)


@converts("TensorScatter")
def _tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str
) -> Array:
    axis = axis_of(axis, cache.ndim)
    places = iota(update.shape[axis])[(..., *[None] * (cache.ndim - axis - 1))]
    if starts is not None:
        places = places + starts[(..., *[None] * (cache.ndim - 1))]
    if mode == "circular":
        places = places % shapes.as_scalar(cache.shape[axis], INT64)
    return R.scatter_elements(cache, places.broadcast_to(update.shape), update, axis)
