"""Results whose size depends on the values: the distinct elements, and those that are not zero."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import TypeVar

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, TupleType, Type
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.prim import IntImm
from tvmscript.ir.relax import as_expr
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.procedures import increment, independent, is_for_gpu
from tvmscript.ops.rules import axis_of, replaced, require_scalar, tensor_of
from tvmscript.ops.samples import boolean, case, f32, i32, i64
from tvmscript.ops.tensor.parallel_scan import compacted, running_count
from tvmscript.ops.tensor.parallel_sort import merge_sort
from tvmscript.ops.tensor.reshape import flattened
from tvmscript.ops.tensor.shapes import select_by_index
from tvmscript.ops.tensor.sort_algorithms import Sorter, key_of
from tvmscript.tir.builder import Builder

_T = TypeVar("_T")
_TRUE, _FALSE = as_expr(True), as_expr(False)


def _constant(operand: Expr, argument: str) -> int:
    if not isinstance(operand, IntImm):
        message = f"{argument} must be a constant, not {describe(operand)}"
        raise IRError("argument-type", message, argument=argument)
    return operand.value


def _asked_for(results: Sequence[_T], *flags: int | Expr) -> _T | tuple[_T, ...]:
    return tuple(compress(results, (True, *flags))) if any(flags) else results[0]


@operator(
    "unique",
    samples=[
        case(f32(5, values=[2, float("nan"), -1, 2, float("nan")])),
        case(i32("n", 20, low=0, high=9), False, True, True, True),
        case(i64(2, 9, low=0, high=2), True, False, True, True, -1),
    ],
)
def unique(
    x: TensorType,
    sorted: Expr = _TRUE,
    return_index: Expr = _FALSE,
    return_inverse: Expr = _FALSE,
    return_counts: Expr = _FALSE,
    axis: Expr | None = None,
) -> Type:
    """The distinct elements, or slices along `axis`, sorted or in the order in which they come.

    The flags add to a tuple: where each first occurs, which of them each of `x` is, and how often
    each occurs. All NaNs count as one.
    """
    require_scalar(sorted, "sorted")
    flags = {"index": return_index, "inverse": return_inverse, "counts": return_counts}
    wanted = [_constant(flag, f"return_{name}") for name, flag in flags.items()]
    if axis is not None:
        axis_of(_constant(axis, "axis"), x.ndim)
    dims = (1,) if x.ndim == 0 else None
    values, indices = (
        tensor_of(dims, x.dtype, 1 if axis is None else x.ndim),
        tensor_of(dims, INT64, 1),
    )
    result = _asked_for((values, indices, indices, indices), *wanted)
    return TupleType(result) if isinstance(result, tuple) else result


@unique.reference
def _(
    x: np.ndarray, sorted: bool, index: bool, inverse: bool, counts: bool, axis: int | None = None
) -> np.ndarray | tuple[np.ndarray, ...]:
    # Along an axis NumPy tells NaNs apart, so it gets the rank of each element instead.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, first, groups, sizes = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    groups = np.argsort(order)[groups.ravel()]
    results = np.take(x, first[order], axis), first[order], groups, sizes[order]
    return _asked_for(results, index, inverse, counts)


def _groups(x: te.Tensor, axis: int, is_sorted: Expr) -> tuple[te.Tensor, ...]:
    """The number of groups of equal slices; for each slice its group; and for each group its first
    slice and its size, in vectors with room for as many groups as there are slices."""
    length, others = x.shape[axis], replaced(x.shape, axis)
    width, vector = arith.product(others), ((length,), INT64)

    @te.procedure([x], ((), INT64), vector, vector, vector)
    def group(
        b: Builder, data: Buffer, total: Buffer, groups: Buffer, firsts: Buffer, sizes: Buffer
    ) -> None:
        def key(position: Expr, column: Expr) -> Expr:
            rest = te.unflatten_index(column, others)
            return key_of(data[(*rest[:axis], position, *rest[axis:])])

        sorter = Sorter(b, length, x.dtype)
        with b.loop(width, "column") as column:
            sorter.sort_by(lambda position: key(position, width - 1 - column))
        leader = b.variable("leader", 0, INT64)
        with b.loop(length, "rank") as rank:
            position, is_new = b.bind("position", sorter[rank]), b.variable("is_new", rank == 0)
            with b.loop(width, "column") as column:
                b.store(is_new, is_new | (key(position, column) != key(leader, column)))
            b.store(leader, te.select(is_new, position, leader))
            b.store(groups[position], leader)
        # In either order a group's first slice is visited first, and gives the group its number.
        count = b.variable("count", 0, INT64)
        with b.loop(length, "rank") as rank:
            position = b.bind("position", te.if_then_else(is_sorted, sorter[rank], rank))
            with b.when(groups[position] == position):
                b.store(firsts[count], position)
                b.store(sizes[count], 0)
                b.store(groups[position], count)
                increment(b, count)
            with b.otherwise():
                b.store(groups[position], groups[groups[position]])
            increment(b, sizes[groups[position]])
        b.store(total[()], count)

    return group


def _parallel_groups(x: te.Tensor, axis: int, is_sorted: Expr) -> tuple[te.Tensor, ...]:
    """As `_groups`, for a GPU. In sorted order each group is a run, and a scan numbers those."""
    length, others = x.shape[axis], replaced(x.shape, axis)
    width, vector = arith.product(others), ((length,), INT64)

    def key(_: Expr, position: Expr, column: Expr) -> Expr:
        rest = te.unflatten_index(column, others)
        found = key_of(x[(*rest[:axis], position, *rest[axis:])])
        return te.if_then_else(column < width, found, te.const(0, found.dtype))

    keys = te.compute((1, length, arith.simplify(te.maximum(width, 1))), key, "keys")
    order, column = merge_sort(keys, length), te.reduce_axis(keys.shape[2], "column")

    def starts_a_run(rank: Expr) -> Expr:
        own, previous = (keys[0, order[0, at], column] for at in (rank, te.maximum(rank - 1, 0)))
        return te.sum((own != previous) | (rank == 0), column)

    runs = running_count(te.compute((length,), starts_a_run, "is_new"))
    total, starts = compacted(runs)

    @te.procedure([order, runs], ((length,), BOOL))
    def mark(b: Builder, order: Buffer, runs: Buffer, is_first: Buffer) -> None:
        with independent(b, (length,)) as (rank,):
            b.store(is_first[order[0, rank]], runs[rank] < runs[rank + 1])

    # In the order in which they come, a group's number is that of the first slices before its own.
    earlier = runs if arith.decide(is_sorted) else running_count(mark)

    @te.procedure([order, runs, starts, earlier], vector, vector, vector)
    def group(b: Builder, *buffers: Buffer) -> None:
        order, runs, starts, earlier, groups, firsts, sizes = buffers
        with independent(b, (length,)) as (rank,):
            run = b.bind("run", runs[rank + 1] - 1)
            first = b.bind("first", order[0, starts[run]])
            number = b.bind("number", te.if_then_else(is_sorted, run, earlier[first]))
            b.store(groups[order[0, rank]], number)
            with b.when(rank == starts[run]):
                end = te.if_then_else(run + 1 < runs[length], starts[run + 1], length)
                b.store(firsts[number], first)
                b.store(sizes[number], end - rank)

    return total, *group


@unique.lowering
def _(
    _: Type,
    x: te.Tensor,
    sorted: Expr,
    index: IntImm,
    inverse: IntImm,
    counts: IntImm,
    axis: IntImm | None = None,
) -> te.Tensor | tuple[te.Tensor, ...]:
    data, along = (flattened(x), 0) if axis is None else (x, axis.value % x.ndim)
    find = _parallel_groups if is_for_gpu() else _groups
    total, groups, firsts, sizes = find(data, along, te.cast(sorted, BOOL))
    count = te.extent_from(total) if x.ndim else 1
    results = (
        te.compute(
            replaced(data.shape, along, count),
            lambda *i: data[replaced(i, along, firsts[i[along]])],
            "unique",
        ),
        te.compute((count,), lambda i: firsts[i], "index"),
        groups,
        te.compute((count,), lambda i: sizes[i], "counts"),
    )
    return _asked_for(results, index, inverse, counts)


@operator("nonzero", samples=[case(boolean(2, "n", 3)), case(f32())])
def nonzero(x: TensorType) -> TensorType:
    """The indices of the elements that are not zero: a row for each axis, a column for each."""
    return tensor_of(None, INT64, 2)


nonzero.reference(lambda x: np.array(np.nonzero(np.atleast_1d(x))))


def _not_zero(x: te.Tensor) -> tuple[te.Tensor, ...]:
    """The number of such elements, and a vector that starts with their flat positions."""
    if is_for_gpu():
        return compacted(running_count(flattened(x)))
    shape = x.shape or (1,)

    @te.procedure([x], ((), INT64), ((arith.product(shape),), INT64))
    def find(b: Builder, data: Buffer, total: Buffer, found: Buffer) -> None:
        count = b.variable("count", 0, INT64)
        with b.grid(x.shape) as at:
            # Storing every position and keeping only some leaves no branch to mispredict.
            b.store(found[count], te.flat_index(at, shape))
            increment(b, count, te.cast(data[at], BOOL))
        b.store(total[()], count)

    return find


@nonzero.lowering
def _(_: TensorType, x: te.Tensor) -> te.Tensor:
    shape, (total, found) = x.shape or (1,), _not_zero(x)
    return te.compute(
        (len(shape), te.extent_from(total)),
        lambda axis, i: select_by_index(te.unflatten_index(found[i], shape), axis),
        "nonzero",
    )
