"""What the operators' gradient rules share. All of it builds Relax calls, and binds none."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from string import ascii_lowercase

from tvmscript import arith
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, TupleType, Type
from tvmscript.ir.dtype import FLOAT32, INT64, DataType
from tvmscript.ir.relax import Tuple, const
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import R
from tvmscript.ops.rules import type_of
from tvmscript.ops.sugar import typed
from tvmscript.ops.tensor.reshape import reshape
from tvmscript.runtime.numerics import is_narrow_float


def dims_of(x: Expr) -> Dims | None:
    return getattr(typed(x).ty, "dims", None)


def number(value: float | Expr, like: Expr) -> Expr:
    """A tensor of rank 0 with the dtype of `like`, from a number or a scalar such as a size."""
    if isinstance(value, prim.IntImm | prim.FloatImm):
        value = value.value
    if isinstance(value, Expr):
        return R.add(const(0, like.dtype), scalars.cast(value, like.dtype))
    return const(value, like.dtype)


def zeros_like(x: Expr) -> Expr:
    """In a tuple, what is not a tensor becomes the empty tuple."""
    ty = type_of(typed(x))
    if isinstance(ty, TensorType):
        return R.zeros_like(x) if ty.dims is None else R.zeros(ty.dims, x.dtype)
    return Tuple(map(zeros_like, x) if isinstance(ty, TupleType) else ())


def converted(x: Expr, dtype: DataType) -> Expr:
    return x if x.dtype is dtype else R.astype(x, dtype)


def converted_to(x: Expr, ty: Type) -> Expr:
    """`x` with the dtypes of `ty`, which may be a tuple's."""
    if type(x) is Tuple and isinstance(ty, TupleType):
        return Tuple(map(converted_to, x.fields, ty.fields))
    return converted(x, ty.dtype) if isinstance(ty, TensorType) and ty.dtype else x


def widened(x: Expr) -> Expr:
    """Narrow floats hold neither a large count nor a sum of squares."""
    ty = typed(x).ty
    is_narrow = isinstance(ty, TensorType) and ty.dtype and is_narrow_float(ty.dtype)
    return R.astype(x, FLOAT32) if is_narrow else x


def summed_to(partial: Expr, x: Expr) -> Expr:
    """The gradient for `x`, from that for a broadcast of it."""
    if arith.same_dims(dims_of(partial), dims := dims_of(x)):
        return partial
    return R.collapse_sum_like(partial, x) if dims is None else R.collapse_sum_to(partial, dims)


def broadcast_like(grad: Expr, x: Expr) -> Expr:
    dims = dims_of(x)
    return R.zeros_like(x, grad.dtype) + grad if dims is None else R.broadcast_to(grad, dims)


def reshaped(x: Expr, dims: Sequence[Dim]) -> Expr:
    """As `R.reshape`, in which a 0 would stand for a dimension of `x`."""
    return reshape.call(x, [*map(arith.simplify, dims)])


def transposed(x: Expr) -> Expr:
    """`x` with its last two axes exchanged."""
    return R.permute_dims(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def as_take(move: Callable[..., Expr], *sources: Expr) -> Expr:
    """`move(*sources)`, which only moves elements, as `R.take` of the places that it reads."""
    places: list[Expr] = []
    start: Dim = 0
    for source in sources:
        count = arith.product(source.shape)
        places.append(reshaped(R.arange(start, start + count, 1, INT64), source.shape))
        start = start + count
    flat = [*map(R.flatten, sources)]
    return R.take(R.concat(flat) if flat[1:] else flat[0], move(*places), 0)


def as_products(image: Expr, resample: Callable[[Expr, int], Expr]) -> Expr:
    """A linear operation on each spatial axis in turn, as products with matrices.

    `resample(units, axis)` applies it to a batch of one, whose channels are that axis's unit
    vectors, and whose other spatial axes have one element.
    """
    letters = ascii_lowercase[: image.ndim]
    for axis, extent in enumerate(image.shape[2:], 2):
        spatial = [extent if at == axis else 1 for at in range(2, image.ndim)]
        units = reshaped(R.eye(extent, dtype=image.dtype), (1, extent, *spatial))
        mapped = resample(units, axis)
        matrix = reshaped(mapped, (extent, math.prod(mapped.shape[2:])))
        old = letters[axis]
        image = R.einsum([image, matrix], f"{letters},{old}z->{letters.replace(old, 'z')}")
    return image
