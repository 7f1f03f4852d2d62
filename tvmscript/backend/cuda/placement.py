"""Putting the statements of any PrimFunc on a GPU's threads, or finding that it needs the host.

In the result every store is inside a kernel: a nest of `T.launch_thread`, one for each tag.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvmscript import te
from tvmscript.backend.cuda.bindings import (
    SHARED_BYTES,
    Threads,
    Unplaceable,
    allocations,
    as_binding,
    bindings_in,
    calls_in,
    is_shared,
    launched,
)
from tvmscript.backend.cuda.bound_nests import as_kernel, kernels_buffers
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import GlobalVar, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.node import Node
from tvmscript.ir.tir import ForKind, PrimFunc
from tvmscript.ir.traversal import variables, walk
from tvmscript.ir.types import as_dim
from tvmscript.tir.calls import EXTERN_CALLS, PACKED_CALLS, string_operand
from tvmscript.tir.dependence import Dependences, has_jumps, memory_owners
from tvmscript.tir.failures import CHECKED, IN_RANGE
from tvmscript.tir.unblock import is_statement, perfect_nest, reads_memory

_THREADS = 128
# The driver sets a kernel's local memory aside for every thread that the GPU can hold, so a thread
# gets little unless its author chose to run it there.
_LOCAL_BYTES, _LOCAL_BYTES_IF_BOUND = 2 << 10, 16 << 10
_MOST_PARAMETERS = 500  # A kernel's arguments must fit in 4 KB.


def external_calls(root: Node | Sequence[Node]) -> list[prim.PrimCall]:
    """The calls of C functions, other than the checks that are only written as such."""
    calls = calls_in(root, EXTERN_CALLS)
    return [call for call in calls if string_operand(call, 0) not in (CHECKED, IN_RANGE)]


def with_threads(function: PrimFunc, is_trusted: bool) -> PrimFunc:
    """`function`, which has no blocks, as kernels and what the host does between them."""
    body, is_bound = function.body, bool(bindings_in(function.body))
    is_calling = any(isinstance(part, GlobalVar) for part in walk(body))
    if is_calling or calls_in(body, PACKED_CALLS):
        raise Unplaceable("it calls another function")
    # Whoever binds threads names CUDA's functions; anyone else means those of the C library.
    if external_calls(body) and (is_trusted or not is_bound):
        raise Unplaceable("it calls a C function")
    if len(variables(function.params)) > _MOST_PARAMETERS:
        raise Unplaceable("it has too many parameters")
    if is_trusted and is_bound:
        return function
    placer = _Placer(body)
    placed = placer.sequence(body)
    if not placer.wide_kernels and any(isinstance(p, tir.For | tir.While) for p in walk(body)):
        raise Unplaceable("the iterations of its loops depend on each other")
    return function.replace(body=placed)


class _Placer:
    def __init__(self, body: tir.Stmt) -> None:
        self.owners, self.buffers = memory_owners(body), kernels_buffers(body)
        self.wide_kernels = 0  # Those of more than one thread.

    def sequence(self, body: tir.Stmt) -> tir.Stmt:
        return tir.sequence(
            [
                self._statement(stmt)
                for stmt in tir.statements(body)
                if not (isinstance(stmt, tir.AllocBuffer) and stmt.buffer in self.buffers)
            ]
        )

    def _statement(self, stmt: tir.Stmt) -> tir.Stmt:
        if as_binding(stmt):
            self.wide_kernels += 1
            return _fitting(as_kernel(stmt, self.buffers, self.owners), _LOCAL_BYTES_IF_BOUND)
        if not any(
            isinstance(p, tir.BufferStore) or as_binding(p) for p in walk(stmt, is_statement)
        ):
            if external_calls(stmt):
                raise Unplaceable("it calls a C function outside its thread bindings")
            return stmt
        if (
            isinstance(stmt, tir.For)
            and not bindings_in(stmt)
            and (loops := self._independent(stmt))
        ):
            self.wide_kernels += 1
            return _private(_spread(stmt, loops))
        before = self.wide_kernels
        if isinstance(stmt, tir.IfThenElse):
            other = stmt.else_case and self.sequence(stmt.else_case)
            return stmt.replace(then_case=self.sequence(stmt.then_case), else_case=other)
        if isinstance(stmt, tir.For | tir.While | tir.AttrStmt):
            around = stmt.replace(body=self.sequence(stmt.body))
            if bindings_in(stmt) or (self.wide_kernels > before and not _waits_in(around)):
                return around
            self.wide_kernels = before
        return _private(launched({"blockIdx.x": (Var("block", INT64), 1)}, stmt))

    def _independent(self, nest: tir.For) -> list[tir.For]:
        """The loops of a perfect nest whose iterations may run at once."""
        loops, _ = perfect_nest(nest)
        inner, dependences = {loop.loop_var for loop in loops}, Dependences(nest, self.owners)
        found: list[tir.For] = []
        for at, loop in enumerate(loops):
            bounds = loop.min, loop.extent
            if loop.step is not None or reads_memory(bounds) or inner & set(variables(bounds)):
                continue
            is_declared = loop.kind == ForKind.PARALLEL and len(found) == at
            if is_declared or not (has_jumps(nest) or dependences.obstacle(loop.loop_var)):
                found.append(loop)
        return found


def _waits_in(loop: tir.For | tir.While | tir.AttrStmt) -> bool:
    """Whether the host would stop to read the GPU's memory in each run of a loop around kernels."""
    repeated = loop if isinstance(loop, tir.While) else loop.body
    parts = walk(repeated, lambda part: not as_binding(part))
    return any(isinstance(part, BufferLoad) for part in parts)


