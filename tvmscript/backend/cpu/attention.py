"""A product, work on each of its rows, and a product of those rows, as one kernel.

That is attention, however it was written. Only a few rows of the scores exist at a time.
"""

from __future__ import annotations

from typing import NamedTuple

from tvmscript import arith
from tvmscript.backend.contraction import Contraction, as_contraction
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import RowGroup
from tvmscript.backend.kernel_builder import KernelBuilder, Window
from tvmscript.backend.stages import Stage, constant_data, points
from tvmscript.backend.storage import Layouts
from tvmscript.ir.core import Var

_ROWS = 24  # Enough to reuse the keys and values well, and a multiple of the usual tiles' heights.


class Attention(NamedTuple):
    """`to_weights` and `to_scores` give those stages' axis for each outer axis of `result`."""

    scores: Stage
    weights: RowGroup
    result: Stage
    to_weights: dict[Var, Var]
    to_scores: dict[Var, Var]

    @property
    def stages(self) -> list[Stage]:
        return [self.scores, *reversed(self.weights.members), self.result]

    def write(self, b: KernelBuilder) -> None:
        first, second = _of_activations(self.scores), _of_activations(self.result)
        assert first is not None and second is not None
        ((row, height),) = second.rows
        work = arith.product((_ROWS, first.column[1], points(self.scores.over) // 8 + 8))
        with nests.windows(b, second.batch, height, _ROWS, work) as (batch, window):
            scores, weights = self.scores, self.weights
            columns = [scores.position(first.column[0])]
            b.keep_window(scores.tensor, scores.position(self.to_scores[row]), window, columns)
            point = {self.to_scores[var]: value for var, value in batch.items()}
            Product(b, scores, first, window).write_window(point)

            along, root = self.to_weights[row], weights.root
            columns = [root.position(var) for var, _ in weights.inner_loops(root)]
            b.keep_window(root.tensor, root.position(along), window, columns)
            point = {self.to_weights[var]: value for var, value in batch.items()}
            if weights.rows_at_once >= _ROWS // 2:
                weights.write_rows(b, point, along, window)
            else:
                with b.counting(window.count, "row") as offset:
                    weights.write_rows(b, point, along, Window(window.start + offset, 1))

            Product(b, self.result, second, window).write_window(batch)


def _of_activations(stage: Stage) -> Contraction | None:
    """Weights are too large to be read again for every few rows."""
    parts = as_contraction(stage)
    return (
        parts if parts and len(parts.rows) == 1 and not constant_data(parts.right.tensor) else None
    )


def as_attention(
    layouts: Layouts, groups: dict[Stage, RowGroup], result: Stage
) -> Attention | None:
    graph, second = layouts.graph, _of_activations(result)
    if second is None or not layouts.is_private(second.left.tensor):
        return None
    root = graph.stage_of[second.left.tensor]
    weights, outer = groups[root], second.batch + second.rows
    if as_contraction(root) or list(graph.readers[root.tensor]) != [result]:
        return None
    if len(weights.members) == 1 and root.loops:  # With no reduction, any axes may be its rows.
        weights = RowGroup(root, root.loops[:-1])
    to_weights = RowGroup(result, outer).matching_axes(root, [result])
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
