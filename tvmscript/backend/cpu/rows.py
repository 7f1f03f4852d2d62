"""Stages that work on the same rows, such as a softmax's or a norm's, as one kernel.

All but the last of them then keep only the row at hand, which never leaves the first cache.
"""

from __future__ import annotations

from typing import Any

from tvmscript.backend.contraction import as_contraction
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.loops import StageWriter, reduces_along_rows
from tvmscript.backend.indexing import estimate
from tvmscript.backend.kernel_builder import KernelBuilder, Window
from tvmscript.backend.stages import Loop, Stage, extents, points
from tvmscript.backend.storage import Layouts
from tvmscript.ir.core import Var

_LONGEST_ROW = 1 << 16  # Elements. Longer rows are few, and better shared among threads.
_MOST_MEMBERS = 16
_ELEMENTS_AT_ONCE = 4096
_MOST_ROWS = 8


class RowGroup:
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
        """Take in `stage` if every member still has whole vectors within a row."""
        matched = self.matching_axes(stage, readers)
        rows = [loop for loop in self.rows if loop[0] in matched]
        for member, shared in (*self.shared.items(), (stage, matched)):
            own = {shared[var] for var, _ in rows}
            inner = [loop for loop in layouts.loops(member) if loop[0] not in own]
            if estimate(extent for _, extent in inner + member.over) > _LONGEST_ROW:
                return False
            is_vectorised = inner and inner[-1][0] is layouts.loops(member)[-1][0]
            is_one_number = not inner and not member.reducer and member is not self.root
            if not (is_vectorised or is_one_number or reduces_along_rows(layouts, member)):
                return False
        self.add(stage, matched)
        return True

    @property
    def rows_at_once(self) -> int:
        """Within a row each step waits for the one before, so short rows are best done together."""
        longest = max(estimate(extents(self.inner_loops(s) + s.over)) for s in self.members)
        return max(1, _ELEMENTS_AT_ONCE // max(longest, 1))

    def write_rows(
        self, b: KernelBuilder, point: dict[Var, Any], along: Var | None, window: Window
    ) -> None:
        """The rows at `point`, which has all of `rows` but `along`, and in `window` along that."""
        for stage in reversed(self.members):
            shared, tensor = self.shared[stage], stage.tensor
            if stage is not self.root:
                inner = {var for var, _ in self.inner_loops(stage)}
                kept = [at for at in b.layouts[tensor].order if stage.axes[at] in inner]
                b.keep_window(
                    tensor, None if along is None else stage.position(shared[along]), window, kept
                )
            with b.counting(window.count, "row") as offset:
                row = point if along is None else {**point, along: window.start + offset}
                fixed = {shared[var]: row[var] for var, _ in self.rows}
                StageWriter(b, stage, fixed, is_threaded=False).write()

    def write(self, b: KernelBuilder) -> None:
        work = sum(points(self.inner_loops(stage) + stage.over) for stage in self.members)
        count = min(self.rows_at_once, _MOST_ROWS)
        if self.rows and count > 2:
            *batch, (along, length) = self.rows
            with nests.windows(b, batch, length, count, work * count) as (point, window):
                self.write_rows(b, point, along, window)
        else:
            with nests.tasks(b, self.rows, work) as point:
                self.write_rows(b, point, None, Window(0, 1))


def row_groups(layouts: Layouts) -> dict[Stage, RowGroup]:
    """The group of each stage."""
    graph, groups = layouts.graph, dict[Stage, RowGroup]()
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
            group = RowGroup(stage)
        groups[stage] = group
    return groups
