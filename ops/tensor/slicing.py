"""Evenly spaced runs of elements: reading, replacing and reversing them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tvmscript import arith, te
from tvmscript.arith.dimensions import DimensionWriter, is_size
from tvmscript.ir.core import AnyType, Expr, PrimType, TupleType
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Tuple
from tvmscript.ir.scalars import describe
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, Dims, TensorType, as_dim, dim_expr
from tvmscript.ops.declaration import Partials, R, operator
from tvmscript.ops.rules import (
    axes_of,
    axis_of,
    common_dtype,
    replaced,
    require_equal,
    require_rank,
    require_scalar,
    stated_dims,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, i32, i64

# Importers write "to the end" as the greatest int64, or nearly. No tensor is this long.
_ENDLESS = 1 << 62


class _Slice(NamedTuple):
    """The `length` indices `first`, `first + step`, ..."""

    first: Dim
    step: Dim
    length: Dim


def _run(extent: Dim, begin: Dim, end: Dim, step: Dim, is_inside: bool = False) -> _Slice:
    """What Python's `[begin:end:step]` selects. `is_inside` promises ends in range."""
    message = "the stride of a slice cannot be 0"
    arith.require(step != 0, message, code="bad-attribute", sizes=False)
    if type(extent) is type(begin) is type(end) is type(step) is int and not is_inside:
        chosen = range(extent)[begin:end:step]
        return _Slice(chosen.start, step if len(chosen) > 1 else 1, len(chosen))
    writer, sizes = DimensionWriter(), variables(dim_expr(extent))
    for var in variables(tuple(map(dim_expr, (extent, begin, end, step)))):
        if any(var is size for size in sizes) or is_size.get()(var):
            writer.bind(var, 0)
    # TVM takes the stride of a slice that is inside to be positive, unless it is a constant.
    backwards = writer.decide(step < 0)
    backwards = bool(backwards) if is_inside else backwards

    def towards(sign: int) -> tuple[Dim, Dim]:
        low, high = (0, extent) if sign > 0 else (-1, extent - 1)
        first, stop = (_position(at, extent, low, high, is_inside, writer) for at in (begin, end))
        stride, earlier, later = (step, begin, end) if sign > 0 else (0 - step, end, begin)
        gap = stop - first if sign > 0 else first - stop
        length = (gap + (stride - 1)) // stride
        if is_inside:
            _require_inside(first, stop, stride, low, high, gap)
        elif not _is_ordered(earlier, later, low, writer):
            length = te.maximum(length, 0)
        return first, length

    if backwards is not None:
        first, length = towards(-1 if backwards else 1)
    else:
        first, length = (te.if_then_else(step < 0, *two) for two in zip(towards(-1), towards(1)))
    return _Slice(as_dim(writer.simplify(first)), step, as_dim(writer.simplify(length)))


def _position(
    index: Dim, extent: Dim, low: Dim, high: Dim, is_inside: bool, writer: DimensionWriter
) -> Dim:
    """An end of a slice, counted from the front and clamped to [low, high]."""
    if type(index) is int and abs(index) >= _ENDLESS:
        return high if index > 0 else low
    is_negative = writer.decide(index < 0)
    if is_negative is None and not is_inside:
        # `index < 0` with its constant on the right, as TVM has it.
        offset = writer.polynomial(index).get((), 0)
        index = te.if_then_else(writer.simplify(index - offset) < -offset, index + extent, index)
    elif is_negative:
        index = index + extent
    return index if is_inside else te.minimum(te.maximum(index, low), high)


def _is_ordered(a: Dim, b: Dim, low: int, writer: DimensionWriter) -> bool:
    """Whether the end `a` never lies after the end `b`, whatever the extent."""
    if (low == 0 and writer.decide(a == 0)) or (type(b) is int and b >= _ENDLESS):
        return True
    from_one_side = writer.decide(a >= 0) or writer.decide(b < 0)
    return bool(from_one_side and writer.decide(a <= b)) or (type(a) is int and a <= -_ENDLESS)


def _require_inside(first: Dim, stop: Dim, stride: Dim, low: Dim, high: Dim, gap: Dim) -> None:
    message = "the slice from {} to {} is not inside its dimension, as assume_inbound promises"
    for holds in (stride > 0, gap >= 0, first >= low, first <= high, stop >= low, stop <= high):
        arith.require(holds, message, first, stop, sizes=False)


