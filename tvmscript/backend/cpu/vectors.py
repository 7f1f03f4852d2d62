"""Innermost loops, written so that a C compiler makes vector instructions of them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from tvmscript.backend.cpu import nests
from tvmscript.backend.indexing import is_check, is_constant, replaced, stride
from tvmscript.backend.kernel_builder import KernelBuilder
from tvmscript.backend.stages import Stage
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, as_dim, dim_expr

_MOST_PIECES = 8


def vector_at(buffer: Buffer, start: Any, lanes: int) -> Any:
    return buffer[prim.Ramp(dim_expr(as_dim(start)), scalars.constant(1, INT64), lanes)]


def vector_loop(b: KernelBuilder, extent: Dim, statement: Callable[[Any], Any]) -> None:
    """Store what `statement` gives for each lane: an element and its value, or a list of those.

    Checks that no lane affects are made first, because a loop that may fail cannot be vectorised.
    """
    if is_constant(extent, 0):
        return
    lane, _ = nests.new_loop(b, "lane", extent)
    stores = statement(lane)

    def is_invariant_check(part: Any) -> bool:
        return is_check(part) and not any(var is lane for var in variables(part))

    stores = stores if isinstance(stores, list) else [stores]
    has_checks = any(map(is_invariant_check, walk(stores, outside_variables)))
    with b.only_if(not has_checks or extent > 0):  # A loop that does not run checks nothing.
        stores = b.computed(stores, is_invariant_check)
        cuts = _cuts(b, stores, lane, extent)
        for start, stop in pairwise((0, *cuts, extent)):
            with b.counting(stop - start, "lane", ForKind.VECTORIZED) as position:
                point = {lane: start + position}
                b.store_all(b.at(stores, point) if cuts else replaced(stores, point))


def _cuts(b: KernelBuilder, stores: Any, lane: Var, extent: Dim) -> list[int]:
    """The lanes at which a choice changes, as in a concatenation. Between them there is none."""
    cuts = set()
    for part in walk(stores, outside_variables) if type(extent) is int else ():
        if isinstance(part, prim.LT | prim.GE) and part.a.dtype is INT64:
            gap = part.a - part.b
            if is_constant(stride(gap, lane, b.facts), 1):
                cut = as_dim(b.at(-gap, {lane: 0}))
                cuts |= {cut} if type(cut) is int and 0 < cut < extent else set()
    return sorted(cuts) if len(cuts) < _MOST_PIECES else []


def transpose_square(b: KernelBuilder, rows: list[Any], square: Buffer) -> None:
    """Store the vectors `rows` in `square` as its columns, by zipping halves together."""
    lanes = len(rows)
    vectors = [b.bind("row", row) for row in rows]
    zipped = [at // 2 + at % 2 * lanes for at in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            b.bind("row", prim.Shuffle(pair, [at + half for at in zipped]))
            for pair in zip(vectors[: lanes // 2], vectors[lanes // 2 :])
            for half in (0, lanes // 2)
        ]
    for at, vector in enumerate(vectors):
        b.store(vector_at(square, at * lanes, lanes), vector)


def fill_border(b: KernelBuilder, stage: Stage) -> None:
    """Write the frame around a stage's tensor, if it has one."""
    storage = b.layouts[stage.tensor]
    if storage.border is None:
        return
    before, after, fill = storage.border

    def fill_box(spans: list[tuple[Dim, Dim]]) -> None:
        axes = [Var(f"i{axis}", INT64) for axis in range(len(spans))]
        *outer, (inner, length) = [(axes[axis], spans[axis][1]) for axis in storage.order]
        target = b.element(storage, [start + var for var, (start, _) in zip(axes, spans)])
        with nests.serially(b, outer) as point:
            vector_loop(b, length, lambda lane: (b.at(target, {**point, inner: lane}), fill))

    spans = [(-low, extent + low + high) for extent, low, high in zip(stage.shape, before, after)]
    for axis in storage.order:
        for side in ((-before[axis], before[axis]), (stage.shape[axis], after[axis])):
            if side[1]:
                fill_box([*spans[:axis], side, *spans[axis + 1 :]])
        spans[axis] = (0, stage.shape[axis])
