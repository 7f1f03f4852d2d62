"""Rounding a block's axes up to multiples, with padded copies of its buffers."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.tir import BufferStore, IterVar, Stmt
from tvmscript.ir.traversal import variables
from tvmscript.schedule import caches, dataflow
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, is_constant
from tvmscript.schedule.program import (
    BlockName,
    BlockSite,
    Edit,
    allocation,
    buffer_like,
    domain,
    insertion,
    new_axis,
    over_axes,
    starts_at_zero,
    up_to,
    with_block,
    with_buffers,
)


def pad_einsum(block: BlockSite, multiples: Sequence[int]) -> None:
    axes, facts = block.block.iter_vars, block.scope.facts
    if len(multiples) != len(axes) or any(each < 1 for each in multiples):
        raise refusal(f"{block} needs {len(axes)} positive multiples, not {list(multiples)}")
    if not starts_at_zero(axes):
        raise refusal(f"an axis of {block} does not start at 0")
    dataflow.require_unconditional(block, block.scope)
    loops = {loop.var: loop for loop in block.loops}
    sizes: dict[Var, Expr] = {}
    edits: list[Edit] = []
    for axis, value, multiple in zip(axes, block.stmt.iter_values, multiples):
        extent = domain(axis).extent
        size = Facts().simplify(scalars.ceil_divide(extent, multiple) * multiple)
        loop = loops.pop(value, None) if isinstance(value, Var) else None
        if facts.equal(size, extent):
            continue
        sizes[axis.var] = size
        if loop is not None:  # As in TVM, loops that have been split stay as they are.
            others = [v for v in block.stmt.iter_values if v is not value], block.stmt.predicate
            if loop.var in set(variables(others)):
                raise refusal(f"the axis {axis.var.name} of {block} is not simply a loop")
            if len(loop.blocks) > 1 or not facts.equal(loop.stmt.extent, extent):
                raise refusal(f"{loop} is not there just for an axis of {block}")
            edits.append((loop, lambda stmt, size=size: stmt.replace(extent=size)))  # type: ignore[misc]
    padded = _padded_buffers(block, sizes)
    for axis in axes:
        if axis.iter_type == IterVar.CommReduce and axis.var in sizes:
            _require_zero_terms(block, axis.var)
    inputs = [buffer for buffer in padded if buffer not in block.writes]
    outputs = [buffer for buffer in padded if buffer in block.writes]
    for buffer in outputs:
        caches.require_sole_source(block, buffer)
        if caches.skips_kept_elements(block, buffer):
            raise refusal(f"{block} skips a part of {buffer.name}, which a copy would overwrite")
    caches.nest_position(block, inputs, lambda other: other.writes)
    position, home = caches.nest_position(block, outputs, lambda other: other.reads), block.scope
    new = [axis.replace(dom=up_to(sizes[axis.var])) if axis.var in sizes else axis for axis in axes]
    block.program.edit(
        (block, with_block(with_buffers(block.stmt, padded), iter_vars=new)),
        *edits,
        insertion(
            home, position, tir.sequence(_copy(b, padded[b], facts, is_fill=True) for b in inputs)
        ),
        insertion(
            home,
            position + 1,
            tir.sequence(_copy(b, padded[b], facts, is_fill=False) for b in outputs),
        ),
        allocation(home, *(padded[buffer] for buffer in (*inputs, *outputs))),
    )


def _padded_buffers(block: BlockSite, sizes: dict[Var, Expr]) -> dict[Buffer, Buffer]:
    if not dataflow.updates_in_place(block):
        raise refusal(f"{block} is not an einsum: it is neither elementwise nor a reduction")
    extents = {axis.var: domain(axis).extent for axis in block.block.iter_vars}
    padded = {}
    for region in (*block.block.reads, *block.block.writes):
        buffer, shape = region.buffer, list(region.buffer.shape)
        for at, span in enumerate(region.region):
            index = span.min
            if not (is_constant(span.extent, 1) and isinstance(index, Var | prim.IntImm)):
                raise refusal(f"{block} is not an einsum: an index of {buffer.name} is not an axis")
            if isinstance(index, Var) and index in sizes:
                if not block.facts.equal(shape[at], extents[index]):
                    raise refusal(f"the axis {index.name} runs over only a part of {buffer.name}")
                shape[at] = sizes[index]
        if any(new is not old for new, old in zip(shape, buffer.shape)):
            padded[buffer] = buffer_like(buffer, f"{buffer.name}_pad", shape)
    # The copies are of whole buffers, which a block around this one may not state that it reads.
    inputs = block.block.reads if block.scope.outer_block else ()
    for region in (*inputs, *block.block.writes):
        whole = (extents.get(s.min, 1) if isinstance(s.min, Var) else 1 for s in region.region)
        if region.buffer in padded and not all(map(block.facts.equal, whole, region.buffer.shape)):
            raise refusal(f"{block} uses only a part of {region.buffer.name}")
    for region in block.block.writes:
        spatial = (a.var for a in block.block.iter_vars if a.iter_type == IterVar.DataPar)
        if not set(variables(region)).issuperset(var for var in spatial if var in sizes):
            raise refusal(f"the padded runs of {block} would overwrite {region.buffer.name}")
    return padded


def _require_zero_terms(block: BlockSite, axis: Var) -> None:
    """Refuse unless `block` is a sum whose terms vanish where `axis` is in the padding."""

    def vanishes(term: Expr) -> bool:
        if isinstance(term, prim.Mul | prim.Add | prim.Sub):
            return (any if isinstance(term, prim.Mul) else all)(map(vanishes, (term.a, term.b)))
        if isinstance(term, prim.Cast):
            return vanishes(term.value)
        return isinstance(term, BufferLoad) and any(index is axis for index in term.indices)

    store = block.block.body
    if isinstance(store, BufferStore) and isinstance(store.value, prim.Add):
        for total, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
            if isinstance(total, BufferLoad) and total.buffer is store.buffer and vanishes(term):
                return
    raise refusal(f"zeros along {axis.name} would change the result of {block}")


def _copy(buffer: Buffer, padded: Buffer, facts: Facts, is_fill: bool) -> Stmt:
    target, source = (padded, buffer) if is_fill else (buffer, padded)
    axes = [new_axis(f"v{at}", size) for at, size in enumerate(target.shape)]
    indices = [axis.var for axis in axes]
    load = BufferLoad(source, indices)
    inside = (
        i < n for i, n, m in zip(indices, source.shape, target.shape) if not facts.at_most(m, n)
    )
    value = scalars.if_then_else(scalars.all_of(*inside), load, scalars.constant(0, load.dtype))
    block = caches.copy_block(
        BlockName(padded.name), axes, BufferStore(target, value, indices), load
    )
    return over_axes(block, [f"i{at}" for at in range(len(axes))])
