"""Joining tensors, splitting one, and repeating its elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from tvmscript import arith, te
from tvmscript.ir.core import Expr, TupleType, Type
from tvmscript.ir.dtype import DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Tuple
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import MAX_RANK, Dim, Dims, TensorType, as_dim, dim_expr
from tvmscript.ops.declaration import R, operator
from tvmscript.ops.parameters import Ints, IntsOrInt, Tensors
from tvmscript.ops.rules import (
    axis_of,
    common_dtype,
    replaced,
    require_choice,
    require_equal,
    stated_dims,
    tensor_of,
)
from tvmscript.ops.samples import boolean, case, f16, f32, i32, i64
from tvmscript.ops.tensor.reshape import expanded, flattened

# Each part is a field of the result's type, so a short text could otherwise ask for any memory.
MAX_SECTIONS = 64 * MAX_RANK


def _joint_dtype(tensors: Tensors) -> DataType | None:
    if not tensors:
        raise IRError("argument-count", "at least one tensor is needed", argument="tensors")
    known = [each for each in tensors if each.dtype is not None]
    dtype = common_dtype(*known) if known else None
    return dtype if len(known) == len(tensors) else None


def _joint_rank(tensors: Tensors) -> int:
    ranks = sorted({each.ndim for each in tensors} - {-1})
    if len(ranks) > 1:
        message = f"the tensors must have one rank, not {' and '.join(map(str, ranks))}"
        raise IRError("rank-mismatch", message, argument="tensors")
    return ranks[0] if ranks else -1


def _agree(shapes: Sequence[Dims], but_for: int | None = None) -> bool:
    """Whether the shapes are known to be the same outside one axis; an error if they are not."""
    answers = [
        require_equal(dims[0], other, f"the tensors' dimensions on axis {axis}")
        for axis, dims in enumerate(zip(*shapes))
        if axis != but_for
        for other in dims[1:]
    ]
    return all(answers)


def _joint_shapes(tensors: Tensors, but_for: int | None = None) -> list[Dims] | None:
    """The shapes, if they are known to agree. As in TVM, one that a variable holds is checked
    against the others but not joined with them."""
    shapes = [dims for each in tensors if (dims := stated_dims(each.shape)) is not None]
    are_written = len(tensors) == 1 or all(each.dims is not None for each in tensors)
    return shapes if _agree(shapes, but_for) and are_written and shapes else None


@operator(
    "concat",
    samples=[case([f32(2, "n"), f32(2, 3), f32(2, "m")], -1), case([i32(0), i32(4)], None)],
)
def concat(tensors: Tensors, *, axis: int | None = 0) -> TensorType:
    """The tensors one after another along `axis`. With None they must be vectors."""
    dtype, ndim = _joint_dtype(tensors), _joint_rank(tensors)
    if axis is None and ndim not in (-1, 1):
        raise IRError(
            "rank-mismatch", f"axis=None is for vectors, not rank {ndim}", argument="axis"
        )
    along = axis_of(axis or 0, ndim)
    if len(tensors) == 1:
        return tensors[0]
    if ndim == -1:
        return tensor_of(None, dtype, 1 if axis is None else -1)
    shapes = _joint_shapes(tensors, along)
    if shapes is None:
        return tensor_of(None, dtype, ndim)
    first, *others = lengths = [dims[along] for dims in shapes]
    is_uniform = all(structural_equal(dim_expr(first), dim_expr(each)) for each in others)
    total = first * len(lengths) if is_uniform else sum(others, first)
    return TensorType(replaced(shapes[0], along, total), dtype)


concat.reference(lambda tensors, *, axis: np.concatenate(tensors, axis))


def _concatenated(parts: Sequence[te.Tensor], axis: int) -> te.Tensor:
    axis %= parts[0].ndim
    _agree([part.shape for part in parts], axis)
    return te.concatenate(parts, axis)


concat.lowering(lambda _, tensors, *, axis: _concatenated(tensors, axis or 0))


@concat.gradient
def _(grad: Expr, _: Expr, tensors: Expr, *, axis: int | None) -> Expr:
    along = axis or 0
    ends = [*accumulate(each.shape[along] for each in tensors)]
    if len(ends) > 1 and all(type(end) is int for end in ends):
        return split(grad, ends[:-1], along)
    runs = pairwise([0, *ends])
    return Tuple(R.strided_slice(grad, [along], [a], [b], assume_inbound=True) for a, b in runs)


@operator("stack", samples=[case([f32(2, "n")] * 3, -1), case([boolean(), boolean()])])
def stack(tensors: Tensors, *, axis: int | None = 0) -> TensorType:
    """Tensors of one shape, side by side along a new `axis`."""
    dtype, ndim = _joint_dtype(tensors), _joint_rank(tensors)
    if ndim == -1:
        return TensorType(None, dtype)
    along = axis_of(axis or 0, ndim + 1)
    shapes = _joint_shapes(tensors)
    if shapes is None:
        return tensor_of(None, dtype, ndim + 1)
    return TensorType((*shapes[0][:along], len(tensors), *shapes[0][along:]), dtype)


stack.reference(lambda tensors, *, axis: np.stack(tensors, axis or 0))


@stack.lowering
def _(_: TensorType, tensors: Sequence[te.Tensor], *, axis: int | None) -> te.Tensor:
    return _concatenated([expanded(each, [axis or 0]) for each in tensors], axis or 0)


@stack.decomposition
def _(tensors: Expr, *, axis: int | None) -> Expr:
    return concat([R.expand_dims(each, axis or 0) for each in tensors], axis or 0)


def _parts(extent: Dim, cuts: Ints | int) -> list[tuple[Dim, Dim]]:
    """Where each part of a split starts, and its length."""
    if isinstance(cuts, int):
        length = arith.simplify(ceil_divide(extent, cuts))
        last = arith.simplify(extent - length * (cuts - 1))
        message = "cannot split a dimension of {} into {} parts of {}"
        arith.require(last >= 0, message, extent, cuts, length)
        return [(length * at, length if at < cuts - 1 else last) for at in range(cuts)]
    ends = [0, *(te.minimum(max(cut, 0), extent) for cut in cuts), extent]
    return [(a, arith.simplify(te.maximum(b - a, 0))) for a, b in pairwise(ends)]


@operator(
    "split",
    samples=[case(f32(2, "n"), [1, 3], 1), case(i32(7, 2), 3), case(f16(4), 1)],
)
def split(x: TensorType, *, indices_or_sections: IntsOrInt, axis: int = 0) -> Type:
    """`x` cut along `axis` at the given indices, or into a number of parts.

    The parts are equal but for the last, which may be shorter. A single part is not a tuple.
    """
    cuts, along = indices_or_sections, axis_of(axis, x.ndim)
    count = cuts if isinstance(cuts, int) else len(cuts) + 1
    if not 0 < count <= MAX_SECTIONS:
        message = f"the number of parts is from 1 to {MAX_SECTIONS}, not {count}"
        raise IRError("bad-attribute", message, argument="indices_or_sections")
    if count == 1:
        return x
    if x.dims is None:
        return TupleType((tensor_of(None, x.dtype, x.ndim),) * count)
    lengths = [length for _, length in _parts(x.dims[along], cuts)]
    return TupleType(tuple(TensorType(replaced(x.dims, along, n), x.dtype) for n in lengths))


@split.reference
def _(
    x: np.ndarray, *, indices_or_sections: Ints | int, axis: int
) -> np.ndarray | tuple[np.ndarray, ...]:
    cuts = indices_or_sections
    if isinstance(cuts, int):
        length = -(-x.shape[axis] // cuts)
        cuts = tuple(part * length for part in range(1, cuts))
    parts = np.split(x, [max(cut, 0) for cut in cuts], axis)
    return tuple(parts) if len(parts) > 1 else x


@split.lowering
def _(
    _: Type, x: te.Tensor, *, indices_or_sections: Ints | int, axis: int
) -> te.Tensor | tuple[te.Tensor, ...]:
    def part(start: Dim, length: Dim) -> te.Tensor:
        shape = replaced(x.shape, axis, length)
        return te.compute(shape, lambda *i: x[replaced(i, axis, i[axis] + start)], "split")

    parts = tuple(part(*each) for each in _parts(x.shape[axis], indices_or_sections))
    return parts if len(parts) > 1 else x


@split.gradient
def _(grad: Expr, _: Expr, x: Expr, *, indices_or_sections: Ints | int, axis: int) -> Expr:
    cuts = indices_or_sections
    if isinstance(cuts, int) or list(cuts) == sorted(cuts):
        return concat(grad, axis) if isinstance(grad.ty, TupleType) else grad
    total = calculus.zeros_like(x)  # Cuts that do not ascend make parts that overlap.
    for part, (start, length) in zip(grad, _parts(x.shape[axis], cuts)):
        total += R.slice_scatter(calculus.zeros_like(x), part, start, start + length, 1, axis)
    return total


def _require_counts(*repeats: int) -> None:
    if any(count < 0 for count in repeats):
        message = f"cannot repeat {min(repeats)} times"
        raise IRError("bad-attribute", message, argument="repeats")


def _times(dim: Dim, count: int) -> Dim:
    return arith.simplify(as_dim(dim * count))


@operator("repeat", samples=[case(f32(2, "n"), 3, -1), case(i64(2, 2), 2), case(f32(3), 0)])
def repeat(data: TensorType, *, repeats: int, axis: int | None = None) -> TensorType:
    """Each element `repeats` times in a row along `axis`; with None, of the flattened tensor."""
    _require_counts(repeats)
    if axis is None:
        dims = None if data.dims is None else [arith.simplify(arith.product(data.dims) * repeats)]
        return tensor_of(dims, data.dtype, 1)
    along = axis_of(axis, data.ndim)
    if data.dims is None:
        return data if repeats == 1 else tensor_of(None, data.dtype, data.ndim)
    return TensorType(replaced(data.dims, along, _times(data.dims[along], repeats)), data.dtype)


repeat.reference(lambda data, *, repeats, axis: np.repeat(data, repeats, axis))


@repeat.lowering
def _(_: TensorType, data: te.Tensor, *, repeats: int, axis: int | None) -> te.Tensor:
    x, along = (flattened(data), 0) if axis is None else (data, axis)
    shape = replaced(x.shape, along, _times(x.shape[along], repeats))
    return te.compute(shape, lambda *i: x[replaced(i, along, i[along] // (repeats or 1))], "repeat")


@repeat.gradient
def _(grad: Expr, _: Expr, data: Expr, *, repeats: int, axis: int | None) -> Expr:
    after = data.ndim if axis is None else axis % data.ndim + 1
    copies = calculus.reshaped(grad, (*data.shape[:after], repeats, *data.shape[after:]))
    return R.sum(copies, after)


def _tiled_dims(dims: Dims, repeats: Ints) -> list[Dim]:
    rank = max(len(dims), len(repeats))
    padded = ((1,) * (rank - len(each)) + each for each in (dims, repeats))
    return list(map(_times, *padded))


@operator("tile", samples=[case(f32("n", 2), [2, 1, 3]), case(i32(2, 3), 2)])
def tile(data: TensorType, *, repeats: Ints) -> TensorType:
    """Copies of the whole tensor, as many along each of the last axes as `repeats` says."""
    _require_counts(*repeats)
    if data.dims is not None:
        return TensorType(_tiled_dims(data.dims, repeats), data.dtype)
    if len(repeats) <= data.ndim and set(repeats) <= {1}:
        return data
    return tensor_of(None, data.dtype, -1 if data.ndim == -1 else max(data.ndim, len(repeats)))


tile.reference(lambda data, *, repeats: np.tile(data, repeats))


@tile.lowering
def _(_: TensorType, data: te.Tensor, *, repeats: Ints) -> te.Tensor:
    shape = _tiled_dims(data.shape, repeats)
    new = len(shape) - data.ndim

    def element(*indices: Expr) -> Expr:
        own = zip(indices[new:], data.shape, shape[new:])
        return data[[i if arith.equal(dim, full) else i % dim for i, dim, full in own]]

    return te.compute(shape, element, "tile")


@tile.gradient
def _(grad: Expr, y: Expr, data: Expr, *, repeats: Ints) -> Expr:
    counts, dims = ((1,) * (y.ndim - len(each)) + each for each in (repeats, data.shape))
    copies = calculus.reshaped(grad, [dim for pair in zip(counts, dims) for dim in pair])
    return calculus.reshaped(R.sum(copies, range(0, copies.ndim, 2)), data.shape)


def _grid_axes(count: int, indexing: str) -> list[int]:
    """The axis of a mesh along which each vector runs. The mapping is its own inverse."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))


