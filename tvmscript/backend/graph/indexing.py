"""Index arithmetic inside formulas: simplifying it, and asking how an address moves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import TypeAlias, TypeVar

from tvmscript.arith import Analyzer, product
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, PrimType, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.node import Node, node
from tvmscript.ir.traversal import (
    children,
    outside_variables,
    post_order,
    refolded,
    rewrite,
    variables,
    walk,
)
from tvmscript.ir.types import Dim, Dims, as_dim, dim_expr

Loop: TypeAlias = tuple[Var, Dim]  # A variable that counts from zero, and its extent.
Loops: TypeAlias = tuple[Loop, ...]
Point: TypeAlias = dict[Var, Dim]  # A value for each of some variables.
Formulas = TypeVar("Formulas")  # An expression, or tuples and lists of them.

TYPICAL_SIZE = 128  # What a symbolic dimension counts as when choices are weighed.
TYPICAL_SIDE = 256  # Of the image that a network is given.
_INDEX_TYPES = (PrimType(INT64), PrimType(BOOL))
_INDEX_OPERATIONS = (prim.BinaryOp, prim.Not, prim.Select)
_DIVISIONS = (prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod)


@node
class Datum(Var):
    """A variable that stands for data. Data may overflow, so nothing is proved about it."""


def extents(loops: Iterable[Loop]) -> Dims:
    return tuple(extent for _, extent in loops)


def points(loops: Iterable[Loop]) -> Dim:
    return product(extents(loops))


def knowing(sizes: Iterable[Var], loops: Iterable[Loop] = ()) -> Analyzer:
    """An analyzer that knows that `sizes` are not negative, and the ranges of `loops`."""
    facts = Analyzer()
    for size in sizes:
        facts.bind(size, 0)
    for var, extent in loops:
        facts.bind(var, 0, extent)
    return facts


def simplified(formulas: Formulas, facts: Analyzer) -> Formulas:
    """`formulas` with their arithmetic on indices simplified, and that on data left as it is."""
    plain: set[int] = set()
    for part in post_order(formulas, outside_variables):
        if isinstance(part, prim.IntImm | Var):
            if part.ty in _INDEX_TYPES and not isinstance(part, Datum):
                plain.add(id(part))
        elif isinstance(part, _INDEX_OPERATIONS):
            is_index = part.ty in _INDEX_TYPES
            if is_index and all(id(child) in plain for child in children(part)):
                plain.add(id(part))

    def rule(part: Node) -> Node:
        return facts.simplify(part) if id(part) in plain and not part.is_closed else refolded(part)

    return rewrite(formulas, rule, lambda part: id(part) not in plain and outside_variables(part))


def replaced(formulas: Formulas, point: Mapping[Var, Dim]) -> Formulas:
    """`formulas` with the variables of `point` replaced. Buffers stay the objects that they are."""

    def rule(part: Node) -> Node:
        return dim_expr(point.get(part, part)) if isinstance(part, Var) else refolded(part)

    return rewrite(formulas, rule, outside_variables) if point else formulas


def swapped(formulas: Formulas, parts: Mapping[int, Expr]) -> Formulas:
    """`formulas` with other expressions in place of some `parts`, which are given by their ids."""
    return rewrite(
        formulas,
        lambda part: parts.get(id(part), part),
        lambda part: id(part) not in parts and outside_variables(part),
    )


def stride(address: Expr, var: Var, facts: Analyzer) -> Dim | None:
    """How far `address` moves with each step of `var`, if that is always the same."""
    line = facts.linear(address, var)
    return None if line is None else as_dim(line[1])


def cuts(formulas: object, var: Var, extent: Dim, facts: Analyzer) -> list[Dim]:
    """The values of `var` at which a choice changes, as in a concatenation, in order. One whose
    place among the others is not known is left out."""
    found: list[Dim] = [0, extent]
    for part in walk(formulas, outside_variables):
        if not (isinstance(part, prim.LT | prim.GE) and part.a.dtype is INT64):
            continue
        line = facts.linear(part.a - part.b, var)
        if line is None or not is_constant(as_dim(line[1]), 1) or not _is_index(line[0]):
            continue
        cut = as_dim(facts.simplify(-line[0]))
        if not any(facts.can_prove_equal(cut, each) for each in found):
            between = (facts.can_prove((a <= cut) & (cut <= b)) for a, b in pairwise(found))
            if place := next((at for at, is_here in enumerate(between, 1) if is_here), None):
                found.insert(place, cut)
    return found[1:-1]


def _is_index(formula: Expr) -> bool:
    """Whether `formula` is arithmetic on indices that reads no data and cannot fail."""
    parts = walk(formula, outside_variables)
    is_plain = all(
        isinstance(part, (Var, PrimType, prim.IntImm, *_INDEX_OPERATIONS)) for part in parts
    )
    return is_plain and not has_checks(formula)


def is_check(part: Node) -> bool:
    """Whether evaluating `part` may be an error, as a division by a variable is."""
    is_division = isinstance(part, _DIVISIONS) and not part.b.is_closed
    return is_division or prim.intrinsic_name(part) == "call_extern"


def has_checks(formulas: object) -> bool:
    return any(map(is_check, walk(formulas, outside_variables)))


def is_constant(dim: Dim | None, value: Dim | None) -> bool:
    return type(dim) is int and type(value) is int and dim == value


def is_static(dims: Iterable[Dim]) -> bool:
    return all(type(dim) is int for dim in dims)


def without_unknown_batch(dims: Dims) -> Dims:
    """For a guess at a size, since a batch of unknown size is likely to be small."""
    return dims if is_static(dims[:1]) else dims[1:]


def estimate(dims: Iterable[Dim | None]) -> int:
    """The number of points in a box, or a guess at it."""
    return math.prod(dim if type(dim) is int else TYPICAL_SIZE for dim in dims)


def typical(dims: Iterable[Dim], size: int = TYPICAL_SIZE) -> int:
    """As `estimate`, but it guesses each variable, and so is the same for a box reshaped."""
    dims = tuple(dims)
    return estimate(map(as_dim, replaced(dims, dict.fromkeys(variables(dims), size))))
