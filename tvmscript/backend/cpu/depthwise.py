"""Convolutions whose groups are narrower than a vector: depthwise ones, and those with groups of a
few channels. A vector runs across the groups, and neighbouring results share what they load."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import partial

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.lanes import vector_at
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.vectors import vector_loop
from tvmscript.backend.graph.contractions import Grouped
from tvmscript.backend.graph.indexing import (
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
)
from tvmscript.backend.graph.stages import stage_of
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import cast, ceil_divide, minimum
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim
from tvmscript.ops.sums import LONGEST_PLAIN_SUM

_MOST_TAPS = 7  # Whose weights are in registers at a time.
_MOST_NEIGHBOURS = 14
# In a row of an unknown length; and in a shorter row, which two such runs cover.
_NEIGHBOURS, _FEW_NEIGHBOURS = 7, 3


def suits_depthwise(b: CpuBuilder, parts: Grouped) -> bool:
    stage, load, (channel, count), run = parts.stage, parts.data.element, parts.channel, parts.run
    lanes = b.hardware.lanes(load.dtype)
    if parts.data.decoded is not load or load.dtype is not stage.accumulator.dtype:
        return False
    if has_checks(stage.term) or estimate([count]) < lanes or run == lanes or lanes % run:
        return False
    if not is_static(extents(stage.over)) or estimate(extents(stage.over)) > LONGEST_PLAIN_SUM:
        return False
    b.know(stage.loops + stage.over)
    index, members = load.indices[parts.data_axis], _members(parts)
    depth = estimate(extents(members))
    if len(members) > 1 or not depth or run % depth:
        return False
    start = b.at(index - channel // run * depth - sum(dict(members)))
    if any(var in dict(stage.loops + stage.over) for var in variables(start)):
        return False
    result = b.element(stage.tensor, stage.axes).indices[0]
    steps = b.layout[load.tensor].strides[parts.data_axis], stride(result, channel, b.facts)
    is_elsewhere = sum(channel in set(variables(each)) for each in load.indices) > 1
    return not is_elsewhere and all(is_constant(step, 1) for step in steps)


def as_depthwise(b: CpuBuilder, parts: Grouped) -> Depthwise | None:
    return Depthwise(b, parts) if suits_depthwise(b, parts) else None


def _members(parts: Grouped) -> list[Loop]:
    """The loops over the data's channels within a group."""
    used = set(variables(parts.data.element.indices[parts.data_axis]))
    return [loop for loop in parts.stage.over if loop[0] in used]


