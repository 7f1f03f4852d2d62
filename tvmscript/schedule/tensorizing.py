"""Replacing a block's body with an implementation of the same computation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from tvmscript.arith.facts import is_index
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT32, DataType
from tvmscript.ir.equality import first_mismatch
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, For, IterVar, PrimFunc, SBlock, SBlockRealize
from tvmscript.ir.traversal import outside_variables, rewrite, variables, walk
from tvmscript.schedule import index_maps
from tvmscript.schedule.blockizing import blockize
from tvmscript.schedule.errors import ScheduleError, refusal
from tvmscript.schedule.facts import Facts
from tvmscript.schedule.program import BlockSite, LoopSite, axis_ranges, distinct, with_block


class TensorIntrin:
    """`impl` computes what `desc` describes. Each is a root block over its buffer parameters."""

    _registered: ClassVar[dict[str, TensorIntrin]] = {}

    def __init__(self, desc: PrimFunc, impl: PrimFunc) -> None:
        if len(desc.params) != len(impl.params):
            raise IRError(
                "bad-intrinsic", "a description and its implementation take the same buffers"
            )
        if not all(isinstance(param, Buffer) for param in (*desc.params, *impl.params)):
            raise IRError("bad-intrinsic", "the parameters of a tensor intrinsic are buffers")
        self.desc, self.impl = desc, impl

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        if name in TensorIntrin._registered and not override:
            message = f"a tensor intrinsic is already called {name!r}"
            raise IRError("bad-intrinsic", message, "pass override=True to replace it")
        TensorIntrin._registered[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        if name not in TensorIntrin._registered and not allow_missing:
            hint = did_you_mean(name, TensorIntrin._registered)
            raise IRError("unknown-intrinsic", f"no tensor intrinsic is called {name!r}", hint)
        return TensorIntrin._registered.get(name)


def tensorize(site: BlockSite | LoopSite, name: str, keep_units: bool) -> None:
    intrinsic = TensorIntrin.get(name)
    assert intrinsic is not None
    block = site if isinstance(site, BlockSite) else site.program.block(blockize(site, keep_units))
    stated = (*block.block.reads, *block.block.writes)
    dtype = max(
        (s.min.dtype for r in stated for s in r.region), key=lambda d: d.bits, default=INT32
    )
    desc, impl = _in_dtype(intrinsic.desc, dtype), _in_dtype(intrinsic.impl, dtype)
    wanted, given = _root(desc), _root(impl)
    facts = Facts(axis_ranges(block.block.iter_vars), block.program.sizes)

    def mismatch(reason: str) -> ScheduleError:
        return refusal(f"{block} is not what {name!r} describes: {reason}")

    tiles: dict[Buffer, BufferRegion] = {}  # By the description's buffers.
    for ours, theirs in ((block.block.writes, wanted.writes), (block.block.reads, wanted.reads)):
        if block.block.init is not None and ours is block.block.reads:
            ours = (*(w for w in block.block.writes if w.buffer not in block.reads), *ours)
        if len(ours) != len(theirs):
            raise mismatch(f"it has {len(ours)} regions where that has {len(theirs)}")
        for region, model in zip(ours, theirs):
            a, b = region.buffer, model.buffer
            extents = [1] * (len(a.shape) - len(b.shape)) + [s.extent for s in model.region]
            if (a.dtype, a.scope()) != (b.dtype, b.scope()) or tiles.setdefault(
                b, region
            ).buffer is not a:
                raise mismatch(f"{a.name} has not the dtype, the scope or the role of {b.name}")
            if len(extents) != len(a.shape) or not all(
                map(facts.equal, extents, (s.extent for s in region.region))
            ):
                raise mismatch(f"its region of {a.name} has not the shape of {b.name}")
    if len({tile.buffer for tile in tiles.values()}) < len(tiles):
        raise mismatch("one of its buffers would stand for two")
    found = first_mismatch(
        _comparable(block.block.body, tiles, facts), _comparable(wanted.body, {}, Facts())
    )
    if found is not None:
        raise mismatch(f"{found.reason}, at {found.path}")

    matches = []
    for described, param in zip(desc.params, impl.params):
        assert isinstance(described, Buffer) and isinstance(param, Buffer)
        if described not in tiles:
            raise mismatch(f"that states no region of {described.name}")
        spans = [
            Range(Facts().simplify(s.min), scalars.cast(s.extent, s.min.dtype))
            for s in tiles[described].region
        ]
        matches.append(tir.MatchBufferRegion(param, BufferRegion(tiles[described].buffer, spans)))
    annotations = {**given.annotations, **block.block.annotations}
    new = with_block(
        block.stmt,
        body=distinct(given.body),
        match_buffers=matches,
        annotations=annotations,
        alloc_buffers=given.alloc_buffers,
    )
    block.program.edit((block, new))


def _root(func: PrimFunc) -> SBlock:
    if not isinstance(func.body, SBlockRealize):
        raise refusal("the body of a tensor intrinsic is a block that states its regions")
    return func.body.block


def _comparable(body: tir.Stmt, tiles: Mapping[Buffer, BufferRegion], facts: Facts) -> tir.Stmt:
    """`body` in terms of the buffers that its `tiles` stand for, with plain indices."""
    described = {tile.buffer: (buffer, tile.region) for buffer, tile in tiles.items()}

    def rule(part: Node) -> Node:
        if isinstance(part, BufferLoad | BufferStore):
            buffer, indices = part.buffer, list(part.indices)
            if buffer in described:
                buffer, region = described[buffer]
                indices = [index - span.min for index, span in zip(indices, region)]
            own = indices[len(indices) - len(buffer.shape) :]
            return part.replace(buffer=buffer, indices=[facts.simplify(index) for index in own])
        if isinstance(part, SBlock):
            return part.replace(reads=(), writes=(), annotations={})
        return part

    return rewrite(body, rule, outside_variables)


def _in_dtype(func: PrimFunc, dtype: DataType) -> PrimFunc:
    """`func` with variables of its own, and with its shapes, loops and indices in `dtype`."""

    def cast(value: Expr) -> Expr:
        return scalars.cast(value, dtype) if is_index(value) else value

    values: dict[Var, Expr] = {}
    counters = [
        p.loop_var if isinstance(p, For) else p.var
        for p in walk(func.body)
        if isinstance(p, For | IterVar)
    ]
    buffers = [var for var in variables(func) if isinstance(var, Buffer)]
    for var in (*counters, *variables([buffer.ty for buffer in buffers])):
        values[var] = Var(var.name, dtype)
    for buffer in buffers:
        ty = index_maps.retyped(buffer.ty, values)
        ty = ty.replace(shape=[*map(cast, ty.shape)], strides=[*map(cast, ty.strides)])
        values[buffer] = Buffer(buffer.name, ty)

    def rule(part: Node) -> Node:
        if isinstance(part, Range):
            return Range(cast(part.min), cast(part.extent))
        if isinstance(part, BufferLoad | BufferStore):
            return part.replace(indices=[*map(cast, part.indices)])
        return part

    return rewrite(index_maps.retyped(func, values), rule, outside_variables)
