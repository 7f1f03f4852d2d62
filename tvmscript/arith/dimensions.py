"""The form in which a computed dimension appears in a type.

Types compare structurally, and TVM's dumps state the types that it inferred, so a dimension has to
come out as TVM writes it. That is less reduced than the normal form, which proofs go on using.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar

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

    def _operate(self, kind: type[prim.BinaryOp], a: Polynomial, b: Polynomial) -> Polynomial:
        is_symbolic = a.constant is None and b.constant is None
        if kind is prim.Mul and is_symbolic and len(a) * len(b) > 1:
            return self._atom(kind, a, b)
        if kind in (prim.Min, prim.Max) and is_symbolic and a.plus(b, -1).constant is None:
            return self._atom(kind, a, b)
        if kind is prim.FloorDiv and len(b) == 1:
            factors, divisor = next(iter(b.items()))
            quotient, rest = a.split(factors, 1)
            return self._atom(kind, a, b) if rest else self._quotient(quotient, divisor)
        moved = self._moved_inside(a, b, kind) if kind in (prim.Add, prim.Sub) else None
        return super()._operate(kind, a, b) if moved is None else moved

    def _quotient(self, a: Polynomial, divisor: int) -> Polynomial:
        """`(n * 2 + 1) // 4` is `n // 2`, but `(n * 2 + 3) // 4` and `n * 6 // 4` stay."""
        constant = a.get((), 0)
        terms = a.plus(-constant)
        scale = math.gcd(*(value for value in terms.values() if value % divisor))
        is_aligned = constant % divisor < scale or abs(constant) == scale
        if scale and divisor > 0 and divisor % scale == 0 and is_aligned:
            a, divisor = terms.split((), scale)[0].plus(constant // scale), divisor // scale
        return self._divide(a, Polynomial.of(divisor), remainder=False)

    def _divide_in_steps(self, a: Polynomial, divisor: int, remainder: bool) -> Polynomial | None:
        is_nested = self._sole_atom(a.plus(-a.get((), 0))) is not None
        return super()._divide_in_steps(a, divisor, remainder) if remainder or is_nested else None

    def _moved_inside(
        self, a: Polynomial, b: Polynomial, kind: type[prim.BinaryOp]
    ) -> Polynomial | None:
        """A sum or a difference as one `min` or `max`, where a term then cancels."""
        inner = self._sole_atom(a if kind is prim.Add else b)
        if inner is None or inner.kind not in (prim.Min, prim.Max):
            return None
        first, second = inner.operands
        if kind is prim.Add:
            if inner.kind is prim.Max and b.constant and first.get((), 0) == -b.constant:
                return self._atom(prim.Max, first.plus(b), second.plus(b))  # max(n - 1, 0) + 1
        elif inner.kind is prim.Min and a in inner.operands:  # n - min(c, n)
            gap = self._operate(prim.Sub, a, second if first == a else first)
            return self._operate(prim.Max, gap, Polynomial())
        elif inner.kind is prim.Max and a.constant is None and a.plus(first, -1).constant:
            # n - max(n - 1, 0)
            return self._operate(prim.Min, a.plus(first, -1), a.plus(second, -1))
        return None
