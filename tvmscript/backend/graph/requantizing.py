"""Shortening formulas that make a byte of a byte, such as a dequantize and then a quantize.

A byte has few values, so trying them all proves that a shorter formula gives the same results.
"""

from __future__ import annotations

import numpy as np

from tvmscript import te
from tvmscript.backend.graph.constants import evaluated
from tvmscript.backend.graph.decoding import is_byte, is_zero
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import has_checks, swapped
from tvmscript.backend.graph.stages import Stage, stage_of
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, rewrite, walk
from tvmscript.te.tensor import ProducerLoad


def shorten_requantizing(graph: Graph) -> Graph:
    def shortened(stage: Stage) -> Stage:
        if not any(map(is_byte, walk(stage.formulas, outside_variables))):
            return stage
        return stage.rewritten(lambda formulas: rewrite(formulas, _shortened, outside_variables))

    return graph.with_steps(shortened(s) if isinstance(s, Stage) else s for s in graph.steps)


def _shortened(part: Node) -> Node:
    if not (isinstance(part, prim.Cast) and is_byte(part) and part.value.dtype.is_float):
        return part
    if isinstance(part.value, prim.Add) and is_zero(part.value.b):
        part = part.replace(value=part.value.a)
    inside = walk(part.value, lambda x: not is_byte(x) and outside_variables(x))
    unknowns = [x for x in inside if is_byte(x) or isinstance(x, Var | ProducerLoad)]
    if len(unknowns) != 1 or not is_byte(byte := unknowns[0]) or has_checks(part):
        return part
    assert isinstance(byte, Expr)
    undivided = rewrite(part, _undivided, lambda x: x is not byte and outside_variables(x))
    wanted = _table(part, byte)
    shorter = (x for x in (byte, undivided) if x.dtype is part.dtype and x is not part)
    return next((x for x in shorter if np.array_equal(_table(x, byte), wanted)), part)


def _undivided(part: Node) -> Node:
    """Nearly the same, with one product for a product and a quotient."""
    match part:
        case prim.Div(a=prim.Mul(a=x, b=prim.FloatImm(value=a)), b=prim.FloatImm(value=b)) if b:
            return prim.Mul(x, scalars.constant(a / b, x.dtype))
    return part


def _table(formula: Expr, byte: Expr) -> np.ndarray:
    def element(number: Var) -> Expr:
        return swapped(formula, {id(byte): scalars.cast(number, byte.dtype)})

    return evaluated(stage_of(te.compute((256,), element), ()))
