"""Sequences of tensors.

A sequence is a list of segments. Most are single arrays, which leave nothing in the module. Where
only the running program knows how many tensors there are, a segment holds a whole run of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tvmscript import arith
from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, is_equal, scalar, vector
from tvmscript.importers.builder import current
from tvmscript.importers.checks import check, checked_shape
from tvmscript.importers.shapes import choose, integer, integers, iota, slice_axis
from tvmscript.ir import relax, scalars
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of, replaced

Pattern: TypeAlias = "tuple[Dim | None, ...]"  # A shape, with None where it varies.


@dataclass(frozen=True, eq=False)
class Stacked:
    """Tensors of one shape, along the first axis of `data`."""

    data: Array


@dataclass(frozen=True, eq=False)
class Ragged:
    """The elements of all tensors in one vector, and a matrix with each tensor's shape."""

    data: Array
    shapes: Array
    pattern: Pattern


Segment: TypeAlias = "Array | Stacked | Ragged"
Segments: TypeAlias = "list[Segment]"


def _count(segment: Segment) -> Dim:
    if isinstance(segment, Array):
        return 1
    return (segment.data if isinstance(segment, Stacked) else segment.shapes).shape[0]


def length(sequence: Segments) -> Dim:
    return current().simplified(sum(map(_count, sequence)))


def common_pattern(a: Pattern, b: Pattern) -> Pattern:
    def is_same(x: Dim | None, y: Dim | None) -> bool:
        return x is not None and y is not None and is_equal(*map(current().simplified, (x, y)))

    return tuple(x if is_same(x, y) else None for x, y in zip(a, b, strict=True))


def item_type(segment: Segment) -> tuple[DataType, Pattern]:
    if isinstance(segment, Array):
        return segment.dtype, segment.shape
    is_stacked = isinstance(segment, Stacked)
    return segment.data.dtype, segment.data.shape[1:] if is_stacked else segment.pattern  # type: ignore[union-attr]


def common_type(types: Sequence[tuple[DataType, Pattern]]) -> tuple[DataType, Pattern]:
    """What some tensors share, which are to be held as one run."""
    if not types:
        raise IRError("shape-mismatch", "the sequence is empty")
    dtype, pattern = types[0]
    for other, dims in types[1:]:
        if other != dtype:
            raise IRError("bad-model", f"a sequence cannot hold both {dtype} and {other}")
        if len(dims) != len(pattern):
            message = f"a sequence has tensors of the ranks {len(pattern)} and {len(dims)}"
            raise IRError("unknown-rank", message, "then its length and indices must be constant")
        pattern = common_pattern(pattern, dims)
    return dtype, pattern


def as_run(sequence: Segments, dtype: DataType, pattern: Pattern) -> Stacked | Ragged:
    """All of `sequence`, whose tensors fit `pattern`, as one segment."""
    if len(dims := [dim for dim in pattern if dim is not None]) == len(pattern):
        parts = [each[None] if isinstance(each, Array) else each.data for each in sequence]
        parts = [part.with_shape([part.shape[0], *dims]) for part in parts]
        return Stacked(shapes.concat(parts or [shapes.full([0, *dims], 0, dtype)], 0))
    runs = [_ragged(each) for each in sequence]
    data = [each.data for each in runs] or [shapes.full([0], 0, dtype)]
    table = [each.shapes for each in runs] or [shapes.full([0, len(pattern)], 0, INT64)]
    return Ragged(shapes.concat(data, 0), shapes.concat(table, 0), pattern)


def _ragged(segment: Segment) -> Ragged:
    if isinstance(segment, Ragged):
        return segment
    data, dims = (segment, segment.shape) if isinstance(segment, Array) else _parts(segment)
    table = vector(dims)[None].broadcast_to([_count(segment), len(dims)])
    return Ragged(data.reshape(data.size), table, dims)


def _parts(run: Stacked) -> tuple[Array, tuple[Dim, ...]]:
    return run.data, run.data.shape[1:]


def _joined(sequence: Segments) -> Stacked | Ragged:
    return as_run(sequence, *common_type([item_type(each) for each in sequence]))


def _offset(run: Ragged, index: Dim) -> Dim:
    return integer(R.sum(R.prod(run.shapes[:index], [1]), [0]), is_size=True)


