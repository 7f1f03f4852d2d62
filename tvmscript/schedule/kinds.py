"""Making a loop parallel, vectorized, unrolled or the index of a thread."""

from __future__ import annotations

from tvmscript.ir.tir import ForKind, IterVar
from tvmscript.schedule import boxes, dataflow
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.program import BlockSite, LoopSite, Site, loop_ranges
from tvmscript.tir.dependence import Dependences, has_jumps, memory_owners
from tvmscript.tir.unblock import unblocked

_THREADS = [f"{level}.{axis}" for level in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"]
CONCURRENT = (ForKind.PARALLEL, ForKind.VECTORIZED)


def set_kind(loop: LoopSite, kind: ForKind) -> None:
    if kind in CONCURRENT:
        require_independent(loop)
    loop.program.edit((loop, loop.stmt.replace(kind=kind, thread_binding=None)))


def bind(loop: LoopSite, thread: str) -> None:
    """Bound loops keep their sequential meaning on every target, so threads may share a reduction
    or fill a buffer together."""
    if thread not in (*_THREADS, "vthread"):
        raise refusal(f"{thread!r} is not a thread axis", f"use one of {', '.join(_THREADS)}")
    if loop.var in dataflow.reduction_loops(loop):
        if not thread.startswith("threadIdx"):
            hint = "only the threads of one block can share a reduction: use threadIdx"
            raise refusal(f"{loop} cannot be bound to {thread}: it runs over a reduction", hint)
        if not all(map(dataflow.updates_in_place, loop.blocks)):
            raise refusal(f"{loop} cannot be bound to {thread}: it is not a plain reduction")
    elif not (loop.blocks and all(map(_is_parallel_by_its_axes, loop.blocks))):
        require_independent(loop)
    bound = loop.stmt.replace(kind=ForKind.THREAD_BINDING, thread_binding=thread)
    loop.program.edit((loop, bound))


def _is_parallel_by_its_axes(block: BlockSite) -> bool:
    return dataflow.updates_in_place(block) and dataflow.writes_apart(block)


def dependences(loop: LoopSite) -> Dependences:
    """The analysis of single accesses, for what the blocks' regions leave open."""
    if has_jumps(loop.stmt):
        raise refusal(f"{loop} has a break, a continue or a return")
    return Dependences(unblocked(loop.stmt), memory_owners(loop.program.func.body))


def require_independent(loop: LoopSite) -> None:
    """Refuse unless the iterations of `loop` can run at once."""
    if loop.var in dataflow.reduction_loops(loop):
        raise refusal(f"{loop} cannot run in parallel: it runs over a reduction")
    blocks = loop.blocks
    if any(loop.var in block.loops_of(IterVar.Ordered, IterVar.Opaque) for block in blocks):
        raise refusal(f"{loop} cannot run in parallel: it runs over an axis that is not spatial")
    is_safe = blocks and not has_jumps(loop.stmt) and all(_has_no_race(b, loop) for b in blocks)
    if is_safe and dataflow.is_self_contained(loop):
        return
    if (buffer := dependences(loop).obstacle(loop.var)) is not None:
        reason = f"its iterations may touch the same element of {buffer.name}"
        raise refusal(f"{loop} cannot run in parallel: {reason}")


def _has_no_race(block: BlockSite, loop: LoopSite) -> bool:
    """Whether iterations write different elements, or else the same values."""
    if not block.writes:
        return False  # Whatever it is there for, it does not state it.
    is_alone = not any(o is not block and o.writes & block.writes for o in loop.blocks)
    if is_alone and dataflow.is_complete(block) and block.block.iter_vars:
        return dataflow.writes_apart(block)
    ranges = loop_ranges([loop, *block.loops_under(loop)])
    for region in block.bound(block.block.writes):
        found = boxes.element_map(region, ranges, block.facts, block.stmt.predicate)
        if found is None or not found.determines(loop.var):
            return False
    return True


def require_still_independent(site: Site) -> None:
    """Refuse if a step has brought a race into a parallel loop around `site`."""
    for loop in site.loops:
        if loop.stmt.kind in CONCURRENT:
            require_independent(loop)
