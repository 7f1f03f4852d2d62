"""Reading and writing elements at indices that are data."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, broadcast_shape, broadcastable, is_equal, sliced
from tvmscript.importers.shapes import integer, iota
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, tensor
from tvmscript.ir.dtype import BOOL, FLOAT64, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import replaced

Indices = Sequence[Array | None]

_REDUCTIONS = {
    None: "update", "add": "add", "sum": "add", "mean": "add", "multiply": "mul", "prod": "mul",
    "amax": "max", "amin": "min",
}  # fmt: skip


def _at_least_1d(x: Array) -> Array:
    return x if x.ndim else x[None]


@converts("embedding")
def _embedding(table: Array, indices: Array, *_: Value) -> Array:
    return R.take(table, indices, 0)


@converts("index_select")
def _index_select(x: Array, axis: int, indices: Array) -> Array:
    return R.take(x, _at_least_1d(indices), axis % x.ndim) if x.ndim else x


@converts("gather")
def _gather(x: Array, axis: int, indices: Array, *, sparse_grad: bool) -> Array:
    x = _at_least_1d(x)
    return R.gather_elements(x, _at_least_1d(indices), axis % x.ndim).reshape(*indices.shape)


def _is_mask(index: Array) -> bool:
    return index.dtype in (BOOL, "uint8")


def _by_axis(indices: Indices) -> dict[int, Array]:
    """The integer indices by the axis of each. A mask gives as many as it has axes."""
    flat = list[Array | None]()
    for index in indices:
        if index is not None and _is_mask(index):
            places = R.nonzero(index)
            flat += [places[axis] for axis in range(index.ndim)]
        else:
            flat.append(index)
    return {axis: index for axis, index in enumerate(flat) if index is not None}


def _arrangement(x: Array, axes: Sequence[int], rank: int) -> tuple[list[int], list[int]]:
    """The order that brings the indexed axes of `x` to the front; and the order that then brings
    the `rank` axes of the indices to where PyTorch has them, which is in place if they adjoin."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    rest = range(rank, rank + len(others))
    return [*axes, *others], [*rest[:before], *range(rank), *rest[before:]]


@converts("index.Tensor _unsafe_index.Tensor")
def _index(x: Array, indices: Indices) -> Array:
    named = _by_axis(indices)
    if len(named) == 1:
        return R.take(x, *reversed(named.popitem()))
    front, back = _arrangement(x, list(named), max(index.ndim for index in named.values()))
    return R.index_tensor(x.transpose(*front), broadcastable(*named.values())).transpose(*back)


@converts("index_put _unsafe_index_put")
def _index_put(x: Array, indices: Indices, values: Array, accumulate: bool) -> Array:
    values, given = values.astype(x.dtype), [index for index in indices if index is not None]
    if len(given) == 1 and _is_mask(mask := given[0]) and is_equal(values.size, 1):
        before = next(at for at, index in enumerate(indices) if index is not None)
        mask = mask.astype(BOOL)[(..., *[None] * (x.ndim - before - mask.ndim))]
        return R.where(mask, x + values.reshape() if accumulate else values.reshape(), x)
    named = _by_axis(indices)
    joint = broadcast_shape(*(index.shape for index in named.values()))
    front, back = _arrangement(x, list(named), len(joint))
    moved = x.transpose(*front)
    shape = (*joint, *moved.shape[len(named) :])
    values = _spread(values, [shape[axis] for axis in back])
    places = R.stack([index.astype(INT64).broadcast_to(joint) for index in named.values()], -1)
    updates = values.transpose(*map(back.index, range(len(back))))
    how = "update" if not accumulate else "max" if x.dtype is BOOL else "add"
    return R.scatter_nd(moved, places, updates, how).transpose(*map(front.index, range(x.ndim)))


def _spread(values: Array, shape: Sequence[Dim]) -> Array:
    own = values.shape[max(values.ndim - len(shape), 0) :]
    stated = [1 if is_equal(a, 1) else b for a, b in zip(own, shape[len(shape) - len(own) :])]
    return values.reshape(*own).with_shape(stated).broadcast_to(shape)


@converts("scatter scatter_add scatter_reduce")
def _scatter(
    x: Array,
    axis: int,
    indices: Array,
    source: Scalar,
    reduce: str | None = None,
    *,
    include_self: bool = True,
    call: Call,
) -> Array:
    reduce = "add" if "scatter_add" in str(call.node.target) else reduce
    data, indices, updates = _at_least_1d(x), _at_least_1d(indices), tensor(source, x.dtype)
    if updates.ndim:  # It may be larger than the indices.
        updates = sliced(updates, {at: slice(0, size) for at, size in enumerate(indices.shape)})
    updates, axis = _spread(updates, indices.shape), axis % data.ndim

    def combined(into: Array, values: Array, how: str) -> Array:
        return R.scatter_elements(into, indices, values, axis, how)

    if not include_self:  # For a maximum or a minimum, any of the updates serves as the start.
        neutral = {"add": 0, "mul": 1}.get(_REDUCTIONS[reduce])
        start = updates if neutral is None else shapes.full(indices.shape, neutral, x.dtype)
        data = combined(data, start, "update")
    result = combined(data, updates, _REDUCTIONS[reduce])
    if reduce == "mean":
        counts = shapes.full(data.shape, int(include_self), x.dtype)
        counts = R.maximum(combined(counts, shapes.full(indices.shape, 1, x.dtype), "add"), 1)
        result = result / counts if x.dtype.is_float else result // counts
    return result.reshape(*x.shape)