def _item(segment: Segment, index: Dim) -> Array:
    if not isinstance(segment, Ragged):
        return segment if isinstance(segment, Array) else segment.data[index]
    found = integers(segment.shapes[index], are_sizes=True)
    dims = [own if dim is None else dim for own, dim in zip(found, segment.pattern)]
    start, size = _offset(segment, index), arith.product(dims)
    return segment.data[start : start + size].with_shape([size]).reshape(*dims)


def items(sequence: Segments) -> list[Array] | None:
    """Each tensor by itself, if their number is constant."""
    if (counts := shapes.static([_count(each) for each in sequence])) is None:
        return None
    return [_item(each, at) for each, count in zip(sequence, counts) for at in range(count)]


def _from_start(sequence: Segments, index: Dim, most: Dim) -> Dim:
    """`index`, which may count from the end, checked to be at most `most`."""
    count = length(sequence)
    message = f"a sequence of {count} tensors has no position {index}"
    check((index >= -count) & (index <= most), "position_is_in_sequence", message)
    return current().simplified(choose(index < 0, index + count, index))


def _boundary(sequence: Segments, index: Dim) -> int | None:
    """How many segments come before the tensor at `index`, if it is the first of one."""
    if isinstance(index, int) and all(isinstance(each, Array) for each in sequence[: index + 1]):
        return index
    start: Dim = 0
    for at, segment in enumerate(sequence):
        if is_equal(start, index):
            return at
        start = start + _count(segment)
    return len(sequence) if is_equal(start, index) else None


def _cut(sequence: Segments, index: Dim) -> tuple[Segments, Segments]:
    if (at := _boundary(sequence, index)) is not None:
        return sequence[:at], sequence[at:]
    run, rest = _joined(sequence), length(sequence) - index

    def halves(x: Array, first: Dim, second: Dim) -> list[Array]:
        return shapes.split(x, [first, second], 0)

    if isinstance(run, Stacked):
        before, after = map(Stacked, halves(run.data, index, rest))
        return [before], [after]
    start = _offset(run, index)
    data, table = halves(run.data, start, run.data.size - start), halves(run.shapes, index, rest)
    return [Ragged(data[0], table[0], run.pattern)], [Ragged(data[1], table[1], run.pattern)]


def at(sequence: Segments, index: Dim) -> Array:
    index = _from_start(sequence, index, length(sequence) - 1)
    place = _boundary(sequence, index)
    if place is not None and current().facts.can_prove(_count(sequence[place]) > 0):
        return _item(sequence[place], 0)
    return _item(_joined(sequence), index)


def inserted(sequence: Segments, x: Array, index: Dim | None = None) -> Segments:
    if index is None:
        return [*sequence, x]
    before, after = _cut(sequence, _from_start(sequence, index, length(sequence)))
    return [*before, x, *after]


def erased(sequence: Segments, index: Dim = -1) -> Segments:
    before, after = _cut(sequence, _from_start(sequence, index, length(sequence) - 1))
    return [*before, *_cut(after, 1)[1]]


def _shared_dims(run: Ragged, but: int | None = None) -> list[Dim]:
    """The shape that all tensors must have, with 1 for one axis. Without any, what varies is 0."""
    pattern = run.pattern if but is None else replaced(run.pattern, but, 1)
    free = [axis for axis, dim in enumerate(pattern) if dim is None]
    if not free:
        return [dim for dim in pattern if dim is not None]
    columns = R.take(run.shapes, vector(free), 1)
    most = R.maximum(R.max(columns, [0]), 0)
    strays = R.sum(R.not_equal(columns, most).astype(INT64), [0, 1])
    check(integer(strays, is_size=True) == 0, "shapes_in_sequence_agree")
    found = iter(integers(most, are_sizes=True))
    return [next(found) if dim is None else dim for dim in pattern]


def stack(sequence: Segments, axis: int) -> Array:
    if sequence and len(arrays := [x for x in sequence if isinstance(x, Array)]) == len(sequence):
        return R.stack([checked_shape(x, arrays[0].shape) for x in arrays], axis)
    run = _joined(sequence)
    data = (
        run.data if isinstance(run, Stacked) else run.data.reshape(_count(run), *_shared_dims(run))
    )
    return data.moveaxis(0, axis_of(axis, data.ndim))


