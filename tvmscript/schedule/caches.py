"""Copying a buffer to another scope before it is read, or after it is written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, IterVar, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import outside_variables, rewrite
from tvmscript.schedule import boxes, dataflow, kinds
from tvmscript.schedule.boxes import Interval
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts
from tvmscript.schedule.program import (
    BlockName,
    BlockSite,
    Edit,
    Site,
    allocation,
    axis_ranges,
    buffer_like,
    element,
    insertion,
    loop_ranges,
    nest,
    new_axis,
    up_to,
    with_buffers,
)


def cache_read(block: BlockSite, index: int, scope: str, chosen: Sequence[BlockSite]) -> str:
    """Have the `chosen` readers of a buffer, or else all, read a copy of it."""
    buffer, home = block.region(index, is_write=False).buffer, block.scope
    readers = _users(chosen or home.blocks, home, buffer)
    writer = only_writer(home, buffer)
    if writer is None or all(home.position_of(r) < home.position_of(writer) for r in readers):
        stated = dataflow.regions_of(home.block.reads, buffer)
        region = stated[0].region if len(stated) == 1 else [*map(up_to, buffer.shape)]
        holder: Site = home
        position = 0
    else:
        if writer is block:
            raise refusal(f"{block} writes {buffer.name} too", "use cache_write or cache_inplace")
        readers = [reader for reader in readers if reader is not writer]
        for reader in readers:
            if reader.order < writer.order:
                raise refusal(f"{reader} reads {buffer.name} before {writer} writes it")
            if buffer not in set(home.block.alloc_buffers) and not _lies_within(
                reader, writer, buffer
            ):
                raise refusal(f"{reader} reads elements of {buffer.name} that {writer} leaves out")
        holder, position = place_between(writer, readers)
        region = _written(writer, buffer, holder)
    cache = _Cache(buffer, scope, region, holder, holder is home)
    copy = insertion(holder, position, cache.copy(is_fill=True))
    block.program.edit(*map(cache.redirection, readers), copy, allocation(home, cache.buffer))
    return cache.name


def cache_write(block: BlockSite, index: int, scope: str, chosen: Sequence[BlockSite]) -> str:
    """Have `block` write to a buffer of its own, which the `chosen` consumers read."""
    buffer, home = block.region(index, is_write=True).buffer, block.scope
    require_sole_source(block, buffer)
    users = [each for each in _users(chosen, home, buffer) if each.order > block.order]
    others = [
        each for each in dataflow.consumers(block) if buffer in each.reads and each not in users
    ]
    holder, position = place_between(block, others)
    cache = _Cache(buffer, scope, _written(block, buffer, holder), holder, holder is home)
    copy = insertion(holder, position, cache.copy(is_fill=False))
    redirections = map(cache.redirection, (block, *users))
    block.program.edit(*redirections, copy, allocation(home, cache.buffer))
    return cache.name


def cache_inplace(block: BlockSite, index: int, scope: str) -> list[str]:
    """Have `block` update a copy of a buffer, which is filled before it and written back after."""
    read, home = block.region(index, is_write=False), block.scope
    buffer = read.buffer
    written = dataflow.regions_of(block.block.writes, buffer)
    if len(written) != 1 or not structural_equal(written[0].region, read.region):
        raise refusal(f"{block} does not read and write the same region of {buffer.name}")
    cache = _Cache(buffer, scope, block.bound(read.region), block, False)
    names = [cache.name, BlockName(cache.name)]
    before, after = cache.copy(is_fill=True), cache.copy(is_fill=False, name=names[1])
    around = block, lambda stmt: tir.sequence((before, stmt, after))
    block.program.edit(cache.redirection(block), around, allocation(home, cache.buffer))
    kinds.require_still_independent(block.program.block(block.name))
    return names


def only_writer(home: BlockSite, buffer: Buffer) -> BlockSite | None:
    writers = [each for each in home.blocks if buffer in each.writes]
    if len(writers) > 1:
        raise refusal(f"{buffer.name} is written by {len(writers)} blocks, not by one")
    if buffer in dataflow.unstated(home):
        raise refusal(f"{buffer.name} is also used outside any block")
    return writers[0] if writers else None


def require_sole_source(block: BlockSite, buffer: Buffer) -> None:
    """Refuse unless a box around what `block` writes can be copied over `buffer`."""
    only_writer(block.scope, buffer)
    if _reads_old_values(block, buffer):
        raise refusal(f"{block} reads {buffer.name} too", "use cache_inplace")
    if buffer in set(block.scope.block.alloc_buffers):
        return  # The elements that are not written have no values to lose.
    axes = axis_ranges(block.block.iter_vars)
    for region in dataflow.regions_of(block.block.writes, buffer):
        is_exact = dataflow.touched(block, region, block.scope, exact=True) is not None
        is_dense = boxes.exact_box(region, axes, block.facts, scalars.TRUE) is not None
        is_plain = block.stmt.predicate is scalars.TRUE or dataflow.has_only_guards(block)
        if not ((is_exact and is_plain) or (is_dense and dataflow.fills_domain(block))):
            raise refusal(f"{block} leaves gaps in {buffer.name}, which a copy would overwrite")
        dataflow.require_unconditional(block, block.scope)


def skips_kept_elements(block: BlockSite, buffer: Buffer) -> bool:
    """Whether copying all of the axes' ranges back to `buffer` could overwrite values that `block`
    leaves alone. A buffer of its own scope has none to lose."""
    return buffer not in set(block.scope.block.alloc_buffers) and not dataflow.fills_domain(block)


def _reads_old_values(block: BlockSite, buffer: Buffer) -> bool:
    if buffer not in block.reads or block.block.init is not None:
        return False
    users = [inner for inner in block.blocks if buffer in inner.reads | inner.writes]
    if not users or buffer in dataflow.unstated(block) or _reads_old_values(users[0], buffer):
        return True
    return not all(dataflow.is_supplied(each, users[0], buffer, block) for each in users[1:])


def place_between(writer: BlockSite, readers: Sequence[BlockSite]) -> tuple[Site, int]:
    """The last place after `writer` and before all `readers`: a loop or a block, and a position."""
    if not readers:
        return writer.scope, len(writer.scope.statements)
    first = min(readers, key=lambda reader: reader.order)
    holder = next((loop for loop in reversed(writer.loops) if first.is_under(loop)), writer.scope)
    if holder.position_of(first) == holder.position_of(writer):
        raise refusal(f"there is no place between {writer} and {first}")
    return holder, holder.position_of(first)


def nest_position(
    block: BlockSite, buffers: Iterable[Buffer], uses: Callable[[BlockSite], set[Buffer]]
) -> int:
    """Where the nest of `block` stands in its scope. No other block in it `uses` the `buffers`."""
    home, position = block.scope, block.scope.position_of(block)
    for buffer in buffers:
        for other in dataflow.siblings(block):
            if home.position_of(other) == position and buffer in uses(other):
                raise refusal(f"{other} uses {buffer.name} inside the loops of {block}")
        if buffer in dataflow.unstated(home):
            raise refusal(f"{buffer.name} is also used outside any block")
    return position


def copy_block(name: str, axes: Sequence[IterVar], store: BufferStore, load: BufferLoad) -> SBlock:
    reads, writes = element(load.buffer, load.indices), element(store.buffer, store.indices)
    return SBlock(axes, [reads], [writes], name, store)


def _users(blocks: Iterable[BlockSite], home: BlockSite, buffer: Buffer) -> list[BlockSite]:
    """Those of the blocks of `home` that read `buffer`, and are among `blocks` or hold one."""
    blocks = list(blocks)
    return [
        each
        for each in home.blocks
        if buffer in each.reads and any(b is each or b.is_under(each) for b in blocks)
    ]


def _lies_within(reader: BlockSite, writer: BlockSite, buffer: Buffer) -> bool:
    home = writer.scope
    written = [Interval.of(span) for span in _written(writer, buffer, home)]
    return all(
        boxes.covers(written, dataflow.touched(reader, each, home) or [], buffer.shape, home.facts)
        for each in dataflow.regions_of(reader.block.reads, buffer)
    )


def _written(block: BlockSite, buffer: Buffer, holder: Site) -> list[Range]:
    regions = dataflow.regions_of(block.block.writes, buffer)
    ranges, predicate = loop_ranges(block.loops_under(holder)), block.stmt.predicate
    found = [
        boxes.exact_box(region, ranges, block.facts, predicate, whole=True)
        or boxes.relaxed(region, ranges, block.facts)
        for region in block.bound(regions)
    ]
    facts = Facts(sizes=block.program.sizes)
    box = [boxes.hull(each, facts) for each in zip(*found)]
    return [
        boxes.clipped(ends.simplified(facts), Interval.below(size), facts).range(facts)
        for ends, size in zip(box, buffer.shape)
    ]


class _Cache:
    """A copy of `region` of a buffer. It has the buffer's shape, unless it `is_compact`."""

    def __init__(
        self, source: Buffer, scope: str, region: Sequence[Range], holder: Site, is_compact: bool
    ) -> None:
        shape = [span.extent for span in region] if is_compact else source.shape
        self.source, self.region, self.is_compact = source, region, is_compact
        self.buffer = buffer_like(source, f"{source.name}_{scope}", shape, scope)
        self.facts = holder.facts
        self.name: str = BlockName(self.buffer.name)

    def copy(self, is_fill: bool, name: str | None = None) -> Stmt:
        """The loops that fill the cache, or that write it back."""
        loops = [Var(f"ax{at}", span.extent.dtype) for at, span in enumerate(self.region)]
        axes = [new_axis(f"v{at}", size) for at, size in enumerate(self.buffer.shape)]
        values: list[Expr] = [*loops]
        own = [axis.var for axis in axes]
        outer: list[Expr] = [*own]
        guards = []
        if self.is_compact:
            outer = [span.min + var for span, var in zip(self.region, own)]
        else:
            values = [span.min + var for span, var in zip(self.region, loops)]
        ends = BufferLoad(self.buffer, own), BufferLoad(self.source, outer)
        target, load = ends if is_fill else ends[::-1]
        block = copy_block(
            name or self.name, axes, BufferStore(target.buffer, load, target.indices), load
        )
        ranges = {var: up_to(span.extent) for var, span in zip(loops, self.region)}
        facts = self.facts.within(ranges)
        for span, var, size in zip(self.region, loops, self.source.shape):
            guards += [
                t for t in (span.min + var >= 0, span.min + var < size) if not facts.proves(t)
            ]
        realize = SBlockRealize(values, facts.simplify(scalars.all_of(*guards)), block)
        return nest(((var, span.extent) for var, span in ranges.items()), realize)

    def redirection(self, block: BlockSite) -> Edit:
        """The edit that has `block` use the cache in place of its source."""
        stmt = with_buffers(block.stmt, {self.source: self.buffer})
        if self.is_compact:
            stmt = rewrite(stmt, self._shifted, outside_variables)
        return block, stmt

    def _shifted(self, part: Node) -> Node:
        def moved(indices: Iterable[Expr]) -> list[Expr]:
            return [Facts().simplify(index - span.min) for index, span in zip(indices, self.region)]

        if isinstance(part, BufferLoad | BufferStore) and part.buffer is self.buffer:
            return part.replace(indices=moved(part.indices))
        if isinstance(part, BufferRegion) and part.buffer is self.buffer:
            starts = moved(span.min for span in part.region)
            return part.replace(
                region=[Range(s, old.extent) for s, old in zip(starts, part.region)]
            )
        return part
