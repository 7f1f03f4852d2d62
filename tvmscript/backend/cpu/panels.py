"""A contraction's right operand, rearranged in panels that are as wide as a tile."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith, te
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.loops import write_elements
from tvmscript.backend.graph.contractions import Contraction
from tvmscript.backend.graph.indexing import (
    Loop,
    Point,
    estimate,
    extents,
    points,
    replaced,
    swapped,
)
from tvmscript.backend.kernel_builder import is_unconditional
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr
from tvmscript.ir.scalars import cast, ceil_divide, minimum
from tvmscript.ir.traversal import variables, walk
from tvmscript.ir.types import Dim
from tvmscript.te.tensor import ProducerLoad


class Panels:
    """`tensor` has `formula` for each point of `batch`, panel, point of `steps`, and lane. Those
    are only the loops that it depends on."""

    def __init__(
        self, b: CpuBuilder, parts: Contraction, steps: Sequence[Loop], formula: Expr, width: int
    ) -> None:
        used, self.formula, self.width = set(variables(formula)), formula, width
        self.batch, self.steps = (
            [x for x in loops if x[0] in used] for loops in (parts.batch, steps)
        )
        self.column, self.columns = parts.column
        self.count = ceil_divide(self.columns, width)
        # If the columns are sure to fill a panel, the last one overlaps the one before.
        self.is_full = type(self.columns) is int and self.columns >= width
        shape = (*extents(self.batch), self.count, *extents(self.steps), width)
        packed = te.compute(shape, self._element, "pack")
        constant = b.prepacked(packed)
        self.tensor, self.is_prepacked = constant or packed, constant is not None

    @property
    def size(self) -> Dim:
        """The elements of one panel."""
        return arith.product((points(self.steps), self.width))

    @property
    def bytes(self) -> int:
        return estimate([points(self.steps), self.width]) * self.tensor.dtype.itemsize

    def first_column(self, panel: Dim) -> Dim:
        start = panel * self.width
        return minimum(start, self.columns - self.width) if self.is_full else start

    def filled(self, b: CpuBuilder, panel: Dim) -> Window:
        """The columns that a panel has."""
        first = b.index("first", self.first_column(panel))
        count = self.width if self.is_full else b.part("columns", self.columns, first, self.width)
        return Window(first, count)

    def _element(self, *indices: Dim) -> Expr:
        *lead, lane = indices
        position = self.first_column(lead.pop(len(self.batch))) + lane
        # A last panel that is not full repeats its last column, whose sums are not used.
        if not self.is_full:
            position = minimum(position, self.columns - 1)
        point = dict(zip(dict(self.batch + self.steps), lead))
        return replaced(self.formula, {**point, self.column: position})

    def at(self, b: CpuBuilder, point: Point, panel: Dim, lane: Dim = 0) -> BufferLoad:
        lead, steps = ([point.get(x, x) for x in dict(loops)] for loops in (self.batch, self.steps))
        return b.at(b.element(self.tensor, [*lead, panel, *steps, lane]))

    def pack(self, b: CpuBuilder, batch: Point, panel: Dim) -> None:
        """One panel, when the program runs. The columns that a last one lacks are zeros."""
        b.know(self.steps)
        first, count = self.filled(b, panel)
        if count is not self.width:
            with b.when(count < self.width):
                whole, zero = b.new_loop("lane", self.width), cast(0, self.tensor.dtype)
                write_elements(b, [*self.steps, whole], self.at(b, batch, panel, whole[0]), zero)
        lane = b.new_loop("lane", count)
        value = b.at(b.lowered(self.formula), {**batch, self.column: first + lane[0]})
        write_elements(b, [*self.steps, lane], self.at(b, batch, panel, lane[0]), value)


def by_column(b: CpuBuilder, formula: Expr, column: Loop) -> Expr:
    """`formula` with an element for each column in place of constants that several columns share,
    as the phases of a transposed convolution share its scales. Those would be gathered."""
    var, count = column
    spread: dict[int, Expr] = {}
    for load in (x for x in walk(formula, is_unconditional) if isinstance(x, ProducerLoad)):
        if set(variables(load)) == {var} and nests.divides(load, var):
            own = te.compute((count,), lambda at: replaced(load, {var: at}))  # noqa: B023
            if (constant := b.prepacked(own)) is not None:
                spread[id(load)] = constant[var]
    return swapped(formula, spread)
