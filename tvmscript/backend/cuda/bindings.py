"""TIR's two ways to bind a variable to a GPU's threads, and what else it says about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import Dim
from tvmscript.tir.access import whole_range
from tvmscript.tir.intrinsics import INTRINSICS
from tvmscript.tir.unblock import is_statement

TAGS = tuple(f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz")
WARP = 32
SHARED_BYTES = 48 << 10  # What a block may declare.
# TVM's attributes: around stores that may be asynchronous copies, and what first waits for those.
ASYNC_COPIES, ASYNC_WAIT = "async_scope", "async_wait_queue_scope"
ASYNC_BYTES = (4, 8, 16)  # What one such copy can move.
UNROLL_BY = "tvmscript.unroll_by"  # On a loop that is to be unrolled only in part.
_COOPERATION = ("tvm_storage_sync", "tvm_warp_", "tvm_thread_allreduce", "tvm_mma_sync")


# For each tag, such as "threadIdx.x", its variable and its extent.
Threads: TypeAlias = Mapping[str, tuple[Var, Dim]]


class Unplaceable(Exception):
    """Why a function cannot run on a GPU."""


class Binding(NamedTuple):
    """`body` runs with `var` at each of the `extent` values from `start`, along `tag`."""

    tag: str
    var: Var
    start: Expr
    extent: Expr
    body: tir.Stmt

    @property
    def is_in_block(self) -> bool:
        return self.tag.startswith("thread")


def as_binding(stmt: Node) -> Binding | None:
    """Virtual threads are no binding here: they stay loops."""
    if isinstance(stmt, tir.For) and stmt.thread_binding and stmt.step is None:
        found = Binding(
            stmt.thread_binding.thread_tag, stmt.loop_var, stmt.min, stmt.extent, stmt.body
        )
    elif isinstance(stmt, tir.AttrStmt) and stmt.attr_key == "thread_extent":
        var = stmt.node.var
        found = Binding(
            stmt.node.thread_tag, var, scalars.cast(0, var.dtype), stmt.value, stmt.body
        )
    else:
        return None
    return found if found.tag in TAGS else None


def bindings_in(stmt: tir.Stmt) -> list[Binding]:
    return list(filter(None, map(as_binding, walk(stmt, is_statement))))


def launched(threads: Threads, body: tir.Stmt) -> tir.Stmt:
    """`body` on the threads that each tag has a variable and an extent for."""
    for tag in sorted(threads, key=TAGS.index, reverse=True):
        var, extent = threads[tag]
        count = scalars.cast(extent, var.dtype)
        axis = tir.IterVar(whole_range(count), var, tir.IterVar.ThreadIndex, tag)
        body = tir.AttrStmt(axis, "thread_extent", count, body)
    return body


def barrier(scope: str = "shared") -> tir.Stmt:
    """For a block's threads, or with "warp" for those of a warp."""
    return tir.Evaluate(INTRINSICS["tvm_storage_sync"](scope))


def calls_in(root: Node | Sequence[Node], prefixes: tuple[str, ...]) -> list[prim.PrimCall]:
    """The calls of the intrinsics whose names start with one of `prefixes`."""
    calls = (part for part in walk(root) if isinstance(part, prim.PrimCall))
    return [call for call in calls if (prim.intrinsic_name(call) or "").startswith(prefixes)]


def cooperates(stmt: Node) -> bool:
    """Whether threads wait for each other, so that they cannot be run one after another."""
    return bool(calls_in(stmt, _COOPERATION))


def is_shared(buffer: Buffer) -> bool:
    return buffer.scope().startswith("shared")


def allocations(stmt: tir.Stmt) -> list[Buffer]:
    return [part.buffer for part in walk(stmt, is_statement) if isinstance(part, tir.AllocBuffer)]
