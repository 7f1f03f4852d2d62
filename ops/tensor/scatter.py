"""Writing elements at indices that are data. Where indices repeat, they apply in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import BOOL, FLOAT64, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import Partials, R, operator
from tvmscript.ops.parameters import Tensors
from tvmscript.ops.procedures import independent
from tvmscript.ops.rules import (
    axis_of,
    common_dtype,
    require_choice,
    require_equal,
    require_integer,
    require_rank,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, i32, i64
from tvmscript.ops.sums import sum_dtype, summable
from tvmscript.ops.tensor.gather import (
    broadcast_positions,
    checked_indices,
    coordinate_count,
    coordinates,
    element_index,
    positions,
    require_within,
)
from tvmscript.ops.tensor.reshape import require_broadcasts
from tvmscript.tir.builder import Builder

# How an update combines with the old element: NumPy's function and the scalar operation.
_REDUCTIONS = {
    "update": (None, None),
    "add": ("add", prim.Add),
    "mul": ("multiply", prim.Mul),
    "min": ("minimum", prim.Min),
    "max": ("maximum", prim.Max),
}


def _updated(
    data: np.ndarray, places: tuple[np.ndarray, ...], updates: np.ndarray | int, reduction: str
) -> np.ndarray:
    if reduction == "add":
        data = summable(data, np.broadcast(*places).size)
    result, function = data.copy(), _REDUCTIONS[reduction][0]
    if function:
        getattr(np, function).at(result, places, updates)
    else:
        result[places] = updates
    return result


def _combiner(reduction: str, dtype: DataType) -> Callable[[Expr, Expr], Expr]:
    kind: type[prim.BinaryOp] | None = _REDUCTIONS[reduction][1]
    if kind and dtype is BOOL:
        kind = prim.Or if reduction in ("add", "max") else prim.And
    return partial(scalars.binary, kind) if kind else lambda _, update: update


def _scattered(
    data: te.Tensor,
    named: Sequence[te.Tensor],
    updates: te.Tensor,
    reduction: str,
    replacing: range,
    rank: int,
) -> te.Tensor:
    """`data` with `updates` scattered into it.

    An update's target is its own index, with the axes `replacing` replaced by coordinates from
    `named`. Those tensors are read at the first `rank` indices of the update.
    """
    combine, shape = _combiner(reduction, data.dtype), updates.shape
    terms = arith.product(shape[replacing.start : replacing.stop]) if reduction == "add" else 0

    @te.procedure([data, updates, *named], (data.shape, sum_dtype(data.dtype, terms)))
    def scatter(b: Builder, old: Buffer, new: Buffer, *buffers: Buffer) -> None:
        *lookups, result = buffers
        with independent(b, data.shape[:1]) as row, b.grid(data.shape[1:]) as rest:
            b.store(result[row + rest], old[row + rest])
        with (
            independent(b, shape[: replacing.start]) as row,
            b.grid(shape[replacing.start : rank]) as middle,
        ):
            found = [b.bind("position", lookup[row + middle]) for lookup in lookups]
            with b.grid(shape[rank:], "j") as inner:
                at = row + middle + inner
                target = result[(*row, *found, *at[replacing.stop :])]
                b.store(target, combine(target, new[at]))

    return scatter.astype(data.dtype)


def _require_sum(reduction: str) -> None:
    if reduction != "add":
        message = f'there is none for the reduction "{reduction}"'
        raise IRError("no-gradient", message, 'only "update" and "add" have one')


def _like_data(data: TensorType) -> TensorType:
    return tensor_of(data.dims, data.dtype, data.ndim)


def _require_one_each(indices: Dims, updates: Dims) -> None:
    for pair in zip(indices, updates):
        require_equal(*pair, "the shapes of indices and updates")


@operator(
    "scatter_elements",
    samples=[
        case(f32("n", 4), i64("n", 3, low=-4, high=4), f32("n", 3), 1),
        case(i32(3, 3), i32(4, 2, low=0, high=3), i32(4, 2), 0, "max"),
        case(f32(3), i64(5, low=0, high=2), f32(5), -1, "mean"),
        case(f32(2), i32(3, low=0, high=2), f32(3), 0, "add"),
    ],
)
def scatter_elements(
    data: TensorType,
    indices: TensorType,
    updates: TensorType,
    *,
    axis: int = 0,
    reduction: str = "update",
) -> TensorType:
    """`data` with each of `updates` at its own place but for its index along `axis`.

    It replaces the element there, or `reduction` combines them: "add", "mul", "min", "max" or
    "mean". "updates" is read as "update".
    """
    require_choice(reduction, (*_REDUCTIONS, "mean", "updates"), "reduction")
    if data.ndim == -1:
        return _like_data(data)
    axis_of(axis, data.ndim)
    require_rank(indices, data.ndim, "indices")
    require_rank(updates, data.ndim, "updates")
    require_integer(indices, "indices")
    common_dtype(data, updates)
    _require_one_each(indices.dims or (), updates.dims or ())
    return _like_data(data)


@scatter_elements.reference
def _(
    data: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, axis: int, reduction: str
) -> np.ndarray:
    places = element_index(indices, data.shape, axis)
    if reduction != "mean":
        return _updated(data, places, updates, reduction.removesuffix("s"))
    totals = _updated(data.astype(np.float64), places, updates, "add")
    return totals / _updated(np.ones(data.shape), places, 1, "add")


@scatter_elements.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    indices: te.Tensor,
    updates: te.Tensor,
    *,
    axis: int,
    reduction: str,
) -> te.Tensor:
    _require_one_each(indices.shape, updates.shape)
    require_within(indices.shape, data.shape, axis)
    along, named = axis % data.ndim, [positions(indices, data.shape[axis])]

    def scatter(old: te.Tensor, new: te.Tensor, how: str) -> te.Tensor:
        return _scattered(old, named, new, how, range(along, along + 1), data.ndim)

    if reduction != "mean":
        return scatter(data, updates, reduction.removesuffix("s"))
    ones = (te.compute(each.shape, lambda *_: te.const(1, INT64)) for each in (data, updates))
    totals = scatter(data.astype(FLOAT64), updates.astype(FLOAT64), "add")
    return (totals / scatter(next(ones), next(ones), "add")).astype(data.dtype)


@scatter_elements.decomposition
def _(data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str) -> Expr | None:
    if not reduction.startswith("update"):
        return None
    return calculus.as_take(lambda a, b: scatter_elements(a, indices, b, axis), data, updates)


@scatter_elements.gradient
def _(grad: Expr, _: Expr, *operands: Expr, axis: int, reduction: str) -> Partials:
    _require_sum(reduction)
    return grad, None, R.gather_elements(grad, operands[1], axis)


def _require_slices(data: Dims, indices: Dims, updates: Dims) -> None:
    wanted = indices[:-1] + data[coordinate_count(indices, len(data)) :]
    if len(wanted) != len(updates):
        message = f"updates must have the shape {wanted}, not {updates}"
        raise IRError("rank-mismatch", message, argument="updates")
    for pair in zip(wanted, updates):
        require_equal(*pair, "the shapes of the indexed slices and of updates")


@operator(
    "scatter_nd",
    samples=[
        case(f32(4, "n"), i64(3, 1, low=-4, high=4), f32(3, "n")),
        case(i32(2, 3), i32("n", 2, low=0, high=2), i32("n"), "mul"),
        case(f32(2, 2), i32(3, 1, low=0, high=2), f32(3, 2), "add"),
    ],
)
def scatter_nd(
    data: TensorType, indices: TensorType, updates: TensorType, *, reduction: str = "update"
) -> TensorType:
    """`data` with `updates` in the slices whose leading coordinates are the rows of `indices`.

    They replace what is there, or `reduction` combines them: "add", "mul", "min" or "max".
    """
    require_choice(reduction, _REDUCTIONS, "reduction")
    require_integer(indices, "indices")
    if common_dtype(data, updates) is None:
        raise IRError("unknown-dtype", "the dtypes of data and updates must be known")
    if data.dims is not None and indices.dims is not None and updates.dims is not None:
        _require_slices(data.dims, indices.dims, updates.dims)
    return _like_data(data)


@scatter_nd.reference
def _(data: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, reduction: str) -> np.ndarray:
    # A leading axis of 1 gives rows without coordinates something to index.
    named = checked_indices(np.moveaxis(indices, -1, 0), data.shape)
    return _updated(data[None], (np.zeros(indices.shape[:-1], int), *named), updates, reduction)[0]


@scatter_nd.lowering
def _(
    _: TensorType, data: te.Tensor, indices: te.Tensor, updates: te.Tensor, *, reduction: str
) -> te.Tensor:
    _require_slices(data.shape, indices.shape, updates.shape)
    named, rank = coordinates(indices, data.shape), indices.ndim - 1
    return _scattered(data, named, updates, reduction, range(rank), rank)


@scatter_nd.decomposition
def _(data: Expr, indices: Expr, updates: Expr, *, reduction: str) -> Expr | None:
    if reduction != "update":
        return None
    return calculus.as_take(lambda a, b: scatter_nd(a, indices, b), data, updates)


@scatter_nd.gradient
def _(grad: Expr, _: Expr, data: Expr, indices: Expr, updates: Expr, *, reduction: str) -> Partials:
    _require_sum(reduction)
    return grad, None, R.gather_nd(grad, calculus.converted(indices, INT64))


@operator(
    "index_put",
    samples=[
        case(f32(3, 4), [i64("n", low=-3, high=3), i32("n", low=0, high=4)], f32("n")),
        case(f16(2, 3), [i64(2, 1, low=0, high=2), i64(4, low=0, high=3)], f16(), True),
    ],
)
def index_put(
    data: TensorType, indices: Tensors, values: TensorType, *, accumulate: bool = False
) -> TensorType:
    """`data` after `data[indices[0], indices[1], ...] = values`, or `+=` with `accumulate`.

    There is a tensor of indices for each axis. They and `values` broadcast.
    """
    if data.ndim not in (-1, len(indices)) or not indices:
        message = f"a tensor of rank {data.ndim} cannot take {len(indices)} tensors of indices"
        raise IRError("rank-mismatch", message, argument="indices")
    for each in indices:
        require_integer(each, "indices")
        arith.require(each.ndim != 0, "indices cannot have rank 0", code="rank-mismatch")
    common_dtype(data, values)
    return _like_data(data)


@index_put.reference
def _(
    data: np.ndarray, indices: Sequence[np.ndarray], values: np.ndarray, *, accumulate: bool
) -> np.ndarray:
    places = checked_indices(indices, data.shape)
    return _updated(data, places, values, "add" if accumulate else "update")


@index_put.lowering
def _(
    _: TensorType,
    data: te.Tensor,
    indices: Sequence[te.Tensor],
    values: te.Tensor,
    *,
    accumulate: bool,
) -> te.Tensor:
    named = broadcast_positions(indices, data.shape)
    shape, reduction = named[0].shape, "add" if accumulate else "update"
    require_broadcasts(values.shape, shape)
    updates = te.broadcast_to(values, shape)
    return _scattered(data, named, updates, reduction, range(len(shape)), len(shape))


@index_put.decomposition
def _(data: Expr, indices: Expr, values: Expr, *, accumulate: bool) -> Expr | None:
    if accumulate:
        return None
    return calculus.as_take(lambda a, b: index_put(a, indices, b), data, values)


@index_put.gradient
def _(
    grad: Expr, _: Expr, data: Expr, indices: Expr, values: Expr, *, accumulate: bool
) -> Partials:
    return grad, None, calculus.summed_to(R.index_tensor(grad, indices), values)
