"""Where tensors lie on a GPU. Padding and widening cost nothing as a kernel loads, so neither is
ever stored."""

from __future__ import annotations

from typing import Any

from tvmscript import te
from tvmscript.backend.contraction import is_direct
from tvmscript.backend.fusion import Graph
from tvmscript.backend.stages import Stage
from tvmscript.backend.storage import Layouts, arranged
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, DataType
from tvmscript.te.tensor import loads

HALVES = (DataType("float16"), DataType("bfloat16"))


def is_choice(formula: Any) -> bool:
    return prim.intrinsic_name(formula) == "if_then_else"


def narrowed(formula: Any, dtype: DataType) -> Expr | None:
    """`formula`, a float32, as the `dtype` that it was widened from, if it was."""
    if isinstance(formula, prim.Cast):
        return formula.value if formula.value.dtype is dtype else None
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
        return (
            formula.dtype is FLOAT32 and formula.value.dtype in HALVES and _is_view(formula.value)
        )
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

    def is_private(self, tensor: te.Tensor) -> bool:
        return tensor not in self.unstored and super().is_private(tensor)

    def _store_as_border(self, pad: Stage) -> bool:
        return False
