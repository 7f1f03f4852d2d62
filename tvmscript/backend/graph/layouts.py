"""Choosing where each tensor lies.

A contraction stores its columns innermost, so a convolution's channels. What reads it follows
suit, which carries one layout through a network without any operator knowing of it.
"""

from __future__ import annotations

from dataclasses import replace

from tvmscript import arith, te
from tvmscript.backend.graph.constants import constant_data, constant_tensor
from tvmscript.backend.graph.contractions import (
    Grouped,
    as_contraction,
    as_grouped,
    deep_axis,
    factors,
    slides,
)
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Loop, estimate, extents, is_constant, stride
from tvmscript.backend.graph.stages import Stage, Step, copy_of
from tvmscript.backend.graph.storage import Layout, arranged, is_direct, packed
from tvmscript.ir.traversal import variables
from tvmscript.te.tensor import ProducerLoad

_DEEP = 16  # Channels from which a convolution wants them innermost in its input.
_MANY_PLANES = 256  # From which a pointwise one does, since the cache cannot keep a line of each.
_LONG_ROW, _SMALL_WINDOW = 48, 9


def wants_other_order(stage: Stage) -> bool:
    parts = as_contraction(stage)
    return parts.column is not stage.loops[-1] if parts else as_grouped(stage) is not None


def is_given(graph: Graph, tensor: te.Tensor) -> bool:
    """Whether no stage computes `tensor`, but to pad it."""
    stage = graph.producers.get(tensor)
    return stage is None or (
        bool(stage.border) and all(is_given(graph, x.tensor) for x in stage.loads)
    )


def alias_reshapes(graph: Graph) -> Graph:
    """Drop a stage that only reshapes another: that one writes straight into its memory."""
    special, dropped = dict(graph.layout.special), set[Step]()
    pieces = {piece for stage in graph.stages if stage.seams for piece in stage.seams.pieces}
    for copy in graph.stages:
        source = copy.body
        if not (isinstance(source, ProducerLoad) and is_direct(source)) or copy.tensor in pieces:
            continue
        if not graph.is_movable(source.tensor) or source.tensor in special:
            continue
        producer = graph.producers[source.tensor]
        sizes = arith.product(copy.shape), arith.product(producer.shape)
        places = te.flat_index(copy.axes, copy.shape), te.flat_index(source.indices, producer.shape)
        is_reshape = copy.facts.can_prove_equal(*sizes) and copy.facts.can_prove_equal(*places)
        if is_reshape and not wants_other_order(producer):
            storage = packed(copy.tensor, producer.shape, range(len(producer.axes)))
            special[source.tensor] = storage._replace(is_alias=True)
            dropped.add(copy)
    kept = graph.with_steps(s for s in graph.steps if not isinstance(s, Stage) or s not in dropped)
    return replace(kept, layout=Layout(special))


def lay_out(graph: Graph) -> Graph:
    """Order each tensor's axes. A stage that needs another order than an input or an output has
    gets a copy of that."""
    special = dict(graph.layout.special)
    graph = replace(graph, layout=Layout(special))  # Each choice sees the earlier ones.
    steps: list[Step] = []

    def arrange(tensor: te.Tensor, innermost: int) -> None:
        order = sorted(range(tensor.ndim), key=innermost.__eq__)
        special[tensor] = arranged(tensor.name, tensor.shape, tensor.dtype, order)

    for step in graph.steps:
        if not isinstance(step, Stage):
            steps.append(step)
            continue
        if (groups := _across_channels(graph, step)) and not _is_innermost(graph.layout, groups):
            steps.append(copy := copy_of(groups.data.tensor, graph.sizes))
            arrange(copy.tensor, groups.data_axis)
            step = step.with_loads(groups.data.tensor, lambda x: copy.tensor[x.indices])
        inner, tensor, after = _innermost_loop(graph, step), step.tensor, []
        if inner and inner[0] is not step.loops[-1][0]:
            if graph.is_movable(tensor):
                arrange(tensor, step.position(inner[0]))
            elif (step.over or _is_scattered(graph.layout, step, inner)) and (
                tensor in graph.pinned or graph.layout[tensor].is_alias
            ):
                arrange(
                    own := te.placeholder(step.shape, tensor.dtype, tensor.name),
                    step.position(inner[0]),
                )
                after = [replace(copy_of(own, graph.sizes), tensor=tensor)]
                step = replace(step, tensor=own)
        steps += step, *after
    return graph.with_steps(steps)


def _is_scattered(layout: Layout, stage: Stage, channels: Loop) -> bool:
    """Whether a row of `stage` reads by uneven steps, as one that interleaves phases does. It is
    then quicker to move whole vectors of `channels` first, and to transpose after that."""
    addresses = (layout[x.tensor].address(x.indices) for x in stage.loads if is_direct(x))
    is_uneven = any(stride(at, stage.loops[-1][0], stage.facts) is None for at in addresses)
    return is_uneven and estimate([channels[1]]) >= _DEEP


