"""Pooling: the greatest or the mean element of each window of one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypedDict, Unpack

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Call
from tvmscript.ir.tir import IterVar
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import PUBLIC, Operator, R, operator
from tvmscript.ops.layouts import Layout, layout_of, spatial_axes
from tvmscript.ops.nn import windows
from tvmscript.ops.parameters import Ints, as_int
from tvmscript.ops.samples import Case, case, f16, f32, f64, i8, u8
from tvmscript.ops.sums import array_sum
from tvmscript.runtime import numerics
from tvmscript.te.reductions import Reducer


class Window(TypedDict):
    """The attributes that lay out a pooling operator's windows."""

    pool_size: Ints
    strides: Ints
    dilation: Ints
    padding: Ints
    ceil_mode: bool


def pool_layouts(rank: int, layout: str, out_layout: str | None) -> tuple[Layout, Layout]:
    standard = "NC" + spatial_axes(rank)
    return layout_of(layout, standard), layout_of(out_layout or layout, standard, "out_layout")


def _implement(
    declared: Operator,
    rank: int,
    reference: Callable[..., np.ndarray],
    lower: Callable[..., te.Tensor],
    decompose: Callable[..., Expr] | None,
) -> Operator:
    """The functions see the standard layout."""
    declared.canonical(partial(windows.complete, rank=rank, layout="layout"))

    @declared.reference
    def _(
        data: np.ndarray, *, layout: str, out_layout: str, **attrs: Ints | bool | None
    ) -> np.ndarray:
        given, wanted = pool_layouts(rank, layout, out_layout)
        return wanted.pack_array(reference(given.unpack_array(data), **attrs))

    @declared.lowering
    def _(
        _: TensorType, data: te.Tensor, *, layout: str, out_layout: str, **attrs: Ints | bool | None
    ) -> te.Tensor:
        given, wanted = pool_layouts(rank, layout, out_layout)
        return wanted.pack(lower(given.unpack(data), **attrs))

    if decompose is not None:

        @declared.decomposition
        def _(data: Expr, *, layout: str, out_layout: str, **attrs: Ints | bool | None) -> Expr:
            given, wanted = pool_layouts(rank, layout, out_layout)
            return wanted.pack_relax(decompose(given.unpack_relax(data), **attrs))

    return declared


def pooled_view(
    data: np.ndarray, border: float, overhang: float, **window: Unpack[Window]
) -> np.ndarray:
    """The windows of `data`, with the axes (batch, channel, taps..., windows...).

    The padding holds `border`, and what `ceil_mode` lets a window reach past it, `overhang`.
    """
    sizes, strides, dilation = window["pool_size"], window["strides"], window["dilation"]
    padding = window["padding"]
    widths = list(zip(padding, padding[len(sizes) :]))
    grown = windows.padded_array(data, widths, constant_values=border)
    if not window["ceil_mode"]:
        return windows.window_view(grown, sizes, strides, dilation)
    grown = windows.padded_array(grown, [(0, s - 1) for s in strides], constant_values=overhang)
    view = windows.window_view(grown, sizes, strides, dilation)
    ends = np.add(data.shape[2:], padding[: len(sizes)])
    counts = view.shape[-len(sizes) :]
    kept = (slice(n - ((n - 1) * s >= end)) for n, s, end in zip(counts, strides, ends))
    return view[(slice(None),) * data.ndim + tuple(kept)]


def array_counts(data: np.ndarray, count_include_pad: bool, **window: Unpack[Window]) -> np.ndarray:
    """The divisor of each window's sum."""
    inside = np.ones((1, 1, *data.shape[2:]), np.int64)
    view = pooled_view(inside, count_include_pad, 0, **window)
    return np.maximum(view.sum(tuple(range(2, data.ndim))), 1)


def _max_of_arrays(
    data: np.ndarray, count_include_pad: bool, **window: Unpack[Window]
) -> np.ndarray:
    dtype = numerics.dtype_of(data)
    least = data.dtype.type(-math.inf if dtype.is_float else dtype.limits[0])
    view = pooled_view(data, least, least, **window)
    return reduce(numerics.maximum, (view[:, :, *tap] for tap in np.ndindex(window["pool_size"])))


