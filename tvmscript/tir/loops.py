"""Loop transformations. One that could change a result is refused."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from tvmscript.arith import Analyzer
from tvmscript.ir import scalars, tir
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.tir import For, ForKind, IterVar, SBlockRealize, Stmt
from tvmscript.ir.traversal import refolded, rewrite, variables, walk
from tvmscript.ir.types import Dim, as_dim
from tvmscript.tir.dependence import Dependences, has_jumps, memory_owners
from tvmscript.tir.unblock import (
    is_statement,
    perfect_nest,
    reads_memory,
    rewritten_inside,
    unblocked,
)

_THREADS = [f"{level}.{axis}" for level in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"]


class ScheduleError(IRError):
    """A transformation does not apply, or would change what the function computes."""


def _refusal(message: str, hint: str | None = None) -> ScheduleError:
    return ScheduleError("illegal-schedule", message, hint)


class LoopEditor:
    """A statement whose loops, each known by its variable, are transformed in turn."""

    def __init__(self, body: Stmt) -> None:
        self.body = body

    def loop(self, var: Var) -> For:
        parts = walk(self.body, is_statement)
        found = [part for part in parts if isinstance(part, For) and part.loop_var is var]
        if len(found) != 1:
            state = "stands for several" if found else "has been replaced"
            raise _refusal(f"the loop {var.name} {state}", "use the loops that a step returns")
        return found[0]

    def _replace(self, old: Stmt, new: Stmt) -> None:
        self.body = rewrite(self.body, lambda part: new if part is old else part, is_statement)

    def split(
        self, var: Var, factors: Sequence[Dim | None], names: Sequence[str] = ()
    ) -> list[Var]:
        """Nested loops with the extents `factors`, of which one may be None: what is left."""
        loop = _require_plain(self.loop(var), "split")
        given = [as_dim(factor) for factor in factors if factor is not None]
        if not factors or len(factors) - len(given) > 1:
            raise _refusal("split needs factors, of which at most one is None")
        if not all(factor > 0 if type(factor) is int else True for factor in given):
            raise _refusal(f"the factors of a split are positive, not {list(factors)}")
        known = Analyzer(sizes=True)
        covered = scalars.cast(math.prod(given), var.dtype)
        rest = known.simplify(scalars.ceil_divide(loop.extent, covered))
        extents = [rest if each is None else scalars.cast(each, var.dtype) for each in factors]
        total = math.prod(extents)
        if len(given) == len(factors) and not known.can_prove(total >= loop.extent):
            raise _refusal(f"the factors {list(factors)} do not cover the loop {var.name}")
        names = names or [f"{var.name}_{position}" for position in range(len(factors))]
        parts = [Var(name, var.ty) for name in names]
        position = sum(part * math.prod(extents[at + 1 :]) for at, part in enumerate(parts))
        body = _substituted(loop.body, {var: loop.min + position})
        if not known.can_prove_equal(total, loop.extent):
            body = _guarded(body, position < loop.extent)
        for part, extent in reversed(list(zip(parts, extents))):
            body = For(part, 0, extent, ForKind.SERIAL, body)
        self._replace(loop, body)
        return parts

    def fuse(self, order: Sequence[Var]) -> Var:
        """One loop for several, each of which is the whole body of the one before."""
        loops = [_require_plain(self.loop(var), "fused") for var in order]
        if not loops or any(outer.body is not inner for outer, inner in pairwise(loops)):
            raise _refusal("only loops that directly hold one another can be fused")
        _require_rectangle(loops)
        dtype = max((var.dtype for var in order), key=lambda each: each.bits)
        fused = Var("_".join(var.name for var in order) + "_fused", dtype)
        known, values = Analyzer(sizes=True), {}
        # A loop with a negative extent is empty, but two such extents have a positive product.
        extents = [known.simplify(scalars.maximum(loop.extent, 0)) for loop in loops]
        left: Expr = fused
        for loop, extent in reversed(list(zip(loops, extents))):
            size = scalars.literal(1) if getattr(extent, "value", None) == 0 else extent
            own, left = (left if loop is loops[0] else left % size), left // size
            values[loop.loop_var] = scalars.cast(loop.min + own, loop.loop_var.dtype)
        total = math.prod(scalars.cast(extent, dtype) for extent in extents)
        body = _substituted(loops[-1].body, values)
        self._replace(loops[0], For(fused, 0, total, ForKind.SERIAL, body))
        return fused

    def reorder(self, order: Sequence[Var]) -> None:
        """Put loops of one nest in `order`. The loops between them keep their places."""
        chosen = [self.loop(var) for var in order]
        if len(set(order)) < len(order):
            raise _refusal("a loop is named twice")
        nests = (perfect_nest(loop)[0] for loop in chosen)
        nest = next((each for each in nests if set(chosen) <= set(each)), None)
        if nest is None:
            if chosen:
                raise _refusal("only loops that directly hold one another can be reordered")
            return
        nest = nest[: max(map(nest.index, chosen)) + 1]
        replacements = iter(chosen)
        reordered = [next(replacements) if loop in chosen else loop for loop in nest]
        _require_rectangle(nest)
        body = nest[-1].body
        for loop in reversed(reordered):
            body = loop.replace(body=body)
        if reordered != nest:
            self._require_same_order(nest, reordered)
            for loop in perfect_nest(body)[0][: len(nest)]:
                if loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED):
                    self._require_independent(loop, "reordered so")
            self._replace(nest[0], body)

    def set_kind(self, var: Var, kind: ForKind, thread: str | None = None) -> None:
        """Make a loop parallel, vectorized, unrolled or the index of `thread`."""
        loop = self.loop(var)
        if kind is ForKind.THREAD_BINDING and thread not in _THREADS:
            raise _refusal(f"{thread!r} is not a thread axis", f"use one of {', '.join(_THREADS)}")
        if kind is not ForKind.UNROLLED:
            self._require_independent(loop, "run in parallel")
        self._replace(loop, loop.replace(kind=kind, thread_binding=thread))

    def _dependences(self, loop: For) -> Dependences:
        if has_jumps(loop):
            raise _refusal(f"the loop {loop.loop_var.name} has a break, a continue or a return")
        return Dependences(unblocked(loop), memory_owners(self.body))

    def _require_independent(self, loop: For, action: str) -> None:
        var = loop.loop_var
        if var in _axis_variables(loop, IterVar.CommReduce):
            raise _refusal(f"the loop {var.name} cannot be {action}: it runs over a reduction")
        buffer = self._dependences(loop).obstacle(var)
        if buffer is not None:
            reason = f"its iterations may touch the same element of {buffer.name}"
            raise _refusal(f"the loop {var.name} cannot be {action}: {reason}")

    def _require_same_order(self, before: list[For], after: list[For]) -> None:
        """The loops that carry a dependence must keep their order, unless they only reduce."""
        dependences = self._dependences(before[0])
        carrying = [loop for loop in before if dependences.obstacle(loop.loop_var) is not None]
        if carrying == [loop for loop in after if loop in carrying]:
            return
        inner = perfect_nest(before[0])[1]
        reducing = _axis_variables(inner, IterVar.CommReduce)
        reducing -= _axis_variables(inner, IterVar.DataPar)
        only_reduce = reducing.issuperset(loop.loop_var for loop in carrying)
        if not (isinstance(inner, SBlockRealize) and only_reduce):
            names = ", ".join(loop.loop_var.name for loop in carrying)
            raise _refusal(f"the loops {names} cannot change places: their order may matter")


def _axis_variables(body: Stmt, kind: int) -> set[Var]:
    """The variables that the blocks in `body` bind their axes of this `kind` to."""
    return {
        var
        for part in walk(body, is_statement)
        if isinstance(part, SBlockRealize)
        for axis, value in zip(part.block.iter_vars, part.iter_values)
        if axis.iter_type == kind
        for var in variables(value)
    }


def _require_plain(loop: For, action: str) -> For:
    name = loop.loop_var.name
    if loop.kind is not ForKind.SERIAL or loop.annotations or loop.step is not None:
        raise _refusal(f"the loop {name} cannot be {action}: it has a kind, a step or annotations")
    if has_jumps(loop) or reads_memory((loop.min, loop.extent)):
        raise _refusal(f"the loop {name} cannot be {action}: its length depends on data")
    return loop


def _require_rectangle(loops: Sequence[For]) -> None:
    own = {loop.loop_var for loop in loops}
    for loop in loops:
        bounds = loop.min, loop.extent, loop.step
        if reads_memory(bounds) or not own.isdisjoint(variables(bounds)):
            raise _refusal(f"the range of the loop {loop.loop_var.name} varies within the nest")


def _substituted(body: Stmt, values: Mapping[Var, Expr]) -> Stmt:
    """`body` in terms of new loops, with the blocks' axes written as plain sums."""
    known = Analyzer()

    def rule(part: Node) -> Node:
        if isinstance(part, SBlockRealize):
            return part.replace(iter_values=[known.simplify(each) for each in part.iter_values])
        return refolded(part)

    return rewritten_inside(body, values, rule)


def _guarded(body: Stmt, condition: Expr) -> Stmt:
    """`body`, done only where `condition` holds: by each block's predicate, if it is all blocks."""
    if isinstance(body, SBlockRealize):
        return body.replace(predicate=scalars.all_of(condition, body.predicate))
    if isinstance(body, For) and not reads_memory((body.min, body.extent)):
        return body.replace(body=_guarded(body.body, condition))
    if isinstance(body, tir.SeqStmt) and all(isinstance(s, For | SBlockRealize) for s in body.seq):
        return tir.sequence(_guarded(stmt, condition) for stmt in body.seq)
    return tir.IfThenElse(condition, body)
