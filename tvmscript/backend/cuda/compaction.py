"""Moving a shared or local buffer into its kernel, and cutting it down to the part in use there.

A schedule's cache has the shape of the whole tensor, though each block holds only a tile of it.
"""

from __future__ import annotations

from typing import NamedTuple, TypeGuard

from tvmscript.arith import Analyzer
from tvmscript.backend.c.kernels import bound_by
from tvmscript.backend.cuda.bindings import as_binding, is_shared
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import INT64
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, rewrite, substitute, variables, walk
from tvmscript.tir.access import new_buffer
from tvmscript.tir.unblock import reads_memory


class _Span(NamedTuple):
    """The part of an axis that is in use."""

    start: Expr
    size: int


def declared_inside(
    buffer: Buffer, body: tir.Stmt, is_explicit: bool, threads: tuple[tir.For, ...] = ()
) -> tir.Stmt:
    """`body` with `buffer` allocated as deep as no values are carried from one run to the next.

    `threads` are the loops around `body` whose iterations all have the same `buffer`.
    """
    stmts = list(tir.statements(body))
    users = [at for at, stmt in enumerate(stmts) if buffer in set(variables(stmt))]
    if len(users) == 1 and isinstance(user := stmts[users[0]], tir.For | tir.AttrStmt):
        binding = as_binding(user)
        if binding and binding.is_in_block and is_shared(buffer) and isinstance(user, tir.For):
            threads = (*threads, user)
        if binding or (not is_explicit and _moves_on(buffer, user, threads)):
            inside = declared_inside(buffer, user.body, is_explicit, threads)
            return tir.sequence(
                [*stmts[: users[0]], user.replace(body=inside), *stmts[users[0] + 1 :]]
            )
    tile = None if is_explicit else _tile_of(buffer, body, threads)
    if tile is None:
        return tir.sequence([tir.AllocBuffer(buffer), body])
    small = new_buffer(
        buffer.name, [_wide(span.size) for span in tile], buffer.dtype, buffer.scope()
    )
    facts = Analyzer()

    def rule(part: Node) -> Node:
        if not _is_access(part, buffer):
            return part
        indices = [facts.simplify(_wide(i) - span.start) for i, span in zip(part.indices, tile)]
        return part.replace(buffer=small, indices=indices)

    return tir.sequence([tir.AllocBuffer(small), rewrite(body, rule)])


def _wide(index: Scalar) -> Expr:
    return scalars.cast(index, INT64)


def _is_access(part: Node, buffer: Buffer) -> TypeGuard[BufferLoad | tir.BufferStore]:
    return isinstance(part, BufferLoad | tir.BufferStore) and part.buffer is buffer


def _moves_on(buffer: Buffer, stmt: tir.Stmt, threads: tuple[tir.For, ...]) -> bool:
    """Whether `stmt` is a loop in which each iteration uses another tile."""
    if not isinstance(stmt, tir.For):
        return False
    facts = Analyzer()
    for start, size in _tile_of(buffer, stmt.body, threads) or ():
        if (line := facts.linear(start, stmt.loop_var)) and facts.can_prove(line[1] >= size):
            return True
    return False


def _tile_of(buffer: Buffer, body: tir.Stmt, threads: tuple[tir.For, ...]) -> list[_Span] | None:
    """A box of a fixed size around all accesses in `body`, if there is one."""
    parts = list(walk(body))
    accesses = [part for part in parts if _is_access(part, buffer)]
    uses = sum(child is buffer for part in parts for child in children(part))
    indices = [index for access in accesses for index in access.indices]
    if uses != len(accesses) or reads_memory(indices) or any(i.dtype.lanes > 1 for i in indices):
        return None
    facts, firsts = Analyzer(), {}
    for loop in (*threads, *(part for part in parts if isinstance(part, tir.For))):
        if not reads_memory((loop.min, loop.extent)):
            facts.bind(loop.loop_var, loop.min, loop.extent)
            firsts[loop.loop_var] = scalars.cast(0, loop.loop_var.dtype)
    inner = {var for part in parts for var in bound_by(part)}
    tile = []
    for along in zip(*(access.indices for access in accesses)):
        origin = _wide(substitute(along[0], firsts, fold_constants=True))
        bounds = [end for index in along for end in facts.constant_bounds(_wide(index) - origin)]
        ends = [end for end in bounds if end is not None]
        if len(ends) < len(bounds) or not inner.isdisjoint(variables(origin)):
            return None
        tile.append(_Span(origin + min(ends), max(ends) - min(ends) + 1))
    return tile
