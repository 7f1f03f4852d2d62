"""Loops that the lowerings of sorts, scans, scatters and recurrences share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tvmscript import arith, te
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dims
from tvmscript.tir.builder import Builder

THREADS = "tvmscript_threads"  # An external call by name only: how many share a parallel loop.


class Registers(NamedTuple):
    """The vector registers that a procedure may count on. Compilers do badly with wider vectors."""

    size: int = 0  # Bytes. A GPU has only scalars, and so has code for any target.
    number: int = 16


_registers = ContextVar("registers", default=Registers())  # noqa: B039
registers = _registers.get


@contextmanager
def lowering_for(target: Registers) -> Iterator[None]:
    token = _registers.set(target)
    try:
        yield
    finally:
        _registers.reset(token)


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
