"""Applying a user's index map, whatever the dtype that it was written in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tvmscript.arith.facts import is_index
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.node import Node
from tvmscript.ir.tir import IndexMap
from tvmscript.ir.traversal import children, fold, outside_variables, with_children
from tvmscript.schedule import boxes, iter_maps
from tvmscript.schedule.boxes import Interval
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, Ranges, is_constant

N = TypeVar("N", bound=Node)


def retyped(root: N, values: Mapping[Var, Expr]) -> N:
    """`root` with `values` put in. Where their dtypes differ, the literals beside them follow."""

    def combine(part: Node, new: Callable[[Node], Node]) -> Node:
        if isinstance(part, Var):
            return values.get(part, part)
        if isinstance(part, prim.BinaryOp):
            a, b = new(part.a), new(part.b)
            assert isinstance(a, Expr) and isinstance(b, Expr)
            if isinstance(a, prim.IntImm) != isinstance(b, prim.IntImm) and is_index(a):
                dtype = (b if isinstance(a, prim.IntImm) else a).dtype
                a, b = scalars.cast(a, dtype), scalars.cast(b, dtype)
            return type(part)(*scalars.matched(a, b))
        return with_children(part, {id(child): new(child) for child in children(part)})

    return fold(root, combine, outside_variables)  # type: ignore[return-value]


def applied(mapping: IndexMap, indices: Sequence[Expr], facts: Facts) -> list[Expr]:
    if len(indices) != len(mapping.initial_indices):
        raise refusal(
            f"the index map takes {len(mapping.initial_indices)} indices, not {len(indices)}"
        )
    values = dict(zip(mapping.initial_indices, indices))
    results = [retyped(each, values) for each in mapping.final_indices]
    if indices:
        dtype: DataType = max((each.dtype for each in indices), key=lambda each: each.bits)
        results = [
            scalars.cast(r, dtype) if isinstance(r, prim.IntImm) and is_index(r) else r
            for r in results
        ]
    return [facts.simplify(each) for each in results]


def extents(indices: Sequence[Expr], ranges: Ranges, facts: Facts) -> list[Expr]:
    """The shape that holds `indices` for all values of `ranges`, padded to whole tiles."""
    free, shape = {var: Interval.of(span) for var, span in ranges.items()}, []
    for index in indices:
        found = iter_maps.detect([index], ranges, facts, keep_units=True)
        if found is not None and is_constant(found.sums[0].scale, 1):
            start = scalars.cast(found.sums[0].base, index.dtype)
            ends: Interval | None = Interval(start, start + found.sums[0].extent - 1)
        else:
            ends = boxes.bounds(index, free, facts)
        if ends is None or not facts.at_most(0, ends.low):
            raise refusal(f"the index {index!r} has no known end, or may be negative")
        shape.append(_spelled(index, facts.simplify(ends.high + 1), ranges, facts))
    return shape


def _spelled(index: Expr, extent: Expr, ranges: Ranges, facts: Facts) -> Expr:
    """TVM writes a symbolic number of tiles as the padded size divided by the tile's."""
    if isinstance(extent, prim.IntImm) or not isinstance(index, prim.FloorDiv):
        return extent
    span, tile = ranges.get(index.a) if isinstance(index.a, Var) else None, index.b
    if (
        span is None
        or not is_constant(span.min, 0)
        or facts.quotient(span.extent, tile) is not None
    ):
        return extent
    size = span.extent
    return (size - size % -tile if isinstance(tile, prim.IntImm) else -size % tile + size) // tile
