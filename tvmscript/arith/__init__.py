"""Symbolic integers. A question about them has three answers: True, False and None (unknown)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tvmscript.aliases import late_attributes
from tvmscript.arith.analyzer import Analyzer
from tvmscript.arith.dimensions import DimensionWriter
from tvmscript.arith.requirements import require
from tvmscript.ir.core import Condition
from tvmscript.ir.types import Dim, as_dim

__all__ = ["Analyzer", "decide", "equal", "product", "require", "same_dims", "simplify"]

__getattr__ = late_attributes(
    __name__, {"arith.intervals": "ConstIntBound", "ir.enumerations": "ProofStrength"}
)


def simplify(dim: Dim) -> Dim:
    """A dimension in the form that types hold: an int if it is constant."""
    return dim if type(dim) is int else as_dim(DimensionWriter(sizes=True).simplify(dim))


def decide(condition: Condition) -> bool | None:
    """Whether a condition on dimensions holds."""
    return condition if type(condition) is bool else Analyzer(sizes=True).decide(condition)


def equal(a: Dim, b: Dim) -> bool | None:
    """Whether two dimensions are equal."""
    if a is b or type(a) is type(b) is int:
        return a is b or bool(a == b)
    analyzer = Analyzer(sizes=True)
    return analyzer.can_prove_equal(a, b) or analyzer.decide(a == b)


def same_dims(a: Sequence[Dim] | None, b: Sequence[Dim] | None) -> bool:
    """Whether two shapes are known to be equal."""
    return a is not None and b is not None and len(a) == len(b) and all(map(equal, a, b))


def product(dims: Iterable[Dim]) -> Dim:
    """The product of dimensions, as written: from left to right."""
    return as_dim(math.prod(dims))