def _array_total(data: np.ndarray, axes: range) -> np.ndarray:
    """Integers are summed in 64 bits."""
    return array_sum(data, axes) if data.dtype.kind == "f" else data.sum(tuple(axes))


def _mean_of_arrays(
    data: np.ndarray, count_include_pad: bool, **window: Unpack[Window]
) -> np.ndarray:
    totals = _array_total(pooled_view(data, 0, 0, **window), range(2, data.ndim))
    counts = array_counts(data, count_include_pad, **window)
    return numerics.divide(totals, counts.astype(totals.dtype))


class Pool:
    """The windows of a pooling operator over a tensor whose dimensions are `dims`."""

    def __init__(self, dims: Dims, pool_size: Ints, ceil_mode: bool, **window: Ints) -> None:
        self.extents, self.ceil_mode = dims[2:], ceil_mode
        self.moves = windows.slides(pool_size, **window)
        self.counts = tuple(m.windows(dim, ceil_mode) for m, dim in zip(self.moves, self.extents))
        self.dims = dims[:2] + self.counts

    def _overhang(self, move: windows.Slide, extent: Dim, count: Dim) -> int:
        """How far past the padding the last window may reach."""
        if not self.ceil_mode or type(extent) is not int:
            return self.ceil_mode * (move.stride - 1)
        end = (count - 1) * move.stride + move.span
        return max(as_int(end - extent - move.before - move.after), 0)

    def padded(self, data: te.Tensor, value: Scalar) -> te.Tensor:
        reaches = map(self._overhang, self.moves, self.extents, self.counts)
        moves = [move._replace(after=move.after + more) for move, more in zip(self.moves, reaches)]
        return windows.padded(data, moves, value)

    def over_windows(
        self, formula: Callable[[Dims, Dims, list[IterVar]], Expr], name: str
    ) -> te.Tensor:
        """`formula(window, position, taps)`, with the indices of a tap in the padded data."""
        taps = [te.reduce_axis(move.size, f"k{axis}") for axis, move in enumerate(self.moves)]

        def element(n: Expr, c: Expr, *place: Expr) -> Expr:
            at = [move.position(i, tap.var) for move, i, tap in zip(self.moves, place, taps)]
            return formula((n, c, *place), (n, c, *at), taps)

        return te.compute(self.dims, element, name)

    def reduce(self, reducer: Reducer, source: te.Tensor) -> te.Tensor:
        return self.over_windows(lambda _, at, taps: reducer(source[at], taps), "pool")

    def divisor(self, place: Sequence[Expr], count_include_pad: bool) -> Dim:
        """How many taps of the window at `place` count towards its mean."""
        total: Dim = 1
        for move, extent, count, index in zip(self.moves, self.extents, self.counts, place):
            low = 0 if count_include_pad else move.before
            high = move.before + extent + (move.after if count_include_pad else 0)
            first: Dim = 0
            stop = move.size
            if low > 0:
                ahead = scalars.ceil_divide(low - index * move.stride, move.dilation)
                first = te.maximum(ahead, 0)
            if self._overhang(move, extent, count) or (move.after > 0 and not count_include_pad):
                within = scalars.ceil_divide(high - index * move.stride, move.dilation)
                stop = te.minimum(within, stop)
            total = total * te.maximum(stop - first, 1)
        return total


def _summable(data: te.Tensor) -> te.Tensor:
    """A mean of integers fits their dtype, but their sum may not."""
    wide = DataType("uint64") if data.dtype.kind == "uint" else INT64
    return data if data.dtype.is_float else data.astype(wide)


def _averaged(totals: te.Tensor, divisor: Callable[[Sequence[Expr]], Dim]) -> te.Tensor:
    def element(*indices: Expr) -> Expr:
        count = te.cast(divisor(indices[2:]), totals.dtype)
        return scalars.binary(prim.Div, totals[indices], count)

    return te.compute(totals.shape, element, "mean")


def _max(data: te.Tensor, count_include_pad: bool, **window: Unpack[Window]) -> te.Tensor:
    pool = Pool(data.shape, **window)
    return pool.reduce(te.max, pool.padded(data, te.lowest(data.dtype)))


