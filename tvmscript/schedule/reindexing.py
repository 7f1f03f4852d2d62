"""Giving a block a copy of a buffer that is laid out by the block's own axes."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, IndexMap, IterVar, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import outside_variables, rewrite, variables, walk
from tvmscript.schedule import caches, dataflow, index_maps, iter_maps
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, conjuncts
from tvmscript.schedule.program import (
    BlockName,
    BlockSite,
    LoopSite,
    Site,
    allocation,
    axis_ranges,
    buffer_like,
    domain,
    element,
    insertion,
    nest,
    new_axis,
    over_axes,
    put,
    renamed,
    starts_at_zero,
)


def reindex(block: BlockSite, index: int, is_write: bool) -> str:
    """Have `block` use a copy of a buffer whose indices are just its axes."""
    buffer = block.region(index, is_write).buffer
    facts, written = (
        Facts(axis_ranges(block.block.iter_vars)),
        _only_indices(block, buffer, is_write),
    )
    indices = [each if isinstance(each, Var) else facts.simplify(each) for each in written]
    axes = _axes_in(block, indices)
    if not starts_at_zero(axes):
        raise refusal(f"an axis of {block} does not start at 0")
    position = caches.nest_position(block, [buffer], lambda b: b.reads if is_write else b.writes)
    shape = [domain(axis).extent for axis in axes]
    copy = buffer_like(buffer, f"{buffer.name}_reindex", shape)
    new = [new_axis(f"v{at}", size) for at, size in enumerate(shape)]
    stage = _stage(
        BlockName(f"{(buffer if is_write else copy).name}_reindex"),
        axes,
        new,
        BufferLoad(buffer, indices),
        BufferLoad(copy, [axis.var for axis in axes]),
        is_write,
    )
    block.program.edit(
        (block, _redirected(block, buffer, copy, [axis.var for axis in axes])),
        insertion(block.scope, position + is_write, over_axes(stage)),
        allocation(block.scope, copy),
    )
    return stage.name_hint


def reindex_cache(
    block: BlockSite, index: int, scope: str, mapping: IndexMap, is_write: bool
) -> str:
    """Have `block` use a copy of a buffer whose indices are `mapping` of its axes."""
    buffer, home = block.region(index, is_write).buffer, block.scope
    indices = _only_indices(block, buffer, is_write)
    axes, every = _axes_in(block, indices), block.block.iter_vars
    mapped = index_maps.applied(mapping, [axis.var for axis in every], Facts())
    ranges = axis_ranges(axes)
    if set(_axes_in(block, mapped)) != set(axes):
        raise refusal(f"the index map must use just those axes of {block} that index {buffer.name}")
    found = iter_maps.detect(mapped, ranges, block.facts, gaps=True)
    if found is None or not found.is_injective:
        raise refusal("the index map gives two elements the same place")
    shape = index_maps.extents(mapped, ranges, home.facts)
    copy = buffer_like(buffer, f"{buffer.name}_{scope}", shape, scope)
    holder: Site = home
    if is_write:
        holder, position = caches.place_between(block, dataflow.consumers(block))
    elif writer := caches.only_writer(home, buffer):
        if writer.order > block.order:
            raise refusal(f"{block} reads {buffer.name} before {writer} writes it")
        holder, position = caches.place_between(writer, [block])
    else:
        position = 0
    values = [value for axis, value in zip(every, block.stmt.iter_values) if axis in axes]
    inner = block.loops_under(holder)
    loops = {loop: renamed(loop.var) for loop in inner if loop.var in set(variables(values))}
    dropped = {loop.var for loop in inner if loop not in loops}
    guards = (
        test for test in conjuncts(block.stmt.predicate) if dropped.isdisjoint(variables(test))
    )
    new = [IterVar(axis.dom, renamed(axis.var), IterVar.DataPar) for axis in axes]
    stage = _stage(
        BlockName(copy.name),
        axes,
        new,
        BufferLoad(buffer, indices),
        BufferLoad(copy, mapped),
        is_write,
    )
    realize = SBlockRealize(values, scalars.all_of(*guards), stage)
    realize = put(realize, {loop.var: var for loop, var in loops.items()})
    block.program.edit(
        (block, _redirected(block, buffer, copy, mapped)),
        insertion(
            holder, position, nest(((v, loop.stmt.extent) for loop, v in loops.items()), realize)
        ),
        allocation(home, copy),
    )
    return stage.name_hint


def _axes_in(block: BlockSite, indices: Sequence[Expr]) -> list[IterVar]:
    used = set(variables(indices))
    return [axis for axis in block.block.iter_vars if axis.var in used]


def _only_indices(block: BlockSite, buffer: Buffer, is_write: bool) -> tuple[Expr, ...]:
    """The indices at which each run of `block` uses `buffer`, if they can all be copied ahead."""
    if is_write:
        caches.require_sole_source(block, buffer)
        if caches.skips_kept_elements(block, buffer):
            raise refusal(f"{block} runs over only a part of its axes' ranges")
    elif buffer in block.writes:
        raise refusal(f"{block} writes {buffer.name} too")
    parts = list(walk((block.block.init, block.block.body), outside_variables))
    uses = [p for p in parts if isinstance(p, BufferLoad | BufferStore) and p.buffer is buffer]
    if not uses or not all(structural_equal(use.indices, uses[0].indices) for use in uses):
        raise refusal(f"{block} does not use exactly one element of {buffer.name}")
    indices, known = (
        uses[0].indices,
        {*block.scope.facts.ranges, *(a.var for a in block.block.iter_vars)},
    )
    defined = {site.var for site in block.program.sites if isinstance(site, LoopSite)} - known
    if block.blocks or any(var in defined or isinstance(var, Buffer) for var in variables(indices)):
        raise refusal(f"the indices of {buffer.name} depend on more than the axes of {block}")
    branches = (
        isinstance(p, tir.IfThenElse) or prim.intrinsic_name(p) == "if_then_else" for p in parts
    )
    is_guarded = any(branches) or dataflow.mask(block)
    if is_guarded and not dataflow.stays_in_range(block, element(buffer, indices)):
        raise refusal(f"only a condition keeps the indices of {buffer.name} in range")
    return indices


def _stage(
    name: str,
    old: Sequence[IterVar],
    new: Sequence[IterVar],
    source: BufferLoad,
    copy: BufferLoad,
    is_write: bool,
) -> SBlock:
    """The block that copies between two elements, with `new` axes in place of the `old`."""
    values: dict[Var, Expr] = {a.var: b.var for a, b in zip(old, new)}
    target, load = put((source, copy) if is_write else (copy, source), values)
    return caches.copy_block(name, new, BufferStore(target.buffer, load, target.indices), load)


def _redirected(block: BlockSite, buffer: Buffer, copy: Buffer, indices: Sequence[Expr]) -> Stmt:
    def rule(part: Node) -> Node:
        if isinstance(part, BufferLoad | BufferStore) and part.buffer is buffer:
            return part.replace(buffer=copy, indices=indices)
        if isinstance(part, BufferRegion) and part.buffer is buffer:
            return element(copy, indices)
        return part

    stmt = rewrite(block.stmt, rule, outside_variables)
    if buffer in set(variables(stmt)) or block.block.match_buffers:
        raise refusal(f"{block} uses {buffer.name} other than by its elements")
    return stmt
