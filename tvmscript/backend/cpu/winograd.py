"""Convolutions with three taps an axis, in two thirds of the multiplications for each.

The image is cut in patches. Each is transformed, multiplied by the transformed weights as a batch
of matrix products, and transformed back.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvmscript import te
from tvmscript.backend.contraction import Contraction, as_contraction
from tvmscript.backend.cpu import cook_toom, nests
from tvmscript.backend.cpu.cook_toom import INPUTS, OUTPUTS, TAPS, along_each_axis
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.totals import Total
from tvmscript.backend.cpu.vectors import fill_border, vector_loop
from tvmscript.backend.cpu.winograd_filters import WideProducts
from tvmscript.backend.indexing import estimate, is_constant, is_static, replaced, stride
from tvmscript.backend.kernel_builder import KernelBuilder, Window
from tvmscript.backend.stages import (
    Loop,
    Stage,
    constant_data,
    constant_tensor,
    evaluated,
    extents,
    points,
)
from tvmscript.backend.storage import Layouts
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim

_BYTES_A_CYCLE = 6  # At which weights come from memory.
_TRANSFORM_CYCLES = 4  # For each vector of a patch, on the way in and on the way out.
_FILTER_CYCLES = 3  # For each vector of filters that is transformed at run time.
_MANY_PATCHES = 96


class Convolution(NamedTuple):
    """A contraction whose left operand is read at `position + tap` for each of `slides`."""

    parts: Contraction
    channel: Loop
    slides: list[tuple[Loop, Var]]


def _as_convolution(layouts: Layouts, stage: Stage) -> Convolution | None:
    parts = as_contraction(stage)
    if (
        not parts
        or parts.batch
        or not constant_data(parts.right.tensor)
        or stage.term.dtype is not FLOAT32
    ):
        return None
    address = layouts[parts.left.tensor].address(parts.left.indices)
    steps = {var: stride(address, var, stage.facts) for var, _ in parts.rows + stage.over}
    channels = [loop for loop in stage.over if is_constant(steps[loop[0]], 1)]
    taps = [loop for loop in stage.over if not is_constant(steps[loop[0]], 1)]
    slides = [
        (row, tap)
        for tap, size in taps
        for row in parts.rows
        if is_constant(size, TAPS)
        and type(steps[tap]) is int
        and is_constant(steps[row[0]], steps[tap])
    ]
    is_regular = (
        len(channels) == 1
        and len(slides) == len(taps) in (1, 2)
        and is_static(row[1] for row, _ in slides)
    )
    return (
        Convolution(parts, channels[0], slides)
        if is_regular and type(channels[0][1]) is int
        else None
    )


def _is_wide(hardware: Hardware, patches: float, filters: int) -> bool:
    """Whether so many transformed weights are better made again than kept."""
    return patches < _MANY_PATCHES and filters * FLOAT32.itemsize > 4 * hardware.cache_bytes


def _cycles(hardware: Hardware, convolution: Convolution, size: int) -> float:
    """An estimate for patches of `size` results an axis; 1 stands for the direct way."""
    parts, (_, channels), slides = convolution
    lengths, lanes = [row[1] for row, _ in slides], hardware.lanes(FLOAT32)
    if size > min(lengths):
        return math.inf
    images = estimate(extents(parts.rows)) / math.prod(lengths)
    patches = images * math.prod(ceil_divide(length, size) for length in lengths)
    products = (size + TAPS - 1) ** len(slides)
    weights = products * channels * parts.column[1]
    computing = patches * weights / lanes / 2
    if size > 1 and _is_wide(hardware, patches, weights):
        computing += weights / lanes * _FILTER_CYCLES
        weights = weights // products * TAPS ** len(slides)
    multiplying = max(computing, weights * FLOAT32.itemsize / _BYTES_A_CYCLE)
    vectors = ceil_divide(channels, lanes) + ceil_divide(parts.column[1], lanes)
    return (
        multiplying
        if size == 1
        else 1.15 * multiplying + patches * products * vectors * _TRANSFORM_CYCLES
    )


def as_winograd(hardware: Hardware, layouts: Layouts, stage: Stage) -> Winograd | None:
    convolution = _as_convolution(layouts, stage)
    if convolution is None or convolution.channel[1] < hardware.lanes(FLOAT32):
        return None
    if _cycles(hardware, convolution, OUTPUTS) >= _cycles(hardware, convolution, 1):
        return None
    parts, channel, slides = convolution
    loops = [*((tap, TAPS) for _, tap in slides), channel, parts.column]
    if not {*variables(parts.right)} <= dict(loops).keys() or not is_static(extents(loops)):
        return None

    def element(*indices: Var) -> Expr:
        return replaced(parts.right, dict(zip(dict(loops), indices)))

    weights = evaluated(te.compute(extents(loops), element).op)
    is_safe = cook_toom.keeps_meaning(_by_tap(weights))
    return Winograd(hardware, stage, convolution, weights) if is_safe else None


def _by_tap(weights: te.Tensor) -> np.ndarray:
    data = constant_data(weights)
    assert data is not None
    return data.numpy().reshape(-1, *weights.shape[-2:])


class Winograd:
    """`weights` are constant, with the axes (*taps, channel, column)."""

    def __init__(
        self, hardware: Hardware, stage: Stage, convolution: Convolution, weights: te.Tensor
    ) -> None:
        self.stage = stage
        self.parts, self.channel, self.slides = convolution
        self.rank, sliding = len(self.slides), {row[0] for row, _ in self.slides}
        self.patches = [
            (var, ceil_divide(extent, OUTPUTS) if var in sliding else extent)
            for var, extent in self.parts.rows
        ]
        self.count = points(self.patches)
        self.size, (channels, columns) = INPUTS**self.rank, weights.shape[-2:]
        self.inputs = te.placeholder((self.count, self.size, channels), FLOAT32, "patches")
        self.products: Stage | WideProducts
        if type(self.count) is int and _is_wide(
            hardware, self.count, self.size * channels * columns
        ):
            self.products = WideProducts(hardware, weights, self.inputs)
            self.weight: Callable[[Any], Any] = self.products.weight
            return
        factors, k = self._transformed_weights(weights), te.reduce_axis(channels)
        products: Any = te.compute(
            (self.count, self.size, columns),
            lambda n, p, o: te.sum(self.inputs[n, p, k] * factors[p, k, o], k),
            "products",
        )
        self.products, self.weight = Stage(products.op, stage.sizes), weights.__getitem__

    def _transformed_weights(self, weights: te.Tensor) -> te.Tensor:
        taps = list(_by_tap(weights))
        return constant_tensor(np.stack(along_each_axis(cook_toom.of_taps, taps, self.rank)))

    def kernels(
        self, new_builder: Callable[[], KernelBuilder]
    ) -> Iterator[tuple[KernelBuilder, te.Tensor, Dim]]:
        """Each kernel, with the tensor that it writes and its share of the direct way's work."""
        work, b = self.size * (self.channel[1] + self.parts.column[1]) * 4, new_builder()
        if estimate([self.count]) >= _MANY_PATCHES:
            # A few patches at a time go all the way, and stay in the cache.
            fill_border(b, self.stage)
            size = max(12, min(24, b.hardware.cache_bytes // 4 // work))
            with nests.windows(b, [], self.count, size, work * size) as (_, window):
                for tensor in (self.inputs, self.products.tensor):
                    b.keep_window(tensor, 0, window, (1, 2))
                with b.counting(window.count, "patch") as offset:
                    self._transform_inputs(b, window.start + offset)
                product = self._product(b, window)
                with nests.serially(b, product.parts.batch) as batch:
                    product.write_window(batch)
                with b.counting(window.count, "patch") as offset:
                    self._transform_products(b, window.start + offset)
            yield b, self.stage.tensor, self.stage.arithmetic
            return
        # With few patches the weights are most of the traffic, so each thread takes a part of them.
        patch = Var("patch", INT64)
        with nests.tasks(b, [(patch, self.count)], work) as point:
            self._transform_inputs(b, point[patch])
        yield b, self.inputs, 0
        if isinstance(self.products, WideProducts):
            self.products.write(b := new_builder())
        else:
            self._product(b := new_builder()).write()
        yield b, self.products.tensor, self.stage.arithmetic
        fill_border(b := new_builder(), self.stage)
        with nests.tasks(b, [(patch, self.count)], work) as point:
            self._transform_products(b, point[patch])
        yield b, self.stage.tensor, 0

    def _product(self, b: KernelBuilder, window: Window | None = None) -> Product:
        assert isinstance(self.products, Stage)
        parts = as_contraction(self.products)
        assert parts is not None
        return Product(b, self.products, parts, window)

    def _corner(self, b: KernelBuilder, patch: Any) -> tuple[dict[Var, Any], list[Any]]:
        """Where a patch's results begin, and how many of them on each axis the one before has: the
        last patch is moved back, so that it reads nothing outside the image."""
        point, size, overlaps = b.point(patch, self.patches), OUTPUTS, []
        for (var, length), _ in self.slides:
            start = point[var] * size
            point[var] = b.index(var.name, minimum(start, length - size), length - size + 1)
            overlaps.append(0 if length % size == 0 else b.index("overlap", start - point[var]))
        return dict.fromkeys(self.stage.axes, 0) | point, overlaps

    def _transform_inputs(self, b: KernelBuilder, patch: Any) -> None:
        corner, _ = self._corner(b, patch)
        left, taps = b.lowered(self.parts.left), [tap for _, tap in self.slides]
        places = list(itertools.product(range(INPUTS), repeat=self.rank))

        def statements(lane: Any) -> Any:
            point = {**corner, self.channel[0]: lane}
            values = [b.at(left, point | dict(zip(taps, place))) for place in places]
            results = along_each_axis(cook_toom.of_inputs, values, self.rank)
            targets = (
                b.element(b.layouts[self.inputs], [patch, at, lane]) for at in range(len(places))
            )
            return list(zip(b.at(tuple(targets), {}), results))

        vector_loop(b, self.channel[1], statements)

    def _transform_products(self, b: KernelBuilder, patch: Any) -> None:
        stage, size, (column, width) = self.stage, OUTPUTS, self.parts.column
        corner, overlaps = self._corner(b, patch)
        totals = b.allocate("totals", [size**self.rank * width], FLOAT32)
        doubts = b.allocate("doubts", [width], FLOAT32)

        def statements(lane: Any) -> Any:
            storage = b.layouts[self.products.tensor]
            values = b.at([b.element(storage, [patch, at, lane]) for at in range(self.size)], {})
            results = along_each_axis(cook_toom.of_products, values, self.rank)
            stores = [(totals[at * width + lane], value) for at, value in enumerate(results)]
            return [*stores, (doubts[lane], sum(results[1:], results[0]))]

        vector_loop(b, width, statements)
        # The transforms may overflow, or make NaN of an infinity, so then the direct way decides.
        spoiled = b.variable("spoiled", 0)
        with b.counting(width, "lane") as lane:
            b.store(spoiled, spoiled + te.cast(~te.math_call("isfinite", doubts[lane]), INT32))
        with b.when(spoiled > 0):
            self._convolve(b, corner, totals)
        formulas = b.element(b.layouts[stage.tensor], stage.axes), b.lowered(stage.body)
        loops = [(Var("place", INT64), size - overlap) for overlap in overlaps]
        with nests.serially(b, loops) as offsets:
            place = [overlap + offset for overlap, offset in zip(overlaps, offsets.values())]
            point, first = (
                self._moved(corner, place),
                te.flat_index(place, (size,) * self.rank) * width,
            )
            vector_loop(
                b,
                width,
                lambda j: b.at(formulas, {**point, column: j, stage.total: totals[first + j]}),
            )

    def _moved(self, corner: dict[Var, Any], place: Sequence[Any]) -> dict[Var, Any]:
        return corner | {var: corner[var] + at for ((var, _), _), at in zip(self.slides, place)}

    def _convolve(self, b: KernelBuilder, corner: dict[Var, Any], totals: Any) -> None:
        size, width = OUTPUTS, self.parts.column[1]
        steps = [*((tap, TAPS) for _, tap in self.slides), self.channel]
        with b.counting(size**self.rank, "place") as place:
            point = self._moved(corner, te.unflatten_index(place, (size,) * self.rank))
            vector_loop(b, width, lambda lane: (totals[place * width + lane], 0.0))
            with nests.serially(b, steps) as step:
                factor = b.bind("factor", b.at(b.lowered(self.parts.left), point | step))

                def statement(lane: Any) -> Any:
                    total, weight = (
                        totals[place * width + lane],
                        b.lowered(self.weight((*step.values(), lane))),
                    )
                    return total, Total(self.stage).plus(total, factor * b.at(weight, {}))

                vector_loop(b, width, statement)