def _places(lengths: Array, outer: Dim, total: Dim) -> Array:
    """Tensors of the shapes (outer, length, inner) lie one after another, as rows of `inner`. This
    is the row for each of the (outer, total) of their concatenation."""
    ends, columns = R.cumsum(lengths, 0), iota(total)
    owners = R.bucketize(columns, ends, right=True)
    own = R.take(lengths, owners, 0)
    starts = R.take(ends, owners, 0) - own
    return iota(outer)[:, None] * own + (starts * scalar(outer - 1) + columns)


def _concatenated(segment: Segment, axis: int) -> Array:
    if isinstance(segment, Array):
        return segment
    if isinstance(segment, Stacked):
        data, dims = _parts(segment)
        return data.moveaxis(0, axis).reshape(*replaced(dims, axis, _count(segment) * dims[axis]))
    dims, lengths = tuple(_shared_dims(segment, axis)), segment.shapes[:, axis]
    total = integer(R.sum(lengths, [0]), is_size=True)
    outer, inner = arith.product(dims[:axis]), arith.product(dims[axis + 1 :])
    rows = segment.data.reshape(outer * total, inner)
    rows = rows if is_equal(outer, 1) else R.take(rows, _places(lengths, outer, total), 0)
    return rows.reshape(*replaced(dims, axis, total))


def concat(sequence: Segments, axis: int) -> Array:
    axis = axis_of(axis, len(common_type([item_type(each) for each in sequence])[1]))
    if any(isinstance(each, Ragged) for each in sequence):
        sequence = [_joined(sequence)]
    return shapes.concat([_concatenated(each, axis) for each in sequence], axis)


def unbind(x: Array, axis: int) -> Segments:
    """The slices of `x` along `axis`, without that axis."""
    return [Stacked(x.moveaxis(axis_of(axis, x.ndim), 0))]


def chunks(x: Array, size: Dim, axis: int) -> Segments:
    """`x` in parts of `size`, of which the last may be smaller."""
    axis = axis_of(axis, x.ndim)
    check(size > 0, "split_is_positive", f"a tensor cannot be split in parts of {size}")
    count, rest = map(current().size, (x.shape[axis] // size, x.shape[axis] % size))
    found: Segments = []
    for start, number, each in ((0, count, size), (count * size, scalars.minimum(rest, 1), rest)):
        if not is_equal(number, 0):
            part = slice_axis(x, axis, start, start + number * each)
            part = part.with_shape(replaced(x.shape, axis, number * each))
            part = part.reshape(*replaced(x.shape, axis, number, each))
            found.append(Stacked(part.moveaxis(axis, 0)))
    return found


def _only_value(x: Array) -> int | None:
    """The constant that `x` was filled with, if it was."""
    call = current().block_builder.lookup_binding(x.variable) if x.variable is not None else None
    if isinstance(call, relax.Call) and getattr(call.op, "name", "") == "relax.full":
        return int(fill.value.item()) if isinstance(fill := call.args[1], relax.Constant) else None
    return None


def split(x: Array, lengths: Array, axis: int) -> Segments:
    """`x` in parts of the `lengths`, a vector that may itself have any length."""
    axis, count = axis_of(axis, x.ndim), lengths.shape[0]
    if isinstance(count, int) and count:
        return [*shapes.split(x, integers(lengths, are_sizes=True), axis)]
    lengths, total = lengths.astype(INT64), x.shape[axis]
    if size := _only_value(lengths):  # So PyTorch spells `repeat_interleave`.
        check(count * size == total, "parts_make_the_whole")
        return chunks(x.with_shape(replaced(x.shape, axis, count * size)), size, axis)
    for sizes in (lengths, R.abs(lengths)):
        check(integer(R.sum(sizes, [0]), is_size=True) == total, "parts_make_the_whole")
    outer, inner = arith.product(x.shape[:axis]), arith.product(x.shape[axis + 1 :])
    rows = x.reshape(outer * total, inner)
    if not is_equal(outer, 1):
        rows = R.scatter_nd(rows, _places(lengths, outer, total).reshape(outer * total, 1), rows)
    table = R.where(R.equal(iota(x.ndim), axis), lengths[:, None], vector(x.shape))
    return [
        Ragged(rows.reshape(x.size), table, replaced(tuple[Dim | None, ...](x.shape), axis, None))
    ]
