"""Kernels that hand a tensor on from one to the next, and so could be one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from tvmscript import te
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.graph.contractions import Contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Group, RowGroup, StageGroup
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.graph.storage import Storage
from tvmscript.ir.types import Dim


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


def keep_part(
    b: CpuBuilder, stage: Stage, reader: Stage, size: Dim, moved: Callable[[Storage], Storage]
) -> None:
    """From here on the thread has its own memory of `size` for a part of `stage`. That tensor, and
    each view of it that `reader` loads, is `moved` to its place in there."""
    whole = b.layout[stage.tensor].memory
    memory = te.placeholder([size], stage.tensor.dtype, stage.tensor.name)
    for tensor in dict.fromkeys([stage.tensor, *(load.tensor for load in reader.loads)]):
        if (storage := b.layout[tensor]).memory is whole:
            b.layout = b.layout.with_storage(tensor, moved(storage)._replace(memory=memory))
    b.local(memory)


def of_one_image(parts: Contraction) -> Contraction:
    """`parts` without the first axis among its rows, so that a point can fix that."""
    rows = (loop for loop in parts.rows if loop[0] is not parts.stage.axes[0])
    return parts._replace(rows=tuple(rows))
