"""Integers that an operator needs as it is imported: sizes, bounds and axes.

They may be constants, symbolic, or elements of a tensor that only the running program has. The
last become symbols too, so a converter handles all three alike.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript import arith
from tvmscript.importers.arrays import Array, R, constant, is_equal, scalar, sliced
from tvmscript.importers.builder import current
from tvmscript.ir import scalars
from tvmscript.ir.core import Condition
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.ir.types import Dim, ShapeType, as_dim
from tvmscript.ops import PUBLIC
from tvmscript.ops.rules import axes_of, axis_of, replaced, require_rank

# An operand that is an attribute in some versions of an operator, and an input in others.
Integers: TypeAlias = "Array | Sequence[Dim]"

_FARTHEST = 1 << 61  # Differences of such numbers do not overflow.
_MOST_READ = 1 << 10


def integers(values: Integers, are_sizes: bool = False) -> list[Dim]:
    """The elements of `values`. With `are_sizes`, a negative one is an error."""
    if not isinstance(values, Array):
        return list(values)
    builder, count = current(), values.size
    if values.numbers is not None:
        return [int(number) for number in values.numbers.flat]
    if values.known is not None:
        return [builder.simplified(as_dim(scalars.cast(each, INT64))) for each in values.known.flat]
    if not isinstance(count, int) or count > _MOST_READ:
        message = f"a tensor of the shape {values.shape} cannot serve as a shape or as axes"
        raise IRError("unknown-rank", message, "its length must be fixed and small")
    flat = values.reshape(count).astype(INT64)
    if not are_sizes:  # A shape has no negative dimension, so each is read as a difference.
        flat = R.clip(flat, -_FARTHEST, _FARTHEST)
        flat = R.maximum(R.concat([flat, -flat]), 0)
    symbols = [builder.symbol("size") for _ in range(count * (2 - are_sizes))]
    shape = builder.block_builder.emit(PUBLIC["tensor_to_shape"](flat.expr), builder.hint)
    builder.block_builder.match_cast(shape, ShapeType(symbols), "_")
    return list(symbols) if are_sizes else [a - b for a, b in zip(symbols, symbols[count:])]


def integer(value: Array | Dim, is_size: bool = False) -> Dim:
    if not isinstance(value, Array):
        return value
    if not is_equal(value.size, 1):
        raise IRError("shape-mismatch", f"expected one number, not the shape {value.shape}")
    return integers(value, is_size)[0]


def static(values: Sequence[Dim]) -> list[int] | None:
    """`values`, if all are constants."""
    numbers = [value for value in values if isinstance(value, int)]
    return numbers if len(numbers) == len(values) else None


def constants(values: Integers, what: str) -> list[int]:
    """For what Relax cannot leave to the running program."""
    is_known = not isinstance(values, Array) or values.known is not None
    if (found := static(integers(values)) if is_known else None) is None:
        raise IRError("unsupported", f"{what} must be constant")
    return found


def choose(condition: Condition, then: Dim, otherwise: Dim) -> Dim:
    holds = current().facts.decide(condition)
    if holds is None and not is_equal(then, otherwise):
        return scalars.select(condition, scalars.cast(then, INT64), otherwise)
    return then if holds else otherwise


def names_axis(axis: Dim, position: int, ndim: int) -> Condition:
    """Whether `axis`, which may count from the end, is `position`."""
    if isinstance(axis, int):
        return axis_of(axis, ndim) == position
    return (axis == position) | (axis == position - ndim)


def by_axis(axes: Sequence[Dim], values: Sequence[Dim], defaults: Sequence[Dim]) -> list[Dim]:
    """`defaults`, one for each axis of a tensor, with `values` at `axes`."""
    found = list(defaults)
    for axis, value in zip(axes, values):
        found = [choose(names_axis(axis, at, len(found)), value, v) for at, v in enumerate(found)]
    return found


def _packed(dims: Sequence[Dim], is_kept: Sequence[Dim], count: int) -> list[Dim]:
    """The `count` of `dims` for which `is_kept` is 1."""
    places = [sum(is_kept[:at]) for at in range(len(dims))]
    found: list[Dim] = [1] * count
    for dim, kept, place in zip(dims, is_kept, places):
        found = [choose((kept == 1) & (place == at), dim, v) for at, v in enumerate(found)]
    return found


def squeezed(x: Array, axes: Sequence[Dim]) -> Array:
    if (fixed := static(axes)) is not None:
        for axis in axes_of(fixed, x.ndim):
            arith.require(x.shape[axis] == 1, "cannot squeeze a dimension of {}", x.shape[axis])
        return R.squeeze(x, fixed) if fixed else x
    is_kept = by_axis(axes, [0] * len(axes), [1] * x.ndim)
    return x.reshape(*_packed(x.shape, is_kept, x.ndim - len(axes)))


def unsqueezed(x: Array, axes: Sequence[Dim]) -> Array:
    if (fixed := static(axes)) is not None:
        return R.expand_dims(x, fixed) if fixed else x
    is_old = by_axis(axes, [0] * len(axes), [1] * (x.ndim + len(axes)))
    dims = []
    for at, old in enumerate(is_old):
        dim: Dim = 1
        for axis, extent in enumerate(x.shape):
            dim = choose((old == 1) & (sum(is_old[:at]) == axis), extent, dim)
        dims.append(dim)
    return x.reshape(*dims)


def reduced(
    reduce: Callable[[Array, list[int], bool], Array], x: Array, axes: Sequence[Dim], keepdims: bool
) -> Array:
    """`reduce(x, axes, keepdims)`, for axes that may be symbolic."""
    if (fixed := static(axes)) is not None:
        return reduce(x, sorted({axis_of(axis, x.ndim) for axis in fixed}), keepdims)
    # Each axis becomes two, of which one has its extent and the other is 1.
    is_kept = by_axis(axes, [0] * len(axes), [1] * x.ndim)
    pairs = [(choose(k == 1, dim, 1), choose(k == 1, 1, dim)) for k, dim in zip(is_kept, x.shape)]
    split = x.reshape(*(dim for pair in pairs for dim in pair))
    result = reduce(split, list(range(1, split.ndim, 2)), False)
    return result if keepdims else squeezed(result, axes)


def along(operate: Callable[[Array, int], Array], x: Array, axis: Dim) -> Array:
    """`operate(x, axis)`, which keeps the shape, for an axis that may be symbolic."""
    if isinstance(axis, int):
        return operate(x, axis_of(axis, x.ndim))
    position = choose(axis < 0, axis + x.ndim, axis)
    outer, own, inner = (
        arith.product(choose(test(at), dim, 1) for at, dim in enumerate(x.shape))
        for test in (lambda at: position > at, lambda at: position == at, lambda at: position < at)
    )
    return operate(x.reshape(outer, own, inner), 1).reshape(*x.shape)


def slice_axis(x: Array, axis: int, start: Dim | None, stop: Dim | None, step: Dim = 1) -> Array:
    return sliced(x, {axis_of(axis, x.ndim): slice(start, stop, step)})


def concat(arrays: Sequence[Array], axis: int) -> Array:
    """The other dimensions must agree, whatever they are called."""
    axis = axis_of(axis, arrays[0].ndim)
    for array in arrays[1:]:
        require_rank(array.type, arrays[0].ndim, "each tensor")
        for at, pair in enumerate(zip(arrays[0].shape, array.shape)):
            if at != axis:
                current().note_equal(*pair)
    kept = [array for array in arrays if not is_equal(array.shape[axis], 0)] or arrays[:1]
    if len(kept) == 1:
        return kept[0]
    # The result has the first one's dimensions, and those of a slice that is padded back are long.
    plainest = [min(dims, key=_length) for dims in zip(*(array.shape for array in kept))]
    first = kept[0].with_shape(replaced(plainest, axis, kept[0].shape[axis]))
    return R.concat([first, *kept[1:]], axis)


def _length(dim: Dim) -> int:
    return max(sum(1 for _ in walk(dim, outside_variables)), 1)


def split(x: Array, sizes: Sequence[Dim], axis: int) -> list[Array]:
    """`x` in parts of the given `sizes`."""
    axis, ends = axis_of(axis, x.ndim), [sum(sizes[: at + 1]) for at in range(len(sizes))]
    arith.require(
        ends[-1] == x.shape[axis], "parts of {} in all cannot make {}", ends[-1], x.shape[axis]
    )
    if len(sizes) > 1 and static(ends) and isinstance(x.shape[axis], int):
        return R.split.each(x, ends[:-1], axis)
    parts = (slice_axis(x, axis, start, stop) for start, stop in zip([0, *ends], ends))
    shapes = ((*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes)
    return [part.with_shape(shape) for part, shape in zip(parts, shapes)]


def tiled(x: Array, counts: Sequence[Dim]) -> Array:
    """`x` repeated along each axis."""
    if (fixed := static(counts)) is not None and all(fixed):
        return R.tile(x, fixed) if set(fixed) - {1} else x
    spread = x.reshape(*(each for dim in x.shape for each in (1, dim)))
    copies = spread.broadcast_to([each for pair in zip(counts, x.shape) for each in pair])
    return copies.reshape(*(count * dim for count, dim in zip(counts, x.shape)))


def top_k(x: Array, count: Dim, axis: int, largest: bool) -> tuple[Array, ...]:
    """The elements in order, and their positions."""
    if isinstance(count, int) and count > 0:
        return tuple(R.topk.each(x, count, axis, "both", largest, INT64))
    order = slice_axis(R.argsort(x, axis, largest, INT64), axis, 0, count)
    order = order.with_shape((*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return R.gather_elements(x, order, axis), order


def full(dims: Sequence[Dim], value: Array | float, dtype: DataType | None = None) -> Array:
    """A tensor of one `value`: an array of one element, or a number of `dtype`."""
    element = value.reshape() if isinstance(value, Array) else constant(value, dtype)
    return R.full(tuple(map(current().size, dims)), element) if dims else element


def iota(count: Dim, dtype: str = INT64) -> Array:
    """The numbers from 0 up to `count`."""
    count = current().size(count)
    return R.arange(0, count, 1, dtype).with_shape([count])


def as_scalar(value: Dim, dtype: str) -> Array:
    return scalar(value).astype(dtype)
