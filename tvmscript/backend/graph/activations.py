"""Activations that networks spell as several functions, in a shorter form."""

from __future__ import annotations

from dataclasses import replace

from tvmscript import te
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.stages import Stage
from tvmscript.ir import prim
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, rewrite
from tvmscript.ops.nn.activation import softplus_of

_SATURATED = 20.0  # From here on, the tanh of a softplus rounds to one.


def shorten_activations(graph: Graph) -> Graph:
    """Give Mish's `tanh(softplus(x))` one exponential and one division, where it had three
    functions and as many divisions."""

    def shortened(stage: Stage) -> Stage:
        body = rewrite(stage.body, _short_mish, outside_variables)
        return stage if body is stage.body else replace(stage, body=body)

    return graph.with_steps(shortened(s) if isinstance(s, Stage) else s for s in graph.steps)


def _short_mish(part: Node) -> Node:
    if not (isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) == "tanh"):
        return part
    match part.args[0]:
        case prim.Select(condition=prim.GT(b=prim.FloatImm(value=limit)), true_value=x) as inner:
            is_plain = x.dtype is FLOAT32 and limit >= _SATURATED
            if is_plain and structural_equal(inner, softplus_of(x, 1.0, limit)):
                power = te.exp(te.minimum(x, _SATURATED))
                gain: Expr = power * (power + 2)
                return gain / (gain + 2)
    return part
