"""Sums of products that leave out the terms where an operand is padding.

A transposed convolution is one. Multiplying the zeros too makes an ordinary contraction of it, and
changes nothing unless a weight is infinite or NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tvmscript import te
from tvmscript.backend.graph.constants import fold_constants
from tvmscript.backend.graph.contractions import is_view
from tvmscript.backend.graph.decoding import is_zero
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import extents, replaced, simplified, swapped
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage, Step, stage_of
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT64, INT32, INT64
from tvmscript.ops.procedures import increment, independent
from tvmscript.te.tensor import ProcedureOp, ProducerLoad, loads
from tvmscript.tir.builder import Builder


def drop_guards(graph: Graph) -> Graph:
    """Multiply the padding too. Unless the weights are known to be finite, the program looks at
    them as it runs, and has plain loops for when they are not."""
    steps: list[Step] = []

    @functools.cache
    def faults_of(weights: te.Tensor) -> te.Tensor | None:
        faults = _faults(weights)
        (known,) = fold_constants(Graph.of([faults], graph.sizes)).outputs
        if is_zero(stage_of(known, graph.sizes).body):
            return None
        steps.append(stage_of(faults, graph.sizes))
        return faults

    for step in graph.steps:
        if not isinstance(step, Reduction) or (product := _padded_product(graph, step)) is None:
            steps.append(step)
            continue
        assert isinstance(product.b, ProducerLoad)
        plain = replace(step, term=product)
        if product.dtype.is_float and (faults := faults_of(product.b.tensor)) is not None:
            steps += _either(graph, faults, step, plain)
        else:
            steps.append(plain)
    return graph.with_steps(steps)


def _padded_product(graph: Graph, stage: Reduction) -> prim.Mul | None:
    """The product that `stage` adds up, if it leaves out only the zeros around the first factor."""
    term = stage.term
    if not (isinstance(term, prim.Select) and stage.reducer.is_sum and is_zero(term.false_value)):
        return None
    match term.true_value:
        case prim.Mul(a=ProducerLoad() as data, b=ProducerLoad()) as product:
            pad = graph.producers.get(data.tensor)
            if pad and pad.border and is_zero(pad.border.fill):
                element = simplified(pad.at(data.indices), stage.facts)
                inside = (
                    _tests(stage, element.args[0]) if isinstance(element, prim.PrimCall) else set()
                )
                return product if _tests(stage, term.condition) <= inside else None
    return None


def _tests(stage: Stage, condition: Expr) -> set[Hashable]:
    """A key for each part of a conjunction. Comparisons of equal indices have equal keys."""
    if isinstance(condition, prim.And):
        return _tests(stage, condition.a) | _tests(stage, condition.b)
    if isinstance(condition, prim.Comparison) and condition.a.dtype is INT64:
        return {(type(condition), stage.facts.polynomial(condition.a - condition.b).key)}
    return {id(condition)}


def _faults(weights: te.Tensor) -> te.Tensor:
    """A number that is positive if an element of `weights` is not finite, and otherwise zero."""
    axes = [te.reduce_axis(dim) for dim in weights.shape]
    is_odd = scalars.cast(~te.isfinite(weights[axes]), INT32)
    return te.compute((), lambda: te.sum(is_odd, axes), "faults")


def _either(
    graph: Graph, faults: te.Tensor, guarded: Reduction, plain: Reduction
) -> Iterator[Step]:
    """Steps that give the result of `guarded` if there are `faults`, and else that of `plain`."""
    shape, dtype = guarded.shape, guarded.tensor.dtype
    exact, fast = _in_loops(faults, _without_views(graph, guarded)), te.placeholder(shape, dtype)
    assert isinstance(exact.op, ProcedureOp)
    yield Procedure(exact.op, tuple(exact.op.input_tensors))
    yield replace(plain, tensor=fast)

    def element(*at: Var) -> Expr:
        return scalars.if_then_else(faults[()] > 0, exact[at], fast[at])

    chosen = stage_of(te.compute(shape, element), graph.sizes)
    yield replace(chosen, tensor=guarded.tensor, origins=guarded.origins)


def _without_views(graph: Graph, stage: Reduction) -> Reduction:
    """A procedure's inputs are stored, which padding and widened copies should not be."""
    for tensor in dict.fromkeys(load.tensor for load in stage.loads):
        if (view := graph.producers.get(tensor)) and is_view(view.body):
            return _without_views(graph, stage.with_loads(tensor, lambda x: view.at(x.indices)))
    return stage


def _in_loops(faults: te.Tensor, stage: Reduction) -> te.Tensor:
    """The result of `stage` if there are `faults`. Otherwise nothing is written."""
    tensors = list(dict.fromkeys(load.tensor for load in stage.loads))

    @te.procedure([faults, *tensors], (stage.shape, stage.tensor.dtype))
    def guarded(b: Builder, count: Buffer, *buffers: Buffer) -> None:
        sources = dict(zip(tensors, buffers))
        term = swapped(stage.term, {id(x): sources[x.tensor][x.indices] for x in loads(stage.term)})
        with (
            independent(b, stage.shape[:2]) as outer,
            b.when(count[()] > 0),
            b.grid(stage.shape[2:]) as inner,
        ):
            total, place = b.variable("total", 0, FLOAT64), (*outer, *inner)
            with b.grid(extents(stage.over)) as steps:
                point = dict(zip((*stage.axes, *dict(stage.over)), (*place, *steps)))
                increment(b, total, replaced(term, point))
            b.store(buffers[-1][place], total)

    return guarded