def _sliced(x: te.Tensor, runs: dict[int, _Slice]) -> te.Tensor:
    def element(*indices: Expr) -> Expr:
        at = enumerate(indices)
        return x[[i * runs[a].step + runs[a].first if a in runs else i for a, i in at]]

    shape = [runs[axis].length if axis in runs else dim for axis, dim in enumerate(x.shape)]
    return te.compute(shape, element, "strided_slice")


def _written_ints(operand: Expr, argument: str) -> list[Dim] | None:
    """The fields of a tuple of integers, or None if only the running program has them."""
    ty = operand.ty
    if not isinstance(ty, AnyType) and not (
        isinstance(ty, TupleType)
        and all(type(field) is PrimType and field.dtype.is_integer for field in ty.fields)
    ):
        message = f"{argument} must be a tuple of integers, not {describe(operand)}"
        hint = "for tensors use R.dynamic_strided_slice"
        raise IRError("argument-type", message, hint, argument)
    return list(map(as_dim, operand.fields)) if isinstance(operand, Tuple) else None


def _runs(
    dims: Dims, is_inside: bool, axes: Sequence[Dim], *bounds: Iterable[Dim] | None
) -> dict[int, _Slice]:
    """The run on each axis, from the operands `begin`, `end` and `strides`."""
    columns = [[1] * len(axes) if each is None else list(map(as_dim, each)) for each in bounds]
    named = [axis for axis in map(as_dim, axes) if type(axis) is int]
    if len(named) < len(axes):
        raise IRError("argument-type", "axes must be constants", argument="axes")
    rows = zip(axes_of(named, len(dims), "axes"), *columns)
    return {axis: _run(dims[axis], begin, end, step, is_inside) for axis, begin, end, step in rows}


@operator(
    "strided_slice",
    samples=[
        case(f32(4, "n"), [1, 0], [1, -1], [1 << 62, 0], [2, -2]),
        case(i32("n", 3), [0], [-2], [9]),
        case(f16("n"), [0], [9], [0], [-2]),
    ],
)
def strided_slice(
    x: TensorType,
    axes: Expr,
    begin: Expr,
    end: Expr,
    strides: Expr | None = None,
    *,
    assume_inbound: bool = False,
) -> TensorType:
    """`x[begin:end:strides]`, as in Python, along each of `axes`.

    `assume_inbound` promises that the ends need no clamping, which keeps symbolic sizes simple.
    """
    given = {"axes": axes, "begin": begin, "end": end, "strides": strides}
    lists = {name: _written_ints(each, name) for name, each in given.items() if each is not None}
    if len({len(each) for each in lists.values() if each is not None}) > 1:
        raise IRError("argument-count", f"{', '.join(lists)} must have one length")
    dims = stated_dims(x.shape)
    if dims is None and lists["axes"] == []:
        return x
    if dims is None or lists["axes"] is None or None in lists.values():
        return tensor_of(None, x.dtype, x.ndim)
    runs = _runs(dims, assume_inbound, lists["axes"], *map(lists.get, ("begin", "end", "strides")))
    return TensorType([runs[a].length if a in runs else d for a, d in enumerate(dims)], x.dtype)


@strided_slice.reference
def _(
    x: np.ndarray, axes: Sequence[int], *bounds: Sequence[int], assume_inbound: bool
) -> np.ndarray:
    slices = [slice(None)] * x.ndim
    for axis, *ends in zip(axes, *filter(None, bounds)):
        slices[axis] = slice(*ends)
    return x[tuple(slices)]


@strided_slice.lowering
def _(
    _: TensorType,
    x: te.Tensor,
    axes: Sequence[Expr],
    begin: Sequence[Expr],
    end: Sequence[Expr],
    strides: Sequence[Expr] | None = None,
    *,
    assume_inbound: bool,
) -> te.Tensor:
    return _sliced(x, _runs(x.shape, assume_inbound, axes, begin, end, strides))


