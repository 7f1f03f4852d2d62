"""Where tensors lie on a GPU. Padding and widening cost nothing as a kernel loads, so neither is
ever stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmscript import te
from tvmscript.backend.contraction import is_direct
from tvmscript.backend.fusion import Graph
from tvmscript.backend.indexing import replaced, tidied
from tvmscript.backend.stages import Stage, knowing
from tvmscript.backend.storage import Layouts, arranged
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT64, DataType
from tvmscript.ir.types import as_dim
from tvmscript.te.tensor import loads

HALVES = (DataType("float16"), DataType("bfloat16"))


def is_choice(formula: Any) -> bool:
    return prim.intrinsic_name(formula) == "if_then_else"


def narrowed(formula: Any, dtype: DataType) -> Expr | None:
    """`formula`, a float32, as the `dtype` that it was widened from, if it was."""
    if isinstance(formula, prim.Cast):
        value = formula.value
        if value.dtype is not dtype:
            return None
        inner = narrowed(value.value, dtype) if isinstance(value, prim.Cast) else None
        return value if inner is None else inner
    if isinstance(formula, prim.FloatImm):
        return scalars.constant(formula.value, dtype) if formula.value == 0 else None
    if is_choice(formula):
        then, otherwise = (narrowed(each, dtype) for each in formula.args[1:])
        if then is not None and otherwise is not None:
            return scalars.if_then_else(formula.args[0], then, otherwise)
    return None


def narrowest(formula: Expr) -> Expr:
    """`formula`, or the half-precision one that has the same value."""
    halves = (narrowed(formula, dtype) for dtype in HALVES if formula.dtype is FLOAT32)
    return next((half for half in halves if half is not None), formula)


def _is_view(formula: Any) -> bool:
    if isinstance(formula, prim.Cast):
        dtypes = {formula.dtype, formula.value.dtype}
        return dtypes <= {FLOAT32, *HALVES} and _is_view(formula.value)
    if is_choice(formula):
        return not loads(formula.args[0]) and all(map(_is_view, formula.args[1:]))
    return formula.is_closed or is_direct(formula)


class GpuLayouts(Layouts):
    """The stages in `unstored` are computed wherever they are read."""

    def __init__(self, graph: Graph) -> None:
        self.unstored: dict[te.Tensor, Stage] = {}
        super().__init__(graph)
        for stage in graph.stages:
            tensor = stage.tensor
            if not self.is_private(tensor):
                continue
            pads_or_widens = stage.border or isinstance(stage.body, prim.Cast)
            if pads_or_widens and not stage.reducer and _is_view(stage.body):
                self.unstored[tensor] = stage
            elif (dtype := narrowest(stage.body).dtype) is not tensor.dtype:
                self[tensor] = arranged(tensor.name, tensor.shape, dtype, self[tensor].order)
        for stage in graph.stages:
            if stage.tensor not in self.unstored and (groups := self._groups_in(stage)):
                self._split_axis(stage, *groups)

    def _groups_in(self, stage: Stage) -> tuple[int, int] | None:
        """An axis whose runs each have their own total, as in a group norm, and a run's length."""
        extents, producers = dict(stage.loops), self.graph.stage_of
        totals = (x for x in stage.loads if x.tensor in producers and producers[x.tensor].reducer)
        for index in (index for load in totals for index in load.indices if not stage.reducer):
            if isinstance(index, prim.FloorDiv) and isinstance(index.a, Var):
                extent, run = extents.get(index.a), as_dim(index.b)
                if type(extent) is type(run) is int and 1 < run < extent and extent % run == 0:
                    return stage.position(index.a), run
        return None

    def _split_axis(self, stage: Stage, at: int, run: int) -> None:
        """Make two axes of one, in the same memory, so that a stage has the rows of its totals."""

        def spliced(items: Sequence[Any], *pair: Any) -> tuple[Any, ...]:
            return (*items[:at], *pair, *items[at + 1 :])

        group, member, storage = Var("group", INT64), Var("member", INT64), self[stage.tensor]
        point, step = {stage.axes[at]: group * run + member}, storage.strides[at]
        shape = spliced(stage.shape, stage.shape[at] // run, run)
        stage.tensor = te.placeholder(shape, stage.tensor.dtype)
        stage.axes = list(spliced(stage.axes, group, member))
        stage.facts = knowing(stage.sizes, stage.loops)
        stage.change(lambda formula: tidied(replaced(formula, point), stage.facts))
        order = [axis + (axis > at) for axis in storage.order]
        order.insert(order.index(at) + 1, at + 1)
        strides = spliced(storage.strides, step * run, step)
        self[stage.tensor] = storage._replace(order=tuple(order), strides=strides)

    def is_private(self, tensor: te.Tensor) -> bool:
        return tensor not in self.unstored and super().is_private(tensor)

    def _store_as_border(self, pad: Stage) -> bool:
        return False
