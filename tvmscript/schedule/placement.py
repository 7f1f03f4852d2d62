"""Moving a block into a loop of its consumers, or of its producers.

A producer is computed, in each iteration, wherever the consumers inside will read it. A consumer is
computed, in each iteration, wherever it reads what the producers inside have just written. It may
so run early on unfinished values, but it runs once more after the last of them is written.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.tir import IterVar, SBlockRealize, Stmt
from tvmscript.ir.traversal import variables
from tvmscript.schedule import boxes, dataflow, iter_maps, kinds
from tvmscript.schedule.boxes import Box, Interval
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, Ranges, is_constant
from tvmscript.schedule.program import (
    BlockSite,
    LoopSite,
    axis_ranges,
    insertion,
    loop_ranges,
    nest,
    put,
    removal,
    up_to,
)

# For some axes of a block, the values that they must take.
_Needs: TypeAlias = dict[Var, Interval]


def compute_at(block: BlockSite, loop: LoopSite, keep_units: bool, index: int) -> None:
    _require_elsewhere(block, loop)
    if dataflow.is_output(block):
        raise refusal(f"{block} writes an output, all of which must be computed")
    readers = _all_under(dataflow.consumers(block), loop, f"consumer of {block}")
    first = min(map(loop.position_of, readers), default=len(loop.statements))
    position = _position(index, 0, first)
    needs = [
        _solved(block, region, box, loop.facts)
        for region in block.block.writes
        if (box := _footprint(readers, region.buffer, loop, is_write=False)) is not None
    ]
    axes = axis_ranges(block.block.iter_vars)
    _move(block, loop, position, _nest(block, axes, _union(needs, loop.facts), loop, keep_units))


def reverse_compute_at(block: BlockSite, loop: LoopSite, keep_units: bool, index: int) -> None:
    _require_elsewhere(block, loop)
    writers = _all_under(dataflow.producers(block), loop, f"producer of {block}")
    if not writers:
        raise refusal(f"{block} reads nothing that {loop} writes")
    reach = dataflow.reach(block)
    for writer in writers:
        dataflow.require_unconditional(writer, block.scope)
    position = _position(index, max(map(loop.position_of, writers)) + 1, len(loop.statements))
    solved = [
        (region, _solved(block, region, box, loop.facts))
        for region in block.block.reads
        if (box := _footprint(writers, region.buffer, loop, is_write=True)) is not None
    ]
    needs = _union([each for _, each in solved], loop.facts)
    _require_all_written(block, reach, [region for region, _ in solved], writers)
    _move(block, loop, position, _nest(block, reach, needs, loop, keep_units))

    program = block.program
    block, loop = program.block(block.name), program.loop(loop.var)
    writers = [program.block(writer.name) for writer in writers]
    outer = {each.var for each in (*loop.loops, loop)}
    is_piecemeal = not outer.isdisjoint(block.loops_of(IterVar.CommReduce))
    if is_piecemeal and not dataflow.runs_once(block, block.loops):
        raise refusal(f"{block} would reduce some elements more than once under {loop}")
    for region, own in solved:
        # Not all that depends on this region is computed again when it changes, so it must not.
        if is_piecemeal or own.keys() != needs.keys():
            for writer in (each for each in writers if region.buffer in each.writes):
                is_final = outer.isdisjoint(writer.loops_of(IterVar.CommReduce))
                if not (is_final and dataflow.is_supplied(block, writer, region.buffer, loop)):
                    raise refusal(f"{block} would read {region.buffer.name} before it is finished")


def _require_elsewhere(block: BlockSite, loop: LoopSite) -> None:
    if block.scope is not loop.outer_block:
        raise refusal(f"{block} and {loop} are not inside the same block")
    if block.is_under(loop):
        raise refusal(f"{block} is already inside {loop}")
    dataflow.require_movable(block)


def _all_under(blocks: list[BlockSite], loop: LoopSite, role: str) -> list[BlockSite]:
    for block in blocks:
        if not block.is_under(loop):
            raise refusal(f"{block}, a {role}, is not inside {loop}")
    return blocks


def _position(index: int, first: int, last: int) -> int:
    position = {-1: last, -2: first}.get(index, index)
    if not first <= position <= last:
        raise refusal(f"the index is from {first} to {last}, or -1 or -2 for those, not {index}")
    return position


def _require_all_written(
    block: BlockSite, reach: Ranges, regions: Sequence[BufferRegion], writers: Sequence[BlockSite]
) -> None:
    """Refuse if some runs of `block` read nothing that `writers` write: those would be lost."""
    for region in regions:
        buffer, facts = region.buffer, block.scope.facts
        read = boxes.relaxed(region, reach, facts)
        if not any(
            all(
                a.holds(b, facts)
                for a, b in zip(dataflow.touched(writer, each, block.scope) or [], read)
            )
            for writer in writers
            for each in dataflow.regions_of(writer.block.writes, buffer)
        ):
            raise refusal(f"{block} reads elements of {buffer.name} that its producer leaves out")


def _shares(buffer: Buffer, loop: LoopSite) -> bool:
    """Whether the threads that `loop` is bound to have one copy of `buffer` between them."""
    thread = loop.stmt.thread_binding.thread_tag if loop.stmt.thread_binding else ""
    if buffer.scope() == "warp":
        return thread == "threadIdx.x"
    return buffer.scope().startswith("shared") and thread.startswith(("threadIdx", "vthread"))


def _footprint(
    blocks: Sequence[BlockSite], buffer: Buffer, loop: LoopSite, is_write: bool
) -> Box | None:
    """A box around what `blocks` read or write of `buffer` in one iteration of `loop`."""
    # Threads that share a buffer fill it together, but each goes on with only its own part.
    around = () if is_write else (*loop.loops_under(None), loop)
    shared = [each for each in around if _shares(buffer, each)]
    found = []
    for block in blocks:
        ranges = loop_ranges([*shared, *block.loops_under(loop)])
        regions = dataflow.regions_of(block.block.writes if is_write else block.block.reads, buffer)
        found += [boxes.relaxed(block.bound(region), ranges, block.facts) for region in regions]
    return [boxes.hull(each, loop.facts) for each in zip(*found)] if found else None


def _union(needs: Sequence[_Needs], facts: Facts) -> _Needs:
    axes = {var: None for each in needs for var in each}
    return {var: boxes.hull((each[var] for each in needs if var in each), facts) for var in axes}


def _solved(block: BlockSite, region: BufferRegion, box: Box, facts: Facts) -> _Needs:
    """The values of the axes of `block` at which `region` meets `box`."""
    axes = axis_ranges(block.block.iter_vars)
    spans = [
        (span, wanted) for span, wanted in zip(region.region, box) if axes.keys() & variables(span)
    ]
    each = [_solved_axis(span, wanted, axes, facts) for span, wanted in spans]
    used = {var: axes[var] for var in variables(region.region) if var in axes}
    is_split = any(isinstance(span.min, prim.FloorDiv | prim.FloorMod) for span, _ in spans)
    is_all = all(var in used or is_constant(span.extent, 1) for var, span in axes.items())
    if None in each or (is_split and is_all):
        found = iter_maps.detect([span.min for span, _ in spans], used, facts)
        if (
            found
            and found.is_injective
            and not found.is_padded
            and all(is_constant(span.extent, 1) for span, _ in spans)
        ):
            free = {Var("index", span.min.dtype): wanted for span, wanted in spans}
            inverse = found.inverse(list(free)).items()
            return {v: ends for v, value in inverse if (ends := boxes.bounds(value, free, facts))}
    if None in each:
        raise refusal(f"cannot tell which runs of {block} touch a part of {region.buffer.name}")
    return _union([needs for needs in each if needs], facts)


def _solved_axis(
    span: Range, wanted: Interval, axes: dict[Var, Range], facts: Facts
) -> _Needs | None:
    start = Facts().sum(span.min)
    own = [digit for digit in start.digits if axes.keys() & variables(digit.source)]
    if len(own) != 1 or not isinstance(own[0].source, Var) or axes.keys() & variables(span.extent):
        return None
    var, scale, lower, upper = own[0]
    assert isinstance(var, Var)
    if upper is not None:
        return {}
    offset = start._replace(digits=tuple(d for d in start.digits if d is not own[0])).written(
        var.dtype
    )
    low, high = wanted.low - offset - (span.extent - 1), wanted.high - offset
    if scale < 0:
        low, high, scale = 0 - high, 0 - low, -scale
    return {
        var: Interval(scalars.ceil_divide(low, scale) * lower, high // scale * lower + lower - 1)
    }


def _move(block: BlockSite, loop: LoopSite, position: int, moved: Stmt) -> None:
    program = block.program
    program.edit(removal(block), insertion(loop, position, moved))
    kinds.require_still_independent(program.block(block.name))


def _nest(block: BlockSite, reach: Ranges, needs: _Needs, loop: LoopSite, keep_units: bool) -> Stmt:
    """`block` in new loops, which take its axes over `needs` as far as those are in `reach`."""
    facts = Facts(loop_ranges([*loop.loops, loop]), block.program.sizes)
    loops: list[tuple[Var, Expr]] = []
    values: list[Expr] = []
    guards = []
    for axis in block.block.iter_vars:
        earlier = dict(zip((each.var for each in block.block.iter_vars), values))
        whole = Interval.of(put(reach[axis.var], earlier)).simplified(facts)
        span = boxes.clipped(needs.get(axis.var, whole).simplified(facts), whole, facts).range(
            facts
        )
        value = span.min
        if keep_units or not is_constant(span.extent, 1):
            var = Var(f"ax{len(loops)}", span.extent.dtype)
            loops.append((var, span.extent))
            value += var
            facts = facts.within({var: up_to(span.extent)})
        values.append(value)
        tests = whole.low <= value, value < facts.simplify(whole.high + 1)
        guards += [test for test in tests if not facts.proves(test)]
    guards += put(dataflow.mask(block), dict(zip((a.var for a in block.block.iter_vars), values)))
    predicate = facts.simplify(scalars.all_of(*guards))
    return nest(loops, SBlockRealize(values, predicate, block.block))
