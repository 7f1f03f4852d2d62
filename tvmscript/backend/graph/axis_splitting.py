"""Splitting an axis into groups and their members, or joining two, in the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tvmscript import arith, te
from tvmscript.backend.graph.contractions import as_grouped
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Point, knowing, replaced, simplified, stride
from tvmscript.backend.graph.stages import Reduction, Stage, Step
from tvmscript.backend.graph.storage import Layout, Storage, is_direct
from tvmscript.ir import prim
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.ir.types import as_dim

Item = TypeVar("Item")


def split_grouped_axes(graph: Graph) -> Graph:
    """Make a batch of contractions of a grouped convolution. Give a stage that reads a reduction at
    `axis // run`, as a group norm does, the rows of that reduction, so that they share a kernel."""
    special = dict(graph.layout.special)
    steps: list[Step] = []
    for step in graph.steps:
        if isinstance(step, Stage) and (found := _grouped_axis(graph, step)):
            step, storage = split_axis(graph, step, *found)
            special[step.tensor] = storage
        steps.append(step)
    return replace(graph, steps=tuple(steps), layout=Layout(special))


def _grouped_axis(graph: Graph, stage: Stage) -> tuple[int, int] | None:
    """The axis, and the length of its runs."""
    if stage.over:
        parts = as_grouped(stage)
        return (stage.position(parts.channel[0]), parts.run) if parts and parts.run > 1 else None
    sizes = dict(stage.loops)
    reduced = (x for x in stage.loads if isinstance(graph.producers.get(x.tensor), Reduction))
    for index in (index for load in reduced for index in load.indices):
        if isinstance(index, prim.FloorDiv) and isinstance(index.a, Var):
            extent, run = sizes.get(index.a), as_dim(index.b)
            if type(extent) is int and type(run) is int and 1 < run < extent and extent % run == 0:
                return stage.position(index.a), run
    return None


def split_axis(graph: Graph, stage: Stage, at: int, run: int) -> tuple[Stage, Storage]:
    """The stage with a tensor of its own, and the storage of that. `run` divides the axis."""

    def spliced(items: Sequence[Item], *pair: Item) -> tuple[Item, ...]:
        return (*items[:at], *pair, *items[at + 1 :])

    group, member, old = Var("group", INT64), Var("member", INT64), stage.tensor
    tensor = te.placeholder(spliced(old.shape, old.shape[at] // run, run), old.dtype, old.name)
    split = replace(stage, tensor=tensor, axes=spliced(stage.axes, group, member))
    facts = knowing(graph.sizes, split.loops + split.over)
    point = {stage.axes[at]: group * run + member}
    split = split.rewritten(lambda formulas: simplified(replaced(formulas, point), facts))
    storage = graph.layout[old]
    order = [axis + (axis > at) for axis in storage.order]
    order.insert(order.index(at) + 1, at + 1)
    strides = spliced(storage.strides, storage.strides[at] * run, storage.strides[at])
    storage = storage._replace(order=tuple(order), strides=strides, border=None, is_alias=True)
    return replace(split, facts=facts), storage


def join_last_axes(graph: Graph, layout: Layout, stage: Stage) -> tuple[Stage, Layout] | None:
    """If the vectors of `stage` run along its rows, and those follow one another in all tensors: a
    stage whose first row goes on through the others, and a layout that has its tensor."""
    if not (isinstance(stage, Reduction) and stage.axes[1:] and stage.column is stage.axes[-1]):
        return None
    if not _runs_straight(layout, stage):
        return None
    old, own, pixel = stage.tensor, layout[stage.tensor], Var("pixel", INT64)
    tensor = te.placeholder((*old.shape[:-2], arith.product(old.shape[-2:])), old.dtype, old.name)
    joined = replace(stage, tensor=tensor, axes=(*stage.axes[:-2], pixel), column=pixel)
    point: Point = {stage.axes[-2]: 0, stage.axes[-1]: pixel}
    joined = joined.rewritten(lambda formulas: replaced(formulas, point))
    order = tuple(min(axis, tensor.ndim - 1) for axis in own.order if axis != old.ndim - 2)
    storage = own._replace(order=order, strides=(*own.strides[:-2], own.strides[-1]), is_alias=True)
    joined = replace(joined, facts=knowing(graph.sizes, joined.loops + joined.over))
    return joined, layout.with_storage(tensor, storage)


def _runs_straight(layout: Layout, stage: Stage) -> bool:
    """Whether the last two axes only give addresses, in which a row begins where the last ended."""
    axes, facts = stage.axes[-2:], stage.facts
    outside = walk(stage.formulas, lambda part: outside_variables(part) and not is_direct(part))
    if any(part is axes[0] or part is axes[1] for part in outside):
        return False
    places = (layout[load.tensor].address(load.indices) for load in stage.loads if is_direct(load))
    for place in (layout[stage.tensor].address(stage.axes), *places):
        down, across = (stride(place, var, facts) for var in axes)
        if down is None or across is None:
            return False
        if not facts.can_prove_equal(down, across * stage.shape[-1]):
            return False
    return True
