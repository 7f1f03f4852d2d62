"""Loops that the lowerings of sorts, scans and scatters share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvmscript import arith, te
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dims
from tvmscript.tir.builder import Builder


@contextmanager
def independent(builder: Builder, extents: Dims) -> Iterator[tuple[Var, ...]]:
    """A parallel loop over every index of a grid. The iterations must not depend on each other."""
    if not extents:
        yield ()
        return
    with builder.loop(arith.product(extents), "row", ForKind.PARALLEL) as row:
        yield tuple(builder.bind("i", index) for index in te.unflatten_index(row, extents))


def increment(builder: Builder, target: Expr, amount: Scalar = 1) -> None:
    builder.store(target, target + te.cast(amount, target.dtype))
