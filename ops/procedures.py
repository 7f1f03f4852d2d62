"""Loops that the lowerings of sorts, scans and scatters share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tvmscript import arith, te
from tvmscript.ir.tir import ForKind
from tvmscript.ir.types import Dims
from tvmscript.tir.builder import Builder


@contextmanager
def independent(builder: Builder, extents: Dims) -> Iterator[tuple[Any, ...]]:
    """Every index of a grid, in any order and on any thread."""
    if not extents:
        yield ()
        return
    with builder.loop(arith.product(extents), "row", ForKind.PARALLEL) as row:
        yield tuple(builder.bind("i", index) for index in te.unflatten_index(row, extents))


def increment(builder: Builder, target: Any, amount: Any = 1) -> None:
    builder.store(target, target + te.cast(amount, target.dtype))
