"""Dividing by a symbolic size with a multiplication, since a GPU has no integer divider.

A divisor that is the same for all threads is known at launch. The host then passes the kernel its
reciprocal in fixed point, as in Granlund and Montgomery's "Division by invariant integers".
"""

from __future__ import annotations

from collections.abc import Collection, Hashable

from tvmscript.arith import Analyzer
from tvmscript.backend.graph.indexing import has_checks
from tvmscript.ir import prim, tir
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.tir.unblock import reads_memory

_MOST_ARGUMENTS = 511  # That a kernel has room for, after its fault. A divisor takes two.


class Divisors:
    """The divisors in `nest` that depend only on the kernel's `parameters`."""

    def __init__(self, nest: tir.Stmt, parameters: Collection[Var]) -> None:
        self._parameters, self._facts = set(parameters), Analyzer()
        self.found: list[Expr] = []
        self._numbers: dict[Hashable, int] = {}
        for part in walk(nest, outside_variables):
            if not isinstance(part, prim.BinaryOp):
                continue
            key = self._key(part)
            has_room = len(parameters) + 2 * (len(self.found) + 1) <= _MOST_ARGUMENTS
            if key is not None and key not in self._numbers and has_room:
                self._numbers[key] = len(self.found)
                self.found.append(part.b)

    def _key(self, part: prim.BinaryOp) -> Hashable | None:
        if not isinstance(part, prim.FloorDiv | prim.FloorMod) or part.dtype is not INT64:
            return None
        divisor = part.b
        if divisor.is_closed or reads_memory(divisor) or has_checks(divisor):
            return None
        is_uniform = self._parameters.issuperset(variables(divisor))
        return self._facts.polynomial(divisor).key if is_uniform else None

    def number_of(self, division: prim.BinaryOp) -> int | None:
        """Where the divisor of `division` is in `found`."""
        return self._numbers.get(self._key(division))
