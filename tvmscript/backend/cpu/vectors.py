"""Innermost loops, written so that a C compiler makes vector instructions of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest

from tvmscript.backend.c.kernels import PREFETCH
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import address_of, along, vector_at
from tvmscript.backend.cpu.staging import needs_staging, store_staged
from tvmscript.backend.graph.indexing import Point, cuts, is_check, is_constant, replaced
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.kernel_builder import Store
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT64, VOID
from tvmscript.ir.node import Node
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim

_MOST_PIECES = 8


def after(element: BufferLoad, count: Dim) -> BufferLoad:
    return element.buffer[element.indices[0] + count]


def prefetch(b: CpuBuilder, element: Expr) -> None:
    b.emit(tir.Evaluate(prim.intrinsic("call_extern", VOID, PREFETCH, address_of(element))))


def vector_along(b: CpuBuilder, formula: Expr, var: Var, start: Dim, lanes: int) -> Expr:
    """`formula` at so many values of `var` from `start` on. It may raise `NotVectorisable`."""
    lane, _ = b.new_loop("lane", lanes)
    return along(b.at(formula, {var: start + lane}), lane, lanes, b.facts)


def vector_loop(
    b: CpuBuilder,
    extent: Dim,
    statement: Callable[[Dim], Store | list[Store]],
    may_repeat: bool = False,
) -> None:
    """Store what `statement` gives for each lane: an element and its value, or a list of those.

    Checks that no lane affects are made first, because a loop that may fail cannot be vectorised.
    If it `may_repeat` a store, a last vector overlaps the one before, and no lanes are left over.
    """
    if is_constant(extent, 0):
        return
    lane, _ = b.new_loop("lane", extent)
    given = statement(lane)

    def is_invariant_check(part: Node) -> bool:
        return is_check(part) and not any(var is lane for var in variables(part))

    stores = given if isinstance(given, list) else [given]
    has_checks = any(map(is_invariant_check, walk(stores, outside_variables)))
    with b.only_if(not has_checks or extent > 0):  # A loop that does not run checks nothing.
        stores = b.hoisted(stores, is_invariant_check)
        seams = cuts(stores, lane, extent, b.facts)
        seams = seams if len(seams) < _MOST_PIECES else []
        if seams:
            b.note("pieces")
        is_staged, dtype = needs_staging(b, stores, lane), stores[0][0].dtype
        lanes = b.hardware.lanes(FLOAT32 if is_staged else dtype)
        for start, stop in pairwise((0, *seams, extent)):
            for first, count in _runs(b, stop - start, lanes if may_repeat else 1):
                if is_staged and not b.facts.can_prove(count < lanes):
                    b.note("staged")
                    with b.counting(count // lanes, "vector") as number:
                        own, _ = b.new_loop("lane", lanes)
                        point: Point = {lane: start + first + number * lanes + own}
                        store_staged(b, b.at(stores, point), own, lanes)
                    first, count = first + count // lanes * lanes, b.index("rest", count % lanes)
                    if is_constant(count, 0):
                        continue
                with b.counting(count, "lane", ForKind.VECTORIZED) as position:
                    point = {lane: start + first + position}
                    b.store_all(b.at(stores, point) if seams else replaced(stores, point))


def _runs(b: CpuBuilder, length: Dim, lanes: int) -> Iterator[tuple[Dim, Dim]]:
    """Opens the loops and branches that cover `length` with whole vectors where it is long enough,
    and gives the start and the length of the innermost loop in each."""
    if b.facts.can_prove(length % lanes == 0) or b.facts.can_prove(length < lanes):
        yield 0, length
        return
    b.note("overlap")
    with b.only_if(length >= lanes), b.counting(scalars.ceil_divide(length, lanes), "run") as run:
        yield b.index("first", scalars.minimum(run * lanes, length - lanes)), lanes
    if not b.facts.can_prove(length >= lanes):
        with b.otherwise():
            yield 0, length


def transpose_square(b: CpuBuilder, rows: Sequence[Expr], square: Buffer) -> None:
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
        b.store(vector_at(square[at * lanes], lanes), vector)


def lane_sums(b: CpuBuilder, vectors: Sequence[Expr]) -> Expr:
    """A vector whose first lanes have the sums of the lanes of each of `vectors`."""
    lanes = vectors[0].dtype.lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
        halves = (
            [prim.Shuffle(pair, range(odd, 2 * lanes, 2)) for odd in (0, 1)] for pair in pairs
        )
        vectors = [b.bind("sum", even + odd) for even, odd in halves]
    return vectors[0]


def fill_border(b: CpuBuilder, stage: Stage) -> None:
    """Write the frame around a stage's tensor, if it has one."""
    storage = b.layout[stage.tensor]
    if storage.border is None:
        return
    b.note("border")
    before, beyond, fill = storage.border
    spans = [(-low, extent + low + high) for extent, low, high in zip(stage.shape, before, beyond)]
    for axis in storage.order:
        for side in ((-before[axis], before[axis]), (stage.shape[axis], beyond[axis])):
            fill_box(b, stage, [*spans[:axis], side, *spans[axis + 1 :]], fill)
        spans[axis] = (0, stage.shape[axis])


def fill_box(b: CpuBuilder, stage: Stage, spans: Sequence[tuple[Dim, Dim]], fill: Expr) -> None:
    """`spans` has a start and a length for each axis of the stage's tensor, or of its frame."""
    if any(is_constant(length, 0) for _, length in spans):
        return
    axes = [Var(f"i{axis}", INT64) for axis in range(len(spans))]
    *outer, (inner, length) = [(axes[at], spans[at][1]) for at in b.layout[stage.tensor].order]
    target = b.element(stage.tensor, [start + var for var, (start, _) in zip(axes, spans)])
    with b.nest(outer) as point:
        vector_loop(b, length, lambda lane: (b.at(target, {**point, inner: lane}), fill))
