"""The end of a row of unknown length, as one vector whose last lanes are masked off.

A C compiler would make two more loops for it: one of half vectors, and one of scalars.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import is_side_by_side
from tvmscript.backend.graph.indexing import has_checks
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32
from tvmscript.ir.scalars import cast, if_then_else
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim


def _is_shared(part: Expr, lane: Var) -> bool:
    return isinstance(part, BufferLoad) and lane not in set(variables(part))


def may_mask(b: CpuBuilder, stores: Sequence[Store], lane: Var, count: Dim) -> bool:
    """Whether the last of `count` lanes may be too few for a vector, and each access either is one
    of words side by side or can be made before the loop."""
    if type(count) is int or not b.hardware.has_masks:
        return False
    needed = set(map(id, walk([value for _, value in stores], is_unconditional)))

    def fits(element: BufferLoad) -> bool:
        if _is_shared(element, lane):
            return id(element) in needed
        return element.dtype.bits == 32 and is_side_by_side(element, lane, b.facts)

    elements = (x for x in walk(stores, outside_variables) if isinstance(x, BufferLoad))
    is_ragged = not b.facts.can_prove(count % b.hardware.lanes(FLOAT32) == 0)
    return is_ragged and all(map(fits, elements)) and not has_checks(stores)


def store_with_masked_end(b: CpuBuilder, stores: Sequence[Store], lane: Var, count: Dim) -> None:
    """`stores` at so many values of `lane` from zero on. Only the last vector has a mask, since
    that takes about as long as a simple formula does."""
    lanes = b.hardware.lanes(FLOAT32)
    if b.facts.can_prove(count < lanes):
        return store_masked(b, stores, lane, 0, count)
    whole = b.index("whole", count // lanes)
    with b.counting(whole, "run") as run:
        b.store_lanes(stores, lane, lanes, run * lanes)
    store_masked(b, stores, lane, whole * lanes, count - whole * lanes)


def store_masked(b: CpuBuilder, stores: Sequence[Store], lane: Var, first: Dim, count: Dim) -> None:
    """`stores` at so many values of `lane` from `first` on, which are fewer than a vector has."""
    b.note("masked")
    lanes = b.hardware.lanes(FLOAT32)
    with b.only_if(count > 0):
        stores = b.hoisted(stores, lambda part: _is_shared(part, lane))
        is_spare = len(stores) == 1 and _has_room(b, b.at(stores[0][0], {lane: first}), lanes)
        # Of a comparison with `count`, gcc would make the loop's bound again.
        mask = b.bind("mask", (1 << cast(count, INT32)) - 1)
        with b.counting(lanes, "lane", ForKind.VECTORIZED) as own:
            is_on, stores = (mask >> cast(own, INT32) & 1) != 0, b.at(stores, {lane: first + own})
            if is_spare:  # A load would wait for a masked store to reach the cache.
                ((target, value),) = stores
                b.store(target, if_then_else(is_on, value, b.bind("kept", target)))
            else:
                with b.when(is_on):
                    b.store_all(stores)


def _has_room(b: CpuBuilder, first: Expr, lanes: int) -> bool:
    """Whether a whole vector from the element `first` on is within a thread's own array."""
    assert isinstance(first, BufferLoad)
    is_aligned = (first.indices[0] % lanes == 0) & (first.buffer.shape[0] % lanes == 0)
    return first.buffer.scope() == "local" and b.facts.can_prove(is_aligned)
