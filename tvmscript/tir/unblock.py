"""Lowering blocks to the plain statements that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.tir import IterVar, PrimFunc, SBlockRealize, Stmt
from tvmscript.ir.traversal import outside_variables, refolded, rewrite, variables, walk
from tvmscript.ir.types import as_dim, dim_expr
from tvmscript.tir.intrinsics import INTRINSICS, as_tensor


def without_blocks(func: PrimFunc) -> PrimFunc:
    """`func` with the same parameters and effects, and no `SBlock` or `SBlockRealize`."""
    body = unblocked(rewrite(func.body, _init_hoisted, is_statement))
    return func if body is func.body else func.replace(body=body)


def unblocked(body: Stmt) -> Stmt:
    """`body` with each block replaced where it stands."""
    matches = (part for part in walk(body, is_statement) if isinstance(part, tir.MatchBufferRegion))
    sources = {match.buffer: match.source for match in matches}

    def rule(stmt: Node) -> Node:
        if isinstance(stmt, SBlockRealize):
            return _lowered(stmt, sources)
        if isinstance(stmt, tir.SeqStmt) and any(type(part) is tir.SeqStmt for part in stmt.seq):
            return tir.sequence(stmt.seq)
        return stmt

    return rewrite(body, rule, is_statement)


def is_statement(part: Node) -> bool:
    """An `enter` that stays out of expressions."""
    return isinstance(part, Stmt)


def perfect_nest(stmt: Stmt) -> tuple[list[tir.For], Stmt]:
    """The loops that `stmt` starts with, each the whole body of the last, and what they hold."""
    loops = []
    while isinstance(stmt, tir.For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def reads_memory(root: object) -> bool:
    """Whether the value of an expression can depend on when it is evaluated."""
    parts = walk(root, outside_variables)
    return any(isinstance(part, BufferLoad | prim.PrimCall) for part in parts)


def _init_hoisted(stmt: Node) -> Node:
    """Where the innermost loops are just those of a reduction, its init goes before them. That
    saves a test at each step, and gives a reduction over nothing its value."""
    if not isinstance(stmt, tir.For):
        return stmt
    loops, realize = perfect_nest(stmt)
    if not isinstance(realize, SBlockRealize):
        return stmt
    block = realize.block
    starts: dict[Expr, Expr] = {loop.loop_var: loop.min for loop in loops}
    if block.init is None or block.alloc_buffers or block.match_buffers:
        return stmt
    axes = list(zip(block.iter_vars, realize.iter_values))
    reduced = [(axis, value) for axis, value in axes if axis.iter_type == IterVar.CommReduce]
    others = [value for axis, value in axes if axis.iter_type != IterVar.CommReduce]
    if len(reduced) != len(loops) or {value for _, value in reduced} != set(starts):
        return stmt
    outside = (others, realize.predicate, block.init, list(starts.values()))
    if not {*starts, *(axis.var for axis, _ in reduced)}.isdisjoint(variables(outside)):
        return stmt
    if not all(structural_equal(_start(axis), starts[value]) for axis, value in reduced):
        return stmt
    steps: Stmt = realize.replace(block=block.replace(init=None))
    for loop in reversed(loops):
        steps = loop.replace(body=steps)
    first = [starts.get(value, value) for _, value in axes]
    init = realize.replace(iter_values=first, block=block.replace(body=block.init, init=None))
    return tir.sequence((init, steps))


def _start(axis: IterVar) -> Expr:
    return scalars.cast(0 if axis.dom is None else axis.dom.min, axis.var.dtype)


def _lowered(realize: SBlockRealize, sources: Mapping[Buffer, BufferRegion]) -> Stmt:
    block = realize.block
    body = block.body
    if block.init is not None:
        reduced = (axis for axis in block.iter_vars if axis.iter_type == IterVar.CommReduce)
        is_first = scalars.all_of(*(axis.var == _start(axis) for axis in reduced))
        body = tir.sequence((_when(is_first, block.init), body))
    for match in reversed(block.match_buffers):
        body = _lower_match(body, match.buffer, sources)
    body = tir.sequence((*map(tir.AllocBuffer, block.alloc_buffers), body))

    values, binds = {}, []
    for axis, given in zip(block.iter_vars, realize.iter_values):
        value = scalars.cast(given, axis.var.dtype)
        if reads_memory(value):
            binds.append(tir.Bind(Var(axis.var.name, axis.var.ty), value))
            value = binds[-1].var
        values[axis.var] = value
    return _when(
        realize.predicate, tir.sequence((*binds, rewritten_inside(body, values, refolded)))
    )


def _when(condition: Expr, body: Stmt) -> Stmt:
    is_true = isinstance(condition, prim.IntImm) and condition.value
    return body if is_true else tir.IfThenElse(condition, body)


def rewritten_inside(body: Stmt, values: Mapping[Var, Expr], rule: Callable[[Node], Node]) -> Stmt:
    """`body` with `values` put in and `rule` applied. Buffers from outside it stay themselves."""
    own: set[Var] = set()
    for part in walk(body, is_statement):
        if isinstance(part, tir.AllocBuffer | tir.DeclBuffer | tir.MatchBufferRegion):
            own.add(part.buffer)
        own.update(getattr(part, "alloc_buffers", ()))
    return rewrite(
        body,
        lambda part: values.get(part, part) if isinstance(part, Var) else rule(part),
        lambda part: not isinstance(part, Var) or part in own,
    )


def _lower_match(body: Stmt, view: Buffer, sources: Mapping[Buffer, BufferRegion]) -> Stmt:
    """`body` with its uses of the matched buffer `view` made uses of the buffer that it is in."""
    source, region = sources[view].buffer, sources[view].region
    skipped = len(region) - len(view.shape)
    strides, offset = _layout(view, sources)
    declared = (*view.shape, view.ty.elem_offset, *view.strides)
    actual = (*(each.extent for each in region[skipped:]), offset, *strides)
    values = {
        symbol: scalars.cast(value, symbol.dtype)
        for symbol, value in zip(declared, actual)
        if isinstance(symbol, Var)
    }

    def rule(part: Node) -> Node:
        if isinstance(part, BufferLoad | tir.BufferStore) and part.buffer is view:
            indices = (0,) * skipped + part.indices
            return part.replace(buffer=source, indices=[r.min + i for r, i in zip(region, indices)])
        if isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) == "buffer_data":
            return data if part.args[0] is view else part
        return part

    data: Expr = source.data
    if not isinstance(view.elem_offset, Var):  # The offset is fixed, so the address moves.
        distance = (scalars.cast(offset, INT64) - view.elem_offset) * view.dtype.itemsize
        if not (isinstance(distance, prim.IntImm) and distance.value == 0):
            data = INTRINSICS["ptr_byte_offset"](data, distance, view.dtype)
    body = rewritten_inside(_with_view_as_argument(body, view), values, rule)
    if view not in set(variables(body)):
        return body
    # The view is passed to a call as a whole, so it must be declared.
    shape = actual[: len(view.shape)]
    alias = Buffer(view.name, view.ty.replace(shape=shape, strides=strides, elem_offset=offset))
    return tir.sequence(
        (tir.DeclBuffer(alias, source.data), rewritten_inside(body, {view: alias}, rule))
    )


def _with_view_as_argument(body: Stmt, view: Buffer) -> Stmt:
    """`body` with `view` in place of each tensor that is built from its declared layout, since
    the region's layout may differ."""
    tensor = as_tensor(view)

    def rule(part: Node) -> Node:
        is_tensor = prim.intrinsic_name(part) == "tvm_stack_make_array"
        return view if is_tensor and structural_equal(part, tensor) else part

    return rewrite(body, rule, outside_variables)


def _layout(buffer: Buffer, sources: Mapping[Buffer, BufferRegion]) -> tuple[list[Expr], Expr]:
    """The strides of `buffer` and the offset of its first element, in the memory that holds it."""
    if buffer not in sources:
        return strides_of(buffer), buffer.elem_offset
    strides, offset = _layout(sources[buffer].buffer, sources)
    for each, stride in zip(sources[buffer].region, strides):
        offset = offset + each.min * stride
    return strides[len(strides) - len(buffer.shape) :], offset


def strides_of(buffer: Buffer) -> list[Expr]:
    """The strides that `buffer` declares, or else those of row-major order."""
    if buffer.strides:
        return list(buffer.strides)
    strides = [dim_expr(1)]
    for extent in reversed(buffer.shape):
        strides.append(strides[-1] * as_dim(extent))
    return strides[-2::-1]
