"""What the blocks of one scope do to one another's buffers, by the regions that they state."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.tir import IterVar
from tvmscript.ir.traversal import children, variables, with_children
from tvmscript.schedule import boxes, iter_maps
from tvmscript.schedule.boxes import Box, Interval
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import conjuncts
from tvmscript.schedule.program import (
    BlockSite,
    LoopSite,
    Site,
    axis_ranges,
    domain,
    loop_ranges,
    put,
)
from tvmscript.tir.unblock import reads_memory


def siblings(block: BlockSite) -> list[BlockSite]:
    scope = block.outer_block
    return [] if scope is None else [other for other in scope.blocks if other is not block]


def child_blocks(site: Site) -> list[BlockSite]:
    """As in TVM, those in an `init` do not count."""
    return [block for block in site.blocks if site.position_of(block) >= 0]


def producers(block: BlockSite) -> list[BlockSite]:
    """The earlier blocks that write what `block` reads or writes."""
    used = block.reads | block.writes
    return [b for b in siblings(block) if b.order < block.order and b.writes & used]


def consumers(block: BlockSite) -> list[BlockSite]:
    """The later blocks that read or write what `block` writes."""
    later = (other for other in siblings(block) if other.order > block.order)
    return [other for other in later if block.writes & (other.reads | other.writes)]


def is_output(block: BlockSite) -> bool:
    """Whether `block` writes to a buffer that outlives its scope."""
    return not block.writes.issubset(block.scope.block.alloc_buffers)


def owner(block: BlockSite, buffer: Buffer) -> BlockSite | None:
    """The block around `block` that allocates `buffer`, or None if it is a parameter."""
    for site in reversed(block.ancestors):
        if isinstance(site, BlockSite):
            if buffer in set(site.block.alloc_buffers):
                return site
            if any(match.buffer is buffer for match in site.block.match_buffers):
                raise refusal(f"{buffer.name} is only a view of another buffer")
    if buffer not in set(block.program.func.params):
        raise refusal(f"{buffer.name} is neither a parameter nor allocated by a block")
    return None


def unstated(top: Site, headers: bool = True) -> set[Buffer]:
    """The buffers that `top` uses outside its blocks, where no region tells of it. The blocks'
    `headers` are their bindings and predicates."""
    used: list[object] = []
    for site in top.inside():
        if isinstance(site, BlockSite):
            used += (site.stmt.iter_values, site.stmt.predicate) if headers else ()
        elif not isinstance(site.stmt, tir.SBlock):
            used += (part for part in children(site.stmt) if not isinstance(part, tir.Stmt))
    return {var for var in variables(used) if isinstance(var, Buffer)}


def regions_of(regions: Iterable[BufferRegion], buffer: Buffer) -> list[BufferRegion]:
    return [region for region in regions if region.buffer is buffer]


def has_only(block: BlockSite, *kinds: int) -> bool:
    return all(axis.iter_type in kinds for axis in block.block.iter_vars)


def is_complete(block: BlockSite) -> bool:
    """Whether each run of `block` sets its elements from other buffers, so can be repeated."""
    return has_only(block, IterVar.DataPar) and block.reads.isdisjoint(block.writes)


def updates_in_place(block: BlockSite) -> bool:
    """Whether `block` reads no element of its outputs but those that it is writing, which its
    reduction axes do not choose."""
    reduced = {a.var for a in block.block.iter_vars if a.iter_type == IterVar.CommReduce}
    return (
        has_only(block, IterVar.DataPar, IterVar.CommReduce)
        and reduced.isdisjoint(variables(block.block.writes))
        and all(
            structural_equal(read.region, write.region)
            for write in block.block.writes
            for read in regions_of(block.block.reads, write.buffer)
        )
    )


def is_reduction(block: BlockSite) -> bool:
    return block.block.init is not None and updates_in_place(block)


def writes_apart(block: BlockSite) -> bool:
    """Whether runs of `block` that differ in a spatial axis write different elements."""
    axes = axis_ranges(a for a in block.block.iter_vars if a.iter_type == IterVar.DataPar)
    for region in block.block.writes:
        found = boxes.element_map(region, axes, block.facts, scalars.TRUE)
        if found is None or not all(map(found.determines, axes)):
            return False
    return True


def is_opaque(block: BlockSite) -> bool:
    """Whether `block` only makes a call, so that nothing but its axes tells what it does."""
    return isinstance(block.block.body, tir.Evaluate)


def binding_map(block: BlockSite, loops: Iterable[LoopSite]) -> iter_maps.IterMap | None:
    """The axes of `block` as a map from `loops`, if they are quasi-affine."""
    values, ranges = block.stmt.iter_values, loop_ranges(loops)
    found = iter_maps.detect(values, ranges, block.facts, block.stmt.predicate, gaps=True)
    return found or iter_maps.detect(values, ranges, block.facts, gaps=True)


def runs_once(block: BlockSite, loops: Iterable[LoopSite]) -> bool:
    """Whether no two iterations of `loops` give the axes of `block` the same values."""
    found = binding_map(block, loops)
    return found is not None and found.is_injective


def _may_be_guard(test: Expr, block: BlockSite) -> bool:
    """Whether `test` has the form of a split's guard: a bound on the loops of one axis."""
    own = {loop.var for loop in block.loops}.intersection(variables(test))
    bound = [own.intersection(variables(value)) for value in block.stmt.iter_values]
    is_of_one_axis = own in bound or sum(map(bool, bound)) < 2
    return isinstance(test, prim.LT | prim.LE) and not reads_memory(test) and is_of_one_axis


