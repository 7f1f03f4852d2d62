"""The form in which a reduction keeps its running value."""

from __future__ import annotations

from tvmscript.backend.graph.stages import Reduction
from tvmscript.backend.kernel_builder import accumulated
from tvmscript.ir import prim
from tvmscript.ir.core import Expr
from tvmscript.ops.tensor.sort_algorithms import Ranking


class Accumulator:
    """The value itself, as the reduction states it."""

    def __init__(self, stage: Reduction) -> None:
        self.stage, self.dtype, self.start = stage, stage.term.dtype, stage.reducer.identity
        self.may_repeat_terms = stage.reducer.extreme is not None

    def merged(self, a: Expr, b: Expr) -> Expr:
        return self.stage.reducer.combine(a, b)

    def plus(self, running: Expr, term: Expr) -> Expr:
        return accumulated(self.stage, running, term)

    def result(self, running: Expr) -> Expr:
        return running


class _Extreme(Accumulator):
    """The greatest or least float, kept as its rank among the floats.

    Comparing ranks is one instruction, where the rules for NaN and zeros make floats take six.
    """

    def __init__(self, stage: Reduction, kind: type[prim.BinaryOp]) -> None:
        super().__init__(stage)
        self.kind, self.ranking = kind, Ranking(self.dtype, nan_is_greatest=kind is prim.Max)
        self.dtype, self.start = self.ranking.dtype, self.ranking.rank(self.start)

    def merged(self, a: Expr, b: Expr) -> Expr:
        return self.kind(a, b)

    def plus(self, running: Expr, term: Expr) -> Expr:
        return self.kind(running, self.ranking.rank(term))

    def result(self, running: Expr) -> Expr:
        return self.ranking.value(running)


def accumulator_of(stage: Reduction) -> Accumulator:
    kind = stage.reducer.extreme if stage.term.dtype in ("float32", "float64") else None
    return _Extreme(stage, kind) if kind else Accumulator(stage)