def _across_channels(graph: Graph, stage: Stage) -> Grouped | None:
    """A grouped convolution whose vectors should run across its channels, whatever comes before.
    A depthwise one with a small window does as well along long rows that it reads without gaps."""
    parts = as_grouped(stage)
    if parts is None or parts.stage.column is not None or estimate([parts.channel[1]]) < _DEEP:
        return None
    (var, length), index = stage.loops[-1], parts.data.element.indices[-1]
    # An unknown length is likely to be long, but for that of an image deep within a network.
    is_likely_long = len(stage.over) == 1 or is_given(graph, parts.data.tensor)
    is_long = length >= _LONG_ROW if type(length) is int else is_likely_long
    has_rows = is_long and is_constant(stride(index, var, stage.facts), 1)
    is_small = parts.run == 1 and estimate(extents(stage.over)) <= _SMALL_WINDOW
    return None if is_small and has_rows else parts


def _is_innermost(layout: Layout, parts: Grouped) -> bool:
    return is_constant(layout[parts.data.tensor].strides[parts.data_axis], 1)


def _wanted_axis(graph: Graph, tensor: te.Tensor) -> int | None:
    """The axis of `tensor` that a convolution wants innermost, of it or of it padded."""
    readers = graph.readers(tensor)
    pads = (
        each.tensor for each in readers if each.border and each.tensor.op.input_tensors == [tensor]
    )
    axes = [
        *(_channel_axis(graph, each, tensor) for each in readers),
        *(_wanted_axis(graph, x) for x in pads),
    ]
    return next((axis for axis in axes if axis is not None), None)


def _channel_axis(graph: Graph, reader: Stage, tensor: te.Tensor) -> int | None:
    if groups := _across_channels(graph, reader):
        return groups.data_axis if groups.data.tensor is tensor else None
    for reduction, data, weights in () if as_grouped(reader) else factors(reader):
        if reduction.column is not None:
            return None
        if data.tensor is not tensor:
            continue
        is_window = any(slides(reader, index) for index in data.element.indices)
        if not (is_window or weights.is_constant):
            continue
        if data.decoded.dtype.bits < 32:  # Several neighbours are multiplied at a time.
            return deep_axis(reader, data, 2)
        return deep_axis(reader, data, _DEEP if is_window else _MANY_PLANES)
    return None


def _innermost_loop(graph: Graph, stage: Stage) -> Loop | None:
    """The loop that should be innermost for the sake of a contraction here, before or after."""
    if parts := as_contraction(stage):
        return parts.column
    if groups := _across_channels(graph, stage):
        return groups.channel
    if not stage.over and (axis := _wanted_axis(graph, stage.tensor)) is not None:
        return stage.axes[axis], stage.shape[axis]
    orders = [graph.layout[load.tensor].order for load in stage.loads]
    rearranged = [order for order in orders if list(order) != sorted(order)]
    if stage.seams and rearranged:
        return stage.axes[rearranged[0][-1]], stage.shape[rearranged[0][-1]]
    # A gather cannot be transposed in squares as it is read.
    is_inherited = rearranged or stage.border or not all(map(is_direct, stage.loads))
    if not is_inherited:
        return None
    return graph.layout.contiguous_loop(stage, stage.loops) or _shuffled_loop(graph.layout, stage)


def _shuffled_loop(layout: Layout, stage: Stage) -> Loop | None:
    """The one loop that runs along the innermost axis of what `stage` reads, by uneven steps."""
    if (main := stage.main_load) is None or not main.indices:
        return None
    used = set(variables(main.indices[layout[main.tensor].order[-1]]))
    loops = [loop for loop in stage.loops if loop[0] in used]
    return loops[0] if len(loops) == 1 else None


def transpose_constants(graph: Graph) -> Graph:
    """Store a constant with that axis innermost along which its reader takes whole vectors.

    A contraction's schedule packs its own.
    """

    def turned(stage: Stage) -> Stage:
        is_mainly_reduced = estimate(extents(stage.over)) > estimate(extents(stage.loops))
        if not stage.loops or is_mainly_reduced or as_contraction(stage):
            return stage
        inner = graph.layout.loops(stage)[-1][0]
        for load in {load.tensor: load for load in stage.loads}.values():
            data = constant_data(load.tensor)
            axes = [at for at, index in enumerate(load.indices) if index is inner]
            if data is not None and axes and estimate(data.shape[axes[0] + 1 :]) > 1:
                order = sorted(range(len(data.shape)), key=axes[0].__eq__)
                new = constant_tensor(data.numpy().transpose(order))
                stage = stage.with_loads(load.tensor, lambda x: new[[x.indices[a] for a in order]])  # noqa: B023
        return stage

    return graph.with_steps(turned(s) if isinstance(s, Stage) else s for s in graph.steps)
