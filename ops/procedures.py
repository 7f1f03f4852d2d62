"""Loops that the lowerings of sorts, scans, scatters and recurrences share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tvmscript import arith, te
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dim, Dims
from tvmscript.tir.builder import Builder

THREADS = "tvmscript_threads"  # An external call by name only: how many share a parallel loop.


class Registers(NamedTuple):
    """The vector registers that a procedure may count on. Compilers do badly with wider vectors."""

    size: int = 0  # Bytes. A GPU has only scalars, and so has code for any target.
    number: int = 16


_registers = ContextVar("registers", default=Registers())  # noqa: B039
registers = _registers.get
_is_for_gpu = ContextVar("is_for_gpu", default=False)
is_for_gpu = _is_for_gpu.get  # If so, a long row needs an algorithm that many threads can share.


@contextmanager
def lowering_for(target: Registers, is_gpu: bool) -> Iterator[None]:
    tokens = _registers.set(target), _is_for_gpu.set(is_gpu)
    try:
        yield
    finally:
        _registers.reset(tokens[0])
        _is_for_gpu.reset(tokens[1])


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


def leading_count(b: Builder, length: Dim, holds: Callable[[Expr], Expr]) -> Expr:
    """A binary search: how many positions below `length` come before the first at which `holds`
    is false. The steps depend on the length alone, so no branch depends on the data."""
    low, size = b.variable("low", 0, INT64), b.variable("size", length + 1, INT64)
    with b.repeat_while(size > 1):
        half = b.bind("half", size >> 1)
        increment(b, low, te.select(holds(low + half - 1), half, 0))
        increment(b, size, -half)
    return low
