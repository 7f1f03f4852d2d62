"""Innermost loops, written so that a C compiler makes vector instructions of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import TypeGuard

from tvmscript.backend.c.kernels import PREFETCH
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import address_of, along, is_side_by_side, macro
from tvmscript.backend.cpu.masks import may_mask, store_masked, store_with_masked_end
from tvmscript.backend.cpu.staging import needs_staging, store_staged
from tvmscript.backend.graph.indexing import (
    cuts,
    estimate,
    has_checks,
    is_check,
    is_constant,
    swapped,
)
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.ir import prim, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, VOID
from tvmscript.ir.node import Node
from tvmscript.ir.scalars import ceil_divide, literal, maximum, minimum
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, dim_expr

_MOST_PIECES = 8
_FEWEST_LANES = 4
_LONG_COPY = 1 << 13  # Bytes.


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
    checks_first = any(map(is_invariant_check, walk(stores, outside_variables)))
    with b.only_if(not checks_first or extent > 0):  # A loop that does not run checks nothing.
        stores = b.hoisted(stores, is_invariant_check)
        for case in _cases(b, stores, lane):
            _store_row(b, case, lane, extent, may_repeat)


def _cases(b: CpuBuilder, stores: list[Store], lane: Var) -> Iterator[list[Store]]:
    """Opens a branch for each link of a chain of choices that no lane affects, as that between a
    transposed convolution's phases, and gives `stores` as they are there. gcc would take only a
    single choice out of the loop, and else leave the loop scalar."""

    def is_choice(part: Node) -> TypeGuard[prim.PrimCall]:
        if not (isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) == "if_then_else"):
            return False
        return lane not in set(variables(part.args[0]))

    choices = filter(is_choice, walk(stores, is_unconditional))
    if (chain := next((x for x in choices if is_choice(x.args[2])), None)) is None:
        yield stores
        return
    b.note("cases")
    link: Expr = chain
    with ExitStack() as otherwise:
        while is_choice(link):
            condition, chosen, link = link.args
            with b.when(condition):
                yield swapped(stores, {id(chain): chosen})
            otherwise.enter_context(b.otherwise())
        yield swapped(stores, {id(chain): link})


def _store_row(
    b: CpuBuilder, stores: list[Store], lane: Var, extent: Dim, may_repeat: bool
) -> None:
    seams = cuts(stores, lane, extent, b.facts)
    if not 0 < len(seams) < _MOST_PIECES:
        return _store_piece(b, stores, lane, extent, may_repeat)
    b.note("pieces")
    for start, stop in pairwise((0, *seams, extent)):
        own, length = b.new_loop("lane", stop - start)
        _store_piece(b, b.at(stores, {lane: start + own}), own, length, may_repeat)


def _store_piece(
    b: CpuBuilder, stores: list[Store], lane: Var, length: Dim, may_repeat: bool
) -> None:
    if _is_long_copy(b, stores, lane, length):
        # The C library does not first read the lines that it overwrites.
        ends = [address_of(element) for element in b.at([*map(literal, stores[0])], {lane: 0})]
        size = dim_expr(maximum(length, 0) * stores[0][0].dtype.itemsize)
        return b.emit(tir.Evaluate(macro("copy_bytes", VOID, *ends, b.at(size))))
    is_staged = needs_staging(b, stores, lane)
    widest = b.hardware.lanes(FLOAT32 if is_staged else stores[0][0].dtype)
    fetch_ahead = b.fetch_ahead if b.fetch_ahead and has_exponentials(stores) else None
    is_one_loop = not may_repeat or (b.facts.can_prove(length % widest == 0) and not fetch_ahead)
    for first, count in [(0, length)] if is_one_loop else _runs(b, length, widest, is_staged):
        if fetch_ahead and type(count) is int:
            fetch_ahead(count)
        is_narrower = may_repeat and type(count) is int and count >= _FEWEST_LANES
        lanes = min(widest, estimate([count])) if is_narrower else widest
        if is_staged and not b.facts.can_prove(count < lanes):
            b.note("staged")
            with b.counting(count // lanes, "vector") as number:
                own, _ = b.new_loop("lane", lanes)
                store_staged(b, b.at(stores, {lane: first + number * lanes + own}), own, lanes)
            first, count = first + count // lanes * lanes, b.index("rest", count % lanes)
            if is_constant(count, 0):
                continue
        if is_staged or not may_mask(b, stores, lane, count):
            b.store_lanes(stores, lane, count, first)
        elif may_repeat:  # The row is shorter than a vector.
            store_masked(b, stores, lane, first, count)
        else:
            store_with_masked_end(b, stores, lane, count)


def has_exponentials(formulas: object) -> bool:
    return any(prim.intrinsic_name(part) == "exp" for part in walk(formulas, outside_variables))


def _is_long_copy(b: CpuBuilder, stores: list[Store], lane: Var, length: Dim) -> bool:
    (target, value), most = stores[0], b.facts.constant_bounds(length)[1]
    if stores[1:] or not (isinstance(target, BufferLoad) and isinstance(value, BufferLoad)):
        return False
    if most is None or most * target.dtype.itemsize < _LONG_COPY or value.dtype is not target.dtype:
        return False
    return all(is_side_by_side(x, lane, b.facts) for x in (target, value)) and not has_checks(value)


def _runs(b: CpuBuilder, length: Dim, lanes: int, is_staged: bool) -> Iterator[tuple[Dim, Dim]]:
    """Opens the loops and branches that cover `length` with whole vectors, or where it is shorter
    with narrower ones, and gives the start and the length of the innermost loop in each."""
    if b.facts.can_prove(length < _FEWEST_LANES):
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
