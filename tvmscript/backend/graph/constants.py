"""Tensors whose elements are known, and the pass that computes them at compile time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tvmscript import te
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import estimate, is_static, simplified
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage, Step
from tvmscript.backend.graph.storage import is_direct
from tvmscript.interpreter.tensors import TensorEvaluator
from tvmscript.ir.data import DeferredBytes, TensorData
from tvmscript.ir.node import Node
from tvmscript.ir.tir import IterVar
from tvmscript.ir.traversal import outside_variables, rewrite, variables
from tvmscript.ops.lowering import lower_data
from tvmscript.te.tensor import PlaceholderOp, ProducerLoad, new_axis

# A constant may have this many more elements than those it is computed from.
_MOST_GROWTH = 1 << 16


def constant_data(tensor: te.Tensor) -> TensorData | None:
    return tensor.op.value if isinstance(tensor.op, PlaceholderOp) else None


def constant_array(tensor: te.Tensor) -> np.ndarray:
    data = constant_data(tensor)
    assert data is not None
    return data.numpy()


def constant_tensor(array: np.ndarray) -> te.Tensor:
    data = TensorData.of_array(array, copy=False)
    return PlaceholderOp("constant", data.shape, data.dtype, data).outputs[0]


def is_computable(stage: Stage) -> bool:
    """Whether `stage`, which has no epilogue, needs nothing that only the running program has."""
    loops = dict(stage.loops + stage.over)
    if not is_static(loops.values()) or not all(constant_data(x.tensor) for x in stage.loads):
        return False
    return loops.keys() >= set(variables(stage.formulas[0]))


def evaluated(stage: Stage, sources: Mapping[te.Tensor, te.Tensor] = {}) -> np.ndarray:
    """The elements of a stage that `is_computable`. It reads `sources` in place of their keys."""
    axes, over = (
        tuple(new_axis(var.name, extent, kind).replace(var=var) for var, extent in loops)
        for loops, kind in (
            (zip(stage.axes, stage.shape), IterVar.DataPar),
            (stage.over, IterVar.CommReduce),
        )
    )
    body = stage.body
    if isinstance(stage, Reduction):
        body = stage.reducer.replace(source=stage.term, axis=over)
    arrays = {x.tensor: constant_array(sources.get(x.tensor, x.tensor)) for x in stage.loads}
    return TensorEvaluator(arrays).compute(axes, body)


class Precomputed(DeferredBytes):
    """The elements of `stage`, if it reads `sources` in place of their keys."""

    def __init__(self, stage: Stage, sources: Mapping[te.Tensor, te.Tensor]) -> None:
        size = estimate(stage.shape) * stage.tensor.dtype.itemsize
        super().__init__(size, lambda: TensorData.of_array(evaluated(stage, sources), False).raw)
        self.stage, self.sources = stage, sources

    def tensor(self) -> te.Tensor:
        shape = tuple(estimate([dim]) for dim in self.stage.shape)
        data = TensorData(shape, self.stage.tensor.dtype, self)
        return PlaceholderOp("constant", data.shape, data.dtype, data).outputs[0]


def precomputed(stage: Stage) -> te.Tensor:
    """A stage that `is_computable` and cannot fail, as a constant. It is computed only as it goes
    into the module's block of weights, so no other copy is held, and equal layers can share the
    schedule that asks for it."""
    return Precomputed(stage, {load.tensor: load.tensor for load in stage.loads}).tensor()


def fold_constants(graph: Graph) -> Graph:
    """Compute the stages that read only constants."""
    folded: dict[te.Tensor, te.Tensor] = {}
    views: dict[te.Tensor, Stage] = {}  # Those of constants.

    def rule(part: Node) -> Node:
        if isinstance(part, ProducerLoad) and part.tensor in folded:
            return folded[part.tensor][part.indices]
        return part

    def with_constants(stage: Stage) -> Stage:
        read = dict.fromkeys(load.tensor for load in stage.loads)
        if all(tensor in folded or tensor in views or constant_data(tensor) for tensor in read):
            for view in (views[tensor] for tensor in read if tensor in views):
                stage = stage.with_loads(view.tensor, lambda load: view.at(load.indices))  # noqa: B023
        if folded.keys().isdisjoint(read):
            return stage
        return stage.rewritten(
            lambda formulas: simplified(rewrite(formulas, rule, outside_variables), stage.facts)
        )

    stored, steps = graph.pinned - set(graph.outputs), list[Step]()
    for step in graph.steps:
        if isinstance(step, Procedure):
            steps.append(step._replace(inputs=tuple(folded.get(x, x) for x in step.inputs)))
        elif (
            constant := _as_constant(step := with_constants(step), step.tensor in stored)
        ) is None:
            steps.append(step)
            if is_direct(step.body) and is_computable(step):
                views[step.tensor] = step
        else:
            folded[step.tensor] = constant
            steps += Graph.of([constant], ()).steps  # A lone number is a formula again.
    outputs = tuple(folded.get(tensor, tensor) for tensor in graph.outputs)
    return replace(graph, steps=tuple(steps), outputs=outputs)


def _as_constant(stage: Stage, is_stored: bool) -> te.Tensor | None:
    """A number or a mere rearrangement is left to be inlined, which copies nothing, unless it
    `is_stored` in any case."""
    size = estimate(stage.shape)
    is_view = is_direct(stage.body) and size > 1 and not is_stored
    if stage.body.is_closed or is_view or not is_computable(stage):
        return None
    read = {load.tensor for load in stage.loads}
    if size > sum(math.prod(constant_array(tensor).shape) for tensor in read) + _MOST_GROWTH:
        return None
    try:
        return lower_data(TensorData.of_array(evaluated(stage), copy=False))
    except (ArithmeticError, LookupError, ValueError):
        return None  # It fails when it runs, if it does run.
