"""An analyzer that remembers the conditions which hold at a place in a program."""

from __future__ import annotations

from typing import Self

from tvmscript.arith.analyzer import Analyzer
from tvmscript.arith.polynomial import Polynomial
from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Condition, Expr, PrimType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.traversal import outside_variables, walk

OPPOSITES: dict[type, type[prim.Comparison]] = {
    prim.EQ: prim.NE, prim.NE: prim.EQ, prim.LT: prim.GE, prim.GE: prim.LT, prim.LE: prim.GT,
    prim.GT: prim.LE,
}  # fmt: skip
# The signs of `a - b` for which each comparison holds.
SIGNS: dict[type, set[int]] = {
    prim.LT: {-1}, prim.EQ: {0}, prim.GT: {1}, prim.LE: {-1, 0}, prim.NE: {-1, 1}, prim.GE: {0, 1},
}  # fmt: skip
_MOST_CHAINS = 200  # That one proof may try.


def is_index(expr: object) -> bool:
    """Whether `expr` is one signed integer, which is what an analyzer reasons about."""
    ty = getattr(expr, "ty", None)
    return type(ty) is PrimType and ty.dtype.kind == "int" and ty.dtype.lanes == 1


def is_fixed(root: object) -> bool:
    """Whether an expression has one value wherever its variables are in scope."""
    parts = walk(root, outside_variables)
    return not any(isinstance(part, BufferLoad | prim.PrimCall) for part in parts)


def operand_of(name: str, call: object) -> Expr | None:
    """The argument, if `call` calls the intrinsic `name`."""
    if isinstance(call, prim.PrimCall) and prim.intrinsic_name(call) == name:
        return call.args[0]
    return None


def _unhinted(condition: Condition) -> Condition:
    likely = operand_of("likely", condition)
    return condition if likely is None else likely


class Facts(Analyzer):
    """A proof uses the ranges of variables and one relation between several of them.

    With `chains` it may use any number of relations. Those are proofs about whole numbers, so
    then the arithmetic is taken not to overflow.
    """

    def __init__(self, chains: bool = False) -> None:
        super().__init__(wraps=not chains)
        self._chains = chains
        self._relations: tuple[Polynomial, ...] = ()  # None is negative.
        self._nonzero: tuple[Polynomial, ...] = ()
        self._others: tuple[tuple[Expr, bool], ...] = ()

    def assuming(self, condition: Condition, holds: bool = True) -> Self:
        """Parts that read memory are left out, since a store would outdate them."""
        known, pending = self.clone(), [(condition, holds)]
        while pending:
            fact, is_true = pending.pop()
            fact = _unhinted(fact)
            if isinstance(fact, prim.Not):
                pending.append((fact.a, not is_true))
            elif isinstance(fact, prim.And if is_true else prim.Or):
                pending += (fact.b, is_true), (fact.a, is_true)
            elif isinstance(fact, Expr) and is_fixed(fact):
                known._add(fact, is_true)
        return known

    def _add(self, fact: Expr, is_true: bool) -> None:
        if not (isinstance(fact, prim.Comparison) and is_index(fact.a)):
            self._others += ((fact, is_true),)
            return
        kind = type(fact) if is_true else OPPOSITES[type(fact)]
        if kind is prim.NE:
            self._nonzero += (self._gap(fact),)
        for margin in self._margins(kind, fact):
            self._relations += (margin,)
            if len(margin.keys() - {()}) == 1:
                self._learn(margin)
        self._forget_operations()

    def _gap(self, test: prim.Comparison) -> Polynomial:
        return self.polynomial(test.a).plus(self.polynomial(test.b), -1)

    def _follows(self, margin: Polynomial) -> bool:
        """Whether `margin` is never negative, because it is a sum of what is not."""
        rests, seen = [margin], {margin.key}
        for rest in rests:
            if self._nonnegative(rest):
                return True
            if len(rests) < _MOST_CHAINS and (self._chains or rest is margin):
                for known in self._relations:
                    cancels = any(term and rest.get(term) == scale for term, scale in known.items())
                    if cancels and (less := rest.plus(known, -1)).key not in seen:
                        seen.add(less.key)
                        rests.append(less)
        return False

    def _is_zero(self, value: Polynomial) -> bool:
        return self._follows(value) and self._follows(Polynomial().plus(value, -1))

    def signs(self, test: prim.Comparison) -> set[int]:
        """Those that `test.a - test.b` may have."""
        gap = self._gap(test)
        possible = {0}
        for sign in (1, -1):
            towards = Polynomial().plus(gap, sign)
            if self._follows(towards.plus(-1)):
                return {sign}
            if not self._follows(towards):
                possible.add(-sign)
            if any(self._is_zero(towards.plus(each, -1)) for each in self._nonzero):
                possible.discard(0)
        return possible

    def decide(self, condition: Condition) -> bool | None:
        condition = _unhinted(condition)
        for fact, is_true in self._others:
            if structural_equal(fact, condition):
                return is_true
        if not (isinstance(condition, prim.Comparison) and is_index(condition.a)):
            return super().decide(condition)
        possible, wanted = self.signs(condition), SIGNS[type(condition)]
        return True if possible <= wanted else False if possible.isdisjoint(wanted) else None

    def _opaque(self, expr: Expr) -> Polynomial:
        value = super()._opaque(expr)
        if type(expr) is prim.LShift and is_index(expr):
            (low, high), (least, most) = map(self.constant_bounds, (expr.a, expr.b))
            if low is None or high is None or least is None or most is None:
                return value
            if min(low, least) >= 0 and 0 <= most < expr.dtype.bits - high.bit_length():
                self._learn(value.plus(-(low << min(least, most))))
                self._learn(Polynomial.of(high << most).plus(value, -1))
        return value
