"""Kernels that hand a tensor on from one to the next, and so could be one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tvmscript import te
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Group, RowGroup, StageGroup
from tvmscript.backend.graph.stages import Stage


class Chains:
    def __init__(self, graph: Graph) -> None:
        self.graph, groups = graph, (x for x in graph.groups if isinstance(x, RowGroup))
        self._alone = {group.root for group in groups if len(group.stages) == 1}
        self._writers = defaultdict[te.Tensor, list[Stage]](list)
        self._readers = defaultdict[te.Tensor, set[Stage]](set)
        for stage in graph.stages:
            self._writers[graph.layout[stage.tensor].memory].append(stage)
            for load in stage.loads:
                self._readers[graph.layout[load.tensor].memory].add(stage)

    def next_after(self, stage: Stage) -> Stage | None:
        """The only reader of the memory that only `stage` writes, if both are whole kernels."""
        memory = self.graph.layout[stage.tensor].memory
        pair = (*self._writers[memory], *self._readers[memory])
        is_link = len(pair) == 2 and self._readers[memory] and self._alone.issuperset(pair)
        return pair[1] if is_link and self.graph.is_movable(stage.tensor) else None


def joined(graph: Graph, chains: Iterable[StageGroup]) -> Graph:
    """`graph` with each of `chains` in place of its stages' kernels, unless an earlier one has
    taken any of those."""
    owners: dict[Stage, StageGroup] = {}
    for chain in chains:
        if owners.keys().isdisjoint(chain.stages):
            owners |= dict.fromkeys(chain.stages, chain)
    groups: list[Group] = []
    for group in graph.groups:
        if not isinstance(group, RowGroup) or group.root not in owners:
            groups.append(group)
        elif group.root is owners[group.root].root:
            groups.append(owners[group.root])
    return replace(graph, groups=tuple(groups))
