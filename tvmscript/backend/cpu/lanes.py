"""Formulas over narrow numbers, rewritten for lanes of 32 bits.

A C compiler sizes a loop's vectors by the narrowest type in it, and converts between widths
poorly. So narrow numbers are widened as they are loaded, and narrowed as they are stored.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from tvmscript.arith import Analyzer
from tvmscript.backend.c.kernels import MACRO
from tvmscript.backend.graph.indexing import Datum, is_constant, replaced, simplified, stride
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var, prim_type
from tvmscript.ir.dtype import FLOAT32, HANDLE, INT32, INT64, VOID, DataType
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, rewrite, variables, walk
from tvmscript.ir.types import as_dim, dim_expr

_FLOAT16, _BFLOAT16 = DataType("float16"), DataType("bfloat16")
NARROW = frozenset([*map(DataType, ("int8", "uint8", "int16", "uint16")), _FLOAT16, _BFLOAT16])
_STAY_IN_RANGE = (prim.BitwiseAnd, prim.BitwiseOr, prim.BitwiseXor, prim.RShift, prim.Min, prim.Max)
_ARITHMETIC = (prim.Add, prim.Sub, prim.Mul, prim.LShift, *_STAY_IN_RANGE)


class NotVectorisable(Exception):
    """A formula has a step, or a load has a pattern, for which there is no vector instruction."""


def macro(name: str, dtype: DataType, *args: Expr) -> Expr:
    """A call of one of narrow.h."""
    kind = "call_extern" if dtype is VOID else "call_pure_extern"
    return prim.intrinsic(kind, dtype, MACRO + name, *args)


def address_of(element: Expr) -> Expr:
    return prim.intrinsic("address_of", HANDLE, element)


def wide(dtype: DataType) -> DataType:
    """The dtype of the lanes that hold values of `dtype`."""
    return dtype if dtype not in NARROW else FLOAT32 if dtype.is_float else INT32


def is_side_by_side(element: BufferLoad, lane: Var, facts: Analyzer) -> bool:
    """Whether the `element`s of neighbouring lanes follow one another in memory."""
    return is_constant(stride(element.indices[0], lane, facts), 1)


def vector_at(first: BufferLoad, lanes: int) -> BufferLoad:
    start = dim_expr(as_dim(first.indices[0]))
    return first.buffer[prim.Ramp(start, scalars.constant(1, INT64), lanes)]


def widened_vector(first: BufferLoad, lanes: int) -> Expr:
    """So many elements from `first` on, in `wide` lanes."""
    if first.dtype not in NARROW:
        if first.dtype.bits < 32:
            raise NotVectorisable
        return vector_at(first, lanes)
    return macro(f"load_{first.dtype}", wide(first.dtype).with_lanes(lanes), address_of(first))


def narrowing_store(first: BufferLoad, vector: Expr) -> Expr:
    return macro(f"store_{first.dtype}", VOID, address_of(first), vector)


def looked_up(table: Buffer, places: Expr) -> Expr:
    """The entries of a `table` of 256 bytes at a vector of `places`, in `wide` lanes."""
    return _fitted(macro("look_up", places.dtype, address_of(table[0]), places), table.dtype)


def _fitted(value: Expr, dtype: DataType) -> Expr:
    """`value`, which is wide, as the nearest or the congruent value of the narrow `dtype`."""
    if dtype.is_float:
        return prim.Cast(FLOAT32, prim.Cast(prim_type(dtype), value))
    if dtype.kind == "uint":
        return value & dtype.limits[1]
    return value << 32 - dtype.bits >> 32 - dtype.bits


def _converted(value: Expr, found: DataType, wanted: DataType) -> Expr:
    """The wide `value` of a `found` number, as the wide value of the narrow `wanted` one."""
    if found.is_float and wanted.is_integer:
        limits = (scalars.constant(limit, FLOAT32) for limit in wanted.limits)
        return macro("saturate", INT32, value, *limits)
    is_exact = found.is_integer and found.bits <= 8 and wanted.is_float
    value = scalars.cast(value, wide(wanted))
    return value if is_exact else _fitted(value, wanted)


def widened(formula: Expr, given: Mapping[int, Expr] = {}) -> Expr:
    """The value of `formula` in a `wide` dtype, with all arithmetic done in such. Those of some
    narrow parts are `given`, by their ids."""
    held: dict[
        int, tuple[Expr, Expr]
    ] = {}  # The narrow node is kept, so that its id stays its own.

    def holding(value: Expr, dtype: DataType) -> Expr:
        narrow = prim.Cast(prim_type(dtype), value)
        held[id(narrow)] = narrow, value
        return narrow

    def of(part: Expr) -> Expr:
        if isinstance(part, prim.FloatImm):
            return scalars.constant(scalars.rounded(part.value, part.dtype), wide(part.dtype))
        return held[id(part)][1] if id(part) in held else scalars.cast(part, wide(part.dtype))

    def rule(part: Node) -> Node:
        if id(part) in given and isinstance(part, Expr):
            return holding(given[id(part)], part.dtype) if part.dtype in NARROW else given[id(part)]
        if isinstance(part, prim.Cast) and part.dtype in NARROW:
            return holding(_converted(of(part.value), part.value.dtype, part.dtype), part.dtype)
        if isinstance(part, prim.Cast) and part.value.dtype in NARROW:
            return scalars.cast(of(part.value), part.dtype)
        if isinstance(part, prim.BinaryOp) and part.a.dtype in NARROW:
            value = type(part)(of(part.a), of(part.b))
            if isinstance(part, prim.Comparison):
                return value
            is_exact = isinstance(part, _STAY_IN_RANGE)
            return holding(value if is_exact else _fitted(value, part.dtype), part.dtype)
        if isinstance(part, prim.Select) and part.dtype in NARROW:
            sides = of(part.true_value), of(part.false_value)
            return holding(prim.Select(part.condition, *sides), part.dtype)
        return part

    return of(rewrite(formula, rule, lambda x: id(x) not in given and outside_variables(x)))


def unrounded(value: Expr, dtype: DataType) -> Expr:
    """The wide `value` without a last rounding to `dtype`, which a store does anyway."""
    inner = value.value if isinstance(value, prim.Cast) else None
    is_rounded = isinstance(inner, prim.Cast) and inner.dtype is dtype and dtype.is_float
    return inner.value if isinstance(inner, prim.Cast) and is_rounded else value


def conversion(part: Node) -> tuple[Expr, Callable[[Expr], Expr]] | None:
    """If `part` of a `widened` formula narrows a float: that float, and how to narrow vectors."""
    if isinstance(part, prim.Cast) and (value := unrounded(part, _FLOAT16)) is not part:
        return value, lambda vector: macro("round_float16", vector.dtype, vector)
    if isinstance(part, prim.Cast) and (value := unrounded(part, _BFLOAT16)) is not part:
        return value, lambda vector: macro("round_bfloat16", vector.dtype, vector)
    name = part.args[0] if isinstance(part, prim.PrimCall) and part.args else None
    if isinstance(part, prim.PrimCall) and getattr(name, "value", None) == MACRO + "saturate":
        _, value, *limits = part.args
        if value.dtype is FLOAT32:
            return value, lambda x: macro("saturate_vector", INT32.like(x.dtype), x, *limits)
    return None


def on_vectors(formula: Expr, vectors: Mapping[int, Expr], lanes: int) -> Expr:
    """`formula` in `wide` lanes, where some of its parts, given by their ids, are `vectors`."""
    keys = {at: Datum("lane", prim_type(vector.dtype.element)) for at, vector in vectors.items()}
    leaves = dict[Var, Expr](zip(keys.values(), vectors.values()))

    def vector(part: Expr) -> Expr:
        if leaves.keys().isdisjoint(variables(part)):
            return prim.Broadcast(part, lanes)
        if isinstance(part, Var):
            return leaves[part]
        if isinstance(part, _ARITHMETIC) and part.dtype.bits >= 32:
            return type(part)(vector(part.a), vector(part.b))
        if narrowing := conversion(part):
            return narrowing[1](vector(narrowing[0]))
        if isinstance(part, prim.Cast) and min(part.dtype.bits, part.value.dtype.bits) >= 32:
            return scalars.cast(vector(part.value), part.dtype.with_lanes(lanes))
        raise NotVectorisable

    return vector(widened(formula, keys))


def is_vectorisable(formula: Expr, leaves: Collection[Expr]) -> bool:
    """Whether `on_vectors` can compute `formula`, given vectors for its `leaves`."""
    vectors = {id(x): Var("vector", prim_type(wide(x.dtype).with_lanes(4))) for x in leaves}
    try:
        on_vectors(formula, vectors, 4)
    except NotVectorisable:
        return False
    return all(each.dtype in NARROW or each.dtype.bits >= 32 for each in leaves)


def along(formula: Expr, lane: Var, lanes: int, facts: Analyzer) -> Expr:
    """`formula` at so many values of `lane` from zero on, as one vector of `wide` lanes."""

    def each_lane(index: Expr) -> list[Expr]:
        return simplified([replaced(index, {lane: at}) for at in range(lanes)], facts)

    def uses_lane(part: Node) -> bool:
        return isinstance(part, Expr) and lane in set(variables(part))

    def is_on_data(part: Node) -> bool:
        inside = walk(part, outside_variables)
        is_loaded = any(isinstance(each, BufferLoad) and uses_lane(each) for each in inside)
        return is_loaded and not isinstance(part, BufferLoad)

    vectors: dict[int, Expr] = {}
    for part in walk(formula, is_on_data):
        if isinstance(part, BufferLoad) and is_side_by_side(part, lane, facts):
            vectors[id(part)] = widened_vector(simplified(replaced(part, {lane: 0}), facts), lanes)
        elif isinstance(part, BufferLoad) and uses_lane(part):
            vectors[id(part)] = _repeating(part, each_lane(part.indices[0]), facts)
        elif isinstance(part, Expr) and uses_lane(part) and not is_on_data(part):
            vectors[id(part)] = prim.Shuffle(each_lane(widened(part)), range(lanes))
    return on_vectors(formula, vectors, lanes)


def _repeating(load: BufferLoad, indices: Sequence[Expr], facts: Analyzer) -> Expr:
    """A vector whose neighbouring lanes share an element, as those of packed numbers do."""
    steps = [as_dim(facts.simplify(index - indices[0])) for index in indices]
    offsets, first = [step for step in steps if type(step) is int], load.buffer[indices[0]]
    count = max(offsets) + 1
    if len(offsets) < len(steps) or sorted(set(offsets)) != list(range(count)):
        raise NotVectorisable
    if count == 1:
        return prim.Broadcast(scalars.cast(first, wide(load.dtype)), len(offsets))
    if count & count - 1 or (load.dtype in NARROW and count < 4):
        raise NotVectorisable
    return prim.Shuffle([widened_vector(first, count)], offsets)
