"""Moving scales and zero points out of formulas, so that layers which differ only in those can
share a kernel. In a calibrated network every layer has its own."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from tvmscript.backend.graph.constants import constant_tensor
from tvmscript.backend.graph.contractions import factors
from tvmscript.backend.graph.decoding import is_byte
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.stages import Stage
from tvmscript.ir import prim
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, INT32
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, rewrite, walk

_ARITHMETIC = (prim.Add, prim.Sub, prim.Mul, prim.Div)


def store_scales(graph: Graph) -> Graph:
    """Make a constant of the numbers in each stage that quantizes or dequantizes."""
    return graph.with_steps(_stored(s) if isinstance(s, Stage) else s for s in graph.steps)


def _stored(stage: Stage) -> Stage:
    parts = walk(stage.formulas, outside_variables)
    if not any(map(is_byte, parts)):
        return stage
    if any(right.is_constant for _, _, right in factors(stage)):
        # A schedule must see how weights are decoded.
        return replace(stage, body=_with_loads((stage.body,))[0])
    return stage.rewritten(_with_loads)


def _with_loads(formulas: tuple[Expr, ...]) -> tuple[Expr, ...]:
    steps = [x for x in walk(formulas, outside_variables) if isinstance(x, _ARITHMETIC)]
    numbers = {id(x): x for step in steps for x in (step.a, step.b) if _is_particular(x)}
    loads: dict[int, Expr] = {}
    for dtype in FLOAT32, INT32:
        own = {at: x.value for at, x in numbers.items() if x.dtype is dtype}
        table = constant_tensor(np.array([*own.values()], dtype.numpy()))
        loads |= {at: table[place] for place, at in enumerate(own)}

    def rule(part: Node) -> Node:
        if isinstance(part, _ARITHMETIC) and part.dtype in (FLOAT32, INT32):
            return type(part)(*(loads.get(id(x), x) for x in (part.a, part.b)))
        return part

    return rewrite(formulas, rule, outside_variables) if loads else formulas


def _is_particular(operand: Expr) -> TypeGuard[prim.IntImm | prim.FloatImm]:
    """The compiler has shortcuts for zero and one."""
    return isinstance(operand, prim.IntImm | prim.FloatImm) and operand.value not in (0, 1)
