"""The form in which a computed dimension appears in a type.

Types compare structurally, and TVM's dumps state the types that it inferred, so a dimension has to
come out as TVM writes it. That is less reduced than the normal form, which proofs go on using.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tvmscript.arith.analyzer import Analyzer
from tvmscript.arith.polynomial import Polynomial
from tvmscript.ir import prim
from tvmscript.ir.core import Var

# Whether a variable is a dimension of some value in scope, as opposed to a scalar that may be
# negative. A builder sets this while it infers types.
is_size: ContextVar[Callable[[Var], bool]] = ContextVar("is_size", default=lambda _: False)


class DimensionWriter(Analyzer):
    """Simplifies, but keeps `(n + 1) * m`, `(n - 3) // 2 + 1` and `min(n, n + m)` as they are."""

    def _carries(self, divisor: int, remainder: bool) -> bool:
        return remainder and divisor > 0

    def _operate(self, kind: Any, a: Polynomial, b: Polynomial) -> Polynomial:
        is_symbolic = a.constant is None and b.constant is None
        if kind is prim.Mul and is_symbolic and len(a) * len(b) > 1:
            return self._atom(kind, a, b)
        if kind in (prim.Min, prim.Max) and is_symbolic and a.plus(b, -1).constant is None:
            return self._atom(kind, a, b)
        if kind is prim.FloorDiv and len(b) == 1:
            factors = next(iter(b))
            quotient, rest = a.split(factors, 1)
            if rest:
                return self._atom(kind, a, b)
            a, b = quotient, Polynomial.of(b[factors])
        subtracted = self._sole_atom(b) if kind is prim.Sub else None
        if subtracted and subtracted.kind is prim.Min and a in subtracted.operands:
            # `a - min(a, c)` is `max(a - c, 0)`.
            other = subtracted.operands[subtracted.operands[0] == a]
            return self._operate(prim.Max, self._operate(prim.Sub, a, other), Polynomial())
        if subtracted and subtracted.kind is prim.Max:
            gaps = [a.plus(operand, -1) for operand in subtracted.operands]
            if gaps[0].constant is not None and a.constant is None:
                return self._operate(prim.Min, *gaps)  # `n - max(n - 1, 0)` is `min(1, n)`.
        most = self._sole_atom(a) if kind is prim.Add and b.constant else None
        if most and most.kind is prim.Max and most.operands[0].get((), 0) == -b[()]:
            return self._atom(prim.Max, *(operand.plus(b) for operand in most.operands))
        return super()._operate(kind, a, b)
