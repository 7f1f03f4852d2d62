"""What the methods of `IndexMap` compute."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tvmscript import runtime
from tvmscript.ir import scalars
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.tir import IndexMap
from tvmscript.ir.traversal import variables
from tvmscript.schedule import index_maps, iter_maps
from tvmscript.schedule.facts import Facts
from tvmscript.schedule.program import up_to

if TYPE_CHECKING:
    from tvmscript.runtime import Tensor


def _require_rank(mapping: IndexMap, rank: int) -> None:
    if rank != len(mapping.initial_indices):
        message = f"the index map takes {len(mapping.initial_indices)} indices, not {rank}"
        raise IRError("index-count", message)


def _as_index(value: Scalar, var: Var) -> Expr:
    """Python's numbers take the dtype of the map's own variable."""
    return scalars.cast(value, var.dtype) if not isinstance(value, Expr) else value


def map_indices(mapping: IndexMap, indices: Sequence[Scalar]) -> list[Expr]:
    _require_rank(mapping, len(indices))
    return index_maps.applied(mapping, [*map(_as_index, indices, mapping.initial_indices)], Facts())


def _image(
    mapping: IndexMap, shape: Sequence[Range | Scalar]
) -> tuple[list[Expr], dict[Var, Range], Facts]:
    """The map's results, in terms of variables that range over `shape`."""
    _require_rank(mapping, len(shape))
    ranges = {}
    for size, var in zip(shape, mapping.initial_indices):
        span = size if isinstance(size, Range) else up_to(_as_index(size, var))
        ranges[Var(var.name, span.extent.dtype)] = span
    sizes = variables([span.extent for span in ranges.values()])
    return index_maps.applied(mapping, list(ranges), Facts()), ranges, Facts(sizes=sizes)


def map_shape(mapping: IndexMap, shape: Sequence[Scalar]) -> list[Expr]:
    return index_maps.extents(*_image(mapping, shape))


def non_surjective_inverse(
    mapping: IndexMap, shape: Sequence[Range | Scalar]
) -> tuple[IndexMap, Expr]:
    if mapping.inverse_index_map is not None:
        return mapping.inverse_index_map, scalars.FALSE
    indices, ranges, facts = _image(mapping, shape)
    found = iter_maps.detect(indices, ranges, facts, keep_units=True)
    if found is None or not found.is_injective:
        message = f"{mapping!r} is not provably one to one"
        raise IRError("bad-index-map", message, "give from_func its inverse_index_map")
    outputs = [Var(f"axis{at}", index.dtype) for at, index in enumerate(indices)]
    extents = index_maps.extents(indices, ranges, facts)
    inside = facts.within({var: up_to(size) for var, size in zip(outputs, extents)})
    results = tuple(Facts().simplify(each) for each in found.inverse(outputs).values())
    return IndexMap(tuple(outputs), results), inside.simplify(found.padding(outputs))


def inverse(mapping: IndexMap, shape: Sequence[Range | Scalar]) -> IndexMap:
    back, padding = non_surjective_inverse(mapping, shape)
    if padding is not scalars.FALSE:
        message = f"{mapping!r} has no inverse where {padding!r}"
        raise IRError("bad-index-map", message, "use non_surjective_inverse")
    return back


def are_equivalent(a: IndexMap, b: IndexMap) -> bool:
    if (len(a.initial_indices), len(a.final_indices)) != (
        len(b.initial_indices),
        len(b.final_indices),
    ):
        return False
    return all(map(Facts().equal, a.final_indices, map_indices(b, a.initial_indices)))


def map_tensor(mapping: IndexMap, source: Tensor) -> Tensor:
    array = source.numpy()
    moved = np.zeros([*map(operator.index, map_shape(mapping, array.shape))], array.dtype)
    for at in np.ndindex(array.shape):
        moved[*map(operator.index, map_indices(mapping, at))] = array[at]
    return runtime.tensor(moved, source.device)
