"""Convolutions with three taps an axis, in two thirds of the multiplications for each.

The image is cut in patches. Each is transformed, multiplied by the transformed weights as a batch
of matrix products, and transformed back.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tvmscript import te
from tvmscript.backend.cpu import cook_toom, nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.convolutions import Convolution, Slide, as_convolution
from tvmscript.backend.cpu.cook_toom import INPUTS, OUTPUTS, TAPS, along_each_axis
from tvmscript.backend.cpu.frames import fill_frame
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.tiles import choose_tile
from tvmscript.backend.cpu.vectors import vector_loop
from tvmscript.backend.cpu.winograd_filters import WideProducts
from tvmscript.backend.graph.constants import constant_tensor, evaluated, is_computable
from tvmscript.backend.graph.contractions import as_contraction
from tvmscript.backend.graph.indexing import (
    TYPICAL_SIDE,
    TYPICAL_SIZE,
    Point,
    estimate,
    extents,
    has_checks,
    is_constant,
    points,
    replaced,
    typical,
)
from tvmscript.backend.graph.stages import Stage, stage_of
from tvmscript.backend.graph.storage import Layout
from tvmscript.backend.kernel_builder import Store, accumulated
from tvmscript.backend.launches import Launch
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.scalars import cast, ceil_divide, minimum
from tvmscript.ir.types import Dim

_BYTES_A_CYCLE = 6  # At which weights come from memory.
_TRANSFORM_CYCLES = 4  # For each vector of a patch, on the way in and on the way out.
_FILTER_CYCLES = 3  # For each vector of filters that is transformed at run time.
_MANY_PATCHES, _MANY_FOR_HEAVY_WEIGHTS = 96, 512
_SMALL_PATCH = 4096  # Bytes. A tile of such patches stays in the first cache.
_TYPICAL_LENGTH = 1024
_DILATED_SIDE = 32  # Networks dilate only once their image is small.


def _is_wide(hardware: Hardware, patches: float, filters: int) -> bool:
    """Whether so many transformed weights are better made again than kept."""
    return patches < _MANY_PATCHES and filters * FLOAT32.itemsize > 4 * hardware.cache_bytes


def _likely_length(slide: Slide, rank: int) -> int:
    if type(slide.length) is int:
        return slide.length
    return _TYPICAL_LENGTH if rank == 1 else _DILATED_SIDE if slide.dilation > 1 else TYPICAL_SIZE


def _cycles(hardware: Hardware, convolution: Convolution, size: int) -> float:
    """An estimate for one group, in patches of `size` results an axis; 1 is the direct way."""
    parts, depth, slides = convolution
    channels, columns = estimate(extents(depth)), estimate([parts.column[1]])
    images = estimate(extents(parts.rows)) / estimate(slide.length for slide in slides)
    slides = [slide._replace(length=_likely_length(slide, len(slides))) for slide in slides]
    lengths = [estimate([slide.length]) for slide in slides]
    lanes = hardware.lanes(FLOAT32)
    if size > min(lengths):
        return math.inf
    patches = images * estimate(slide.patches if size > 1 else slide.length for slide in slides)
    products = (size + TAPS - 1) ** len(slides)
    weights = products * channels * columns
    computing = patches * weights / lanes / 2
    if size == 1:  # Of the taps of a wide dilation, many read only padding and are skipped.
        dilated = ((x.dilation, length) for x, length in zip(slides, lengths) if x.dilation > 1)
        computing *= math.prod(1 - min(gap / length, 1) * 2 / TAPS for gap, length in dilated)
    if size > 1 and not parts.batch and _is_wide(hardware, patches, weights):
        computing += weights / lanes * _FILTER_CYCLES
        weights = weights // products * TAPS ** len(slides)
    multiplying = max(computing, weights * FLOAT32.itemsize / _BYTES_A_CYCLE)
    vectors = ceil_divide(channels, lanes) + ceil_divide(columns, lanes)
    return (
        multiplying
        if size == 1
        else 1.15 * multiplying + patches * products * vectors * _TRANSFORM_CYCLES
    )


def as_winograd(hardware: Hardware, layout: Layout, stage: Stage) -> Winograd | None:
    convolution = as_convolution(layout, stage)
    if convolution is None or estimate([convolution.depth[-1][1]]) < hardware.lanes(FLOAT32):
        return None
    if _cycles(hardware, convolution, OUTPUTS) >= _cycles(hardware, convolution, 1):
        return None
    parts = convolution.parts
    taps = [(slide.tap, TAPS) for slide in convolution.slides]
    loops = [*taps, *convolution.depth, *parts.batch, parts.column]

    def element(*indices: Dim) -> Expr:
        return cast(replaced(parts.right.decoded, dict(zip(dict(loops), indices))), FLOAT32)

    ordering = stage_of(te.compute(extents(loops), element), ())
    if not is_computable(ordering) or has_checks(ordering.body):
        return None
    channels, filters = convolution.depth[-1][1], points([*parts.batch, parts.column])
    planes = evaluated(ordering).reshape(TAPS ** len(taps), -1, channels, filters)
    if not all(map(cook_toom.keeps_meaning, planes.swapaxes(0, 1))):
        return None
    return Winograd(hardware, convolution, planes.reshape(*extents(taps), -1, filters))


class Winograd:
    """`weights` have the axes (*taps, depth, filter). Each group has a run of the filters."""

    def __init__(self, hardware: Hardware, convolution: Convolution, weights: np.ndarray) -> None:
        self.parts, self.depth, self.slides = convolution
        self.stage, self.rank = self.parts.stage, len(self.slides)
        sliding = {slide.position: slide.patches for slide in self.slides}
        self.patches = [(var, sliding.get(var, extent)) for var, extent in self.parts.rows]
        self.count = points(self.patches)
        # A batch of unknown size is likely to be small.
        known = (n for var, n in self.patches if var in sliding or type(n) is int)
        self.likely = typical(known, TYPICAL_SIDE if self.rank > 1 else _TYPICAL_LENGTH)
        self.size, channels = INPUTS**self.rank, weights.shape[-2]
        self.columns = columns = estimate([self.parts.column[1]])
        self.work = self.size * (channels + columns) * 4
        # Those of one group.
        self.inputs = te.placeholder((self.count, self.size, channels), FLOAT32, "patches")
        self.wide: WideProducts | None = None
        self.weight: Callable[[Sequence[Dim]], Expr]
        filters = self.size * channels * columns
        if (
            type(self.count) is int
            and not self.parts.batch
            and _is_wide(hardware, self.count, filters)
        ):
            self.wide = WideProducts(hardware, weights, self.inputs)
            self.products, self.weight = self.wide.tensor, self.wide.weight
            return
        taps, k = list(weights.reshape(-1, *weights.shape[-2:])), te.reduce_axis(channels)
        factors = constant_tensor(np.stack(along_each_axis(cook_toom.of_taps, taps, self.rank)))

        def product(n: Var, p: Var, group: Var, o: Var) -> Expr:
            return te.sum(self.inputs[n, p, k] * factors[p, k, group * columns + o], k)

        shape = (self.count, self.size, points(self.parts.batch), columns)
        self.products = te.compute(shape, product, "products")
        self.weight = constant_tensor(weights).__getitem__

    def launches(
        self, b: CpuBuilder, new_builder: Callable[[], CpuBuilder], whole: Stage
    ) -> Iterator[Launch]:
        """`b` writes the first. `whole` is the stage as it was before its groups were split."""
        stages = [whole]
        b.note("winograd")
        if self.parts.batch or self._has_many_patches(b.hardware):
            fill_frame(b, whole)
            self._write_in_windows(b)
            yield b.launch(stages)
            return
        # With few patches the weights are most of the traffic, so each thread takes a part of them.
        patch = Var("patch", INT64)
        with nests.tasks(b, [(patch, self.count)], self.work) as point:
            self._transform_inputs(b, point[patch], b.point(point[patch], self.patches))
        yield b.launch(stages, self.inputs)._replace(arithmetic=0)
        if self.wide:
            self.wide.write(b := new_builder())
        else:
            self._product(b := new_builder()).write()
        yield b.launch(stages, self.products)
        fill_frame(b := new_builder(), whole)
        b.note("winograd")
        with nests.tasks(b, [(patch, self.count)], self.work) as point:
            self._transform_products(b, point[patch], b.point(point[patch], self.patches))
        yield b.launch(stages)._replace(arithmetic=0)

    def _has_many_patches(self, hardware: Hardware) -> bool:
        """Enough to take them a window at a time, although each window reads all the weights."""
        weights = estimate(self.inputs.shape[1:]) * self.columns * FLOAT32.itemsize
        is_heavy = weights > 8 * hardware.cache_bytes
        return self.likely >= (_MANY_FOR_HEAVY_WEIGHTS if is_heavy else _MANY_PATCHES)

    def _write_in_windows(self, b: CpuBuilder) -> None:
        """A few patches at a time go all the way, and stay in the cache."""
        size = max(12, min(24, b.hardware.cache_bytes // 4 // self.work // 6 * 6))
        size = 8 if self.work <= _SMALL_PATCH else size
        instruction, columns = self.parts.instruction(b.hardware.features), self.columns

        def time(rows: int) -> float:
            tile = choose_tile(b.hardware, instruction, rows, columns, may_be_tall=True)
            return tile.cycles(instruction, rows, columns)

        groups, work = self.parts.batch, self.work * size
        with nests.windows(b, groups, self.count, size, work, time) as (group, window):
            # The tiles of a last window that is not full reach into rows whose sums are not used.
            room = window if type(window.size) is int else window._replace(size=size)
            for tensor in (self.inputs, self.products):
                b.keep_local(tensor, (1, tensor.ndim - 1), 0, room)
            with nests.run_of_points(b, self.patches, window, by_lines=True) as (offset, place):
                self._transform_inputs(b, window.start + offset, group | place)
            product = self._product(b, room)
            each, *others = product.parts.batch
            with b.nest([each]) as batch:
                batch |= dict(zip(dict(others), group.values()))
                product.write_window(batch, rows=window.size)
            with nests.run_of_points(b, self.patches, window, by_lines=True) as (offset, place):
                self._transform_products(b, window.start + offset, group | place)

    def _product(self, b: CpuBuilder, window: Window | None = None) -> Product:
        parts = as_contraction(stage_of(self.products, b.graph.sizes))
        assert parts is not None
        return Product(b, parts, window)

    def _corner(self, b: CpuBuilder, place: Point) -> tuple[Point, list[Dim]]:
        """Where a patch's results begin, and how many it has on each axis."""
        point, counts = dict(place), []
        for slide in self.slides:
            var, length, _, dilation = slide
            point[var] = b.index(var.name, slide.first(point[var]), length)
            left = minimum(ceil_divide(length - point[var], dilation), OUTPUTS)
            is_whole = is_constant(length % (OUTPUTS * dilation), 0)
            counts.append(OUTPUTS if is_whole else b.index("count", left, OUTPUTS + 1))
        return self.stage.unit_axes | point, counts

    def _transform_inputs(self, b: CpuBuilder, patch: Dim, place: Point) -> None:
        corner, counts = self._corner(b, place)
        left, taps = b.load(self.parts.left.element), [slide.tap for slide in self.slides]
        # Only a patch's last result needs its last input, so without the one any input will do.
        offsets = [(*range(INPUTS - 1), count + TAPS - 2) for count in counts]
        places = list(itertools.product(*offsets))

        *planes, (channel, channels) = self.depth

        def statements(lane: Dim) -> list[Store]:
            point = {**corner, **plane, channel: lane}
            values = [b.at(left, point | dict(zip(taps, each))) for each in places]
            results = along_each_axis(cook_toom.of_inputs, values, self.rank)
            term = self._term(point)
            targets = (b.element(self.inputs, [patch, at, term]) for at in range(len(places)))
            return list(zip(b.at(tuple(targets)), results))

        with b.nest(planes) as plane:
            vector_loop(b, channels, statements, may_repeat=True)

    def _term(self, point: Point) -> Dim:
        return te.flat_index([point[var] for var, _ in self.depth], extents(self.depth))

    def _transform_products(self, b: CpuBuilder, patch: Dim, place: Point) -> None:
        stage, size, (column, width) = self.stage, OUTPUTS, self.parts.column
        corner, counts = self._corner(b, place)
        sums = b.allocate("sums", [size**self.rank * width], FLOAT32)
        doubts = b.allocate("doubts", [width], FLOAT32)

        def statements(lane: Dim) -> list[Store]:
            own = (lane,) if self.wide else (0, lane)
            values: list[Expr] = b.at(
                [b.element(self.products, [patch, at, *own]) for at in range(self.size)]
            )
            results = along_each_axis(cook_toom.of_products, values, self.rank)
            stores = [(sums[at * width + lane], value) for at, value in enumerate(results)]
            return [*stores, (doubts[lane], sum(results[1:], results[0]))]

        vector_loop(b, width, statements)
        # The transforms may overflow, or make NaN of an infinity, so then the direct way decides.
        spoiled = b.variable("spoiled", 0)
        with b.counting(width, "lane") as lane:
            b.store(spoiled, spoiled + te.cast(~te.math_call("isfinite", doubts[lane]), INT32))
        with b.when(spoiled > 0):
            self._convolve(b, corner, counts, sums)
        formulas = b.element(stage.tensor, stage.axes), b.lowered(stage.body)
        with self._results(b, corner, counts) as (point, first):
            vector_loop(
                b,
                width,
                lambda j: b.at(formulas, {**point, column: j, stage.accumulator: sums[first + j]}),
            )

    @contextmanager
    def _results(
        self, b: CpuBuilder, corner: Point, counts: list[Dim]
    ) -> Iterator[tuple[Point, Dim]]:
        """Loops over a patch's results. Each has a point, and a place among the patch's sums."""
        with b.nest([(Var("place", INT64), count) for count in counts]) as offsets:
            place = list(offsets.values())
            pairs = zip(self.slides, place)
            moved = {x.position: corner[x.position] + at * x.dilation for x, at in pairs}
            yield (
                corner | moved,
                te.flat_index(place, (OUTPUTS,) * self.rank) * self.parts.column[1],
            )

    def _convolve(self, b: CpuBuilder, corner: Point, counts: list[Dim], sums: Buffer) -> None:
        width, group = self.columns, sum(corner[var] for var, _ in self.parts.batch)
        taps = [slide.tap for slide in self.slides]
        steps = [*((tap, TAPS) for tap in taps), *self.depth]
        with self._results(b, corner, counts) as (point, first):
            vector_loop(b, width, lambda lane: (sums[first + lane], 0.0))
            with b.nest(steps) as step:
                factor = b.bind("factor", b.at(b.load(self.parts.left.element), point | step))

                def statement(lane: Dim) -> Store:
                    total, at = (
                        sums[first + lane],
                        (*map(step.__getitem__, taps), self._term(step), group * width + lane),
                    )
                    weight = b.lowered(self.weight(at))
                    return total, accumulated(self.stage, total, factor * b.at(weight))

                vector_loop(b, width, statement)
