"""PyTorch's symbolic integers, which are SymPy expressions, as dimensions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import sympy
import torch

from tvmscript.ir import scalars
from tvmscript.ir.types import Dim

Symbols = dict[sympy.Expr, Dim]  # Also formulas that only the running program can compute.

_OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": scalars.maximum,
    "Min": scalars.minimum,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}


def formula_of(size: int | torch.SymInt) -> sympy.Expr:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def is_size(number: torch.SymInt) -> bool:
    """Whether the program states that it is not negative."""
    return bool(number.node.shape_env.bound_sympy(number.node.expr).lower >= 0)


def dim_of(formula: sympy.Expr, symbols: Symbols) -> Dim | None:
    """None if it has a symbol that is not known yet, or goes through floats."""
    if formula.is_Integer:
        return int(formula)
    if formula.is_Symbol or formula in symbols:
        return symbols.get(formula)
    kind = type(formula).__name__
    if kind not in _OPERATIONS and kind not in ("Pow", "PowByNatural"):
        return None
    parts = [dim for part in formula.args if (dim := dim_of(part, symbols)) is not None]
    if len(parts) < len(formula.args):
        return None
    if kind in _OPERATIONS:
        return reduce(_OPERATIONS[kind], parts)
    base, power = parts
    return reduce(operator.mul, [base] * power) if isinstance(power, int) and power > 0 else None
