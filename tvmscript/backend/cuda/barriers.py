"""The barriers that a kernel needs if its author wrote none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tvmscript.backend.cuda.bindings import Threads, Unplaceable, as_binding, barrier, is_shared
from tvmscript.ir import tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.traversal import children, variables, walk, with_children
from tvmscript.tir.dependence import has_jumps
from tvmscript.tir.unblock import is_statement, reads_memory


class _Accesses(NamedTuple):
    touched: frozenset[Var] = frozenset()
    written: frozenset[Var] = frozenset()

    def meets(self, other: _Accesses) -> bool:
        return bool(self.written & other.touched or self.touched & other.written)


def with_barriers(
    nest: tir.Stmt,
    threads: Threads,
    private: set[Buffer],
    owners: Mapping[Var, Var | None],
) -> tir.Stmt:
    """`nest` with a barrier between any two statements in which threads may use the same memory."""
    varying: set[Var] = set()  # What differs among the threads of a block.

    def accesses(stmt: tir.Stmt, unbound: frozenset[str]) -> _Accesses:
        """Once all threads are bound, each has its own part of the global buffers."""
        found: dict[type, set[Var]] = {BufferLoad: set(), tir.BufferStore: set()}
        for part in walk(stmt):
            if isinstance(part, BufferLoad | tir.BufferStore):
                owner = owners.get(part.buffer) or part.buffer
                if owner not in private and (unbound or is_shared(part.buffer)):
                    found[type(part)].add(owner)
        written = frozenset(found[tir.BufferStore])
        return _Accesses(written | found[BufferLoad], written)

    def waiting(is_uniform: bool) -> tir.Stmt:
        if not is_uniform:
            raise Unplaceable("it needs a barrier that only some threads would reach")
        return barrier()

    def sequence(body: tir.Stmt, unbound: frozenset[str], is_uniform: bool) -> tir.Stmt:
        stmts, pending = [], _Accesses()
        for stmt in tir.statements(body):
            own = accesses(stmt, unbound)
            if own.meets(pending):
                stmts.append(waiting(is_uniform))
                pending = _Accesses()
            pending = _Accesses(pending.touched | own.touched, pending.written | own.written)
            stmts.append(inside(stmt, unbound, is_uniform))
        return tir.sequence(stmts)

    def inside(stmt: tir.Stmt, unbound: frozenset[str], is_uniform: bool) -> tir.Stmt:
        header = [child for child in children(stmt) if not is_statement(child)]
        varies = reads_memory(header) or not varying.isdisjoint(variables(header))
        if binding := as_binding(stmt):
            varies = binding.is_in_block and not structural_equal(
                binding.extent, threads[binding.tag][1]
            )
            varying.update([binding.var] if binding.is_in_block else [])
            unbound -= {binding.tag}
        elif isinstance(stmt, tir.Bind) and varies:
            varying.add(stmt.var)
        is_uniform = is_uniform and not varies
        bodies = (child for child in children(stmt) if isinstance(child, tir.Stmt))
        stmt = with_children(stmt, {id(b): sequence(b, unbound, is_uniform) for b in bodies})
        if binding or not isinstance(stmt, tir.For | tir.While):
            return stmt
        if _has_steps(stmt.body) and accesses(stmt.body, unbound).written:
            return stmt.replace(body=tir.sequence([stmt.body, waiting(is_uniform)]))
        return stmt

    tags = frozenset(tag for tag in threads if tag.startswith("thread"))
    return sequence(nest, tags, not has_jumps(nest)) if tags else nest


def _has_steps(body: tir.Stmt) -> bool:
    """Whether one run of `body` may use what other threads stored in the run before."""
    parts = list(walk(body, is_statement))
    return sum(isinstance(part, tir.BufferStore) for part in parts) > 1 or any(
        map(as_binding, parts)
    )
