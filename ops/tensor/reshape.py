"""The same elements under another shape or order of axes, and broadcasting with its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dim, Dims, ShapeExpr, TensorType, as_dim
from tvmscript.ops.declaration import R, operator
from tvmscript.ops.parameters import Ints, Shape
from tvmscript.ops.rules import (
    axes_of,
    require_sizes,
    shaped_by,
    stated_dims,
    tensor_of,
)
from tvmscript.ops.samples import boolean, case, f16, f32, i32, i64
from tvmscript.ops.sugar import typed
from tvmscript.ops.sums import array_sum
from tvmscript.te.tensor import UnstatedDim


def _is(dim: Dim, value: int) -> bool:
    return type(dim) is int and dim == value


def _factors(dims: Dims) -> tuple[int, list[int]]:
    """The product of the constant dimensions, and the identities of the others."""
    constant = math.prod([dim for dim in dims if type(dim) is int])
    return constant, sorted([id(dim) for dim in dims if type(dim) is not int])


def _require_same_count(old: Dims, new: Dims) -> None:
    if _factors(old) == _factors(new):  # Most reshapes keep the symbolic dimensions.
        return
    counts = arith.product(old), arith.product(new)
    message = "cannot reshape {} elements to a shape that holds {}"
    arith.require(counts[0] == counts[1], message, *counts)


def reshaped_back(grad: Expr, _: Expr, x: Expr, *operands: Expr, **attrs: object) -> Expr:
    """The gradient rule of an operator that keeps the elements in their order."""
    return reshape.call(grad, x.shape)


@operator(
    "reshape",
    samples=[case(f32("n", 6), (-1, 2, 3)), case(i32(2, 3, 4), (0, -1)), case(f16(0, 2), (-1, 4))],
)
def reshape(x: TensorType, shape: Shape) -> TensorType:
    """The elements in row-major order, under `shape`.

    In a shape that is written out, -1 stands for what is left and 0 for the dimension of `x`.
    """
    old, new = stated_dims(x.shape), stated_dims(shape)
    if old is not None and new is not None:
        _require_same_count(old, new)
    return TensorType(shape if new is None else new, x.dtype)


@reshape.constructor
def _(x: Expr, shape: Dim | Sequence[Dim]) -> Call:
    call = reshape.call(x, shape)
    data, target = call.args
    written = target.ty.dims or () if isinstance(target, ShapeExpr) else ()
    if all(type(dim) is not int or dim > 0 for dim in written):
        return call
    old = stated_dims(getattr(typed(data).ty, "shape", None))
    if old is None:
        message = "0 and -1 in a shape need a tensor whose shape is known"
        hint = "name its dimensions with R.match_cast"
        raise IRError("unknown-shape", message, hint, "shape")
    return reshape.call(data, _resolved(old, written))


def _resolved(old: Dims, written: Dims) -> Dims:
    new = [old[i] if _is(dim, 0) and i < len(old) else dim for i, dim in enumerate(written)]
    negative = [dim for dim in new if type(dim) is int and dim < 0]
    if not negative:
        # An empty result prints with a 0, which has to read back as itself.
        is_emptied = _is(arith.product(old), 0) and not _is(arith.product(new), 0)
        return written if is_emptied else tuple(new)
    if negative != [-1]:
        message = f"only one dimension can be -1, and none less, but the shape is {written}"
        raise IRError("negative-dimension", message, argument="shape")
    left, divisors = list(old), []
    for dim in new:
        same = [at for at, own in enumerate(left) if type(own) is not int and arith.equal(own, dim)]
        if same:
            del left[same[0]]
        elif not _is(dim, -1):
            divisors.append(dim)
    if _is(arith.product(divisors), 0):
        raise IRError("shape-mismatch", "-1 could be any size beside a 0", argument="shape")
    rest = arith.simplify(as_dim(arith.product(left) // arith.product(divisors)))
    return tuple(rest if _is(dim, -1) else dim for dim in new)


@reshape.reference
def _(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    require_sizes(shape)
    return x.reshape(shape)


@reshape.lowering
def _(_: TensorType, x: te.Tensor, shape: Dims) -> te.Tensor:
    require_sizes(shape)
    _require_same_count(x.shape, shape)
    return te.reshape(x, shape)


reshape.gradient(reshaped_back)


@operator("flatten", samples=[case(f32(2, "n", 3)), case(i64())])
def flatten(x: TensorType) -> TensorType:
    """All elements in one dimension."""
    if x.ndim in (0, 1):
        return x if x.ndim else TensorType((1,), x.dtype)
    return tensor_of(None if x.dims is None else (arith.product(x.dims),), x.dtype, 1)


def flattened(x: te.Tensor) -> te.Tensor:
    return x if x.ndim == 1 else te.reshape(x, (arith.product(x.shape),))


flatten.reference(lambda x: x.reshape(x.size))
flatten.lowering(lambda _, x: flattened(x))
flatten.gradient(reshaped_back)


def _order(axes: Ints | None, ndim: int) -> Sequence[int]:
    return range(ndim)[::-1] if axes is None else axes_of(axes, ndim, "axes")


@operator("permute_dims", samples=[case(f32(2, "n", 3), [1, -1, 0]), case(boolean(2, 3))])
def permute_dims(x: TensorType, *, axes: Ints | None = None) -> TensorType:
    """The axes of `x` in the order `axes`; by default, reversed."""
    if axes is not None and len(axes) != x.ndim:
        rank = "is not known" if x.ndim == -1 else f"is {x.ndim}"
        message = f"axes names {len(axes)} axes, but the rank of x {rank}"
        raise IRError("rank-mismatch", message, argument="axes")
    order = _order(axes, x.ndim)
    if x.ndim != -1 and list(order) == sorted(order):
        return x
    return tensor_of(x.dims and [x.dims[axis] for axis in order], x.dtype, x.ndim)


permute_dims.reference(lambda x, *, axes: np.transpose(x, axes))
permute_dims.lowering(lambda _, x, *, axes: te.transpose(x, _order(axes, x.ndim)))


@permute_dims.gradient
def _(grad: Expr, _: Expr, x: Expr, *, axes: Ints | None) -> Expr:
    inverse = None if axes is None else [*map(_order(axes, x.ndim).index, range(x.ndim))]
    return permute_dims(grad, inverse)


def _with_ones(items: Sequence[Dim], axes: Sequence[int], one: int) -> list[Dim]:
    """`items` with `one` put in so that it ends up at each of `axes`."""
    rest, new = iter(items), set(axes)
    return [one if axis in new else next(rest) for axis in range(len(items) + len(axes))]


def _without(items: Sequence[Dim], axes: Sequence[int]) -> list[Dim]:
    return [item for axis, item in enumerate(items) if axis not in axes]


@operator("expand_dims", samples=[case(f32(2, "n"), [0, -1]), case(i32(), 0)])
def expand_dims(x: TensorType, *, axis: Ints) -> TensorType:
    """`x` with a dimension of 1 at each `axis` of the result."""
    if not axis:
        return x
    if x.ndim == -1:
        return TensorType(None, x.dtype)
    axes = axes_of(axis, x.ndim + len(axis))
    dims = None if x.dims is None else _with_ones(x.dims, axes, 1)
    return tensor_of(dims, x.dtype, x.ndim + len(axis))


def expanded(x: te.Tensor, axis: Sequence[int]) -> te.Tensor:
    axes = axes_of(axis, x.ndim + len(axis))
    return te.compute(_with_ones(x.shape, axes, 1), lambda *i: x[_without(i, axes)], "expand_dims")


expand_dims.reference(lambda x, *, axis: np.expand_dims(x, axis))
expand_dims.lowering(lambda _, x, *, axis: expanded(x, axis))
expand_dims.gradient(lambda grad, y, x, *, axis: R.squeeze(grad, axis))


def _squeezed_axes(dims: Dims, axis: Ints | None) -> list[int]:
    if axis is None:
        return [at for at, dim in enumerate(dims) if _is(dim, 1)]
    return [at for at in axes_of(axis, len(dims)) if type(dims[at]) is not int or dims[at] == 1]


@operator("squeeze", samples=[case(f32(1, "n", 1), [0, -1]), case(i32(1, 3, 1)), case(f16(2), 0)])
def squeeze(x: TensorType, *, axis: Ints | None = None) -> TensorType:
    """`x` without its dimensions of 1, or those of them that `axis` names.

    A symbolic dimension that is named has to be 1.
    """
    dims = stated_dims(x.shape)
    if axis == ():
        return x
    is_static = dims is not None and all(type(dim) is int for dim in dims)
    if x.ndim == -1 or (axis is None and not is_static):
        return TensorType(None, x.dtype)
    if dims is None:
        return tensor_of(None, x.dtype, x.ndim - len(axes_of(axis or (), x.ndim)))
    axes = _squeezed_axes(dims, axis)
    if not axes:
        return x
    if x.dims is None:
        return tensor_of(None, x.dtype, -1 if axis is None else x.ndim - len(axes))
    return TensorType(_without(dims, axes), x.dtype)


@squeeze.reference
def _(x: np.ndarray, *, axis: Ints | None) -> np.ndarray:
    return np.squeeze(x, None if axis is None else tuple(at for at in axis if x.shape[at] == 1))


@squeeze.lowering
def _(result: TensorType, x: te.Tensor, *, axis: Ints | None) -> te.Tensor:
    if axis is None and any(type(dim) is not int for dim in x.shape):
        message = "the rank of this R.squeeze depends on the sizes that the program is run with"
        raise IRError("unknown-rank", message, "name the axes to remove")
    is_all_named = axis is not None and result.ndim == x.ndim - len(axis)
    axes = axes_of(axis, x.ndim) if axis and is_all_named else _squeezed_axes(x.shape, axis)
    for at in axes:
        arith.require(x.shape[at] == 1, "cannot squeeze a dimension of {}", x.shape[at])
    return te.compute(_without(x.shape, axes), lambda *i: x[_with_ones(i, axes, 0)], "squeeze")


squeeze.gradient(reshaped_back)


def require_broadcasts(small: Dims, large: Dims) -> None:
    """`small` must broadcast to exactly `large`."""
    if len(small) > len(large):
        raise IRError("rank-mismatch", f"cannot broadcast the shape {small} to {large}")
    for own, full in zip(reversed(small), reversed(large)):
        message = "cannot broadcast a dimension of {} to {}"
        if own is not full:
            arith.require((own == 1) | (own == full), message, own, full)


@operator("broadcast_to", samples=[case(f32(3, 1), (2, 3, 4)), case(i32(), (0, 2))])
def broadcast_to(x: TensorType, shape: Shape) -> TensorType:
    """`x` repeated along its dimensions of 1, and new leading ones, to fill `shape`."""
    if -1 < shape.ty.ndim < x.ndim:
        message = f"cannot broadcast a tensor of rank {x.ndim} to rank {shape.ty.ndim}"
        raise IRError("rank-mismatch", message, argument="shape")
    old, new = stated_dims(x.shape), stated_dims(shape)
    if old is not None and new is not None:
        require_broadcasts(old, new)
    return shaped_by(shape, x.dtype)


broadcast_to.reference(lambda x, shape: np.broadcast_to(x, shape))


@broadcast_to.lowering
def _(_: TensorType, x: te.Tensor, shape: Dims) -> te.Tensor:
    require_sizes(shape)
    require_broadcasts(x.shape, shape)
    return te.broadcast_to(x, shape)


broadcast_to.gradient(lambda grad, y, x, shape: grad, broadcasts=True)


def _require_collapses(data: TensorType, shape: Expr | None) -> None:
    """Like TVM, and unlike other rules, this refuses two symbolic dimensions that may differ."""
    old, new = stated_dims(data.shape) or (), stated_dims(shape) or ()
    for full, own in zip(reversed(old), reversed(new)):
        is_unstated = isinstance(own, UnstatedDim) or isinstance(full, UnstatedDim)
        if not (is_unstated or _is(own, 1) or arith.equal(full, own)):
            raise IRError("shape-mismatch", f"cannot sum the shape {old} down to {new}")


def _summed_to(data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    np.broadcast_to(np.empty(shape, bool), data.shape)  # Raises unless the shapes suit.
    padded = (1,) * (data.ndim - len(shape)) + shape
    axes = tuple(axis for axis, dim in enumerate(padded) if dim == 1)
    return array_sum(data, axes).reshape(shape)


def _collapsed(data: te.Tensor, shape: Dims) -> te.Tensor:
    require_broadcasts(shape, data.shape)
    new = data.ndim - len(shape)
    # An axis is read at `index + k`, where one of the two is always 0.
    extents = [*data.shape[:new]] + [
        1 if arith.equal(own, full) else as_dim(te.select(own == 1, full, 1))
        for own, full in zip(shape, data.shape[new:])
    ]
    over = {
        at: te.reduce_axis(size, f"k{at}") for at, size in enumerate(extents) if not _is(size, 1)
    }

    def element(*indices: Expr) -> Expr:
        own = enumerate((0,) * new + indices)
        where = [over[at].var + index if at in over else index for at, index in own]
        return te.sum(data[where], list(over.values()))

    return te.compute(shape, element, "collapse_sum")


def _broadcast_back(grad: Expr, _: Expr, data: Expr, target: Expr) -> Expr:
    return calculus.broadcast_like(grad, data)


@operator("collapse_sum_to", samples=[case(f32("n", 3, 4), (3, 1)), case(i32(2, 2), ())])
def collapse_sum_to(data: TensorType, shape: Shape) -> TensorType:
    """`data` summed along the axes that broadcasting from `shape` would stretch."""
    _require_collapses(data, shape)
    return shaped_by(shape, data.dtype)


collapse_sum_to.reference(_summed_to)
collapse_sum_to.lowering(lambda _, data, shape: _collapsed(data, shape))
collapse_sum_to.gradient(_broadcast_back)


@operator("collapse_sum_like", samples=[case(f32(2, 3, "n"), f32(1, "n"))])
def collapse_sum_like(data: TensorType, collapse_target: TensorType) -> TensorType:
    """`R.collapse_sum_to` the shape of `collapse_target`."""
    _require_collapses(data, collapse_target.shape)
    return tensor_of(collapse_target.shape, data.dtype, collapse_target.ndim)


collapse_sum_like.reference(lambda data, target: _summed_to(data, target.shape))
collapse_sum_like.lowering(lambda _, data, target: _collapsed(data, target.shape))
collapse_sum_like.gradient(_broadcast_back)
