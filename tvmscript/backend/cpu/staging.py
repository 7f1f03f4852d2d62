"""One vector's worth of stores that read or write narrow numbers, staged through wide arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import (
    NARROW,
    conversion,
    narrowing_store,
    unrounded,
    vector_at,
    wide,
    widened,
    widened_vector,
)
from tvmscript.backend.graph.indexing import is_constant, replaced, stride, swapped
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.traversal import outside_variables, post_order, variables, walk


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

    def array_of(vector: Expr) -> Expr:
        array = b.allocate("wide", [lanes], vector.dtype.element)
        b.store(vector_at(array[0], lanes), vector)
        return array[lane]

    def store_all(own: Sequence[Store]) -> None:
        with b.counting(lanes, "lane", tir.ForKind.VECTORIZED) as position:
            b.store_all(replaced(own, {lane: position}))

    values = [scalars.cast(value, target.dtype) for target, value in stores]
    given: dict[int, Expr] = {}
    for part in walk(values, is_unconditional):
        if (start := first(part)) is not None:
            given[id(part)] = array_of(widened_vector(start, lanes))
        elif is_narrow(part) and lane not in set(variables(part)):
            given[id(part)] = b.bind("wide", scalars.cast(part, wide(part.dtype)))
    values = [unrounded(widened(x, given), target.dtype) for x, (target, _) in zip(values, stores)]

    # A conversion is a few instructions on the whole vector, between two loops over its lanes.
    done: dict[int, Expr] = {}
    for part in post_order(values, is_unconditional):
        if narrowing := conversion(part):
            array = b.allocate("wide", [lanes], FLOAT32)
            store_all([(array[lane], swapped(narrowing[0], done))])
            done[id(part)] = array_of(narrowing[1](vector_at(array[0], lanes)))

    staged: list[Store] = []
    last: list[Expr] = []
    for (target, _), value in zip(stores, swapped(values, done)):
        if (start := first(target)) is None:
            staged.append((target, scalars.cast(value, target.dtype)))
        else:
            array = b.allocate("wide", [lanes], value.dtype)
            staged.append((array[lane], value))
            last.append(narrowing_store(start, vector_at(array[0], lanes)))
    store_all(staged)
    for store in last:
        b.emit(tir.Evaluate(store))
