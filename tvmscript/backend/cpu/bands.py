"""Layers around a cheap window, such as an inverted residual's, as one kernel.

Their tensors are too large for the cache, and the window does too little to hide a trip to memory.
So a thread takes a band of the image through all of them, and keeps only that band.
"""

from __future__ import annotations

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.chains import Chains, joined, keep_part, of_one_image
from tvmscript.backend.cpu.depthwise import as_depthwise
from tvmscript.backend.cpu.frames import fill_rows
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.graph.contractions import Contraction, as_contraction, as_grouped, slides
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Band
from tvmscript.backend.graph.indexing import (
    TYPICAL_SIDE,
    Point,
    estimate,
    extents,
    is_static,
    replaced,
    stride,
    typical,
    without_unknown_batch,
)
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.graph.storage import Storage
from tvmscript.ir import prim
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide, maximum, minimum
from tvmscript.ir.types import Dim, as_dim
from tvmscript.ops.procedures import THREADS
from tvmscript.te.tensor import ProducerLoad, loads

_LARGE = 1 << 20  # Bytes of a tensor that does not stay in a core's cache.
_BAND = 1 << 19  # Bytes of one that does, beside the weights.
_MOST_WEIGHTS = 1 << 16  # Elements, which are read again for each band.
_CHANNELS_LAST = (0, 2, 3, 1)
_Y, _X = 2, 3


def group_bands(graph: Graph) -> Graph:
    """Join a window with the contraction that feeds it, and with a pointwise one that follows."""
    chains, bands = Chains(graph), list[Band]()

    def next_after(stage: Stage) -> Stage | None:
        is_image = graph.layout[stage.tensor].order == _CHANNELS_LAST
        return chains.next_after(stage) if is_image and is_static(stage.shape[1:2]) else None

    for first in graph.stages:
        window, before = next_after(first), _light_product(first)
        if not (window and before) or _bytes(graph.layout[first.tensor].memory) < _LARGE:
            continue
        if (rows := _rows_read(graph, window, first)) is None:
            continue
        last = None if graph.layout[window.tensor].border else next_after(window)
        band = Band(before, window, _pointwise(last, window) if last else None, *rows)
        if typical([_height(graph, band)], TYPICAL_SIDE) >= _fewest_rows(band):
            bands.append(band)
    return joined(graph, bands)


def _bytes(memory: te.Tensor) -> int:
    return typical(without_unknown_batch(memory.shape), TYPICAL_SIDE) * memory.dtype.itemsize


def _light_product(stage: Stage) -> Contraction | None:
    parts = as_contraction(stage) if len(stage.axes) == len(_CHANNELS_LAST) else None
    if parts is None or parts.batch or parts.column[0] is not stage.axes[1]:
        return None
    is_light = estimate(parts.right.tensor.shape) <= _MOST_WEIGHTS and parts.right.is_constant
    is_deep_window = len(stage.over) > 1 and max(map(estimate, zip(extents(stage.over)))) >= 16
    return parts if is_light and not is_deep_window and not stage.is_empty else None


def _site(graph: Graph, reader: Stage, stage: Stage) -> ProducerLoad | None:
    """The one load by which `reader` reads the memory of `stage`, in the same image."""
    memory = graph.layout[stage.tensor].memory
    sites = [load for load in reader.loads if graph.layout[load.tensor].memory is memory]
    if len(sites) != 1 or len(reader.axes) != len(_CHANNELS_LAST) or reader.is_empty:
        return None
    is_alike = reader.facts.can_prove_equal(sites[0].indices[0], reader.indices[0])
    return (
        sites[0]
        if is_alike and reader.facts.can_prove_equal(reader.shape[0], stage.shape[0])
        else None
    )


def _rows_read(graph: Graph, window: Stage, first: Stage) -> tuple[int, int, int] | None:
    """The `top`, `span` and `stride` of a band, if `window` slides down the image of `first`."""
    site = _site(graph, window, first)
    if (
        site is None
        or as_contraction(window)
        or not is_static(window.shape[1:2] + extents(window.over))
    ):
        return None
    index, margin = site.indices[_Y], graph.layout[site.tensor].margin
    is_narrow = (groups := as_grouped(window)) is None or groups.run == 1
    if not (slides(window, index) and is_narrow) or loads(site.indices):
        return None
    step, top = stride(index, window.axes[_Y], window.facts), replaced(index, {window.axes[_Y]: 0})
    low, high = window.facts.constant_bounds(top)
    if type(step) is not int or step < 1 or low is None or high is None:
        return None
    return low - estimate([margin.before[_Y] if margin else 0]), high - low + 1, step


