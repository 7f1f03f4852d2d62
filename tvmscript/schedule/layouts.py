"""Changing the layout of a buffer, or of a block's axes, by an index map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from tvmscript.arith.facts import is_index
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, IndexMap, IterVar, SBlock, Stmt
from tvmscript.ir.traversal import (
    children,
    variables,
    with_children,
)
from tvmscript.schedule import dataflow, index_maps, iter_maps
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts
from tvmscript.schedule.layout_padding import Padding, require_pad_value
from tvmscript.schedule.program import (
    BlockSite,
    LoopSite,
    Site,
    axis_ranges,
    buffer_like,
    new_axis,
    over_axes,
    put,
    up_to,
    with_block,
)
from tvmscript.tir.regions import accessed_regions

N = TypeVar("N", bound=Node)
_Access: TypeAlias = BufferLoad | BufferStore


def transform_layout(
    block: BlockSite,
    index: int,
    is_write: bool,
    mapping: IndexMap,
    pad_value: IndexMap | None,
    is_injective: bool,
) -> None:
    old, program = block.region(index, is_write).buffer, block.program
    home = dataflow.owner(block, old)
    facts = Facts(sizes=program.sizes)
    ranges = {Var(v.name, n.dtype): up_to(n) for v, n in zip(mapping.initial_indices, old.shape)}
    if len(mapping.initial_indices) != len(old.shape):
        raise refusal(f"{old.name} has rank {len(old.shape)}, which the index map does not take")
    indices = index_maps.applied(mapping, list(ranges), Facts())
    found = iter_maps.detect(indices, ranges, facts, keep_units=True)
    if not is_injective and (found is None or not found.is_injective):
        hint = "if it does not, pass assume_injective_transform=True"
        raise refusal("the index map may give two elements the same place", hint)
    shape = index_maps.extents(indices, ranges, facts)
    new = buffer_like(old, old.name, shape)
    if pad_value is not None:
        require_pad_value(pad_value, old)
    if found is not None and not is_injective:
        if not found.starts_at_zero:
            raise refusal("each index of the new layout must count from 0, in steps of 1")
        Padding(old, new, indices, found, pad_value, facts).write(program, home or program.sites[0])
    body = _remapped(program.sites[0], old, new, mapping)
    if old in set(variables(body)):
        raise refusal(f"{old.name} is used other than by its elements, so its layout is fixed")
    params = [new if param is old else param for param in program.func.params]
    program.become(program.func.replace(params=params, body=body))


def _remapped(site: Site, old: Buffer, new: Buffer, mapping: IndexMap) -> Stmt:
    """The statement at `site`, with `new` at the mapped indices in place of `old`."""

    def mapped(part: _Access, condition: Expr) -> _Access:
        if part.buffer is not old:
            return part
        indices = index_maps.applied(mapping, part.indices, Facts())
        return part.replace(buffer=new, indices=_in_pieces(indices, site.facts, condition))

    inner = {id(part.stmt): _remapped(part, old, new, mapping) for part in site.parts}
    own = {id(p): _with_accesses(p, mapped) for p in children(site.stmt) if id(p) not in inner}
    stmt = with_children(site.stmt, {**inner, **own})
    if isinstance(stmt, BufferStore) and isinstance(store := mapped(stmt, scalars.TRUE), Stmt):
        return store
    if not isinstance(stmt, SBlock):
        return stmt
    stmt = stmt.replace(alloc_buffers=[new if each is old else each for each in stmt.alloc_buffers])
    if not any(region.buffer is old for region in (*stmt.reads, *stmt.writes)):
        return stmt
    body = tir.sequence(part for part in (stmt.init, stmt.body) if part is not None)
    used = [
        dataflow.regions_of(e, new) for e in accessed_regions(stmt.replace(init=None, body=body))
    ]
    reads, writes = (
        [(found or used[0] + used[1] or [r])[0] if r.buffer is old else r for r in stated]
        for stated, found in zip((stmt.reads, stmt.writes), used)
    )
    return stmt.replace(reads=reads, writes=writes)


def _with_accesses(
    root: N, change: Callable[[_Access, Expr], _Access], condition: Expr = scalars.TRUE
) -> N:
    """`root` with each load and store changed, given the condition under which it happens."""
    if isinstance(root, Var) or root.is_closed:
        return root
    conditions = {}
    if isinstance(root, prim.PrimCall) and prim.intrinsic_name(root) == "if_then_else":
        conditions[id(root.args[1])] = condition & root.args[0]
    parts = {
        id(p): _with_accesses(p, change, conditions.get(id(p), condition)) for p in children(root)
    }
    new = with_children(root, parts)
    return change(new, condition) if isinstance(new, BufferLoad | BufferStore) else new  # type: ignore[return-value]


def _in_pieces(indices: Sequence[Expr], facts: Facts, condition: Expr = scalars.TRUE) -> list[Expr]:
    """`indices` simplified. One that is just an axis stays so, even if that has only one value."""
    if not all(map(is_index, indices)):
        return list(indices)
    used = set(variables((indices, condition)))
    ranges = {var: span for var, span in facts.ranges.items() if var in used}
    simpler = iter_maps.simplified(indices, ranges, facts, condition)
    return [
        a if isinstance(a, Var) and isinstance(b, prim.IntImm) else b
        for a, b in zip(indices, simpler)
    ]


def transform_block_layout(block: BlockSite, mapping: IndexMap) -> None:
    """Give `block` the axes that `mapping` makes of its own, and a loop for each."""
    old, loops = block.block.iter_vars, block.loops
    top = loops[0] if loops else block
    if any(not isinstance(site, LoopSite) for site in block.ancestors[len(top.ancestors) :]):
        raise refusal(f"the loops around {block} hold other statements too")
    is_plain = all(isinstance(v, Var | prim.IntImm) for v in block.stmt.iter_values)
    if not (is_plain and block.stmt.predicate is scalars.TRUE and dataflow.fills_domain(block)):
        raise refusal(f"the axes of {block} are not simply its loops")
    if not dataflow.runs_once(block, loops):
        raise refusal(f"the loops around {block} repeat it")
    ranges, facts = axis_ranges(old), block.scope.facts
    indices = index_maps.applied(mapping, list(ranges), Facts())
    found = iter_maps.detect(indices, ranges, facts, keep_units=True)
    if not (found and found.is_injective and found.is_dense and found.starts_at_zero):
        raise refusal(
            f"the index map does not turn the axes of {block} into a box of the same size"
        )
    if not (dataflow.updates_in_place(block) and dataflow.writes_apart(block)):
        raise refusal(f"the order in which {block} runs may matter")
    axes = []
    for at, (index, size) in enumerate(zip(indices, index_maps.extents(indices, ranges, facts))):
        used = set(variables(Facts(ranges).keeping_units().simplify(index)))
        kinds = {axis.iter_type for axis in old if axis.var in used}
        if len(kinds) > 1:
            raise refusal(f"the index {index!r} mixes spatial and reducing axes")
        axes.append(new_axis(f"v{at}", size, kinds.pop() if kinds else IterVar.DataPar))
    facts = Facts(axis_ranges(axes), facts.sizes)
    inverse = {var: Facts().simplify(v) for var, v in found.inverse([a.var for a in axes]).items()}
    new = _simplified_accesses(put(block.block.replace(iter_vars=()), inverse), facts)
    if not {loop.var for loop in loops}.isdisjoint(variables(new)):
        raise refusal(f"{block} uses its loops other than through its axes")
    block.program.edit((top, over_axes(new.replace(iter_vars=axes))))


def _simplified_accesses(block: SBlock, facts: Facts) -> SBlock:
    def region(old: BufferRegion) -> BufferRegion:
        starts = _in_pieces([span.min for span in old.region], facts)
        return old.replace(region=[span.replace(min=at) for span, at in zip(old.region, starts)])

    block = _with_accesses(
        block, lambda a, test: a.replace(indices=_in_pieces(a.indices, facts, test))
    )
    return block.replace(reads=[*map(region, block.reads)], writes=[*map(region, block.writes)])


def reorder_block_iter_var(block: BlockSite, order: Sequence[int]) -> None:
    axes, values = block.block.iter_vars, block.stmt.iter_values
    if sorted(order) != list(range(len(axes))):
        raise refusal(f"{list(order)} is not an order of the {len(axes)} axes of {block}")
    stmt = with_block(block.stmt, iter_vars=[axes[at] for at in order])
    block.program.edit((block, stmt.replace(iter_values=[values[at] for at in order])))
