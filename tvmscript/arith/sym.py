"""TVM's module `sym`."""

from __future__ import annotations

from tvmscript.aliases import late_attributes
from tvmscript.arith import analyzer
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Expr, Var


class Analyzer(analyzer.Analyzer):
    def bind(self, var: Var, expr: int | Expr | Range, allow_override: bool = False) -> None:  # type: ignore[override]
        """Take `var` to lie in a range, or to have a value. This replaces what was known of it."""
        super().bind(var, expr, 1)


__getattr__ = late_attributes(__name__, {}, otherwise="arith")
