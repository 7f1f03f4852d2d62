"""Tracing wide tensors back to the narrow ones that they are decoded from."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tvmscript import te
from tvmscript.backend.graph.constants import constant_data
from tvmscript.backend.graph.decoding import (
    as_affine,
    is_cheap,
    stored_element,
    typical_bytes,
)
from tvmscript.backend.graph.fusion import widened_last
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import simplified, swapped
from tvmscript.backend.graph.stages import Stage, Step, stage_of
from tvmscript.backend.graph.storage import is_direct
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import INT32, DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, refolded, rewrite, variables
from tvmscript.ir.types import dim_expr
from tvmscript.te.tensor import ProducerLoad, loads


class Decoder:
    """`added` are the stages that it has had to make."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.added = graph, list[Step]()
        self._producers = dict(graph.producers)
        self._formulas: dict[te.Tensor, Stage] = {}  # Of the tensors that are better not stored.
        self._known: set[te.Tensor] = set()
        self._shifted: dict[te.Tensor, te.Tensor] = {}

    def visit(self, stage: Stage) -> None:
        """Each stage in turn, after those that it reads."""
        self._note_if_known(stage)
        if stage.over:
            return
        if stage.border:
            body = self._padded(stage)
        else:
            body = self.decoded(stage.body, stage) if is_cheap(stage.body) else None
        if body is not None and is_cheap(body):
            read = sum(map(typical_bytes, {load.tensor for load in loads(body)}))
            is_widened_in_vain = is_direct(body) and not is_direct(stage.body)
            if read < 0.75 * typical_bytes(stage.tensor) or is_widened_in_vain:
                self._formulas[stage.tensor] = replace(stage, body=body)

    def _note_if_known(self, stage: Stage) -> None:
        is_fixed = dict(stage.loops + stage.over).keys() >= set(variables(stage.formulas[0]))
        if is_fixed and all(self.is_known(load.tensor) for load in stage.loads):
            self._known.add(stage.tensor)

    def is_known(self, tensor: te.Tensor) -> bool:
        """Whether `tensor` will be a constant."""
        return tensor in self._known or constant_data(tensor) is not None

    def decoded(self, formula: Expr, stage: Stage) -> Expr:
        """`formula` of `stage`, over the tensors in which its operands take least room."""

        def rule(part: Node) -> Node:
            if type(part) is not ProducerLoad:
                return widened_last(refolded(part))
            known = self._formulas.get(part.tensor)
            return known.at(part.indices) if known else _in_closed_form(part)

        return simplified(rewrite(formula, rule, outside_variables), stage.facts)

    def add(self, tensor: te.Tensor, like: Stage | None = None) -> te.Tensor:
        """A new stage, which does a part of the work of the one that it is `like`."""
        stage = stage_of(tensor, self.graph.sizes)
        if stage.border and not stage.border.fill.is_closed:  # Only a literal can frame a tensor.
            stage = replace(stage, border=None)
        self._note_if_known(stage)
        self._producers[tensor] = stage
        self.added.append(replace(stage, origins=like.origins if like else ()))
        return tensor

    def formula_of(self, tensor: te.Tensor) -> Stage | None:
        """How `tensor` is decoded, if it is."""
        return self._formulas.get(tensor)

    def view(self, stage: Stage, element: ProducerLoad) -> te.Tensor:
        """A tensor that has `element` at each point of `stage`."""
        is_whole = structural_equal(list(element.indices), list(map(dim_expr, stage.indices)))
        if is_whole and structural_equal(element.tensor.shape, stage.shape):
            return element.tensor
        return self.add(
            te.compute(stage.shape, lambda *at: replace(stage, body=element).at(at), "view")
        )

    def with_other_sign(self, tensor: te.Tensor, dtype: DataType) -> te.Tensor:
        """The bytes of `tensor`, moved by 128 into the range of `dtype`."""

        def moved(number: Expr) -> Expr:
            return scalars.cast(scalars.cast(number, INT32) + (128 + 2 * dtype.limits[0]), dtype)

        if tensor not in self._shifted:
            stage = self._producers.get(tensor)
            if stage and stage.border:
                inside = self.with_other_sign(stage.loads[0].tensor, dtype)
                new = te.pad(inside, *stage.border[:2], moved(stage.border.fill))
            else:
                new = te.compute(tensor.shape, lambda *at: moved(tensor[at]), tensor.name)
            self._shifted[tensor] = self.add(new)
        return self._shifted[tensor]

    def _padded(self, pad: Stage) -> Expr | None:
        """Zeros around decoded numbers are the same as the zero point around the stored ones."""
        assert pad.border is not None
        before, after, fill = pad.border
        inside = self._formulas.get(pad.loads[0].tensor) if len(pad.loads) == 1 else None
        if inside is None or not structural_equal(fill, scalars.constant(0, fill.dtype)):
            return None
        element = stored_element(inside.body)
        if element is None or (zero := _stored_zero(inside.body, element)) is None:
            return None
        padded = {var for var, *pair in zip(inside.axes, before, after) if pair != [0, 0]}
        others = [load for load in loads(inside.body) if load is not element]
        if variables(zero) or not padded.isdisjoint(variables(others)):
            return None
        stored = self.add(te.pad(self.view(inside, element), before, after, zero), pad)
        body = swapped(inside.body, {id(element): stored[inside.axes]})
        return replace(inside, body=body).at(pad.indices)


def _stored_zero(formula: Expr, element: ProducerLoad) -> Expr | None:
    """The value of `element` that `formula` makes zero."""
    if isinstance(formula, prim.Cast) and formula.value is element:
        return scalars.constant(0, element.dtype)
    affine = as_affine(formula, element)
    if affine is None or affine.quants is not element:
        return None
    zero, (least, greatest) = affine.zero, affine.limits
    if isinstance(zero, prim.IntImm):
        return scalars.cast(zero, element.dtype) if least <= zero.value <= greatest else None
    return zero.value if isinstance(zero, prim.Cast) and zero.value.dtype is element.dtype else None


def _in_closed_form(load: ProducerLoad) -> Expr:
    """A constant vector of integers in equal steps, such as zero points or shifts, as a formula."""
    data = constant_data(load.tensor)
    axes = [at for at, size in enumerate(data.shape) if size != 1] if data else []
    if data is None or len(axes) != 1 or not load.dtype.is_integer or load.dtype.bits > 32:
        return load
    numbers = data.numpy().ravel().astype(np.int64)
    steps = np.unique(np.diff(numbers))
    if len(steps) != 1 or loads(load.indices):
        return load
    return scalars.cast(load.indices[axes[0]] * int(steps[0]) + int(numbers[0]), load.dtype)
