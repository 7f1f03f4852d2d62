"""Computed dimensions, written the way that TVM writes them.

Types compare structurally, so an inferred `(h - 3) // 2 + 1` must not come out as the equal
`(h + 1) // 2 - 1`, which is the form that `arith.simplify` needs for its proofs.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tvmscript.ir import prim
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.types import Dim, as_dim, dim_expr


class _Sum(NamedTuple):
    """Multiples of expressions that are not sums, and a constant."""

    terms: list[tuple[Any, int]]
    constant: int

    @staticmethod
    def of(dim: Dim) -> _Sum:
        terms: list[tuple[Any, int]] = []
        constant, pending = 0, [(dim_expr(dim), 1)]
        while pending:
            expr, scale = pending.pop()
            if isinstance(expr, prim.IntImm):
                constant += expr.value * scale
            elif isinstance(expr, prim.Add | prim.Sub):
                pending += [(expr.b, scale if type(expr) is prim.Add else -scale), (expr.a, scale)]
            elif isinstance(expr, prim.Mul) and isinstance(expr.b, prim.IntImm):
                pending.append((expr.a, scale * expr.b.value))
            elif isinstance(expr, prim.Mul) and isinstance(expr.a, prim.IntImm):
                pending.append((expr.b, scale * expr.a.value))
            else:
                for at, (other, count) in enumerate(terms):
                    if structural_equal(other, expr):
                        terms[at] = other, count + scale
                        break
                else:
                    terms.append((expr, scale))
        return _Sum([term for term in terms if term[1]], constant)

    def written(self) -> Dim:
        """What is added comes before what is subtracted; among both, the constant is last."""
        total: Any = 0
        ordered = sorted(self.terms, key=lambda term: -term[1])
        for expr, scale in ordered:
            total = total + expr * scale if scale > 0 else total
        total = total + max(self.constant, 0)
        for expr, scale in ordered:
            total = total - expr * -scale if scale < 0 else total
        return as_dim(total - max(-self.constant, 0))


def tidied(dim: Dim) -> Dim:
    """`dim` with its like terms collected."""
    return dim if type(dim) is int else _Sum.of(dim).written()


def floor_divided(dim: Dim, divisor: int) -> Dim:
    """`dim // divisor`, with the terms that `divisor` divides taken out of the division."""
    if type(dim) is int:
        return dim // divisor
    terms, constant = _Sum.of(dim)
    rest = [(expr, scale) for expr, scale in terms if scale % divisor]
    kept = constant if rest and constant % divisor else 0
    whole = [(expr, scale // divisor) for expr, scale in terms if not scale % divisor]
    outside = _Sum(whole, (constant - kept) // divisor).written()
    return tidied(_quotient(_Sum(rest, kept), divisor) + outside) if rest else outside


def remainder(dim: Dim, divisor: int) -> Dim:
    """`dim % divisor`, without the terms that `divisor` divides."""
    terms, constant = _Sum.of(dim)
    rest = [(expr, scale) for expr, scale in terms if scale % divisor]
    return _Sum(rest, constant % divisor).written() % divisor


def _quotient(dividend: _Sum, divisor: int) -> Dim:
    """Two divisions are one: `(x // 2 + 1) // 3` is `(x + 2) // 6`. A common factor cancels, but
    only beside the constants where it does in TVM."""
    common = math.gcd(divisor, *(scale for _, scale in dividend.terms))
    if common > 1 and (0 <= dividend.constant < divisor or dividend.constant % divisor < common):
        return floor_divided(floor_divided(dividend.written(), common), divisor // common)
    (inner, scale), *others = dividend.terms
    if not others and scale == 1 and isinstance(inner, prim.FloorDiv):
        first = as_dim(inner.b)
        if type(first) is int and first > 0:
            return tidied(inner.a + dividend.constant * first) // (first * divisor)
    return dividend.written() // divisor
