"""A kernel as a list of loop nests, each of which fills buffers from others.

This is how `LegalizeOps` writes a kernel, here and in TVM. It is read by its form alone: nothing is
proved about indices, as it is when a kernel is raised to tensor expressions.
"""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.ir import prim, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.traversal import children
from tvmscript.tir.failures import CHECKED, HARMLESS_CALLS, IN_RANGE

_LEAVES = frozenset([Var, prim.IntImm, prim.FloatImm, StringImm])
_SERIAL = tir.ForKind.SERIAL


class Nest(NamedTuple):
    """Serial loops around stores, with or without a block."""

    stmt: tir.Stmt
    axes: tuple[tir.IterVar, ...]  # Of the block.
    stores: list[tir.BufferStore]  # But for those of the block's init.
    loads: list[BufferLoad]


class PlainKernel(NamedTuple):
    """A kernel that allocates `buffers`, asserts `checks`, and runs `nests` in order."""

    func: tir.PrimFunc
    buffers: list[Buffer]
    checks: list[tir.AssertStmt]
    nests: list[Nest]


def plain_kernel(func: tir.PrimFunc) -> PlainKernel | None:
    """None if `func` has a schedule, other statements than these, or calls of unknown code."""
    found, body = PlainKernel(func, [], [], []), func.body
    if type(body) is tir.SBlockRealize and not body.iter_values:
        if not _is_plain(body) or body.block.init is not None:
            return None
        found.buffers.extend(body.block.alloc_buffers)
        body = body.block.body
    for stmt in tir.statements(body):
        if type(stmt) is tir.AllocBuffer and not stmt.annotations:
            found.buffers.append(stmt.buffer)
        elif type(stmt) is tir.AssertStmt:
            if _loads([stmt.condition, *stmt.message_parts]) != []:
                return None
            found.checks.append(stmt)
        elif (nest := _nest_of(stmt)) is not None:
            found.nests.append(nest)
        elif not tir.is_nothing(stmt):
            return None
    return found


def _is_plain(realize: tir.SBlockRealize) -> bool:
    predicate = realize.predicate
    return (
        type(predicate) is prim.IntImm and predicate.value == 1 and not realize.block.match_buffers
    )


def _nest_of(nest: tir.Stmt) -> Nest | None:
    body, values = nest, list[Expr]()
    while type(body) is tir.For:
        if body.kind is not _SERIAL or body.annotations or body.step is not None:
            return None
        values += body.min, body.extent
        body = body.body
    axes: tuple[tir.IterVar, ...] = ()
    init: tuple[tir.Stmt, ...] = ()
    if type(body) is tir.SBlockRealize:
        block = body.block
        if not _is_plain(body) or block.alloc_buffers:
            return None
        values += body.iter_values
        axes, body = block.iter_vars, block.body
        init = () if block.init is None else tir.statements(block.init)
    stores = []
    for at, stmt in enumerate(init + tir.statements(body)):
        if type(stmt) is tir.BufferStore:
            values += stmt.indices
            if at >= len(init):
                stores.append(stmt)
        elif type(stmt) is not tir.Bind:
            return None
        values.append(stmt.value)
    loads = _loads(values)
    return None if loads is None or not stores else Nest(nest, axes, stores, loads)


def _loads(pending: list[Expr]) -> list[BufferLoad] | None:
    """The loads in some expressions, or None if one may reach memory in another way."""
    loads, seen = [], set()
    for part in pending:
        if type(part) in _LEAVES or id(part) in seen:
            continue
        seen.add(id(part))
        if type(part) is BufferLoad:
            loads.append(part)
            pending += part.indices
        elif isinstance(part, prim.BinaryOp):
            pending += part.a, part.b
        elif type(part) is prim.PrimCall:
            if not (prim.intrinsic_name(part) in HARMLESS_CALLS or _is_check(part)):
                return None
            pending += part.args
        elif isinstance(part, prim.PrimExpr):
            pending += [child for child in children(part) if isinstance(child, Expr)]
        elif not prim.is_prim(part):
            return None
    return loads


def _is_check(call: prim.PrimCall) -> bool:
    is_extern = prim.intrinsic_name(call) == "call_extern"
    return is_extern and getattr(call.args[0], "value", None) in (IN_RANGE, CHECKED)
