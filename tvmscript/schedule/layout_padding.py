"""Filling the places that a new layout adds to a buffer."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.tir import BufferStore, IndexMap, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import (
    rewrite,
    variables,
)
from tvmscript.schedule import dataflow, index_maps, iter_maps
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, is_constant
from tvmscript.schedule.program import (
    BlockName,
    BlockSite,
    Edit,
    LoopSite,
    Program,
    Site,
    axis_ranges,
    element,
    nest,
    new_axis,
    over_axes,
    put,
    renamed,
)


def require_pad_value(pad_value: IndexMap, buffer: Buffer) -> None:
    if len(pad_value.final_indices) != 1 or pad_value.final_indices[0].dtype != buffer.dtype:
        raise refusal(f"the padding of {buffer.name} is one value of {buffer.dtype}")
    for var in variables(pad_value.final_indices):
        if isinstance(var, Buffer) and var is not buffer:
            raise refusal(f"the padding of {buffer.name} cannot be read from {var.name}")


class Padding:
    """The places in `new` that no element of `old` has, and the value that they are to hold."""

    def __init__(
        self,
        old: Buffer,
        new: Buffer,
        indices: Sequence[Expr],
        found: iter_maps.IterMap,
        value: IndexMap | None,
        facts: Facts,
    ) -> None:
        self.old, self.new = old, new
        self.names = [i.name if isinstance(i, Var) else f"axis{at}" for at, i in enumerate(indices)]
        self.axes = [new_axis(f"v_{name}", size) for name, size in zip(self.names, new.shape)]
        self.indices = [axis.var for axis in self.axes]
        facts = facts.within(axis_ranges(self.axes))
        self.condition = facts.simplify(found.padding(self.indices))
        self.inverse = [Facts().simplify(each) for each in found.inverse(self.indices).values()]
        if value is not None:
            self.value = index_maps.applied(value, self.indices, Facts())[0]
        elif self.condition is not scalars.FALSE:
            where = f"where {self.condition!r}"
            raise refusal(f"the index map pads {old.name} {where}", "give a pad_value")

    def write(self, program: Program, top: Site) -> None:
        if self.condition is scalars.FALSE:
            return
        stores = [
            s
            for s in top.inside(True)
            if isinstance(s.stmt, BufferStore) and s.stmt.buffer is self.old
        ]
        writers = dict.fromkeys(store.outer_block for store in stores)
        edits = [edit for block in writers if block and (edit := self._with_the_elements(block))]
        if stores and len(edits) == len(writers):
            program.edit(*edits)
        elif prim.intrinsic_name(self.value) == "undef" and not stores:
            return
        elif stores:
            last = top.statements[top.position_of(stores[-1])]
            program.edit((last, tir.sequence((last.stmt, self._filling()))))
        else:
            first = top.statements[0]
            program.edit((first, tir.sequence((self._assumption(), first.stmt))))

    def _assumption(self) -> Stmt:
        """An input is padded by the caller, so the function only states that it is."""
        holds = scalars.logical_not(self.condition) | (
            BufferLoad(self.new, self.indices) == self.value
        )
        body = tir.Evaluate(prim.intrinsic("assume", "bool", holds))
        name = BlockName(f"buffer_{self.new.name}_assumptions")
        return over_axes(
            SBlock(self.axes, [element(self.new, self.indices)], [], name, body), self.names
        )

    def _filling(self) -> Stmt:
        store = BufferStore(self.new, self.value, self.indices)
        name = BlockName(f"buffer_{self.new.name}_padding")
        block = SBlock(self.axes, [], [element(self.new, self.indices)], name, store)
        loops = [Var(name, var.ty) for name, var in zip(self.names, self.indices)]
        realize = SBlockRealize(loops, put(self.condition, dict(zip(self.indices, loops))), block)
        return nest(zip(loops, self.new.shape), realize)

    def _with_the_elements(self, block: BlockSite) -> Edit | None:
        """The edit that has `block` fill the padding too, if it has a loop for each index."""
        loops = self._loops_over_the_buffer(block)
        if loops is None:
            return None

        def padded(part: Node) -> Node:
            if isinstance(part, BufferStore):
                value = scalars.if_then_else(self.condition, self.value, part.value)
                return BufferStore(self.new, value, self.indices)
            return part

        old = variables([span.min for span in block.block.writes[0].region])
        pairs = zip(block.block.iter_vars, block.stmt.iter_values)
        axes = {axis: value for axis, value in pairs if axis.var not in set(old)}
        outer = [Var(name, var.ty) for name, var in zip(self.names, self.indices)]
        new = put(block.block.replace(iter_vars=()), dict(zip(old, self.inverse)))
        values: dict[Var, Expr] = dict(zip(self.indices, outer))
        if len(axes) < len(block.block.iter_vars):  # Otherwise the block uses the loops themselves.
            own = [axis.replace(var=renamed(axis.var)) for axis in self.axes]
            axes = {**dict(zip(own, outer)), **axes}
            values = {var: axis.var for var, axis in zip(self.indices, own)}
        new = put(rewrite(new, padded), values).replace(iter_vars=list(axes))
        body: Stmt = SBlockRealize(list(axes.values()), scalars.TRUE, new)
        for loop in reversed(block.loops_under(loops[-1])):
            body = loop.stmt.replace(body=body)
        if not {loop.var for loop in loops}.isdisjoint(variables(body)):
            return None
        return loops[0], nest(zip(outer, self.new.shape), body)

    def _loops_over_the_buffer(self, block: BlockSite) -> list[LoopSite] | None:
        """The perfect nest whose variables are the indices that `block` writes, in their order."""
        if block.stmt.predicate is not scalars.TRUE or block.blocks or block.writes != {self.old}:
            return None
        by_var = {id(loop.var): loop for loop in block.loops}
        loops: list[LoopSite] = []
        for span, size in zip(block.block.writes[0].region, self.old.shape):
            loop = by_var.get(id(block.bound(span.min))) if isinstance(span.min, Var) else None
            if (
                loop is None
                or not is_constant(span.extent, 1)
                or loops[-1:] not in ([], [loop.parent])
            ):
                return None
            if not (is_constant(loop.stmt.min, 0) and block.facts.equal(loop.stmt.extent, size)):
                return None
            if loop.stmt.kind is not tir.ForKind.SERIAL or loop.stmt.annotations:
                return None
            loops.append(loop)
        is_alone = loops and loops[0].blocks == [block] and not dataflow.unstated(loops[0])
        return loops if is_alone else None
