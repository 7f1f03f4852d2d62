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
    Operand,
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
_LIGHT = 32  # Terms of a sum, which take less time than transposing its result.
_LONG_ROW, _SMALL_WINDOW = 48, 9


def _wants_other_order(stage: Stage) -> bool:
    parts = as_contraction(stage)
    return parts.column is not stage.loops[-1] if parts else as_grouped(stage) is not None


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
        if is_reshape and not _wants_other_order(producer):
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
        if (groups := _across_channels(step)) and not _is_innermost(graph.layout, groups):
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


def keep_planes(graph: Graph) -> Graph:
    """Let the vectors of a convolution run along the rows of its image, if it both reads and writes
    images in a given order, and packing its windows moves less than transposing those would."""

    def along_rows(stage: Stage) -> Stage:
        if stage.tensor in graph.pinned and _wants_other_order(stage):
            for reduction, data, weights in factors(stage):
                if (
                    weights.is_constant
                    and _is_given(graph, data.tensor)
                    and _packs_well(stage, data)
                ):
                    return replace(reduction, column=stage.loops[-1][0])
        return stage

    return graph.with_steps(along_rows(s) if isinstance(s, Stage) else s for s in graph.steps)


def _is_given(graph: Graph, tensor: te.Tensor) -> bool:
    """Whether no stage computes `tensor`, but to pad it."""
    stage = graph.producers.get(tensor)
    return stage is None or (
        bool(stage.border) and all(_is_given(graph, x.tensor) for x in stage.loads)
    )


def _packs_well(stage: Stage, data: Operand) -> bool:
    (var, length), used = stage.loops[-1], set(variables(data.element))
    if data.decoded.dtype.bits < 32 or stride(data.element.indices[-1], var, stage.facts) is None:
        return False
    spatial = data.element.indices[2:]  # A group's channels would look like a window too.
    is_window = any(slides(stage, index) for index in spatial)
    if is_window and (type(length) is not int or deep_axis(stage, data, _DEEP) is not None):
        return False  # Its rows may turn out to be short, or a method that saves products applies.
    idle = -estimate([length]) % _DEEP / max(estimate([length]), 1)  # Lanes for each one in use.
    is_full = idle <= (1 if estimate(extents(stage.over)) <= _LIGHT else 1 / 3)
    windows = estimate(extent for each, extent in stage.loops + stage.over if each in used)
    packed = windows // (groups.run if (groups := as_grouped(stage)) else 1)
    return is_full and packed <= estimate(data.tensor.shape) + estimate(stage.shape)


def _across_channels(stage: Stage) -> Grouped | None:
    """A grouped convolution whose vectors should run across its channels, whatever comes before.
    A depthwise one with a small window does as well along long rows that it reads without gaps."""
    parts = as_grouped(stage)
    if parts is None or parts.stage.column is not None or estimate([parts.channel[1]]) < _DEEP:
        return None
    (var, length), index = stage.loops[-1], parts.data.element.indices[-1]
    # A lone axis of unknown length is likely to be long, while an image may be narrow.
    is_long = length >= _LONG_ROW if type(length) is int else len(stage.over) == 1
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
        *(_channel_axis(each, tensor) for each in readers),
        *(_wanted_axis(graph, x) for x in pads),
    ]
    return next((axis for axis in axes if axis is not None), None)


def _channel_axis(reader: Stage, tensor: te.Tensor) -> int | None:
    if groups := _across_channels(reader):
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
    if groups := _across_channels(stage):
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
