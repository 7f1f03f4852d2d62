"""Views and copies. Nothing is written in place, so a view is just its elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torch import fx

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, is_equal, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.quantization import reinterpreted
from tvmscript.importers.shapes import choose, iota, slice_axis, static
from tvmscript.importers.torch.table import Call, Value, converts, known_shape
from tvmscript.importers.torch.tensors import is_dense, is_view, memory_order
from tvmscript.ir import scalars
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of, replaced


@converts(
    "alias alias_copy detach detach_copy clone contiguous lift_fresh lift_fresh_copy to _to_copy "
    "type_as resolve_conj resolve_neg positive prims.convert_element_type prims.view_of"
)
def _same(x: Array, *_: Value) -> Array:
    return x


@converts(
    "view.default view_copy.default reshape _unsafe_view _reshape_alias _reshape_copy view_as "
    "reshape_as flatten.using_ints unflatten.int"
)
def _reshape(x: Array, *_: Value, call: Call) -> Array:
    return x.reshape(*known_shape(call))


@converts("view.dtype view_copy.dtype")
def _reinterpret(x: Array, _: Value, *, call: Call) -> Array:
    return reinterpreted(x, call.dtype, known_shape(call))


@converts("squeeze squeeze_copy")
def _squeeze(x: Array, axes: int | Sequence[int] | None = None, *, call: Call) -> Array:
    if x.ndim == call.example.ndim:
        return x
    named = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return shapes.squeezed(x, [axis for axis in named if is_equal(x.shape[axis], 1)])


@converts("unsqueeze unsqueeze_copy")
def _unsqueeze(x: Array, axis: int) -> Array:
    return R.expand_dims(x, [axis])


@converts("expand expand_copy expand_as broadcast_to")
def _expand(x: Array, _: Value, *, implicit: bool = False, call: Call) -> Array:
    return x.broadcast_to(known_shape(call))


@converts("copy")
def _copy(x: Array, source: Array, _: bool) -> Array:
    extra = max(source.ndim - x.ndim, 0)
    return source.astype(x.dtype).reshape(*source.shape[extra:]).broadcast_to(x.shape)


@converts("permute permute_copy")
def _permute(x: Array, axes: Sequence[int]) -> Array:
    return x.transpose(*(axis % x.ndim for axis in axes))


@converts("transpose transpose_copy t t_copy")
def _transpose(x: Array, a: int = 0, b: int = -1) -> Array:
    order = list(range(x.ndim))
    if order:
        order[a], order[b] = order[b], order[a]
    return x.transpose(*order)


@converts("flip")
def _flip(x: Array, axes: Sequence[int]) -> Array:
    for axis in axes if x.ndim else ():
        x = R.flip(x, axis % x.ndim)
    return x


@converts("roll")
def _roll(x: Array, shifts: Sequence[Dim], axes: Sequence[int]) -> Array:
    if not axes:
        return _roll(x.reshape(x.size), shifts, [0]).reshape(*x.shape)
    for shift, axis in zip(shifts, axes):
        extent = x.shape[axis]
        cut = (0 - shift) % scalars.maximum(extent, 1)
        if isinstance(cut, int):
            x = shapes.concat([slice_axis(x, axis, cut, None), slice_axis(x, axis, 0, cut)], axis)
        else:
            x = R.take(x, iota(extent) - scalar(shift), axis % x.ndim, "wrap")
    return x


@converts("repeat")
def _repeat(x: Array, counts: Sequence[Dim]) -> Array:
    return shapes.tiled(x[(None,) * (len(counts) - x.ndim)], counts)


@converts("repeat_interleave.self_int")
def _repeat_each(x: Array, count: Dim, axis: int | None, *, output_size: Dim | None) -> Array:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis % x.ndim)
    if isinstance(count, int) and count > 0:
        return R.repeat(x, count, axis) if count > 1 else x
    copies = R.expand_dims(x, axis + 1).broadcast_to(replaced(x.shape, axis, x.shape[axis], count))
    return copies.reshape(*replaced(x.shape, axis, x.shape[axis] * count))


# Parts


def _run(x: Array, axis: int, start: Dim, length: Dim) -> Array:
    """`length` elements, which the program checks to be there."""
    stop = current().simplified(start + length)
    if static([start, length, x.shape[axis]]):
        return slice_axis(x, axis, start, stop)
    if is_equal(start, 0) and is_equal(length, x.shape[axis]):
        return x
    return R.strided_slice(x, [axis], [start], [stop], assume_inbound=True)


@converts("slice slice_copy")
def _slice(
    x: Array, axis: int, start: Dim | None, stop: Dim | None, step: Dim, *, call: Call
) -> Array:
    axis = axis % x.ndim
    extent, length, first = x.shape[axis], call.shape[axis], 0 if start is None else start
    end = extent if stop is None or (isinstance(stop, int) and stop >= 1 << 62) else stop
    first, end = (choose(each < 0, each + extent, each) for each in (first, end))
    # Where PyTorch has found the ends to be inside, the shape needs no minimum or maximum.
    if length is not None and is_equal(step, 1) and is_equal(length, end - first):
        return _run(x, axis, current().simplified(first), length)
    return slice_axis(x, axis, start, stop, step)


@converts("narrow.default narrow_copy")
def _narrow(x: Array, axis: int, start: Dim, length: Dim) -> Array:
    return _run(x, axis % x.ndim, choose(start < 0, start + x.shape[axis], start), length)


@converts("select.int select_copy.int")
def _select(x: Array, axis: int, at: Dim) -> Array:
    return R.take(x, scalar(at), axis % x.ndim)


@converts("unbind.int unbind_copy.int")
def _unbind(x: Array, axis: int, *, call: Call) -> list[Array]:
    return [_select(x, axis, at) for at in range(len(call.node.meta["val"]))]


@converts("split split_copy split_with_sizes split_with_sizes_copy unsafe_split chunk unsafe_chunk")
def _split(x: Array, _: Value, axis: int, *, call: Call) -> Value:
    axis, examples = axis % x.ndim, call.node.meta["val"]
    sizes = [size for each in examples if (size := call.walk.shape_of(each)[axis]) is not None]
    if len(sizes) < len(examples):
        return call.decomposed()
    if static([*sizes, x.shape[axis]]):
        return shapes.split(x, sizes, axis)
    edges = [current().simplified(sum(sizes[:at])) for at in range(len(sizes) + 1)]
    return [_run(x, axis, start, stop - start) for start, stop in pairwise(edges)]


@converts("cat concat concatenate")
def _concat(parts: Sequence[Array], axis: int, *, call: Call) -> Array:
    """An empty vector may stand among tensors of any rank."""
    kept = [part.astype(call.dtype) for part in parts if part.ndim == call.example.ndim]
    return shapes.concat(kept, axis)


@converts("stack")
def _stack(parts: Sequence[Array], axis: int, *, call: Call) -> Array:
    return R.stack([part.astype(call.dtype) for part in parts], axis % call.example.ndim)


@converts("slice_scatter")
def _slice_scatter(
    x: Array, part: Array, axis: int, start: Dim | None, stop: Dim | None, step: Dim
) -> Array:
    axis, part = axis_of(axis, x.ndim), part.astype(x.dtype)
    extent, length, first = x.shape[axis], part.shape[axis], 0 if start is None else start
    if is_equal(length, extent) or is_equal(length, 0):
        return part if is_equal(length, extent) else x
    first = choose(first < 0, scalars.maximum(first + extent, 0), scalars.minimum(first, extent))
    end = current().simplified(first + (length - 1) * step + 1)
    return R.slice_scatter(x, part, current().simplified(first), end, step, axis)


@converts("select_scatter")
def _select_scatter(x: Array, part: Array, axis: int, at: Dim) -> Array:
    return _slice_scatter(x, R.expand_dims(part, axis % x.ndim), axis, at, None, 1)


# Views by strides


def _places(sizes: Sequence[Dim], strides: Sequence[Dim], offset: Dim = 0) -> Array:
    places = scalar(offset)
    for size, stride in zip(sizes, strides):
        places = places[..., None] + iota(size) * scalar(stride)
    return places


@converts("unfold unfold_copy")
def _unfold(x: Array, axis: int, size: int, step: int, *, call: Call) -> Array:
    if not x.ndim:
        return x[None][:size]
    axis = axis % x.ndim
    places = _places([known_shape(call)[axis], size], [step, 1])
    return R.take(x, places, axis).moveaxis(axis + 1, -1)


def _diagonal_places(offset: int, length: Dim) -> list[Array]:
    return [iota(length) + max(-offset, 0), iota(length) + max(offset, 0)]


def _with_first(x: Array, a: int, b: int) -> list[int]:
    first = [a % x.ndim, b % x.ndim]
    return first + [axis for axis in range(x.ndim) if axis not in first]


@converts("diagonal diagonal_copy")
def _diagonal(x: Array, offset: int, a: int, b: int, *, call: Call) -> Array:
    places = _diagonal_places(offset, known_shape(call)[-1])
    return R.index_tensor(x.transpose(*_with_first(x, a, b)), places).moveaxis(0, -1)


@converts("diagonal_scatter")
def _diagonal_scatter(x: Array, part: Array, offset: int, a: int, b: int) -> Array:
    order, places = _with_first(x, a, b), R.stack(_diagonal_places(offset, part.shape[-1]), 1)
    result = R.scatter_nd(x.transpose(*order), places, part.moveaxis(-1, 0).astype(x.dtype))
    return result.transpose(*map(order.index, range(x.ndim)))


def _memory(node: fx.Node, call: Call) -> Array:
    """The tensor that `node` is a view of, with its axes as they lie in memory."""
    while is_view(node):
        node = node.all_input_nodes[0]
    base, order = call.walk.values[node], memory_order(example := node.meta["val"])
    assert isinstance(base, Array)
    if not is_dense(example):
        raise IRError("unsupported", "it reads the memory between the elements of an input")
    return base.transpose(*order)


@converts("as_strided as_strided_copy")
def _as_strided(
    _: Array, sizes: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None, *, call: Call
) -> Array:
    source = call.node.all_input_nodes[0]
    memory = _memory(source, call)
    offset = call.walk.dim_of(source.meta["val"].storage_offset()) if offset is None else offset
    assert offset is not None
    return R.take(memory.reshape(memory.size), _places(sizes, strides, offset), 0)


@converts("as_strided_scatter")
def _as_strided_scatter(
    x: Array,
    part: Array,
    sizes: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None,
    *,
    call: Call,
) -> Array:
    if not is_dense(example := call.node.all_input_nodes[0].meta["val"]):
        raise IRError("unsupported", "it writes the memory between the elements of a tensor")
    memory = x.transpose(*(order := memory_order(example)))
    places = _places(sizes, strides, 0 if offset is None else offset).reshape(part.size)
    flat = R.scatter_elements(memory.reshape(x.size), places, part.reshape(part.size), 0)
    return flat.reshape(*memory.shape).transpose(*map(order.index, range(x.ndim)))


@converts("pixel_shuffle")
def _pixel_shuffle(x: Array, factor: int) -> Array:
    return R.nn.pixel_shuffle(x, factor)
