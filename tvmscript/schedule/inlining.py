"""Writing a block's formula into its consumers, or into its producer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, IterVar, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import outside_variables, rewrite, variables, walk
from tvmscript.schedule import dataflow, iter_maps
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, Ranges, conjuncts, is_constant
from tvmscript.schedule.program import (
    BlockSite,
    Edit,
    Site,
    axis_ranges,
    element,
    put,
    removal,
    with_block,
)
from tvmscript.tir.regions import accessed_regions


def compute_inline(block: BlockSite) -> None:
    dataflow.require_movable(block, headers=False)  # The formula goes into predicates too.
    store = _only_store(block)
    if dataflow.is_output(block):
        raise refusal(f"{block} writes an output, so cannot be inlined")
    buffer, axes = store.buffer, axis_ranges(block.block.iter_vars)
    indices = [Var("index", index.dtype) for index in store.indices]
    if len(set(store.indices) & axes.keys()) == len(indices):
        values: dict[Var, Expr] = dict(zip(variables(store.indices), indices))
    else:
        used = {var: axes[var] for var in variables(store.indices) if var in axes}
        values = _inverse(block, store.indices, used, indices)
    fixed = {var: span.min for var, span in axes.items() if is_constant(span.extent, 1)}
    value = put(store.value, fixed | values)
    local = {*axes, *(loop.var for loop in block.loops)}
    if unknown := [var for var in variables(value) if var in local]:
        raise refusal(f"the value of {block} depends on {unknown[0].name}, but its indices do not")

    def inlined(part: Node) -> Node:
        if isinstance(part, BufferLoad) and part.buffer is buffer:
            if part.dtype is not buffer.dtype:
                raise refusal(f"{buffer.name} is read a vector at a time, so cannot be inlined")
            return put(value, dict(zip(indices, part.indices)))
        return part

    _eliminate(block, buffer, inlined)


def reverse_compute_inline(block: BlockSite) -> None:
    dataflow.require_movable(block)
    store, producer = _only_store(block), _only_producer(block)
    (buffer,) = producer.writes
    loads = [p for p in walk(store) if isinstance(p, BufferLoad) and p.buffer is buffer]
    if not loads or not all(structural_equal(load.indices, loads[0].indices) for load in loads):
        raise refusal(f"{block} does not read exactly one element of {buffer.name}")
    _require_led_by(block, producer, loads[0])
    source = _innermost_store(producer, buffer)
    written, axes = source.stmt, axis_ranges(block.block.iter_vars)
    assert isinstance(written, BufferStore)
    values = _inverse(block, loads[0].indices, axes, written.indices)
    loaded, marker = {id(load) for load in loads}, Var("loaded", written.value.ty)
    result: Stmt = rewrite(store, lambda p: marker if id(p) in loaded else p, outside_variables)
    result = put(result, {**values, marker: written.value})

    # The producer may compute elements that no run of the consumer reads.
    tests = [a == b for a, b in zip(put(loads[0].indices, values), written.indices)]
    for var, span in axes.items():
        tests += values[var] >= span.min, values[var] < span.min + span.extent
    predicate = producer.stmt.predicate
    if (needed := source.facts.simplify(scalars.all_of(*tests))) is not scalars.TRUE:
        if producer.block.body is written:
            predicate = _narrowed(producer, needed)
        else:
            result = tir.IfThenElse(needed, result)

    def merged(part: Node) -> Node:
        if isinstance(part, SBlockRealize) and part.block.name_hint is producer.name:
            return part.replace(predicate=predicate)
        return result if part is written else part

    _eliminate(block, buffer, merged)


def _narrowed(block: BlockSite, condition: Expr) -> Expr:
    """The predicate of `block` with a `condition` on its axes. As in TVM, an axis that the
    condition bounds loses its own guards."""
    bounded = {test.a for test in conjuncts(condition) if isinstance(test, prim.LT)}
    values = [v for axis, v in block.axes(IterVar.DataPar).items() if axis.var in bounded]
    guards = conjuncts(block.stmt.predicate)
    shared = variables([v for a, v in block.axes(IterVar.DataPar).items() if a.var not in bounded])
    own = set(variables(values)).difference(shared)
    kept = [test for test in guards if not own.issuperset(variables(test))]
    tests = block.bound(scalars.all_of(*dataflow.mask(block), condition))
    return scalars.all_of(*kept, Facts().simplify(tests))


def _only_producer(block: BlockSite) -> BlockSite:
    writers = dataflow.producers(block)
    if len(writers) != 1:
        raise refusal(f"{block} has {len(writers)} producers, but can be inlined only into one")
    (producer,) = writers
    dataflow.require_movable(producer)
    if not dataflow.is_complete(producer) or len(producer.writes) != 1:
        raise refusal(f"{producer} does not just set the elements of one buffer")
    if dataflow.is_output(producer) or dataflow.consumers(producer) != [block]:
        raise refusal(f"what {producer} writes is needed by more than {block}")
    return producer


def _require_led_by(block: BlockSite, producer: BlockSite, load: BufferLoad) -> None:
    """Refuse unless `block` runs just where `producer` writes the element that it loads."""
    if not dataflow.may_fill_domain(block) or dataflow.mask(block):
        raise refusal(f"{block} runs over only a part of its axes' ranges")
    buffer = load.buffer
    is_inside = dataflow.stays_in_range(block, element(buffer, load.indices))
    # An element that is read whatever happens has been written, or the result was never defined.
    parts = walk(block.block.body)
    may_skip = any(
        type(p) is prim.Select or prim.intrinsic_name(p) == "if_then_else" for p in parts
    )
    if not is_inside or (
        may_skip and not dataflow.is_supplied(block, producer, buffer, block.scope)
    ):
        raise refusal(f"{block} reads elements of {buffer.name} that {producer} leaves out")


def _innermost_store(producer: BlockSite, buffer: Buffer) -> Site:
    stores = [s for s in producer.inside(True) if isinstance(s.stmt, BufferStore)]
    if len(stores) != 1:
        raise refusal(f"{producer} does more than one store to {buffer.name}")
    return stores[0]


def _only_store(block: BlockSite) -> BufferStore:
    body = block.block.body
    if not dataflow.is_complete(block) or block.block.init is not None:
        raise refusal(f"{block} is a reduction, so cannot be inlined")
    if not isinstance(body, BufferStore) or block.block.match_buffers or block.block.alloc_buffers:
        raise refusal(f"{block} is more than one store, so cannot be inlined")
    return body


def _inverse(
    block: BlockSite,
    indices: Sequence[Expr],
    axes: Ranges,
    outputs: Sequence[Expr],
) -> dict[Var, Expr]:
    found = iter_maps.detect(indices, axes, block.scope.facts, keep_units=True)
    if found is None or not found.is_injective:
        raise refusal(f"the axes of {block} do not follow from the indices that it uses")
    return found.inverse(outputs)


def _eliminate(block: BlockSite, buffer: Buffer, rule: Callable[[Node], Node]) -> None:
    """Remove `block` and `buffer`, whose other uses `rule` replaces."""

    def with_regions(part: Node) -> Node:
        if not isinstance(part, SBlock):
            return rule(part)
        if any(match.source.buffer is buffer for match in part.match_buffers):
            raise refusal(f"the block {part.name_hint!r} has a view of {buffer.name}")
        if buffer not in set(variables((part.reads, part.writes))):
            return part
        reads, writes = accessed_regions(part)
        # As in TVM, what the regions' own indices read comes first.
        indexing = set(variables([region.region for region in part.reads]))
        # A call may be given the address of an input, which does not make that an output.
        outputs = {region.buffer for region in part.writes} | block.writes
        return part.replace(
            reads=sorted(reads, key=lambda region: region.buffer not in indexing),
            writes=[region for region in writes if region.buffer in outputs],
        )

    def rewritten(site: Site) -> Edit:
        new = rewrite(site.stmt, with_regions, outside_variables)
        if buffer in set(variables(new)):
            raise refusal(f"{buffer.name} is used other than by loading its elements")
        return site, new

    # The block's own statement may hold its consumers too, so it leaves before they are rewritten.
    program, name = block.program, block.scope.name
    program.edit(removal(block))
    home = program.block(name)
    users = [site for site in home.statements if buffer in set(variables(site.stmt))]
    kept = [each for each in home.block.alloc_buffers if each is not buffer]
    program.edit(*map(rewritten, users), (home, lambda stmt: with_block(stmt, alloc_buffers=kept)))
