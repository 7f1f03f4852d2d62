"""Sharing a long reduction with few results among more blocks, at the price of a second kernel."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.hardware import Hardware
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Loop, is_constant
from tvmscript.backend.graph.stages import Reduction
from tvmscript.backend.graph.storage import arranged
from tvmscript.ir import scalars, tir
from tvmscript.ir.core import Condition, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.types import Dim, dim_expr


class Split(NamedTuple):
    """`first` has a partial result for each step of its loop `part`, and `second` finishes them.
    The first still has all of `over`: its schedule gives each part a share of that.

    They run only if the split `is_taken`. If `parts` is symbolic, `part` has a variable for it.
    """

    graph: Graph
    first: Reduction
    part: Loop
    second: Reduction
    parts: Dim
    is_taken: Condition

    def builder(self, hardware: Hardware) -> GpuBuilder:
        b, parts = GpuBuilder(self.graph, hardware), self.part[1]
        if isinstance(parts, Var):
            b.emit(tir.Bind(parts, dim_expr(self.parts)))
            b.facts.bind(parts, 1)
        return b


def split(graph: Graph, stage: Reduction, count: Dim, need: Dim) -> Split | None:
    """Into `count` parts, for the sizes at which `need` is positive."""
    if is_constant(count, 1) or (type(need) is int and need <= 0):
        return None
    part = Var("part", INT64), count if type(count) is int else Var("parts", INT64)
    partials = te.placeholder((part[1], *stage.shape), stage.term.dtype, "partials")
    order = (0, *(axis + 1 for axis in graph.layout[stage.tensor].order))
    # A split that is not taken has no memory.
    room = count if type(need) is int else count * scalars.minimum(scalars.maximum(need, 0), 1)
    storage = arranged(partials.name, (room, *stage.shape), partials.dtype, order)
    first = replace(stage, tensor=partials, axes=(part[0], *stage.axes), body=stage.accumulator)
    second = replace(stage, over=(part,), term=partials[first.axes])
    graph = replace(graph, layout=graph.layout.with_storage(partials, storage))
    return Split(graph, first, part, second, count, need > 0)
