"""Elements in order. NaN is greater than any number, and equal elements keep their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, TupleType, Type
from tvmscript.ir.dtype import FLOAT64, INT32, INT64, DataType
from tvmscript.ir.late import np
from tvmscript.ir.relax import as_expr
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim, TensorType
from tvmscript.ops.declaration import R, operator
from tvmscript.ops.parameters import Ints
from tvmscript.ops.procedures import independent, is_for_gpu, leading_count
from tvmscript.ops.rules import (
    axis_of,
    known_dtype,
    like,
    replaced,
    require_choice,
    require_rank,
    tensor_of,
)
from tvmscript.ops.samples import boolean, case, f16, f32, f64, i8, i32, i64, u8
from tvmscript.ops.tensor.parallel_sort import merge_sort
from tvmscript.ops.tensor.reductions import argmax, reduced, reduced_axes, require_elements
from tvmscript.ops.tensor.sort_algorithms import Ranking, Sorter, key_of, select_least
from tvmscript.ops.tensor.sorting_network import LANES, LONGEST, sort_lanes
from tvmscript.tir.builder import Builder

# A heap beats a whole sort when it keeps at most this share of the elements.
_HEAP_SHARE = 1 / 32
_PIECE = 256
_T = TypeVar("_T")
_WITH_NAN = f32(6, values=[0.0, float("nan"), -0.0, -float("inf"), 2, -1])


def _argsort(x: np.ndarray, axis: int, descending: bool) -> np.ndarray:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def sorted_indices(
    x: te.Tensor, axis: int, descending: bool, count: Dim | None = None
) -> te.Tensor:
    """The positions of the first `count` elements in order along `axis`; by default, of all."""
    along, length = axis % x.ndim, x.shape[axis]
    count = length if count is None else count
    if is_for_gpu():
        return _merged_indices(x, along, descending, count)
    is_few = count is not length and (type(length) is not int or count <= length * _HEAP_SHARE)

    @te.procedure([x], (replaced(x.shape, along, count), INT64))
    def sort(b: Builder, data: Buffer, result: Buffer) -> None:
        with independent(b, replaced(x.shape, along)) as row:

            def at(position: Expr) -> tuple[Expr, ...]:
                return (*row[:along], position, *row[along:])

            def key_at(position: Expr) -> Expr:
                return key_of(data[at(position)], descending)

            if is_few and isinstance(count, int):
                select_least(b, length, count, x.dtype, key_at, lambda rank: result[at(rank)])
                return
            sorter = Sorter(b, length, x.dtype)
            sorter.sort_by(key_at)
            with b.loop(count, "rank") as rank:
                b.store(result[at(rank)], sorter[rank])

    return sort


def _merged_indices(x: te.Tensor, axis: int, descending: bool, count: Dim) -> te.Tensor:
    others = replaced(x.shape, axis)

    def key(row: Expr, position: Expr, _: Expr) -> Expr:
        at = te.unflatten_index(row, others)
        return key_of(x[(*at[:axis], position, *at[axis:])], descending)

    order = merge_sort(te.compute((arith.product(others), x.shape[axis], 1), key, "keys"), count)
    return te.compute(
        replaced(x.shape, axis, count),
        lambda *at: order[te.flat_index(replaced(at, axis), others), at[axis]],
        "order",
    )


def _along(x: te.Tensor, order: te.Tensor, axis: int) -> te.Tensor:
    return te.compute(order.shape, lambda *i: x[replaced(i, axis, order[i])], "sorted")


@operator(
    "sort",
    samples=[
        case(_WITH_NAN),
        case(i64("n", 100), -1, True),
        case(f16(99, 2), 0, True),
        case(f32(19, 70)),
    ],
)
def sort(x: TensorType, *, axis: int = -1, descending: bool = False) -> TensorType:
    """The elements in order along `axis`, with NaN as the greatest and -0.0 less than 0.0."""
    axis_of(axis, x.ndim)
    return x


@sort.reference
def _(x: np.ndarray, *, axis: int, descending: bool) -> np.ndarray:
    ordered = np.take_along_axis(x, np.lexsort((~np.signbit(x), x), axis), axis)
    return np.flip(ordered, axis) if descending else ordered


@sort.lowering
def _(_: TensorType, x: te.Tensor, *, axis: int, descending: bool) -> te.Tensor:
    along, length = axis % x.ndim, x.shape[axis]
    ranking = Ranking(x.dtype) if x.dtype.is_float else None
    keys = te.elementwise(ranking.rank, x) if ranking else x
    rows = arith.product(replaced(x.shape, along))
    has_many_rows = type(rows) is not int or rows >= LANES // 2
    suits_vectors = has_many_rows and x.dtype.bits >= 32 and not is_for_gpu()
    if type(length) is int and length <= LONGEST and suits_vectors:
        return _sorted_by_network(x, along, length, descending, ranking)
    return _along(x, sorted_indices(keys, axis, descending), axis)


def _sorted_by_network(
    x: te.Tensor, along: int, length: int, descending: bool, ranking: Ranking | None
) -> te.Tensor:
    others = replaced(x.shape, along)
    rows = arith.product(others)

    @te.procedure([x], (x.shape, x.dtype))
    def sort(b: Builder, data: Buffer, result: Buffer) -> None:
        with independent(b, (ceil_divide(rows, LANES),)) as (block,):
            keys = b.allocate(
                "keys", (length + 1, LANES), ranking.dtype if ranking else x.dtype, "global"
            )

            def each_element(
                move: Callable[[tuple[Expr, ...], Callable[[Expr], Expr]], None],
            ) -> None:
                """A piece of each row at a time, so that its keys stay in the L1 cache."""
                with (
                    b.loop(ceil_divide(length, _PIECE), "piece") as piece,
                    b.loop(LANES, "lane") as lane,
                ):
                    row = b.bind("row", te.minimum(block * LANES + lane, rows - 1))
                    at = [b.bind("i", index) for index in te.unflatten_index(row, others)]
                    with b.loop(
                        te.minimum((piece + 1) * _PIECE, length), start=piece * _PIECE
                    ) as i:
                        move((*at[:along], i, *at[along:]), lambda rank: keys[rank, lane])

            each_element(
                lambda at, key: b.store(
                    key(at[along]), ranking.rank(data[at]) if ranking else data[at]
                )
            )
            sort_lanes(b, keys, length)

            def put(at: tuple[Expr, ...], key: Callable[[Expr], Expr]) -> None:
                found = key(length - 1 - at[along] if descending else at[along])
                b.store(result[at], ranking.value(found) if ranking else found)

            each_element(put)

    return sort


@sort.decomposition
def _(x: Expr, *, axis: int, descending: bool) -> Expr:
    return R.gather_elements(x, argsort(x, axis, descending, INT64), axis)


@operator(
    "argsort",
    samples=[case(_WITH_NAN, 0, True), case(i8(120, "n"), 0, dtype="int64"), case(boolean(2, "n"))],
)
def argsort(
    data: TensorType, *, axis: int = -1, descending: bool = False, dtype: DataType | None = INT32
) -> TensorType:
    """The indices that sort `data` along `axis`. Equal elements keep their order."""
    axis_of(axis, data.ndim)
    return like(data, dtype or data.dtype)


argsort.reference(lambda data, *, axis, descending, dtype: _argsort(data, axis, descending))


@argsort.lowering
def _(
    result: TensorType, data: te.Tensor, *, axis: int, descending: bool, dtype: DataType | None
) -> te.Tensor:
    return sorted_indices(data, axis, descending).astype(known_dtype(result))


def _kept(k: int, length: Dim) -> Dim:
    return length if k <= 0 or (type(length) is int and k >= length) else k


def _returned(ret_type: str, values: _T, indices: _T) -> _T | tuple[_T, _T]:
    if ret_type == "both":
        return values, indices
    return values if ret_type == "values" else indices


@operator(
    "topk",
    samples=[
        case(f32("n", 100), 3),
        case(u8(5, 2), 4, 0, "indices", False, "int64"),
        case(f64(2, "n"), 2, ret_type="values"),
    ],
)
def topk(
    data: TensorType,
    *,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: DataType | None = INT32,
) -> Type:
    """The `k` largest or least elements along `axis` in order, their indices, or both.

    With a `k` of 0 or less, or beyond a constant dimension, all elements are taken.
    """
    require_choice(ret_type, ("both", "values", "indices"), "ret_type")
    along, dims = axis_of(axis, data.ndim), data.dims
    values = tensor_of(dims and replaced(dims, along, _kept(k, dims[along])), data.dtype, data.ndim)
    result = _returned(ret_type, values, like(values, dtype or data.dtype))
    return TupleType(result) if isinstance(result, tuple) else result


@topk.reference
def _(
    data: np.ndarray, *, k: int, axis: int, ret_type: str, largest: bool, dtype: DataType | None
) -> np.ndarray | tuple[np.ndarray, ...]:
    ranks = np.arange(data.shape[axis])[: k if k > 0 else None]
    order = np.take(_argsort(data, axis, largest), ranks, axis)
    return _returned(ret_type, np.take_along_axis(data, order, axis), order)


@topk.lowering
def _(
    _: Type,
    x: te.Tensor,
    *,
    k: int,
    axis: int,
    ret_type: str,
    largest: bool,
    dtype: DataType | None,
) -> te.Tensor | tuple[te.Tensor, ...]:
    length = x.shape[axis]
    count = _kept(k, length)
    arith.require(count <= length, "cannot take the top {} of {} elements", count, length)
    order = sorted_indices(x, axis, largest, count)
    return _returned(ret_type, _along(x, order, axis), order.astype(dtype or x.dtype))


@topk.decomposition
def _(data: Expr, *, k: int, axis: int, ret_type: str, largest: bool, **attrs: object) -> Expr:
    order = topk(data, k, axis, "indices", largest, INT64)
    return as_expr(_returned(ret_type, R.gather_elements(data, order, axis), order))


def _has_indices(axis: Ints | None) -> bool:
    return axis is not None and len(axis) <= 1


@operator(
    "median", samples=[case(f32("n", 4), 1), case(i32(2, 3, 3), [0, 2], True), case(_WITH_NAN, 0)]
)
def median(x: TensorType, *, axis: Ints | None = None, keepdims: bool = False) -> Type:
    """The middle element along `axis`, or of all; the lower of two, and NaN if there is any.

    Along a single axis the result is a pair of the elements and their indices.
    """
    values = reduced(x, axis, keepdims, x.dtype)
    return TupleType((values, like(values, INT64))) if _has_indices(axis) else values


@median.reference
def _(x: np.ndarray, *, axis: Ints | None, keepdims: bool) -> np.ndarray | tuple[np.ndarray, ...]:
    axes = tuple(range(x.ndim)) if axis is None else axis
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    kept = rows.shape[: x.ndim - len(axes)]
    rows = rows.reshape(*kept, np.prod(rows.shape[len(kept) :], dtype=int))
    if not rows.shape[-1]:
        raise ValueError("R.median needs at least one element")
    middle = _argsort(rows, -1, False)[..., (rows.shape[-1] - 1) // 2]
    index = np.where(np.isnan(rows).any(-1), np.isnan(rows).argmax(-1), middle)
    values = np.take_along_axis(rows, index[..., None], -1)[..., 0]
    both = tuple(np.expand_dims(each, axes if keepdims else ()) for each in (values, index))
    return both if _has_indices(axis) else both[0]


def _as_rows(x: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    """`x` with `axes` merged into one last axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = arith.product(x.shape[axis] for axis in axes)
    return te.reshape(te.transpose(x, [*kept, *axes]), (*(x.shape[axis] for axis in kept), length))