class Depthwise:
    def __init__(self, b: CpuBuilder, parts: Grouped) -> None:
        (members,) = _members(parts) or [(Var("member", INT64), 1)]
        self.b, self.stage, self.run, self.depth = b, parts.stage, parts.run, estimate([members[1]])
        self.data = data = b.at(b.load(parts.data.element), {members[0]: 0})
        (self.channel, self.channels), self.lanes = parts.channel, b.hardware.lanes(data.dtype)
        *self.outer, self.beside = (x for x in self.stage.loops if x[0] is not self.channel)
        taps = [loop for loop in self.stage.over if loop[0] is not members[0]]
        *self.rows, self.along = taps or [(Var("tap", INT64), 1)]
        b.note("depthwise")
        spare = b.hardware.vector_registers - min(estimate([self.along[1]]), _MOST_TAPS) - 2
        length, most = self.beside[1], min(spare, _MOST_NEIGHBOURS)
        # The neighbours in a run.
        self.count = (
            ceil_divide(length, ceil_divide(length, most)) if type(length) is int else _NEIGHBOURS
        )
        self.runs = Var("run", INT64), ceil_divide(length, self.count)
        self.blocks = ceil_divide(self.channels, self.lanes)
        loops = [*self.rows, members, self.along]

        def element(block: Var, *indices: Var) -> Expr:
            point: Point = dict(zip(dict(loops), indices))
            point[self.channel] = self._first_channel(block) + indices[-1]
            return cast(replaced(parts.weights.decoded, point), data.dtype)

        packed = te.compute((self.blocks, *extents(loops), self.lanes), element, "pack")
        self.weights = b.prepacked(packed) or packed
        if self.weights is packed:
            b.prerequisites[packed] = partial(write_stage, stage=stage_of(packed, b.graph.sizes))

    def _first_channel(self, block: Dim) -> Dim:
        """The last vector is moved back to fit, and stores some of the same values again."""
        return minimum(block * self.lanes, self.channels - self.lanes)

    def write(self) -> None:
        work = arith.product((self.count, self.channels, points(self.stage.over) // 4 + 1))
        with nests.tasks(self.b, [*self.outer, self.runs], work) as point:
            self._run(point, point.pop(self.runs[0]), Window(0, self.blocks))

    def write_part(self, point: Point, blocks: Window | None = None) -> None:
        """The results at a `point` of some outer loops, on the thread at hand: perhaps only those
        of some `blocks` of channels."""
        with (
            self.b.nest([loop for loop in self.outer if loop[0] not in point]) as rest,
            self.b.counting(self.runs[1], "run") as number,
        ):
            self._run(point | rest, number, blocks or Window(0, self.blocks))

    def _run(self, point: Point, number: Dim, blocks: Window) -> None:
        b, length, count = self.b, self.beside[1], self.count
        with b.only_if(length >= count):
            self._neighbours(
                point, b.index("start", minimum(number * count, length - count)), count, blocks
            )
        if type(length) is not int:
            few = _FEW_NEIGHBOURS
            with b.when((length >= few) & (length < count)), b.counting(2, "half") as half:
                self._neighbours(point, b.index("start", half * (length - few)), few, blocks)
            with b.when(length < few), b.counting(length, "place") as place:
                self._neighbours(point, place, 1, blocks)

    def _neighbours(self, point: Point, start: Dim, count: int, blocks: Window) -> None:
        """Some `blocks` of the channels of `count` results from `start` on."""
        b, stage, lanes, beside = self.b, self.stage, self.lanes, self.beside[0]
        with b.counting(blocks.size, "block") as number:
            block = blocks.start + number
            first = b.index("first", self._first_channel(block), self.channels - lanes + 1)
            place = stage.unit_axes | point | {self.channel: first}
            sums = b.allocate("sums", [count], self.data.dtype.with_lanes(lanes))
            for at in range(count):
                b.store(sums[at], scalars.constant(0, sums.dtype))
            with b.nest(self.rows) as row:
                for member in range(self.depth):
                    self._add_row(sums, count, [block, *row.values(), member], place | row, start)
            done = b.allocate("done", [count * lanes], self.data.dtype)
            for at in range(count):
                b.store(vector_at(done[at * lanes], lanes), sums[at])
            formulas = b.element(stage.tensor, stage.axes), b.lowered(stage.body)
            with b.counting(count, "place") as offset:

                def statement(lane: Dim) -> tuple[Expr, Expr]:
                    own = {beside: start + offset, self.channel: first + lane}
                    return b.at(
                        formulas, place | own | {stage.accumulator: done[offset * lanes + lane]}
                    )

                vector_loop(b, lanes, statement)

    def _add_row(self, sums: Buffer, count: int, lead: list[Dim], point: Point, start: Dim) -> None:
        """One row of taps, for one member of each group. Each vector of data is loaded once."""
        b, lanes, (along, taps), member = self.b, self.lanes, self.along, lead[-1]
        data, taps = b.at(self.data, point), estimate([taps])
        for first in range(0, taps, _MOST_TAPS):
            uses = defaultdict[Hashable, list[tuple[int, Var]]](list)
            sources: dict[Hashable, BufferLoad] = {}
            chunk = range(first, min(first + _MOST_TAPS, taps))
            weights = [
                b.bind("weight", vector_at(b.at(b.element(self.weights, [*lead, tap, 0])), lanes))
                for tap in chunk
            ]
            for at in range(count):
                for tap, weight in zip(chunk, weights):
                    source = b.at(data, {self.beside[0]: start + at, along: tap})
                    assert isinstance(source, BufferLoad)
                    key: Hashable = b.facts.polynomial(source.indices[0]).key
                    sources[key] = source
                    uses[key].append((at, weight))
            for key, source in sources.items():
                value = b.bind("data", vector_at(source, lanes // self.run * self.depth))
                if self.run > 1:
                    chosen = [lane // self.run * self.depth + member for lane in range(lanes)]
                    value = b.bind("data", prim.Shuffle([value], chosen))
                for at, weight in uses[key]:
                    b.store(sums[at], prim.intrinsic("fma", sums.dtype, value, weight, sums[at]))