@operator("meshgrid", samples=[case([f32("n"), f32(2), f32(3)]), case([i32(2), i32(3)], "xy")])
def meshgrid(tensors: Tensors, *, indexing: str = "ij") -> TupleType:
    """Each vector broadcast along the axes of the others. "xy" swaps the first two axes."""
    require_choice(indexing, ("ij", "xy"), "indexing")
    dtype = _joint_dtype(tensors) or next((each.dtype for each in tensors if each.dtype), None)
    if any(each.ndim != 1 for each in tensors):
        raise IRError("rank-mismatch", "each tensor must be a vector", argument="tensors")
    lengths = [each.dims[0] for each in tensors if each.dims and each.dtype]
    is_known = len(lengths) == len(tensors)
    dims = [lengths[at] for at in _grid_axes(len(tensors), indexing)] if is_known else None
    return TupleType((tensor_of(dims, dtype, len(tensors)),) * len(tensors))


meshgrid.reference(lambda tensors, *, indexing: tuple(np.meshgrid(*tensors, indexing=indexing)))


@meshgrid.lowering
def _(_: Type, tensors: Sequence[te.Tensor], *, indexing: str) -> tuple[te.Tensor, ...]:
    axes = _grid_axes(len(tensors), indexing)
    shape = [tensors[at].shape[0] for at in axes]

    def spread(vector: te.Tensor, axis: int) -> te.Tensor:
        return te.compute(shape, lambda *i: vector[i[axis]], "meshgrid")

    return tuple(map(spread, tensors, axes))


@meshgrid.gradient
def _(grad: Expr, *_: Expr, indexing: str) -> Expr:
    meshes = list(grad)
    axes = _grid_axes(len(meshes), indexing)
    return Tuple(R.sum(mesh, sorted({*axes} - {axis})) for mesh, axis in zip(meshes, axes))
