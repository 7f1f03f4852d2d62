"""Where tensors lie on a GPU. Padding and widening cost nothing as a kernel loads, so neither is
ever stored."""

from __future__ import annotations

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
            if (
                not stage.reducer
                and (stage.border or isinstance(stage.body, prim.Cast))
                and _is_view(stage.body)
            ):
                self.unstored[tensor] = stage
            elif (dtype := narrowest(stage.body).dtype) is not tensor.dtype:
                self[tensor] = arranged(tensor.name, tensor.shape, dtype, self[tensor].order)
        for stage in graph.stages:
            if not stage.reducer and stage.tensor not in self.unstored:
                self._split_into_groups(stage)

    def _split_into_groups(self, stage: Stage) -> None:
        """An axis whose runs each have a total, as in a group norm, becomes two, in the same memory.
        The stage then has the rows of those totals, and can join their kernel."""
        producers = self.graph.stage_of
        totals = (x for x in stage.loads if x.tensor in producers and producers[x.tensor].reducer)
        indices: Any = (index for load in totals for index in load.indices)
        extents, storage = dict(stage.loops), self[stage.tensor]
        for index in indices:
            if not (isinstance(index, prim.FloorDiv) and isinstance(index.b, prim.IntImm)):
                continue
            extent, run = extents.get(index.a) if isinstance(index.a, Var) else None, index.b.value
            if type(extent) is int and 1 < run < extent and extent % run == 0:
                break
        else:
            return
        at, group, member = stage.position(index.a), Var("group", INT64), Var("member", INT64)
        shape, step = stage.shape, storage.strides[at]
        stage.tensor = te.placeholder(
            (*shape[:at], extent // run, run, *shape[at + 1 :]), stage.tensor.dtype
        )
        stage.axes = [*stage.axes[:at], group, member, *stage.axes[at + 1 :]]
        stage.facts = knowing(stage.sizes, stage.loops)
        stage.change(
            lambda formula: tidied(replaced(formula, {index.a: group * run + member}), stage.facts)
        )
        self[stage.tensor] = storage._replace(
            order=tuple(
                n
                for axis in storage.order
                for n in ((at, at + 1) if axis == at else (axis + (axis > at),))
            ),
            strides=(*storage.strides[:at], step * run, step, *storage.strides[at + 1 :]),
        )

    def is_private(self, tensor: te.Tensor) -> bool:
        return tensor not in self.unstored and super().is_private(tensor)

    def _store_as_border(self, pad: Stage) -> bool:
        return False
