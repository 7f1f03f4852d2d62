"""Making one block of a loop nest, or of several blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferRegion
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.tir import IterVar, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import rewrite, variables
from tvmscript.ir.types import Dim
from tvmscript.schedule import boxes, dataflow, iter_maps
from tvmscript.schedule.boxes import Box
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, Ranges, conjuncts, is_constant
from tvmscript.schedule.iter_maps import IterSum, Piece
from tvmscript.schedule.program import (
    NOTHING,
    BlockName,
    BlockSite,
    LoopSite,
    Site,
    axis_ranges,
    domain,
    loop_ranges,
    new_axis,
    put,
    starts_at_zero,
)
from tvmscript.schedule.reductions import init_block, init_nest


class _Parts(NamedTuple):
    """A value as `outer * inner_extent + inner`."""

    outer: Dim = 0
    outer_extent: Dim = 1
    inner: Dim = 0
    inner_extent: Dim = 1


def blockize(loop: LoopSite, keep_units: bool) -> str:
    """Put `loop` inside a new block, whose axes say which tile of the inner block's it runs."""
    if len(loop.blocks) != 1 or not all(
        isinstance(site, LoopSite) for site in loop.blocks[0].ancestors[len(loop.ancestors) :]
    ):
        raise refusal(f"{loop} is not a plain nest around one block")
    (block,) = loop.blocks
    old, loops = block.block, block.loops_under(loop.parent)
    if not starts_at_zero(old.iter_vars) or any(each.stmt.step is not None for each in block.loops):
        raise refusal(f"the axes of {block} do not all count from 0, in steps of 1")
    inner_vars = {each.var for each in loops}
    guards = [(inner_vars.isdisjoint(variables(t)), t) for t in conjuncts(block.stmt.predicate)]
    outer_guard = scalars.all_of(*(test for is_outer, test in guards if is_outer))
    inner_guard = scalars.all_of(*(test for is_outer, test in guards if not is_outer))
    outer_vars = {each.var for each in loop.loops}
    if not outer_vars.isdisjoint(variables((inner_guard, [each.range for each in loops]))):
        raise refusal(f"the tiles of {block} under {loop} are not all alike")

    outer: dict[IterVar, Expr] = {}
    inner: dict[IterVar, Expr] = {}
    values: dict[Var, Expr] = {}
    for axis, parts in zip(old.iter_vars, _divided_axes(block, inner_vars, keep_units)):
        high, count, low, size = (scalars.cast(each, axis.var.dtype) for each in parts)
        tile = new_axis(f"{axis.var.name}_o", count, axis.iter_type)
        outer[tile], values[axis.var] = high, tile.var
        if not is_constant(size, 1):
            within = new_axis(f"{axis.var.name}_i", size, axis.iter_type)
            inner[within] = low
            values[axis.var] = within.var if is_constant(count, 1) else tile.var * size + within.var
        elif is_constant(count, 1) and not keep_units:
            values[axis.var] = scalars.constant(0, axis.var.dtype)
    facts = Facts(axis_ranges(inner), block.program.sizes)
    new = _simplified(old.replace(iter_vars=()), values, facts).replace(iter_vars=list(inner))
    if not outer_vars.isdisjoint(variables(new)) and old.iter_vars:
        raise refusal(f"{block} uses its loops other than through its axes")
    realize = SBlockRealize(list(inner.values()), Facts().simplify(inner_guard), new)

    ranges = axis_ranges(inner) | loop_ranges(loops)
    reads, writes = (_relaxed(each, ranges, block.facts) for each in (new.reads, new.writes))
    init = None
    if old.init is not None and any(axis.iter_type == IterVar.CommReduce for axis in outer):
        if not dataflow.runs_once(block, loops):
            raise refusal(
                f"{loop} computes some elements of {block} again, each time from its init"
            )
        init = init_nest(block, init_block(realize, "_init"), loops)
        realize = realize.replace(block=new.replace(init=None, reads=(*new.writes, *new.reads)))
    body: Stmt = realize
    for each in reversed(loops):
        body = each.stmt.replace(body=body)
    whole = SBlock(list(outer), reads, writes, BlockName(f"{old.name_hint}_o"), body, init)
    loop.program.edit(
        (loop, SBlockRealize(list(outer.values()), Facts().simplify(outer_guard), whole))
    )
    return whole.name_hint


def _simplified(block: SBlock, values: Mapping[Var, Expr], facts: Facts) -> SBlock:
    """`block` with `values` put in, and each expression that this changes simplified."""

    def is_part(part: Node) -> bool:
        return not isinstance(part, Expr) or isinstance(part, Buffer)

    def rule(part: Node) -> Node:
        if is_part(part) or values.keys().isdisjoint(variables(part)):
            return part
        assert isinstance(part, Expr)
        return facts.simplify(put(part, values))

    return rewrite(block, rule, is_part)


def _relaxed(regions: Iterable[BufferRegion], ranges: Ranges, facts: Facts) -> list[BufferRegion]:
    plain = Facts(sizes=facts.sizes)
    return [
        BufferRegion(
            region.buffer, [ends.range(plain) for ends in boxes.relaxed(region, ranges, facts)]
        )
        for region in regions
    ]


