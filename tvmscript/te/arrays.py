"""Whole-tensor operations in NumPy's manner, from which operators' lowerings are composed.

Composing costs nothing: a backend inlines every stage that is not worth storing.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import overload

from tvmscript import arith
from tvmscript.ir import scalars
from tvmscript.ir.core import Condition, Expr, Scalar, StringImm, Var, prim_type
from tvmscript.ir.dtype import INT64
from tvmscript.ir.prim import intrinsic
from tvmscript.ir.types import Dim, Dims
from tvmscript.te import reductions
from tvmscript.te.broadcasting import broadcast_indices
from tvmscript.te.tensor import Extent, Index, Tensor, compute, elementwise
from tvmscript.tir.failures import CHECKED, IN_RANGE


def broadcast_to(data: Tensor, shape: Dims) -> Tensor:
    return compute(shape, lambda *i: data[broadcast_indices(data.shape, shape, i)], "broadcast_to")


def reduce(
    reducer: reductions.Reducer, data: Tensor, axes: Sequence[int], keepdims: bool = False
) -> Tensor:
    """Apply `te.sum`, `te.max` or their like along `axes`, which may count from the end."""
    reduced = sorted(axis % data.ndim for axis in axes)
    over = {axis: reductions.reduce_axis(data.shape[axis], f"k{axis}") for axis in reduced}
    kept = [axis for axis in range(data.ndim) if keepdims or axis not in over]

    def element(*indices: Var) -> Expr:
        at: dict[int, Index] = {**dict(zip(kept, indices)), **over}
        return reducer(data[[at[axis] for axis in range(data.ndim)]], list(over.values()))

    return compute([1 if a in over else data.shape[a] for a in kept], element, reducer.__name__)


def transpose(data: Tensor, axes: Sequence[int]) -> Tensor:
    order = [axis % data.ndim for axis in axes]
    shape = [data.shape[axis] for axis in order]
    return compute(shape, lambda *i: data[[i[order.index(a)] for a in range(len(i))]], "transpose")


def flat_index(indices: Sequence[Index], shape: Dims) -> Dim:
    """The position of an element in row-major order."""
    position: Dim = 0
    for index, extent in zip(indices, shape):
        position = position * extent + index
    return position


@overload
def unflatten_index(position: Expr, shape: Dims) -> list[Expr]: ...
@overload
def unflatten_index(position: Dim, shape: Dims) -> list[Dim]: ...
@overload
def unflatten_index(position: Index, shape: Dims) -> list[Index]: ...
def unflatten_index(position: Index, shape: Dims) -> Sequence[Index]:
    """The inverse of `flat_index`."""
    indices = []
    for extent in reversed(shape[1:]):
        extent = max(extent, 1) if type(extent) is int else extent  # An empty tensor is not read.
        indices.append(position % extent)
        position = position // extent
    return [position, *reversed(indices)] if shape else []


def reshape(data: Tensor, shape: Dims) -> Tensor:
    def element(*indices: Var) -> Expr:
        return data[unflatten_index(flat_index(indices, shape), data.shape)]

    return compute(shape, element, "reshape")


def pad(data: Tensor, before: Sequence[Dim], after: Sequence[Dim], value: Scalar = 0) -> Tensor:
    """`data` in a border of `value`. A backend may store `data` with the border already there."""
    if all(type(width) is int and width == 0 for width in (*before, *after)):
        return data
    fill = scalars.cast(value, data.dtype)

    def element(*indices: Var) -> Expr:
        inner = [index - width for index, width in zip(indices, before)]
        tests = [i >= 0 for i, width in zip(inner, before) if not arith.equal(width, 0)]
        tests += [i < n for i, n, w in zip(inner, data.shape, after) if not arith.equal(w, 0)]
        return scalars.if_then_else(scalars.all_of(*tests), data[inner], fill)

    shape = [extent + low + high for extent, low, high in zip(data.shape, before, after)]
    return compute(shape, element, "pad", attrs={"border": (tuple(before), tuple(after), fill)})


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`parts` one after another along `axis`. A backend may have them computed in their places."""
    # Simplified, or a tensor that grows step by step would have an ever longer sum for its length.
    lengths = (part.shape[axis] for part in parts)
    starts = [0, *accumulate(lengths, lambda start, length: arith.simplify(start + length))]

    def among(first: int, stop: int, indices: Sequence[Expr]) -> Expr:
        """Halving keeps the expression shallow however many parts there are."""
        if stop - first == 1:
            within = indices[axis] - starts[first]
            return parts[first][*indices[:axis], within, *indices[axis + 1 :]]
        middle = (first + stop) // 2
        halves = among(first, middle, indices), among(middle, stop, indices)
        return scalars.if_then_else(indices[axis] < starts[middle], *halves)

    shape = (*parts[0].shape[:axis], starts[-1], *parts[0].shape[axis + 1 :])
    attrs = {"seams": (axis, tuple(parts))}
    return compute(shape, lambda *i: among(0, len(parts), i), "concat", attrs=attrs)


@overload
def math_call(name: str, *operands: Scalar) -> Expr: ...
@overload
def math_call(name: str, *operands: Tensor | Scalar) -> Tensor | Expr: ...
def math_call(name: str, *operands: Tensor | Scalar) -> Tensor | Expr:
    """An intrinsic such as "exp", of scalars or of each element of tensors."""
    if any(isinstance(operand, Tensor) for operand in operands):
        return elementwise(lambda *values: math_call(name, *values), *operands, name=name)
    values = (
        scalars.matched(*map(scalars.scalar, operands))
        if len(operands) == 2
        else (scalars.scalar(*operands),)
    )
    is_test = name in ("isnan", "isinf", "isfinite")
    return intrinsic(name, "bool" if is_test else values[0].dtype, *values)


class MathFunction:
    """An intrinsic such as `te.exp`, of a scalar or of each element of a tensor."""

    def __init__(self, name: str) -> None:
        self.name, self.__name__ = name, name.replace("fabs", "abs")

    @overload
    def __call__(self, x: Scalar) -> Expr: ...
    @overload
    def __call__(self, x: Tensor) -> Tensor: ...
    def __call__(self, x: Tensor | Scalar) -> Tensor | Expr:
        return math_call(self.name, x)


def checked_index(index: Expr, extent: Dim) -> Expr:
    """An index read from data: in [-extent, extent) it wraps, otherwise it is an IndexError.

    After an error the program goes on with index 0 and throws its results away, so a lowering must
    also `require` that a tensor indexed this way is not empty unless the result is.
    """
    position = scalars.cast(index, INT64)
    if index.dtype.kind == "int":
        position = scalars.select(position < 0, position + extent, position)
    return intrinsic(
        "call_extern", INT64, StringImm(IN_RANGE), position, scalars.cast(extent, INT64)
    )


def checked(condition: Condition, value: Scalar, message: str) -> Expr:
    """`value`, unless `condition` on the data fails: then zero, and the program ends in a
    ValueError with `message`."""
    result = scalars.scalar(value)
    return intrinsic("call_extern", result.dtype, CHECKED, condition, result, message)


def extent_from(count: Tensor, name: str = "count") -> Extent:
    """A dimension whose value is that of `count`, a rank-0 int64 tensor that is not negative."""
    return Extent(name, prim_type(INT64), count)
