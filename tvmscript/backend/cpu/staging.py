"""One vector's worth of stores that read or write narrow numbers, staged through wide arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import (
    NARROW,
    narrowing_store,
    unrounded,
    vector_at,
    wide,
    widened,
    widened_vector,
)
from tvmscript.backend.graph.indexing import is_constant, replaced, stride
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.traversal import outside_variables, variables, walk


def mixes_widths(stores: Sequence[Store]) -> bool:
    """Whether there are narrow floats, or narrow integers beside wider data."""
    parts = (x for x in walk(stores, outside_variables) if isinstance(x, BufferLoad | prim.Cast))
    dtypes = {x.dtype for x in parts if x.dtype.is_float or x.dtype.bits < 64}
    return not NARROW.isdisjoint(dtypes) and any(x.is_float or x.bits == 32 for x in dtypes)


def store_staged(b: CpuBuilder, stores: Sequence[Store], lane: Var, lanes: int) -> None:
    """`stores` at so many values of `lane` from zero on."""

    def is_narrow(part: object) -> TypeGuard[BufferLoad]:
        return isinstance(part, BufferLoad) and part.dtype in NARROW

    def first(part: object) -> BufferLoad | None:
        """Of narrow elements that follow one another."""
        if not (is_narrow(part) and len(part.indices) == 1):
            return None
        is_contiguous = is_constant(stride(part.indices[0], lane, b.facts), 1)
        return b.at(part, {lane: 0}) if is_contiguous else None

    values = [scalars.cast(value, target.dtype) for target, value in stores]
    given: dict[int, Expr] = {}
    for part in walk(values, is_unconditional):
        if (start := first(part)) is not None:
            stage = b.allocate("wide", [lanes], wide(start.dtype))
            b.store(vector_at(stage[0], lanes), widened_vector(start, lanes))
            given[id(part)] = stage[lane]
        elif is_narrow(part) and lane not in set(variables(part)):
            given[id(part)] = b.bind("wide", scalars.cast(part, wide(part.dtype)))
    staged: list[Store] = []
    narrowing: list[Expr] = []
    for (target, _), value in zip(stores, values):
        value = unrounded(widened(value, given), target.dtype)
        if (start := first(target)) is None:
            staged.append((target, scalars.cast(value, target.dtype)))
        else:
            stage = b.allocate("wide", [lanes], value.dtype)
            staged.append((stage[lane], value))
            narrowing.append(narrowing_store(start, vector_at(stage[0], lanes)))
    with b.counting(lanes, "lane", tir.ForKind.VECTORIZED) as position:
        b.store_all(replaced(staged, {lane: position}))
    for store in narrowing:
        b.emit(tir.Evaluate(store))
