"""Shortening formulas that make a byte of a byte, such as a dequantize and then a quantize.

A byte has few values. So trying them all proves that a shorter formula gives the same results, and
a long one, such as that of an activation, can be a table.
"""

from __future__ import annotations

import numpy as np

from tvmscript import te
from tvmscript.backend.graph.constants import constant_tensor, evaluated
from tvmscript.backend.graph.decoding import is_byte, is_zero
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Formulas, has_checks, swapped
from tvmscript.backend.graph.stages import Stage, stage_of
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT32
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, outside_variables, post_order, rewrite, walk
from tvmscript.te.tensor import ProducerLoad

_MOST_STEPS = 16  # Of a formula that is quicker than a table.


def shorten_requantizing(graph: Graph) -> Graph:
    steps = (s.rewritten(_shortened) if isinstance(s, Stage) else s for s in graph.steps)
    return graph.with_steps(steps)


def _shortened(formulas: Formulas) -> Formulas:
    if not any(map(is_byte, walk(formulas, outside_variables))):
        return formulas
    arguments = _arguments(formulas)

    def rule(part: Node) -> Node:
        if isinstance(part, Expr) and id(part) in arguments:
            return _shortest(part, arguments[id(part)])
        return _without_zero(part)

    return rewrite(formulas, rule, lambda x: id(x) not in arguments and outside_variables(x))


def _arguments(formulas: object) -> dict[int, Expr]:
    """By the id of each byte that is computed from one other byte alone: that one."""
    unknowns: dict[int, dict[int, Node]] = {}
    found: dict[int, Expr] = {}
    for part in post_order(formulas, lambda x: not isinstance(x, Var | ProducerLoad)):
        if isinstance(part, Var | ProducerLoad):
            unknowns[id(part)] = {id(part): part}
            continue
        own = unknowns[id(part)] = {
            k: x for c in children(part) for k, x in unknowns[id(c)].items()
        }
        if is_byte(part) and isinstance(part, prim.Cast) and own:
            first, *others = own.values()
            if others or not is_byte(first) or has_checks(part):
                unknowns[id(part)] = {id(part): part}
            elif isinstance(first, Expr) and part.value.dtype.is_float:
                found[id(part)] = first
    return found


def _shortest(formula: Expr, byte: Expr) -> Expr:
    """The quickest way to get `formula` from `byte`, which is shortened too."""

    def enter(part: Node) -> bool:
        return part is not byte and outside_variables(part)

    wanted, given = _table(formula, byte), _shortened(byte)
    if byte.dtype is formula.dtype and np.array_equal(_table(byte, byte), wanted):
        return given
    undivided = rewrite(formula, _undivided, enter)
    best = undivided if np.array_equal(_table(undivided, byte), wanted) else formula
    best = rewrite(best, lambda part: part if part is byte else _without_zero(part), enter)
    steps = (x for x in walk(best, enter) if isinstance(x, prim.PrimExpr) and not x.is_closed)
    if sum(_MOST_STEPS if _is_function(x) else 1 for x in steps) <= _MOST_STEPS:
        return swapped(best, {id(byte): given})
    table, least = constant_tensor(wanted), byte.dtype.limits[0]
    return table[scalars.cast(given, INT32) - least]


def _is_function(part: Node) -> bool:
    return prim.intrinsic_name(part) not in (None, "round")


def _without_zero(part: Node) -> Node:
    """Adding zero changes only the sign of a zero, which a byte does not keep."""
    if is_byte(part) and isinstance(part, prim.Cast) and isinstance(part.value, prim.Add):
        return part.replace(value=part.value.a) if is_zero(part.value.b) else part
    return part


def _undivided(part: Node) -> Node:
    """Nearly the same, with one product for a product and a quotient."""
    match part:
        case prim.Div(a=prim.Mul(a=x, b=prim.FloatImm(value=a)), b=prim.FloatImm(value=b)) if b:
            return prim.Mul(x, scalars.constant(a / b, x.dtype))
    return part


def _table(formula: Expr, byte: Expr) -> np.ndarray:
    """The results for each value of `byte`, from the least."""

    def element(number: Var) -> Expr:
        return swapped(formula, {id(byte): scalars.cast(number + byte.dtype.limits[0], byte.dtype)})

    return evaluated(stage_of(te.compute((256,), element), ()))
