"""How a reduction's running total is kept."""

from __future__ import annotations

from typing import Any

from tvmscript.backend.indexing import Datum
from tvmscript.backend.stages import Stage
from tvmscript.ir import prim
from tvmscript.ir.core import Expr
from tvmscript.ops.tensor.sort_algorithms import Ranking

_WIDE_FLOATS = ("float32", "float64")


class Total:
    """A total as the reduction states it, with products added in one step."""

    def __init__(self, stage: Stage) -> None:
        self.reducer, self.dtype = stage.reducer, stage.term.dtype
        self.start: Expr = stage.reducer.identity
        self.may_repeat_terms = _extreme_kind(stage) is not None

    def merged(self, a: Expr, b: Expr) -> Expr:
        return self.reducer.combine(a, b)

    def of(self, term: Expr) -> Expr:
        """The total of one term."""
        return term

    def plus(self, total: Expr, term: Expr) -> Expr:
        if self.reducer.is_sum and isinstance(term, prim.Mul) and term.dtype in _WIDE_FLOATS:
            return prim.intrinsic("fma", term.dtype, term.a, term.b, total)
        return self.merged(total, self.of(term))

    def result(self, total: Expr) -> Expr:
        return total


class _Extreme(Total):
    """The greatest or least float, kept as its rank among the floats.

    Comparing ranks is one instruction, where the rules for NaN and zeros make floats take six.
    """

    def __init__(self, stage: Stage, kind: Any) -> None:
        super().__init__(stage)
        self.kind, self.ranking = kind, Ranking(self.dtype, nan_is_greatest=kind is prim.Max)
        self.dtype, self.start = self.ranking.dtype, self.of(self.start)

    def merged(self, a: Expr, b: Expr) -> Expr:
        return self.kind(a, b)

    def of(self, term: Expr) -> Expr:
        return self.ranking.rank(term)

    def result(self, total: Expr) -> Expr:
        return self.ranking.value(total)


def _extreme_kind(stage: Stage) -> Any:
    """`Min` or `Max`, if that is all that the reduction does."""
    a, b = Datum("a", stage.term.ty), Datum("b", stage.term.ty)
    both = stage.reducer.combine(a, b)
    is_extreme = isinstance(both, prim.Min | prim.Max) and {both.a, both.b} == {a, b}
    return type(both) if is_extreme else None


def total_of(stage: Stage) -> Total:
    kind = _extreme_kind(stage)
    return _Extreme(stage, kind) if kind and stage.term.dtype in _WIDE_FLOATS else Total(stage)
