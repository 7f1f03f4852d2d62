"""Reading elements at indices that are data. One in [-n, 0) counts from the end."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import const
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import R, operator
from tvmscript.ops.parameters import TensorOrScalar, Tensors
from tvmscript.ops.rules import (
    axis_of,
    broadcast,
    replaced,
    require_choice,
    require_equal,
    require_integer,
    require_rank,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, i32, i64, u8
from tvmscript.runtime import numerics


def require_indexable(extent: Dim, reads: Dims) -> None:
    """A bad index is replaced by 0, which an empty axis lacks. So nothing may be read from one."""
    message = "every index is out of range for a size of 0"
    arith.require((extent > 0) | (arith.product(reads) == 0), message, code="index-out-of-range")


def positions(indices: te.Tensor, extent: Dim) -> te.Tensor:
    """`indices` checked and counted from the front."""
    require_indexable(extent, indices.shape)
    return te.elementwise(lambda index: te.checked_index(index, extent), indices, name="position")


@operator(
    "take",
    samples=[
        case(f32(4, 3), i64(2, "n", low=-4, high=4), 0),
        case(f16("n", 3), -1, 1),
        case(i32(3), i32(6, low=-9, high=9), mode="wrap"),
        case(f32(2, 3), u8(4), -1, "clip"),
        case(f32(3), i64(4, values=[-4, -3, 2, 3]), mode="nan"),
    ],
)
def take(
    x: TensorType, indices: TensorOrScalar, *, axis: int | None = None, mode: str = "fast"
) -> TensorType:
    """The slices of `x` at `indices` along `axis`, which only a vector may leave out.

    An index out of range is an error in the mode "fast", and gives NaN in "nan". "wrap" takes
    every index modulo the size, and "clip" moves it to the nearer end.
    """
    require_integer(indices, "indices")
    require_choice(mode, ("fast", "wrap", "clip", "nan"), "mode")
    if axis is None and x.ndim != 1:
        raise IRError("rank-mismatch", "axis is needed unless x is a vector", argument="x")
    if -1 in (x.ndim, indices.ndim):
        return TensorType(None, x.dtype)
    along = axis_of(axis or 0, x.ndim)
    if x.dims is None or indices.dims is None:
        return tensor_of(None, x.dtype, x.ndim + indices.ndim - 1)
    return TensorType(replaced(x.dims, along, *indices.dims), x.dtype)


@take.reference
def _(x: np.ndarray, indices: np.ndarray, *, axis: int | None, mode: str) -> np.ndarray:
    extent = x.shape[axis or 0]
    if mode == "fast":
        return np.take(x, numerics.checked_index(indices, extent), axis)
    index = np.asarray(indices, np.int64)
    if mode == "wrap":  # NumPy's own mode subtracts the size as often as it takes.
        return np.take(x, index % max(extent, 1), axis)
    if mode == "clip":
        return np.take(x, index, axis, mode="clip")
    filler = numerics.cast(np.full(replaced(x.shape, axis or 0, 1), np.nan), numerics.dtype_of(x))
    index = np.where((-extent <= index) & (index < extent), index % max(extent, 1), extent)
    return np.take(np.concatenate([x, filler], axis or 0), index, axis)


@take.lowering
def _(
    _: TensorType, x: te.Tensor, indices: te.Tensor | Expr, *, axis: int | None, mode: str
) -> te.Tensor:
    chosen = indices if isinstance(indices, te.Tensor) else te.compute((), lambda: indices)
    along = (axis or 0) % x.ndim
    extent, after = x.shape[along], along + chosen.ndim
    if mode != "nan":
        require_indexable(extent, chosen.shape)

    def position(index: Expr) -> Expr:
        if mode == "fast":
            return te.checked_index(index, extent)
        index = te.cast(index, INT64)
        if mode == "clip":
            return te.maximum(te.minimum(index, extent - 1), 0)
        is_usable = mode == "wrap" or te.all(index >= 0 - extent, index < extent)
        return te.select(is_usable, index % te.maximum(extent, 1), -1)

    # A stage of their own keeps the checks out of the loop that copies a slice.
    found = te.elementwise(position, chosen, name="position")

    def element(*i: Expr) -> Expr:
        at = found[i[along:after]]
        value = x[(*i[:along], at, *i[after:])]
        return te.if_then_else(mode != "nan" or at >= 0, value, te.cast(math.nan, x.dtype))

    return te.compute(replaced(x.shape, along, *chosen.shape), element, "take")


@take.gradient
def _(grad: Expr, _: Expr, x: Expr, indices: Expr, *, axis: int | None, mode: str) -> Expr:
    if is_prim(indices):
        indices = calculus.number(indices, const(0, INT64))
    if mode == "fast":
        return R.grad.take_backward(grad, x, indices, axis)
    along, index = (axis or 0) % x.ndim, calculus.converted(indices, INT64)
    extent = calculus.number(x.shape[along], index)
    if mode == "nan":
        exists = R.logical_and(index >= -extent, index < extent)
        exists = R.expand_dims(exists, range(index.ndim, index.ndim + x.ndim - along - 1))
        grad = R.where(exists, grad, calculus.number(0, grad))
    index = R.clip(index, 0, x.shape[along] - 1) if mode == "clip" else R.floor_mod(index, extent)
    return R.grad.take_backward(grad, x, index, axis)


def require_within(indices: Dims, data: Dims, axis: int) -> None:
    """On every axis but `axis`, `indices` must be no larger than `data`."""
    for at, (own, extent) in enumerate(zip(indices, data)):
        if at != axis % len(data):
            message = f"on axis {at}, indices has a size of {{}} but data only {{}}"
            arith.require(own <= extent, message, own, extent)


def element_index(indices: np.ndarray, shape: tuple[int, ...], axis: int) -> tuple[np.ndarray, ...]:
    """The NumPy index that `R.gather_elements` reads and `R.scatter_elements` writes."""
    own = np.indices(indices.shape, sparse=True)
    return replaced(own, axis, numerics.checked_index(indices, shape[axis]))


@operator(
    "gather_elements",
    samples=[
        case(f32("n", 3), i64("n", 5, low=-3, high=3), 1),
        case(i32(2, 4), i32(3, 2, low=0, high=2)),
    ],
)
def gather_elements(data: TensorType, indices: TensorType, *, axis: int = 0) -> TensorType:
    """For each of `indices`, the element at the same place but for that index along `axis`."""
    require_integer(indices, "indices")
    if -1 in (data.ndim, indices.ndim):
        return TensorType(None, data.dtype)
    axis_of(axis, data.ndim)
    require_rank(indices, data.ndim, "indices")
    return tensor_of(indices.shape, data.dtype, indices.ndim)


gather_elements.reference(
    lambda data, indices, *, axis: data[element_index(indices, data.shape, axis)]
)


@gather_elements.lowering
def _(_: TensorType, data: te.Tensor, indices: te.Tensor, *, axis: int) -> te.Tensor:
    require_within(indices.shape, data.shape, axis)
    at = positions(indices, data.shape[axis])
    return te.compute(indices.shape, lambda *i: data[replaced(i, axis, at[i])], "gather_elements")


@gather_elements.gradient
def _(grad: Expr, _: Expr, data: Expr, indices: Expr, *, axis: int) -> Expr:
    return R.scatter_elements(calculus.zeros_like(data), indices, grad, axis, "add")


def coordinate_count(indices: Dims, available: int) -> int:
    """The last dimension of `indices`, whose rows index that many of `available` axes."""
    count = indices[-1] if indices else None
    if type(count) is not int:
        message = f"the last dimension of indices must be a constant, but its shape is {indices}"
        raise IRError("unknown-shape", message, argument="indices")
    if count > available:
        message = f"indices has {count} coordinates in a row, but there are {available} axes"
        raise IRError("rank-mismatch", message, argument="indices")
    return count


def coordinates(indices: te.Tensor, extents: Dims) -> list[te.Tensor]:
    """The checked positions on each axis that the rows of `indices` name."""

    def column(at: int) -> te.Tensor:
        return te.compute(indices.shape[:-1], lambda *i: indices[(*i, at)], "coordinate")

    count = coordinate_count(indices.shape, len(extents))
    return [positions(column(at), extents[at]) for at in range(count)]


def checked_indices(
    indices: Iterable[np.ndarray], extents: Sequence[int]
) -> tuple[np.ndarray, ...]:
    return tuple(map(numerics.checked_index, indices, extents))


@operator(
    "gather_nd",
    samples=[
        case(f32(3, 4, 2), i64("n", 2, low=-3, high=3)),
        case(i32("n", 3, 2), i64("n", 4, 1, low=0, high=3), 1),
    ],
)
def gather_nd(data: TensorType, indices: TensorType, *, batch_dims: int = 0) -> TensorType:
    """The slices of `data` whose leading coordinates are the rows of `indices`.

    The first `batch_dims` axes are common to both tensors and are not indexed.
    """
    if indices.dtype not in (None, INT64):
        message = f"indices must hold int64, not {indices.dtype}"
        raise IRError("dtype-mismatch", message, "convert it with R.astype", "indices")
    if batch_dims < 0 or -1 < indices.ndim <= batch_dims:
        message = f"batch_dims cannot be {batch_dims} for indices of rank {indices.ndim}"
        raise IRError("bad-attribute", message, argument="batch_dims")
    if data.ndim == -1 or indices.dims is None or type(indices.dims[-1]) is not int:
        return TensorType(None, data.dtype)
    used = batch_dims + coordinate_count(indices.dims, data.ndim - batch_dims)
    dims = None if data.dims is None else indices.dims[:-1] + data.dims[used:]
    return tensor_of(dims, data.dtype, indices.ndim - 1 + data.ndim - used)


@gather_nd.reference
def _(data: np.ndarray, indices: np.ndarray, *, batch_dims: int) -> np.ndarray:
    if data.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(f"the batch dimensions of {data.shape} and {indices.shape} differ")
    rows = indices.shape[:-1]
    named = checked_indices(np.moveaxis(indices, -1, 0), data.shape[batch_dims:])
    found = data[(*np.indices(rows, sparse=True)[:batch_dims], *named)]
    return np.broadcast_to(found, rows + data.shape[batch_dims + len(named) :])


@gather_nd.lowering
def _(_: TensorType, data: te.Tensor, indices: te.Tensor, *, batch_dims: int) -> te.Tensor:
    for pair in zip(data.shape[:batch_dims], indices.shape):
        require_equal(*pair, "the batch dimensions of data and indices")
    named, rank = coordinates(indices, data.shape[batch_dims:]), indices.ndim - 1

    def element(*i: Expr) -> Expr:
        return data[(*i[:batch_dims], *(each[i[:rank]] for each in named), *i[rank:])]

    shape = indices.shape[:-1] + data.shape[batch_dims + len(named) :]
    return te.compute(shape, element, "gather_nd")


@gather_nd.decomposition
def _(data: Expr, indices: Expr, *, batch_dims: int) -> Expr:
    return calculus.as_take(lambda places: gather_nd(places, indices, batch_dims), data)


def broadcast_positions(indices: Sequence[te.Tensor], extents: Dims) -> list[te.Tensor]:
    """The checked positions on each leading axis, all of one shape."""
    shape = te.broadcast_shape(*(each.shape for each in indices))
    return [positions(te.broadcast_to(each, shape), n) for each, n in zip(indices, extents)]


@operator(
    "index_tensor",
    samples=[case(f32(3, 4, "n"), [i64(2, 1, low=-3, high=3), i32(5, low=0, high=4)])],
)
def index_tensor(data: TensorType, indices: Tensors) -> TensorType:
    """`data[indices[0], indices[1], ...]`, as in NumPy: the indices broadcast together."""
    for each in indices:
        require_integer(each, "indices")
    if not indices or -1 < data.ndim < len(indices):
        message = f"cannot index a tensor of rank {data.ndim} with {len(indices)} tensors"
        raise IRError("rank-mismatch", message, argument="indices")
    joint = reduce(lambda a, b: broadcast(a, b, None), indices)
    if data.ndim == -1 or joint.dims is None:
        return TensorType(None, data.dtype)
    dims = None if data.dims is None else joint.dims + data.dims[len(indices) :]
    return tensor_of(dims, data.dtype, joint.ndim + data.ndim - len(indices))


index_tensor.reference(lambda data, indices: data[checked_indices(indices, data.shape)])


@index_tensor.lowering
def _(_: TensorType, data: te.Tensor, indices: Sequence[te.Tensor]) -> te.Tensor:
    named = broadcast_positions(indices, data.shape)
    rank = named[0].ndim

    def element(*i: Expr) -> Expr:
        return data[(*(each[i[:rank]] for each in named), *i[rank:])]

    return te.compute(named[0].shape + data.shape[len(named) :], element, "index_tensor")


@index_tensor.decomposition
def _(data: Expr, indices: Expr) -> Expr:
    return calculus.as_take(lambda places: index_tensor(places, indices), data)