@strided_slice.gradient
def _(grad: Expr, _: Expr, x: Expr, *bounds: Tuple, assume_inbound: bool) -> Expr:
    """Each axis in turn is widened to its extent, with zeros around the run."""
    axes, *ends = (each.fields for each in bounds)
    for axis, (first, step, length) in _runs(
        x.shape, assume_inbound, axes, *[*ends, None][:3]
    ).items():
        if type(step) is int and step < 0:
            grad, first, step = flip(grad, axis), first + (length - 1) * step, -step
        zeros = R.zeros(replaced(grad.shape, axis, x.shape[axis]), grad.dtype)
        grad = slice_scatter(zeros, grad, first, first + length * step, step, axis)
    return grad


@operator(
    "dynamic_strided_slice",
    samples=[
        case(f32(5, "n"), i64(2, values=[9, 1]), i64(2, values=[-9, -1]), i64(2, values=[-2, 1]))
    ],
)
def dynamic_strided_slice(
    x: TensorType, begin: TensorType, end: TensorType, strides: TensorType
) -> TensorType:
    """`x[begin:end:strides]`, as in Python, from vectors with an element for each axis."""
    vectors = {"begin": begin, "end": end, "strides": strides} if x.ndim != -1 else {}
    for name, vector in vectors.items():
        dims = vector.dims or ()
        if not (len(dims) == 1 and arith.equal(dims[0], x.ndim) and vector.dtype in (None, INT64)):
            message = f"{name} must be a vector of {x.ndim} int64s, not {vector!r}"
            raise IRError("argument-type", message, argument=name)
    return tensor_of(None, x.dtype, x.ndim)


dynamic_strided_slice.reference(lambda x, *bounds: x[tuple(map(slice, *bounds))])


@dynamic_strided_slice.lowering
def _(_: TensorType, x: te.Tensor, begin: te.Tensor, end: te.Tensor, steps: te.Tensor) -> te.Tensor:
    def run(axis: int) -> _Slice:
        extent = x.shape[axis]
        # A stride beyond the extent selects one element whatever it is, and could overflow.
        step = te.maximum(te.minimum(steps[axis], extent + 1), -1 - extent)
        low = te.select(step < 0, dim_expr(-1), 0)
        first, stop = (
            te.minimum(te.maximum(te.select(at < 0, at + extent, at), low), extent + low)
            for at in (begin[axis], end[axis])
        )
        stride = te.maximum(te.maximum(step, -step), 1)
        length = (
            te.maximum(te.select(step < 0, first - stop, stop - first) + stride - 1, 0) // stride
        )
        length = te.checked(step != 0, length, "the stride of a slice cannot be 0")
        count = te.extent_from(te.compute((), lambda: length, "length"), "length")
        return _Slice(te.compute((), lambda: first, "first")[()], step, count)

    return _sliced(x, {axis: run(axis) for axis in range(x.ndim)})


@dynamic_strided_slice.decomposition
def _(x: Expr, *bounds: Expr) -> Expr:
    return calculus.as_take(lambda places: dynamic_strided_slice(places, *bounds), x)


def _replaced_run(data: Dims, src: Dims, axis: int, start: Expr, end: Expr, step: Expr) -> _Slice:
    stride = as_dim(step)
    message = "step must be positive, not {}"
    arith.require(stride > 0, message, stride, code="bad-attribute", sizes=False)
    run = _run(data[axis], as_dim(start), as_dim(end), stride)
    for wanted, found in zip(replaced(data, axis, run.length), src):
        require_equal(wanted, found, "the shapes of the slice and of src")
    return run


@operator(
    "slice_scatter",
    samples=[case(f32("n", 7), f32("n", 3), 1, 6, 2, 1), case(i32(4), i32(2), -2, 9, 1)],
)
def slice_scatter(
    input_tensor: TensorType, src: TensorType, start: Expr, end: Expr, step: Expr, *, axis: int = 0
) -> TensorType:
    """`input_tensor` with `src` in place of its slice `[start:end:step]` along `axis`."""
    for name, bound in (("start", start), ("end", end), ("step", step)):
        require_scalar(bound, name)
    axis_of(axis, input_tensor.ndim)
    common_dtype(input_tensor, src)
    if input_tensor.ndim != -1:
        require_rank(src, input_tensor.ndim, "src")
    if input_tensor.dims is not None and src.dims is not None:
        _replaced_run(input_tensor.dims, src.dims, axis, start, end, step)
    return input_tensor


