"""One vector's worth of stores, with what a C compiler vectorises poorly staged through arrays:
narrow numbers, bools, small tables, gathers within a row, and loads of every so-many-th element."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeGuard

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.lanes import (
    NARROW,
    address_of,
    conversion,
    is_side_by_side,
    looked_up,
    macro,
    narrowing_store,
    unrounded,
    vector_at,
    wide,
    widened,
    widened_vector,
)
from tvmscript.backend.graph.decoding import is_byte
from tvmscript.backend.graph.indexing import has_checks, is_constant, stride, swapped
from tvmscript.backend.kernel_builder import Store, is_unconditional
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import BOOL, FLOAT32, INT32, INT64
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, post_order, variables, walk
from tvmscript.ir.types import as_dim

_STRIDES = (2, 3, 4)
_NEAR_LANES = 16  # See gather_near in vectors.h.
_COSTLY = frozenset(["exp", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos"])


def needs_staging(b: CpuBuilder, stores: Sequence[Store], lane: Var) -> bool:
    """Whether there are narrow floats, narrow integers beside wider data, or strided loads."""
    parts = (x for x in walk(stores, outside_variables) if isinstance(x, BufferLoad | prim.Cast))
    dtypes = {x.dtype for x in parts if x.dtype.is_float or x.dtype.bits < 64}
    if not NARROW.isdisjoint(dtypes) and any(x.is_float or x.bits == 32 for x in dtypes):
        return True
    values = list(walk([value for _, value in stores], is_unconditional))
    steps = [_step(b, part, lane) for part in values]
    if any(_places(b, part, lane) is not None for part in values):
        return True
    if FLOAT32 in dtypes and any(_is_row_of_bools(part, b, lane) for part in values):
        return True
    is_costly = any(prim.intrinsic_name(part) in _COSTLY for part in values)
    return any(step in _STRIDES or (is_costly and _is_wide(step)) for step in steps)


def _is_wide(step: int | None) -> bool:
    """Given such a stride, a compiler may leave the whole loop scalar, costly functions and all."""
    return step is not None and abs(step) > _STRIDES[-1]


def _step(b: CpuBuilder, part: object, lane: Var) -> int | None:
    """How far apart the elements of neighbouring lanes are, if they fit lanes of 32 bits."""
    if not (
        isinstance(part, BufferLoad) and wide(part.dtype).bits == 32 and len(part.indices) == 1
    ):
        return None
    step = stride(part.indices[0], lane, b.facts)
    return step if type(step) is int else None


def _table_entry(b: CpuBuilder, part: Node, lane: Var) -> BufferLoad | None:
    """If `part` widens a byte that data picks from a table with one for each byte: that entry."""
    entry = part.value if isinstance(part, prim.Cast) and part.dtype is INT32 else None
    if not (isinstance(entry, BufferLoad) and is_byte(entry)):
        return None
    is_table = is_constant(as_dim(entry.buffer.shape[0]), 1 << 8)
    return entry if is_table and _step(b, entry, lane) is None else None


def _is_row_of_bools(part: Node, b: CpuBuilder, lane: Var) -> TypeGuard[BufferLoad]:
    if not (isinstance(part, BufferLoad) and part.dtype is BOOL):
        return False
    return is_side_by_side(part, lane, b.facts)


def _places(b: CpuBuilder, part: Node, lane: Var) -> BufferLoad | None:
    """If `part` is a word at the place in its row that a table has for each lane: that entry."""
    if not (isinstance(part, BufferLoad) and part.dtype.bits == 32 and b.hardware.has_masks):
        return None
    inside = (x for x in walk(part.indices, outside_variables) if isinstance(x, BufferLoad))
    entries = [x for x in inside if lane in set(variables(x))]
    if len(entries) != 1 or entries[0].dtype is not INT64 or has_checks(part):
        return None
    place = Var("place", INT64)
    index = swapped(part.indices[0], {id(entries[0]): place})
    is_in_row = is_constant(stride(index, place, b.facts), 1) and lane not in set(variables(index))
    return entries[0] if is_in_row and is_side_by_side(entries[0], lane, b.facts) else None


def _gathered(b: CpuBuilder, element: BufferLoad, entry: BufferLoad, lane: Var) -> Expr:
    row = b.at(swapped(element, {id(entry): scalars.constant(0, INT64)}))
    room, places = row.buffer.shape[0] - row.indices[0], address_of(b.at(entry, {lane: 0}))
    return macro("gather_near", row.dtype.with_lanes(_NEAR_LANES), address_of(row), room, places)


def _strided(b: CpuBuilder, first: BufferLoad, step: int, lanes: int) -> Expr:
    """From whole vectors. The last one ends with the last element, so nothing past it is read."""
    starts = [min(at * lanes, (lanes - 1) * (step - 1)) for at in range(step)]
    vectors = [widened_vector(b.at(first.buffer[first.indices[0] + at]), lanes) for at in starts]
    taken = vectors[0]
    for number, (start, vector) in enumerate(zip(starts, vectors)):
        own = range(number * lanes, (number + 1) * lanes)
        before = step if number == 1 else 1  # The first two vectors are thinned out together.
        chosen = [
            lanes + at * step - start if at * step in own else at * before % lanes
            for at in range(lanes)
        ]
        taken = prim.Shuffle([taken, vector], chosen) if number else taken
    return taken


def store_staged(b: CpuBuilder, stores: Sequence[Store], lane: Var, lanes: int) -> None:
    """`stores` at so many values of `lane` from zero on."""

    def is_narrow(part: object) -> TypeGuard[BufferLoad]:
        return isinstance(part, BufferLoad) and part.dtype in NARROW

    def first(part: object) -> BufferLoad | None:
        """Of narrow elements that follow one another."""
        return b.at(part, {lane: 0}) if is_narrow(part) and _step(b, part, lane) == 1 else None

    def array_of(vector: Expr) -> Expr:
        array = b.allocate("wide", [lanes], vector.dtype.element)
        b.store(vector_at(array[0], lanes), vector)
        return array[lane]

    store_all = partial(b.store_lanes, lane=lane, count=lanes)
    values = [scalars.cast(value, target.dtype) for target, value in stores]
    given: dict[int, Expr] = {}
    for part in walk(values, is_unconditional):
        if (start := first(part)) is not None:
            given[id(part)] = array_of(widened_vector(start, lanes))
        elif _is_row_of_bools(part, b, lane):
            flags = macro("load_uint8", INT32.with_lanes(lanes), address_of(b.at(part, {lane: 0})))
            given[id(part)] = scalars.cast(array_of(flags), BOOL)
        elif isinstance(part, BufferLoad) and (step := _step(b, part, lane)) in _STRIDES:
            given[id(part)] = array_of(_strided(b, b.at(part, {lane: 0}), step or 1, lanes))
        elif lanes == _NEAR_LANES and (entry := _places(b, part, lane)) is not None:
            assert isinstance(part, BufferLoad)
            given[id(part)] = array_of(_gathered(b, part, entry, lane))
        elif isinstance(part, BufferLoad) and _is_wide(_step(b, part, lane)):
            array = b.allocate("wide", [lanes], wide(part.dtype))
            store_all([(array[lane], scalars.cast(part, array.dtype))])
            given[id(part)] = array[lane]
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
        elif (entry := _table_entry(b, part, lane)) is not None:
            array = b.allocate("wide", [lanes], INT32)
            store_all([(array[lane], scalars.cast(swapped(entry.indices[0], done), INT32))])
            done[id(part)] = array_of(looked_up(entry.buffer, vector_at(array[0], lanes)))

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
