"""TVM's module `sym`."""

from __future__ import annotations

from typing import TypeVar

from tvmscript.aliases import late_attributes
from tvmscript.arith import analyzer
from tvmscript.arith.simplifier import Options, Simplifier
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.prim import Comparison, Logical, Not

T = TypeVar("T")
_WITHOUT_OVERFLOW = Options(transitively_prove_inequalities=True)


class Analyzer(analyzer.Analyzer):
    def bind(self, var: Var, expr: int | Expr | Range, allow_override: bool = False) -> None:  # type: ignore[override]
        """Take `var` to lie in a range, or to have a value. This replaces what was known of it."""
        super().bind(var, expr, 1)

    def simplify(self, expr: T, steps: int = 2) -> T:
        """A condition comes out as StmtSimplify writes it."""
        simpler = super().simplify(expr)
        is_condition = isinstance(simpler, Comparison | Logical | Not)
        return Simplifier(_WITHOUT_OVERFLOW).simplified(simpler) if is_condition else simpler

    rewrite_simplify = canonical_simplify = simplify


__getattr__ = late_attributes(__name__, {}, otherwise="arith")
