"""The loops of one stage, and the rows into which threads cut them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.graph.indexing import (
    Loop,
    Point,
    estimate,
    extents,
    without_unknown_batch,
)
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.ir.types import Dim

CHUNK = 4096  # Elements of a long row that make one task.


def has_few_long_rows(loops: Sequence[Loop]) -> bool:
    is_long = any(type(length) is not int or length > CHUNK for _, length in loops[-1:])
    return is_long and likely_rows(loops) < 64


def likely_rows(loops: Sequence[Loop]) -> int:
    return estimate(without_unknown_batch(extents(loops[:-1])))


class Row(NamedTuple):
    """`length` lanes of the loop `inner`, from `start` on, at a `point` of the other loops."""

    point: Point
    inner: Var
    start: Dim
    length: Dim

    def at(self, lane: Dim, more: Mapping[Var, Dim] = {}) -> Point:
        return {**self.point, self.inner: self.start + lane, **more}


class Nest:
    """The loops of one stage. `formulas` are its element, that one's value, and any term."""

    def __init__(
        self, b: CpuBuilder, loops: list[Loop], formulas: tuple[Expr, ...], is_threaded: bool
    ) -> None:
        self.b, self.is_threaded = b, is_threaded
        self.loops, formulas = nests.merge_innermost(
            b, *nests.split_at_divisions(b, loops, formulas)
        )
        self.store, self.term = (formulas[0], formulas[1]), formulas[-1]
        parts = walk(formulas, outside_variables)
        self.cost = 1 + sum(isinstance(p, prim.PrimExpr) and p.dtype.is_float for p in parts) // 3

    def _outer(self, loops: Sequence[Loop], work: Dim) -> AbstractContextManager[Point]:
        if not self.is_threaded:
            return self.b.nest(loops)
        return nests.spread(self.b, loops, arith.product((work, self.cost)))

    @contextmanager
    def _rows(self, chunk: int | None, work: Dim = 1, last: Loop | None = None) -> Iterator[Row]:
        """Loops over all but the innermost axis, and over that in pieces of `chunk`; `last` goes
        inside those."""
        *outer, (inner, length) = self.loops or [(Var("i", INT64), 1)]
        piece = Var("piece", INT64)
        outer = [loop for loop in outer if loop is not last]
        if chunk is None or (type(length) is int and length <= chunk):
            chunk = 0
        else:
            outer.append((piece, ceil_divide(length, chunk)))
        if last is not None:
            outer.append(last)
        with self._outer(outer, arith.product((chunk or length, work))) as point:
            start = point.pop(piece, 0) * chunk
            count = self.b.part("length", length, start, chunk) if chunk else length
            yield Row(point, inner, start, count)