@slice_scatter.reference
def _(x: np.ndarray, src: np.ndarray, start: int, end: int, step: int, *, axis: int) -> np.ndarray:
    result = x.copy()
    target = np.moveaxis(result, axis, 0)[start:end:step]
    np.copyto(target, np.moveaxis(src, axis, 0).reshape(target.shape))
    return result


@slice_scatter.lowering
def _(_: TensorType, x: te.Tensor, src: te.Tensor, *bounds: Expr, axis: int) -> te.Tensor:
    first, step, length = _replaced_run(x.shape, src.shape, axis, *bounds)

    def element(*indices: Expr) -> Expr:
        offset = indices[axis] - first
        is_new = te.all(offset >= 0, offset % step == 0, offset // step < length)
        return te.if_then_else(is_new, src[replaced(indices, axis, offset // step)], x[indices])

    return te.compute(x.shape, element, "slice_scatter")


@slice_scatter.gradient
def _(grad: Expr, _: Expr, x: Expr, src: Expr, *bounds: Expr, axis: int) -> Partials:
    kept = slice_scatter(grad, calculus.zeros_like(src), *bounds, axis)
    return kept, strided_slice(grad, [axis], *([each] for each in bounds))


@operator("flip", samples=[case(f32(2, "n"), -1), case(i32(3, 2), 0)])
def flip(data: TensorType, *, axis: int) -> TensorType:
    """The elements in reverse order along `axis`."""
    axis_of(axis, data.ndim)
    return data


flip.reference(lambda data, *, axis: np.flip(data, axis))


@flip.lowering
def _(_: TensorType, data: te.Tensor, *, axis: int) -> te.Tensor:
    last = data.shape[axis] - 1
    return te.compute(data.shape, lambda *i: data[replaced(i, axis, last - i[axis])], "flip")


flip.gradient(lambda grad, y, data, *, axis: flip(grad, axis))


_BATCHES = "the number of seq_lengths and the batch dimension"


@operator(
    "reverse_sequence",
    samples=[case(f32("n", 4), i32("n", low=0, high=6)), case(i32(3, 2, 2), i64(2), 0, -1)],
)
def reverse_sequence(
    data: TensorType, seq_lengths: TensorType, *, seq_axis: int = 1, batch_axis: int = 0
) -> TensorType:
    """`data` with the first `seq_lengths[b]` elements along `seq_axis` reversed in each batch."""
    require_rank(seq_lengths, 1, "seq_lengths")
    if seq_lengths.dtype not in (None, INT32, INT64):
        message = f"seq_lengths must be int32 or int64, not {seq_lengths.dtype}"
        raise IRError("dtype-mismatch", message, argument="seq_lengths")
    if axis_of(seq_axis, data.ndim, "seq_axis") == axis_of(batch_axis, data.ndim, "batch_axis"):
        raise IRError("repeated-axis", "seq_axis and batch_axis must differ", argument="seq_axis")
    if data.dims is not None and seq_lengths.dims is not None:
        require_equal(seq_lengths.dims[0], data.dims[batch_axis], _BATCHES)
    return data


@reverse_sequence.reference
def _(data: np.ndarray, lengths: np.ndarray, *, seq_axis: int, batch_axis: int) -> np.ndarray:
    result = data.copy()
    batches = np.moveaxis(result, (batch_axis, seq_axis), (0, 1))
    for sequence, length in zip(batches, np.maximum(lengths, 0), strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return result


@reverse_sequence.lowering
def _(
    _: TensorType, data: te.Tensor, lengths: te.Tensor, *, seq_axis: int, batch_axis: int
) -> te.Tensor:
    require_equal(lengths.shape[0], data.shape[batch_axis], _BATCHES)

    def element(*i: Expr) -> Expr:
        length = te.minimum(te.cast(lengths[i[batch_axis]], INT64), data.shape[seq_axis])
        source = te.select(i[seq_axis] < length, length - 1 - i[seq_axis], i[seq_axis])
        return data[replaced(i, seq_axis, source)]

    return te.compute(data.shape, element, "reverse_sequence")


reverse_sequence.gradient(
    lambda grad, y, x, lengths, **axes: reverse_sequence(grad, lengths, **axes)
)
