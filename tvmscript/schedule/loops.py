"""Steps that reshape loops: split, fuse, reorder and add_unit_loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.tir import For, IterVar, SBlockRealize, Stmt
from tvmscript.ir.traversal import variables, walk
from tvmscript.ir.types import Dim
from tvmscript.schedule import dataflow, iter_maps, kinds
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, is_constant, plain
from tvmscript.schedule.program import (
    BlockSite,
    Edit,
    LoopSite,
    Site,
    loop_ranges,
    nest,
    put,
)
from tvmscript.tir.dependence import has_jumps
from tvmscript.tir.unblock import reads_memory


def split(
    loop: LoopSite,
    factors: Sequence[Dim | None],
    keep_units: bool = True,
    unguarded: bool = False,
    names: Sequence[str] = (),
) -> list[Var]:
    """Nested loops with the extents `factors`, of which one may be None: what is left."""
    stmt, var = _plain(loop, "split"), loop.var
    given = [plain(factor) for factor in factors if factor is not None]
    if not factors or len(factors) - len(given) > 1:
        raise refusal("split needs factors, of which at most one is None")
    if not all(factor > 0 if type(factor) is int else True for factor in given):
        raise refusal(f"the factors of a split are positive, not {list(factors)}")
    dtype = _widest([var, *(each for each in given if isinstance(each, Expr))])
    facts = _with_sizes(loop, [stmt.extent, given])
    covered = scalars.cast(math.prod(given), dtype)
    if len(given) == len(factors) and not facts.at_most(stmt.extent, covered):
        raise refusal(f"the factors {list(factors)} do not cover {loop}")
    rest = Facts().simplify(scalars.ceil_divide(stmt.extent, covered))
    extents = [rest if each is None else scalars.cast(each, dtype) for each in factors]
    parts = [
        Var(name, dtype) for name in names or [f"{var.name}_{at}" for at in range(len(factors))]
    ]
    position: Expr = parts[0]
    for part, extent in zip(parts[1:], extents[1:]):
        position = position * extent + part
    body = put(stmt.body, {var: stmt.min + position})
    # As in TVM, a fixed number of parts of a symbolic size gets a guard even if they are exact.
    is_parted = any(each is None for each in factors[1:]) and not isinstance(rest, prim.IntImm)
    is_parted &= not is_constant(covered, 1)
    if not (unguarded or (not is_parted and facts.at_most(math.prod(extents), stmt.extent))):
        body = _guarded(body, position < stmt.extent)
    _replace(loop, nest(zip(parts, extents), body), parts[0], keep_units)
    return parts


def fuse(loops: Sequence[LoopSite], keep_units: bool = True) -> Var:
    """One loop for several, each of which is the whole body of the one before."""
    if not loops or any(inner.parent is not outer for outer, inner in pairwise(loops)):
        raise refusal("only loops that directly hold one another can be fused")
    stmts = [_plain(loop, "fused") for loop in loops]
    own = {loop.var for loop in loops}
    for loop in loops:
        if not own.isdisjoint(variables(loop.range)):
            raise refusal(f"the range of {loop} varies within the nest")
    dtype = _widest([loop.var for loop in loops])
    fused = Var("_".join(loop.var.name for loop in loops) + "_fused", dtype)
    extents = [stmt.extent for stmt in stmts]
    facts = _with_sizes(loops[0], extents)
    # A loop with a negative extent is empty, but two such extents have a positive product.
    if sum(not facts.at_most(0, extent) for extent in extents) > 1:
        extents = [facts.simplify(scalars.maximum(extent, 0)) for extent in extents]
    values: dict[Var, Expr] = {}
    below = scalars.constant(1, dtype)
    for stmt, extent in reversed(list(zip(stmts, extents))):
        values[stmt.loop_var] = stmt.min
        if not (is_constant(extent, 0) or is_constant(extent, 1)):
            above = Facts().simplify(extent * below)
            values[stmt.loop_var] += (fused if stmt is stmts[0] else fused % above) // below
            below = above
    total = Facts().simplify(scalars.cast(math.prod(extents), dtype))
    _replace(loops[0], nest([(fused, total)], put(stmts[-1].body, values)), fused, keep_units)
    return fused


def reorder(chosen: Sequence[LoopSite]) -> None:
    """Put loops of one nest in this order. The loops between them keep their places."""
    if len(set(chosen)) < len(chosen):
        raise refusal("a loop is named twice")
    if len(chosen) < 2:
        return
    top, *_, bottom = sorted(chosen, key=lambda loop: loop.order)
    before = [top, *bottom.loops_under(top), bottom]
    if not set(chosen) <= set(before) or any(b.parent is not a for a, b in pairwise(before)):
        raise refusal("only loops that directly hold one another can be reordered")
    replacements = iter(chosen)
    after = [next(replacements) if loop in chosen else loop for loop in before]
    body, inner = bottom.stmt.body, set[Var]()
    for loop in reversed(after):
        bounds = loop.range, loop.stmt.step
        if reads_memory(bounds) or not inner.isdisjoint(variables(bounds)):
            raise refusal(f"the range of {loop} varies within the nest")
        body = loop.stmt.replace(body=body)
        inner.add(loop.var)
    if after != before:
        _require_free_order(before, after)
        top.program.edit((top, body))
        for loop in (top.program.loop(each.var) for each in after):
            if loop.stmt.kind in kinds.CONCURRENT:
                kinds.require_independent(loop)


def add_unit_loop(site: Site) -> Var:
    """A loop of one iteration around a loop or a block."""
    if site.parent is None:
        raise refusal("no loop can be added around the root block")
    var = Var("u", "int32")
    site.program.edit((site, nest([(var, scalars.literal(1))], site.stmt)))
    return var


def _require_free_order(before: list[LoopSite], after: list[LoopSite]) -> None:
    blocks, moved = before[-1].blocks, {loop.var for loop in before}
    for block in blocks:
        if not dataflow.has_only(block, IterVar.DataPar, IterVar.CommReduce):
            raise refusal(f"{block} has an axis that is neither spatial nor reducing")

    def is_unordered(block: BlockSite) -> bool:
        # A reduction that is repeated must start again each time, so its loops stay inside.
        restarts = block.block.init is not None and moved & block.loops_of(IterVar.CommReduce)
        if restarts and not dataflow.runs_once(block, block.loops_under(before[0].parent)):
            return False
        is_apart = dataflow.writes_apart(block) or dataflow.is_opaque(block)
        return bool(block.block.iter_vars and block.writes) and is_apart

    is_stated = blocks and not has_jumps(before[0].stmt) and all(map(is_unordered, blocks))
    if is_stated and dataflow.is_self_contained(before[-1]):
        return
    found = kinds.dependences(before[0])
    carrying = [loop for loop in before if found.obstacle(loop.var) is not None]
    if carrying == [loop for loop in after if loop in carrying]:
        return
    if len(blocks) == 1 and blocks[0].parent is not None and not dataflow.unstated(before[0]):
        reducing = blocks[0].loops_of(IterVar.CommReduce) - blocks[0].loops_of(IterVar.DataPar)
        if reducing.issuperset(loop.var for loop in carrying):
            return
    names = ", ".join(loop.var.name for loop in carrying)
    raise refusal(f"the loops {names} cannot change places: their order may matter")


def _widest(values: Sequence[Expr]) -> DataType:
    return max((value.dtype for value in values), key=lambda dtype: dtype.bits)


def _with_sizes(loop: LoopSite, counts: object) -> Facts:
    """What is known at `loop`, given that the variables in `counts` count something."""
    return Facts(loop.facts.ranges, (*loop.facts.sizes, *variables(counts)))


def _may_change(loop: LoopSite) -> bool:
    """Whether the range of `loop` may be another if it is evaluated again inside the loop."""
    calls = (prim.intrinsic_name(p) for p in walk(loop.range) if isinstance(p, prim.PrimCall))
    if any(name is None or name.startswith(("call_", "tvm_")) for name in calls):
        return True
    read = {var for var in variables(loop.range) if isinstance(var, Buffer)}
    inside = {*dataflow.unstated(loop), *(b for block in loop.blocks for b in block.writes)}
    return not read.isdisjoint(inside)


def _plain(loop: LoopSite, action: str) -> For:
    stmt = loop.stmt
    if stmt.thread_binding or stmt.annotations or stmt.step is not None:
        raise refusal(f"{loop} cannot be {action}: it has a thread, a step or annotations")
    if has_jumps(stmt) or _may_change(loop):
        raise refusal(f"{loop} cannot be {action}: its length depends on data")
    return stmt


def _replace(old: LoopSite, new: Stmt, outermost: Var, keep_units: bool) -> None:
    """Put `new` in place of `old`, and write the axes of its blocks as plain sums."""
    program = old.program
    program.edit((old, new))
    top = program.loop(outermost)
    edits: list[Edit] = []
    for site in top.inside(into_blocks=True):
        between = site.ancestors[len(top.ancestors) :]
        if isinstance(site, BlockSite) and site.block.iter_vars:
            if any(isinstance(each, BlockSite) and each.block.iter_vars for each in between):
                continue
            ranges = loop_ranges(site.loops_under(top.outer_block))
            stmt, facts = site.stmt, Facts(sizes=program.sizes)
            values = iter_maps.simplified(
                stmt.iter_values, ranges, facts, stmt.predicate, keep_units
            )
            edits.append((site, stmt.replace(iter_values=values)))
    if edits:
        program.edit(*edits)


def _guarded(body: Stmt, condition: Expr) -> Stmt:
    """`body`, done only where `condition` holds: by each block's predicate, if it is all blocks."""
    if isinstance(body, SBlockRealize):
        return body.replace(predicate=scalars.all_of(body.predicate, condition))
    if isinstance(body, For) and not reads_memory((body.min, body.extent)):
        return body.replace(body=_guarded(body.body, condition))
    if isinstance(body, tir.SeqStmt) and all(isinstance(s, For | SBlockRealize) for s in body.seq):
        return tir.sequence(_guarded(stmt, condition) for stmt in body.seq)
    return tir.IfThenElse(condition, body)