def _divided_axes(block: BlockSite, inner: set[Var], keep_units: bool) -> list[_Parts]:
    stmt, facts = block.stmt, block.scope.facts
    found = iter_maps.detect(
        stmt.iter_values, loop_ranges(block.loops), facts, stmt.predicate, keep_units
    )
    if found is not None:
        divided = [_divided(each, inner, facts) for each in found.sums]
        if None not in divided:
            return [each for each in divided if each is not None]
    # Axes that are not quasi-affine will do if each is all inside or all outside.
    outer, trivial = {loop.var for loop in block.loops} - inner, []
    for axis, value in zip(block.block.iter_vars, stmt.iter_values):
        if inner.isdisjoint(variables(value)):
            trivial.append(_Parts(value, domain(axis).extent))
        elif outer.isdisjoint(variables(value)) and dataflow.fills_domain(block):
            trivial.append(_Parts(0, 1, value, domain(axis).extent))
        else:
            raise refusal(f"the axis {axis.var.name} of {block} does not fall into tiles")
    return trivial


def _divided(value: IterSum, inner: set[Var], facts: Facts) -> _Parts | None:
    parts = _piece_parts(value.pieces[0], inner, facts) if value.pieces else _Parts()
    if parts is None or not is_constant(value.scale, 1):
        return None
    tiles = facts.quotient(value.base, parts.inner_extent)
    if tiles is None:
        return None
    return parts._replace(
        outer=parts.outer + tiles,
        outer_extent=parts.outer_extent + tiles if type(tiles) is int else parts.outer_extent,
    )


def _piece_parts(piece: Piece, inner: set[Var], facts: Facts) -> _Parts | None:
    counter, value = piece.counter, piece._replace(scale=1).written()
    if inner.isdisjoint(counter.variables()):
        return _Parts(value, piece.extent)
    if inner.issuperset(counter.variables()):
        return None if counter.repeats else _Parts(0, 1, value, piece.extent)
    assert not isinstance(counter.source, Var)
    whole = _Parts()
    for each in counter.source:
        parts = _piece_parts(each, inner, facts)
        if parts is None or not (
            is_constant(parts.outer_extent, 1) or is_constant(whole.inner_extent, 1)
        ):
            return None
        whole = _Parts(
            whole.outer * parts.outer_extent + parts.outer,
            whole.outer_extent * parts.outer_extent,
            whole.inner * parts.inner_extent + parts.inner,
            whole.inner_extent * parts.inner_extent,
        )
    if counter.repeats or not facts.equal(whole.outer_extent * whole.inner_extent, counter.extent):
        return None

    def digits(of: Dim, lower: Dim, extent: Dim, is_top: bool) -> Dim:
        return (of if is_top else of % (lower * extent)) // lower

    upper = piece.lower * piece.extent
    if is_constant(piece.lower, 1) and piece.is_top:
        return whole
    if (lower := facts.quotient(piece.lower, whole.inner_extent)) is not None:
        return _Parts(digits(whole.outer, lower, piece.extent, piece.is_top), piece.extent)
    if (left := facts.quotient(whole.inner_extent, upper)) is not None:
        return _Parts(
            0, 1, digits(whole.inner, piece.lower, piece.extent, is_constant(left, 1)), piece.extent
        )
    return None


def blockize_blocks(blocks: Sequence[BlockSite]) -> str:
    """Put neighbouring statements, which hold just these blocks, inside a new block."""
    if not blocks:
        raise refusal("blockize needs a loop, or at least one block")
    first = min(blocks, key=lambda block: block.order)
    around = (loop for loop in reversed(first.loops) if all(b.is_under(loop) for b in blocks))
    holder: Site = next(around, first.scope)
    positions = sorted({holder.position_of(block) for block in blocks})
    parts = holder.statements[positions[0] : positions[-1] + 1]
    held = [
        each for part in parts for each in ([part] if isinstance(part, BlockSite) else part.blocks)
    ]
    if set(held) != set(blocks) or any(b - a != 1 for a, b in pairwise(positions)):
        raise refusal("only blocks that follow one another, with their own loops, can become one")
    outer = [*holder.loops, holder] if isinstance(holder, LoopSite) else []
    if any(loop.var in block.loops_of(IterVar.CommReduce) for block in held for loop in outer):
        raise refusal("the loops around these blocks run over a reduction")
    axes = [IterVar(loop.range, Var(f"v{loop.var.name}", loop.var.ty)) for loop in outer]
    regions = (_joint_regions(held, holder, is_write) for is_write in (False, True))
    name = BlockName("outer_" + "".join(f"{block.name}_" for block in blocks))
    whole = SBlock((), *regions, name, tir.sequence(part.stmt for part in parts))
    whole = put(whole, {loop.var: axis.var for loop, axis in zip(outer, axes)}).replace(
        iter_vars=axes
    )
    realize = SBlockRealize([loop.var for loop in outer], scalars.TRUE, whole)
    first.program.edit((parts[0], realize), *((part, NOTHING) for part in parts[1:]))
    return name


def _joint_regions(blocks: Sequence[BlockSite], holder: Site, is_write: bool) -> list[BufferRegion]:
    found: dict[Buffer, list[Box]] = {}
    for block in blocks:
        for region in block.block.writes if is_write else block.block.reads:
            found.setdefault(region.buffer, []).append(
                dataflow.touched(block, region, holder) or []
            )
    facts = Facts(sizes=holder.program.sizes)
    return [
        BufferRegion(buffer, [boxes.hull(ends, facts).range(facts) for ends in zip(*each)])
        for buffer, each in found.items()
    ]
