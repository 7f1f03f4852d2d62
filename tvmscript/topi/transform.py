"""Functions that make tensors, or move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

from tvmscript import arith, te
from tvmscript.ir import scalars
from tvmscript.ir.core import Scalar
from tvmscript.ir.types import Dim, ShapeExpr, as_dim
from tvmscript.ops.rules import axes_of, axis_of, require_choice
from tvmscript.te import Tensor
from tvmscript.topi.operators import as_tensor, require_default, result, results

_FAR = (1 << 63) - 1  # Past the end of any axis.


def full(shape: Sequence[Dim], dtype: str, fill_value: Tensor | Scalar) -> Tensor:
    return result("full", shape, as_tensor(fill_value, dtype), dtype)


def full_like(x: Tensor, fill_value: Tensor | Scalar) -> Tensor:
    return full(x.shape, x.dtype, fill_value)


def arange(
    start: Scalar, stop: Scalar | None = None, step: Scalar = 1, dtype: str = "float32"
) -> Tensor:
    return result("arange", start, stop, step, dtype)


def eye(n: Dim, m: Dim | None = None, k: int = 0, dtype: str = "float32") -> Tensor:
    return result("eye", n, m, k, dtype)


def one_hot(
    indices: Tensor, on_value: Scalar, off_value: Scalar, depth: int, axis: int, dtype: str
) -> Tensor:
    on, off = scalars.cast(on_value, dtype), scalars.cast(off_value, dtype)
    return result("one_hot", indices, on, off, depth, axis)


def shape(array: Tensor, dtype: str = "int32") -> Tensor:
    return result("shape_to_tensor", ShapeExpr(array.shape)).astype(dtype)


def tensor_size(array: Tensor, dtype: str = "int32") -> Tensor:
    return as_tensor(arith.product(array.shape), dtype)


def trilu(data: Tensor, k: Dim, upper: bool) -> Tensor:
    return result("triu" if upper else "tril", data, k)


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return result("where", condition.astype("bool"), x, y)


def reshape(a: Tensor, newshape: Sequence[Dim]) -> Tensor:
    return result("reshape", a, [*map(as_dim, newshape)])


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return result("permute_dims", a, axes or None)


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    first = axis_of(axis, a.ndim + 1)
    return result("expand_dims", a, range(first, first + num_newaxis))


def expand_like(a: Tensor, shape_like: Tensor, axis: Sequence[int]) -> Tensor:
    return result("broadcast_to", result("expand_dims", a, axis), shape_like.shape)


def squeeze(a: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    ones = [at for at, dim in enumerate(a.shape) if type(dim) is int and dim == 1]
    return result("squeeze", a, ones if axis is None else axis)


def flip(a: Tensor, axis: int = 0) -> Tensor:
    return result("flip", a, axis)


def reverse_sequence(
    a: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0
) -> Tensor:
    return result("reverse_sequence", a, seq_lengths, seq_axis, batch_axis)


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    return result("concat", a_tuple, axis)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return result("stack", tensors, axis)


def split(ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    return results("split", ary, indices_or_sections, axis)


def repeat(a: Tensor, repeats: int, axis: int) -> Tensor:
    return result("repeat", a, repeats, axis)


def tile(a: Tensor, reps: Sequence[int]) -> Tensor:
    return result("tile", a, reps)


def meshgrid(a_tuple: Sequence[Tensor], indexing: str) -> list[Tensor]:
    return results("meshgrid", a_tuple, indexing)


def strided_slice(
    a: Tensor,
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[Dim] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Tensor:
    """As in TVM, constant ends are clamped even under `assume_inbound`."""
    require_choice(slice_mode, ("end", "size"), "slice_mode")
    axes = list(range(len(begin)) if axes is None else axes)
    starts, stops = [*map(as_dim, begin)], [*map(as_dim, end)]
    steps = [*(strides or ()), *[1] * len(axes)][: len(axes)]
    if slice_mode == "size":
        steps = [1] * len(axes)
        stops = [_FAR if type(n) is int and n < 0 else at + n for at, n in zip(starts, stops)]
    is_symbolic = any(type(each) is not int for each in (*starts, *stops))
    return result("strided_slice", a, axes, starts, stops, steps, assume_inbound and is_symbolic)


def slice_scatter(
    input_tensor: Tensor, src: Tensor, start: Dim, end: Dim, step: Dim, axis: int
) -> list[Tensor]:
    return results("slice_scatter", input_tensor, src, start, end, step, axis)


def take(
    a: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "fast"
) -> Tensor:
    require_default(batch_dims, 0, "batch_dims")
    return result("take", result("flatten", a) if axis is None else a, indices, axis or 0, mode)


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    return result("gather_elements", data, indices, axis)


def _coordinates_last(indices: Tensor) -> Tensor:
    """Here the coordinates of an element lie along the first axis, and in Relax along the last."""
    return te.transpose(indices.astype("int64"), [*range(1, indices.ndim), 0])


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return result("gather_nd", a, _coordinates_last(indices), batch_dims)


def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    return result("index_tensor", data, indices)


index_tensor = adv_index


def index_put(
    data: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    return result("index_put", data, indices, values, accumulate)


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> Tensor:
    return result("scatter_elements", data, indices, updates, axis, reduction)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    return result("scatter_nd", data, _coordinates_last(indices), updates, mode)


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return result("matmul", swapped(a, transp_a), swapped(b, transp_b))


def swapped(matrices: Tensor, is_wanted: bool) -> Tensor:
    """`matrices` with their last two axes exchanged, if that is wanted."""
    return te.transpose(matrices, [*range(matrices.ndim - 2), -1, -2]) if is_wanted else matrices


def tensordot(a: Tensor, b: Tensor, axes: int | Sequence[int | Sequence[int]]) -> Tensor:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    of_a, of_b = (
        axes_of([each] if isinstance(each, int) else each, operand.ndim)
        for each, operand in zip(pair, (a, b), strict=True)
    )
    left, right = ascii_lowercase[: a.ndim], list(ascii_uppercase[: b.ndim])
    for i, j in zip(of_a, of_b, strict=True):
        right[j] = left[i]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return result("einsum", operand, subscripts)
