"""Choosing where each tensor lies.

A contraction stores its columns innermost, so a convolution's channels. What reads it follows
suit, which carries one layout through a network without any operator knowing of it.
"""

from __future__ import annotations

from dataclasses import replace

from tvmscript import arith, te
from tvmscript.backend.graph.constants import constant_data, constant_tensor
from tvmscript.backend.graph.contractions import as_contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Loop, estimate, extents
from tvmscript.backend.graph.stages import Border, Stage, Step, stage_of
from tvmscript.backend.graph.storage import Layout, Storage, arranged, is_direct, packed
from tvmscript.ir.core import Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.types import as_dim
from tvmscript.te.tensor import ProducerLoad

_DEEP = 16  # Channels from which a convolution wants them innermost in its input.


def _wants_other_order(stage: Stage) -> bool:
    parts = as_contraction(stage)
    return parts is not None and parts.column is not stage.loops[-1]


def alias_reshapes(graph: Graph) -> Graph:
    """Drop a stage that only reshapes another: that one writes straight into its memory."""
    special, dropped = dict(graph.layout.special), set[Step]()
    for copy in graph.stages:
        source = copy.body
        if not (isinstance(source, ProducerLoad) and is_direct(source)):
            continue
        if not graph.is_movable(source.tensor) or source.tensor in special:
            continue
        producer = graph.producers[source.tensor]
        sizes = arith.product(copy.shape), arith.product(producer.shape)
        places = te.flat_index(copy.axes, copy.shape), te.flat_index(source.indices, producer.shape)
        is_reshape = copy.facts.can_prove_equal(*sizes) and copy.facts.can_prove_equal(*places)
        if is_reshape and not _wants_other_order(producer):
            storage = packed(copy.tensor, producer.shape, range(len(producer.axes)))
            special[source.tensor] = storage._replace(is_alias=True)
            dropped.add(copy)
    kept = graph.with_steps(s for s in graph.steps if not isinstance(s, Stage) or s not in dropped)
    return replace(kept, layout=Layout(special))


def transpose_outputs(graph: Graph) -> Graph:
    """Let a contraction whose result must be row-major compute a tensor of its own, which a new
    stage copies."""
    steps: list[Step] = []
    for step in graph.steps:
        if isinstance(step, Stage) and step.tensor in graph.pinned and _wants_other_order(step):
            own = te.placeholder(step.shape, step.tensor.dtype, step.tensor.name)
            copy = stage_of(te.transpose(own, range(own.ndim)), graph.sizes)
            steps += replace(step, tensor=own), replace(copy, tensor=step.tensor)
        else:
            steps.append(step)
    return graph.with_steps(steps)


def lay_out(graph: Graph) -> Graph:
    """Order each tensor's axes, and store padding as a border that the producer writes inside."""
    special = dict(graph.layout.special)
    graph = replace(graph, layout=Layout(special))  # Each choice sees the earlier ones.
    steps: list[Step] = []
    for step in graph.steps:
        if isinstance(step, Stage):
            if step.border and (framed := _framed(graph, step, step.border)):
                special[step.loads[0].tensor] = framed
                special[step.tensor] = framed._replace(offset=0, border=None, is_alias=True)
                continue
            inner, tensor = _innermost_loop(graph, step), step.tensor
            if inner and inner[0] is not step.loops[-1][0] and graph.is_movable(tensor):
                order = sorted(range(tensor.ndim), key=step.position(inner[0]).__eq__)
                special[tensor] = arranged(tensor.name, tensor.shape, tensor.dtype, order)
        steps.append(step)
    return graph.with_steps(steps)


def _innermost_loop(graph: Graph, stage: Stage) -> Loop | None:
    """The loop that should be innermost for the sake of a contraction here, before or after."""
    if parts := as_contraction(stage):
        return parts.column
    for reader in graph.readers(stage.tensor) if stage.border else ():
        parts = as_contraction(reader)
        if parts and parts.left.tensor is stage.tensor:
            deep = {var for var, extent in reader.over if estimate([extent]) >= _DEEP}
            for axis, index in enumerate(parts.left.element.indices):
                if isinstance(index, Var) and index in deep:
                    return stage.axes[axis], stage.shape[axis]
    orders = (graph.layout[load.tensor].order for load in stage.loads)
    is_rearranged = any(list(order) != sorted(order) for order in orders)
    is_inherited = is_rearranged or stage.border
    return graph.layout.contiguous_loop(stage, stage.loops) if is_inherited else None


def _framed(graph: Graph, pad: Stage, border: Border) -> Storage | None:
    """Storage for the tensor inside `pad` that has room for the border too, if it can have it."""
    if len(pad.loads) != 1 or pad.loads[0].tensor is not pad.tensor.op.input_tensors[0]:
        return None
    inside = pad.loads[0].tensor
    is_fixed = all(type(width) is int and width >= 0 for width in border.before + border.after)
    if not (is_fixed and graph.is_movable(pad.tensor) and graph.is_movable(inside)):
        return None
    storage = graph.layout[inside]
    if storage.border is not None:
        return storage if structural_equal(tuple(storage.border), tuple(border)) else None
    framed = arranged(inside.name, pad.shape, inside.dtype, storage.order)
    return framed._replace(offset=as_dim(framed.address(border.before)), border=border)


def transpose_constants(graph: Graph) -> Graph:
    """Store a constant with that axis innermost along which its reader takes whole vectors.

    A contraction's schedule packs its own.
    """

    def turned(stage: Stage) -> Stage:
        is_mainly_reduced = estimate(extents(stage.over)) > estimate(extents(stage.loops))
        if not stage.loops or is_mainly_reduced or as_contraction(stage):
            return stage
        inner = graph.layout.loops(stage)[-1][0]
        for load in {load.tensor: load for load in stage.loads}.values():
            data = constant_data(load.tensor)
            axes = [at for at, index in enumerate(load.indices) if index is inner]
            if data is not None and axes and estimate(data.shape[axes[0] + 1 :]) > 1:
                order = sorted(range(len(data.shape)), key=axes[0].__eq__)
                new = constant_tensor(data.numpy().transpose(order))
                stage = stage.with_loads(load.tensor, lambda x: new[[x.indices[a] for a in order]])  # noqa: B023
        return stage

    return graph.with_steps(turned(s) if isinstance(s, Stage) else s for s in graph.steps)
