"""Conditions on dimensions: an error where they are false, a run-time check where unknown."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tvmscript.arith.analyzer import Analyzer
from tvmscript.ir.core import Condition, Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim


class Requirement(NamedTuple):
    """`condition` must hold; `message` has a `{}` for each of `values`."""

    condition: Expr
    message: str
    values: tuple[Dim | str, ...]
    code: str = "shape-mismatch"


_deferred: ContextVar[list[Requirement] | None] = ContextVar("deferred", default=None)


def require(
    condition: Condition,
    message: str,
    *values: Dim | str,
    code: str = "shape-mismatch",
    sizes: bool = True,
) -> bool:
    """Raise if `condition` is false, and return whether it is known to be true.

    `message` has a `{}` for each of `values`, which are dimensions or text. Pass `sizes=False`
    for a condition on scalar operands, whose variables may be negative.
    """
    holds = condition if type(condition) is bool else Analyzer(sizes).decide(condition)
    if holds is False:
        raise IRError(code, message.format(*values))
    if holds is None and isinstance(condition, Expr) and (deferred := _deferred.get()) is not None:
        deferred.append(Requirement(condition, message, values, code))
    return holds is True


def are_collected() -> bool:
    return _deferred.get() is not None


@contextmanager
def collect_requirements() -> Iterator[list[Requirement]]:
    """Gather what `require` cannot decide, for a compiler to check when the program runs."""
    found: list[Requirement] = []
    token = _deferred.set(found)
    try:
        yield found
    finally:
        _deferred.reset(token)
