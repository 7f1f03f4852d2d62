"""Innermost loops, written so that a C compiler makes vector instructions of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise, zip_longest

from tvmscript.backend.c.kernels import PREFETCH
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import address_of, along, vector_at
from tvmscript.backend.cpu.masks import may_mask, store_masked, store_with_masked_end
from tvmscript.backend.cpu.staging import needs_staging, store_staged
from tvmscript.backend.graph.indexing import Point, cuts, estimate, is_check, is_constant, replaced
from tvmscript.backend.kernel_builder import Store
from tvmscript.ir import prim, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, VOID, DataType
from tvmscript.ir.node import Node
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim

_MOST_PIECES = 8
_FEWEST_LANES = 4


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
        widest = b.hardware.lanes(FLOAT32 if is_staged else dtype)
        for start, stop in pairwise((0, *seams, extent)):
            for first, count in _runs(b, stop - start, widest if may_repeat else 1, is_staged):
                is_narrower = may_repeat and type(count) is int and count >= _FEWEST_LANES
                lanes = min(widest, estimate([count])) if is_narrower else widest
                if is_staged and not b.facts.can_prove(count < lanes):
                    b.note("staged")
                    with b.counting(count // lanes, "vector") as number:
                        own, _ = b.new_loop("lane", lanes)
                        point: Point = {lane: start + first + number * lanes + own}
                        store_staged(b, b.at(stores, point), own, lanes)
                    first, count = first + count // lanes * lanes, b.index("rest", count % lanes)
                    if is_constant(count, 0):
                        continue
                own, _ = b.new_loop("lane", count)
                point = {lane: start + first + own}
                piece = b.at(stores, point) if seams else replaced(stores, point)
                if is_staged or not may_mask(b, piece, own, count):
                    b.store_lanes(piece, own, count)
                elif may_repeat:  # The row is shorter than a vector.
                    store_masked(b, piece, own, 0, count)
                else:
                    store_with_masked_end(b, piece, own, count)


def _runs(b: CpuBuilder, length: Dim, lanes: int, is_staged: bool) -> Iterator[tuple[Dim, Dim]]:
    """Opens the loops and branches that cover `length` with whole vectors, or where it is shorter
    with narrower ones, and gives the start and the length of the innermost loop in each."""
    if b.facts.can_prove(length % lanes == 0) or b.facts.can_prove(length < _FEWEST_LANES):
        yield 0, length
        return
    b.note("overlap")
    with ExitStack() as shorter:
        while lanes >= _FEWEST_LANES:
            if not b.facts.can_prove(length < lanes):
                is_one = b.facts.can_prove(length <= lanes)
                with (
                    b.only_if(length >= lanes),
                    b.counting(1 if is_one else ceil_divide(length, lanes), "run") as run,
                ):
                    last = 0 if is_one else length - lanes
                    yield b.index("first", minimum(run * lanes, last), last + 1), lanes
                if b.facts.can_prove(length >= lanes):
                    return
                shorter.enter_context(b.otherwise())
            lanes //= 2
            if type(length) is not int and not is_staged:  # The compiler does well enough.
                break
        yield 0, length


def transposed_square(b: CpuBuilder, row_at: Callable[[Dim], Expr], vector: DataType) -> Buffer:
    """The elements of as many vectors as each has lanes, a column after another. They get there
    by zipping halves together."""
    lanes, half = vector.lanes, vector.lanes // 2
    rows = b.allocate("rows", [lanes], vector)
    b.store_unrolled(lanes, lambda at: (rows[at], row_at(at)))
    for _ in range(lanes.bit_length() - 1):
        zipped = b.allocate("rows", [lanes], vector)
        with b.unrolled(half, "pair") as pair:
            for side in (0, 1):
                chosen = [at // 2 + at % 2 * lanes + side * half for at in range(lanes)]
                b.store(
                    zipped[pair * 2 + side], prim.Shuffle([rows[pair], rows[pair + half]], chosen)
                )
        rows = zipped
    square = b.allocate("square", [lanes * lanes], vector.element)
    b.store_unrolled(lanes, lambda at: (vector_at(square[at * lanes], lanes), rows[at]))
    return square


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
