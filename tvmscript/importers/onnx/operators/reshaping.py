"""Shapes, and the operators that only move elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tvmscript import arith
from tvmscript.importers import shapes
from tvmscript.importers.arrays import (
    ENDLESS,
    Array,
    broadcast_shape,
    constant,
    is_equal,
    scalar,
    sliced,
    vector,
)
from tvmscript.importers.builder import current
from tvmscript.importers.onnx.table import Node, Value, converts
from tvmscript.importers.shapes import Integers, by_axis, choose, integers
from tvmscript.ir import scalars
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of


@converts("Constant")
def _constant(**value: np.ndarray | float | Sequence[float] | str) -> Array:
    if len(value) != 1:
        raise IRError("bad-model", "it must have one value")
    ((kind, given),) = value.items()
    if "string" in kind:
        raise IRError("unsupported", "Relax has no tensors of string")
    dtype = "float32" if "float" in kind else "int64" if "int" in kind else None
    return constant(given, dtype)


@converts("Identity")
def _identity(x: Value = None) -> Value:
    return x


@converts("Shape")
def _shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return vector(x.shape[start:end])


@converts("Size")
def _size(x: Array) -> Array:
    return scalar(x.size)


@converts("Reshape")
def _reshape(x: Array, shape: Integers, *, allowzero: int = 0) -> Array:
    dims, facts = integers(shape), current().facts
    is_at_run_time = isinstance(shape, Array) and shape.known is None
    for at, dim in enumerate(dims[: 0 if allowzero else x.ndim]):
        # A size of another tensor is meant as that size, even when it is 0.
        if isinstance(dim, int) or is_at_run_time:
            dims[at] = choose(dim == 0, x.shape[at], dim)
    if (
        any(not isinstance(dim, int) and not facts.can_prove(dim >= 0) for dim in dims)
        and is_at_run_time
    ):
        stated = arith.product(choose(dim == -1, 1, dim) for dim in dims)
        rest = x.size // scalars.maximum(stated, 1)
        dims = [choose(dim == -1, rest, dim) for dim in dims]
    return x.reshape(*dims)


@converts("Flatten")
def _flatten(x: Array, *, axis: int) -> Array:
    at = x.ndim if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(arith.product(x.shape[:at]), arith.product(x.shape[at:]))


@converts("Squeeze")
def _squeeze(x: Array, axes: Integers | None = None) -> Array:
    if axes is None:  # The rank must be known, so a free axis is taken not to be 1.
        return shapes.squeezed(x, [at for at, dim in enumerate(x.shape) if is_equal(dim, 1)])
    return shapes.squeezed(x, integers(axes))


@converts("Unsqueeze")
def _unsqueeze(x: Array, axes: Integers) -> Array:
    return shapes.unsqueezed(x, integers(axes))


@converts("Transpose")
def _transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return x.transpose(*(range(x.ndim)[::-1] if perm is None else perm))


@converts("Expand")
def _expand(x: Array, shape: Array) -> Array:
    return x.broadcast_to(broadcast_shape(x.shape, integers(shape, are_sizes=True)))


@converts("Tile")
def _tile(x: Array, repeats: Array) -> Array:
    counts = integers(repeats, are_sizes=True)
    if len(counts) != x.ndim:
        raise IRError("rank-mismatch", f"repeats must have {x.ndim} elements, not {len(counts)}")
    return shapes.tiled(x, counts)


@converts("Concat")
def _concat(*inputs: Array, axis: int) -> Array:
    return shapes.concat(inputs, axis)


@converts("Split")
def _split(
    x: Array, split: Integers | None = None, *, axis: int, num_outputs: int = 0, node: Node
) -> tuple[Array, ...]:
    extent, count = x.shape[axis_of(axis, x.ndim)], num_outputs or node.outputs
    if split is not None:
        sizes = integers(split, are_sizes=True)
    elif num_outputs:
        each = scalars.ceil_divide(extent, count)
        sizes = [each] * (count - 1) + [extent - each * (count - 1)]
    else:
        sizes = [extent // count] * count
    return tuple(shapes.split(x, sizes, axis))


@converts("Slice")
def _slice(
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    first = integers(starts)
    named: Sequence[Dim] = range(len(first)) if axes is None else integers(axes)
    columns = first, integers(ends), [1] * len(first) if steps is None else integers(steps)
    if any(len(column) != len(named) for column in columns):
        raise IRError("shape-mismatch", "starts, ends, axes and steps must have one length")
    wholes = ([default] * x.ndim for default in (0, ENDLESS, 1))
    bounds = zip(*(by_axis(named, *pair) for pair in zip(columns, wholes)))
    return sliced(x, {at: _clamped(x.shape[at], *each) for at, each in enumerate(bounds)})


def _clamped(extent: Dim, start: Dim, stop: Dim, step: Dim) -> slice:
    """Going backwards from before the first element, Python takes none and ONNX takes that one."""
    if is_equal(start, -1):  # Only an empty axis ends before that, and it has nothing to take.
        return slice(start, stop, step)
    return slice(choose((step < 0) & (start < -extent), 0, start), stop, step)
