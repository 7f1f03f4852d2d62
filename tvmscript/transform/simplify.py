"""The simplifier of PrimFuncs."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import TypeAlias

from tvmscript.arith.facts import is_fixed, is_index
from tvmscript.arith.simplifier import Options, Simplifier, has_calls
from tvmscript.ir import tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import IntImm
from tvmscript.ir.tir import PrimFunc, Stmt
from tvmscript.transform.passes import Pass, PassContext, PassInfo, PrimFuncPass

StmtSimplifyConfig = Options
_NOTHING = tir.sequence(())
# A rule yields each statement inside, with what is known there, and is sent it back simplified.
_Steps: TypeAlias = Generator[tuple[Stmt, Simplifier], Stmt, Stmt]


def _simplified(body: Stmt, known: Simplifier) -> Stmt:
    """The rules wait on a list, so that a long chain of `elif`s needs no recursion."""
    waiting, done = [_steps(body, known)], None
    while waiting:
        try:
            inner = next(waiting[-1]) if done is None else waiting[-1].send(done)
        except StopIteration as finished:
            waiting.pop()
            done = finished.value
        else:
            waiting.append(_steps(*inner))
            done = None
    assert done is not None
    return done


def _steps(stmt: Stmt, known: Simplifier) -> _Steps:
    """`known` learns what the statements that follow `stmt` may rely on, unless it is replaced."""
    match stmt:
        case tir.SeqStmt():
            parts = []
            for each in stmt.seq:
                parts.append(done := (yield each, known))
                if type(done) is tir.AssertStmt:
                    known = known.assuming(done.condition)
            return tir.sequence(parts)
        case tir.Bind():
            value = known.simplified(stmt.value)
            known.define(stmt.var, value)
            return stmt.replace(value=value)
        case tir.BufferStore():
            return _store(stmt.buffer, *known.simplified((stmt.value, stmt.indices)))
        case tir.IfThenElse():
            return (yield from _branch(stmt, known))
        case tir.For():
            start, extent, step = known.simplified((stmt.min, stmt.extent, stmt.step))
            body = yield stmt.body, _ranging(known, stmt.loop_var, start, extent)
            return stmt.replace(min=start, extent=extent, step=step, body=body)
        case tir.While():
            body = yield stmt.body, known.clone()
            return tir.While(known.simplified(stmt.condition), body)
        case tir.AttrStmt():
            value, inner = known.simplified(stmt.value), known.clone()
            if (
                stmt.attr_key in ("thread_extent", "virtual_thread")
                and type(stmt.node) is tir.IterVar
            ):
                inner = _ranging(known, stmt.node.var, IntImm(value.dtype, 0), value)
            return stmt.replace(value=value, body=(yield stmt.body, inner))
        case tir.SBlockRealize():
            return (yield from _realized(stmt, known))
        case tir.Evaluate() | tir.Return() | tir.AssertStmt() | tir.DeclBuffer():
            return known.simplified(stmt)
    return stmt


def _store(buffer: Buffer, value: Expr, indices: tuple[Expr, ...]) -> Stmt:
    is_own = type(value) is BufferLoad and value.buffer is buffer and not has_calls(indices)
    if is_own and structural_equal(value, BufferLoad(buffer, indices)):
        return _NOTHING
    return tir.BufferStore(buffer, value, indices)


def _branch(stmt: tir.IfThenElse, known: Simplifier) -> _Steps:
    condition = known.simplified(stmt.condition)
    if type(condition) is IntImm:
        taken = stmt.then_case if condition.value else stmt.else_case
        return _NOTHING if taken is None else (yield taken, known.clone())
    then, otherwise = (yield stmt.then_case, known.assuming(condition)), stmt.else_case
    if otherwise is not None:
        otherwise = yield otherwise, known.assuming(condition, False)
    return tir.IfThenElse(condition, then, otherwise)


def _ranging(known: Simplifier, var: Var, start: Expr, extent: Expr) -> Simplifier:
    """What is known in the body of a loop, which is only reached if it has an iteration."""
    is_empty = type(extent) is IntImm and extent.value < 1
    if is_empty or not (is_index(var) and is_fixed((start, extent))):
        return known.clone()
    inner = known.assuming(extent > 0)
    inner.bind(var, start, extent)
    return inner


def _realized(stmt: tir.SBlockRealize, known: Simplifier) -> _Steps:
    values, predicate = known.simplified((stmt.iter_values, stmt.predicate))
    block, inner = stmt.block, known.assuming(predicate)
    for axis, value in zip(block.iter_vars, values):
        # Nothing checks that an axis keeps to the range that it states, so it is proved here.
        if axis.dom is not None and is_index(value) and is_fixed(value):
            start, extent = axis.dom.min, axis.dom.extent
            if inner.decide(value >= start) and inner.decide(value < start + extent):
                inner = _ranging(inner, axis.var, start, extent)
    reads, writes = inner.simplified((block.reads, block.writes))
    init = None if block.init is None else (yield block.init, inner.clone())
    block = block.replace(reads=reads, writes=writes, init=init, body=(yield block.body, inner))
    return tir.SBlockRealize(values, predicate, block)


def _options(given: object) -> Options:
    if not isinstance(given, Mapping):
        return given if isinstance(given, Options) else Options()
    for name in given.keys() - Options._fields:
        hint = did_you_mean(name, Options._fields) or f"it has {', '.join(Options._fields)}"
        raise IRError("unknown-argument", f"StmtSimplify has no option {name!r}", hint)
    return Options(**given)


def StmtSimplify() -> Pass:
    """Simplify the expressions of each PrimFunc by the ranges of its loops and the conditions
    around them, and drop the branches that are never taken and the stores that change nothing.

    The options are those of `StmtSimplifyConfig`, in the context's config "tirx.StmtSimplify".
    """

    def simplify(function: PrimFunc, _: IRModule, context: PassContext) -> PrimFunc:
        known = Simplifier(_options(context.config.get("tirx.StmtSimplify")))
        buffers = (param for param in function.params if isinstance(param, Buffer))
        for size in (dim for each in buffers for dim in each.shape if isinstance(dim, Expr)):
            if type(size) is not IntImm and is_index(size):
                known.bind_size(size)
                known = known.assuming(size >= 0)
        return function.with_body(_simplified(function.body, known))

    return PrimFuncPass(simplify, PassInfo(0, "tirx.StmtSimplify"))
