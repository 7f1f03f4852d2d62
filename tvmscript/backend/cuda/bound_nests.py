"""A nest whose author bound threads, as a kernel.

With `T.launch_thread` or a barrier, its threads run as they do in CUDA. Loops that are only bound
with `T.thread_binding` mean what plain loops mean, and go to a GPU only if they still do there.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from tvmscript.backend.c.kernels import bound_by
from tvmscript.backend.cuda.barriers import with_barriers
from tvmscript.backend.cuda.bindings import (
    Threads,
    Unplaceable,
    allocations,
    as_binding,
    bindings_in,
    cooperates,
    is_shared,
    launched,
)
from tvmscript.backend.cuda.compaction import declared_inside
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, substitute, variables, walk, with_children
from tvmscript.tir.dependence import Dependences, written_buffers
from tvmscript.tir.unblock import is_statement, reads_memory

Owners = Mapping[Var, Var | None]


def kernels_buffers(body: tir.Stmt) -> set[Buffer]:
    """The shared and local buffers that are declared before the kernels, but only used in them."""
    outside = list(walk(body, lambda part: is_statement(part) and not as_binding(part)))
    declared = {part.buffer for part in outside if isinstance(part, tir.AllocBuffer)}
    kernels = [part for part in outside if as_binding(part)]
    elsewhere = variables([p for p in outside if not is_statement(p) and not isinstance(p, Buffer)])
    stored = {part.buffer for part in outside if isinstance(part, tir.BufferStore)}
    found = set()
    for buffer in declared - stored - set(elsewhere):
        users = [kernel for kernel in kernels if buffer in set(variables(kernel))]
        if buffer.scope() != "global" and (len(users) == 1 or all(map(_is_explicit, users))):
            found.add(buffer)
    return found


def _is_explicit(nest: Node) -> bool:
    """Whether `nest` is written as CUDA is: with `T.launch_thread`, or with barriers."""
    parts = walk(nest, is_statement)
    return cooperates(nest) or any(isinstance(p, tir.AttrStmt) and as_binding(p) for p in parts)


def as_kernel(nest: tir.Stmt, buffers: set[Buffer], owners: Owners) -> tir.Stmt:
    """`nest` under one `T.launch_thread` for each tag, with its own of the `buffers`."""
    is_explicit = _is_explicit(nest)
    for buffer in (var for var in variables(nest) if isinstance(var, Buffer) and var in buffers):
        nest = declared_inside(buffer, nest, is_explicit)
    if not is_explicit:
        _require_independence(nest, owners)
    threads = _threads_of(nest)
    private = {buffer for buffer in allocations(nest) if not is_shared(buffer)}
    if not cooperates(nest):
        nest = with_barriers(nest, threads, private, owners)

    def placed(stmt: tir.Stmt, unbound: frozenset[str]) -> tir.Stmt:
        if binding := as_binding(stmt):
            var, extent = threads[binding.tag]
            position = scalars.cast(var, binding.var.dtype)
            body = substitute(binding.body, {binding.var: binding.start + position})
            body = placed(body, unbound - {binding.tag})
            is_whole = structural_equal(extent, binding.extent)
            return body if is_whole else tir.IfThenElse(position < binding.extent, body)
        if isinstance(stmt, tir.BufferStore):  # Outside a binding, one of its threads stores.
            owner = owners.get(stmt.buffer) or stmt.buffer
            in_block = isinstance(owner, Buffer) and is_shared(owner)
            tags = sorted(tag for tag in unbound if not (in_block and tag.startswith("block")))
            if tags and owner not in private:
                return tir.IfThenElse(scalars.all_of(*(threads[t][0] == 0 for t in tags)), stmt)
        inner = {id(c): placed(c, unbound) for c in children(stmt) if isinstance(c, tir.Stmt)}
        return with_children(stmt, inner)

    return launched(threads, placed(nest, frozenset(threads)))


def _threads_of(nest: tir.Stmt) -> Threads:
    """For each tag a variable, and the greatest extent that is bound to it."""
    bindings, threads = bindings_in(nest), {}
    inner = {var for part in walk(nest) for var in bound_by(part)}
    for binding in bindings:
        if reads_memory(binding.extent) or not inner.isdisjoint(variables(binding.extent)):
            raise Unplaceable(f"the extent of {binding.tag} is not the same throughout a kernel")
    for tag in dict.fromkeys(binding.tag for binding in bindings):
        first, *others = (binding for binding in bindings if binding.tag == tag)
        extents = [b.extent for b in others if not structural_equal(b.extent, first.extent)]
        threads[tag] = (
            Var(first.var.name, first.var.ty),
            reduce(scalars.maximum, extents, first.extent),
        )
    return threads


def _require_independence(
    stmt: tir.Stmt, owners: Owners, around: frozenset[str] = frozenset()
) -> None:
    binding = as_binding(stmt)
    steps = [each for each in tir.statements(stmt) if not isinstance(each, tir.AllocBuffer)]
    is_in_steps = len(steps) > 1 or (isinstance(stmt, tir.For | tir.While) and not binding)
    if is_in_steps and not all(each.is_in_block for each in bindings_in(stmt)):
        raise Unplaceable("its blocks would have to wait for each other")
    if binding and binding.tag not in around:
        written = written_buffers(stmt) - set(allocations(stmt))
        fetched = []
        if any(each.tag == binding.tag for each in bindings_in(binding.body)):
            # The inner binding fills shared memory for all threads of this one.
            fetched = [
                buffer for buffer in written if isinstance(buffer, Buffer) and is_shared(buffer)
            ]
        loop = stmt.replace(body=tir.sequence([*map(tir.AllocBuffer, fetched), binding.body]))
        obstacle = Dependences(loop, owners).obstacle(binding.var) or next(
            (each for each in written if isinstance(each, Buffer) and each.scope() == "local"), None
        )
        if obstacle is not None:
            raise Unplaceable(f"the threads along {binding.tag} may meet in {obstacle.name}")
        around |= {binding.tag}
    for child in children(stmt):
        if isinstance(child, tir.Stmt):
            _require_independence(child, owners, around)