def has_only_guards(block: BlockSite) -> bool:
    return all(_may_be_guard(test, block) for test in conjuncts(block.stmt.predicate))


def mask(block: BlockSite) -> list[Expr]:
    """The tests in the predicate of `block` that leave out a part of its axes' ranges, in terms
    of those axes. The others only make up for its loops."""
    if block.stmt.predicate is scalars.TRUE:
        return []
    axes, values = [axis.var for axis in block.block.iter_vars], block.stmt.iter_values
    loops = [loop for loop in block.loops if loop.var in set(variables(values))]
    found, facts, tests = binding_map(block, loops), block.facts, []
    inverse = found.inverse(axes) if found and found.is_injective and not found.has_gaps else {}
    for test in conjuncts(block.stmt.predicate):
        sides = (test.a, test.b) if isinstance(test, prim.Comparison) else ()
        alike = {
            id(s): a
            for s in sides
            for a, v in zip(axes, values)
            if s.ty is a.ty and facts.equal(s, v) and not isinstance(s, prim.IntImm)
        }
        own = put(with_children(test, alike), inverse)
        if {loop.var for loop in block.loops}.isdisjoint(variables(own)):
            tests += [] if facts.proves(own) else [own]
        elif not _may_be_guard(test, block):
            raise refusal(f"the predicate of {block} cannot be written in terms of its axes")
    return tests


def fills_domain(block: BlockSite) -> bool:
    """Whether the loops take `block` over all of its axes' ranges."""
    if not has_only_guards(block) or any(loop.stmt.step is not None for loop in block.loops):
        return False
    facts, ranges = block.facts, loop_ranges(block.loops)
    values, axes = block.stmt.iter_values, block.block.iter_vars
    found = iter_maps.detect(values, ranges, facts, block.stmt.predicate)
    if found is not None:
        return found.is_dense and all(
            facts.at_most(each.least, domain(axis).min)
            and facts.at_most(domain(axis).min + domain(axis).extent, each.least + each.extent)
            for each, axis in zip(found.sums, axes)
        )
    free = {var: Interval.of(span) for var, span in ranges.items()}
    reached = (boxes.bounds(value, free, facts) for value in values)
    return all(r and r.holds(Interval.of(domain(axis)), facts) for r, axis in zip(reached, axes))


def may_fill_domain(block: BlockSite) -> bool:
    """Whether running `block` over all of its axes' ranges would change no result."""
    return fills_domain(block) if is_output(block) else has_only_guards(block)