@converts("index_reduce")
def _index_reduce(
    x: Array, axis: int, at: Array, source: Array, reduce: str, *, include_self: bool, call: Call
) -> Array:
    source = _at_least_1d(source)
    places = at.reshape(*replaced([1] * source.ndim, axis % source.ndim, at.size)).broadcast_to(
        source.shape
    )
    return _scatter(x, axis, places, source, reduce, include_self=include_self, call=call)


@converts("nonzero")
def _nonzero(x: Array) -> Array:
    return (R.nonzero(x) if x.ndim else R.nonzero(x[None])[:0]).transpose(1, 0)


@converts("masked_select")
def _masked_select(x: Array, mask: Array) -> Array:
    shape = broadcast_shape(x.shape, mask.shape)
    flat, chosen = (each.broadcast_to(shape).reshape(-1) for each in (x, mask))
    return _index(flat, [chosen])


@converts("masked_scatter")
def _masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    shape = broadcast_shape(x.shape, mask.shape)
    flat, chosen = (each.broadcast_to(shape).reshape(-1) for each in (x, mask))
    places = R.nonzero(chosen)[0]
    updates = R.take(source.reshape(source.size), iota(places.size), 0)
    return R.scatter_elements(flat, places, updates, 0).reshape(*shape)


@converts("repeat_interleave.Tensor")
def _repeated_indices(counts: Array, *, output_size: Dim | None) -> Array:
    total = integer(R.sum(counts), is_size=True) if output_size is None else output_size
    return R.bucketize(iota(total), R.cumsum(counts.astype(INT64), 0), False, True)


@converts("bincount")
def _bincount(x: Array, weights: Array | None, least: Dim, *, call: Call) -> Array:
    largest = R.max(R.concat([x.astype(INT64) + 1, tensor(least, INT64)[None]]))
    totals = shapes.full([integer(largest, is_size=True)], 0, call.dtype)
    ones = shapes.full(x.shape, 1, call.dtype)
    updates = ones if weights is None else weights.astype(call.dtype)
    return R.scatter_elements(totals, x.astype(INT64), updates, 0, "add")


@converts("embedding_bag _embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Array,
    indices: Array,
    offsets: Array,
    scales_grad: bool,
    mode: int,
    is_sparse: bool,
    weights: Array | None,
    has_last_offset: bool,
    padding: int | None = None,
    *,
    call: Call,
) -> Value:
    if any(map(call.wants, (1, 2, 3))):
        raise IRError("unsupported", "its results for the backward pass cannot be computed")
    count, rows = offsets.size - has_last_offset, R.take(table, indices, 0)
    rows = rows if weights is None else rows * weights[:, None]
    # What belongs to no bag goes to one more, which is cut off.
    bags = R.bucketize(iota(indices.size), offsets.astype(INT64), False, True) - 1
    # To the private forms, -1 means none.
    if padding is not None and (padding >= 0 or "._embedding" not in str(call.node.target)):
        is_padding = R.equal(indices.astype(INT64), tensor(padding % table.shape[0], INT64))
        bags = R.where(is_padding, tensor(count, INT64), bags)
    places, zeros = bags[:, None].broadcast_to(rows.shape), [count + 1, table.shape[1]]
    how = ("sum", "mean", "amax")[mode]
    totals = shapes.full(zeros, 0, table.dtype)
    return [_scatter(totals, 0, places, rows, how, include_self=False, call=call)[:count]]


@converts("put")
def _put(x: Array, places: Array, values: Array, accumulate: bool) -> Array:
    data, places, values = (each.reshape(each.size) for each in (x, places, values))
    return _index_put(data, [places], values, accumulate).reshape(*x.shape)


@converts("histc")
def _histogram(x: Array, bins: int, least: float, greatest: float) -> Array:
    """Equal ends mean those of the data, and those lie 1 to each side if they are equal too."""
    data = x.reshape(x.size).astype(x.dtype if x.dtype.is_float else FLOAT64)
    low, high = tensor(least, data.dtype), tensor(greatest, data.dtype)
    if least == greatest:
        margin = R.equal(low := R.min(data), high := R.max(data)).astype(data.dtype)
        low, high = low - margin, high + margin
    places = R.clip(((data - low) * bins / (high - low)).astype(INT64), 0, bins - 1)
    counts = ((data >= low) & (data <= high)).astype(INT64)
    return R.scatter_elements(shapes.full([bins], 0, INT64), places, counts, 0, "add")
