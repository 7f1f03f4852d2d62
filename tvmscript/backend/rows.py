"""Recognising stages that work on the same rows, such as a softmax's or a norm's."""

from __future__ import annotations

from typing import TypeVar

from tvmscript.backend.contraction import as_contraction
from tvmscript.backend.stages import Loop, Stage
from tvmscript.backend.storage import Layouts
from tvmscript.ir.core import Var

_MOST_MEMBERS = 16


class SharedRows:
    """`members` begins with `root`; the others are read only by members.

    `rows` are loops of the root, and `shared` has each member's own axis for each of them.
    """

    def __init__(self, root: Stage, rows: list[Loop] | None = None) -> None:
        self.root, self.members, self.rows = root, [root], root.loops if rows is None else rows
        self.shared: dict[Stage, dict[Var, Var]] = {root: {var: var for var, _ in self.rows}}

    def inner_loops(self, stage: Stage) -> list[Loop]:
        own = {self.shared[stage][var] for var, _ in self.rows}
        return [loop for loop in stage.loops if loop[0] not in own]

    def matching_axes(self, stage: Stage, readers: list[Stage]) -> dict[Var, Var]:
        """For each of `rows` at which all `readers` read `stage`, that axis of it."""
        sites = [
            (reader, x) for reader in readers for x in reader.loads if x.tensor is stage.tensor
        ]
        matched = {}
        for var, extent in self.rows:
            for at, axis in enumerate(stage.axes):
                is_same = all(
                    load.indices[at] is self.shared[reader][var] for reader, load in sites
                )
                if is_same and stage.facts.can_prove_equal(stage.shape[at], extent):
                    matched[var] = axis
        return matched

    def add(self, stage: Stage, matched: dict[Var, Var]) -> None:
        self.rows = [loop for loop in self.rows if loop[0] in matched]
        self.members.append(stage)
        self.shared[stage] = matched

    def admit(self, layouts: Layouts, stage: Stage, readers: list[Stage]) -> bool:
        """Take in `stage`, if the target can still make one good kernel of the group."""
        raise NotImplementedError


Group = TypeVar("Group", bound=SharedRows)


def row_groups(layouts: Layouts, kind: type[Group]) -> dict[Stage, Group]:
    """The group of each stage."""
    graph, groups = layouts.graph, dict[Stage, Group]()
    for stage in reversed(graph.stages):
        readers = list(graph.readers[stage.tensor])
        group = groups[readers[0]] if readers else None
        if not (
            group is not None
            and layouts.is_private(stage.tensor)
            and all(groups[reader] is group for reader in readers)
            and len(group.members) < _MOST_MEMBERS
            and not (as_contraction(stage) or as_contraction(group.root))
            and group.admit(layouts, stage, readers)
        ):
            group = kind(stage)
        groups[stage] = group
    return groups
