"""Winograd's products for a wide layer, whose filters are transformed each time they are used.

Transformed filters are almost twice as large. With few patches to share them, making them in
the cache is no slower than fetching them from memory, and they need not be kept.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tvmscript import te
from tvmscript.backend.cpu import cook_toom, nests
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.cook_toom import TAPS, along_each_axis
from tvmscript.backend.cpu.hardware import CACHE_LINE, Hardware
from tvmscript.backend.cpu.lanes import vector_at
from tvmscript.backend.cpu.tiles import Factors, choose_tile, multiply_tile
from tvmscript.backend.cpu.vectors import after, prefetch, vector_loop
from tvmscript.backend.graph.constants import constant_tensor
from tvmscript.backend.graph.indexing import Point, estimate
from tvmscript.backend.instructions import best_multiply
from tvmscript.backend.kernel_builder import Store
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT64
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.types import Dim


class WideProducts:
    """`weights` are (*taps, channel, column); `inputs` and `tensor` are (patch, product, *)."""

    def __init__(self, hardware: Hardware, weights: np.ndarray, inputs: te.Tensor) -> None:
        self.inputs, self.rank = inputs, len(weights.shape) - 2
        self.channels, columns = weights.shape[-2:]
        self.patches, self.count = (estimate([dim]) for dim in inputs.shape[:2])
        # Narrow tiles are tall, so a filter serves more patches, and threads get more panels.
        widest = min(columns, 2 * hardware.lanes(FLOAT32))
        instruction = best_multiply(hardware.features, (FLOAT32, FLOAT32), FLOAT32)
        self.tile = choose_tile(hardware, instruction, self.patches, widest, may_be_tall=False)
        width = self.tile.width
        self.tiles = ceil_divide(self.patches, self.tile.rows)
        self.panels = ceil_divide(columns, width)
        # The filters of one block of channels take a third of the cache.
        most = max(1, hardware.cache_bytes // 3 // (self.count * width * FLOAT32.itemsize))
        self.depth = ceil_divide(self.channels, ceil_divide(self.channels, most))

        # The axes are (panel, channel, *taps, lane). The last panel repeats the last column.
        chosen = np.minimum(np.arange(self.panels * width), columns - 1).reshape(-1, width)
        self.packed = constant_tensor(np.moveaxis(weights[..., chosen], (-2, -3), (0, 1)))
        shape = (self.tiles * self.tile.rows, self.count, self.panels * width)
        self.tensor = te.placeholder(shape, FLOAT32, "products")

    def weight(self, indices: Sequence[Dim]) -> Expr:
        *taps, channel, column = indices
        return self.packed[(column // self.tile.width, channel, *taps, column % self.tile.width)]

    def write(self, b: CpuBuilder) -> None:
        b.note("winograd filters")
        panel, width = Var("panel", INT64), self.tile.width
        work = self.tiles * self.tile.rows * self.count * self.channels * self.tile.vectors
        with nests.tasks(b, [(panel, self.panels)], work) as point:
            # The spare row keeps the products' filters out of one set of the cache.
            filters = b.allocate("filters", [self.count * (self.depth + 1) * width], FLOAT32)

            def filter_at(product: Dim, step: Dim, lane: Dim = 0) -> BufferLoad:
                return filters[(product * (self.depth + 1) + step) * width + lane]

            with b.counting(ceil_divide(self.channels, self.depth), "block") as block:
                start = block * self.depth
                depth = b.part("depth", self.channels, start, self.depth)
                with b.counting(depth, "channel") as step:
                    self._transform(b, point[panel], start, step, filter_at)
                with (
                    b.counting(self.count, "product") as product,
                    b.counting(self.tiles, "tile") as number,
                ):
                    self._multiply(b, point[panel], start, depth, product, number, filter_at)

    def _transform(
        self, b: CpuBuilder, panel: Dim, start: Dim, step: Dim, filter_at: Callable[..., BufferLoad]
    ) -> None:
        def statements(lane: Dim) -> list[Store]:
            places = itertools.product(range(TAPS), repeat=self.rank)
            taps: list[Expr] = b.at(
                [b.element(self.packed, [panel, start + step, *at, lane]) for at in places]
            )
            values = along_each_axis(cook_toom.of_taps, taps, self.rank)
            return [(b.at(filter_at(at, step, lane)), value) for at, value in enumerate(values)]

        vector_loop(b, self.tile.width, statements)

    def _multiply(
        self,
        b: CpuBuilder,
        panel: Dim,
        start: Dim,
        depth: Dim,
        product: Dim,
        number: Dim,
        filter_at: Callable[..., BufferLoad],
    ) -> None:
        tile, (step, _) = self.tile, b.new_loop("channel", depth)
        top = number * tile.rows

        def element(tensor: te.Tensor, *indices: Dim) -> BufferLoad:
            return b.at(b.element(tensor, indices))

        def fetch_ahead(point: Point) -> None:
            """The next block's weights come from memory, a little at every step."""
            first = element(self.packed, panel, start, *[0] * (self.rank + 1))
            span = TAPS**self.rank * tile.width
            pace = ceil_divide(span, self.count * self.tiles)
            progress = (product * self.tiles + number) * depth + point[step]
            for offset in range(0, pace, CACHE_LINE // FLOAT32.itemsize):
                prefetch(b, b.at(after(first, depth * span + progress * pace + offset)))

        def left(row: Dim, at: Point) -> Expr:
            """A last tile that is not full repeats the last patch."""
            patch = minimum(top + row, self.patches - 1)
            return element(self.inputs, patch, product, start + at[step])

        def right(number: int, at: Point) -> Expr:
            return vector_at(b.at(filter_at(product, at[step], number * tile.lanes)), tile.lanes)

        multiply_tile(
            b,
            tile,
            [(step, depth)],
            Factors(left, right, each_step=fetch_ahead),
            results=lambda row: element(self.tensor, top + row, product, panel * tile.width),
            resumes=start > 0,
        )