def _pointwise(stage: Stage, window: Stage) -> Contraction | None:
    parts = _light_product(stage)
    sites = [load for load in stage.loads if load.tensor is window.tensor]
    if parts is None or len(sites) != 1 or sites[0] is not parts.left.element:
        return None

    def is_same(at: int) -> bool:
        own, equal = stage.indices[at], stage.facts.can_prove_equal
        return equal(sites[0].indices[at], own) and equal(window.shape[at], stage.shape[at])

    return parts if all(map(is_same, (0, _Y, _X))) else None


def _fewest_rows(band: Band) -> int:
    """Neighbouring bands both compute the rows that they share, so those must be a small part."""
    return max(1, ceil_divide(2 * (band.span - band.stride), band.stride))


def _height(graph: Graph, band: Band) -> Dim:
    """The most rows of the window's result that a band has room for."""
    read = graph.layout[band.before.stage.tensor].strides[_Y]
    written = graph.layout[band.window.tensor].strides[_Y] if band.after else 0
    room = _BAND // band.window.tensor.dtype.itemsize - read * (band.span - band.stride)
    return minimum(room // maximum(read * band.stride + written, 1), band.window.shape[_Y])


def write_band(b: CpuBuilder, band: Band) -> None:
    b.note("band of layers")
    first, window = band.before.stage, band.window
    most = _height(b.graph, band)
    if type(most) is not int:  # If the image is wide, missing the cache beats repeating rows.
        most = b.index("most", maximum(most, 4 * _fewest_rows(band)))
    (image, images), height = b.new_loop("image", window.shape[0]), window.shape[_Y]
    # Each thread gets as many bands.
    threads = b.index("threads", prim.intrinsic("call_extern", INT64, THREADS))
    wanted = ceil_divide(images * ceil_divide(height, most), threads) * threads
    count = b.index("count", minimum(ceil_divide(wanted, maximum(images, 1)), height))
    number = b.new_loop("band", count)
    work = arith.product((most, band.stride, first.shape[1], first.shape[_X]))
    with nests.tasks(b, [(image, images), number], work * 8) as point:
        start = b.index("start", point[number[0]] * height // count, height)
        size = b.index("size", (point[number[0]] + 1) * height // count - start, most + 1)
        top, rows = start * band.stride + band.top, (size - 1) * band.stride + band.span
        _keep_rows(b, first, window, Window(top, (most - 1) * band.stride + band.span))
        if b.layout[first.tensor].border:
            with b.counting(rows, "row") as row:
                fill_rows(b, first, {0: point[image], _Y: top + row})
        low = b.index("low", minimum(maximum(top, 0), first.shape[_Y]))
        high = b.index("high", maximum(minimum(top + rows, first.shape[_Y]), low))
        _multiply(b, band.before, point[image], Window(low, high - low))
        if band.after:
            _keep_rows(b, window, band.after.stage, Window(start, most))
        depthwise = (groups := as_grouped(window)) and as_depthwise(b, groups)
        with b.counting(size, "row") as row:
            place: Point = {window.axes[0]: point[image], window.axes[_Y]: start + row}
            if depthwise:
                depthwise.write_part(place)
            else:
                write_stage(b, window, place)
        if band.after:
            _multiply(b, band.after, point[image], Window(start, size))


def _keep_rows(b: CpuBuilder, stage: Stage, reader: Stage, rows: Window) -> None:
    """Of `stage`, the thread keeps only some `rows` of an image."""
    own = b.layout[stage.tensor]
    above = own.border.before[_Y] if own.border else 0

    def moved(storage: Storage) -> Storage:
        offset = as_dim(storage.offset - (rows.start + above) * own.strides[_Y])
        return storage._replace(strides=(0, *own.strides[1:]), offset=offset)

    keep_part(b, stage, reader, rows.size * own.strides[_Y], moved)


def _multiply(b: CpuBuilder, parts: Contraction, image: Dim, rows: Window) -> None:
    width, own = parts.stage.shape[_X], parts.stage.axes[0]
    with b.only_if(rows.size > 0):
        count = b.bind("pixels", rows.size * width)
        b.facts.bind(count, width if type(width) is int else 0)
        window = Window(b.index("first", rows.start * width), count)
        Product(b, of_one_image(parts), window).write_rows({own: image})
