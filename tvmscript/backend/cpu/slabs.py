"""A depthwise convolution and what comes before it, as one kernel: a product, or a transpose of an
image that lies in planes. A thread takes a few channels through both, and keeps only those."""

from __future__ import annotations

from dataclasses import replace

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.chains import Chains, joined, keep_part, of_one_image
from tvmscript.backend.cpu.depthwise import as_depthwise
from tvmscript.backend.cpu.frames import fill_rows
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.graph.contractions import as_contraction, as_grouped, has_windows
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Slab
from tvmscript.backend.graph.indexing import (
    TYPICAL_SIDE,
    estimate,
    is_constant,
    points,
    replaced,
    typical,
)
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.graph.storage import Storage
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.types import Dim, as_dim

_LARGE = 1 << 17  # Elements of an image that does not stay in a core's cache beside its copies.
_MOST_LANES, _FEWEST_TASKS = 16, 4
_MOST_PIXELS = 1 << 10  # Of which a panel's results stay in the cache.
_HUGE = 1 << 18  # Pixels, beyond which each task would get fresh pages for its slab.
_FEWEST_COLUMNS = 160  # They fill two of the widest panels.
_IMAGE, _CHANNEL = 0, 1


def group_slabs(graph: Graph) -> Graph:
    """Join a depthwise convolution with the stage that feeds it, and with a copy that follows."""
    chains, slabs = Chains(graph), list[Slab]()
    for first in graph.stages:
        window = chains.next_after(first)
        if window is None or not (_is_fit(graph, first) and _is_depthwise(graph, window, first)):
            continue
        after = None if first.over else chains.next_after(window)
        slabs.append(
            Slab(first, window, after if after and _copies(graph, after, window) else None)
        )
    return joined(graph, slabs)


def _is_innermost(graph: Graph, tensor: te.Tensor) -> bool:
    return graph.layout[tensor].order == (_IMAGE, *range(_CHANNEL + 1, tensor.ndim), _CHANNEL)


def _is_fit(graph: Graph, stage: Stage) -> bool:
    """Whether `stage` has channels enough for several threads, and can make a few at a time."""
    shape = stage.shape
    if len(shape) < 3 or type(channels := shape[_CHANNEL]) is not int or stage.is_empty:
        return False
    if channels < _MOST_LANES or not _is_innermost(graph, stage.tensor):
        return False
    tasks = estimate([shape[_IMAGE], channels // _MOST_LANES])
    pixels = typical(shape[_CHANNEL + 1 :], TYPICAL_SIDE)
    if parts := as_contraction(stage):
        is_weighted = parts.right.is_constant and not (parts.batch or has_windows(stage))
        is_wide = channels >= _FEWEST_COLUMNS and parts.column[0] is stage.axes[_CHANNEL]
        return is_weighted and is_wide and pixels <= _MOST_PIXELS
    is_planar = graph.layout.contiguous_loop(stage, stage.loops[-1:]) is not None
    is_worthwhile = typical(shape) >= _LARGE and tasks >= _FEWEST_TASKS and pixels <= _HUGE
    return not stage.over and is_planar and is_worthwhile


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


def _copies(graph: Graph, stage: Stage, source: Stage) -> bool:
    """Whether each element of `stage` is made of only the same one of `source`."""
    if stage.over or [load.tensor for load in stage.loads] != [source.tensor]:
        return False
    if graph.layout[source.tensor].border or not _is_innermost(graph, source.tensor):
        return False
    found, wanted = (*stage.loads[0].indices, *stage.shape), (*stage.indices, *source.shape)
    return len(stage.shape) == len(source.shape) and all(
        map(stage.facts.can_prove_equal, found, wanted)
    )


def write_slab(b: CpuBuilder, slab: Slab) -> None:
    b.note("slab of channels")
    first, window, after = slab
    (images, channels), product = first.shape[: _CHANNEL + 1], _product(b, first)
    lanes = min(b.hardware.lanes(first.tensor.dtype), _MOST_LANES)
    width = product.tile.width if product else lanes
    loops = [b.new_loop("slab", ceil_divide(channels, width)), b.new_loop("image", images)]
    work = arith.product((*first.shape[_CHANNEL + 1 :], width, points(first.over) // lanes + 1))
    with nests.tasks(b, loops, work) as point:
        number, image = point.values()
        start = minimum(number * width, channels - width)  # The last is moved back to fit.
        own = Window(b.index("start", start, channels - width + 1), width)
        _keep_channels(b, first, window, own)
        if after:
            _keep_channels(b, window, after, own)
        if b.layout[first.tensor].border:
            fill_rows(b, _part(b, first, own), {_IMAGE: image})
        for stage in slab.stages:
            place, groups = {stage.axes[_IMAGE]: image}, as_grouped(stage)
            depthwise = as_depthwise(b, groups) if groups else None
            if product and stage is first:
                product.write_panel(place, number)
            elif depthwise and width % depthwise.lanes == 0:
                most = width // depthwise.lanes
                count = b.part("blocks", depthwise.blocks, number * most, most)
                depthwise.write_part(place, Window(number * most, count))
            else:
                write_stage(b, _part(b, stage, own), place)


def _product(b: CpuBuilder, stage: Stage) -> Product | None:
    """For one image at a time."""
    if (parts := as_contraction(stage)) is None:
        return None
    parts, in_pairs = of_one_image(parts), not is_constant(stage.shape[_IMAGE] % 2, 0)
    return Product(b, parts, Window(0, points(parts.rows)), in_pairs=in_pairs)


def _keep_channels(b: CpuBuilder, stage: Stage, reader: Stage, channels: Window) -> None:
    """Of `stage`, the thread keeps only some `channels` of an image."""

    def thinned(distance: Dim) -> Dim:
        return as_dim(b.facts.simplify(distance // stage.shape[_CHANNEL] * channels.size))

    def moved(storage: Storage) -> Storage:
        strides = (0, 1, *map(thinned, storage.strides[_CHANNEL + 1 :]))
        return storage._replace(strides=strides, offset=thinned(storage.offset) - channels.start)

    keep_part(b, stage, reader, thinned(b.layout[stage.tensor].strides[_IMAGE]), moved)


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
