"""A depthwise convolution of an image that lies in planes, as one kernel.

Its vectors run across the channels, so the image is transposed first, and perhaps back. A thread
takes one vector's worth of channels through all of that, and keeps only those.
"""

from __future__ import annotations

from dataclasses import replace

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.chains import Chains, joined
from tvmscript.backend.cpu.depthwise import as_depthwise
from tvmscript.backend.cpu.frames import fill_rows
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.graph.contractions import as_grouped
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Slab
from tvmscript.backend.graph.indexing import (
    estimate,
    replaced,
    typical,
)
from tvmscript.backend.graph.stages import Stage
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.types import Dim, as_dim

_LARGE = 1 << 17  # Elements of an image that does not stay in a core's cache beside its copies.
_MOST_LANES, _FEWEST_TASKS = 16, 4
_IMAGE, _CHANNEL = 0, 1


def group_slabs(graph: Graph) -> Graph:
    """Join a depthwise convolution with the stages that move its channels innermost and back."""
    chains, slabs = Chains(graph), list[Slab]()
    for first in graph.stages:
        window = chains.next_after(first)
        if window is None or not (
            _transposes(graph, first) and _is_depthwise(graph, window, first)
        ):
            continue
        after = None if graph.layout[window.tensor].border else chains.next_after(window)
        is_copy = after and _is_innermost(graph, window.tensor) and _only_copies(after, window)
        slabs.append(Slab(first, window, after if is_copy else None))
    return joined(graph, slabs)


def _is_innermost(graph: Graph, tensor: te.Tensor) -> bool:
    return graph.layout[tensor].order == (_IMAGE, *range(_CHANNEL + 1, tensor.ndim), _CHANNEL)


def _transposes(graph: Graph, stage: Stage) -> bool:
    source, shape = stage.main_load, stage.shape
    if stage.over or source is None or len(shape) < 3 or type(shape[_CHANNEL]) is not int:
        return False
    tasks = estimate([shape[_IMAGE], shape[_CHANNEL] // _MOST_LANES])
    is_worthwhile = typical(shape) >= _LARGE and tasks >= _FEWEST_TASKS
    is_planar = graph.layout.contiguous_loop(stage, stage.loops[-1:]) is not None
    return is_worthwhile and is_planar and _is_innermost(graph, stage.tensor)


def _is_depthwise(graph: Graph, window: Stage, first: Stage) -> bool:
    """Whether each channel of each image of `window` reads only the same one of `first`."""
    groups, memory = as_grouped(window), graph.layout[first.tensor].memory
    sites = [load for load in window.loads if graph.layout[load.tensor].memory is memory]
    if groups is None or len(sites) != 1 or sites[0] is not groups.data.element:
        return False
    equal, tensor = window.facts.can_prove_equal, sites[0].tensor
    return all(
        equal(sites[0].indices[at], window.indices[at])
        and equal(window.shape[at], first.shape[at])
        and equal(graph.layout[tensor].strides[at], graph.layout[first.tensor].strides[at])
        for at in (_IMAGE, _CHANNEL)
    )


def _only_copies(stage: Stage, source: Stage) -> bool:
    return (
        not stage.over
        and [load.tensor for load in stage.loads] == [source.tensor]
        and len(stage.shape) == len(source.shape)
        and all(
            map(
                stage.facts.can_prove_equal,
                (*stage.loads[0].indices, *stage.shape),
                (*stage.indices, *source.shape),
            )
        )
    )


def write_slab(b: CpuBuilder, slab: Slab) -> None:
    b.note("slab of channels")
    first, window, after = slab
    lanes = min(b.hardware.lanes(first.tensor.dtype), _MOST_LANES)
    images, channels = first.shape[: _CHANNEL + 1]
    (image, _), (block, _) = loops = [
        b.new_loop("image", images),
        b.new_loop("block", ceil_divide(channels, lanes)),
    ]
    with nests.tasks(b, loops, arith.product(first.shape[_CHANNEL + 1 :]) * lanes) as point:
        start = minimum(point[block] * lanes, channels - lanes)  # The last is moved back to fit.
        own = Window(b.index("start", start, channels - lanes + 1), lanes)
        _keep_channels(b, first, window, own)
        if after:
            _keep_channels(b, window, after, own)
        if b.layout[first.tensor].border:
            fill_rows(b, _part(b, first, own), {_IMAGE: point[image]})
        for stage in slab.stages:
            place = {stage.axes[_IMAGE]: point[image]}
            groups = as_grouped(stage) if stage is window else None
            if (depthwise := groups and as_depthwise(b, groups)) and depthwise.lanes == lanes:
                depthwise.write_block(place, point[block])
            else:
                write_stage(b, _part(b, stage, own), place)


def _keep_channels(b: CpuBuilder, stage: Stage, reader: Stage, channels: Window) -> None:
    """From here on the thread has its own memory for `stage`, with some `channels` of an image."""
    own = b.layout[stage.tensor]

    def thinned(distance: Dim) -> Dim:
        return as_dim(b.facts.simplify(distance // stage.shape[_CHANNEL] * channels.size))

    memory = te.placeholder([thinned(own.strides[_IMAGE])], stage.tensor.dtype, stage.tensor.name)
    for tensor in dict.fromkeys([stage.tensor, *(load.tensor for load in reader.loads)]):
        if (storage := b.layout[tensor]).memory is own.memory:
            strides = (0, 1, *map(thinned, storage.strides[_CHANNEL + 1 :]))
            offset = thinned(storage.offset) - channels.start
            local = storage._replace(memory=memory, strides=strides, offset=offset)
            b.layout = b.layout.with_storage(tensor, local)
    b.local(memory)


def _part(b: CpuBuilder, stage: Stage, channels: Window) -> Stage:
    """A stage for only some `channels`, in the same memory."""
    old, storage, var = stage.tensor, b.layout[stage.tensor], stage.axes[_CHANNEL]
    shape = (old.shape[_IMAGE], channels.size, *old.shape[_CHANNEL + 1 :])
    own, _ = b.new_loop(var.name, channels.size)
    axes = tuple(own if axis is var else axis for axis in stage.axes)
    part = replace(stage, tensor=te.placeholder(shape, old.dtype, old.name), axes=axes)
    part = part.rewritten(lambda formulas: replaced(formulas, {var: channels.start + own}))
    offset = storage.offset + channels.start * storage.strides[_CHANNEL]
    b.layout = b.layout.with_storage(part.tensor, storage._replace(offset=offset))
    return replace(part, facts=b.facts)
