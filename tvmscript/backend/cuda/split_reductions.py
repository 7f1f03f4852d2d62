"""Sharing a long reduction with few results among more blocks, at the price of a second kernel."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Loop
from tvmscript.backend.graph.stages import Reduction
from tvmscript.backend.graph.storage import arranged
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64


class Split(NamedTuple):
    """`first` has a partial result for each step of its loop `part`, and `second` finishes them.
    The first still has all of `over`: its schedule gives each part a share of that."""

    graph: Graph
    first: Reduction
    part: Loop | None = None
    second: Reduction | None = None


def split(graph: Graph, stage: Reduction, count: int) -> Split:
    if count == 1:
        return Split(graph, stage)
    part = Var("part", INT64), count
    partials = te.placeholder((count, *stage.shape), stage.term.dtype, "partials")
    order = (0, *(axis + 1 for axis in graph.layout[stage.tensor].order))
    storage = arranged(partials.name, partials.shape, partials.dtype, order)
    first = replace(stage, tensor=partials, axes=(part[0], *stage.axes), body=stage.accumulator)
    second = replace(stage, over=(part,), term=partials[first.axes])
    return Split(
        replace(graph, layout=graph.layout.with_storage(partials, storage)), first, part, second
    )