def _mean(data: te.Tensor, count_include_pad: bool, **window: Unpack[Window]) -> te.Tensor:
    pool = Pool(data.shape, **window)
    totals = pool.reduce(te.sum, pool.padded(_summable(data), 0))
    return _averaged(totals, partial(pool.divisor, count_include_pad=count_include_pad))


def _axis_by_axis(
    kind: str, data: Expr, ceil_mode: bool, count_include_pad: bool, pool_size: Ints, **window: Ints
) -> Expr:
    """Pooling of any rank by that of rank 2, whose gradient is an operator."""
    for axis, move in enumerate(windows.slides(pool_size, **window), 2):
        before, extent, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
        image = calculus.reshaped(data, (1, arith.product(before), extent, arith.product(after)))
        options = (
            (move.size, 1),
            (move.stride, 1),
            (move.before, 0, move.after, 0),
            (move.dilation, 1),
        )
        pooled = PUBLIC[f"nn.{kind}_pool2d"](image, *options, ceil_mode, count_include_pad)
        data = calculus.reshaped(pooled, (*before, pooled.shape[2], *after))
    return data


def _pooling(kind: str, rank: int, samples: list[Case], counts_padding: bool = False) -> Operator:
    def rule(
        data: TensorType,
        *,
        pool_size: Ints,
        strides: Ints,
        dilation: Ints,
        padding: Ints,
        ceil_mode: bool,
        count_include_pad: bool,
        layout: str,
        out_layout: str | None,
    ) -> TensorType:
        given, wanted = pool_layouts(rank, layout, out_layout)
        dims = given.standard_dims(data)
        window = {"strides": strides, "dilation": dilation, "padding": padding}
        return wanted.tensor(dims and Pool(dims, pool_size, ceil_mode, **window).dims, data.dtype)

    rule.__doc__, reference, lower = _KINDS[kind]
    declared = operator(f"nn.{kind}_pool{rank}d", samples=samples)(rule)
    standard = "NC" + spatial_axes(rank)

    @declared.constructor  # TVM takes `padding` before `dilation`, and prints it after.
    def _(
        data: Expr,
        pool_size: int | Sequence[int] = (1,) * rank,
        strides: int | Sequence[int] = (1,) * rank,
        padding: int | Sequence[int] = (0,) * rank,
        dilation: int | Sequence[int] = (1,) * rank,
        ceil_mode: bool = False,
        count_include_pad: bool = counts_padding,
        layout: str = standard,
        out_layout: str | None = None,
    ) -> Call:
        window = (pool_size, strides, dilation, padding, ceil_mode, count_include_pad)
        return declared.call(data, *window, layout, out_layout)

    if rank != 2:
        return _implement(declared, rank, reference, lower, partial(_axis_by_axis, kind))
    backward = getattr(R.grad, f"{kind}_pool2d_backward")
    declared.gradient(lambda grad, y, data, **attrs: backward(grad, data, **attrs))
    return _implement(declared, rank, reference, lower, None)


_KINDS: dict[str, tuple[str, Callable[..., np.ndarray], Callable[..., te.Tensor]]] = {
    "max": ("The greatest element of each window, or NaN.", _max_of_arrays, _max),
    "avg": ("The mean of each window; of integers, rounded towards zero.", _mean_of_arrays, _mean),
}

max_pool1d = _pooling("max", 1, [case(f32(2, 1, "n"), 2, 2, 1, ceil_mode=True)])
max_pool2d = _pooling(
    "max",
    2,
    [
        case(f32("n", 2, 6, 5), 3, 2, (1, 0, 1, 2), (1, 2)),
        case(i8(1, 1, 5, 4, 2), 2, 2, ceil_mode=True, layout="NCHW2c", out_layout="NHWC"),
    ],
)
max_pool3d = _pooling("max", 3, [case(f16(1, 3, 4, 3, 2), (2, 3, 1), layout="NDHWC")])
avg_pool1d = _pooling("avg", 1, [case(f32(1, 2, "n"), 3, 2, 1, ceil_mode=True)], True)
avg_pool2d = _pooling(
    "avg", 2, [case(f32("n", 2, 5, 6), 3, 2, (2, 1), (2, 1), True), case(i8(1, 1, 4, 4), 2, 2)]
)
avg_pool3d = _pooling("avg", 3, [case(f64(1, 1, 3, 2, 4), 2, padding=(1, 0, 1))], True)