@median.lowering
def _(
    result: Type, x: te.Tensor, *, axis: Ints | None, keepdims: bool
) -> te.Tensor | tuple[te.Tensor, ...]:
    axes = reduced_axes(axis, x.ndim)
    rows = _as_rows(x, axes)
    kept, length = rows.shape[:-1], rows.shape[-1]
    require_elements(length, "median")
    order = sorted_indices(rows, -1, False)
    assert argmax.lower is not None
    peak = argmax.lower(result, rows, axis=-1, keepdims=False)

    def position(*i: Expr) -> Expr:
        middle = order[(*i, (length - 1) // 2)]
        is_nan = te.isnan(rows[(*i, peak[i])]) if x.dtype.is_float else False
        return te.select(is_nan, peak[i], middle)

    index = te.compute(kept, position, "position")
    values = te.compute(kept, lambda *i: rows[(*i, index[i])], "median")
    shape = tuple(1 if at in axes else dim for at, dim in enumerate(x.shape)) if keepdims else kept
    both = te.reshape(values, shape), te.reshape(index, shape)
    return both if _has_indices(axis) else both[0]


@operator(
    "bucketize",
    samples=[
        case(_WITH_NAN, f32(3, values=[-1, 0, 2])),
        case(i32("n", 2), f32(4, values=[-2, 0, 0, 1.5]), True, True),
    ],
)
def bucketize(
    input_tensor: TensorType,
    boundaries: TensorType,
    *,
    out_int32: bool = False,
    right: bool = False,
) -> TensorType:
    """For each element, how many of the sorted `boundaries` are less; with `right`, or equal."""
    require_rank(boundaries, 1, "boundaries")
    return tensor_of(input_tensor.dims, INT32 if out_int32 else INT64, input_tensor.ndim)


@bucketize.reference
def _(x: np.ndarray, boundaries: np.ndarray, *, out_int32: bool, right: bool) -> np.ndarray:
    return np.searchsorted(boundaries, x, "right" if right else "left")


@bucketize.lowering
def _(
    result: TensorType, x: te.Tensor, boundaries: te.Tensor, *, out_int32: bool, right: bool
) -> te.Tensor:
    dtype = x.dtype
    if boundaries.dtype is not dtype:
        dtype = FLOAT64 if dtype.is_float or boundaries.dtype.is_float else INT64
    keys = te.elementwise(lambda value: key_of(te.cast(value, dtype)), boundaries)

    @te.procedure([x, keys], (x.shape, known_dtype(result)))
    def search(b: Builder, data: Buffer, limits: Buffer, counts: Buffer) -> None:
        with independent(b, x.shape) as at:
            key = b.bind("key", key_of(te.cast(data[at], dtype)))

            def is_passed(i: Expr) -> Expr:
                return limits[i] <= key if right else limits[i] < key

            b.store(counts[at], leading_count(b, keys.shape[0], is_passed))

    return search
