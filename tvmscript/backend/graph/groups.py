"""Stages that become one kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tvmscript.backend.graph.contractions import Contraction
from tvmscript.backend.graph.indexing import Loops
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage
from tvmscript.ir.core import Var

AxisMap: TypeAlias = Mapping[Var, Var]


@dataclass(frozen=True, eq=False)
class RowGroup:
    """Stages that work on the same rows, such as a softmax's or a norm's, or one stage alone.

    `rows` are loops of the root, the last stage. Only it and the `stored` stages are read outside.
    `shared` has each stage's own axis for each of `rows`, from the root backwards.
    """

    rows: Loops
    shared: Mapping[Stage, AxisMap]
    stored: tuple[Stage, ...] = ()

    @staticmethod
    def of(root: Stage, rows: Loops | None = None) -> RowGroup:
        rows = root.loops if rows is None else rows
        return RowGroup(rows, {root: {var: var for var, _ in rows}})

    @property
    def root(self) -> Stage:
        return next(iter(self.shared))

    @property
    def stages(self) -> list[Stage]:
        """In the order in which they are computed."""
        return list(self.shared)[::-1]

    @property
    def reductions(self) -> list[Reduction]:
        return [stage for stage in self.stages if isinstance(stage, Reduction)]

    def inner_loops(self, stage: Stage) -> Loops:
        """The loops of `stage` within a row."""
        own = {self.shared[stage][var] for var, _ in self.rows}
        return tuple(loop for loop in stage.loops if loop[0] not in own)

    def matching_axes(self, stage: Stage, readers: Sequence[Stage]) -> AxisMap:
        """For each of `rows` at which all `readers` read `stage`, that axis of it."""
        sites = [(r, load) for r in readers for load in r.loads if load.tensor is stage.tensor]
        matched = {}
        for var, extent in self.rows:
            for at, axis in enumerate(stage.axes):
                is_same = all(load.indices[at] is self.shared[r][var] for r, load in sites)
                if is_same and stage.facts.can_prove_equal(stage.shape[at], extent):
                    matched[var] = axis
        return matched

    def joined_by(self, stage: Stage, readers: Sequence[Stage]) -> RowGroup:
        """The group with `stage` too, and with only the rows that all of them share."""
        matched = self.matching_axes(stage, readers)
        rows = tuple(loop for loop in self.rows if loop[0] in matched)
        return RowGroup(rows, {**self.shared, stage: matched}, self.stored)


class Attention(NamedTuple):
    """A product, work on each of its rows, and a product of those rows.

    `to_weights` and `to_scores` give those stages' axis for each outer axis of the result.
    """

    scores: Contraction
    weights: RowGroup
    result: Contraction
    to_weights: AxisMap
    to_scores: AxisMap

    @property
    def root(self) -> Stage:
        return self.result.stage

    @property
    def stages(self) -> list[Stage]:
        return [self.scores.stage, *self.weights.stages, self.result.stage]


class Band(NamedTuple):
    """A product, a `window` over its image, and perhaps a pointwise product of that.

    The window's row `y` reads `span` rows from `y * stride + top` on.
    """

    before: Contraction
    window: Stage
    after: Contraction | None
    top: int
    span: int
    stride: int

    @property
    def root(self) -> Stage:
        return self.stages[-1]

    @property
    def stages(self) -> list[Stage]:
        return [self.before.stage, self.window, *([self.after.stage] if self.after else [])]


class Slab(NamedTuple):
    """A product or a transpose, a depthwise `window` over its image, and perhaps a copy."""

    before: Stage
    window: Stage
    after: Stage | None

    @property
    def root(self) -> Stage:
        return self.stages[-1]

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in self if stage]


StageGroup: TypeAlias = RowGroup | Attention | Band | Slab
Group: TypeAlias = StageGroup | Procedure
