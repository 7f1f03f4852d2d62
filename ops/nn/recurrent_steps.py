"""The loops that the recurrent layers are lowered to.

Each step multiplies a few rows by the same weights, so it is bound by reading those. They are
packed in tiles, each with all gates of some hidden units. A tile's sums stay in vector registers,
and its units are finished at once. A thread gets the same tiles at every step, and so finds their
weights in its own cache. It takes them forwards and backwards in turn, so that if they do not all
fit, those that it needs first are still there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple, TypeAlias

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim, as_dim, dim_expr
from tvmscript.ops.procedures import THREADS, registers
from tvmscript.te.tensor import Output
from tvmscript.tir.builder import Builder

_VECTORS = 4  # In a row of a tile. Fewer would wait for each other's multiply-adds.
_ROWS_OF_A_TASK = 16
_SMALL = 160  # Hidden units.
_LEAST_TASK = 1 << 15  # Multiply-adds. Less is not worth handing to another thread.


class Place(NamedTuple):
    """One hidden unit of one sequence at one step."""

    step: Expr  # Counted in the direction's own order.
    time: Expr
    row: Expr
    direction: Expr
    unit: Expr
    is_active: Expr  # Whether the sequence is that long.

    @property
    def state(self) -> tuple[Expr, ...]:
        return self.direction, self.row, self.unit

    @property
    def before(self) -> tuple[Expr, ...]:
        """In the two copies of the hidden state, which take turns."""
        return self.step % 2, *self.state

    def gate(self, number: int) -> tuple[Dim, ...]:
        return self.time, self.row, self.direction, number, self.unit


Finish: TypeAlias = Callable[[Place, list[Expr]], None]


class Layer:
    """The sizes of a recurrent layer. Its kernel works on units that are padded to whole tiles."""

    def __init__(
        self, data: te.Tensor, hidden: te.Tensor, direction: str, fewest_gates: int
    ) -> None:
        self.steps, self.dtype, self.direction = data.shape[0], data.dtype, direction
        self.directions, self.rows, self.units = hidden.shape
        self.lanes = max(registers().size // self.dtype.itemsize, 1)
        self.tile_rows = registers().number // 2 // _VECTORS
        width = self._width(fewest_gates)
        self.padded_units = scalars.ceil_divide(self.units, width) * width
        self.state = (self.directions, self.rows, self.padded_units)

    def results(self, states: int) -> tuple[Output, Output, *tuple[Output, ...]]:
        """All hidden states, and so many last ones."""
        outputs, last = (self.steps, self.rows, self.directions, self.padded_units), self.state
        return (outputs, self.dtype), (last, self.dtype), *[(last, self.dtype)] * (states - 1)

    def _width(self, gates: int) -> int:
        """The units in a tile."""
        return max(_VECTORS // gates, 1) * self.lanes

    def padded(self, x: te.Tensor, gates: int | None = None) -> te.Tensor:
        """`x`, whose last axis has the units, or else those of one gate after another."""
        x = x if gates is None else te.reshape(x, (*x.shape[:-1], gates, self.units))
        return te.pad(x, [0] * x.ndim, [0] * (x.ndim - 1) + [self.padded_units - self.units])

    def cropped(self, *tensors: te.Tensor) -> tuple[te.Tensor, ...]:
        def crop(x: te.Tensor) -> te.Tensor:
            return te.compute((*x.shape[:-1], self.units), lambda *at: x[at], "crop")

        is_whole = isinstance(self.units, int) and self.units == self.padded_units
        return tensors if is_whole else tuple(map(crop, tensors))

    def lengths(self, given: te.Tensor | None) -> te.Tensor:
        def length(row: Var) -> Expr:
            return scalars.cast(self.steps if given is None else given[row], INT64)

        return te.compute((self.rows,), length, "lengths")

    def packed(self, weight: te.Tensor, gates: Sequence[int]) -> te.Tensor:
        """Some gates' weights by direction, tile, input unit, gate and unit of the tile."""
        width = self._width(len(gates))

        def element(direction: Var, tile: Var, k: Var, gate: Var, lane: Var) -> Expr:
            number: Dim = gates[0]
            for at, other in enumerate(gates[1:], start=1):
                number = scalars.select(gate == at, scalars.cast(other, INT64), number)
            # The padding's sums are not used, so any weights do.
            unit = scalars.minimum(tile * width + lane, self.units - 1)
            return weight[direction, number * self.units + unit, k]

        shape = (self.directions, self.padded_units // width, self.units, len(gates), width)
        return te.compute(shape, element, "packed")


class Steps:
    """Writes the kernel of a `layer`."""

    def __init__(
        self, b: Builder, layer: Layer, lengths: Buffer, initial: Buffer, outputs: Buffer
    ) -> None:
        self.b, self.layer, self.lengths, self.outputs = b, layer, lengths, outputs
        # The directions that take their steps together. Large ones would crowd each other's weights
        # out of a CPU's cache.
        is_large = layer.lanes > 1 and arith.decide(layer.units <= _SMALL) is not True
        self.together = 1 if is_large else layer.directions
        self.hidden = b.allocate("hidden", (2, *layer.state), layer.dtype, "global")
        self.copy(lambda at: (self.hidden[0, *at], initial[at]))

    def copy(self, pair: Callable[[tuple[Var, ...]], tuple[Expr, Expr]]) -> None:
        """Store an element in another, for each index of a state."""
        with self.b.grid(self.layer.state) as at:
            self.b.store(*pair(at))

    @contextmanager
    def each(self, final: Buffer) -> Iterator[Var]:
        """The loop over the steps, after which `final` has the hidden state."""
        turns = self.layer.directions // self.together
        with (
            self.b.loop(turns, "turn") as self._turn,
            self.b.loop(self.layer.steps, "step") as step,
        ):
            yield step
        self.copy(lambda at: (final[at], self.hidden[self.layer.steps % 2, *at]))

    def put(self, at: Place, value: Expr) -> None:
        """The new hidden state. A sequence that has ended keeps the old one, and gives zeros."""
        new, old = self.b.bind("new", value), self.b.bind("old", self.hidden[at.before])
        self.b.store(self.hidden[1 - at.step % 2, *at.state], te.select(at.is_active, new, old))
        output = self.outputs[at.time, at.row, at.direction, at.unit]
        self.b.store(output, te.select(at.is_active, new, 0))

    def multiply(
        self, step: Var, weights: Buffer, finish: Finish, source: Buffer | None = None
    ) -> None:
        """Give `finish` each unit's products of the hidden state, or `source`, with `weights`."""
        b, layer = self.b, self.layer
        _, tiles, _, gates, _ = map(as_dim, weights.shape)
        parts = scalars.ceil_divide(layer.rows, _ROWS_OF_A_TASK)
        count = self.together * tiles * parts
        work = self.together * layer.rows * layer.padded_units * layer.units * gates
        tasks = count  # Without vectors this is taken to be for a GPU, which wants many threads.
        if layer.lanes > 1:
            threads = prim.intrinsic("call_extern", INT64, THREADS)
            tasks = scalars.minimum(scalars.minimum(count, work // _LEAST_TASK), threads)
        tasks = b.bind("tasks", scalars.maximum(dim_expr(tasks), 1))
        with b.loop(tasks, "task", ForKind.PARALLEL) as task:
            first, stop = (b.bind("bound", count * at // tasks) for at in (task, task + 1))
            with b.loop(stop - first, "number") as number:
                own = te.select(step % 2 == 0, first + number, stop - 1 - number)
                index = te.unflatten_index(
                    self._turn * count + own, (layer.directions, tiles, parts)
                )
                direction, tile, part = (b.bind("at", each) for each in index)
                start = 0 if arith.equal(parts, 1) else part * _ROWS_OF_A_TASK
                for height, row in self._row_tiles(start):
                    self._tile(step, direction, tile, row, height, weights, source, finish)

    def _row_tiles(self, start: Dim) -> Iterator[tuple[int, Var]]:
        """A loop over a task's whole tiles, then one over single rows: its height and row."""
        most, rows = self.layer.tile_rows, scalars.minimum(self.layer.rows - start, _ROWS_OF_A_TASK)
        for height, count, offset in (
            (most, rows // most, 0),
            (1, rows % most, rows - rows % most),
        ):
            if not isinstance(count, int) or count:
                with self.b.loop(count, "rows") as at:
                    yield height, self.b.bind("row", start + offset + at * height)

    def _tile(
        self,
        step: Var,
        direction: Var,
        tile: Var,
        row: Var,
        height: int,
        weights: Buffer,
        source: Buffer | None,
        finish: Finish,
    ) -> None:
        b, layer, lanes = self.b, self.layer, self.layer.lanes
        gates, width = map(as_dim, weights.shape[3:])
        assert isinstance(gates, int) and isinstance(width, int)

        def spread(value: Expr) -> Expr:
            return value if lanes == 1 else prim.Broadcast(value, lanes)

        starts = map(dim_expr, range(0, width, lanes))
        ramps = [at if lanes == 1 else prim.Ramp(at, dim_expr(1), lanes) for at in starts]
        columns = list(product(range(gates), ramps))
        zero = spread(scalars.constant(0, layer.dtype))
        totals = [[b.variable("total", zero) for _ in columns] for _ in range(height)]
        with b.loop(layer.units, "k") as k:
            vectors = [b.bind("weight", weights[direction, tile, k, *each]) for each in columns]
            for at, own in enumerate(totals):
                index = (direction, row + at, k)
                value = self.hidden[step % 2, *index] if source is None else source[index]
                factor = b.bind("factor", spread(value))
                for total, vector in zip(own, vectors):
                    b.store(total, prim.intrinsic("fma", total.dtype, factor, vector, total))
        sums = b.allocate("sums", (height, gates, width), layer.dtype)
        for at, own in enumerate(totals):
            for total, column in zip(own, columns):
                b.store(sums[at, *column], total)
        is_reversed = {"forward": False, "reverse": True}.get(layer.direction, direction == 1)
        time = b.bind("time", te.select(is_reversed, layer.steps - 1 - step, step))
        with b.loop(height, "row") as own_row:
            is_active = b.bind("is_active", time < self.lengths[row + own_row])
            with b.loop(
                width, "lane", ForKind.SERIAL if lanes == 1 else ForKind.VECTORIZED
            ) as lane:
                place = Place(step, time, row + own_row, direction, tile * width + lane, is_active)
                finish(place, [sums[own_row, gate, lane] for gate in range(gates)])
