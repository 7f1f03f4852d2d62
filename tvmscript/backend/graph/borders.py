"""Padding as a border in memory, inside which the padded tensor's producer writes."""

from __future__ import annotations

from dataclasses import replace

from tvmscript import arith, te
from tvmscript.backend.graph.contractions import as_contraction, deep_axis, factors
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import estimate
from tvmscript.backend.graph.stages import Border, Stage, Step, part_of, stage_of
from tvmscript.backend.graph.storage import Layout, Storage, arranged
from tvmscript.ir.core import Expr
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.scalars import maximum, minimum
from tvmscript.ir.types import Dim, Dims, as_dim
from tvmscript.te.tensor import ProducerLoad

_DEEP = 16  # Channels that make up for working out an address at each tap.
_SMALL_PLANE = 1 << 14  # Elements.


def _widths(stage: Step) -> list[tuple[int, int]] | None:
    """Before and after each axis, if `stage` pads by known amounts and cuts nothing."""
    if not isinstance(stage, Stage) or stage.border is None or stage.is_empty:
        return None
    pairs = zip(stage.border.before, stage.border.after)
    known = [(a, b) for a, b in pairs if type(a) is int and type(b) is int and min(a, b) >= 0]
    return known if len(known) == len(stage.axes) else None


def _inner_shape(pad: Stage, widths: list[tuple[int, int]]) -> Dims:
    return tuple(arith.simplify(dim - sum(pair)) for dim, pair in zip(pad.shape, widths))


def _padded(pad: Stage) -> te.Tensor | None:
    """The tensor that `pad` surrounds, unless something else was computed in its place."""
    stated = pad.tensor.op.input_tensors
    return stated[0] if stated and stated == [load.tensor for load in pad.loads] else None


def _inside(graph: Graph, pad: Stage, widths: list[tuple[int, int]]) -> Stage:
    return part_of(pad, [low for low, _ in widths], _inner_shape(pad, widths), graph.sizes)


def narrow_borders(graph: Graph) -> Graph:
    """Keep one element of a border that is larger than its data, as a wide dilation's is. Its
    readers take that element for all the others."""
    stages = {stage: stage for stage in graph.stages}
    for pad in graph.stages:
        widths, readers = _widths(pad), graph.readers(pad.tensor)
        if widths is None or not graph.is_movable(pad.tensor) or max(map(max, widths)) < 4:
            continue
        shape = _inner_shape(pad, widths)
        if estimate(pad.shape) < 2 * estimate(shape) or not all(_is_deep(x, pad) for x in readers):
            continue
        assert pad.border is not None
        before, after = ([min(width, 1) for width in side] for side in zip(*widths))
        inside = _padded(pad) or te.placeholder(shape, pad.tensor.dtype)
        narrow = stage_of(te.pad(inside, before, after, pad.border.fill), graph.sizes)
        starts = [wide - kept for (wide, _), kept in zip(widths, before)]
        part = part_of(stages[pad], starts, narrow.shape, graph.sizes)
        stages[pad] = replace(part, tensor=narrow.tensor, border=narrow.border)

        def element(load: ProducerLoad) -> Expr:
            return narrow.tensor[list(map(_clamped, load.indices, starts, narrow.shape, pad.shape))]  # noqa: B023

        for reader in readers:
            stages[reader] = stages[reader].with_loads(pad.tensor, element)
    return graph.with_steps(stages[s] if isinstance(s, Stage) else s for s in graph.steps)


def _clamped(index: Expr, start: int, length: Dim, whole: Dim) -> Dim:
    return index if length is whole else minimum(maximum(index - start, 0), length - 1)


def _is_deep(reader: Stage, pad: Stage) -> bool:
    parts = as_contraction(reader)
    if parts is None or parts.left.tensor is not pad.tensor:
        return False
    return deep_axis(reader, parts.left, _DEEP) is not None


def store_borders(graph: Graph) -> Graph:
    """Drop each stage that pads: the padded tensor gets room for the border. A tensor whose memory
    we cannot choose is copied into such room."""
    special = dict(graph.layout.special)
    graph = replace(graph, layout=Layout(special))
    steps: list[Step] = []
    for pad in graph.steps:
        if (widths := _widths(pad)) is None:
            steps.append(pad)
            continue
        assert isinstance(pad, Stage) and pad.border is not None
        inside, own = _padded(pad), graph.layout[pad.tensor]
        if inside and (framed := _framed(graph, pad, inside)):
            special[inside] = framed
            start = framed.address([-before for before, _ in widths])
            own = framed._replace(offset=as_dim(start), border=None, is_alias=True)
        elif _is_read_by_planes(graph, pad, widths):
            steps.append(replace(pad, border=None))
            continue
        else:
            steps.append(copy := _inside(graph, pad, widths))
            start = own.address(pad.border.before)
            special[copy.tensor] = own._replace(offset=as_dim(start), border=pad.border)
            own = own._replace(is_alias=True)
        special[pad.tensor] = own._replace(margin=pad.border)
    return graph.with_steps(steps)


def _is_read_by_planes(graph: Graph, pad: Stage, widths: list[tuple[int, int]]) -> bool:
    """Whether only a pooling reads `pad`, one small plane after another. Each is then best padded
    just before, in the cache."""
    reader, *others = graph.readers(pad.tensor) or [pad]
    order = graph.layout[pad.tensor].order
    first = min(at for at, axis in enumerate(order) if any(widths[axis]))
    is_small = estimate(pad.shape[axis] for axis in order[first:]) <= _SMALL_PLANE
    is_pooling = bool(reader.over) and not (others or factors(reader))
    return is_pooling and is_small and any(widths[order[-1]])


def _framed(graph: Graph, pad: Stage, inside: te.Tensor) -> Storage | None:
    """Storage for `inside` with room for the widest of the borders that it is given, if it can
    have that and suits `pad`."""

    def shares(other: Stage) -> bool:
        return (
            graph.is_movable(other.tensor)
            and _padded(other) is inside
            and graph.layout[other.tensor].order[-1] == graph.layout[inside].order[-1]
        )

    if not (graph.is_movable(inside) and shares(pad)):
        return None
    assert pad.border is not None
    storage, fill = graph.layout[inside], pad.border.fill
    if storage.border is not None:
        return storage if structural_equal(storage.border.fill, fill) else None
    alike = (x for x in graph.readers(inside) if x.border and structural_equal(x.border.fill, fill))
    wanted = [widths for other in alike if (widths := _widths(other)) and shares(other)]
    before, after = (tuple(max(x[side] for x in axis) for axis in zip(*wanted)) for side in (0, 1))
    shape = tuple(low + dim + high for low, dim, high in zip(before, inside.shape, after))
    framed = arranged(inside.name, shape, inside.dtype, storage.order)
    return framed._replace(
        offset=as_dim(framed.address(before)), border=Border(before, after, fill)
    )