def _spread(nest: tir.For, chosen: list[tir.For]) -> tir.Stmt:
    """A thread for each point of the `chosen` loops; neighbours differ in the innermost."""
    loops, body = perfect_nest(nest)
    for loop in reversed(loops):
        body = body if any(loop is each for each in chosen) else loop.replace(body=body)
    block, thread = Var("block", INT64), Var("thread", INT64)
    sizes = [as_dim(scalars.maximum(scalars.cast(loop.extent, INT64), 0)) for loop in chosen]
    count, position = scalars.cast(math.prod(sizes), INT64), block * _THREADS + thread
    values = [
        tir.Bind(loop.loop_var, loop.min + scalars.cast(index, loop.loop_var.dtype))
        for loop, index in zip(chosen, te.unflatten_index(position, tuple(sizes)))
    ]
    if has_jumps(body):  # A `continue` needs a loop around it.
        body = tir.For(Var("once", INT64), 0, 1, ForKind.SERIAL, body)
    threads: Threads = {
        "blockIdx.x": (block, scalars.ceil_divide(count, _THREADS)),
        "threadIdx.x": (thread, _THREADS),
    }
    return launched(threads, tir.IfThenElse(position < count, tir.sequence([*values, body])))


def _private(kernel: tir.Stmt) -> tir.Stmt:
    """A kernel that was written for one thread."""
    if any(map(is_shared, allocations(kernel))):
        raise Unplaceable("it has shared buffers outside thread bindings")
    if any(isinstance(part, tir.Return) for part in walk(kernel, is_statement)):
        raise Unplaceable("it returns from inside a loop")
    return _fitting(kernel, _LOCAL_BYTES)


def _fitting(kernel: tir.Stmt, local_bytes: int) -> tir.Stmt:
    bytes_left = {True: SHARED_BYTES, False: local_bytes}
    for buffer in allocations(kernel):
        sizes = [as_dim(extent) for extent in (*buffer.shape, *buffer.strides, buffer.elem_offset)]
        fixed = [size for size in sizes if type(size) is int]
        if len(fixed) < len(sizes):
            raise Unplaceable(f"the size of its buffer {buffer.name} is not fixed")
        bytes_left[is_shared(buffer)] -= (
            math.prod(fixed[: len(buffer.shape)]) * buffer.dtype.itemsize
        )
        if min(bytes_left.values()) < 0:
            limits = f"{SHARED_BYTES} bytes for a block and {local_bytes} for a thread"
            raise Unplaceable(f"its buffer {buffer.name} does not fit in {limits}")
    return kernel
