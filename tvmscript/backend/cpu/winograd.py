"""Convolutions with three taps an axis, in two thirds of the multiplications for each.

The image is cut in patches. Each is transformed, multiplied by the transformed weights as a batch
of matrix products, and transformed back.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tvmscript import te
from tvmscript.backend.cpu import cook_toom, nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.cook_toom import INPUTS, OUTPUTS, TAPS, along_each_axis
from tvmscript.backend.cpu.frames import fill_frame
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.tiles import choose_tile
from tvmscript.backend.cpu.vectors import vector_loop
from tvmscript.backend.cpu.winograd_filters import WideProducts
from tvmscript.backend.graph.constants import constant_tensor, evaluated, is_computable
from tvmscript.backend.graph.contractions import Contraction, as_contraction
from tvmscript.backend.graph.indexing import (
    TYPICAL_SIDE,
    Loop,
    Point,
    estimate,
    extents,
    has_checks,
    is_constant,
    is_static,
    points,
    replaced,
    stride,
    typical,
)
from tvmscript.backend.graph.stages import stage_of
from tvmscript.backend.graph.storage import Layout
from tvmscript.backend.kernel_builder import Store, accumulated
from tvmscript.backend.launches import Launch
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.scalars import cast, ceil_divide
from tvmscript.ir.types import Dim

_BYTES_A_CYCLE = 6  # At which weights come from memory.
_TRANSFORM_CYCLES = 4  # For each vector of a patch, on the way in and on the way out.
_FILTER_CYCLES = 3  # For each vector of filters that is transformed at run time.
_MANY_PATCHES = 96
_SMALL_PATCH = 4096  # Bytes. A tile of such patches stays in the first cache.
_TYPICAL_LENGTH = 1024


class Convolution(NamedTuple):
    """A contraction whose left operand is read at `position + tap` for each of `slides`.

    `depth` has its other loops, such as the taps of a third axis. The channels are the last."""

    parts: Contraction
    depth: list[Loop]
    slides: list[tuple[Loop, Var]]


def _as_convolution(layout: Layout, parts: Contraction) -> Convolution | None:
    stage, left = parts.stage, parts.left.element
    is_plain = parts.left.decoded is left and left.dtype is parts.accumulator is FLOAT32
    if parts.batch or not (is_plain and parts.right.is_constant):
        return None
    address = layout[left.tensor].address(left.indices)
    steps = {var: stride(address, var, stage.facts) for var, _ in parts.rows + stage.over}

    def are_equal(a: Dim | None, b: Dim | None) -> bool:
        return a is not None and b is not None and stage.facts.can_prove_equal(a, b)

    channels = [loop for loop in stage.over if is_constant(steps[loop[0]], 1)]
    taps = [loop for loop in stage.over if not is_constant(steps[loop[0]], 1)]
    slides = [
        (row, tap)
        for tap, size in taps
        for row in parts.rows
        if is_constant(size, TAPS) and are_equal(steps[row[0]], steps[tap])
    ]
    if len(channels) != 1 or not slides or len(slides) != len(taps):
        return None
    depth = [*((tap, TAPS) for _, tap in slides[:-2]), *channels]
    return (
        Convolution(parts, depth, slides[-2:])
        if is_static(extents([*depth, parts.column]))
        else None
    )


def _is_wide(hardware: Hardware, patches: float, filters: int) -> bool:
    """Whether so many transformed weights are better made again than kept."""
    return patches < _MANY_PATCHES and filters * FLOAT32.itemsize > 4 * hardware.cache_bytes


def _cycles(hardware: Hardware, convolution: Convolution, size: int) -> float:
    """An estimate for patches of `size` results an axis; 1 stands for the direct way."""
    parts, depth, slides = convolution
    channels, columns = estimate(extents(depth)), estimate([parts.column[1]])
    lengths = [estimate([length]) for (_, length), _ in slides]
    lanes = hardware.lanes(FLOAT32)
    if size > min(lengths):
        return math.inf
    images = estimate(extents(parts.rows)) / math.prod(lengths)
    patches = images * math.prod(ceil_divide(length, size) for length in lengths)
    products = (size + TAPS - 1) ** len(slides)
    weights = products * channels * columns
    computing = patches * weights / lanes / 2
    if size > 1 and _is_wide(hardware, patches, weights):
        computing += weights / lanes * _FILTER_CYCLES
        weights = weights // products * TAPS ** len(slides)
    multiplying = max(computing, weights * FLOAT32.itemsize / _BYTES_A_CYCLE)
    vectors = ceil_divide(channels, lanes) + ceil_divide(columns, lanes)
    return (
        multiplying
        if size == 1
        else 1.15 * multiplying + patches * products * vectors * _TRANSFORM_CYCLES
    )


def as_winograd(hardware: Hardware, layout: Layout, parts: Contraction) -> Winograd | None:
    convolution = _as_convolution(layout, parts)
    if convolution is None or estimate([convolution.depth[-1][1]]) < hardware.lanes(FLOAT32):
        return None
    if _cycles(hardware, convolution, OUTPUTS) >= _cycles(hardware, convolution, 1):
        return None
    loops = [*((tap, TAPS) for _, tap in convolution.slides), *convolution.depth, parts.column]

    def element(*indices: Dim) -> Expr:
        return cast(replaced(parts.right.decoded, dict(zip(dict(loops), indices))), FLOAT32)

    ordering = stage_of(te.compute(extents(loops), element), ())
    if not is_computable(ordering) or has_checks(ordering.body):
        return None
    weights = evaluated(ordering)
    planes = weights.reshape(TAPS ** len(convolution.slides), -1, *weights.shape[-2:])
    if not all(map(cook_toom.keeps_meaning, planes.swapaxes(0, 1))):
        return None
    taps = weights.shape[: len(convolution.slides)]
    return Winograd(hardware, convolution, weights.reshape(*taps, -1, weights.shape[-1]))


class Winograd:
    """`weights` have the axes (*taps, depth, column)."""

    def __init__(self, hardware: Hardware, convolution: Convolution, weights: np.ndarray) -> None:
        self.parts, self.depth, self.slides = convolution
        self.stage, self.rank = self.parts.stage, len(self.slides)
        sliding = {row[0] for row, _ in self.slides}
        self.patches = [
            (var, ceil_divide(extent, OUTPUTS) if var in sliding else extent)
            for var, extent in self.parts.rows
        ]
        self.count = points(self.patches)
        # A batch of unknown size is likely to be small.
        known = (n for var, n in self.patches if var in sliding or type(n) is int)
        self.likely = typical(known, TYPICAL_SIDE if self.rank > 1 else _TYPICAL_LENGTH)
        self.size, (channels, columns) = INPUTS**self.rank, weights.shape[-2:]
        self.work = self.size * (channels + columns) * 4
        self.inputs = te.placeholder((self.count, self.size, channels), FLOAT32, "patches")
        self.wide: WideProducts | None = None
        self.weight: Callable[[Sequence[Dim]], Expr]
        filters = self.size * channels * columns
        if type(self.count) is int and _is_wide(hardware, self.count, filters):
            self.wide = WideProducts(hardware, weights, self.inputs)
            self.products, self.weight = self.wide.tensor, self.wide.weight
            return
        taps, k = list(weights.reshape(-1, channels, columns)), te.reduce_axis(channels)
        factors = constant_tensor(np.stack(along_each_axis(cook_toom.of_taps, taps, self.rank)))
        self.products = te.compute(
            (self.count, self.size, columns),
            lambda n, p, o: te.sum(self.inputs[n, p, k] * factors[p, k, o], k),
            "products",
        )
        self.weight = constant_tensor(weights).__getitem__

    def launches(self, new_builder: Callable[[], CpuBuilder]) -> Iterator[Launch]:
        b, stages = new_builder(), [self.stage]
        b.note("winograd")
        if self.likely >= _MANY_PATCHES:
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
        fill_frame(b := new_builder(), self.stage)
        b.note("winograd")
        with nests.tasks(b, [(patch, self.count)], self.work) as point:
            self._transform_products(b, point[patch], b.point(point[patch], self.patches))
        yield b.launch(stages)._replace(arithmetic=0)

    def _write_in_windows(self, b: CpuBuilder) -> None:
        """A few patches at a time go all the way, and stay in the cache."""
        fill_frame(b, self.stage)
        size = max(12, min(24, b.hardware.cache_bytes // 4 // self.work // 6 * 6))
        size = 8 if self.work <= _SMALL_PATCH else size
        instruction, columns = self.parts.instruction(b.hardware.features), self.parts.column[1]

        def time(rows: int) -> float:
            tile = choose_tile(b.hardware, instruction, rows, columns, may_be_tall=True)
            return tile.cycles(instruction, rows, columns)

        with nests.windows(b, [], self.count, size, self.work * size, time) as (_, window):
            # The tiles of a last window that is not full reach into rows whose sums are not used.
            room = window if type(window.size) is int else window._replace(size=size)
            for tensor in (self.inputs, self.products):
                b.keep_local(tensor, (1, 2), 0, room)
            with nests.run_of_points(b, self.patches, window, by_lines=True) as (offset, place):
                self._transform_inputs(b, window.start + offset, place)
            product = self._product(b, room)
            with b.nest(product.parts.batch) as batch:
                product.write_window(batch, rows=window.size)
            with nests.run_of_points(b, self.patches, window, by_lines=True) as (offset, place):
                self._transform_products(b, window.start + offset, place)

    def _product(self, b: CpuBuilder, window: Window | None = None) -> Product:
        parts = as_contraction(stage_of(self.products, b.graph.sizes))
        assert parts is not None
        return Product(b, parts, window)

    def _corner(self, b: CpuBuilder, place: Point) -> tuple[Point, list[Dim]]:
        """Where a patch's results begin, and how many it has on each axis."""
        point, counts = dict(place), []
        for (var, length), _ in self.slides:
            point[var] = b.index(var.name, point[var] * OUTPUTS, length)
            counts.append(b.part("count", length, point[var], OUTPUTS))
        return self.stage.unit_axes | point, counts

    def _transform_inputs(self, b: CpuBuilder, patch: Dim, place: Point) -> None:
        corner, counts = self._corner(b, place)
        left, taps = b.load(self.parts.left.element), [tap for _, tap in self.slides]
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
            vector_loop(b, channels, statements)

    def _term(self, point: Point) -> Dim:
        return te.flat_index([point[var] for var, _ in self.depth], extents(self.depth))

    def _transform_products(self, b: CpuBuilder, patch: Dim, place: Point) -> None:
        stage, size, (column, width) = self.stage, OUTPUTS, self.parts.column
        corner, counts = self._corner(b, place)
        sums = b.allocate("sums", [size**self.rank * width], FLOAT32)
        doubts = b.allocate("doubts", [width], FLOAT32)

        def statements(lane: Dim) -> list[Store]:
            values: list[Expr] = b.at(
                [b.element(self.products, [patch, at, lane]) for at in range(self.size)]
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
            moved = {var: corner[var] + at for ((var, _), _), at in zip(self.slides, place)}
            yield (
                corner | moved,
                te.flat_index(place, (OUTPUTS,) * self.rank) * self.parts.column[1],
            )

    def _convolve(self, b: CpuBuilder, corner: Point, counts: list[Dim], sums: Buffer) -> None:
        width = self.parts.column[1]
        taps = [tap for _, tap in self.slides]
        steps = [*((tap, TAPS) for tap in taps), *self.depth]
        with self._results(b, corner, counts) as (point, first):
            vector_loop(b, width, lambda lane: (sums[first + lane], 0.0))
            with b.nest(steps) as step:
                factor = b.bind("factor", b.at(b.load(self.parts.left.element), point | step))

                def statement(lane: Dim) -> Store:
                    total, at = (
                        sums[first + lane],
                        (*map(step.__getitem__, taps), self._term(step), lane),
                    )
                    weight = b.lowered(self.weight(at))
                    return total, accumulated(self.stage, total, factor * b.at(weight))

                vector_loop(b, width, statement)