def _adaptive_mean_of_arrays(data: np.ndarray, output_size: Ints | None) -> np.ndarray:
    sizes, extents = output_size or data.shape[2:], data.shape[2:]
    means = np.empty((*data.shape[:2], *sizes), data.dtype)
    for place in np.ndindex(*sizes):
        cell = [slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in zip(place, extents, sizes)]
        part = data[(slice(None), slice(None), *cell)]
        total = _array_total(part, range(2, data.ndim))
        means[..., *place] = numerics.divide(total, total.dtype.type(math.prod(part.shape[2:])))
    return means


def _cell(index: Expr, extent: Dim, count: int) -> tuple[Expr, Dim, Dim]:
    """The start and the length of one of `count` cells of an axis, and the longest length."""
    if count == 0 or arith.equal(extent % count, 0):
        length = arith.simplify(extent // max(count, 1))
        return index * length, length, length
    start, stop = index * extent // count, scalars.ceil_divide((index + 1) * extent, count)
    return start, stop - start, extent // count + 2


def _adaptive_mean(data: te.Tensor, output_size: Ints | None) -> te.Tensor:
    if output_size is None:
        return data
    source, axes = _summable(data), (data.shape[2:], output_size)

    def total(n: Expr, c: Expr, *place: Expr) -> Expr:
        starts, lengths, longest = zip(*map(_cell, place, *axes))
        taps = [te.reduce_axis(most, f"k{axis}") for axis, most in enumerate(longest)]
        tests = [tap.var < n for tap, n, most in zip(taps, lengths, longest) if n is not most]
        value = source[n, c, *(start + tap.var for start, tap in zip(starts, taps))]
        return te.sum(value, taps, where=te.all(*tests))

    totals = te.compute((*data.shape[:2], *output_size), total, "pool")
    return _averaged(totals, lambda place: math.prod(cell[1] for cell in map(_cell, place, *axes)))


def _adaptive_mean_decomposed(data: Expr, output_size: Ints | None) -> Expr:
    if output_size is None:
        return data
    if set(output_size) == {1}:
        return R.mean(data, range(2, data.ndim), True)

    def pooled(units: Expr, axis: int) -> Expr:
        sizes = [size if at == axis else 1 for at, size in enumerate(output_size, 2)]
        return PUBLIC[f"nn.adaptive_avg_pool{len(sizes)}d"](units, sizes)

    return calculus.as_products(data, pooled)


def _adaptive_pooling(rank: int, samples: list[Case]) -> Operator:
    standard = "NC" + spatial_axes(rank)

    @operator(f"nn.adaptive_avg_pool{rank}d", samples=samples)
    def declared(
        data: TensorType,
        *,
        output_size: Ints | None = None,
        layout: str = standard,
        out_layout: str | None = None,
    ) -> TensorType:
        """The means of `output_size` cells that cover each spatial axis, overlapping if need be."""
        given, wanted = pool_layouts(rank, layout, out_layout)
        dims = given.standard_dims(data)
        if output_size is None and wanted.text == given.text and data.shape is not None:
            return data
        return wanted.tensor(dims and dims[:2] + (output_size or dims[2:]), data.dtype)

    return _implement(
        declared, rank, _adaptive_mean_of_arrays, _adaptive_mean, _adaptive_mean_decomposed
    )


adaptive_avg_pool1d = _adaptive_pooling(1, [case(f32(1, 2, "n"), 3), case(u8(1, 1, 2), 5)])
adaptive_avg_pool2d = _adaptive_pooling(
    2, [case(f32("n", 2, 4, 7), (1, 3)), case(f16(1, 2, 3, 2), layout="NHWC", out_layout="NCHW")]
)
adaptive_avg_pool3d = _adaptive_pooling(
    3, [case(f32(1, 2, 4, 3, 5), 2), case(f16(1, 1, 2, 1, 2), 1)]
)