def reach(block: BlockSite) -> dict[Var, Range]:
    """The box of values that the axes of `block` take, or may as well take."""
    axes = block.block.iter_vars
    if may_fill_domain(block):
        return axis_ranges(axes)
    values, ranges = block.stmt.iter_values, loop_ranges(block.loops)
    found = iter_maps.detect(values, ranges, block.facts, block.stmt.predicate)
    if found is None or not found.is_dense or not has_only_guards(block):
        raise refusal(f"{block} runs over only a part of its axes' ranges")
    return {
        axis.var: Range(*(scalars.cast(n, axis.var.dtype) for n in (each.least, each.extent)))
        for axis, each in zip(axes, found.sums)
    }


def require_movable(block: BlockSite, headers: bool = True) -> None:
    """Refuse unless `block` could run at any time between its producers and its consumers."""
    if not (is_complete(block) or is_reduction(block)):
        raise refusal(
            f"{block} is neither elementwise nor a reduction with an init",
            "it may read what it writes, or have an axis that is neither spatial nor reducing",
        )
    if loose := unstated(block.scope, headers) & (block.reads | block.writes):
        raise refusal(f"{loose.pop().name} is also used outside any block")
    for other in siblings(block):
        first, second = (other, block) if other.order < block.order else (block, other)
        if shared := second.writes & (first.reads | first.writes):
            raise refusal(f"{second} overwrites {shared.pop().name}, which {first} uses")
    require_unconditional(block, block.scope)


def require_unconditional(site: Site, top: Site) -> None:
    between = site.ancestors[len(top.ancestors) + 1 :]
    if not all(isinstance(each.stmt, tir.For | tir.SeqStmt | tir.SBlock) for each in between):
        raise refusal(f"{site} is inside a statement that is not a loop, such as an if")
    if any(loop.stmt.step is not None for loop in site.loops_under(top)):
        raise refusal(f"{site} is inside a loop with a step")


def touched(block: BlockSite, region: BufferRegion, top: Site, exact: bool = False) -> Box | None:
    """A box around all that `block` touches of `region` in one run of the body of `top`. With
    `exact`, it is None unless every element of it is touched."""
    region, ranges = block.bound(region), loop_ranges(block.loops_under(top))
    found = boxes.exact_box(region, ranges, block.facts, block.stmt.predicate)
    return found if exact or found is not None else boxes.relaxed(region, ranges, block.facts)


def stays_in_range(block: BlockSite, region: BufferRegion) -> bool:
    """Whether `region` lies inside its buffer for all values of the axes of `block`."""
    box = boxes.relaxed(region, axis_ranges(block.block.iter_vars), block.facts)
    return all(Interval.below(n).holds(x, block.facts) for n, x in zip(region.buffer.shape, box))


def is_supplied(reader: BlockSite, writer: BlockSite, buffer: Buffer, top: Site) -> bool:
    """Whether, in one run of the body of `top`, `writer` writes every element of `buffer` that
    `reader` uses."""
    written = [touched(writer, r, top, True) for r in regions_of(writer.block.writes, buffer)]
    used = regions_of((*reader.block.reads, *reader.block.writes), buffer)
    return all(
        any(w is not None and boxes.covers(w, box, buffer.shape, top.facts) for w in written)
        for box in (touched(reader, region, top) or [] for region in used)
    )


def is_self_contained(loop: LoopSite) -> bool:
    """Whether values pass between the blocks of `loop` only within one of its iterations."""
    blocks = loop.blocks
    written = {buffer for block in blocks for buffer in block.writes}
    if unstated(loop) or not all(map(updates_in_place, blocks)):
        return False
    for buffer in written:
        first, *others = (b for b in blocks if buffer in b.reads or buffer in b.writes)
        if buffer not in first.writes:
            return False
        if not all(is_supplied(other, first, buffer, loop) for other in others):
            return False
    return True


def reduction_loops(top: Site) -> set[Var]:
    """The variables that the blocks inside `top` bind their reduction axes to."""
    blocks = (site for site in top.inside(True) if isinstance(site, BlockSite))
    return {var for block in blocks for var in block.loops_of(IterVar.CommReduce)}
