"""Index arithmetic inside formulas: simplifying it, and asking how an address moves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tvmscript.arith import Analyzer
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, PrimType, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.node import node
from tvmscript.ir.traversal import children, outside_variables, post_order, refolded, rewrite
from tvmscript.ir.types import Dim, as_dim, dim_expr

TYPICAL_SIZE = 128  # What a symbolic dimension counts as when choices are weighed.
_INDEX_TYPES = (PrimType(INT64), PrimType(BOOL))
_INDEX_OPERATIONS = (prim.BinaryOp, prim.Not, prim.Select)
_DIVISIONS = (prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod)


@node
class Datum(Var):
    """A variable that stands for data. Data may overflow, so nothing is proved about it."""


def tidied(expr: Any, facts: Analyzer) -> Any:
    """`expr` with its arithmetic on indices simplified, and that on data left as it is."""
    plain: set[int] = set()
    for part in post_order(expr, outside_variables):
        is_leaf = isinstance(part, prim.IntImm | Var) and not isinstance(part, Datum)
        if is_leaf or isinstance(part, _INDEX_OPERATIONS):
            is_index = part.ty in _INDEX_TYPES  # type: ignore[attr-defined]
            if is_index and (is_leaf or all(id(child) in plain for child in children(part))):
                plain.add(id(part))

    def rule(part: Any) -> Any:
        return facts.simplify(part) if id(part) in plain and not part.is_closed else refolded(part)

    return rewrite(expr, rule, lambda part: id(part) not in plain and outside_variables(part))


def replaced(formula: Any, point: Mapping[Var, Any]) -> Any:
    """`formula` with the variables of `point` replaced. Buffers stay the objects that they are."""

    def rule(part: Any) -> Any:
        if isinstance(part, Var):
            return dim_expr(point.get(part, part))
        return refolded(part)

    return rewrite(formula, rule, outside_variables) if point else formula


def stride(address: Expr, var: Var, facts: Analyzer) -> Dim | None:
    """How far `address` moves with each step of `var`, if that is always the same."""
    line = facts.linear(address, var)
    return None if line is None else as_dim(line[1])


def is_check(part: Any) -> bool:
    """Whether evaluating `part` may be an error, as a division by a variable is."""
    is_division = isinstance(part, _DIVISIONS) and not part.b.is_closed
    return is_division or prim.intrinsic_name(part) == "call_extern"


def is_constant(dim: Any, value: Any) -> bool:
    return type(dim) is int and dim == value


def is_static(dims: Iterable[Dim]) -> bool:
    return all(type(dim) is int for dim in dims)


def estimate(dims: Iterable[Dim]) -> int:
    """The number of points in a box, or a guess at it."""
    return math.prod(dim if type(dim) is int else TYPICAL_SIZE for dim in dims)
