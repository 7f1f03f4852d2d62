"""Recognising a product, work on each of its rows, and a product of those rows.

That is attention, however it was written.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tvmscript.backend.contraction import Contraction, as_contraction
from tvmscript.backend.rows import SharedRows
from tvmscript.backend.stages import Stage, constant_data
from tvmscript.backend.storage import Layouts
from tvmscript.ir.core import Var


class Attention(NamedTuple):
    """`to_weights` and `to_scores` give those stages' axis for each outer axis of `result`."""

    scores: Stage
    weights: SharedRows
    result: Stage
    to_weights: dict[Var, Var]
    to_scores: dict[Var, Var]

    @property
    def stages(self) -> list[Stage]:
        return [self.scores, *reversed(self.weights.members), self.result]


def _of_activations(stage: Stage) -> Contraction | None:
    """Weights are too large to be read again for every few rows."""
    parts = as_contraction(stage)
    return (
        parts if parts and len(parts.rows) == 1 and not constant_data(parts.right.tensor) else None
    )


def as_attention(
    layouts: Layouts, groups: Mapping[Stage, SharedRows], result: Stage
) -> Attention | None:
    graph, second = layouts.graph, _of_activations(result)
    if second is None or not layouts.is_private(second.left.tensor):
        return None
    root = graph.stage_of[second.left.tensor]
    weights, outer = groups[root], second.batch + second.rows
    if as_contraction(root) or list(graph.readers[root.tensor]) != [result]:
        return None
    if len(weights.members) == 1 and root.loops:  # With no reduction, any axes may be its rows.
        weights = type(weights)(root, root.loops[:-1])
    to_weights = SharedRows(result, outer).matching_axes(root, [result])
    if set(to_weights.values()) != {var for var, _ in weights.rows} or len(to_weights) != len(
        outer
    ):
        return None
    for tensor in dict.fromkeys(load.tensor for member in weights.members for load in member.loads):
        readers = list(graph.readers[tensor])
        if not layouts.is_private(tensor) or not all(r in weights.members for r in readers):
            continue
        scores = graph.stage_of[tensor]
        first, matched = _of_activations(scores), weights.matching_axes(scores, readers)
        if first and len(matched) == len(outer) == len(scores.loops) - 1:
            to_scores = {var: matched[axis] for var, axis in to_weights.items()}
            if to_scores[second.rows[0][0]] is first.rows[0][0] and first.column[0] not in set(
                matched.values()
            ):
                return Attention(scores, weights, result, to_weights, to_scores)
    return None
